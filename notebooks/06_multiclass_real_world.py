# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 6. Does the repair survive real data?
#
# In notebook 05, each rule was scored on the very rows that it was fitted on. The multiclass
# paper goes on to try four real data sets and rows that the rule has never seen, and it reports
# something alarming. On one data set, a *repair* (mitigation by post-processing) that costs 7% of
# the accuracy in sample costs 47% in cross-validation. If that is right, the method is of little
# use on small data sets.
#
# **Is it right?** We repeat the experiment, get a different answer, and then track down why.
#
# - **You will learn** what the repair costs on real data, how to explain a disagreement with a
#   paper by reproducing both answers, and why a small test set cannot tell fair from unfair.
# - **You need** cross-validation, and the matrices $Z$, $P$ and $W$ and the four criteria of
#   notebook 05.
# - **Running time** is about 15 seconds. With `train_forests = True` it is two minutes more the
#   first time, and needs four small downloads: `fairens data download cannabis`, and likewise
#   `bar`, `obesity` and `parkinsons`.

# %% tags=["parameters"]
profile = "quick"  # smoke, quick, faces or paper
example = "cannabis"  # the data set to look at closely: bar, cannabis, obesity or parkinsons
train_forests = False  # start from the raw files, and not from our stored counts
seed = 0  # for the folds, and for any forest that is grown here

# %%
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import seaborn as sns

from fairens import LabelPostProcessor, ScorePostProcessor
from fairens.datasets import multiclass as datasets
from fairens.experiments import forests, scoring
from fairens.lesson import (
    accuracy,
    feedback,
    gap,
    mean_tdr,
    objective,
    say,
    show,
    solve,
    start,
    style,
)
from fairens.plots import multiclass as plots

lesson = start("multiclass_real_world", profile, seed=seed)

# %% [markdown]
# ## Four black boxes
#
# | Data set | What is predicted | From | Groups |
# |---|---|---|---|
# | `bar` | passing the bar exam at once, later or never | test score, grades | white or not |
# | `cannabis` | use never, long ago or in the last year | personality, habits | white or not |
# | `obesity` | one of five weight categories | diet, exercise | sex |
# | `parkinsons` | low, moderate or high severity | a voice recording, age | sex |
#
# We owe them, in that order, to Wightman (1998), Fehrman and others (2017), Palechor and de la Hoz
# Manotas (2019), and Tsanas and others (2009).
#
# Parkinson's severity is really a number. The paper divides it into three classes by *Otsu's
# method*, which places the thresholds where they leave the least variance within the classes. You
# can see where they belong among these nine numbers.

# %%
datasets.otsu_cuts([1, 2, 3, 10, 11, 12, 20, 21, 22])

# %% [markdown]
# They fall in the two wide spaces, as they should.
#
# Each black box is a random forest of 1,000 trees, which also sees the group. Every tree trains on
# a random sample of the rows, so every row has some trees that never saw it. Their vote is the
# row's *out-of-bag* prediction, which gives us held-out predictions without a test set.
#
# The rule needs only counts. Those of our own forests are stored with the project, so you can go
# on without the raw files. Set `train_forests` to grow the forests afresh.

# %%
forests.stored(example)  # refuse a misspelt name before any forest is grown
tables = forests.raw_tables(train_forests)  # none, unless the forests are to be grown
boxes = {name: forests.stored(name) for name in forests.NAMES}
boxes |= {name: forests.train(table, seed=seed) for name, table in tables.items()}

# %%
facts = pd.DataFrame({name: scoring.describe(box.counts) for name, box in boxes.items()}).T
facts = facts.astype({"rows": int, "rarest case": int}).rename_axis("data set")
lesson.table("black_boxes", facts)
weak = facts.index[facts["accuracy"] < facts["commonest class"]]
lesson.claim(
    "One forest, the bar exam's, is less accurate than always naming the commonest class.",
    list(weak) == ["bar"],
)

