# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 5. What does fairness cost with more than two classes?
#
# A clinic's model sorts patients into *routine*, *soon* and *urgent*. It is right nine times in
# ten for most patients, and little more than half the time for a minority. You cannot retrain
# it, and you cannot look inside. All you may do is overrule some of its answers. **Can you make it
# treat the two groups alike, and who pays?**
#
# Putzel and Lee answer with a small linear program, in *Blackbox Postprocessing for Multiclass
# Fairness* (SafeAI at AAAI 2022), which we call *the multiclass paper*. We solve one case by
# hand, write the program, and then repeat their experiment on 117 simulated classifiers.
#
# - **You will learn** four meanings of "fair" for several classes, how to write the best fair
#   rule as a linear program, and how a *repair* (mitigation by post-processing) can be fair and
#   useless at once.
# - **You need** confusion matrices and matrix products. Notebook 01 introduces gaps between
#   groups, and notebook 04 repairs them for two classes, but this one can be read alone.
# - **Running time** is about 10 seconds. Nothing is trained, and all the data are simulated.

# %% tags=["parameters"]
profile = "quick"  # smoke, quick, faces or paper
rows = 1000  # in each simulated data set
tolerance = 0.0  # the gap that the study's rules may leave
seed = 0  # another seed draws other data sets

# %%
from itertools import product

import cvxpy as cp
import numpy as np
import pandas as pd
import seaborn as sns
import statsmodels.formula.api as smf

from fairens import LabelPostProcessor
from fairens.experiments import scoring, synthetic
from fairens.lesson import (
    accuracy,
    feedback,
    gap,
    mean_tdr,
    objective,
    rates,
    show,
    solve,
    start,
    style,
)
from fairens.plots import multiclass as plots

lesson = start("multiclass_synthetic", profile, seed=seed)

# %% [markdown]
# ## A repair by hand
#
# Here is our invented clinic. The model is a *black box*: all we know of it is how often it
# gave each prediction $\hat Y$ to patients of each true class $Y$ in each group $A$. From here on,
# we keep the word *decision* for the final answer, after any repair, and $a$ is any group.

# %%
groups, classes = ["majority", "minority"], ["routine", "soon", "urgent"]
majority = [[90, 5, 5], [5, 90, 5], [5, 5, 90]]
minority = [[28, 11, 11], [11, 28, 11], [11, 11, 28]]
clinic = np.array([majority, minority])
show(scoring.count_table(clinic, groups, classes))

# %% [markdown]
# Read the *urgent* rows. The model recognises 90 of the majority's 100 urgent patients, and 28 of
# the minority's 50, which is 56%.
#
# Divide each row by its total, and you have the black box's matrix $Z^a$ for group $a$. A *rule*
# is a second matrix $P^a$. It looks at a patient's group and prediction, and draws the final
# decision $\tilde Y$ at random:
#
# $$Z^a_{yk} = \Pr(\hat Y = k \mid Y = y, A = a), \qquad
#   P^a_{kc} = \Pr(\tilde Y = c \mid \hat Y = k, A = a).$$
#
# A patient of class $y$ can reach decision $c$ by way of any prediction $k$. The draw knows
# nothing of the true class, so we multiply along each way and add the ways up. That is a matrix
# product:
#
# $$W^a_{yc} = \Pr(\tilde Y = c \mid Y = y, A = a) = \sum_k Z^a_{yk} P^a_{kc},
#   \qquad W^a = Z^a P^a.$$
#
# (The paper transposes all three matrices, and so writes $W^a = P^a Z^a$.)
#
# We want the same $W$ in both groups. Nothing can be done for the minority: each prediction is
# already the likeliest class, so overruling it only adds mistakes. That leaves the majority.
# Keep its prediction 60% of the time, and otherwise pick one of the other two classes. An urgent
# patient is then recognised with probability $0.9 × 0.6 + 0.05 × 0.2 + 0.05 × 0.2 = 0.56$.

