"""What a piece of work read from outside itself, as Python's audit events report it.

A cached member and a sweep's point each store this account, and are served only while it holds.
"""

import functools
import hashlib
import inspect
import json
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import source_from_cache
from itertools import compress, filterfalse
from pathlib import Path
from types import FrameType
from typing import BinaryIO

from fairens.paths import cache_dir

LARGE = 10**8  # a file of more bytes is known by its size and time, and not by its content
_SYSTEM = re.compile(r"<frozen |/(dev(?!/shm)|proc|sys|usr/share|usr/lib)(/|$)")
# What is fetched through these counts as a library. A model in a local folder is still watched.
_HUB_CLIENT = re.compile(r"huggingface_hub\W(file_download|_snapshot_download|hf_api|utils\W_http)")
_STANDARD = os.path.dirname(os.__file__) + os.sep
_PACKAGE = str(Path(__file__).parents[1]) + os.sep
_PROGRAMS = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn"}
_FILES = {"open", "sqlite3.connect", "os.listdir", "os.scandir", "tempfile.mkdtemp"}
_VARIABLE = "fairens.variable"
_EVENTS = {*_PROGRAMS, *_FILES, _VARIABLE, "import", "os.forkpty", "socket.connect"}
_WATCHES: list["Watch"] = []

# A kind ("file", "variable" or "unknown"), a name, and what `state` gave for them.
Read = tuple[str, str, str | None]


def is_environment(path: str) -> bool:
    """Whether a file belongs to the system, to Python, to fairens or to a package beside them."""
    if _SYSTEM.match(path) or not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep)):
        return True
    return f"{path}{os.sep}".startswith((_STANDARD, _PACKAGE))


def state(kind: str, name: str) -> str | None:
    """A checksum of a variable, of a file, or of the names in a folder. None if there is none."""
    path = Path(name)
    try:
        if kind == "variable":
            content = os.fsencode(os.environ[name])
        elif path.is_dir():
            content = ascii(sorted(set(os.listdir(path)) - {"__pycache__"})).encode()
        elif (status := path.stat()).st_size > LARGE or not path.is_file():
            content = f"{status.st_size} {status.st_mtime_ns}".encode()
        else:
            content = path.read_bytes()
    except (KeyError, OSError, ValueError):
        return None
    return hashlib.sha256(content).hexdigest()[:20]


def why_stale(reads: Iterable[Read], look: Callable[[str, str], str | None] = state) -> str:
    """Why work with this account must be done again. It is empty if there is no reason."""
    for kind, name, then in reads:
        if kind == "unknown":
            return f"it {name}, which fairens cannot follow"
        if look(kind, name) != then:
            return f"the {kind} {name} has changed"
    return ""


def account(log: bytes) -> list[Read]:
    """The first reading of each thing in a log. Variables are taken from this process."""
    first: dict[tuple[str, str], str | None] = {}
    for kind, name, then in map(json.loads, log.splitlines()):
        first.setdefault((kind, name), state(kind, name) if kind == "variable" else then)
    return [(*thing, then) for thing, then in first.items()]


def pass_on(reads: Iterable[Read]) -> None:
    """Add what was read in another process to the account of any work that is watched here."""
    for read in reads:
        for watch in _WATCHES:
            watch.write(*read)


