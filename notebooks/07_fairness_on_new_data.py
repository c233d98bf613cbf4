# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 7. Will the rule still be fair tomorrow?
#
# You fit a rule with a tolerance of 0.05, check that its gap is 0.05, and sign the report. Then
# the rule meets people that it was not fitted on. **How often does your constraint still hold?**
#
# This notebook goes a step beyond the two papers. We take a deep ensemble with several classes,
# *repair* it (that is, mitigate its gaps by post-processing), and then give the repair a guarantee
# for new data. Notebook 11 asks what the averaging itself does to such an ensemble's gaps.
#
# - **You will learn** why a rule should see scores and not just labels, why a tolerance breaks so
#   often on new data, what it costs to make it hold, how to get more from few rows, and how to put
#   a rule to use.
# - **You need** the gaps of notebook 01, the rules of notebook 05, and the standard error of a
#   proportion.
# - **Running time** is about 15 seconds, after a little training the first time.

# %% tags=["parameters"]
profile = "quick"  # smoke, quick, faces or paper
study = ""  # adult_multiclass, or faces_age_bands under the profiles that have faces
attribute = ""  # the attribute to repair; by default the study's first
criterion = "demographic_parity"  # or another of notebook 05's
tolerance = 0.05  # the widest gap that a rule may leave
confidence = 0.95  # how sure we want to be that it does
seed = 0  # another seed trains other members, and draws other samples

# %%
import tempfile
import warnings
from functools import partial
from itertools import combinations, product
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import seaborn as sns
from scipy import stats
from sklearn.linear_model import LogisticRegression

import fairens
from fairens import LabelPostProcessor, ScorePostProcessor
from fairens.experiments import trials
from fairens.lesson import Goal, accuracy, feedback, gap, say, show, start, style, wording
from fairens.plots import new_data

usual = "faces_age_bands" if profile in ("faces", "paper") else "adult_multiclass"
lesson = start(usual, profile, seed=seed, study=study or usual)

# %% [markdown]
# ## An ensemble with several classes
#
# By default, the networks predict marital status from Adult's census records. Under the `faces`
# profile, they put a face from FairFace into one of nine age bands, and `make PROFILE=faces` saves
# the results in `figures/faces_age_bands/`.

# %%
Goal(criterion, tolerance, confidence=confidence)  # refuse a bad setting before any training
predictions = lesson.predictions[0]
lesson.describe()

# %% [markdown]
# We take the first run's ensemble and one attribute, and keep the test rows apart from those on
# which rules are fitted. Those are the validation rows, with the "fairness" rows that notebook 04
# used for weights. The networks trained on none of them.

# %%
protected = attribute or predictions.attributes.columns[0]
codes, names = predictions.groups(protected)
group = pd.Categorical.from_codes(codes, names)
truth, scores = predictions.labels, predictions.ensemble()[0]
test = np.asarray(predictions.split == predictions.test_sets[0])
fitting = np.asarray(predictions.split.isin(["validation", "fairness"]))
base_rates = pd.crosstab(group, truth, normalize="index").set_axis(predictions.classes, axis=1)
show(base_rates.rename_axis(protected))

# %% [markdown]
# These are the base rates, which even a perfect model's decisions would show. Where they
# differ, parity can be reached only by making mistakes, and you would need a good reason to want
# it. It is our default because it is the simplest criterion to reason about. The experiments work
# for the others too: change `criterion` among the parameters.
#
# ## Labels or scores?
#
# Twenty people have the same predicted label, *first*. Ten of the predictions are confident and
# ten are doubtful. Suppose that the scores are true probabilities, and that fairness requires ten
# of these people to be moved to *second*. Which ten?

# %%
twenty = pd.DataFrame(
    {"first": [0.9, 0.5], "second": [0.05, 0.4], "third": [0.05, 0.1]}, ["confident", "doubtful"]
)
twenty["cost of a move"] = twenty["first"] - twenty["second"]
twenty["label rule's loss"] = twenty["cost of a move"] * [5, 5]
twenty["score rule's loss"] = twenty["cost of a move"] * [0, 10]
show(twenty)