# %% [markdown]
# The *rarest case* is the smallest number of rows in any one class of any one group. A whole row
# of $Z$ is estimated from them, so it matters more than the size of the data set. The *commonest
# class* is that class's share, which is the accuracy to beat. The *mean TDR* (true detection
# rate) averages the TPR over every class of every group.
#
# The *mean gap* is the paper's measure of unfairness: the average, over the entries of $Z$, of the
# absolute difference between the two groups. Elsewhere we report the widest difference, which is
# larger. Here we follow the paper, so that the numbers can be compared.
#
# ## The repair, in sample
#
# Like the paper, we ask for exact term-by-term equality, under the weighted loss.


# %%
def fit(counts: np.ndarray) -> np.ndarray:
    return solve(counts, criterion="term_by_term", loss="weighted")


box = boxes[example]
entries = scoring.matrix_table(box.counts, fit(box.counts), box.groups, box.classes)
lesson.figure("matrices", plots.matrices(entries), entries)

# %% [markdown]
# The two matrices on the left differ, and the two on the right do not. In between, whatever lies
# off the diagonal is a prediction overruled.
#
# Unlike the clinic of notebook 05, a real black box's mistakes fall in a different pattern in each
# group. To match every entry, the rule may have to change both groups' predictions.
#
# ## The repair, on new rows
#
# Shuffle the rows, and deal them into five *folds*. We have only counts, but the rule knows
# nothing else about a row, so we can write the rows out again from their counts.


# %%
def deal(counts: np.ndarray) -> np.ndarray:
    """Counts by (fold, group, true class, prediction), for five random folds."""
    rows = np.repeat(np.arange(counts.size), counts.ravel())  # each row, as its place in the table
    folds = np.array_split(np.random.default_rng(seed).permutation(rows), 5)
    return np.array([np.bincount(f, minlength=counts.size).reshape(counts.shape) for f in folds])


shuffled = {name: deal(box.counts) for name, box in boxes.items()}

# %% [markdown]
# Fit a rule on four folds, apply it to the fifth, and take turns. With counts, "the other four
# folds" is a subtraction.


# %%
def cross_validate(folds: np.ndarray) -> np.ndarray:
    """The expected (group, true class, decision) counts of each fold, when it is held out."""
    return np.array([fold @ fit(folds.sum(axis=0) - fold) for fold in folds])


held_out = {name: cross_validate(folds) for name, folds in shuffled.items()}

# %% [markdown]
# Adding up the five held-out folds gives results to set beside the paper's Table 2.

# %%
stages = {}
for name, box in boxes.items():
    stages[name, "before"] = scoring.summary(box.counts)
    stages[name, "in sample"] = scoring.summary(box.counts @ fit(box.counts))
    stages[name, "five fold"] = scoring.summary(held_out[name].sum(axis=0))
ours = pd.DataFrame(stages).T.rename_axis(["data set", "stage"])
paper = scoring.published_results().loc[ours.index]
both = pd.concat({"ours": ours, "published": paper}, axis=1)
table_2 = ours.join(paper, rsuffix="_published")
lesson.table("table_2", table_2, shown=both)

# %%
mine, theirs = ours["accuracy"].unstack(), paper["accuracy"].unstack()
my_drop = 100 * (mine["in sample"] - mine["five fold"]).drop("bar")
their_drop = 100 * (theirs["in sample"] - theirs["five fold"]).drop("bar")
lesson.claim(
    "Leaving the bar exam aside, new rows cost our rules under half of what they cost the paper's: "
    f"{my_drop.max():.1f} points of accuracy at most, against {their_drop.min():.0f} to "
    f"{their_drop.max():.0f}.",
    my_drop < their_drop / 2,
)

# %% [markdown]
# Read down each block of three. Our forests are not the authors' own, so the *before* rows differ,
# and what matters is the step from one row to the next. The step from *in sample* to *five fold*
# is where we part company. For the bar exam we differ even in sample, which is a second puzzle.
# We take them in turn.
#
# ## Why the paper's figures are lower
#
# The authors published their code, which is what lets us answer this. It is on GitHub as
# `scotthlee/fairness`, and we cite its commit `c622cdc`. Two details of it matter here.
#
# **It draws decisions from $W$, where the method calls for $P$** (`balancers.py`, line 1336, with
# $W$ made at line 1245). The slip is easy to make: both are square tables of probabilities, one
# for each group. To see what it does, take a black box that is right 80% of the time in both
# groups. It is fair already, so the best rule changes nothing.

