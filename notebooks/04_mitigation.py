# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 4. Can we keep the gain and close the gap?
#
# We have an ensemble that is more accurate than its members, and that treats groups differently.
# Training it again would be costly. **Can we repair its decisions afterwards, and what does that
# cost?** A *repair* is what the field calls mitigation by post-processing: the model stays as it
# is, and only its decisions change.
#
# The ensembles paper (Schweighofer and others, ICML 2025) tries two ways: give each group
# its own threshold, or give each member its own weight. We try both, following Section 7 and
# Appendices F.4 and F.5 of its first arXiv version. Notebook 04b tries a third: to make
# the members fair before they are averaged.
#
# - **You will learn** how post-processing works, what it costs, and what calibration has to do
#   with it.
# - **You need** notebook 01.
# - **Running time** is about half a minute, once the members of notebook 01 are trained.

# %% tags=["parameters"]
profile = "quick"  # smoke, quick, faces or paper
tolerance = 0.05  # the widest gap that a repair may leave
seed = 0  # another number trains other members
runs = None  # how many ensembles to train, in place of the usual number
members = None  # how many networks in each
study = ""  # another study by name, such as "adult", or a file of your own predictions
reading = ""  # how to read a table of them: "--label outcome --group sex --members 'model_*'"
options = {}  # a part of a larger study, such as {"targets": "age"}: see docs/training.md

# %%
from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import fairens
from fairens import ScorePostProcessor
from fairens.datasets import published
from fairens.experiments import mitigation, weighting
from fairens.lesson import (
    Task,
    accuracy,
    calibration_tables,
    decision_metric,
    explore,
    feedback,
    findings,
    rate_table,
    say,
    show,
    start,
    style,
    temperature_scaled,
    wording,
)
from fairens.plots import calibration as calibration_plots
from fairens.plots import mitigation as plots

lesson = start(
    "eigenfaces", profile, seed=seed, runs=runs, members=members,
    study=study, reading=reading, options=options,
)  # fmt: skip

# %% [markdown]
# ## Eight people, two thresholds
#
# Here are eight made-up applicants. The model ranks each region perfectly, but its scores run low
# in the south.

# %%
people = pd.DataFrame({"region": ["north"] * 4 + ["south"] * 4, "qualified": [1, 1, 0, 0] * 2})
people["score"] = [0.9, 0.7, 0.4, 0.2, 0.6, 0.4, 0.3, 0.1]
people["one threshold"] = people["score"] > 0.5
people["two thresholds"] = people["score"] > people["region"].map({"north": 0.5, "south": 0.35})
show(people)

# %% [markdown]
# One threshold of 0.5 misses a qualified southerner, so the EOD is 1/2. Lowering the south's
# threshold to 0.35 closes the gap, and here it happens to raise accuracy too. This is the idea of
# Hardt, Price and Srebro's *post-processing*: leave the model alone, and change only the *rule*
# that turns its scores into decisions.
#
# ## The study
#
# We repair the ensembles of notebook 01, as you last saved it. Its members are in the cache if you
# have run it. To repair other predictions, set `study` above: notebook 01b shows how.
#
# Every repair below is fitted on *validation* rows, which the networks did not train on, and
# judged on the test rows. `ready` sets such rows aside if there are none, and says so if it must
# simplify anything, since a threshold needs two classes. We do each thing by hand on the first
# target and attribute, and then let the package repeat it for all.

# %%
lesson.describe()
predictions = [mitigation.ready(target, seed) for target in lesson.predictions]
first = predictions[0]
attribute = first.attributes.columns[0]
validation, test = (Task(first.only(s), attribute) for s in ("validation", first.test_sets[0]))
fit_scores, test_scores = (task.predictions.ensemble()[0, :, 1] for task in (validation, test))

# %% [markdown]
# ## A threshold for each group
#
# Try the repair by hand. In JupyterLab, the sliders set the thresholds of two groups in the
# first run's ensemble. Can you bring the positive rates together? And the true positive rates
# and the false positive rates, both at once? (If the sliders are missing, as they can be after you
# reload the page, run their cell again.)

