"""Make eigenfaces.npz from FairFace's own files: python data/eigenfaces/rebuild.py"""

from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA

from fairens.datasets import eigenfaces, fairface
from fairens.files import atomic

SIZES = {"train": 20_000, "validation": 5_000, "fairness": 5_000, "fairface": None}  # None: all
COMPONENTS = 96


def build(path: Path) -> None:
    faces = fairface.load(32, grey=True)
    draw = np.random.RandomState(0)  # whose stream NumPy promises never to change
    parts = [np.flatnonzero(faces.table["split"] == name) for name in SIZES]
    parts = [draw.permutation(part)[:n] for part, n in zip(parts, SIZES.values(), strict=True)]
    rows = np.sort(np.concatenate(parts))
    people = faces.table.iloc[rows]

    pixels = faces.inputs[rows].reshape(len(rows), -1).astype(float)
    pixels -= pixels.mean(axis=1, keepdims=True)
    pixels /= pixels.std(axis=1, keepdims=True).clip(1e-6)
    pca = PCA(COMPONENTS, whiten=True, svd_solver="covariance_eigh")
    pca.fit(pixels[people["split"] == "train"])

    with atomic(path) as scratch:
        np.savez_compressed(
            scratch,
            eighths=np.rint(8 * pca.transform(pixels)).clip(-127, 127).astype(np.int8),
            components=pca.components_.reshape(-1, 32, 32).astype(np.float16),
            explained=pca.explained_variance_ratio_.astype(np.float32),
            age_band=people["age_band"].cat.codes,
            male=people["gender"] == "male",
            white=people["race"] == "white",
            split=people["split"].cat.set_categories(eigenfaces.SPLITS).cat.codes,
        )


if __name__ == "__main__":
    build(eigenfaces.EMBEDDED)