# %%
blur = [[0.6, 0.2, 0.2], [0.2, 0.6, 0.2], [0.2, 0.2, 0.6]]
by_hand = np.array([blur, np.eye(3)])
entries = scoring.matrix_table(clinic, by_hand, groups, classes)
lesson.figure("clinic", plots.matrices(entries), entries)

# %% [markdown]
# The two matrices on the right are the same, so the clinic is now fair. Look at how. The minority
# is served exactly as badly as before, and 34 more of the majority's 100 urgent patients are
# missed. This is called *levelling down*. A rule has no information that the black box lacked,
# so it can move mistakes about, or add new ones, but it cannot see any better.
#
# ## Four meanings of fair
#
# Equal matrices are one possible constraint among several. Take each class $c$ against the rest,
# and it has the three rates of notebook 01:
#
# $$\mathrm{PR}_c = \Pr(\tilde Y = c), \qquad
#   \mathrm{TPR}_c = \Pr(\tilde Y = c \mid Y = c), \qquad
#   \mathrm{FPR}_c = \Pr(\tilde Y = c \mid Y \ne c).$$
#
# They are the positive rate, the true positive rate and the false positive rate. A *criterion*
# says which of them must be the same in every group.
#
# | Criterion | The same in every group | In the clinic |
# |---|---|---|
# | `term_by_term` | every entry of $W$ | each kind of mistake is equally likely |
# | `equalized_odds` | every TPR and FPR | true and false positive rates match, class by class |
# | `equal_opportunity` | every TPR | each class is recognised equally often |
# | `demographic_parity` | every PR | the same share is called urgent, rightly or not |
#
# The paper calls the second *classwise* equality of odds, and calls TPR and FPR the true and
# false *detection* rates. A criterion's *gap* is the widest difference between two groups in any
# of its rates. So for equalized odds it is the largest TPR or FPR difference, not their average,
# which was notebook 01's AOD. And with only two classes, equal opportunity compares just the
# positive class's TPR, as it did there.
#
# `clinic @ by_hand` gives the counts that we expect after the rule.

# %%
criteria = ["term_by_term", "equalized_odds", "equal_opportunity", "demographic_parity"]
gaps = pd.DataFrame(index=criteria)
gaps["before"] = [float(gap(clinic, criterion)) for criterion in criteria]
gaps["after"] = [float(gap(clinic @ by_hand, criterion)) for criterion in criteria]
show(gaps)

# %% [markdown]
# Three criteria saw a gap of 0.90 − 0.56 = 0.34, and our rule closes it. Demographic parity saw
# nothing wrong in the first place: the model calls a third of each group urgent. That it picks
# the wrong third of the minority is not parity's concern.
#
# ## The linear program
#
# Real tables are not so tidy, and many rules are fair: calling everybody *routine* is one. We
# want the best of them. With $n^a_y$ people of class $y$ in group $a$, the program is
#
# $$\begin{aligned}
# \text{maximise} \quad & \sum_{a, y} v^a_y \, n^a_y \, W^a_{yy} \\
# \text{subject to} \quad & P^a_{kc} \ge 0, \quad \sum_c P^a_{kc} = 1, \\
# & \text{the criterion's rates are the same in every group.}
# \end{aligned}$$
#
# The objective counts correct decisions, each with a weight $v^a_y$, and the paper tries two
# weightings. Under the *unweighted* loss, $v^a_y = 1$: every person counts the same, and we
# maximise accuracy. Under the *weighted* loss, $v^a_y = 1 / n^a_y$: every class of every group
# counts the same, however rare. We then maximise the average TPR over all of them, which the
# paper calls the *mean TDR* (true detection rate).
#
# $Z$ is known, so $W = ZP$ is linear in the unknown $P$. So are the objective and every rate,
# because the denominators count people, whom no rule can change. The library cvxpy lets us write
# such a program much as we would on paper, and hands it to a solver. First the rates:


# %%
def compared(table: cp.Expression, n: np.ndarray, criterion: str) -> cp.Expression:
    """One group's rates, from its (true class, decision) table and its class sizes."""
    right, decided = cp.diag(table), cp.sum(table, axis=0)
    tpr, fpr = right / n, (decided - right) / (n.sum() - n)
    return {
        "term_by_term": np.diag(1 / n) @ table,
        "equalized_odds": cp.hstack([tpr, fpr]),
        "equal_opportunity": tpr,
        "demographic_parity": decided / n.sum(),
    }[criterion]


