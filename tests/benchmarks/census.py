"""The census rows, splits and scores that `bench_census.py` gives to every method alike."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from fairens import paths

FILE = "acs/acs_income_2024.parquet"
QUINTILES = [20_300, 40_000, 61_700, 100_000]
RACES = np.array([0, 0, 1, 2, 2, 2, 3, 3, 4, 4])  # of each code: LinearPost's five groups
TRAINING, FITTING, JUDGING = 200_000, 100_000, 400_000


def split(seed):
    """The fitting and the judging rows: each target, and a model's probabilities of it."""
    file = paths.cache_dir() / "census" / f"split_{seed}_v1.npz"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, **_score(seed))
    stored = dict(np.load(file))
    three = np.array([0, 1, 2, 2, 2])  # white, Black, and the rest
    stored["race3"], stored["p_race3"] = three[stored["race"]], stored["p_race"] @ np.eye(3)[three]
    return (
        {name: values[:FITTING] for name, values in stored.items()},
        {name: values[FITTING:] for name, values in stored.items()},
    )


def _score(seed):
    """Boosted trees for income and for each proxy. None of them sees sex or race."""
    table = pd.read_parquet(paths.data_dir() / FILE)
    table = table.sample(TRAINING + FITTING + JUDGING, random_state=seed)
    band = np.searchsorted(QUINTILES, table["PINCP"])
    targets = {
        "high": (band > 2).astype(int),
        "band": band,
        "sex": table["SEX"].to_numpy(int) - 1,
        "race": RACES[table["RAC1P"].to_numpy(int)],
    }
    X = table.drop(columns=["PINCP", "PWGTP", "HOUSEHOLD", "SEX", "RAC1P"]).to_numpy(float)
    found = {}
    for name, y in targets.items():
        model = HistGradientBoostingClassifier(
            learning_rate=0.2,
            max_iter=60,
            l2_regularization=10,
            early_stopping=False,
            random_state=0,
        )
        model.fit(X[:TRAINING], y[:TRAINING])
        found[name] = y[TRAINING:].astype(np.int8)
        found[f"p_{name}"] = model.predict_proba(X[TRAINING:]).astype(np.float32)
    return found
