"""The first release's name for `fairens.intake.options`."""

from fairens.intake.options import Reading

__all__ = ["Reading"]
