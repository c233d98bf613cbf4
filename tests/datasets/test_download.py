"""Downloads, from a server on loopback, and the catalogue. No real address is ever tried."""

import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import miniatures
import pytest

from fairens import InputError
from fairens.command.cli import main
from fairens.datasets import catalog, chexpert, fairface, utkface

TABLE = b"a,b\n1,2\n3,4\n"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRENS_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def server(monkeypatch):
    """Serves ``server.pages``, less ``server.lost`` bytes, in place of the whole registry."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            if (page := server.pages.get(self.path[1:])) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            self.wfile.write(page[: len(page) - server.lost])

    def offer(name, content, page=None, lines=None):
        page = page or name
        server.pages[page] = content
        url = f"http://127.0.0.1:{server.server_port}/{page}"
        return catalog.File(name, url, hashlib.sha256(content).hexdigest(), lines)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.requests, server.lost, server.offer = {}, [], 0, offer
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        registry = {"bar": [offer("lsac/bar.csv", TABLE, lines=3)]}
        with mock.patch.dict(catalog.FILES, registry, clear=True):
            yield server
        server.shutdown()


def test_a_file_is_downloaded_once(server, data, capsys):
    assert main(["data", "download", "bar"]) == main(["data", "download", "bar"]) == 0
    assert catalog.locate("bar").read_bytes() == TABLE
    assert server.requests == ["/lsac/bar.csv"]
    assert str(data / "lsac" / "bar.csv") in capsys.readouterr().out


def test_a_file_is_taken_out_of_its_zip(server, data):
    catalog.FILES["obesity"] = [server.offer("uci/obesity.csv", TABLE, page="544.zip")]
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("notes.txt", "not wanted")
        archive.writestr("inner/obesity.csv", TABLE)
    server.pages["544.zip"] = buffer.getvalue()
    assert catalog.download("obesity") == list((data / "uci").iterdir())
    assert catalog.locate("obesity").read_bytes() == TABLE


def test_fairface_downloads_only_what_it_lacks_and_then_loads(server, tmp_path):
    shards = sorted(miniatures.fairface(tmp_path / "hub", "parquet", train=16, val=8).iterdir())
    catalog.FILES["fairface"] = [server.offer(f"fairface/{p.name}", p.read_bytes()) for p in shards]
    first, *_ = catalog.download("fairface")
    first.write_bytes(first.read_bytes()[:-1])
    assert catalog.status("fairface") == "incomplete"
    catalog.download("fairface")
    assert (len(server.requests), catalog.status("fairface")) == (4, "present")
    assert fairface.load(8, True).inputs.shape == (24, 8, 8, 1)


@pytest.mark.parametrize(
    ("page", "lost", "cause"),
    [(None, 0, "404"), (TABLE, 3, "IncompleteRead|checksum"), (b"<p>Log in", 0, "checksum")],
)
def test_a_failed_download_is_named_and_leaves_nothing(server, data, page, lost, cause):
    server.pages["lsac/bar.csv"], server.lost = page, lost
    with pytest.raises(InputError, match=rf"Could not download bar\.csv .*({cause})"):
        catalog.download("bar")
    assert list((data / "lsac").iterdir()) == []


def test_a_folder_that_cannot_be_written_is_named(server, data):
    data.write_text("a file is in the way")
    with pytest.raises(InputError, match=r"Cannot write to .*Set FAIRENS_DATA"):
        catalog.download("bar")


def test_a_copy_that_was_saved_again_is_used_with_a_note(server, data, recwarn):
    miniatures.write(data, {"lsac/bar.csv": (copy := TABLE.replace(b"\n", b"\r\n"))})
    assert catalog.download("bar")[0].read_bytes() == catalog.locate("bar").read_bytes() == copy
    assert "not the publisher's checksum" in miniatures.said(recwarn)


@pytest.mark.parametrize("lost", [3, 4])
def test_a_copy_that_was_cut_short_is_refused(server, data, lost):
    miniatures.write(data, {"lsac/bar.csv": TABLE[:-lost]})
    with pytest.raises(InputError, match=r"bar\.csv is cut short.*fairens data download bar"):
        catalog.locate("bar")


@pytest.mark.parametrize(
    ("name", "message"),
    [("utkface", "by hand"), ("adult", "ships with fairens"), ("fairfaces", "mean 'fairface'")],
)
def test_what_cannot_be_downloaded_is_explained(server, capsys, name, message):
    assert main(["data", "download", name]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        (lambda: fairface.load(8, True), "fairface data set is missing.*data download fairface"),
        (lambda: utkface.load(8, True), "utkface data set is missing.*susanqq"),
        (lambda: chexpert.load(8, True), "chexpert data set is missing.*Register"),
        (lambda: catalog.locate("bar"), "bar data set is missing.*data download bar"),
    ],
)
def test_a_missing_data_set_says_how_to_get_it(use, advice):
    with pytest.raises(InputError, match=advice):
        use()


def test_the_list_gives_status_terms_and_advice(data, capsys):
    miniatures.pack(data / "UTKFace.zip", miniatures.utkface_files(8))
    assert main(["data", "list"]) == 0
    entries = {text.split(":")[0]: text for text in capsys.readouterr().out.split("\n\n")}
    assert entries["utkface"].startswith("utkface: present")
    assert "non-commercial" in entries["utkface"]
    assert entries["cannabis"].startswith("cannabis: missing")
    assert "fairens data download cannabis" in entries["cannabis"]
    assert set(catalog.FILES) <= set(entries)
    assert len(utkface.load(8, True).table) == 8


def test_the_real_uci_files_have_the_pinned_checksums(shared, monkeypatch, recwarn):
    monkeypatch.setenv("FAIRENS_DATA", str(shared / "data"))
    for name in ("cannabis", "obesity", "parkinsons"):
        assert len(catalog.locate(name).read_bytes().splitlines()) == catalog.FILES[name][0].lines
    assert "checksum" not in miniatures.said(recwarn)
