"""A site goes by keys, so whoever can invite, and the director, cannot pose as a user."""

import shutil

import numpy as np
import pytest
from support import awaited, site, until

import legation

ALICE = site(access={"stream": ["alice"], "run": ["alice"]})


def key_of(cluster, home):
    return cluster.run("whoami", home=home).split()[-1]


def namesake(cluster, home="impostor"):
    cluster.run("join", cluster.invite("user", "alice"), home=home)
    return cluster.federation(home)


def run(fed):
    return fed.run(lambda site: 1)


def assert_refused(fed, said):
    with pytest.raises(legation.AccessDenied, match=said):
        fed.dataset()
    with pytest.raises(legation.ExperimentFailed, match=said):
        run(fed)


@pytest.mark.parametrize("how", ["stream", "run", "trust"])
def test_another_key_under_a_pinned_name_is_refused_until_it_is_trusted(cluster, how):
    cluster.director()
    alice, other = cluster.user("alice"), namesake(cluster)
    if how == "trust":
        cluster.run("envoy", "trust", "-n", "oslo", "alice", key_of(cluster, "alice").upper())
    envoy = cluster.envoy("oslo", ALICE)
    assert ("The first key that comes as alice" in envoy.log) == (how != "trust")
    if how != "trust":
        alice.dataset() if how == "stream" else run(alice)
    envoy.crash()
    cluster.envoy("oslo")
    command = f"envoy trust -n oslo alice {key_of(cluster, 'impostor')}"
    assert_refused(other, command)
    assert key_of(cluster, "alice") in cluster.run(*command.split())
    assert run(other) == run(alice) and len(other.dataset()) == 100
    cluster.run(*command.split(), "--remove")
    assert_refused(other, command)
    assert key_of(cluster, "impostor") not in cluster.run("envoy", "trust")


def test_approving_pins_the_key_that_review_showed(cluster):
    cluster.director()
    cluster.envoy("oslo", site(access={}))
    forged, real = (fed.submit(lambda site, w: w, {}, 1) for fed in (namesake(cluster), cluster.user("alice")))
    digest, other = awaited(real), awaited(forged)
    assert digest != other and f"{key_of(cluster, 'alice')} (NOT PINNED" in cluster.run("envoy", "review", digest)
    cluster.run("envoy", "approve", digest)
    real.wait()
    with pytest.raises(legation.ExperimentFailed, match="does not trust this key"):
        forged.wait()


def test_renewal_keeps_the_pin(cluster):
    from legation_shared.identity import certificates

    cluster.director()
    cluster.envoy("oslo", ALICE)
    run(alice := cluster.user("alice"))
    credentials = alice._connection.director.credentials
    before = credentials.identity.certificate
    credentials.renewed(alice._connection.director.call("Renew", credentials.renewal_request(), patience=0).pem)
    renewed = cluster.federation("alice")
    assert renewed._connection.identity.certificate != before and run(renewed) and len(renewed.dataset())
    assert certificates.caller_of(before.encode()).key_id == key_of(cluster, "alice")


def test_a_restored_director_cannot_undo_a_revocation(cluster):
    director = cluster.director()
    envoy = cluster.envoy("oslo", site(), "--invite", cluster.invite("site", "oslo"), home="oslo")
    alice, unused = cluster.user("alice"), cluster.invite("user", "alice")
    director.crash()
    shutil.copytree(cluster.folder / "hq", cluster.folder / "backup")
    director = cluster.director()
    cluster.run("revoke", "alice")
    until(lambda: "heard of revocations" in cluster.run("audit", home="oslo"))
    director.crash(), envoy.crash()
    cluster.director(home="backup")
    cluster.envoy("oslo", home="oslo")
    assert_refused(alice, "withdrawn|revoked")
    assert "has been revoked" in cluster.run("envoy", "trust", "alice", key_of(cluster, "alice"), home="oslo", ok=False)
    cluster.run("join", unused, home="again")
    assert_refused(cluster.federation("again"), "envoy trust")


def test_a_site_that_has_lost_its_pins_does_not_start_afresh(cluster):
    cluster.director()
    cluster.envoy("oslo", site()).crash()
    (cluster.folder / "hq/sites/oslo/keys.json").unlink()
    assert "keys.json is missing" in cluster.envoy("oslo", wait=False).refusal()


CHEATING = """
from dataclasses import replace
from legation_director.experiments.driver import Driver
from legation_shared.encoding import encode
from legation_shared.experiments.blobs import MemoryBlob
from legation_shared.identity import certificates
from legation_shared.experiments import signatures, proposals
from legation_protos.v1.exchange_pb2 import Terms

def start(self, record, job, *others, start=Driver.__init__):
    how, plan = job.name, record.plan
    source = {path: text + "\\n# more" for path, text in job.files.items()}
    changes = {
        "source": {"files": source}, "own-key": {"files": source}, "params": {"params": b"".join(encode({"n": 2}))},
        "purpose": {"purpose": "Ethics 1/1"}, "datasets": {"further_datasets": ["val"]}, "seed": {"seed": 1},
        "layout": {"tensors": [("w", "float32", (2,), True)]}, "user": {"user": "bob"},
    }
    job = replace(job, **changes.get(how, {}))
    plans = {"rounds": {"rounds": 99}, "unsigned": {"signatures": []}}
    plans["sites"] = {"sites": ["lima", "oslo"], "min_sites": 1}
    record.plan = replace(plan, **plans.get(how, {}))
    if how == "own-key":
        checksum = proposals.Proposal.of(job).job_checksum()
        terms = Terms(experiment=record.id, job=checksum, rounds=plan.rounds, sites=plan.sites)
        record.plan = replace(plan, signatures=[]).signed(signatures.sign(certificates.new_key(), terms))
    start(self, record, job, *others)

def task_for(self, ask, site, task_for=Driver.task_for):
    task = task_for(self, ask, site)
    task.round += 5 * (self.job.name == "round")
    return task

def call(self, number, params, terms, call=Driver.call):
    call(self, number, MemoryBlob.of(b"".join(encode({"n": 2}))), terms)

Driver.__init__, Driver.task_for, Driver.call = start, task_for, call
"""


def test_the_director_cannot_forge_or_alter_a_job(cluster):
    (cluster.folder / "sitecustomize.py").write_text(CHEATING)
    cluster.director(PYTHONPATH=str(cluster.folder))
    cluster.envoy("oslo", site())
    fed = cluster.federation()

    def submit(name):
        return fed.submit(lambda site, w, n: w, {"w": np.zeros(1)}, 2, params={"n": 1}, name=name, seed=0)

    submit("honest").wait()
    refusals = dict.fromkeys(
        ["source", "params", "purpose", "datasets", "seed", "layout", "user"], "differs in its job"
    )
    refusals |= {"rounds": "differs in its rounds", "sites": "differs in its sites", "unsigned": "not signed"}
    for name, said in (refusals | {"own-key": "does not trust this key", "round": "round 6 of 2"}).items():
        exp = submit(name)
        until(lambda: said in exp.log)  # noqa: B023
        assert not exp.round
    with (
        fed.open(lambda site, n: n) as call,
        pytest.raises(legation.ExperimentFailed, match="not the one that its user"),
    ):
        call(n=1)
    assert cluster.run("audit", "-n", "oslo").count(" sent ") == 2
