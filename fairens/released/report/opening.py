"""The released path of `fairens.command.report.opening`."""

import sys

from fairens.command.report import opening

sys.modules[__name__] = opening