# %%
already_fair = np.array([[[80, 20], [20, 80]], [[80, 20], [20, 80]]])
P = fit(already_fair)
W = scoring.given_class(already_fair @ P)
show(pd.DataFrame({"accuracy": accuracy(already_fair @ np.array([P, W]))}, ["from P", "from W"]))

# %% [markdown]
# $W$ already contains the black box's mistakes, so drawing from it makes them a second time. A
# decision is then right if both steps are right or both are wrong: $0.8^2 + 0.2^2 = 0.68$.
#
# **Its folds are not shuffled** (`tools.py`, line 1488). Each is a consecutive fifth of the file,
# and files are often sorted. Here are the true classes in the obesity file's five stretches.

# %%
obesity = boxes["obesity"]
stretches = obesity.folds["unshuffled"].sum(axis=(1, 3))
show(pd.DataFrame(stretches, pd.RangeIndex(1, 6, name="fold"), obesity.classes))

# %% [markdown]
# The last fold is all one class, and holds most of that class's rows. So its rule is fitted with
# few examples of the very class on which it is then tested.
#
# These are two suspects. If they are the whole story, then adopting both should turn our figures
# into the paper's. We try each alone, and both together.


# %%
def five_fold_accuracy(folds: np.ndarray, draw_from: str) -> float:
    results = []
    for fold in folds:
        rest = folds.sum(axis=0) - fold
        P = fit(rest)
        results.append(fold @ (P if draw_from == "P" else scoring.given_class(rest @ P)))
    return float(accuracy(np.sum(results, axis=0)))


# %%
unshuffled = {name: box.folds["unshuffled"] for name, box in boxes.items()}
schemes = {"shuffled": shuffled, "unshuffled": unshuffled}

attempts = []
for name, matrix, scheme in product(boxes, ["P", "W"], schemes):
    result = five_fold_accuracy(schemes[scheme][name], draw_from=matrix)
    attempts.append((name, f"from {matrix}, {scheme}", result))
attempts = pd.DataFrame(attempts, columns=["data set", "procedure", "accuracy"])
attempts["in sample"] = attempts["data set"].map(mine["in sample"])
attempts["published"] = attempts["data set"].map(theirs["five fold"])

# %%
figure, axes = style.panels(1, len(boxes), size=(2.3, 1.9), sharex=True, sharey=True)
for ax, (name, part) in zip(axes.flat, attempts.groupby("data set"), strict=True):
    in_sample, reported = mine["in sample"][name], theirs["five fold"][name]
    ax.plot(part["accuracy"], part["procedure"], "o", c=style.REPAIRED, label="ours, five folds")
    ax.axvline(in_sample, color=style.REPAIRED, lw=1, label="ours, in sample")
    ax.axvline(reported, color="black", ls="--", lw=1, label="the paper, five folds")
    ax.set(title=name, xlabel="Repaired accuracy", ylim=(3.5, -0.5))
lesson.figure("cross_validation", style.finish(figure, legend=ax), attempts)

# %%
reached = attempts.pivot(index="data set", columns="procedure", values="accuracy").drop("bar")
apart = 100 * reached.sub(theirs["five fold"].drop("bar"), axis=0).abs()
lesson.claim(
    "The two details explain most of the difference, on each of the other three data sets. With "
    f"both, we come within {apart['from W, unshuffled'].max():.1f} points of the paper.",
    apart["from W, unshuffled"] < apart["from P, shuffled"] / 2,
)

# %% [markdown]
# The top dot in each panel is our procedure, and the bottom dot is the paper's. As the details are
# switched on, the dots leave the solid line for the dashed one, except for the bar exam.
#
# This is good news for the paper. Its method is sound, its in-sample figures are not affected, and
# the repair keeps its accuracy on new rows far better than its authors thought.
#
# ## The bar exam: accuracy that depends on the seed
#
# Our repair costs the bar forest ten points of accuracy in sample, and the paper's costs half a
# point. Is one of the two programs wrong? The authors saved their forest's predictions, so we can
# give their counts to our program.

