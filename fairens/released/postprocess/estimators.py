"""The module that a pickled post-processor names."""

import sys

from fairens.api import estimators

sys.modules[__name__] = estimators
