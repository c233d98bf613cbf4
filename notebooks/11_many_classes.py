# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 11. Many classes: where the two papers meet
#
# The ensembles paper has only two classes, and the multiclass paper has no ensemble. Put them
# together, and three questions arise that neither asks. **Does averaging widen the gaps when there
# are many classes, and for which class? Does our account of it carry over? And if the ensemble must
# be repaired anyway, was it worth building?**
#
# - **You will learn** how to judge an ensemble class by class, how to search for the people whom
#   it leaves behind, and what is left of its lead after post-processing.
# - **You need** notebook 01, the account of notebook 02, and the linear program of notebook 05.
# - **Running time** is under a minute on two cores the first time, about half of it training.

# %% tags=["parameters"]
profile = "quick"  # smoke, quick, or faces to train convolutional networks on nine ages
seed = 0  # another number trains other members
runs = None  # how many ensembles to train, in place of the usual number
members = None  # how many networks in each
study = ""  # another study with many classes, such as "adult_multiclass"
attribute = ""  # the protected attribute to follow and to repair; by default the study's first
tolerance = 0.05  # the widest gap that a rule may leave

# %%
from dataclasses import replace
from itertools import combinations

import cvxpy as cp
import numpy as np
import pandas as pd
import seaborn as sns

import fairens
from fairens import LabelPostProcessor, Predictions, ScorePostProcessor
from fairens.datasets import eigenfaces, published
from fairens.lesson import (
    accuracy,
    feedback,
    forecast_rate,
    gap,
    say,
    shared_part,
    show,
    start,
    style,
    wording,
)

chosen = study or ("faces_age_bands" if profile == "faces" else None)
lesson = start("four_ages", profile, seed=seed, runs=runs, members=members, study=chosen)

# %% [markdown]
# ## Four ages
#
# We take the faces and the network of notebook 01, as you last saved it. In place of young and old,
# it now guesses one of four ages. As before, these are ages that crowd workers perceived, and the
# networks exist to study bias. We fixed the ages, the three runs of ten members, and the repair
# before we measured any gap on this page. The design follows an earlier trial, in which gaps
# widened. If you name another `study`, it takes their place, and what we say of ages won't apply.


# %%
def four_ages() -> Predictions:
    first = lesson.notebook_01(trained=False)
    years = eigenfaces.youngest_ages()[first.faces.index]
    names = ["under 20", "20-29", "30-39", "40 and over"]
    return fairens.train(
        first.fit,
        first.X,
        pd.cut(years, [0, 20, 30, 40, np.inf], right=False, labels=names),
        sensitive_features=first.faces[["gender", "race"]],
        split=first.faces["split"],
        name="eigenfaces, four ages",
        **lesson.size(runs=3, members=10),
    )


if lesson.own:
    raise fairens.InputError("Here `study` takes a study's name. For a file, use notebook 08.")
predictions = lesson.predictions[0] if chosen else four_ages()
predictions

# %% [markdown]
# We follow one attribute on the test rows. First, each group's base rates.

# %%
protected = attribute or predictions.attributes.columns[0]
test = predictions.only(predictions.test_sets[0])
classes, n_classes = test.classes, len(test.classes)
group, group_names = test.groups(protected)
truth = pd.Categorical.from_codes(test.labels, classes)
base_rates = pd.crosstab(test.attributes[protected].array, truth, normalize="index")
show(base_rates.rename_axis(index=protected, columns="true class"))

# %% [markdown]
# Where these differ, even a perfect model has an SPD, though it has no EOD.
#
# ## Does averaging widen the gaps?
#
# The audit of notebook 01 carries over. Take each class against the rest, and it has an SPD, an
# EOD and an AOD of its own. For each measure, the audit follows the class where the average
# member's gap is widest, and widens its interval to allow for having picked that class.

# %%
report = fairens.audit(predictions, as_is=True)  # even networks that have learnt nothing
columns = ["advantaged", "class", "member", "ensemble", "change", "low", "high", "significant"]
readable = report.summary.set_index(["attribute", "metric"])[columns].fillna(np.nan)
lesson.table("summary", report.summary, shown=readable)

