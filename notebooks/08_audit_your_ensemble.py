# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 8. Did averaging favour one group in your ensemble?
#
# You have trained several models, averaged them, and gained some accuracy. Who received it? Is
# the difference between groups more than noise, and what should you deploy?
#
# - **You will learn** to put your own predictions through the measures of notebooks 01 and 02, to
#   see when a sample is too small to judge, and to fit, judge, save and check a repair.
# - **You need** a CSV file with a row for each person: the true class (0 or 1, or no or yes), the
#   protected attributes, and each member's score. The members must not have been trained on these
#   rows. Without a file, we audit a stored example, an ensemble of ten networks on census data.
# - **Running time** is about 10 seconds. Nothing is trained.

# %% tags=["parameters"]
file = ""  # your predictions, as CSV
label = "over_50k"  # the column of true classes
attributes = ["sex", "race"]  # the columns of protected attributes; the first gets a close look
members = "model_*"  # the columns of the members' scores
threshold = None  # a score above this is a positive decision; by default 0.5
criterion = "equalized_odds"  # which rates should be alike in every group
tolerance = 0.05  # the widest gap that you would accept
seed = 0  # of the bootstrap, and of the split into rows that fit and judge the repair

# %%
import pandas as pd

import fairens
from fairens.lesson import example_file, say, show, start, wording
from fairens.plots import benefits

lesson = start("audit")

# %% [markdown]
# ## An audit by eye
#
# Take eight people, four in each group, and three members. A score above 0.5 means *yes*.

# %%
eight = pd.DataFrame({"group": list("aaaabbbb"), "truth": [1, 1, 0, 0] * 2})
eight["model_0"] = [0.4, 0.9, 0.1, 0.2, 0.9, 0.3, 0.1, 0.2]
eight["model_1"] = [0.8, 0.4, 0.2, 0.1, 0.8, 0.2, 0.2, 0.1]
eight["model_2"] = [0.9, 0.8, 0.3, 0.3, 0.7, 0.4, 0.3, 0.3]
show(eight.assign(ensemble=eight.filter(like="model").mean(axis=1)))

# %% [markdown]
# In group *a*, two members each miss one true case, but not the same one, so the average misses
# neither. In group *b*, all three miss the same person, and averaging cannot help. The true
# positive rate goes from 4/6 to 1 in *a*, and stays at 1/2 in *b*. So the gap in that rate, EOD,
# should grow from 1/6 to 1/2.

# %%
tiny = fairens.audit(eight, "truth", sensitive_features="group", members="model_*")
show(tiny.summary.set_index("metric")[["member", "ensemble", "change", "low", "high"]])

# %% [markdown]
# It does. But look at `low` and `high`: with eight people, every interval includes zero. An audit
# has to say how sure it is, and "this sample cannot tell" is a proper answer.
#
# ## Who gained from averaging?
#
# The same call audits a whole file. It also takes sampling weights, clusters and more than two
# classes: see `help(fairens.audit)`.

# %%
table = pd.read_csv(file or example_file, keep_default_na=False)
report = fairens.audit(
    table,
    label,
    sensitive_features=attributes,
    members=members,
    threshold=threshold,
    random_state=seed,
)

rule_file = lesson.folder / "rule.json"
rule_file.unlink(missing_ok=True)  # an earlier audit's rule must not lie among these results

# %% [markdown]
# Start with the sizes, because a rate is only as good as the rows behind it. A group with under 30
# rows of some class is marked as too small. Compare the `base_rate`s too: where they differ, even
# a perfect model selects one group more often than another.

# %%
sizes = report.groups.set_index(["attribute", "group", "class"])
lesson.table("groups", report.groups, sizes[["rows", "base_rate", "too_small"]])

# %% [markdown]
# Next, what averaging changed. Each dot is the ensemble less its average member. If a line crosses
# zero, this sample cannot tell which way that measure moved.

# %%
lesson.figure("summary", benefits.changes(report.summary), report.summary)

# %%
for heading, task in wording.named_tasks(report).items():
    headline, details = wording.verdict(report, task)
    say(headline, *details, lead=f"{heading}.")

# %% [markdown]
# ## How is each group treated?
#
# A gap that averaging leaves alone can still be wide. Here are the ensemble's own rates: `pr` is
# the share of a group that gets the positive decision, `tpr` is that share among the true cases,
# and `fpr` is that share among the others.

# %%
rates = report.rates.pivot_table("ensemble", ["attribute", "group"], "rate", sort=False)
lesson.table("rates", report.rates, rates)

# %% [markdown]
# A test for *adverse impact*, or disparate impact, divides each group's positive rate by that of a
# reference group, by default the most selected. If the positive decision is a welcome one, the
# four-fifths rule asks for a `ratio` of at least 0.8.