class Watch:
    """Logs what is read. The log is an unbuffered file, so that forked processes add to it too."""

    def __init__(self, log: BinaryIO, is_library: Callable[[str], bool]) -> None:
        self.log, self.is_library, self.thread = log, is_library, threading.get_ident()
        # Files and folders whose content is this work's own doing, or is named by its checksum.
        kept = (str(cache_dir() / part) for part in ("members", "arrays", "images", "forests"))
        self.own = {*kept, os.environ.get("FAIRENS_FIGURES")}
        self.logged: set[str] = set()
        self.written: set[str] = set()

    def write(self, kind: str, name: str, then: str | None = None) -> None:
        self.log.write(json.dumps([kind, name, then]).encode() + b"\n")

    def file(self, name: str) -> None:
        path = os.path.abspath(name)
        is_own = not self.own.isdisjoint([path, *map(str, Path(path).parents)])
        if not (path in self.logged or is_own or self.is_library(path)):
            self.logged.add(path)
            self.write("file", name, state("file", name))

    def hear(self, event: str, arguments: tuple, frames: list[FrameType]) -> None:
        """Log an event, given the frames that led to it, from the nearest."""
        files = [frame.f_code.co_filename for frame in frames]
        if self.is_library(next(compress(files, map(_is_importing, frames)), "")):
            return
        names = {frame.f_code.co_name for frame in frames}
        if any(map(_HUB_CLIENT.search, files)) or "load_state_dict_from_url" in names:
            return
        outside = filterfalse(_is_standard, files)
        is_users = not self.is_library(next(outside, _STANDARD))
        subject = arguments[0] if arguments else None
        if event == "os.forkpty" or (event in _PROGRAMS and is_users):  # the first is IPython's "!"
            self.write("unknown", "runs another program")
        elif event == "socket.connect":  # other threads, and socket files, lead to workers
            if isinstance(arguments[1], tuple) and threading.get_ident() == self.thread:
                self.write("unknown", "uses the network")
        elif event == _VARIABLE and is_users:
            self.write("variable", str(subject))
        elif event == "import" and (arguments[1] or is_users):  # compiled, or perhaps still absent
            self.file(arguments[1] or f"{subject}.py")
        elif event in _FILES and not isinstance(subject, int):
            name = os.fsdecode(subject or ".")
            if event == "tempfile.mkdtemp":
                self.own.add(os.path.abspath(name))
            elif event == "open":
                self._opened(name, arguments[2])
            elif "importlib" not in "".join(files[:2]):  # which lists all the folders on the path
                self.file(name)

    def _opened(self, name: str, flags: int) -> None:
        if flags & (os.O_TRUNC | os.O_EXCL):
            self.own.add(os.path.abspath(name))
        elif flags & os.O_WRONLY:
            self.written.add(os.path.abspath(name))
        elif not os.path.isdir(name):
            with suppress(ValueError):  # a module is read from its compiled copy, if it has one
                name = source_from_cache(name) if name.endswith(".pyc") else name
            self.file(name)
            if os.path.basename(name) == "config.json":  # compiled code opens the weights beside it
                for weights in Path(name).parent.glob("*.safetensors"):
                    self.file(str(weights))


@contextmanager
def watched(log: BinaryIO, is_library: Callable[[str], bool]) -> Iterator[Watch]:
    _listen()
    _WATCHES.append(watch := Watch(log, is_library))
    try:
        yield watch
    finally:
        _WATCHES.remove(watch)


def watch_process(log: str) -> None:
    """Watch a kernel for the rest of its life, with the environment variables that it reads."""

    class Announced(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: str) -> str:
            sys.audit(_VARIABLE, name)
            return super().__getitem__(name)

    os.environ.__class__ = Announced
    _listen()
    _WATCHES.append(Watch(open(log, "ab", buffering=0), is_environment))  # noqa: SIM115


def _is_importing(frame: FrameType) -> bool:
    return frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"


def _is_standard(file: str) -> bool:
    is_python = file.startswith((_STANDARD, "<frozen ")) and "-packages" not in file
    return is_python or file == __file__


@functools.cache
def _listen() -> None:
    """A hook can never be removed, so one serves every watch."""
    busy = threading.local()

    def hook(event: str, arguments: tuple) -> None:
        if event not in _EVENTS or not _WATCHES or getattr(busy, "now", False):
            return
        busy.now = True
        try:
            frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
            for watch in _WATCHES:
                watch.hear(event, arguments, frames)
        finally:
            busy.now = False

    sys.addaudithook(hook)