# %% [markdown]
# That is only the widest gap of each kind. The column `significant` also allows for the number of
# gaps in the table, so it can be false where an interval just misses zero.
#
# To see every class, we take each against the rest by hand. We cannot merge the other classes'
# *scores*, because that would change who is given the class. So we let the models decide first, and
# merge their *decisions*. For the average member, we use the share of members that make each one.
# `randomised=True` tells fairens that such a share is the probability of a decision.


# %%
def as_decisions(rows: Predictions, shares: np.ndarray) -> Predictions:
    """These rows, with decisions given as shares by (run, row, class)."""
    return replace(
        rows, probabilities=shares[:, None], attributes=rows.attributes[[protected]],
        combine="mean", randomised=True,
    )  # fmt: skip


def against_the_rest(shares: np.ndarray, c: int) -> Predictions:
    two = np.stack([1 - shares[..., c], shares[..., c]], axis=-1)
    rows = replace(
        test, probabilities=two[:, None], labels=(test.labels == c).astype(int),
        classes=("another", classes[c]), target=str(classes[c]), favourable=None,
    )  # fmt: skip
    return as_decisions(rows, two)


by_member, by_ensemble = test.member_decisions().mean(axis=1), test.ensemble_decisions() * 1.0
sides = [[against_the_rest(s, c) for c in range(n_classes)] for s in (by_member, by_ensemble)]
each_class = fairens.compare(*sides).query("metric in ['spd', 'eod']")

# %%
figure, [axes] = style.panels(1, 2, size=(4.0, 1.0 + 0.35 * n_classes))
for ax, (metric, part) in zip(axes, each_class.groupby("metric", sort=False), strict=True):
    names = [f"{row.target}\n({row.advantaged} ahead)" for row in part.itertuples()]
    ends = part["first"] + part["low"], part["first"] + part["high"]
    ax.hlines(names, *ends, color=style.ENSEMBLE)
    ax.plot(part["first"], names, ls="", label="average member", **style.MODELS["member"])
    ax.plot(part["second"], names, ls="", label="ensemble", **style.MODELS["ensemble"])
    ax.axvline(0, color="black", linewidth=0.6)
    ax.set(title=style.NAMES[metric], xlabel="Gap", ylim=(n_classes - 0.5, -0.5))
lines = "Lines: the member's gap plus the 95% interval of the change."
style.finish(figure, f"Each class against the rest, by {protected}. {lines}", legend=axes[0])
lesson.figure("gaps_by_class", figure, each_class)

# %% jupyter={"source_hidden": true}
moved = each_class.query("significant")
for verb, part in [("widens", moved.query("change > 0")), ("narrows", moved.query("change < 0"))]:
    cases = [
        f"the {row.metric.upper()} for “{row.target}” ({row.first:.3f} to {row.second:.3f})"
        for row in part.itertuples()
    ]
    say(f"Averaging {verb} {wording.joined(cases) if cases else 'no gap'} significantly.")

# %% [markdown]
# Each line is the interval for that gap alone. "Significantly" asks for more, since it allows for
# our having tested three gaps in every class. So a line can just miss its grey square, and still be
# luck. Mind too that a group which gets one class more often must get some other class less often.
#
# ## Does the account carry over?
#
# Notebook 02 said that noise drags every rate towards one half, and that averaging lets go of it.
# With $K$ classes, pure noise picks each class one time in $K$. So we should expect rates to be
# pushed away from something nearer to $1/K$.
#
# Take a made-up group of one true class. Its members give the four classes at the rates below, and
# share half of their variance. First we use the formula of notebook 02 as it stands, for each class
# against the rest.

# %%
toy = pd.DataFrame({"one member": [0.4, 0.3, 0.2, 0.1]}, ["right", "near", "far", "furthest"])
toy["ten, each class alone"] = forecast_rate(toy["one member"], rho=0.5, size=10)
toy["ten, rescaled"] = toy["ten, each class alone"] / toy["ten, each class alone"].sum()
show(pd.concat([toy, toy.sum().to_frame("total").T]))

