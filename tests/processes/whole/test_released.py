"""What users stored with a release opens, whole."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from support import HAS_SANDBOX, TESTS, labels, until

import legation

STORED = TESTS / "data/released/612b026"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture
def upgraded(cluster):
    """The stored homes, with the director's address changed to a port that is free now."""
    shutil.copytree(STORED, cluster.folder, dirs_exist_ok=True)
    for path in (*cluster.folder.glob("*/user.json"), *cluster.folder.glob("*/sites/*/identity.json")):
        path.write_text(path.read_text().replace(EXPECTED["address"], cluster.address))
    for path in () if HAS_SANDBOX else cluster.folder.glob("*.yaml"):
        path.write_text(path.read_text() + "sandbox: false\n")
    return cluster


def start(cluster):
    return [cluster.director(), *(cluster.envoy(name, home=name) for name in ("oslo", "lima"))]


def test_experiments_open_and_finish_with_the_same_bits(upgraded):
    director = upgraded.director()
    alice = upgraded.federation("alice")
    assert 3 <= alice.experiment("interrupted").round < 8
    director.crash()
    start(upgraded)
    for name in ("finished", "interrupted"):
        exp = alice.experiment(name).wait()
        assert exp.weights()["w"].tolist() == EXPECTED["last"]
        assert exp.weights("best")["w"].tolist() == EXPECTED["best"]
        assert exp.metrics == EXPECTED["metrics"]
        assert "def train(site, weights, rate)" in exp.source
    assert alice.experiment("interrupted").resume(9).wait().metrics[-1]["calls"] == 9
    with pytest.raises(legation.Conflict, match="cannot go on exactly"):
        alice.experiment("finished").resume(9)
    assert "Too slow" in alice.experiment("rejected").error
    assert "withdrawn" in upgraded.run("shards", home="mallory", ok=False)


def test_a_site_keeps_its_decisions_and_audit_log(upgraded):
    decided = upgraded.run("envoy", "review", "--decided", home="oslo")
    assert ("rejected" in decided, "approved" in decided) == (True, True)
    assert EXPECTED["waiting"] in upgraded.run("envoy", "review", home="oslo")
    start(upgraded)
    waiting = upgraded.federation("alice").experiment("waiting")
    until(lambda: waiting.waiting_for == {"oslo": f"approval of {EXPECTED['waiting']}"})
    upgraded.run("envoy", "approve", EXPECTED["waiting"], home="oslo")
    waiting.wait()
    assert upgraded.run("audit", home="oslo").startswith(EXPECTED["audit"])


def test_stream_states_resume(upgraded):
    start(upgraded)
    streams = {
        "stream": upgraded.federation("alice").dataset().batches(32, shuffle=True),
        "images": legation.readers.image_folder(upgraded.folder / "images").batches(2, shuffle=True),
    }
    for name, stream in streams.items():
        stream.load_state_dict(EXPECTED[name]["state"])
        assert labels(stream) == EXPECTED[name]["rest"]


def test_a_revocation_that_the_old_database_has_lost_is_repeated(upgraded):
    with closing(sqlite3.connect(upgraded.folder / "hq/director/director.db")) as database, database:
        database.execute("UPDATE keys SET withdrawn = 0")
    upgraded.director()
    assert "withdrawn" in upgraded.run("shards", home="mallory", ok=False)
    assert "oslo" in upgraded.run("shards", home="alice")
