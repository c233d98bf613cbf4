"""Marking an exercise: first the form of the answer, and then the idea."""

import base64
import re
import warnings
import zlib
from collections.abc import Callable
from numbers import Real
from types import EllipsisType
from typing import Any

import numpy as np

RIGHT = "✓ Right."
_FORM = "✗ Check the form."
_checked: dict[str, Any] = {}  # the last answer to each exercise, which is known by its hint


def mark(
    answer: Any,
    is_right: Callable[[Any], Any],
    hint: str,
    shape: tuple | None,
    within: tuple | None,
) -> tuple[str, str]:
    """The verdict on an answer, and the advice that goes with it. See `feedback`."""
    verdict = _judged(answer, is_right, hint, shape, within)
    # All exercises share the name `answer`. Python shares ... and small integers by itself.
    is_anothers = any(last is answer for other, last in _checked.items() if other != hint)
    if verdict[0] != RIGHT and is_anothers and not isinstance(answer, int | EllipsisType):
        return "To do:", "run the cell above first. The answer is still that of another exercise."
    _checked[hint] = answer
    return verdict


def _judged(
    answer: Any,
    is_right: Callable[[Any], Any],
    hint: str,
    shape: tuple | None,
    within: tuple | None,
) -> tuple[str, str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            if any(part is ... for part in _parts(answer)):
                return "To do:", "replace each ... above, then press Shift+Enter twice."
            if advice := _wrong_form(answer, shape, within):
                return _FORM, advice
            verdict = is_right(answer)
        if np.ndim(verdict):
            return _FORM, "Give one value here, and not a list of them."
        return (RIGHT, "") if verdict else ("✗ Not yet.", hint)
    except Exception as error:
        advice = f"The check could not use that answer ({type(error).__name__}: {error})."
        return _FORM, f"{advice} Compare it with what is asked for."


def packed(code: str) -> str:
    """A check as text that cannot be read by accident. Anyone who sets out to can unpack it."""
    return base64.encodebytes(zlib.compress(code.encode())).decode()


def check_answer(notebook: dict[str, Any], check: str) -> None:
    """Run a `packed` check in a notebook's ``globals()``, as if it stood in the cell."""
    exec(zlib.decompress(base64.b64decode(check)), notebook)


def _wrong_form(answer: Any, shape: tuple | None, within: tuple | None) -> str | None:
    parts = _parts(answer)
    if not parts:
        return "The answer is empty."
    for part in parts:
        is_number = isinstance(part, Real | np.bool_)
        if isinstance(part, str) and re.fullmatch(r"[-+*/.,%\s\[\]]*\d[-+*/.,%\s\[\]\d]*", part):
            return f"{part!r} is text. Write numbers without quotation marks, like 0.25 or 1/4."
        if not is_number and (shape is not None or within):
            return f"The answer should hold only numbers, but holds a {type(part).__name__}."
        if within and not within[0] <= part <= within[1]:
            return f"Each number must be from {within[0]:g} to {within[1]:g}, and {part:g} is not."
    if shape is not None:
        actual = np.array(answer, dtype=object).shape
        fits = [wanted in (None, length) for wanted, length in zip(shape, actual, strict=False)]
        if len(actual) != len(shape) or not all(fits) or np.prod(actual) != len(parts):
            ragged = np.prod(actual) != len(parts)
            given = "lists of unequal lengths" if ragged else _in_words(actual)
            return f"Give {_in_words(shape)}. The answer is {given}."
    return None


def _parts(answer: Any) -> list[Any]:
    """The single values in nested lists, arrays or tables."""
    if isinstance(answer, list | tuple):
        return [part for item in answer for part in _parts(item)]
    is_array = hasattr(type(answer), "__array__")
    return list(np.array(answer, dtype=object).flat) if is_array else [answer]


def _in_words(shape: tuple) -> str:
    lengths = ["" if length is None else f"{length} " for length in shape]
    return f"a list of {'lists of '.join(lengths)}numbers" if shape else "one number"
