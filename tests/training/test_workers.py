"""Whole ensembles, on real processes and a real Dask cluster."""

import functools
import importlib
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier

import fairens
from fairens.errors import InputError
from fairens.training import TrainingError, pool
from fairens.training.recipes import Network

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals"),
    pytest.mark.usefixtures("cache_root"),
]
MLP = Network("mlp", hidden=(16,))


def predict(problem, members, scheduler=""):
    return problem.ensembles(MLP, members=members, scheduler=scheduler).probabilities


@pytest.fixture
def afresh(in_process, monkeypatch, tmp_path):
    """Predict from an empty cache, undisturbed, one task after another."""

    def run(problem, members):
        in_process()
        monkeypatch.setenv("FAIRENS_CACHE", str(tmp_path / "afresh"))
        return predict(problem, members)

    return run


def weights(root):
    return {path.name: path.stat().st_mtime_ns for path in root.rglob("run*.weights.npz")}


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def running(*arguments, **options):
    with subprocess.Popen([sys.executable, *arguments], **options) as child:
        try:
            yield child
        finally:
            child.kill()


def elsewhere(problem, members, tmp_path):
    """Train in another process, with one worker."""
    (tmp_path / "job").write_bytes(pickle.dumps((problem, MLP, members)))
    script = """import pickle, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # even if the tests run in the background
problem, network, members = pickle.load(open(sys.argv[1], "rb"))
problem.ensembles(network, members=members)
assert "torch" not in sys.modules
"""
    (tmp_path / "temporary").mkdir()
    environment = {**os.environ, "FAIRENS_WORKERS": "1", "TMPDIR": str(tmp_path / "temporary")}
    options = {"env": environment, "stderr": subprocess.PIPE, "start_new_session": True}
    return running("-c", script, tmp_path / "job", **options)


def test_going_from_ten_members_to_twelve_trains_two(toy, cache_root, tmp_path, afresh):
    problem = toy()
    ten, before = predict(problem, 10), weights(cache_root)
    twelve, after = predict(problem, 12), weights(cache_root)
    assert len(after) == 12 and before.items() < after.items()
    assert "training 2 members" in (tmp_path / "progress.txt").read_text()
    np.testing.assert_array_equal(twelve[:, :10], ten)
    assert len(np.unique(twelve[0], axis=0)) == 12
    few = afresh(problem, [11, 3])
    np.testing.assert_array_equal(few, twelve[:, [11, 3]])


def test_a_cache_that_cannot_be_written_is_named_before_any_work(toy, cache_root, monkeypatch):
    monkeypatch.delattr(pool, "connect")
    cache_root.write_text("a file in the folder's place stops even root")
    with pytest.raises(InputError, match=r"Cannot write to the cache.*FAIRENS_CACHE"):
        predict(toy(), 2)
    cache_root.unlink()
    usage = shutil.disk_usage(cache_root.parent)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match=r"no room left.*FAIRENS_CACHE"):
        predict(toy(), 2)


def test_cached_members_need_no_workers(toy, afresh, monkeypatch):
    first = afresh(toy(), 2)
    monkeypatch.delattr(pool, "connect")
    np.testing.assert_array_equal(predict(toy(), 2), first)


def test_two_callers_at_once_get_the_same_members(toy, cache_root, tmp_path, afresh, in_process):
    in_process()
    problem = toy("images", epochs=30)
    with elsewhere(problem, 6, tmp_path) as other:
        wait_until(lambda: weights(cache_root))
        before, ours = weights(cache_root), predict(problem, 6)
        assert other.wait() == 0, other.stderr.read()
    assert before.items() <= weights(cache_root).items()
    np.testing.assert_array_equal(ours, afresh(problem, 6))


@pytest.mark.parametrize("how", ["kill -9", "Ctrl-C"])
def test_a_stopped_run_leaves_no_worker_or_data_and_ends_the_same_later(
    toy, cache_root, tmp_path, afresh, in_process, how
):
    in_process()
    problem = toy("images", epochs=30)
    with elsewhere(problem, 8, tmp_path) as run:
        wait_until(lambda: weights(cache_root))
        run.kill() if how == "kill -9" else os.killpg(run.pid, signal.SIGINT)
        run.stderr.read()  # ends only when the worker, which shares the pipe, has gone too
        assert run.wait() != 0
    assert not list(filter(Path.is_file, tmp_path.glob("temporary/**/*")))
    before = weights(cache_root)
    resumed = predict(problem, 8)
    assert before.items() <= weights(cache_root).items()
    np.testing.assert_array_equal(resumed, afresh(problem, 8))