# %% [markdown]
# That cannot be right. Every rate is below one half, so every rate falls, and some people get no
# class at all. The simplest mend is to rescale the four so that they add up to 1. Then the commoner
# decisions gain at the expense of the rarer ones, and a true positive rate of 0.4 *rises*.
#
# We test both versions as notebook 02 did. From the first two members of each run, we forecast how
# the whole ensemble will change the true positive rate of each group and class. Nothing is fitted.


# %%
def forecasts(rows: np.ndarray, c: int) -> dict[str, float]:
    """For these test rows, all of class c: two forecasts of the gain, and the real one."""
    two = test.take(rows).member_decisions()[:, :2] * 1.0  # (run, member, row, decision)
    rate, differ = two.mean(axis=(1, 2)), np.ptp(two, axis=1).mean(axis=1)
    alone = forecast_rate(rate, shared_part(rate, differ), test.n_members)
    rescaled = alone / alone.sum(axis=1, keepdims=True)
    return {
        "members' rate": by_member[:, rows, c].mean(),
        "each class alone": (alone - rate)[:, c].mean(),
        "rescaled": (rescaled - rate)[:, c].mean(),
        "gain": (by_ensemble - by_member)[:, rows, c].mean(),
    }


cells = wording.rows_of(report.diversity, *report.tasks[: test.attributes.shape[1]])
records = []
for cell in cells.query("n >= 30").to_dict("records"):
    c = classes.index(cell["class"])
    rows = (test.attributes[cell["attribute"]] == cell["group"]).to_numpy() & (test.labels == c)
    about = {name: cell[name] for name in ("attribute", "group", "class")}
    records.append(about | {"diversity": cell["mean"]} | forecasts(rows, c))
account = pd.DataFrame(records)

# %%
figure, [axes] = style.panels(1, 3, size=(2.8, 2.6), sharey=True)
for ax, x in zip(axes, ["members' rate", "each class alone", "rescaled"], strict=True):
    look = {"hue": "class", "style": "class", "s": 45}
    sns.scatterplot(account, x=x, y="gain", ax=ax, **look).legend().remove()
    ax.axhline(0, color="black", linewidth=0.6)
    if x == "members' rate":
        for pivot in (1 / n_classes, 1 / 2):
            ax.axvline(pivot, color=style.MEMBER, linestyle=":")
        ax.set(xlabel="Members' true positive rate", ylabel="Real gain in that rate")
    else:
        ax.axline((0, 0), slope=1, color=style.MEMBER, linestyle="--")
        ax.set(xlabel=f"Forecast gain: {x}")
axes[2].sharex(axes[1])
axes[2].autoscale(axis="x")
marks = f"Dotted: 1/{n_classes} and 1/2. Dashed: a perfect forecast."
style.finish(figure, f"A point for each group and true class. {marks}", legend=axes[0])
lesson.figure("account", figure, account)

# %% [markdown]
# On the left, see which of the points between the dotted lines lie above zero. With two classes,
# every one of them would be expected to fall.
#
# To put numbers on the forecasts, we take their mean error, and their correlation with the real
# gains. A gap moves with the *difference* between groups in one class, so we correlate those too.
# There are three rivals: no change at all, the members' rate by itself, and the paper's diversity.

# %%
points = account[["gain", "each class alone", "rescaled", "members' rate", "diversity"]]
between = points - points.groupby([account["attribute"], account["class"]]).transform("mean")
guesses = points[["each class alone", "rescaled"]].assign(**{"no change": 0})
board = pd.DataFrame(index=[*guesses, "members' rate", "diversity"])
board["mean error"] = guesses.sub(points["gain"], axis="index").abs().mean()
board["correlation"] = points.corr()["gain"]
board["correlation between groups"] = between.corr()["gain"]
lesson.table("forecast_scores", board.rename_axis("predictor"))

# %% [markdown]
# ## Who exactly is left behind?
#
# So far we chose the groups ourselves. `report.slices` searches every combination of up to three
# attributes, and compares each such *slice* with everybody else. A search that wide would always
# find something, so its intervals are made to hold for all of its rows at once. Here is the worst
# slice for each rate. `low` and `high` bound `value` minus `rest`.

