# %% [markdown] tags=["not-in-report"]
# # 8. Did averaging favour one group in your ensemble?
#
# You have trained several models, averaged them, and gained some accuracy. Who received it? Is
# the difference between groups more than noise, and what should you deploy?
#
# This notebook asks those questions of any file of predictions. It is also the source of the
# report that this command writes:
#
# ```sh
# fairens audit scores.csv --label outcome --group sex --members 'model_*' --out report/
# ```
#
# - **You will learn** to put your own predictions through the measures of notebooks 01 and 02, to
#   see when a group is too small to judge, and to fit, judge and save a repair.
# - **You need** a table with a row for each person: the true class, the protected attributes, and
#   each member's score. The members must not have been trained on these rows. Without a file, we
#   audit a stored example, an ensemble of ten networks on census data.
# - **Running time** is about 15 seconds. Nothing is trained.

# %% jupyter={"source_hidden": true} tags=["more-parameters"]
confidence = None  # such as 0.95: how sure to be that the tolerance holds on new data
loss = "unweighted"  # what the repair maximises; this is accuracy
costs = None  # what each error costs, as in "fn=9" or "cat:dog=9,dog:cat=2"
budget = None  # the largest share of people that the repair may decide positive
min_ratio = None  # of the lowest group's rate to the highest's, in place of the tolerance
min_recall = None  # the least true positive rate that any group may have
no_harm = False  # whether no group's true positive rate may fall
blind = False  # whether the repair must decide without a person's group
chance = True  # whether the repair may draw lots; if so, a rule without chance is saved too
shrink = False  # whether the repair trusts the scores more than a small group's few labels
reference = None  # the group that adverse impact is measured against, as in "race=white"
combine = ""  # how members become an ensemble: mean, logit or vote
resamples = 1000  # of the bootstrap
seed = 0  # of the bootstrap, and of the split into rows that fit and judge the repair
figure_width = None  # in inches, such as 3.25 for one column of a journal

# %% tags=["parameters"]
profile = "quick"  # makes no difference here, since nothing is trained
file = ""  # your predictions
reading = ""  # how to read them, as in "--label outcome --group sex --members 'model_*'"
threshold = None  # a score above this is a positive decision; by default 0.5
criterion = "equalized_odds"  # which rates should be alike in every group
tolerance = 0.05  # the widest gap that you would accept

# %%
from dataclasses import replace

import pandas as pd

import fairens
from fairens.command.report import layout
from fairens.command.report.facts import Reading, examine
from fairens.lesson import example_file, say, show, start, style, wording
from fairens.plots import benefits, calibration, diversity, thresholds

lesson = start(globals(), "audit")

# %% [markdown] tags=["not-in-report"]
# ## An audit by eye
#
# Take eight people, four in each group, and three members. A score above 0.5 means *yes*.

# %% tags=["not-in-report"]
eight = pd.DataFrame({"group": list("aaaabbbb"), "truth": [1, 1, 0, 0] * 2})
eight["model_0"] = [0.4, 0.9, 0.1, 0.2, 0.9, 0.3, 0.1, 0.2]
eight["model_1"] = [0.8, 0.4, 0.2, 0.1, 0.8, 0.2, 0.2, 0.1]
eight["model_2"] = [0.9, 0.8, 0.3, 0.3, 0.7, 0.4, 0.3, 0.3]
show(eight.assign(ensemble=eight.filter(like="model").mean(axis=1)))

# %% [markdown] tags=["not-in-report"]
# In group *a*, two members each miss one true case, but not the same one, so the average misses
# neither. In group *b*, all three miss the same person, and averaging cannot help. The share of
# true cases recognised goes from 4/6 to 1 in *a*, and stays at 1/2 in *b*. So that gap, EOD,
# should grow from 1/6 to 1/2.

# %% tags=["not-in-report"]
tiny = fairens.audit(eight, "truth", sensitive_features="group", members="model_*")
show(tiny.summary.set_index("metric")[["member", "ensemble", "change", "low", "high"]])

# %% [markdown] tags=["not-in-report"]
# It does. But look at `low` and `high`: with eight people, every interval includes zero. An audit
# has to say how sure it is, and "this sample cannot tell" is a proper answer.
#
# ## Your file
#
# `reading` takes the flags of `fairens audit`, which docs/own-predictions.md explains, or a
# dictionary of the same options. Weights, clusters and the favourable class go there too.