# %%
non_white = [[2436, 79, 140], [411, 23, 62], [392, 38, 110]]
white = [[17169, 8, 7], [895, 0, 7], [618, 6, 5]]
authors = np.array([non_white, white])
stages = {"before": scoring.summary(authors), "in sample": scoring.summary(authors @ fit(authors))}
again = pd.DataFrame(stages).T
published = paper.loc["bar"].loc[again.index]
show(pd.concat({"their counts, our program": again, "published": published}, axis=1))
lesson.claim("Their counts give their figures, to four decimals.", (again - published).abs() < 1e-4)

# %% [markdown]
# So the programs agree, and the difference lies in the forests. The authors round the test score
# and the grades to whole numbers (`rf.py`, line 159). Our forest above did not, so we grew
# ten more on the rounded values, which differ only in their seed, and stored their counts. We
# repair each, and record the share of predicted first passes that the rule overrules at random.

# %%
records = []
for forest_seed, counts in enumerate(forests.bar_by_seed()):
    P = fit(counts)
    overruled = 1 - np.average(P[:, 0, 0], weights=counts[:, :, 0].sum(axis=1))
    before, after = scoring.summary(counts), scoring.summary(counts @ P)
    records.append({"seed": forest_seed, "stage": "forest", **before})
    records.append({"seed": forest_seed, "stage": "repaired", **after, "overruled": overruled})
by_seed = pd.DataFrame(records)
repaired = by_seed[by_seed["stage"] == "repaired"]

# %%
figure, [[left, middle, right]] = style.panels(1, 3, size=(2.9, 2.3))
look = {"hue": "stage", "style": "stage", "palette": [style.ENSEMBLE, style.REPAIRED], "s": 50}
sns.scatterplot(by_seed, x="seed", y="accuracy", ax=left, **look).legend().remove()
sns.scatterplot(by_seed, x="seed", y="mean_tdr", ax=middle, legend=False, **look)
sns.scatterplot(
    repaired, x="overruled", y="accuracy", ax=right, color=style.REPAIRED, marker="X", s=50
)
middle.axhline(1 / 3, color="black", ls=":", lw=1)
left.set(xlabel="The forest's seed", ylabel="Accuracy", xticks=repaired["seed"])
middle.set(xlabel="The forest's seed", ylabel="Mean TDR", xticks=repaired["seed"], ylim=(0.25, 0.5))
right.set(xlabel="Predicted passes\noverruled at random", ylabel="Accuracy", ylim=left.get_ylim())
style.finish(figure, "From stored counts. Dotted: any rule that ignores the forest.", legend=left)
lesson.figure("bar_by_seed", figure, by_seed)

# %%
moves = by_seed.groupby("stage")[["accuracy", "mean_tdr"]].agg(np.ptp)
low, high = repaired.min(numeric_only=True), repaired.max(numeric_only=True)
lesson.claim(
    f"The seed moves the repaired accuracy from {low['accuracy']:.2f} to {high['accuracy']:.2f}. "
    "That is over ten times as far as it moves the forest's own accuracy, or the repaired mean "
    f"TDR, which stays between {low['mean_tdr']:.3f} and {high['mean_tdr']:.3f}.",
    moves["accuracy"]["repaired"]
    > 10 * max(moves["accuracy"]["forest"], moves["mean_tdr"]["repaired"]),
)

# %% [markdown]
# Why? Look at the white graduates' counts. The forest predicts a first-time pass for all but
# about thirty of 18,715, so it hardly tells their classes apart, and a fair rule may do no better
# for the other group. Every fair rule therefore has a mean TDR close to one third.
#
# But one third is also what a rule gets by ignoring the forest, *whatever it then decides*. Tell a
# random quarter of all graduates that they will fail: one class's TPR falls by 0.25, another's
# rises by 0.25, and their mean has not moved. To the weighted loss, such randomization is all but
# free, so the program will use any amount of it if that helps it to match the two groups' rates.
# How much depends on where those thirty predictions fell, which is the seed's doing.
#
# Accuracy is not so indifferent, since nearly nine graduates in ten do pass first time. In the
# right-hand panel, it falls in a straight line as more passes are overruled. The paper's forest
# happened to need few. **Whatever the loss does not ask for can turn out well or badly**, so look
# at more than the objective before you accept a rule.
#
# ## Is it still fair on new rows?
#
# The table's *five fold* rows show mean gaps close to zero. Do not believe them. They pool the five
# folds, and the folds' errors cancel: when one fold is unusually kind to a group, the other four
# are unusually harsh, and together they make up the sample that the rules were fitted to.
#
# So we should look at each fold alone. But a fold is small, and even a perfectly fair rule shows a
# gap on a small sample, just as two fair coins seldom give the same number of heads. We need to
# know how large that gap is. Treat the whole data set as a population, in which the in-sample rule
# is exactly fair, and draw many folds from it.


