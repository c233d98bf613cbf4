"""What a post-processor does unasked: its draws, its favourable class, and what it refuses."""

import json
import multiprocessing
import pickle
import signal
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fairens
from fairens import InputError, LabelPostProcessor, Note, ScorePostProcessor, load_rule
from fairens.postprocess import confidence, criteria, deterministic, program, sample

STORED = Path(__file__).parents[1] / "stored"
ASKED = dict(predictions=[0] * 200, sensitive_features=["b"] * 200)


def lottery(copies=1, **options):
    """A rule that turns a 0 of group b into a 1 a third of the time."""
    y, rule = [1, 1, 0, 1, 0] * copies, LabelPostProcessor("demographic_parity", 0, **options)
    return rule.set_params(as_is=True).fit(y, y, sensitive_features=list("aaabb") * copies)


@pytest.mark.filterwarnings("ignore:A rule that was given a seed")
@pytest.mark.parametrize("seed", [None, 0, 7])
def test_draws_without_keys_repeat_only_if_a_seed_was_given(tmp_path, seed):
    rule = lottery(random_state=seed)
    rule.save(path := tmp_path / "rule.json")
    content, keyed = pickle.dumps(rule), rule.predict(**ASKED, keys=range(200))
    for load in (lambda: load_rule(path), lambda: pickle.loads(content)):
        assert load().random_state == seed
        assert np.array_equal(load().predict(**ASKED), load().predict(**ASKED)) == (
            seed is not None
        )
        assert np.array_equal(load().predict(**ASKED, keys=range(200)), keyed)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_has_draws_of_its_own():
    rule, context = lottery(), multiprocessing.get_context("fork")
    rule.predict(**ASKED)
    queue = context.Queue()
    worker = context.Process(target=lambda: queue.put(rule.predict(**ASKED)), daemon=True)
    worker.start()
    assert not np.array_equal(queue.get(timeout=60), rule.predict(**ASKED))


@pytest.mark.parametrize("release", ["release1", "release3"])
def test_a_stored_seed_of_0_serves_keys_alone(release):
    path, pickled = STORED / release / "labels.json", STORED / release / "labels.pickle"
    assert json.loads(path.read_text("utf-8"))["seed"] == 0
    for load in (lambda: load_rule(path), lambda: pickle.loads(pickled.read_bytes())):
        rule = load()
        said, groups = np.tile(rule.classes_, 1000), np.resize(np.repeat(rule.groups_, 2), 2000)
        rows = dict(predictions=said, sensitive_features=groups)
        assert not np.array_equal(rule.predict(**rows), load().predict(**rows))
        seeded = load().set_params(random_state=0)
        assert np.array_equal(*(r.predict(**rows, keys=range(2000)) for r in (rule, seeded)))


def test_rules_from_other_rows_have_unrelated_lotteries_and_a_refit_has_the_same():
    rows = dict(predictions=[0] * 5000, sensitive_features=["b"] * 5000, keys=range(5000))
    one, again, other = (lottery(copies).predict(**rows) for copies in (1, 1, 2))
    assert np.array_equal(one, again) and abs(np.corrcoef(one, other)[0, 1]) < 0.05


def test_the_four_fifths_rule_is_about_the_favourable_class(draw, tmp_path):
    scores, y, g = draw(3000)
    rule = ScorePostProcessor("demographic_parity", min_ratio=0.8, no_harm=True, favourable=0)
    rule.fit(scores, y, sensitive_features=g).save(tmp_path / "rule.json")
    rule = load_rule(tmp_path / "rule.json")
    cleared = pd.Series(rule.predict_proba(scores, sensitive_features=g)[:, 0])
    rates = cleared.groupby(g).mean()
    assert rates.min() / rates.max() == pytest.approx(0.8)
    assert (cleared - (scores <= 0.5))[y == 0].groupby(g[y == 0]).mean().min() > -1e-6
    told = rule.explain(scores, y, sensitive_features=g)
    assert told.summary["ratio_after"] == pytest.approx(0.8)
    assert "the share of cases that get 0" in told.words[0]
    assert "truly 0 cases that get 0" in told.words[0]


