# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 3. Can we cause the effect on purpose?
#
# Notebook 02 could only watch diversity and gain side by side, and real groups differ in a
# thousand ways. **If we build two groups, and give one of them more diversity, does that group
# take the gain?** The ensembles paper tries this at the end of its Section 6, in its Figures 4
# and 5, and its published version adds a second experiment. We repeat both, and find that the
# answer turns on one detail of how they are tested.
#
# - **You will learn** how to build groups that differ by design, why it matters that members are
#   tested on the same inputs, and how to test a cause by varying its dose.
# - **You need** notebooks 01 and 02.
# - **Running time** is about 15 seconds, after a minute or two of training the first time.

# %% tags=["parameters"]
profile = "quick"  # smoke or quick
seed = 0  # another number trains other members
runs = None  # how many ensembles to train, in place of 3, and of 1 for each blend
members = None  # how many networks in each, in place of 10
architecture = "small"  # or "paper": the paper's own network, which takes far longer to train

# %%
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from numpy.random import Generator, default_rng
from torch import nn

import fairens
from fairens.datasets import fashion_mnist, published
from fairens.lesson import feedback, say, show, start, style, wording
from fairens.plots import benefits, controlled

lesson = start("fashion_mnist", profile, seed=seed, runs=runs, members=members)

# %% [markdown]
# ## Three judges
#
# Suppose that four photographs in five show a garment clearly, and the fifth is misleading. Three
# judges each look at a photograph, believe it, and vote. If all three see the *same* photograph,
# the majority is right 80% of the time, just like one judge. What if each sees a *different*
# photograph of the same kind of garment? There are eight cases.

# %%
cases = pd.DataFrame(product([True, False], repeat=3), columns=["judge 1", "judge 2", "judge 3"])
cases = cases.assign(
    majority=cases.sum(axis=1) >= 2, probability=np.where(cases, 0.8, 0.2).prod(axis=1)
)
show(cases)
say(f"The majority is right with probability {cases.query('majority')['probability'].sum():.3f}.")

# %% [markdown]
# No judge has become any better, but together they have seen more. So a panel can beat its
# members for two reasons: they *think* differently, or they were *shown* different things. A deep
# ensemble is meant to rely on the first alone. Keep the second in mind.
#
# ## Two groups, made to order
#
# The task is to tell a T-shirt from a shirt, in the FashionMNIST pictures of Xiao, Rasul and
# Vollgraf. Shirt is the positive class. Each input is two pictures, one above the other, and the
# two groups differ only in the lower one. A *view* says what each group is shown there. It may
# use the upper picture, a *partner* (another picture of the same class), or random noise.
#
# In the paper's view, the group we call **identical** sees the upper picture again, and the group
# **different** sees the partner. *To change what a group sees, edit this cell and run on.* Try
# `1 - partner`, which is the partner's negative, or `(partner + noise) / 2`.


# %%
def paper_view(upper: np.ndarray, partner: np.ndarray, noise: np.ndarray) -> tuple:
    """The lower picture in the first group, and in the second. Each is (row, 28, 28), 0 to 1."""
    return upper, partner


# %% [markdown]
# Each training garment belongs to one group. Each *test* garment appears in both, so that neither
# group can be lucky in its garments. It appears under two protocols too, which we come to shortly.

# %%
pictures, garments = fashion_mnist.shirts()
garments = lesson.thinned(garments).reset_index(names="picture")
is_test = garments["split"] == "fashion_mnist"

protocols = ["redrawn partners", "shared partners"]
training = garments[~is_test].assign(use="train", group=garments["pair"].cat.codes)
tests = [garments[is_test].assign(use=use, group=g) for use, g in product(protocols, [0, 1])]
rows = pd.concat([training, *tests], ignore_index=True)[["picture", "garment", "use", "group"]]


# %%
def with_partners(rows: pd.DataFrame, rng: Generator) -> pd.DataFrame:
    """Deal each row a partner from its own class."""
    by_class = rows.groupby("garment", observed=True)["picture"]
    return rows.assign(partner=by_class.transform(rng.permutation))


