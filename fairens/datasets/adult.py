"""UCI Adult: 48,842 records from the 1994 US census survey (see data/adult)."""

from functools import cache

import numpy as np
import pandas as pd

from fairens.datasets.dataset import Dataset, assign_splits, binary, prepare
from fairens.errors import unknown
from fairens.paths import bundled

COLUMNS = [
    *("age", "workclass", "survey_weight", "education", "education_years", "marital_status"),
    *("occupation", "relationship", "race", "sex", "capital_gain", "capital_loss"),
    *("hours_per_week", "native_country", "income"),
]
MARITAL_STATUS = {
    "Divorced": "formerly married",
    "Separated": "formerly married",
    "Widowed": "formerly married",
    "Married-AF-spouse": "married",
    "Married-civ-spouse": "married",
    "Married-spouse-absent": "married",
    "Never-married": "never married",
}
# The columns that would give each target away: "relationship" holds Husband and Wife.
WITHHELD = {"income": ["income"], "marital_status": ["marital_status", "relationship"]}


def load(target: str = "income") -> Dataset:
    """Adult, with the inputs that may be used to predict "income" or "marital_status"."""
    inputs, table = features(target)
    return prepare("adult", inputs.to_numpy(np.float32), table)


def features(target: str = "income") -> tuple[pd.DataFrame, pd.DataFrame]:
    """The named feature matrix for a target, and each row's targets, groups and split.

    Numbers are standardised on the training rows. Categories are one-hot, and an unknown answer
    ("?") is a category of its own, so every row is kept.
    """
    if target not in WITHHELD:
        raise unknown("Adult target", target, WITHHELD)
    records = _read()
    table = _describe(records)
    usable = records.drop(columns=["survey_weight", "is_test", *WITHHELD[target]])
    numbers = usable.select_dtypes("number")
    training = numbers[table["split"] == "train"]
    standardised = (numbers - training.mean()) / training.std()
    one_hot = pd.get_dummies(usable.drop(columns=numbers.columns))
    return standardised.join(one_hot).astype(np.float32), table


@cache
def _read() -> pd.DataFrame:
    parts = [
        pd.read_csv(
            bundled("data", "adult", f"adult.{part}.gz"),
            names=COLUMNS,
            skipinitialspace=True,
            comment="|",
        ).assign(is_test=part == "test")
        for part in ("data", "test")
    ]
    records = pd.concat(parts, ignore_index=True)
    return records.assign(income=records["income"].str.rstrip("."))  # the test file adds a stop


def _describe(records: pd.DataFrame) -> pd.DataFrame:
    is_test = records["is_test"].to_numpy()
    return pd.DataFrame(
        {
            "income": binary(records["income"] == ">50K", "up to 50K", "over 50K"),
            "marital_status": pd.Categorical(records["marital_status"].map(MARITAL_STATUS)),
            "sex": binary(records["sex"] == "Male", "female", "male"),
            "race": binary(records["race"] == "White", "non-white", "white"),
            "age": binary(records["age"] >= 40, "under 40", "40 and over"),
            "split": assign_splits(is_test, "adult", ["validation", "fairness"]),
        }
    )
