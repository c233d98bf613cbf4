"""What confidence costs, and what multiclass scores save, on real FairFace ensembles' scores.

    python tests/benchmarks/fairface_costs.py FOLDER

FOLDER holds fairface_age_members.csv and fairface_age_bands.npz, which are not redistributed.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from fairens import LabelPostProcessor, ScorePostProcessor, SmallSampleWarning
from fairens.core.counts import accuracy
from fairens.postprocess.criteria import gap


def confidence(folder, most=2000):
    """Fit on resamples, and measure exactly on the table that they were drawn from."""
    table = pd.read_csv(folder / "fairface_age_members.csv")
    scores, y = table.filter(like="member_").mean(axis=1).to_numpy(), table["aged_30_plus"].values
    two = (table["gender"] == "Male").to_numpy(int)
    four = 2 * two + (table["race"] == "White").to_numpy()
    for g, criterion, n in [
        (two, "demographic_parity", 1000),
        (two, "demographic_parity", 10_000),
        (two, "equalized_odds", 10_000),
        (four, "equalized_odds", 10_000),
    ]:
        fits = min(most, 2_000_000 // n)
        record = {"groups": g.max() + 1, "criterion": criterion, "n": n, "fits": fits}
        for name, level in (("plain", None), ("95%", 0.95)):
            rule = ScorePostProcessor(criterion, 0.05, confidence=level, as_is=True)
            truth = np.array(
                [
                    rule.fit(scores[rows], y[rows], sensitive_features=g[rows]).confusion(
                        scores, y, sensitive_features=g
                    )
                    for rows in np.random.default_rng(2026).integers(len(y), size=(fits, n))
                ]
            )
            record[f"{name} held"] = np.mean(gap(truth, criterion) <= 0.05)
            record[f"{name} accuracy"] = accuracy(truth).mean()
        yield record


def age_bands(folder):
    """Five-fold accuracy under exact parity by gender."""
    bands = np.load(folder / "fairface_age_bands.npz")
    scores, y, g = bands["p"], bands["y"], bands["gender"]
    yield "unadjusted", np.mean(scores.argmax(axis=1) == y)
    for kind, x in ((LabelPostProcessor, scores.argmax(axis=1)), (ScorePostProcessor, scores)):
        pooled = sum(
            kind("demographic_parity", 0)
            .fit(x[fit], y[fit], sensitive_features=g[fit])
            .confusion(x[test], y[test], sensitive_features=g[test])
            for fit, test in KFold(5, shuffle=True, random_state=0).split(y)
        )
        yield kind.takes, accuracy(pooled)


if __name__ == "__main__":
    warnings.simplefilter("ignore", SmallSampleWarning)
    print(pd.DataFrame(confidence(Path(sys.argv[1]))).round(4).to_string(index=False))
    print(pd.Series(dict(age_bands(Path(sys.argv[1])))).round(4).to_string())
