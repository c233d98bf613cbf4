"""The released path of `fairens.command.report.repair`."""

import sys

from fairens.command.report import repair

sys.modules[__name__] = repair
