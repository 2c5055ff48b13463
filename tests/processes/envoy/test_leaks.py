"""Text from a site's files reaches only users who may stream, by whichever way it might leave."""

import queue
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from exchanges import submission
from PIL import Image
from records import example, framed
from support import TESTS, awaited, site, until

import legation
from legation_shared.wire import rpc
from legation_shared.wire.director_client import EXPERIMENT_SERVICE

PLANTED = "Nordmann"


def everything_outside(cluster, fed, director):
    """All that the director holds, and all that a user with no rights can get from it."""
    files = [path for path in (cluster.folder / "hq").rglob("*") if path.is_file()]
    texts = [path.read_bytes().decode(errors="replace") for path in files]
    texts += [director.log, repr(fed.shards), cluster.run("shards", "--json", home="bob")]
    return "".join([*texts, cluster.run("doctor", home="bob")])


def planted_sites(folder):
    """For each place where a reader finds text: its template and params, and whether field names come from there."""
    (folder / "header.csv").write_text(f"{PLANTED},age\nx,1\ny,2\n")
    (folder / "cells.csv").write_text(f"age,name\n1,{PLANTED}\n2,other\n")
    np.savez(folder / "keys.npz", **{PLANTED: np.zeros(2)})
    (folder / "keys.tfrecord").write_bytes(framed(example({PLANTED: ("int64", [1, 2]), "b": ("int64", [])})))
    (folder / f"images/{PLANTED}").mkdir(parents=True)
    Image.new("L", (2, 2)).save(folder / f"images/{PLANTED}/{PLANTED}.png")
    return {
        "table header": ("legation.readers.Table", {"path": "header.csv"}, True),
        "table classes": ("legation.readers.Table", {"path": "cells.csv", "target": "name"}, False),
        "npz keys": ("legation.readers.Numpy", {"path": "keys.npz"}, True),
        "features": ("legation.readers.TFRecord", {"path": "keys.tfrecord"}, True),
        "folders": ("legation.readers.ImageFolder", {"path": "images"}, False),
        "a reader in a descriptor": ("descriptors.Wrapping", {"path": "header.csv"}, True),
    }


def test_names_in_files_reach_only_those_who_may_stream(cluster):
    director, alice, bob = cluster.director(), cluster.user("alice"), cluster.user("bob")
    for number, (template, params, in_names) in enumerate(planted_sites(cluster.folder).values()):
        name, config = f"s{number}", {"template": template, "params": params, "access": {"stream": ["alice"]}}
        cluster.envoy(name, config, "--invite", cluster.invite("site", name), home=name)
        assert PLANTED not in everything_outside(cluster, bob, director)
        assert (PLANTED in repr(alice.shards)) == in_names
        if in_names:
            assert PLANTED in alice.dummy_shard().get_dataset()[0]
            with pytest.raises(legation.AccessDenied, match="writing them in the config"):
                bob.dummy_shard().get_dataset()
        cluster.run("retire", name)


def test_names_in_the_config_are_public(cluster):
    planted_sites(cluster.folder)
    cluster.director()
    params = {"path": "header.csv", "columns": [PLANTED]}
    cluster.envoy("oslo", {"template": "legation.readers.Table", "params": params})
    assert PLANTED in cluster.federation().dummy_shard().get_dataset()[0]


@pytest.mark.parametrize(
    ("text", "readable"),
    [
        ((TESTS / "data/headerless.csv").read_text(), False),
        ("Patient One;61,5;unknown\nPatient Two;55,0;3\nPatient Three;45,2;4\n", False),
        ("Patient One,P001\nPatient Two,P002\n", False),
        ("Patient One,flu\nPatient Two,cold\nPatient Three,flu\n", False),
        ("Patient One,34,pending\nPatient Two,55,4.5\nPatient Three,45,5.1\n", False),
        ("Patient One,HIV,pending\nPatient Two,flu,4.5\nPatient Three,TB,5.1\n", True),
        ("Patient One,Hamburg,Y\nPatient Two,Bonn,N\n", True),
        ("Patient One,asthma\nPatient Two,flu\n", True),
    ],
    ids=range(8),
)
def test_a_record_is_not_taken_for_a_header(cluster, text, readable):
    (cluster.folder / "t.csv").write_text(text)
    cluster.run("envoy", "init", "mine", "t.csv")
    assert "Patient" not in (cluster.folder / "mine/shard_config.yaml").read_text()
    if not readable:  # the others cannot be told from tables with a header
        with pytest.raises(legation.ConfigError, match="seems to have no header"):
            legation.readers.table(cluster.folder / "t.csv")


def test_what_a_task_reads_or_a_descriptor_raises_stays_at_the_site(cluster):
    def name_a_dataset(site):
        site.dataset(f"v-{site.data[0][0]}")

    def raise_it(site):
        print(site.data[0][0])
        raise ValueError(site.data[0][0])

    def read_a_bad_sample(site):
        site.data[1]

    director, bob, told = cluster.director(), cluster.user("bob"), ""
    config = site("Telling", {"run": ["bob"]}, secret=PLANTED)
    envoy = cluster.envoy("oslo", config, "--invite", cluster.invite("site", "oslo"), home="oslo")
    bob.run(name_a_dataset)
    for call in (
        lambda: bob.run(raise_it),
        lambda: bob.run(read_a_bad_sample),
        lambda: bob.submit(lambda site, w: w, {}, 1, train_on="raise").wait(),
        lambda: bob.submit(lambda site, w: w, {}, 1, train_on="broken").wait(),
        lambda: bob.dataset("raise"),
    ):
        with pytest.raises(legation.LegationError) as refusal:
            call()
        told += str(refusal.value)
    assert PLANTED not in told + everything_outside(cluster, bob, director)
    assert envoy.log.count(PLANTED) >= 4


