"""A notebook's chores. Importing this also sets the shared ``style``, and the look of notes."""

import warnings
from typing import Any

from fairens.errors import Note
from fairens.lesson.outputs import Lesson, feedback, say, show
from fairens.lesson.sliders import explore
from fairens.plots import style

__all__ = ["Lesson", "explore", "feedback", "say", "show", "style"]

_format_other = warnings.formatwarning


def _format(message: Any, category: type[Warning], *place: Any, **options: Any) -> str:
    """A note is about the data, so it needs no line of code."""
    if issubclass(category, Note):
        return f"Note: {message}\n"
    return _format_other(message, category, *place, **options)


warnings.formatwarning = _format
# A page's cp.sum adds up uninitialised memory to learn its shape, and so gives these at random.
warnings.filterwarnings("ignore", "(invalid value|overflow) encountered in reduce", RuntimeWarning)
style.use()
