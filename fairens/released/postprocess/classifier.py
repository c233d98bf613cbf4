"""The module that a pickled `fairens.FairClassifier` names."""

import sys

from fairens.api import classifier

sys.modules[__name__] = classifier
