# %% [markdown]
# # Lab 1. Make the effect vanish
#
# A colleague has trained ten networks to screen census records for high incomes, and averaged them.
# A screen should miss few people, so it flags any score above 0.1. As notebook 01 found, averaging
# then moves the gaps between groups by several points. **Can you train an ensemble that is at least
# as good, and whose averaging leaves the gaps alone?** And if so, have you made anything fairer?
#
# - **You need** notebook 01, and enough PyTorch to change a training loop.
# - **Allow** two hours. Each ensemble trains in under a minute, and is then cached.
# - **Hand in** this notebook, run from top to bottom, with your answers in words where it asks.
#   The four tasks carry 15, 20, 35 and 30 marks.

# %% tags=["parameters"]
profile = "quick"  # smoke only checks that the cells run
seed = 0  # another seed trains other members

# %%
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from torch import nn

import fairens
from fairens.datasets import adult
from fairens.lesson import Lesson, feedback, show, style

lesson = Lesson.of("lab1", globals())

# %% [markdown]
# ## Your colleague's ensemble
#
# The data are UCI Adult. The networks learn from 4,000 people. Half of the others are yours to
# *practise* on, as often as you like. The *final* half is for Task 3, once you have made up your
# mind.

# %%
inputs, people = adult.features()
shuffled = np.random.default_rng(0).permutation(len(people))
split = np.where(shuffled % 2, "practice", "final")
split[shuffled < (500 if profile == "smoke" else 4000)] = "train"
X = torch.tensor(inputs.to_numpy())


# %%
def fit(X: torch.Tensor, y: np.ndarray, epochs: int = 100, decay: float = 0.0) -> nn.Module:
    network = nn.Sequential(
        nn.Linear(X.shape[1], 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    )
    optimiser = torch.optim.Adam(network.parameters(), lr=0.003, weight_decay=decay, fused=True)
    y = torch.as_tensor(y)
    for _ in range(epochs):
        for batch in torch.randperm(len(X)).split(256):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(X[batch]), y[batch]).backward()
            optimiser.step()
    return network


# %% [markdown]
# `ensemble` trains ten members with any such function. `effect` says what averaging them changed.
# Accuracy at so low a threshold rewards flagging too few, so we judge a model by its *AUROC*: the
# chance that it scores a person with a high income above one without.


# %%
def ensemble(fit: Callable, rows: str = "practice") -> fairens.Predictions:
    members = 2 if profile == "smoke" else 10
    options = {"sensitive_features": people[["sex", "race", "age"]], "split": split, "seed": seed}
    trained = fairens.train(fit, X, people["income"], members=members, **options)
    return replace(trained.only(rows), threshold=0.1, performance="auroc")


def effect(predictions: fairens.Predictions) -> pd.DataFrame:
    summary = fairens.audit(predictions).summary.set_index(["attribute", "metric"])
    return summary[["member", "ensemble", "change", "low", "high"]]


theirs = ensemble(fit)
show(effect(theirs))

# %% [markdown]
# ## Task 1. Check one number (20 minutes)
#
# Do not take the table on trust. From the scores below, compute the average member's SPD by race:
# the share of white people that it flags, minus the share of the others.

# %%
scores = theirs.probabilities[0, :, :, 1]  # (member, person): the probability of a high income
is_white = (theirs.attributes["race"] == "white").to_numpy()

# %% tags=["solution"]
# Set `answer` to the average member's SPD by race.
flagged = scores > 0.1
answer = flagged[:, is_white].mean() - flagged[:, ~is_white].mean()

# %%
feedback(
    answer,
    lambda spd: abs(spd - effect(theirs).loc[("race", "spd"), "member"]) < 1e-4,
    hint="Let each member decide first, and average afterwards. The other order is the ensemble.",
    shape=(),
    within=(-1, 1),
)

# %% [markdown]
# ## Task 2. Find the lever (25 minutes)
#
# Averaging can change a decision only where members disagree. Write a function that takes a
# `Predictions`, and gives the chance that two *different* members, picked at random, disagree
# about a person picked at random. Then say, in two sentences and before you train anything, what
# you will change to lower it, and why.


# %% tags=["solution"]
# Set `answer` to your function.
def disagreement(predictions: fairens.Predictions) -> float:
    yes = (predictions.probabilities[0, :, :, 1] > 0.1).sum(axis=0)
    n = predictions.n_members
    return float(np.mean(2 * yes * (n - yes) / (n * (n - 1))))


answer = disagreement

# %%
first, second = np.triu_indices(len(scores), 1)
feedback(
    answer,
    lambda f: np.isclose(f(theirs), np.mean((scores[first] > 0.1) != (scores[second] > 0.1))),
    hint="Compare decisions, not scores, and never pair a member with itself.",
)

# %% [markdown] tags=["solution"]
# A hundred passes over 4,000 people let each network memorise them, and each fills the space
# between them in its own way. So we expect anything that limits memorising, such as fewer epochs
# or weight decay, to lower the disagreement and the effect with it.

