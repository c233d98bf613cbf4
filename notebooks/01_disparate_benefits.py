# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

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
# - **You will learn** three measures of the gap between groups, how averaging moves them on the
#   paper's own data, and how to tell such a move from noise.
# - **You need** to know what a classifier and a test set are, and a little NumPy, pandas and
#   PyTorch. You need nothing about fairness.
# - **Running time** is under two minutes on two cores the first time, most of it training.
#
# Leave the settings in the next cell as they are for now. Every other cell is yours to edit, and
# networks are trained again whenever their code or data has changed. Folded cells only lay out
# results or check them: a ✓ marks a conclusion that holds in this run, and a ✗ one that does not.

# %% tags=["parameters"]
profile = "quick"  # smoke, quick, faces or paper
seed = 0  # another number trains other members
runs = None  # how many ensembles to train, in place of the usual number
members = None  # how many networks in each
study = ""  # another study by name, such as "adult", or a file of your own predictions
reading = ""  # how to read a table of them: "--label outcome --group sex --members 'model_*'"
options = {}  # a part of a larger study, such as {"targets": "age"}: see docs/training.md

# %%
from collections.abc import Callable

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from scipy.stats import norm
from torch import nn

import fairens
from fairens.datasets import eigenfaces, published
from fairens.lesson import feedback, findings, say, show, start, style, wording
from fairens.plots import benefits

lesson = start(
    "eigenfaces", profile, seed=seed, runs=runs, members=members,
    study=study, reading=reading, options=options,
)  # fmt: skip
on_faces = lesson.saving_to("eigenfaces")  # for what we train here, whichever study is named

# %% [markdown]
# ## Eight people, three models
#
# We start with a made-up case, small enough to check by eye. Eight people apply for a job, four
# from the north and four from the south. Three in each region are qualified: their *true class*
# is $Y = 1$. Three models give each person a *score* between 0 and 1, and a score above 0.5 is a
# positive *decision*, $\hat Y = 1$.

# %% tags=["illustration"]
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

# %% tags=["illustration"]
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

# %% tags=["illustration"]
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

# %% tags=["illustration"]
truth, region = people["qualified"], people["region"]
gaps = {
    model: fairens.fairness_gaps(truth, people[model] > 0.5, sensitive_features=region)
    for model in ["model 1", "ensemble"]
}
show(pd.DataFrame(gaps).T)

# %% [markdown]
# It does. But we built that case to make the point. Does it happen with real networks?
#
# ## The paper's faces
#
# The paper's networks look at a face and guess whether the person is *old*, which in its code means
# 30 or over. They are then judged by gender. We use the same data set, Kärkkäinen and Joo's
# FairFace: 20,000 of its pictures to train on, and all of its test set.
#
# FairFace's labels are not facts about anyone. Crowd workers recorded how each face is *perceived*,
# and the study forces that into two bins: young or old, female or male, white or not. The networks
# exist to study bias, not to classify people.
#
# To train in seconds, we have boiled each picture down to 96 numbers. They say how much of each of
# 96 patterns it holds. The patterns are the principal components of the training pictures, known
# as *eigenfaces*. Here are the first sixteen, none of which is anyone's face.

# %%
inputs, faces = map(lesson.thinned, eigenfaces.features(old_from=30))
X = inputs.to_numpy()

# %% tags=["illustration"]
figure, axes = style.panels(2, 8, size=(0.9, 0.55))
for ax, pattern in zip(axes.flat, eigenfaces.components(), strict=False):
    ax.imshow(pattern, cmap="gray")
    ax.axis("off")
show(figure, "Sixteen eigenfaces: blurred patterns of light and shade, shaped like a face")

# %% [markdown]
# **The network** has two hidden layers, and gives a *logit* for each class. A softmax turns
# logits into probabilities. We fixed it, and everything else in this experiment, before we
# measured any gap on these rows. Notebooks 02, 04, 10 and 11 go on with what this page defines,
# so an edit that you save here reaches them too.


# %%
def network(n_features: int, n_classes: int = 2) -> nn.Module:
    return nn.Sequential(
        nn.Linear(n_features, 128),
        nn.ReLU(),
        nn.Linear(128, 128),
        nn.ReLU(),
        nn.Linear(128, n_classes),
    )


# %% [markdown]
# **The loop** is the usual one: shuffle the rows, and take a step down the cross-entropy of each
# batch. `fit` makes a new network, and teaches it.


