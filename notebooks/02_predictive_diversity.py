# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 2. Why does one group gain more?
#
# Averaging ten identical networks changes nothing. Whatever an ensemble changes, it changes where
# its members *disagree*. So here is a guess: **averaging treats groups differently when the members
# disagree more about one group than about another.** The ensembles paper makes this guess in its
# Section 6 and Appendix C. We will turn "disagree" into a number, and see how far the guess holds.
# Then we go beyond the paper, and work out which way each group's rates should move.
#
# - **You will learn** what predictive diversity is, what it can and cannot explain, and how to
#   forecast from two members what ten will do, and where that forecast fails.
# - **You need** notebook 01, logarithms, and the normal distribution.
# - **Running time** is about 15 seconds, and as long again for training the first time, once the
#   members of notebook 01 are trained.

# %% tags=["parameters"]
profile = "quick"  # smoke, quick, faces or paper
seed = 0  # another number trains other members, on other rows where the page draws them
runs = None  # how many ensembles to train, in place of the usual number
members = None  # how many networks in each
study = ""  # another study by name, such as "adult", or a file of your own predictions
reading = ""  # how to read a table of them: "--label outcome --group sex --members 'model_*'"
options = {}  # a part of a larger study, such as {"targets": "age"}: see docs/training.md

# %%
from dataclasses import replace

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from scipy.special import logsumexp, owens_t
from scipy.stats import norm
from sklearn.neural_network import MLPClassifier

import fairens
from fairens.datasets import adult, published
from fairens.lesson import (
    KEYS,
    Task,
    explore,
    feedback,
    findings,
    forecast_rate,
    log_likelihoods,
    say,
    shared_part,
    show,
    start,
    style,
    wording,
)
from fairens.plots import benefits
from fairens.plots import diversity as plots

lesson = start(
    "eigenfaces", profile, seed=seed, runs=runs, members=members,
    study=study, reading=reading, options=options,
)  # fmt: skip

# %% [markdown]
# ## Two people, three members
#
# Here are two made-up people. For each, we list the probability that each of three members gives
# to that person's *true* class. Both lists average to 0.6.

# %%
on_truth = pd.DataFrame(
    [[0.6, 0.6, 0.6], [0.9, 0.8, 0.1]],
    index=["members agree", "members disagree"],
    columns=["member 1", "member 2", "member 3"],
)
show(on_truth)

# %% [markdown]
# The logarithm of such a probability is a *log-likelihood*: zero for a perfect answer, and very
# negative for a confident mistake. We can average the members and then take the logarithm, which
# scores the ensemble. Or we can take logarithms and then average, which scores the average member.

# %%
toy = pd.DataFrame({"ensemble": np.log(on_truth.mean(axis="columns"))})
toy["average member"] = np.log(on_truth).mean(axis="columns")
toy["diversity"] = toy["ensemble"] - toy["average member"]
show(toy)

# %% [markdown]
# The ensemble does equally well on both people. The average member does worse on the second,
# because the logarithm punishes that 0.1 more than it rewards the 0.9. The difference is called
# *predictive diversity*. It is zero when the members agree, and positive whenever they do not
# (this is Jensen's inequality). Its unit is the *nat*, the unit of natural logarithms.
#
# The paper averages it over $K$ test rows $(x_k, y_k)$. Writing $p_{nk} = p(y_k \mid x_k, w_n)$
# for the probability that member $n$ gives to the truth about row $k$,
#
# $$\text{DIV} = \frac{1}{K} \sum_{k=1}^{K} \left[ \log \frac{1}{N} \sum_{n=1}^{N} p_{nk}
#   - \frac{1}{N} \sum_{n=1}^{N} \log p_{nk} \right]. \tag{8}$$
#
# In code we start from the logarithms, and use `logsumexp` to average the probabilities without
# ever forming one that is too small for a computer to hold.


# %%
def diversity(logs: np.ndarray) -> np.ndarray:
    """The bracket of Eq. 8 for each row, from log-likelihoods of shape (member, row)."""
    return logsumexp(logs, axis=0) - np.log(len(logs)) - logs.mean(axis=0)


diversity(np.log(on_truth.to_numpy().T)).round(3).tolist()

# %% [markdown]
# Those are the two numbers from the table. Now for real networks.
#
# ## Diversity by group and class
#
# We take up the ensembles of notebook 01, as you last saved it. Its members are in the cache if you
# have run it. To explain other predictions, set `study` above: notebook 01b shows how.