# %% [markdown]
# ## Task 3. Make it vanish (50 minutes)
#
# Try at least three changes to `fit`, on the practice rows. Keep a table of everything that you
# try, failures too, and plot the effect against the disagreement. Then choose one. It passes if,
# on the final rows:
#
# 1. its ensemble's AUROC is at least your colleague's; and
# 2. averaging moves none of the nine gaps by as much as 0.01.
#
# Ten copies of one network would meet the second condition, so your members must differ.

# %% tags=["solution"]
# Set `answer` to the function that you chose, such as partial(fit, epochs=50).
attempts = {
    "as given": fit,
    "20 epochs": partial(fit, epochs=20),
    "5 epochs": partial(fit, epochs=5),
    "20 epochs, decay": partial(fit, epochs=20, decay=0.01),
}
log = pd.DataFrame(index=pd.Index(attempts, name="attempt"))
for name, attempt in attempts.items():
    predictions = ensemble(attempt)
    table = effect(predictions)
    log.loc[name, "disagreement"] = disagreement(predictions)
    log.loc[name, "auroc"] = table.loc[("sex", "auroc"), "ensemble"]
    log.loc[name, "largest move"] = table.drop("auroc", level="metric")["change"].abs().max()
show(log)

figure, [[ax]] = style.panels()
sns.scatterplot(log, x="disagreement", y="largest move", hue="attempt", s=60, ax=ax)
show(figure, "The largest change in a gap, against the members' disagreement")

good_enough = log[log["auroc"] >= log.loc["as given", "auroc"]]
answer = attempts[good_enough["largest move"].idxmin()]


# %%
def passes(fit_of_yours: Callable) -> bool:
    yours = ensemble(fit_of_yours, "final")
    table, to_beat = effect(yours), effect(ensemble(fit, "final"))
    show(table)
    auroc = ("sex", "auroc")
    return (
        table.loc[auroc, "ensemble"] >= to_beat.loc[auroc, "ensemble"]
        and table.drop("auroc", level="metric")["change"].abs().max() < 0.01
        and np.ptp(yours.probabilities, axis=1).any()
    )


feedback(answer, passes, hint="See which condition fails. Do the members still overfit?")

# %% [markdown]
# ## Task 4. Is it fairer? (25 minutes)
#
# This question is open. Your colleague says: "The effect has gone, so the new ensemble is fair."
# Answer in at most 300 words, with one table. `fairens.compare(first, second)` sets two ensembles
# side by side on the same people. Say also what your result cannot tell you about other data.

# %% tags=["solution"]
# Set `answer` to the table that supports your reply.
chosen = answer
answer = fairens.compare(ensemble(fit, "final"), ensemble(chosen, "final"))
show(answer.set_index(["attribute", "metric"])[["first", "second", "change", "low", "high"]])

gaps = effect(ensemble(chosen, "final")).drop("auroc", level="metric")
before = effect(ensemble(fit, "final")).drop("auroc", level="metric")["change"].abs().max()
lesson.claim(
    f"Averaging moved a gap by {before:.3f}, and now moves none by more than "
    f"{gaps['change'].abs().max():.3f}.",
    before > 0.01 > gaps["change"].abs().max(),
)
lesson.claim(
    f"Yet the new ensemble's widest gap is {gaps['ensemble'].max():.2f}, over ten times that.",
    gaps["ensemble"].max() > 10 * gaps["change"].abs().max(),
)

# %% [markdown] tags=["solution"]
# The colleague has mixed up a *change* with a *level*. We removed what averaging adds to the gaps.
# We did not touch what each member learns from the data, which is far larger, and the table shows
# that a better-trained model need not have smaller gaps. Closing them takes a repair (notebook 04)
# or another training objective.
#
# Disagreement need not be the whole story, either. Two attempts can disagree equally and move the
# gaps unequally, because at a low threshold one very confident member can carry the average.
#
# Nor have we shown that the effect can always be removed for free. Here the members' disagreement
# was pure overfitting, so removing it cost nothing. Where averaging still adds accuracy to
# well-trained members, as it does on faces, the disagreement is worth having. And this is one
# ensemble of each kind: the intervals allow for the sample of people, not for a retraining.

# %% [markdown] tags=["marking"]
# ## Marking guide
#
# | Task | Marks | Full marks for | Common faults |
# |---|---|---|---|
# | 1 | 15 | members decide before they are averaged | the ensemble's SPD; the sign reversed |
# | 2 | 20 | the function (10); a prediction with a mechanism, made beforehand (10) | variance of scores; a member paired with itself |
# | 3 | 35 | three attempts logged, with failures (10); the plot (5); a choice made on practice rows (10); it passes (10) | choosing on the final rows; fixing the seed inside `fit` |
# | 4 | 30 | level told from change (15); intervals used (5); limits of one data set and one run (10) | "not significant" read as "no effect" |
#
# Give the last 10 marks of Task 3 also to a student who misses narrowly and explains why.
