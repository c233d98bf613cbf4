# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 9. Which repair would you deploy?
#
# A lender offers a cheap loan to people whom its model takes to earn over $50,000. The model makes
# offers to men three times as often as to women, and the lender has resolved to close most of that
# gap. Notebook 04 would say: *repair* the model, which is to mitigate the gap by post-processing,
# with a linear program. But then each department has its say. Finance prices the mistakes, and caps
# the number of loans. The board wants no group to lose. Counsel dislikes randomized decisions, and
# forbids asking an applicant's sex. **Can one rule satisfy them all, and will it still work next
# month?**
#
# Neither paper goes this far, but their program does. Each constraint is one more line of it.
#
# - **You will learn** to add costs, a budget and a floor to a repair, to tell when constraints
#   conflict, to make a rule deterministic or group-unaware, and to watch a rule in use.
# - **You need** the linear program of notebook 04 or 05.
# - **Running time** is about 10 seconds. The lender and its prices are invented. The people are
#   real (UCI Adult, 1994), and their scores are stored ones, from an ensemble of ten networks.

# %% tags=["parameters"]
miss_cost = 3.0  # of refusing a qualified person, where a bad loan costs 1
budget = 0.2  # the largest share of applicants who can get an offer
min_ratio = 0.8  # women's rate of offers ÷ men's, and the reverse, must reach this
seed = 0  # of the split into this month's applicants and next month's

# %%
import cvxpy as cp
import numpy as np
import pandas as pd
import seaborn as sns
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fairens
from fairens.datasets import adult
from fairens.lesson import example_file, feedback, say, show, start, style

lesson = start("deployment")

# %% [markdown]
# ## The applicants
#
# We call a person *qualified* if they do earn over $50,000. Half of the people apply this month,
# and we fit every rule to them. The other half apply next month.

# %%
stored = pd.read_csv(example_file)
people = stored[["sex", "over_50k"]].assign(
    qualified=stored["over_50k"] == "yes", score=stored.filter(like="model_").mean(axis=1)
)
now = people.sample(frac=0.5, random_state=seed)
later = people.drop(now.index)

# %% [markdown]
# As in notebook 04, a rule sees only which *cell* a score falls in. We take forty cells of equal
# size, with an extra edge at the model's own threshold of 0.5, and count who is in each.

# %%
edges = np.union1d(now["score"].quantile(np.arange(1, 40) / 40), [0.5])