# %%
slices = report.slices.drop(columns=["test_set", "target"])
worst = slices.groupby("rate").head(1).set_index("rate")
lesson.table("slices", slices, shown=worst.fillna(np.nan))

# %% [markdown]
# Slices are ranked by how far behind they are *at least*, going by their intervals. So a large one
# can outrank a small one that looks worse. The rate `gain` is our first question, asked of all
# classes at once: the ensemble's accuracy less its average member's. Here it is for every slice.

# %%
gains = slices.query("rate == 'gain'").drop(columns=["rate", "class"]).sort_values("value")
show(gains.set_index("slice"))

# %% jupyter={"source_hidden": true}
behind = gains.query("high < 0")["slice"]
say(
    f"The search made {len(slices)} comparisons, and {slices['significant'].sum()} are "
    f"significant. The gain in accuracy runs from {wording.points(gains['value'].min())} to "
    f"{wording.points(gains['value'].max())} points.",
    f"It is significantly below everybody else's for {wording.joined(behind)}."
    if len(behind)
    else "No slice gains significantly less than everybody else. So a group's overall gain in "
    "accuracy would not have warned us of any gap that widened in one class.",
)

# %% [markdown]
# ## Repairing the ensemble
#
# Now the multiclass paper. We *repair* the ensemble, which is to say that we narrow its gaps by
# post-processing. We ask for equal opportunity: every class must be recognised equally often in all
# groups, to within the tolerance. Here is the program of notebook 05, for that criterion. A rule
# $P$ gives, for each group and predicted class, the probability of each decision.


# %%
def equal_opportunity_rule(counts: np.ndarray) -> np.ndarray:
    """The most accurate P[group, prediction, decision], from counts[group, truth, prediction]."""
    P = [cp.Variable(table.shape, nonneg=True) for table in counts]
    hits = [cp.diag(table @ p) for table, p in zip(counts, P, strict=True)]
    tpr = [right / table.sum(axis=1) for right, table in zip(hits, counts, strict=True)]
    constraints = [cp.sum(p, axis=1) == 1 for p in P]
    constraints += [cp.abs(a - b) <= tolerance for a, b in combinations(tpr, 2)]
    cp.Problem(cp.Maximize(cp.sum(sum(hits))), constraints).solve(solver=cp.HIGHS)
    return np.array([p.value for p in P])


# %% [markdown]
# We fit it to the first run's ensemble, on rows that are neither trained on nor tested on. The
# table lists the predictions that it sometimes changes.

# %%
fitting = predictions.take(predictions.split.isin(["validation", "fairness"]))
known = {"y_true": fitting.labels, "sensitive_features": fitting.groups(protected)[0]}
label = fitting.ensemble()[0].argmax(axis=1)
counts = np.zeros((len(group_names), n_classes, n_classes))
np.add.at(counts, (known["sensitive_features"], fitting.labels, label), 1)

by_hand = equal_opportunity_rule(counts)
index = pd.MultiIndex.from_product([group_names, classes], names=[protected, "predicted"])
rule = pd.DataFrame(np.vstack(by_hand), index, pd.Index(classes, name="decided"))
show(rule[by_hand.diagonal(axis1=1, axis2=2).ravel() < 0.999].abs())

# %%
peer = LabelPostProcessor("equal_opportunity", tolerance, as_is=True).fit(label, **known)
lesson.claim(
    "The package's label rule is as accurate as ours.",
    np.isclose(accuracy(counts @ by_hand), accuracy(peer.confusion(label, **known)), atol=1e-5),
)

# %% [markdown]
# So we let the package go on. Beside the rule that sees *labels*, it has one that sees *scores*,
# and so can move the doubtful cases first. Notebook 07 explains how. We repair every run's ensemble
# in both ways, and every member too, each with a rule of its own. Then we judge them on the test
# rows.


