"""Exported SQL in SQLite, and exported modules in a bare interpreter, against `fairens apply`."""

import json
import re
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fairens
from fairens.command.cli import main
from fairens.postprocess.draws import keyed_uniform

STORED = Path(__file__).parents[1] / "stored"
AWKWARD = ["O'Brien\\", 'say "hi"\n-- /* # """', "女性 & Ж\r'); DROP TABLE people; --"]
COLUMN = 'the "group"\\\n-- coding: ascii\''
DRIVER = """
import json, runpy, sys
decide = runpy.run_path("rule.py")["decide"]
print(json.dumps([decide(*row) for row in json.load(sys.stdin)]))
"""


def in_sqlite(sql, table):
    with closing(sqlite3.connect(":memory:")) as database:
        table.to_sql("people", database, index=False)
        return [value for (value,) in database.execute(f"SELECT {sql} AS p FROM people")]


def module(rule):
    names = {}
    exec(rule.export("python"), names)
    return names


def fitted(scores, groups, kind=fairens.ScorePostProcessor, **options):
    predictions = scores["model_0"]
    if kind.takes == "labels":
        predictions = np.where(predictions > 0.5, "yes", "no")
    rule = kind("equalized_odds", tolerance=0.01, **options)
    return rule.fit(predictions, scores["outcome"], sensitive_features=groups)


def assert_like_apply(path, table, score, columns, flags=()):
    table.to_parquet("in.parquet")
    assert main(["apply", str(path), "in.parquet", "--key=id", "--out=out.parquet", *flags]) == 0
    assert main(["export", str(path), "--to=sql", "--out=rule.sql"]) == 0
    assert main(["export", str(path), "--to=python", "--out=rule.py"]) == 0
    applied, positive = pd.read_parquet("out.parquet"), fairens.load_rule(path).rule_.classes[1]
    sql = Path("rule.sql").read_bytes().decode()
    expected = applied[f"probability_{positive}"].tolist()
    assert in_sqlite(sql, table[columns].assign(score=score)) == expected
    groups = table[columns].astype(object).to_numpy().tolist()
    rows = json.dumps(list(zip(score.tolist(), groups, table["id"], strict=True)))
    command = [sys.executable, "-I", "-S", "-c", DRIVER]
    output = subprocess.run(command, input=rows, text=True, capture_output=True, check=True)
    assert json.loads(output.stdout) == applied["decision"].tolist()


GROUPINGS = {
    "text": lambda table: table[["region"]],
    "integers": lambda table: table[["age"]] % 3 - 1,
    "booleans": lambda table: table[["sex"]] == "male",
    "mixed": lambda table: pd.DataFrame({"odd": table["age"] % 2, "man": table["sex"] == "male"}),
    "ampersand": lambda table: table[["region", "sex"]].replace("NA", "R & D"),
}


@pytest.mark.parametrize(
    ("grouping", "options"),
    [
        *((name, {}) for name in GROUPINGS),
        ("text", {"favourable": "no", "random_state": 2**63}),
        ("text", {"threshold": 0.3}),
        ("text", {"blind": True, "as_is": True}),
        ("booleans", {"chance": False}),
    ],
)
def test_every_row_is_as_apply_decides_it_also_on_a_threshold(grouping, options, scores):
    groups = GROUPINGS[grouping](scores)
    rule = fitted(scores, groups, **options)
    rule.save("rule.json", reading={"members": ["model_0"]})
    edges = np.hstack([cells.edges for cells in rule.rule_.merged().grid.cells])
    near = [*edges, *np.nextafter(edges, 1), *np.nextafter(edges, 0), 0, 1, float(np.float32(0.3))]
    borderline = groups.drop_duplicates().merge(pd.DataFrame({"model_0": near}), how="cross")
    table = pd.concat([groups.assign(model_0=scores["model_0"]), borderline], ignore_index=True)
    table["id"] = [f"{row:04d}" for row in table.index]
    assert_like_apply("rule.json", table, table["model_0"], list(groups))