# %%
lesson.describe()
predictions = [findings.with_probabilities(target) for target in lesson.predictions]
report = fairens.audit(predictions, as_is=True)  # even networks that give everybody one answer

# %% [markdown]
# A gap changes when one group's rate moves and the other's does not. So before asking why, we ask
# what moves, as in the paper's Figure 2. Each line starts at the group's own average member, which
# lets us see small movements of rates that lie far apart.

# %%
for test_set, curves in report.rate_curves.groupby("test_set", sort=False):
    lesson.figure(f"rates_{test_set}", benefits.rates(curves), curves)

# %% [markdown]
# A group *gains* when its true positive rate rises or its false positive rate falls. The first rate
# is about the positive class and the second about the negative class, so we measure diversity
# separately for each group *and* each true class. First by hand, for the first task.


# %%
def within(task: Task, by_row: np.ndarray) -> np.ndarray:
    """Average within each group and true class, by the rows' weights if they have any."""
    rows = task.predictions
    cell = task.groups * len(rows.classes) + rows.labels
    weight = np.ones(len(cell)) if rows.weights is None else rows.weights
    part, whole = (np.bincount(cell, w, task.sizes.size) for w in [weight * by_row, weight])
    return part / np.where(whole > 0, whole, np.nan)


task = report.tasks[0]
logs = log_likelihoods(task.predictions)  # (run, member, row)
by_hand = within(task, np.mean([diversity(run) for run in logs], axis=0))
cells = wording.rows_of(report.diversity, task)
lesson.claim("The package agrees.", np.allclose(by_hand, cells["mean"], equal_nan=True))

# %% [markdown]
# So we let it do every task. This is the paper's Figure 3. Compare the bars within each pair.

# %%
lesson.figure("diversity", plots.by_group(report.diversity), report.diversity)

# %% [markdown]
# ## A Bayesian reading
#
# Appendix C treats the members as draws from a posterior over weights. There are then two ways to
# use $N$ of them on a whole test set, $\mathcal D'$. We can draw one member at random and keep it
# for every row. The probability that this gives to all the true labels together is the *marginal
# likelihood*,
#
# $$p(\mathcal D') = \frac{1}{N} \sum_{n=1}^{N} \prod_{k=1}^{K} p_{nk}. \tag{12}$$
#
# Or we can average the members afresh for each row, as the ensemble does:
#
# $$\bar p(\mathcal D') = \prod_{k=1}^{K} \frac{1}{N} \sum_{n=1}^{N} p_{nk}. \tag{13}$$
#
# The paper's Eq. 15 says that the logarithm of their ratio is $K \times \text{DIV}$. That step
# takes the logarithm of Eq. 12 to be the *mean* of the members' log-likelihoods. But it is the
# logarithm of a mean, which is larger, and over thousands of rows it is ruled by the single best
# member. What holds is a bound:
#
# $$\log \frac{\bar p(\mathcal D')}{p(\mathcal D')} \le K \times \text{DIV}.$$


# %%
def likelihood_ratio(logs: np.ndarray) -> dict[str, float]:
    """Both sides of the bound, from log-likelihoods of shape (member, row)."""
    n = len(logs)
    averaged = (logsumexp(logs, axis=0) - np.log(n)).sum()  # the logarithm of Eq. 13
    one_member = logsumexp(logs.sum(axis=1)) - np.log(n)  # the logarithm of Eq. 12
    return {"log ratio": averaged - one_member, "K × DIV": diversity(logs).sum()}


ratios = pd.DataFrame(map(likelihood_ratio, logs)).rename_axis("run")
lesson.table("likelihood_ratio", ratios)

# %%
lesson.claim(
    "In every run, the log ratio is below K × DIV, and not equal to it.",
    ratios["log ratio"] < ratios["K × DIV"] - 1e-6,
)

# %% [markdown]
# Nothing else in the paper rests on the two being equal. Eq. 8 stands as a measure by itself.
#
# ## Does diversity predict who gains?
#
# The guess can be read in two ways, and we test both.
#
# 1. **How much.** Where the groups' diversities differ more, averaging moves the gaps further.
#    This is what the paper checks, by comparing its panels by eye.
# 2. **Which way.** The group with more diversity is the one that gains more. The paper's controlled
#    experiment suggests this, but the paper does not test it on real data.
#
# A group's *gain* in a class is how much more often the ensemble gets it right than the average
# member does. In each task and class, we set the most diverse group against the least diverse.
# A handful of people would add only noise. So here, and in our forecast below, we pass over a group
# with fewer than 30 rows of a class, unless the study has no larger ones to compare.