# %%
ahead = validation.group_names[validation.contrasts["spd"].advantaged]
is_ahead = test.predictions.attributes[attribute] == ahead


def with_thresholds(group_ahead: float, the_rest: float) -> Figure:
    counts = test.confusion((test_scores > np.where(is_ahead, group_ahead, the_rest)).astype(int))
    title = f"Threshold {group_ahead:.2f} for {ahead}, and {the_rest:.2f} for the rest"
    return plots.rate_gaps(rate_table(counts, test.group_names, first.classes), title)


slider = (0.0, 1.0, 0.01, first.ensemble_threshold)
explore(with_thresholds, group_ahead=slider, the_rest=slider)

# %% [markdown]
# The grey line between the markers is the gap in that rate. With one threshold for each group,
# closing one gap generally leaves the others open.
#
# Let us settle for one gap, the SPD, and search for its best thresholds. Round the validation
# scores up to hundredths, which sorts each group into 101 *cells*. Then count $n_{a,y,j}$, the
# people of group $a$ and true class $y$ in cell $j$. A threshold refuses every cell up to its own,
# so running totals give its accuracy and its positive rate.

# %%
cell = np.ceil(100 * fit_scores).astype(int)
n = np.zeros((len(validation.group_names), 2, 101))
np.add.at(n, (validation.groups, validation.predictions.labels, cell), validation.weights)
refused = n.cumsum(axis=2)  # by group, true class and threshold
correct = refused[:, 0] + refused[:, 1, -1:] - refused[:, 1]
positive_rate = 1 - refused.sum(axis=1) / n.sum(axis=(1, 2))[:, None]

# %% [markdown]
# The *tolerance* is the widest gap that we will accept: 0.05, unless you changed it. So all the
# groups' positive rates must lie in one band of that width. Within a band, each group can take its
# most accurate threshold. We try every band.

# %%
best, most_correct = None, -np.inf
for low in positive_rate.flat:
    is_in_band = (low <= positive_rate) & (positive_rate <= low + tolerance)
    allowed = np.where(is_in_band, correct, -np.inf)  # by group and threshold
    if allowed.max(axis=1).sum() > most_correct:
        best, most_correct = allowed, allowed.max(axis=1).sum()
by_thresholds = most_correct / n.sum()
show(pd.DataFrame({"threshold": best.argmax(axis=1) / 100}, validation.group_names))

# %% [markdown]
# ## Hardt's program
#
# A threshold seldom lands exactly on the *tolerance*, the widest gap that we allow. For equalized
# odds, which has two rates to match, there may be no useful thresholds at all. Hardt, Price and
# Srebro's remedy is a *randomized* rule. Give cell $j$ of group $a$, which is a range of
# scores, a probability $P_{a,j}$ of a positive decision. With $n_{a,y,j}$ people of class $y$ in
# it,
#
# $$\text{PR}_a = \frac{\sum_{y,j} n_{a,y,j}\, P_{a,j}}{\sum_{y,j} n_{a,y,j}}, \qquad
#   \text{correct} = \sum_{a,j} n_{a,1,j}\, P_{a,j} + n_{a,0,j}\, (1 - P_{a,j}).$$
#
# Both are weighted sums of the unknowns, as are TPR and FPR. So to maximise accuracy while the gap
# stays within the tolerance is a *linear program*, which a solver answers exactly. The library
# cvxpy lets us write it much as we would on paper.

# %%
P = cp.Variable((len(n), 101), nonneg=True)
pr = cp.sum(cp.multiply(n.sum(axis=1), P), axis=1) / n.sum(axis=(1, 2))
right = cp.sum(cp.multiply(n[:, 1], P) + cp.multiply(n[:, 0], 1 - P))
constraints = [
    P <= 1,
    P[:, 1:] >= P[:, :-1],  # a higher score never lowers the probability of a yes
    cp.max(pr) - cp.min(pr) <= tolerance,
]
by_program = cp.Problem(cp.Maximize(right), constraints).solve(solver=cp.HIGHS) / n.sum()

# %% [markdown]
# `ScorePostProcessor` solves the same program, for any criterion, and chooses its own cells. A
# rule's probabilities are known exactly, so we can report the *expected* counts, with no noise from
# random draws. `mitigation.under` gives those counts. To check the package, we give it the same
# rounded scores.


