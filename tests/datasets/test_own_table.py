"""A user's table of features, a label and protected attributes."""

import numpy as np
import pandas as pd
import pytest
from miniatures import said

from fairens import InputError
from fairens.datasets import own_table

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "debt": RANDOM.normal(50, 10, 240).round(2),
        "job": RANDOM.choice(["clerk", "nurse", "pilot"], 240),
        "sex": RANDOM.choice(["f", "m"], 240),
        "age": RANDOM.integers(18, 80, 240),
        "repaid": RANDOM.choice(["yes", "no"], 240),
    }
)


@pytest.fixture
def load(tmp_path):
    def run(rows=ROWS, saving=None, **options):
        rows.to_csv(tmp_path / "loans.csv", **{"index": False, **(saving or {})})
        options = {"target": "repaid", "attributes": ["sex"], **options}
        return own_table.load(tmp_path / "loans.csv", **options)

    return run


def test_numbers_are_standardised_on_the_training_rows_and_texts_are_one_hot(load, recwarn):
    dataset = load(ROWS.assign(debt=ROWS["debt"].mask(ROWS.index % 7 == 0)), ignore=["age", "sex"])
    debt = ROWS["debt"].mask(ROWS.index % 7 == 0)
    seen = debt[dataset.table["split"] == "train"]
    expected = ((debt - seen.mean()) / seen.std()).fillna(0)
    np.testing.assert_allclose(dataset.inputs[:, 0], expected, atol=1e-6)
    assert dataset.inputs[:, 1].tolist() == debt.isna().tolist()
    jobs = {tuple(ROWS["job"] == job) for job in ("clerk", "nurse", "pilot")}
    assert set(map(tuple, dataset.inputs[:, 2:].T)) == jobs
    assert dataset.table["repaid"].tolist() == ROWS["repaid"].tolist()
    assert dataset.table["repaid"].cat.categories[1] == "yes"
    sizes = {"train": 120, "test": 60, "validation": 30, "fairness": 30}
    assert dataset.table["split"].value_counts().to_dict() == sizes
    assert not said(recwarn)


@pytest.mark.parametrize(
    "saving", [{"sep": ";", "decimal": ","}, {"encoding": "utf-16", "sep": "\t"}, {"index": True}]
)
def test_however_it_was_saved_a_table_gives_the_same_inputs(load, saving, recwarn):
    assert load(saving=saving).fingerprint == load().fingerprint


@pytest.mark.parametrize(
    "column",
    [
        {"CustomerID": RANDOM.permutation(10**6)[:240]},
        {"row": range(7, 247)},
        {"email": [f"person{n}@example.org" for n in range(240)]},
    ],
)
def test_ids_are_left_out_with_a_note_unless_they_are_asked_for(load, column, recwarn):
    assert load(ROWS.assign(**column)).fingerprint == load().fingerprint
    assert f"Not learning from {next(iter(column))!r}" in said(recwarn)
    assert load(ROWS.assign(**column), features=[*column]).inputs.any()


@pytest.mark.parametrize(
    "leak", [ROWS["repaid"].str[0], ROWS["debt"] + 1000 * (ROWS["repaid"] == "yes")]
)
def test_a_column_that_gives_the_target_away_is_named(load, leak, recwarn):
    load(ROWS.assign(later=leak))
    assert "'later' gives 'repaid' away" in said(recwarn)


def test_dates_are_not_taken_for_categories_in_silence(load, recwarn):
    days = pd.date_range("2024-01-01", periods=80).astype(str).repeat(3)
    load(ROWS.assign(applied=days))
    assert "'applied' is read as 80 categories" in said(recwarn)


@pytest.mark.parametrize("form", ["${:,.0f}", "{:.2f} €", "(£{:,.2f})", "{:.1f} kg"])
def test_amounts_with_a_unit_are_refused_and_not_left_out_as_ids(load, form):
    with pytest.raises(InputError, match=r"'pay' needs numbers.* without units"):
        load(ROWS.assign(pay=(1000 * ROWS["debt"]).map(form.format)))


def test_a_few_amounts_with_a_unit_are_categories(load):
    term = np.where(ROWS["age"] > 40, "36 months", "60 months")
    assert load(ROWS.assign(term=term)).inputs.shape[1] == load().inputs.shape[1] + 2


def test_a_numeric_attribute_is_cut_into_bands(load):
    table = load(attributes=["age"], cuts="age=30,50").table
    assert (table["age"] == "30 to under 50").tolist() == ROWS["age"].between(30, 49).tolist()


def test_codes_for_no_value_are_noted_and_then_honoured(load, recwarn):
    rows = ROWS.assign(sex=ROWS["sex"].mask(ROWS.index < 5, "?"))
    assert load(rows).table["sex"].nunique() == 3
    assert "'sex' has '?' in rows 2, 3" in said(recwarn)
    table = load(rows, missing=["sex=?"], drop_missing=True).table
    assert table["sex"].tolist() == ROWS["sex"][5:].tolist()
    assert "Left out 5 of 240 rows" in said(recwarn)


def test_a_persons_rows_stay_in_one_split_and_are_not_learnt_from(load):
    dataset = load(ROWS.assign(home=ROWS.index // 3), person="home")
    assert dataset.table["split"].groupby(ROWS.index // 3).nunique().max() == 1
    assert dataset.inputs.shape == load().inputs.shape
    assert dataset.people.nunique() == 80


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {"target": "repayed"}, "Did you mean 'repaid'"),
        (ROWS, {"target": "debt"}, "limit is 20 classes"),
        (ROWS, {"attributes": ["age"]}, "cut points, as in cuts='age="),
        (ROWS, {"attributes": ["Repaid"]}, "must all differ"),
        (ROWS, {"cuts": "age=30"}, "no attribute 'age'"),
        (ROWS, {"target": "sex", "attributes": ["job"]}, "Say so with pos_label"),
        (ROWS, {"features": ["repaid"]}, "no column left"),
        (ROWS[:20], {}, "20 usable rows"),
        (ROWS.assign(sex="f"), {}, "'sex' needs two values"),
        (ROWS.assign(sex=ROWS["sex"].mask(ROWS.index == 3)), {}, "'sex' in row 5. drop_missing"),
        (ROWS.assign(age=[*ROWS["age"][:-1], "old"]), {}, "'old' in row 241"),
        (ROWS.assign(debt=[np.inf, *ROWS["debt"][1:]]), {}, "row 2: column 'debt' needs a finite"),
    ],
)
def test_mistakes_are_named(load, rows, options, message):
    with pytest.raises(InputError, match=message):
        load(rows, **options)
