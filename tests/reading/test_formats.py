"""Containers, encodings and limits: the table that was saved, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairens import InputError
from fairens.intake import delimited, reader, scores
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
    monkeypatch.setattr(scores, "MOST_CELLS", 99)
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
