"""A repair that words itself, as the released notebooks expect."""

from typing import Any

from fairens.command.report import repair as today
from fairens.command.report.repair import short_name as short_name
from fairens.command.report.words import passage, phrase
from fairens.postprocess.goal import CRITERION

MEANINGS = {name: criterion.meaning for name, criterion in CRITERION.items()}


class Repair(today.Repair):
    def cost(self) -> str:
        return f"{phrase('tried', self)} Who pays: {phrase('pays', self)}"

    def sentences(self) -> list[str]:
        return [text for _, text in passage("results", None, self)[1:-1]] + self.cautions


def repair(
    predictions: Any, attribute: str, seed: int = 0, *, proxy: Any = None, **options: Any
) -> Repair:
    found = today.repair(predictions, attribute, seed, proxy=proxy, **options)
    trials = {name: found.trials[name] for name in ("model", "rule")}  # it saves no other
    return Repair(found.task, trials, {}, found.frontier, found.cautions)