# %% tags=["not-in-report"]
example = "--label over_50k --favourable yes --group sex --group race --members 'model_*' --key id"
asked = reading if file else reading or example
options = Reading(**asked) if isinstance(asked, dict) else Reading.from_flags(asked)
options = options if threshold is None else replace(options, threshold=threshold)
options = replace(options, combine=combine or options.combine)

# %% [markdown] tags=["not-in-report"]
# One call gathers every fact that the report states. It reads the file, and makes the audit that we
# made of the eight people. Then half of the rows fit a rule for each attribute, and the other half
# judge it. Notebook 04 builds such a rule by hand, and notebook 09 adds costs, budgets and
# blindness.
#
# Each figure that gets a verdict is a row of the table below, with its rate, its rows and its unit.
# The verdict compares `low` and `high` with the `limit`, and looks at nothing else.

# %% tags=["not-in-report"]
chosen = dict(criterion=criterion, tolerance=tolerance, confidence=confidence, loss=loss)
chosen |= dict(costs=costs, budget=budget, min_ratio=min_ratio, min_recall=min_recall)
chosen |= dict(no_harm=no_harm, blind=blind, chance=chance, shrink=shrink)
chosen |= dict(reference=reference, resamples=resamples, seed=seed)
facts = examine(file or example_file, options, **chosen)
facts.save(lesson.folder, tex=lesson.wants("tex"))

report, tasks, predictions = facts.report, facts.tasks, facts.contents.predictions
is_ensemble = predictions.n_members > 1
show(facts.verdicts.dropna().drop(columns=["test_set", "target"]))

# %% [markdown] tags=["not-in-report"]
# ## The report
#
# Everything from here on becomes the report's page, without the code. A cell tagged
# `not-in-report` is left out. The page opens with what a person must know before signing it.


# %% tags=["verdict"]
def tell(passage: str, *about: object) -> None:
    for lead, text in facts.passage(passage, *about):
        say(text, lead=lead)


tell("verdict")

# %% tags=["doubts"]
tell("doubt")

# %%
tell("audited")

# %% [markdown]
# ## The other findings

# %%
tell("detail")

# %% [markdown]
# ## Adverse impact
#
# The *ratio* is a group's selection rate over that of the *reference* group, on all the tested rows
# and before any repair. For a welcome class, the four-fifths rule asks for at least 0.8. Each
# interval is an ordinary 95% one, for its ratio alone.

# %%
tell("selection")
if "adverse_impact" in report.available:
    for task in tasks.values():
        show(layout.impact(report, task))

# %% [markdown]
# ## How each group is treated
#
# The *positive rate* is the share of a group that is predicted to have a class. The *true positive
# rate* is the share of true cases found, and the *false positive rate* that of false alarms among
# the rest. A *gap* is the distance between two groups' dots. This part is of all the tested rows.

# %%
shown = layout.drawn(report, report.rates)  # the ten largest groups of each attribute
rate_names = report.tasks[0].rate_names
heights = [0.22 * wording.rows_of(shown, task)["group"].nunique() for task in tasks.values()]
size, shared = (1.85, 0.6 + sum(heights) / len(tasks)), dict(sharex=True, sharey="row")
figure, axes = style.panels(len(tasks), len(rate_names), size, height_ratios=heights, **shared)
for row, (name, task) in zip(axes, tasks.items(), strict=True):
    for ax, widest in zip(
        row, wording.rows_of(report.widest, task).to_dict("records"), strict=True
    ):
        dots = wording.rows_of(shown, task)
        dots = dots[(dots["rate"] == widest["rate"]) & (dots["class"] == widest["class"])]
        places = range(len(dots), 0, -1)
        ax.hlines(places, dots["ensemble_low"], dots["ensemble_high"], color=style.ENSEMBLE)
        ax.plot(dots["ensemble"], places, "o", color=style.ENSEMBLE)
        ax.set_yticks(places, dots["group"].map(style.legend_label))
        title = f"{style.NAMES[widest['rate']]}\nfor “{style.legend_label(widest['class'])}”"
        ax.set(title=title, ylim=(0.4, len(dots) + 0.6))
        ax.xaxis.set_major_formatter("{x:.0%}")
    style.name_row(row[0], name)
note = "Lines: simultaneous 95% intervals. At most ten groups, and the class with the widest gap."
lesson.figure("rates", style.finish(figure, note), report.rates)