# %%
def decisions(old: np.ndarray, new: np.ndarray, way: str, limit: float = tolerance) -> np.ndarray:
    """From one model's scores on the fitting rows and the test rows, its test decisions' shares."""
    if way == "not repaired":
        return np.eye(n_classes)[new.argmax(axis=1)]
    if way == "from labels":
        old, new = old.argmax(axis=1), new.argmax(axis=1)
    kind = LabelPostProcessor if way == "from labels" else ScorePostProcessor
    fitted = kind("equal_opportunity", limit, as_is=True).fit(old, **known)
    return fitted.predict_proba(new, sensitive_features=group)


def judged(shares: np.ndarray) -> dict[str, float]:
    confusion = np.zeros_like(counts)
    np.add.at(confusion, (group, test.labels), shares)
    return {
        "accuracy": float(accuracy(confusion)),
        "gap": float(gap(confusion, "equal_opportunity")),
    }


# %%
ways = ["not repaired", "from labels", "from scores"]
scores = {
    "member": (fitting.probabilities, test.probabilities),
    "ensemble": (fitting.ensemble()[:, None], test.ensemble()[:, None]),
}
decided, outcomes = {}, []
for way in ways:
    for model, (old, new) in scores.items():
        each = [decisions(old[at], new[at], way) for at in np.ndindex(old.shape[:2])]
        decided[way, model] = np.reshape(each, new.shape).mean(axis=1)
        outcomes += [{"way": way, "model": model, **judged(shares)} for shares in each]
repairs = pd.DataFrame(outcomes)

# %%
figure, [axes] = style.panels(1, 3, size=(2.8, 2.5), sharex=True, sharey=True)
for ax, way in zip(axes, ways, strict=True):
    for model, part in repairs[repairs["way"] == way].groupby("model", sort=False):
        ax.plot(part["gap"], part["accuracy"], ls="", label=model, **style.MODELS[model])
    ax.axvline(tolerance, color="black", ls="--", lw=1, label="tolerance")
    ax.set(title=way.capitalize(), xlabel="Widest gap in a true positive rate", xlim=(0, None))
axes[0].set(ylabel="Accuracy")
style.finish(figure, f"Each mark is one model on the test rows, by {protected}.", legend=axes[0])
lesson.figure("repairs", figure, repairs)

# %% [markdown]
# Up is more accurate, and left is fairer. Every rule meets the tolerance on its own rows, but on
# new ones it need not: notebook 07 says why, and what to do about it. Is the ensemble still ahead?

# %%
leads = {}
for way in ways:
    both = (as_decisions(test, decided[way, model]) for model in scores)
    lead = fairens.compare(*both).iloc[0][["first", "second", "change", "low", "high"]]
    leads[way] = lead.set_axis(["member's accuracy", "ensemble's", "lead", "low", "high"]).astype(
        float
    )
widths = repairs.pivot_table("gap", "way", "model", sort=False).add_suffix("'s gap")
after = pd.DataFrame(leads).T.join(widths).rename_axis("repair")
lesson.table("lead", after)

# %% [markdown]
# A rule changes a model in more than its gap. It is free to mend any habit that costs accuracy, so
# a repaired member can even beat an unrepaired one. And a gap can be closed from either side. So
# never accept a rule before you have read each rate. Here are the ensemble's true positive rates.
# We added this table after seeing the rule above. Its last column is a control: a rule that only
# seeks accuracy.


# %%
def recognised(shares: np.ndarray) -> pd.Series:
    """Each class's true positive rate in each group, from test decisions by (run, row, class)."""
    right = pd.Series(shares[:, np.arange(len(truth)), test.labels].mean(axis=0))
    return right.groupby([truth, test.attributes[protected].array], observed=True).mean()


tprs = pd.DataFrame({way: recognised(decided[way, "ensemble"]) for way in ways})
old, new = scores["ensemble"]
free = [decisions(a[0], b[0], "from labels", limit=1) for a, b in zip(old, new, strict=True)]
tprs["from labels, with no constraint"] = recognised(np.array(free))
lesson.table("recognised", tprs.rename_axis(["true class", protected]))

# %% [markdown]
# ## Beside convolutional networks
#
# Networks on eigenfaces are weak. So we set this run beside convolutional networks, which see the
# pictures themselves and guess one of FairFace's nine ages. Those results are stored, and
# `make PROFILE=faces` regenerates them. Compare the changes, and not the accuracies: nine classes
# are harder than four.

