"""The released path of `fairens.command.report.source`."""

import sys

from fairens.command.report import source

sys.modules[__name__] = source
