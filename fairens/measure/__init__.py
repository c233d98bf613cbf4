"""Measuring predictions: rates and gaps, diversity, calibration, intervals and tests."""
