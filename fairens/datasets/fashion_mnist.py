"""FashionMNIST's T-shirts and shirts, for the controlled experiment (see data/fashion_mnist).

A network sees two images, one above the other. In the "identical" group they are the same image.
In the "different" group the lower one, the partner, is another garment of the same class.
"""

import gzip
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairens.datasets.dataset import Dataset
from fairens.datasets.embedded import assign_splits, prepare
from fairens.files import atomic
from fairens.paths import bundled

GARMENTS = {0: "T-shirt", 6: "shirt"}  # by FashionMNIST's own class numbers
PAIRS = ["identical", "different"]
EMBEDDED = bundled("data", "fashion_mnist", "shirts.npz")


def load() -> Dataset:
    """The shirts, prepared for training."""
    images, table = shirts()
    return prepare("fashion_mnist", images[..., np.newaxis], table)


def shirts() -> tuple[np.ndarray, pd.DataFrame]:
    """The images, uint8 (row, 28, 28), and each one's garment, group ("pair") and split."""
    with np.load(EMBEDDED) as stored:
        images, labels, is_test = stored["images"], stored["labels"], stored["is_test"]
    table = pd.DataFrame(
        {
            "garment": pd.Categorical(labels, list(GARMENTS)).rename_categories(GARMENTS),
            "split": assign_splits(is_test, "fashion_mnist", ["validation"]),
        }
    )
    # The publisher's order is random, so alternate rows halve each class of each split.
    turn = table.groupby(["split", "garment"], observed=True).cumcount()
    table["pair"] = pd.Categorical.from_codes(turn % 2, PAIRS)
    return images, table


def extract(folder: Path) -> dict[str, Any]:
    """Pick the two classes out of the four original IDX files."""

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    train, test = (read(f"{part}-labels-idx1-ubyte.gz", 8) for part in ("train", "t10k"))
    pixels = [read(f"{part}-images-idx3-ubyte.gz", 16) for part in ("train", "t10k")]
    labels = np.concatenate([train, test])
    rows = np.flatnonzero(np.isin(labels, list(GARMENTS)))
    images = np.concatenate(pixels).reshape(-1, 28, 28)
    return {"images": images[rows], "labels": labels[rows], "is_test": rows >= len(train)}


if __name__ == "__main__":
    with atomic(EMBEDDED) as scratch:
        np.savez_compressed(scratch, **extract(Path(sys.argv[1])))