# %%
def gaps_of_a_fair_rule(counts: np.ndarray, class_sizes: np.ndarray) -> np.ndarray:
    """The mean gaps that an exactly fair rule shows on 1,000 samples with these class sizes."""
    random = np.random.default_rng(seed)
    samples = random.multinomial(
        class_sizes, scoring.given_class(counts), (1000, *class_sizes.shape)
    )
    return scoring.mean_gap(samples @ fit(counts))


# %%
records = []
for name, box in boxes.items():
    for k, fold in enumerate(shuffled[name]):
        before, after = scoring.mean_gap(fold), scoring.mean_gap(held_out[name][k])
        low, high = np.quantile(gaps_of_a_fair_rule(box.counts, fold.sum(axis=2)), [0.025, 0.975])
        records.append((name, k + 1, float(before), float(after), low, high))
by_fold = pd.DataFrame(records, columns=["data set", "fold", "before", "after", "low", "high"])
lesson.figure("fold_gaps", plots.fold_gaps(by_fold), by_fold)

# %%
single, pooled = by_fold.groupby("data set")["after"].mean(), ours["mean_gap"][:, "five fold"]
lesson.claim(
    f"Pooling hides the gap. For obesity it is {pooled['obesity']:.3f} with the folds pooled, and "
    f"{single['obesity']:.3f} in the average fold.",
    (single > pooled).all(),
)

# %%
indexed = by_fold.set_index("data set")
passes = indexed[["before", "after"]].le(indexed["high"].to_numpy(), axis=0)
small, large = passes.loc[["cannabis", "obesity"]].sum(), passes.loc[["bar", "parkinsons"]].sum()
lesson.claim(
    "On the two large data sets, the repaired gap is no more than a perfectly fair rule might "
    f"show, in at least 8 folds of 10. It passes in {large['after']}, and the unrepaired forest in "
    f"{large['before']}.",
    large["after"] >= 8 and large["before"] < 5,
)
lesson.claim(
    f"On the two small ones the test is weak. The repair passes in {small['after']} folds, but the "
    f"unrepaired forest also passes in more than half: {small['before']} of 10.",
    small["before"] > 5,
)

# %% [markdown]
# Where a blue square stands above its grey bar and the green dot is inside, the repair seems to
# have worked. Where both are inside, a fold of that size cannot tell a fair rule from an unfair
# one. The bars are for the rule's expected counts. The forest's hard predictions are noisier, so
# for the squares the bars are somewhat too short.
#
# So the paper's warning about small data stands, for a different reason. The accuracy does not
# collapse. But with a few dozen people in the rarest case, the rule is partly correcting noise,
# and nobody can show that it is fair. Notebook 07 asks how many rows that takes.
#
# ## Buying fairness by degrees
#
# Exact equality is one end of a range. As in the paper's Figure 1, we raise the tolerance from 0
# to 1 in steps of 0.01, for each criterion, and record the best rule's quality and its mean gap.
# Each criterion has its own mean gap, over the rates that it compares. For equalized odds, the
# paper compares each class's $J = \mathrm{TPR} - \mathrm{FPR}$, which is called Youden's index.


# %%
def score(counts: np.ndarray, P: np.ndarray, criterion: str) -> dict[str, float]:
    return {
        "mean_gap": float(scoring.mean_gap(counts @ P, criterion)),
        "mean_tdr": float(mean_tdr(counts @ P)),
        "brier": scoring.brier(counts, P),
    }


