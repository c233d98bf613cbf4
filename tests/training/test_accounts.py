"""A member is served only while all that it could depend on is accounted for."""

import importlib
import socket
import sys
import threading
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import fairens
from fairens.training import TrainingError, fingerprint
from fairens.training.fingerprint import Fingerprint


class Constant:
    def __init__(self, share):
        self.share = float(share)

    def predict_proba(self, X):
        return np.tile([1 - self.share, self.share], (len(X), 1))


@pytest.fixture(autouse=True)
def here(cache_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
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


def install(source, name=None, version="1.0", requires=""):
    """Put a library on the path, as pip does."""
    name = name or f"vendor{zlib.crc32(source.encode())}"  # a worker keeps each that it has met
    (about := Path(f"site-packages/{name}.dist-info")).mkdir(parents=True, exist_ok=True)
    Path(f"site-packages/{name}.py").write_text(source)
    (about / "RECORD").write_text(f"{name}.py,,\n")
    (about / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n{requires}")
    importlib.invalidate_caches()
    return __import__(name)


def key(value):
    walk = Fingerprint({"fit": value})
    assert not walk.doubts
    return walk.key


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
        assert "the network" in train(lambda: vendor.fetch())[1]
    assert not list(Path("cache").rglob("*.npz"))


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
        "from sys import argv\nfit = lambda: argv[1]",
        "from os import environ as settings\nfit = lambda: settings['RATE']",
        "import os\nfit = lambda: os.system('date')",
        "def fit():\n    '0.2'\n    return fit.__doc__",
        "import subprocess\nfit = lambda: subprocess.check_output('date')",
    ],
)
def test_whatever_reaches_for_what_is_not_followed_is_unknown(source):
    exec(source, namespace := {"__name__": "__main__"})
    assert Fingerprint({"fit": namespace["fit"]}).doubts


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


def test_a_module_counts_when_a_library_loads_it_by_name():
    vendor = install(
        "from importlib import import_module\ndef get(name): return import_module(name)"
    )
    Path("dial.py").write_text("SHARE = 0.1")
    dial = __import__("dial")
    for dial.SHARE in (0.2, 0.4):
        shares, notes = train(lambda: vendor.get("dial").SHARE)
        assert shares == [dial.SHARE] * 2 and "the module `dial`" in notes


def test_a_users_module_is_followed_even_if_it_has_the_name_of_one_of_pythons(monkeypatch):
    Path("statistics.py").write_text("SHARE = 0.1")
    spec = importlib.util.spec_from_file_location("statistics", "statistics.py")
    monkeypatch.setitem(sys.modules, "statistics", own := importlib.util.module_from_spec(spec))
    assert len({key(lambda: own.SHARE) for own.SHARE in (0.2, 0.2, 0.4)}) == 2


def test_the_annotations_of_a_class_count():
    def annotated(kind):
        class Settings:
            width: kind

        return Settings

    assert key(annotated(int)) == key(annotated(int)) != key(annotated(float))


def test_two_functions_of_one_name_in_private_modules_differ():
    from scipy import stats

    assert key(stats.skew) != key(stats.mstats.skew)


@pytest.mark.filterwarnings("ignore::fairens.Note")
def test_two_callers_at_once_train_the_members_once():
    def call(_):
        groups = list("aabb") * 5
        fairens.train(lambda X, y: Constant(0.2), [0] * 20, [0, 1] * 10, sensitive_features=groups)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(call, range(2)))
    assert trainings() == 1


def test_an_uncached_fit_that_changes_a_global_is_refused_until_it_copies_it():
    guard, state = threading.Lock(), {"weight": 0.1}

    def share(own):
        with guard:
            own["weight"] += 0.1
        return own["weight"]

    assert train(lambda: share(dict(state)))[0] == [0.2, 0.2]
    with pytest.raises(TrainingError, match="member 1 would go on from the member before"):
        train(lambda: share(state))


@pytest.mark.parametrize("upgraded", ["ourmodels", "ourcore"])
def test_an_upgrade_of_a_package_that_fit_uses_or_of_one_beneath_it_changes_the_key(upgraded):
    needs = {"ourcore": "", "ourmodels": "Requires-Dist: ourcore>=1\n"}
    _, ourmodels = (install("", name, requires=needs[name]) for name in needs)
    keys = []
    for version in ("1.0", "1.0", "2.0"):
        install("", upgraded, version, needs[upgraded])
        fingerprint._versions.cache_clear()  # as in a new process
        keys.append(key(lambda: ourmodels.make()))
    assert keys[0] == keys[1] != keys[2]