# %% [markdown]
# The program itself follows the three lines of mathematics.


# %%
def fair_rule(counts: np.ndarray, criterion: str, loss: str) -> np.ndarray:
    n = counts.sum(axis=2)
    v = 1 / n if loss == "weighted" else np.ones(n.shape)
    P = [cp.Variable(table.shape, nonneg=True) for table in counts]
    after = [table @ P[a] for a, table in enumerate(counts)]
    correct = sum(v[a] @ cp.diag(table) for a, table in enumerate(after))
    first, *others = (compared(table, n[a], criterion) for a, table in enumerate(after))
    constraints = [cp.sum(p, axis=1) == 1 for p in P] + [other == first for other in others]
    cp.Problem(cp.Maximize(correct), constraints).solve(solver=cp.HIGHS)
    return np.array([p.value for p in P])


# %%
best = fair_rule(clinic, "term_by_term", "unweighted")
lesson.claim("The program finds the rule that we found by hand.", np.allclose(best, by_hand))

# %% [markdown]
# That is the whole method. The package's `solve` is the same program with two additions. It takes
# a *tolerance*, the gap that may be left between any two groups. And where several rules are
# equally good, it picks the one that overrules the black box least.
#
# Before we trust it, we set it against ours on an untidy table of three groups. Two best rules
# can differ, so we compare what they achieve.

# %%
untidy = np.random.default_rng(0).integers(5, 40, (3, 3, 3)) + 60 * np.eye(3)
options = list(product(criteria, ["unweighted", "weighted"]))

optima = []
for criterion, loss in options:
    on_this_page = objective(untidy @ fair_rule(untidy, criterion, loss), loss)
    in_the_package = objective(untidy @ solve(untidy, criterion=criterion, loss=loss), loss)
    optima.append((criterion, loss, float(on_this_page), float(in_the_package)))
optima = pd.DataFrame(optima, columns=["criterion", "loss", "this page", "the package"])
show(optima)
agree = np.allclose(optima["this page"], optima["the package"], rtol=0, atol=1e-6)
lesson.claim("The two agree to six decimals, for every criterion and loss.", agree)

# %% [markdown]
# ## From a rule to decisions
#
# $P$ holds probabilities, but a patient needs an answer. `LabelPostProcessor` takes one row for
# each person, counts, solves the program, and then *draws* each decision from the right row of
# $P$. We give it a hundred copies of the clinic, so that the luck of the draw averages out.

# %%
cases = scoring.count_table(100 * clinic, groups, classes).stack().reset_index(name="count")
people = cases.loc[cases.index.repeat(cases["count"])].reset_index(drop=True)  # a row for each

rule = LabelPostProcessor("term_by_term", tolerance=0, random_state=seed)
rule.fit(people["predicted"], people["true class"], sensitive_features=people["group"])
people["decision"] = rule.predict(people["predicted"], sensitive_features=people["group"])
drawn = pd.crosstab([people["group"], people["true class"]], people["decision"], normalize="index")
show(drawn)

# %% [markdown]
# Both groups now have close to 0.56 on the diagonal, as $W$ said they would. From here on we skip
# the drawing, and compute the expected counts exactly, as `counts @ P`.
#
# ## The study: 117 classifiers
#
# What decides the price of a repair? The paper simulates black boxes with three classes, and
# varies three things about them. The first two are the shares of the groups, of which there are
# two or three, and the shares of the classes.

# %%
group_shares = {
    2: {"no_minority": [0.5, 0.5], "slight_minority": [0.7, 0.3], "strong_minority": [0.9, 0.1]},
    3: {
        "no_minority": [0.33, 0.33, 0.34],
        "one_slight_minority": [0.4, 0.4, 0.2],
        "one_strong_minority": [0.45, 0.45, 0.1],
        "two_slight_minorities": [0.6, 0.2, 0.2],
        "two_strong_minorities": [0.8, 0.1, 0.1],
    },
}
class_shares = {"balanced": [1 / 3] * 3, "one_rare": [0.1, 0.5, 0.4], "two_rare": [0.1, 0.8, 0.1]}