# %%
def fitted(scores: np.ndarray, limit: float) -> ScorePostProcessor:
    # Both mistakes cost the same here, and we want to see the rule however poor it is.
    rule = ScorePostProcessor("demographic_parity", limit, costs={"fn": 1}, as_is=True)
    rule.set_params(threshold=first.ensemble_threshold)
    return rule.fit(scores, **mitigation.labelled(validation))


by_package = accuracy(mitigation.under(fitted(cell / 100, tolerance), validation, cell / 100))
lesson.claim(
    f"On the validation rows, our program and the package's both reach an accuracy of "
    f"{by_program:.4f}. Thresholds alone can do no better, and reach {by_thresholds:.4f}.",
    abs(by_program - by_package) < 1e-6 and by_thresholds < by_program + 1e-6,
)

# %% [markdown]
# Now for the test rows. Read the column `pr` to see the gap close, and then `tpr` to see how.

# %%
stages = {"before": test.confusions[0, -1]}  # the first run's last model, which is its ensemble
stages["after"] = mitigation.under(fitted(fit_scores, tolerance), test, test_scores)
rates = {
    name: rate_table(counts, test.group_names, first.classes) for name, counts in stages.items()
}
show(pd.concat(rates, names=["repair"]))

# %% [markdown]
# Equal positive rates need not bring equal true positive rates, as notebook 01 explained.
#
# A gap can be closed from either side. Closing it by serving one group worse is called
# *levelling down*, and the program will do that whenever it costs less accuracy.
#
# Move the tolerance, and watch which group pays.


# %%
def with_tolerance(tolerance: float) -> Figure:
    counts = mitigation.under(fitted(fit_scores, tolerance), test, test_scores)
    title = f"Tolerance {tolerance:.2f} for SPD: overall accuracy {accuracy(counts):.3f}"
    return plots.rate_gaps(rate_table(counts, test.group_names, first.classes), title)


explore(with_tolerance, tolerance=(0.0, 1.0, 0.01, tolerance))

# %% [markdown]
# At a loose tolerance, such as 0.9, the gap can be far *wider* than it was before the repair. The
# tolerance is only an upper limit. Once it is too loose to constrain anything, the program just
# gives each group its most accurate threshold. That can mean a lower threshold for the group with
# the higher base rate, and a higher one for the other, which pulls their positive rates apart. So
# choose a tolerance below the gap that you start with.
#
# The program maximises accuracy, wherever the model's own threshold stood. If you chose your
# threshold because one mistake costs more than the other, notebook 09 shows how to tell the rule.
#
# ## The paper's experiment
#
# This is its Figure 7 and Tables 4 to 18. For each task, gap and run, we repair the ensemble twice.
# Once we hold it to *the members' gap*, their average on the validation rows, which asks only that
# averaging do no harm. Once we hold it to the tolerance. For comparison, each member gets a rule
# of its own at the tolerance, and is judged on its own scores. (The authors' code judges every
# member's rule on the first member's scores: `ml-jku/disparate-benefits` at commit `b87b79b`,
# `analyze_face_detection_postpro.ipynb`, eleventh code cell, at `ff_test_probits[m][0]`.)
#
# A note appears if a target is guessed so poorly that its best rule nearly always gives the
# commonest class. On the eigenfaces, that happens for race.

# %%
repairs = mitigation.repair_table(predictions, tolerance)
performance = decision_metric(first)
colours = [style.MEMBER, style.ENSEMBLE, style.CONTRAST, style.REPAIRED, style.REPAIRED]
look = {"palette": colours, "markers": ["s", "o", "D", "o", "s"], "s": 45, "zorder": 3}


def draw_repairs(points: pd.DataFrame, ax: Axes) -> None:
    for _, path in points[points["rule"] != "members' gap"].groupby("model"):
        ax.plot(path["gap"], path["performance"], color=style.MEMBER, lw=0.6)
    spread = {"xerr": points["gap_std"].fillna(0), "yerr": points["performance_std"].fillna(0)}
    ax.errorbar(points["gap"], points["performance"], fmt="none", color="#CCCCCC", **spread)
    case = [
        wording.REPAIR_CASES[pair] for pair in zip(points["model"], points["rule"], strict=True)
    ]
    sns.scatterplot(points, x="gap", y="performance", hue=case, style=case, ax=ax, **look)
    ax.legend().remove()
    ax.axvline(tolerance, color="black", ls="--", lw=0.8)