# %% [markdown]
# A label rule cannot tell the twenty apart. It tosses a coin for each, moves five of either kind
# on average, and loses $4.25 + 0.5 = 4.75$ correct decisions. A score rule moves the doubtful ten,
# loses one, and needs no coin.
#
# `ScorePostProcessor` does this in general. It puts a price on each class for each group, and sorts
# the scores into *cells* by which class is best once the price is paid (an idea from Xian and
# Zhao, arXiv 2405.04025). Charge 0.2 for *first*, say. The doubtful now prefer *second*, by 0.4
# against 0.3, and the confident still prefer *first*. The cells then take the place of the
# predicted labels in the linear program of notebook 05. They subdivide the labels, so on its own
# rows the score rule can always do what the label rule does.
#
# `frontier` fits a rule at each of several tolerances, and measures it on both sets of rows.


# %%
def frontier(rule: LabelPostProcessor | ScorePostProcessor, p: np.ndarray) -> pd.DataFrame:
    x = p if rule.takes == "scores" else p.argmax(axis=1)
    rows = {"sensitive_features": group[fitting], "held_out": (x[test], truth[test], group[test])}
    table = fairens.frontier(rule, x[fitting], truth[fitting], **rows)
    return table.assign(takes=rule.takes)


rivals = [LabelPostProcessor(criterion), ScorePostProcessor(criterion)]
frontiers = pd.concat([frontier(rule, scores) for rule in rivals], ignore_index=True)
lesson.figure("labels_and_scores", new_data.labels_and_scores(frontiers), frontiers)

# %%
own_rows = frontiers.query("split == 'in sample'").pivot_table("accuracy", "tolerance", "takes")
exact = frontiers.query("split == 'held out' and tolerance == 0").set_index("takes")
exact["accuracy lost"] = exact["accuracy_before"] - exact["accuracy"]
lesson.table("exact_fairness", exact[["accuracy", "accuracy lost", "gap", "changed", "randomised"]])
lesson.claim(
    "In sample, the score rule is at least as accurate at every tolerance.",
    (own_rows["scores"] > own_rows["labels"] - 1e-6).all(),
)

# %%
lost = 100 * exact["accuracy lost"]
lesson.claim(
    f"Scores make exact fairness cheaper on new rows too. They lose {lost['scores']:.1f} points "
    f"of accuracy, where labels lose {lost['labels']:.1f}.",
    lost["scores"] < lost["labels"],
)

# %% [markdown]
# The table is the left end of the right-hand panel: tolerance 0, on the test rows. *Changed* is the
# share of decisions that differ from the ensemble's, and *randomised* is the share that is drawn at
# random.
#
# ## Why a tolerance breaks
#
# The gaps on the test rows are not the tolerance, and had no reason to be. Fairness costs accuracy,
# so the best rule uses all the room that it is given: on its own rows, its gap sits exactly on the
# limit. But those rows are a sample. The true gap is a little larger or a little smaller, with
# about even odds. So with one rate on the limit, **whether the constraint holds is a coin toss**.
# With several classes or groups, several rates can be on the limit, and every coin must come up
# heads.
#
# How little is "a little"? If two groups have $n$ people each, and a rate near $p$, the difference
# between them has a standard error of $\sqrt{2p(1-p)/n}$. Take $p = 1/2$.

# %%
n = pd.Index([100, 1_000, 10_000], name="people in each group")
error = np.sqrt(2 * 0.5 * 0.5 / n.to_numpy())
show(pd.DataFrame({"standard error": error, "95% margin": 1.96 * error}, n))