# %%
points, tolerances = [], lesson.thinned(np.linspace(0, 1, 101), every=10)
for (name, box), criterion in product(boxes.items(), scoring.PAPER_CRITERIA):
    panel = {"data set": name, "criterion": criterion}
    untouched = np.array([np.eye(len(box.classes))] * len(box.groups))
    points.append(panel | score(box.counts, untouched, criterion))  # the forest has no tolerance
    repair = partial(solve, box.counts, criterion=criterion, loss="weighted")
    free = repair(tolerance=1)  # which is also the answer at any tolerance that it meets
    for tolerance in tolerances:
        P = free if gap(box.counts @ free, criterion) <= tolerance else repair(tolerance=tolerance)
        points.append(panel | {"tolerance": tolerance} | score(box.counts, P, criterion))
curves = pd.DataFrame(points)
lesson.figure("fairness_and_mean_tdr", plots.trade_offs(curves, "mean_tdr"), curves)

# %%
by_panel = curves.dropna().groupby(["data set", "criterion"])["mean_tdr"]
price = 100 * (by_panel.last() - by_panel.first())
name, criterion = price.idxmax()
lesson.claim(
    "Raising the tolerance never lowers the mean TDR, which it could do only if the solver failed. "
    f"From one end of a curve to the other, exact fairness costs {price.min():.1f} to "
    f"{price.max():.1f} points. It is dearest for {plots.words(criterion)} on {name}.",
    by_panel.diff().min() > -1e-6,
)

# %% [markdown]
# Follow a curve from its open circle, which is exact fairness, to the right. It ends when the
# tolerance is so loose that it no longer constrains anything, so most of the 101 points lie on top
# of one another. The end need not be the forest itself, because even an unconstrained rule may
# overrule the forest in favour of rare classes. Under equalized odds, watch the very first step.
# Where it is steep, you are seeing the puzzle of notebook 05: closing the last 0.01 of the gap can
# cost the most.
#
# The paper plots a *Brier score* instead: the mean squared distance between a row of probabilities
# and the truth, written as zeros and a one. Its code looks that row up by the true class, which a
# rule cannot know. We use the row that the rule really uses, that of the prediction.

# %%
lesson.figure("fairness_and_brier_score", plots.trade_offs(curves, "brier"), curves)
brier = curves.fillna({"tolerance": "forest"}).pivot(
    index=["data set", "criterion"], columns="tolerance", values="brier"
)
flattered = (brier[0] < brier["forest"]).sum()
lesson.claim(
    f"In {flattered} of the 16 panels, the exactly fair rule has a better Brier score than the "
    "forest. So this score does not show the price of fairness.",
    flattered > 8,
)

# %% [markdown]
# That is no free lunch. The Brier score rewards hedging. The forest's labels are all-or-nothing, so
# each mistake takes the full penalty, while a random rule spreads its bets. But a person receives
# one decision, and not a bet. To read off the price of a constraint, plot the objective.
#
# ## A warning about Parkinson's
#
# The 5,875 recordings come from only 42 patients. A tree that never saw one recording has still
# seen many others of the same person, whose age and sex go far to identify them. Has the forest
# learnt the disease, or the patients? We test it on people it has never met, holding out a fifth
# of the patients at a time.

# %%
parkinsons = boxes["parkinsons"]
tests = {"new recordings": parkinsons.counts}
tests["new patients"] = parkinsons.folds["unseen patients"].sum(axis=0)
leak = pd.DataFrame({test: scoring.summary(counts) for test, counts in tests.items()}).T
lesson.table("unseen_patients", leak.rename_axis("tested on"))
baseline = facts.loc["parkinsons", "commonest class"]
known, unknown = leak["accuracy"]
lesson.claim(
    f"On new patients, the forest keeps under half of its lead over always naming one class: it "
    f"scores {unknown:.2f}{', even less than' if unknown < baseline else ', against'} that "
    f"rule's {baseline:.2f}.",
    unknown - baseline < (known - baseline) / 2,
)

# %% [markdown]
# This does not affect the paper's argument, which needs only some black box to repair. It would
# matter greatly to a clinic. A rule is fair for the kind of rows that it was fitted on, so "new"
# must mean in the test what it will mean in use.
#
# ## The whole chain, with scores
#
# Let us run every step live, on data that ship with this project. We predict marital status
# (married, formerly married or never married) from Adult's census records, with sex as the group.