def test_a_full_disk_is_reported_and_the_next_run_carries_on(toy, cache_root, afresh, in_process):
    resource = pytest.importorskip("resource")
    in_process()
    problem, limits = toy(), resource.getrlimit(resource.RLIMIT_FSIZE)
    importlib.import_module("fairens.training.loop")  # while files can still be written
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(InputError, match="There is no room left in"):
            predict(problem, 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(cache_root.rglob("*.npz"))
    np.testing.assert_array_equal(predict(problem, 2), afresh(problem, 2))


def test_a_dask_cluster_that_loses_a_worker_gives_the_local_results(
    toy, cache_root, tmp_path, afresh, monkeypatch
):
    distributed = pytest.importorskip("distributed")
    problem, contact = toy("images", epochs=30), tmp_path / "scheduler.json"
    loopback = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    with ExitStack() as stack:

        def dask(*arguments):
            command = "-m", "dask", *arguments, *loopback, "--scheduler-file", contact
            return stack.enter_context(running(*command, cwd=tmp_path))

        dask("scheduler", "--port", "0")
        victim, survivor = (
            dask("worker", "--nthreads", "1", "--memory-limit", "0", "--no-nanny") for _ in range(2)
        )
        client = stack.enter_context(distributed.Client(scheduler_file=contact, timeout=300))
        client.wait_for_workers(2)
        address = client.scheduler.address

        unshared = replace(
            problem, datasets=[replace(*problem.datasets, path=Path("/nowhere/x.npy"))]
        )
        with pytest.raises(TrainingError, match=r"cannot see /nowhere/x.npy"):
            predict(unshared, 2, address)

        outcome = stack.enter_context(ThreadPoolExecutor()).submit(predict, problem, 12, address)
        wait_until(lambda: outcome.done() or len(weights(cache_root)) > 1)
        victim.kill()
        assert len(weights(cache_root)) < 12
        clustered = outcome.result()

        def fit(X, y):
            Path(tmp_path, f"pid{os.getpid()}").write_text("")
            return ExtraTreesClassifier(2, max_depth=2).fit(X, y)

        X = np.random.default_rng(0).normal(size=(100, 3))
        own = functools.partial(fairens.train, fit, X, X[:, 0] > 0, sensitive_features=X[:, 1] > 0)
        with monkeypatch.context() as patch:  # one worker is left, and still does the work
            patch.setenv("FAIRENS_SCHEDULER", address)
            own_clustered = own(members=3).probabilities
    assert [path.name for path in tmp_path.glob("pid*")] == [f"pid{survivor.pid}"]
    np.testing.assert_array_equal(clustered, afresh(problem, 12))
    np.testing.assert_array_equal(own_clustered, own(members=3).probabilities)


def test_an_absent_scheduler_is_named(toy, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(pool, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(InputError, match=f"No Dask scheduler answers at '{address}'"):
            predict(toy(), 2, address)


def test_a_bad_number_of_workers_is_refused(toy, monkeypatch):
    monkeypatch.setenv("FAIRENS_WORKERS", "many")
    with pytest.raises(InputError, match="FAIRENS_WORKERS must be a whole number"):
        predict(toy(), 2)


def test_a_worker_that_dies_is_reported():
    """This and those after it replace the warm workers, so they come last."""
    with pytest.raises(TrainingError, match="FAIRENS_WORKERS"):
        fairens.train(
            lambda X, y: os._exit(1), [0] * 20, [0, 1] * 10, sensitive_features=[*"aabb"] * 5
        )


def test_a_worker_that_is_killed_or_times_out_while_idle_is_replaced(monkeypatch):
    psutil = pytest.importorskip("psutil")

    def look(shared):
        return os.getpid(), shared

    with pool.connect("", 1) as workers:
        [(killed, _)] = workers.run(look, b"earlier", [()])
        os.kill(killed, signal.SIGKILL)
        with pytest.raises(BrokenExecutor):  # wait until its executor has noticed
            pool._PROCESSES[0, ""].submit(int).result()
        monkeypatch.setattr(pool, "IDLE_SECONDS", 0.5)
        answers = workers.run(look, b"data", [(), ()])
        idle, first = next(answers)
        wait_until(lambda: not psutil.pid_exists(idle))
        [(last, second)] = answers
    assert first == second == b"data" and len({killed, idle, last}) == 3
    pool._PROCESSES.pop((0, "")).shutdown()


def test_there_is_a_worker_for_each_gpu_and_each_sees_only_its_own(monkeypatch):
    """No GPU takes part: this process is only told that there are two."""
    monkeypatch.delenv("FAIRENS_WORKERS")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    monkeypatch.setattr(shutil, "which", lambda name: name == "nvidia-smi")
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)

    def look(_):
        return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]

    with pool.connect("", 100) as workers:
        seen = set(workers.run(look, b"", [()] * 4))
    assert workers.count == 2 and sorted(gpu for _, gpu in seen) == ["5", "7"]
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.warns(fairens.Note, match="CUDA build"), pool.connect("", 100) as workers:
        assert workers.count == 64
