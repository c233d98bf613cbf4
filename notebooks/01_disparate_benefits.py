# %% [markdown]
# # 1. Who gains when networks are averaged?
#
# Train the same neural network ten times from different random starts, average the ten answers,
# and accuracy nearly always rises. The recipe is called a *deep ensemble*, and it has a
# reputation as a free lunch. But accuracy is an average over people. **Does everyone get a share
# of the gain?**
#
# Schweighofer, Arnaiz-Rodriguez, Hochreiter and Oliver found that one group can get most of it,
# and named the effect in the title of their paper, *The Disparate Benefits of Deep Ensembles*
# (ICML 2025). We call it *the ensembles paper*. This notebook follows Sections 3 to 5 and
# Appendices A, B and F of its first version (arXiv:2410.13831v1), and keeps its equation numbers.
#
# - **You will learn** three measures of the gap between groups, how to make averaging move them
#   on your own laptop, and how to tell such a move from noise.
# - **You need** to know what a classifier and a test set are, and a little NumPy, pandas and
#   PyTorch. You need nothing about fairness.
# - **Running time** is about half a minute, after a few minutes of training the first time.
#
# We build an ensemble and its audit by hand, try them on a whole study, and then compare with the
# paper. A first reading can end at *What we found*. Leave the settings in the next two cells as
# they are for now. Every other cell is yours to edit, and members are trained again whenever their
# code or data has changed. Folded cells only lay out results or check them: a ✓ marks a conclusion
# that holds in this run, and a ✗ one that does not.

# %% jupyter={"source_hidden": true} tags=["more-parameters"]
runs = None  # how many ensembles, or a list of their numbers; None means the usual number
members = None  # how many networks in each, or a list of their numbers
datasets = None  # for the faces and X-rays: which data sets
architectures = None  # other networks than the study's main one
old_from = None  # the age from which a face counts as old: 30 by default
image_table = ""  # for the study "images": the table that lists your images
image_options = {}  # any of folder, file, pos_label, person and split: see docs/data.md
scheduler = ""  # the address of a Dask scheduler to train on
figure_width = None  # in inches, such as 3.25 for one column of a journal

# %% tags=["parameters"]
profile = "quick"  # smoke, quick, faces or paper
seed = 0  # another number trains other members, on other rows where the page draws them
study = ""  # the profile's own study, another by name, or a file of your own predictions
reading = ""  # how to read that file: "--label outcome --group sex --members 'model_*'"
feature_table = ""  # or a CSV of your own features, to train the study's members on
targets = None  # the column to predict, such as "outcome"
attributes = None  # the columns that hold protected attributes, such as "sex,race"
table_options = {}  # such as {"pos_label": "approved", "drop_missing": True}; see docs/data.md
threshold = None  # the study's scores above this are positive decisions; None means 0.5
combine = ""  # how the study's members are combined: mean (the default), logit or vote

# %%
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from scipy.stats import norm
from torch import nn

import fairens
from fairens import wording
from fairens.datasets import adult, published
from fairens.lesson import explore, feedback, findings, say, show, style
from fairens.lesson.choice import Choice
from fairens.plots import benefits, thresholds

choice = Choice.from_parameters(globals())
choice.check()
on_adult = replace(choice.lesson(), study="adult")  # saves figures, and checks conclusions

# %% [markdown]
# ## Eight people, three models
#
# We start with a made-up case, small enough to check by eye. Eight people apply for a job, four
# from the north and four from the south. Three in each region are qualified: their *true class*
# is $Y = 1$. Three models give each person a *score* between 0 and 1, and a score above 0.5 is a
# positive *decision*, $\hat Y = 1$.

# %%
people = pd.DataFrame({"region": ["north"] * 4 + ["south"] * 4, "qualified": [1, 1, 1, 0] * 2})
people["model 1"] = [0.3, 0.8, 0.8, 0.2, 0.3, 0.8, 0.8, 0.2]
people["model 2"] = [0.8, 0.3, 0.8, 0.2, 0.3, 0.8, 0.8, 0.2]
people["model 3"] = [0.8, 0.8, 0.3, 0.2, 0.3, 0.8, 0.8, 0.2]
show(people)

# %% [markdown]
# Each model turns down one qualified northerner and one qualified southerner, so each treats the
# regions alike. There is one difference. In the north, the models miss *different* people. In
# the south, they all miss the *same* person.
#
# Now make the models the *members* of an ensemble. With $N$ members, whose weights are
# $w_1, \dots, w_N$, the ensemble's probability for class $y$ given the input $x$ is the average
#
# $$p(y \mid x) = \frac{1}{N} \sum_{n=1}^{N} p(y \mid x, w_n). \tag{1}$$

# %%
people["ensemble"] = people[["model 1", "model 2", "model 3"]].mean(axis="columns")
people["hired"] = people["ensemble"] > 0.5
show(people[["region", "qualified", "ensemble", "hired"]])

# %% [markdown]
# In the north, each mistake is outweighed by two right answers, and all three qualified people
# are hired. In the south nothing has changed. The ensemble gets seven people right where each
# member got six, nobody is worse off, and yet three even-handed models have become one that is
# not. That is a *disparate benefit*.
#
# ## Three measures of a gap
#
# Region is a *protected attribute*, $A$: something, like sex, race or age, that we do not want
# a model to hold against anyone. Its values divide people into *groups*. To compare the groups,
# we take three rates within each:
#
# | Rate | Of these people | the share with a positive decision |
# |---|---|---|
# | positive rate, PR | everyone | $\Pr(\hat Y = 1 \mid A)$ |
# | true positive rate, TPR | those with $Y = 1$ | $\Pr(\hat Y = 1 \mid Y = 1, A)$ |
# | false positive rate, FPR | those with $Y = 0$ | $\Pr(\hat Y = 1 \mid Y = 0, A)$ |

