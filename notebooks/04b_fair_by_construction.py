# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 4b. Can an ensemble be fair by construction?
#
# In notebook 04 we averaged first, and then *repaired* the ensemble: we mitigated its gap by
# post-processing. We could instead make each member fair, and then combine them. But averaging can
# widen a gap, as notebook 01 showed. **Would it undo our work?** The ensembles paper leaves this
# question for future work, so all that follows is ours.
#
# - **You will learn** how to train a network against a gap, and how to compare repairs fairly.
# - **You need** notebook 04.
# - **Running time** is a few seconds, after about half a minute of training the first time.

# %% tags=["parameters"]
profile = "quick"  # smoke only checks that the cells run
seed = 0  # another number trains other members
combine = "mean"  # how members become an ensemble: mean, logit or vote

# %%
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import nn

import fairens
from fairens import ScorePostProcessor
from fairens.datasets import adult
from fairens.lesson import Task, feedback, show, start, style

lesson = start("adult", profile, seed=seed)

# %% [markdown]
# ## Three routes
#
# 1. **Repair the ensemble**, as in notebook 04.
# 2. **Repair each member**, and let the repaired members vote.
# 3. **Train each member with a penalty** on its gap, and average them.
#
# We compare them on the Adult census data of notebook 01b, with a threshold of 0.5. We fixed the
# design before we ran it: the SPD by sex, three runs of ten members, and the one network and
# penalty that follow. Since then we have halved the epochs, only to keep the wait short.
#
# A count of decisions has no gradient, so the penalty works on the scores. In each batch, it takes
# the difference between the two groups' mean scores, and adds its square to the usual loss.


# %%
def unfairness(score: torch.Tensor, y: torch.Tensor, male: torch.Tensor) -> torch.Tensor:
    return (score[male].mean() - score[~male].mean()) ** 2


