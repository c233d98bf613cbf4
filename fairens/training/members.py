"""An ensemble's members: from the cache where all that they depend on is accounted for, or new."""

import copy
import functools
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from fairens import cache
from fairens.errors import InputError, counted, note
from fairens.intake.networks import count_rows
from fairens.paths import cache_dir
from fairens.training import Seed, TrainingError, kept, member, pool
from fairens.training.fingerprint import Fingerprint

REVISION = 3  # raise it when a change to `member` or `intake.models` alters what a function yields

Members = dict[Seed, cache.Record]


@dataclass(frozen=True)
class Place:
    """A folder of members. A ``fit`` whose attribute ``place`` is one names its own key.

    Attributes:
        parts: The files over which a member's predictions are spread, with the rows in each.
    """

    folder: Path
    parts: tuple[tuple[str, int], ...]

    def file(self, seed: Seed, part: str) -> Path:
        return self.folder / f"run{seed.run}-member{seed.member}.{part}.npz"

    def read(self, seed: Seed) -> cache.Record | None:
        records = [each for part, _ in self.parts if (each := cache.read(self.file(seed, part)))]
        if len(records) < len(self.parts):
            return None
        names = records[0].arrays
        joined = {name: np.concatenate([each.arrays[name] for each in records]) for name in names}
        return cache.Record(joined, records[0].notes)

    def write(self, seed: Seed, record: cache.Record) -> None:
        start = 0
        for part, rows in self.parts:
            piece = {name: array[start : start + rows] for name, array in record.arrays.items()}
            cache.write(self.file(seed, part), cache.Record(piece, record.notes))
            start += rows


@dataclass(frozen=True)
class Order:
    """Which members are wanted, where they train, and the folder that keeps their models."""

    job: member.Job
    runs: list[list[Seed]]
    scheduler: str
    name: str
    keep: Path | None

    @property
    def seeds(self) -> list[Seed]:
        return list(chain(*self.runs))


def get(order: Order) -> Members:
    """Each member's record."""
    fingerprint = Fingerprint(order.job._asdict())
    for generator in sorted(fingerprint.generators):
        note(
            f"Each member starts from its own copy of the generator in `{generator}`, so all "
            "draw the same numbers from it. To draw others, make it in fit from `seed`."
        )
    key = fingerprint.key
    try:
        members = _cached(order, fingerprint)
    except member.UnaccountedError as cause:
        note(
            f"fairens cannot tell whether what fit gets from {cause} has changed. So every member "
            "is trained afresh, one at a time in this process, and none is cached."
        )
        with threadpool_limits(1):
            members = dict(
                _trained(order, key, order.seeds, functools.partial(_here, order.job), 1)
            )
    if order.keep:
        names = [[kept.file_name(key, seed, members[seed]) for seed in run] for run in order.runs]
        kept.write_list(order.keep, names)
    return members


def _cached(order: Order, fingerprint: Fingerprint) -> Members:
    """Train what the cache lacks. Another notebook that wants these runs waits, and is served."""
    job, key, rows = order.job, fingerprint.key, count_rows(order.job.unseen)
    place = getattr(job.fit, "place", None)
    is_walked = not isinstance(place, Place)
    if not isinstance(place, Place):
        if fingerprint.doubts:
            raise member.UnaccountedError(fingerprint.doubts[0])
        folder = cache_dir() / "members" / f"fit{REVISION}-{key}"
        place = Place(folder, (("predictions", rows),))
    members, _ = _served(order, place, key)
    if not (lacking := [seed for seed in order.seeds if seed not in members]):
        return members

    with ExitStack() as held:
        held.enter_context(cache.room(place.folder, len(lacking) * 4 * rows * len(job.classes)))
        for number in sorted({seed.run for seed in lacking}):
            held.enter_context(cache.lock(place.folder / f"run{number}.lock"))
        members, changed = _served(order, place, key)
        if changed:
            note(f"fit is run again, in place of its cached members, since {changed} has changed.")
            for stale in place.folder.glob("run*.npz"):
                stale.unlink(missing_ok=True)
        if not (missing := [seed for seed in order.seeds if seed not in members]):
            return members
        try:
            packed = fingerprint.pack((job, fingerprint.paths, fingerprint.sources))
        except Exception as error:  # a user's object can raise anything when it is pickled
            raise member.UnaccountedError(f"a value that cannot be copied ({error})") from None
        workers = held.enter_context(pool.connect(order.scheduler, len(missing)))
        run = functools.partial(workers.run, member.train_packed, packed)
        trained = held.enter_context(closing(_trained(order, key, missing, run, workers.count)))
        for seed, record in trained:
            if not is_walked:  # the key that fit names covers its files
                record.notes.pop("reads")
            place.write(seed, record)
            members[seed] = record
    return members


