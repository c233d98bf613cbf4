"""The folder of fitted members that ``keep=`` fills: a pickle for each, and a list of them."""

import enum
import functools
import hashlib
import io
import json
import os
import pickle
import tempfile
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle

from fairens.cache import Record
from fairens.errors import InputError
from fairens.files import atomic
from fairens.training import Seed

VERSION = 1
_LIST = "members.json"


def prepare(folder: str | os.PathLike) -> Path:
    """Make the folder before any training, so that no member is lost for want of it."""
    try:
        (path := Path(folder).expanduser().resolve()).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
        return path
    except (OSError, TypeError) as error:
        raise InputError(f"keep must be a folder that can be written to: {error}.") from None


def file_name(key: str, seed: Seed, record: Record) -> str:
    """It holds a checksum, so that a file is found only by the very member that it stores."""
    checksum = hashlib.sha256(key.encode() + record.arrays["probabilities"].tobytes())
    return f"run{seed.run}-member{seed.member}-{checksum.hexdigest()[:12]}.pickle"


def write(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_list(folder: Path, runs: list[list[str]]) -> None:
    write(folder / _LIST, json.dumps({"version": VERSION, "runs": runs}, indent=1).encode())


def load_members(folder: str | os.PathLike) -> list[list[Any]]:
    """Load the fitted members that `train` saved with ``keep=folder``.

    This unpickles them, which can run any code, so load only a folder that you trust.

    Args:
        folder: The folder. If it was used more than once, the last call's members are loaded.

    Returns:
        A list for each run, which holds that run's members.

    Examples:
        >>> import fairens
        >>> from sklearn.datasets import make_classification
        >>> from sklearn.ensemble import RandomForestClassifier
        >>> X, y = make_classification(500, random_state=0)
        >>> def fit(X, y):
        ...     return RandomForestClassifier(5).fit(X, y)
        >>> _ = fairens.train(fit, X, y, sensitive_features=X[:, 0] > 0, members=2, keep="members")
        >>> fairens.load_members("members")[0]
        [RandomForestClassifier(n_estimators=5), RandomForestClassifier(n_estimators=5)]
    """
    path = Path(folder).expanduser() / _LIST
    try:
        listing = json.loads(path.read_bytes())
        if listing["version"] != VERSION:
            raise InputError(f"its format is {listing['version']}, and not {VERSION}")
        return [
            [pickle.loads(path.with_name(name).read_bytes()) for name in run]
            for run in listing["runs"]
        ]
    except Exception as error:  # a damaged pickle, or a missing library, can raise anything
        raise InputError(
            f"Cannot load the members in {folder}: {error}. fairens.train(..., keep=folder) "
            "fills an empty folder."
        ) from error


def dumps(model: Any) -> bytes:
    """Pickle a model with the notebook's own classes, so that another process can load it."""
    _Pickler(stream := io.BytesIO()).dump(model)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        is_class = isinstance(value, type) and not issubclass(value, enum.Enum)
        if is_class and reduced is not NotImplemented and len(reduced) == 6:
            return *reduced[:5], functools.partial(fill_if_new, reduced[5])
        return reduced


def fill_if_new(fill: Any, kind: type, state: Any) -> None:
    """cloudpickle would swap the methods of the caller's own class for copies with old globals.

    Kept members name this function, so a move needs an entry in ``pickles.MOVED``.
    """
    if not any(isinstance(value, FunctionType) for value in vars(kind).values()):
        fill(kind, state)
