"""The released path of `fairens.command.recorded`."""

import sys

from fairens.command import recorded

sys.modules[__name__] = recorded
