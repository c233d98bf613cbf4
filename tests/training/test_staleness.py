"""``fairens.train`` never serves a stale member, and never retrains without a reason."""

import importlib
import os
import shutil
import subprocess
import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from fairens.errors import Note
from fairens.training import TrainingError
from fairens.training.fingerprint import Fingerprint

pytestmark = pytest.mark.usefixtures("cache_root")

# A member's score is the sum of the marked numbers, each of which reaches it by another way.
PAGE = """
import dataclasses, enum, functools, os, types, typing
import numpy as np, pandas as pd, torch
import fairens
import helpers
from helpers import imported
# %%
PLAIN = 1  #plain
SETTINGS = {"layers": [{1}]}  #nested
ARRAY = np.r_[np.zeros(5000), 1, np.zeros(5000)]  #array
TABLE = pd.DataFrame({"a": [1], "b": ["text"]})  #table
TEMPLATE = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
TEMPLATE.weight.fill_(1)  #weights
helpers.SET = 1  #attribute
first, second = (lambda: 0), (lambda: 1)  #lambda
# %%
@dataclasses.dataclass(frozen=True)
class Options:
    width: int = 1  #field
class Pair(typing.NamedTuple):
    left: int = 1  #tuple
class Kind(enum.Enum):
    ONE = 1  #enum
Made = types.new_class("Made", exec_body=lambda body: body.update(VALUE=1))  #made
class Base:
    LEVEL = 1  #class
    def inherited(self):
        return 1  #inherited
class Model(Base):
    def __init__(self, total):
        super().__init__()
        self.total = total
    @property
    def extra(self):
        return 1  #property
    @functools.cached_property
    def kept(self):
        return 1  #kept
    @staticmethod
    def static():
        return 1  #static
    def predict_proba(self, X):
        total = self.total + self.LEVEL + self.inherited() + self.extra + self.kept + self.static()
        return np.tile([100 - total, total], (len(X), 1)) / 100
# %%
def make(held):
    return lambda: held
closure = make(1)  #closure
@functools.cache
def recursive(depth):
    return recursive(depth - 1) if depth else 1  #recursive
@torch.no_grad()
def decorated(default=1):  #default
    return default + 1  #decorated
# %%
def fit(X, y, bound):
    "A docstring."
    values = [PLAIN, *SETTINGS["layers"][0], ARRAY.sum(), TABLE["a"][0], TEMPLATE.weight.item()]
    values += [helpers.SET, first(), second(), bound, X[0]]
    values += [Options().width, Pair().left, Kind.ONE.value, closure(), recursive(2), decorated()]
    values += [helpers.function(), imported(), helpers.inner(), Made.VALUE]
    return Model(sum(values) + 1)  #body
# %%
X = [1] * 20  #data
chosen = functools.partial(fit, bound=1)  #partial
found = fairens.train(chosen, X, [0, 1] * 10, sensitive_features=list("aabb") * 5, members=1)
total = round(found.probabilities[0, 0, 0, 1] * 100)
"""
HELPERS = """
CONSTANT = 1  #constant
def function():
    return CONSTANT + 1  #function
def imported():
    return 1  #imported
def inner():
    return 1  #inner
"""
MARKS = [line.rpartition("  #")[2] for line in (PAGE + HELPERS).splitlines() if "  #" in line]


def edited(text, mark):
    """Turn the marked line's last 1 into a 2."""
    lines = text.splitlines()
    return "\n".join("2".join(x.rsplit("1", 1)) if x.endswith(f"#{mark}") else x for x in lines)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a page cell by cell in a new IPython shell, beside its helpers, and return its total."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # a shell replaces it
    monkeypatch.setenv("FAIRENS_TEST_DIAL", "")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))

    def cells(page=PAGE, helpers=HELPERS):
        (tmp_path / "helpers.py").write_text(helpers)
        sys.modules.pop("helpers", None)
        importlib.invalidate_caches()
        shell = InteractiveShell(config=Config({"HistoryManager": {"enabled": False}}))
        for cell in page.split("# %%"):
            shell.run_cell(cell).raise_error()
        return shell.user_ns["total"]

    yield cells
    sys.modules.pop("helpers", None)


def folders(root):
    return len(list(root.glob("members/*")))


def test_every_edit_reaches_the_members_through_warm_workers(run, cache_root):
    assert run() == len(MARKS)
    totals = {mark: run(edited(PAGE, mark), edited(HELPERS, mark)) for mark in MARKS}
    assert totals == dict.fromkeys(MARKS, len(MARKS) + 1)
    assert folders(cache_root) == len(MARKS) + 1


def test_comments_layout_order_and_unused_values_do_not_retrain(run, cache_root):
    run()
    imports, *middle, last = PAGE.split("# %%")
    run("# %%".join([imports, *middle[::-1], "\nUNUSED = open(os.devnull).close()\n", last]))
    run(
        PAGE.replace("A docstring.", "Another.").replace(
            "    values = [", "\n    # A\n    values=[ "
        )
    )
    run(PAGE, f"# A comment\n{HELPERS}\ndef unused(): pass\n")
    assert folders(cache_root) == 1


