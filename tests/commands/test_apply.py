"""`fairens apply` against the same rule used from Python."""

import os
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import fairens
from fairens.command import check, recorded
from fairens.command.cli import main
from fairens.intake import files, reader
from fairens.intake.options import Reading

RECORD = {"members": ["model_*"], "groups": ["region", "age"], "cuts": {"age": [40]}}


def mean(scores):
    return scores.filter(like="model").mean(axis=1)


def groups(scores):
    return scores["region"] + np.where(scores["age"] < 40, " & under 40", " & 40 and over")


def read(path="out.csv"):
    return pd.read_csv(path, dtype={"id": str}, keep_default_na=False)


def apply(line=""):
    return main(f"apply rule.json in.csv --out out.csv {line}".split())


@pytest.fixture
def rule(scores, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 4 * 800)
    rule = fairens.ScorePostProcessor("equalized_odds")
    rule.fit(mean(scores), scores["outcome"], sensitive_features=groups(scores))
    rule.save("rule.json", reading=RECORD)
    scores.to_csv("in.csv", index=False)
    return rule


@pytest.mark.parametrize("seed", [0, 5])
def test_decisions_are_those_of_the_rule_and_the_table_is_kept(seed, rule, scores):
    assert apply(f"--seed {seed}") == 0
    rule.set_params(random_state=seed)
    found, rows = read(), {"sensitive_features": groups(scores)}
    assert found["decision"].tolist() == rule.predict(mean(scores), **rows).tolist()
    chances = rule.predict_proba(mean(scores), **rows)
    assert np.allclose(found[["probability_no", "probability_yes"]], chances)
    assert ((chances > 0) & (chances < 1)).any()
    pd.testing.assert_frame_equal(found[scores.columns], scores, check_dtype=False)


def test_with_a_key_neither_order_nor_spelling_matters(rule, scores):
    expected = rule.predict(mean(scores), sensitive_features=groups(scores), keys=scores["id"])
    other = scores[::-1].assign(region=scores["region"].str.upper()).rename(columns=str.title)
    other.rename(columns={"Age": "years"}).to_csv("in.csv", index=False, sep=";", decimal=",")
    assert apply("--key id --group region --group years") == 0
    assert read()["decision"][::-1].tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["out.tsv.gz", "out.parquet", "out.xlsx"])
def test_every_output_can_be_read_again(name, rule, scores):
    assert apply("--key id") == apply(f"--key id --out {name}") == 0
    assert main(f"apply rule.json {name} --key id --out again.csv".split()) == 0
    again = read("again.csv")
    assert again["id"].tolist() == scores["id"].tolist()
    assert again["fair_decision"].tolist() == again["decision"].tolist() == list(read()["decision"])


def test_formulas_stay_text_and_ids_stay_whole(rule, scores, capsys):
    scores.loc[:3, "id"] = ["=1+1", "@SUM(A1)", "-x3", "+44 20"]
    scores.to_csv("in.csv", index=False)
    assert apply() == apply("--out out.xlsx") == 0
    assert read()["id"][:4].tolist() == ["'=1+1", "'@SUM(A1)", "-x3", "+44 20"]
    assert "apostrophe" in capsys.readouterr().err
    cell = openpyxl.load_workbook("out.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("region", "Mars", "no group 'Mars & "),
        ("model_1", "", "'model_1' in row 301"),
        ("id", "", "'id' in row 301"),
    ],
)
def test_a_fault_in_the_last_row_leaves_the_old_output(
    column, value, message, rule, scores, capsys
):
    scores = scores.astype(str)
    scores.loc[299, column] = value
    scores.to_csv("in.csv", index=False)
    Path("out.csv").write_text("old")
    assert apply("--key id") == apply("--key id --out out.xlsx") == 2
    assert message in capsys.readouterr().err
    assert Path("out.csv").read_text() == "old"
    assert sorted(map(str, Path().iterdir())) == ["in.csv", "out.csv", "rule.json"]
    if not value:
        assert apply("--key id --drop-missing") == 0
        assert read()["id"].tolist() == scores["id"][:299].tolist()


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.xlsx"])
def test_a_replaced_file_keeps_its_mode(name, rule):
    Path(name).touch()
    Path(name).chmod(0o640)
    assert apply(f"--out {name}") == 0
    assert Path(name).stat().st_size and Path(name).stat().st_mode & 0o777 == 0o640


def test_ids_that_look_like_numbers_draw_as_they_are_spelt(rule, scores):
    scores["id"] = [f"{row // 20 + 1}.{row % 20 + 1}" for row in range(300)]  # 1.1, and 1.10
    scores.to_csv("in.csv", index=False)
    expected = rule.predict(mean(scores), sensitive_features=groups(scores), keys=scores["id"])
    assert apply("--key id") == 0
    assert read()["decision"].tolist() == expected.tolist()
    assert read()["id"].tolist() == scores["id"].tolist()


def test_no_input_is_overwritten(rule, capsys):
    before = Path("in.csv").read_bytes()
    Path("link.csv").symlink_to("in.csv")
    for out in ("./in.csv", "link.csv", "rule.json"):
        assert apply(f"--out {out}") == 2
        assert "would overwrite" in capsys.readouterr().err
    assert Path("in.csv").read_bytes() == before


