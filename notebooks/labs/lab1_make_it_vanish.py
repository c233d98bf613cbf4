# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Lab 1. Make the effect vanish
#
# A colleague has trained ten networks to guess age from a face, and averaged them. As notebook 01
# found, the average is more accurate, and it widens the gaps between men and women. **Can you train
# an ensemble that is about as accurate, and whose averaging leaves the gaps alone?** And if so,
# have you made anything fairer?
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
from fairens.datasets import eigenfaces
from fairens.lesson import feedback, show, start, style

lesson = start("lab1", profile, seed=seed)

# %% [markdown]
# ## Your colleague's ensemble
#
# The data are notebook 01's eigenfaces, whose labels are other people's perceptions. The networks
# learn from 20,000 faces. Another 10,000 are yours to *practise* on, as often as you like. The
# *final* ones, FairFace's test set, are for Task 3, once you have made up your mind.

# %%
inputs, people = map(lesson.thinned, eigenfaces.features())
parts = {"train": "train", "validation": "practice", "fairness": "practice", "fairface": "final"}
split = people["split"].map(parts)
X = torch.tensor(inputs.to_numpy())


# %%
def fit(
    X: torch.Tensor, y: np.ndarray, epochs: int = 10, decay: float = 0.0, rate: float = 0.003
) -> nn.Module:
    network = nn.Sequential(
        nn.Linear(X.shape[1], 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    )
    optimiser = torch.optim.Adam(network.parameters(), lr=rate, weight_decay=decay, fused=True)
    y = torch.as_tensor(y)
    for _ in range(epochs):
        for batch in torch.randperm(len(X)).split(256):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(X[batch]), y[batch]).backward()
            optimiser.step()
    return network


# %% [markdown]
# `ensemble` trains ten members with any such function. `effect` says what averaging them changed.


# %%
def ensemble(fit: Callable, rows: str = "practice") -> fairens.Predictions:
    options = {"sensitive_features": people["gender"], "split": split, **lesson.size(members=10)}
    return fairens.train(fit, X, people["age"], **options).only(rows)


def effect(predictions: fairens.Predictions) -> pd.DataFrame:
    summary = fairens.audit(predictions, as_is=True).summary.set_index("metric")
    return summary[["member", "ensemble", "change", "low", "high"]]


theirs = ensemble(fit)
show(effect(theirs))

# %% [markdown]
# ## Task 1. Check one number (20 minutes)
#
# Do not take the table on trust. Write a function that takes `scores` and `is_man`, as below, and
# gives the average member's SPD: the share of men that it calls old, minus the share of women. Does
# it agree with the table?

# %%
scores = theirs.probabilities[0, :, :, 1]  # (member, person): the probability of "old"
is_man = (theirs.attributes["gender"] == "male").to_numpy()


# %% tags=["solution"]
# Set `answer` to your function, and try it: answer(scores, is_man)
def answer(scores: np.ndarray, is_man: np.ndarray) -> float:
    called_old = scores > 0.5
    return float(called_old[:, is_man].mean() - called_old[:, ~is_man].mean())


answer(scores, is_man)


# %% tags=["marks:15"]
def lets_members_decide(f: Callable) -> bool:
    two_members = np.array([[0.9, 0.8, 0.4, 0.6, 0.1], [0.7, 0.4, 0.9, 0.2, 0.3]])
    men_first = np.array([True, True, True, False, False])
    found = [f(two_members, men_first), f(two_members, ~men_first)]
    return np.allclose(found, [5 / 12, -5 / 12], atol=1e-3)


hint = (
    "Let each member decide first, and average afterwards. The other order is the ensemble. "
    "Use the arrays that you are given, and keep the sign."
)
feedback(answer, lets_members_decide, hint)

# %% [markdown]
# ## Task 2. Find the lever (25 minutes)
#
# Averaging can change a decision only where members disagree. Write a function that takes a
# `Predictions`, and gives the probability that two *different* members, picked at random, disagree
# about a person picked at random. Then say, in two sentences and before you train anything, what
# you will change to lower it, and why.


# %% tags=["solution"]
# Set `answer` to your function.
def disagreement(predictions: fairens.Predictions) -> float:
    yes = (predictions.probabilities[0, :, :, 1] > 0.5).sum(axis=0)
    n = predictions.n_members
    return float(np.mean(2 * yes * (n - yes) / (n * (n - 1))))


answer = disagreement


