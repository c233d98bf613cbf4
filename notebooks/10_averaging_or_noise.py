# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 10. Is it the averaging, or the noise?
#
# Few people now train ten networks from scratch. They fine-tune one that somebody else trained,
# average its weights, sample its dropout, or distil it. **Do these recipes widen gaps as a deep
# ensemble does?** The ensembles paper does not ask, so **all of this notebook is ours, and not the
# paper's.**
#
# Notebook 02's account makes a bold prediction. It says that a network's noise drags every group's
# rate towards one half, and so hides part of the gap between them. If so, there is nothing special
# about an ensemble: *whatever* takes the noise away should uncover the gap, and putting noise back
# should hide it again. We test both.
#
# - **You will learn** eight recipes in a few lines each, what each does to a gap, and why the
#   narrower gap of one noisy network is a bad bargain.
# - **You need** notebooks 01 and 02. A *repair* is mitigation by post-processing, as in 04.
# - **Running time** is about a minute on two cores the first time, once the members of notebook 01
#   are trained.

# %% tags=["parameters"]
profile = "quick"  # smoke or quick
seed = 0  # another number trains other members
runs = None  # how many times each recipe is followed, in place of three
members = None  # how many members a recipe has, in place of ten

# %%
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from torch import nn

import fairens
from fairens import Predictions, ScorePostProcessor
from fairens.lesson import feedback, say, show, start, style, wording
from fairens.plots import recipes as plots

lesson = start("recipes", profile, seed=seed, runs=runs, members=members)

# %% [markdown]
# ## Eight recipes
#
# The task is that of notebook 01: guess from a face's 96 numbers whether it is old, and compare
# men with women. We follow each recipe three times, with the settings that we first wrote down.
#
# **Seeds.** We take the data, the network, the loop and the trained members from notebook 01, as
# you last saved it.

# %%
first = lesson.notebook_01()
X, faces, network, learn = first.X, first.faces, first.network, first.learn

of_age = first.of_age
chosen_runs = of_age.probabilities if runs else of_age.probabilities[:3]
seeds = replace(of_age, probabilities=chosen_runs, attributes=of_age.attributes[["gender"]])
n_members = seeds.n_members


def follow(fit: Callable, name: str, members: int = n_members) -> Predictions:
    return fairens.train(
        fit, X, faces["age"], sensitive_features=faces[["gender"]], split=faces["split"],
        runs=seeds.n_runs, members=members, seed=seed, name=name,
    )  # fmt: skip


# %% [markdown]
# **Dropout passes.** Train one network with dropout, and leave the dropout on. Each pass over the
# data silences other units, and counts as a member. A `fit` that returns a list gives all the
# members of a run at once.


