"""A file gives the same predictions however it was saved, or a message that names the cause."""

import pickle
import re
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

from fairens.errors import InputError
from fairens.intake import files, reader
from fairens.intake.options import Reading

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FLAGS = "--label outcome --group sex --group region --members 'model_*'"
MEMBERS = ["model_0", "model_1", "model_2"]
FILE = Path("scores.csv")


def assert_read_as(predictions, scores):
    assert predictions.probabilities.shape == (1, 3, len(scores), 2)
    assert np.allclose(predictions.probabilities[0, :, :, 1], scores[MEMBERS].T, rtol=0, atol=1e-7)
    assert predictions.labels.tolist() == (scores["outcome"] == "yes").tolist()
    assert predictions.attributes.to_dict("list") == scores[["sex", "region"]].to_dict("list")


def load(table, flags=FLAGS):
    table.to_csv(FILE, index=False)
    return reader.load(FILE, flags)


def with_cell(table, column, value, row=3):
    return table.assign(**{column: table[column].astype(object).mask(table.index == row, value)})


def csv(table, **options):
    return table.to_csv(index=False, lineterminator="\n", **options)


SAVED = {
    "clean": lambda t: csv(t),
    "decimal commas": lambda t: csv(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: csv(t, decimal=","),
    "tabs": lambda t: csv(t, sep="\t"),
    "bars": lambda t: csv(t, sep="|"),
    "byte-order mark": lambda t: csv(t.iloc[:, 1:]).encode("utf-8-sig"),
    "utf-16": lambda t: csv(t, sep="\t").encode("utf-16"),
    "utf-16 unmarked": lambda t: csv(t).encode("utf-16-be"),
    "windows": lambda t: csv(t).replace("\n", "\r\n").encode("cp1252"),
    "old mac": lambda t: csv(t).replace("\n", "\r"),
    "decomposed accents": lambda t: unicodedata.normalize("NFD", csv(t)),
    "title": lambda t: "Scores, by sex\nlabel,outcome\n\n" + csv(t),
    "separator line": lambda t: "sep=;\n" + csv(t, sep=";"),
    "blank rows": lambda t: csv(t).replace("\n005", "\n\n  \n,,,,,,,\n005") + ",,,\n\n",
    "index": lambda t: t.to_csv(),
    "r row names": lambda t: t.to_csv(sep="\t", index_label=False),
    "spaces": lambda t: csv(t).replace(",", " , "),
    "trailing separator": lambda t: csv(t).replace("\n", ",\n"),
    "headers as words": lambda t: csv(t.rename(columns=lambda c: c.replace("_", " ").title())),
    "reversed columns": lambda t: csv(t.iloc[:, ::-1]),
    "mixed case": lambda t: csv(t).replace("female", "FEMALE", 2).replace("yes", "Yes", 3),
    "percent signs": lambda t: csv(t, float_format="{:.2%}".format),
    "booleans": lambda t: csv(t.assign(outcome=t["outcome"] == "yes")),
    "whole floats": lambda t: csv(t.assign(outcome=np.where(t["outcome"] == "yes", 1.0, -1.0))),
    "parquet": lambda t: t.astype({"sex": "category", "model_0": "float32"}).to_parquet(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_reads_alike_however_it_was_saved(how, scores, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 4 * 300)
    content = SAVED[how](scores)
    path = FILE.with_suffix(".parquet") if how == "parquet" else FILE
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert_read_as(reader.load(path, FLAGS), scores)


def test_a_workbook_is_searched_for_the_table(scores):
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="Notes")
        scores.to_excel(book, sheet_name="Old", startrow=2, startcol=1, index=False)
    assert_read_as(reader.load("book.xlsx", FLAGS), scores)
    with pd.ExcelWriter("book.xlsx", mode="a") as book:
        scores[:99].to_excel(book, sheet_name="New")
    with pytest.raises(InputError, match="--sheet"):
        reader.load("book.xlsx", FLAGS)
    assert_read_as(reader.load("book.xlsx", FLAGS, sheet="new"), scores[:99])


def test_an_id_that_a_sheet_pads_with_zeros_keeps_them():
    book = openpyxl.Workbook()
    book.active.append(["id", "sex"])
    book.active.append([7, "male"])
    book.active["A2"].number_format = "000"
    book.save("book.xlsx")
    assert files.open_table("book.xlsx").whole()["id"].tolist() == ["007"]


def test_another_encoding_can_be_named(scores):
    scores["region"] = scores["region"].replace("Zürich", "Москва")
    FILE.write_bytes(csv(scores).encode("cp1251"))
    with pytest.raises(InputError, match="--encoding"):
        reader.load(FILE, FLAGS)
    assert_read_as(reader.load(FILE, FLAGS, encoding="cp1251"), scores)


def test_a_long_table_in_any_order_equals_the_wide_one(scores):
    long = scores.melt(scores.columns[:5], var_name="model", value_name="score")
    long = pd.concat([long[:300], long[300:].sample(frac=1, random_state=0)])
    flags = "--label outcome --group sex --group region --members score"
    with pytest.raises(InputError, match="--member-column"):
        load(long, flags)
    flags += " --member-column model --key id"
    assert_read_as(load(long, flags), scores)
    two = pd.concat([long.assign(run=1), long.assign(run=2, score=0.5)])
    runs = load(two, flags + " --run-column run --as-is")
    assert runs.probabilities.shape == (2, 3, 300, 2) and (runs.probabilities[1] == 0.5).all()
    for table, message in [
        (two, "repeated for one member"),
        (long[:-1], "missing in 1 row"),
        (with_cell(long, "sex", "other"), "'sex' differs between the rows"),
    ]:
        with pytest.raises(InputError, match=message):
            load(table, flags)


def test_logits_and_two_columns_a_member(scores):
    assert_read_as(load(scores.assign(**logit(scores[MEMBERS])), FLAGS + " --logits"), scores)
    for no, yes in (("no", "yes"), ("0", "1")):
        both = [(1 - scores[MEMBERS]).add_suffix(f"_{no}"), scores[MEMBERS].add_suffix(f"_{yes}")]
        assert_read_as(load(pd.concat([scores.drop(columns=MEMBERS), *both], axis=1)), scores)


def test_two_members_are_not_mistaken_for_two_classes(scores):
    two = scores.drop(columns="model_2")
    assert load(two).n_members == 2
    assert load(two.assign(model_0=1 - two["model_1"])).n_members == 1
    with pytest.raises(InputError, match="two members, or one member's two classes"):
        load(two, FLAGS + " --logits")
    assert load(two, FLAGS.replace("*", "{member}") + " --logits --as-is").n_members == 2


def test_runs_are_marked_in_the_pattern(scores):
    table = scores.assign(**{f"r{r}_m{m}": (10 * r + m) / 1000 for m in (10, 2) for r in (1, 0)})
    found = load(table, "--label outcome --group sex --members 'r{run}_m*' --as-is")
    assert found.probabilities[:, :, 0, 1].tolist() == [[0.002, 0.01], [0.012, 0.02]]


def test_multiclass_in_every_layout(pets):
    table, array = pets
    flags, names = "--label pet --group sex", list(table.columns[3:])
    long = table.melt(["id", "pet", "sex"], value_name="p")
    long[["model", "class"]] = long.pop("variable").str.split("_", expand=True)
    half_long = long.pivot(index=["id", "pet", "sex", "model"], columns="class", values="p")
    numbered = dict(zip(names, [f"m{m}_{c}" for m in (0, 1) for c in (2, 1, 0)], strict=True))
    for saved, options in [
        (table, "--members 'm*'"),
        (table.assign(**np.log(table[names]) + 3), "--members 'm*' --logits"),
        (table.rename(columns={n: f"p_{n[3:]}_{n[1]}" for n in names}), "--members 'p_{class}_?'"),
        (table.rename(columns=numbered), "--members 'm*' --classes 'pig,guinea pig,cat'"),
        (long, "--members p --key id --member-column model --class-column class"),
        (
            half_long.add_prefix("p_").reset_index(),
            "--members 'p_*' --key id --member-column model",
        ),
    ]:
        assert np.allclose(load(saved, f"{flags} {options}").probabilities, array[None]), options
    for saved, message in [
        (table.rename(columns=numbered), "--classes"),
        (table.drop(columns="m1_pig"), "one column for each of the classes"),
        (with_cell(table, "m1_cat", 1.0), "do not add up to 1 in row 5"),
    ]:
        with pytest.raises(InputError, match=message):
            load(saved, f"{flags} --members 'm*'")


def test_arrays_of_every_shape(pets, scores):
    table, array = pets
    y, sex = pd.factorize(table["pet"], sort=True)[0], list(table["sex"])
    for saved, expected in [
        (array, array[None]),
        (array.transpose(1, 0, 2), array[None]),
        (array[0], array[None, :1]),
        (np.stack([array, array[::-1]]), np.stack([array, array[::-1]])),
    ]:
        np.savez("arrays.npz", p=saved, y=y, sex=sex)
        found = reader.load("arrays.npz", label="y", groups="sex", members="p").probabilities
        assert found.shape == expected.shape and np.allclose(found, expected)
    texts = {name: list(scores[name]) for name in ("outcome", "sex", "region")}
    np.savez("arrays.npz", model_scores=scores[MEMBERS].T, **texts)
    assert_read_as(reader.load("arrays.npz", FLAGS), scores)
    logits = logit(scores[MEMBERS].T.to_numpy())
    np.savez("arrays.npz", model_logits=np.stack([0 * logits, logits], axis=-1), **texts)
    assert_read_as(reader.load("arrays.npz", FLAGS, logits=True), scores)
    np.savez("arrays.npz", model_logits=np.stack([logits[:2]] * 5), **texts)
    assert reader.load("arrays.npz", FLAGS, logits=True).probabilities.shape == (5, 2, 300, 2)


def test_a_class_that_nobody_has_keeps_its_scores(pets):
    table, array = pets
    found = load(table.replace("pig", "cat"), "--label pet --group sex --members m?_{class}")
    assert found.classes == ("cat", "guinea pig", "pig")
    assert np.allclose(found.probabilities[0], array)


@pytest.mark.parametrize(("no", "yes"), [("no", "yes"), (0, 1), (-1, 1), (1, 2), (1, 0)])
def test_votes_become_probabilities_of_zero_and_one(no, yes, scores):
    votes = scores[MEMBERS] > 0.5
    table = scores.assign(outcome=np.where(scores["outcome"] == "yes", yes, no))
    table[MEMBERS] = np.where(votes, yes, no)
    found = load(table, f"{FLAGS} --positive {yes}")
    assert_read_as(found, scores.assign(**votes.astype(float)))
    assert found.classes == (no, yes) and not found.has_scores


def test_cuts_and_intersections(scores):
    scores.loc[:3, "age"] = [29, 30, 49, 50]
    found = load(scores, "--label outcome --group age --group sex+age --cut age=50,30 --members m*")
    bands = ["under 30", "30 to under 50", "30 to under 50", "50 and over"]
    assert found.attributes["age"][:4].tolist() == bands
    assert found.attributes["sex & age"][0] == f"{scores['sex'][0]} & under 30"


@pytest.mark.parametrize(
    ("change", "extra", "message"),
    [
        (lambda t: t, "--label outcme", "Did you mean 'outcome'?"),
        (lambda t: t, "--members modl_*", "Did you mean 'model_"),
        (lambda t: t, "--group age", "--cut 'age="),
        (lambda t: t, "--cut age=40", "not given with --group"),
        (lambda t: t, "--cut age=old", "--cut needs a column and numbers"),
        (lambda t: t, "--group id --cut id=each", "at most 100"),
        (lambda t: t, "--label id", "from 2 to 100 classes"),
        (lambda t: t, "--positive maybe", "the classes are 'no', 'yes'"),
        (lambda t: t, "--split region", "--fit-on"),
        (lambda t: t.replace({"yes": "high", "no": "low"}), "", "Say so with --positive"),
        (lambda t: t.assign(sex="male"), "", "at least two groups"),
        (lambda t: t.assign(Sex="x", SEX="y").drop(columns="sex"), "", "2 columns are called"),
        (lambda t: t[:0], "", "no rows"),
        (lambda t: with_cell(t, "sex", " "), "", "missing in 1 row: 'sex' in row 5"),
        (lambda t: with_cell(t, "outcome", "NA"), "", "'outcome' in row 5"),
        (lambda t: with_cell(t, "model_1", "#N/A"), "", "'model_1' in row 5"),
        (lambda t: with_cell(t, "model_1", "about 1"), "", "has 'about 1' in row 5"),
        (lambda t: with_cell(t, "model_1", -2), "", "-2 in row 5. If these are logits"),
        (lambda t: t.assign(model_0=100 * t["model_0"]), "", "percentages"),
        (
            lambda t: with_cell(t, "age", "1,234"),
            "--group age --cut age=9",
            "thousands or decimals",
        ),
    ],
)
def test_a_fault_is_named(change, extra, message, scores):
    with pytest.raises(InputError, match=re.escape(message)):
        load(change(scores), f"{FLAGS} {extra}")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda t: b"", "is empty"),
        (lambda t: csv(t).replace("\n005,", "\n005,,").encode(), "row 7: .* this row has 9"),
        (lambda t: csv(t).replace("\n005,", "\n").encode(), "row 7: .* this row has 7"),
        (lambda t: csv(t).replace("\n005,", '\n"005,').encode(), "row 7: .*stray quote"),
        (lambda t: csv(t).replace("ü", "Ё").encode() + b"\xff", "--encoding"),
        (pickle.dumps, "goes by the extension"),
    ],
)
def test_a_damaged_file_is_refused(damage, message, scores):
    FILE.write_bytes(damage(scores))
    with pytest.raises(InputError, match=message):
        reader.load(FILE, FLAGS)


