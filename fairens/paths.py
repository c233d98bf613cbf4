"""Where fairens finds its own files, the user's data sets, and the cache."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent


def bundled(*parts: str) -> Path:
    """Locate a file that ships with fairens, such as ``bundled("data", "adult")``.

    A wheel carries these inside the package; a clone keeps them beside it.
    """
    packaged = _PACKAGE / "_bundled"
    return (packaged if packaged.is_dir() else _PACKAGE.parent).joinpath(*parts)


def data_dir() -> Path:
    """The folder where data sets are looked for: ``FAIRENS_DATA``. It may be read-only."""
    return _folder("FAIRENS_DATA", "data")


def cache_dir() -> Path:
    """The folder for trained members and prepared arrays: ``FAIRENS_CACHE``."""
    return _folder("FAIRENS_CACHE", "cache")


def _folder(variable: str, default: str) -> Path:
    chosen = os.environ.get(variable) or platformdirs.user_cache_path("fairens") / default
    return Path(chosen).expanduser().resolve()