GOALS = [
    dict(criterion="demographic_parity", min_ratio=0.8),
    dict(criterion="demographic_parity", min_ratio=0.9, no_harm=True),
    dict(criterion="equalized_odds", min_ratio=0.8),
    dict(criterion="equalized_odds", tolerance=0.03),
    dict(criterion="demographic_parity", min_ratio=0.8, chance=False),
    dict(criterion="demographic_parity", min_ratio=0.8, confidence=0.9),
]


@pytest.mark.filterwarnings("ignore::fairens.Note")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("seed", range(len(GOALS)))
def test_renaming_the_classes_with_favourable_changes_no_verdict_and_no_decision(
    draw, seed, classes
):
    rng, goal = np.random.default_rng(seed), GOALS[seed]
    (scores, y, g), (new, new_y, new_g) = (draw(1500, classes, seed=s) for s in (seed, 99))
    # Of two classes, the second coding makes the other one positive, and turns the scores round.
    codings = [np.arange(classes), np.roll(np.arange(classes), 1), np.array([*"zax"])[:classes]]
    favourable, outcomes = rng.integers(classes), []
    for names in codings:
        is_text = names.dtype.kind == "U"
        by_labels = classes > 2 or "confidence" in goal  # whose cells no rounding can move

        def output(scores, names=names, by_labels=by_labels, is_text=is_text):
            if by_labels:
                return names[scores.argmax(axis=1) if classes > 2 else (scores > 0.5) * 1]
            return scores if is_text or names[1] else 1 - scores

        kind = LabelPostProcessor if by_labels else ScorePostProcessor
        positive = names[1] if is_text and classes == 2 else None
        rule = kind(**goal, favourable=names[favourable], pos_label=positive, as_is=True)
        try:
            rule.fit(output(scores), names[y], sensitive_features=g)
        except InputError:
            outcomes.append("conflict")
            continue
        decided = rule.predict(output(new), sensitive_features=new_g, keys=range(1500))
        checked = fairens.check(rule, output(new), names[new_y], sensitive_features=new_g)
        outcomes.append(((decided[:, None] == names).argmax(axis=1).tolist(), checked.passed))
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert outcomes[0] != "conflict" or classes > 2


@pytest.fixture(scope="module")
def rare():
    rng = np.random.default_rng(0)
    g = rng.integers(2, size=20_000)
    scores = 1 / (1 + np.exp(4.2 - rng.normal(size=20_000) - 0.4 * g))
    return scores, (rng.random(20_000) < scores) * 1, g


def test_one_answer_for_everybody_is_refused_unless_it_is_meant(rare):
    scores, y, g = rare
    with pytest.raises(InputError, match=r"flags (almost )?nobody.*as_is=True"):
        ScorePostProcessor().fit(scores, y, sensitive_features=g)
    with pytest.warns(Note, match="nobody"):
        ScorePostProcessor(as_is=True).fit(scores, y, sensitive_features=g)


def test_a_threshold_implies_its_costs_so_recall_survives(rare):
    scores, y, g = rare
    rule = ScorePostProcessor(threshold=0.03).fit(scores, y, sensitive_features=g)
    recall = rule.predict_proba(scores, sensitive_features=g)[y == 1, 1].mean()
    assert recall > 0.75 * (scores[y == 1] > 0.03).mean()


def test_a_lottery_that_ignores_the_model_is_refused():
    y, g = np.tile([0, 1], 200), np.repeat(["a", "b"], 200)
    said = np.where(g == "a", y, np.tile([0, 0, 1, 1], 100))  # which is a coin's toss in group b
    rule = LabelPostProcessor("equalized_odds", 0, min_recall=0.5)
    with pytest.raises(InputError, match=r"ignores the model|everybody"):
        rule.fit(said, y, sensitive_features=g)


def test_a_rule_that_pays_to_close_noise_says_so():
    rng = np.random.default_rng(0)
    g, y = rng.choice(3, 1500, p=[0.8, 0.17, 0.03]), rng.integers(4, size=1500)
    said = np.where(rng.random(1500) < 0.7, y, rng.integers(4, size=1500))  # alike in all groups
    with pytest.warns(Note, match="too few to show"):
        LabelPostProcessor().fit(said, y, sensitive_features=g)


