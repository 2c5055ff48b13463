"""`files=`, and tied tensors."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import awaited, site

import legation
from legation_shared.audit import Audit


def digests(site):
    root = site.path("base")
    files = [path for path in root.rglob("*") if path.is_file()] or [root]
    return {str(path.relative_to(root)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def train(site, weights):
    assert site.path("base").name == "base.bin"
    return weights, {"size": site.path("base").stat().st_size}


def test_a_folder_arrives_as_it_is(fed, tmp_path):
    contents = {"config.json": b"{}", "a b/größe.bin": os.urandom(3 << 20), "a b/same.json": b"{}", "empty": b""}
    for name, content in (contents | {".git/config": b"a token"}).items():
        (tmp_path / "model" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "model" / name).write_bytes(content)
    (tmp_path / "model/link").symlink_to(tmp_path / "model/config.json")
    expected = {name: hashlib.sha256(content).hexdigest() for name, content in (contents | {"link": b"{}"}).items()}
    assert fed.run(digests, files={"base": tmp_path / "model"}) == dict.fromkeys("abc", expected)
    with pytest.raises(legation.ExperimentFailed, match="no file 'base'.*\"bass\""):
        fed.run(digests, files={"bass": tmp_path / "model/empty"})


def test_a_sweep_sends_one_file_from_several_threads(fed, tmp_path):
    (tmp_path / "base.bin").write_bytes(content := os.urandom(30 << 20))
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(lambda name: fed.run(digests, sites=name, files={"base": tmp_path / "base.bin"}), "abc"))
    sha256 = hashlib.sha256(content).hexdigest()
    assert found == [{name: {".": sha256}} for name in "abc"] and (fed.home / "director/files/admin" / sha256).exists()


def test_a_wrong_path_changes_nothing(fed, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "loop").mkdir()
    (tmp_path / "loop/self").symlink_to(tmp_path / "loop")
    before = fed.experiments()
    for files, expected in (
        ({"base": tmp_path / "gone"}, "which is no file or folder"),
        ({"base": tmp_path / "empty"}, "holds no file"),
        ({"base": tmp_path / "loop"}, "circular link"),
        ({"../base": __file__}, "not a valid file name"),
        ({"base": ""}, "empty path"),
        ([__file__], "expected names and paths"),
    ):
        with pytest.raises(legation.LegationError, match=expected):
            fed.submit(train, {}, 1, files=files)
    assert fed.experiments() == before


def test_files_come_once_after_approval_and_go_on_after_a_cut(cluster):
    cluster.director()
    cluster.envoy("oslo", site(access={}))
    fed, path, content = cluster.federation(), cluster.folder / "base.bin", os.urandom(5 << 20)
    path.write_bytes(content)
    sha256 = hashlib.sha256(content).hexdigest()
    stored, cached = (cluster.folder / "hq" / place / sha256 for place in ("director/files/admin", "sites/oslo/files"))

    def cut(target, start):
        """Leaves what a transfer that was cut does, and returns that file's identity."""
        target.parent.mkdir(parents=True, exist_ok=True)
        target.with_suffix(".part").write_bytes(start)
        os.link(target.with_suffix(".part"), kept := cluster.folder / os.urandom(4).hex())
        return kept

    begun = cut(stored, content[:1234567])
    digest = awaited(exp := fed.submit(train, {}, 1, files={"base": path}))
    assert stored.samefile(begun) and sha256 in cluster.run("envoy", "review") and not cached.parent.exists()
    begun = cut(cached, content[:2345678])
    cluster.run("envoy", "approve", digest, "--rounds", 2)
    assert exp.wait().metrics[0]["size"] == len(content) and cached.samefile(begun)
    again = fed.submit(train, {}, 1, files={"base": path}).wait()
    entries = Audit(cluster.folder / "hq/sites/oslo").entries()
    assert [entry["bytes"] for entry in entries if entry["event"] == "received"] == [len(content) - 2345678]

    cached.chmod(0o600), cached.write_bytes(bytes(len(content)))
    cut(cached, b"damaged")
    assert exp.resume(2).wait() and cached.read_bytes() == content

    path.write_bytes(b"other")
    assert awaited(fed.submit(train, {}, 1, files={"base": path})) != digest
    exp.delete()
    assert stored.exists()
    again.delete()
    assert not stored.exists()


def test_tied_tensors_travel_once_and_come_back_tied(fed, tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    def train(site, weights):
        assert weights["in"].data_ptr() == weights["out"].data_ptr()
        weights["out"] += 1
        return weights

    table = torch.zeros(1000, 10)
    exp = fed.submit(train, {"in": table, "bias": torch.zeros(1), "out": table.detach()}, 2, sites="a").wait()
    found = exp.weights()
    assert list(found) == ["in", "bias", "out"] and found["in"].data_ptr() == found["out"].data_ptr()
    assert [entry["bytes"] for entry in Audit(fed.home / "sites/a").entries() if "bytes" in entry][-1] == 40_004
    exp.export(tmp_path / "tied.safetensors")
    assert np.unique([load_file(tmp_path / "tied.safetensors")[name] for name in ("in", "out")]) == 2
    with pytest.raises(legation.ExperimentFailed, match='"out" was submitted tied to "in", but differs'):
        fed.submit(lambda site, w: w | {"out": w["out"] + 1}, found, 1, sites="a").wait()
