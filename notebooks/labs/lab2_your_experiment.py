# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Lab 2. Design a controlled experiment
#
# In real data, groups differ in a hundred ways at once, so nobody can say which of them decides
# who gains from averaging. In this lab you make two groups that differ in exactly one way, which
# you choose. **What can you do to a group that changes how much it gains?**
#
# - **You need** notebooks 01 to 03, and NumPy.
# - **Allow** two hours. Each ensemble trains in well under a minute, and is then cached.
# - **Hand in** this notebook, run from top to bottom, with your answers in words where it asks.
#   The four tasks carry 20, 20, 30 and 30 marks.

# %% tags=["parameters"]
profile = "quick"  # smoke only checks that the cells run
seed = 0  # another seed trains other members

# %%
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import nn

import fairens
from fairens.datasets import fashion_mnist
from fairens.lesson import feedback, show, start, style

lesson = start("lab2", profile, seed=seed)

# %% [markdown]
# ## The bench
#
# The task is to tell FashionMNIST's T-shirts from its shirts. Group A sees a garment upright, and
# group B sees it upside down. That lets a network tell the groups apart, and makes neither harder.
#
# We train on 4,000 garments, half in each group. Each of the 2,000 *test* garments appears twice,
# once in each group, so that the luck of which garment went where cannot pass for an effect.

# %%
pictures, garments = fashion_mnist.shirts()
learnt = np.flatnonzero(garments["split"] == "train")[:4000]
tested = np.flatnonzero(garments["split"] == "fashion_mnist")

rows = garments.iloc[[*learnt, *tested, *tested]][["garment"]].reset_index(names="number")
rows["group"] = np.repeat(["A", "B", "A", "B"], 2000)
rows["split"] = np.repeat(["train", "test"], 4000)
images = pictures[rows["number"]].astype(np.float32) / 255
images[rows["group"] == "B"] = images[rows["group"] == "B"][:, ::-1]
show(pd.crosstab([rows["split"], rows["group"]], rows["garment"]))