@pytest.mark.parametrize(
    "path",
    [
        *sorted(STORED.glob("release*/audit_wide/rule_*.json")),
        *sorted(STORED.glob("release*/points.json")),
        *sorted(STORED.glob("release*/labels.json")),
    ],
    ids=lambda path: str(path.relative_to(STORED)),
)
def test_the_rules_of_earlier_releases(path):
    people = pd.read_csv(STORED / "people.csv")
    if member := {"points": "points", "labels": "decided"}.get(path.stem):
        people["group"] = people["sex"]
        columns = fairens.load_rule(path).rule_.columns["groups"] or ["group"]
        flags = [f"--members={member}", "--group=sex"]
        assert_like_apply(path, people, people[member], columns, flags)
    else:
        mean = people[["model_1", "model_2"]].mean(axis=1)
        assert_like_apply(path, people, mean, [path.stem.removeprefix("rule_")])


def test_an_audits_rules_with_cuts_logits_and_no_change(scores):
    scores = pd.concat([scores] * 3, ignore_index=True).assign(id=[f"p{n}" for n in range(900)])
    members = scores.filter(like="model")
    table = scores.assign(**np.log(members / (1 - members)))
    table.to_csv("logits.csv", index=False)
    flags = "--label outcome --members model_* --logits --group sex+age --group region --cut age=45"
    assert (
        main(f"audit logits.csv {flags} --missing 999 --resamples 20 --as-is --out .".split()) == 0
    )
    rules = {tuple(fairens.load_rule(p).reading_["groups"]): p for p in Path().glob("rule_*.json")}
    assert set(rules) == {("sex", "age"), ("region",)}
    assert fairens.load_rule(rules["region",]).blind
    for columns, path in rules.items():
        assert_like_apply(path, table, members.mean(axis=1), list(columns))
        header = " ".join(Path("rule.sql").read_text("utf-8").replace("--", "").split())
        assert "the mean of the members' scores" in header and "They hold logits" in header
        assert "'model_2'" in header


def test_a_cut_column_takes_numbers_but_not_a_code_for_no_value(scores):
    bands = np.where(scores["age"] < 45, " & under 45", " & 45 and over")
    record = {"groups": ["sex", "age"], "cuts": {"age": [45]}, "flags": "--missing 999"}
    fitted(scores, scores["sex"] + bands).save("rule.json", reading=record | {"members": "model_0"})
    assert (scores["age"] == 45).any()
    assert_like_apply("rule.json", scores, scores["model_0"], ["sex", "age"])
    rule = fairens.load_rule("rule.json")
    table = pd.DataFrame({"score": 0.5, "sex": "male", "age": [999, None]})
    assert in_sqlite(rule.export("sql"), table) == [None, None]
    assert in_sqlite(rule.export("sql"), table.drop(columns="age")) == [None, None]
    probability = module(rule)["probability"]
    assert probability(0.5, "male & under 45") == probability(0.5, ("male", 44.9))
    with pytest.raises(ValueError, match="no group 'male & 999'"):
        probability(0.5, ("male", 999))


@pytest.mark.parametrize("kind", [fairens.ScorePostProcessor, fairens.LabelPostProcessor])
def test_names_stay_text(kind, scores):
    groups = pd.DataFrame({COLUMN: np.array(AWKWARD)[scores["age"] % 3]})
    classes = np.array(AWKWARD[1:])
    truth, score = classes[1 * (scores["outcome"] == "yes")], scores["model_0"].to_numpy()
    score = classes[1 * (score > 0.5)] if kind.takes == "labels" else score
    rule = kind("equalized_odds", tolerance=0.01, pos_label=AWKWARD[2])
    rule.fit(score, truth, sensitive_features=groups)
    rule.save("rule.json", reading={"members": AWKWARD})
    for to, out in [("sql", "rule.sql"), ("python", "rule.py")]:
        assert main(["export", "rule.json", "--to", to, "--out", out]) == 0
    expected = rule.predict_proba(score, sensitive_features=groups)[:, 1].tolist()
    assert in_sqlite(Path("rule.sql").read_bytes().decode(), groups.assign(score=score)) == expected
    names = {}
    exec(Path("rule.py").read_bytes(), names)
    decisions = list(map(names["decide"], score.tolist(), groups[COLUMN], scores["id"]))
    assert decisions == rule.predict(score, sensitive_features=groups, keys=scores["id"]).tolist()


