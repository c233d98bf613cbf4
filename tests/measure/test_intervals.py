"""Intervals, against sandwich estimates on real data and against simulations with known truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from benchmarks.simulate_intervals import SCENARIOS, coverage
from scipy import stats

from fairens import audit

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")


def sandwich(decided, ahead, clusters, weights=1.0):
    """A difference of two rates as a regression's slope, and the width of its robust interval."""
    model = sm.WLS(np.asarray(decided, float), sm.add_constant(np.asarray(ahead, float)), weights)
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(clusters)[0]})
    return fit.params[1], 2 * 1.96 * fit.bse[1]


def assert_agrees(row, slope, width):
    assert row["ensemble"] == pytest.approx(slope)
    assert row["ensemble_high"] - row["ensemble_low"] == pytest.approx(width, rel=0.08)


@pytest.mark.parametrize("name", ["2 runs, far apart", "3 runs, clusters, weights"])
def test_intervals_cover(name):
    least = stats.binom.ppf(0.002, 150, 0.95) / 150
    assert coverage(SCENARIOS[name], 150).min() >= least


def test_noise_in_like_groups_is_not_a_change_in_aod():
    assert coverage(SCENARIOS["no true gap, 5 runs"], 60)["change", "aod"] >= 0.9


def test_chest_x_rays_clustered_by_patient(shared, build):
    scans = pd.read_csv(shared / "data" / "chexnet" / "scores.csv.gz")
    rows = build([[scans["prob_Effusion"]]], scans["Effusion"], scans["sex"])
    summary = audit(rows, threshold=0.15, clusters=scans["patient"]).summary.set_index("metric")
    for metric, part in {"spd": scans, "eod": scans.query("Effusion == 1")}.items():
        row = summary.loc[metric]
        flagged, ahead = part["prob_Effusion"] > 0.15, part["sex"] == row["advantaged"]
        assert_agrees(row, *sandwich(flagged, ahead, part["patient"]))


def test_a_survey_with_weights_and_households(shared, build):
    columns = ["PINCP", "SCHL", "SEX", "PWGTP", "HOUSEHOLD"]
    people = pd.read_parquet(shared / "data" / "acs" / "acs_income_2024.parquet", columns=columns)
    people["rich"] = (people["PINCP"] > 61_700).astype(int)
    rows = build([[people["SCHL"]]], people["rich"], people["SEX"], threshold=20.5)  # a degree
    report = audit(rows, sample_weight=people["PWGTP"], clusters=people["HOUSEHOLD"])
    for metric, part in {"spd": people, "eod": people.query("rich == 1")}.items():
        row = report.summary.set_index("metric").loc[metric]
        flagged, ahead = part["SCHL"] > 20.5, part["SEX"] == row["advantaged"]
        assert_agrees(
            row, *sandwich(flagged, ahead, part["HOUSEHOLD"], part["PWGTP"].to_numpy(float))
        )
