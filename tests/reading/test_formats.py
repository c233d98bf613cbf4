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

from fairens import InputError, Note
from fairens.intake import columns, delimited, reader, table
from fairens.intake.formats import open_table
from fairens.intake.writing import write_table

TEXT = "y,g,p\n1,España,0.9\n0,Zürich,0.2\n"
CELLS = [["1", "España", "0.9"], ["0", "Zürich", "0.2"]]
FLAGS = "--label y --group g --members p"
FILE = Path("table")

pytestmark = pytest.mark.filterwarnings("ignore::fairens.errors.Note")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cells(content):
    FILE.write_bytes(content)
    return open_table(FILE, ["y", "g", "p"]).read().to_numpy().tolist()


def zipped(files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        lambda b: zipped({"a.csv": b, "__MACOSX/._a": ""}),
    ],
)
def test_a_compressed_table(pack):
    assert cells(pack(TEXT.encode())) == CELLS


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("plain_rows", [0, 120_000])
def test_every_encoding_even_if_it_shows_late(encoding, plain_rows):
    text = TEXT.replace("\n", "\n" + "1,ab,0.55\n" * plain_rows, 1)
    FILE.write_bytes(text.encode(encoding))
    assert open_table(FILE).read().tail(2).to_numpy().tolist() == CELLS