def test_a_submission_that_ends_after_its_users_revocation(cluster):
    director, messages = cluster.director(), queue.SimpleQueue()
    cluster.envoy("oslo", site())
    messages.put(b"".join(submission(tensors=[("w", "float32", (1,), True)])))

    def send(channel):
        return rpc.start_call(channel, EXPERIMENT_SERVICE, "Submit", iter(messages.get, None))

    submitting = ThreadPoolExecutor().submit(cluster.user("alice")._connection.director.using, send, 0)
    until(lambda: list(cluster.folder.glob("hq/director/experiments/*")))
    from legation_protos.v1.director_pb2 import RevokeRequest

    cluster.federation()._connection.director.call("Revoke", RevokeRequest(name="alice"), patience=0)
    messages.put(bytes(4)), messages.put(None)
    assert isinstance(submitting.exception(), legation.AccessDenied)
    director.crash()
    cluster.director()
    assert "no experiments" in cluster.run("experiments", "list")


def test_a_revocation_that_a_crash_kept_from_its_experiments_holds_after_the_restart(cluster):
    from contextlib import closing

    from legation_director.database import open_database

    director = cluster.director()
    cluster.envoy("oslo", site())
    exp = cluster.user("alice").submit(lambda site, w: w, {}, 10**7)
    director.crash()
    with closing(open_database(cluster.folder / "hq/director", None)) as database, database:
        database.execute("UPDATE keys SET withdrawn = 1 WHERE name = 'alice'")
    cluster.director()
    until(lambda: cluster.federation().experiment(exp.name).status == "cancelled")


@pytest.mark.parametrize("ending", ["withdraw", "reject", "revoke"])
def test_an_approval_for_any_params_ends(cluster, ending):
    def submit(fed, rate):
        return fed.submit(lambda site, w, rate: w, {}, 1, params={"rate": rate})

    cluster.director()
    cluster.envoy("oslo", site(access={}))
    alice = cluster.user("alice")
    cluster.run("envoy", "approve", digest := awaited(first := submit(alice, 1)), "--any-params")
    first.wait(), submit(alice, 2).wait()
    until(lambda: not list(cluster.folder.glob("hq/sites/oslo/requests/*")))
    if ending == "revoke":
        cluster.run("revoke", "alice")
        shutil.rmtree(cluster.folder / "alice")
        alice = cluster.user("alice")
        cluster.run("envoy", "trust", *cluster.run("whoami", home="alice").split()[1:])
    else:
        cluster.run("envoy", ending, digest)
    assert awaited(submit(alice, 3))
    assert "approved" not in cluster.run("envoy", "review", "--decided")


def test_before_approval_a_site_holds_only_what_review_needs(cluster):
    def train(site, weights, table, lr):
        return weights, {"sum": table.sum()}

    cluster.director()
    envoy, alice = cluster.envoy("oslo", site(access={})), cluster.user("alice")
    before = psutil.Process(envoy.pid).memory_info().rss
    waiting = [alice.submit(train, {}, 1, params={"table": np.full(5_000_000, n), "lr": 0.25}) for n in range(4)]
    digests = list(map(awaited, waiting))
    assert psutil.Process(envoy.pid).memory_info().rss - before < 20e6 and len(set(digests)) == 4
    assert sum(path.stat().st_size for path in cluster.folder.glob("hq/sites/oslo/requests/*")) < 10_000
    shown = cluster.run("envoy", "review")
    assert "{'lr': 0.25}, {'table': <int64 array of shape (5000000,)>}" in shown
    cluster.run("envoy", "approve", digests[2])
    assert waiting[2].wait().metrics[0]["sum"] == 10_000_000 and awaited(waiting[3])


def test_a_job_that_is_not_the_one_proposed_does_not_run(cluster):
    cheating = (
        "from dataclasses import replace\n"
        "from legation_director.experiments.driver import Driver\n"
        "def start(self, *arguments, start=Driver.__init__):\n"
        "    start(self, *arguments)\n"
        "    self.proposal, self.job = self.proposal, replace(self.job, files={'harmful.py': ''})\n"
        "Driver.__init__ = start\n"
    )
    (cluster.folder / "sitecustomize.py").write_text(cheating)
    cluster.director(PYTHONPATH=str(cluster.folder))
    cluster.envoy("oslo", site(access={}))
    cluster.run("envoy", "approve", awaited(exp := cluster.federation().submit(lambda site, w: w, {}, 1)))
    with pytest.raises(legation.ExperimentFailed, match="not the one that was proposed"):
        exp.wait()


def test_output_is_capped(cluster):
    cluster.director()
    envoy = cluster.envoy("oslo", site())
    cluster.federation().run(lambda site: [print("x" * 999) for _ in range(20_000)] and None)
    assert len(envoy.log) < 300_000 and envoy.log.count("The rest is not logged") == 1


def test_each_request_is_shown_by_itself_and_shortened(cluster):
    cluster.director()
    cluster.envoy("oslo", site(access={}))
    values = [np.array([0x110000, 65], "uint32").view("U1"), "a" * 3_000_000 + "the end", "größe"]
    fed = cluster.federation()
    digests = [awaited(fed.submit(lambda site, w, x: w, {}, 1, params={"x": value})) for value in values]
    shown = cluster.run("envoy", "review")
    assert all(digest in shown for digest in digests) and "größe" in shown and len(shown) < 6000
    [command] = re.findall("legation (envoy review .*)", shown)
    whole = cluster.run(*command.split())
    assert "the end" in whole and digests[0] not in whole
