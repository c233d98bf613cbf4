"""What notebooks import: their chores, and the package's versions of what they build by hand.

Importing this also sets the shared ``style``, and the look of notes.
"""

import warnings
from importlib import import_module
from typing import Any

from fairens import paths, wording
from fairens.errors import Note
from fairens.lesson.exercises import check_answer
from fairens.lesson.opening import Lesson, start
from fairens.lesson.outputs import explore, feedback, say, show
from fairens.plots import style

__all__ = ["Lesson", "example_file", "explore", "feedback", "say", "show", "start"]
__all__ += ["check_answer", "style", "wording"]

example_file = paths.bundled("data", "example", "adult_scores.csv.gz")

# These load on first use, since the linear program's library takes a second to import.
_HOMES = {
    **dict.fromkeys(("accuracy", "mean_tdr", "rates"), "core.counts"),
    **dict.fromkeys(("KEYS", "Task"), "measure.task"),
    **dict.fromkeys(("forecast_rate", "shared_part"), "measure.forecast"),
    **dict.fromkeys(("calibration_tables", "temperature_scaled"), "measure.scores"),
    **dict.fromkeys(("Goal", "gap", "objective"), "postprocess.criteria"),
    "decision_metric": "measure.curves",
    "log_likelihoods": "measure.scores",
    "rate_table": "measure.task",
    "solve": "postprocess.program",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fairens.lesson' has no attribute {name!r}")
    return getattr(import_module(f"fairens.{_HOMES[name]}"), name)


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