# %% [markdown]
# With 1,000 people in each group, a measured gap of 0.05 could be a true gap of anything from 0.006
# to 0.094. The cure is to leave room for that. With `confidence=0.95`, the rule must satisfy
#
# $$\lvert \text{gap on the sample} \rvert + z \times \text{standard error} \le \text{tolerance}$$
#
# for every rate and every pair of groups. The multiplier $z$ is 1.96 for a single comparison, and
# larger when the 5% risk must be shared among several.
#
# ### The margin, by hand
#
# The standard error depends on the rule. Take a label rule $P$, and a group of $n$ people, of whom
# a share $s_k$ get the prediction $k$. Its rate for decision $c$ is an average over those people,
# and so has the standard error of an average:
#
# $$\mathrm{PR}_c = \sum_k s_k P_{kc}, \qquad
#   \text{standard error} = \sqrt{\sum_k \frac{s_k}{n} \, (P_{kc} - \mathrm{PR}_c)^2}.$$
#
# That is the length of a vector which is linear in $P$. Two groups' squared errors add, so for a
# gap we join their vectors end to end. A length is convex, and cvxpy takes it as it stands. Here
# is notebook 05's program for demographic parity, with the margin put in.


# %%
def parity_rule(counts: np.ndarray, z: float) -> np.ndarray:
    """The most accurate P[group, prediction, decision] whose gaps, with margins, are tolerable."""
    n = counts.sum(axis=(1, 2))
    s = counts.sum(axis=1) / n[:, None]
    P = [cp.Variable(table.shape, nonneg=True) for table in counts]
    constraints = [cp.sum(p, axis=1) == 1 for p in P]
    for c in range(counts.shape[1]):
        pr = [s[a] @ p[:, c] for a, p in enumerate(P)]
        error = [cp.multiply(np.sqrt(s[a] / n[a]), p[:, c] - pr[a]) for a, p in enumerate(P)]
        for a, b in combinations(range(len(P)), 2):
            margin = z * cp.norm(cp.hstack([error[a], error[b]]))
            constraints.append(cp.abs(pr[a] - pr[b]) + margin <= tolerance)
    correct = sum(cp.trace(table @ p) for table, p in zip(counts, P, strict=True))
    cp.Problem(cp.Maximize(correct / n.sum()), constraints).solve(solver=cp.CLARABEL)
    return np.array([p.value for p in P])


# %% [markdown]
# We share the risk equally among the comparisons, which is *Bonferroni's* rule, and set the result
# beside the package's. With $z = 0$ there is no margin, and we should get the plain rule.

# %%
label, n_classes = scores.argmax(axis=1), len(predictions.classes)
counts = np.zeros((len(names), n_classes, n_classes))
np.add.at(counts, (codes[fitting], truth[fitting], label[fitting]), 1)
comparisons = (n_classes if n_classes > 2 else 1) * len(names) * (len(names) - 1) / 2
z = stats.norm.isf((1 - confidence) / comparisons / 2)

# %%
rows = {"y_true": truth[fitting], "sensitive_features": codes[fitting]}
records = []
for name, multiplier, level in [("plain", 0, None), ("confident", z, confidence)]:
    ours = counts @ parity_rule(counts, multiplier)
    peer = LabelPostProcessor("demographic_parity", tolerance, confidence=level, as_is=True)
    theirs = peer.fit(label[fitting], **rows).confusion(label[fitting], **rows)
    for by, table in {"this page": ours, "the package": theirs}.items():
        records.append((name, by, float(accuracy(table)), float(gap(table, "demographic_parity"))))
margins = pd.DataFrame(records, columns=["rule", "by", "accuracy", "gap"]).set_index(["rule", "by"])
lesson.table("margin", margins)

# %%
apart = (margins.xs("this page", level="by") - margins.xs("the package", level="by")).abs()
room = tolerance - margins.loc[("confident", "this page"), "gap"]
lesson.claim("With no margin, the two are equally accurate.", apart["accuracy"]["plain"] < 1e-5)
lesson.claim(
    f"With z = {z:.2f}, our rule leaves {room:.3f} of the tolerance unused, and the package's gap "
    "is the same to within a quarter of that.",
    apart["gap"]["confident"] < room / 4,
)