# %% [markdown]
# The third is the *predictive bias*. A favoured group has a TPR of 0.9 for every class, and the
# others have less. With three groups, the bias is against the last one or the last two.

# %%
group_tprs = {
    2: {"low": [0.9, 0.8], "medium": [0.9, 0.7], "high": [0.9, 0.5]},
    3: {
        "low_one": [0.9, 0.9, 0.8],
        "medium_one": [0.9, 0.9, 0.7],
        "high_one": [0.9, 0.9, 0.5],
        "low_two": [0.9, 0.8, 0.8],
        "medium_two": [0.9, 0.7, 0.7],
        "high_two": [0.9, 0.5, 0.5],
    },
}

# %% [markdown]
# A *design* is one choice of each. It fixes a population: a person falls in a group, then in a
# class, and is then recognised, or else taken for either of the other two classes.


# %%
def population(groups: int, group_balance: str, class_balance: str, pred_bias: str) -> np.ndarray:
    """The probability of each (group, true class, prediction)."""
    Z = [np.where(np.eye(3), tpr, (1 - tpr) / 2) for tpr in group_tprs[groups][pred_bias]]
    shares = np.outer(group_shares[groups][group_balance], class_shares[class_balance])
    return shares[:, :, None] * Z


# %%
choices = []
for n_groups in (2, 3):
    choices += product([n_groups], group_shares[n_groups], class_shares, group_tprs[n_groups])
designs = pd.DataFrame(choices, columns=["groups", "group_balance", "class_balance", "pred_bias"])
populations = [population(*design) for design in choices]
lesson.claim(
    f"In each of these {len(designs)} populations, the shares add up to 1.",
    np.allclose([shares.sum() for shares in populations], 1),
)

# %% [markdown]
# That makes 27 designs with two groups, and 90 with three. We draw one data set from each, and
# adjust it for four criteria and two losses: 936 adjustments in all.


# %%
def adjust(counts: np.ndarray, criterion: str, loss: str) -> dict[str, float]:
    """Repair one data set, and record what changed."""
    after = counts @ solve(counts, criterion=criterion, loss=loss, tolerance=tolerance)
    served_before, served_after = rates(counts).tpr.mean(axis=1), rates(after).tpr.mean(axis=1)
    return {
        "accuracy": float(accuracy(after) / accuracy(counts) - 1),
        "mean_tdr": float(mean_tdr(after) / mean_tdr(counts) - 1),
        "worst_served": (served_after / served_before - 1)[served_before.argmin()],
        "best_served": (served_after / served_before - 1)[served_before.argmax()],
        "trivial": (after.sum(axis=1) == 0).any(),  # some group never gets some decision
    }


# %%
data_sets = synthetic.draw(populations, rows, seed)  # each is one multinomial draw
results = pd.DataFrame(
    {"data_set": number, "criterion": criterion, "loss": loss} | adjust(counts, criterion, loss)
    for number, counts in enumerate(data_sets)
    for criterion, loss in options
).join(designs, on="data_set")

# %%
bias = results["pred_bias"].str.split("_").str[0] + " bias"
marks = results.assign(bias=bias, criterion=results["criterion"].str.replace("_", "\n"))
look = {"hue": "bias", "palette": "crest", "dodge": True, "size": 2.5}
np.random.seed(0)  # for seaborn's jitter
figure, axes = style.panels(2, 2, size=(4.2, 2.2), sharex=True, sharey=True)
for row, (outcome, name) in enumerate({"accuracy": "Accuracy", "mean_tdr": "Mean TDR"}.items()):
    for ax, (loss, part) in zip(axes[row], marks.groupby("loss"), strict=True):
        sns.stripplot(part, x="criterion", y=100 * part[outcome], ax=ax, **look).legend().remove()
        ax.axhline(0, color="black", linewidth=0.6)
        ax.set(title=f"{loss.capitalize()} loss", xlabel="", ylabel=f"{name}, change in %")
