"""Tables as LaTeX that compiles whatever text they hold, given the package booktabs."""

import re
import unicodedata
from pathlib import Path

import pandas as pd

from fairens.files import atomic

_MACROS = {
    **{mark: rf"\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[*"},  # bare, they would be options of the line break above
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    "†": r"$\dagger$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "²": "$^2$",
    "τ": r"$\tau$",
    "Δ": r"$\Delta$",
    "✓": r"$\surd$",
}
# What pdfLaTeX can set with no package: most of Western and Central European text.
_NATIVE = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĆćČčĚěĞğİıŁłŃńŐőŒœŘřŚśŞşŠšŰűŹ-ž–—‘’“”…£€°→]")
_OTHER = r"""% XeLaTeX and LuaLaTeX set any character that the font has. pdfLaTeX shows its number.
\providecommand{\fairenschar}[2]{\ifdefined\Umathchar#1\else{[U+#2]}\fi}%
"""


def write_tex(table: pd.DataFrame, path: Path) -> None:
    """Write a table's `tabular` to a file."""
    with atomic(path) as scratch:
        scratch.write_text(tabular(table), encoding="utf-8")


def tabular(table: pd.DataFrame) -> str:
    """A table as a ``tabular``, with floats to three places."""
    titled = table.rename_axis(index=_title, columns=_title)
    styler = titled.style.format(_cell, na_rep="--")
    for axis in (0, 1):
        styler.format_index(_text, axis=axis)
    styler = styler if has_index(table) else styler.hide()
    latex = styler.to_latex(hrules=True, multirow_align="naive")
    return (_OTHER if r"\fairenschar" in latex else "") + latex


def has_index(table: pd.DataFrame) -> bool:
    """Whether the index says more than the rows' numbers."""
    return any(table.index.names) or not pd.api.types.is_integer_dtype(table.index)


def _title(name: object) -> str | None:
    return None if name is None else _text(name)


def _cell(value: object) -> str:
    return f"{value:.3f}" if pd.api.types.is_float(value) else _text(value)


def _text(value: object) -> str:
    text = "" if value is None else unicodedata.normalize("NFC", str(value))
    return "".join(map(_character, re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)))


def _character(mark: str) -> str:
    if mark in _MACROS:
        return _MACROS[mark]
    return mark if _NATIVE.match(mark) else rf"\fairenschar{{{mark}}}{{{ord(mark):04X}}}"
