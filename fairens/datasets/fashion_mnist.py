"""FashionMNIST's T-shirts and shirts, for the controlled experiment (see data/fashion_mnist).

A network sees two images, one above the other. In the "identical" group they are the same image.
In the "different" group the lower one, the partner, is another garment of the same class.
"""

import numpy as np
import pandas as pd

from fairens.datasets.dataset import assign_splits
from fairens.paths import bundled

GARMENTS = {0: "T-shirt", 6: "shirt"}  # by FashionMNIST's own class numbers
PAIRS = ["identical", "different"]
EMBEDDED = bundled("data", "fashion_mnist", "shirts.npz")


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
