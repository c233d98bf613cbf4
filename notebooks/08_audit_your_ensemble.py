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
#   see when a sample is too small to judge, and to decide whether to deploy a rule, and which.
# - **You need** any file that `fairens audit` reads, with two classes or many: each person's true
#   class, protected attributes, and scores or votes. The members must not have been trained on
#   these rows. Without a file, we audit a stored example, ten networks on census data.
# - **Running time** is about 10 seconds. Nothing is trained.

# %% tags=["parameters"]
file = ""  # your predictions
reading = ""  # how to read them, as in "--label outcome --group sex --members 'model_*'"
threshold = None  # a score above this is a positive decision; by default 0.5
criterion = "equalized_odds"  # which rates should be alike in every group
tolerance = 0.05  # the widest gap that you would accept
seed = 0  # of the bootstrap, the simulated people, and the rows that fit a rule

# %%
import warnings

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.base import clone

import fairens
from fairens.api.estimators import rule_input
from fairens.intake.reader import load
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
# In group *a*, two members each miss one truly positive person, but not the same one, so the
# average misses neither. In group *b*, all three miss the same person, and averaging cannot help.
# The true positive rate goes from 4/6 to 1 in *a*, and stays at 1/2 in *b*. So the gap in that
# rate, EOD, should grow from 1/6 to 1/2.

# %%
tiny = fairens.audit(eight, "truth", sensitive_features="group", members="model_*")
show(tiny.summary.set_index("metric")[["member", "ensemble", "change", "low", "high"]])

# %% [markdown]
# It does. But look at `low` and `high`: with eight people, every interval includes zero. An audit
# has to say how sure it is, and "this sample cannot tell" is a proper answer.
#
# ## Who gained from averaging?
#
# The same call audits a whole file. `load` reads it with the flags of `fairens audit`, which also
# name any sampling weights and clusters. The first attribute will get the closest look.

# %%
example = "" if file else "--label over_50k --group sex --group race --members 'model_*'"
loaded = load(file or example_file, f"{example} {reading}")
report = fairens.audit(loaded, threshold=threshold, random_state=seed)

rule_file = lesson.folder / "rule.json"
rule_file.unlink(missing_ok=True)  # an earlier audit's rule must not lie among these results

# %% [markdown]
# Start with the sizes, because a rate is only as good as the rows behind it. A group with under 30
# rows of some class is marked as too small. Compare the `base_rate`s too: where they differ, even
# a perfect model selects one group more often than another.

# %%
sizes = report.groups.set_index(["attribute", "group", "class"])
lesson.table("groups", report.groups, sizes.filter(["rows", "base_rate", "too_small"]))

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
# the share of a group that gets the positive decision, `tpr` (the true positive rate, or recall) is
# that share among people who are truly positive, and `fpr` (the false positive rate) is that share
# among the others. With many classes, each class has its own rates.

# %%
rates = report.rates.pivot_table("ensemble", ["attribute", "group", "class"], "rate", sort=False)
lesson.table("rates", report.rates, rates)

# %% [markdown]
# A test for *adverse impact*, or disparate impact, divides each group's positive rate by that of a
# reference group, by default the most selected. If the positive decision is a welcome one, the
# four-fifths rule asks for a `ratio` of at least 0.8. If there are more than two classes, `reading`
# must name the welcome one, with `--favourable`.

# %%
if len(loaded.classes) == 2 or loaded.favourable is not None:
    impact = report.adverse_impact.set_index(["attribute", "group"])
    lesson.table("adverse_impact", report.adverse_impact, impact[["rate", "ratio", "low", "high"]])

# %% [markdown]
# ## Narrowing a gap
#
# A post-processing *rule* mitigates a gap without retraining, which we call a *repair*. It gives
# each group its own thresholds on the ensemble's score, as notebook 04 did by hand. A rule looks
# better on the rows that it was fitted on than it will in use, so we fit it on half of each group
# and class, and judge it on the other half. This needs the true classes, and an answer from some
# member for every row. Without those, the tables of rules stay empty.

# %%
predictions = report.tasks[0].predictions.with_tuning_rows(seed=seed)
predictions = predictions.take(predictions.split != "fairness")  # a study's rows for notebook 04
is_fitting = np.asarray(predictions.split == "validation")
fitting, held_out = predictions.take(is_fitting), predictions.take(~is_fitting)
is_answered = predictions.ensemble()[0].any(axis=1).all()
attributes = list(predictions.attributes) if predictions.has_labels and is_answered else []

kind = fairens.ScorePostProcessor if predictions.has_scores else fairens.LabelPostProcessor
goal = kind(
    criterion,
    tolerance,
    threshold=predictions.ensemble_threshold,
    pos_label=predictions.classes[1] if len(predictions.classes) == 2 else None,
    favourable=predictions.favourable,
    random_state=seed,
)


# %%
def outputs(rows: fairens.Predictions) -> tuple:
    """The ensemble's scores or votes, and the true classes."""
    truth = pd.Categorical.from_codes(rows.labels, rows.classes)
    return rule_input(goal, rows.ensemble()[0], rows.classes), truth