def test_keys_and_groups_are_spelt_as_predict_allows(scores):
    groups = np.array(["Zürich", "1", "=a b", "1200"])[scores["age"] % 4]
    rule = fitted(scores, groups, fairens.LabelPostProcessor)
    names = module(rule)
    for group in ["ZU\u0308RICH.", " zü\u200brich", 1, 1.0, True, "1,00", "'=A  b", "1.2e+03"]:
        expected = rule.predict_proba(["yes", "no"], sensitive_features=[group] * 2)[:, 1]
        assert [names["probability"](label, group) for label in ("YES", "no")] == expected.tolist()
    keys = [7, 7.0, "007", " +7.00\u00a0", -7, "-07", 0, "00", 7.5, "٠٧", "é", b"ab", True, 2**70]
    for key in [*keys, uuid.UUID(int=5)]:
        assert names["_draw"](key) == keyed_uniform([key], rule._seed)[0]


def test_without_a_key_the_draws_are_fresh(scores):
    names = module(fitted(scores, scores["sex"], random_state=0))
    cells = [(p, top, group) for group, steps in names["RULE"].items() for top, p in steps]
    positive, top, group = min(cells, key=lambda cell: abs(cell[0] - 0.5))
    assert 0.1 < positive < 0.9
    decisions = [names["decide"](min(top, 1), group) == "yes" for _ in range(4000)]
    assert np.mean(decisions) == pytest.approx(positive, abs=0.05)


def test_bad_input_is_null_or_an_error(scores):
    rule = fitted(scores, scores["region"])
    bad = [(None, "NA"), (np.nan, "NA"), (1.5, "NA"), (-1, "NA"), (0.5, "Bern"), (0.5, None)]
    table, decide = pd.DataFrame(bad, columns=["score", "region"]), module(rule)["decide"]
    assert in_sqlite(rule.export("sql"), table) == [None] * len(bad)
    for row in [*bad, ("high", "NA"), *((0.5, "NA", key) for key in (" ", np.nan, 1e17))]:
        with pytest.raises(ValueError, match=r"score must|no group|is missing|too long"):
            decide(*row)


def test_a_threshold_that_sqlite_3_40_misreads_gets_more_digits(scores):
    rule = fitted(scores, scores["sex"], threshold=0.0034011, as_is=True)
    rule.rule_.chances[0][:] = np.eye(2)[rule.rule_.grid.cells[0].unadjusted]
    assert "score <= 0.0034011000000000002 THEN" in rule.export("sql")


def test_what_cannot_be_exported_is_refused(scores):
    with pytest.raises(fairens.InputError, match="two classes"):
        fairens.load_rule(STORED / "release3" / "scores_three.json").export("sql")
    with pytest.raises(fairens.InputError, match="proxy"):
        fairens.load_rule(STORED / "release3" / "blind.json").export("python")
    rule = fitted(scores, scores["sex"].to_frame("Score"))
    with pytest.raises(fairens.InputError, match="Rename the column"):
        rule.export("sql")
    with pytest.raises(fairens.InputError, match="java"):
        rule.export("java")
    rule.save("rule.json")
    before = Path("rule.json").read_bytes()
    assert main(["export", "rule.json", "--to=python", "--out=./rule.json"]) == 2
    assert Path("rule.json").read_bytes() == before


def test_the_recipe_serves_a_rule(scores, root):
    rule = fitted(scores, scores["sex"])
    Path("rule.py").write_text(rule.export("python"), "utf-8")
    page = (root / "docs" / "deploying.md").read_text("utf-8")
    Path("serve.py").write_text(re.findall(r"(?s)```python\n(.*?)```", page)[0])
    people = scores.head(40)
    expected = rule.predict(people["model_0"], sensitive_features=people["sex"], keys=people["id"])

    def ask(**person):
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("POST", "/", json.dumps(person))
            response = connection.getresponse()
            return response.status, json.load(response)

    command = [sys.executable, "-E", "-S", "serve.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().split()[-1])
            answers = [ask(score=p.model_0, group=p.sex, key=p.id) for p in people.itertuples()]
            assert answers == [(200, {"decision": decision}) for decision in expected]
            assert ask(score=0.5, group="other", key=1)[0] == 400
            assert ask(score=0.5, group="male") == (400, {"error": "The request lacks 'key'."})
        finally:
            server.terminate()