# %%
for test_set, table in repairs.groupby("test_set", sort=False):
    tasks = table.groupby(wording.task_names(table), sort=False)
    figure, axes = style.panels(len(tasks), 3, (2.95, 2.1), sharey="row")
    for row, (task, cases) in zip(axes, tasks, strict=True):
        for ax, (metric, points) in zip(row, cases.groupby("metric", sort=False), strict=True):
            draw_repairs(points, ax)
            ax.set_xlabel(f"Gap: {style.NAMES[metric]}")
        style.name_row(row[0], f"{task}: {style.NAMES[performance]}")
    marks = "Dashed: the tolerance. Bars: ± one standard deviation."
    style.finish(figure, marks, style.GAPS_NOTE, legend=ax)
    lesson.figure(f"repairs_{test_set}", figure, table)

# %% [markdown]
# *Performance* is accuracy, or in the paper's study of chest X-rays, balanced accuracy.
# Upper left is better. Each thin line joins a model to its repair. A line that runs straight to
# the left is a free repair, and one that slopes down has cost something.
#
# The table has the same points. With more than two groups, a repair can change which two are
# furthest apart. So here each model is judged on its own widest pair, and an unrepaired gap can be
# wider than in notebook 01, which keeps to one pair.

# %% jupyter={"source_hidden": true}
lesson.table("repairs", repairs, wording.repair_layout(repairs), key=wording.REPAIR_KEY)
say(*findings.repairs(repairs))

# %% [markdown]
# Does that answer the question that we started with? Here is the first task by itself, for the gap
# in the true positive rates.

# %%
own_task = wording.rows_of(repairs, test).query("metric == 'eod'").set_index(["model", "rule"])
cases = [("member", "none"), ("ensemble", "none"), ("ensemble", "members' gap")]
member, averaged, held = (own_task.loc[case, ["performance", "gap"]] for case in cases)
say(
    f"Averaging takes performance from {member['performance']:.3f} to "
    f"{averaged['performance']:.3f}, and the EOD from {member['gap']:.3f} to "
    f"{averaged['gap']:.3f}. When a rule holds the ensemble to the members' gap, its performance "
    f"is {held['performance']:.3f} and its EOD is {held['gap']:.3f}, on the test rows."
)

# %% [markdown]
# Where the tolerance binds, a rule sits right at it on the validation rows. If those rows happen
# to understate a gap, the rule corrects too little, and on new rows it can miss by a long way.
# Notebook 07 is about that problem, and how to make it rare.
#
# ## Is it calibration that makes the repair work?
#
# A model is *calibrated* if its scores mean what they say: of the people who score 0.8, four in
# five are truly positive. To check, we sort the rows into ten bins by score, and compare each
# bin's mean score with the share that came true. The *expected calibration error* is the average
# miss, with $K_b$ of the $K$ rows in bin $b$:
#
# $$\text{ECE} = \sum_{b=1}^{10} \frac{K_b}{K}\,
#   \lvert \text{mean score}_b - \text{share positive}_b \rvert.$$
#
# Multiplied out, that is each bin's summed difference between score and truth, over $K$.


# %%
def calibration_error(scores: np.ndarray, task: Task) -> float:
    bins = np.ceil(10 * scores).clip(1).astype(int)
    misses = np.bincount(bins, task.weights * (scores - task.predictions.labels))
    return np.abs(misses).sum() / task.weights.sum()


# %% [markdown]
# The paper finds that ensembles are better calibrated than their members (Figure 6a), and credits
# this for how well they take to post-processing. That claim needs a control. *Temperature
# scaling* divides a member's log-odds, $\log\frac{s}{1-s}$ for a score $s$, by one number, fitted
# on validation rows. It calibrates the member, but leaves its ranking of people as it was.