def groups(rows: fairens.Predictions, attribute: str) -> dict:
    """Each row's group and sampling weight, as keywords."""
    group = rows.attributes[attribute].reset_index(drop=True)
    return {"sensitive_features": group, "sample_weight": rows.weights}


# %%
judged = {}
for name in attributes:
    try:
        rule = clone(goal).fit(*outputs(fitting), **groups(fitting, name))
        judged[name] = rule.explain(*outputs(held_out), **groups(held_out, name))
    except fairens.InputError as error:  # such as a group that lacks a class
        say(str(error), lead=f"No rule by {name}.")

repairs = pd.DataFrame({name: judged[name].summary for name in judged}).T.rename_axis("attribute")
lesson.table("repairs", repairs)

# %% [markdown]
# These figures are of the held-out rows, where a gap may exceed the tolerance. `changed` is the
# share of decisions that differ from the model's, and `randomised` the share that is drawn at
# random.
#
# An average hides who pays. A rule knows nothing that the model did not, so it often narrows a gap
# by serving the better-served group worse, which is called *levelling down*. For the first
# attribute, count the people who `gain` and `lose` the positive decision.

# %%
attribute = predictions.attributes.columns[0]
if attribute in judged:
    lesson.table("people", judged[attribute].people)

# %% [markdown]
# What would another tolerance cost? The *frontier* fits a rule at each one. The two halves also
# differ by sampling noise, so compare each curve with its own star. A very tight tolerance makes a
# rule fit the accidents of its sample, and the held-out gap can then grow.

# %%
if attribute in judged:
    others = (*outputs(held_out), held_out.attributes[attribute].array)
    frontier = fairens.frontier(
        goal,
        *outputs(fitting),
        **groups(fitting, attribute),
        held_out=(*others, {"sample_weight": held_out.weights}),
    )
    lesson.figure("frontier", fairens.plot_frontier(frontier), frontier)

# %% [markdown]
# ## Should you deploy a rule at all?
#
# A rule can always be fitted, but it can do harm. To see that, we need to know the truth, so we
# leave your file for a moment and simulate people. The model is calibrated, and `shift` raises the
# scores of one group. With no shift, the model is fair. We keep to one rate, the true positive
# rate, and to a tolerance of 0.05.

# %%
rng = np.random.default_rng(seed)
LIMIT = 0.05
Rule = fairens.ScorePostProcessor


def simulate(n: int, shift: float) -> pd.DataFrame:
    group = rng.integers(2, size=n)
    score = 1 / (1 + np.exp(0.5 - shift * group - rng.normal(0, 1.5, n)))
    return pd.DataFrame({"group": group, "score": score, "truth": rng.binomial(1, score)})


def fit(rows: pd.DataFrame, limit: float, confidence: float | None = None) -> Rule:
    rule = Rule("equal_opportunity", limit, confidence=confidence, as_is=True)
    with warnings.catch_warnings(action="ignore"):  # we will judge each rule for ourselves
        return rule.fit(rows.score, rows.truth, sensitive_features=rows.group)


# %% [markdown]
# We measure the gap with an interval. `p_positive` is each person's probability of a positive
# decision, under a rule or else under the model alone.


# %%
def p_positive(rows: pd.DataFrame, rule: Rule | None = None) -> pd.Series:
    if rule is None:
        return (rows.score > 0.5).astype(float)
    return pd.Series(
        rule.predict_proba(rows.score, sensitive_features=rows.group)[:, 1], rows.index
    )


def gap(rows: pd.DataFrame, rule: Rule | None = None, level: float = 0.95) -> pd.Series:
    recall = p_positive(rows, rule)[rows.truth == 1].groupby(rows.group)
    value, margin = np.ptp(recall.mean()), norm.ppf(0.5 + level / 2) * np.hypot(*recall.sem())
    return pd.Series({"value": value, "low": value - margin, "high": value + margin})


# %% [markdown]
# Now give a *fair* model a rule, twenty times over, each fitted on 300 people. A large population
# shows each rule's true gap.

# %%
population = simulate(100_000, shift=0)
true_gaps = pd.Series([gap(population, fit(simulate(300, 0), LIMIT)).value for _ in range(20)])
say(
    f"The model's own gap is {gap(population).value:.3f}. Under the rules it averages "
    f"{true_gaps.mean():.3f}, and {(true_gaps > LIMIT).sum()} of the 20 are above the tolerance."
)
lesson.claim("On average, the rules widen the gap.", true_gaps.mean() > gap(population).value)

# %% [markdown]
# Each rule fitted the accidents of its sample, and so made a gap where there was none. A rule can
# also close a gap by giving nearly everybody the same answer. So we will want two things of any
# rule: that it keeps the model's *skill*, the true positive rate less the false positive rate, and
# that it is *worth* something, by being more accurate than one answer for everybody.


# %%
def skill(rows: pd.DataFrame, rule: Rule | None = None) -> float:
    false_positive_rate, true_positive_rate = p_positive(rows, rule).groupby(rows.truth).mean()
    return true_positive_rate - false_positive_rate


