"""The reference has every public name, whose docstring gives each argument, result and example."""

import doctest
import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

import fairens

PAGES = sorted((Path(__file__).parents[1] / "docs" / "reference").glob("*.rst"))
DIRECTIVE = r"\.\. auto(?:function|class|exception):: (?:fairens\.)?([\w.]+)(\(\))?\n((?: +:.*\n)*)"
ENTRIES = [entry for page in PAGES for entry in re.findall(DIRECTIVE, page.read_text("utf-8"))]
# A class that is only ever a result is written with (), which hides its constructor.
CALLED = [name for name, is_result, _ in ENTRIES if not is_result]


def named(name):
    return resolve_name(f"fairens.{name}")


def methods():
    """Those that the reference shows, as its options select them."""
    for name, _, text in ENTRIES:
        options = dict(re.findall(r":([\w-]+): *(.*)", text))
        if "members" in options:
            routines = dict(inspect.getmembers(named(name), inspect.isroutine))
            for method in re.findall(r"\w+", options["members"]) or routines:
                is_hidden = method[0] == "_" or method in options.get("exclude-members", "").split(
                    ", "
                )
                is_ours = inspect.isfunction(routines[method]) or inspect.ismethod(routines[method])
                if not is_hidden and is_ours and routines[method].__module__.startswith("fairens"):
                    yield f"{name}.{method}"


def section(title, thing):
    """The names that a section of a docstring describes."""
    body = re.search(rf"(?m)^{title}:\n((?: .*\n|\n)*)", inspect.getdoc(thing) + "\n")
    return re.findall(r"(?m)^    \**(\w+):", body[1]) if body else []


def test_every_public_name_is_in_the_reference():
    assert set(CALLED) == {*fairens.__all__, "intake.reader.load", "studies.load"}
    assert {"ScorePostProcessor.fit", "measure.audit.Audit.to_latex"} <= set(methods())


@pytest.mark.parametrize("name", [*CALLED, *methods()])
def test_a_docstring_gives_each_argument_and_the_result(name):
    thing = named(name)
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return
    signature = inspect.signature(thing)
    assert set(section("Args", thing)) == signature.parameters.keys() - {"self"}
    if signature.return_annotation is not None:
        assert "\nReturns:\n" in inspect.getdoc(thing)


@pytest.mark.parametrize("name", ["api.recommend.Recommendation", "postprocess.monitor.Check"])
def test_a_result_describes_each_field(name):
    assert inspect.signature(named(name)).parameters.keys() <= set(
        section("Attributes", named(name))
    )


@pytest.mark.parametrize("name", [*CALLED, *(m for m in methods() if ">>>" in named(m).__doc__)])
def test_the_example_gives_what_it_shows(name, root, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(root / "data")
    monkeypatch.chdir(tmp_path)
    text, report = inspect.getdoc(named(name)), []
    example = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed, attempted = runner.run(example, out=report.append)
    assert attempted and not failed, "".join(report)