# %% [markdown]
# The package does the same for every criterion, and for scores. It is also warier of small
# samples, where a rate seen as 0 or 1 would seem to have no error at all.
#
# With 100 people in each group, the margin alone was well over 0.05. Is the constraint then
# impossible to meet? Look at the formula: a rule that gives everybody the same probabilities has no
# sampling error. The smaller the sample, the closer to that the rule must be.
#
# ## How often does it hold?
#
# A test set cannot answer this, because its own gap is noisy. We need to know the truth. So we
# declare all our rows to be the whole population, draw a sample from it, fit a rule on the sample,
# and measure that rule on the population, exactly.


# %%
def trial(rows: np.ndarray, confidence: float | None) -> dict[str, float]:
    rule = ScorePostProcessor(criterion, tolerance, confidence=confidence, as_is=True)
    rule.fit(scores[rows], truth[rows], sensitive_features=group[rows])
    population = rule.confusion(scores, truth, sensitive_features=group)
    return {"gap": float(gap(population, criterion)), "accuracy": float(accuracy(population))}


sizes = [250, 1_000, 4_000, 16_000]
repeats = len(lesson.thinned(range(40)))
outcomes = trials.repeat(trial, len(truth), sizes, confidence, repeats, seed)

# %%
np.random.seed(0)  # for seaborn's jitter
look = {"hue": "rule", "palette": [style.REPAIRED, style.CONFIDENT], "dodge": True, "size": 3}
figure, [axes] = style.panels(1, 2, size=(4.0, 2.8))
for ax, measure in zip(axes, ["gap", "accuracy"], strict=True):
    sns.stripplot(outcomes, x="rows", y=measure, jitter=0.25, ax=ax, **look).legend().remove()
    ax.set(xlabel="Rows that the rule was fitted on", ylabel=f"True {measure}")
axes[0].axhline(tolerance, color="black", ls="--", lw=1, label="tolerance")
style.finish(figure, "Each mark is one rule, fitted on its own sample.", legend=axes[0])
lesson.figure("trials", figure, outcomes)

# %% [markdown]
# On the left, each mark above the dashed line is a rule that broke its constraint. See what more
# rows do for each rule. On the right is the price of staying below the line.
#
# In the table, *held* is the share of rules that met their constraint on new data. *Warned* counts
# the rules that said their sample was too small, and *refused* the samples that lacked a class that
# was needed.

# %%
record = trials.summarise(outcomes, tolerance)
lesson.table("coverage", record)

# %% [markdown]
# We put both rules to the same test. If a rule truly held as often as the confidence says, would
# so few successes turn up less than once in a hundred tries?

# %%
fitted = outcomes[~outcomes["refused"]].assign(held=lambda table: table["gap"] <= tolerance)
tally = fitted.groupby(["rule", "rows"])["held"].agg(["sum", "size"])
plain, confident = tally.loc["plain"], tally.loc["confident"]
lesson.claim(
    f"The plain rule fails that test, however many rows it has. It held in {plain['sum'].min()} to "
    f"{plain['sum'].max()} of {repeats} trials at each size.",
    stats.binom.cdf(plain["sum"], plain["size"], confidence) < 0.01,
)

# %%
held, tried = confident["sum"].sum(), confident["size"].sum()
at_each_size = stats.binom.cdf(confident["sum"], confident["size"], confidence)
over_all = stats.binom.cdf(held, tried, confidence)
lesson.claim(
    f"The confident rule passes it at each size, and over all: it held in {held} of {tried}.",
    at_each_size.min() > 0.01 and over_all > 0.01,
)

# %%
price = 100 * (record["accuracy"]["plain"] - record["accuracy"]["confident"]).dropna()
costs = wording.joined(f"{points:.1f} with {size:,} rows" for size, points in price.items())
lesson.claim(
    f"Confidence gets cheaper as the sample grows. In points of accuracy, it costs {costs}.",
    price.is_monotonic_decreasing,
)

