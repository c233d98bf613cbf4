"""Members that are stacked in one column, or packed into vectors, read as if side by side."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import fairens
from fairens import InputError
from fairens.command.cli import main
from fairens.intake import reader

FLAGS = "--label y --group g --members p"
RNG = np.random.default_rng(0)
N = 200
PEOPLE = pd.DataFrame({"y": RNG.integers(2, size=N), "g": RNG.choice(["a", "b"], N)})
SCORES = (0.3 * PEOPLE["y"].to_numpy() + 0.7 * RNG.random((3, N))).round(3)
VECTORS = np.stack([(1 - SCORES).round(3), SCORES], axis=-1)  # (member, row, class)

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(table, flags=FLAGS, index=False):
    table.to_csv("in.csv", index=index)
    return reader.load("in.csv", flags)


def in_python(table, members="p"):
    found = fairens.audit(table, "y", sensitive_features="g", members=members, resamples=20)
    return found.tasks[0].predictions


def refusal(function, *arguments, **options):
    with pytest.raises(InputError) as error:
        function(*arguments, **options)
    return str(error.value)


def assert_holds(predictions, scores):
    np.testing.assert_allclose(predictions.probabilities[0, :, :, 1], scores, atol=1e-6)


PRINTED = {
    "numpy": str,
    "list": lambda v: str(v.tolist()),
    "tuple": lambda v: str(tuple(v)),
    "array": lambda v: repr(v.astype(np.float32)),
    "row": lambda v: str(v[None]),
    "torch": lambda v: f"tensor({v.tolist()}, device='cuda:0', grad_fn=<SoftmaxBackward0>)",
    "r": lambda v: "c({}, {})".format(*v),
    "sql": lambda v: "{{{},{}}}".format(*v),
    "bare": lambda v: "{} {}".format(*v),
    "commas": lambda v: "[{}; {}]".format(*v).replace(".", ","),
    "by rank": lambda v: json.dumps({str(c): v[c] for c in np.argsort(v)}),
    "onnx": lambda v: str(dict(enumerate(v.tolist()))),
    "one score": lambda v: str(v[1:]),
    "one tensor": lambda v: f"tensor({v[1]})",
}


@pytest.mark.parametrize("how", PRINTED)
def test_printed_vectors_are_read_as_their_numbers(how):
    table = PEOPLE.assign(p=list(map(PRINTED[how], VECTORS[0])))
    for found in (load(table), load(table, "--group g --members p"), in_python(table)):
        assert found.classes == (0, 1)
        assert_holds(found, SCORES[:1])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pa.array(VECTORS[0].tolist()), SCORES[:1]),
        (pa.array(VECTORS[0].tolist(), pa.list_(pa.float32(), 2)), SCORES[:1]),
        (pa.array(SCORES.T.tolist(), pa.large_list(pa.float64())), SCORES),
        (pa.array(VECTORS.swapaxes(0, 1).tolist()), SCORES),
        (pa.array([{"0": no, "1": yes} for no, yes in VECTORS[0]]), SCORES[:1]),
        (pa.array([{"1": v[1], "0": v[0]} for v in VECTORS[0]], pa.map_("str", "f8")), SCORES[:1]),
        (
            pa.array([dict(type=1, size=None, indices=None, values=v) for v in VECTORS[0]]),
            SCORES[:1],
        ),
    ],
    ids=["classes", "fixed", "members", "both", "struct", "map", "spark"],
)
def test_lists_in_parquet_and_in_python(cells, expected):
    table = pa.table(PEOPLE).append_column("p", cells)
    parquet.write_table(table, "in.parquet")
    assert_holds(reader.load("in.parquet", FLAGS), expected)
    assert_holds(in_python(table.to_pandas()), expected)


def test_vectors_of_three_named_classes_follow_the_advice():
    scores = RNG.dirichlet([1, 1, 1], N)
    table = PEOPLE.assign(y=RNG.choice(["cat", "dog", "fox"], N), p=scores.tolist())
    with pytest.raises(InputError, match="--classes"):
        load(table)
    found = load(table, f"{FLAGS} --classes fox,cat,dog")
    order = [found.classes.index(name) for name in ("fox", "cat", "dog")]
    np.testing.assert_allclose(found.probabilities[0, 0][:, order], scores)


def test_a_faulty_vector_is_located_and_classes_like_vectors_stay_classes():
    table = PEOPLE.assign(p=list(map(str, VECTORS[0])))
    with pytest.raises(InputError, match=r"vectors of 2 values, but has '\[0.5\]' in row 9"):
        load(table.assign(p=table["p"].mask(table.index == 7, "[0.5]")))
    found = load(table.assign(p=table["p"].mask(table.index == 0)), f"{FLAGS} --drop-missing")
    assert_holds(found, SCORES[:1, 1:])
    bands = RNG.choice(["[0, 9]", "[10, 19]", "[20, 29]"], (2, N))
    assert load(PEOPLE.assign(y=bands[0], p=bands[1])).classes == ("[0, 9]", "[10, 19]", "[20, 29]")


def test_a_rule_from_vectors_decides_as_one_from_columns():
    from fairens.command import recorded

    rule = fairens.ScorePostProcessor().fit(SCORES[0], PEOPLE["y"], sensitive_features=PEOPLE["g"])
    PEOPLE.assign(id=range(N), p=VECTORS[0].tolist()).to_parquet("in.parquet")
    reading = reader.Reading.from_flags(f"{FLAGS} --key id")
    recorded.save(rule, Path("rule.json"), ["g"], reading, reader.read("in.parquet", reading).slots)
    assert main(["apply", "rule.json", "in.parquet", "--out", "out.csv"]) == 0
    expected = rule.predict(SCORES[0], sensitive_features=PEOPLE["g"], keys=np.arange(N))
    found = pd.read_csv("out.csv")
    assert found["decision"].tolist() == expected.tolist()
    assert found["p"].map(json.loads).tolist() == VECTORS[0].tolist()


def stacked(features=0):
    extra = pd.DataFrame(RNG.integers(9, size=(N, features))).add_prefix("x")
    return pd.concat([PEOPLE.join(extra).assign(ansatz=f"v{m}", p=p) for m, p in enumerate(SCORES)])


STACKED = {
    "in order": stacked,
    "among many columns": lambda: stacked(300),
    "person by person": lambda: stacked().sort_index(kind="stable"),
    "shuffled": lambda: stacked(3).sample(frac=1, random_state=0),
}


@pytest.mark.parametrize("how", STACKED)
def test_stacked_models_are_refused_and_the_advice_gives_them(how):
    table = STACKED[how]().assign(id=lambda t: t.index)
    column = re.search(r"values of ('.*?').*--member-column.*--key", refusal(load, table))[1]
    predictions = load(table, f"{FLAGS} --member-column {column} --key id")
    people = np.lexsort(predictions.probabilities[0, :, :, 1])
    np.testing.assert_allclose(
        predictions.probabilities[0, :, people, 1].T, SCORES[:, np.lexsort(SCORES)]
    )
    assert predictions.labels[people].tolist() == PEOPLE["y"][np.lexsort(SCORES)].tolist()


def test_a_balanced_table_is_refused_but_a_balanced_design_is_not():
    table = pd.read_csv(Path(__file__).parent.parent / "cases" / "stacked.csv")
    table.columns = ["ansatz", "g", "y", "p"]
    assert "values of 'ansatz'" in refusal(load, table)
    assert load(table.drop(columns="y"), "--group g --members p").n_members == 1


def test_in_python_the_advice_is_to_pivot():
    table = stacked(30).reset_index()
    assert "DataFrame.pivot" in refusal(in_python, table)
    wide = table.pivot(index=["index", "y", "g"], columns="ansatz", values="p").reset_index()
    assert_holds(in_python(wide, "v*"), SCORES)


def test_models_that_lack_some_people():
    table = stacked().iloc[np.delete(np.arange(3 * N), [150, 160, 290, 555])]
    assert "look stacked" in refusal(load, table)
    flags = f"{FLAGS} --member-column ansatz --drop-missing"
    assert "needs --key" in refusal(load, table, flags)
    predictions = load(table, f"{flags} --key 'Unnamed: 0'", index=True)
    assert_holds(predictions, np.delete(SCORES, [90, 150, 155, 160], axis=1))


def test_a_second_stacking_column_is_asked_for():
    table = pd.concat([stacked().assign(lauf=run) for run in (1, 2)]).reset_index(names="id")
    flags = f"{FLAGS} --member-column ansatz --key id"
    assert "give --run-column" in refusal(load, table, flags)
    assert load(table, f"{flags} --run-column lauf").probabilities.shape == (2, 3, N, 2)


def test_a_rule_that_was_saved_from_a_long_table_with_no_key_still_reads_it():
    rule = fairens.ScorePostProcessor("demographic_parity")
    rule.fit(SCORES.mean(axis=0), PEOPLE["y"], sensitive_features=PEOPLE["g"])
    reading = {"groups": ["g"], "members": ["p"], "flags": "--member-column ansatz"}
    rule.save("rule.json", reading=reading)
    stacked().to_csv("in.csv", index=False)
    assert main(["apply", "rule.json", "in.csv", "--out", "out.csv"]) == 0
    expected = rule.predict_proba(SCORES.mean(axis=0), sensitive_features=PEOPLE["g"])[:, 1]
    np.testing.assert_allclose(pd.read_csv("out.csv")["probability_1"], np.tile(expected, 3))


@pytest.mark.parametrize("seed", range(5))
def test_folds_sites_and_households_are_not_models(seed):
    rng = np.random.default_rng(seed)
    table = PEOPLE.assign(p=SCORES[0], id=range(N), home=np.arange(N) // 2, adult=[1, 2] * (N // 2))
    table = table.assign(site=np.arange(N) // 50, coin=rng.integers(2, size=N), model="a")
    table["fold"] = table.sample(frac=1, random_state=seed).groupby(["y", "g"]).cumcount() % 5
    assert load(table, index=True).n_members == 1


def test_far_too_many_members_are_refused_from_the_header():
    names = ",".join(f"p{i}" for i in range(3_000))
    Path("in.csv").write_text(f"y,g,{names}\na faulty row\n")
    with pytest.raises(InputError, match="3,000 members"):
        reader.load("in.csv", "--label y --group g --members p*")