# %%
impact = report.adverse_impact.set_index(["attribute", "group"])
lesson.table("adverse_impact", report.adverse_impact, impact[["rate", "ratio", "low", "high"]])

# %% [markdown]
# ## Narrowing a gap
#
# A post-processing *rule* repairs a gap without retraining. It gives each group its own thresholds
# on the ensemble's score, as notebook 04 did by hand. A rule looks better on the rows that it was
# fitted on than it will in use, so we fit it on half of each group and class, and judge it on the
# other half.

# %%
predictions = report.tasks[0].predictions.with_tuning_rows(seed=seed)
fitting, held_out = predictions.only("validation"), predictions.only("test")


def scores(rows: fairens.Predictions) -> pd.Series:
    """The ensemble's score for the positive class."""
    return pd.Series(rows.ensemble()[0, :, 1], rows.attributes.index)


def truth(rows: fairens.Predictions) -> pd.Series:
    """Each row's true class, by its name in the file."""
    return pd.Series([rows.classes[code] for code in rows.labels], rows.attributes.index)


# %%
rules, judged = {}, {}
for name in predictions.attributes:
    rule = fairens.ScorePostProcessor(
        criterion, tolerance, threshold=predictions.ensemble_threshold, random_state=seed
    )
    rule.fit(scores(fitting), truth(fitting), sensitive_features=fitting.attributes[name])
    groups = held_out.attributes[name]
    rules[name] = rule
    judged[name] = rule.explain(scores(held_out), truth(held_out), sensitive_features=groups)

repairs = pd.DataFrame({name: judged[name].summary for name in rules}).T.rename_axis("attribute")
lesson.table("repairs", repairs)

# %% [markdown]
# These figures are of the held-out rows, where a gap may exceed the tolerance. `changed` is the
# share of decisions that differ from the model's, and `randomised` the share that is left to
# chance.
#
# An average hides who pays. A rule knows nothing that the model did not, so it often narrows a gap
# by serving the better-served group worse, which is called *levelling down*. For the first
# attribute, count the people who `gain` and `lose` the positive decision.

# %%
attribute = predictions.attributes.columns[0]
lesson.table("people", judged[attribute].people)

# %% [markdown]
# What would another tolerance cost? The *frontier* fits a rule at each one. The two halves also
# differ by chance, so compare each curve with its own star. A very tight tolerance makes a rule
# fit the accidents of its sample, and the held-out gap can then grow.

# %%
frontier = fairens.frontier(
    rules[attribute],
    scores(fitting),
    truth(fitting),
    sensitive_features=fitting.attributes[attribute],
    held_out=(scores(held_out), truth(held_out), held_out.attributes[attribute]),
)
lesson.figure("frontier", fairens.plot_frontier(frontier), frontier)

# %% [markdown]
# ## Saving the rule, and checking it
#
# A rule is saved as a small JSON file, for `fairens.load_rule` or the command `fairens apply`.
# Once it is in use, `fairens.check` tests each new batch, and raises an alarm if the constraint is
# broken by more than noise. The held-out rows stand in for the first batch.

# %%
rules[attribute].save(rule_file)
deployed = fairens.load_rule(rule_file)
groups = held_out.attributes[attribute]
check = fairens.check(deployed, scores(held_out), truth(held_out), sensitive_features=groups)
say(*check.words)

# %% [markdown]
# ## What we found in the example
#
# Averaging made the example's model more accurate, but this one ensemble cannot show that it moved
# any gap. That is no clean bill of health: the gaps were there in the members, and they remain. A
# rule narrows the gap between the sexes at little cost in accuracy.

# %%
if not file:
    accuracy = report.summary.query("metric == 'accuracy'")
    gaps = report.summary.query("metric != 'accuracy'")
    lesson.claim("Accuracy rose by more than noise.", accuracy["low"] > 0)
    lesson.claim("No gap changed by more than noise.", ~gaps["significant"])
    lesson.claim("Every gap of the ensemble is more than noise.", gaps["ensemble_low"] > 0)
    first = repairs.loc[attribute]
    lesson.claim(
        f"On held-out rows, the rule by {attribute} narrows its gap for under half a point of "
        "accuracy.",
        first.gap_after < first.gap_before and first.accuracy_before - first.accuracy_after < 0.005,
    )

# %% [markdown]
# An audit has limits. If the labels are biased, so is a model that matches them, whatever its
# gaps. A gap does not show its cause. A rule serves one attribute and one criterion, and can widen
# other gaps. Whether it is lawful or right to use a protected attribute in a decision is not a
# statistical question. Notebook 09 adds costs, budgets and rules that do without the attribute.
#
# For a report to hand on, this command takes the same steps, and writes them up as one page. It
# reads many other layouts and formats too, which docs/own-predictions.md lists.
#
# ```sh
# fairens audit scores.csv --label outcome --group sex --members 'model_*' --out report/
# ```
