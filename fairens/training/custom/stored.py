"""A user's members: from the cache where all that they depend on is accounted for, or else new."""

import functools
import math
from pathlib import Path

from fairens import cache
from fairens.errors import note
from fairens.paths import cache_dir
from fairens.training import pool, progress, watching
from fairens.training.custom import parcel
from fairens.training.custom.fingerprint import Fingerprint, UntrackableError
from fairens.training.plan import Seed

# Raise this when a change to ``member`` alters what a function yields.
REVISION = 1

Members = dict[Seed, cache.Record]


def members(job: parcel.Job, seeds: list[Seed], scheduler: str, name: str) -> Members:
    """Each member's record."""
    try:
        fingerprint = Fingerprint(job._asdict())
        for generator in sorted(fingerprint.generators):
            note(
                f"Each member starts from its own copy of the generator in `{generator}`, so all "
                "draw the same numbers from it. To draw others, make it in fit from `seed`."
            )
        found, _ = _served(job, fingerprint, seeds)
        if len(found) < len(seeds):
            found = _completed(job, fingerprint, seeds, scheduler, name)
    except UntrackableError as reason:
        note(
            f"fairens cannot tell whether {reason}. So every member is trained afresh, one at a "
            "time on this machine, and none is cached."
        )
    else:
        watching.pass_on(("variable", name, None) for name in fingerprint.variables)
        watching.pass_on(read for each in found.values() for read in each.notes.get("reads", ()))
        return found

    from fairens.training.custom.member import train_here

    with progress.display(name) as show:
        results = progress.follow(enumerate(train_here(job, seeds)), show, 1, [1] * len(seeds))
        return {seeds[position]: record for position, record in results}


def _served(job: parcel.Job, fingerprint: Fingerprint, seeds: list[Seed]) -> tuple[Members, str]:
    """The stored members, or else the reason for passing them over.

    One member's account speaks for all, since a library may read a file once and remember it.
    """
    released = functools.cache(lambda: Fingerprint(job._asdict(), as_released=True))
    look, found = functools.cache(watching.state), {}
    for seed in seeds:
        if record := cache.read(_file(fingerprint, seed)) or cache.read(_file(released(), seed)):
            if "reads" not in record.notes and fingerprint.may_read_files:
                return {}, "it may read files, of which an earlier fairens kept no account"
            if reason := watching.why_stale(record.notes.get("reads", ()), look):
                return {}, reason
            found[seed] = record
    return found, ""


def _completed(
    job: parcel.Job, fingerprint: Fingerprint, seeds: list[Seed], scheduler: str, name: str
) -> Members:
    """Train what is missing. Another notebook that wants the same members waits, and is served."""
    packed, folder = parcel.pack(job, fingerprint), _file(fingerprint, seeds[0]).parent
    with cache.room(folder, len(seeds) * 4 * math.prod(job.shape)), cache.lock(folder / "lock"):
        found, reason = _served(job, fingerprint, seeds)
        if reason:
            note(f"fit is run again, in place of its cached members, since {reason}.")
            for seed in seeds:  # or an interruption would leave old members beside new ones
                _file(fingerprint, seed).unlink(missing_ok=True)
        if not (missing := [seed for seed in seeds if seed not in found]):
            return found
        connection = pool.connect(scheduler, [], len(missing), wants_gpu=fingerprint.mentions_cuda)
        with progress.display(name) as show, connection as workers:
            shared = workers.share(packed)
            results = workers.run(_fit_member, [(shared, seed) for seed in missing])
            for place, record in progress.follow(results, show, workers.count, [1] * len(missing)):
                found[missing[place]] = record
                cache.write(_file(fingerprint, missing[place]), record)
    return found


def _fit_member(packed: bytes | Path, seed: Seed) -> cache.Record:
    """A worker's task. Only there is torch imported."""
    from fairens.training.custom.member import train_packed

    with pool.alone():
        return train_packed(packed.read_bytes() if isinstance(packed, Path) else packed, seed)


def _file(fingerprint: Fingerprint, seed: Seed) -> Path:
    folder = cache_dir() / "members" / f"fit{REVISION}-{fingerprint.key}"
    return folder / f"run{seed.run}-member{seed.member}.predictions.npz"