def worth(rows: pd.DataFrame, rule: Rule) -> float:
    accuracy = 1 - (p_positive(rows, rule) - rows.truth).abs().mean()
    return accuracy - rows.truth.value_counts(normalize=True).max()


# %% [markdown]
# Here is the policy. It acts only on a gap that is clearly above the tolerance. It then weighs two
# rules: one with a guarantee for new data (notebook 07), and a plain one that aims well inside the
# tolerance, since noise will take up the rest. The plain rule counts only if it is likely to narrow
# the gap. We prefer the guaranteed rule, as long as it has nine tenths of the plain rule's worth.
# We choose on the fitting rows alone, so that the held-out figures do not flatter the winner.


# %%
def policy(rows: pd.DataFrame, fitting: pd.DataFrame) -> str:
    if gap(rows).high <= LIMIT:
        return "no change"
    if gap(rows).low <= LIMIT:
        return "too few rows"
    guaranteed, plain = fit(fitting, LIMIT, confidence=0.95), fit(fitting, LIMIT / 4)
    offers = {}
    if skill(fitting, guaranteed) >= 0.75 * skill(rows):
        offers["holds"] = worth(fitting, guaranteed)
    is_narrower = gap(fitting, plain, level=0.5).high < gap(rows, level=0.5).low
    if is_narrower and skill(fitting, plain) >= 0.75 * skill(rows):
        offers["narrows"] = 0.9 * worth(fitting, plain)
    return max(offers, key=offers.get, default="no useful rule")


# %% [markdown]
# Try it on a fair model and on an unfair one, each with few rows and with many. Beside it is
# `fairens.recommend`, which has the same policy.

# %%
outcomes = []
for shift, n in [(0, 300), (0, 40_000), (1.5, 1_000), (1.5, 40_000)]:
    rows, half = simulate(n, shift), np.arange(n) < n / 2
    wanted = Rule("equal_opportunity", LIMIT)
    advice = fairens.recommend(
        wanted, rows.score, rows.truth, sensitive_features=rows.group, fit_rows=half
    )
    outcomes.append((shift, n, policy(rows, rows[half]), advice.outcome))

outcomes = pd.DataFrame(outcomes, columns=["shift", "rows", "by_hand", "recommend"])
show(outcomes)
lesson.claim("The two agree.", outcomes["by_hand"] == outcomes["recommend"])

# %% [markdown]
# The package's version also takes any criterion, many groups and classes, weights and clusters. It
# prefers a deterministic rule that is as good, settles for half the gap when closing it costs too
# much, and withdraws a rule that fails on the held-out rows. Here is what it says about the
# ensemble. `gap` is the model's on all the rows, `after` is that of the recommended decisions on
# the held-out rows, and `rows_needed` is about how many more would allow a firmer answer.

# %%
advised, records = {}, {}
for name in attributes:
    known = groups(predictions, name) | {"clusters": predictions.clusters, "fit_rows": is_fitting}
    advice = advised[name] = fairens.recommend(goal, *outputs(predictions), **known)
    records[name] = {
        "outcome": advice.outcome,
        **dict(zip(["gap", "low", "high"], advice.gap, strict=True)),
        "after": advice.after.value if advice.after else np.nan,
        "rows_needed": advice.rows_needed,
    }
    say(advice.reason)

lesson.table("recommendations", pd.DataFrame(records.values(), pd.Index(records, name="attribute")))

# %% [markdown]
# ## Saving the rule, and checking it
#
# The recommended rule is saved as a small JSON file, for `fairens.load_rule` or the command
# `fairens apply`. If no change is recommended, it holds the model's own decisions. Once it is in
# use, `fairens.check` tests each new batch, and raises an alarm if the constraint is missed by more
# than noise. The held-out rows stand in for the first batch.

# %%
if attribute in advised and advised[attribute].rule is not None:
    advised[attribute].rule.save(rule_file)
    batch = groups(held_out, attribute) | {"clusters": held_out.clusters}
    say(*fairens.check(fairens.load_rule(rule_file), *outputs(held_out), **batch).words)

# %% [markdown]
# ## What we found in the example
#
# Averaging made the example's model more accurate, but this one ensemble cannot show that it moved
# any gap. That is no clean bill of health: the gaps were there in the members, and they remain. A
# rule narrows the gap between the sexes at little cost in accuracy. By race, the rows are too few
# to show that a rule is needed, so the model is better left as it is, and watched.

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
    lesson.claim("A rule by sex is recommended.", advised["sex"].outcome in ("holds", "narrows"))
    lesson.claim("By race, the rows are too few.", advised["race"].outcome == "too few rows")

# %% [markdown]
# An audit has limits. If the labels are biased, so is a model that matches them, whatever its
# gaps. A gap does not show its cause. A rule serves one attribute and one criterion, and can widen
# other gaps. Whether it is lawful or right to use a protected attribute in a decision is not a
# statistical question. Notebook 09 adds costs, budgets and rules that do without the attribute.
#
# For a report to hand on, this command takes the same steps, and writes them up as one page.
#
# ```sh
# fairens audit scores.csv --label outcome --group sex --members 'model_*' --out report/
# ```