def _served(order: Order, place: Place, key: str) -> tuple[Members, str]:
    """The stored members, or else none and a file that has changed since they read it.

    One member's account speaks for all, since a library may read a file once and remember it.
    """
    state, members = functools.cache(member.state), {}
    for seed in order.seeds:
        if record := place.read(seed):
            for file, then in record.notes.get("reads", {}).items():
                if state(file) != then:
                    return {}, file
            _check_length(order, record)
            if not order.keep or (order.keep / kept.file_name(key, seed, record)).is_file():
                members[seed] = record
    return members, ""


def _trained(
    order: Order, key: str, missing: list[Seed], run: Callable[[Iterable], Generator], workers: int
) -> Generator[tuple[Seed, cache.Record]]:
    """New members, as they finish. Any that are to be kept are in their folder by then.

    Only a call shows whether ``fit`` gives a list, which is a whole run and counts only from the
    run's first seed. So each run's first member goes ahead, and a list ends the other calls.
    """
    waiting, gives_lists = set(missing), False
    with pool.progress(order.name, len(missing), workers) as progress:
        while waiting:
            wanted = {Seed(seed.run, 0) for seed in waiting} if gives_lists else waiting
            queue = sorted(wanted, key=lambda seed: (seed.member > 0, seed))
            calls = ((s, bool(order.keep)) for s in queue if not (gives_lists and s.member))
            with closing(run(calls)) as results:
                for seed, records in results:
                    is_list = "together" in records[0].notes
                    if gives_lists and not is_list:
                        raise TrainingError(f"fit returned a list once, but not for {seed}.")
                    gives_lists = is_list
                    if is_list and seed.member:
                        continue
                    for step, record in enumerate(records):
                        waiting.discard(place := Seed(seed.run, seed.member + step))
                        if order.keep:
                            model = record.arrays.pop("model").tobytes()
                            kept.write(order.keep / kept.file_name(key, place, record), model)
                        yield place, record
                    _check_length(order, records[0])
                    progress(len(missing) - len(waiting))
                    if not waiting:
                        break


def _here(job: member.Job, calls: Iterable[tuple[Seed, bool]]) -> Generator:
    """Train on copies of the data. Globals cannot be copied, so a change to one is refused."""
    before = Fingerprint({"fit": job.fit}).key
    for seed, keeps in calls:
        if Fingerprint({"fit": job.fit}).key != before:
            raise TrainingError(
                f"fit changes a value outside itself, so {seed} would go on from the member "
                "before it. Make that value inside fit, or work on a copy.deepcopy of it."
            )
        own = copy.deepcopy(job._replace(fit=None))._replace(fit=job.fit)
        yield seed, member.train(own, seed, keeps)


def _check_length(order: Order, record: cache.Record) -> None:
    length = record.notes.get("together")
    if length and [seed.member for seed in order.runs[0]] != list(range(length)):
        raise InputError(
            f"fit returns a list of {counted(length, 'member')}, which are one whole run. "
            f"Give members={length}, or change fit."
        )
