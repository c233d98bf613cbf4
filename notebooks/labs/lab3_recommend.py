# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Lab 3. Audit an ensemble, and write the recommendation
#
# A lender wants to offer a cheap loan to people who earn over $50,000, and cannot see their pay.
# Its data team has replaced one network by an average of ten, and asks to deploy it. The head of
# compliance, who knows no statistics, asks you. **Should she sign?** She will read one page.
#
# The lender is invented. The people are real, from the 1994 US census (UCI Adult), and the scores
# are the stored scores of ten networks that never saw them.
#
# - **You need** notebooks 01 and 04, and pandas. Notebooks 07 and 09 help with Task 3.
# - **Allow** two hours. Nothing is trained.
# - **Hand in** this notebook, run from top to bottom, ending in your page. The four tasks carry
#   15, 20, 25 and 40 marks.

# %% tags=["parameters"]
seed = 0  # another seed splits the people differently

# %%
from collections.abc import Callable

import numpy as np
import pandas as pd

import fairens
from fairens.lesson import example_file, feedback, say, show, start

lesson = start("lab3")

# %% [markdown]
# We set half of the people aside, as *next year's* applicants. Fit nothing on them.

# %%
people = pd.read_csv(example_file)
people["score"] = people.filter(like="model_").mean(axis=1)
people["qualified"] = people["over_50k"] == "yes"
this_year = people.sample(frac=0.5, random_state=seed)
next_year = people.drop(this_year.index)
show(this_year.groupby(["sex", "race"])["qualified"].agg(people="size", qualified="sum"))

# %% [markdown]
# ## Task 1. Who is missed? (20 minutes)
#
# The lender makes an offer when the score is above 0.5. Without fairens, write a function that
# takes a table like `this_year`, and gives the share of its qualified women who get one, and the
# share of its qualified men. Try it. Then say why you would show the head of compliance this, and
# not only the share of *all* women and men who get one.


# %% tags=["solution"]
# Set `answer` to your function. It gives two shares: [women, men].
def recognised(rows: pd.DataFrame) -> list[float]:
    qualified = rows[rows["qualified"]]
    return (qualified["score"] > 0.5).groupby(qualified["sex"]).mean().tolist()


answer = recognised
show(pd.DataFrame([recognised(this_year)], ["this year"], ["women", "men"]))


# %% tags=["marks:10"]
def counts_the_qualified(f: Callable) -> bool:
    nine = this_year[:9].assign(sex=["male"] * 5 + ["female"] * 4)
    nine["over_50k"] = ["yes"] * 4 + ["no"] + ["yes"] * 3 + ["no"]
    nine["qualified"] = nine["over_50k"] == "yes"
    nine["score"] = [0.9, 0.8, 0.6, 0.2, 0.1, 0.7, 0.4, 0.3, 0.9]
    return np.allclose(f(nine), [1 / 3, 3 / 4], atol=0.005)  # two decimal places will do


hint = (
    "Use the table that you are given. Divide by its qualified women or men, and put women first."
)
feedback(answer, counts_the_qualified, hint)

# %% [markdown] tags=["solution"]
# Far fewer women than men earned over $50,000 in 1994, so even a perfect model would make them
# fewer offers. A gap among the *qualified* cannot be put down to that. She should see both, because
# the law may ask about either.

# %% [markdown]
# ## Task 2. Is averaging to blame? (25 minutes)
#
# Audit this year's rows with `fairens.audit`, by sex and by race. Find the change that averaging
# made to the gap of Task 1 (the EOD by sex). In three sentences: how large is the gap, how much of
# it is due to averaging, and about which group do you know least?

# %% tags=["solution"]
# Set `answer` to the change in that gap, and the two ends of its interval.
report = fairens.audit(this_year, "over_50k", sensitive_features=["sex", "race"], members="model_*")
summary = report.summary.set_index(["attribute", "metric"])
show(summary[["member", "ensemble", "ensemble_low", "ensemble_high", "change", "low", "high"]])
eod = summary.loc["sex", "eod"]
answer = eod[["change", "low", "high"]].tolist()


# %% tags=["marks:10"]
def is_the_audits(three: list[float]) -> bool:
    audit = fairens.audit(this_year, "over_50k", sensitive_features="sex", members="model_*")
    row = audit.summary.query("metric == 'eod'").iloc[0]
    slack = [1e-3, *[(row["high"] - row["low"]) / 5] * 2]  # another bootstrap gives other ends
    return all(np.abs(np.ravel(three) - row[["change", "low", "high"]].to_numpy(float)) < slack)


hint = (
    "The change is the ensemble's gap minus the average member's. Give its interval, not the gap's."
)
feedback(answer, is_the_audits, hint, shape=(3,), within=(-1, 1))

# %% [markdown] tags=["solution"]
# Read the gap from the column `ensemble`, and averaging's part in it from `change`. The widest
# intervals are by race: qualified people who are not white are the fewest, so we know least of
# them.

# %% [markdown]
# ## Task 3. Write a rule by hand (30 minutes)
#
# Keep 0.5 for men. From this year's rows, find the threshold for women that recognises the same
# share of qualified women as of men. Then try your rule on next year's applicants, beside at least
# one rule from `fairens.ScorePostProcessor`. How many offers does each add or take away, and to
# whom? Does the gap stay closed?

