"""What old pickles name and fairens no longer has. A pickle imports each class by its module."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "fairens.predictions": "fairens.core.predictions",
    "fairens.postprocess.cells": "fairens.postprocess.grid",
    "fairens.postprocess.classifier": "fairens.api.classifier",
    "fairens.postprocess.estimators": "fairens.api.estimators",
    "fairens.training.custom": "fairens.training",
    "fairens.training.custom.kept": "fairens.training.kept",
}


class Default(float):
    """The third release's ``threshold`` of a post-processor that was given none."""


class MovedModules(MetaPathFinder, Loader):
    """Answers an import of an old name with the module that has replaced it."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