def fit(X: torch.Tensor, y: np.ndarray, sensitive_features: pd.Series, penalty: float) -> nn.Module:
    y, male = torch.tensor(y), torch.tensor((sensitive_features == "male").to_numpy())
    layers = [nn.Linear(X.shape[1], 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)]
    network = nn.Sequential(*layers)
    optimiser = torch.optim.Adam(network.parameters(), lr=0.003, fused=True)
    for _ in range(5):
        for batch in torch.randperm(len(X)).chunk(len(X) // 256):
            logits = network(X[batch])
            loss = nn.functional.cross_entropy(logits, y[batch])
            if penalty:
                loss += penalty * unfairness(logits.softmax(dim=1)[:, 1], y[batch], male[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return network


# %% [markdown]
# The first two routes start from the same network and seeds, with the penalty switched off.

# %%
inputs, census = map(lesson.thinned, adult.features())
split = np.where(census["split"] == "fairness", "validation", census["split"])  # Eq. 17's rows too


def ensemble_with(penalty: float) -> fairens.Predictions:
    trained = fairens.train(
        partial(fit, penalty=penalty),
        torch.tensor(inputs.to_numpy()),
        census["income"],
        sensitive_features=census["sex"],
        split=split,
        name=f"Adult, penalty {penalty}",
        **lesson.size(runs=3, members=10),
    )
    return replace(trained, combine=combine)


plain, penalised = ensemble_with(0), ensemble_with(4)

# %% [markdown]
# A repaired ensemble is a `Predictions` again, so that we can measure it like any other. In the
# first route it holds the rule's probabilities. In the second it holds the members' votes, of which
# a tie counts half to each side.

# %%
sex, tuning = plain.attributes["sex"], np.asarray(plain.split == "validation")


def rule_for(scores: np.ndarray, gap: float) -> ScorePostProcessor:
    rule = ScorePostProcessor("demographic_parity", gap, as_is=True)  # even a poor rule
    return rule.fit(scores[tuning], plain.labels[tuning], sensitive_features=sex[tuning])


def repair_ensemble(gap: float) -> fairens.Predictions:
    runs = plain.ensemble()[..., 1]
    decided = [[rule_for(s, gap).predict_proba(s, sensitive_features=sex)] for s in runs]
    return replace(plain, probabilities=np.array(decided), combine="mean", randomised=True)


def repair_members(gap: float) -> fairens.Predictions:
    runs = plain.probabilities[..., 1]
    decided = [[rule_for(s, gap).predict_proba(s, sensitive_features=sex) for s in r] for r in runs]
    votes = np.random.default_rng(seed).binomial(1, np.array(decided)[..., 1])
    return replace(plain, probabilities=np.eye(2)[votes], combine="vote")


# %% [markdown]
# A smaller gap costs more accuracy, so the comparison means something only *at equal gap*. A
# penalty cannot be aimed at a gap, but a rule can. So we see what gap the penalised ensemble has
# on the validation rows, and aim the other two at that. The vote may miss, since only its members
# are constrained, so we correct its aim once by the amount of the miss.


# %%
def validation_gap(ensembles: fairens.Predictions) -> float:
    task = Task(ensembles.only("validation"), "sex")
    return task.widest(task.confusions[:, -1])["spd"].mean()


aim = validation_gap(penalised)
miss = validation_gap(repair_members(aim)) - aim
routes = {
    "repair the ensemble": repair_ensemble(aim),
    "repair members, then vote": repair_members(max(aim - miss, 0)),
    "penalise members": penalised,
}
reached = [validation_gap(route) for route in routes.values()]
lesson.claim(
    f"The plain ensemble's validation gap is {validation_gap(plain):.3f}. The three routes' are "
    f"within 0.005 of one another, from {min(reached):.3f} to {max(reached):.3f}.",
    np.ptp(reached) < 0.005,
)

# %% [markdown]
# ### Does averaging undo the members' fairness?
#
# That is notebook 01's question, so we ask it with notebook 01's audit, on the test rows.

# %%
ensembles = {"no repair": plain} | routes
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "The members' votes tie")  # as we said above
    audits = {name: fairens.audit(e).summary.set_index("metric") for name, e in ensembles.items()}
averaging = pd.concat(audits, names=["route"])
member, ensemble = (averaging[model].unstack() for model in ("member", "ensemble"))

# %%
figure, [[whole, close]] = style.panels(1, 2, size=(3.8, 2.6))
palette = [style.MEMBER, style.REPAIRED, style.CONTRAST, style.ENSEMBLE]
for route, colour in zip(audits, palette, strict=True):
    x, y = ([member[m][route], ensemble[m][route]] for m in ("spd", "accuracy"))
    for ax in [whole, close] if route in routes else [whole]:
        ax.plot(x, y, "s-", color=colour, mfc="white", lw=0.8)
        ax.plot(x[1], y[1], "o", color=colour, ms=8, label=route)
whole.set(title="With and without a repair", xlabel="SPD by sex", ylabel="Accuracy", xlim=(0, None))
whole.locator_params(axis="x", nbins=4)
close.set(title="The three routes, close up", xlabel="SPD by sex")
marks = "Dot: the ensemble. Square: its average member, which a repaired ensemble does not have."
style.finish(figure, f"Adult's test rows. {marks}", legend=whole)
lesson.figure("fair_members", figure, averaging)

# %% jupyter={"source_hidden": true}
spd = averaging.xs("spd", level="metric")
fair = spd.loc[["repair members, then vote", "penalise members"]]
removed = spd["member"]["no repair"] - fair["member"]
show(
    spd.drop("repair the ensemble")[["member", "ensemble", "change", "low", "high"]].rename_axis(
        "SPD"
    )
)
lesson.claim(
    "Averaging does not undo the members' fairness here. Even at the top of its 95% interval, it "
    "gives back under a quarter of the gap that was removed: "
    f"{(fair['high'] / removed).max():.0%} at most.",
    fair["high"] < removed / 4,
)

# %% [markdown]
# Compare the first row, where nothing was repaired. These members disagree little, so averaging
# changes their gap little, whether or not they were repaired.
#
# ### Which route is best?
#
# `fairens.compare` sets two ensembles against each other on the same rows. Both are resampled
# together, so the luck of the test set largely cancels, and a small difference can be seen. The
# first route is our baseline, and `change` is what another gains on it.

# %%
baseline, *rivals = routes
against = {name: fairens.compare(routes[baseline], routes[name]) for name in rivals}
versus = pd.concat({name: t.set_index("metric") for name, t in against.items()}, names=["route"])
shown = versus[["first", "second", "change", "low", "high"]].map("{:.4f}".format)
names = {"first": "repaired ensemble", "second": "this route"}
lesson.table("by_construction", versus, shown.rename(columns=names))

# %% jupyter={"source_hidden": true}
gain = 100 * versus.xs("accuracy", level="metric")[["low", "high"]]
lesson.claim(
    "At equal gap, neither rival beats repairing the ensemble by as much as one point of "
    f"accuracy. Their intervals span {gain['low'].min():+.2f} to {gain['high'].max():+.2f} points.",
    gain["high"] < 1,
)

# %% [markdown]
# The gaps were matched on the validation rows, so on the test rows they differ a little. Read each
# accuracy with the SPD beneath it: a route that leaves a wider gap should be more accurate. Read
# the EOD too. Whichever way we reach demographic parity, the true positive rates become unequal.
# Each gap here runs from the group that is ahead under the repaired ensemble, whoever led before.
#
# If the routes are about equally accurate, choose the most convenient. Repairing the ensemble takes
# one rule and no training, and the gap can be set to order. The penalty gives deterministic
# decisions, but its gap is known only after training.
#
# The three routes met on one data set, with one network, one penalty and one gap. These members
# disagree little. Noisier ones, like notebook 01's on faces, may give averaging more to undo.
#
# ## Exercises
#
# ### Exercise 1
#
# Change the loss. Write a penalty for equal opportunity, to take the place of `unfairness`. It
# must be zero when the truly positive people of both groups have the same mean score, whatever the
# others score, and above zero when they do not.


# %% tags=["solution"]
# Set `answer` to a function of the tensors (score, y, male), like `unfairness`.
def answer(score: torch.Tensor, y: torch.Tensor, male: torch.Tensor) -> torch.Tensor:
    return (score[male & (y == 1)].mean() - score[~male & (y == 1)].mean()) ** 2


# %%
def is_for_opportunity(penalty: Callable) -> bool:
    y, male = torch.tensor([1, 1, 0, 1, 0]), torch.tensor([True, True, True, False, False])
    fair, men_ahead, women_ahead = (
        penalty(torch.tensor([0.5, 1.0, 0.4, her_score, 0.1], requires_grad=True), y, male)
        for her_score in (0.75, 0.5, 1.0)
    )
    return abs(fair) < 1e-6 < min(men_ahead, women_ahead) and men_ahead.requires_grad


feedback(
    answer, is_for_opportunity, "Keep the rows where y is 1, and stay in torch for the gradient."
)

# %% [markdown] tags=["solution"]
# The same square, over the positive rows alone. Put it into `unfairness` and rerun, and the members
# train again. Expect a noisier penalty: a batch of 256 holds only about nine high-earning women.
