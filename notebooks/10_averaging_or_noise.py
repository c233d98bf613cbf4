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
# - **You need** notebooks 01 and 02. The repairs come from notebooks 04 and 05.
# - **Running time** is about a minute on two cores the first time, once the members of notebook 01
#   are trained. The results for pretrained networks are stored.

# %% tags=["parameters"]
profile = "quick"  # smoke, quick, or pretrained to redo the stored results
seed = 0  # another number trains other members
runs = None  # how many times each recipe is followed, in place of three
members = None  # how many members a recipe has, in place of ten, or of five if pretrained
image_size = 64  # the side of the images that a pretrained network sees, in pixels
backbone = ""  # redo the stored results with another network, such as "timm/resnet50.a1_in1k"

# %%
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from scipy.stats import norm
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from torch import nn

import fairens
from fairens import LabelPostProcessor, Predictions, ScorePostProcessor
from fairens.datasets import ham10000, published, utkface
from fairens.lesson import feedback, say, show, start, style, wording
from fairens.training import pretrained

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


# %%
@torch.no_grad()
def alone(models: list[nn.Module], inputs: np.ndarray, like: Predictions) -> Predictions:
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
distilled = alone(students, held_out, like=seeds)

# %% [markdown]
# ## What each recipe does
#
# Every recipe turns something noisy into something steadier. To measure the move, we set its result
# against *one member picked at random*. For the soup, that is one of its fine-tunes. For the
# distilled network and for logistic regression, it is one plain network. `fairens.compare` gives
# paired intervals, which allow for the test rows and for the runs.


# %%
def by_chance(rows: Predictions, chances: np.ndarray) -> Predictions:
    """Decisions that are drawn with these chances, of shape (run, row, class)."""
    return replace(rows, probabilities=chances[:, None], randomised=True)


def one_of(rows: Predictions) -> Predictions:
    return by_chance(rows, rows.member_decisions().mean(axis=1))


def move(members: Predictions, result: Predictions) -> pd.DataFrame:
    table = fairens.compare(one_of(members), result)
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
def draw_moves(axes: list[Axes], table: pd.DataFrame) -> None:
    """A panel for each metric, with a point and an interval for each recipe."""
    for ax, (metric, part) in zip(axes, table.groupby("metric", sort=False), strict=True):
        is_average = part["recipe"].isin([*with_members, "linear heads", "hidden-layer heads"])
        colours = np.where(is_average, style.ENSEMBLE, style.CONTRAST)
        ax.hlines(part["recipe"], part["low"], part["high"], colors=colours)
        for kind, marker, label in [(True, "o", "averaged answers"), (False, "D", "one model")]:
            rows = is_average == kind
            marks = {"color": colours[rows][0], "marker": marker, "label": label}
            ax.plot(part["change"][rows], part["recipe"][rows], linestyle="", **marks)
        ax.axvline(0, color=style.MEMBER, linestyle="--")
        ax.set(title=f"Change in {style.NAMES[metric].replace('Acc', 'acc')}")
        ax.set_ylim(len(part) - 0.5, -0.5)
        ax.locator_params(axis="x", nbins=4)


def levels(table: pd.DataFrame, *index: str) -> pd.DataFrame:
    """Each metric as "a member's → the result's"."""
    arrows = table.assign(arrow=table.apply("{0.member:.3f} → {0.result:.3f}".format, axis=1))
    wide = arrows.pivot_table("arrow", list(index), "metric", aggfunc="first", sort=False)
    return wide.rename(columns=style.NAMES).rename_axis(columns=None)


figure, [axes] = style.panels(1, 3, size=(2.7, 2.5), sharey=True)
draw_moves(axes, moves)
how = "Against one member picked at random, with 95% intervals. To the right, a gap is wider."
style.finish(figure, f"Guessing age on FairFace, by gender. {how}", legend=axes[0])
lesson.figure("moves", figure, moves)
show(levels(moves, "recipe"))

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
# both their accuracy and their gap. We need not draw it, since the chance that normal noise carries
# a score across zero is known.

# %%
test = seeds.only("fairface")
logs = np.log(test.probabilities.clip(1e-30), dtype=float)
log_odds = logs[..., 1] - logs[..., 0]  # (run, member, row)
centre, members_noise = log_odds.mean(axis=1), np.sqrt(log_odds.var(axis=1).mean())


