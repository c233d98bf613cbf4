"""The released path of `fairens.core.counts`."""

import sys

from fairens.core import counts

sys.modules[__name__] = counts