style.finish(figure, "Each mark is one adjustment of one simulated data set.", legend=ax)
lesson.figure("adjustments", figure, results.drop(columns="best_served"))

# %% [markdown]
# A mark at −20% is a repair that lost a fifth of what the black box had. Within each criterion,
# the bias grows from the pale marks to the dark ones. The top left and bottom right panels show
# what each loss was trying to protect, and the other two show what it was willing to give up. A
# mark above zero is a repair that *gained* accuracy. That can happen where one class is common,
# because the black box names the rare ones too often. The largest gains are nothing to be proud of,
# as the next section shows.
#
# Here are the averages. The last two columns follow the mean TDR of the group that the black box
# served best, and of the one that it served worst, for whose sake the repair was made.

# %%
changes = ["accuracy", "mean_tdr", "best_served", "worst_served"]
averages = results.groupby(["loss", "criterion"], sort=False)[changes].mean().sort_index()
shown = averages.map("{:+.1%}".format)
lesson.table("average_changes", averages.drop(columns="best_served"), shown)
lesson.table("levelling_down", averages[["best_served", "worst_served"]], shown=False)

# %%
cost = -results.groupby("criterion")["mean_tdr"].mean()
lesson.claim(
    f"Demographic parity is the cheapest criterion. It costs {cost['demographic_parity']:.0%} of "
    f"the mean TDR on average, where term-by-term equality costs {cost['term_by_term']:.0%}.",
    cost.idxmin() == "demographic_parity",
)
served = averages.drop("demographic_parity", level="criterion")
lesson.claim(
    "The other criteria level down: under each, and for each loss, the best-served group loses "
    "the most.",
    served["best_served"] < served["worst_served"].clip(upper=0),
)
in_earnest = results.query("not trivial")["worst_served"].mean()
lesson.claim(
    f"Even the worst-served group's mean TDR falls, by {-results['worst_served'].mean():.0%} on "
    f"average, or by {-in_earnest:.0%} among the rules that still use every class.",
    max(results["worst_served"].mean(), in_earnest) < 0,
)

# %% [markdown]
# Bear in mind that the simulation gives every group the same mix of classes, which real groups
# seldom have. Exercise 1 tries mixes that differ.
#
# ## Fair and useless
#
# If nobody is ever called urgent, then every group's urgent patients are treated alike. The paper
# calls a rule *trivial* when, in some group, some class is never the decision. How often is the
# best rule a trivial one?

# %%
by_loss = results.groupby(["groups", "loss"])["trivial"].mean()
trivial = results.pivot_table("trivial", ["groups", "loss"], "class_balance").assign(all=by_loss)
lesson.table("trivial_rules", trivial, shown=trivial.map("{:.1%}".format))
lesson.claim(
    f"The unweighted loss abandons a class more often. With three groups, it does so in "
    f"{by_loss[3, 'unweighted']:.0%} of adjustments, and the weighted loss in "
    f"{by_loss[3, 'weighted']:.1%}. The paper reports 30% and 0.2%.",
    by_loss[:, "unweighted"] > by_loss[:, "weighted"],
)

# %% [markdown]
# The columns suggest why. Where 80% of people are in one class (`two_rare`), always naming that
# class is perfectly fair and 80% accurate, and a rule that has been levelled down struggles to
# beat it. The weighted loss gives the same rule a mean TDR of one third, and is not tempted.
# **Accuracy alone cannot tell you whether a repair went well.**
#
# ## Which factors matter?
#
# The paper sums up its study by regressing the relative change on all five factors (its Table 1).
# Each factor has a *reference* level, and each of its other levels gets a column of zeros and
# ones in a matrix $X$. Ordinary least squares then finds the coefficients
#
# $$\hat\beta = (X^\top X)^{-1} X^\top y.$$

# %%
factors = ["loss", "criterion", "group_balance", "class_balance", "pred_bias"]
reference = {"unweighted", "equalized_odds", "no_minority", "balanced", "low", "low_one"}


