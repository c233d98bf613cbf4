"""A user's members: from the cache where all that they depend on is accounted for, or else new."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fairens import cache
from fairens.errors import InputError, counted, note
from fairens.paths import cache_dir
from fairens.training import pool, progress, watching
from fairens.training.custom import kept, parcel
from fairens.training.custom.fingerprint import Fingerprint, UntrackableError
from fairens.training.plan import Seed, TrainingError

# Raise this when a change to ``member`` alters what a function yields.
REVISION = 1

Members = dict[Seed, cache.Record]


@dataclass(frozen=True)
class Order:
    """Which members are wanted, where they train, and the folder that keeps their models."""

    job: parcel.Job
    runs: list[list[Seed]]
    scheduler: str
    name: str
    keep: Path | None

    @property
    def seeds(self) -> list[Seed]:
        return list(itertools.chain(*self.runs))


def members(order: Order) -> Members:
    """Each member's record."""
    try:
        fingerprint = Fingerprint(order.job._asdict())
        for generator in sorted(fingerprint.generators):
            note(
                f"Each member starts from its own copy of the generator in `{generator}`, so all "
                "draw the same numbers from it. To draw others, make it in fit from `seed`."
            )
        key, (found, _) = fingerprint.key, _served(order, fingerprint)
        if len(found) < len(order.seeds):
            found = _completed(order, fingerprint)
        watching.pass_on(("variable", name, None) for name in fingerprint.variables)
        watching.pass_on(read for each in found.values() for read in each.notes.get("reads", ()))
    except UntrackableError as reason:
        note(
            f"fairens cannot tell whether {reason}. So every member is trained afresh, one at a "
            "time on this machine, and none is cached."
        )
        key, found = "", _trained_here(order)
    if order.keep:
        names = [[kept.file_name(key, seed, found[seed]) for seed in run] for run in order.runs]
        kept.write_list(order.keep, names)
    return found


def _served(order: Order, fingerprint: Fingerprint) -> tuple[Members, str]:
    """The stored members, or else the reason for passing them over.

    One member's account speaks for all, since a library may read a file once and remember it.
    """
    key, look, found = fingerprint.key, functools.cache(watching.state), {}
    released = functools.cache(lambda: Fingerprint(order.job._asdict(), as_released=True).key)
    for seed in order.seeds:
        if record := cache.read(_file(key, seed)) or cache.read(_file(released(), seed)):
            if "reads" not in record.notes and fingerprint.may_read_files:
                return {}, "it may read files, of which an earlier fairens kept no account"
            if reason := watching.why_stale(record.notes.get("reads", ()), look):
                return {}, reason
            _check_length(order, record)
            if not order.keep or (order.keep / kept.file_name(key, seed, record)).is_file():
                found[seed] = record
    return found, ""


def _completed(order: Order, fingerprint: Fingerprint) -> Members:
    """Train what is missing. Another notebook that wants the same members waits, and is served."""
    job, seeds, key = order.job, order.seeds, fingerprint.key
    packed, folder = parcel.pack(job, fingerprint), _file(key, seeds[0]).parent
    with cache.room(folder, len(seeds) * 4 * math.prod(job.shape)), cache.lock(folder / "lock"):
        found, reason = _served(order, fingerprint)
        if reason:
            note(f"fit is run again, in place of its cached members, since {reason}.")
            for seed in seeds:  # or an interruption would leave old members beside new ones
                _file(key, seed).unlink(missing_ok=True)
        if not (missing := [seed for seed in seeds if seed not in found]):
            return found
        wants_gpu = fingerprint.mentions_cuda
        with pool.connect(order.scheduler, [], len(missing), wants_gpu=wants_gpu) as workers:
            shared = workers.share(packed)

            def fit(calls: list[Seed]) -> pool.Results:
                return workers.run(_fit_member, [(shared, s, bool(order.keep)) for s in calls])

            fitted = _fitted(fit, missing, fingerprint.may_return_list)
            return found | _gathered(order, key, missing, fitted, workers.count)


def _trained_here(order: Order) -> Members:
    from fairens.training.custom.member import train_here, visible_state

    before = visible_state(order.job.fit)

    def fit(calls: list[Seed]) -> pool.Results:
        return enumerate(train_here(order.job, seed, bool(order.keep), before) for seed in calls)

    return _gathered(order, "", order.seeds, _fitted(fit, order.seeds, False), 1)


def _fitted(
    fit: Callable[[list[Seed]], pool.Results], missing: list[Seed], is_cautious: bool
) -> Iterator[Members]:
    """The members that each call of ``fit`` gives. A list counts only from a run's first seed.

    Nothing but a call shows that ``fit`` gives a list. If that is likely, each run's first member
    goes ahead of the others. If not, all go at once, and a list stops those under way.
    """
    firsts = {seed.run: seed for seed in reversed(missing)}
    calls = sorted(firsts.values()) if is_cautious else missing
    waiting, is_list = set(missing), False
    while calls:
        for place, records in fit(calls):
            seed, was_list, is_list = calls[place], is_list, "together" in records[0].notes
            if was_list and not is_list:
                raise TrainingError(f"fit returned a list for one run, but not for run {seed.run}.")
            given = [Seed(seed.run, seed.member + step) for step in range(len(records))]
            if not (is_list and seed.member):
                waiting -= set(given)
                yield dict(zip(given, records, strict=True))
            if is_list and any(call.member for call in calls):
                break
        calls = sorted({Seed(seed.run, 0) for seed in waiting} if is_list else waiting)


def _gathered(
    order: Order, key: str, missing: list[Seed], fitted: Iterator[Members], workers: int
) -> Members:
    """Store new members as they come, and show the progress. Without a key, none is cached."""
    found, places = {}, {seed: place for place, seed in enumerate(missing)}

    def stored() -> pool.Results:
        for given in fitted:
            for seed, record in given.items():
                if order.keep:
                    model = record.arrays.pop("model").tobytes()
                    kept.write(order.keep / kept.file_name(key, seed, record), model)
                if key:
                    cache.write(_file(key, seed), record)
            _check_length(order, record)
            found.update(given)
            yield from ((places[seed], None) for seed in given if seed in places)

    with progress.display(order.name) as show:
        list(progress.follow(stored(), show, workers, [1] * len(missing)))
    return found


def _check_length(order: Order, record: cache.Record) -> None:
    length = record.notes.get("together")
    if length and [seed.member for seed in order.runs[0]] != list(range(length)):
        raise InputError(
            f"fit returns a list of {counted(length, 'member')}, which are one whole run. "
            f"Give members={length}, or change fit."
        )


def _fit_member(packed: bytes | Path, seed: Seed, keeps: bool) -> list[cache.Record]:
    """A worker's task. Only there is torch imported."""
    from fairens.training.custom.member import train_packed

    with pool.alone():
        return train_packed(
            packed.read_bytes() if isinstance(packed, Path) else packed, seed, keeps
        )


def _file(key: str, seed: Seed) -> Path:
    folder = cache_dir() / "members" / f"fit{REVISION}-{key}"
    return folder / f"run{seed.run}-member{seed.member}.predictions.npz"
