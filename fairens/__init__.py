"""Who gains when neural networks are averaged, why, and how to repair it.

The notebooks are the product, and this package does their chores. Names load on first use, so
``import fairens`` is quick and never imports torch.
"""

import sys
from importlib import import_module
from importlib.metadata import version
from typing import Any

from fairens.pickles import MovedModules

sys.meta_path.insert(0, MovedModules())
__version__ = version("fairens")

_HOMES = {
    "InputError": "errors",
    "Predictions": "core.predictions",
    "group_rates": "api.rates",
    "fairness_gaps": "api.rates",
    "LabelPostProcessor": "api.estimators",
    "ScorePostProcessor": "api.estimators",
    "SmallSampleWarning": "postprocess.confidence",
    "load_rule": "api.estimators",
    "FairClassifier": "api.classifier",
    "recommend": "api.recommend",
    "frontier": "api.frontier",
    "plot_frontier": "plots.new_data",
    "audit": "api.audit",
    "compare": "measure.comparison",
    "train": "api.train",
    "load_members": "training.kept",
    "check": "api.check",
    "Note": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fairens' has no attribute {name!r}")
    return getattr(import_module(f"fairens.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