# %%
pr = people.groupby("region")["hired"].mean()
tpr = people.query("qualified == 1").groupby("region")["hired"].mean()
fpr = people.query("qualified == 0").groupby("region")["hired"].mean()
show(pd.DataFrame({"PR": pr, "TPR": tpr, "FPR": fpr}))

# %% [markdown]
# The ensemble hires every qualified northerner, but only two qualified southerners in three.
# Each of the paper's three ideas of fairness asks for some of these rates to be equal (its
# Eqs. 2 to 4), and each has a *gap* that says how far from equal they are. Call the group that
# is ahead the *advantaged* group, $a$, and the other $b$.
#
# **Demographic parity**, or statistical parity, asks that the groups be hired equally often. Its
# gap is the statistical parity difference,
#
# $$\text{SPD} = \text{PR}_a - \text{PR}_b. \tag{5}$$
#
# **Equal opportunity** asks the same, but only of the qualified. Its gap is the equal
# opportunity difference,
#
# $$\text{EOD} = \text{TPR}_a - \text{TPR}_b. \tag{6}$$
#
# **Equalized odds** asks it of the qualified and of the unqualified, separately. Its gap is the
# average odds difference,
#
# $$\text{AOD} = \tfrac12 \lvert \text{TPR}_a - \text{TPR}_b \rvert
#   + \tfrac12 \lvert \text{FPR}_a - \text{FPR}_b \rvert. \tag{7}$$
#
# From the table, SPD is $3/4 - 1/2 = 1/4$, EOD is $1 - 2/3 = 1/3$, and AOD is half of that. The
# package should agree, and should find no gap for a member.

# %%
truth, region = people["qualified"], people["region"]
gaps = {
    model: fairens.fairness_gaps(truth, people[model] > 0.5, sensitive_features=region)
    for model in ["model 1", "ensemble"]
}
show(pd.DataFrame(gaps).T)

# %% [markdown]
# It does. But we built that case to make the point. Does it happen with real networks?
#
# ## A real ensemble
#
# Adult is an extract of the 1994 United States census survey, made by Becker and Kohavi. We
# predict whether a person earns over 50,000 dollars a year, and compare people by sex, race and
# age. The paper does not use Adult, but it is real, and small enough for a laptop.
#
# The paper trains for 100 epochs, which is long enough for a network to learn its training set by
# heart. Its code guards against that by keeping the best epoch (`ml-jku/disparate-benefits` at
# commit b87b79b, `source/utils/train_utils.py:83`). We want to see what happens without the guard.
# To get there in seconds, we train on 2,000 people and test on all the rest. Here is the design,
# which we fixed before running it.

# %%
n_train, epochs, n_runs, n_members = 2000, [5, 15, 40, 100], runs or 5, members or 10

features, census = adult.features()  # standardised numbers, and a 0/1 column for each category
if profile == "smoke":  # just enough to try every cell
    n_train, epochs, n_runs, n_members = 500, [5, 30], runs or 2, members or 3
    features, census = features[:2500], census[:2500]

X, y, groups = features.to_numpy(np.float32), census["income"], census[["sex", "race", "age"]]


def draw_split(size: int, sample: int) -> np.ndarray:
    order = np.random.default_rng([seed, sample]).permutation(len(X))
    return np.where(order < size, "train", "adult")  # a test set goes by its data set's name


split = draw_split(n_train, sample=0)

# %% [markdown]
# **The network** has two hidden layers, and gives a *logit* for each class. A softmax turns
# logits into probabilities.


# %%
def network(n_features: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(n_features, 128),
        nn.ReLU(),
        nn.Linear(128, 128),
        nn.ReLU(),
        nn.Linear(128, 2),
    )


# %% [markdown]
# **The loop** is the usual one: shuffle the rows, and take a step down the cross-entropy of each
# batch.