def stack(rows: pd.DataFrame, view: Callable, rng: Generator) -> torch.Tensor:
    """The network's inputs, of shape (row, 1, 56, 28), from −1 to 1."""
    upper, partner = (pictures[rows[name]] / np.float32(255) for name in ["picture", "partner"])
    first, second = view(upper, partner, rng.random(upper.shape, np.float32))
    lower = np.where(rows["group"].to_numpy()[:, None, None], second, first)
    return torch.from_numpy(2 * np.hstack([upper, lower]) - 1).float()[:, None]


# %%
def examples(view: Callable, names: list[str], each: int) -> tuple[np.ndarray, pd.DataFrame]:
    """The first few test inputs of each group and class, and their captions."""
    rng = default_rng(0)
    dealt = with_partners(rows[rows["use"] == protocols[0]], rng).sort_values(["group", "garment"])
    few = dealt.groupby(["group", "garment"], observed=True).head(each)
    captions = pd.DataFrame({"group": np.take(names, few["group"]), "class": few["garment"].array})
    return stack(few, view, rng).numpy(), captions


pairs = ["identical", "different"]
inputs, captions = examples(paper_view, pairs, each=2)
lesson.figure("inputs", controlled.inputs(inputs, captions), captions)

# %% [markdown]
# This is the paper's Figure 5, and here is its reasoning. One member may learn to rely on the
# upper picture, and another on the lower. On identical pairs that makes no difference. On
# different pairs it makes the members disagree, so that group should have more diversity, and
# gain more.
#
# ## The network, and two ways to test it
#
# The paper's network is slow to train on a laptop, and this notebook needs 60 of them. So by
# default we use one that takes a second or two.


# %%
def paper_network() -> nn.Module:
    return nn.Sequential(
        *[nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Flatten(), nn.Linear(32 * 14 * 7, 128), nn.ReLU(), nn.Linear(128, 2)],
    )


def small_network() -> nn.Module:
    return nn.Sequential(
        *[nn.Conv2d(1, 8, 4, stride=4), nn.Flatten(), nn.ReLU()],
        *[nn.Linear(8 * 14 * 7, 64), nn.ReLU(), nn.Linear(64, 2)],
    ).to(memory_format=torch.channels_last)  # the same weights, laid out for a faster convolution


recipes = {"paper": (paper_network, 10, 1024, 0.001), "small": (small_network, 4, 256, 0.003)}
network, epochs, batch_size, learning_rate = recipes[architecture]

# %% [markdown]
# In training, partners are dealt afresh in every epoch. For testing there are two protocols.
#
# - **Shared partners.** Each test row gets one partner, and all members see it. This is how an
#   ensemble is used in practice: one input, many networks.
# - **Redrawn partners.** Each member draws its own partner. The paper's text does not say which
#   protocol it means, but this is what its code does. In `ml-jku/disparate-benefits` at commit
#   b87b79b, see the third cell of `controlled_experiment/controlled_experiment.ipynb`:
#   `ConcatenateFMNIST.__getitem__` draws a partner at each read, and the test set uses that class.
#
# Write $x$ for the upper picture and $x'$ for a partner. The two ensembles are
#
# $$\frac{1}{N} \sum_{n=1}^{N} p(y \mid x, x', w_n) \qquad\text{and}\qquad
#   \frac{1}{N} \sum_{n=1}^{N} p(y \mid x, x'_n, w_n).$$
#
# They differ by one subscript. In code, they differ by whose random numbers deal the partners: a
# stream that is the same for everyone, or the member's own.


# %%
def predict(model: nn.Module, view: Callable, own: Generator, rows: pd.DataFrame) -> np.ndarray:
    whose = {"shared partners": default_rng(0), "redrawn partners": own}
    logits = torch.empty(len(rows), 2)
    for protocol, places in rows.groupby("use").indices.items():
        inputs = stack(with_partners(rows.iloc[places], whose[protocol]), view, whose[protocol])
        logits[places] = torch.cat([model(batch).detach() for batch in inputs.split(256)])
    return logits.softmax(dim=1).numpy()


