"""The first release's name for `fairens.command.recorded`."""

from fairens.command.recorded import save

__all__ = ["save"]
