import functools
import hashlib
import http.server
import io
import tarfile
import threading
import zipfile

import pytest

import legation


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serves bytes on loopback, and returns their URL and SHA-384."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (web := tmp_path / "web").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=web)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def add(name, content):
            (web / name).write_bytes(content)
            return f"http://127.0.0.1:{server.server_port}/{name}", hashlib.sha384(content).hexdigest()

        yield add
        server.shutdown()


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, "content")
    return buffer.getvalue()


def linked():
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, "../../outside"
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(link)
    return buffer.getvalue()


def test_fetches_and_unpacks_once(publish, tmp_path):
    url, checksum = publish("set.zip", zipped("images/a.txt"))
    assert legation.download(url, tmp_path / "data", checksum) == tmp_path / "data"
    (tmp_path / "web/set.zip").unlink()
    assert (legation.download(url, tmp_path / "data", checksum) / "images/a.txt").read_text() == "content"


def test_a_wrong_checksum_keeps_nothing(publish, tmp_path):
    url, checksum = publish("set.zip", zipped("a"))
    with pytest.raises(legation.ConfigError, match=f"{checksum}; expected 000"):
        legation.download(url, tmp_path / "data", "0" * 96)
    assert list((tmp_path / "data").iterdir()) == []


@pytest.mark.parametrize(
    ("name", "content"), [("a.zip", zipped("../outside")), ("a.tgz", linked())], ids=["zip", "tar"]
)
def test_nothing_is_unpacked_outside(publish, tmp_path, name, content):
    url, checksum = publish(name, content)
    with pytest.raises(legation.ConfigError, match="Refusing to unpack"):
        legation.download(url, tmp_path / "data", checksum)
    assert [path.name for path in (tmp_path / "data").iterdir()] == [name]
    assert not (tmp_path / "outside").exists()


def test_the_unpacked_size_is_bounded(publish, tmp_path):
    url, checksum = publish("a.zip", zipped("a"))
    with pytest.raises(legation.ConfigError, match="unpacks to 7 bytes"):
        legation.download(url, tmp_path / "data", checksum, max_unpacked_bytes=6)


def test_a_python_that_cannot_unpack_a_tar_safely_says_so(publish, tmp_path, monkeypatch):
    monkeypatch.delattr(tarfile, "data_filter")
    url, checksum = publish("a.tgz", linked())
    with pytest.raises(legation.ConfigError, match="3.11.4.*unpack=False"):
        legation.download(url, tmp_path / "data", checksum)
    assert legation.download(url, tmp_path / "data", checksum, unpack=False).name == "a.tgz"
