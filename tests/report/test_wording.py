"""The verdict's words fit the class, and give AOD no direction."""

import numpy as np
import pandas as pd
import pytest

import fairens
from fairens.wording import for_paper, verdict


def verdict_on(names, shift, **options):
    """Simulated members that are noisier for the first group. ``shift`` lowers every score."""
    rng, n = np.random.default_rng(0), 6000
    truth, second = rng.integers(2, size=(2, n))
    logits = 2 * truth - 1 - shift + rng.normal(size=(10, n)) * np.where(second, 0.3, 2)
    groups = np.array(names)[second]
    report = fairens.audit(logits, truth, sensitive_features=groups, logits=True, **options)
    return report, *verdict(report, report.tasks[0])


@pytest.mark.parametrize(("favourable", "leads"), [(None, False), (0, False), (1, True)])
def test_only_a_welcome_class_gives_a_lead(favourable, leads):
    _, headline, _ = verdict_on(["noisy", "calm"], 0, favourable=favourable)
    assert ("the lead of “calm” over “noisy”" in headline) == leads
    found = "the true positive rate for “1” is higher in “calm” than in “noisy” (EOD)"
    assert (found in headline) != leads


@pytest.mark.parametrize("shift", [-0.5, 0.5])
def test_aod_is_worded_alike_whichever_group_has_the_higher_rates(shift):
    _, headline, _ = verdict_on(["noisy", "calm"], shift, favourable=1)
    assert "narrowed the difference in errors between “calm” and “noisy” (AOD)" in headline


def test_only_an_interval_that_covers_many_comparisons_is_called_simultaneous():
    _, _, (accuracy, by_group, *gaps) = verdict_on(["a", "b"], 0)
    assert "simultaneous" in by_group and not any("simultaneous" in s for s in [accuracy, *gaps])
    rng = np.random.default_rng(0)
    truth, groups = rng.integers(2, size=900), rng.integers(3, size=900)
    report = fairens.audit(rng.random((3, 900)), truth, sensitive_features=groups)
    assert all("simultaneous 95%" in gap for gap in verdict(report, report.tasks[0])[1][2:])


def test_a_table_for_a_paper_is_narrow_and_keeps_each_estimate_with_its_interval():
    report, *_ = verdict_on(["a", "b"], 0)
    assert max(for_paper(table).shape[1] for table in report.tables().values()) <= 9
    row, cells = report.summary.iloc[2], for_paper(report.summary).iloc[2]
    assert cells["Metric"] == "EOD"
    assert cells["Change"] == f"{row.change:.3f} ({row.low:.3f}, {row.high:.3f})".replace("-", "−")


def test_a_table_for_a_paper_keeps_each_rate_before_and_after():
    table = pd.DataFrame(
        {"group": ["a", "b"], "gap_before": [0.25, 0.5], "gap_after": [0.125, None]}
    )
    cells = for_paper(table)["Gap"]
    assert cells[0] == "0.250 → 0.125" and pd.isna(cells[1])
