"""The adverse-impact table."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep

import fairens

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")
HIRED = {"Black": (200, 60), "White": (400, 200), "Asian": (100, 45), "few": (5, 5)}


def impact(hired=HIRED, **options):
    rows = [(g, int(i < chosen)) for g, (n, chosen) in hired.items() for i in range(n)]
    table = pd.DataFrame(rows, columns=["race", "hired"])
    table["w"] = np.where(table.eval("race == 'Black' and hired == 1"), 3, 1)
    report = fairens.audit(table, sensitive_features="race", members=["hired"], **options)
    return report.adverse_impact.set_index("group")


def test_the_reference_is_the_large_group_that_is_selected_most():
    table = impact().loc[list(HIRED)]
    assert table[["people", "selected"]].to_numpy().tolist() == [list(v) for v in HIRED.values()]
    assert table["ratio"].tolist() == pytest.approx([0.6, 1, 0.9, 2])
    assert table["below_ratio"].tolist() == [True, False, False, False]
    assert set(table["reference"]) == {"White"} and table["too_small"].sum() == 1


def test_a_group_of_two_percent_can_be_the_reference_however_few_its_rows():
    table = impact({"White": (25, 15), "Black": (100, 30), "Hispanic": (80, 24)})
    assert table.loc[["Black", "Hispanic"], "ratio"].tolist() == pytest.approx([0.5, 0.5])
    table = impact({"rare": (40, 40), "a": (2000, 1000), "b": (2000, 900)})
    assert set(table["reference"]) == {"a"} and not table["below_ratio"].any()


@pytest.mark.parametrize(("name", "hired"), [("Unknown", 90), ("f & not stated", 5)])
def test_the_unknown_are_counted_apart(name, hired):
    table = impact({name: (100, hired), "NA": (100, 50), "b": (100, 45)})
    assert set(table["reference"]) == {"NA"} and not table["below_ratio"].any()
    assert table.index[table["unknown"]].tolist() == [name] and np.isnan(table["ratio"][name])
    assert table.loc[name, ["people", "selected"]].tolist() == [100, hired]


def test_the_interval_is_an_ordinary_one():
    found = impact(resamples=4000).loc["Black", ["low", "high"]].tolist()
    peer = confint_proportions_2indep(60, 200, 200, 400, compare="ratio", method="log")
    assert found == pytest.approx(peer, rel=0.02)


def test_a_named_reference_is_found_however_it_is_spelt():
    table = impact(reference={"Race": "asian"})
    assert table.loc[["Black", "Asian", "White"], "ratio"].tolist() == pytest.approx(
        [2 / 3, 1, 10 / 9]
    )


@pytest.mark.parametrize(
    ("reference", "message"),
    [({"race": "Whit"}, "'White'"), ({"sex": "f"}, "'race'"), ("White", "maps an attribute")],
)
def test_a_bad_reference_is_refused(reference, message):
    with pytest.raises(fairens.InputError, match=message):
        impact(reference=reference)


def test_selection_is_of_the_favourable_class_and_counts_rows_under_weights():
    assert impact(favourable=0).loc["White", ["selected", "ratio"]].tolist() == pytest.approx(
        [200, 0.5 / 0.7]
    )
    weighted = impact(sample_weight="w").loc["Black", ["people", "selected", "rate"]]
    assert weighted.tolist() == pytest.approx([200, 60, 180 / 320])


def test_four_fifths_exactly_passes_and_nobody_selected_has_an_interval():
    table = impact({"a": (100, 35), "b": (100, 28), "c": (100, 0)})
    assert table["below_ratio"].tolist() == [False, False, True]
    assert table.loc["c", "low"] == 0 and 0.05 < table.loc["c", "high"] < 0.2
