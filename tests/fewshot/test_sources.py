"""Downloads from a server on loopback, word vectors, and the embedded data."""

import gzip
import hashlib
import http.server
import io
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest

from sweeper.errors import Refusal
from sweeper.fewshot.data import docstrings, download, vectors
from tests.conftest import topic_rows, write

CONTENT = b"the 0.5 1\n" * 1000


def zip_archive():
    """Return an archive of `CONTENT` and a much larger member."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("small.txt", CONTENT)
        members.writestr("large.txt", bytes(30_000_000))
    return archive.getvalue()


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves the server's `files`, whole or in ranges, and notes the size of each body in its `sent`."""

    def do_HEAD(self):
        self.send_headers()

    def do_GET(self):
        body = self.send_headers()
        self.server.sent.append(len(body))
        self.wfile.write(body)

    def send_headers(self):
        """Send the status and the length of the body, and return that body."""
        body = self.server.files.get(self.path, b"")
        if not body:
            self.send_response(404)
        elif self.headers["Range"]:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            body = body[first : last + 1]
            self.send_response(206)
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body


@pytest.fixture
def server(monkeypatch, here):
    """Serve `/file` on loopback, for a sweeper with an empty cache."""
    monkeypatch.setenv("SWEEPER_CACHE", str(here / "cache"))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.url = f"http://127.0.0.1:{running.server_port}"
        running.files = {"/file": CONTENT}
        running.sent = []
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.mark.parametrize(
    "check",
    [
        {"sha256": hashlib.sha256(CONTENT).hexdigest()},
        {"git_blob": hashlib.sha1(b"blob 10000\0" + CONTENT).hexdigest()},
    ],
)
def test_a_download_is_checked_and_cached(server, check):
    for _ in range(2):
        assert download.fetch("set/file.txt", {"url": f"{server.url}/file", **check}).read_bytes() == CONTENT
    assert len(server.sent) == 1


def test_one_member_of_an_archive_is_taken_alone(server):
    server.files["/archive.zip"] = zip_archive()
    source = {"url": f"{server.url}/archive.zip", "member": "small.txt", "md5": hashlib.md5(CONTENT).hexdigest()}
    assert download.fetch("small.txt", source).read_bytes() == CONTENT
    assert sum(server.sent) < 10_000_000


@pytest.mark.parametrize(
    ("path", "source", "cause"),
    [
        ("/file", {"sha256": "0"}, "checksum"),
        ("/file", {"git_blob": "0"}, "checksum"),
        ("/missing", {"sha256": "0"}, "404"),
        ("/missing", {"md5": "0", "member": "small.txt"}, "no such file"),
        ("/file", {"md5": "0", "member": "small.txt"}, "not a zip file"),
    ],
)
def test_a_failed_download_says_which_file_to_put_where(server, here, path, source, cause):
    with pytest.raises(Refusal, match=f"(?s){cause}.*put it at {here}/cache/data/set/file.txt"):
        download.fetch("set/file.txt", {"url": server.url + path, **source})
    assert not list(here.glob("cache/data/set/*"))


def test_a_file_in_the_data_folder_is_used_as_it_is(server, here, monkeypatch):
    own_copy = write("mine/set/file.txt", "another content")
    monkeypatch.setenv("SWEEPER_DATA", str(here / "mine"))
    assert download.fetch("set/file.txt", {"url": f"{server.url}/file", "sha256": "0"}) == own_copy
    assert not server.sent


@pytest.mark.parametrize(
    "content",
    [
        b"The 9 9\nthe 0.5 1\ncat -1 2e0\n",
        b"2 2\r\nthe 0.5 1 \r\ncat -1 2 \r\n",
        gzip.compress(b"\xef\xbb\xbfthe\t0.5\t1\n\ncat -1 2"),
    ],
)
def test_vector_files(content):
    Path("v.txt").write_bytes(content)
    found = vectors.load(str(vectors.prepare("v.txt"))).lookup(["cat", "the", "unknown", "other", "unknown"])
    assert found[:2].tolist() == [[-1, 2], [0.5, 1]]
    assert found[2].tolist() == found[4].tolist() != found[3].tolist()


def test_a_bad_vector_file_is_refused_with_its_line():
    write("v.txt", "the 0.5 1\ncat 1\n")
    with pytest.raises(Refusal, match="line 2"):
        vectors.prepare("v.txt")


@pytest.mark.integration
def test_a_hub_table_reduced_by_pca_keeps_its_neighbours():
    table = vectors.load(str(vectors.prepare("distilbert/distilbert-base-uncased")))
    found = table.lookup(["monday", "tuesday", "banana"])
    cosines = np.corrcoef(found)
    assert found.shape == (3, 50)
    assert cosines[0, 1] > cosines[0, 2] + 0.3


def test_a_warning_where_the_vectors_cover_little(cli, tiny):
    write("f.csv", "text,label\n" + "".join(f"{text.replace('w', 'слово')},{label}\n" for text, label in topic_rows()))
    answer = cli("launch", "model=bica", "data=f.csv", f"model.vectors={tiny / 'vectors.txt'}", "--dry-run")
    assert "cover only" in answer.text


@pytest.mark.integration
def test_docstrings_are_parsed_without_importing():
    members = docstrings.read(docstrings.cached()).members
    assert 60 <= len(members) <= 100
    assert 8000 <= sum(map(len, members.values())) <= 16_000
    assert min(map(len, members.values())) >= 40
    assert "turtle" in members
    assert "turtle" not in sys.modules
