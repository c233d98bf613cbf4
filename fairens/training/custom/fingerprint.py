"""A checksum of all that a function depends on: its code, and every value that it can reach.

Nothing about this machine goes in: no path, address, line number or version of a library.
"""

import copyreg
import enum
import functools
import hashlib
import os
import random
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import CellType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from fairens.training.custom import code

_PLAIN = {type(None), type(...), bool, int, float, complex, str, bytes}
# Ways to reach a value that no name in the code reveals.
_HIDDEN_GLOBALS = {"globals", "eval", "exec", "__import__"}
_HIDDEN_NAMES = {
    *("import_module", "__globals__", "f_globals", "get_ipython", "__subclasses__"),
    *("environb", "getenvb", "expandvars"),
}
_ENVIRONMENT = {"environ", "getenv"}
_ANY_ATTRIBUTE = {"getattr", "hasattr", "vars", "dir", "__dict__", "attrgetter", "getmembers"}
# What Python writes into a class by itself, or adds when the class is first inspected or pickled.
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__module__", "__doc__", "__slotnames__", "_abc_impl"),
    *("__firstlineno__", "__static_attributes__", "__annotations__", "__annotate_func__"),
    "__annotations_cache__",
}


class UntrackableError(Exception):
    """A change might go unseen. The message follows the words "cannot tell whether"."""


def global_generators() -> list[Any]:
    """What stands behind ``random.random`` and ``np.random.rand``. Each member seeds them anew."""
    methods: list[Any] = [random.random, np.random.rand]
    return [method.__self__ for method in methods]


class Fingerprint:
    """A walk through some named values, and through all that they refer to.

    Attributes:
        key: The checksum.
        modules: The attributes that may be read, for each of the user's modules that was reached.
        homes: The names of the modules that define the user's functions and classes.
        files: The files and cells that hold their code.
        generators: The names that lead to a generator of random numbers.
        variables: The environment variables that they may read.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.modules: dict[ModuleType, dict[str, Any]] = {}
        self.homes: set[str] = set()
        self.files: set[str] = set()
        self.generators: set[str] = set()
        self._names: set[str] = set()  # the globals and attributes that the user's code mentions
        self._texts: set[str] = set()
        self._seen: dict[int, tuple[int, Any]] = {}
        self._digest = hashlib.sha256()
        self._where = ""
        try:
            for name, value in values.items():
                self._named(name, value)
            self._module_attributes()
        except UntrackableError:
            raise
        except Exception as error:  # a user's object can raise anything when it is taken apart
            raise UntrackableError(f"`{self._where}` has changed ({error})") from None
        reads = self._texts if self._names & _ENVIRONMENT else ()
        self.variables = {name: os.environ.get(name) for name in sorted(reads)}
        self._add({name: value for name, value in self.variables.items() if value is not None})
        self.key = self._digest.hexdigest()[:20]

    @property
    def mentions_cuda(self) -> bool:
        return not {"cuda", "accelerator"}.isdisjoint(self._names | self._texts)

    def _write(self, *tokens: Any) -> None:
        self._digest.update(ascii(tokens).encode())

    def _named(self, name: str, value: Any) -> None:
        outer, self._where = self._where, name
        self._write(name)
        self._add(value)
        self._where = outer

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in _PLAIN:
            self._write(value)
            if kind is str and value.isidentifier():
                self._texts.add(value)
        elif kind in (tuple, frozenset):
            self._collection(kind.__name__, value)
        elif isinstance(value, np.dtype):
            self._write("dtype", value.descr)
        elif id(value) in self._seen:
            self._write("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value  # kept, so that its id is not reused
            self._object(value)

    def _collection(self, kind: str, values: Iterable[Any]) -> None:
        items = sorted(values, key=self._sort_key) if kind.endswith("set") else list(values)
        self._write(kind, len(items))
        if len(items) > 100 and _PLAIN.issuperset(map(type, items)):
            self._write(items)
        else:
            for item in items:
                self._add(item)

    def _sort_key(self, value: Any) -> str:
        return ascii(value) if type(value) in _PLAIN else Fingerprint({self._where: value}).key

    def _object(self, value: Any) -> None:
        if type(value) in (list, set):
            self._collection(type(value).__name__, value)
        elif type(value) in (dict, MappingProxyType):
            self._collection("keys", value.keys())
            self._collection("values", value.values())
        elif isinstance(value, ModuleType):
            self._write("module", value.__name__)
            if not code.is_library(value.__name__):
                self.modules[value] = {}
        elif value is os.environ or (value is os.getenv and self._where != "getenv"):
            raise TypeError('write os.environ["NAME"] where it is needed')
        elif isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, type):
            self._class(value)
        elif any(value is generator for generator in global_generators()):
            self._write("seeded", type(value).__name__)
        elif type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            self._write("array", value.dtype.descr, value.shape)
            self._digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        else:
            if type(value).__name__ in ("Generator", "RandomState", "Random"):
                self.generators.add(self._where)
            self._add(_data(value) or _parts(value))

    def _function(self, function: FunctionType) -> None:
        body, namespace = function.__code__, function.__globals__
        is_library = code.is_library(namespace.get("__name__"))
        if is_library and code.is_importable(function):
            self._write("library", function.__module__, function.__qualname__)
            return
        if is_library and body.co_name != "<lambda>":  # such as a decorator's wrapper
            self._write("library", namespace["__name__"], body.co_qualname)
        else:
            self._add(code.meaning(body))
            self._outside_names(function)
        self.homes.add(function.__module__)
        self._add((function.__defaults__, function.__kwdefaults__, vars(function)))
        for name, cell in zip(body.co_freevars, function.__closure__ or (), strict=True):
            if cell != CellType():  # an empty one holds a variable that has no value yet
                self._named(name, cell.cell_contents)

    def _outside_names(self, function: FunctionType) -> None:
        """Add the globals that a user's function reads, and the modules that it imports."""
        body, namespace = function.__code__, function.__globals__
        names = {name for block in code.nested(body) for name in block.co_names}
        read = code.globals_read(body)
        _refuse_hidden_reads(function, names, read)
        self._names |= names
        self.files.add(body.co_filename)
        for name in read:
            if name in namespace:
                self._named(name, namespace[name])
        for module, wanted, level in code.imports(body):
            if level or not code.is_library(module):
                found = __import__(module, namespace, None, wanted or ["__name__"], level)
                parts = found.__name__.split(".")
                for depth in range(len(parts)):
                    self._named(module, sys.modules[".".join(parts[: depth + 1])])

    def _class(self, kind: type) -> None:
        # A class that a library makes to order, as make_dataclass does, holds the user's values.
        is_made = kind.__module__ in ("types", "abc") or "<locals>" in kind.__qualname__
        if code.is_importable(kind) if is_made else code.is_library(kind.__module__):
            self._write("library", kind.__module__, kind.__qualname__)
            return
        self.homes.add(kind.__module__)
        self._add(("class", kind.__name__, type(kind), kind.__bases__))
        for name in sorted(vars(kind).keys() - _BOOKKEEPING):
            self._named(f"{kind.__name__}.{name}", vars(kind)[name])

    def _module_attributes(self) -> None:
        """Add those that any code names. They may lead to more code, and so to more names."""
        while pending := [
            (module, name)
            for module, added in self.modules.items()
            for name in sorted(vars(module).keys() - added.keys())
            if name in self._names | {"__getattr__"}
            or (self._names & _ANY_ATTRIBUTE and not name.startswith("__"))
        ]:
            for module, name in pending:
                self.modules[module][name] = vars(module)[name]
                self._named(f"{module.__name__}.{name}", vars(module)[name])