# %%
models = {
    target.target: {
        "member": target.probabilities,
        "scaled member": temperature_scaled(target).probabilities,
        "ensemble": target.ensemble()[:, None],  # as an ensemble of one, to match the shapes
    }
    for target in predictions
}
errors, diagram = calibration_tables(predictions, models)
lesson.figure("reliability", calibration_plots.reliability(diagram), diagram)

# %% [markdown]
# A curve flatter than the diagonal is overconfident. Here are the errors.

# %% jupyter={"source_hidden": true}
ece = errors.pivot_table("ece", ["test_set", "target"], "model", sort=False)
lesson.table("calibration", errors, shown=ece)
ours = [calibration_error(run[:, 1], test) for run in test.predictions.ensemble()]
theirs = ece["ensemble"][first.test_sets[0], first.target]
lesson.claim("Our function gives the same ECE for the ensemble.", np.isclose(np.mean(ours), theirs))

# %% [markdown]
# Averaging cannot mend every miss. If the scores are too low in every bin, the ECE is just the
# share positive less the mean score. Averaging probabilities keeps that mean, so the ensemble and
# its members then tie. The stored convolutional networks do so when they guess race on UTKFace, a
# source that they were not trained on.
#
# An overconfident model pushes its scores towards 0 and 1. Few are left in the middle, so moving
# the threshold changes few decisions, and the best threshold is hard to pin down. The paper's
# Figures 6b and 25 show this by sweeping the threshold for each group.

# %%
sweep = mitigation.threshold_table(predictions, models)
lesson.figure("thresholds", calibration_plots.thresholds(sweep), sweep)
wander = sweep.groupby("model", sort=False)["best_std"].mean()
show(wander.to_frame("standard deviation of the best threshold").T)

# %% [markdown]
# The less the best threshold wanders from one model to the next, the safer it is to fit. Compare
# the scaled member's wander with the ensemble's, and then their calibration errors above.
#
# Now for our control. If calibration were the reason, a temperature-scaled member should come out
# of post-processing better than the same member unscaled.

# %%
in_fit, in_test = (np.asarray(first.split == task.key["test_set"]) for task in (validation, test))
auroc = partial(roc_auc_score, test.predictions.labels, sample_weight=test.weights)
control, ranking = {}, {}
for name, probabilities in models[first.target].items():
    first_run = probabilities[0, :, :, 1]
    counts = [mitigation.under(fitted(s[in_fit], tolerance), test, s[in_test]) for s in first_run]
    control[name] = accuracy(np.array(counts)).mean()
    ranking[name] = np.mean([auroc(s[in_test]) for s in first_run])
both = pd.DataFrame([control, ranking], ["accuracy after the repair", "AUROC"])
show(both.map("{:.4f}".format))

# %% [markdown]
# Scaling cannot help, and we can see why. A rule chooses a threshold in each group's *ranking*, and
# scaling only changes the numbers written along that ranking. AUROC measures the ranking: it is the
# probability that a truly positive person scores above a truly negative one. So if an ensemble is
# still ahead after the repair, that is because it ranks people better.
#
# ## Weighting the members
#
# The other idea needs no protected attribute at decision time. Some members are fairer than
# others, so give member $n$ a weight $\lambda_n$, with the weights adding up to one:
#
# $$p_\lambda(y \mid x) = \sum_{n=1}^{N} \lambda_n\, p(y \mid x, w_n). \tag{16}$$
#
# Since the weights add up to one, that average is above the threshold just when the weighted
# average of the members' *leans* is above zero. A lean is a score minus the threshold (or the same
# for log-odds or votes, if that is how you combine the members).
#
# To see what weights can reach, we draw 2,000 sets of them at random, all sets being equally
# likely (a flat *Dirichlet* distribution). We try the first by hand, and the package tries the
# rest. This is the paper's Figure 24.

# %%
weights = np.random.default_rng(seed).dirichlet(np.ones(first.n_members), size=2000)
leans = weighting.leans(test.predictions, run=0)  # by member and row
by_hand = test.confusion((weights[0] @ leans > 0).astype(int))
agree = np.isclose(by_hand, weighting.weighted_confusions(test, 0, weights[:1]))
lesson.claim("By hand and by the package, the first weighting gives the same counts.", agree)

