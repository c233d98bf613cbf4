"""Containers, encodings and limits: the table that was saved, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import os
import uuid
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from fairens import InputError, Note, audit
from fairens.intake import files, reader
from fairens.intake.columns import as_text, typed
from fairens.intake.files import open_table
from fairens.intake.writing import write_table

TEXT = "y,g,p\n1,España,0.9\n0,Zürich,0.2\n"
CELLS = [["1", "España", "0.9"], ["0", "Zürich", "0.2"]]
FLAGS = "--label y --group g --members p"
FILE, PARQUET, NPZ = Path("table"), Path("table.parquet"), Path("table.npz")

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cells(content, path=FILE):
    path.write_bytes(content)
    return open_table(path, ["y", "g", "p"]).whole().to_numpy().tolist()


def parsed(table):
    return table.whole().apply(typed, decimal=table.decimal)


def zipped(contents):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return stream.getvalue()


PACK = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "ZIP": lambda content: zipped({"a.csv": content, "__MACOSX/._a": ""}),
}


@pytest.mark.parametrize("extension", PACK)
def test_a_compressed_table(extension):
    assert cells(PACK[extension](TEXT.encode()), Path(f"table.csv.{extension}")) == CELLS


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("plain_rows", [0, 120_000])
def test_every_encoding_even_if_it_shows_late(encoding, plain_rows):
    text = TEXT.replace("\n", "\n" + "1,ab,0.55\n" * plain_rows, 1)
    FILE.write_bytes(text.encode(encoding))
    assert open_table(FILE).whole().tail(2).to_numpy().tolist() == CELLS


NAMES = ["Métis", "São Tomé", "Ö", "Côte d’Ivoire", "Þórður", "Español", "Straße", "< 20 €", "a"]


@given(
    st.lists(st.sampled_from(NAMES), min_size=1, max_size=4),
    st.sampled_from(["g", "Région", "Âge"]),
    st.sampled_from(["cp1252", "utf-8", "utf-16", "utf-16-le", "utf-16-be"]),
)
def test_a_few_accents_in_a_short_file(tmp_path_factory, groups, heading, encoding):
    path = tmp_path_factory.getbasetemp() / "short.csv"
    path.write_bytes("".join(f"{g};1\r\n" for g in [heading, *groups]).encode(encoding))
    assert parsed(open_table(path, [heading]))[heading].tolist() == groups


def test_windows_text_is_noted_and_a_mixture_is_refused():
    with pytest.warns(Note, match="Windows-1252"):
        assert cells(TEXT.encode("cp1252")) == CELLS
    for first, second in [("utf-8", "cp1252"), ("cp1252", "utf-8")]:
        for between in (b"", b"1,ab,0.55\n" * 120_000):
            with pytest.raises(InputError, match="save it as UTF-8"):
                cells(TEXT.encode(first) + between + "1,Zürich,0.5\n".encode(second))


@given(
    st.lists(st.lists(st.text('ab ,;"\n\ré'), min_size=2, max_size=2), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(20, 60),
)
def test_cells_and_row_numbers_survive_any_quoting_and_any_blocks(
    tmp_path_factory, rows, separator, end, block
):
    rows, path = [["7", *row] for row in rows], tmp_path_factory.getbasetemp() / "quoted.csv"
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.writer(stream, delimiter=separator, lineterminator=end, quoting=csv.QUOTE_ALL)
        writer.writerows([["y", "g", "p"], [], *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BLOCK", block)
        table = open_table(path, ["y", "g", "p"]).whole()
    assert table.to_numpy().tolist() == rows
    assert table.index.tolist() == list(range(3, 3 + len(rows)))


def test_uneven_ends_and_spaces_before_quotes():
    FILE.write_bytes(b'y, g, p\n1, "a, b", 0.9,,\n\n0, 5" c, 0.2\n1, "d",0.3\n1,e,0.4,\n')
    table = parsed(open_table(FILE))
    assert table.to_dict("list") == {
        "y": [1, 0, 1, 1],
        "g": ["a, b", '5" c', "d", "e"],
        "p": [0.9, 0.2, 0.3, 0.4],
    }
    assert table.index.tolist() == [2, 4, 5, 6]


def test_a_null_character_does_not_make_a_file_wide():
    assert cells(TEXT.replace("Es", "E\0s").encode())[1] == CELLS[1]


def test_a_pattern_alone_finds_the_header():
    FILE.write_text("Scores, by model, 2026\n\nModel 1;Model 2\n0,5;0,25\n")
    assert parsed(open_table(FILE, ["model_*"])).to_dict("list") == {
        "Model 1": [0.5],
        "Model 2": [0.25],
    }


@pytest.mark.parametrize(
    ("extension", "content", "message"),
    [
        ("csv", b'y,p,g\n1,.9,a\n0,.1,"b\n1,.8,a\n0,.3,"b"\n', "row 3: a stray quote"),
        ("csv", 2 * TEXT.encode(), "header again in row 4"),
        ("csv", TEXT.replace("España", "Москва").encode("cp1251", "ignore"), "give encoding="),
        ("jsonl", b'{"y":1,"g":"a"}\n', "none of the columns .* goes by the extension"),
        ("csv", pd.DataFrame({"y": [1]}).to_parquet(), "goes by the extension"),
        ("csv", gzip.compress(TEXT.encode(), mtime=0), "goes by the extension"),
        ("xlsx", TEXT.encode(), "not a zip file"),
        ("zip", zipped({"a.csv": TEXT, "b.csv": TEXT}), "holds 2 files"),
        ("gz", gzip.compress(TEXT.encode() + b"1" * 2**25, 1), "a line of over"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_refused_with_its_cause(extension, content, message):
    with pytest.raises(InputError, match=message):
        cells(content, Path(f"table.{extension}"))


def test_a_polars_table_may_have_a_column_that_arrow_lacks():
    polars = pytest.importorskip("polars")
    table = polars.DataFrame({"y": [0, 1] * 4, "g": list("aabb") * 2, "p": [0.2, 0.7] * 4})
    table = table.with_columns(id=polars.Series(range(8), dtype=polars.Int128))
    report = audit(table, y_true="y", sensitive_features="g", members="p")
    assert report.tasks[0].predictions.labels.tolist() == [0, 1] * 4


def test_a_column_that_arrow_cannot_open_gets_advice_that_works():
    polars = pytest.importorskip("polars")
    table = polars.DataFrame({"y": [1], "id": polars.Series([2**100], dtype=polars.Int128)})
    table.write_parquet(PARQUET)
    with pytest.raises(InputError, match="Save that column as text"):
        open_table(PARQUET)
    table.cast({"id": polars.String}).write_parquet(PARQUET)
    assert parsed(open_table(PARQUET)).to_dict("list") == {"y": [1], "id": [str(2**100)]}


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_named_and_not_waited_for():
    os.mkfifo(FILE)
    with pytest.raises(InputError, match="pipe"):
        open_table(FILE)


def test_a_folder_of_parquet_files_with_its_partitions():
    pd.read_csv(io.StringIO(TEXT)).to_parquet(FILE, partition_cols=["g"])
    (FILE / "_SUCCESS").touch()
    predictions = reader.load(FILE, FLAGS)
    assert predictions.attributes["g"].tolist() == ["España", "Zürich"]
    assert predictions.probabilities[0, 0, :, 1].tolist() == [0.9, 0.2]


def test_merged_cells_are_named():
    table = pd.DataFrame({"g": list("aabb"), "id": range(4), "y": [0, 1] * 2, "p": 0.5})
    table.set_index(["g", "id"]).to_excel("book.xlsx")
    with pytest.raises(InputError, match="merged"):
        reader.load("book.xlsx", FLAGS)


def test_too_long_an_array_is_refused_from_its_header():
    header = io.BytesIO()
    shape = {"descr": "|i1", "fortran_order": False, "shape": (60_000_000,)}
    np.lib.format.write_array_header_1_0(header, shape)
    NPZ.write_bytes(zipped({f"{name}.npy": header.getvalue() for name in "ygp"}))
    with pytest.raises(InputError, match="more than 50,000,000 rows"):
        reader.load(NPZ, FLAGS)


def test_the_product_of_sizes_is_limited(monkeypatch):
    FILE.write_text("y,g,p\n" + "".join(f"{i},{i % 2},{i}\n" for i in range(10)))
    monkeypatch.setattr(reader, "MOST_CELLS", 99)
    with pytest.raises(InputError, match="1 members × 10 rows × 10 classes"):
        reader.load(FILE, FLAGS)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"note": ["x" * 32_768]}), "32,768 characters"),
        (pd.DataFrame({"ratio": [np.inf]}), "cannot hold 'inf'"),
        (pd.DataFrame({"note": ["\x01"]}), "in column 'note'"),
        (pd.DataFrame(np.zeros((1, 16_385))), "16,384 columns"),
    ],
)
def test_a_sheet_is_never_silently_cut(table, message):
    with pytest.raises(InputError, match=message):
        write_table([table], Path("out.xlsx"))
    assert list(Path().iterdir()) == []


def test_an_unwritable_output_is_refused_before_any_row_is_read():
    FILE.touch()
    with pytest.raises(InputError, match="Cannot write"):
        write_table(map(pytest.fail, ["a row was read"]), FILE / "out.parquet")


@pytest.mark.parametrize(("separator", "end"), [("\t", "\n"), (",", "\r\n"), (";", "\r")])
@pytest.mark.parametrize(
    "marks",
    [
        {5: '"', 60: '"'},
        {5: '"', 6: '"'},
        {0: '"', 1: '"', 99: '"'},
        {97: '"'},
        {7: '"tall', 30: "5'11\""},
    ],
    ids=str,
)
@pytest.mark.parametrize("place", [0, 2, 3])
def test_stray_quotes_take_no_rows(separator, end, marks, place):
    rows = [[str(i % 2), "ab"[i % 3 > 0], f"0.{i}"] for i in range(100)]
    for i, row in enumerate(rows):
        row.insert(place, marks.get(i, "x"))
    header = ["y", "g", "p"]
    header.insert(place, "remark")
    text = "".join(separator.join(row) + end for row in [header, *rows])
    with pytest.raises(InputError, match=f"row {min(marks) + 2}: .*stray quote"):
        cells(text.encode())
    assert len(cells(text.replace('"', "").encode())) == 100


def test_a_paragraph_is_a_cell_whatever_its_commas():
    for remark in ["so,\nto be, or, not", "so\nto be, or, not, then", "a\n\nb\n"]:
        content = f'y,g,p,remark\n1,a,.5,"{remark}"\n0,b,.5,\n'
        assert [row[3] for row in cells(content.encode())] == [remark, ""]
    with pytest.raises(InputError, match="row 2: a stray quote"):
        cells(b'y,g,p,remark\nno,a,no,"\nyes,b,no,x\nno,b,yes,"\nyes,a,no,x\n')


def weights_read(weights, separator, score):
    rows = [["y", "g", "p", "w"], ["0", "a", score, weights[0]], ["1", "b", "0", weights[1]]]
    with FILE.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows(rows)
    return parsed(open_table(FILE))["w"].tolist()


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("score", ["0.25", "0,25", "1"])
@pytest.mark.parametrize(
    ("weights", "meant"),
    [
        (["1,051.5", "2,000"], [1051.5, 2000]),
        (["1.051,5", "2.000"], [1051.5, 2000]),
        (["1\u00a0051,5", "2\u202f000"], [1051.5, 2000]),
        (["1 051.5", "2’000"], [1051.5, 2000]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1.234", "9,5"], [1234, 9.5]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["１３．５", "2"], [13.5, 2]),
        (["12,5 %", "−1e2"], [0.125, -100]),
    ],
)
def test_a_number_with_one_reading_is_read(separator, score, weights, meant):
    assert weights_read(weights, separator, score) == meant


@pytest.mark.parametrize(
    ("separator", "score", "weights"),
    [
        (";", "0,25", ["1.234", "987"]),
        ("\t", "0,25", ["1.234", "2.500"]),
        (";", "1", ["1.234", "2.500"]),
        ("\t", "1", ["1.234", "987"]),
        (",", "0.25", ["1,234", "987"]),
    ],
)
def test_a_number_with_two_readings_is_refused_with_advice_that_works(separator, score, weights):
    with pytest.raises(InputError, match=r"'w' has '1.234' in rows? 2.* thousands or decimals"):
        weights_read(weights, separator, score)
    assert weights_read(["1234", "987"], separator, score) == [1234, 987]
    assert weights_read([f"{weights[0]}0", "987"], separator, score) == [1.234, 987]


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from(".,")
)
def test_numbers_are_read_exactly(values, mark):
    column = pd.Series([repr(value).replace(".", mark) for value in values], dtype="string")
    assert typed(column, mark).tolist() == values


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (["007", "12"], ["007", "12"]),
        (["0x1F", "12"], ["0x1F", "12"]),
        (["1" * 20, "12"], ["1" * 20, "12"]),
        ([str(2**59 + 1), ""], [2**59 + 1, None]),
        (["NA", " None ", "#N/A"], ["NA", "None", None]),
        (["0,5", "NA"], ["0.5", "NA"]),
        (["TRUE", "false"], [True, False]),
        (["", " "], [None, None]),
    ],
)
def test_ids_and_names_stay_whole(given, meant):
    column = typed(pd.Series(given, dtype="string"))
    assert [None if pd.isna(value) else value for value in column.tolist()] == meant


@pytest.mark.parametrize("separator", ",;\t")
def test_three_decimals_are_ordinary_in_a_file_of_decimal_points(separator):
    FILE.write_text("y,g,p,w\n0,a,0.25,1.234\n1,b,0.5,2.500\n1,a,0.5,2\n".replace(",", separator))
    assert reader.load(FILE, f"{FLAGS} --weight w").weights.tolist() == [1.234, 2.5, 2]


@pytest.mark.parametrize(
    ("label", "group", "score"),
    [
        (pa.float16(), pa.string_view(), pa.float16()),
        (pa.decimal128(38, 9), pa.binary(), pa.decimal128(38, 9)),
        (pa.decimal128(22, 3), pa.binary_view(), pa.string_view()),
        (pa.string_view(), pa.large_string(), pa.decimal256(50, 20)),
        (pa.uint8(), pa.dictionary(pa.int8(), pa.string()), pa.dictionary(pa.int8(), pa.string())),
    ],
    ids=str,
)
def test_every_type_of_parquet_column_is_read_as_its_values(label, group, score):
    y, g, p = [0, 1, 1, 0], ["Zürich", "b", "b", "Zürich"], ["0", "0.75", "0.5", "0.25"]
    cast = {
        "y": pa.array(y).cast(label if label != pa.string_view() else pa.string()).cast(label),
        "g": pa.array(g).cast(group),
        "p": pa.array(p).cast(score),
    }
    parquet.write_table(pa.table(cast), PARQUET)
    predictions = reader.load(PARQUET, FLAGS)
    assert (predictions.classes, predictions.labels.tolist()) == ((0, 1), y)
    assert predictions.attributes["g"].tolist() == g
    assert predictions.probabilities[0, 0, :, 1].tolist() == list(map(float, p))


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet"])
def test_any_cell_of_a_parquet_file_is_written_whole(name):
    key, long = uuid.UUID(int=2**100 + 7), [i / 7 for i in range(1_200)]
    given = {
        "uuid": (pa.array([key.bytes, None], pa.uuid()), str(key)),
        "list": (pa.array([long, None]), str(long)),
        "month": (pa.array(pd.PeriodIndex(["2020-01", None], freq="M")), "2020-01"),
        "band": (pa.array(pd.arrays.IntervalArray.from_tuples([(0.0, 1.5), None])), "(0.0, 1.5]"),
        "view": (pa.array(["a", None], pa.string_view()), "a"),
        "tags": (pa.array([["a"], None], pa.list_(pa.string_view())), "['a']"),
        "struct": (pa.array([{"n": 2**60}, None]), str({"n": 2**60})),
        "bytes": (pa.array([b"\x00\xff", None]), "00ff"),
        "tiny": (pa.array([Decimal("1E-9"), None]), "0.000000001"),
        "half": (pa.array([0.5, None]).cast(pa.float16()), "0.5"),
        "row": (pa.array([1, 2]), "1"),
    }
    parquet.write_table(pa.table({n: cells for n, (cells, _) in given.items()}), PARQUET)
    write_table((part[part["row"] > 0] for part in open_table(PARQUET).chunks()), Path(name))
    written = open_table(name).whole().apply(as_text)
    expected = {n: [text, ""] for n, (_, text) in given.items()} | {"row": ["1", "2"]}
    if name == "out.xlsx":  # in which it is a number
        expected["tiny"] = ["1e-09", ""]
    assert written.to_dict("list") == expected


def test_a_strict_workbook_is_named():
    pd.read_csv(io.StringIO(TEXT)).to_excel("book.xlsx", index=False)
    with zipfile.ZipFile("book.xlsx") as book:
        parts = {name: book.read(name) for name in book.namelist()}
    for name in (b"spreadsheetml", b"officeDocument"):
        usual, strict = b"schemas.openxmlformats.org/%s/2006/", b"purl.oclc.org/ooxml/%s/"
        parts = {n: part.replace(usual % name, strict % name) for n, part in parts.items()}
    assert b"purl.oclc" in parts["xl/workbook.xml"]
    with pytest.raises(InputError, match="Strict Open XML"):
        cells(zipped(parts), Path("strict.xlsx"))


@pytest.mark.parametrize("kind", ["csv", "parquet", "folder", "npz", "array"])
def test_too_wide_a_table_is_refused_on_opening(kind, monkeypatch):
    monkeypatch.setattr(files, "MOST_COLUMNS", 9)
    wide = pd.DataFrame(np.zeros((2, 10))).add_prefix("c")
    path = {"parquet": PARQUET, "npz": NPZ, "array": NPZ}.get(kind, FILE)
    if kind == "folder":
        path.mkdir()
        wide.to_parquet(path / "part.parquet")
    elif path == NPZ:
        np.savez(path, **(wide if kind == "npz" else {"y": [0, 1], "p": wide.iloc[:, 1:]}))
    else:
        getattr(wide, f"to_{kind}")(path, index=False)
    with pytest.raises(InputError, match="10 columns, and the limit is 9"):
        open_table(path)


@pytest.mark.parametrize("row", ["1,a,0.5\n", '1,"a\nb\nc",0.5\n', "1,a,0.5\n\n\n"])
def test_far_too_many_rows_are_counted_and_not_read(row, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 1_000)
    FILE.write_text("y,g,p\n" + row * 1_000)
    assert len(open_table(FILE).whole(most_rows=1_000)) == 1_000
    FILE.write_text("y,g,p\n" + row * 500 + "a faulty row\n" + row * 1_500)
    with pytest.raises(InputError, match="more than 1,000 rows"):
        open_table(FILE).whole(most_rows=1_000)