# %%
def fit(X: torch.Tensor, y: np.ndarray) -> nn.Module:
    network = nn.Sequential(nn.Flatten(), nn.Linear(14 * 14, 64), nn.ReLU(), nn.Linear(64, 2))
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01, fused=True)
    y = torch.as_tensor(y)
    for _ in range(600):  # steps, so that training is as long however many rows there are
        batch = torch.randint(len(X), (128,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(X[batch]), y[batch]).backward()
        optimiser.step()
    return network


def train(images: np.ndarray, rows: pd.DataFrame) -> fairens.Predictions:
    X = nn.functional.avg_pool2d(torch.as_tensor(images), 2)  # 14 × 14 is enough, and quick
    options = {"sensitive_features": rows["group"], "split": rows["split"]}
    return fairens.train(fit, X, rows["garment"], **options, **lesson.size(runs=3, members=10))


untreated = train(images, rows)

# %% [markdown]
# Try an instrument first on a case whose answer you know. `made_up` invents members for our test
# rows, from the probability that each gives to the true class, by (run, member, row).


# %%
def made_up(on_truth: np.ndarray) -> fairens.Predictions:
    second = np.where(untreated.labels == 1, on_truth, 1 - on_truth)
    return replace(untreated, probabilities=np.stack([1 - second, second], axis=-1))


# %% [markdown]
# ## Task 1. Build the instrument (25 minutes)
#
# A test row's *gain* is 1 if the ensemble is right about it and 0 if not, minus the share of the
# members that are right. Write a function that takes a `Predictions` and gives the gains, in an
# array of shape (run, group, garment). The test rows are group A's garments and then the same
# garments, in the same order, in group B.


# %% tags=["solution"]
# Set `answer` to your function.
def gains(predictions: fairens.Predictions) -> np.ndarray:
    p, truth = predictions.probabilities, predictions.labels  # p is (run, member, row, class)
    ensemble_right = p.mean(axis=1).argmax(axis=-1) == truth
    members_right = (p.argmax(axis=-1) == truth).mean(axis=1)
    return (ensemble_right - members_right).reshape(len(p), 2, -1)


answer = gains


# %% tags=["marks:20"]
def gives_the_gains(f: Callable) -> bool:
    trios = np.array([[0.9, 0.9, 0.2], [0.6, 0.6, 0.1], [0.9, 0.8, 0.7], [0.95, 0.4, 0.4]])
    worked_by_hand = np.array([1 / 3, -2 / 3, 0, 2 / 3])
    which = np.random.default_rng(0).integers(4, size=(3, 2, 2000))
    found = f(made_up(trios[which.reshape(3, -1)].swapaxes(1, 2)))
    return np.shape(found) == which.shape and np.allclose(found, worked_by_hand[which], atol=1e-4)


hint = (
    "The ensemble averages scores, and then decides. Keep one gain for each run, group and garment."
)
feedback(answer, gives_the_gains, hint)

# %% [markdown]
# ## Task 2. Measure nothing (20 minutes)
#
# An instrument must read zero when there is nothing to find. Our outcome is *B's gain minus A's*.
# Write a function that takes a `Predictions`, and estimates it with a 95% interval. Two things
# would differ if you did it all again: the garments, and the networks. Allow for both. Try it on
# the untreated groups, and say in a sentence why each garment counts once and not twice.

# %% tags=["solution"]
# Set `answer` to your function. It gives three numbers: the estimate, and the interval's two ends.
from scipy import stats


def advantage(predictions: fairens.Predictions) -> list[float]:
    """B's gain minus A's, with Welch's interval for two sources of noise."""
    gain = gains(predictions)
    lead = gain[:, 1] - gain[:, 0]  # (run, garment)
    by_garment, by_run = lead.mean(axis=0), lead.mean(axis=1)
    sizes = np.array([len(by_garment), len(by_run)])
    variances = np.array([by_garment.var(ddof=1), by_run.var(ddof=1)]) / sizes
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    return [lead.mean(), *stats.t.interval(0.95, freedom, lead.mean(), variances.sum() ** 0.5)]


answer = advantage
show(pd.DataFrame([advantage(untreated)], ["untreated"], ["B's lead", "low", "high"]))


# %% tags=["marks:20"]
def allows_for_both(f: Callable) -> bool:
    trios = np.array([[0.6, 0.6, 0.1], [0.9, 0.8, 0.7], [0.95, 0.4, 0.4]])  # gains: -2/3, 0, 2/3
    # In the first case the runs are alike, and a garment's two rows mostly are: B leads by 4/3 on
    # 60 garments. In the second the garments are alike, and B leads by 0, 2/3 and 2/3 in the runs.
    by_garment = np.tile([0, 2], (3, 2, 1000))
    by_garment[:, 1, :120] = 2
    by_run = np.ones((3, 2, 2000), int)
    by_run[1:, 1] = 2
    for which, lead, error in [(by_garment, 0.04, 0.0051), (by_run, 4 / 9, 2 / 9)]:
        estimate, low, high = f(made_up(trios[which.reshape(3, -1)].swapaxes(1, 2)))
        if not (
            abs(estimate - lead) < 1e-3 and low < lead < high and 2.8 < (high - low) / error < 9
        ):
            return False
    return True


hint = (
    "Take B minus A for each garment in each run. The interval should widen when the garments "
    "differ in that, and also when only the runs do."
)
feedback(answer, allows_for_both, hint)

# %% [markdown] tags=["solution"]
# A garment's two rows are not independent: a puzzling shirt puzzles either way up. Taking their
# difference first cancels what they share, and leaves one number for each garment.

# %% [markdown]
# ## Task 3. Choose a treatment (35 minutes)
#
# Now change one thing about group B. You might mislabel some of its training rows, blur or darken
# its pictures, add noise, make it rare, or change its mix of classes. **Before you train**, write
# down your hypothesis, the doses that you will try, and the result that would prove you wrong.
#
# Then write `treat(images, rows, dose)`, which returns new images and rows. A dose of 0 must change
# nothing. No dose may touch group A, or remove a test row.

# %% [markdown] tags=["solution"]
# *Hypothesis.* The rarer a group is in training, the less the data pin down the networks on it.
# They will disagree more, and so it will gain more from averaging. The doses remove 0%, 50%, 90%
# and 98% of B's training rows. We are wrong if B's lead does not rise with the dose.


# %% tags=["solution"]
# Set `answer` to your function.
def make_rare(images: np.ndarray, rows: pd.DataFrame, dose: float) -> tuple:
    may_go = (rows["group"] == "B") & (rows["split"] == "train")
    stays = ~may_go | (np.random.default_rng(0).random(len(rows)) >= dose)
    return images[stays], rows[stays]


answer = make_rare


# %% tags=["marks:15"]
def is_controlled(treat: Callable) -> bool:
    def same(dose: float, which: str) -> bool:
        new_images, new_rows = treat(images.copy(), rows.copy(), dose)
        now, then = new_rows.eval(which).to_numpy(), rows.eval(which).to_numpy()
        return np.array_equal(new_images[now], images[then]) and np.array_equal(
            new_rows[now], rows[then]
        )

    tested_rows = treat(images.copy(), rows.copy(), 0.5)[1].query("split == 'test'")
    return (
        same(0, "number >= 0")
        and same(0.5, "group == 'A'")
        and not same(0.5, "group == 'B'")
        and len(tested_rows) == 4000
    )


feedback(answer, is_controlled, hint="A dose of 0.5 must change B, and only B; 0 changes nothing.")

# %% [markdown]
# ## Task 4. Run it, and say what it shows (40 minutes)
#
# Train an ensemble for each of your doses. Plot B's lead against the dose, with intervals, and
# each group's accuracy beside it. Then answer in at most 300 words. Was your hypothesis right? What
# else did your treatment change that could explain the result? Is a group that gains more *better
# off*? There is no expected result here, and a hypothesis that fails loses no marks.

# %% tags=["solution"]
# Set `answer` to your table, with a row for each dose.
answer = pd.DataFrame(index=pd.Index([0, 0.5, 0.9, 0.98], name="dose"))
for dose in answer.index:
    treated = train(*make_rare(images, rows, dose))
    is_right = treated.ensemble().argmax(axis=-1) == treated.labels
    answer.loc[dose, ["lead", "low", "high"]] = advantage(treated)
    answer.loc[dose, ["A", "B"]] = is_right.reshape(-1, 2, 2000).mean(axis=(0, 2))
show(answer)

figure, [[left, right]] = style.panels(1, 2)
doses = [f"{dose:.0%}" for dose in answer.index]
left.errorbar(doses, answer["lead"], answer["high"] - answer["lead"], fmt="o", color=style.ENSEMBLE)
left.axhline(0, color=style.MEMBER)
left.set(xlabel="B's training rows removed", ylabel="B's gain minus A's")
right.plot(doses, answer[["A", "B"]], marker="o", label=["A", "B"])
right.set(xlabel="B's training rows removed", ylabel="The ensemble's accuracy")
right.legend()
show(figure, "B's extra gain, and both groups' accuracy, against the dose")

last = answer.iloc[-1]
ending = "borne out" if last["low"] > 0 else "refuted" if last["high"] < 0 else "not borne out"
lesson.claim(
    f"At the highest dose B's lead is {last['lead']:+.3f} ({last['low']:+.3f} to "
    f"{last['high']:+.3f}), so the hypothesis is {ending}. Either way, rarity costs B far more "
    f"than averaging returns: it ends {last['A'] - last['B']:.3f} behind A in accuracy.",
    last["A"] - last["B"] > 2 * abs(last["lead"]),
)

# %% [markdown] tags=["solution"]
# The hypothesis has two steps: from rarity to disagreement, and from disagreement to gain. Either
# can fail. Members that see the same few examples can agree on the same mistakes, and averaging
# does nothing for a shared mistake. A follow-up should measure the disagreement too.
#
# The treatment also changed more than one thing. With the number of steps fixed, fewer rows mean
# more passes over each, in group A as well. Giving A's rows to make up the total would separate the
# two. And all three runs share one draw of B's remaining rows, so the intervals do not allow for
# that draw.
#
# Last, gaining more is not being better off. The right-hand panel is what group B lives with.

# %% [markdown] tags=["marking"]
# ## Marking guide
#
# | Task | Marks | Full marks for | Common faults |
# |---|---|---|---|
# | 1 | 20 | gains that match the audit | averaging decisions where scores are meant |
# | 2 | 20 | pairing by garment (10); noise from the runs (10) | 4,000 rows taken as independent |
# | 3 | 30 | hypothesis, doses and refutation written first (15); one thing changed, in B alone (15) | mislabelling the *test* rows; doses added after looking |
# | 4 | 30 | every dose shown, with intervals (10); a conclusion that they support (10); a rival explanation, and gain told from level (10) | a trend read into overlapping intervals |
#
# Mark the design and the reasoning, never the direction of the result.
