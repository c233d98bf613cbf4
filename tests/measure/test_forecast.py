"""The forecast, on members that follow its model, and against SciPy's bivariate normal."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from fairens import audit
from fairens.measure.forecast import disagreement, forecast_rate, shared_part

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")


@pytest.mark.parametrize(("rate", "rho"), [(0.5, 0.2), (0.1, 0.9), (0.84, 0.6)])
def test_rho_is_recovered_from_the_disagreement(rate, rho):
    both = stats.multivariate_normal([0, 0], [[1, rho], [rho, 1]]).cdf([stats.norm.ppf(rate)] * 2)
    assert shared_part(rate, 2 * (rate - both)) == pytest.approx(rho, abs=1e-3)


def test_cases_worked_by_hand():
    np.testing.assert_allclose(disagreement(np.array([[1, 1], [1, 0], [1, 0]])), [0, 2 / 3])
    assert forecast_rate(stats.norm.cdf(1), 0, 4) == pytest.approx(stats.norm.cdf(2))
    steady = np.array([0, 0.3, 1])
    np.testing.assert_allclose(forecast_rate(steady, shared_part(steady, 0), 10), steady)


@pytest.mark.parametrize("combine", ["logit", "vote"])
def test_three_members_foretell_thirty(simulate, combine):
    many = simulate(n=30_000, members=30, combine=combine)
    report = audit(replace(many, probabilities=many.probabilities[:, :3]), resamples=20)
    forecast = report.forecast.query("size == 30")
    observed = audit(many, resamples=20).rates.query("rate != 'accuracy'")["ensemble"]
    assert forecast["change"].abs().max() > 0.04
    np.testing.assert_allclose(forecast["forecast"][:6], observed, atol=0.02)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_check_uses_members_that_the_forecast_did_not_see(simulate, classes):
    rows = simulate(n=20_000, members=8, classes=classes, combine="logit")
    check = audit(rows, resamples=20).forecast_check
    later = audit(replace(rows, probabilities=rows.probabilities[:, 4:]), resamples=20)
    observed = later.rates.query("rate != 'accuracy'")["change"]
    np.testing.assert_allclose(check["observed"][: len(observed)], observed, atol=1e-12)
    assert check["forecast"].corr(check["observed"]) > 0.9
    if classes > 2:  # a group's rows still all get some decision
        moved = check.query("metric == 'pr'").groupby("group")["forecast"].sum()
        np.testing.assert_allclose(moved, 0, atol=1e-12)
    rows.probabilities[:, 4:] = rows.probabilities[:, [0]]
    unmoved = audit(rows, resamples=20).forecast_check["forecast"]
    np.testing.assert_array_equal(unmoved[: len(observed)], check["forecast"][: len(observed)])
