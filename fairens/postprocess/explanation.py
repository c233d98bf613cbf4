"""What a rule does, as tables and in words."""

from dataclasses import dataclass, replace
from functools import cached_property
from textwrap import fill

import numpy as np
import pandas as pd

from fairens.core.counts import ratio
from fairens.measure.gaps import rate_table
from fairens.postprocess import criteria, wishes, words
from fairens.postprocess.cells import Ranges
from fairens.postprocess.goal import Goal
from fairens.postprocess.grid import Tally
from fairens.postprocess.rule import Rule

# The most unknowns for which a rule without chance is searched for, unless each group has a cut.
SEARCHABLE = 150


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """What a rule does to some rows. Print it, or take its tables. Counts are expected values.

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
        the share that is left to chance.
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
                cells, chances = cells.steps(chances)
            tables.append(pd.DataFrame(chances, cells.describe(rule.classes), rule.classes))
        names = words.bands(rule) if rule.goal.blind else rule.groups
        table = pd.concat(tables, keys=names, names=["group", "cell"])
        return table.rename_axis(columns="decision")

    @cached_property
    def rates(self) -> pd.DataFrame:
        """Each group's rates before and after, and its shares ``changed`` and ``randomised``."""
        rule = self.judged
        before, after = rule.confusion_before(), rule.confusion()
        old, new = (rate_table(table, rule.groups, rule.classes) for table in (before, after))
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
        """
        rule = self.judged
        moves = words.moves(rule) * (1 - np.eye(rule.n_classes))
        put_right, made_wrong = np.einsum("gyby->g", moves), np.einsum("gyya->g", moves)
        gain, lose = put_right, made_wrong
        if (prized := words.prized(rule)) is not None:
            gain, lose = moves[..., prized].sum(axis=(1, 2)), moves[:, :, prized].sum(axis=(1, 2))
        columns = dict(
            people=rule.tally.counts.sum(axis=(1, 2)),
            by_chance=rule.changed()["randomised"],
            gain=gain,
            lose=lose,
            put_right=put_right,
            made_wrong=made_wrong,
        )
        return pd.DataFrame(columns, pd.Index(rule.groups, name="group"))

    @cached_property
    def without_chance(self) -> pd.DataFrame:
        """The measures of "the rule", and of two that use no chance.

        "rounded" takes each cell's likeliest decision. "refitted" is the best found on the rule's
        own cells that keeps the promise; it is left out where there is none, or the rule is too
        large to search. If it is of little use, "loosened" is the useful one at the nearest
        tolerance or ratio. ``keeps_promise`` is judged on the fitted rows, with no margin.
        """
        rule = self.fitted
        rounded = np.eye(rule.n_classes)[rule.table.argmax(axis=2)]
        tables = {"the rule": rule.table, "rounded": rounded}
        tables |= {name: other.table for name, other in self._refitted.items()}
        confusions = self.judged.tally.counts @ np.array(list(tables.values()))
        keeps = [
            wishes.are_met(rule.goal, rule.basis, t, rule.grid.unadjusted) for t in tables.values()
        ]
        return pd.DataFrame(rule.measures(confusions) | {"keeps_promise": keeps}, list(tables))

    @cached_property
    def _refitted(self) -> dict[str, Rule]:
        rule, grid = self.fitted, self.fitted.grid
        unknowns = len(grid.cells) * grid.width * rule.n_classes
        is_searchable = (grid.run and not grid.bands) or unknowns <= SEARCHABLE
        if not (is_searchable and rule.changed()["randomised"].any()):
            return {}
        from fairens.postprocess import cuts  # applying a rule needs no solver

        def attempt(goal: Goal) -> Rule | None:
            tally = Tally(rule.basis, rule.basis)
            table = cuts.best(criteria.gains(rule.basis, goal), tally, goal, grid)
            return None if table is None else replace(rule, goal=goal, chances=grid.by_part(table))

        if (refitted := attempt(replace(rule.goal, chance=False, confidence=None))) is None:
            return {}
        if loosened := cuts.nearest_useful(refitted, attempt):
            return {"refitted": refitted, "loosened": loosened}
        return {"refitted": refitted}

    @cached_property
    def words(self) -> list[str]:
        """The rule in plain sentences: its promise, its cuts, and what it does to people."""
        sentences = [
            words.promise(self.fitted),
            *words.cuts(self.fitted),
            *words.effects(self.judged, self.people),
        ]
        if self.people["by_chance"].any():
            sentences += words.without_chance(self.fitted, self.without_chance, self._refitted)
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
            f"  decisions {summary.changed:.1%} changed, {summary.randomised:.1%} left to chance"
        )
        sentences = "\n".join(
            fill(sentence, 100, subsequent_indent="  ") for sentence in self.words
        )
        figures = "\n".join(lines)
        return f"{sentences}\n\nOn these rows:\n{figures}\n\n{self.rates.round(3).to_string()}"
