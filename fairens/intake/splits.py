"""Which of a user's rows fit the repair, and which test it."""

import numpy as np
import pandas as pd

from fairens.core.names import value_key
from fairens.core.predictions import TUNING_SPLITS
from fairens.errors import InputError, listed, note
from fairens.intake import columns
from fairens.intake.options import Reading

UNUSED = "(unused)"
MOST_SPLITS = 20
_FOR_FITTING = {"validation", "valid", "val", "calibration", "calib", "cal", "dev", "fit", "tune"}
_FOR_TRAINING = {"train", "training"}


def all_test(n_rows: int) -> pd.Categorical:
    """The split of rows that are not divided."""
    return pd.Categorical.from_codes(np.zeros(n_rows, np.int8), ["test"])


def from_column(table: pd.DataFrame, reading: Reading) -> pd.Categorical:
    """Rows to fit on become "validation", and training rows `UNUSED`. Others are test sets."""
    if not reading.split:
        if reading.fit_on:
            raise InputError("--fit-on names a value of the --split column, so give --split too.")
        return all_test(len(table))
    split = columns.categories(table[reading.split], columns.codes(reading.missing, reading.split))
    keys = list(map(value_key, split.categories))
    fitting = _FOR_FITTING.intersection(keys) or _FOR_TRAINING
    fitting = {value_key(reading.fit_on)} if reading.fit_on else fitting
    special = {"validation": "validation set"} | dict.fromkeys(_FOR_TRAINING, UNUSED)
    names = ["validation" if key in fitting else special.get(key, key) for key in keys]
    test_sets = set(names) - {*TUNING_SPLITS, UNUSED}
    if "validation" not in names or not 0 < len(test_sets) <= MOST_SPLITS:
        raise InputError(
            f"--split {reading.split!r} has {listed(split.categories)}. It needs a value for the "
            f"rows that fit the repair (name it with --fit-on), and 1 to {MOST_SPLITS} others."
        )
    if UNUSED in names:
        note("Left out the training rows: the members have seen them.")
    elif fitting <= _FOR_TRAINING:
        note("The repair is fitted on training rows. If the members saw them, it may not hold.")
    codes, levels = pd.factorize(np.array(names))
    return pd.Categorical.from_codes(np.append(codes, -1)[split.codes], levels)