def _refuse_hidden_reads(function: FunctionType, names: set[str], read: list[str]) -> None:
    """Raise if a function with these names and globals can reach a value that they do not show."""
    body, namespace = function.__code__, function.__globals__
    hidden = (_HIDDEN_GLOBALS.intersection(read) - namespace.keys()) | (_HIDDEN_NAMES & names)
    if {"sys", "modules"} <= names:
        hidden.add("sys.modules")
    if names & {"query", "eval"}:
        quoted = code.read_by_pandas(body).intersection(namespace).difference(read)
        hidden |= {f"@{name}" for name in quoted}
    if hidden:
        raise UntrackableError(f"what {body.co_name} reads through `{min(hidden)}` has changed")
    if names & _ENVIRONMENT and not code.names_its_variables(body):
        raise UntrackableError(
            f"an environment variable that {body.co_name} reads has changed (spell out its "
            'name, as in os.environ["NAME"])'
        )


def _data(value: Any) -> tuple | None:
    """The content of a table or a tensor, however it is laid out in memory."""
    if type(value) is pd.DataFrame:
        columns = [_column(column) for _, column in value.items()]
        return "table", value.columns, value.index, value.attrs, *columns
    if type(value) is pd.Series:
        return "series", value.name, value.index, value.attrs, _column(value)
    if isinstance(value, pd.Index):
        return "index", *value.names, _column(value)
    torch = sys.modules.get("torch")
    if torch and type(value) in (torch.Tensor, torch.nn.Parameter) and not value.is_sparse:
        content = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return type(value), str(value.dtype), *value.shape, value.requires_grad, content
    return None


def _column(column: pd.Series | pd.Index) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = pd.Categorical(column)
        return values.categories, values.ordered, values.codes
    if isinstance(column.dtype, np.dtype) and not column.dtype.hasobject:
        return column.to_numpy()
    # pandas 2 calls a column of texts "object", and pandas 3 calls it "str".
    return str(column.dtype).replace("str", "object"), column.tolist()


def _parts(value: Any) -> tuple:
    """Take any other object apart, as pickle would."""
    if isinstance(value, MethodType):
        return "method", value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod):
        return type(value), value.__func__
    if isinstance(value, property):
        return type(value), value.fget, value.fset, value.fdel
    if isinstance(value, functools.cached_property):
        return type(value), value.func
    if isinstance(value, enum.Enum):
        return type(value), value.name, value.value
    reducer: Any = copyreg.dispatch_table.get(type(value))
    parts = reducer(value) if reducer else value.__reduce_ex__(4)
    if not isinstance(parts, str):
        return tuple(list(part) if isinstance(part, Iterator) else part for part in parts)
    home = getattr(value, "__module__", None) or type(value).__module__
    if code.is_library(home):
        return "library", home, parts
    if hasattr(value, "cache_parameters"):  # functools.cache
        return "cached", value.__wrapped__
    raise TypeError("it is known only by its name")