def study_of(n_groups: int) -> pd.DataFrame:
    """The adjustments with that many groups. Each factor's reference level comes first."""
    table = results[results["groups"] == n_groups].copy()
    for factor in factors:
        levels = table[factor].unique()
        first = [level for level in levels if level in reference]
        others = [level for level in levels if level not in reference]
        table[factor] = pd.Categorical(table[factor], first + others)
    return table


# %%
table = study_of(3)
X = pd.get_dummies(table[factors], drop_first=True, dtype=float)
X.insert(0, "intercept", 1.0)
beta = np.linalg.solve(X.T @ X, X.T @ table["accuracy"])
fitted = smf.ols("accuracy ~ loss + criterion + group_balance + class_balance + pred_bias", table)
lesson.claim("statsmodels finds the same coefficients.", np.allclose(beta, fitted.fit().params))

# %% [markdown]
# The intercept is the fitted change for the reference case: unweighted loss, equalized odds, equal
# groups, equal classes, and low bias against one group. Each other coefficient is what switching
# one factor adds to that, in percentage points of relative change.
#
# Least squares takes the rows to be independent, but each data set supplies eight of them. So
# beside the paper's plain intervals we give intervals *clustered* by data set, which allow for
# that. To try an interaction, write `loss * class_balance` in the formula.


# %%
def regress(n_groups: int, outcome: str) -> pd.DataFrame:
    table = study_of(n_groups)
    formula = f"{outcome} ~ loss + criterion + group_balance + class_balance + pred_bias"
    model = smf.ols(formula, table)
    clustered = model.fit(cov_type="cluster", cov_kwds={"groups": table["data_set"]}, use_t=True)
    fits = synthetic.coefficients(plain=model.fit(), clustered=clustered)
    return fits.assign(groups=n_groups, outcome=outcome)


# %%
ours = [regress(n_groups, outcome) for n_groups in (2, 3) for outcome in ("accuracy", "mean_tdr")]
models = pd.concat([synthetic.published_coefficients(), *ours], ignore_index=True)
three = models[models["groups"] == 3]
lesson.figure("regression_three_groups", plots.regression(three), three)

# %% [markdown]
# Compare each black diamond with the marks beneath it. The paper's data sets were other random
# draws, so we should expect the same pattern and not the same digits. Notice the rows where the
# two panels pull in opposite directions: there, accuracy and mean TDR disagree about what a good
# repair is. Notice too that clustering can narrow an interval: two criteria are compared on the
# same data sets, so the luck of each draw partly cancels.
#
# The paper prints only the three-group models. Its authors saved the two-group ones with their
# code, so we can compare those too.

# %%
two = models[models["groups"] == 2]
lesson.figure("regression_two_groups", plots.regression(two), two)

# %%
effect = models.pivot(index=["groups", "outcome", "term"], columns="source", values="estimate")
large = effect[effect["published"].abs() >= 0.1]
lesson.claim(
    f"All {len(large)} published coefficients of 10 points or more have the same sign here. Over "
    f"all {len(effect)}, ours and the paper's have a correlation of "
    f"{effect['plain'].corr(effect['published']):.2f}.",
    (large["plain"] * large["published"] > 0).all(),
)

# %%
on_accuracy, on_tdr = effect["plain"][3, "accuracy"], effect["plain"][3, "mean_tdr"]
harmful = on_tdr.drop("intercept").nsmallest(3).index
lesson.claim(
    "High bias and two rare classes do the most harm to the mean TDR.",
    set(harmful) == {"pred_bias.high_one", "pred_bias.high_two", "class_balance.two_rare"},
)
small = "group_balance.two_strong_minorities"
lesson.claim(
    f"Small minorities matter more to accuracy ({100 * on_accuracy[small]:+.0f} points) than to "
    f"the mean TDR ({100 * on_tdr[small]:+.0f}), as a larger majority is levelled down.",
    on_accuracy[small] < -abs(on_tdr[small]),
)

