"""The verdict's words fit the class, and give AOD no direction."""

import numpy as np
import pytest

import fairens
from fairens.command.report import layout
from fairens.wording import verdict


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
    assert ("“calm” is predicted “1” more often than “noisy”" in headline) != leads


@pytest.mark.parametrize("shift", [-0.5, 0.5])
def test_aod_is_worded_alike_whichever_group_has_the_higher_rates(shift):
    _, headline, _ = verdict_on(["noisy", "calm"], shift, favourable=1)
    assert "narrowed the difference in errors between “calm” and “noisy” (AOD)" in headline


def test_the_key_sentence_is_not_misled_by_a_group_named_like_a_gap():
    report, _, details = verdict_on(["EOD", "AOD"], 0)
    key = layout.key_sentence(report, report.tasks[0], details)
    assert key in details[2:] and key.startswith("The gap")