# %% jupyter={"source_hidden": true}
stored = published.stored("faces_age_bands", "summary").query("attribute == 'gender'")
here = report.summary[report.summary["attribute"] == protected].head(4)
kinds = {f"this run, by {protected}": here, "nine ages, by gender (stored)": stored}
beside = pd.concat(kinds, names=["networks"]).set_index("metric", append=True).droplevel(1)[columns]
lesson.table("beside_nine_ages", beside.fillna(np.nan))
exact = published.stored("faces_age_bands", "exact_fairness").set_index("takes")
cost = 100 * exact["accuracy lost"]
wider = stored.query("significant and metric != 'accuracy' and change > 0")["metric"].str.upper()
say(
    f"For the stored networks, these gaps widen significantly: {wording.joined(wider)}.",
    f"The stored ensemble was repaired for another goal, exact demographic parity. That cost "
    f"{cost['labels']:.1f} points of accuracy from labels, and {cost['scores']:.1f} from scores.",
)

# %% [markdown]
# ## What we found
#
# Neither paper has a result to set beside these. Each line is checked by the code that prints it.

# %% jupyter={"source_hidden": true}
overall, spd = here.iloc[0], here.iloc[1]
lesson.claim(
    f"Averaging raises accuracy with many classes too, from {overall['member']:.3f} to "
    f"{overall['ensemble']:.3f}.",
    overall["low"] > 0,
)
of_class = base_rates[spd["class"]]
lesson.claim(
    f"It widens the widest SPD significantly, from {spd['member']:.3f} to {spd['ensemble']:.3f}. "
    f"That is the lead of “{spd['advantaged']}” in being given the class “{spd['class']}”. A "
    f"perfect model would have {of_class[spd['advantaged']] - of_class[spd['other']]:.3f}.",
    spd["significant"] and spd["change"] > 0,
)
eods = each_class.query("metric == 'eod'")
say(
    f"The EOD is wider in {(eods['change'] > 0).sum()} of {len(eods)} classes, and has moved "
    f"significantly in {eods['significant'].sum()}. Of {len(gains)} slices, {len(behind)} gain "
    "significantly less accuracy than the rest."
)
hardest = account.groupby("class")["members' rate"].mean().idxmin()
lesson.claim(
    f"Not every class gains. The one that members recognise least, “{hardest}”, is recognised even "
    "less by the ensemble.",
    account.loc[account["class"] == hardest, "gain"].mean() < 0,
)
error, r = board["mean error"], board["correlation between groups"]
lesson.claim(
    "Our account's formula does not carry over as it stands. Its mean error is "
    f"{error['each class alone']:.3f}, where forecasting no change has {error['no change']:.3f}.",
    error["each class alone"] > error["no change"],
)
by_rate, pairs = r["members' rate"], account.groupby(["attribute", "class"]).ngroups
lesson.claim(
    "Its idea does: the group that is ahead in a class gains more. Over our "
    f"{pairs} comparisons of groups, the gain's correlation with the members' rate is "
    f"{by_rate:.2f}, and with the rescaled forecast {r['rescaled']:.2f}. With diversity, it is "
    f"{wording.signed(r['diversity'], 2)}.",
    min(by_rate, r["rescaled"]) > max(0.5, r["diversity"]),
)
overshoot = account["rescaled"].abs().mean() / account["gain"].abs().mean()
lesson.claim(
    f"The rescaled forecast overstates the gains, by a factor of {overshoot:.1f}. Its mean error "
    f"is {error['rescaled']:.3f}.",
    overshoot > 1,
)

