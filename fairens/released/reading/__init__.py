"""What the second release's notebook 08 imports to read a file."""

from fairens.intake import Reading

__all__ = ["Reading"]
