"""Whatever a user brings becomes ``Predictions`` here, by one path.

A file (``formats``) or Python's ``arguments`` become a table, and ``reader`` makes predictions of
it, as a `Reading` directs. ``batch`` reads new rows for a saved rule, and ``apply`` decides them.
"""

from fairens.intake.options import Reading

__all__ = ["Reading"]
