"""Files that are easy to misread, with the right answer from the command and from Python alike."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairens
from fairens import InputError
from fairens.intake import Reading, reader
from fairens.intake.arguments import gather

CASES = Path(__file__).parent.parent / "cases"
CLEAN = dict(label="outcome", groups="sex", members="model_*")

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")


def case(name):
    return pd.read_csv(CASES / name, keep_default_na=False)


@pytest.fixture(params=["file", "python"])
def read(request, tmp_path):
    """Read a table as the command does, or as `fairens.audit` does."""

    def from_file(table, **options):
        table.to_csv(tmp_path / "table.csv", index=False)
        return reader.read(tmp_path / "table.csv", Reading(**options))

    def from_python(table, groups, label=None, positive=None, weight=None, cluster=None, **options):
        options |= dict(pos_label=positive, sample_weight=weight, clusters=cluster)
        return gather(table, label, groups, **options)

    return from_file if request.param == "file" else from_python


def refusal(function, *arguments, **options):
    with pytest.raises(InputError) as error:
        function(*arguments, **options)
    return str(error.value)


def noted(function, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as notes:
        result = function(*arguments, **options)
    return result, " ".join(str(note.message) for note in notes)


def measured(contents, metric):
    summary = fairens.audit(contents.predictions, resamples=20).summary
    return abs(summary.set_index("metric").loc[metric, "ensemble"])


def rates(contents, rate):
    table = fairens.audit(contents.predictions, resamples=20).rates
    return table[table["rate"] == rate].set_index("group")["ensemble"]


def test_a_clean_file_gets_no_note_and_says_what_it_took(read):
    found, notes = noted(read, case("clean.csv"), **CLEAN)
    assert notes == ""
    assert measured(found, "accuracy") == pytest.approx(0.780, abs=5e-4)
    assert measured(found, "spd") == pytest.approx(0.157, abs=5e-4)
    members = ["model_0", "model_1", "model_2"]
    assert found.taken == {"label": ["outcome"], "groups": ["sex"], "members": members}


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_ensembles_get_no_note(seed, read):
    rng = np.random.default_rng(seed)
    n, strength = [60, 300, 3000, 3000, 500][seed], [2, 2, 3, 0.5, 0][seed]
    table = pd.DataFrame({"y": rng.integers(2, size=n), "g": rng.choice([-1, 1], n)})
    table["model_year"], table["fold"] = rng.integers(2020, 2024, n), np.arange(n) % 5
    signal = strength * (table["y"] - 0.5) + rng.normal(size=n)
    for member in range(8):
        table[f"p{member}"] = 1 / (1 + np.exp(-signal - rng.normal(size=n, scale=1 + member / 8)))
    for members in ("p*", "p0"):
        assert noted(read, table, label="y", groups="g", members=members)[1] == ""


@pytest.mark.parametrize(("no", "yes"), [("_no", "_yes"), ("_0", "_1")])
def test_a_column_for_each_class_is_not_a_member(no, yes, read):
    table = case("clean.csv")
    scores = table.filter(like="model")
    labels = table["outcome"].map({0: "no", 1: "yes"})
    both = pd.concat(
        [labels, table["sex"], (1 - scores).add_suffix(no), scores.add_suffix(yes)], axis=1
    )
    found = read(both, **CLEAN).predictions
    assert found.member_names == tuple(scores)
    np.testing.assert_allclose(found.probabilities[0, :, :, 1], scores.T)
    unknown = both.rename(columns=lambda c: c.replace("_no", "_out").replace("_yes", "_in"))
    if no == "_no":
        with pytest.raises(InputError, match="_out' have scores that run against"):
            read(unknown, **CLEAN)


def test_a_rare_class_at_its_own_threshold(read):
    found = read(case("rare.csv"), label="ill", groups="clinic", members="risk", threshold=0.1)
    assert [measured(found, "spd"), measured(found, "eod")] == pytest.approx([0.30, 0.50])


def test_deciles_need_a_threshold(read):
    options = dict(label="event", groups="area", members="decile")
    with pytest.raises(InputError, match="threshold") as error:
        read(case("deciles.csv"), **options)
    assert "divide" not in str(error.value)
    found, notes = noted(read, case("deciles.csv"), threshold=4.5, **options)
    assert sorted(rates(found, "fpr")) == pytest.approx([0.2, 0.4]) and notes == ""
    points = case("deciles.csv").eval("decile = 300 + 50 * decile")
    assert rates(read(points, threshold=525, **options), "fpr").equals(rates(found, "fpr"))
    assert "not probabilities" in refusal(read, points, threshold=0.2, **options)
    with pytest.raises(InputError, match="only probabilities have logits"):
        read(points, threshold=525, combine="logit", **options)


def test_a_single_precision_score_on_the_threshold_is_not_above_it():
    scores = np.array([0.3, 0.4, 0.2, 0.3], dtype=np.float32)
    found = gather(scores, [0, 1, 0, 1], list("aabb"), threshold=0.3).predictions
    assert found.ensemble_decisions()[0, :, 1].tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("code", ["NA", "?", "NULL", "Unknown", -1, 999])
def test_a_code_for_a_missing_group(code, read):
    table = case("r_missing.csv").astype({"sex": object}).replace({"sex": {"NA": code}})
    assert f"'sex' has {str(code)!r} in row" in noted(read, table, **CLEAN)[1]
    with pytest.raises(InputError, match=r"missing in .*drop.missing"):
        read(table, missing=[code], **CLEAN)
    found = read(table, missing=[code], drop_missing=True, **CLEAN)
    assert measured(found, "spd") == pytest.approx(0.138, abs=5e-4)


@pytest.mark.parametrize("code", [-1, 999])
def test_a_code_in_a_column_to_be_cut_or_among_the_scores(code, tmp_path):
    table, path = case("clean.csv").eval("points = 300 + 100 * model_0"), tmp_path / "table.csv"
    table.loc[0, "age"] = table.loc[1, "points"] = code
    table.to_csv(path, index=False)
    flags = "--label outcome --group age --cut age=40 --members points --threshold 350"
    assert f"'age' has {code} in row 2," in refusal(reader.load, path, flags)
    assert len(reader.load(path, f"{flags} --as-is").labels) == len(table)
    found = reader.load(path, f"{flags} --missing={code} --drop-missing")
    assert (found.attributes["age"] == "under 40").tolist() == (table["age"][2:] < 40).tolist()
    only_age = f"{flags} --missing age={code} --drop-missing"
    assert f"'points' has {code} in row 3," in refusal(reader.load, path, only_age)


def test_a_code_spares_the_classes_and_scores_that_equal_it(read):
    table = pd.DataFrame({"y": [-1, 1, 1, -1, 1], "g": [0, 1, -1, 1, 2], "p": [0, 1, 0.5, 0.2, 0]})
    found = read(table, label="y", groups="g", members="p", missing=[-1, "g=2"], drop_missing=True)
    assert found.predictions.labels.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (case("version_column.csv"), "'model_version' has the same value"),
        (case("vote_columns.csv"), "'model_0_pred', 'model_1_pred', 'model_2_pred' have another"),
        (case("reversed_member.csv"), "'model_2' has scores that run against"),
        (
            case("clean.csv").eval("model_mean = (model_0 + model_1 + model_2) / 3").round(4),
            "'model_mean' has the mean of the others",
        ),
    ],
)
def test_an_odd_member_is_named(table, words, read):
    assert words in refusal(read, table, **CLEAN)
    assert read(table, as_is=True, **CLEAN).predictions.n_members > 2


def test_a_reversed_member_shows_without_labels(read):
    message = refusal(read, case("reversed_member.csv"), groups="sex", members="model_*")
    assert "'model_2' has scores that run against the others" in message


def test_scores_for_other_targets_are_named(shared):
    flags = "--label Effusion --group sex --members prob_*"
    message = refusal(reader.load, shared / "data" / "chexnet" / "scores.csv.gz", flags)
    assert "'prob_Pneumo" in message and "'prob_Effusion'" not in message


def test_a_last_axis_of_one_is_no_axis():
    arrays = np.load(CASES / "column.npz")
    from_file = reader.load(CASES / "column.npz", "--label y --group g --members p")
    for found in (from_file, gather(arrays["p"], arrays["y"], arrays["g"]).predictions):
        row = fairens.audit(found, resamples=20).summary.iloc[0]
        assert (found.n_runs, found.n_members) == (1, 5)
        assert [row["member"], row["ensemble"]] == pytest.approx([0.727, 0.928], abs=5e-4)


def test_a_long_table_is_refused_in_any_order(read):
    options = dict(label="y", groups="sex", members="score")
    assert "2 values of 'model_id'" in refusal(read, case("stacked.csv"), **options)
    long = case("clean.csv").melt(["sex", "outcome"], ["model_0", "model_1"], "which", "score")
    long = long.rename(columns={"outcome": "y"}).sample(frac=1, random_state=0)
    assert "'which'" in refusal(read, long, **options)


def test_two_codings_of_the_classes(read):
    table = pd.DataFrame({"y": [-1, 1, 1, -1], "g": list("aabb"), "p": [0, 1, 0, 0]})
    assert measured(read(table, label="y", groups="g", members="p"), "eod") == 1
    with pytest.raises(InputError, match="code the classes as the labels do"):
        read(table, label="p", groups="g", members="y")
    for predicted in (table["p"], table["p"] + 1):
        with pytest.raises(InputError, match="coded in two ways"):
            fairens.fairness_gaps(table["y"], predicted, sensitive_features=table["g"])


def test_a_repeated_header_must_agree_with_itself(tmp_path):
    reading = Reading(label="y", groups="g", members="p")
    assert measured(reader.read(CASES / "twice.csv", reading), "spd") == 0.5
    twice = case("twice.csv").rename(columns={"p.1": "p"})
    assert measured(gather(twice, "y", "g", members="p"), "spd") == 0.5
    (tmp_path / "p.csv").write_text("p,g,y,p\n.9,a,1,.9\n.2,b,0,.8\n")
    with pytest.raises(InputError, match="2 columns are called 'p', and they differ in row 3"):
        reader.read(tmp_path / "p.csv", reading)


def test_two_attributes_with_one_name_are_refused():
    table = case("clean.csv")
    twins = table[["sex", "age"]].set_axis(["sex", "sex"], axis=1)
    with pytest.raises(InputError, match="have one name"):
        gather(table["model_0"], table["outcome"], twins)
    with pytest.raises(InputError, match="2 columns are called 'sex'"):
        gather(table.rename(columns={"age": "sex"}), "outcome", "sex", members="model_*")


@pytest.mark.parametrize(
    ("spelling", "positive"),
    [
        ({0: 0, 1: 1}, ""),
        ({0: "no", 1: "yes"}, ""),
        ({0: "out", 1: "in"}, "in"),
        ({0: -1, 1: 1}, ""),
    ],
)
def test_decisions_without_labels(spelling, positive, read):
    table = case("hires.csv").assign(hired=lambda t: t["hired"].map(spelling))
    found = read(table, groups="sex", members="hired", positive=positive)
    assert not found.predictions.has_labels and found.predictions.classes == (*spelling.values(),)
    assert sorted(rates(found, "pr")) == pytest.approx([0.3, 0.6])


@pytest.mark.parametrize(
    ("no", "yes"),
    [
        ("0.000000e+00", "1.000000e+00"),
        ("0.000", "1.000"),
        ("0.0000", "1.0000"),
        ("-", "+"),
        ("-1", "+1"),
    ],
)
def test_spellings_of_labels(no, yes, read):
    table = case("clean.csv")
    spelt = table.assign(outcome=np.where(table["outcome"], yes, no))
    assert read(spelt, **CLEAN).predictions.labels.tolist() == table["outcome"].tolist()


@pytest.mark.parametrize("votes", [False, True])
@pytest.mark.parametrize(
    "last",
    [(9, "Total", 0, 150, 1, 1, 1), (9, "Male", 30, 99, 1, 1, 1), (9, "Total", 0, 1, 1, 1, 1)],
)
def test_a_total_or_a_stray_label_is_located(last, votes, read):
    table = case("clean.csv").round(0 if votes else 4)
    table.loc[300] = last
    with pytest.raises(InputError, match=r"in row 30[02]\b"):
        read(table, **CLEAN)


def test_the_attribute_with_one_group_is_named(read):
    with pytest.raises(InputError, match=r"'site' needs two .* at least two groups"):
        read(case("clean.csv").assign(site="x"), **CLEAN | {"groups": ["sex", "site"]})


def test_a_newline_in_a_name_is_a_space(read):
    table = case("clean.csv").rename(columns={"outcome": "true\nclass", "sex": "legal\r\nsex"})
    found = read(table, label="true\nclass", groups="legal\r\nsex", members="model_*").predictions
    assert (found.target, *found.attributes) == ("true class", "legal sex")


def test_the_users_setting_is_carried(read):
    table = case("clean.csv").assign(w=np.arange(300) / 2, home=[f"h{i // 3}" for i in range(300)])
    table.loc[:2, "home"] = "NA"
    options = CLEAN | dict(weight="w", cluster="home", combine="vote", favourable="0")
    found = read(table, drop_missing=True, **options).predictions
    assert found.weights.tolist() == table["w"][3:].tolist()
    assert found.clusters.tolist() == (np.arange(297) // 3).tolist()
    assert (found.combine, found.favourable) == ("vote", 0)
    with pytest.raises(InputError, match=r"weights in 'w' .* row \d has -1"):
        read(table.eval("w = w - 1"), **options)
    with pytest.raises(InputError, match=r"favourable.* but the classes are 0, 1"):
        read(table, drop_missing=True, **options | {"favourable": "well"})


def test_the_command_and_python_agree_on_untidy_values(read):
    table = case("clean.csv")
    table.loc[0, ["sex", "model_0"]] = "male ", 1.0000001
    found = read(table, **CLEAN).predictions
    assert found.groups("sex")[1] == ["Female", "Male"] and found.probabilities.max() == 1


def test_pythons_own_values_stay_as_they_are():
    table = case("clean.csv")
    groups = {"band": pd.cut(table["age"], [0, 40, 200]), "code": table["age"].mod(2).astype(str)}
    found = gather(table, table["outcome"] == 1, groups, members="model_*", intersect=True)
    assert (found.predictions.target, found.predictions.classes) == ("outcome", (False, True))
    assert found.predictions.groups("band")[1] == [pd.Interval(0, 40), pd.Interval(40, 200)]
    assert found.predictions.groups("code")[1] == ["0", "1"]
    assert len(found.predictions.groups("band & code")[1]) == 4


def test_the_class_axis_follows_the_sorted_labels_or_the_given_order():
    rng, names = np.random.default_rng(0), ["low", "mid", "high"]
    scores, y, g = rng.dirichlet([1] * 3, 30), names * 10, [0, 1] * 15
    for given in (
        scores,
        scores[None],
        pd.DataFrame(scores),
    ):
        for classes in (None, names):
            found = gather(given, y, g, classes=classes).predictions
            assert found.classes == tuple(classes or sorted(names))
            assert [found.classes[label] for label in found.labels] == y
            np.testing.assert_allclose(found.probabilities[0, 0], scores)


def test_a_dict_of_models_or_of_scores_names_the_members():
    table = case("clean.csv")
    X, y = table.filter(like="model"), table["outcome"].map({0: "no", 1: "yes"})
    models = {name: LogisticRegression(C=c).fit(X, y) for name, c in {"a": 1, "b": 9}.items()}
    scores = {name: model.predict_proba(X)[:, 1] for name, model in models.items()}
    for found in (gather(models, y, table["sex"], X=X), gather(scores, y, table["sex"])):
        assert found.predictions.member_names == ("a", "b")
        np.testing.assert_allclose(found.predictions.probabilities[0, :, :, 1], [*scores.values()])


def test_a_continuous_attribute_is_to_be_cut():
    table = case("clean.csv")
    y, age = table["outcome"], table["age"] + 0.25
    assert "pandas.cut" in noted(fairens.group_rates, y, y, sensitive_features=age)[1]
    with pytest.raises(InputError, match=r"pandas\.cut"):
        gather(table["model_0"], y, age)
    assert (
        gather(table["model_0"], y, age.astype("category")).predictions.attributes["age"].nunique()
        == age.nunique()
    )


def test_compas_as_saved_gives_propublicas_false_positive_rates(shared):
    reading = Reading(label="two_year_recid", groups="race", members="decile_score", threshold=4.5)
    found, notes = noted(reader.read, shared / "data" / "compas" / "two_years.csv", reading)
    published = {"African-American": 0.4485, "Caucasian": 0.2345}
    assert rates(found, "fpr")[list(published)].to_dict() == pytest.approx(published, abs=5e-5)
    assert notes == ""