# %% [markdown]
# More rows do not make a rule safe if it sits on the limit. It misses by less, but it still misses.
# With a margin, more rows do help: the margin shrinks, and so does its price.
#
# When the sample is too small for any useful rule, you should be told. We now fit as you would in
# practice, with the classes' names, and show any warning. First we offer the rule just 100 rows.

# %%
by_class = pd.DataFrame(scores, columns=predictions.classes)
labels = np.array(predictions.classes)[truth]


def fit_confidently(rows: np.ndarray) -> ScorePostProcessor:
    rule = ScorePostProcessor(criterion, tolerance, confidence=confidence, as_is=True)
    rule.set_params(random_state=seed)
    with warnings.catch_warnings(record=True, action="always") as caught:
        rule.fit(by_class.iloc[rows], labels[rows], sensitive_features=group[rows])
    for warning in caught:
        say(f"Warning: {warning.message}")
    if not caught:
        say(f"{len(rows):,} rows raise no warning.")
    return rule


# %%
try:
    fit_confidently(np.flatnonzero(fitting)[:100])
except fairens.InputError as refusal:  # some criteria need every class in every group
    say(f"Refused: {refusal}")

# %% [markdown]
# The limit is set by the smallest group that a rate is measured on, and not by the total. If you
# can collect more data, collect it there. The warning's estimate is the size at which any rule's
# margin would fit within the tolerance. A useful rule often appears with fewer rows.
#
# ## Few rows: shrink the labels
#
# A margin leaves room for sampling noise. We can also try to reduce that noise. The program
# is exact on its fitted labels, so where a small group's labels are unusual by luck, it gives up
# accuracy to mend a gap that is not there. The scores are a second opinion on those labels, and a
# steadier one. So we replace each label by a mixture,
#
# $$\lambda \times \text{the label} + (1 - \lambda) \times \text{the calibrated probabilities},
#   \qquad \lambda = \frac{n}{n + 10{,}000},$$
#
# for a group of $n$ rows. A large group keeps its labels, and a small one leans on the model. This
# is ours, and not the papers'. We chose the 10,000 on other data.


# %%
def shrunk_labels(rows: np.ndarray) -> np.ndarray:
    """How much of each row counts towards each true class."""
    x = np.column_stack([np.log(scores[rows].clip(1e-6)), np.eye(len(names))[codes[rows]]])
    calibrated = LogisticRegression(max_iter=1000).fit(x, truth[rows]).predict_proba(x)
    n = np.bincount(codes[rows])[codes[rows], None]
    trust = n / (n + 10_000)
    return trust * np.eye(n_classes)[truth[rows]] + (1 - trust) * calibrated


# %% [markdown]
# The program needs no change. We enter each row once for each class, with that class's share as its
# weight. The package does the same under `shrink=True`, with a more flexible calibration.
#
# Parity does not look at labels, so here we use `term_by_term`, which constrains the most rates
# that depend on labels. As before, we fit on small samples and measure on the population.


# %%
def three_rules(rows: np.ndarray, limit: float) -> dict[str, ScorePostProcessor]:
    rule = partial(ScorePostProcessor, "term_by_term", limit, as_is=True)
    each, classes = rows.repeat(n_classes), np.tile(range(n_classes), len(rows))
    shares = {"sensitive_features": group[each], "sample_weight": shrunk_labels(rows).ravel()}
    sample = {"y_true": truth[rows], "sensitive_features": group[rows]}
    return {
        "plain": rule().fit(scores[rows], **sample),
        "shrunk, on this page": rule().fit(scores[each], classes, **shares),
        "shrink=True": rule(shrink=True).fit(scores[rows], **sample),
    }