# %%
census = datasets.marital_status()
columns = [lesson.thinned(column) for column in (census.features, census.labels, census.groups)]
adult = datasets.Records(*columns)
samples = {"adult": adult} | tables  # with the paper's four, if their forests were grown here

scores = {"adult": forests.out_of_bag(adult, trees=100, seed=seed)}
for name, table in tables.items():
    scores[name] = forests.out_of_bag(table, seed=seed)
show(pd.DataFrame(scores["adult"][:4], columns=adult.labels.categories))

# %% [markdown]
# These are the out-of-bag votes on the first four people. The paper keeps only the largest entry
# of each row. That throws away something useful: a rule that must overrule some predictions would
# do best to pick the doubtful ones. `ScorePostProcessor` takes the whole row, and is otherwise
# used like `LabelPostProcessor`. We cross-validate both, this time on the rows themselves.


# %%
def five_folds(rule: LabelPostProcessor | ScorePostProcessor, name: str) -> np.ndarray:
    x = scores[name] if rule.takes == "scores" else scores[name].argmax(axis=1)
    y, group = samples[name].labels.codes, samples[name].groups.codes
    folds, results = forests.assign_folds(len(y), seed=seed), []
    for k in range(5):
        held = folds == k
        rule.fit(x[~held], y[~held], sensitive_features=group[~held])
        results.append(rule.confusion(x[held], y[held], sensitive_features=group[held]))
    return np.array(results)


# %%
counted = np.zeros((5, 2, 3, 3))
fold, label = forests.assign_folds(len(adult.labels), seed=seed), scores["adult"].argmax(axis=1)
np.add.at(counted, (fold, adult.groups.codes, adult.labels.codes, label), 1)
on_rows = five_folds(
    LabelPostProcessor("term_by_term", tolerance=0, loss="weighted", as_is=True), "adult"
)
lesson.claim(
    "On rows, the package gives what our subtraction gave on counts.",
    np.allclose(on_rows, cross_validate(counted), atol=0.01),
)

# %%
goals, outcomes = {"term_by_term": "weighted", "demographic_parity": "unweighted"}, {}
for name, (criterion, loss) in product(scores, goals.items()):
    for kind in (LabelPostProcessor, ScorePostProcessor):
        folds = five_folds(kind(criterion, tolerance=0, loss=loss, as_is=True), name)
        outcomes[name, criterion, kind.takes] = {
            "objective": float(objective(folds.sum(axis=0), loss)),
            "mean gap in a fold": scoring.mean_gap(folds, criterion).mean(),
        }
rivals = pd.DataFrame(outcomes).T.rename_axis(["data set", "criterion", "rule takes"])
lesson.table("labels_and_scores", rivals)

# %%
best = rivals["objective"].unstack()
gain = 100 * (best["scores"] - best["labels"])
lesson.claim(
    f"On Adult, scores gain {gain['adult', 'term_by_term']:.1f} points of mean TDR under "
    f"term-by-term equality, and {gain['adult', 'demographic_parity']:.1f} points of accuracy "
    "under demographic parity.",
    gain["adult"] > 0,
)

# %% [markdown]
# The objective is the mean TDR for term-by-term equality, as before, and accuracy for parity. Under
# the weighted loss, scores help twice: they also show which rows might belong to a rare class. In
# sample, the score rule can never lose, because it may always ignore everything but the label. On
# new rows it can, because it has more to fit, and for the same reason it can leave a wider gap.
# Read both columns. Notebook 07 looks at it closely.