@pytest.mark.parametrize("extension", ["csv.gz", "csv.zip", "parquet", "xlsx"])
def test_a_file_that_was_cut_short_is_refused(extension, scores):
    path = Path(f"scores.{extension}")
    {"parquet": scores.to_parquet, "xlsx": scores.to_excel}.get(extension, scores.to_csv)(path)
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(InputError, match="cannot be read"):
        reader.load(path, FLAGS)


def test_an_array_of_objects_is_never_unpickled():
    class MakesAFolder:
        def __reduce__(self):
            return Path.mkdir, (Path("unpickled"),)

    np.savez("arrays.npz", outcome=np.array([MakesAFolder()]))
    with pytest.raises(InputError, match="pickled"):
        reader.load("arrays.npz", FLAGS)
    assert not Path("unpickled").exists()


def test_too_many_rows_or_members_are_refused(scores, monkeypatch):
    many = pd.DataFrame(0.5, scores.index, [f"model_x{i}" for i in range(1000)])
    with pytest.raises(InputError, match="1,003 members"):
        load(scores.join(many)[:20])
    monkeypatch.setattr(reader, "MOST_SCORES", 600)
    with pytest.raises(InputError, match="more than 200 rows"):
        load(scores)


def test_rows_are_dropped_only_on_request_and_never_silently(scores):
    with pytest.warns(UserWarning, match="Left out 1 row, .* 'model_2' in row 5"):
        found = load(with_cell(scores, "model_2", ""), FLAGS + " --drop-missing")
    assert_read_as(found, scores.drop(index=3))