# %%
def fit(rows: pd.DataFrame, y: np.ndarray, seed: int, view: Callable) -> SimpleNamespace:
    model, own = network(), default_rng(seed)
    optimiser = torch.optim.Adam(model.parameters(), learning_rate, fused=True)
    for _ in range(epochs):
        dealt = with_partners(rows, own)
        for batch in torch.randperm(len(rows)).split(batch_size):
            logits = model(stack(dealt.iloc[batch.numpy()], view, own))
            loss = nn.functional.cross_entropy(logits, torch.tensor(y)[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return SimpleNamespace(predict_proba=partial(predict, model.eval(), view, own))


# %% [markdown]
# An experiment trains the members once, and tests the very same networks both ways. A garment's
# two rows are not independent evidence, so we make them a *cluster*, which the bootstrap keeps
# together.


# %%
def experiment(view: Callable, names: list[str], title: str, n_runs: int = 3) -> dict:
    """Train on this view, and give the `Predictions` under each protocol."""
    pair = pd.Series(pd.Categorical.from_codes(rows["group"], names), name="pair")
    trained = fairens.train(
        partial(fit, view=view), rows, rows["garment"], sensitive_features=pair, split=rows["use"],
        name=f"FashionMNIST, {title}", **lesson.size(runs=n_runs, members=10),
    )  # fmt: skip
    clusters = np.tile(np.arange(is_test.sum()), 2)
    split = pd.Categorical(["fashion_mnist"] * len(clusters))
    return {use: replace(trained.only(use), clusters=clusters, split=split) for use in protocols}


# %%
tested = experiment(paper_view, pairs, "pairs")
reports = {protocol: fairens.audit(predictions) for protocol, predictions in tested.items()}


def both(table: str) -> pd.DataFrame:
    """One of the audit's tables, for the two protocols together."""
    parts = [getattr(report, table).assign(protocol=name) for name, report in reports.items()]
    return pd.concat(parts, ignore_index=True)


# %% [markdown]
# ## The same networks, tested two ways
#
# First accuracy and the gaps, as in the paper's Figure 4a.

# %%
curves = both("curves")
figure, [axes] = style.panels(1, 4, size=(2.2, 2.1))
colours = dict(zip(protocols, [style.CONTRAST, style.ENSEMBLE], strict=True))
for ax, (metric, part) in zip(axes, curves.groupby("metric", sort=False), strict=True):
    for protocol, line in part.groupby("protocol"):
        ax.plot("size", "mean", "o-", data=line, color=colours[protocol], label=protocol)
        low, high = line["mean"] - line["std"], line["mean"] + line["std"]
        ax.fill_between(line["size"], low, high, color=colours[protocol], alpha=0.2, linewidth=0)
    ax.set(title=style.NAMES[metric], xlabel="Members")
    ax.locator_params(axis="x", integer=True)
style.finish(figure, "Bands: ± one standard deviation over runs.", style.GAPS_NOTE, legend=ax)
lesson.figure("growth", figure, curves)

# %% [markdown]
# The lines start from slightly different places, because a member alone faces a different deal of
# partners under each protocol. What matters is how far each line climbs. Next, the rates behind
# the gaps (Figure 4b), and the diversity that is meant to explain them (Figure 4c).

# %%
lesson.figure("rates", benefits.rates(both("rate_curves"), rows="protocol"), both("rate_curves"))

# %% [markdown]
# The identical group has no partners to redraw, so its lines are the same in both rows, apart
# from the random choice of subsets. Any difference between the rows comes from the other group.

# %%
diversity = both("diversity")
figure, [axes] = style.panels(1, 2, size=(3.6, 2), sharey=True)
for ax, (protocol, bars) in zip(axes, diversity.groupby("protocol"), strict=True):
    sns.barplot(bars, x="class", y="mean", hue="group", legend=ax is axes[-1], ax=ax)
    ax.set(title=protocol, xlabel="True class", ylabel="Diversity (nats)")
lesson.figure("diversity", figure, diversity)

# %% [markdown]
# Here are our changes beside the paper's, which we read from its figure by eye.

# %%
summary = both("summary")
changes = summary.pivot(index="metric", columns="protocol", values="change")
paper = published.table("ensembles_figure4").set_index("metric")
beside = changes.assign(published=paper["change"]).loc[summary["metric"].unique()]
lesson.table("protocols", summary, shown=beside)

# %%
level = diversity.pivot_table("mean", "protocol", "group")
extra = level["different"] - level["identical"]
odds = summary.query("metric in ['eod', 'aod']").set_index(["protocol", "metric"]).sort_index()
redrawn, shared = odds.loc["redrawn partners"], odds.loc["shared partners"]
lesson.claim(
    "Redrawing raises the diversity of different pairs, and widens EOD and AOD significantly.",
    [
        extra["redrawn partners"] > extra["shared partners"],
        *(redrawn["significant"] & (redrawn["change"] > 0)),
    ],
)
lesson.claim(
    "With shared partners, different pairs are less diverse, and the two changes shrink to "
    f"{wording.joined(map(wording.signed, shared['change'][['eod', 'aod']]))}. Their intervals lie "
    "wholly below those with redrawn partners.",
    [extra["shared partners"] < 0, *(shared["high"] < redrawn["low"])],
)
distance = beside[protocols].sub(beside["published"], axis="index").abs().mean()
lesson.claim(
    "The published changes are nearer to redrawn partners.", distance.idxmin() == protocols[0]
)
ratio = (level["different"] / level["identical"])["redrawn partners"]
say(
    "In the paper's Figure 4c, different pairs have about three times the diversity of identical "
    f"ones. With redrawn partners, ours have {ratio:.1f} times."
)

# %% [markdown]
# Remember the judges. With redrawn partners, an ensemble of ten has seen up to eleven garments of
# the right class, where one member has seen two. With shared partners it has seen the same two.
# And two garments are better evidence than one, so different pairs are the *easier* group, which
# leaves the members less to disagree about.
#
# ## A dial for diversity
#
# The two protocols are the ends of a dial. If we redraw the partners for only a share of the test
# rows, we can set the diversity of one group to anything in between, and leave the networks and
# the other group untouched. A cause should act in proportion to its dose.

# %%
draws = default_rng(0).random(len(tested["shared partners"].labels))


def dose(share: float) -> pd.DataFrame:
    """The changes with this share of partners redrawn, and the different pairs' extra diversity."""
    both_ways = [tested[protocol].probabilities for protocol in protocols]
    mixed = np.where((draws < share)[:, None], *both_ways)
    report = fairens.audit(replace(tested["shared partners"], probabilities=mixed))
    level = report.diversity.groupby("group")["mean"].mean()
    extra = level["different"] - level["identical"]
    return report.summary.assign(share=share, extra_diversity=extra)


doses = pd.concat(map(dose, [0, 0.2, 0.4, 0.6, 0.8, 1]), ignore_index=True)
lesson.figure("dial", controlled.dial(doses), doses)

# %%
aod = doses.query("metric == 'aod'")
lesson.claim(
    f"The change in AOD rises with every dose, from {wording.signed(aod['change'].iloc[0])} to "
    f"{wording.signed(aod['change'].iloc[-1])}.",
    aod["change"].is_monotonic_increasing,
)

# %% [markdown]
# ## The published second experiment: from noise to a garment
#
# The ICML 2025 version of the paper has a dial of its own, which blends the lower picture from
# noise to another garment of the same class. We know it only from others' summaries, so what
# follows is our reading of it. The first group always sees noise below. The second sees
#
# $$(1 - \alpha) \times \text{noise} + \alpha \times \text{partner}.$$
#
# At $\alpha = 0$ the groups are alike, which makes a good control. It is just another view. To
# keep the wait short we train one ensemble for each α, so these intervals allow for the garments
# and not for the seeds. Set `runs` for more.


# %%
def blend(upper: np.ndarray, partner: np.ndarray, noise: np.ndarray, alpha: float) -> tuple:
    return noise, (1 - alpha) * noise + alpha * partner


alphas = [0, 0.5, 1]
blends = ["noise", "blend"]
show(controlled.inputs(*examples(partial(blend, alpha=0.5), blends, each=1)), "inputs at α = 0.5")

# %% [markdown]
# We train new ensembles for each $\alpha$. Redrawing now gives each member its own noise as well
# as its own partner.

# %%
by_group, by_gap = [], []
for alpha in alphas:
    trained = experiment(partial(blend, alpha=alpha), blends, f"blend {alpha}", n_runs=1)
    for protocol, predictions in trained.items():
        report, setting = fairens.audit(predictions), {"alpha": alpha, "protocol": protocol}
        level = report.diversity.groupby("group")["mean"].mean().rename("diversity")
        gains = report.rates.query("rate == 'accuracy'").join(level, on="group")
        by_group.append(gains.assign(**setting))
        by_gap.append(report.summary.assign(**setting))
by_group, by_gap = pd.concat(by_group, ignore_index=True), pd.concat(by_gap, ignore_index=True)

# %%
titles = {"member": "A member's accuracy", "diversity": "Diversity (nats)", "change": "Gain"}
figure, grid = style.panels(2, 3, size=(2.9, 1.9), sharex=True, sharey="col")
for axes, (protocol, part) in zip(grid, by_group.groupby("protocol"), strict=True):
    for group, look in style.group_styles(blends).items():
        line = part[part["group"] == group]
        for ax, (column, title) in zip(axes, titles.items(), strict=True):
            ax.plot(line["alpha"], line[column], label=group, **look)
            ax.set(title=title, xlabel="α", xticks=alphas)
        ax.fill_between("alpha", "low", "high", data=line, color=look["color"], alpha=0.2, lw=0)
    style.name_row(axes[0], protocol)
alpha_is = "α: the partner's share of the blended group's lower picture. The rest is noise."
style.finish(figure, alpha_is, "Gain: in accuracy, with 95% intervals.", legend=axes[0])
lesson.figure("blend", figure, by_group)

# %% [markdown]
# Under both protocols, a clearer second garment makes the members more accurate for its group.
# The rows part ways in the other two columns. Here is what that does to the gaps.

# %%
names = by_gap["protocol"] + ", α = " + by_gap["alpha"].map("{:g}".format)
ordered = by_gap.assign(setting=names).sort_values("protocol", kind="stable")
lesson.figure("blend_changes", benefits.changes(ordered, rows="setting"), ordered)

# %%
at = by_group.set_index(["protocol", "alpha", "group"]).sort_index()
blended, noisy = (at.xs((1, group), level=["alpha", "group"]) for group in ["blend", "noise"])
lesson.claim(
    "At α = 1 with redrawn partners, the blended group is the more diverse, and gains more.",
    (blended[["diversity", "change"]] > noisy[["diversity", "change"]]).loc[protocols[0]],
)
lesson.claim(
    "With shared partners, it is the less diverse, and has no lead in gain beyond the intervals.",
    ((blended["diversity"] < noisy["diversity"]) & (blended["low"] < noisy["high"]))[protocols[1]],
)

# %% [markdown]
# ## What we found
#
# The paper reports that the group with two garments has the higher diversity and takes nearly all
# of the gain, so that EOD and AOD widen as the ensemble grows. When the checks above pass, they
# say two things, and it is fair to keep them apart.
#
# The paper's *account of its experiments*, that members learn to look at different halves, does
# not produce its figure. That takes members who are shown different pictures. Shown the same ones,
# they disagree *less* about the group with two garments.
#
# The paper's *hypothesis* gets partial support. The blended group takes the lead only where it is
# the more diverse. But shared pairs differ in diversity and hardly at all in gain, and on the first
# dial the gaps widen well before the different pairs are the more diverse. As in notebook 02,
# diversity is not the whole story. The effect on faces, where all members see the same input, does
# not depend on these experiments.
#
# ### Limits
#
# - **Both dials add information as well as diversity**, so they cannot show that disagreement
#   alone is enough. Exercise 4 adds disagreement without information.
# - **A straight line is expected of the first dial.** Each setting mixes rows from the two ends,
#   so the points between are not separate evidence. The finding is the slope.
# - **The default network is far smaller than the paper's**, and the sizes of the changes depend on
#   it. With either, we keep the last epoch, where the paper keeps the best on validation rows.
# - **The intervals treat garments as independent**, although each is also some other's partner.
# - **These groups are artificial.** They show what can happen, not how often it does.
#
# ## Exercises
#
# ### Exercise 1
#
# Predict, then run. How often is the majority right among *nine* judges who each see their own
# photograph? Guess first.

# %% tags=["solution"]
# Set `answer` to the probability that at least five of the nine are right.
verdicts = np.array(list(product([True, False], repeat=9)))
answer = np.where(verdicts, 0.8, 0.2).prod(axis=1)[verdicts.sum(axis=1) >= 5].sum()

# %%
hint = "List the 512 cases as we listed the eight."
feedback(answer, lambda p: abs(p - 0.9804) < 0.001, hint, shape=(), within=(0, 1))

# %% [markdown] tags=["solution"]
# About 98%. Independent evidence drives a panel towards perfection, which no number of networks
# can do on one ambiguous picture.

# %% [markdown]
# ### Exercise 2
#
# Design the flaw out. Write a view in which the second group sees something that the first does
# not, and yet the two protocols must give the same result. Then try it: `experiment(answer, pairs,
# "mine")` takes about half a minute.


# %% tags=["solution"]
# Set `answer` to a function like `paper_view`.
def answer(upper: np.ndarray, partner: np.ndarray, noise: np.ndarray) -> tuple:
    return upper, upper[:, ::-1]


# %%
def is_free_of_luck(view: Callable) -> bool:
    test = rows[rows["use"] == protocols[0]]
    one, another = (stack(with_partners(test, r), view, r) for r in map(default_rng, [0, 1]))
    return torch.equal(one, another) and not torch.equal(*one.chunk(2))


feedback(answer, is_free_of_luck, "The groups must differ, in a way that involves no draw.")

# %% [markdown] tags=["solution"]
# Any view made from the upper picture alone will do. There is then nothing to redraw, so whatever
# the ensemble gains comes from the members' weights, as in a real deep ensemble.

# %% [markdown]
# ### Exercise 3
#
# The paper imagines members that rely on one half. Build one: a network that takes the same
# inputs as ours, but cannot see the lower picture. If every member were like it, what would the
# three gaps be?


# %% tags=["solution"]
# Set `answer` to a function like `small_network`.
def answer() -> nn.Module:
    crop = nn.ZeroPad2d((0, 0, 0, -28))  # a negative padding cuts off rows
    return nn.Sequential(crop, nn.Flatten(), nn.Linear(28 * 28, 64), nn.ReLU(), nn.Linear(64, 2))


# %%
def sees_only_the_top(build: Callable) -> bool:
    model, (a, b) = build().eval(), torch.rand(2, 4, 1, 28, 28)
    same, new_lower, new_upper = (model(torch.cat(x, dim=2)) for x in [(a, a), (a, b), (b, a)])
    return same.shape == (4, 2) and same.allclose(new_lower) and not same.allclose(new_upper)


feedback(answer, sees_only_the_top, "Its two logits should depend on the first 28 rows alone.")

# %% [markdown] tags=["solution"]
# All three would be exactly zero, for members and ensemble alike, because both groups have the
# same upper pictures. The gaps are closed by levelling down: the second group loses its advantage,
# and the first gains nothing.

# %% [markdown]
# ### Exercise 4
#
# Break the hypothesis. Take the eight made-up people below, whom one model scores perfectly. Make
# two members that disagree about the second group only, each make a mistake, and have that model as
# their average. Which group "gains"? Is the ensemble any better than the model we started with?

# %%
truth = np.array([1, 1, 0, 0] * 2)  # the first group, and then the second
model = np.where(truth, 0.7, 0.3)

# %% tags=["solution"]
# Set `answer` to an array of shape (2, 8).
noise = np.array([0, 0, 0, 0, 0.25, -0.25, 0.25, -0.25])
answer = np.array([model + noise, model - noise])


# %%
def gains_from_noise(scores: np.ndarray) -> bool:
    first, second = np.array(scores)
    both_err = all(any((member > 0.5) != truth) for member in (first, second))
    return (
        both_err and np.allclose(first[:4], second[:4]) and np.allclose(first + second, 2 * model)
    )


hint = "Add some noise to one member, and subtract it from the other."
feedback(answer, gains_from_noise, hint, shape=(2, 8), within=(0, 1))

# %% [markdown] tags=["solution"]
# The second group gains, yet the ensemble is exactly the model that we started with. All we did
# was make the members worse. A change compares the ensemble with its own members, so a large gain
# can simply mean that the members serve a group erratically.
