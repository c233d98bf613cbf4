"""Every function and class that the release offered still takes the arguments that it took."""

import ast
import inspect
from dataclasses import fields
from importlib import import_module

from fairens.postprocess.criteria import Goal


def public(release):
    """(module, name) for each name at the top of the released package."""
    [homes] = [
        ast.literal_eval(node.value)
        for node in ast.parse(source(release, "fairens").read_text("utf-8")).body
        if isinstance(node, ast.Assign) and node.targets[0].id == "_HOMES"
    ]
    return {(f"fairens.{module}", name) for name, module in homes.items()}


def used_by_notebooks(release):
    """(module, name) for each name imported from fairens, or read from a module so imported."""
    for script in release.glob("notebooks/**/*.py"):
        nodes, modules = list(ast.walk(ast.parse(script.read_text("utf-8")))), {}
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("fairens"):
                for alias in node.names:
                    if source(release, f"{node.module}.{alias.name}"):
                        modules[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                    else:
                        yield node.module, alias.name
        for node in nodes:
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules:
                yield modules[node.value.id], node.attr


def source(release, module):
    path = release.joinpath(*module.split("."))
    return next((p for p in (path.with_suffix(".py"), path / "__init__.py") if p.is_file()), None)


def test_released_names_keep_their_arguments(release):
    imported = set(used_by_notebooks(release))
    names, faults = public(release) | imported, []
    assert len(names) > 100
    for module, name in sorted(names):
        today = getattr(import_module(module if (module, name) in imported else "fairens"), name)
        for node in ast.parse(source(release, module).read_text("utf-8")).body:
            if isinstance(node, ast.FunctionDef) and node.name == name:
                offered = list(inspect.signature(today).parameters)
                if "options" in offered:  # which are passed on to a Goal
                    offered += [field.name for field in fields(Goal)]
                by_place = [argument.arg for argument in node.args.args]
                by_name = {argument.arg for argument in node.args.kwonlyargs}
                if offered[: len(by_place)] != by_place or not by_name <= set(offered):
                    faults.append(f"{module}.{name}")
    assert faults == []
