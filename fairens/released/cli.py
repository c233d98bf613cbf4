"""Where the `fairens` script of an existing installation looks for the command."""

import sys

from fairens.command import cli

sys.modules[__name__] = cli
