"""Python's containers as rows and columns."""

from fairens.inputs import as_array as as_array
from fairens.inputs import check_aligned as check_aligned
from fairens.inputs import take as take
