"""Executing notebooks, with their parameters and kernels; and the students' copy of them."""