# %% tags=["solution"]
# Set `answer` to the threshold for women.
qualified = this_year[this_year["qualified"]]
answer = qualified.query("sex == 'female'")["score"].quantile(1 - recognised(this_year)[1])

rule = fairens.ScorePostProcessor("equal_opportunity", 0.02, no_harm=True, random_state=seed)
rule.fit(this_year["score"], this_year["qualified"], sensitive_features=this_year["sex"])
offers = {
    "as proposed": next_year["score"] > 0.5,
    "by hand": next_year["score"] > next_year["sex"].map({"female": answer, "male": 0.5}),
    "fitted": rule.predict(next_year["score"], sensitive_features=next_year["sex"]),
}
options = pd.DataFrame(
    {
        "gap": np.diff(recognised(next_year.assign(score=offered)))[0],
        "mistakes": (offered != next_year["qualified"]).sum(),
        "offers to women": offered[next_year["sex"] == "female"].sum(),
        "offers to men": offered[next_year["sex"] == "male"].sum(),
    }
    for offered in offers.values()
).set_axis(list(offers))
show(options)


# %% tags=["marks:10"]
def closes_the_gap(for_women: float) -> bool:
    offered = this_year["score"] > this_year["sex"].map({"female": for_women, "male": 0.5})
    rates = fairens.group_rates(
        this_year["qualified"], offered, sensitive_features=this_year["sex"]
    )
    return np.ptp(rates["tpr"]) < 0.01


feedback(
    answer,
    closes_the_gap,
    hint="Sort the qualified women by score. How far down must you go?",
    shape=(),
    within=(0, 1),
)

# %% [markdown] tags=["solution"]
# Compare each row of the table with the first. This year's gap is closed by construction, and next
# year's is not quite, because both thresholds were fitted to one sample.

# %% [markdown]
# ## Task 4. The page (45 minutes)
#
# Write your recommendation in at most 400 words, with at most one table or figure. The question is
# open: signing, signing with a repair (mitigation by post-processing), and refusing can all be
# defended. Your page must say
#
# - what she should do, in its first sentence;
# - how large the gap is and whom it hurts, in numbers of people;
# - whether averaging caused it;
# - what your remedy costs, and who pays;
# - what you are unsure of, and what would change your advice.
#
# Use no abbreviation that she would have to look up.

# %% tags=["solution"]
# Compute here any numbers that your page quotes.
women, men = recognised(this_year)
extra = options.loc["by hand"] - options.loc["as proposed"]
moved = "narrowed it" if eod["change"] < 0 else "widened it"
blame = "made no change that we can tell from noise" if eod["low"] < 0 < eod["high"] else moved
say(
    "Sign for the averaging, but do not launch until counsel has ruled on the remedy below.",
    f"Of 100 qualified men, the model makes an offer to {100 * men:.0f}. Of 100 qualified women, "
    f"it makes one to {100 * women:.0f}. Allowing for the size of our sample, the true shortfall "
    f"is between {100 * eod['ensemble_low']:.0f} and {100 * eod['ensemble_high']:.0f} in 100.",
    f"Going back to one network would not mend this. A single network's shortfall is "
    f"{100 * eod['member']:.0f} in 100, and averaging {blame}.",
    f"The remedy is a lower threshold, or pass mark, for women. On {len(next_year):,} other applicants, it made "
    f"{extra['offers to women']:.0f} more offers to women, took none from men, and changed the "
    f"number of wrong decisions by {extra['mistakes']:+.0f}. The shortfall went from "
    f"{100 * options.loc['as proposed', 'gap']:.0f} to {100 * options.loc['by hand', 'gap']:.0f} "
    "in 100. The lender bears the risk of the added loans.",
    "That remedy uses each applicant's sex, which lending law may forbid even for this purpose. "
    "If so, we should test a rule that does not ask for it, and take advice on that too.",
    f"Our figures rest on {(qualified['sex'] == 'female').sum()} qualified women, so a few points "
    "either way are noise, and we know even less about smaller groups. The records are from 1994, "
    "and we took their incomes as true. Repeat this check on each quarter's applicants.",
    lead="Recommendation.",
)
lesson.claim(
    "The members already had most of the gap: averaging moved it by less than half of its size.",
    abs(eod["change"]) < abs(eod["ensemble"]) / 2,
)

# %% [markdown] tags=["solution"]
# The page is the output of the cell above, so that its numbers are always those of this run.

# %% [markdown] tags=["marking"]
# ## Marking guide
#
# | Task | Marks | Full marks for | Common faults |
# |---|---|---|---|
# | 1 | 15 | the function (10); base rates named as the reason (5) | dividing by the whole group |
# | 2 | 20 | the change and its interval (10); level told from change, and the least certain group named (10) | blaming averaging for the whole gap |
# | 3 | 25 | the threshold (10); two rules judged on next year's rows, in people (15) | reporting this year's gap, which is zero by construction |
# | 4 | 40 | a decision first (5); the five points (25); a lay reader could act on it (10) | jargon; no cost; no uncertainty; silence on using sex to decide |
#
# Any of the three recommendations can earn full marks, if the page's own numbers support it.
