"""The first release's name for `fairens.reading.recorded`."""

from fairens.reading.recorded import save

__all__ = ["save"]
