"""How a file of predictions is to be read: the options, as fields and as command-line flags."""

import math
import re
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, NoReturn, Self

from pandas.api.types import is_list_like

from fairens.core.names import name_key, value_key
from fairens.core.scoring import Scoring
from fairens.errors import InputError, option
from fairens.intake.columns import as_number

LONG = ("run_column", "member_column", "class_column")
ONE_COLUMN = ("label", "weight", "cluster", "split", "key", *LONG)  # each of these names one


def _flag(default: Any, flag: str, metavar: str | None, text: str) -> Any:
    return field(default=default, metadata={"flag": flag, "metavar": metavar, "help": text})


@dataclass(frozen=True)
class Reading:
    """Which columns mean what. docs/own-predictions.md explains each option.

    A class may be named by its text, or by its value.
    """

    label: str = _flag("", "--label", "COL", "the true class, if it is known")
    groups: Sequence[str] = _flag((), "--group", "COL", "a protected attribute; a+b intersects two")
    members: Sequence[str] = _flag((), "--members", "GLOB", "the members' scores, as in 'model_*'")
    positive: str | int = _flag(
        "", "--positive", "VALUE", "which of two classes the scores are for"
    )
    cuts: Sequence[str] = _flag((), "--cut", "COL=X,Y", "band a numeric attribute: age=30,50")
    logits: bool = _flag(False, "--logits", None, "the scores are logits")
    classes: str | Sequence[Hashable] = _flag(
        "", "--classes", "A,B,C", "the classes that columns 0, 1, 2... stand for"
    )
    split: str = _flag("", "--split", "COL", "says which rows fit the rule, and which test it")
    fit_on: str = _flag(
        "", "--fit-on", "VALUE", "the value of --split that marks the rows to fit on"
    )
    key: str = _flag("", "--key", "COL", "each person's id")
    member_column: str = _flag("", "--member-column", "COL", "in a long table, names the member")
    run_column: str = _flag("", "--run-column", "COL", "in a long table, names the run")
    class_column: str = _flag("", "--class-column", "COL", "in a long table, names the class")
    drop_missing: bool = _flag(False, "--drop-missing", None, "leave out rows that lack a value")
    sheet: str = _flag("", "--sheet", "NAME", "the sheet of a workbook")
    encoding: str = _flag("", "--encoding", "NAME", "the encoding of a text file, as in cp1251")
    threshold: float | None = _flag(
        None, "--threshold", "T", "a score above this is a positive decision (0.5), on any scale"
    )
    combine: str = _flag("", "--combine", "HOW", "mean (default), logit or vote")
    weight: str = _flag("", "--weight", "COL", "each row's sampling weight")
    cluster: str = _flag("", "--cluster", "COL", "the person or household, if one has several rows")
    missing: Sequence[str] = _flag((), "--missing", "CODE", "a code for no value, as in NA or 999")
    abstain: Sequence[str] = _flag((), "--abstain", "VALUE", "a vote that means no answer")
    favourable: str | int = _flag("", "--favourable", "CLASS", "the class that benefits a person")
    proxy: Sequence[str] = _flag((), "--proxy", "COL", "with --blind, a group's probability")
    as_is: bool = _flag(False, "--as-is", None, "accept input that looks misread")

    def __post_init__(self) -> None:
        for name in ("groups", "members", "cuts", "missing", "proxy"):
            value = getattr(self, name)
            values = [value] if isinstance(value, str | Real) else () if value is None else value
            object.__setattr__(self, name, tuple(dict.fromkeys(str(v) for v in values if v != "")))
        votes = self.abstain if is_list_like(self.abstain) else [self.abstain]
        object.__setattr__(self, "abstain", tuple("" if v is None else str(v) for v in votes))

    @classmethod
    def add_flags(cls, parser: ArgumentParser, without: Collection[str] = ()) -> None:
        """Give a parser one flag for each field."""
        section = parser.add_argument_group("reading the file")
        for entry in fields(cls):
            if entry.name not in without:
                flag, metavar, text = entry.metadata.values()
                how: dict[str, Any] = {"action": "store_true"}
                if metavar:
                    how = {"metavar": metavar, "action": "append" if entry.default == () else None}
                    how["type"] = float if entry.name == "threshold" else str
                section.add_argument(flag, dest=entry.name, default=None, help=text, **how)

    @classmethod
    def from_flags(cls, flags: str | Namespace) -> Self:
        """Read the flags of `fairens audit`, from a line of text or as a parser returned them."""
        if isinstance(flags, str):
            parser = _Parser(add_help=False)
            cls.add_flags(parser)
            try:
                flags = parser.parse_args(shlex.split(flags))
            except ValueError as error:
                raise InputError(f"Cannot read the options {flags!r}: {error}.") from None
        given = {entry.name: getattr(flags, entry.name, None) for entry in fields(cls)}
        return cls(**{name: value for name, value in given.items() if value is not None})

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {f.name: v for f in fields(self) if (v := getattr(self, f.name)) != f.default}

    def flags(self) -> str:
        """The line of flags that ``from_flags`` reads."""
        words = []
        for entry in fields(self):
            flag, value = entry.metadata["flag"], getattr(self, entry.name)
            if value is True:
                words.append(flag)
            elif value != entry.default:
                for text in map(str, value if isinstance(value, tuple) else [value]):
                    words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
        return shlex.join(words)

    @property
    def is_long(self) -> bool:
        return bool(self.member_column or self.run_column or self.class_column)

    @property
    def scoring(self) -> Scoring:
        return Scoring.given(self.threshold, self.combine, self.logits)

    def codes(self, column: Any, genuine: tuple[float, float] | None = None) -> set[str]:
        """Which codes for no value apply to a column. Each is given as CODE or as COLUMN=CODE.

        A bare code does not apply if it lies in the range of the column's ``genuine`` values.
        """
        codes = set()
        for name, _, code in (entry.rpartition("=") for entry in self.missing):
            value = as_number(code)
            is_genuine = genuine and value is not None and genuine[0] <= value <= genuine[1]
            if name_key(name) == name_key(column) if name else not is_genuine:
                codes.add(value_key(code))
        return codes

    def declared(self) -> list[Hashable]:
        """The classes in the order of numbered columns, if it was given."""
        if not isinstance(self.classes, str):
            return list(self.classes)
        names = filter(None, map(str.strip, self.classes.split(",")))
        return [int(name) if re.fullmatch(r"0|-?[1-9]\d*", name) else name for name in names]

    def cut_points(self) -> dict[str, list[float]]:
        """Each numeric attribute's cuts, ascending. ``COL=each`` has none: a group per value."""
        cuts = {}
        for cut in self.cuts:
            column, _, text = cut.rpartition("=")
            try:
                points = [] if text == "each" else sorted({float(x) for x in text.split(",")})
            except ValueError:
                points = [math.nan]
            if not column or not all(map(math.isfinite, points)):
                raise InputError(
                    f"{option('cuts')} needs a column and numbers, as in age=30,50, not {cut!r}."
                )
            cuts[column] = points
        return cuts


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)