@given(
    st.lists(st.lists(st.text('a1 ,;"\n\ré'), min_size=2, max_size=2), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(20, 60),
)
def test_cells_and_row_numbers_survive_any_quoting_and_any_blocks(
    tmp_path_factory, rows, separator, end, block
):
    rows, path = [["x", *row] for row in rows], tmp_path_factory.getbasetemp() / "quoted.csv"
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.writer(stream, delimiter=separator, lineterminator=end, quoting=csv.QUOTE_ALL)
        writer.writerows([["y", "g", "p"], [], *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK", block)
        table = open_table(path, ["y", "g", "p"]).read()
    assert table.to_numpy().tolist() == rows
    assert table.index.tolist() == list(range(3, 3 + len(rows)))


def test_uneven_ends_and_spaces_before_quotes():
    found = cells(b'y, g, p\n1, "a, b", 0.9,,\n\n0, 5" c, 0.2\n1,"d",0.3,\n')
    assert found == [["1", "a, b", "0.9"], ["0", '5" c', "0.2"], ["1", "d", "0.3"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'y,p,g\n1,.9,a\n0,.1,"b\n1,.8,a\n0,.3,"b"\n', "row 3: a stray quote"),
        (2 * TEXT.encode(), "header again in row 4"),
        (pd.DataFrame({"y": [1]}).to_json(orient="records", lines=True).encode(), "JSON Lines"),
        (gzip.compress(b'[{"y": 1}]'), "JSON"),
        (b"$FL2@(#) SPSS DATA FILE", "SPSS"),
        (zipped({"a.csv": TEXT, "b.csv": TEXT}), "archive of 2 files"),
        (zipped({"mimetype": "", "content.xml": ""}), "OpenDocument"),
        (gzip.compress(TEXT.encode() + b"1" * 2**25, 1), "a line of over"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_named(content, message):
    with pytest.raises(InputError, match=message):
        cells(content)


@pytest.mark.parametrize("version", [114, 118])
def test_stata_is_named(version):
    pd.DataFrame({"y": [1]}).to_stata(FILE, version=version)
    with pytest.raises(InputError, match="Stata"):
        open_table(FILE)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_named_and_not_waited_for():
    os.mkfifo(FILE)
    with pytest.raises(InputError, match="pipe"):
        open_table(FILE)


def test_a_folder_of_parquet_files_with_its_partitions():
    pd.read_csv(io.StringIO(TEXT)).to_parquet(FILE, partition_cols=["g"])
    (FILE / "_SUCCESS").touch()
    found = reader.load(FILE, FLAGS)
    assert found.attributes["g"].tolist() == ["España", "Zürich"]
    assert found.probabilities[0, 0, :, 1].tolist() == [0.9, 0.2]


def test_merged_cells_are_named():
    table = pd.DataFrame({"g": list("aabb"), "id": range(4), "y": [0, 1] * 2, "p": 0.5})
    table.set_index(["g", "id"]).to_excel("book.xlsx")
    with pytest.raises(InputError, match="merged"):
        reader.load("book.xlsx", FLAGS)


def test_too_long_an_array_is_refused_from_its_header():
    header = io.BytesIO()
    shape = {"descr": "|i1", "fortran_order": False, "shape": (60_000_000,)}
    np.lib.format.write_array_header_1_0(header, shape)
    FILE.write_bytes(zipped({f"{name}.npy": header.getvalue() for name in "ygp"}))
    with pytest.raises(InputError, match="more than 50,000,000 rows"):
        reader.load(FILE, FLAGS)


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
        {99: '"'},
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
    with pytest.warns(Note) as notes:
        assert cells(text.encode()) == rows
    assert f"row {min(marks) + 2}: a stray quote" in str(notes[0].message)


def test_quotes_that_may_have_taken_rows_are_noted_and_a_real_paragraph_is_not(recwarn):
    assert len(cells(b'y,g,p,remark\n1,a,.5,"so,\nto be, or, not"\n0,b,.5,\n')) == 2
    assert len(cells(b'id,remark,y,g,p\n1,"so, 2, or, not\nto be, then",1,a,.5\n')) == 1
    assert not [note for note in recwarn if "stray" in str(note.message)]
    words = b'y,g,p,remark\nno,a,no,"\nyes,b,no,x\nno,b,yes,"\nyes,a,no,x\n'
    with pytest.warns(Note, match="row 2: .* delete the quotes"):
        assert len(cells(words)) == 2
    assert len(cells(words.replace(b'"', b""))) == 4
    assert len(cells(words.replace(b"x\n", b"x\nno,a,no,x\n", 1))) == 5


@pytest.mark.parametrize(
    ("separator", "score", "weights", "meant"),
    [
        (";", "0,25", ["1.234", "987"], [1234, 987]),
        (";", "0,25", ["1.234", "2.500"], [1234, 2500]),
        ("\t", "0,25", ["1.234", "2.500"], [1234, 2500]),
        (";", "1", ["1.234", "2.500"], [1234, 2500]),
        ("\t", "1", ["12.345", "987"], [12345, 987]),
        ("\t", "1", ["1.234", "9,5"], [1234, 9.5]),
    ],
)
def test_a_point_that_may_mark_thousands_is_refused(separator, score, weights, meant):
    def load(weights):
        rows = [["y", "g", "p", "w"], ["0", "a", score, weights[0]], ["1", "b", "0", weights[1]]]
        FILE.write_text("\n".join(map(separator.join, rows)))
        return reader.load(FILE, f"{FLAGS} --weight w").weights.tolist()

    with pytest.raises(InputError, match=r"'w' has '1.*' in rows? 2.* point mark thousands"):
        load(weights)
    assert load([w.replace(".", "") for w in weights]) == meant
    assert load(["1.2340", "987"]) == [1.234, 987]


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
    parquet.write_table(pa.table(cast), FILE)
    found = reader.load(FILE, FLAGS)
    assert (found.classes, found.labels.tolist()) == ((0, 1), y)
    assert found.attributes["g"].tolist() == g
    assert found.probabilities[0, 0, :, 1].tolist() == list(map(float, p))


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
    parquet.write_table(pa.table({n: cells for n, (cells, _) in given.items()}), FILE)
    write_table((part[part["row"] > 0] for part in open_table(FILE).chunks()), Path(name))
    found = open_table(name).read().apply(columns.texts)
    expected = {n: [text, ""] for n, (_, text) in given.items()} | {"row": ["1", "2"]}
    if name == "out.xlsx":  # in which it is a number
        expected["tiny"] = ["1e-09", ""]
    assert found.to_dict("list") == expected


def test_a_strict_workbook_reads_as_an_ordinary_one():
    pd.read_csv(io.StringIO(TEXT)).to_excel("book.xlsx", index=False)
    with zipfile.ZipFile("book.xlsx") as book:
        parts = {name: book.read(name) for name in book.namelist()}
    for name in (b"spreadsheetml", b"officeDocument"):
        usual, strict = b"schemas.openxmlformats.org/%s/2006/", b"purl.oclc.org/ooxml/%s/"
        parts = {n: part.replace(usual % name, strict % name) for n, part in parts.items()}
    assert b"purl.oclc" in parts["xl/workbook.xml"]
    assert cells(zipped(parts)) == [[1, "España", 0.9], [0, "Zürich", 0.2]]


@pytest.mark.parametrize("kind", ["csv", "parquet", "folder", "npz", "array"])
def test_too_wide_a_table_is_refused_on_opening(kind, monkeypatch):
    monkeypatch.setattr(table, "MOST_COLUMNS", 9)
    wide = pd.DataFrame(np.zeros((2, 10))).add_prefix("c")
    if kind == "folder":
        FILE.mkdir()
        wide.to_parquet(FILE / "part.parquet")
    else:
        with FILE.open("wb") as stream:
            if kind in ("npz", "array"):
                np.savez(
                    stream, **(wide if kind == "npz" else {"y": [0, 1], "p": wide.iloc[:, 1:]})
                )
            else:
                getattr(wide, f"to_{kind}")(stream, index=False)
    with pytest.raises(InputError, match="10 columns, and the limit is 9"):
        open_table(FILE)


@pytest.mark.parametrize("row", ["1,a,0.5\n", '1,"a\nb\nc",0.5\n', "1,a,0.5\n\n\n"])
def test_far_too_many_rows_are_counted_and_not_read(row, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 1_000)
    FILE.write_text("y,g,p\n" + row * 1_000)
    assert len(open_table(FILE).read(most=1_000)) == 1_000
    FILE.write_text("y,g,p\n" + row * 500 + "a faulty row\n" + row * 1_500)
    with pytest.raises(InputError, match="more than 1,000 rows"):
        open_table(FILE).read(most=1_000)