# %%
few = 300 * n_classes
samples = np.random.default_rng(seed).integers(len(truth), size=(10, few))
samples = lesson.thinned(samples, every=5)
results = []
for limit, drawn in product([0.02, 0.05, 0.1, 0.2], samples):
    for name, its_rule in three_rules(drawn, limit).items():
        true = its_rule.confusion(scores, truth, sensitive_features=group)
        results.append((name, limit, float(gap(true, "term_by_term")), float(accuracy(true))))
curves = pd.DataFrame(results, columns=["rule", "tolerance", "gap", "accuracy"])
curves = curves.groupby(["rule", "tolerance"], sort=False).mean()

# %% jupyter={"source_hidden": true}
figure, [[ax]] = style.panels(size=(5.5, 2.6))
looks = [(style.REPAIRED, "o-"), (style.CONTRAST, "s-"), (style.CONTRAST, "^:")]
for (name, curve), (colour, line) in zip(curves.groupby("rule", sort=False), looks, strict=True):
    ax.plot(curve["gap"], curve["accuracy"], line, color=colour, label=name)
ax.set(xlabel="True gap, term by term", ylabel="True accuracy")
how = f"Means over {len(samples)} samples of {few:,} rows. Each point is one tolerance."
lesson.figure("shrinking", style.finish(figure, how, legend=ax), curves.reset_index())

# %% jupyter={"source_hidden": true}
tightest = curves.xs(0.02, level="tolerance")
show(tightest.add_prefix("at a tolerance of 0.02: true "))
gained = tightest.drop("plain") - tightest.loc["plain"]
lesson.claim(
    "At the tightest tolerance, both shrunk rules are fairer on the population than the plain one, "
    "and more accurate too.",
    [gained["gap"] < 0, gained["accuracy"] > 0],
)

# %% [markdown]
# Shrinking is a bet on the model. Where the model is wrong about a small group, in a way that the
# calibration cannot see, the rule inherits the mistake. And the constraint is no longer met
# exactly, even on the fitted labels. So such a rule calls its gap an estimate, and refuses
# `confidence`.
#
# ## Putting a rule to use
#
# We fit the rule that we would deploy, on all the fitting rows, and ask it what it does.

# %%
rule = fit_confidently(np.flatnonzero(fitting))
show(rule.explain().summary.to_frame("on its own rows"))

# %% [markdown]
# A randomized rule has a practical problem. If its random numbers are drawn afresh on every call,
# then a person's decision depends on their place in the file, and anyone who is refused can simply
# ask again. So give each person a *key*, such as a case number. The random numbers are then
# computed from the key and the rule's seed. We save the rule as JSON, load it again, and send it
# the test rows backwards.

# %%
with tempfile.TemporaryDirectory() as folder:
    rule.save(Path(folder) / "rule.json")
    loaded = fairens.load_rule(Path(folder) / "rule.json")
ids = np.flatnonzero(test)
today = rule.predict(by_class.iloc[ids], sensitive_features=group[ids], keys=ids)
back = ids[::-1]
tomorrow = loaded.predict(by_class.iloc[back], sensitive_features=group[back], keys=back)
lesson.claim(f"All {len(ids):,} people get the same decision.", (today == tomorrow[::-1]).all())

# %% [markdown]
# The command `fairens apply` does the same for a file of any size. Notebook 09 takes a rule the
# rest of the way into use: what each mistake costs, a budget, and checking next month's batch.
#
# ## What we found
#
# These are the conclusions for the default parameters, each checked above.
#
# | Question | The papers | Here |
# |---|---|---|
# | Should a rule see the scores? | Only with two classes | Yes: the same fairness costs less |
# | Does a tolerance hold on new data? | Not always | Often not, at any sample size |
# | Can it be made to hold? | Not examined | Yes, at a price that falls with more rows |
# | Can a few rows go further? | Not examined | Yes, by shrinking their labels towards the scores |
#
# ### Limits
#
# - **The confidence is approximate.** It rests on a normal approximation, and the rule is chosen on
#   the same rows that measure it. Our evidence for it is simulation. `bound="distribution_free"`
#   gives a guarantee that is proved, but it costs far more accuracy.
# - **Tomorrow must be like today.** The guarantee assumes that rows are drawn independently from
#   one population. It says nothing about drift. For the repeated patients of notebook 06, tell
#   `fit` whose rows are whose, with `clusters=`.
# - **It is about rates in the population.** Any one batch of decisions has sampling noise of its
#   own, and can show a gap above the tolerance.
# - **A guarantee takes more randomization.** On a small sample, a confident rule draws many
#   decisions at random. Keys make that repeatable, but no easier to explain to the person
#   concerned. Notebook 09 builds a deterministic rule.
# - **A constraint that is met can still be the wrong one.** Nothing here says that this criterion,
#   or this tolerance, is the just one.