def shaken(times: float) -> Predictions:
    """The ensemble, with so many times the members' noise."""
    old = norm.cdf(centre / (times * members_noise + 1e-12))
    return by_chance(test, np.stack([1 - old, old], axis=-1))


# %%
def measure(rows: Predictions) -> pd.Series:
    old, is_man = rows.ensemble_decisions()[..., 1].mean(0), rows.attributes["gender"] == "male"
    accuracy = np.where(rows.labels == 1, old, 1 - old).mean()
    return pd.Series({"accuracy": accuracy, "spd": old[is_man].mean() - old[~is_man].mean()})


dial = pd.DataFrame({times: measure(shaken(times)) for times in np.arange(9) / 4}).T
member, ensemble = measure(one_of(test)), measure(test)

# %% jupyter={"source_hidden": true}
figure, [[ax]] = style.panels(size=(5.5, 2.8))
ax.plot(dial["accuracy"], dial["spd"], ".-", color=style.CONTRAST, label="ensemble + noise")
for times, point in dial.iloc[2::2].iterrows():
    ax.annotate(f"× {times:g}", point, xytext=(5, -9), textcoords="offset points")
for name, point in {"member": member, "ensemble": ensemble}.items():
    ax.plot(*point, linestyle="", markersize=8, label=name, **style.MODELS[name])
ax.margins(0.08)
ax.set(title="Noise buys a narrower gap with accuracy", xlabel="Accuracy", ylabel="SPD")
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
# The formula takes members to be alike, each with noise of its own. Snapshots are not: the early
# ones are still learning, and each shares most of its noise with the one before.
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
    tolerance = abs(measure(one_of(tuning))["spd"])
    rule = ScorePostProcessor("demographic_parity", tolerance, chance=False, as_is=True)
    rule.fit(tuning.ensemble()[run, :, 1], tuning.labels, **groups[0])
    return rule.predict_proba(test.ensemble()[run, :, 1], **groups[1])


repaired = by_chance(test, np.array([thresholded(run) for run in range(test.n_runs)]))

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
# decision that no seed changes is not thereby right: see logistic regression's gap.
#
# ## Pretrained networks, on colour images
#
# Our networks are small and weak, and so have much noise to lose. Does any of this hold for one
# that starts out knowing how to see? We take a ResNet18 that was trained on ImageNet, from the
# library `timm`, and adapt it to two problems.
#
# - **UTKFace** (Zhang, Song and Qi): is the face 30 or over? We draw 10,000 pictures, after
#   dropping any that occur twice, and train on 4,000.
# - **HAM10000** (Tschandl, Rosendahl and Kittler): which of seven diagnoses does a skin lesion
#   have? This stands in for the paper's chest X-rays. A lesion may have several pictures, so we
#   train on half of the *lesions*, and intervals resample lesions too. Patients are old from 60.
#
# To fit two cores, **the pictures are shrunk to 64 × 64 pixels, and fine-tuning trains only the
# network's last block**, which holds two fifths of its weights. Everything before that block is
# frozen, so each picture passes through it once. We fixed all this before we measured any gap.
#
# One loop serves for every recipe. As is usual in fine-tuning, its steps shrink to nothing.