# %%
tasks = fairens.audit(predictions, as_is=True).first_tasks
cloud = pd.concat([weighting.cloud(task, weights) for task in tasks], ignore_index=True)
lesson.figure("weightings", plots.weightings(cloud, performance), cloud)

# %% [markdown]
# Any point above and to the left of the blue one beats equal weights on both counts. But these
# are test rows, and picking a winner from 2,000 tries on them would be cheating. The paper tries
# two honest ways to choose. One is to take the best draw on the validation rows. The other
# measures each member's gap $F_n$ on a further set of rows, and sets
#
# $$\lambda_n = \frac{\exp(-F_n / \tau)}{\sum_{j} \exp(-F_j / \tau)}. \tag{17}$$
#
# A large $\tau$ gives equal weights, and a small one gives everything to the fairest member.


# %%
def fair_weights(gaps: np.ndarray, tau: float) -> np.ndarray:
    merit = np.exp(-(gaps - gaps.min()) / tau)  # the shift cancels, and keeps the sum above zero
    return merit / merit.sum()


member_gaps = np.array([0.10, 0.11, 0.15])
tried = {f"τ = {tau}": fair_weights(member_gaps, tau) for tau in (1, 0.03, 0.001)}
show(pd.DataFrame(tried, pd.Index(member_gaps, name="a member's gap")))
agree = np.isclose(fair_weights(member_gaps, 0.03), weighting.fair_weights(member_gaps, 0.03))
lesson.claim("The package's Eq. 17 gives the same weights.", agree)

# %% [markdown]
# Among the draws, and among the values of $\tau$, we choose the smallest validation gap that loses
# no validation performance. The first table has the gaps that those choices leave on the test rows.
# The second has their mean and its price, beside the same for the paper's own data.

# %% jupyter={"source_hidden": true}
weighted = weighting.table(predictions, weights, fair_weights)
named = weighted.assign(task=wording.task_names(weighted), gap=weighted["gap"].abs())
test_gaps = named.pivot_table("gap", ["task", "metric"], "weights", sort=False)
lesson.table("weighting", weighted, shown=test_gaps.rename(index=str.upper, level="metric"))

studies = {"this study": weighted, "faces (stored)": published.stored("faces", "weighting")}
together = pd.concat(studies, names=["study"]).assign(gap=lambda table: table["gap"].abs())
means = together.pivot_table(["gap", "performance"], "study", "weights", sort=False)
show(means.map("{:.4f}".format).rename_axis("means over tasks"))

# %% [markdown]
# ## What we found
#
# The paper finds that ensembles are better calibrated than their members, that post-processing
# closes their gaps while keeping their lead in accuracy, and that weighting is of little use.
# Our checks:

# %% jupyter={"source_hidden": true}
mean = repairs.assign(gap=repairs["gap"].abs()).groupby(["model", "rule"]).mean(numeric_only=True)
lead = mean["performance"]["ensemble", "tolerance"] - mean["performance"]["member", "tolerance"]
fall = (ece["member"] - ece["ensemble"]).round(6)  # so that rounding error cannot decide a tie
calibrated = fall.mean() > 0 and fall.min() >= 0
lesson.claim("Averaging lowers the ECE on average, and raises it on no test set.", calibrated)
lesson.claim("On average, the repaired ensemble outperforms a repaired member.", lead > 0)

# %% jupyter={"source_hidden": true}
by_scaling, by_averaging = (control[m] - control["member"] for m in ("scaled member", "ensemble"))
lesson.claim(
    "Temperature scaling improves a member's calibration, but does less than a tenth as much as "
    "averaging for its accuracy after the repair.",
    ece["scaled member"].mean() < ece["member"].mean() and abs(by_scaling) < by_averaging / 10,
)

# %% jupyter={"source_hidden": true}
by_rule = mean["gap"]["ensemble", "none"] - mean["gap"]["ensemble", "tolerance"]
by_weights = test_gaps["equal"].mean() - test_gaps.mean().min()
lesson.claim(
    f"Post-processing narrows the average gap more than the better way of weighting does: by "
    f"{by_rule:.3f}, against {by_weights:.3f}.",
    by_rule > by_weights,
)