# %% [markdown]
# ## A puzzle: the weaker constraint costs more
#
# Equalized odds looks like a relaxation of term-by-term equality, and the paper presents it as
# one: it matches only the totals of each kind of false positive. A weaker constraint should never
# cost more. Yet in the paper's own Table 1, switching from equalized odds to term-by-term *lowers*
# the relative loss of accuracy by eight percentage points. How can that be?
#
# An FPR is an average over the other classes, weighted by how common they are *in that group*.
# So equal matrices give equal FPRs only if the groups have the same class shares $\pi^a_c$. It
# gets worse. Everybody receives some decision, so in each group
#
# $$\sum_c \pi^a_c \, \mathrm{TPR}_c + (1 - \pi^a_c) \, \mathrm{FPR}_c = 1.$$
#
# If groups $a$ and $b$ share every TPR and FPR, we can subtract one such equation from the other:
#
# $$\sum_c (\pi^a_c - \pi^b_c) \, (\mathrm{TPR}_c - \mathrm{FPR}_c) = 0.$$
#
# With identical shares this says nothing. With any difference at all, it is one more constraint,
# and it does not fade as the difference shrinks: halve every $\pi^a_c - \pi^b_c$, and it is the
# same equation. Our groups have the same shares in the population, but never quite in a sample.
#
# If this is the cause, the extra cost should vanish on the exact population, and nearly vanish
# once we allow a little tolerance. Let us try both.


# %%
def mean_optimum(tables: list[np.ndarray], criterion: str, slack: float) -> float:
    optima = []
    for counts in lesson.thinned(tables, every=9):
        P = solve(counts, criterion=criterion, loss="weighted", tolerance=slack)
        optima.append(mean_tdr(counts @ P))
    return float(np.mean(optima))


# %%
trials = {
    "samples": (data_sets, 0),
    "populations": (populations, 0),
    "samples, tolerance 0.01": (data_sets, 0.01),
}
puzzle = pd.DataFrame(index=pd.Index(trials, name="best mean TDR on"))
for criterion in ("term_by_term", "equalized_odds"):
    puzzle[criterion] = [mean_optimum(n, criterion, slack) for n, slack in trials.values()]
puzzle["extra cost"] = puzzle["term_by_term"] - puzzle["equalized_odds"]
lesson.table("cost_of_equalized_odds", puzzle)

# %%
sampled, exact, relaxed = puzzle["extra cost"]
lesson.claim(
    f"Exact equalized odds costs {100 * sampled:.1f} points more than term-by-term equality on the "
    "samples, and nothing more on the populations. A tolerance of 0.01 removes most of the excess.",
    exact < 1e-6 < sampled and relaxed < sampled / 2,
)

# %% [markdown]
# The lesson reaches beyond this criterion. A tolerance of exactly 0 obliges the rule to cancel
# every accident of the sample, and that can cost much accuracy.

# %% [markdown]
# ## What we found
#
# These are the conclusions for the default parameters, each checked above.
#
# | Question | The paper | Here |
# |---|---|---|
# | What costs the most mean TDR? | High bias and rare classes | The same |
# | Do small minorities matter? | To accuracy, hardly to mean TDR | The same |
# | Which loss gives trivial rules? | Mostly the unweighted | The same |
# | Is equalized odds the weaker constraint? | Presented as weaker | Only with equal class shares |
# | Who pays? | Not examined | The best-served most (parity aside), but the worst-served too |
#
# ### Limits
#
# - The black boxes are simulated, with evenly spread mistakes and the same mix of classes in every
#   group. A real model can have a lopsided habit that a rule corrects for free, and real groups
#   can differ in ways that make parity costly.
# - Each rule was scored on the rows that it was fitted on. Notebook 06 tries new rows.
# - The regressions add up effects that plainly interact, such as the loss and the class balance.
#   Read them as a summary of this grid of designs, and not as a law.
# - The rule needs each person's group when it decides, and gives different answers to people with
#   the same prediction. In some settings either is unlawful, or simply unacceptable.
# - Equal rates are not the same as good care. If a repair can only level down, the better course
#   may be better data for the group that is served badly.

# %% [markdown]
# ## Exercises
#
# ### Exercise 1
#
# Predict, then run. This black box is perfect, but urgent cases are commoner in the second
# group. Which of the four criteria will overrule it? Decide before you write any code.

