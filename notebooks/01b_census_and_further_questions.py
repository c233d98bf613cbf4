# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 1b. Where the effect is absent, or reversed
#
# In notebook 01, averaging widened the gaps on faces. **Does it always?** This page is for a second
# reading. It tries data that the paper does not use, and does its best to provoke the effect there.
# Then it takes up the paper's further questions, of its Appendix F, and shows how to put in data
# of your own.
#
# - **You will learn** that the direction can turn on the threshold and on the training set, and
#   that stopping early can beat averaging.
# - **You need** notebook 01.
# - **Running time** is about half a minute, after a few minutes of training the first time.

# %% tags=["parameters"]
profile = "quick"  # smoke, quick, faces or paper
seed = 0  # another number trains other members, on other rows where the page draws them
runs = None  # how many ensembles to train, in place of the usual number
members = None  # how many networks in each
study = ""  # another study by name, such as "eigenfaces", or a file of your own predictions
reading = ""  # how to read a table of them: "--label outcome --group sex --members 'model_*'"
options = {}  # a part of a larger study, such as {"targets": "age"}: see docs/training.md

# %%
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from statsmodels.stats.multitest import multipletests
from torch import nn

import fairens
from fairens.datasets import adult, published
from fairens.lesson import explore, feedback, findings, say, show, start, style, wording
from fairens.plots import benefits, thresholds

lesson = start(
    "adult", profile, seed=seed, runs=runs, members=members,
    study=study, reading=reading, options=options,
)  # fmt: skip
on_adult = lesson.saving_to("adult")  # for what we train here, whichever study is named

# An audit refuses a model that gives everybody one answer. A barely trained network may well do so.
audit_as_is = partial(fairens.audit, as_is=True)

# %% [markdown]
# ## Overfitted networks on census data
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
n_train = 2000
epochs = [5, 15, 40, 100]

features, census = adult.features()  # standardised numbers, and a 0/1 column for each category
X = lesson.thinned(features.to_numpy(np.float32))
y = lesson.thinned(census["income"])
groups = lesson.thinned(census[["sex", "race", "age"]])


def draw_split(size: int, sample: int) -> np.ndarray:
    order = np.random.default_rng([seed, sample]).permutation(len(census))
    return lesson.thinned(np.where(order < size, "train", "adult"))  # "adult" names the test set


split = draw_split(n_train, sample=0)

# %% [markdown]
# The network and the loop are of the kind that notebook 01 starts with. Edit `fit`, and everything
# down to *A whole study* follows.


