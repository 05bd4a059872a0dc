import re
import shutil
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from ftn_platform import storage


class Files(BaseHTTPRequestHandler):
    """Serves a folder, with ranges."""

    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.requests.append((self.path, self.headers))
        file = server.root / path.lstrip("/")
        file = file / "index.json" if file.is_dir() else file
        if server.statuses or not file.is_file():
            self.send_response(server.statuses.pop(0) if server.statuses else 404)
            self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("X-Repo-Commit", server.commit)
            self.end_headers()
            return
        content = file.read_bytes()
        span = server.ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop = (int(span[1]), min(int(span[2] or len(content)) + 1, len(content))) if span else (0, len(content))
        self.send_response(206 if span else 200)
        self.send_header("Content-Length", str(stop - start))
        self.send_header("ETag", f'"{zlib.crc32(content)}"')
        self.send_header("X-Repo-Commit", server.commit)
        if span:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(content)}")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[start:stop][: server.most(start)])

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_internet(tmp_path, monkeypatch):
    """Even a fault cannot send a test to a publisher or to a cloud."""
    monkeypatch.setenv("FTN_MIRROR", str(tmp_path / "no mirror"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A web server for the folder `root`.

    It first answers with each of `statuses`, and drops a connection after `most(start)` bytes.
    """
    monkeypatch.setattr(storage.retries, "RETRY_SECONDS", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.root, server.url = tmp_path / "site", f"http://127.0.0.1:{server.server_port}"
        server.requests, server.statuses, server.ranges, server.most = [], [], True, lambda start: None
        server.commit = "c" * 40
        server.root.mkdir()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def folder(photos):
    """Six photos that a test may change."""
    return shutil.copytree(photos / "train", Path("photos"))


@pytest.fixture
def originals(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="session")
def contents():
    return lambda images: {entry.name: content for entry, content in images}
