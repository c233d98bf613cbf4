"""A member is served only while all that it could depend on is accounted for."""

import functools
import runpy
import socket
import subprocess
import sys
import threading
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.tree import DecisionTreeClassifier

import fairens
from fairens import cache
from fairens.training.custom import member
from fairens.training.custom.fingerprint import Fingerprint, UntrackableError
from fairens.training.plan import TrainingError


class Constant:
    def __init__(self, share):
        self.share = float(share)

    def predict_proba(self, X):
        return np.tile([1 - self.share, self.share], (len(X), 1))


@pytest.fixture(autouse=True)
def here(cache_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("dial", None)


def train(share):
    """Each member's one prediction, and the notes about the cache."""
    with warnings.catch_warnings(record=True, action="always") as heard:
        found = fairens.train(
            lambda X, y: Constant(share()),
            np.zeros((20, 2)),
            [0, 1] * 10,
            sensitive_features=list("aabb") * 5,
            members=2,
        )
    notes = [str(each.message) for each in heard if each.category is fairens.Note]
    shares = found.probabilities[0, :, 0, 1].astype(float).round(3).tolist()
    return shares, " ".join(text for text in notes if "cached" in text)


def trainings():
    return Path("progress.txt").read_text().count("training")


def install(source):
    """Put a library beside the user's code, as `pip install --target .` does."""
    name = f"vendor{zlib.crc32(source.encode())}"  # a worker keeps each library that it has met
    Path(f"{name}.py").write_text(source)
    Path(f"{name}-1.0.dist-info").mkdir()
    Path(f"{name}-1.0.dist-info/RECORD").write_text(f"{name}.py,sha256=x,1\n")
    return __import__(name)


def key(value, **options):
    return Fingerprint({"fit": value}, **options).key


def from_a_fork():
    rows = torch.utils.data.DataLoader(
        ["dial"],
        num_workers=1,
        multiprocessing_context="fork",
        collate_fn=lambda names: Path("folder", names[0]).read_text(),
    )
    return next(iter(rows))


@pytest.mark.parametrize(
    "share",
    [
        lambda: np.loadtxt("/".join(["folder", "dial"])),
        lambda: next(Path("folder").iterdir()).read_text(),
        pytest.param(from_a_fork, marks=pytest.mark.skipif(sys.platform != "linux", reason="fork")),
    ],
)
def test_a_file_that_fit_reads_retrains_when_its_content_changes(share):
    Path("folder").mkdir()
    Path("folder/dial").write_text("0.2")
    assert train(share) == ([0.2, 0.2], "")
    Path("folder/dial").write_text("0.2")
    assert train(share) == ([0.2, 0.2], "") and trainings() == 1
    Path("folder/dial").write_text("0.4")
    shares, notes = train(share)
    assert shares == [0.4, 0.4] and "dial has changed" in notes


def test_a_file_that_appears_retrains_and_one_that_fit_writes_does_not():
    def share():
        with open("log.txt", "a") as log:
            log.write("trained")
        return 0.4 if Path("extra.txt").exists() else 0.2

    assert train(share) == train(share) == ([0.2, 0.2], "")
    Path("extra.txt").touch()
    assert train(share)[0] == [0.4, 0.4]


def test_a_new_file_that_fit_never_names_retrains_nothing():
    def share():
        return len("settings.toml") / 65

    assert train(share) == ([0.2, 0.2], "")
    Path("notes.txt").touch()
    assert train(share) == ([0.2, 0.2], "") and trainings() == 1


def test_a_fit_that_uses_the_network_is_never_served():
    with socket.create_server(("127.0.0.1", 0)) as ours:
        vendor = install(
            "import socket\n"
            f"def fetch(): return socket.create_connection({ours.getsockname()}).close() or 0.2"
        )
        train(lambda: vendor.fetch())
        assert "it uses the network" in train(lambda: vendor.fetch())[1] and trainings() == 2


@pytest.mark.parametrize(
    "source",
    [
        "import argparse\ndef fit(): return argparse.ArgumentParser().parse_args()",
        "def fit():\n    from optparse import OptionParser\n    return OptionParser()",
        "import sys\nfit = lambda: sys.argv[1]",
        "import sys\nfit = lambda: getattr(sys, 'ar' + 'gv')",
        "import os\nfit = lambda: os.sys.argv",
        "import pydoc\nfit = lambda: pydoc.locate('helpers.Model')",
        "from pkgutil import resolve_name as find\nfit = lambda: find('helpers:Model')",
        "import runpy\nfit = lambda: runpy.run_module('helpers')",
        "import inspect\nfit = lambda: inspect.stack()",
        "import builtins\nfit = lambda: builtins.RATE",
        "run = eval\nfit = lambda: run('RATE')",
        "fit = lambda: input()",
        "import typing\nfit = lambda kind: typing.get_type_hints(kind)",
        "def fit():\n    '0.2'\n    return fit.__doc__",
        "import subprocess\nfit = lambda: subprocess.check_output('date')",
    ],
)
def test_whatever_reaches_for_what_is_not_followed_is_unknown(source):
    exec(source, namespace := {"__name__": "__main__"})
    with pytest.raises(UntrackableError):
        key(namespace["fit"])


def test_the_usual_parts_of_python_are_accounted_for():
    source = """import argparse, copy, gc, json, logging, math, sys, time
options, log = argparse.Namespace(rate=%s), logging.getLogger("mine")
def fit():
    from collections import Counter
    log.info(time.time(), gc.collect(), copy.deepcopy(options), math.pi, Counter(), json.dumps(1))
    print(options.rate, file=sys.stderr)
"""
    keys = []
    for rate in (1, 1, 2):
        exec(source % rate, namespace := {"__name__": "__main__"})
        keys.append(key(namespace["fit"]))
    assert keys[0] == keys[1] != keys[2]


def test_the_command_line_counts_when_a_library_reads_it(monkeypatch):
    vendor = install("import sys\ndef option(): return sys.argv[1:][0]")
    for typed in (0.2, 0.4):
        monkeypatch.setattr(sys, "argv", ["job.py", str(typed)])
        shares, notes = train(lambda: vendor.option())
        assert shares == [typed, typed] and "the command line" in notes


def test_a_module_counts_when_a_library_loads_it_by_name():
    vendor = install(
        "from importlib import import_module\ndef get(name): return import_module(name)"
    )
    Path("dial.py").write_text("SHARE = 0.1")
    dial = __import__("dial")
    for dial.SHARE in (0.2, 0.4):
        shares, notes = train(lambda: vendor.get("dial").SHARE)
        assert shares == [dial.SHARE] * 2 and "the module `dial`" in notes


def test_a_library_installed_into_a_folder_is_not_the_users_code():
    vendor = install("import threading\nLOCK = threading.Lock()\ndef get(): return LOCK and 0.2")
    Path("dial.py").write_text("EXTRA = 0")
    dial = __import__("dial")

    def share():
        return vendor.get() + dial.EXTRA

    assert train(share) == train(share) == ([0.2, 0.2], "") and trainings() == 1
    dial.EXTRA = 0.1
    assert train(share) == ([0.3, 0.3], "")


def test_the_annotations_of_a_class_count():
    def annotated(kind):
        class Settings:
            width: kind

        return Settings

    assert key(annotated(int)) == key(annotated(int)) != key(annotated(float))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_an_annotation_may_name_what_was_never_imported():
    Path("dial.py").write_text("""import dataclasses, typing
class Pair(typing.NamedTuple):
    left: float = 0.2
class Plain:
    table: Absent
@dataclasses.dataclass
class Options:
    table: Absent = None
def fit(X: Absent, y, model) -> Absent:
    return Plain() and Options() and model(Pair().left)
""")
    fit = functools.partial(__import__("dial").fit, model=Constant)
    for _ in range(2):
        fairens.train(fit, [0] * 20, [0, 1] * 10, sensitive_features=list("aabb") * 5, members=1)
    assert trainings() == 1 and len(list(Path("cache").rglob("*.npz"))) == 1


def test_neither_an_address_nor_a_version_nor_a_private_name_enters_a_key(monkeypatch):
    def values():
        words = TfidfVectorizer(stop_words=["so"]).fit(["so good", "so bad"])
        return words, DecisionTreeClassifier, np.random.Generator

    first = values()
    before = key(first)
    monkeypatch.setattr("sklearn.base.__version__", "99.0")
    monkeypatch.setattr(DecisionTreeClassifier, "__module__", "sklearn.tree._renamed")
    monkeypatch.setitem(sys.modules, "sklearn.tree._renamed", sys.modules["sklearn.tree"])
    assert key(values()) == before != key(TfidfVectorizer().fit(["so good"]))


def test_two_functions_of_one_name_in_private_modules_differ():
    from scipy import stats

    assert key(stats.skew) != key(stats.mstats.skew)


def test_a_member_stored_without_an_account_is_served_unless_it_may_read_files(cache_root):
    Path("dial").write_text("0.2")
    fits = (lambda: 0.2), (lambda: np.loadtxt("dial"))
    for share in fits:
        train(share)
    for path in cache_root.rglob("*.npz"):
        cache.write(path, cache.Record(cache.read(path).arrays, {"doubts": []}))
    assert not train(fits[0])[1] and "kept no account" in train(fits[1])[1]
    assert not train(fits[1])[1] and trainings() == 3


def test_one_source_has_one_key_in_a_script_and_under_runpy():
    source = "from torch import nn\nclass Net(nn.Module): pass\ndef fit(X, y): return Net()\n"
    Path("one.py").write_text(source)
    ending = f"from {Fingerprint.__module__} import *\nprint(Fingerprint(dict(fit=fit)).key)"
    Path("two.py").write_text(f"# Another place\n{source}{ending}")
    printed = subprocess.check_output([sys.executable, "two.py"], text=True)
    assert key(runpy.run_path("one.py", run_name="__main__")["fit"]) == printed.strip()


@pytest.mark.filterwarnings("ignore::fairens.Note")
def test_two_callers_at_once_train_the_members_once():
    def call(_):
        groups = list("aabb") * 5
        fairens.train(lambda X, y: Constant(0.2), [0] * 20, [0, 1] * 10, sensitive_features=groups)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(call, range(2)))
    assert trainings() == 1