# %% [markdown]
# A rate is only as good as the rows behind it, so each attribute's tables start with the sizes.
# Where the true classes' shares differ between groups, even a perfect model has a gap in its
# positive rates. In brackets are simultaneous 95% intervals, which hold for all groups at once.
#
# *Precision* is the share of positive predictions that come true. *AUROC* says how well the scores
# rank the rows, from 0.5 for a guess to 1.

# %%
for name, task in tasks.items():
    say(lead=name)
    show(layout.sizes(report, task))
    show(layout.rates(report, task))
    if predictions.has_labels:
        show(layout.further(report, task))

# %% [markdown]
# ## The standard gaps
#
# SPD is the gap in the positive rate, and EOD in the true positive rate. AOD averages the sizes of
# the gaps in the true and false positive rates, so it has no direction. A gap of 0.05 is five
# percentage points. These are of all the tested rows, before any repair.
#
# With more than two groups or classes, we name the widest pair. An interval at the top allows for
# another pair being wider in truth. These are of the named pair's gap, so they may be narrower, and
# go below zero if its order is in doubt.

# %%
if is_ensemble:
    say(
        "An ensemble combines several models, its members. That usually raises accuracy, but one "
        "group can gain more than another. So we compare the ensemble with its average member, on "
        "the gaps that are widest for that member."
    )

# %% tags=["points"]
for name, task in tasks.items():
    headline, details = wording.verdict(report, task)
    say(lead=name)
    say(headline, *details)

# %%
if is_ensemble:
    lesson.figure("summary", benefits.changes(report.summary), report.summary)
    say(
        "The intervals allow for the luck of the rows, and of the training if there are several "
        "runs. A change that could be noise is not thereby zero: its interval shows how large it "
        "might be. Test many gaps and one may pass by luck, so we raise the bar to match their "
        "number, which is called Holm's correction."
    )

# %%
if "threshold_curves" in report.available:
    say(lead="The gaps at other thresholds")
    say(
        "A gap belongs to a threshold, so a small gap at one cut says little about another. These "
        "curves are of all the tested rows, and stop short of the ends, where everybody would get "
        "the same prediction. The pair of groups is picked afresh at each threshold, so who is "
        "ahead can change along a curve."
    )
    figure = thresholds.gaps(report.threshold_curves)
    lesson.figure("threshold_curves", figure, report.threshold_curves)

# %%
if is_ensemble:
    say(lead="The members, one by one")
    say(
        "A member that disagrees with the ensemble far more often than the others may be broken, "
        "or no member at all. Those that disagree most come first, and members.csv has them all."
    )
    for task in tasks.values():
        show(layout.members(report, task))

# %%
if is_ensemble and predictions.has_labels:
    say(lead="Gaps against ensemble size")
    say(
        "Each point averages random subsets of the members. A curve that climbs away from the "
        "dashed line is a gap that averaging widens in this sample; the intervals above say "
        "whether that is more than noise. Mind the scales: each panel has its own."
    )
    lesson.figure("curves", benefits.growth(report.curves), report.curves)
    say("A gap moves when one group's rates move more than another's. Here is who moved.")
    figure = benefits.rates(layout.drawn(report, report.rate_curves))
    lesson.figure("rate_curves", figure, report.rate_curves)

# %%
if is_ensemble:
    say(lead="What more members would do: a model, not a measurement")
    say(
        "Our model says that averaging pushes each rate away from one half, by an amount that the "
        "members' disagreement sets. It can fail. With four members or more it gets a trial: from "
        "half of them, it forecasts how averaging the other half changes each gap."
    )
    for task in tasks.values():
        show(layout.forecast(report, task))

# %% [markdown]
# ## The scores themselves

# %%
if report.has_scores:
    errors = report.calibration.groupby("model")["ece"].mean()
    curves = report.reliability.query("@is_ensemble or model == 'member'")
    say(
        "A model is calibrated if, of the cases that it scores 0.8, eight in ten come true. Over "
        f"all the tested rows, the average distance from that ideal is {errors['ensemble']:.3f}"
        + (f" for the ensemble, and {errors['member']:.3f} for a member." if is_ensemble else "."),
        "Scores that few rows get can be much further out, as the curve would show.",
    )
    lesson.figure("reliability", calibration.reliability(curves), report.reliability)
else:
    say(
        "This part is left out. It needs true labels, and probabilities from 0 to 1 in place of "
        "hard votes or points."
    )