# %% [markdown]
# Where these hold, we agree with the paper's advice and differ on its reason: post-process the
# ensemble, because it ranks better, and not because it is better calibrated. The last contest is
# not quite even, since a rule may spend accuracy and our weights were not allowed to.
#
# ### Limits
#
# - **The rule uses the protected attribute.** Two people with the same score can get different
#   decisions because of their group. That may be unlawful where you are, or the attribute may be
#   unknown when the decision is made.
# - **The rule is randomized.** Two people alike in score and group can get different decisions.
#   That is hard to explain to the one who loses.
# - **One attribute and one gap at a time.** A repair by sex guarantees nothing by race, and closing
#   SPD can open EOD.
# - **The rule knows only the validation rows.** On data from another source, as UTKFace is for a
#   rule fitted on FairFace, the gap can stay far above the tolerance.
#
# Notebook 09 takes up the first of these, and the second, along with costs, budgets and levelling
# down.
#
# ## Exercises
#
# ### Exercise 1
#
# Predict, then run. Square the scores of our eight people, which ruins their calibration. How many
# of them get a wrong decision from our two thresholds, 0.5 and 0.35? And how many from a rule for
# equal opportunity that is fitted to the squares?

# %%
scores, truth, region = people["score"], people["qualified"], people["region"]

# %% tags=["solution"]
# Set `answer` to the two numbers of people: [with the old thresholds, with the new rule].
by_old_thresholds = scores**2 > region.map({"north": 0.5, "south": 0.35})
refitted = ScorePostProcessor("equal_opportunity", tolerance=0, random_state=seed)
refitted.fit(scores**2, truth, sensitive_features=region)
decisions = [by_old_thresholds, refitted.predict(scores**2, sensitive_features=region)]
answer = [(decided != truth).sum() for decided in decisions]

# %%
hint = "Write down the eight squares. Can a threshold for each region still find the qualified?"
feedback(answer, lambda wrong: np.allclose(wrong, [2, 0]), hint, shape=(2,), within=(0, 8))

# %% [markdown] tags=["solution"]
# Two, and then none. A threshold belongs to the scale that it was fitted on. But squaring keeps the
# order of the scores, and a new fit needs nothing else.

# %% [markdown]
# ### Exercise 2
#
# Watch a rule level down. Suppose that the model knows nothing about the south, and gives everyone
# there 0.4. Fit a rule for equalized odds, at tolerance 0. How accurate is it in the *north*,
# where the model is perfect?

# %%
uninformed = people[["region", "qualified"]].assign(score=scores.where(region == "north", 0.4))
show(uninformed)

# %% tags=["solution"]
# Set `answer` to the rule's expected accuracy in the north.
levelled = ScorePostProcessor("equalized_odds", tolerance=0, as_is=True)  # however poor the rule
levelled.fit(uninformed["score"], truth, sensitive_features=region)
north, south = levelled.confusion(uninformed["score"], truth, sensitive_features=region)
answer = np.trace(north) / north.sum()

# %%
hint = "What TPR and FPR can the south reach?"
feedback(answer, lambda share: np.isclose(share, 0.5), hint, shape=(), within=(0, 1))

# %% [markdown] tags=["solution"]
# 50%, no better than a coin. In the south TPR must equal FPR, and equalized odds forces the north
# to match. Nobody in the south is helped. The better repair is a better model for the south.

# %% [markdown]
# ### Exercise 3
#
# Three members have gaps of 0.10, 0.11 and 0.15. Find a $\tau$ at which Eq. 17 gives the
# fairest of them between 70% and 80% of the weight.

# %% tags=["solution"]
# Set `answer` to such a value of tau.
answer = 0.01

# %%
hint = "Try values about as large as the differences between the gaps."
feedback(answer, lambda tau: 0.7 < fair_weights(member_gaps, tau)[0] < 0.8, hint, shape=())

# %% [markdown] tags=["solution"]
# About 0.01, which is where the paper usually found its best values. At that $\tau$ the weights
# react to differences of 0.01 in a gap, which a few thousand rows can barely measure.