def test_a_split_column_is_followed(scores):
    with pytest.warns(UserWarning, match="Left out the training rows"):
        found = load(scores.assign(part=["Train", "val", "test"] * 100), FLAGS + " --split part")
    assert list(found.split) == ["validation", "test"] * 100
    assert list(found.with_tuning_rows().split) == list(found.split)
    found = load(scores.assign(part=[2023, 2024] * 150), FLAGS + " --split part --fit-on 2023")
    assert list(found.split) == ["validation", "2024"] * 150


def test_a_seeded_split_halves_every_group_and_class(scores):
    found = load(scores)
    fitting = pd.Series(found.with_tuning_rows().split == "validation")
    strata = fitting.groupby([scores["sex"], scores["region"], scores["outcome"]])
    assert (abs(strata.sum() - strata.size() / 2) <= 0.5).all()
    assert (fitting != (found.with_tuning_rows(seed=1).split == "validation")).any()
    sizes = found.with_tuning_rows(fairness=True).split.value_counts()
    assert sizes.to_dict() == {"test": 150, "validation": 75, "fairness": 75}


@given(st.text(min_size=1), st.lists(st.text(min_size=1)), st.booleans())
def test_options_survive_being_written_as_flags(label, groups, logits):
    reading = Reading(label=label, groups=groups, logits=logits)
    assert Reading.from_flags(reading.flags()) == reading