# %%
def drop_out(layer: nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    return nn.functional.dropout(inputs[0], 0.5, training=True)


def dropout_passes(X: np.ndarray, y: np.ndarray) -> list[nn.Module]:
    model = network(X.shape[1])
    linear_layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    for layer in linear_layers[1:]:
        layer.register_forward_pre_hook(drop_out)  # silences half of what goes into the layer
    return [learn(model, X, y)] * n_members


# %% [markdown]
# **Snapshots** are copies of one network, taken after each epoch. **Fine-tunes** set out from one
# half-trained network, and each goes on for an epoch in its own order. Since they stay close
# together, we can also average their *weights*, which gives one network, known as a **soup**.


# %%
def snapshots(X: np.ndarray, y: np.ndarray) -> list[nn.Module]:
    model = network(X.shape[1])
    return [deepcopy(learn(model, X, y, epochs=1)) for _ in range(n_members)]


def fine_tunes(X: np.ndarray, y: np.ndarray) -> list[nn.Module]:
    half_trained = learn(network(X.shape[1]), X, y, epochs=5)
    return [learn(deepcopy(half_trained), X, y, epochs=1) for _ in range(n_members)]


def soup(models: list[nn.Module]) -> nn.Module:
    blend, states = deepcopy(models[0]), [model.state_dict() for model in models]
    blend.load_state_dict({name: sum(s[name] for s in states) / len(states) for name in states[0]})
    return blend


# %% [markdown]
# **A forest** is the oldest ensemble, and its members are trees. Their votes can tie, and we then
# count half a decision each way. **Logistic regression** has one best fit, which it finds whatever
# the seed, so it has no such noise to begin with.


# %%
def trees(X: np.ndarray, y: np.ndarray) -> list:
    return RandomForestClassifier(n_members).fit(X, y).estimators_


def no_seed(X: np.ndarray, y: np.ndarray) -> LogisticRegression:
    return LogisticRegression().fit(X, y)


# %%
with_members = {
    "seeds": seeds,
    "dropout passes": follow(dropout_passes, "dropout passes"),
    "snapshots": follow(snapshots, "snapshots"),
    "fine-tunes": follow(fine_tunes, "fine-tunes"),
    "forest": follow(trees, "forest"),
}
souped = follow(lambda X, y: soup(fine_tunes(X, y)), "soup", members=1)  # the same fine-tunes
logistic = follow(no_seed, "logistic regression", members=1)

# %% [markdown]
# **A distilled network** learns to copy an ensemble. We show it the faces that are in neither the
# training set nor the test set, with the ensemble's probabilities in place of their labels.
# `predictions_of` runs such networks, one for each run, and returns their scores as `Predictions`.


# %%
@torch.no_grad()
def predictions_of(models: list[nn.Module], inputs: np.ndarray, like: Predictions) -> Predictions:
    """An ensemble of one network for each run, from the inputs of the rows that are in `like`."""
    batches = torch.tensor(inputs).split(1024)
    scores = [torch.cat([model(batch) for batch in batches]).softmax(dim=1) for model in models]
    return replace(like, probabilities=np.array(scores)[:, None])


# %%
held_out = X[faces["split"] != "train"]
is_spare = seeds.split != "fairface"
teachers = seeds.take(is_spare).ensemble().astype(np.float32)  # (run, row, class)

torch.manual_seed(seed)
students = [learn(network(X.shape[1]), held_out[is_spare], teacher) for teacher in teachers]
distilled = predictions_of(students, held_out, like=seeds)

# %% [markdown]
# ## What each recipe does
#
# Every recipe turns something noisy into something steadier. To measure the move, we set its result
# against *one member picked at random*. For the soup, that is one of its fine-tunes. For the
# distilled network and for logistic regression, it is one plain network. `fairens.compare` gives
# paired intervals, which allow for the test rows and for the runs.
#
# `randomized` holds decisions that are drawn with given probabilities, so that fairens counts their
# expected outcome. `random_member` uses it for a member picked at random, whose probability of a
# decision is the share of members that make it. `move` compares that with a recipe's result.


# %%
def randomized(rows: Predictions, probabilities: np.ndarray) -> Predictions:
    """Decisions that are drawn with these probabilities, of shape (run, row, class)."""
    return replace(rows, probabilities=probabilities[:, None], randomised=True)


def random_member(rows: Predictions) -> Predictions:
    return randomized(rows, rows.member_decisions().mean(axis=1))


def move(members: Predictions, result: Predictions) -> pd.DataFrame:
    table = fairens.compare(random_member(members), result)
    table = table.rename(columns={"first": "member", "second": "result"})
    columns = ["attribute", "metric", "advantaged", "class", "member", "result", "change"]
    return table.query("metric != 'aod'")[[*columns, "low", "high"]]


def stacked(tables: dict[str, pd.DataFrame], name: str) -> pd.DataFrame:
    return pd.concat(tables, names=[name]).reset_index(name).reset_index(drop=True)


# %%
pairs = {name: (rows, rows) for name, rows in with_members.items()} | {
    "soup": (with_members["fine-tunes"], souped),
    "distilled": (seeds, distilled),
    "logistic regression": (seeds, logistic),
}
moves = stacked({name: move(*pair) for name, pair in pairs.items()}, "recipe")


# %% jupyter={"source_hidden": true}
figure, [axes] = style.panels(1, 3, size=(2.7, 2.5), sharey=True)
plots.draw_moves(axes, moves, averaged=list(with_members))
style.finish(figure, f"Guessing age on FairFace, by gender. {plots.HOW_TO_READ}", legend=axes[0])
lesson.figure("moves", figure, moves)
show(plots.levels(moves, "recipe"))

# %% jupyter={"source_hidden": true}
by_recipe = moves.set_index(["metric", "recipe"])
lesson.claim(
    "Every recipe moves accuracy up, and the gap in being called old (SPD) with it.",
    by_recipe.loc[["accuracy", "spd"], "change"] > 0,
)
widening = by_recipe.loc["spd"]
lesson.claim(
    f"No ensemble is needed at the end. One distilled network widens the SPD by "
    f"{widening['change']['distilled']:.3f}, where its teachers widen it by "
    f"{widening['change']['seeds']:.3f}. Both intervals exclude zero.",
    widening["low"][["distilled", "seeds"]] > 0,
)
unsure = widening.query("low <= 0 <= high").index
say(f"The SPD's interval includes zero for: {wording.joined(unsure) or 'none of them'}.")

# %% [markdown]
# Read the table as well as the figure. A recipe can move the gap little because its members have
# little noise to lose, and then they *start* with a wide gap. And noise is not the whole story.
# Logistic regression is a different kind of model, and so is a network trained with dropout. Their
# gaps also come from what they can and cannot learn, on which our account is silent.
#
# ## Putting the noise back
#
# Those recipes change many things at once. Here is a cleaner test. Take the ensemble of seeds, and
# add to each person's log-odds a random number that knows nothing of their face or their gender. If
# noise is all that made the members look fairer, then noise of the members' size should bring back
# both their accuracy and their gap. We need not draw it, since the probability that normal noise
# carries a score across zero is known.

# %%
test = seeds.only("fairface")
logs = np.log(test.probabilities.clip(1e-30), dtype=float)
log_odds = logs[..., 1] - logs[..., 0]  # (run, member, row)
centre, members_noise = log_odds.mean(axis=1), np.sqrt(log_odds.var(axis=1).mean())


def shaken(times: float) -> Predictions:
    """The ensemble, with so many times the members' noise."""
    old = norm.cdf(centre / (times * members_noise + 1e-12))
    return randomized(test, np.stack([1 - old, old], axis=-1))


# %%
def measure(rows: Predictions) -> pd.Series:
    old, is_man = rows.ensemble_decisions()[..., 1].mean(0), rows.attributes["gender"] == "male"
    accuracy = np.where(rows.labels == 1, old, 1 - old).mean()
    return pd.Series({"accuracy": accuracy, "spd": old[is_man].mean() - old[~is_man].mean()})


dial = pd.DataFrame({times: measure(shaken(times)) for times in np.arange(9) / 4}).T
member, ensemble = measure(random_member(test)), measure(test)

# %% jupyter={"source_hidden": true}
figure, [[ax]] = style.panels(size=(5.5, 2.8))
ax.plot(dial["accuracy"], dial["spd"], ".-", color=style.CONTRAST, label="ensemble + noise")
for times, point in dial.iloc[2::2].iterrows():
    ax.annotate(f"× {times:g}", point, xytext=(5, -9), textcoords="offset points")
for name, point in {"member": member, "ensemble": ensemble}.items():
    ax.plot(*point, linestyle="", markersize=8, label=name, **style.MODELS[name])
ax.margins(0.08)
ax.set(title="Adding noise narrows the gap, but lowers accuracy", xlabel="Accuracy", ylabel="SPD")
style.finish(figure, "× 1 is noise of the members' own size. Nothing is fitted.", legend=ax)
lesson.figure("noise_put_back", figure, dial.rename_axis("times").reset_index())

# %% jupyter={"source_hidden": true}
undone = (ensemble - dial.loc[1]) / (ensemble - member)
lesson.claim(
    f"The members' gap comes back. Noise of their size undoes {undone['spd']:.0%} of the widening, "
    f"and {undone['accuracy']:.0%} of the gain in accuracy: both within half of a perfect 100%.",
    (undone - 1).abs() < 0.5,
)
left = move(test, shaken(1)).set_index("metric").loc["spd"]
say(
    f"The shaken ensemble's SPD less the members' is {wording.signed(left['change'])}, with an "
    f"interval from {wording.signed(left['low'])} to {wording.signed(left['high'])}."
)

# %% [markdown]
# The match need not be exact, because real noise is not the same size for everyone, as ours is. So
# look also at whether the grey square lies on the line. Where it does, a member is no fairer than
# an ensemble that has been made equally inaccurate at random.
#
# ## Does the forecast carry over?
#
# Notebook 02 turned the account into a formula. An audit's `forecast_check` uses it on the first
# half of the members to forecast what averaging will do to the other half. We try that on every
# recipe that has members.

# %%
audits = {name: fairens.audit(rows) for name, rows in with_members.items()}
forecasts = stacked({name: audit.forecast_check for name, audit in audits.items()}, "recipe")

# %% jupyter={"source_hidden": true}
figure, [axes] = style.panels(1, len(audits), size=(1.75, 1.9), sharex=True, sharey=True)
for ax, (name, part) in zip(axes, forecasts.groupby("recipe", sort=False), strict=True):
    rates, gaps = (part[part["metric"].isin(kind)] for kind in (["tpr", "fpr"], ["spd", "eod"]))
    ax.axline((0, 0), slope=1, color=style.MEMBER, linestyle="--")
    ax.plot("forecast", "observed", "o", data=rates, color=style.ENSEMBLE, label="TPRs and FPRs")
    ax.plot("forecast", "observed", "D", data=gaps, color=style.CONTRAST, label="SPD and EOD")
    ax.set(title=name, xlabel="Forecast change")
axes[0].set(ylabel="Real change")
style.finish(figure, "Dashed: a perfect forecast.", legend=axes[0])
lesson.figure("forecasts", figure, forecasts)

# %% jupyter={"source_hidden": true}
of_spd = forecasts.query("metric == 'spd'").set_index("recipe")[["forecast", "observed"]]
show(of_spd.add_suffix(" change in SPD"))
independent = of_spd.loc[["seeds", "dropout passes", "forest"]]
lesson.claim(
    "For seeds, dropout passes and trees, the change in SPD is within a third of its forecast.",
    (independent["observed"] / independent["forecast"] - 1).abs() < 1 / 3,
)
reached = of_spd["observed"]["snapshots"] / of_spd["forecast"]["snapshots"]
lesson.claim(
    f"For snapshots the forecast overshoots: the real change is {reached:.0%} of it.", reached < 1
)

# %% [markdown]
# The formula takes members to be alike, each with noise of its own. Snapshots are not alike: the
# early ones are still learning, and each shares most of its noise with the one before.
#
# ## What is the narrower gap worth?
#
# One might conclude that a single noisy network is the fairer choice. But consider how it gets its
# narrow gap. Train it again with another seed, and many people get the other decision, although
# nothing about them has changed. (Cooper and others, arXiv:2301.11562, and Long and others,
# arXiv:2306.09425, study this *arbitrariness*.)
#
# There is another way to the same gap. We keep the ensemble, and give each group a threshold, as in
# notebook 04. Its tolerance is the members' own SPD on the validation rows.

# %%
tuning = seeds.only("validation")
groups = [{"sensitive_features": rows.attributes["gender"]} for rows in (tuning, test)]


def thresholded(run: int) -> np.ndarray:
    tolerance = abs(measure(random_member(tuning))["spd"])
    rule = ScorePostProcessor("demographic_parity", tolerance, chance=False, as_is=True)
    rule.fit(tuning.ensemble()[run, :, 1], tuning.labels, **groups[0])
    return rule.predict_proba(test.ensemble()[run, :, 1], **groups[1])


repaired = randomized(test, np.array([thresholded(run) for run in range(test.n_runs)]))

# %% [markdown]
# An audit's `instability` table gives the share of each group on whom two members differ, and the
# same for two whole runs. The second asks what would happen if you followed the recipe again.

# %%
results = {name: result for name, (_, result) in pairs.items()} | {"seeds, repaired": repaired}
differing = {"one network": audits["seeds"].instability.set_index("group").filter(like="members")}
for name, rows in results.items():
    audit = audits[name] if name in audits else fairens.audit(rows)
    differing[name] = audit.instability.set_index("group").filter(like="ensembles")
named = {name: t.set_axis(["share", "low", "high"], axis=1) for name, t in differing.items()}
unstable = stacked({name: table.reset_index() for name, table in named.items()}, "recipe")

# %% jupyter={"source_hidden": true}
figure, [[ax]] = style.panels(size=(6, 3))
for step, (group, marks) in enumerate(style.group_styles(unstable["group"]).items()):
    part = unstable[unstable["group"] == group]
    places = np.arange(len(part)) + 0.3 * step - 0.15
    ax.hlines(places, part["low"], part["high"], color=marks["color"])
    ax.plot(part["share"], places, linestyle="", label=group, **marks)
ax.set_yticks(range(len(differing)), differing)
ax.invert_yaxis()
ax.xaxis.set_major_formatter("{x:.0%}")
ax.set(title="Whose decision depends on the seed?", xlabel="People on whom two runs differ")
lesson.figure("instability", style.finish(figure, "With 95% intervals.", legend=ax), unstable)

# %% jupyter={"source_hidden": true}
choices = {"one network": member, "seeds": ensemble, "seeds, repaired": measure(repaired)}
shares = unstable.pivot_table("share", "recipe", "group")
bargain = pd.DataFrame(choices).T.join(shares.add_prefix("depends on the seed: "))
lesson.table("bargain", bargain.rename(columns=style.NAMES).rename_axis("choice"))
lesson.claim(
    "In both groups, one network leaves about twice as many decisions to the seed as ten do, or "
    "more.",
    shares.loc["one network"] > 1.8 * shares.loc["seeds"],
)
lesson.claim(
    "Women and men bear that about equally, to within three points. So averaging can widen a gap "
    "without the members disagreeing more about one group.",
    np.ptp(shares.loc["one network"]) < 0.03,
)
gain = choices["seeds, repaired"] - member
is_steadier = shares.loc["seeds, repaired"] < shares.loc["one network"]
lesson.claim(
    f"The repaired ensemble has the one network's gap, to within {abs(gain['spd']):.3f} (under "
    f"0.025). It is {100 * gain['accuracy']:.1f} points more accurate, and in both groups it is "
    "steadier.",
    [abs(gain["spd"]) < 0.025, gain["accuracy"] > 0, *is_steadier],
)

# %% [markdown]
# Snapshots, fine-tunes and soups cannot average away the noise of the start that they share. And a
# stable decision need not be a fair one: logistic regression gives the same decisions under every
# seed, and still has a gap.
#
# ## What we found

# %% jupyter={"source_hidden": true}
of_soup, of_tunes = widening.loc["soup"], widening.loc["fine-tunes"]
reading = "includes zero, so the change could be noise" if "soup" in unsure else "excludes zero"
say(
    f"It changes accuracy by {wording.signed(by_recipe['change']['accuracy', 'soup'])}, and the "
    f"SPD by {wording.signed(of_soup['change'])}. The SPD's interval, from "
    f"{wording.signed(of_soup['low'])} to {wording.signed(of_soup['high'])}, {reading}. Averaging "
    f"the same fine-tunes' answers changes the SPD by {wording.signed(of_tunes['change'])}.",
    lead="The soup.",
)
lesson.claim(
    "A soup is no way around the gap. Its SPD is within 0.02 of the one that we get by averaging "
    "the same fine-tunes' answers.",
    abs(of_soup["result"] - of_tunes["result"]) < 0.02,
)
say(
    f"{wording.joined(widening.query('low > 0').index)}.",
    lead="The recipes that widen the SPD, with an interval that excludes zero:",
)
say(
    f"Adding noise of the members' size to the ensemble undoes {undone['spd']:.0%} of its "
    f"widening of the SPD, and {undone['accuracy']:.0%} of its gain in accuracy.",
    lead="The noise.",
)

# %% [markdown]
# Where the checks on this page hold, the answer to its title is *the noise*. A recipe that removes
# a network's noise uncovers the gap that the noise hid, whether or not it ends in an ensemble.
# Fine-tunes of one start have little noise to lose, so their soup changes the gap little: they
# had most of it already.
#
# ### What should a practitioner do?
#
# 1. **Measure the model that you will deploy.** A gap that was measured on one noisy member can be
#    too narrow for its ensemble, its soup, or a network distilled from it.
# 2. **See how often two seeds disagree.** The more they do, the more averaging can move a gap.
#    `fairens.audit` gives that, and a forecast.
# 3. **Do not keep noise in order to look fair.** It narrows a gap by deciding for some people at
#    random. Average it away, and then repair the gap with a rule that you can state.
# 4. **Read what the repair does to each group and class,** and not only to the gap.
#
# These rest on one task with small networks. Notebook 10b tries a pretrained ResNet18, on colour
# pictures of faces and of skin lesions.

# %% [markdown]
# ## Exercises
#
# ### Exercise 1
#
# Predict, then run. Suppose that noise were your only repair. How many times the members' noise
# would reduce the ensemble's SPD to a third? Once you have it, look at what is left of its
# accuracy.

# %% tags=["solution"]
# Set `answer` to that multiple. Use `shaken` and `measure`.
tried = np.arange(0, 10, 0.1)
answer = min(tried, key=lambda times: abs(measure(shaken(times))["spd"] - ensemble["spd"] / 3))
say(f"At {answer:.1f} times, accuracy is {measure(shaken(answer))['accuracy']:.3f}.")


# %%
def leaves_a_third(times: float) -> bool:
    return abs(measure(shaken(times))["spd"] / ensemble["spd"] - 1 / 3) < 0.03


hint = "Follow the line in the figure further to the left."
feedback(answer, leaves_a_third, hint, shape=(), within=(0, 1000))

# %% [markdown] tags=["solution"]
# Compare that accuracy with what a threshold for each group costs in notebook 04. Go on adding
# noise, and you end with a coin, which has no gap at all. So a gap means little without the
# accuracy beside it.

# %% [markdown]
# ### Exercise 2
#
# Why did our soup need a shared start? Build two networks that give the same answers, but whose
# soup gives other ones. No training is needed.

# %% tags=["solution"]
# Set `answer` to a list of two networks.
original = nn.Sequential(nn.Linear(X.shape[1], 128), nn.ReLU(), nn.Linear(128, 2))
shuffled, order = deepcopy(original), torch.randperm(128)
shuffled[0].load_state_dict({name: w[order] for name, w in original[0].state_dict().items()})
shuffled[2].weight.data = original[2].weight.data[:, order]
answer = [original, shuffled]


# %%
def spoil_the_soup(two: list[nn.Module]) -> bool:
    one, other, blend = (model(torch.tensor(X[:100])) for model in [*two, soup(two)])
    return torch.allclose(one, other, atol=1e-4) and not torch.allclose(one, blend, atol=1e-3)


hint = "Shuffle the units of one layer, and the weights that read them in the next."
feedback(answer, spoil_the_soup, hint)

# %% [markdown] tags=["solution"]
# Networks from different starts put what they learn in different units, so averaging their weights
# mixes unrelated things. Fine-tunes of one start keep their units in the same places.