STATE = {"weight": 0.1}


@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="needs fork")
def test_members_that_cannot_go_to_a_worker_still_start_alike(monkeypatch):
    def share():
        globals()["STATE"]["weight"] += 0.1
        return STATE["weight"]

    monkeypatch.setattr(member, "_BROKEN_BY_FORK", set())
    assert train(share)[0] == [0.2, 0.2] and STATE["weight"] == 0.1
    with pytest.raises(TrainingError, match=r"(?s)member 0.*ZeroDivisionError"):
        train(lambda: eval("1 / 0"))


def test_without_fork_a_fit_that_changes_a_global_is_refused_until_it_copies_it(monkeypatch):
    guard, state = threading.Lock(), {"weight": 0.1}

    def share(own):
        with guard:
            own["weight"] += 0.1
        return own["weight"]

    monkeypatch.setattr(member, "_BROKEN_BY_FORK", {"sys"})
    assert train(lambda: share(dict(state)))[0] == [0.2, 0.2]
    with pytest.raises(TrainingError, match="member 1 would go on from the member before"):
        train(lambda: share(state))


def test_a_loader_that_cannot_start_its_processes_is_told_to_have_none():
    def share(processes):
        class Rows(list):  # which cannot be pickled
            pass

        spawned = {"multiprocessing_context": "spawn"} if processes else {}
        return next(
            iter(torch.utils.data.DataLoader(Rows([0.2]), num_workers=processes, **spawned))
        )

    with pytest.raises(TrainingError, match=r"(?s)local.*Rows.*num_workers=0"):
        train(lambda: share(1))
    assert train(lambda: share(0))[0] == [0.2, 0.2]
