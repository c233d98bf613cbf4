"""A walk from ``fit`` to all the code and values that it can reach, to checksum and to send them.

No path, address or line number goes into the checksum, so a cache can be handed on.
"""

import copyreg
import dis
import enum
import functools
import hashlib
import inspect
import io
import linecache
import marshal
import os
import random
import re
import sys
from abc import ABC
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path, PurePath
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

# The packages that fairens itself trains with. Their versions are in no key.
_STOCK = {"fairens", "numpy", "pandas", "scipy", "sklearn", "scikit-learn", "torch", "torchvision"}
# The parts of Python that need only their arguments, or files, which a worker watches.
_ACCOUNTED = """
    abc array base64 bisect builtins bz2 cmath codecs collections concurrent configparser contextlib
    copy copyreg csv dataclasses datetime decimal enum fnmatch fractions functools gc genericpath
    glob gzip hashlib heapq io itertools json logging lzma math nt ntpath numbers operator os
    pathlib pickle posix posixpath pprint random re reprlib shutil sqlite3 statistics string struct
    tarfile tempfile textwrap time tomllib types typing unicodedata uuid warnings zipfile zlib
    argparse.Namespace sys.float_info sys.maxsize sys.stderr sys.stdout
"""
# Ways to reach, through those, a value that no name in the code reveals.
_HIDDEN_BUILTINS = {"globals", "eval", "exec", "input", "__import__", "__builtins__"}
_HIDDEN_NAMES = {
    *("environ", "environb", "getenv", "expandvars", "argv", "popen", "system", "get_ipython"),
    *("__globals__", "__subclasses__", "__doc__"),
}
_ANY_ATTRIBUTE = {"getattr", "hasattr", "vars", "dir", "__dict__", "attrgetter"}
# What Python writes into a class by itself.
_BOOKKEEPING = {
    *vars(ABC),
    *("__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "__static_attributes__"),
}
_PLAIN = {type(None), type(...), bool, int, float, complex, str, bytes}
_FILE_NAME = re.compile(r"[\w~./\\: -]{0,200}[./\\]\w+")
_CACHED = type(functools.cache(print))


def is_installed(file: str) -> bool:
    """Whether a file belongs to Python, to fairens or to an installed package."""
    ours = Path(os.__file__).parent, Path(__file__).parents[1]
    is_package = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return is_package or any(map(Path(file).is_relative_to, ours))


def is_library(module: str | None) -> bool:
    """Whether a module is Python's or an installed package's, and so is not followed."""
    top = (module or "__main__").partition(".")[0]
    if top == "__main__":
        return False
    if top in _STOCK:
        return True
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    origin = (spec.origin or next(iter(spec.submodule_search_locations or ()), "")) if spec else ""
    # A user's own statistics.py takes the place of Python's.
    return (top in sys.stdlib_module_names and not origin.endswith(".py")) or is_installed(origin)


class Fingerprint:
    """What a walk from some named values reached.

    Attributes:
        key: The checksum of it all.
        doubts: What was reached and cannot be accounted for. With any, the key proves nothing.
        paths: The texts that may name a file.
        sources: The lines of each file or cell that holds the code, for tracebacks.
        generators: The names that lead to a generator of random numbers.
    """

    def __init__(self, values: dict[str, Any]) -> None:
        self.doubts: list[str] = []
        self.paths: set[str] = set()
        self.sources: dict[str, list[str]] = {}
        self.generators: set[str] = set()
        self._modules: dict[ModuleType, dict[str, Any]] = {}  # what is read of the user's
        self._homes: set[str] = set()  # the modules that define the user's functions and classes
        self._held: set[str] = set()  # the libraries that the code holds whole
        self._packages: set[str] = set()
        self._names: set[str] = set()  # the globals and attributes that the code mentions
        self._seen: dict[int, tuple[int, Any]] = {}
        self._digest = hashlib.sha256()
        self._where = ""
        for name, value in values.items():
            self._named(name, value)
        self._module_attributes()
        others = self._packages - _STOCK - sys.stdlib_module_names
        self._write(*map(_versions, sorted(others)))
        self.key = self._digest.hexdigest()[:20]

    def pack(self, value: Any) -> bytes:
        """Pickle with the user's code as it stands here: a worker would import an older copy."""
        homes = (self._homes & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value()
        with ExitStack() as registered:
            for home in (sys.modules[name] for name in homes if not is_library(name)):
                cloudpickle.register_pickle_by_value(home)
                registered.callback(cloudpickle.unregister_pickle_by_value, home)
            _Pickler(stream := io.BytesIO(), self._modules).dump(value)
        return stream.getvalue()

    def _write(self, *tokens: Any) -> None:
        self._digest.update(ascii(tokens).encode())

    def _named(self, name: str, value: Any) -> None:
        outer, self._where = self._where, name
        self._write(name)
        try:
            self._add(value)
        except Exception as error:  # an object can raise anything when it is taken apart
            self.doubts.append(f"`{name}` ({error})")
        self._where = outer

    def _add(self, value: Any) -> None:
        if isinstance(value, str | PurePath) and _FILE_NAME.fullmatch(str(value)):
            self.paths.add(str(value))
        if type(value) in _PLAIN:
            self._write(value)
        elif type(value) is tuple:
            self._each("tuple", value)
        elif type(value) in (set, frozenset):
            self._each(type(value).__name__, sorted(value, key=_order))
        elif id(value) in self._seen:
            self._write("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value  # held, so that its id is not reused
            self._object(value)

    def _each(self, kind: str, values: Iterable[Any]) -> None:
        items = list(values)
        self._write(kind, len(items))
        if len(items) > 100 and _PLAIN.issuperset(map(type, items)):  # a column of data
            self._write(items)
        else:
            for item in items:
                self._add(item)

    def _object(self, value: Any) -> None:
        if type(value) is list:
            self._each("list", value)
        elif type(value) in (dict, MappingProxyType):
            self._each("dict", value.items())
        elif type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            self._write("array", value.dtype.descr, value.shape)
            self._digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, ModuleType):
            self._write("module", value.__name__)
            if is_library(value.__name__):
                self._held.add(value.__name__)
            else:
                self._modules[value] = {}
        elif isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, type):
            self._class(value)
        elif any(value is generator for generator in _global_generators()):
            self._write("seeded", type(value).__name__)
        elif value is os.environ or value is sys.argv:
            self.doubts.append(f"`{self._where}`")
        elif isinstance(parts := _parts(value), str):
            self._library(getattr(value, "__module__", None) or type(value).__module__, parts)
        else:
            if type(value).__name__ in ("Generator", "RandomState", "Random"):
                self.generators.add(self._where)
            self._add(parts)

    def _library(self, module: str, name: str) -> None:
        """A library's function, class or constant counts by its name."""
        self._write("library", module, name)
        self._packages.add(module.partition(".")[0])
        if not (is_library(module) and _is_accounted(module, name)):
            self.doubts.append(f"`{module}.{name}`")

    def _function(self, function: FunctionType) -> None:
        code, home = function.__code__, function.__globals__.get("__name__", "")
        if is_library(home) and is_library(function.__module__) and _is_importable(function):
            self._library(function.__module__, function.__qualname__)
            return
        if is_library(home) and code.co_name != "<lambda>":  # such as a decorator's wrapper
            self._library(home, code.co_qualname)
        else:
            self._code(code, function.__globals__)
            self.sources[code.co_filename] = linecache.getlines(code.co_filename)
        self._homes.add(function.__module__)
        self._add((function.__defaults__, function.__kwdefaults__, vars(function)))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if cell != CellType():  # an empty one holds a variable that has no value yet
                self._named(name, cell.cell_contents)

    def _code(self, code: CodeType, namespace: dict[str, Any]) -> None:
        """Add what a function does, and the globals that it reads.

        A cell, a script and ``exec`` compile one source to different padding and method calls, so
        those are left out, and jumps are counted in steps.
        """
        listing, padding = dis.Bytecode(code), ("NOP", "PUSH_NULL", "EXTENDED_ARG")
        steps = [step for step in listing if step.opname not in padding]
        place = functools.partial(bisect_left, [step.offset for step in steps])
        self._write(code.co_varnames, code.co_argcount, code.co_kwonlyargcount)
        self._write(code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS))
        self._write([list(map(place, guard[:3])) for guard in listing.exception_entries])  # type: ignore[attr-defined]
        self._names.update(code.co_names)
        self.doubts += [f"`{name}`" for name in code.co_names if name in _HIDDEN_NAMES]
        for step in steps:
            self._write(step.opname.replace("LOAD_METHOD", "LOAD_ATTR"))
            operand = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
            if isinstance(operand, CodeType):
                self._code(operand, namespace)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and operand in namespace:
                self._named(operand, namespace[operand])
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and operand in _HIDDEN_BUILTINS:
                self.doubts.append(f"`{operand}`")
            elif step.opname == "IMPORT_NAME":
                self._write(operand)
                self._held.add(operand)
            else:
                self._add(place(operand) if step.opcode in dis.hasjrel else operand)
            if isinstance(operand, str):  # pandas looks up the name in a text such as "age > @cut"
                quoted = namespace.keys() & re.findall(r"@(\w+)", operand)
                self.doubts += [f"`@{name}`" for name in quoted]

    def _class(self, kind: type) -> None:
        # A class that a library makes to order, as make_dataclass does, holds the user's values.
        is_made = kind.__module__ in ("types", "abc") or "<locals>" in kind.__qualname__
        if is_library(kind.__module__) and (not is_made or _is_importable(kind)):
            self._library(kind.__module__, kind.__qualname__)
            return
        self._homes.add(kind.__module__)
        self._add(("class", kind.__name__, type(kind), kind.__bases__))
        for name in sorted(vars(kind).keys() - _BOOKKEEPING):
            self._named(f"{kind.__name__}.{name}", vars(kind)[name])

    def _module_attributes(self) -> None:
        """Add whatever any code may take from a module. That may lead to more code."""
        while pending := [
            (module, name)
            for module, added in self._modules.items()
            for name in sorted(vars(module).keys() - added.keys())
            if name in self._names | {"__getattr__"}
            or (self._names & _ANY_ATTRIBUTE and not name.startswith("__"))
        ]:
            for module, name in pending:
                self._modules[module][name] = vars(module)[name]
                self._named(f"{module.__name__}.{name}", vars(module)[name])
        for library in sorted(self._held):
            self._packages.add(library.partition(".")[0])
            if not is_library(library):
                self.doubts.append(f"the import of `{library}` inside a function")
            elif library == "builtins" or not _is_accounted(library, ""):
                used = self._names.intersection(dir(sys.modules.get(library))) - {library}
                is_safe = used and all(_is_accounted(library, name) for name in used)
                if not is_safe or library == "builtins" or self._names & _ANY_ATTRIBUTE:
                    self.doubts.append(f"`{library}`")


