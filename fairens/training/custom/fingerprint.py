"""A checksum of all that a function depends on: its code, and every value that it can reach.

Nothing about this machine goes in: no path, address, line number or version of a library.
"""

import copyreg
import enum
import functools
import hashlib
import os
import random
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from types import CellType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, ForwardRef

import numpy as np
import pandas as pd

from fairens.training.custom import code
from fairens.training.plan import TrainingError

_PLAIN = {type(None), type(...), bool, int, float, complex, str, bytes}
# The parts of Python that need only their arguments, or files, which a worker watches. All else in
# the standard library may reach for code or state that is not followed, and so counts as unknown.
_ACCOUNTED = """
    abc array base64 bisect builtins bz2 calendar cmath codecs collections concurrent configparser
    contextlib copy copyreg csv dataclasses datetime decimal enum fnmatch fractions functools
    genericpath glob gzip hashlib heapq io itertools json logging lzma math nt ntpath numbers
    operator os pathlib pickle posix posixpath pprint queue random re reprlib shutil sqlite3
    statistics string struct tarfile tempfile textwrap threading time tomllib traceback types
    typing unicodedata uuid warnings weakref zipfile zlib zoneinfo
    argparse.Namespace gc.collect inspect.signature inspect.Signature inspect.Parameter
    multiprocessing.cpu_count sys.exit sys.float_info sys.maxsize sys.path sys.stderr sys.stdout
"""
# Ways to reach, through what is accounted for, a value that no name in the code reveals.
_HIDDEN_GLOBALS = {"globals", "eval", "exec", "input", "__import__", "__builtins__"}
_HIDDEN_NAMES = {
    *("import_module", "__globals__", "f_globals", "get_ipython", "__subclasses__", "__doc__"),
    *("environb", "getenvb", "expandvars", "__annotations__", "get_type_hints"),
}
_PATH = re.compile(r"[\w~./\\: -]{0,200}[./\\]\w+")
_READERS = re.compile(
    r"open|load(txt)?|genfromtxt|from_?(file|pretrained)|memmap|imread|(read|scan)(_\w+)?|connect"
    r"|exists|r?glob|listdir|iterdir|walk|system|popen|\w*(File|Folder)"
)
_ENVIRONMENT = {"environ", "getenv"}
_ANY_ATTRIBUTE = {"getattr", "hasattr", "vars", "dir", "__dict__", "attrgetter", "getmembers"}
# What Python writes into a class by itself, or adds when the class is first inspected or pickled.
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__module__", "__doc__", "__slotnames__", "_abc_impl"),
    *("__firstlineno__", "__static_attributes__", "__annotations__", "__annotate_func__"),
    *("__annotations_cache__", "__classdictcell__"),
}


class UntrackableError(TrainingError):
    """A change might go unseen. The message follows the words "cannot tell whether"."""

    key = ""  # the checksum of all that could be followed


def global_generators() -> list[Any]:
    """What stands behind ``random.random`` and ``np.random.rand``. Each member seeds them anew."""
    methods: list[Any] = [random.random, np.random.rand]
    return [method.__self__ for method in methods]


