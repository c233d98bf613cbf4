"""The error that bad input raises, the warning category, and help with wording them."""

import difflib
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Spelling = Callable[[str, Any], str]  # from an option's name and perhaps a value, to their text

# A message names an option by its keyword. These go by other names as flags.
_FLAGS = {
    **{"y_true": "label", "sensitive_features": "group", "pos_label": "positive"},
    **{"sample_weight": "weight", "clusters": "cluster", "keys": "key", "costs": "cost"},
    **{"cuts": "cut", "random_state": "seed"},
}
# In Python there are no long tables.
_PIVOT = dict.fromkeys(("member_column", "run_column"), "DataFrame.pivot") | {"key": "its index"}


class InputError(ValueError):
    """The ``ValueError`` that bad input raises. Its message says what is wrong, and what to do.

    Examples:
        >>> import fairens
        >>> rule = fairens.LabelPostProcessor(tolerance=5)
        >>> rule.fit([0, 1, 0, 1], [0, 1, 0, 1], sensitive_features=list("aabb"))
        Traceback (most recent call last):
        fairens.errors.InputError: tolerance must be a number from 0 to 1, not 5.
    """


class NotebookFailed(RuntimeError):
    """A cell raised an error or its kernel died. The message names the notebook and the cell."""


class Note(UserWarning):
    """The category of every warning about the input or a result. A report opens with its notes.

    Examples:
        Group "b" has no positive row, so it has no true positive rate.

        >>> import fairens, warnings
        >>> with warnings.catch_warnings(action="error", category=fairens.Note):
        ...     fairens.group_rates([1, 0, 0], [1, 0, 0], sensitive_features=list("aab"))
        Traceback (most recent call last):
        fairens.errors.Note: Group 'b' has no row of class 1, so its TPR is undefined ...
    """


def as_keyword(name: str, value: Any = None) -> str:
    """An option as a function's argument, as in ``pos_label=`` or ``drop_missing=True``."""
    return _PIVOT.get(name) or f"{name}={'' if value is None else repr(value)}"


def as_flag(name: str, value: Any = None) -> str:
    """An option as the command takes it, as in ``--positive`` or ``--cut 'age=40'``."""
    flag = "--" + _FLAGS.get(name, name).replace("_", "-")
    return flag if value is None or value is True else f"{flag} {value!r}"


_spelling: ContextVar[Spelling] = ContextVar("spelling", default=as_keyword)


@contextmanager
def spelling(how: Spelling) -> Iterator[None]:
    """Have the errors and notes of a block, or of a function, name options in this way."""
    before = _spelling.set(how)
    try:
        yield
    finally:
        _spelling.reset(before)


def option(name: str, value: Any = None) -> str:
    """An option for a message, as the user of the present front end would write it."""
    return _spelling.get()(name, value)


def note(message: str) -> None:
    """Warn the user. Every part of fairens does so through this function."""
    warnings.warn(message, Note, stacklevel=3)


@contextmanager
def summarised_notes() -> Iterator[None]:
    """Hold back the notes of many fits. Of those that open with the same sentence, give one."""
    with warnings.catch_warnings(record=True, action="always", category=Note) as heard:
        yield
    alike = defaultdict(list)
    for each in heard:
        alike[each.category, str(each.message).partition(". ")[0]].append(each.message)
    for (category, _), (first, *others) in alike.items():
        more = f" (And {counted(len(others), 'more note')} like this.)" if others else ""
        warnings.warn(f"{first}{more}", category, stacklevel=3)


def counted(number: int, noun: str) -> str:
    """A number with its noun, as in "1 row" and "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(values: Iterable[object], most: int = 8) -> str:
    """Quote a few values for a message, and count the rest."""
    quoted = [repr(value) for value in values]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def rows(index: Any, faulty: Any) -> str:
    """Say where in a pandas index a mask is true, as in "rows 2, 5, 9"."""
    labels = index[faulty]
    rest = f" and {len(labels) - 5:,} more" if len(labels) > 5 else ""
    return f"row{'s' * (len(labels) > 1)} {listed(labels[:5].tolist())}{rest}"


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """Make the error for a name that does not exist, with the nearest names that do."""
    names = {str(candidate).casefold(): str(candidate) for candidate in known}
    near = [names[match] for match in difflib.get_close_matches(str(name).casefold(), names)]
    advice = f"Did you mean {' or '.join(map(repr, near))}?" if near else ""
    choices = f"Choose from {listed(names.values(), 20)}."
    return InputError(f"There is no {kind} {name!r}. {advice or choices}")
