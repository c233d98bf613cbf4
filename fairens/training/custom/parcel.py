"""Sending a job to a worker, with the user's code as it stands in this process.

Left to itself, a worker would import the user's modules from disk once, and miss later changes.
These pickles only travel: none is stored.
"""

import functools
import io
import linecache
import marshal
import sys
from contextlib import ExitStack
from types import CodeType, FunctionType, ModuleType
from typing import Any, ForwardRef, NamedTuple

import cloudpickle

from fairens.training.custom import code
from fairens.training.custom.fingerprint import Fingerprint, UntrackableError, global_generators


class Job(NamedTuple):
    """All that determines a member but its seed. It predicts ``unseen``, giving ``shape``."""

    fit: Any
    X: Any
    y: Any
    sensitive_features: Any
    wants_seed: bool
    default_dtype: str
    unseen: Any
    shape: tuple[int, int]


class Parcel(NamedTuple):
    """A job, with what it expects to find around it. ``lines`` are for tracebacks."""

    job: Job
    modules: dict[str, ModuleType]
    variables: dict[str, str | None]
    paths: set[str]
    lines: dict[str, list[str]]
    wants_gpu: bool


def pack(job: Job, fingerprint: Fingerprint) -> bytes:
    """Pickle a ``Parcel``. Of the user's modules, it holds only what the fingerprint covers."""
    parcel = Parcel(
        job=job,
        modules={module.__name__: module for module in fingerprint.modules},
        variables=fingerprint.variables,
        paths=fingerprint.paths,
        lines={file: linecache.getlines(file) for file in fingerprint.files},
        wants_gpu=fingerprint.mentions_cuda,
    )
    homes = (fingerprint.homes & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value()
    stream = io.BytesIO()
    with ExitStack() as registered:
        for home in (sys.modules[name] for name in homes if not code.is_library(name)):
            cloudpickle.register_pickle_by_value(home)
            registered.callback(cloudpickle.unregister_pickle_by_value, home)
        try:
            _Pickler(stream, fingerprint.modules).dump(parcel)
        except Exception as error:  # a user's object can raise anything when it is pickled
            raise UntrackableError(f"a worker would see what fit sees here ({error})") from None
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, modules: dict[ModuleType, dict[str, Any]]) -> None:
        super().__init__(stream)
        self.modules = modules

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and not code.is_library(value.__name__):
            return ModuleType, (value.__name__,), self.modules.get(value, {})
        if isinstance(value, CodeType):  # cloudpickle may drop the file name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        for position, generator in enumerate(global_generators()):
            if value is generator:
                return _global_generator, (position,)
        if isinstance(value, _CACHED) and not code.is_library(value.__module__):
            return _cached, (value.__wrapped__,)
        if isinstance(value, functools.cached_property):  # which holds a lock in Python 3.11
            return type(value), (value.func,), {"attrname": value.attrname}
        if isinstance(value, ForwardRef):
            return ForwardRef, (value.__forward_arg__,)
        if isinstance(value, FunctionType) and (annotate := getattr(value, "__annotate__", None)):
            # Python 3.14 would evaluate them for cloudpickle, and raise if a name is absent.
            value.__annotations__ = code.annotations(value)
            reduced = super().reducer_override(value)
            value.__annotate__ = annotate  # type: ignore[attr-defined]
            return reduced
        return super().reducer_override(value)


def _global_generator(position: int) -> Any:
    return global_generators()[position]


def _cached(function: Any) -> Any:
    return functools.cache(function)


_CACHED = type(_cached(print))
