"""The site decides what runs, and what text leaves."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from descriptors import SECRET
from support import site, until

import legation

ZERO = {"w": np.zeros(1)}


def digest_of(exp):
    until(lambda: exp.status == "awaiting_approval")
    return exp.waiting_for["oslo"].split()[-1]


def test_nothing_runs_before_approval(cluster):
    marker = str(cluster.folder / "imported")

    def train(site, weights, lr, _=Path(marker).touch()):  # noqa: B008
        return weights, {"length": len(marker)}

    os.remove(marker)
    cluster.director()
    envoy = cluster.envoy("oslo", site(access={}))
    alice, bob = cluster.user("alice"), cluster.user("bob")

    def submit(fed=alice, lr=0.5, **options):
        return fed.submit(train, ZERO, 1, params={"lr": lr}, **options)

    digest = digest_of(first := submit())
    shown = cluster.run("envoy", "review")
    assert f"approve -n oslo {digest}" in shown and "holds 0 sites" in cluster.run(
        "envoy", "review", home="bob", ok=False
    )
    assert all(part in shown for part in (digest, "alice", "'lr': 0.5", '"train"', "def train(site, weights, lr"))
    assert not os.path.exists(marker) and not envoy.children()
    cluster.run("envoy", "approve", "-n", "oslo", digest)
    first.wait()
    assert os.path.exists(marker)

    envoy.crash()
    cluster.envoy("oslo")
    submit().wait()
    others = [submit(bob), submit(lr=0.6), submit(train_on="val")]
    assert len({digest, *map(digest_of, others)}) == 4
    cluster.run("envoy", "approve", "-n", "oslo", digest_of(others[1]), "--any-params")
    submit(lr=0.7).wait()
    cluster.run("envoy", "reject", "-n", "oslo", digest_of(others[0]), "--reason", "Not this month")
    with pytest.raises(legation.ExperimentFailed, match='"oslo".*rejected.*Not this month'):
        others[0].wait()
    with pytest.raises(legation.NotFound):
        bob.experiment(first.name)
    assert cluster.federation().experiment(first.name).status == "finished"
    assert "No experiment here" in cluster.run("envoy", "approve", "-n", "oslo", "0" * 64, ok=False)


def test_withdrawing_stops_a_running_experiment(cluster):
    cluster.director()
    envoy = cluster.envoy("oslo", site(access={}))
    exp = cluster.federation().submit(lambda site, w: w, ZERO, 10**6, params={})
    cluster.run("envoy", "approve", "-n", "oslo", digest := digest_of(exp))
    until(lambda: exp.round)
    cluster.run("envoy", "withdraw", "-n", "oslo", digest)
    assert digest_of(exp) == digest and not envoy.children()
    reached = exp.round
    cluster.run("envoy", "approve", "-n", "oslo", digest)
    until(lambda: exp.round > reached + 1)


def test_messages_and_output_go_only_to_users_who_may_stream(cluster):
    def train(site, weights):
        print(site.data[7][1], "was printed")
        site.data[501]

    cluster.director()
    envoy = cluster.envoy("oslo", site("Troubled", access={"run": ["*"], "stream": ["alice"]}))
    told = {}
    for user in ("alice", "bob"):
        exp = cluster.user(user).submit(train, ZERO, 1, name=user)
        with pytest.raises(
            legation.ExperimentFailed, match=r'"oslo", round 1, train: SampleError(?s:.*)site.data\[501'
        ):
            exp.wait()
        told[user] = exp.error + exp.log
    assert SECRET in told["alice"] and "7 was printed" in told["alice"]
    seen_by_admin = cluster.federation().experiment("alice")
    for text in (told["bob"], seen_by_admin.error + seen_by_admin.log):
        assert SECRET not in text and "7 was printed" not in text
    assert re.search(f"id {re.search(r'under id (.{8})', told['bob'])[1]}: .*{SECRET}", envoy.log)


def test_the_source_that_runs_is_the_source_that_was_read(cluster, monkeypatch):
    text = "# coding: utf-7\n# +AAo-raise SystemExit\ndef f(site): return '\x1b[2J'\n"
    monkeypatch.setattr(
        "legation.experiments.submission.bundle", lambda _: ({"legation_experiment.py": text}, {"train": "f"})
    )
    cluster.director()
    cluster.envoy("oslo", site(access={}))
    digest = digest_of(exp := cluster.federation().submit(lambda site, w: w, ZERO, 1))
    assert r"return '\x1b[2J'" in cluster.run("envoy", "review", "-n", "oslo")
    cluster.run("envoy", "approve", "-n", "oslo", digest)
    with pytest.raises(legation.ExperimentFailed, match="SyntaxError"):
        exp.wait()


def test_a_missing_package_is_reported_before_any_review(cluster):
    def train(site, weights):
        import no_such_package  # noqa: F401

    cluster.director()
    cluster.envoy("oslo", site(access={}))
    with pytest.raises(legation.ExperimentFailed, match="not installed: no_such_package"):
        cluster.federation().submit(train, {}, 1).wait()
    assert "Nothing waits" in cluster.run("envoy", "review")