# %%
def contrast(groups: pd.DataFrame) -> pd.Series:
    """The most diverse group of one task and class, minus the least diverse."""
    most, least = groups.loc[groups["mean"].idxmax()], groups.loc[groups["mean"].idxmin()]
    extra = {"extra_diversity": most["mean"] - least["mean"]}
    return pd.Series({"group": most["group"], **extra, "extra_gain": most["gain"] - least["gain"]})


# %%
def contrasts(cells: pd.DataFrame, summary: pd.DataFrame) -> pd.DataFrame:
    """Each task and class's contrast, beside how far that task's three gaps moved on average."""
    cases = findings.large_enough(cells).groupby([*KEYS, "class"], sort=False)
    gaps = summary.query("metric in ['spd', 'eod', 'aod']")
    moved = gaps.assign(moved=gaps["change"].abs()).groupby(KEYS)["moved"].mean()
    return cases[["group", "mean", "gain"]].apply(contrast).reset_index().join(moved, on=KEYS)


differences = contrasts(report.diversity, report.summary)
lesson.figure("diversity_and_gain", plots.diversity_and_gain(differences), differences)

# %% [markdown]
# The first reading predicts a rising trend on the left. The second predicts that the points on the
# right lie above the line. The points share rows and networks, so they are not independent, and we
# give no p-value. A handful cannot settle much.

# %% jupyter={"source_hidden": true}
is_on_faces = lesson.study in ("eigenfaces", "faces", "paper")
on_faces = differences
if not is_on_faces:
    on_faces = contrasts(*(published.stored("faces", name) for name in ("diversity", "summary")))
    say("The command “make PROFILE=faces” regenerates it.", lead="This result is stored.")
    show(plots.diversity_and_gain(on_faces), "stored result: diversity and gain on faces")
say(*findings.diversity_and_gain(on_faces))

# %% [markdown]
# ### Disagreement can help or harm
#
# How could the more diverse group fail to gain more? Averaging sides with the prevailing opinion.
# Where that opinion is right, it *rescues* the row from the few members who were wrong. Where it
# is wrong, it *overrules* the few who were right. The gain is exactly the rescued share minus the
# overruled share, and diversity counts both kinds of disagreement alike. Here is that ledger for
# the first task.


