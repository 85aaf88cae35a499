"""examples/download.py against a server on the loopback interface."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from examples import download

CONTENT = b"0 |S0 1:1\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder that is served, and that a corpus named `toy` is fetched from."""
    folder = tmp_path / "served"
    folder.mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        files = {f"http://127.0.0.1:{server.server_port}": {"toy.ctf": hashlib.sha256(CONTENT).hexdigest()}}
        monkeypatch.setattr(download, "CORPORA", {"toy": download.Corpus(tmp_path / "data", files)})
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder
        server.shutdown()


def test_file_is_fetched_once(served, tmp_path):
    (served / "toy.ctf").write_bytes(CONTENT)
    download.main(["toy"])
    (served / "toy.ctf").unlink()
    download.main(["toy"])
    assert (tmp_path / "data" / "toy.ctf").read_bytes() == CONTENT


def test_file_with_another_sum_is_not_kept(served, tmp_path):
    (served / "toy.ctf").write_bytes(b"something else")
    with pytest.raises(SystemExit, match="SHA256"):
        download.main(["toy"])
    assert not list((tmp_path / "data").iterdir())


def test_missing_file_is_reported(served):
    with pytest.raises(SystemExit, match="404"):
        download.main(["toy"])
