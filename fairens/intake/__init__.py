"""The way in. What a column means comes from its name, its type or an option.

``files`` makes a DataFrame of a file, and ``arguments`` of Python's containers. ``reader`` is the
one door that both go through, and ``checks`` refuses a result that looks misread.
"""

from fairens.intake.options import Reading

__all__ = ["Reading"]