def test_flags_supply_what_a_label_rule_does_not_record(scores, capsys):
    table = pd.DataFrame({"guess": 1 + (mean(scores) > 0.5), "group": scores["age"] % 2})
    rule = fairens.LabelPostProcessor("equalized_odds", pos_label=1, random_state=3)
    rule.fit(table["guess"], 1 + (scores["outcome"] == "yes"), sensitive_features=table["group"])
    rule.save("rule.json")
    table.astype(float).to_csv("in.csv", index=False)
    assert apply() == 2
    assert "Give --members" in capsys.readouterr().err
    assert apply("--members guess --group group") == 0
    expected = rule.predict(table["guess"], sensitive_features=table["group"])
    assert read()["decision"].tolist() == expected.tolist()


@pytest.mark.parametrize("is_long", [False, True])
def test_an_audits_rule_reads_files_like_the_audited_one(is_long, pets):
    table, array = pets
    table = table.assign(**np.log(table.iloc[:, 3:]))
    flags = "--label pet --group sex --key id --logits --members m*"
    if is_long:
        table = table.melt(["id", "pet", "sex"], value_name="m")
        table[["net", "class"]] = table.pop("variable").str.split("_", expand=True)
        flags += " --member-column net --class-column class"
    table.to_csv("in.csv", index=False)
    reading = Reading.from_flags(flags)
    found = reader.read("in.csv", reading)
    predictions, slots = found.predictions, found.slots
    rule = fairens.ScorePostProcessor("demographic_parity")
    rows = {"sensitive_features": predictions.attributes["sex"]}
    rule.fit(array.mean(axis=0), pets[0]["pet"], **rows)
    recorded.save(rule, Path("rule.json"), ["sex"], reading, slots)
    expected = rule.predict(array.mean(axis=0), keys=np.arange(300), **rows)
    for new in (table, table[table["id"] == 7]):
        new.drop(columns="pet").to_csv("in.csv", index=False)
        assert apply() == 0
        assert read()["decision"].tolist() == expected[new["id"]].tolist()


def audited(table, flags, rule, attribute="sex"):
    """Fit and save a rule as an audit of this table would. Return what it was fitted on."""
    table.to_csv("in.csv", index=False)
    reading = Reading.from_flags(f"--label outcome --members model_* --key id {flags}")
    found = reader.read("in.csv", reading)
    ensemble, group = found.predictions.ensemble()[0, :, 1], found.predictions.attributes[attribute]
    rule.fit(ensemble, table["outcome"], sensitive_features=group, proxy=found.proxy)
    recorded.save(rule, Path("rule.json"), found.group_columns[attribute], reading, found.slots)
    return ensemble, group


def test_a_blind_rule_decides_without_the_group_and_is_checked_with_it(scores):
    scores["male_share"] = np.where(scores["sex"] == "male", 0.6, 0.1) + scores["age"] / 300
    scores["w"] = scores["age"]
    rule = fairens.ScorePostProcessor("demographic_parity", blind=True)
    audited(scores, "--group sex --proxy male_share --weight w", rule)
    found = check.read_batch(fairens.load_rule("rule.json"), "in.csv", Reading(label="outcome"))
    assert [list(found.groups), list(found.labels), list(found.weights)] == [
        scores[name].tolist() for name in ("sex", "outcome", "w")
    ]
    scores.drop(columns=["sex", "outcome", "w"]).to_csv("in.csv", index=False)
    assert apply() == 0
    expected = rule.predict(mean(scores), proxy=scores["male_share"], keys=scores["id"])
    assert read()["decision"].tolist() == expected.tolist()
    with pytest.warns(fairens.Note, match="weight 'w'"):
        assert check.read_batch(fairens.load_rule("rule.json"), "in.csv", Reading()).groups is None


@pytest.mark.parametrize("combine", ["mean", "vote"])
def test_a_rule_keeps_the_audits_scale_and_way_of_combining(combine, scores):
    deciles = np.ceil(10 * scores.filter(like="model"))
    deciles.loc[0] = 1
    table = scores.assign(**deciles)
    rule = fairens.ScorePostProcessor("equalized_odds", threshold=4.5 if combine == "mean" else 0.5)
    _, group = audited(table, f"--group sex --threshold 4.5 --combine {combine}", rule)
    by_hand = (deciles if combine == "mean" else deciles > 4.5).mean(axis=1)
    expected = rule.predict_proba(by_hand, sensitive_features=group)[:, 1]
    for n in (300, 1):
        table[:n].to_csv("in.csv", index=False)
        assert apply() == 0
        np.testing.assert_allclose(read()["probability_yes"], expected[:n])


def test_group_columns_are_matched_by_name_and_floats_as_integers(scores):
    table = scores.assign(female=(scores["sex"] == "female") * 1, senior=(scores["age"] > 50) * 1)
    rule = fairens.ScorePostProcessor("demographic_parity")
    ensemble, group = audited(table, "--group female+senior", rule, "female & senior")
    expected = rule.predict(ensemble, sensitive_features=group, keys=table["id"])
    table.astype({"female": float, "senior": float}).to_csv("in.csv", index=False)
    for line in ("", "--group senior --group female", "--group senior+female"):
        assert apply(line) == 0
        assert read()["decision"].tolist() == expected.tolist()


def test_places_are_shared_over_the_whole_file(rule, scores, capsys):
    about = dict(sensitive_features=groups(scores), keys=scores["id"])
    with pytest.warns(UserWarning, match="40 places"):
        expected = rule.predict(mean(scores), places=40, **about)
    assert apply("--key id --places 40") == 0 and "40 places" in capsys.readouterr().err
    assert read()["decision"].tolist() == expected.tolist()
    assert (expected == "yes").sum() == 40
