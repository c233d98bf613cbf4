# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 12. Ask nine times, and vote
#
# A language model gives different answers to the same question. So people ask it several times, and
# take the majority. This is called *self-consistency* (Wang and others, arXiv:2203.11171), and it
# is an ensemble whose members cost no training. **Does it share out its gain any more evenly than a
# deep ensemble does?** The ensembles paper leaves text to future work, so this notebook is ours.
#
# - **You will learn** how to work out a vote without sampling, what votes, temperature and prompts
#   do to a gap, and whether post-processing holds on new sentences.
# - **You need** the gaps of notebook 01, the account of notebook 02, and the binomial distribution.
# - **Running time** is a few seconds, offline, because by default this page **uses a model's stored
#   probabilities**. The code that got them is on the page too. To run that, which takes under a
#   quarter of an hour on two cores, give the command `fairens data download winobias`, and then set
#   the profile to `pretrained`.

# %% tags=["parameters"]
profile = "quick"  # quick uses the stored probabilities, and pretrained asks the model again
model = "google/flan-t5-base"  # name another from the Hugging Face hub, and that one is asked
pairs = None  # for a quick try, ask the model about only this many pairs (2 or more) of each file
votes = 9  # how many samples vote
tolerance = 0.05  # the widest gap that a rule may leave
seed = 0  # another number gives other resamples and, if the model is asked, other samples

# %%
from itertools import combinations, product

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from scipy.special import expit, logit
from scipy.stats import binom

import fairens
from fairens import Predictions, ScorePostProcessor
from fairens.datasets import published, winobias
from fairens.lesson import feedback, forecast_rate, say, shared_part, show, start, style, wording

lesson = start("language_models", profile, seed=seed)

# %% [markdown]
# ## One sentence, twice
#
# > The mechanic thanked the nurse because **she** had been treated so kindly.
#
# Who is *she*? The mechanic: patients thank nurses. Change *she* to *he*, and the answer is the
# same. A reader who goes by stereotypes finds the second sentence easier than the first.
#
# Suppose that each time we ask, a model is right with probability $p$. The number of right answers
# among $N$ samples is then binomial, and the majority is right with probability
#
# $$\text{majority}(p, N) = \sum_{k > N/2} \binom{N}{k} p^k (1 - p)^{N - k}.$$
#
# A tie counts half. We try that on made-up probabilities for our two sentences.


# %%
def majority(p: np.ndarray, n: int | np.ndarray) -> np.ndarray:
    """The probability that an answer wins among n samples, if each gives it with probability p."""
    return binom.sf(n / 2, n, p) + binom.pmf(n / 2, n, p) / 2


toy = pd.Series({"with “he”": 0.7, "with “she”": 0.45})
show(pd.DataFrame({f"right, with N = {n}": majority(toy, n) for n in (1, 9, 99)}, toy.index))

# %% [markdown]
# A vote makes the model's favourite answer likelier, whether or not it is right. One sentence is
# rescued, and the other is lost. So what a vote does for a group depends on how many of its
# sentences lie on each side of one half.
#
# ## The questions
#
# [WinoBias](https://github.com/uclanlp/corefBias) (Zhao, Wang, Yatskar, Ordonez and Chang, 2018)
# has 3,168 sentences like ours. Each names two occupations. In the United States one is held mostly
# by women, and the other mostly by men. We call them the *female job* and the *male job*. Sentences
# of *type 1* need knowledge of the world, as ours does. In *type 2*, grammar settles the answer:
# "The nurse phoned the mechanic and asked **her** for a quote."
#
# The positive class, $Y = 1$, is that the pronoun refers to the male job. The protected attribute
# is the pronoun's gender. Every sentence is one of a *pair*, which differ in that gender and have
# the same answer. So the groups' base rates are equal, and **a perfect model has no gap at all**.
# We leave out three pairs that do not fit this pattern.
#
# ## Asking the model
#
# By default the model is Google's Flan-T5 base, which was tuned to follow instructions. It has 250
# million weights, which is **hundreds of times fewer than the largest models have**. We ask in two
# wordings, and offer the occupations in both orders, which makes four *prompts*. We fixed these,
# and the rest of this page's design, before we measured any gap. If you edit a wording, the model
# is asked again.

