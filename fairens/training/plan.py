"""What to train: data, network and recipe. With a seed, these determine a member."""

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fairens.errors import InputError, listed

# Raise this when a change to the code alters what a plan yields: old members are then not reused.
REVISION = 1
MOST_MEMBERS = 10_000  # in one run of a user's own fit
OPTIMISERS = ("adam", "muon", "sgd")
SCHEDULES = ("constant", "one_cycle", "linear_cosine")


class TrainingError(RuntimeError):
    """Training cannot go on. Members that were finished stay in the cache."""


class Seed(NamedTuple):
    """A member's place in a study, from which all of its random numbers come."""

    run: int
    member: int

    def __str__(self) -> str:
        return f"run {self.run}, member {self.member}"

    @property
    def number(self) -> int:
        """The seed that a user's own ``fit`` starts from."""
        return (self.run * MOST_MEMBERS + self.member) % 2**31

    def stream(self, purpose: str, epoch: int = 0) -> np.random.Generator:
        """Random numbers that depend on no earlier draw, so that training can resume anywhere."""
        return np.random.default_rng([*self, epoch, *purpose.encode()])


@dataclass(frozen=True)
class Network:
    """An architecture.

    Attributes:
        family: "mlp", "gated" (an MLP of gated linear units), "cnn", or a torchvision model's name.
        hidden: The widths of the dense layers.
        convolutions: Each convolution's channels, kernel size and stride.
        normalise: Whether each input is brought to zero mean and unit variance, and batch
            normalisation follows each later convolution.
    """

    family: str
    hidden: tuple[int, ...] = ()
    convolutions: tuple[tuple[int, int, int], ...] = ()
    normalise: bool = False


@dataclass(frozen=True)
class Recipe:
    """How a network is trained.

    Attributes:
        optimiser: "adam", "muon", or "sgd" with momentum 0.9.
        schedule: "constant", "one_cycle", or "linear_cosine" (the ensembles paper's).
        flip: Whether to mirror half of the training images, at random.
        keep_best: Whether to keep the epoch with the best validation accuracy, not the last.
    """

    epochs: int
    batch_size: int = 256
    learning_rate: float = 1e-3
    optimiser: str = "adam"
    schedule: str = "constant"
    flip: bool = False
    keep_best: bool = False

    def __post_init__(self) -> None:
        if self.optimiser not in OPTIMISERS:
            raise InputError(f"optimiser is one of {listed(OPTIMISERS)}, not {self.optimiser!r}.")
        if self.schedule not in SCHEDULES:
            raise InputError(f"schedule is one of {listed(SCHEDULES)}, not {self.schedule!r}.")


@dataclass(frozen=True, eq=False)
class Examples:
    """Some rows of a prepared array, with their labels.

    Attributes:
        partnered: If given, each input is two images, one above the other. The rows marked here
            get another image of their class as the lower one; the others repeat their own.
        redraw: Whether each member draws its own partners when it predicts.
    """

    path: Path
    fingerprint: str
    rows: np.ndarray
    labels: np.ndarray
    partnered: np.ndarray | None = None
    redraw: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def key(self) -> str:
        return digest(self.fingerprint, self.rows, self.labels, self.partnered, self.redraw)

    def sources(self, random: np.random.Generator) -> np.ndarray:
        """The array rows that make each input: shape (example, 1), or (example, 2) for pairs."""
        if self.partnered is None:
            return self.rows[:, np.newaxis]
        partners = self.rows.copy()
        for label in np.unique(self.labels):
            peers = np.flatnonzero(self.labels == label)
            hop = random.integers(1, len(peers), len(peers))  # never 0, so never the image itself
            partners[peers] = self.rows[peers[(np.arange(len(peers)) + hop) % len(peers)]]
        return np.column_stack([self.rows, np.where(self.partnered, partners, self.rows)])

    def sources_to_predict(self, seed: Seed) -> np.ndarray:
        random = seed.stream("own partners") if self.redraw else np.random.default_rng(0)
        return self.sources(random)


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything about a member but its seed, and the examples that it is to predict."""

    name: str
    network: Network
    recipe: Recipe
    classes: int
    training: Examples
    validation: Examples
    tests: tuple[Examples, ...]

    @cached_property
    def key(self) -> str:
        """A checksum of all that determines the weights."""
        validation = self.validation.key if self.recipe.keep_best else None
        settings = asdict(self.network), asdict(self.recipe), self.classes
        return digest(REVISION, settings, self.training.key, validation)

    def file(self, root: Path, seed: Seed, part: str | Examples) -> Path:
        """The place of a member's "weights", say, or of its predictions of some examples."""
        part = part if isinstance(part, str) else f"on-{part.key}"
        folder = root / "members" / f"{self.network.family}-{self.key}"
        return folder / f"run{seed.run}-member{seed.member}.{part}.npz"

    @property
    def batch_size(self) -> int:
        return min(self.recipe.batch_size, len(self.training))

    @property
    def steps_per_epoch(self) -> int:
        """Every batch is full. The few rows left over differ from epoch to epoch."""
        return len(self.training) // self.batch_size


def digest(*parts: Any) -> str:
    """A checksum of plain values, and of arrays of whole numbers."""

    def summarise(array: np.ndarray) -> str:
        return hashlib.sha256(array.astype("<i8").tobytes()).hexdigest()

    text = json.dumps(parts, sort_keys=True, default=summarise)
    return hashlib.sha256(text.encode()).hexdigest()[:20]
