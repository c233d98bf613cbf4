"""Repairing a classifier's decisions: cells → counts → one linear program → a rule."""

from fairens import paths

__path__ += paths.released(__name__)
