"""A rule in plain sentences, for the person who must review it."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from fairens.postprocess.cells import Ranges, in_full
from fairens.postprocess.goal import CRITERION, WISH
from fairens.postprocess.rule import Rule

MOST_MOVES = 4  # that are named for one group


def wish(rule: Rule, name: str) -> str:
    """One wish, as a clause."""
    record, (no, yes) = WISH[name], map(repr, rule.classes[:2])
    value = getattr(rule.goal, name)
    about = rates(record.limits or rule.goal.criterion, rule.classes)
    return record.words.format(value=value, percent=_percent(value), rates=about, yes=yes, no=no)


def rates(criterion: str, classes: Sequence[Hashable]) -> str:
    """What a criterion compares, as a phrase."""
    record, (no, yes) = CRITERION[criterion], map(repr, classes[:2])
    return record.of_two.format(no=no, yes=yes) if len(classes) == 2 else record.meaning


def promise(rule: Rule) -> str:
    """All that the rule was asked to keep to, and where that holds."""
    goal, where = rule.goal, "holds on the rows that it was fitted on"
    if goal.confidence:
        where = (
            f"holds in the population that its {'clusters of ' if rule.clustered else ''}rows came "
            f"from, with {_percent(goal.confidence)} confidence"
        )
    if goal.shrink:
        where = (
            "is estimated, not exact: it holds on the fitted rows once their labels are shrunk "
            "towards the calibrated scores, which are trusted most where a group is small"
        )
    clauses = "; ".join(wish(rule, name) for name in goal.wishes)
    how = ", on average over its draws." if goal.chance else ". It leaves nothing to chance."
    return f"The rule promises that {clauses}. That {where}{how}"


def bands(rule: Rule) -> list[str]:
    """A name for each part of a blind rule."""
    if rule.grid.bands is None:
        return ["everybody"]
    centres = (", ".join(map(in_full, centre)) for centre in rule.grid.bands.centres)
    return [f"band {number} (proxy near {text})" for number, text in enumerate(centres, 1)]


def cuts(rule: Rule) -> list[str]:
    """How each group, or each band of a blind rule, is decided."""
    names, sentences = [f"Group {name!r}" for name in rule.groups], []
    by_part = moves(rule, by_part=True).sum(axis=1)
    if rule.goal.blind:
        names = [name.capitalize() for name in bands(rule)]
        proxy = " and a proxy for the group" if rule.grid.bands else ""
        sentences.append(f"It never asks for a person's group: it uses the model's output{proxy}.")
    if rule.grid.bands:
        sentences.append(
            f"A case is in the band that is nearest in a straight line, once the proxy's columns "
            f"are divided by {', '.join(map(in_full, rule.grid.bands.scale))}."
        )
    for name, cells, chances, moved in zip(
        names, rule.grid.cells, rule.chances, by_part, strict=True
    ):
        if isinstance(cells, Ranges):
            sentences.append(f"{name}: {_cut(cells, chances[:, 1], rule.classes)}.")
        else:
            moved = chances if rule.takes == "labels" else moved
            sentences.append(f"{name}: {_changes(moved, rule)}.")
    if rule.grid.run:
        own = in_full(rule.goal.threshold)
        sentences.append(f"The model alone gives {rule.classes[1]!r} above {own}.")
    return sentences


def effects(rule: Rule, people: pd.DataFrame) -> list[str]:
    """How many people are decided by chance, and who gains and who loses."""
    total, drawn = people["people"].sum(), people["by_chance"].sum()
    unit = "people" if rule.tally.row_weight == 1 else "people (by weight)"
    if rule.clustered:
        unit = "cases (by any weights)"
    sentences = [f"Of {total:,.0f} {unit}, chance decides for {drawn:,.0f}."]
    index = prized(rule)
    prize = "the right decision" if index is None else f"the decision {rule.classes[index]!r}"
    is_wished = rule.goal.favourable is not None
    gain, lose = ("gain", "lose") if is_wished else ("newly get", "no longer get")
    for name, row in people[people["people"] > 0].iterrows():
        sentences.append(
            f"Against the model alone, of {row.people:,.0f} in group {name!r}, "
            f"{row.gain:,.0f} {gain} {prize} and {row.lose:,.0f} {lose} it. Mistakes there: "
            f"{row.put_right:,.0f} put right, {row.made_wrong:,.0f} newly made."
        )
    return sentences


def without_chance(rule: Rule, table: pd.DataFrame, refitted: dict[str, Rule]) -> list[str]:
    """What it would cost to use no chance at all, from `Explanation.without_chance`."""

    def against_the_rule(other: str) -> str:
        names = table.columns.drop("keeps_promise")
        old, new = table.loc["the rule"], table.loc[other]
        return ", ".join(f"{name} {new[name]:.4f} in place of {old[name]:.4f}" for name in names)

    fate = "keeps" if table.loc["rounded", "keeps_promise"] else "breaks"
    sentences = [
        f"Without chance, taking the likeliest decision {fate} the promise on the fitted rows. "
        f"On the rows described here, it has {against_the_rule('rounded')}."
    ]
    if loosened := refitted.get("loosened"):
        name = rule.goal.wishes[0]
        sentences.append(
            f"No useful rule without chance was found that keeps it. With a {name} of "
            f"{getattr(loosened.goal, name):g}, one has {against_the_rule('loosened')}."
        )
    elif refitted:
        sentences.append(
            f"Of the plain rules on this one's cells, the best found that keeps it has "
            f"{against_the_rule('refitted')}. A fit without chance tries more cuts."
        )
    if rule.goal.confidence:
        sentences.append("Those figures are for rules with no margin for confidence.")
    return sentences


def prized(rule: Rule) -> int | None:
    """The decision that people are said to gain and lose, if there is one."""
    if rule.goal.favourable is not None:
        return rule.classes.index(rule.goal.favourable)
    return 1 if rule.n_classes == 2 else None


def moves(rule: Rule, by_part: bool = False) -> np.ndarray:
    """The expected rows by (group or part, true class, model's decision, rule's decision)."""
    counts, before, after = rule.tally.counts, rule.table_before, rule.table
    if by_part and rule.goal.blind:
        shape = (len(rule.grid.cells), rule.grid.width, rule.n_classes)
        counts = counts.sum(axis=0).T.reshape(shape).transpose(0, 2, 1)
        before, after = before[0].reshape(shape), after[0].reshape(shape)
    return np.einsum("gyc,gcb,gca->gyba", counts, before, after)


def _cut(cells: Ranges, chance: np.ndarray, classes: Sequence[Hashable]) -> str:
    """Describe chances that rise with the score, step by step."""
    no, yes = map(repr, classes)
    steps = np.flatnonzero(np.abs(np.diff(chance)) > 1e-9)
    edges, levels = list(map(in_full, cells.edges[steps])), chance[[0, *steps + 1]].tolist()
    if levels == [0, 1]:
        return f"{yes} for a score above {edges[0]}, or else {no}"
    deeds = [{0: no, 1: yes}.get(p, f"{yes} with a chance of {_percent(p)}") for p in levels]
    ranges = [f"{'from there' if i else 'for a score'} up to {e}" for i, e in enumerate(edges)]
    ranges.append("above that" if edges else "at any score")
    return "; ".join(map(" ".join, zip(deeds, ranges, strict=True)))


def _changes(moved: np.ndarray, rule: Rule) -> str:
    """Describe the commonest changes, from rows by (model's decision, rule's decision)."""
    shares = moved / np.maximum(moved.sum(axis=1, keepdims=True), 1e-300)
    np.fill_diagonal(shares, 0)
    pairs = sorted(np.argwhere(shares > 0).tolist(), key=lambda pair: -shares[*pair])
    is_whole = rule.takes == "labels" and not rule.goal.chance  # to be applied by hand
    clauses = [
        f"the model's {rule.classes[old]!r} becomes {rule.classes[new]!r} "
        f"{_percent(shares[old, new])} of the time"
        for old, new in pairs[: None if is_whole else MOST_MOVES]
    ]
    if rest := len(pairs) - len(clauses):
        clauses.append(f"and there are rarer changes ({rest})")
    return "; ".join(clauses) or "the model's decisions stand"


def _percent(share: float) -> str:
    """Three digits, or more where three would pass for 100%."""
    return f"{100 * share:.{6 if 0.999 < share < 1 else 3}g}%"