# %%
def is_right(rows: fairens.Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Whether each member decides correctly, as (run, member, row), and each ensemble."""
    truth = np.arange(len(rows.labels)), rows.labels
    return rows.member_decisions()[..., *truth] * 1.0, rows.ensemble_decisions()[..., *truth] * 1.0


each_member, ensemble_right = is_right(task.predictions)
members_right = each_member.mean(axis=1)
ledger = cells[["group", "class"]].assign(diversity=cells["mean"])
ledger["members right"] = within(task, members_right.mean(axis=0))
ledger["rescued"] = within(task, (ensemble_right * (1 - members_right)).mean(axis=0))
ledger["overruled"] = within(task, ((1 - ensemble_right) * members_right).mean(axis=0))
ledger["gain"] = ledger["rescued"] - ledger["overruled"]
lesson.table("rescued_and_overruled", ledger, shown=ledger.assign(people=cells["n"]))

# %% [markdown]
# Compare `rescued` with `overruled`. Where they nearly cancel, averaging gains little, however much
# the members disagree. The harder a group is for the members, the more they disagree about it, but
# also the more often the prevailing opinion is the wrong one. Diversity alone cannot say which way
# a rate will move. What can?
#
# ## Our own account: away from one half
#
# **This section is ours, and not the paper's.** Picture the people of one group and one true
# class, lined up by how clearly they look positive. Each member's score for a person is a part
# that all members share, plus noise of its own. We draw scores as log-odds, so that a decision is
# positive above zero. These people are simulated. In JupyterLab, move the sliders.


# %%
def picture(rate: float, shared: float) -> Figure:
    place = (np.arange(2000) + 0.5) / 2000
    noise = np.random.default_rng(0).normal(size=(10, len(place)))
    scores = norm.ppf(rate) + np.sqrt(shared) * norm.ppf(place) + np.sqrt(1 - shared) * noise
    figure, [[ax]] = style.panels(size=(6.5, 2.4))
    for name, dots in {"member": scores, "ensemble": scores.mean(axis=0, keepdims=True)}.items():
        label = f"{name}: {np.mean(dots > 0):.0%} positive"
        x, colour = np.tile(place[::20], len(dots)), style.MODELS[name]["color"]
        ax.scatter(x, dots[:, ::20], s=4 if name == "member" else 14, color=colour, label=label)
    ax.axhline(0, color="black", linewidth=1)
    ax.set(xlabel="People, in order of the shared part", ylabel="Log-odds", xticks=[], ylim=(-4, 4))
    ax.legend(loc="lower right")
    return figure


explore(picture, rate=(0.05, 0.95, 0.05, 0.8), shared=(0.1, 1.0, 0.1, 0.6))

# %% [markdown]
# Noise carries grey dots across the line in both directions. But most of these people stand above
# it, so more are carried down than up. **Noise drags every rate towards one half, and averaging
# removes that pull.**
#
# If you set the members' rate below one half, the ensemble's rate is lower still.
#
# To make that exact, let both parts be normal, with a total variance of 1, of which a share $\rho$
# is common to all members. Member $n$ gives a person the log-odds
#
# $$z_n = h + \sqrt{\rho}\, s + \sqrt{1 - \rho}\, e_n,$$
#
# where $s$ belongs to the person and $e_n$ is the noise. So a member decides "positive" at the rate
# $r = \Phi(h)$, where $\Phi$ is the normal distribution function. The average of $N$ members has
# the same mean, but only $1/N$ of the noise's variance. Its rate is
#
# $$r_N = \Phi\left(\frac{h}{\sqrt{\rho + (1 - \rho) / N}}\right), \qquad h = \Phi^{-1}(r).$$
#
# The divisor is below 1, so $h$ is stretched away from zero. *The rate sets which way, and the
# disagreement sets how far.* A rate near one half hardly moves, however diverse the members are.
#
# It remains to find $\rho$. Two members' log-odds have the correlation $\rho$, so they fall on
# opposite sides of zero with probability
#
# $$d = 4\, T\left(h, \sqrt{\frac{1 - \rho}{1 + \rho}}\right),$$
#
# where $T$ is Owen's function, which SciPy has. We count $d$, and look up $\rho$.


# %%
def forecast(rate: float, disagreement: float, size: int) -> float:
    """The rate of an ensemble of this size, from two members' rate and how often they differ."""
    h, rhos = norm.ppf(rate), np.linspace(1, 0, 2001)
    rho = np.interp(disagreement, 4 * owens_t(h, np.sqrt((1 - rhos) / (1 + rhos))), rhos)
    return norm.cdf(h / np.sqrt(rho + (1 - rho) / size))


ours, theirs = forecast(0.8, 0.2, 10), forecast_rate(0.8, shared_part(0.8, 0.2), 10)
lesson.claim(
    f"Two members with a rate of 0.8, who differ on a fifth of people, forecast {ours:.3f} for "
    "ten. The package, whose audit makes this forecast for every gap, agrees.",
    np.isclose(ours, theirs, atol=1e-3),
)

# %% [markdown]
# ### A forecast from two members
#
# An account should stick its neck out, and make a prediction that could be wrong. From the first
# two members of each run, we forecast the gain of the whole ensemble, in every group and class.
# Nothing is fitted to the outcome.


# %%
def forecast_gains(task: Task) -> np.ndarray:
    size, gains = task.predictions.n_members, []
    for two in is_right(task.predictions)[0][:, :2]:
        rates, differ = within(task, two.mean(axis=0)), within(task, np.ptp(two, axis=0))
        gains.append([forecast(r, d, size) - r for r, d in zip(rates, differ, strict=True)])
    return np.mean(gains, axis=0)


first_task = ledger[["group", "class", "members right", "diversity", "gain"]]
show(first_task.assign(forecast=forecast_gains(task)))


# %% [markdown]
# That is the first task again. First compare the last two columns, which are the forecast and the
# real gain. Then ask which better explains the gains: how often the members are right, or how much
# they disagree.
#
# Now every task. The forecast's rival is the paper's diversity, which gets to see all the members.
# The paper's published version (ICML 2025, which we know only from others' summaries) also sums up
# each task in a *diversity score*: the difference in diversity between the groups in one class,
# plus that in the other, both without their signs. We sum up the forecast and the real gains in the
# same way.


# %%
def put_to_the_test(*targets: fairens.Predictions) -> pd.DataFrame:
    audit = fairens.audit(list(targets), as_is=True)
    table = audit.diversity[[*KEYS, "group", "class", "n", "gain"]]
    forecasts = np.concatenate([forecast_gains(task) for task in audit.tasks])
    return findings.large_enough(
        table.assign(forecast=forecasts, diversity=audit.diversity["mean"])
    )


def scores(table: pd.DataFrame) -> pd.DataFrame:
    """For each task, how far apart the groups are, added over the classes."""
    cases = table.groupby([*KEYS, "class"], sort=False)[["gain", "forecast", "diversity"]]
    return (cases.max() - cases.min()).groupby(KEYS, sort=False).sum()


tests = {"this study": put_to_the_test(*predictions)}
apart = scores(tests["this study"]).add_prefix("difference in ")
lesson.table("forecast", tests["this study"], shown=apart)

# %% [markdown]
# One study is a small test, so we add two others. The convolutional networks on faces are stored
# results. The overfitted networks on census data are like those of notebook 01b, but this time
# scikit-learn builds them.

# %%
features, census = adult.features()
is_learnt = np.random.default_rng(seed).permutation(len(census)) < 2000
split = np.where(is_learnt, "train", "adult")


def fit(X: np.ndarray, y: np.ndarray) -> MLPClassifier:
    model = MLPClassifier((128, 128), learning_rate_init=0.003, batch_size=256, alpha=0)
    for _ in range(100):
        model.partial_fit(X, y, classes=[0, 1])
    return model


overfitted = fairens.train(
    fit,
    lesson.thinned(features.to_numpy()),
    lesson.thinned(census["income"]),
    sensitive_features=lesson.thinned(census[["sex", "race", "age"]]),
    split=lesson.thinned(split),
    name="Adult, overfitted",
    **lesson.size(runs=1, members=10),
)

# %% [markdown]
# We also add a case that we expect to go wrong: the same networks, at a threshold of 0.1.

# %%
if lesson.study not in ("faces", "paper"):
    tests["faces (stored)"] = published.stored("faces", "forecast")
tests["overfitted"] = put_to_the_test(overfitted)
tests["overfitted, at 0.1"] = put_to_the_test(replace(overfitted, threshold=0.1))
tested = pd.concat(tests, names=["ensemble"]).reset_index("ensemble")

figure, grid = style.panels(2, len(tests), size=(2.3, 2.1), sharey=False)
for (top, bottom), (name, table) in zip(grid.T, tests.items(), strict=True):
    is_first = table["class"] == table.groupby(KEYS)["class"].transform("first")
    marks = {"style": is_first, "markers": {True: "X", False: "o"}, "legend": False}
    sns.scatterplot(table, x="forecast", y="gain", color=style.ENSEMBLE, ax=top, **marks)
    sns.scatterplot(table, x="diversity", y="gain", color=style.CONTRAST, ax=bottom, **marks)
    top.axline((0, 0), slope=1, color=style.MEMBER, linestyle="--")
    top.set(title=name, xlabel="Forecast gain", ylabel="Real gain")
    top.locator_params(axis="x", nbins=3)
    bottom.set(xlabel="Diversity (nats)", ylabel="Real gain")
each = "A point for each task, group and class. Crosses: the negative (or first) class."
gain_is = "Gain: the share that the ensemble gets right, less its average member's."
style.finish(figure, each, f"{gain_is} Dashed: a perfect forecast.")
lesson.figure("forecast_tests", figure, tested)

# %% [markdown]
# To put numbers on it, we correlate each predictor with the real gain. We do so over the points
# above; over the differences between groups, which are what move a gap; and over whole tasks, by
# their scores. A dash means that there are fewer than five points, or that they do not vary.


# %%
def correlations(table: pd.DataFrame) -> pd.DataFrame:
    cases = table.groupby([*KEYS, "class"])[["gain", "forecast", "diversity"]]
    points = table[["gain", "forecast", "diversity"]]
    levels = {"each group": points, "between groups": points - cases.transform("mean")}
    levels["task scores"] = scores(table)
    with_gain = {name: part.corr(min_periods=5)["gain"] for name, part in levels.items()}
    return pd.DataFrame(with_gain).drop("gain").unstack()


board = pd.DataFrame({name: correlations(table) for name, table in tests.items()}).T
flat = board.set_axis(map(": ".join, board.columns), axis="columns").rename_axis("ensemble")
lesson.table("forecast_correlations", flat, shown=board)
between = board["between groups"].dropna()
say(
    f"Between groups, our forecast has the higher correlation for "
    f"{(between['forecast'] > between['diversity']).sum()} of these {len(between)} ensembles."
)

# %% [markdown]
# The correlation over all the points comes largely from the difference between the classes, so the
# one between groups is the harder test. It is also the noisier: each task gives it only one pair of
# groups for each class.
#
# ### Where it fails
#
# Look again at the last column of the figure. The account says that a false positive rate below
# one half must fall. But we assumed that members are averaged as log-odds, and Eq. 1 averages
# probabilities. At a threshold of 0.5 the two nearly agree. At 0.1 they do not: one member in ten
# who is sure of "positive" lifts the average over the threshold, whatever the other nine say. So
# *every* rate rises, and the class that should have gained loses. That is why notebook 01b saw
# such large changes at this threshold.
#
# Expect trouble, too, wherever the noise is lopsided, or some members are much better than others.
#
# ## What we found
#
# The paper finds that diversity differs between groups on the tasks where averaging changes the
# gaps, and proposes this as the cause. On faces, we find that diversity does not
# explain *who* gains, and that our forecast does. The census data are less kind to us.

# %% jupyter={"source_hidden": true}
lesson.claim(
    "On the paper's data, diversity does not mark out the winner: the more diverse group gains "
    "more in fewer than two cases of three.",
    (on_faces["extra_gain"] > 0).mean() < 2 / 3,
)
faces = board.loc["this study" if is_on_faces else "faces (stored)"].unstack()[:2]
ours, theirs = faces.loc["between groups", ["forecast", "diversity"]]
lesson.claim(
    "There, two members forecast each group's gain, and the differences between groups: both "
    f"correlations are above 0.5, and above diversity's. The second is {ours:.2f}, against "
    f"{wording.signed(theirs, 2)}.",
    (faces["forecast"] > 0.5) & (faces["forecast"] > faces["diversity"]),
)
how_much = board["task scores"]["diversity"].dropna()
say(
    "The paper's own reading asks only how far the gaps move. Over whole tasks, its diversity "
    "score's correlation with that is "
    + wording.joined(f"{wording.signed(r, 2)} for {name}" for name, r in how_much.items())
    + "."
)
adult_cases = tests["overfitted"]
right_way = (adult_cases["forecast"] * adult_cases["gain"] > 0).groupby(adult_cases["class"])
by_class = wording.joined(f"{right.sum()} of {len(right)} for “{c}”" for c, right in right_way)
ours, theirs = board.loc["overfitted", "between groups"][["forecast", "diversity"]]
say(
    f"On overfitted Adult, the groups whose forecast has the right sign are {by_class}. Between "
    f"groups, our correlation is {wording.signed(ours, 2)}, and diversity's is "
    f"{wording.signed(theirs, 2)}."
)
negatives = tests["overfitted, at 0.1"].query("`class` == @overfitted.classes[0]")
lesson.claim(
    "At a threshold of 0.1 the forecast fails: in every group, it has the negative class gaining "
    "where it loses.",
    (negatives["forecast"] > 0) & (negatives["gain"] < 0),
)

# %% [markdown]
# The account also says why, in notebook 01 as it comes, old men gained and old women hardly did.
# The members recognise about two old men in three, and averaging lifts such a rate. They recognise
# about half of the old women, and a rate near one half stays where it is. The group ahead gains
# most *because* it is ahead, until it nears the ceiling. On the census data, all the true positive
# rates are close to one half, and that push is weak. The slight changes in them do not follow our
# account, and diversity can be the better guide: see the dots in the figure's overfitted column.
#
# ### Limits
#
# - **Diversity is a gain, but in log-likelihood.** That is its definition. It need not turn into
#   better decisions, as the rescued and overruled rows show.
# - **Our account is a model.** We thought of it after seeing the stored results on faces, so those
#   are no test of it. The eigenfaces came later, but have the same test people. The two members are
#   also among the ten that they forecast.
# - **The points are few, and share people and networks.** Read the correlations as rough.
# - **It moves the question back a step.** Neither account says why the members disagree.
# - **We observed; we did not intervene.** Groups differ in many ways besides diversity. Notebook
#   03 builds two groups on purpose, and turns diversity up by hand.
#
# ## Exercises
#
# ### Exercise 1
#
# Predict, then run. Three members give the true class 0.99, 0.99 and 0.90. Three others give it
# 0.10, 0.10 and 0.01. Both trios have the same spread. Which has the higher diversity, and how
# many times higher?

# %% tags=["solution"]
# Set `answer` to the second trio's diversity divided by the first's.
right, wrong = diversity(np.log([[0.99, 0.10], [0.99, 0.10], [0.90, 0.01]]))
answer = wrong / right

# %%
hint = "Give `diversity` logarithms, a row per member."
feedback(answer, lambda times: 390 <= times <= 430, hint, shape=())

# %% [markdown] tags=["solution"]
# The second, by about 400 times. Diversity responds to *ratios* of probabilities, so it is ruled
# by the rows on which some member is confidently wrong.

# %% [markdown]
# ### Exercise 2
#
# When is the bound an equality? Find probabilities for two members on two rows, with some
# diversity, for which the log ratio equals $K \times \text{DIV}$.

# %% tags=["solution"]
# Set `answer` to two lists, one for each member, of two probabilities each.
answer = [[0.9, 0.2], [0.2, 0.9]]


# %%
def is_tight(p: list[list[float]]) -> bool:
    ratio, bound = likelihood_ratio(np.log(p)).values()
    return bound > 1e-6 and np.isclose(ratio, bound)


hint = "The members must disagree row by row, yet be equally good overall."
feedback(answer, is_tight, hint, shape=(2, 2), within=(0, 1))

# %% [markdown] tags=["solution"]
# The two sides are equal exactly when all members have the same log-likelihood on the whole test
# set. The slack in the bound measures how far the best member stands out.

# %% [markdown]
# ### Exercise 3
#
# Break the paper's guess with our formula. Find a true positive rate for each of two groups, so
# that the first gains more from ten members, although two members differ on only 10% of its
# people, and on 30% of the second's.

# %% tags=["solution"]
# Set `answer` to a list of two rates.
answer = [0.85, 0.5]


# %%
def agreeable_group_gains(rates: list[float]) -> bool:
    pairs = list(zip(rates, [0.1, 0.3], strict=True))
    first, second = (forecast(r, d, 10) - r for r, d in pairs)
    return first > max(second, 0) and all(d <= 2 * r * (1 - r) for r, d in pairs)


hint = (
    "Which rate does averaging leave alone? Mind that a rate near 0 or 1 leaves no room to differ."
)
feedback(answer, agreeable_group_gains, hint, shape=(2,), within=(0, 1))

# %% [markdown] tags=["solution"]
# At one half, averaging overrules as many people as it rescues, and below one half it does harm.
# So the group that the members barely get right can have the most diversity, and gain the least.

# %% [markdown]
# ### Exercise 4
#
# Mend the failure. Keep the overfitted networks and the threshold of 0.1, but combine the members
# in a way that suits our account: `combine` may be `"mean"`, `"logit"` or `"vote"`. How far is the
# forecast from the gain then, on average? Three decimal places will do.

# %% tags=["solution"]
# Set `answer` to the mean absolute difference. Use `replace`, `overfitted` and `put_to_the_test`.
mended = put_to_the_test(replace(overfitted, threshold=0.1, combine="logit"))
answer = (mended["forecast"] - mended["gain"]).abs().mean()
unmended = tests["overfitted, at 0.1"]
say(
    f"With log-odds averaged, the forecast is {answer:.3f} from the gain. With probabilities "
    f"averaged, it was {(unmended['forecast'] - unmended['gain']).abs().mean():.3f} from it."
)


# %%
def is_what_is_left(error: float) -> bool:
    as_assumed = put_to_the_test(replace(overfitted, threshold=0.1, combine="logit"))
    tables = [as_assumed, tests["overfitted, at 0.1"]]
    now, before = ((table["forecast"] - table["gain"]).abs().mean() for table in tables)
    return np.isclose(error, now, rtol=0.05, atol=0.0005) and error < before


hint = "Keep the threshold. What did the derivation take the average of?"
feedback(answer, is_what_is_left, hint, shape=(), within=(0, 1))

# %% [markdown] tags=["solution"]
# Averaging log-odds is what we assumed, and a member who is sure of "negative" can then pull as
# hard as one who is sure of "positive". A vote suits our account too, since it is the same on any
# scale. Away from 0.5, *how* you average can decide who gains.
