"""Rebuild shirts.npz from the folder that holds FashionMNIST's four original files."""

import gzip
import sys
from pathlib import Path
from typing import Any

import numpy as np

from fairens.datasets.fashion_mnist import EMBEDDED, GARMENTS
from fairens.files import atomic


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
