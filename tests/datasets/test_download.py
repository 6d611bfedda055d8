import hashlib
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from metaprox.datasets.images import download, omniglot
from metaprox.errors import InputError

CONTENT = bytes(range(256)) * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        behaviour = self.server.behaviour
        if behaviour == "silent":
            time.sleep(0.5)
            return
        body = b"<html>Please sign in</html>" if behaviour == "portal" else self.server.content
        self.send_response(404 if behaviour == "absent" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if behaviour == "cut" else body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(cache, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.behaviour, server.content = 0, "sound", CONTENT
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def publisher(server):
    checksums = {"data.zip": hashlib.sha256(CONTENT).hexdigest()}
    return download.Publisher(family="example", url=server.url, checksums=checksums)


def test_a_file_is_fetched_once_and_again_if_damaged(server, publisher):
    file = publisher.download() / "data.zip"
    publisher.download()
    assert (file.read_bytes(), server.requests) == (CONTENT, 1)
    file.write_bytes(CONTENT[:10])
    publisher.download()
    assert (file.read_bytes(), server.requests) == (CONTENT, 2)


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [("absent", "404"), ("portal", "checksum"), ("cut", "connection"), ("silent", "Timeout")],
)
def test_a_failed_download_is_not_kept(server, publisher, monkeypatch, behaviour, cause):
    if behaviour == "silent":
        monkeypatch.setattr(download, "_TIMEOUT_SECONDS", 0.05)
    server.behaviour = behaviour
    with pytest.raises(InputError, match=cause) as failure:
        publisher.download()
    assert f"{server.url}data.zip in {publisher.folder}" in str(failure.value)
    assert list(publisher.folder.iterdir()) == []


def test_a_file_put_where_the_message_says_is_used(server, publisher):
    publisher.folder.mkdir(parents=True)
    (publisher.folder / "data.zip").write_bytes(CONTENT)
    assert publisher.download() == publisher.folder
    assert server.requests == 0


def test_a_publishers_own_file_passes_its_published_checksum(server, real_data):
    name = "images_background_small1.zip"
    server.content = (real_data / "omniglot" / name).read_bytes()
    checksum = "f38eb80f801274ac2b4dff5b24289016bfaba4a7d5bb50deebf27104ad6cb8a4"
    publisher = replace(omniglot.PUBLISHER, url=server.url, checksums={name: checksum})
    assert (publisher.download() / name).read_bytes() == server.content
