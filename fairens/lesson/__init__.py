"""A notebook's chores. Importing this also gives Matplotlib and seaborn the shared ``style``."""

from fairens.lesson.outputs import Lesson, feedback, say, show
from fairens.lesson.sliders import explore
from fairens.plots import style

__all__ = ["Lesson", "explore", "feedback", "say", "show", "style"]

style.use()