def count(cell: np.ndarray, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """This month's unqualified and qualified people, each by (sex, cell). Women come first."""
    counts = np.zeros((2, 2, cells))
    np.add.at(counts, (now["qualified"].astype(int), (now["sex"] == "male").astype(int), cell), 1)
    return counts[0], counts[1]


bad, good = count(np.searchsorted(edges, now["score"]), len(edges) + 1)

# %% [markdown]
# The unknown, $P_{ac}$, is the probability of an offer for a person of sex $a$ in cell $c$. All
# that anybody has asked about is a sum of counts times $P$, and so is linear in it.

# %%
P = cp.Variable(good.shape, bounds=[0, 1])
good_offers, bad_offers = (cp.sum(cp.multiply(n, P), axis=1) for n in (good, bad))

offer_rate = (good_offers + bad_offers) / (good + bad).sum(axis=1)  # for women, and for men
recall = good_offers / good.sum(axis=1)  # the true positive rate: offers among the qualified
offered = cp.sum(good_offers + bad_offers) / len(now)
missed, bad_loans = good.sum() - cp.sum(good_offers), cp.sum(bad_offers)
cost = (miss_cost * missed + bad_loans) / len(now)

# %% [markdown]
# Each rule gets a line in a ledger. The first is the model as it stands, which makes an offer in
# every cell above 0.5.

# %%
COLUMNS = ["cost", "offered", "women offered", "men offered", "women's recall", "men's recall"]


def line(rule: str) -> pd.DataFrame:
    """The ledger's line for the present value of P."""
    figures = [cost.value, offered.value, *offer_rate.value, *recall.value]
    return pd.DataFrame([figures], pd.Index([rule], name="rule"), COLUMNS)


P.value = np.tile(np.append(0, edges) >= 0.5, (2, 1)).astype(float)
model, own_recall = line("the model"), recall.value
show(model)

# %% [markdown]
# ## Finance: what does a mistake cost?
#
# Both papers count every mistake alike. Our lender does not: losing a good customer costs it
# `miss_cost` bad loans. With honest probabilities, an offer then pays whenever
# $p \times \text{miss cost} > (1 - p) \times 1$, which for a cost of 3 means any score above ¼.
# The program does not need that reasoning. We only give it the cost to minimise.


# %%
def solve(rule: str, constraints: list[cp.Constraint], beside: pd.DataFrame) -> pd.DataFrame | None:
    """The line of the cheapest rule within the constraints, if any, shown under another line."""
    problem = cp.Problem(cp.Minimize(cost), constraints)
    problem.solve(solver=cp.HIGHS)
    if problem.status != cp.OPTIMAL:
        say(f"No rule meets these constraints together: {rule}.")
        return None
    show(pd.concat([beside, line(rule)]))
    return line(rule)


cheapest = solve("cheapest", [], model)

# %% [markdown]
# This is the baseline to price fairness against. Compare a fair rule with the model's own threshold
# instead, and fairness may seem to be free, only because that threshold was badly placed.
#
# But there is money for only so many loans. That is our first constraint.

# %%
within_budget = offered <= budget
capped = solve("budget", [within_budget], cheapest)

# %% [markdown]
# ## Compliance: the four-fifths rule
#
# US employment guidelines take it as evidence of adverse impact, or disparate impact, when one
# group is selected at less than four fifths of another's rate. The lender borrows that test. A
# ratio is not linear, but we can multiply it out.

# %%
four_fifths = offer_rate >= min_ratio * offer_rate[::-1]
fair = solve("budget, ratio", [within_budget, four_fifths], capped)

# %%
change = 100 * (fair.iloc[0] - capped.iloc[0])
to_women, to_men = change[["women's recall", "men's recall"]].round() + 0.0
say(
    f"Against the cheapest rule on the same budget, the ratio changes the offers to 100 qualified "
    f"women by {to_women:+.0f}, and to 100 qualified men by {to_men:+.0f}."
)
lesson.claim("A further constraint cannot lower the cost.", change["cost"] > -1e-6)

# %% [markdown]
# ## The board: nobody levelled down
#
# Closing a gap by serving the better-served group worse is *levelling down*. To forbid it, we ask
# that each group's recall stay at least what the model gave it.

# %%
no_harm = recall >= own_recall
harmless = solve("budget, ratio, no harm", [within_budget, four_fifths, no_harm], fair)

# %% [markdown]
# Until now, a fair rule always existed: at worst, refuse everybody. Now constraints can conflict,
# and no solver can settle that. What the program *can* do is say how far one of them must give way.
# Turn one constraint into the objective, and ask for the smallest budget that would meet the
# others.

# %%
needed = cp.Problem(cp.Minimize(offered), [four_fifths, no_harm]).solve(solver=cp.HIGHS)
raised = float(max(budget, np.ceil(100 * needed + 1) / 100))  # a round figure, with a little room
say(f"It takes offers to {needed:.1%} of applicants. Suppose that finance allows {raised:.0%}.")
three_constraints = [offered <= raised, four_fifths, no_harm]
agreed = solve("raised budget, ratio, no harm", three_constraints, fair)

# %% [markdown]
# The package takes the same constraints as options. If the first budget is too small, it names the
# conflict.


# %%
def fit(proxy: pd.Series | None = None, **changes: object) -> fairens.ScorePostProcessor | None:
    """The package's rule for the three constraints, or for some changes to them."""
    options = {"budget": raised, "min_ratio": min_ratio, "no_harm": True} | changes
    rule = fairens.ScorePostProcessor("demographic_parity", costs={"fn": miss_cost}, **options)
    rule.set_params(random_state=seed)
    try:
        return rule.fit(now["score"], now["over_50k"], sensitive_features=now["sex"], proxy=proxy)
    except fairens.InputError as conflict:
        say(str(conflict), lead="InputError:")
        return None


if fit(budget=budget):
    say("At this budget there is no conflict.")

# %% [markdown]
# Given the raised one, it should match our line of the ledger. It places its cells' edges wherever
# they help most, so it may do slightly better. It also says in words what the rule does, for the
# people who must approve it.

# %%
aware = fit()
told = aware.explain()
say(*told.words)
saved = agreed["cost"].item() - told.summary["cost_after"]
lesson.claim("The package's cost is within 0.01 of ours.", abs(saved) < 0.01)

# %% [markdown]
# ## Counsel: no randomized decisions
#
# To land exactly on a limit, the program gives some cells a probability between 0 and 1. Counsel
# does not want to tell an applicant that she lost a draw. A deterministic threshold is a row of $P$
# that holds only 0s and 1s, and never falls as the score rises.

# %%
deterministic = [cp.Variable(P.shape, boolean=True) == P, P[:, 1:] >= P[:, :-1]]
by_thresholds = solve(
    "raised budget, ratio, no harm, deterministic", three_constraints + deterministic, agreed
)

# %% [markdown]
# Whole numbers turn the program into a search, and forty cells leave it little to choose from.
# With `chance=False`, the package searches over a thousand thresholds for each group. The result is
# a rule that a clerk could apply.

# %%
certain = fit(chance=False)
say(*certain.explain().words[:3])
extra = certain.explain().summary["cost_after"] - told.summary["cost_after"]
lesson.claim(
    f"A deterministic rule costs little more here: {extra:.4f} an applicant.", extra < 0.01
)

# %% [markdown]
# It is not always so. A threshold moves a group's true and false positive rates together, so under
# equalized odds no useful thresholds may exist. The package then says so, and names a tolerance
# that would do.
#
# ## Counsel: do not ask
#
# Those rules have one threshold for women and another for men, which lending law often forbids. A
# *group-unaware* rule may use the attribute while it is fitted, but never when it decides. In the
# program, that is one more line: both rows of $P$ are the same.

# %%
unaware = P[0] == P[1]
all_unaware = solve(
    "raised budget, ratio, no harm, group-unaware", [*three_constraints, unaware], agreed
)

# %% [markdown]
# If that cannot be done, something must give. We let the board's constraint go, and see what is
# left.

# %%
only_score = solve(
    "raised budget, ratio, group-unaware", [offered <= raised, four_fifths, unaware], agreed
)

# %% [markdown]
# The score alone says little about sex. Women are more common among the low scores, so to reach
# them the rule must make offers *there*, to men and women alike.
#
# The application form says more. We learn a *proxy*, the probability of being a man, from its other
# answers, on people who are in neither month.

# %%
features, census = adult.features()
form = features.drop(columns=["sex_Female", "sex_Male"])
is_past = census["split"] == "train"
guesser = LogisticRegression(max_iter=1000).fit(form[is_past], census["sex"][is_past] == "male")
proxy = pd.Series(guesser.predict_proba(form[census["split"] == "adult"])[:, 1], people.index)

# %% [markdown]
# Cells now cross the score with the proxy, and all else is as before. The counts still hold each
# person's true sex, so the ratio is met exactly this month, however poor the proxy is. A poor one
# only costs more. Exercise 3 has you write this by hand. The package calls it `blind=True`. We
# try it with the board's constraint restored, and let that go again only if we must.

# %%
unasked = fit(proxy[now.index], blind=True) or fit(proxy[now.index], blind=True, no_harm=False)
lesson.claim(
    "With the proxy, one group-unaware rule meets the budget and the ratio, and does no harm.",
    unasked.no_harm,
)
with_proxy, without = unasked.explain().summary["cost_after"], only_score["cost"].item()
say(
    f"It costs {with_proxy:.3f}. With the score alone, a group-unaware rule costs "
    f"{without:.3f}, even without the board's constraint. The rule that asks costs "
    f"{told.summary['cost_after']:.3f}."
)
auroc = roc_auc_score(now["sex"], proxy[now.index])
say(f"The proxy tells men from women with an AUROC of {auroc:.2f}, where 0.5 is guessing.")

# %% [markdown]
# The better the proxy, the more counsel may still object. This form has the answers *husband* and
# *wife*. **A rule that guesses your sex in order to treat you differently may be no more lawful
# than one that asks.** Being group-unaware is a fact about a rule's inputs, and not a legal
# opinion.
#
# ## Next month
#
# All of those figures came from the people that the rules were fitted to. Here is what the model
# and the three rules would do to next month's applicants.

# %%
score, sex = later["score"], later["sex"]
p_offer = {
    "the model": score > 0.5,
    "asks for sex": aware.predict_proba(score, sensitive_features=sex)[:, 1],
    "asks, deterministic": certain.predict_proba(score, sensitive_features=sex)[:, 1],
    "group-unaware, with a proxy": unasked.predict_proba(score, proxy=proxy[later.index])[:, 1],
}
by_person = later.assign(**p_offer).melt(["sex", "qualified"], list(p_offer), "rule", "offered")
by_person["offered"] = by_person["offered"].astype(float)
outcomes = by_person.groupby(["qualified", "rule", "sex"])["offered"].mean()

figure, [axes] = style.panels(1, 2, size=(3.4, 2.2), sharex=True, sharey=True)
for ax, is_qualified in zip(axes, [True, False], strict=True):
    shares = outcomes[is_qualified].reset_index()
    look = {"hue": "sex", "hue_order": ["female", "male"], "legend": not is_qualified}
    sns.barplot(shares, x="offered", y="rule", order=list(p_offer), ax=ax, **look)
    title = "Qualified applicants" if is_qualified else "Unqualified applicants"
    ax.set(title=title, xlabel="Share who get an offer", ylabel="", xlim=(0, 1))
lesson.figure("next_month", figure, outcomes.reset_index())

# %%
women, men = (outcomes[True, "asks for sex", sex] for sex in ("female", "male"))
lesson.claim(
    "Nearly equal rates of offers are not equal treatment of equals. The rule that asks makes an "
    f"offer to {women:.0%} of qualified women, and to {men:.0%} of qualified men.",
    women > men,
)

# %% [markdown]
# Far fewer women than men were qualified, so a useful rule meets the ratio by giving women better
# odds than men of the same class. Whether that is redress or a new unfairness depends on what you
# think of incomes in 1994. Exercise 2 tries another criterion.
#
# A budget is a constraint on the fitted rows, and next month may bring more strong applicants than
# there are loans. `places` makes a hard cap. Here we have only nine tenths of the loans that the
# rule wants.

# %%
applicants = {"sensitive_features": later["sex"], "keys": later.index}
loans = int(0.9 * (certain.predict(later["score"], **applicants) == "yes").sum())
offers = certain.predict(later["score"], **applicants, places=loans) == "yes"
lesson.claim(f"No more than {loans:,} offers are made.", offers.sum() <= loans)

# %% [markdown]
# A fitted rule sits on its limits, so on new people it often strays a little past them (notebook
# 07). `fairens.check` asks whether it has strayed by more than sampling noise explains.

# %%
check = fairens.check(aware, later["score"], later["over_50k"], sensitive_features=later["sex"])
say(*check.words)

# %% [markdown]
# Now suppose that an advertisement goes out in a magazine for managers, read mostly by men. We
# simulate that by dropping half of the men who score below 0.5. Nobody has repaid a loan yet, so
# there are no labels.

# %%
stays_away = (later["sex"] == "male") & (later["score"] < 0.5) & (later.index % 2 == 0)
shifted = later[~stays_away]
alarm = fairens.check(aware, shifted["score"], sensitive_features=shifted["sex"])
say(*alarm.words)
lesson.claim("The check raises the alarm for the shifted month.", alarm.status == 3)

# %% [markdown]
# From a shell, `aware.save("rule.json")` and `fairens check rule.json batch.csv` do the same, and
# the command exits with 3 on an alarm.
#
# ## So which would you deploy?

# %%
lines = [model, cheapest, capped, fair, harmless, agreed, by_thresholds, all_unaware, only_score]
ledger = pd.concat(lines)  # which skips the rules that were impossible
summary, rates = unasked.explain().summary, unasked.explain().rates
name = f"raised budget, ratio, {'no harm, ' if unasked.no_harm else ''}group-unaware with a proxy"
share = np.average(rates["pr_after"], weights=rates["n"])
ledger.loc[name] = [summary["cost_after"], share, *rates["pr_after"], *rates["tpr_after"]]
lesson.table("ledger", ledger)

# %% [markdown]
# The program cannot say. It has told us what each constraint costs, which constraints cannot be had
# together, and how far one must give way. Somebody must still choose among more loans, fewer offers
# to qualified men, and a wider gap, and somebody must say whether a proxy is lawful. What we can
# insist on is that they choose with this table in front of them, and look again next month.
#
# ## Exercises
#
# ### Exercise 1
#
# A clinic finds that a missed illness costs nine times as much as a false positive. Its scores are
# honest probabilities. Above which score should it call a patient back?

# %% tags=["solution"]
# Set `answer` to the score.
answer = 1 / (1 + 9)

# %%
feedback(
    answer,
    lambda p: abs(9 * p - (1 - p)) < 0.02,
    hint="At that score, the expected costs of calling and of not calling are equal.",
    shape=(),
    within=(0, 1),
)

# %% [markdown] tags=["solution"]
# 0.1. A rule that maximises accuracy has its threshold at 0.5, and for a rare illness may call
# nobody at all. That is perfectly fair, and useless.

# %% [markdown]
# ### Exercise 2
#
# Replace the four-fifths rule by equal opportunity: the two recalls must be within 0.02 of each
# other. Write that as a cvxpy constraint. Before you run it, guess whether it needs a larger or a
# smaller budget to harm nobody.

# %% tags=["solution"]
# Set `answer` to the constraint.
answer = cp.abs(recall[0] - recall[1]) <= 0.02
least = cp.Problem(cp.Minimize(offered), [answer, no_harm]).solve(solver=cp.HIGHS)
say(f"It takes offers to {least:.1%} of applicants, where the ratio took {needed:.1%}.")


# %%
def allows_just_that(constraint: cp.Constraint | list[cp.Constraint]) -> bool:
    """Push the gap as far as the constraint allows, each way."""
    limits = constraint if isinstance(constraint, list) else [constraint]
    leads = [recall[0] - recall[1], recall[1] - recall[0]]
    widest = [cp.Problem(cp.Maximize(lead), limits).solve(solver=cp.HIGHS) for lead in leads]
    return np.allclose(widest, 0.02)


feedback(answer, allows_just_that, hint="Bound the difference of the recalls in both directions.")

# %% [markdown] tags=["solution"]
# At the default ratio, smaller. Few women are qualified, so raising their recall takes few offers.
# The criterion is the largest choice on this page, and the program does not make it.

# %% [markdown]
# ### Exercise 3
#
# Build the group-unaware rule's cells by hand. Give each of this month's applicants a cell number,
# from the score's cell and the fifth of the proxy's values that they fall in. Sex must play no
# part.

# %% tags=["solution"]
# Set `answer` to an array with a whole number for each row of `now`.
answer = (
    5 * np.searchsorted(edges, now["score"]) + pd.qcut(proxy[now.index], 5, labels=False).to_numpy()
)


# %%
def crosses_both(cell: np.ndarray) -> bool:
    pairs = [
        np.searchsorted(edges, now["score"]),
        pd.qcut(proxy[now.index], 5, labels=False).to_numpy(),
    ]
    agreeing = pd.crosstab(np.asarray(cell), pairs)
    return min(agreeing.max(axis=0).sum(), agreeing.max(axis=1).sum()) > 0.99 * len(now)


feedback(
    answer,
    crosses_both,
    hint="Two people share a cell only if they share both parts. Try np.searchsorted and pd.qcut.",
    shape=(len(now),),
)

# %% [markdown] tags=["solution"]
# Pass these to `count`, in the cell that makes `bad` and `good`, and the whole ledger follows. With
# 200 cells, some hold a handful of people, and the program will gladly exploit their luck. That is
# why a rule must be judged on another month.