# %% [markdown]
# ## Exercises
#
# ### Exercise 1
#
# Plan a study. You compare one rate, near 1/2, between two groups of equal size. Your tolerance is
# 0.05, and the 95% margin may take up half of it. How many people do you need in each group?

# %% tags=["solution"]
# Set `answer` to the number of people in each group.
answer = 2 * 0.5 * 0.5 * (1.96 / 0.025) ** 2

# %%
feedback(
    answer,
    lambda people: abs(1.96 * np.sqrt(0.5 / people) - 0.025) < 0.001,
    hint="Solve 1.96 × standard error = 0.025 for n.",
    shape=(),
    within=(1, np.inf),
)

# %% [markdown] tags=["solution"]
# About 3,100. For equal opportunity, that is 3,100 *of each class* in each group.

# %% [markdown]
# ### Exercise 2
#
# Predict, then run. Suppose that three independent rates each sit exactly on the limit in the
# sample, and that each true value is equally likely to be above or below. How often does the rule
# meet its constraint with 1,000 rows? And with a million?

# %% tags=["solution"]
# Set `answer` to the two probabilities. To check, simulate three normal errors many times.
errors = np.random.default_rng(0).normal(size=(100_000, 3))
answer = [(errors / np.sqrt(rows) < 0).all(axis=1).mean() for rows in (1_000, 1_000_000)]

# %%
feedback(
    answer,
    lambda both: np.allclose(both, 0.5**3, atol=0.01),
    hint="More rows shrink each error. Do they change its sign?",
    shape=(2,),
    within=(0, 1),
)

# %% [markdown] tags=["solution"]
# One time in eight, at either size. Real rates are correlated, and not all of them reach the limit,
# so the real figure differs. But no amount of data takes it to 95%.

# %% [markdown]
# ### Exercise 3
#
# Break the guarantee. This rule is fitted, with 95% confidence, to a perfect model on two groups
# with the same base rates. Next year the model is still perfect, and the rule is unchanged. Invent
# next year's people so that the parity gap is over 0.2.

# %%
this_year = np.repeat([0, 1, 2, 0, 1, 2], 5_000)
guaranteed = LabelPostProcessor("demographic_parity", 0.05, confidence=0.95)
guaranteed = guaranteed.fit(this_year, this_year, sensitive_features=np.repeat(["a", "b"], 15_000))

# %% tags=["solution"]
# Set `answer` to next year's numbers of people in each class: [[in group a], [in group b]].
answer = [[100, 100, 100], [200, 50, 50]]


# %%
def breaks_the_promise(people: list[list[int]]) -> bool:
    y, g = [0, 1, 2, 0, 1, 2], list("aaabbb")
    counts = guaranteed.confusion(y, y, sensitive_features=g) * np.array(people)[:, :, None]
    return gap(counts, "demographic_parity") > 0.2


hint = "What is a perfect model's PR for each class?"
feedback(answer, breaks_the_promise, hint, shape=(2, 3), within=(0, np.inf))

# %% [markdown] tags=["solution"]
# Change one group's base rates. Confidence guards against an unlucky sample, and not against a
# changing world. A rule in use has to be audited again on fresh rows, as `fairens check` does.
