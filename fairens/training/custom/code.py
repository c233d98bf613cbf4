"""Reading a user's code: whose it is, what it says, and which outside names it needs."""

import ast
import dis
import functools
import inspect
import linecache
import os
import re
import sys
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from fairens.training.watching import is_environment

_STANDARD = Path(os.__file__).parents[1]
# Code that reads one environment variable by a name that it spells out, as `ast.unparse` writes it.
_NAMED_VARIABLE = re.compile(
    r"""\b(environ\[ | environ\.(get|setdefault)\( | getenv\() '[A-Za-z_]\w*' [],)]
    | ((?<=[\s(]) (?<![+%]\s) '[A-Za-z_]\w*' \s (not\s)? in \s (os\.)? environ\b)""",
    re.VERBOSE,
)


def is_library(module: str | None) -> bool:
    """Whether a module is Python's, fairens's or an installed package's, and so not the user's."""
    top = (module or "__main__").partition(".")[0]
    if top in ("fairens", *sys.builtin_module_names):
        return True
    if top == "__main__":
        return False
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    if spec is None:
        return False
    place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    is_standard = place == "frozen" or Path(place).is_relative_to(_STANDARD)
    return (is_standard and top in sys.stdlib_module_names) or is_installed(place)


def is_installed(file: str) -> bool:
    """Whether a file is a library's: in the environment, or put on the path by `pip --target`."""
    return is_environment(file) or any(
        file.removeprefix(folder + os.sep).partition(os.sep)[0] in _recorded(folder)
        for folder in map(os.path.abspath, sys.path)
        if file.startswith(folder + os.sep)
    )


@functools.cache
def _recorded(folder: str) -> set[str]:
    """The packages and modules that an installer says it put in a folder."""
    records = (path.read_text("utf-8") for path in Path(folder).glob("*.dist-info/RECORD"))
    return {name for record in records for name in re.findall(r"(?m)^[^/,]+", record)}


def signature(function: Any) -> inspect.Signature:
    return inspect.signature(function, **_leniently("annotation_format"))


def annotations(owner: type | FunctionType) -> dict[str, Any]:
    return inspect.get_annotations(owner, **_leniently("format"))


def _leniently(keyword: str) -> dict[str, Any]:
    """From Python 3.14, reading an annotation evaluates it. It may name what was never imported."""
    if sys.version_info < (3, 14):
        return {}
    from annotationlib import Format

    return {keyword: Format.FORWARDREF}


def is_importable(value: FunctionType | type) -> bool:
    """Whether a function or a class is the one that a library offers under its name."""
    return _offers(value.__module__, value.__qualname__, value) and is_library(value.__module__)


def public_home(module: str, name: str, value: Any) -> str:
    """numpy.random for numpy.random._generator, since private names change between versions."""
    public = module.partition("._")[0]
    return public if _offers(public, name, value) else module


def _offers(module: str, name: str, value: Any) -> bool:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is value


def nested(code: CodeType) -> Iterator[CodeType]:
    """A block of code, and every function, class and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def globals_read(code: CodeType) -> list[str]:
    steps = (step for block in nested(code) for step in dis.get_instructions(block))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def imports(code: CodeType) -> Iterator[tuple[str, tuple[str, ...], int]]:
    """Each import statement's module, the names that it takes, and its number of leading dots."""
    for block in nested(code):
        steps = [step for step in dis.get_instructions(block) if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                yield step.argval, names.argval or (), level.argval


def names_its_variables(code: CodeType) -> bool:
    """Whether a function spells out the name of every environment variable that it reads."""
    if not (node := _definition(code)):
        return False
    return not re.search(r"\b(environ|getenv)\b", _NAMED_VARIABLE.sub("", _statements(node)))


def _statements(node: ast.AST) -> str:
    body = node.body if isinstance(node, ast.FunctionDef) else [node]
    return "\n".join(ast.unparse(part) for part in body if not _is_docstring(part))


def may_return_list(code: CodeType) -> bool:
    """A guess, which decides only the order in which members are tried."""
    if not (node := _definition(code)):
        return any(step.opname == "BUILD_LIST" for step in dis.get_instructions(code))
    text = ast.unparse(node)
    names = re.findall(r"(\w+)(?:\.append\(| \+?= \[)", text)
    lists = "|".join([r"\[", r"(list|tuple|sorted)\(", ".*(estimators_|ModuleList)", *names])
    return bool(re.search(rf"-> list|(return|^lambda[^:]*:) ({lists})", text))


def read_by_pandas(code: CodeType) -> set[str]:
    """The outside names in texts such as "age > @cut", which ``query`` and ``eval`` look up."""
    return {
        name
        for block in nested(code)
        for text in block.co_consts
        if isinstance(text, str)
        for name in re.findall(r"@(\w+)", text)
        if name not in (*block.co_varnames, *block.co_cellvars, *block.co_freevars)
    }


def meaning(code: CodeType) -> tuple:
    """What a function says, whatever its place, layout, comments and docstrings.

    Its syntax tree is the same under every version of Python. But a file may have been edited
    since it was loaded, so the tree counts only if it compiles to the very code that will run.
    """
    if not (node := _definition(code)):
        linecache.checkcache(code.co_filename)  # the file may have been edited and loaded again
        node = _definition(code)
    return _syntax(node) if node else _bytecode(code)


def _definition(code: CodeType) -> ast.AST | None:
    statements, whole = _parsed("".join(linecache.getlines(code.co_filename)))
    found = [(top, node) for top in statements for node in ast.walk(top) if _defines(node, code)]
    if len(found) != 1:
        return None
    [(statement, node)] = found
    # A module is compiled whole and a notebook statement by statement, with different results.
    return node if code in whole or code in _compiled([statement]) else None


@functools.lru_cache(32)
def _parsed(text: str) -> tuple[list[ast.stmt], set[CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text).body
        return statements, _compiled(statements)
    except (SyntaxError, ValueError):
        return [], set()


def _compiled(statements: list[ast.stmt]) -> set[CodeType]:
    with warnings.catch_warnings(action="ignore"):
        return set(nested(compile(ast.Module(statements, []), "", "exec", dont_inherit=True)))


def _defines(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        return (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno)
    if isinstance(node, ast.FunctionDef):
        first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        return (code.co_name, code.co_firstlineno) == (node.name, first)
    return False


def _syntax(node: Any) -> Any:
    """A tree as tuples. Empty fields are left out, since each version of Python adds some."""
    if isinstance(node, ast.Constant):
        return ("Constant", node.value)
    if isinstance(node, ast.AST):
        fields = [(name, value) for name, value in ast.iter_fields(node) if value not in (None, [])]
        return (type(node).__name__, *((name, _syntax(value)) for name, value in fields))
    if isinstance(node, list):
        return tuple(_syntax(part) for part in node if not _is_docstring(part))
    return node


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _bytecode(code: CodeType) -> tuple:
    constants = [_bytecode(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    return sys.version_info[:2], code.co_code, code.co_exceptiontable, arguments, names, *constants
