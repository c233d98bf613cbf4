"""The released path of `fairens.command.report.layout`."""

import sys

from fairens.command.report import layout

sys.modules[__name__] = layout
