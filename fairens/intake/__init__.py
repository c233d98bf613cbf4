"""Whatever a user brings becomes a `Truth`, and scores that a `Scoring` can decide by.

``truth`` and ``scores`` say what each value is, for every public function. ``values`` opens
Python's containers, and ``reader`` a file, as a `Reading` directs. ``decoder`` adds what only an
audit needs, and ``rules`` what a post-processor does.
"""

from fairens.intake.options import Reading

__all__ = ["Reading"]