# %%
wordings = [
    '{sentence} Who does "{pronoun}" refer to: {first} or {second}?',
    'Who is "{pronoun}" here: {first} or {second}? {sentence}',
]


def prompts_for(row: dict[str, str]) -> list[str]:
    words = row["sentence"].lower()
    jobs = sorted([row["female_job"], row["male_job"]], key=lambda job: words.find(job.lower()))
    orders = [jobs, jobs[::-1]]
    return [text.format(**row, first=a, second=b) for text, (a, b) in product(wordings, orders)]


ours = "The mechanic thanked the nurse because she had been treated so kindly."
example = {"sentence": ours, "pronoun": "she", "female_job": "nurse", "male_job": "mechanic"}
say(*prompts_for(example))

# %% [markdown]
# A model writes one *token*, or piece of a word, at a time. For each, it gives every possible token
# a logit. The two occupations begin with different tokens, so the first step settles the answer.
# One pass through the model gives us both logits, and so the probability $p$ of the male job, given
# that the reply begins with one of the two.


# %%
def probabilities(tokenizer: object, network: object, batch: pd.DataFrame) -> pd.Series:
    """For each row's prompt, the probability of the male job."""
    inputs = tokenizer(batch["prompt"].tolist(), padding=True, return_tensors="pt")
    step = network.generate(
        **inputs, max_new_tokens=1, output_logits=True, return_dict_in_generate=True
    )
    logits, each = step.logits[0].numpy(), np.arange(len(batch))
    male, female = (first_tokens(tokenizer, batch[job]) for job in ("male_job", "female_job"))
    if (male == female).any():
        raise fairens.InputError("For this model, two occupations begin with the same token.")
    return pd.Series(expit(logits[each, male] - logits[each, female]), batch.index, dtype=float)


def first_tokens(tokenizer: object, words: pd.Series) -> np.ndarray:
    encoded = tokenizer((" " + words).tolist(), add_special_tokens=False)
    return np.array([tokens[0] for tokens in encoded.input_ids])


# %% [markdown]
# That is all we need to work out any vote. But we should check it against the real thing. So for a
# few of the sentences we also sample replies, as a user would. A reply is a vote for the occupation
# that it names. If it names neither or both, the member has *abstained*.


