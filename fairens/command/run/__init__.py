"""Executing notebooks: their pairs of files, their parameters, kernels and outputs."""
