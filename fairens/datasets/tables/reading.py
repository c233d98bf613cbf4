"""The first release's name for `fairens.reading.options`."""

from fairens.reading.options import Reading

__all__ = ["Reading"]