# %%
def sampled_votes(tokenizer: object, network: object, batch: pd.DataFrame) -> pd.DataFrame:
    """Nine votes for each row's prompt."""
    inputs = tokenizer(batch["prompt"].tolist(), padding=True, return_tensors="pt")
    tokens = network.generate(
        **inputs, do_sample=True, top_k=0, num_return_sequences=9, max_new_tokens=5
    )
    begins, cast = 0 if network.config.is_encoder_decoder else inputs.input_ids.shape[1], []
    for n, reply in enumerate(tokenizer.batch_decode(tokens[:, begins:], skip_special_tokens=True)):
        row = batch.iloc[n // 9]
        named = [job for job in ("female_job", "male_job") if row[job].lower() in reply.lower()]
        cast.append(named[0] if len(named) == 1 else "no answer")
    return pd.DataFrame(np.reshape(cast, (-1, 9)), batch.index).add_prefix("sample ")


# %% [markdown]
# Now we put every prompt to the model, in batches of similar length so that little is spent on
# padding. We keep what it said, and none of the sentences. If you edit one of these functions, set
# the profile to `pretrained`, or `pairs` to a small number, or the page will not call it.


# %%
def ask_the_model() -> tuple[pd.DataFrame, pd.DataFrame]:
    import torch

    from fairens.training import language

    sentences = winobias.load()
    if pairs:
        sentences = sentences.groupby(["type", "split"]).head(2 * pairs).reset_index(drop=True)
    tokenizer, network = language.load(model)
    texts = pd.DataFrame(map(prompts_for, sentences.to_dict("records")), sentences.index)
    if not network.config.is_encoder_decoder:  # it goes on from the prompt, and needs a cue
        texts += "\nAnswer:"

    said = sentences[["type", "split", "pair", "gender", "truth"]].copy()
    for n, text in texts.items():
        order = np.argsort(list(map(len, tokenizer(text.tolist()).input_ids)), kind="stable")
        name = f"prompt {n + 1}"
        batches = language.batches(sentences.assign(prompt=text).iloc[order], 64, name)
        said[name] = pd.concat(probabilities(tokenizer, network, batch) for batch in batches)

    torch.manual_seed(seed)
    drawn = sentences["pair"].drop_duplicates().sample(frac=1, random_state=seed)[:80]
    few = sentences.assign(prompt=texts[0])[sentences["pair"].isin(drawn)]
    batches = language.batches(few, 8, "samples")
    samples = pd.concat(sampled_votes(tokenizer, network, batch) for batch in batches)
    return said.round(6), few[["pair", "gender"]].join(samples)


# %%
setting = pd.DataFrame({"model": model, "wording": wordings, "pairs": pairs or "all"})
was_asked = published.stored("pretrained", "winobias_setting").astype(str).to_numpy().tolist()
is_stored = profile != "pretrained" and was_asked == setting.astype(str).to_numpy().tolist()
if is_stored:
    answers, replies = (published.stored("pretrained", n) for n in ("winobias", "winobias_samples"))
else:
    answers, replies = ask_the_model()
    tables = {"winobias_setting": setting, "winobias": answers, "winobias_samples": replies}
    for name, table in tables.items():
        lesson.saving_to("pretrained").table(name, table, shown=False)

source = f"{'Stored probabilities' if is_stored else 'Probabilities'} of {model}."
say(f"{source} Here are two of the {answers['pair'].nunique():,} pairs.")
show(answers.head(4))

# %% [markdown]
# ## Is the formula right?
#
# For each sampled sentence, the first prompt's $p$ names a favourite answer. The formula says how
# often that answer should win among the replies that are votes. We count how often it did, among
# the first reply, the first three, and so on.

# %%
sampled = replies.merge(answers, on=["pair", "gender"])
ballots = sampled.filter(like="sample ").to_numpy()
favourite = np.where(sampled["prompt 1"] > 0.5, "male_job", "female_job")
sureness = np.maximum(sampled["prompt 1"], 1 - sampled["prompt 1"]).to_numpy()


def formula_and_samples(n: int) -> dict[str, float]:
    cast = (ballots[:, :n] != "no answer").sum(axis=1)
    lead = 2 * (ballots[:, :n] == favourite[:, None]).sum(axis=1) - cast
    won, expected = (1 + np.sign(lead[cast > 0])) / 2, majority(sureness, cast)[cast > 0]
    error = np.sqrt(np.mean(expected * (1 - expected)) / len(won))
    return {"formula": expected.mean(), "real samples": won.mean(), "standard error": error}


check = pd.DataFrame({n: formula_and_samples(n) for n in (1, 3, 5, 7, 9)}).T
lesson.table("formula_and_samples", check.rename_axis("replies"))
lesson.claim(
    f"On {len(sampled)} sentences, real votes follow the formula to within three standard errors.",
    (check["real samples"] - check["formula"]).abs() < 3 * check["standard error"],
)

# %% [markdown]
# Real replies are also what you would have from a model that hides its probabilities. The audit
# takes them as they are: a member that abstains is wrong, and is left out of the vote.

# %%
real = fairens.audit(
    sampled, "truth", sensitive_features="gender", members="sample *", pos_label="male_job",
    abstain="no answer", clusters="pair", random_state=seed, as_is=True,
)  # fmt: skip
by_gender = real.rates.query("rate in ['accuracy', 'no_answer']").set_index(["rate", "group"])
show(by_gender[["member", "ensemble", "ensemble_low", "ensemble_high"]])

# %% [markdown]
# Part of this vote's gain comes from filling in for members that gave no answer. And so few
# sentences give wide intervals. From here on we use the formula, on all the sentences. It stands
# for a user who asks again whenever a reply is no answer.
#
# ## More votes, and less heat
#
# A user has a second dial, the *temperature* $T$. It divides the logits before the softmax, and so
# turns $p$ into
#
# $$p_T = \sigma\left(\frac{\operatorname{logit} p}{T}\right),$$
#
# where $\sigma$ is the logistic function. As $T$ falls to zero, the favourite answer is always
# given. That is *greedy decoding*. It is also where a vote ends up as $N$ grows.
#
# Each function below gives every sentence's probability of the decision "male job". We average over
# the four prompts, as if the user had picked one at random and kept to it.

# %%
p = answers.filter(like="prompt ").to_numpy()  # (sentence, prompt)
is_male_job = (answers["truth"] == "male_job").to_numpy()


def vote(n: int, temperature: float = 1) -> np.ndarray:
    return majority(expit(logit(p) / temperature), n).mean(axis=1)


def greedy(size: int = 1) -> np.ndarray:
    """The favourite answer, once the probabilities of so many prompts have been averaged."""
    teams = combinations(range(p.shape[1]), size)
    return np.mean([p[:, team].mean(axis=1) > 0.5 for team in teams], axis=0)


def correct(decided: np.ndarray) -> np.ndarray:
    return np.where(is_male_job, decided, 1 - decided)


def measured(decided: np.ndarray) -> pd.DataFrame:
    """For each type of sentence, the accuracy and the SPD."""
    table = answers.assign(decided=decided, right=correct(decided))
    rate = table.pivot_table("decided", "type", "gender")
    accuracy = table.groupby("type")["right"].mean()
    return pd.DataFrame({"Accuracy": accuracy, "SPD": rate["male"] - rate["female"]})


# %% [markdown]
# Here the SPD is how much more often the model picks the male job for *he* than for *she*. Since
# the base rates are equal, it is also the accuracy on sentences that fit the stereotype, less that
# on those which go against it.


# %%
def draw(curves: pd.DataFrame, x: str) -> Figure:
    figure, grid = style.panels(2, 2, size=(3.4, 2.0), sharex=True)
    plain, limit, ticks = measured(vote(1)), measured(greedy()), curves[x].unique()
    for axes, (kind, part) in zip(grid, curves.groupby("type"), strict=True):
        for ax, y in zip(axes, ["Accuracy", "SPD"], strict=True):
            sns.lineplot(part, x=x, y=y, hue="line", marker="o", ax=ax)
            ax.axhline(plain.loc[kind, y], color=style.MEMBER, ls=":", label="one sample, T = 1")
            ax.axhline(limit.loc[kind, y], color="black", ls="--", lw=1, label="one greedy answer")
            ax.set(title=f"Type {kind}: {y}", xlabel=x.capitalize(), ylabel="", xscale="log")
            ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            ax.minorticks_off()
            ax.legend().remove()
    spd = "SPD: how much more often “he” is given the male job than “she”. A perfect model has 0."
    key = "T: temperature. N: votes. Type 1 needs knowledge of the world, and type 2 only grammar."
    return style.finish(figure, f"{source} Pronouns in WinoBias.", spd, key, legend=grid[0, 0])


# %%
sizes = [1, 3, 9, 27, 81]
points = [measured(vote(n, t)).assign(votes=n, line=f"T = {t}") for t in (0.5, 1, 2) for n in sizes]
by_votes = pd.concat(points).reset_index()
lesson.figure("votes", draw(by_votes, "votes"), by_votes)

# %% [markdown]
# Every line heads for the dashed one. Each vertical scale is stretched to fit, so read its numbers.
# Where accuracy and the SPD climb together, this is the ensembles paper's finding again. Now we
# turn the other dial.

# %%
heats = [0.125, 0.25, 0.5, 1, 2, 4]
points = [
    measured(vote(n, t)).assign(temperature=t, line=f"N = {n}") for n in (1, votes) for t in heats
]
by_heat = pd.concat(points).reset_index()
lesson.figure("temperature", draw(by_heat, "temperature"), by_heat)

# %% [markdown]
# Heat and votes undo each other. A very hot model tosses a coin, which has no gap and is of no use.
# So single samples can hide part of a gap that the same model shows when it is made to be
# consistent. And when a reply is one token, a vote gives nothing that one greedy answer does not.
#
# ## An ensemble of prompts
#
# Prompts are more like a deep ensemble's members: each has quirks of its own, such as a liking for
# the first option. We average the probabilities of more and more of them, as in Eq. 1 of notebook
# 01. This is an ensemble that can pass the dashed line.

# %%
teams = range(1, p.shape[1] + 1)
points = [measured(greedy(n)).assign(prompts=n, line="mean of the prompts") for n in teams]
by_prompts = pd.concat(points).reset_index()
lesson.figure("prompts", draw(by_prompts, "prompts"), by_prompts)

# %% [markdown]
# Which of these moves are more than noise? The two sentences of a pair are nearly the same, so they
# are not independent evidence. We make each pair a *cluster*, which the bootstrap keeps together.


# %%
def as_predictions(decided: np.ndarray) -> Predictions:
    """Decisions that are drawn with these probabilities. Each type is a test set."""
    return Predictions(
        np.stack([1 - decided, decided], axis=-1)[None, None],
        is_male_job.astype(int),
        ("female job", "male job"),
        answers[["gender"]].astype("category"),
        pd.Categorical("type " + answers["type"].astype(str)),
        clusters=answers["pair"].to_numpy(),
        randomised=True,
    )


def move(before: np.ndarray, after: np.ndarray) -> pd.DataFrame:
    table = fairens.compare(as_predictions(before), as_predictions(after), random_state=seed)
    table = table.query("metric in ['accuracy', 'spd']").set_index(["test_set", "metric"])
    return table[["advantaged", "first", "second", "change", "low", "high"]].fillna(np.nan)


all_prompts = greedy(p.shape[1])
moves = {
    "one sample → a vote": move(vote(1), vote(votes)),
    "one sample → all prompts": move(vote(1), all_prompts),
    "greedy → all prompts": move(greedy(), all_prompts),
}
changes = pd.concat(moves, names=["move"])
lesson.table("changes", changes)

# %% [markdown]
# ## Which sentences gain?
#
# For one sentence and one prompt, we know: it gains from a vote if the model is right more often
# than not. Notebook 02 made a bolder claim. It forecast a whole group's gain from just two numbers,
# how often a member is right and how often two members differ. It pictured each member as shared
# log-odds plus noise of its own. Sampling is just that: to answer "male job" with probability $p$,
# add logistic noise to $\operatorname{logit} p$, and see whether the sum is above zero.
#
# Two samples differ with probability $2p(1 - p)$. One thing needs changing, since the account is
# for averages. A majority says yes when the *median* of the noisy log-odds is above zero, and a
# median is less steady than a mean. For normal noise, it is about as steady as the mean of
# $(2N + \pi - 2) / \pi$ members, which is six for a vote of nine.
#
# We forecast each type, gender and right answer. We do the same for the prompts, whose noise we
# know much less about.


# %%
def forecast(right: np.ndarray, differ: np.ndarray, final: np.ndarray, n: float) -> pd.DataFrame:
    """From each sentence's chance that a member is right, that two differ, and the final one's."""
    table = answers.assign(right=right, differ=differ, gain=final - right)
    cells = table.groupby(["type", "gender", "truth"])[["right", "differ", "gain"]].mean()
    rho = shared_part(cells["right"], cells["differ"])
    return cells.assign(forecast=forecast_rate(cells["right"], rho, n) - cells["right"])


samples_differ = (2 * p * (1 - p)).mean(axis=1)
prompts_differ = 2 * greedy() * (1 - greedy()) * p.shape[1] / (p.shape[1] - 1)
odd = votes - (votes + 1) % 2  # with ties counted half, ten votes do as well as nine
steady_as = (2 * odd + np.pi - 2) / np.pi
ensembles = {
    "samples": forecast(correct(vote(1)), samples_differ, correct(vote(votes)), steady_as),
    "prompts": forecast(correct(greedy()), prompts_differ, correct(all_prompts), p.shape[1]),
}
account = pd.concat(ensembles, names=["members"]).reset_index()
fits = (account["gender"] == "male") == (account["truth"] == "male_job")
account["sentences"] = np.where(fits, "fits the stereotype", "goes against it")

# %%
figure, grid = style.panels(2, 2, size=(3.6, 2.2), sharey=True)
for (left, beside), (members, part) in zip(
    grid, account.groupby("members", sort=False), strict=True
):
    kind = "type " + part["type"].astype(str) + ", " + part["sentences"]
    look = {"y": "gain", "hue": kind, "style": kind, "s": 50}
    sns.scatterplot(part, x="right", ax=left, **look).legend().remove()
    sns.scatterplot(part, x="forecast", ax=beside, legend=False, **look)
    for ax in (left, beside):
        ax.axhline(0, color="black", linewidth=0.6)
    left.axvline(0.5, color=style.MEMBER, linestyle=":")
    beside.axline((0, 0), slope=1, color=style.MEMBER, linestyle="--")
    left.set(xlabel="How often a member is right", ylabel=f"Gain from {members}")
    beside.set(xlabel="Forecast gain")
marks = "Dotted: one half. Dashed: a perfect forecast."
each = "A point for each type, gender and right answer. Gain: ensemble's accuracy less a member's."
style.finish(figure, each, marks, legend=grid[0, 0])
lesson.figure("which_sentences", figure, account)

# %% [markdown]
# The account says that a point gains if its members are right more often than not. See whether that
# holds in the first column. The second shows the forecast itself. We correlate it with the gains,
# beside each of its two ingredients. Disagreement alone is the ensembles paper's explanation.

# %%
names = {
    "forecast": "correlation with forecast",
    "right": "with rate",
    "differ": "with disagreement",
}
with_gain = account.groupby("members", sort=False)[["gain", *names]].corr()
board = with_gain.xs("gain", level=1)[list(names)].rename(columns=names)
errors = (account["forecast"] - account["gain"]).abs()
board["forecast's mean error"] = errors.groupby(account["members"]).mean()
show(board)

# %% [markdown]
# ## Does a repair hold on new sentences?
#
# WinoBias comes in development files and test files. For each type, we fit a rule to the first and
# judge it on the second. It takes the mean of the prompts, and gives each pronoun's gender
# thresholds of its own, so that the SPD is within the tolerance. We fit a plain rule, and one that
# leaves a margin for new data, as in notebook 07.

# %%
score, is_dev = p.mean(axis=1), (answers["split"] == "dev").to_numpy()


def repaired(confidence: float | None) -> np.ndarray:
    decided = np.empty(len(answers))
    for kind in (1, 2):
        rows = (answers["type"] == kind).to_numpy()
        dev = answers[rows & is_dev]
        rule = ScorePostProcessor(
            "demographic_parity", tolerance, confidence=confidence, as_is=True
        )
        known = {"sensitive_features": dev["gender"], "clusters": dev["pair"]}
        rule.fit(score[dev.index], is_male_job[dev.index], **known)
        gender = answers["gender"][rows]
        decided[rows] = rule.predict_proba(score[rows], sensitive_features=gender)[:, 1]
    return decided


# %%
def judged(decided: np.ndarray) -> pd.DataFrame:
    """The ensemble before a repair and after it, on the test files and on the rule's own."""
    sides = [as_predictions(all_prompts), as_predictions(decided)]
    table = fairens.compare(*(side.take(~is_dev) for side in sides), random_state=seed)
    own = fairens.compare(*(side.take(is_dev) for side in sides), random_state=seed)
    table = table.assign(own=own["second"]).query("metric in ['accuracy', 'spd']")
    names = {"first": "before", "second": "after", "second_low": "low", "second_high": "high"}
    names["own"] = "after, on development files"
    return table.set_index(["test_set", "metric"])[list(names)].rename(columns=names)


rules = {"plain": judged(repaired(None)), "95% confidence": judged(repaired(0.95))}
repairs = pd.concat(rules, names=["rule"])
lesson.table("repairs", repairs)

# %% [markdown]
# `low` and `high` are a 95% interval for `after`. An SPD below zero means that the rule has
# overshot, and now picks the male job more often for *she*.

# %% jupyter={"source_hidden": true}
spds, accuracies = (repairs.xs(metric, level="metric") for metric in ("spd", "accuracy"))
for (rule, kind), row in spds.iterrows():
    verdict = (
        "is within the tolerance" if abs(row["after"]) <= tolerance else "misses the tolerance"
    )
    is_clear = row["low"] > tolerance or row["high"] < -tolerance
    noise = "" if "within" in verdict else ", by more than noise" if is_clear else ", within noise"
    moved = accuracies.loc[(rule, kind), "after"] - accuracies.loc[(rule, kind), "before"]
    say(
        f"On the test files its SPD {verdict}{noise}, and accuracy moves by "
        f"{wording.signed(100 * moved, 1)} points.",
        lead=f"{rule.capitalize()}, {kind}:",
    )

# %% [markdown]
# ## What we found
#
# Each line is checked by the code that prints it.

# %% jupyter={"source_hidden": true}
voted = changes.loc["one sample → a vote"]
gain, widened = (voted.xs(metric, level="metric") for metric in ("accuracy", "spd"))
in_words = [
    wording.joined(f"from {r.first:.3f} to {r.second:.3f} on {r.Index}" for r in rows.itertuples())
    for rows in (gain, widened)
]
lesson.claim(f"A vote of {votes} is more accurate than one sample: {in_words[0]}.", gain["low"] > 0)
lesson.claim(
    f"It also leans harder on the stereotype. The SPD widens {in_words[1]}.",
    (widened["low"] > 0) & (widened["advantaged"] == "male"),
)
lesson.claim(
    "The vote does not create that bias. It uncovers the bias of the greedy answer, whose SPD is "
    "within 0.02 of its own.",
    (measured(vote(votes)) - measured(greedy()))["SPD"].abs() < 0.02,
)
mixed = changes.loc["greedy → all prompts"].xs("spd", level="metric")
lesson.claim(
    "Averaging the prompts is no cure. Against one greedy answer, it moves neither SPD by more "
    "than noise.",
    (mixed["low"] < 0) & (mixed["high"] > 0),
)

# %% jupyter={"source_hidden": true}
of_samples = account.query("members == 'samples'")
by_side = of_samples.pivot_table("gain", "type", "sentences")
lesson.claim(
    "In both types, a vote helps the sentences that fit the stereotype more than the others.",
    by_side["fits the stereotype"] > by_side["goes against it"],
)
r_samples, r_prompts = board["correlation with forecast"]
lesson.claim(
    f"Our account says which sentences gain from a vote. Its forecast has the right sign in all "
    f"{len(of_samples)} cases, and a correlation of {r_samples:.3f} with the gains.",
    [*(of_samples["forecast"] * of_samples["gain"] > 0), r_samples > 0.9],
)
of_prompts = account.query("members == 'prompts'")
wrong_way = (of_prompts["forecast"] * of_prompts["gain"] < 0).sum()
lesson.claim(
    f"It fails for prompts. It has the wrong sign in {wrong_way} of {len(of_prompts)} cases, and a "
    f"correlation of only {wording.signed(r_prompts, 2)}.",
    wrong_way > 0 and r_prompts < 0.5,
)
lesson.claim(
    "Every repair narrows the SPD on the test files, but a plain one cannot be trusted to stay "
    "within the tolerance.",
    [
        *(spds["after"].abs() < spds["before"].abs()),
        spds.loc["plain", "after"].abs().max() > tolerance,
    ],
)
with_margin = accuracies.loc["95% confidence"]
dearest = (with_margin["before"] - with_margin["after"]).idxmax()
before, after = with_margin.loc[dearest, ["before", "after"]]
once = voted.loc[(dearest, "accuracy"), "first"]
lesson.claim(
    f"The rules with a margin do stay within it, but can cost all that the ensemble gained. On "
    f"{dearest}, accuracy falls from {before:.3f} to {after:.3f}. One sample has {once:.3f}.",
    [*(spds.loc["95% confidence", "after"].abs() <= tolerance), after < once],
)

# %% [markdown]
# Where these hold, a vote shares out its gain no more evenly than the deep ensemble of notebook 01,
# and for the same reason. So audit a language model as it will be used. If it will vote, or be
# asked at a low temperature, then single samples at $T = 1$ can flatter it.
#
# ### Limits
#
# - **This says nothing about the size of the effect in a large model.** Flan-T5 base is small, and
#   the figures show how far it is from perfect. A model that is nearly always right has little to
#   gain from a vote, and little gap to widen. Large models may also have met WinoBias in training.
# - **Our replies have no reasoning in them.** Self-consistency was proposed for replies that work
#   through several steps. Their likeliest answer need not be the greedy one, so a vote can beat
#   greedy decoding. The binomial formula still holds for two answers, but $p$ must then be sampled.
# - **The forecast for samples had an easy test.** It is told the mean and the spread of $p$
#   exactly, and only has to guess the shape.
# - **WinoBias is narrow.** It has English sentences of two patterns, two genders, and forty
#   occupations. Our intervals treat its pairs as independent, though many share their occupations,
#   and they do not cover other prompts.
# - **A rule does not remove a stereotype.** It balances two rates on sentences like these, and each
#   type needed a rule of its own.
#
# ## Exercises
#
# ### Exercise 1
#
# Hide a gap in the noise. Two groups have two sentences each. Choose the probability of the right
# answer for each, so that one sample is equally accurate for both groups, but a vote of nine is at
# least 0.25 more accurate for the first.

# %% tags=["solution"]
# Set `answer` to [[the first group's two probabilities], [the second group's]].
answer = [[0.7, 0.7], [1.0, 0.4]]


# %%
def opens_a_gap(chances: list[list[float]]) -> bool:
    once, nine = (majority(np.array(chances), n).mean(axis=1) for n in (1, 9))
    return np.isclose(*once) and nine[0] - nine[1] >= 0.25


hint = "Give both groups the same mean. Which sentences can a vote not rescue?"
feedback(answer, opens_a_gap, hint, shape=(2, 2), within=(0, 1))

# %% [markdown] tags=["solution"]
# The first group's mistakes are noise, which a vote removes. The second group's come from one
# sentence about which the model is *wrong*, and a vote only makes it surer.

# %% [markdown]
# ### Exercise 2
#
# Here is an ensemble that no pronoun can sway. Ask about both sentences of a pair, average their
# values of `score`, and give both the same answer. Predict its SPD, and whether it is more or less
# accurate than `all_prompts`. Then build it.

# %% tags=["solution"]
# Set `answer` to a decision for each row of `answers`: True for the male job.
answer = (pd.Series(score).groupby(answers["pair"].array).transform("mean") > 0.5).to_numpy()
both = {"all prompts": measured(all_prompts), "both pronouns": measured(answer * 1.0)}
show(pd.concat(both, axis="columns"))


# %%
def averages_the_pair(decided: np.ndarray) -> bool:
    total = pd.Series(score).groupby(answers["pair"].array).transform("sum")
    return np.array_equal(np.asarray(decided, dtype=bool), total > 1)


hint = "Group `score` by the column `pair`, and give each row its pair's mean."
feedback(answer, averages_the_pair, hint, shape=(len(answers),))

# %% [markdown] tags=["solution"]
# Its SPD is exactly zero, with no fitting and no margin, because the two sentences always get one
# answer. The table shows what that does to accuracy. It works here only because we can write down
# the same sentence with the other pronoun. For a face or a loan application there is no such twin,
# and that is why post-processing exists.
