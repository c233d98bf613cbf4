# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 10b. Does it hold for pretrained networks?
#
# Notebook 10 found that removing a network's noise, by averaging or otherwise, can widen the gap
# between groups. But its networks are small and weak, and so have much noise to lose. **Does the
# same happen to a network that starts out knowing how to see?** Neither paper asks this.
#
# - **You will learn** what averaging does to fine-tuned networks, and what post-processing for
#   fairness does to a rare diagnosis.
# - **You need** the ideas of notebooks 05 and 10, but none of their results.
# - **Running time** is a few seconds. By default this page **trains nothing, and shows stored
#   results**. Its first half is the code that made them, which runs under the profile
#   `pretrained`. For the results alone, run every cell and go to "What the recipes do".

# %% tags=["parameters"]
profile = "quick"  # quick shows the stored results, and pretrained computes them again
seed = 0  # when they are computed, another number trains other members
runs = None  # how many times each recipe is followed, in place of three, or one for fine-tunes
members = None  # how many members a recipe has, in place of five
image_size = 64  # the side of the images that the network sees, in pixels
backbone = ""  # compute the results with another network, such as "timm/resnet50.a1_in1k"

# %%
import warnings
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import nn

import fairens
from fairens import LabelPostProcessor, Predictions
from fairens.datasets import ham10000, published, utkface
from fairens.lesson import say, show, start, style, wording
from fairens.plots import recipes as plots
from fairens.training import pretrained

lesson = start("recipes", profile, seed=seed, runs=runs, members=members)

# %% [markdown]
# ## The study
#
# We take a ResNet18 that was trained on ImageNet, from the library `timm`, and adapt it to two
# problems.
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
# As in notebook 10, a *soup* is one network whose weights are the average of several fine-tunes'.
# `predictions_of` runs such networks, one for each run, and returns their scores as `Predictions`.


# %%
def soup(models: list[nn.Module]) -> nn.Module:
    blend, states = deepcopy(models[0]), [model.state_dict() for model in models]
    blend.load_state_dict({name: sum(s[name] for s in states) / len(states) for name in states[0]})
    return blend


@torch.no_grad()
def predictions_of(models: list[nn.Module], inputs: np.ndarray, like: Predictions) -> Predictions:
    """An ensemble of one network for each run, from the inputs of the rows that are in `like`."""
    batches = torch.tensor(inputs).split(1024)
    scores = [torch.cat([model(batch) for batch in batches]).softmax(dim=1) for model in models]
    return replace(like, probabilities=np.array(scores)[:, None])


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
    blend = predictions_of(soups, activations[table["split"] != "train"], like=tuned)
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
# We measure each recipe as notebook 10 does, against one of its members picked at random.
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


# %% [markdown]
# With all seven, the two papers meet. We give the fine-tuned ensemble's diagnoses to the multiclass
# paper's linear program, and ask that each diagnosis be detected equally often in both groups, to
# within 0.05. This mitigation by post-processing is what the lessons call a *repair*. We fit the
# rule on half of the test lesions, and judge it on the other half. The first rule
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
    return stacked({name: detected(randomized(new, p[None])) for name, p in sides.items()}, "model")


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
# ## What the recipes do

# %% jupyter={"source_hidden": true}
setting, adapted = tables["setting"].set_index("problem"), tables["adapted"]
source = "{} for {backbone} at {pixels} pixels, with seed {seed}.".format(
    "Stored results" if is_stored else "Results", **setting.iloc[0]
)
by_sex = adapted.query("attribute in ['gender', 'sex']")
figure, grid = style.panels(len(setting), 3, size=(2.7, 1.3), sharey=True)
for axes, (problem, part) in zip(grid, by_sex.groupby("problem", sort=False), strict=True):
    plots.draw_moves(axes, part, averaged=["linear heads", "hidden-layer heads", "fine-tunes"])
    style.name_row(axes[0], problem)
gaps_of_seven = "With seven diagnoses, we show the widest gap of any that has enough lesions."
style.finish(
    figure, f"{source} By gender or sex.", plots.HOW_TO_READ, gaps_of_seven, legend=grid[0, 0]
)
lesson.figure("adapted", figure, by_sex)
show(plots.levels(by_sex, "problem", "recipe"))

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
# ## Repairing seven diagnoses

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
grid[-1, 1].set(xlabel="True positive rate (share detected)")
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
# deadly the rare one is. So tell it what a miss costs. None of these networks is fit for a clinic,
# and none of this says that a good one would be fair.
#
# ## What we found
#
# Where the checks above hold, averaging and soups change little for these pretrained networks, even
# in the cases where an interval shows a gap to widen. That fits notebook 10's account, which
# expects small moves from members that differ little. It does not make them fair: each member
# already has nearly all of the gap. Post-processing can narrow a gap, but read what it does to each
# diagnosis before you accept it.
#
# These results rest on a partly fine-tuned ResNet18 and small pictures. We have not tried large
# models, or whole networks fine-tuned for long.
