"""What one audit was asked for. The command makes it from its flags, and the rest only reads it."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from fairens.errors import InputError, listed
from fairens.intake import Reading
from fairens.postprocess.goal import Goal


@dataclass(frozen=True)
class Options:
    """The options of `fairens audit`.

    Attributes:
        repair: The post-processor's options that were given, apart from its costs.
        costs: Texts such as "fn=9" or "cat:dog=9".
        reference: Texts such as "race=white".
        formats: "pdf" to save the figures as PDF too, and "tex" the tables as LaTeX.
    """

    file: Path
    reading: Reading
    repair: dict[str, Any]
    costs: Sequence[str] = ()
    reference: Sequence[str] = ()
    resamples: int = 1000
    seed: int = 0
    tables_only: bool = False
    formats: Sequence[str] = ()

    def __post_init__(self) -> None:
        goal = self.goal  # which checks its options
        if self.reading.proxy and not goal.blind:
            raise InputError("--proxy is only for a group-unaware rule. Give --blind too.")

    @property
    def goal(self) -> Goal:
        return Goal(**self.repair)

    @property
    def reference_groups(self) -> dict[str, str] | None:
        return dict(text.partition("=")[::2] for text in self.reference) or None

    def named_costs(self, classes: Sequence[Hashable]) -> dict[Any, float] | None:
        """The costs as a post-processor takes them, by (true class, decision)."""
        pairs = list(product(classes, classes))
        names = {f"{true}:{decision}".casefold(): (true, decision) for true, decision in pairs}
        if len(classes) == 2:
            names |= dict(zip(["tn", "fp", "fn", "tp"], pairs, strict=True))
        costs = {}
        for text in self.costs:
            name, _, number = (part.strip() for part in text.casefold().rpartition("="))
            cost = float(pd.to_numeric(number, errors="coerce"))
            if name not in names or not math.isfinite(cost):
                raise InputError(
                    f"A cost is TRUE:DECISION=X, with a number and two of the classes "
                    f"{listed(classes)}, not {text!r}. Of two classes, fn=X and fp=X name the "
                    f"errors."
                )
            costs[names[name]] = cost
        return costs or None

    def record(self) -> dict[str, Any]:
        """The options that decide the numbers, as audit.json and the page state them."""
        record = {"reading": self.reading.flags(), "confidence": None, **self.repair}
        record |= {"resamples": self.resamples, "seed": self.seed}
        lists = {"costs": self.costs, "reference": self.reference}
        return record | {name: list(texts) for name, texts in lists.items() if texts}
