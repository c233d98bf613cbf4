"""The error that bad input raises, the note that a doubt raises, and help with wording them."""

import difflib
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something that the user supplied is wrong. The message says what, and how to mend it."""


class NotebookFailed(RuntimeError):
    """A cell raised an error or its kernel died. The message names the notebook and the cell."""


class Note(UserWarning):
    """A doubt about the input or the result. The work goes on, and reports open with it."""


def note(message: str) -> None:
    """Tell the user of a doubt. Every part of fairens does so through this warning."""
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


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """Make the error for a name that does not exist, with the nearest names that do."""
    names = {str(candidate).casefold(): str(candidate) for candidate in known}
    near = [names[match] for match in difflib.get_close_matches(str(name).casefold(), names)]
    advice = f"Did you mean {' or '.join(map(repr, near))}?" if near else ""
    choices = f"Choose from {listed(names.values(), 20)}."
    return InputError(f"There is no {kind} {name!r}. {advice or choices}")
