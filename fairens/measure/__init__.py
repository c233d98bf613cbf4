"""Measuring predictions: rates and gaps, diversity, calibration, intervals and tests."""

from fairens import paths

__path__ += paths.released(__name__)