# %%
def learn(model: nn.Module, X: np.ndarray, y: np.ndarray, epochs: int = 10) -> nn.Module:
    X, y = torch.tensor(X), torch.tensor(y)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.003, fused=True)
    for _ in range(epochs):
        for batch in torch.randperm(len(X)).split(256):
            loss = nn.functional.cross_entropy(model(X[batch]), y[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return model.eval()


def fit(X: np.ndarray, y: np.ndarray) -> nn.Module:
    return learn(network(X.shape[1], n_classes=y.max() + 1), X, y)


# %% [markdown]
# **The seeds** are all that tells one member from another. A seed sets the starting weights and
# the order of the batches. Here are three members' scores for "old", for five people. To be quick,
# these three learn from a tenth of the training rows.

# %% tags=["illustration"]
ages = faces["age"].cat.codes.to_numpy(np.int64)  # 0 for young, and 1 for old
few = np.flatnonzero(faces["split"] == "train")[::10]
five = X[-5:]

opinions = {}
for name, its_seed in [("seed 0", 0), ("seed 1", 1), ("seed 0 again", 0)]:
    torch.manual_seed(its_seed)
    np.random.seed(its_seed)
    model = fit(X[few], ages[few])
    if isinstance(model, nn.Module):
        opinions[name] = model(torch.tensor(five)).softmax(dim=1)[:, 1].tolist()
    else:  # fit may also return a model of scikit-learn's
        opinions[name] = model.predict_proba(five)[:, 1]
show(pd.DataFrame(opinions))

# %% [markdown]
# The same seed gives the same network, and another seed gives another opinion. `fairens.train` is
# that last loop with the chores added. It seeds each member, calls our `fit` on all the cores,
# predicts the other rows, and keeps the result. One *run* is one whole ensemble. As in the paper,
# we make five runs of ten members, to see how much depends on the seeds. Further down we will also
# guess gender and race, with three runs each to keep the wait short.


# %%
def ensembles(fit: Callable, target: str, n_runs: int) -> fairens.Predictions:
    return fairens.train(
        fit,
        X,
        faces[target],
        sensitive_features=faces[["age", "gender", "race"]].drop(columns=target),
        split=faces["split"],
        name=f"eigenfaces, {target}",
        **lesson.size(runs=n_runs, members=10),
    )


# %% tags=["ensemble"]
def every_target() -> list[fairens.Predictions]:
    return [of_age, ensembles(fit, "gender", n_runs=3), ensembles(fit, "race", n_runs=3)]


of_age = ensembles(fit, "age", n_runs=5)
of_age

# %% [markdown]
# ## Growing the ensemble
#
# Here are Eqs. 5 to 7 again, for the test rows. Like the paper, we take men as group $a$, and keep
# that direction throughout. Had we taken each gap as an absolute value, two members with gaps of
# $+0.02$ and $-0.02$ would count as unfair, their ensemble as fair, and averaging would get credit
# for nothing but cancelling noise. AOD is absolute by definition, so it has that bias wherever a
# true gap is near zero.

# %%
test = of_age.only("fairface")
scores = test.probabilities[..., 1]  # (run, member, row): the probability of "old"
is_old = test.labels == 1
is_man = (test.attributes["gender"] == "male").to_numpy()
everyone = np.arange(len(is_old))


def lead(decided: np.ndarray, rows: np.ndarray) -> float:
    """Among these rows, the men's share of positive decisions less the women's."""
    return decided[rows][is_man[rows]].mean() - decided[rows][~is_man[rows]].mean()


def measure(decided: np.ndarray) -> dict[str, float]:
    spd = lead(decided, everyone)
    eod = lead(decided, is_old)
    aod = (abs(eod) + abs(lead(decided, ~is_old))) / 2
    return {"Accuracy": np.mean(decided == is_old), "SPD": spd, "EOD": eod, "AOD": aod}


# %% [markdown]
# Now add members one at a time, as in the paper's Figure 1. At each size we average over several
# teams of members, so that every member plays equally often.

# %%
n = test.n_members
points = []
for run in range(test.n_runs):
    for size in range(1, n + 1):
        for first in range(n):
            team = np.arange(first, first + size) % n
            decided = scores[run, team].mean(axis=0) > 0.5
            points.append({"run": run, "size": size, **measure(decided)})
grown = pd.DataFrame(points).groupby(["run", "size"], as_index=False).mean()

# %%
titles = {
    "Accuracy": "Accuracy",
    "SPD": "SPD: men's lead in\nbeing called old",
    "EOD": "EOD: their lead among\nthose who are old",
    "AOD": "AOD: mean gap in\nthe errors",
}
figure, [axes] = style.panels(1, 4, size=(2.2, 2.1))
for ax, (name, title) in zip(axes, titles.items(), strict=True):
    sns.lineplot(grown, x="size", y=name, errorbar="sd", color=style.ENSEMBLE, marker="o", ax=ax)
    ax.axhline(grown.query("size == 1")[name].mean(), color=style.MEMBER, linestyle="--")
    ax.set(title=title, xlabel="Members", ylabel="")
    ax.locator_params(axis="x", integer=True)
marks = "Dashed: the average member. Bands: ± one standard deviation over runs."
style.finish(figure, f"Guessing age on FairFace. A wider gap is less fair. {marks}")
on_faces.figure("who_gains", figure, grown)

# %% [markdown]
# Each line runs from one member to the whole ensemble, and both ends are measured on the same
# people.

# %%
by_member = (scores > 0.5).mean(axis=1)  # (run, row): the share of members that say "old"
by_ensemble = scores.mean(axis=1) > 0.5

# %% jupyter={"source_hidden": true}
alone, together = (grown.query("size == @size")[list(titles)].mean() for size in (1, n))
rise = (together - alone).map(lambda share: wording.signed(100 * share, 1))
on_faces.claim(
    f"Averaging raises accuracy, and all three gaps with it. In points, accuracy moves by "
    f"{rise['Accuracy']}, SPD by {rise['SPD']}, EOD by {rise['EOD']} and AOD by {rise['AOD']}.",
    together > alone,
)
recognised = [
    f"{by_member[:, is_old & rows].mean():.1%} to {by_ensemble[:, is_old & rows].mean():.1%}"
    for rows in (is_man, ~is_man)
]
say("Of old men, the share recognised goes from {}. Of old women, from {}.".format(*recognised))

# %% [markdown]
# Where the four lines rise together, you are looking at the paper's finding, as with our eight
# people: a better model that is a less even one. But check the vertical scales. Each is stretched
# to fit, so even a tiny change would fill its panel.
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
moved = by_ensemble - by_member  # (run, row)
rng = np.random.default_rng(0)

by_run = [lead(run, everyone) for run in moved]
by_draw = [lead(moved.mean(axis=0), rng.choice(everyone, len(everyone))) for _ in range(400)]
from_seeds = np.var(by_run, ddof=1) / len(by_run) if len(by_run) > 1 else 0
change, error = np.mean(by_run), np.sqrt(np.var(by_draw) + from_seeds)
p_value = 2 * norm.sf(abs(change) / error) if error > 1e-9 else 1.0
say(f"SPD changes by {wording.signed(change)} ± {1.96 * error:.3f} (95%), with p = {p_value:.1g}.")

# %% [markdown]
# For the third, we use *Holm's correction*. Of $m$ p-values, multiply the smallest by $m$, the
# next by $m - 1$, and so on, and let none fall below the one before it.


# %%
def holm(p_values: pd.Series) -> pd.Series:
    ordered = p_values.dropna().sort_values()
    return (ordered * np.arange(len(ordered), 0, -1)).cummax().clip(upper=1)


# %% [markdown]
# `fairens.audit` does all this for accuracy and for every gap, by gender and by race. Its intervals
# are a little wider than ours, because it knows that a few runs give a rough variance. It takes
# group $a$ to be the one that the average member puts ahead. Before we trust it, we check it
# against ours.

# %%
of_age_summary = fairens.audit(of_age).summary
tested = of_age_summary.query("metric != 'accuracy'").dropna(subset="p_value")
show(
    tested.set_index(["attribute", "metric"])[["advantaged", "change", "low", "high", "p_adjusted"]]
)

spd = of_age_summary.query("attribute == 'gender' and metric == 'spd'").iloc[0]
on_faces.claim(
    "The package finds the same change and the same correction, and is no bolder than we are.",
    np.isclose(abs(change), abs(spd["change"]), atol=1e-4)
    and spd["high"] - spd["change"] > 0.85 * 1.96 * error  # two bootstraps never quite agree
    and np.allclose(holm(tested["p_value"])[tested.index], tested["p_adjusted"]),
)

# %% [markdown]
# We call a change *significant* only if it passes all three checks.
#
# ## The whole study
#
# A *task* is one target, judged by one attribute. The paper has six on FairFace: it guesses each of
# age, gender and race, and judges that by the other two. Now we train the two new targets. If you
# named another `study` above, it takes their place in this section.
#
# Before judging a model, we should see who is in the test set, and each group's *base rate*: the
# share of it that truly belongs to the class.

# %%
six_tasks = every_target()
chosen = six_tasks if lesson.study == "eigenfaces" else lesson.predictions
report = fairens.audit(chosen, as_is=True)  # even networks that give everybody one answer

# %% jupyter={"source_hidden": true}
if lesson.study != "eigenfaces":
    lesson.describe()
lesson.table("base_rates", report.groups, shown=findings.base_rates(report.groups))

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
# Here is the answer for every task, as in the paper's Table 1.

# %% jupyter={"source_hidden": true}
lesson.figure("changes", benefits.changes(report.summary), report.summary)
changes = wording.paper_table(report.summary, "change").rename_axis(columns="change")
lesson.table("summary", report.summary, shown=changes, key=wording.CHANGES_KEY)
curves = wording.rows_of(report.curves, *report.first_tasks)
lesson.figure("growth", benefits.growth(curves), curves, shown=False)
for test_set, curves in report.curves.groupby("test_set", sort=False):
    lesson.figure(f"growth_{test_set}", benefits.growth(curves), curves, shown=False)

# %% [markdown]
# An interval that crosses zero does not show that nothing happened. It shows how large a change
# could be hiding in a test set of this size.
#
# ## Does it match the paper?
#
# The paper trains a ResNet50 on colour pictures of 224 × 224 pixels. If our small networks show the
# same effect, our changes should match its Table 1 cell by cell. Each point below is one cell.
# Accuracy nearly always rises, so agreeing on that would be no test, and we judge by the gaps
# alone. Read the small changes with care: the paper's Table 1 is not quite its Table 2 minus its
# Table 3. For race by age, Table 1 gives the change in EOD as +0.005, while Tables 2 and 3 differ
# by −0.002.

# %% jupyter={"source_hidden": true}
is_the_papers = not findings.against_paper(report.summary).empty
ours = report.summary if is_the_papers else fairens.audit(six_tasks, as_is=True).summary
comparison = findings.against_paper(ours)
saver = lesson if is_the_papers else on_faces
saver.figure("against_paper", benefits.against_paper(comparison), comparison)
say(*findings.agreement(comparison))

# %% [markdown]
# Our networks are weak, and it would be fair to suspect that the effect comes of that. So here they
# are beside two stronger kinds, guessing age and judged by gender. The convolutional networks see
# the pictures themselves, in grey at 32 × 32 pixels. They take over an hour to train, so their
# results are stored, and `make PROFILE=faces` regenerates them.

# %% jupyter={"source_hidden": true}
task = "test_set == 'fairface' and target == 'age' and attribute == 'gender'"
stored = published.stored("faces", "summary")
paper_members = published.table("ensembles_tables2-3").query("model == 'member'")
paper = published.table("ensembles_table1").merge(
    paper_members.rename(columns={"value": "member"}),
    on=["test_set", "target", "attribute", "metric"],
)
kinds = {
    "on eigenfaces (this run)": of_age_summary,
    "convolutional (stored)": stored,
    "ResNet50 (published)": paper,
}

strengths = {}
for kind, summary in kinds.items():
    by_metric = summary.query(task).set_index("metric")
    strengths[kind] = {
        "a member's accuracy": by_metric.loc["accuracy", "member"],
        **by_metric["change"].add_prefix("change in "),
    }
on_faces.table("three_networks", pd.DataFrame(strengths).T.rename_axis("networks"))

# %% jupyter={"source_hidden": true}
accuracies = []
for target in six_tasks:
    tested_on = target.only("fairface")
    right = np.mean(tested_on.probabilities.argmax(axis=-1) == tested_on.labels)
    commonest = np.bincount(tested_on.labels).max() / len(tested_on.labels)
    accuracies.append(f"{right:.3f} for {target.target} ({commonest:.3f})")
weakness = wording.joined(accuracies)
agreement, _ = findings.agreement(findings.against_paper(stored))
say(
    f"Our members' accuracy is {weakness}. In brackets is what it would be if they always gave the "
    "commonest class.",
    f"The stored networks were tested on UTKFace too. {agreement}",
)

# %% [markdown]
# ## What we found
#
# The paper finds that averaging always raises performance, that it changes the gaps on some tasks
# and not on others, and that the largest changes make gaps wider. Each line below is checked by
# the code that prints it.

# %% jupyter={"source_hidden": true}
performance = report.summary.query("metric in ['accuracy', 'auroc']")
lesson.claim(
    "In every task of the study, averaging improves performance.", performance["change"] > 0
)

cells = comparison.query("metric in ['spd', 'eod', 'aod']")
headline = cells.query(task)
lesson.claim(
    "When networks guess age, averaging widens all three gaps between men and women significantly.",
    (headline["change"] > 0) & headline["significant"],
)
of_age_cells = cells["target"] == "age"
for_age = cells.loc[of_age_cells, "change"].abs().mean()
for_others = cells.loc[~of_age_cells, "change"].abs().mean()
lesson.claim(
    f"When they guess anything else, the gaps move less: by {for_others:.3f} on average, against "
    f"{for_age:.3f}.",
    for_others < for_age,
)
lesson.claim(
    "Our changes in the gaps follow the published ones, with a correlation above 0.5.",
    cells["change"].corr(cells["published"]) > 0.5,
)

# %% [markdown]
# So the effect is real, but it is not a law. On census data it is absent or reversed, as notebook
# 01b shows. Ko and colleagues (arXiv:2303.00586) and Claucich and colleagues (arXiv:2501.14551)
# report ensembles that help the worst-served group most, and so narrow its gap in performance.
# Notebook 02 asks what decides it, notebook 04 narrows this ensemble's gaps by post-processing, and
# notebook 08 audits yours.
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
# - **"Ahead" only means "more often given the positive label".** Being called old is no prize.
#
# ## Exercises
#
# ### Exercise 1
#
# Predict, then run. Suppose that the ensemble of the eight people had only models 1 and 2 as
# members. What would its EOD be? And what if model 1 were surer of its mistakes, and gave 0.1
# wherever it now gives 0.3? Work both out from the first table before you write any code.

# %% tags=["solution"]
# Set `answer` to the two EODs: [as the models are, with the surer model 1].
firsts = [people["model 1"], people["model 1"].replace(0.3, 0.1)]
pairs = [(first + people["model 2"]) / 2 > 0.5 for first in firsts]
answer = [fairens.fairness_gaps(truth, pair, sensitive_features=region)["eod"] for pair in pairs]

# %%
hint = "Average the two scores of each qualified person. Whose average is above 0.5?"
feedback(answer, lambda eods: np.allclose(eods, [1 / 3, 0], atol=0.01), hint, shape=(2,))

# %% [markdown] tags=["solution"]
# It is 1/3 already. The average of 0.3 and 0.8 is above 0.5, so a second member is enough to
# rescue each northerner. The average of 0.1 and 0.8 is not, so the surer model loses one of them
# again, and the EOD is 0. That gap has closed because the ensemble got worse.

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
# Dropout makes a network less erratic. What will it do to the gain from averaging, and to the gaps?
# Predict, then try it. This helper trains one run with any `fit`, and sets it beside the runs
# above.


# %%
def try_out(fit: Callable, name: str) -> None:
    new = fairens.audit(ensembles(fit, "age", n_runs=1)).summary
    both = pd.concat([of_age_summary.assign(members="as above"), new.assign(members=name)])
    show(findings.compare_networks(both, "members"))


# %% tags=["solution"]
# Set `answer` to a function like `fit`, whose network has dropout.
# Then run: try_out(answer, "dropout")
def answer(X: np.ndarray, y: np.ndarray) -> nn.Module:
    model = nn.Sequential(
        nn.Linear(X.shape[1], 128),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(128, 128),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(128, 2),
    )
    return learn(model, X, y)


try_out(answer, "dropout")


# %%
def learns_with_dropout(fit: Callable) -> bool:
    rows, models = torch.tensor(X[:64]), []
    for labels in (ages[:64], 1 - ages[:64]):
        torch.manual_seed(0)  # so that only the labels can make the two networks differ
        models.append(fit(X[:64], labels).eval())
    model, taught_the_opposite = models
    has_learnt = not torch.equal(model(rows), taught_the_opposite(rows))
    is_noisy = not torch.equal(model.train()(rows), model(rows))
    return has_learnt and is_noisy and torch.equal(model.eval()(rows), model(rows))


hint = (
    "Your function must train the network before it returns it, as fit does with learn. The "
    "network should be random in training, and steady in evaluation."
)
feedback(answer, learns_with_dropout, hint)

# %% [markdown] tags=["solution"]
# Read the members' own columns first. When the members are better, averaging gains less accuracy,
# and moves the gaps less. But a gap that averaging no longer widens may be one that each member
# already has. Lab 1 follows this up.