# %%
def learn(model: nn.Module, X: np.ndarray, y: np.ndarray, epochs: int) -> nn.Module:
    X, y = torch.tensor(X), torch.tensor(y).long()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.003, fused=True)
    for _ in range(epochs):
        for batch in torch.randperm(len(X)).split(256):
            loss = nn.functional.cross_entropy(model(X[batch]), y[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return model.eval()


# %% [markdown]
# **The seeds** are all that tells one member from another. A seed sets the starting weights and
# the order of the batches. Here are three briefly trained members' scores for five people.


# %%
def fit(X: np.ndarray, y: np.ndarray, epochs: int) -> nn.Module:
    return learn(network(X.shape[1]), X, y, epochs)


five, others = {}, X[split != "train"][:5]
for name, its_seed in [("seed 0", 0), ("seed 1", 1), ("seed 0 again", 0)]:
    torch.manual_seed(its_seed)
    np.random.seed(its_seed)
    model = fit(X[split == "train"], y.cat.codes[split == "train"].to_numpy(), epochs=3)
    if isinstance(model, nn.Module):
        five[name] = model(torch.tensor(others)).softmax(dim=1)[:, 1].tolist()
    else:  # fit may also return a model of scikit-learn's
        five[name] = model.predict_proba(others)[:, 1]
show(pd.DataFrame(five))

# %% [markdown]
# The same seed gives the same network, and another seed gives another opinion. `fairens.train` is
# that last loop with the chores added. It seeds each member, calls our `fit` on all the cores,
# predicts the test rows, and keeps the result. One *run* is one whole ensemble, and we make
# several runs to see how much depends on the seeds.
#
# Edit `network`, `learn` or `fit`, and everything down to *A whole study* follows. For a quick
# before and after, Exercises 3 and 4 try dropout and boosted trees on a single ensemble.

# %%
ensembles = partial(
    fairens.train, X=X, y=y, sensitive_features=groups, split=split,
    runs=n_runs, members=n_members, seed=seed, scheduler=scheduler,
)  # fmt: skip
overfitted = ensembles(partial(fit, epochs=epochs[-1]), name=f"Adult, {epochs[-1]} epochs")
overfitted

# %% [markdown]
# ## Growing the ensemble
#
# We add members one at a time, as in the paper's Figure 1, and follow accuracy and SPD. At each
# size we average over several teams of members, so that every member plays equally often.
#
# One detail matters. We decide *once* which group is advantaged, from the average member, and
# keep that direction at every size. Had we taken each member's gap as an absolute value, two
# members with gaps of $+0.02$ and $-0.02$ would count as unfair, their ensemble as fair, and
# averaging would get credit for nothing but cancelling noise. AOD is absolute by definition, so
# it has that bias wherever a true gap is near zero.

# %%
scores = overfitted.probabilities[..., 1]  # (run, member, row)
positive_share = pd.Series((scores > 0.5).mean(axis=(0, 1)))
ahead = {
    attribute: (group == positive_share.groupby(group, observed=True).mean().idxmax()).to_numpy()
    for attribute, group in overfitted.attributes.items()
}


def spd(decided: np.ndarray, is_ahead: np.ndarray) -> float:
    """Eq. 5, from each row's share of positive decisions."""
    return decided[is_ahead].mean() - decided[~is_ahead].mean()


# %%
points = []
for run, members_scores in enumerate(scores):
    n = len(members_scores)
    for size in range(1, n + 1):
        teams = [np.arange(first, first + size) % n for first in range(n)]
        decided = np.mean([members_scores[team].mean(axis=0) > 0.5 for team in teams], axis=0)
        accuracy = np.where(overfitted.labels, decided, 1 - decided).mean()
        spds = {f"SPD by {name}": spd(decided, is_ahead) for name, is_ahead in ahead.items()}
        points.append({"run": run, "size": size, "Accuracy": accuracy, **spds})
grown = pd.DataFrame(points)

# %%
measures = grown.columns.drop(["run", "size"])
figure, [axes] = style.panels(1, len(measures), size=(2.2, 2))
for ax, measure in zip(axes, measures, strict=True):
    sns.lineplot(grown, x="size", y=measure, errorbar="sd", color=style.ENSEMBLE, marker="o", ax=ax)
    ax.axhline(grown.query("size == 1")[measure].mean(), color=style.MEMBER, linestyle="--")
    ax.set(title=measure, xlabel="Members", ylabel="")
    ax.locator_params(axis="x", integer=True)
style.finish(figure, "Dashed: the average member. Bands: ± one standard deviation over runs.")
on_adult.figure("growth_overfitted", figure, grown)

# %% [markdown]
# The paper plots one minus each gap. We plot the gap itself, so a rising line means a less fair
# model. Check the vertical scale of each panel: it is stretched to fit, so even a tiny change
# fills it.
#
# *To restyle this figure*, edit its cell. To restyle them all, put lines like these after the
# imports: `style.recolour(ensemble="crimson", member="0.7")` for the models,
# `sns.set_palette("Dark2")` for the groups, and `sns.set_style("white", {"font.family": "serif"})`.
# Functions such as `benefits.growth` return a Matplotlib figure, to change before it is saved.
# It will grow taller than you ask if its labels need the room.
#
# ## Is it more than noise?
#
# The *change* is the ensemble minus its average member. It can be mistaken in three ways.
#
# 1. **The seeds were lucky.** The spread of the change over runs measures this. The paper's
#    t-test stops here.
# 2. **The test set was lucky.** All the runs share one test set, so their spread cannot show
#    this. We use a *bootstrap*: draw the rows again at random, with replacement, and recompute the
#    change. It is *paired*, in that members and ensemble face the same draw.
# 3. **We looked many times.** Test twenty gaps that have not moved, and about one will pass.
#
# The first two are separate sources of error, so their variances add.

# %%
moved = (scores.mean(axis=1) > 0.5) - (scores > 0.5).mean(axis=1)  # (run, row)


def change_in_spd(is_ahead: np.ndarray) -> dict[str, float]:
    by_run = [spd(run, is_ahead) for run in moved]
    by_row, rng = moved.mean(axis=0), np.random.default_rng(0)
    draws = (rng.integers(len(by_row), size=len(by_row)) for _ in range(400))
    by_draw = [spd(by_row[rows], is_ahead[rows]) for rows in draws]
    from_seeds = np.var(by_run, ddof=1) / len(by_run) if len(by_run) > 1 else 0
    change, error = np.mean(by_run), np.sqrt(np.var(by_draw) + from_seeds)
    p_value = 2 * norm.sf(abs(change) / error) if error > 1e-9 else 1.0
    return {"change": change, "margin": 1.96 * error, "p_value": p_value}


by_hand = pd.DataFrame({name: change_in_spd(is_ahead) for name, is_ahead in ahead.items()}).T

# %% [markdown]
# For the third, we use *Holm's correction*. Of $m$ p-values, multiply the smallest by $m$, the
# next by $m - 1$, and so on, and let none fall below the one before it.


# %%
def holm(p_values: pd.Series) -> pd.Series:
    ordered = p_values.dropna().sort_values()
    return (ordered * np.arange(len(ordered), 0, -1)).cummax().clip(upper=1)


# %% [markdown]
# `fairens.audit` does all this for accuracy and for every gap. Its 95% intervals are a little
# wider than ours, because it knows that a few runs give a rough variance. Before we trust it, we
# set it beside ours.

# %%
summary = fairens.audit(overfitted).summary
package = summary.query("metric == 'spd'").set_index("attribute")
package = package.assign(margin=package["high"] - package["change"])[by_hand.columns]
show(pd.concat({"this page": by_hand, "the package": package}, axis="columns"))

tested = summary.query("metric != 'accuracy'").dropna(subset="p_value")
on_adult.claim(
    "The package finds the same changes and the same correction, and is no bolder than we are.",
    np.allclose(by_hand["change"], package["change"], atol=1e-4)
    and (package["margin"] > 0.85 * by_hand["margin"]).all()  # two bootstraps never quite agree
    and np.allclose(holm(tested["p_value"])[tested.index], tested["p_adjusted"]),
)
say(
    f"Taken alone, {(tested['p_value'] < 0.05).sum()} of the {len(tested)} gaps have p below 0.05. "
    f"After Holm's correction, {tested['significant'].sum()} do."
)

# %% [markdown]
# We call a change *significant* only if it survives all three doubts. A single run cannot answer
# the first, so with one run more changes may pass.
#
# ## A dial: how long the members train
#
# Averaging can only change what members disagree about. Early in training they all learn the same
# broad pattern. Later, each fits the accidents of the training set in its own way. So we expect
# the gaps to widen with the number of epochs. Here is every setting of the design.

# %%
by_epochs, disputed = [], []
for n in epochs:
    trained = ensembles(partial(fit, epochs=n), name=f"Adult, {n} epochs")
    by_epochs.append(fairens.audit(trained).summary.assign(epochs=n))
    opinions = trained.probabilities[..., 1] > 0.5
    disputed.append((opinions.any(axis=1) & ~opinions.all(axis=1)).mean())
overfitting = pd.concat(by_epochs, ignore_index=True)
accuracies = overfitting.query("metric == 'accuracy'").drop_duplicates("epochs").set_index("epochs")

# %%
figure, [[left, *axes]] = style.panels(1, 4, size=(2.3, 2.2), sharex=True)
for model in ["member", "ensemble"]:
    left.plot(accuracies[model], label=model, **style.MODELS[model])
left.set(title="Accuracy", xlabel="Epochs", xscale="log")
left.margins(y=0.25)
left.legend(loc="best")
for ax, metric in zip(axes, ["spd", "eod", "aod"], strict=True):
    ax.axhline(0, color=style.MEMBER, linestyle="--")
    for i, (name, look) in enumerate(style.group_styles(groups).items()):
        line = overfitting.query("metric == @metric and attribute == @name")
        beside = line["epochs"] * 1.1 ** (i - 1)
        ax.vlines(beside, line["low"], line["high"], color=look["color"])
        ax.plot(beside, line["change"], label=f"by {name}", **look)
    ax.set(title=f"Change in {metric.upper()}", xlabel="Epochs")
left.set_xticks(epochs, map(str, epochs))
left.minorticks_off()
reading_it = "Above zero, averaging widened the gap. Whiskers: 95% intervals."
style.finish(figure, reading_it, style.GAPS_NOTE, legend=ax)
on_adult.figure("overfitting", figure, overfitting)

# %% [markdown]
# Read the left panel first. Where the members get worse with training, they are overfitting, and
# averaging wins some of it back. The other panels show how the gaps move. The table adds the
# share of people on whom some member disagrees with the rest. We have now looked at every gap at
# each setting, so Holm's correction here covers the whole dial, and fewer gaps may pass than did
# above.

# %%
corrected = holm(overfitting.query("metric != 'accuracy'")["p_value"]).reindex(overfitting.index)
dial = findings.compare_networks(overfitting.assign(significant=corrected < 0.05), "epochs")
dial["disputed"] = disputed
show(dial)

# %% jupyter={"source_hidden": true}
first, last = dial.iloc[0], dial.iloc[-1]
on_adult.claim(
    "After the longest training, members disagree more than after the shortest, and averaging "
    "gains more.",
    (last > first)[["disputed", "gain"]],
)
longest, best_member = accuracies["ensemble"].iloc[-1], accuracies["member"].max()
on_adult.claim(
    f"But the ensemble after {last.name} epochs, at {longest:.3f}, is less accurate than a single "
    f"member after {accuracies['member'].idxmax()}, at {best_member:.3f}.",
    longest < best_member,
)
drift, opened = last["mean change in the gaps"], last["of which widened"]
closed = last["significant gaps"] - opened
verdict = f"We expected the gaps to widen, and they {'narrow' if closed > opened else 'do not'}."
if drift > max(first["mean change in the gaps"], 1e-9):
    verdict = f"The gaps widen as we expected{'' if opened else ', but not beyond doubt'}."
say(
    f"After {last.name} epochs, {last['widened gaps']:.0f} of {len(tested)} are wider than the "
    f"members'. Significantly wider: {opened:.0f}. Significantly narrower: {closed:.0f}.",
    lead=verdict,
)

# %% [markdown]
# The second check matters in practice. Where it holds, the large gain from averaging is a refund
# on overfitting, and only a partial one: stopping early beats averaging, at a tiny part of the
# cost. So tune one member first, and then ask what an ensemble adds.
#
# ### Other training sets, and another threshold
#
# Our three doubts left one out: every run learnt from the same few people. So we follow up, with
# one ensemble on each of four more training sets, two of them twice as large. We also try a
# threshold of 0.1, as a screening programme might, which would rather flag too many people than
# miss one. We chose both steps after seeing results, so they are exploration, and not a test. And
# with one run on each new set, "significant" allows for the test rows but not for the seeds.

# %%
samples = {f"{n_train:,} rows, as above": overfitted}
for size, sample in product([n_train, 2 * n_train], [1, 2]):
    name, rows = f"{size:,} rows, sample {sample}", draw_split(size, sample)
    samples[name] = ensembles(partial(fit, epochs=epochs[-1]), split=rows, runs=1, name=name)

parts = [
    fairens.audit(replace(sample, threshold=cut)).summary.assign(training_set=name, threshold=cut)
    for cut, (name, sample) in product([0.5, 0.1], samples.items())
]
by_sample = pd.concat(parts, ignore_index=True).query("metric != 'accuracy'")

# %%
figure, grid = style.panels(2, 3, size=(2.9, 1.9), sharex="row", sharey=True)
parts = by_sample.groupby(["threshold", "metric"], sort=False)
for ax, ((cut, metric), part) in zip(grid.flat, parts, strict=True):
    ax.axvline(0, color=style.MEMBER, linestyle="--")
    for i, (name, look) in enumerate(style.group_styles(groups).items()):
        line, places = part.query("attribute == @name"), np.arange(len(samples)) + 0.22 * (i - 1)
        ax.hlines(places, line["low"], line["high"], color=look["color"])
        ax.plot(line["change"], places, linestyle="", label=f"by {name}", **look)
    ax.set(title=f"Change in {metric.upper()}, at {cut}", ylim=(len(samples) - 0.5, -0.5))
    ax.set_yticks(range(len(samples)), samples)
reading_it = "Right of zero, averaging widened the gap. Lines: 95% intervals. Note the two scales."
style.finish(figure, reading_it, style.GAPS_NOTE, legend=ax)
on_adult.figure("training_sets", figure, by_sample)

# %% jupyter={"source_hidden": true}
wider = by_sample.assign(wider=by_sample["change"] > 1e-9).query("threshold == 0.5")
counts = wording.joined(wider.groupby("training_set", sort=False)["wider"].sum())
say(f"At 0.5, the numbers of gaps that widen on these training sets are {counts}.")

screening = by_sample.query("threshold == 0.1")
sure = screening.query("significant").groupby("training_set")["change"].agg(["min", "max"])
on_adult.claim(
    "At 0.1, averaging widens some gap significantly on every training set.",
    (sure["max"] > 0).sum() == len(samples),
)
rose = (screening["change"] > 1e-9).groupby(screening["metric"].str.upper(), sort=False)
counts = wording.joined(f"{gap} in {cases.sum()} of {len(cases)} cases" for gap, cases in rose)
lowest, highest = map(wording.signed, screening["change"].agg(["min", "max"]))
say(
    f"It narrows some gap significantly on {(sure['min'] < 0).sum()} of the {len(samples)}. "
    f"The changes run from {lowest} to {highest}. Significant or not, it widens {counts}."
)

# %% [markdown]
# Read down a top panel: the direction of a small change may turn on who was in the training set.
# Then compare the two scales. With our network, the low threshold magnifies the changes, and
# averaging opens some gaps while it closes others. **The benefits are disparate, but not always in
# favour of the group ahead.** Notebook 02 explains why a low threshold is special. It also gives
# an account of the direction, which works on faces better than it does here.
#
# ## A whole study, or your own
#
# From here on we let the package work, on whichever study the parameters name. By default that is
# Adult again, with a network of the package's own, as one would normally train it: twelve times
# the rows, and 20 epochs.
#
# **To use a CSV without writing code**, set `feature_table` and the three parameters below it.
# Columns that must not be learnt from go in `table_options`, as `"ignore": "id,date"`. The results
# are saved in `runs/quick/figures/table/`.
#
# **Any other ensemble can go in the next cell**, with its results in `figures/own/`. Write
# `predictions = overfitted` to go on with the network above. The lines below train your own model
# on your own CSV. They work in the same cell of notebooks 02 and 04 too, and train only once.
#
# ```python
# from sklearn.ensemble import HistGradientBoostingClassifier
#
# table = pd.read_csv("loans.csv").dropna(subset=["outcome", "sex", "age"])
# inputs = pd.get_dummies(table[["age", "sex", "job", "income"]], dtype=float)  # no ids or dates
# bands = pd.cut(table["age"], [0, 40, 200], right=False, labels=["under 40", "40 and over"])
# predictions = fairens.train(
#     lambda X, y: HistGradientBoostingClassifier(max_features=0.3).fit(X, y),
#     inputs, table["outcome"], pos_label="approved",
#     sensitive_features=table[["sex"]].assign(age=bands),
# )
# ```
#
# In this notebook you can give `partial(fit, epochs=20)` instead, for our network. Its last layer
# needs an output for each class, and its inputs must be standardised, with no blanks:
# `((inputs - inputs.mean()) / inputs.std()).fillna(0).to_numpy(np.float32)`.

# %%
predictions = choice.load()

# %%
predictions = choice.settle(predictions)  # at the notebook's threshold and way of combining
lesson = choice.lesson(of=predictions)
report = fairens.audit(predictions)
say(*findings.describe_study(choice.source(predictions), predictions))

# %% [markdown]
# A *task* is one target, on one test set, judged by one attribute. Before looking at any model,
# we should see who is in the test set, and each group's *base rate*: the share of it that truly
# belongs to a class.

# %% jupyter={"source_hidden": true}
who = report.groups.assign(task=wording.task_names(report.groups))
n_classes = who.groupby(["task", "group"])["class"].transform("size")
is_last = ~who.duplicated(["task", "group"], keep="last")  # of two classes, the positive one
who = who[is_last | (n_classes > 2)].set_index(["task", "group"])
lesson.table("base_rates", report.groups, shown=who[["n", "class", "rows", "base_rate"]])

# %% [markdown]
# Unequal base rates force a choice among the measures. A group's positive rate is a blend of its
# other two rates,
#
# $$\text{PR} = \text{base rate} \times \text{TPR} + (1 - \text{base rate}) \times \text{FPR},$$
#
# so groups that share a TPR and an FPR, but not a base rate, cannot share a PR. The only way out
# is $\text{TPR} = \text{FPR}$, a model no better than a coin. **A useful model cannot have both
# demographic parity and equalized odds unless base rates are equal.** The paper's Eq. 9 sums up
# such conflicts.
#
# Base rates are not the only source of gaps (Appendix B). One group may be smaller, its inputs
# may be harder to read, or its labels may be noisier. No gap can tell us which. Our question is
# narrower: whatever gap the members have, what does averaging do to it?
#
# Here is the paper's Figure 1 for the study's first task, with all three gaps.

# %%
curves = wording.rows_of(report.curves, *report.first_tasks)
lesson.figure("growth", benefits.growth(curves), curves)
for test_set, curves in report.curves.groupby("test_set", sort=False):
    lesson.figure(f"growth_{test_set}", benefits.growth(curves), curves, shown=False)

# %% [markdown]
# Now the change in every task, as in the paper's Table 1. Each entry is a mean over runs, with its
# standard deviation. A `*` marks a change that passes the paper's t-test, and a `†` one that is
# significant in our stricter sense.

# %% jupyter={"source_hidden": true}
changes = wording.paper_table(report.summary, "change").rename_axis(columns="change")
lesson.table("summary", report.summary, shown=changes)

# %% jupyter={"source_hidden": true}
lesson.figure("changes", benefits.changes(report.summary), report.summary)
study_gaps = report.summary.query("metric in ['spd', 'eod', 'aod']")
p_seeds = study_gaps["p_seeds"].dropna()
t_test = f"flags {sum(p_seeds < 0.05)}" if len(p_seeds) else "needs several runs that differ"
say(
    f"Of these {len(study_gaps)} gaps, our test flags {study_gaps['significant'].sum()}. "
    f"The paper's t-test {t_test}."
)

# %% [markdown]
# An interval that crosses zero does not show that nothing happened. It shows how large a change
# could be hiding in a test set of this size.
#
# ## The paper's own data: faces
#
# The paper's result is about pictures. Its networks look at a face and guess the person's age,
# gender or race, and are judged by each of the other two. They train on FairFace, and are tested
# on FairFace and on UTKFace.
#
# These labels are not facts about anyone. FairFace's were made by crowd workers, for Kärkkäinen
# and Joo. UTKFace's were estimated by a program and checked by a person, for Zhang, Song and Qi.
# They record how a face is *perceived*, and the study forces each into two bins: young or old,
# female or male, white or not. The positive classes are old, male and white, so "ahead" only means
# "more often given that label". The networks exist to study bias, not to classify people.
#
# The `faces` profile repeats all twelve face tasks on a laptop, with a small network on grey
# pictures of 32 × 32 pixels, where the paper has a ResNet50 on 224 × 224 colour.

# %% jupyter={"source_hidden": true}
is_live = not findings.against_paper(report.summary).empty
faces = report.summary if is_live else published.stored("faces", "summary")
if not is_live:
    say("The command “make PROFILE=faces” regenerates them.", lead="These results are stored.")
    show(benefits.growth(published.stored("faces", "growth")), "stored result: growth on faces")

# %% [markdown]
# If a small network shows the same effect as a large one, our changes should match the paper's
# Table 1 cell by cell. Each point below is one cell. Accuracy nearly always rises, so agreeing on
# that would be no test, and we judge by the gaps alone. Read the small changes with care: the
# paper's Table 1 is not quite its Table 2 minus its Table 3. For race by age on FairFace, the
# change in EOD is +0.005 by the one and −0.002 by the others.

# %% jupyter={"source_hidden": true}
comparison = findings.against_paper(faces)
name = "against_paper" if is_live else "stored_faces_against_paper"
lesson.figure(name, benefits.against_paper(comparison), comparison)
say(*findings.agreement(comparison))

# %% [markdown]
# ## What we found
#
# The paper finds that averaging always raises performance, that it changes the gaps on some tasks
# and not on others, and that the largest changes make gaps wider. On Adult we saw gaps move
# both ways. Each line below is checked by the code that prints it.

# %% jupyter={"source_hidden": true}
performance = report.summary.query("metric in ['accuracy', 'auroc']")
lesson.claim("In the study, averaging improves performance.", performance["change"] > 0)

cells = comparison.query("metric in ['spd', 'eod', 'aod']")
top, bold = cells.loc[cells["change"].abs().idxmax()], cells.query("published_significant")
lesson.claim(
    "On the paper's data, the largest change widens a gap, and is significant.",
    top["change"] > 0 and top["significant"],
)
lesson.claim(
    "Our changes in the gaps follow the published ones: their correlation is above 0.5, and the "
    "sign is the same in at least three in four of those that the paper marks significant.",
    cells["change"].corr(cells["published"]) > 0.5
    and (bold["change"] * bold["published"] > 0).mean() >= 0.75,
)

# %% [markdown]
# So the effect is real, but it is not a law. Others have found the opposite: Ko and colleagues
# (arXiv:2303.00586) and Claucich and colleagues (arXiv:2501.14551) report ensembles that help the
# worst-served group most, and so narrow its gap in performance. Whether averaging widens a gap
# depends on the data, the model and the measure. Notebook 02 asks what decides it, and notebook
# 08 measures it for your own ensemble.
#
# ### Limits
#
# - **A gap is not a harm.** It does not say whether a positive decision is welcome, or whether
#   the labels are just. A model that copies biased labels perfectly has an EOD of zero.
# - **A wider gap need not mean that anyone lost.** In our eight people, nobody did.
# - **Two bins hide a lot.** "Non-white" pools very different people, and a gap that is small by
#   sex and by race can be large where the two intersect.
# - **Our intervals cover the seeds and the test rows**, but not what another training set would
#   have done. With few training rows, that may change the sign.
#
# ## Further questions
#
# These can wait for a second reading. The exercises do not need them.
#
# ### How large are the gaps themselves?
#
# These are the paper's Tables 3 and 2, for the average member and for the ensemble.

# %% jupyter={"source_hidden": true}
for model in ["member", "ensemble"]:
    columns = ["test_set", "target", "attribute", "metric", model, f"{model}_std"]
    levels = wording.paper_table(report.summary, model).rename_axis(columns=model)
    lesson.table(model, report.summary[columns], shown=levels)

# %% [markdown]
# Gaps are made of rates. In JupyterLab, move the slider to see whose rates move, and how much of
# the movement comes with the second member. A gap changes where the bars of a pair differ.

# %%
lead_rates, most = wording.rows_of(report.rate_curves, report.tasks[0]), predictions[0].n_members
explore(lambda size: benefits.rates_at_size(lead_rates, size), size=(1, most, 1, most))

# %% [markdown]
# ### Does the threshold matter?
#
# We saw above how much can hang on one threshold, so here is the whole range. The parameter
# `threshold` moves the study to another.

# %% jupyter={"source_hidden": true}
if "threshold_curves" in report.available:
    cuts = report.threshold_curves
    lesson.figure("gaps_by_threshold", thresholds.gaps(cuts), cuts)
else:
    say("These predictions have no threshold to move: that takes scores, and two classes.")

# %% [markdown]
# See whether each change keeps its sign. Where it does not, "averaging widens the gap" is a
# statement about one threshold. Where a line breaks, another group has taken the lead, and the gap
# is measured the other way round from there on.
#
# ### Does the network matter?
#
# The paper reports that the effect grows with the size of the network (Appendix F.1), and that
# it appears in other architectures (F.2) and in ensembles that mix networks (F.3). We repeat the
# study with other networks, on Adult and the faces with one run of each. An *MLP* is a plain
# stack of fully connected layers, like ours, and a *gated* one multiplies pairs of units in place
# of the ReLU. A *CNN* is convolutional. The mixed ensemble takes a member from each size in turn.


# %%
def mix(*sizes: fairens.Predictions) -> fairens.Predictions:
    """Take member 0 from the first size, member 1 from the second, and so on round."""
    picked = [sizes[n % len(sizes)].probabilities[:, n] for n in range(sizes[0].n_members)]
    return replace(sizes[0], probabilities=np.stack(picked, axis=1))


few_runs = {"runs": 1} if choice.study in ("adult", "faces") else {}  # to keep the wait short
variants = replace(choice, options=few_runs | choice.options).variants(predictions)
by_size = sorted(variants.items(), key=lambda item: item[1].parameters)
networks = {
    f"{name} ({v.parameters:,} weights)": fairens.audit(v.predictions) for name, v in by_size
}
kinds = list(variants.values())  # the study's own network comes first
family = [kind.predictions for kind in kinds if kind.family == kinds[0].family]
if len(family) > 1:
    networks["mixed sizes"] = fairens.audit(list(map(mix, *family)))

# %% jupyter={"source_hidden": true}
if len(networks) > 1:
    summaries = [audit.summary.assign(network=name) for name, audit in networks.items()]
    by_network = pd.concat(summaries, ignore_index=True)
    lesson.figure("networks", benefits.networks(by_network), by_network, shown=False)
    show(findings.compare_networks(by_network))
else:
    say("These predictions come from one kind of model, so there is nothing to compare.")
if "mixed sizes" in networks:
    curves = wording.rows_of(networks["mixed sizes"].curves, *report.first_tasks)
    lesson.figure("growth_mixed", benefits.growth(curves), curves, shown=False)

# %% [markdown]
# If size matters, the gain and the change in the gaps grow down the rows of one family. Here is
# the same table on faces, for the age target.

# %% jupyter={"source_hidden": true}
on_faces = by_network if is_live and len(networks) > 1 else published.stored("faces", "networks")
face_networks = findings.compare_networks(on_faces)
show(face_networks)
lesson.claim(
    "On faces, every network widens the gaps on average.",
    face_networks["mean change in the gaps"] > 0,
)
shift = face_networks["mean change in the gaps"].drop("mixed sizes", errors="ignore")
say(
    f"From the smallest network to the largest, that mean goes from {shift.iloc[0]:.3f} to "
    f"{shift.iloc[-1]:.3f}. The paper finds that it grows, among its own networks."
)

# %% [markdown]
# ## Exercises
#
# ### Exercise 1
#
# Predict, then run. If the ensemble of the eight people's models had only models 1 and 2 as
# members, what would its EOD be? Work it out from the first table before you write any code.

# %% tags=["solution"]
# Set `answer` to the EOD of the average of models 1 and 2.
pair = people[["model 1", "model 2"]].mean(axis="columns") > 0.5
answer = fairens.fairness_gaps(truth, pair, sensitive_features=region)["eod"]

# %%
feedback(answer, lambda eod: abs(eod - 1 / 3) < 0.01, "Average 0.3 and 0.8.", shape=())

# %% [markdown] tags=["solution"]
# It is 1/3 already. The average of 0.3 and 0.8 is above 0.5, so a second member is enough to
# rescue each northerner. In real ensembles too, the second member brings the largest step.

# %% [markdown]
# ### Exercise 2
#
# Averaging can also *close* a gap. Write scores for three members, each with an EOD of 1/3, whose
# ensemble has an EOD of zero and makes no mistakes.

# %% tags=["solution"]
# Set `answer` to three lists of eight scores, in the order of `people`.
answer = [
    [0.8, 0.8, 0.8, 0.2, 0.3, 0.8, 0.8, 0.2],
    [0.8, 0.8, 0.8, 0.2, 0.8, 0.3, 0.8, 0.2],
    [0.8, 0.8, 0.8, 0.2, 0.8, 0.8, 0.3, 0.2],
]


# %%
def closes_the_gap(scores: list[list[float]]) -> bool:
    decisions = np.array(scores) > 0.5
    eods = [fairens.fairness_gaps(truth, d, sensitive_features=region)["eod"] for d in decisions]
    return np.allclose(eods, 1 / 3) and all((np.mean(scores, axis=0) > 0.5) == truth)


hint = "Let the members err only in the south, on different people."
feedback(answer, closes_the_gap, hint, shape=(3, 8), within=(0, 1))

# %% [markdown] tags=["solution"]
# Here the gain goes to the group whose mistakes are scattered and outvoted, and nothing says that
# this must be the group that is already ahead. Notebook 02 shows that real data are less tidy.

# %% [markdown]
# ### Exercise 3
#
# Dropout is a standard cure for overfitting. What will it do to the gain, and to the gaps? Predict,
# then try it. This helper trains one run with any `fit`, and sets it beside the runs above.


# %%
def try_out(fit: Callable, name: str) -> None:
    new = fairens.audit(ensembles(fit, runs=1, name=f"Adult, {name}")).summary
    both = pd.concat([summary.assign(members="as above"), new.assign(members=name)])
    show(findings.compare_networks(both, "members"))


# %% tags=["solution"]
# Set `answer` to a function like `fit`, whose network has dropout.
# Then run: try_out(partial(answer, epochs=epochs[-1]), "dropout")
def answer(X: np.ndarray, y: np.ndarray, epochs: int) -> nn.Module:
    model = nn.Sequential(
        *[nn.Linear(X.shape[1], 128), nn.ReLU(), nn.Dropout(0.5)],
        *[nn.Linear(128, 128), nn.ReLU(), nn.Dropout(0.5)],
        nn.Linear(128, 2),
    )
    return learn(model, X, y, epochs)


try_out(partial(answer, epochs=epochs[-1]), "dropout")


# %%
def drops_out(fit: Callable) -> bool:
    model, rows = fit(X[:64], y.cat.codes[:64].to_numpy(), epochs=1), torch.tensor(X[:64])
    is_noisy = not torch.equal(model.train()(rows), model(rows))
    return is_noisy and torch.equal(model.eval()(rows), model(rows))


feedback(answer, drops_out, "The network should be random in training, and steady in evaluation.")

# %% [markdown] tags=["solution"]
# The members are better, so averaging has less to win back, and the gaps move less. The gaps
# themselves are much as they were. To follow dropout through the dial, put the two layers in
# `network` and run the notebook again, which trains for about four minutes.

# %% [markdown]
# ### Exercise 4
#
# Members need not be networks: a `fit` may return anything with `predict_proba`. Put in
# scikit-learn's `HistGradientBoostingClassifier`. There is a trap. What will make its members
# differ?

# %% tags=["solution"]
# Set `answer` to a function of X and y that returns a fitted model.
# Then run: try_out(answer, "boosted trees")
from sklearn.ensemble import HistGradientBoostingClassifier


def answer(X: np.ndarray, y: np.ndarray) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(max_iter=50, max_features=0.3).fit(X, y)


try_out(answer, "boosted trees")


# %%
def members_differ(fit: Callable) -> bool:
    one, another = (fit(X[:200], y.cat.codes[:200].to_numpy()) for _ in range(2))
    return not np.allclose(one.predict_proba(X[:200]), another.predict_proba(X[:200]))


feedback(answer, members_differ, "Every member came out the same. Look up `max_features`.")

# %% [markdown] tags=["solution"]
# On a small table, boosting uses no randomness unless you ask for it, and ten copies of one model
# gain nothing. Even with `max_features`, these members gain little from averaging. They do not
# need to: one of them beats our whole overfitted ensemble.