class Fingerprint:
    """A walk through some named values, and through all that they refer to.

    With ``as_released``, libraries go in as they once did: with private names and versions.

    Attributes:
        key: The checksum.
        modules: The attributes that may be read, for each of the user's modules that was reached.
        homes: The names of the modules that define the user's functions and classes.
        files: The files and cells that hold their code.
        may_return_list: Whether any of the user's functions looks as if it does.
        paths: The texts that may name a file.
        generators: The names that lead to a generator of random numbers.
        variables: The environment variables that they may read.
    """

    def __init__(self, values: Mapping[str, Any], as_released: bool = False) -> None:
        self.as_released = as_released
        self.modules: dict[ModuleType, dict[str, Any]] = {}
        self.homes: set[str] = set()
        self.files: set[str] = set()
        self.may_return_list = False
        self.paths: set[str] = set()
        self.generators: set[str] = set()
        self._names: set[str] = set()  # the globals and attributes that the user's code mentions
        self._texts: set[str] = set()
        self._seen: dict[int, tuple[int, Any]] = {}
        self._digest = hashlib.sha256()
        self._where = ""
        self._libraries: set[str] = set()  # those that the code holds as whole modules
        self._doubts: list[str] = []
        for name, value in values.items():
            self._named(name, value)
        self._module_attributes()
        self._library_attributes()
        reads = self._texts if self._names & _ENVIRONMENT else ()
        self.variables = {name: os.environ.get(name) for name in sorted(reads)}
        self._add({name: value for name, value in self.variables.items() if value is not None})
        self.key = self._digest.hexdigest()[:20]
        if self._doubts:
            error = UntrackableError(self._doubts[0])
            error.key = self.key
            raise error

    @property
    def may_read_files(self) -> bool:
        """A guess, for the members that were stored before workers were watched."""
        return any(map(_READERS.fullmatch, self._names)) or any(map(os.path.isfile, self.paths))

    @property
    def mentions_cuda(self) -> bool:
        return not {"cuda", "accelerator"}.isdisjoint(self._names | self._texts)

    def _write(self, *tokens: Any) -> None:
        self._digest.update(ascii(tokens).encode())

    def _named(self, name: str, value: Any) -> None:
        outer, self._where = self._where, name
        self._write(name)
        try:
            self._add(value)
        except Exception as error:  # a user's object can raise anything when it is taken apart
            self._doubts.append(f"`{name}` has changed ({error})")
        self._where = outer

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in _PLAIN:
            self._write(value)
            if kind is str and value.isidentifier():
                self._texts.add(value)
            elif kind is str and _PATH.fullmatch(value):
                self.paths.add(value)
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
        if type(value) in _PLAIN:
            return ascii(value)
        return Fingerprint({self._where: value}, self.as_released).key

    def _object(self, value: Any) -> None:
        if type(value) in (list, set):
            self._collection(type(value).__name__, value)
        elif type(value) in (dict, MappingProxyType):
            self._collection("keys", value.keys())
            self._collection("values", value.values() if self.as_released else _settled(value))
        elif isinstance(value, ModuleType):
            self._write("module", value.__name__)
            if code.is_library(value.__name__):
                self._libraries.add(value.__name__)
            else:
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
            if isinstance(value, PurePath):
                self.paths.add(str(value))
            self._add(_data(value) or self._parts(value))

    def _library(self, module: str, name: str, value: Any) -> tuple[str, str, str]:
        """What stands for a library's function, class or constant: its name."""
        if name in _HIDDEN_NAMES or not _is_accounted(module, name.partition(".")[0]):
            self._doubts.append(f"what `{self._where}` reads through `{module}` has changed")
        return (
            "library",
            module if self.as_released else code.public_home(module, name, value),
            name,
        )

    def _function(self, function: FunctionType) -> None:
        body, namespace = function.__code__, function.__globals__
        is_library = code.is_library(namespace.get("__name__"))
        if is_library and code.is_importable(function):
            self._write(*self._library(function.__module__, function.__qualname__, function))
            return
        if is_library and body.co_name != "<lambda>":  # such as a decorator's wrapper
            self._write(*self._library(namespace["__name__"], body.co_qualname, function))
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
        self._doubts += _hidden_reads(function, names, read)
        self._names |= names
        self.may_return_list |= code.may_return_list(body)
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
            else:
                self._libraries.add(module)

    def _class(self, kind: type) -> None:
        # A class that a library makes to order, as make_dataclass does, holds the user's values.
        is_made = kind.__module__ in ("types", "abc") or "<locals>" in kind.__qualname__
        if code.is_importable(kind) if is_made else code.is_library(kind.__module__):
            self._write(*self._library(kind.__module__, kind.__qualname__, kind))
            return
        self.homes.add(kind.__module__)
        self._add(("class", kind.__name__, type(kind), kind.__bases__))
        for name in sorted(vars(kind).keys() - _BOOKKEEPING):
            self._named(f"{kind.__name__}.{name}", vars(kind)[name])
        has_fields = "__dataclass_fields__" in vars(kind) or "_fields" in vars(kind)
        if not has_fields and (annotations := code.annotations(kind)):  # a library may read them
            self._named(f"{kind.__name__}.__annotations__", annotations)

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

    def _library_attributes(self) -> None:
        """Doubt each part of the standard library that the code may take from a module it holds."""
        for module in sorted(self._libraries | (self._names & {"sys"})):  # as in os.sys.argv
            if module == "builtins" or not _is_accounted(module, ""):
                held = vars(sys.modules[module]) if module in sys.modules else self._names
                used = (self._names | self._texts).intersection(held) - {module}
                if unknown := [name for name in used if not _is_accounted(module, name)]:
                    self._doubts.append(f"what `{module}.{min(unknown)}` gives has changed")
                elif self._names & _ANY_ATTRIBUTE or module == "builtins":
                    self._doubts.append(f"what fit reads through `{module}` has changed")

    def _parts(self, value: Any) -> tuple:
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
        if isinstance(value, ForwardRef):
            return "annotation", value.__forward_arg__
        reducer: Any = copyreg.dispatch_table.get(type(value))
        parts = reducer(value) if reducer else value.__reduce_ex__(4)
        if not isinstance(parts, str):
            return tuple(list(part) if isinstance(part, Iterator) else part for part in parts)
        home = getattr(value, "__module__", None) or type(value).__module__
        if code.is_library(home):
            return self._library(home, parts, value)
        if hasattr(value, "cache_parameters"):  # functools.cache
            return "cached", value.__wrapped__
        raise TypeError("it is known only by its name")


def _is_accounted(module: str, name: str) -> bool:
    """Whether a library's name is safe. What other packages reach for, a worker watches."""
    top = module.partition(".")[0]
    if top == "builtins":
        return name not in _HIDDEN_GLOBALS
    is_listed = not {top.lstrip("_"), f"{top}.{name}"}.isdisjoint(_ACCOUNTED.split())
    return is_listed or top not in sys.stdlib_module_names


def _hidden_reads(function: FunctionType, names: set[str], read: list[str]) -> Iterator[str]:
    """How a function with these names and globals can reach a value that they do not show."""
    body, namespace = function.__code__, function.__globals__
    hidden = (_HIDDEN_GLOBALS.intersection(read) - namespace.keys()) | (_HIDDEN_NAMES & names)
    if names & {"query", "eval"}:
        quoted = code.read_by_pandas(body).intersection(namespace).difference(read)
        hidden |= {f"@{name}" for name in quoted}
    if hidden:
        yield f"what {body.co_name} reads through `{min(hidden)}` has changed"
    if names & _ENVIRONMENT and not code.names_its_variables(body):
        yield (
            f"an environment variable that {body.co_name} reads has changed (spell out its "
            'name, as in os.environ["NAME"])'
        )


def _settled(state: Mapping) -> list[Any]:
    """An object's attributes, less the private ones that hold a version or another's address."""
    private = [name for name in state if isinstance(name, str) and name.startswith("_")]
    addresses = set(map(id, state.values())) if private else set()
    passing = {
        name
        for name in private
        if (type(state[name]) is int and state[name] in addresses)
        or (name.endswith("_version") and name[1:].removesuffix("_version") in sys.modules)
    }
    return [None if name in passing else value for name, value in state.items()]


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