def test_predictive_parity_is_explained():
    with pytest.raises(InputError, match=r"not offered.*table named precision"):
        ScorePostProcessor("predictive_parity").fit([0.2, 0.8], [0, 1], sensitive_features=[0, 1])


@pytest.mark.parametrize("extra", [{}, {"min_recall": 0.5}, {"bound": "distribution_free"}])
def test_thresholds_under_confidence_are_the_best_that_keep_their_margins(draw, extra):
    scores, y, g = draw(4000)
    asked = ScorePostProcessor("equalized_odds", 0.2, confidence=0.9, chance=False, **extra)
    fitted = fairens.api.estimators.sample_for(asked, np.ceil(scores * 12) / 12, y, g)
    goal, (grid, tally) = fitted.goal, fitted._divide(fitted.goal)
    gain, limits, gains = criteria.gains(tally.counts, goal), criteria.limits(goal, 2), []
    for thresholds in np.ndindex(*np.add(grid.lengths, 1)):
        rule = np.eye(2)[(np.arange(grid.width) >= np.array(thresholds)[:, None]) * 1]
        flat = rule.reshape(-1, 2)
        rates = [program.averages_of(each, flat, tally.counts, grid.unadjusted) for each in limits]
        margins = [confidence.margin(each, rule, tally, goal, grid) for each in limits]
        if min(s.min() for s in deterministic._surpluses(goal, limits, rates, margins)) >= 0:
            gains.append((gain * rule).sum())
    assert (gain * deterministic.best(gain, tally, goal, grid)).sum() == pytest.approx(max(gains))


def test_shrinking_a_very_rare_class_keeps_it_and_needs_few_cells():
    rng = np.random.default_rng(0)
    scores, g, y = rng.beta(1, 200, 60_000), rng.integers(2, size=60_000), np.zeros(60_000, int)
    y[rng.choice(60_000, 8, replace=False, p=scores**3 / (scores**3).sum())] = 1
    rule = ScorePostProcessor("equal_opportunity", min_recall=0.8, shrink=True)
    fitted = rule.fit(scores, y, sensitive_features=g).rule_
    assert fitted.shrunk[:, 1].sum() == pytest.approx(8, rel=0.25)
    assert max(fitted.grid.lengths) < 2 * sample.MOST_CORNERS


@pytest.mark.parametrize("extra", [{}, {"budget": 0.45, "min_recall": 0.5}])
def test_many_groups_in_bands_get_thresholds_nearly_as_good_as_a_lottery(draw, extra):
    scores, y, g = draw(6000, groups=6)
    proxy = np.unique(g, return_inverse=True)[1] + np.random.default_rng(0).normal(0, 0.3, 6000)
    rule = ScorePostProcessor("demographic_parity", 0.1, blind=True, **extra)
    drawn, plain = (
        rule.set_params(chance=chance).fit(scores, y, sensitive_features=g, proxy=proxy).rule_
        for chance in (True, False)
    )
    rates = pd.Series(rule.predict(scores, proxy=proxy)).groupby(g).mean()
    assert np.ptp(rates) <= 0.1 + 1e-9 and plain.summary()["randomised"] == 0
    assert plain.summary()["accuracy_after"] > drawn.summary()["accuracy_after"] - 0.02


def test_a_search_that_runs_out_of_time_says_so_once(draw, monkeypatch):
    monkeypatch.setattr(deterministic, "SECONDS", 0)
    scores, y, g = draw(500, classes=3)
    with pytest.warns(Note) as heard:
        rule = LabelPostProcessor("demographic_parity", 0.5, chance=False, as_is=True)
        rule.fit(scores.argmax(axis=1), y, sensitive_features=g)
    assert sum("stopped at its limit" in str(each.message) for each in heard) == 1


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_is_heard_while_a_solver_runs():
    has_ended, release = threading.Event(), threading.Event()

    def solver():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        release.wait(60)
        has_ended.set()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            program._interruptibly(solver)
        assert not has_ended.is_set()
    finally:
        release.set()
        signal.signal(signal.SIGINT, before)
