"""The search for slices, against pandas, exact binomial intervals, and planted faults."""

import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.regression.linear_model import WLS
from statsmodels.stats.proportion import proportion_confint

import fairens
from fairens.command.cli import main
from fairens.measure import slices as search
from fairens.wording import for_paper

pytestmark = pytest.mark.filterwarnings("ignore::fairens.Note")

SIZES = {"sex": 2, "age": 3, "race": 4, "state": 6}
PLANTED = "sex=sex1 & age=age0 & race=race2"


def people(n, seed=0, sizes=SIZES, shared=0.0, own=0.0):
    """Three members' scores. In the planted slice, they have more noise: shared, or their own."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {k: rng.choice([f"{k}{i}" for i in range(m)], n) for k, m in sizes.items()}
    )
    planted = (table.filter(["sex", "age", "race"]).sum(axis=1) == "sex1age0race2").to_numpy()
    table["y"] = rng.integers(2, size=n)
    signal = 2 * table["y"] - 1 + (0.6 + shared * planted) * rng.normal(size=n)
    for member in range(3):
        noise = (1.5 + own * planted) * rng.normal(size=n)
        table[f"m{member}"] = 1 / (1 + np.exp(-signal - noise))
    return table


def slices(table, attributes=tuple(SIZES), **options):
    options = {"sensitive_features": list(attributes), "members": "m?", "as_is": True, **options}
    return fairens.audit(table, "y", **options).slices


@settings(max_examples=8)
@given(st.integers(0, 999), st.booleans())
def test_the_slices_and_their_rates_are_those_of_a_pandas_loop(seed, weighted):
    table = people(700, seed, {"sex": 2, "age": 3, "race": 2, "state": 2})
    table["w"] = np.random.default_rng(seed).integers(1, 5, len(table)) if weighted else 1
    scores, y = table.filter(regex=r"m\d"), table["y"] == 1
    decided = scores.mean(axis=1) > 0.5
    gain = (decided == y) - (scores > 0.5).eq(y, axis=0).mean(axis=1)
    rates = {"accuracy": decided == y, "tpr": decided[y], "fpr": decided[~y], "gain": gain}
    expected = {}
    for names in (list(c) for size in (1, 2, 3) for c in combinations(SIZES, size)):
        for values, rows in table.groupby(names).indices.items():
            name = " & ".join(map("{}={}".format, names, np.atleast_1d(values)))
            for rate, of_row in rates.items():
                inside = of_row.index.isin(rows)
                if min(inside.sum(), (~inside).sum()) >= 30:
                    parts = of_row[inside], of_row[~inside]
                    means = [np.average(p, weights=table["w"][p.index]) for p in parts]
                    expected[name, rate] = (inside.sum(), *means)
    ours = slices(table, sample_weight="w").set_index(["slice", "rate"])
    assert set(ours.index) == set(expected)
    assert np.allclose(ours.loc[list(expected), ["rows", "value", "rest"]], list(expected.values()))
    assert ((ours["value"] - ours["rest"]).between(ours["low"], ours["high"])).all()


@pytest.mark.parametrize("right", [(70, 180), (100, 150), (0, 200)])
def test_right_or_wrong_rows_get_newcombes_interval_from_exact_binomial_ones(right):
    sizes, group = np.array([100, 200]), np.repeat(["a", "b"], [100, 200])
    y = np.arange(300) % 2
    is_right = np.concatenate([np.arange(n) < k for n, k in zip(sizes, right, strict=True)])
    votes = np.where(is_right, y, 1 - y)
    table = fairens.audit(votes, y, sensitive_features=group, as_is=True).slices
    low, high = proportion_confint(np.array(right), sizes, 0.05 / len(table), "beta")
    a, b = right / sizes
    expected = (
        a - b + np.array([-np.hypot(a - low[0], high[1] - b), np.hypot(high[0] - a, b - low[1])])
    )
    ours = table.query("slice == 'group=a' and rate == 'accuracy'")
    assert ours[["low", "high"]].iloc[0].tolist() == pytest.approx(expected, abs=1e-6)
    assert set(table["rate"]) == {"accuracy", "tpr", "fpr"}  # one model gains nothing


def test_a_planted_slice_of_three_attributes_comes_first():
    table = slices(people(20_000, shared=3))
    assert table["slice"][0] == PLANTED
    assert table.query("rate == 'accuracy'").iloc[0][["slice", "significant"]].tolist() == [
        PLANTED,
        True,
    ]
    assert table.query("rate == 'fpr'").iloc[0]["low"] > 0


def test_it_finds_the_slice_that_gains_least():
    worst = slices(people(40_000, own=-1.5)).query("rate == 'gain'").iloc[0]
    assert (worst["slice"], worst["significant"]) == (PLANTED, True)
    assert worst["value"] == pytest.approx(0)


def test_with_nothing_planted_it_seldom_reports_a_slice():
    assert sum(slices(people(2_000, seed))["significant"].any() for seed in range(40)) <= 2


def test_copies_of_a_row_in_one_cluster_add_no_evidence():
    table = people(3_000, shared=3).reset_index(names="id")
    copies = table.loc[table.index.repeat(6)].reset_index(drop=True)
    once, clustered, naive = (
        each.set_index(["slice", "rate"]).loc[PLANTED, "accuracy"]
        for each in (
            slices(table, ["sex", "age", "race"]),
            slices(copies, ["sex", "age", "race"], clusters="id"),
            slices(copies, ["sex", "age", "race"]),
        )
    )
    assert clustered["high"] == pytest.approx(once["high"], abs=0.002)
    assert naive["high"] - naive["low"] < (once["high"] - once["low"]) / 2


def test_the_variances_are_those_of_statsmodels_for_clusters_that_lie_across_slices(monkeypatch):
    table = people(3_000).assign(w=np.resize([1, 2, 5], 3_000))
    table["id"] = np.where(table.index < 1_500, table.index // 4, table.index)
    monkeypatch.setattr(search, "_reach", lambda mean, _: [np.sqrt(mean.variance)] * 2)
    ours = slices(table, sample_weight="w", clusters="id").set_index(["slice", "rate"])
    right = (table.filter(regex=r"m\d").mean(axis=1) > 0.5) == table["y"]
    for name in ours.index.unique("slice")[:12]:
        inside = table.eval(re.sub(r"=(\w+)", r" == '\1'", name))
        model = WLS(right * 1.0, np.c_[inside, ~inside] * 1.0, table["w"])
        robust = {"groups": table["id"], "use_correction": False}
        (a, both), (_, b) = model.fit(cov_type="cluster", cov_kwds=robust).cov_params().to_numpy()
        row = ours.loc[name, "accuracy"]
        assert (row["high"] - row["low"]) / 2 == pytest.approx(np.sqrt(a + b - 2 * min(both, 0)))


def test_pairs_that_pull_in_opposite_directions_widen_the_interval():
    """Each cluster is right on one side or on the other, which doubles the variance."""
    first = np.random.default_rng(0).random(2000) < 0.5
    y, right = np.tile(np.arange(2000) % 2, 2), np.r_[first, ~first]
    given = {"sensitive_features": np.repeat(["a", "b"], 2000), "as_is": True}
    widths = []
    for clusters in (None, np.tile(np.arange(2000), 2)):
        table = fairens.audit(np.where(right, y, 1 - y), y, clusters=clusters, **given).slices
        widths.append(table.query("rate == 'accuracy'").eval("high - low").iloc[0])
    assert widths[1] / widths[0] == pytest.approx(2**0.5, rel=0.01)


def test_uneven_weights_widen_the_interval_and_their_unit_does_not_matter():
    table = people(4_000).assign(w=np.resize([1, 9], 4_000))
    plain, weighted, scaled = (
        slices(table, sample_weight=w).set_index(["slice", "rate"]).eval("high - low").sort_index()
        for w in (None, table["w"], 1e6 * table["w"])
    )
    assert np.allclose(weighted, scaled)
    kish = np.sqrt(2 * (1 + 81) / 100)
    assert (weighted / plain)["sex=sex0", "accuracy"] == pytest.approx(kish, rel=0.05)


def test_the_same_rows_are_listed_once_under_their_shortest_name():
    table = people(3_000)
    table["region"] = np.where(table["state"] < "state3", "north", "south")
    names = slices(table, ["state", "region", "sex"], intersect=True)["slice"]
    assert not (names.str.contains("state=") & names.str.contains("region=")).any()
    assert names.nunique() == (6 + 2) * 3 + 2


def test_an_intersection_names_its_parts_and_a_paper_gets_the_interval_of_the_difference():
    table = slices(people(8_000, shared=3), ["sex+age", "race"])
    assert table["slice"][0] == PLANTED
    value, rest, low, high = table.loc[0, ["value", "rest", "low", "high"]]
    expected = f"{value - rest:.3f} ({low:.3f}, {high:.3f})".replace("-", "−")
    assert for_paper(table)["Difference"][0] == expected


def test_one_overwhelming_weight_leaves_wide_intervals_and_no_gaps():
    table = people(600)
    result = slices(table, sample_weight=np.r_[1e12, np.ones(599)])
    assert result[["value", "rest", "low", "high"]].notna().all(axis=None)
    assert not result["significant"].any()


def test_attributes_with_too_many_joint_groups_are_searched():
    table = people(20_000, sizes={"race": 5, "state": 50})
    with pytest.raises(fairens.InputError, match=r"250 groups.*slices"):
        slices(table, ["race+state"])
    assert slices(table, ["race", "state"])["slice"].nunique() == 250 + 55


def test_each_of_several_classes_has_its_error_rates(simulate):
    report = fairens.audit(simulate(classes=3, runs=2))
    ours = report.slices.query("slice == 'group=1' and rate != 'gain'")
    theirs = report.rates.query("group == 1 and rate != 'pr'")
    both = ours.merge(theirs, on=["rate", "class"])
    assert len(both) == 7
    assert np.allclose(both["value"], both["ensemble"])


def test_too_few_rows_give_an_empty_table_and_too_large_a_search_is_refused():
    assert slices(people(40)).empty
    sizes = {f"a{i}": 2 for i in range(60)}
    with pytest.raises(fairens.InputError, match="fewer attributes"):
        slices(people(100, sizes=sizes).assign(sex=""), sizes, resamples=20)


def test_the_report_names_the_slice_only_if_it_has_several_attributes(tmp_path):
    people(8_000, shared=3).replace("race2", "<b>").to_csv(tmp_path / "in.csv", index=False)
    line = f"audit {tmp_path}/in.csv --label y --members m? --resamples 50 --out {tmp_path}/out"
    pages = []
    for groups in (" --group sex --group age --group race", " --group sex"):
        assert main((line + groups).split()) == 0
        pages.append((tmp_path / "out" / "report.html").read_text("utf-8"))
    assert "<td>sex=sex1 &amp; age=age0 &amp; race=&lt;b&gt;</td>" in pages[0]
    assert "left behind" not in pages[1]
    assert "Calibration error" in pages[1]
