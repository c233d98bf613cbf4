"""What a rule does, as tables and in plain sentences for the person who must review it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from textwrap import fill

import numpy as np
import pandas as pd

from fairens.core.counts import ratio
from fairens.measure.task import judged_classes, rate_table
from fairens.postprocess import criteria, disclosure
from fairens.postprocess.goal import CONSTRAINT, CRITERION, Goal
from fairens.postprocess.grid import Ranges, Tally, in_full, levelled
from fairens.postprocess.rule import Rule

# The most unknowns for which a deterministic rule is searched for, unless each group has a
# threshold.
SEARCHABLE = 150

MOST_MOVES = 4  # that are named for one group
MOST_LOSERS = 3  # groups that are named for their losses


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The result of a post-processor's ``explain``. Print it, or read its tables.

    Its counts are expected values, with no random draws.

    A rule that was saved or pickled has only rounded counts of its fitted rows, so its figures for
    those rows are approximate.

    Attributes:
        fitted: The rule, with the counts that it was fitted on.
        judged: The same rule, with the counts of the rows to describe.
    """

    fitted: Rule
    judged: Rule

    @property
    def goal(self) -> Goal:
        return self.fitted.goal

    @cached_property
    def summary(self) -> pd.Series:
        """The accuracy and the criterion's gap before and after, and any ratio and mean cost.

        ``changed`` is the share of decisions that differ from the model's, and ``randomised``
        the share that is randomized.
        """
        return pd.Series(self.judged.summary())

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The probability of each decision, with a row for each group (or band) and cell.

        These are the thresholds of a score rule, and the matrices of a label rule.
        """
        rule, tables = self.fitted, []
        for cells, chances in zip(rule.grid.cells, rule.chances, strict=True):
            if isinstance(cells, Ranges):
                cells, chances = cells.steps(levelled(chances))
            tables.append(pd.DataFrame(chances, cells.describe(rule.classes), rule.classes))
        names = band_names(rule) if rule.goal.blind else rule.groups
        table = pd.concat(tables, keys=names, names=["group", "cell"])
        return table.rename_axis(columns="decision")

    @cached_property
    def rates(self) -> pd.DataFrame:
        """By group: rates and precision before and after, and shares changed and randomized."""
        rule = self.judged
        before, after = rule.confusion_before(), rule.confusion()
        old, new = (rate_table(table, rule.groups, rule.classes) for table in (before, after))
        for table, confusion in ((old, before), (new, after)):
            precision = ratio(np.einsum("gcc->gc", confusion), confusion.sum(axis=1))
            table["precision"] = precision[:, judged_classes(rule.n_classes)].ravel()
        rates = old[["n"]].copy()
        for name in old.columns.drop("n"):
            rates[f"{name}_before"], rates[f"{name}_after"] = old[name], new[name]
        shares = {name: ratio(n, after.sum(axis=(1, 2))) for name, n in rule.changed().items()}
        return rates.join(pd.DataFrame(shares, pd.Index(rule.groups, name="group")))

    @cached_property
    def people(self) -> pd.DataFrame:
        """By group: the ``people``, those decided ``by_chance``, and what changes for them.

        Against the model's own decisions, ``gain`` and ``lose`` count those who newly get, and
        no longer get, the favourable decision: by default the positive one, or of many classes
        the right one. ``put_right`` and ``made_wrong`` count the mistakes mended and made.

        The last three columns are shares of the group's own people: those whose decision is
        randomized, and the net losses of favourable and of right decisions. A gain is negative.
        """
        rule = self.judged
        moves = _moves(rule) * (1 - np.eye(rule.n_classes))
        put_right, made_wrong = np.einsum("gyby->g", moves), np.einsum("gyya->g", moves)
        gain, lose = put_right, made_wrong
        if (prized := favourable_class(rule)) is not None:
            gain, lose = moves[..., prized].sum(axis=(1, 2)), moves[:, :, prized].sum(axis=(1, 2))
        columns = dict(
            people=rule.tally.counts.sum(axis=(1, 2)),
            by_chance=rule.changed()["randomised"],
            gain=gain,
            lose=lose,
            put_right=put_right,
            made_wrong=made_wrong,
        )
        parts = dict(
            share_by_chance=columns["by_chance"],
            net_loss=lose - gain,
            accuracy_loss=made_wrong - put_right,
        )
        shares = {name: ratio(part, columns["people"]) for name, part in parts.items()}
        return pd.DataFrame(columns | shares, pd.Index(rule.groups, name="group"))

    @cached_property
    def without_chance(self) -> pd.DataFrame:
        """The measures of "the rule", and of two deterministic ones.

        "rounded" takes each cell's likeliest decision. "refitted" is the best found on the rule's
        own cells that meets the constraints; it is left out where there is none, or the rule is too
        large to search. If it is of little use, "loosened" is the useful one at the nearest
        tolerance or ratio. ``keeps_promise`` is judged on the fitted rows, with no margin.

        A rule that was saved no longer has those rows' exact counts. It is not refitted, and
        ``keeps_promise`` is None for "rounded".
        """
        rule = self.fitted
        rounded = np.eye(rule.n_classes)[rule.table.argmax(axis=2)]
        tables = {"the rule": rule.table, "rounded": rounded}
        tables |= {name: other.table for name, other in self._refitted.items()}
        confusions = self.judged.tally.counts @ np.array(list(tables.values()))
        keeps: list[bool | None] = [
            criteria.are_met(rule.goal, rule.basis, t, rule.grid.unadjusted)
            for t in tables.values()
        ]
        if rule.records:
            keeps = [rule.is_met, None if (rule.table % 1).any() else rule.is_met]
        return pd.DataFrame(rule.measures(confusions) | {"keeps_promise": keeps}, list(tables))

    @cached_property
    def _refitted(self) -> dict[str, Rule]:
        rule, grid = self.fitted, self.fitted.grid
        unknowns = len(grid.cells) * grid.width * rule.n_classes
        is_searchable = (grid.run and not grid.bands) or unknowns <= SEARCHABLE
        if rule.records or not (is_searchable and rule.changed()["randomised"].any()):
            return {}
        from fairens.postprocess import deterministic  # applying a rule needs no solver

        def attempt(goal: Goal) -> Rule | None:
            tally = Tally(rule.basis, rule.basis)
            table = deterministic.best(criteria.gains(rule.basis, goal), tally, goal, grid)
            return None if table is None else replace(rule, goal=goal, chances=grid.by_part(table))

        if (refitted := attempt(replace(rule.goal, chance=False, confidence=None))) is None:
            return {}
        if loosened := deterministic.nearest_useful(refitted, attempt):
            return {"refitted": refitted, "loosened": loosened}
        return {"refitted": refitted}

    @cached_property
    def words(self) -> list[str]:
        """The rule in plain sentences: its guarantee, its thresholds, and its effects on people."""
        sentences = [
            describe_guarantee(self.fitted),
            *describe_parts(self.fitted),
            *_describe_effects(self),
        ]
        if self.people["by_chance"].any() and not self.fitted.records:
            sentences += _describe_deterministic(self.fitted, self.without_chance, self._refitted)
        return sentences

    def __repr__(self) -> str:
        summary = self.summary
        names = [
            name for name in ("gap", "ratio", "accuracy", "cost") if f"{name}_after" in summary
        ]
        lines = [
            f"  {n:9} {summary[f'{n}_before']:.3f} → {summary[f'{n}_after']:.3f}" for n in names
        ]
        lines.append(
            f"  decisions {summary.changed:.1%} changed, {summary.randomised:.1%} randomized"
        )
        sentences = "\n".join(
            fill(sentence, 100, subsequent_indent="  ") for sentence in self.words
        )
        figures = "\n".join(lines)
        return f"{sentences}\n\nOn these rows:\n{figures}\n\n{self.rates.round(3).to_string()}"


def describe_constraint(rule: Rule, name: str) -> str:
    """One constraint, as a clause."""
    record, (no, yes) = CONSTRAINT[name], map(repr, rule.classes[:2])
    value = getattr(rule.goal, name)
    classes = rule.classes[::-1] if rule.goal.is_mirrored(name) else rule.classes
    about = describe_rates(record.limits or rule.goal.criterion, classes)
    return record.words.format(value=value, percent=_percent(value), rates=about, yes=yes, no=no)


def describe_rates(criterion: str, classes: Sequence[Hashable]) -> str:
    """What a criterion compares, as a phrase."""
    record, (no, yes) = CRITERION[criterion], map(repr, classes[:2])
    return record.of_two.format(no=no, yes=yes) if len(classes) == 2 else record.meaning


def describe_guarantee(rule: Rule) -> str:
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
    if not rule.is_met:
        where = "does not hold on the fitted rows, and is recorded so that a check can test it"
    clauses = "; ".join(describe_constraint(rule, name) for name in goal.constraints)
    how = (
        ", on average over its random draws."
        if (rule.table % 1).any()
        else ". It is deterministic."
    )
    return f"The rule's constraint is that {clauses}. That {where}{how}"


def band_names(rule: Rule) -> list[str]:
    """A name for each part of a group-unaware rule."""
    if rule.grid.bands is None:
        return ["everybody"]
    centres = (", ".join(map(in_full, centre)) for centre in rule.grid.bands.centres)
    return [f"band {number} (proxy near {text})" for number, text in enumerate(centres, 1)]


def describe_parts(rule: Rule) -> list[str]:
    """How each group, or each band of a group-unaware rule, is decided."""
    names, sentences = [f"Group {name!r}" for name in rule.groups], []
    by_part = _moves(rule, by_part=True).sum(axis=1)
    if np.array_equal(rule.table, rule.table_before):
        sentences.append("It changes no decision: the model's own decisions stand.")
    if rule.goal.blind:
        names = [name.capitalize() for name in band_names(rule)]
        proxy = " and a proxy for the group" if rule.grid.bands else ""
        sentences.append(f"It is group-unaware: it uses only the model's output{proxy}.")
    if rule.grid.bands:
        sentences.append(
            f"A case is in the band that is nearest in a straight line, once the proxy's columns "
            f"are divided by {', '.join(map(in_full, rule.grid.bands.scale))}."
        )
    clauses = [
        _describe_thresholds(cells, chances[:, 1], rule.classes)
        if isinstance(cells, Ranges)
        else _describe_changes(chances if rule.takes == "labels" else moved, rule)
        for cells, chances, moved in zip(rule.grid.cells, rule.chances, by_part, strict=True)
    ]
    if len(set(clauses)) == 1:
        names, clauses = ["Everybody"], clauses[:1]
    sentences += [f"{name}: {clause}." for name, clause in zip(names, clauses, strict=True)]
    if rule.grid.run:
        own = in_full(rule.goal.threshold)
        sentences.append(f"The model alone gives {rule.classes[1]!r} above {own}.")
    return sentences


def _describe_effects(told: Explanation) -> list[str]:
    """How many people get a randomized decision, and who gains and who loses."""
    rule, people = told.judged, told.people
    total, drawn = people["people"].sum(), people["by_chance"].sum()
    unit = "people" if rule.tally.row_weight == 1 else "people (by weight)"
    if rule.clustered:
        unit = "cases (by any weights)"
    sentences = [f"Of {total:,.0f} {unit}, {drawn:,.0f} get a randomized decision."]
    if rule.records:
        sentences.insert(
            0,
            f"The figures that follow are approximate: a saved rule rounds its counts, and "
            f"withholds those under {disclosure.FEWEST} effective rows. For exact figures, give "
            f"explain() some rows.",
        )
    if wholly := people.index[people["share_by_chance"] > 1 - 1e-9].tolist():
        names = ", ".join(map(repr, wholly))
        sentences.append(f"Every decision is randomized in group {names}.")
    index = favourable_class(rule)
    prize = "the right decision" if index is None else f"the decision {rule.classes[index]!r}"
    is_named = rule.goal.favourable is not None
    gain, lose = ("gain", "lose") if is_named else ("newly get", "no longer get")
    for name, row in people[people["people"] > 0].iterrows():
        sentences.append(
            f"Against the model alone, of {row.people:,.0f} in group {name!r}, "
            f"{row.gain:,.0f} {gain} {prize} and {row.lose:,.0f} {lose} it. Mistakes there: "
            f"{row.put_right:,.0f} put right, {row.made_wrong:,.0f} newly made."
        )
    losses = {"net_loss": prize} | ({} if index is None else {"accuracy_loss": "accuracy"})
    for measure, what in losses.items():
        if len(worst := people[measure][people[measure] >= 0.0005].nlargest(MOST_LOSERS)):
            groups = ", ".join(f"{name!r} ({share:.1%})" for name, share in worst.items())
            sentences.append(
                f"As a share of a group's own rows, the net loss of {what} is largest in {groups}."
            )
    return sentences


def _describe_deterministic(
    rule: Rule, table: pd.DataFrame, refitted: dict[str, Rule]
) -> list[str]:
    """What it would cost to be deterministic, from `Explanation.without_chance`."""

    def against_the_rule(other: str) -> str:
        names = table.columns.drop("keeps_promise")
        old, new = table.loc["the rule"], table.loc[other]
        return ", ".join(f"{name} {new[name]:.4f} in place of {old[name]:.4f}" for name in names)

    fate = "meets" if table.loc["rounded", "keeps_promise"] else "violates"
    sentences = [
        f"Always taking the likeliest decision {fate} the constraints on the fitted rows. "
        f"On the rows described here, it has {against_the_rule('rounded')}."
    ]
    if loosened := refitted.get("loosened"):
        name = rule.goal.constraints[0]
        sentences.append(
            f"No useful deterministic rule was found that meets them. With a {name} of "
            f"{getattr(loosened.goal, name):g}, one has {against_the_rule('loosened')}."
        )
    elif refitted:
        sentences.append(
            f"Of the deterministic rules on this one's cells, the best that meets them has "
            f"{against_the_rule('refitted')}. A deterministic fit tries more thresholds."
        )
    if rule.goal.confidence:
        sentences.append("Those figures are for rules with no margin for confidence.")
    return sentences


def favourable_class(rule: Rule) -> int | None:
    """The decision that people are said to gain and lose, if there is one."""
    if rule.goal.favourable is not None:
        return rule.classes.index(rule.goal.favourable)
    return 1 if rule.n_classes == 2 else None


def _moves(rule: Rule, by_part: bool = False) -> np.ndarray:
    """The expected rows by (group or part, true class, model's decision, rule's decision)."""
    counts, before, after = rule.tally.counts, rule.table_before, rule.table
    if by_part and rule.goal.blind:
        shape = (len(rule.grid.cells), rule.grid.width, rule.n_classes)
        counts = counts.sum(axis=0).T.reshape(shape).transpose(0, 2, 1)
        before, after = before[0].reshape(shape), after[0].reshape(shape)
    return np.einsum("gyc,gcb,gca->gyba", counts, before, after)


def _describe_thresholds(cells: Ranges, chance: np.ndarray, classes: Sequence[Hashable]) -> str:
    """Describe chances that rise with the score, step by step."""
    no, yes = map(repr, classes)
    steps = np.flatnonzero(np.abs(np.diff(chance)) > 1e-9)
    edges, levels = list(map(in_full, cells.edges[steps])), chance[[0, *steps + 1]].tolist()
    if levels == [0, 1]:
        return f"{yes} for a score above {edges[0]}, or else {no}"
    deeds = [{0: no, 1: yes}.get(p, f"{yes} with a probability of {_percent(p)}") for p in levels]
    ranges = [f"{'from there' if i else 'for a score'} up to {e}" for i, e in enumerate(edges)]
    ranges.append("above that" if edges else "at any score")
    return "; ".join(map(" ".join, zip(deeds, ranges, strict=True)))


def _describe_changes(moved: np.ndarray, rule: Rule) -> str:
    """Describe the commonest changes, from rows by (model's decision, rule's decision)."""
    shares = moved / np.maximum(moved.sum(axis=1, keepdims=True), 1e-300)
    np.fill_diagonal(shares, 0)
    pairs = sorted(np.argwhere(shares > 0).tolist(), key=lambda pair: -shares[*pair])
    is_whole = rule.takes == "labels" and not rule.goal.chance  # to be applied by hand
    about = "about " if rule.records and rule.takes == "scores" else ""
    clauses = [
        f"the model's {rule.classes[old]!r} becomes {rule.classes[new]!r} "
        f"{about}{_percent(shares[old, new])} of the time"
        for old, new in pairs[: None if is_whole else MOST_MOVES]
    ]
    if rest := len(pairs) - len(clauses):
        clauses.append(f"and there are rarer changes ({rest})")
    return "; ".join(clauses) or "the model's decisions stand"


def _percent(share: float) -> str:
    """Three digits, or more where three would pass for 100%."""
    return f"{100 * share:.{6 if 0.999 < share < 1 else 3}g}%"