def _is_accounted(module: str, name: str) -> bool:
    top = module.partition(".")[0]
    if top not in sys.stdlib_module_names:
        return True
    is_listed = not {top.lstrip("_"), f"{top}.{name}"}.isdisjoint(_ACCOUNTED.split())
    return is_listed and name not in _HIDDEN_BUILTINS | _HIDDEN_NAMES


def _is_importable(value: Any) -> bool:
    holder: Any = sys.modules.get(value.__module__)
    for part in value.__qualname__.split("."):
        holder = getattr(holder, part, None)
    return holder is value


def _order(item: Any) -> str:
    return ascii(item) if type(item) in _PLAIN else Fingerprint({"item": item}).key


@functools.cache
def _versions(package: str) -> list[tuple[str, str, str | None]]:
    """The version and the list of files of an installed package, and of each that it requires."""
    waiting, versions = list(metadata.packages_distributions().get(package, ())), {}
    while waiting:
        if (name := waiting.pop()) in versions or name in _STOCK:
            continue
        for installed in metadata.distributions(name=name):
            versions[name] = name, installed.version, installed.read_text("RECORD")
            needs = [need for need in installed.requires or () if "extra ==" not in need]
            waiting += [re.split(r"[^\w.-]", need)[0] for need in needs]
            break
    return sorted(versions.values())