def test_cells_and_one_exec_of_their_source_find_the_same_members(run, cache_root):
    run()
    exec(PAGE, {"__name__": "__main__"})
    assert folders(cache_root) == 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("return a - b", "return b - a"),
        ("return a * 1", "return a * 1.0"),
        ("return a < b", "return a <= b"),
        ("return f'{a}'", "return f'{a!r}'"),
        ("return max(a, key=b)", "return max(a, default=b)"),
        ("if a:\n  a.f()\n  b.f()\n a.g()", "if a:\n  a.f()\n b.f()\n a.g()"),
        ("return [c for c in a if c]", "return [c for c in a if not c]"),
        ("try:\n  a()\n  b()\n except OSError: pass", "a()\n try:\n  b()\n except OSError: pass"),
    ],
)
def test_the_smallest_change_of_meaning_changes_the_key(before, after):
    keys = set()
    for source in (before, after):
        exec(f"def fit(a, b):\n {source}", namespace := {"__name__": "__main__"})
        keys.add(Fingerprint({"fit": namespace["fit"]}).key)
    assert len(keys) == 2


def test_an_error_shows_the_line_of_the_cell(run):
    with pytest.raises(TrainingError, match=r"in inherited\n +return 1 / 0"):
        run(PAGE.replace("1  #inherited", "1 / 0"))


def test_a_file_that_was_edited_but_not_reloaded_does_not_poison_the_cache(run):
    edit = f"open(helpers.__file__, 'w').write({edited(HELPERS, 'inner')!r})\n"
    assert run(PAGE.replace("X = [1]", f"{edit}X = [1]")) == len(MARKS)
    assert run(PAGE, edited(HELPERS, "inner")) == len(MARKS) + 1


def test_a_cache_that_is_handed_out_serves_another_process_in_another_place(
    run, cache_root, tmp_path
):
    run()
    student = tmp_path / "student"
    shutil.copytree(cache_root, student / "handout")
    check = "\nassert not open(os.environ['FAIRENS_PROGRESS']).read()\nprint(total)"
    (student / "lab.py").write_text(PAGE + check, newline="\r\n")
    (student / "helpers.py").write_text(HELPERS, newline="\r\n")
    (tmp_path / "progress.txt").write_text("")
    variables = {**os.environ, "FAIRENS_CACHE": "handout", "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "lab.py"], cwd=student, env=variables)
    assert int(printed) == len(MARKS)


def imports_from_a_folder_of_its_own():
    sys.path.append("elsewhere")
    import not_yet_importable

    return not_yet_importable


@pytest.mark.parametrize(
    "fit",
    [
        imports_from_a_folder_of_its_own,
        lambda: globals()["PAGE"],
        lambda: eval("PAGE"),
        lambda: sys.modules["__main__"].PAGE,
        lambda: importlib.import_module("helpers"),
        lambda stream=(n for n in range(3)): next(stream),
        lambda k: os.environ.get(f"DIAL_{k}"),
        lambda k: os.getenv("DIAL_" + k),
        lambda k: k + "_DIAL" in os.environ,
        lambda: os.environ["MY-DIAL"],
        lambda: [value for name, value in os.environ.items() if name.startswith("DIAL")],
        lambda: os.path.expandvars("$DIAL"),
        lambda read=os.getenv: read("DIAL"),
        lambda table: table.query("mark in @MARKS"),
        lambda: TrainingError.__subclasses__(),
    ],
)
def test_values_that_cannot_be_followed_are_never_taken_as_unchanged(fit):
    assert Fingerprint({"fit": fit}).doubts


@pytest.mark.parametrize(
    ("old", "new", "mark"),
    [
        ("[PLAIN,", '[globals()["PLAIN"],', "plain"),
        ("[PLAIN,", '[TABLE.eval("a * @PLAIN")[0],', "plain"),
    ],
)
def test_a_value_that_is_named_only_in_a_text_still_reaches_the_members(run, old, new, mark):
    page = PAGE.replace(old, new)
    with pytest.warns(Note, match="cannot tell whether"):
        assert [run(page), run(edited(page, mark))] == [len(MARKS), len(MARKS) + 1]


def test_an_environment_variable_reaches_the_members_uncached(run, cache_root, monkeypatch):
    page = PAGE.replace("[PLAIN,", '[int(os.environ["FAIRENS_TEST_DIAL"]),')
    for dial in (1, 2):
        monkeypatch.setenv("FAIRENS_TEST_DIAL", str(dial))
        with pytest.warns(Note, match="`environ`"):
            assert run(page) == len(MARKS) + dial - 1
    assert not folders(cache_root)