# %%
if report.has_scores and is_ensemble:
    say(
        "Averaging can only help where the members differ. Diversity measures by how much: it is "
        "the ensemble's log-likelihood of the true class, minus the average member's. Bars that "
        "differ within a class mark where averaging can treat groups differently. They do not say "
        "which group gains."
    )
    figure = diversity.by_group(layout.drawn(report, report.diversity))
    lesson.figure("diversity", figure, report.diversity)

# %% [markdown]
# ## The repair
#
# A *rule* can narrow a gap without retraining. It takes the model's output and, unless it is
# *blind*, each row's group, and makes the best decisions that keep its promise. Some may be
# left to chance. Read on for who pays. A rule knows nothing that the model did not, so it often
# narrows a gap by serving the better-served group worse. This is called *levelling down*.

# %%
tell("fitting")

# %%
for attribute, found in facts.repairs.items():
    tell("rules", found)
    say(lead=f"The choices by {attribute}, on the held-out rows")
    show(layout.choices(found))
    tell("results", found)
    show(layout.effects(found, attribute))
    figure = fairens.plot_frontier(found.frontier)
    figure.axes[0].set_title(f"{figure.axes[0].get_title()}, by {style.legend_label(attribute)}")
    lesson.figure(f"frontier_{found.name}", figure, found.frontier)

# %% tags=["not-in-report"]
if facts.repairs:
    held_out = pd.DataFrame(found.judged.summary for found in facts.repairs.values())
    held_out.insert(0, "attribute", list(facts.repairs))
    swept = dict(headline=["gap_after", "accuracy_after"], by=["attribute"])  # what a sweep draws
    lesson.table("repairs", held_out, wording.for_paper(held_out), **swept)

# %%
if facts.repairs:
    say(
        "The figures show what other tolerances would cost, and count every group. On their axes, "
        "a gap of 0.05 is five points. The two sets of rows also differ by chance, so compare each "
        "curve with its own star. A very tight tolerance makes the rule fit the accidents of its "
        "sample, so the held-out gap can grow.",
        "To use a rule on new rows, with a column id that identifies each row, run: "
        "fairens apply RULE.json new_scores.csv --key id --out decisions.csv",
    )

# %% [markdown]
# ## What this audit cannot say
#
# - If the labels are biased, so is a model that matches them, whatever its gaps.
# - A gap does not show its cause, and no gap shows that a system is fair to each person.
# - Each rule repairs one attribute by one criterion, and can widen other gaps. Where the groups'
#   true shares differ, no useful model can meet every criterion at once.
# - A rule uses the protected attribute or a proxy for it, and sometimes chance, in a decision.
#   Whether that is lawful or right in your setting is not a statistical question.
#
# The methods come from *The Disparate Benefits of Deep Ensembles* (Schweighofer, Arnaiz-Rodriguez,
# Hochreiter and Oliver) and *Blackbox Postprocessing for Multiclass Fairness* (Putzel and Lee).
#
# ## How this report was made

# %%
say(f"{facts.path.name}, with the SHA-256 checksum {facts.checksum}", lead="Input:")
for role, names in facts.contents.taken.items():
    say(", ".join(names), lead=f"Read as the {role.replace('_', ' ')}:")
say(options.flags(), lead="Reading:")
settings = [f"{name} = {value}" for name, value in chosen.items() if value is not None]
say(", ".join(settings), lead="Settings:")
say(f"fairens {fairens.__version__}", lead="Version:")

# %% [markdown] tags=["not-in-report"]
# ## What we found in the example
#
# Averaging made the example's model more accurate, but this one ensemble cannot show that it moved
# any gap. That is no clean bill of health: the gaps were there in the members, and they remain. A
# rule narrows them at little cost on this split, though the split is too small to be sure of it.
# With the default parameters, these conclusions are checked.

# %% tags=["not-in-report"]
if lesson.defaults and not (file or reading):
    is_gap, clear = report.summary["metric"] != "accuracy", report.summary["significant"]
    lesson.claim("Accuracy rose by more than noise.", (report.summary["low"][~is_gap] > 0).all())
    lesson.claim("No gap changed by more than noise.", not clear[is_gap].any())
    lesson.claim(
        "On held-out rows, each rule narrows its gap for under half a point of accuracy.",
        held_out.eval("gap_after < gap_before and accuracy_before - accuracy_after < 0.005").all(),
    )
