"""How often the search for slices reports one where there is none, and finds one that is there.

Each audit has four attributes of 2, 3, 4 and 6 uneven groups, and five simulated members. Give the
number of audits for each case; the default is 400.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import fairens

SHARES = {
    "a": [0.5, 0.5],
    "b": [0.5, 0.3, 0.2],
    "c": [0.4, 0.3, 0.2, 0.1],
    "d": np.arange(1, 7) / 21,
}
PLANTED = "a=1 & b=1 & c=1"  # 4.5% of the rows
CASES = {
    "1,000 rows": {"n": 1_000},
    "10,000 rows": {"n": 10_000},
    "a very accurate model": {"signal": 3},
    "a rare class": {"base_rate": 0.05},
    "members that seldom differ": {"own": 0.1},
    "very uneven weights": {"weight_spread": 1.5},
    "people with 5 rows": {"rows_each": 5},
    "100 people with 50 rows": {"rows_each": 50},
    "people in several groups": {"rows_each": 5, "moves": True},
    "planted: 10% of decisions reversed": {"n": 10_000, "reversed_share": 0.1},
    "planted: 20% of decisions reversed": {"n": 10_000, "reversed_share": 0.2},
    "planted: 30% of decisions reversed": {"n": 10_000, "reversed_share": 0.3},
}


def search(
    rng, n=5_000, signal=1, base_rate=0.5, own=1, weight_spread=0, rows_each=1, moves=False,
    reversed_share=0,
):  # fmt: skip
    person = np.arange(n) // rows_each
    whose = np.arange(n) if moves else person
    groups = pd.DataFrame({k: rng.choice(len(p), n, p=p)[whose] for k, p in SHARES.items()})
    y = (rng.random(n) < base_rate)[person]
    logits = signal * (2 * y - 1) + rng.normal(size=n)[person] + own * rng.normal(size=(5, n))
    is_planted = (groups[["a", "b", "c"]] == 1).all(axis=1).to_numpy()
    logits[:, is_planted & (rng.random(n) < reversed_share)] *= -1
    setting = {"sample_weight": rng.lognormal(0, weight_spread, n), "as_is": True}
    setting |= {"clusters": person} if rows_each > 1 else {}
    return fairens.audit(expit(logits), y, sensitive_features=groups, **setting).slices


if __name__ == "__main__":
    warnings.simplefilter("ignore", fairens.Note)
    repeats = int(sys.argv[1]) if sys.argv[1:] else 400
    print(
        f"{f'of {repeats} audits':<38}{'any significant':>16}{'planted one':>13}{'and first':>11}"
    )
    for number, (name, case) in enumerate(CASES.items()):
        rng, tally = np.random.default_rng(number), np.zeros(3, int)
        for _ in range(repeats):
            reported = search(rng, **case).query("significant")["slice"].tolist()
            tally += [bool(reported), PLANTED in reported, reported[:1] == [PLANTED]]
        print(f"{name:<38}{tally[0]:>16}{tally[1]:>13}{tally[2]:>11}", flush=True)
