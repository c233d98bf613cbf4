"""The module that a pickled ``Predictions`` names."""

import sys

from fairens.core import predictions

sys.modules[__name__] = predictions