def _parts(value: Any) -> tuple | str:
    """An object taken apart, as pickle would. A table or a tensor gives only its content."""
    torch = sys.modules.get("torch")
    if torch and type(value) in (torch.Tensor, torch.nn.Parameter) and not value.is_sparse:
        content = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return type(value), str(value.dtype), *value.shape, value.requires_grad, content
    if type(value) is pd.DataFrame:
        columns = [_column(column) for _, column in value.items()]
        return "table", value.columns, value.index, value.attrs, *columns
    if type(value) is pd.Series:
        return "series", value.name, value.index, value.attrs, _column(value)
    if isinstance(value, pd.Index):
        return "index", *value.names, _column(value)
    if isinstance(value, MethodType):
        return "method", value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod | _CACHED):
        return type(value), value.__wrapped__
    if isinstance(value, property):
        return type(value), value.fget, value.fset, value.fdel
    if isinstance(value, functools.cached_property):
        return type(value), value.func
    if isinstance(value, enum.Enum):
        return type(value), value.name, value.value
    reducer: Any = copyreg.dispatch_table.get(type(value))
    parts = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(parts, str):
        return parts
    return tuple(list(part) if isinstance(part, Iterator) else part for part in parts)


def _column(column: pd.Series | pd.Index) -> tuple:
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = pd.Categorical(column)
        return values.categories, values.ordered, values.codes.copy()
    is_plain = isinstance(column.dtype, np.dtype) and not column.dtype.hasobject
    # pandas 2 calls a column of texts "object", and pandas 3 calls it "str".
    kind = str(column.dtype).replace("str", "object")
    return kind, column.to_numpy(copy=True) if is_plain else column.tolist()


def _global_generators() -> list[Any]:
    """What stands behind ``random.random`` and ``np.random.rand``. Each member seeds them anew."""
    methods: list[Any] = [random.random, np.random.rand]
    return [method.__self__ for method in methods]


def _global_generator(position: int) -> Any:
    return _global_generators()[position]


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, modules: dict[ModuleType, dict[str, Any]]) -> None:
        super().__init__(stream)
        self.modules = modules

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and not is_library(value.__name__):
            return ModuleType, (value.__name__,), self.modules.get(value, {})
        if isinstance(value, CodeType):  # cloudpickle may drop the file name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, _CACHED) and not is_library(value.__module__):
            return functools.cache, (value.__wrapped__,)
        for position, generator in enumerate(_global_generators()):
            if value is generator:
                return _global_generator, (position,)
        return super().reducer_override(value)
