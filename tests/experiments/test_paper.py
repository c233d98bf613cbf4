from itertools import product
from types import SimpleNamespace

import jupytext
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.metrics import brier_score_loss

from fairens.errors import InputError
from fairens.experiments import forests, scoring, synthetic
from fairens.postprocess.program import solve

# The counts of the predictions that the paper's authors saved for two of its data sets.
CANNABIS = np.array(
    [[[80, 0, 2], [8, 42, 8], [9, 8, 8]], [[834, 13, 70], [35, 231, 89], [166, 84, 198]]]
)
BAR = np.array(
    [[[2436, 79, 140], [411, 23, 62], [392, 38, 110]], [[17169, 8, 7], [895, 0, 7], [618, 6, 5]]]
)


@pytest.mark.parametrize(("name", "theirs"), {"cannabis": CANNABIS, "bar": BAR}.items())
def test_the_authors_counts_give_their_table_2(name, theirs):
    published = scoring.published_results().loc[name]
    repaired = theirs @ solve(theirs, loss="weighted")
    for stage, counts in {"before": theirs, "in sample": repaired}.items():
        assert scoring.summary(counts) == pytest.approx(published.loc[stage].to_dict(), abs=1e-4)


def test_the_stored_bar_forests_hold_the_authors_people_and_nearly_their_predictions():
    by_seed = forests.bar_by_seed()
    assert len({counts.tobytes() for counts in by_seed}) == 10
    assert (by_seed.sum(axis=-1) == BAR.sum(axis=-1)).all()
    assert np.abs(by_seed - BAR).sum(axis=(1, 2, 3)).max() / 2 < 0.005 * BAR.sum()


@pytest.mark.parametrize(
    ("criterion", "expected"),
    {
        "term_by_term": (0.2 + 0.2 + 0.4 + 0.4) / 4,
        "equalized_odds": 0.8 - 0.2,
        "equal_opportunity": (0.2 + 0.4) / 2,
        "demographic_parity": 0.1,
    }.items(),
)
def test_mean_gaps_by_hand_take_the_widest_pair(criterion, expected):
    counts = np.array([[[9, 1], [1, 9]], [[8, 2], [2, 8]], [[7, 3], [5, 5]]])
    assert scoring.mean_gap(counts, criterion) == pytest.approx(expected)
    assert scoring.mean_gap(np.stack([counts] * 2), criterion) == pytest.approx([expected] * 2)


def test_brier_equals_scikit_learns_on_the_rows():
    rule = solve(CANNABIS, loss="weighted")
    group, true, predicted = np.indices(CANNABIS.shape).reshape(3, -1).repeat(CANNABIS.ravel(), 1)
    by_class = [brier_score_loss(true == c, rule[group, predicted, c]) for c in range(3)]
    assert scoring.brier(CANNABIS, rule) == pytest.approx(sum(by_class))


def test_the_matrix_table_names_each_entry():
    table = scoring.matrix_table(CANNABIS, np.array([np.eye(3)] * 2), ["n", "w"], list("abc"))
    entry = table.set_index(["matrix", "group", "row", "column"])["probability"]
    assert entry["Z", "w", "c", "a"] == entry["W", "w", "c", "a"] == pytest.approx(166 / 448)


@pytest.fixture
def page(root):
    """What notebook 05 defines, from the shares of its groups to its populations."""
    cells = jupytext.read(root / "notebooks/05_multiclass_synthetic.py").cells
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    names = {"np": np, "pd": pd, "product": product}
    design = code[code.index("group_shares = ") :]
    exec(design[: design.index("lesson.claim")], names)
    return SimpleNamespace(**names)


def test_there_are_117_different_designs(page):
    designs, populations = page.designs, page.populations
    assert designs["groups"].value_counts().to_dict() == {3: 90, 2: 27}
    assert len({population.tobytes() for population in populations}) == 117
    assert [population.sum() for population in populations] == pytest.approx([1] * 117)


def test_a_population_by_hand(page):
    population = page.population(3, "one_strong_minority", "two_rare", "high_one")
    assert population[2, 1] == pytest.approx(0.1 * 0.8 * np.array([0.25, 0.5, 0.25]))
    assert population[1, 0] == pytest.approx(0.45 * 0.1 * np.array([0.9, 0.05, 0.05]))


def test_draws_are_seeded_and_every_group_has_every_class(page):
    tables = synthetic.draw(page.populations, rows=100, seed=1)
    assert all(table.sum() == 100 and table.sum(axis=2).all() for table in tables)
    assert all(map(np.array_equal, tables, synthetic.draw(page.populations, rows=100, seed=1)))
    assert not all(map(np.array_equal, tables, synthetic.draw(page.populations, rows=100, seed=2)))
    with pytest.raises(InputError, match="00% of 20 rows"):
        synthetic.draw(page.populations, rows=20)


@pytest.mark.parametrize("groups", [2, 3])
def test_the_regression_recovers_planted_effects_under_the_papers_names(page, groups):
    options = pd.MultiIndex.from_product(
        [["weighted", "unweighted"], scoring.PAPER_CRITERIA], names=["loss", "criterion"]
    )
    table = page.designs.query("groups == @groups").merge(options.to_frame(), how="cross")
    published = synthetic.published_coefficients().query("groups == @groups")
    planted = published.query("outcome == 'accuracy'").set_index("term")["estimate"]
    factors = ["loss", "criterion", "group_balance", "class_balance", "pred_bias"]
    table["y"] = planted["intercept"]
    for factor in factors:
        effects = (f"{factor}." + table[factor]).map(planted)
        table["y"] += effects.fillna(0)
        [reference] = table[factor][effects.isna()].unique()  # the level that the paper leaves out
        table[factor] = pd.Categorical(
            table[factor], [reference, *table[factor][effects.notna()].unique()]
        )
    fit = smf.ols("y ~ " + " + ".join(factors), table).fit()
    estimates = synthetic.coefficients(ours=fit).set_index("term")["estimate"]
    assert estimates.to_dict() == pytest.approx(planted.to_dict())
