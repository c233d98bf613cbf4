"""The report's words: the passages of words.jinja, and the notes that the work raises."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from fairens import wording
from fairens.command.report import verdicts
from fairens.errors import as_flag, listed, option, spelling
from fairens.measure.task import FEW_ROWS
from fairens.postprocess.goal import CONSTRAINT, CRITERION

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    line_statement_prefix="%",
    optimized=False,  # each passage runs about once, so compiling is most of the cost
    finalize=lambda value: _one_line(str(value)),  # so only the template starts a line
)
_TEMPLATES.globals.update(
    np=np, wording=wording, option=option, FEW=FEW_ROWS, CRITERION=CRITERION, CONSTRAINT=CONSTRAINT
)
_TEMPLATES.filters.update(
    count="{:,.0f}".format,
    percent="{:.1%}".format,
    plain="{:g}".format,
    points=wording.points,
    joined=wording.joined,
    listed=listed,
    printed=verdicts.printed,
    pooled=lambda task: task.confusions[:, -1].mean(axis=0).sum(axis=0),
)
_TEMPLATES.tests["code"] = lambda name: not any(map(str.isalpha, str(name)))  # such as 1


@spelling(as_flag)
def passage(name: str, *about: Any) -> list[tuple[str, str]]:
    """Run a macro. Each of its paragraphs starts with ¶, and a bold lead ends its line with ::."""
    text = getattr(_TEMPLATES.get_template("words.jinja").module, name)(*about)
    parts = (part.rpartition("::\n")[::2] for part in re.split(r"(?m)^ *¶", text) if part.strip())
    return [(_one_line(lead), _one_line(text)) for lead, text in parts]


def phrase(name: str, *about: Any) -> str:
    """Run a macro, as one line of text."""
    return " ".join(text for _, text in passage(name, *about))


@contextmanager
def noting() -> Iterator[list[str]]:
    """Keep the notes that a block raises, for the top of the report. The list fills at its end."""
    doubts: list[str] = []
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield doubts
    doubts += dict.fromkeys(str(w.message) for w in caught if issubclass(w.category, UserWarning))


def _one_line(text: str) -> str:
    return " ".join(re.sub(r"\n\s*([.,;:])", r"\1", text).split())