# %% jupyter={"source_hidden": true}
before, repaired = after.loc["not repaired"], after.drop("not repaired")
left = wording.joined(f"{x:.3f} {way}" for way, x in repaired["ensemble's gap"].items())
unrepaired = before["ensemble's gap"]
lesson.claim(
    f"Both repairs narrow the ensemble's gap on new rows, from {unrepaired:.3f} to {left}.",
    repaired["ensemble's gap"] < unrepaired,
)
lesson.claim(
    "The ensemble is still ahead of a repaired member, by "
    + wording.joined(f"{wording.points(x)} points {way}" for way, x in repaired["lead"].items())
    + f". Before the repair, it led by {wording.points(before['lead'])}.",
    repaired["low"] > 0,
)
lowest = tprs.loc[hardest].mean()
lesson.claim(
    f"But the repairs give up much of a class. The true positive rate for “{hardest}” falls from "
    f"{lowest['not repaired']:.2f} to {lowest['from labels']:.2f} from labels, and to "
    f"{lowest['from scores']:.2f} from scores, on average over the groups.",
    lowest[ways[1:]] < 0.75 * lowest["not repaired"],
)
say(f"From labels with no constraint, it is {lowest.iloc[-1]:.2f}.")

# %% [markdown]
# Where these hold, the two papers fit together, with one warning. Averaging moves decisions towards
# the classes that are already favoured, and a repair can push the same way. The hardest class then
# loses twice, while accuracy rises and the gap closes.
#
# ### Limits
#
# - **Ages are ordered, and we treat them as names.** To us, calling a 29-year-old 30 is as wrong as
#   calling them 70. The option `costs` lets a rule know better.
# - **Rescaling is a patch.** We did not derive it, as we did the formula for two classes. The
#   points that test it are few, and share people and networks.
# - **Two attributes make few slices.** The search is worth more on data that have five.
# - **A gap that is not significant may be real.** A true positive rate rests on one class's rows,
#   so its interval is wide.
#
# ## Exercises
#
# ### Exercise 1
#
# With two classes, the account says that a true positive rate above $1/K$ rises. Show that with
# four this is too simple. Find four rates, with the first above 1/4, for which the rescaled
# forecast of the first *falls*. Keep $\rho = 0.5$ and ten members.

# %% tags=["solution"]
# Set `answer` to four rates that add up to 1, with the true class's first.
answer = [0.3, 0.6, 0.05, 0.05]


# %%
def falls_from_above_a_quarter(rates: list[float]) -> bool:
    ten = forecast_rate(np.array(rates), rho=0.5, size=10)
    return np.isclose(sum(rates), 1) and rates[0] > max(1 / 4, ten[0] / ten.sum())


hint = "The rates must add up to 1. Does it matter how the wrong decisions are shared out?"
feedback(answer, falls_from_above_a_quarter, hint, shape=(4,), within=(0, 1))

# %% [markdown] tags=["solution"]
# Give most of the mistakes to one rival, which then takes from all the others. $1/K$ is the turning
# point only if the mistakes are spread evenly over the wrong classes.

# %% [markdown]
# ### Exercise 2
#
# Stop the rule from giving up a class. Fit the most accurate rule to `label` and `known` that meets
# the same tolerance, and that leaves no true positive rate of any group below 0.15 on those rows.
# One option does it: see `help(LabelPostProcessor)`. Predict what it will cost in accuracy before
# you look.

# %% tags=["solution"]
# Set `answer` to the fitted rule.
floored = LabelPostProcessor("equal_opportunity", tolerance, min_recall=0.15, as_is=True)
answer = floored.fit(label, **known)
paid = accuracy(peer.confusion(label, **known)) - accuracy(answer.confusion(label, **known))
say(f"On the fitting rows, the floor costs {wording.points(paid)} points of accuracy.")


# %%
def keeps_every_class(fitted: LabelPostProcessor) -> bool:
    confusion = fitted.confusion(label, **known)
    rates = confusion.diagonal(axis1=1, axis2=2) / confusion.sum(axis=2)
    best = LabelPostProcessor("equal_opportunity", tolerance, min_recall=0.15, as_is=True)
    lost = accuracy(best.fit(label, **known).confusion(label, **known)) - accuracy(confusion)
    return rates.min() > 0.149 and np.ptp(rates, axis=0).max() < tolerance + 0.001 and lost < 0.001


hint = "A true positive rate is also called recall. Ask for no more than is needed."
feedback(answer, keeps_every_class, hint)

# %% [markdown] tags=["solution"]
# A floor under each recall does it. Where it costs little, the plain rule gave up a class to save
# that little. A program has no sense of proportion: it does what its objective says.