# %% [markdown]
# ## What we found
#
# These are the conclusions for the default parameters, each checked above.
#
# | Question | The paper | Here |
# |---|---|---|
# | What does exact fairness cost in sample? | A few points | The same, in mean TDR |
# | Does accuracy hold on new rows? | It can nearly halve | Yes, with $P$ and shuffled folds |
# | Does the bar forest keep its accuracy? | Yes | Only under some seeds: the loss does not ask |
# | Does fairness hold on new rows? | Only on the largest data set | The small ones cannot tell us |
# | Does a looser tolerance help? | Mostly, by its Brier score | By the objective, it must |
# | Do scores do better than labels? | Not examined | Yes, on Adult |
#
# ### Limits
#
# - Outside the section on the bar exam, we grew one forest for each data set, and made one random
#   split into folds. Differences of a point or so could go the other way with another `seed`.
# - Only the rule is cross-validated, as in the paper. The out-of-bag predictions in the fitting
#   folds come from trees that saw the held-out rows.
# - The obesity file's publishers generated part of it synthetically from the rest, so its rows are
#   not independent people either. That probably flatters the forest.
# - "Non-white" merges very different groups, and a rule that is fair to the whole can be unfair
#   to every part.
# - These data sets test a method. Nothing here suggests that anybody should predict drug use or
#   exam failure from ethnicity, with or without a repair.

# %% [markdown]
# ## Exercises
#
# ### Exercise 1
#
# Predict, then run. Throw the bar forest away, and tell every graduate that they will pass first
# time. What are this rule's accuracy, mean TDR and mean gap?

# %% tags=["solution"]
# Set `answer` to the three numbers. To check them, build P[group, prediction, decision].
always_pass = np.zeros((2, 3, 3))
always_pass[..., 0] = 1
answer = list(scoring.summary(boxes["bar"].counts @ always_pass).values())
say("The accuracy is {:.3f}, the mean TDR is {:.3f}, and the mean gap is {:.3f}.".format(*answer))

# %%
feedback(
    answer,
    lambda three: np.allclose(three, [facts.loc["bar", "commonest class"], 1 / 3, 0], atol=0.005),
    hint="In each group, one class has a TPR of 1 and two have a TPR of 0.",
    shape=(3,),
    within=(0, 1),
)

# %% [markdown] tags=["solution"]
# It is perfectly fair, it is more accurate than the forest, and its mean TDR is within a point of
# the repaired forest's. Always set a repair beside the rule that ignores the model.

# %% [markdown]
# ### Exercise 2
#
# Plan a study. On a cannabis fold, a perfectly fair rule shows a sizeable mean gap. How many
# times larger must the fold be, for that gap to fall to a third? Guess, then simulate.

# %% tags=["solution"]
# Set `answer` to a whole number. Try gaps_of_a_fair_rule(counts, times * class_sizes).mean().
answer = 9

# %%
cannabis = boxes["cannabis"]
class_sizes = shuffled["cannabis"][0].sum(axis=2)


def shrinks_to_a_third(times: float) -> bool:
    small = gaps_of_a_fair_rule(cannabis.counts, class_sizes)
    large = gaps_of_a_fair_rule(cannabis.counts, int(times) * class_sizes)
    return abs(large.mean() / small.mean() - 1 / 3) < 0.03


hint = "How does the standard error of a rate depend on n?"
feedback(answer, shrinks_to_a_third, hint, shape=(), within=(1, 10_000))

# %% [markdown] tags=["solution"]
# About nine times, since sampling error falls with the square root of the number of rows. That is
# a test set nearly twice the size of the whole data set.

# %% [markdown]
# ### Exercise 3
#
# Break the measure. Invent counts for two groups and two classes on which the paper's mean gap
# for equalized odds is 0, although the groups' TPRs differ by 0.2 or more.

# %% tags=["solution"]
# Set `answer` to counts by group, true class and prediction, like already_fair above.
answer = [[[90, 10], [30, 70]], [[70, 30], [10, 90]]]

# %%
feedback(
    answer,
    lambda counts: (
        scoring.mean_gap(np.array(counts), "equalized_odds") < 1e-9
        and gap(np.array(counts), "equal_opportunity") > 0.199
    ),
    hint="J is TPR − FPR. Can you raise a group's TPR and leave its J as it was?",
    shape=(2, 2, 2),
    within=(0, np.inf),
)

# %% [markdown] tags=["solution"]
# One group has a TPR of 0.7 and an FPR of 0.1, and the other 0.9 and 0.3. Both have $J = 0.6$, yet
# the first is missed three times as often and the second is falsely flagged three times as often.
# This is why our tolerance bounds every rate separately.