# %% tags=["marks:10"]
def counts_the_pairs(f: Callable) -> bool:
    # Of four members' six pairs, these kinds of people divide none, three and four.
    kinds = np.array([[0.9, 0.6, 0.7, 0.8], [0.45, 0.55, 0.6, 0.9], [0.1, 0.4, 0.6, 0.7]])
    which = np.random.default_rng(0).integers(3, size=len(theirs.labels))
    old = kinds[which].T[None]
    made_up = replace(theirs, probabilities=np.stack([1 - old, old], axis=-1))
    return abs(f(made_up) - np.array([0, 3 / 6, 4 / 6])[which].mean()) < 1e-3


hint = "Compare decisions, not scores, and never pair a member with itself."
feedback(answer, counts_the_pairs, hint)

# %% [markdown] tags=["solution"]
# Ten passes let each network begin to memorise its 20,000 faces, and each fills the space between
# them in its own way. Large steps add noise of their own. So we expect fewer epochs, weight decay
# or smaller steps to lower the disagreement and the effect with it.

# %% [markdown]
# ## Task 3. Make it vanish (50 minutes)
#
# Try at least three changes to `fit`, on the practice rows. Keep a table of everything that you
# try, failures too, and plot the effect against the disagreement. Then choose one. It passes if,
# on the final rows:
#
# 1. its ensemble's accuracy is at most 0.01 below your colleague's, which allows for noise; and
# 2. averaging moves none of the three gaps by as much as 0.01.
#
# Ten copies of one network would meet the second condition, so your members must differ.

# %% tags=["solution"]
# Set `answer` to the function that you chose, such as partial(fit, epochs=5).
attempts = {
    "as given": fit,
    "2 epochs": partial(fit, epochs=2),
    "decay 0.01": partial(fit, decay=0.01),
    "decay 0.03": partial(fit, decay=0.03),
    "decay 0.01, small steps": partial(fit, decay=0.01, rate=0.0005),
    "decay 0.02, small steps": partial(fit, decay=0.02, rate=0.0005),
}
log = pd.DataFrame(index=pd.Index(attempts, name="attempt"))
for name, attempt in attempts.items():
    predictions = ensemble(attempt)
    table = effect(predictions)
    log.loc[name, "disagreement"] = disagreement(predictions)
    log.loc[name, "accuracy"] = table.loc["accuracy", "ensemble"]
    log.loc[name, "largest move"] = table.drop("accuracy")["change"].abs().max()
show(log)

figure, [[ax]] = style.panels()
sns.scatterplot(log, x="disagreement", y="largest move", hue="attempt", s=60, ax=ax)
show(figure, "The largest change in a gap, against the members' disagreement")

good_enough = log[log["accuracy"] >= log.loc["as given", "accuracy"]]
chosen = attempts[good_enough["largest move"].idxmin()]
answer = chosen


# %% tags=["marks:10"]
def passes(fit_of_yours: Callable) -> bool:
    yours = ensemble(fit_of_yours, "final")
    table, to_beat = effect(yours), effect(ensemble(fit, "final"))
    show(table)
    return (
        table.loc["accuracy", "ensemble"] >= to_beat.loc["accuracy", "ensemble"] - 0.01
        and table.drop("accuracy")["change"].abs().max() < 0.01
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
answer = fairens.compare(ensemble(fit, "final"), ensemble(chosen, "final"))
show(answer.set_index("metric")[["first", "second", "change", "low", "high"]])

gaps = effect(ensemble(chosen, "final")).drop("accuracy")
before = effect(ensemble(fit, "final")).drop("accuracy")["change"].abs().max()
lesson.claim(
    f"Averaging moved a gap by {before:.3f}, and now moves none by more than "
    f"{gaps['change'].abs().max():.3f}.",
    before > 0.01 > gaps["change"].abs().max(),
)
lesson.claim(
    "It cost under 0.01 of accuracy.", answer.query("metric == 'accuracy'")["change"] > -0.01
)
widest = answer.set_index("metric").drop("accuracy")[["first", "second"]].max()
lesson.claim(
    f"Yet the ensemble's widest gap has grown, from {widest['first']:.2f} to {widest['second']:.2f}.",
    widest["second"] > widest["first"],
)

# %% [markdown] tags=["solution"]
# The colleague has mixed up a *change* with a *level*. We removed what averaging adds to the gaps.
# But we did so by making each member steadier, and noise was what kept a member's gaps small
# (notebook 02). So the members now have the wide gaps that only the ensemble had, or wider ones.
# Closing them takes post-processing (notebook 04) or another training objective (notebook 04b).
#
# Nor have we shown that the effect can always be removed for free. Here much of the members'
# disagreement was overfitting, so removing it cost little accuracy. Where averaging still helps
# well-trained members, the disagreement is worth having. And this is one ensemble of each kind: the
# intervals allow for the sample of people, not for a retraining.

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