# %%
def fit(X: np.ndarray, y: np.ndarray, epochs: int) -> nn.Module:
    model = nn.Sequential(
        nn.Linear(X.shape[1], 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    )
    X, y = torch.tensor(X), torch.tensor(y).long()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.003, fused=True)
    for _ in range(epochs):
        for batch in torch.randperm(len(X)).split(256):
            loss = nn.functional.cross_entropy(model(X[batch]), y[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return model.eval()


# %%
ensembles = partial(
    fairens.train, X=X, y=y, sensitive_features=groups, split=split,
    **lesson.size(runs=5, members=10),
)  # fmt: skip
overfitted = ensembles(partial(fit, epochs=epochs[-1]), name=f"Adult, {epochs[-1]} epochs")
overfitted

# %% [markdown]
# We grow the ensemble as in notebook 01, and follow accuracy and the SPD by each attribute. The
# group ahead is the one that the average member favours.

# %%
scores = overfitted.probabilities[..., 1]  # (run, member, row)
positive_share = (scores > 0.5).mean(axis=(0, 1))
people = overfitted.attributes.assign(positive_share=positive_share)

ahead = {}
for attribute in groups:
    favoured = people.groupby(attribute, observed=True)["positive_share"].mean().idxmax()
    ahead[attribute] = (people[attribute] == favoured).to_numpy()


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

# %% jupyter={"source_hidden": true}
audited = audit_as_is(overfitted).summary.query("metric == 'spd'")
ends = grown.groupby("size").mean().filter(like="SPD").iloc[[0, -1]]
on_adult.claim(
    "Each SPD is the lead of the group ahead, so it starts above zero. The curves start and end "
    "where the package's audit puts the average member and the ensemble.",
    [(ends.iloc[0] > 0).all(), np.allclose(ends.T, audited[["member", "ensemble"]], atol=1e-4)],
)

# %% [markdown]
# A rising gap means a less fair model, and each panel is stretched to fit.
#
# *To restyle this figure*, edit its cell. To restyle them all, put lines like these after the
# imports: `style.recolour(ensemble="crimson", member="0.7")` for the models,
# `sns.set_palette("Dark2")` for the groups, and `sns.set_style("white", {"font.family": "serif"})`.
# Functions such as `benefits.growth` return a Matplotlib figure, to change before it is saved.
#
# ## A dial: how long the members train
#
# Averaging can only change what members disagree about. Early in training they all learn the same
# broad pattern. Later, each fits the accidents of the training set in its own way. So we expect
# the gaps to widen with the number of epochs. Here is every setting of the design. To keep the wait
# short, the new settings get three runs each.

# %%
three_runs = partial(ensembles, **lesson.size(runs=3, members=10))
shorter = [three_runs(partial(fit, epochs=n), name=f"Adult, {n} epochs") for n in epochs[:-1]]

by_epochs, disputed = [], []
for n, trained in zip(epochs, [*shorter, overfitted], strict=True):
    by_epochs.append(audit_as_is(trained).summary.assign(epochs=n))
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
# each setting, so Holm's correction here covers the whole dial.

# %%
p_values = overfitting.query("metric != 'accuracy'")["p_value"].dropna()
passed = p_values.index[multipletests(p_values, method="holm")[0]]
corrected = overfitting.assign(significant=overfitting.index.isin(passed))
dial = findings.compare_networks(corrected, "epochs")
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
    verdict = f"The gaps widen as we expected{'' if opened else ', but the change could be noise'}."
say(
    f"After {last.name} epochs, {last['widened gaps']:.0f} of {3 * groups.shape[1]} are wider than "
    f"the members'. Significantly wider: {opened:.0f}. Significantly narrower: {closed:.0f}.",
    lead=verdict,
)

# %% [markdown]
# The second check matters in practice. Where it holds, the large gain from averaging is a refund
# on overfitting, and only a partial one: stopping early beats averaging, at a tiny part of the
# cost. So tune one member first, and then ask what an ensemble adds.
#
# ### Other training sets, and another threshold
#
# Notebook 01 checked three ways of being mistaken, and left out a fourth: every run learnt from the
# same few people. So we follow up, with one ensemble on each of four more training sets, two of
# them twice as large. We also try a threshold of 0.1, as a screening programme might, which would
# rather flag too many people than miss one. We chose both steps after seeing results, so they are
# exploration, and not a test. And with one run on each new set, "significant" allows for the test
# rows but not for the seeds.

# %%
samples = {f"{sum(split == 'train'):,} rows, as above": overfitted}
for size, sample in product([n_train, 2 * n_train], [1, 2]):
    rows = draw_split(size, sample)
    name = f"{sum(rows == 'train'):,} rows, sample {sample}"
    samples[name] = ensembles(partial(fit, epochs=epochs[-1]), split=rows, runs=1, name=name)

parts = [
    audit_as_is(replace(sample, threshold=threshold)).summary.assign(
        training_set=name, threshold=threshold
    )
    for threshold, (name, sample) in product([0.5, 0.1], samples.items())
]
by_sample = pd.concat(parts, ignore_index=True).query("metric != 'accuracy'")

# %%
figure, grid = style.panels(2, 3, size=(2.9, 1.9), sharex="row", sharey=True)
parts = by_sample.groupby(["threshold", "metric"], sort=False)
for ax, ((threshold, metric), part) in zip(grid.flat, parts, strict=True):
    ax.axvline(0, color=style.MEMBER, linestyle="--")
    for i, (name, look) in enumerate(style.group_styles(groups).items()):
        line, places = part.query("attribute == @name"), np.arange(len(samples)) + 0.22 * (i - 1)
        ax.hlines(places, line["low"], line["high"], color=look["color"])
        ax.plot(line["change"], places, linestyle="", label=f"by {name}", **look)
    ax.set(title=f"Change in {metric.upper()}, at {threshold}", ylim=(len(samples) - 0.5, -0.5))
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
# the rows, and 20 epochs. We make one run of it, so its intervals allow for the test rows and not
# for the seeds. Set `runs` for more, which the paper's t-test needs too.
#
# **Any other ensemble can take its place**, here and in notebooks 01, 02 and 04. Save its
# predictions, and set the parameter `study` to that file. These lines train your own model on your
# own CSV, for `study = "mine.npz"`.
#
# ```python
# from sklearn.ensemble import RandomForestClassifier
#
# table = pd.read_csv("loans.csv").dropna(subset=["outcome", "sex", "age"])
# inputs = pd.get_dummies(table[["age", "sex", "job", "income"]], dtype=float)  # no ids or dates
# bands = pd.cut(table["age"], [0, 40, 200], right=False, labels=["under 40", "40 and over"])
# mine = fairens.train(
#     lambda X, y: RandomForestClassifier(20).fit(X, y),
#     inputs, table["outcome"], pos_label="approved",
#     sensitive_features=table[["sex"]].assign(age=bands),
# )
# mine.save("mine.npz")
# ```
#
# In this notebook you can give `partial(fit, epochs=20)` instead, for our network. Its last layer
# needs an output for each class, and its inputs must be standardised, with no blanks:
# `((inputs - inputs.mean()) / inputs.std()).fillna(0).to_numpy(np.float32)`.

# %%
whole = replace(lesson, runs=runs or 1) if lesson.study == "adult" else lesson
predictions = whole.predictions
report = audit_as_is(predictions)
whole.describe()

# %% [markdown]
# Here are the groups, with their base rates, and then the paper's Figure 1 for the first task.

# %% jupyter={"source_hidden": true}
lesson.table("base_rates", report.groups, shown=findings.base_rates(report.groups))

# %%
curves = wording.rows_of(report.curves, *report.first_tasks)
lesson.figure("growth", benefits.growth(curves), curves)
for test_set, curves in report.curves.groupby("test_set", sort=False):
    lesson.figure(f"growth_{test_set}", benefits.growth(curves), curves, shown=False)

# %% [markdown]
# Now the change in every task.

# %% jupyter={"source_hidden": true}
changes = wording.paper_table(report.summary, "change").rename_axis(columns="change")
lesson.table("summary", report.summary, shown=changes, key=wording.CHANGES_KEY)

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
# For scale, here is how far the gaps move in this study, and in the stored convolutional networks
# on faces, for each thing that they guess.

# %% jupyter={"source_hidden": true}
stored = published.stored("faces", "summary")
by_target = stored.assign(study="faces (stored), " + stored["target"])
both = [report.summary.assign(study="this study"), by_target]
show(findings.compare_networks(pd.concat(both), "study"))
performance = report.summary.query("metric in ['accuracy', 'auroc']")
lesson.claim("In the study, averaging improves performance.", performance["change"] > 0)

# %% [markdown]
# ## Further questions
#
# ### How large are the gaps themselves?
#
# These are the paper's Tables 3 and 2, for the average member and for the ensemble.

# %% jupyter={"source_hidden": true}
for model in ["member", "ensemble"]:
    columns = ["test_set", "target", "attribute", "metric", model, f"{model}_std"]
    levels = wording.paper_table(report.summary, model).rename_axis(columns=model)
    lesson.table(model, report.summary[columns], shown=levels, key=wording.LEVELS_KEY)

# %% [markdown]
# Gaps are made of rates. In JupyterLab, move the slider to see whose rates move, and how much of
# the movement comes with the second member. A gap changes where the bars of a pair differ.

# %%
lead_rates, most = wording.rows_of(report.rate_curves, report.tasks[0]), predictions[0].n_members
explore(lambda size: benefits.rates_at_size(lead_rates, size), size=(1, most, 1, most))

# %% [markdown]
# ### Does the threshold matter?
#
# We saw above how much can hang on one threshold, so here is the whole range.

# %% jupyter={"source_hidden": true}
if "threshold_curves" in report.available:
    by_threshold = report.threshold_curves
    lesson.figure("gaps_by_threshold", thresholds.gaps(by_threshold), by_threshold)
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
# study with other networks. To keep the wait short, Adult and the faces get one run of each, which
# on Adult has six members. An *MLP* is a plain stack of fully connected layers, like ours, and a
# *gated* one multiplies pairs of units in place of the ReLU. A *CNN* is convolutional. The mixed
# ensemble takes a member from each size in turn.


# %%
def mix(*sizes: fairens.Predictions) -> fairens.Predictions:
    """Take member 0 from the first size, member 1 from the second, and so on round."""
    picked = [sizes[n % len(sizes)].probabilities[:, n] for n in range(sizes[0].n_members)]
    return replace(sizes[0], probabilities=np.stack(picked, axis=1))


fewer = {"adult": {"runs": 1, "members": 6}, "faces": {"runs": 1}}
variants = lesson.networks(**fewer.get(lesson.study, {}))
by_size = sorted(variants.items(), key=lambda item: item[1].parameters)
networks = {f"{name} ({v.parameters:,} weights)": audit_as_is(v.predictions) for name, v in by_size}
kinds = list(variants.values())  # the study's own network comes first
family = [kind.predictions for kind in kinds if kind.family == kinds[0].family]
if len(family) > 1:
    networks["mixed sizes"] = audit_as_is(list(map(mix, *family)))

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
is_live = lesson.study in ("faces", "paper")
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
# Members need not be networks: a `fit` may return anything with `predict_proba`. Put in
# scikit-learn's `HistGradientBoostingClassifier`. There is a trap. What will make its members
# differ?

# %% tags=["solution"]
# Set `answer` to a function of X and y that returns a fitted model.
from sklearn.ensemble import HistGradientBoostingClassifier


def answer(X: np.ndarray, y: np.ndarray) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(max_iter=25, max_features=0.3).fit(X, y)


# %%
def members_differ(fit: Callable) -> bool:
    one, another = (fit(X[:200], y.cat.codes[:200].to_numpy()) for _ in range(2))
    are_alike = np.allclose(one.predict_proba(X[:200]), another.predict_proba(X[:200]))
    return "HistGradientBoosting" in repr(one) and not are_alike


def try_out() -> None:
    trees = audit_as_is(ensembles(answer, runs=1, name="Adult, boosted trees")).summary
    both = [audit_as_is(overfitted).summary.assign(kind="networks"), trees.assign(kind="trees")]
    show(findings.compare_networks(pd.concat(both), "kind"))


hint = "The members must be boosted trees, and must not all be the same. Look up `max_features`."
feedback(answer, members_differ, hint, then=try_out)

# %% [markdown] tags=["solution"]
# On a small table, boosting uses no randomness unless you ask for it, and ten copies of one model
# gain nothing. Even with `max_features`, these members gain little from averaging. They do not
# need to: one of them beats our whole overfitted ensemble.
