"""Labels shrunk towards the calibrated scores."""

import numpy as np
import pytest

from fairens import InputError, LabelPostProcessor, ScorePostProcessor, frontier, load_rule
from fairens.postprocess.criteria import gap

WISHES = dict(min_ratio=0.7, budget=0.7, min_recall=0.6, costs={"fn": 2}, chance=False)


def test_it_fits_less_of_a_small_groups_label_noise(draw):
    scores, _, g = draw(8000, classes=3)  # these scores are true probabilities
    rows = (g == "a") | (np.arange(8000) < 300)
    scores, g, rng, found = scores[rows], g[rows], np.random.default_rng(0), [[], []]
    for _, shrink in np.ndindex(8, 2):
        y = (np.log(scores) + rng.gumbel(size=scores.shape)).argmax(axis=1)
        rule = ScorePostProcessor(tolerance=0.02, shrink=bool(shrink))
        rule.fit(scores, y, sensitive_features=g)
        found[shrink].append(rule.predict_proba(scores, sensitive_features=g)[g == "b"])
    plain, shrunk = np.var(found, axis=1).sum(axis=(1, 2))  # how far fresh labels move the rule
    assert shrunk < 0.7 * plain


def test_the_shrunk_counts_lie_between_the_labels_and_the_scores(draw):
    scores, y, g = draw(4000)  # these scores are true probabilities
    rule = ScorePostProcessor("equalized_odds", 0.05, shrink=True)
    fitted = rule.fit(scores, y, sensitive_features=g).rule_
    assert np.allclose(fitted.basis.sum(axis=1), fitted.tally.counts.sum(axis=1))
    cell = fitted.grid.cells[0].locate(scores[g == "a"])
    expected = np.bincount(cell, scores[g == "a"], fitted.grid.width)
    errors = [
        np.abs(counts[0, 1] - expected).sum() for counts in (fitted.basis, fitted.tally.counts)
    ]
    assert errors[0] < errors[1] / 2
    told = rule.explain(scores, y, sensitive_features=g)
    assert np.allclose(told.summary, rule.explain().summary)  # which describes the true labels


@pytest.mark.parametrize(
    ("classes", "make", "options"),
    [
        (2, ScorePostProcessor, WISHES),
        (2, ScorePostProcessor, dict(blind=True, no_harm=True, tolerance=0.2, threshold=0.4)),
        (3, ScorePostProcessor, dict(blind=True)),
        (3, LabelPostProcessor, dict(loss="balanced")),
    ],
)
def test_it_combines_with_other_options_and_says_that_it_estimates(
    draw, tmp_path, classes, make, options
):
    scores, y, g = draw(1500, classes)
    x, rng = scores if make.takes == "scores" else scores.argmax(axis=1), np.random.default_rng(0)
    given = dict(sensitive_features=g, sample_weight=rng.gamma(2, size=1500))
    if "blind" in options:
        given["proxy"] = (g == "a") + rng.normal(0, 0.3, 1500)
    rule = make("equalized_odds", shrink=True, **{"tolerance": 0.05} | options).fit(x, y, **given)
    rule.save(tmp_path / "rule.json")
    loaded = load_rule(tmp_path / "rule.json")
    assert loaded.shrink and "is estimated" in loaded.explain().words[0]
    assert loaded.explain().cells.equals(rule.explain().cells)
    assert rule.explain().without_chance.loc["the rule", "keeps_promise"]
    if "min_ratio" not in options:
        assert gap(rule.rule_.basis @ rule.rule_.table, "equalized_odds") < rule.tolerance + 1e-6
    backwards = {name: values[::-1] for name, values in given.items()}
    table = rule.rule_.table
    assert np.allclose(rule.fit(x[::-1], y[::-1], **backwards).rule_.table, table)


def test_the_frontier_shrinks_and_confidence_is_refused(draw):
    scores, y, g = draw()
    curves = [
        frontier(ScorePostProcessor(shrink=shrink), scores, y, sensitive_features=g, tolerances=[0])
        for shrink in (False, True)
    ]
    assert curves[0]["gap"][0] < 1e-6 < curves[1]["gap"][0] < 0.1
    with pytest.raises(InputError, match="shrink=True trusts the model"):
        ScorePostProcessor(tolerance=0.1, shrink=True, confidence=0.9).fit(
            scores, y, sensitive_features=g
        )