# %%
def teach(model: nn.Module, X: np.ndarray, y: np.ndarray, epochs: int) -> nn.Module:
    X, y, each = torch.tensor(X), torch.tensor(y), 1 + len(X) // 64
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(X)).tensor_split(each)]
    optimiser = torch.optim.Adam(model.train().parameters(), lr=0.001, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
    for batch in batches:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(X[batch]), y[batch]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


# %% [markdown]
# A *head* is a small model on top of the frozen network's features. A fine-tune trains the last
# block together with a linear head.


# %%
def linear_head(X: np.ndarray, y: np.ndarray) -> nn.Module:
    layers = [nn.BatchNorm1d(X.shape[1]), nn.Linear(X.shape[1], y.max() + 1)]
    return teach(nn.Sequential(*layers), X, y, epochs=15)


def hidden_head(X: np.ndarray, y: np.ndarray) -> nn.Module:
    layers = [nn.BatchNorm1d(X.shape[1]), nn.Linear(X.shape[1], 128), nn.ReLU()]
    return teach(nn.Sequential(*layers, nn.Linear(128, y.max() + 1)), X, y, epochs=15)


def fine_tune(block: nn.Module, width: int, X: np.ndarray, y: np.ndarray) -> nn.Module:
    head = nn.Linear(width, y.max() + 1)
    nn.init.zeros_(head.weight), nn.init.zeros_(head.bias)  # so that all have the same start
    layers = [deepcopy(block), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(width), head]
    return teach(nn.Sequential(*layers), X, y, epochs=2)


# %% [markdown]
# Each ensemble has five members. Heads are cheap, and get three runs. Fine-tunes get one, so their
# intervals allow for the test rows and not for the seeds. `keep=` gives us their weights, for the
# soup.


# %%
def adapt(pixels: np.ndarray, table: pd.DataFrame, target: str) -> dict[str, tuple]:
    """For each recipe, its members and its result."""
    block, activations, features, folder = pretrained.freeze(network_name, pixels)
    groups = table.drop(columns=[target, "split"])
    train = partial(fairens.train, y=table[target], sensitive_features=groups, split=table["split"])
    linear = train(linear_head, features, **lesson.size(runs=3, members=5))
    hidden = train(hidden_head, features, **lesson.size(runs=3, members=5))

    tune, weights = partial(fine_tune, block, features.shape[1]), folder / f"seed{seed}"
    name = f"fine_tune for {target}"
    tuned = train(tune, activations, keep=weights, name=name, **lesson.size(runs=1, members=5))
    soups = [soup(run) for run in fairens.load_members(weights)]
    blend = alone(soups, activations[table["split"] != "train"], like=tuned)
    averaged = {"linear heads": linear, "hidden-layer heads": hidden, "fine-tunes": tuned}
    return {name: (rows, rows) for name, rows in averaged.items()} | {"soup": (tuned, blend)}


# %%
def on_faces() -> dict[str, tuple]:
    data = utkface.load(image_size, grey=False)
    is_repeated = pd.Series(map(bytes, data.inputs)).duplicated(keep=False)
    drawn = data.table[~is_repeated].sample(frac=1, random_state=0)[:10_000]
    split = np.where(np.arange(len(drawn)) < 0.4 * len(drawn), "train", "utkface")
    return adapt(data.inputs[drawn.index], drawn.assign(split=split).reset_index(drop=True), "age")


def on_lesions() -> dict[str, tuple]:
    data = ham10000.load(image_size, grey=False)
    lesions = data.people[data.table["split"] != "train"].to_numpy()
    recipes = adapt(data.inputs, data.table, "diagnosis").items()
    return {name: [replace(rows, clusters=lesions) for rows in pair] for name, pair in recipes}


# %% [markdown]
# The lesions give us a problem with two classes as well, with no more training. We add up the
# probabilities of the three diagnoses that are cancers or lead to one.


# %%
def as_malignant(rows: Predictions) -> Predictions:
    counts = np.isin(rows.classes, ["melanoma", "basal cell carcinoma", "actinic keratosis"])
    sums = np.stack([rows.probabilities[..., kind].sum(-1) for kind in (~counts, counts)], axis=-1)
    labels, classes = counts[rows.labels].astype(int), ("benign", "malignant")
    return replace(rows, probabilities=sums.clip(0, 1), labels=labels, classes=classes)


# %% [markdown]
# With all seven, the two papers meet. We give the fine-tuned ensemble's diagnoses to the multiclass
# paper's linear program, and ask that each diagnosis be detected equally often in both groups, to
# within 0.05. Half of the test lesions fit the rule, and the other half judge it. The first rule
# maximises accuracy. The second counts every diagnosis alike, however rare. We added it after
# seeing what the first one did, and after finding that `no_harm=True` could not be met.


# %%
def repair(ensemble: Predictions, attribute: str) -> pd.DataFrame:
    """Each group's accuracy, and its detection rate of each diagnosis, before and after."""
    halves = replace(ensemble, attributes=ensemble.attributes[[attribute]]).with_tuning_rows()
    own, new = halves.only("validation"), halves.only("ham10000")
    said, to_repair = (rows.ensemble()[0].argmax(axis=1) for rows in (own, new))
    sides = {"ensemble": np.eye(len(new.classes))[to_repair]}
    for name, loss in {"repaired": "unweighted", "repaired, balanced": "balanced"}.items():
        rule = LabelPostProcessor("equal_opportunity", 0.05, loss=loss, as_is=True)
        rule.fit(said, own.labels, sensitive_features=own.attributes[attribute])
        sides[name] = rule.predict_proba(to_repair, sensitive_features=new.attributes[attribute])
    return stacked({name: detected(by_chance(new, p[None])) for name, p in sides.items()}, "model")


def detected(rows: Predictions) -> pd.DataFrame:
    rates = fairens.audit(rows).rates.query("rate in ['accuracy', 'tpr']")
    table = rates[["attribute", "group", "class", "ensemble", "ensemble_low", "ensemble_high"]]
    table = table.set_axis(["attribute", "group", "diagnosis", "rate", "low", "high"], axis=1)
    keys = [rows.attributes.iloc[:, 0].to_numpy(), np.take(rows.classes, rows.labels)]
    lesions = pd.Series(rows.clusters).groupby(keys).nunique().rename("lesions")
    return table.join(lesions, on=["group", "diagnosis"]).fillna({"diagnosis": "all"})


# %% [markdown]
# `make PROFILE=pretrained` runs all that, and stores three tables. It needs `timm`, the Hugging
# Face hub, and the two data sets, which are for non-commercial use and which you must fetch
# yourself (see docs/data.md). If it is stopped, it goes on from the last member that it finished.

# %%
network_name = backbone or "timm/resnet18.a1_in1k"


def all_three_problems() -> dict[str, pd.DataFrame]:
    seven = on_lesions()
    two = {name: [as_malignant(rows) for rows in pair] for name, pair in seven.items()}
    problems = {"old face": on_faces(), "malignant lesion": two, "seven diagnoses": seven}

    moved, constant = {}, []
    with warnings.catch_warnings(action="ignore", category=fairens.Note):  # of the rare diagnoses
        for problem, recipes in problems.items():
            by_recipe = {recipe: move(*pair) for recipe, pair in recipes.items()}
            moved[problem] = stacked(by_recipe, "recipe")
            labels = recipes["soup"][0].labels
            constant.append(np.bincount(labels).max() / len(labels))
        diagnoses = pd.concat([repair(seven["fine-tunes"][0], by) for by in ("sex", "age")])

    setting = pd.DataFrame({"problem": list(problems), "constant": constant})
    setting = setting.assign(backbone=network_name, pixels=image_size, seed=seed)
    return {"setting": setting, "adapted": stacked(moved, "problem"), "diagnoses": diagnoses}


# %%
is_stored = not (profile == "pretrained" or backbone)
if is_stored:
    tables = {n: published.stored("pretrained", n) for n in ("setting", "adapted", "diagnoses")}
else:
    tables = all_three_problems()
    for name, table in tables.items():
        lesson.saving_to("pretrained").table(name, table, shown=False)

# %% [markdown]
# ### What the recipes do there

# %% jupyter={"source_hidden": true}
setting, adapted = tables["setting"].set_index("problem"), tables["adapted"]
source = "{} for {backbone} at {pixels} pixels, with seed {seed}.".format(
    "Stored results" if is_stored else "Results", **setting.iloc[0]
)
by_sex = adapted.query("attribute in ['gender', 'sex']")
figure, grid = style.panels(len(setting), 3, size=(2.7, 1.3), sharey=True)
for axes, (problem, part) in zip(grid, by_sex.groupby("problem", sort=False), strict=True):
    draw_moves(axes, part)
    style.name_row(axes[0], problem)
gaps_of_seven = "Of seven diagnoses, a gap is the widest among those with enough lesions."
style.finish(figure, f"{source} By gender or sex.", how, gaps_of_seven, legend=grid[0, 0])
lesson.figure("adapted", figure, by_sex)
show(levels(by_sex, "problem", "recipe"))

# %% jupyter={"source_hidden": true}
accuracies = adapted.query("metric == 'accuracy'")
best = accuracies.groupby("problem", sort=False)["result"].max()
beside = [f"{x:.2f} against {setting['constant'][p]:.2f} ({p})" for p, x in best.items()]
say(f"The best accuracy, against always giving the commonest answer, is {wording.joined(beside)}.")
lesson.claim(
    "There is little for averaging to do here. No recipe moves accuracy by as much as one point.",
    accuracies["change"].abs() < 0.01,
)
lesson.claim(
    "The SPD moves little too, by under 0.015. Nearly all of it is there before any averaging.",
    adapted.query("metric == 'spd'")["change"].abs() < 0.015,
)
gaps = adapted.query("metric != 'accuracy'")
wider = gaps.query("low > 0")
cases = wider.groupby(["problem", "attribute"], sort=False)["recipe"].unique()
where = [f"{p} by {a} ({', '.join(recipes)})" for (p, a), recipes in cases.items()]
say(
    f"We measured {len(gaps)} gaps, by race and age as well. Intervals show {len(wider)} to widen, "
    f"and {(gaps['high'] < 0).sum()} to narrow. By chance alone we would expect about "
    f"{0.025 * len(gaps):.0f} each way, and the tests are not independent.",
    f"They widen for: {'; '.join(where)}." if where else "",
)

# %% [markdown]
# Members that share a pretrained start share most of what they know, so our account expects small
# moves. It says nothing of the gap that they all inherit.
#
# ### Repairing seven diagnoses

# %% jupyter={"source_hidden": true}
diagnoses = tables["diagnoses"]
each_kind = diagnoses.query("diagnosis != 'all'")
figure, grid = style.panels(2, 3, size=(2.7, 2.0), sharex=True, sharey=True)
kinds = list(each_kind["diagnosis"].unique())
for axes, (attribute, rows) in zip(grid, each_kind.groupby("attribute", sort=False), strict=True):
    for ax, (model, part) in zip(axes, rows.groupby("model", sort=False), strict=True):
        for step, (group, marks) in enumerate(style.group_styles(part["group"]).items()):
            its = part[part["group"] == group]
            places = its["diagnosis"].map(kinds.index) + 0.3 * step - 0.15
            ax.hlines(places, its["low"], its["high"], color=marks["color"])
            ax.plot(its["rate"], places, linestyle="", label=group, **marks)
        ax.set(title=f"By {attribute}: {model}", xlim=(-0.04, 1.04), ylim=(len(kinds) - 0.5, -0.5))
        ax.set_yticks(range(len(kinds)), kinds)
    axes[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
grid[-1, 1].set(xlabel="Share that is detected")
style.finish(figure, f"{source} On lesions that no rule was fitted to, with 95% intervals.")
lesson.figure("diagnoses", figure, diagnoses)

# %% jupyter={"source_hidden": true}
shown = diagnoses.query("diagnosis in ['all', 'melanoma']").replace({"all": "accuracy"})
rates = shown.pivot_table("rate", ["diagnosis", "attribute", "group"], "model", sort=False)
show(rates.sort_index().rename_axis(columns=None, index=[None, None, None]))
melanoma, right = (rates.loc[kind].loc["age"] for kind in ("melanoma", "accuracy"))
paid = (right["repaired"] - right["repaired, balanced"]).mean()
lesson.claim(
    "The plain repair by age levels down, in the worst place. It detects melanoma about equally "
    "often in young and old by detecting under a tenth of it in either.",
    [*(melanoma["repaired"] < 0.1), *(melanoma["ensemble"] > 0.2)],
)
lesson.claim(
    "The balanced rule keeps over four fifths of those detections at both ages, and gives up "
    "accuracy to do so.",
    [*(melanoma["repaired, balanced"] > 0.8 * melanoma["ensemble"]), paid > 0],
)
fewest = each_kind.groupby("diagnosis", sort=False)["lesions"].min()
widths = (each_kind["high"] - each_kind["low"]).groupby(each_kind["diagnosis"]).median()
say(
    "Some group has under 30 lesions of these, too few to say whether the ensemble is fair or a "
    f"repair worked: {wording.joined(fewest.index[fewest < 30]) or 'none'}.",
    f"Even for melanoma, a typical interval is {widths['melanoma']:.2f} wide, and the tolerance is "
    "0.05.",
)

# %% [markdown]
# A program that maximises accuracy will give up a rare diagnosis to get a common one right, however
# deadly the rare one is. So tell it what a miss costs. None of these networks
# is fit for a clinic, and none of this says that a good one would be fair.
#
# ## What should a practitioner do?
#
# 1. **Measure the model that you will deploy.** A gap that was measured on one noisy member can be
#    too narrow for its ensemble, its soup, or a network distilled from it.
# 2. **See how often two seeds disagree.** The more they do, the more averaging can move a gap.
#    `fairens.audit` gives that, and a forecast.
# 3. **Do not keep noise in order to look fair.** It narrows a gap by deciding for some people at
#    random. Average it away, and then repair the gap with a rule that you can state.
# 4. **Read what the repair does to each group and class,** and not only to the gap.
#
# These rest on one task with small networks, and on two with a partly fine-tuned ResNet18. We have
# not tried large models, or whole networks fine-tuned for long.

# %% [markdown]
# ## Exercises
#
# ### Exercise 1
#
# Predict, then run. Suppose that noise were your only repair. How many times the members' noise
# would cut the ensemble's SPD to a third? Once you have it, look at what is left of its accuracy.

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