# %%
perfect = np.array([np.diag([60, 30, 10]), np.diag([30, 30, 40])])

# %% tags=["solution"]
# Set `answer` to a set of names. To check a guess, try solve(perfect, criterion=...).
answer = {c for c in criteria if accuracy(perfect @ solve(perfect, criterion=c)) < 0.999}

# %%
feedback(
    answer,
    lambda names: (
        {c for c in criteria if c in names} == {c for c in criteria if gap(perfect, c) > 0}
    ),
    hint="Write down each group's PR, TPR and FPR for the class 'urgent'. Which of them differ? "
    "Spell each name as in `criteria`.",
)

# %% [markdown] tags=["solution"]
# Only demographic parity. A perfect model has every TPR at 1 and every FPR at 0, in any group.
# But it calls 10% of one group urgent and 40% of the other, and parity must close that gap by
# making mistakes. When groups differ in their mix of classes, the criteria conflict, and no
# mathematics will choose among them for you.

# %% [markdown]
# ### Exercise 2
#
# By hand. The clinic decides that a term-by-term gap of 0.17 is tolerable, which is half of what
# it had. What share of the majority's predictions must the rule now overrule?

# %% tags=["solution"]
# Set `answer` to a share from 0 to 1.
keep = (0.56 + 0.17 - 0.05) / 0.85  # the majority's TPR is 0.9 keep + 0.1 (1 - keep) / 2
answer = 1 - keep

# %%
unchanged = np.diag(solve(clinic, criterion="term_by_term", tolerance=0.17)[0]).mean()
feedback(
    answer,
    lambda share: abs(share - (1 - unchanged)) < 0.005,
    hint="Keep a prediction with probability p. For which p is the majority's TPR 0.56 + 0.17?",
    shape=(),
    within=(0, 1),
)

# %% [markdown] tags=["solution"]
# A fifth, where exact equality took two fifths. Half the gap is half the price.

# %% [markdown]
# ### Exercise 3
#
# Break the method. A doctor refuses to triage at random, and always takes the likeliest
# decision in each row of `by_hand`. What is the clinic's term-by-term gap then?

# %% tags=["solution"]
# Set `answer` to the gap. For a rule P, that is gap(clinic @ P, "term_by_term").
likeliest = np.eye(3)[by_hand.argmax(axis=2)]
answer = gap(clinic @ likeliest, "term_by_term")

# %%
feedback(
    answer,
    lambda value: abs(value - gap(clinic, "term_by_term")) < 0.005,
    hint="Which decision is the likeliest when the prediction is 'urgent'?",
    shape=(),
    within=(0, 1),
)

# %% [markdown] tags=["solution"]
# It is 0.34 again. The likeliest decision is always the model's own, so the repair has vanished.
# The fairness came entirely from randomization. If decisions must be deterministic, this method
# will not do.

# %% [markdown]
# ### Exercise 4
#
# Break it again. Routine patients grow commoner in both groups, so that the clinic's routine rows
# are multiplied by some number. Beyond which number does the most accurate term-by-term rule stop
# calling anyone urgent?

# %% tags=["solution"]
# Set `answer` to that number, to one decimal place. The clinic as it stands has 1.
answer = 2 * 0.56 / (1 - 0.56)  # at a multiple m, m / (m + 2) of the patients are routine


# %%
def calls_anyone_urgent(multiple: float) -> bool:
    counts = clinic * np.array([[multiple], [1], [1]])
    return (counts @ solve(counts))[..., classes.index("urgent")].sum() > 1e-6


def is_the_turning_point(multiple: float) -> bool:
    return calls_anyone_urgent(multiple - 0.1) and not calls_anyone_urgent(multiple + 0.1)


hint = "A fair rule is right 56% of the time. When does one that ignores the model beat that?"
feedback(answer, is_the_turning_point, hint, shape=(), within=(1, 1000))

# %% [markdown] tags=["solution"]
# About 2.5. Then 56% of patients are routine, and calling everybody routine is as accurate as our
# repair. That rule is perfectly fair, and it misses every urgent patient.
