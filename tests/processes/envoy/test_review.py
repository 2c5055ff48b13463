"""What an officer is shown, what an approval covers, and what is on record afterwards."""

import json
import queue
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from descriptors import SECRET
from support import awaited, site, until

import legation


@pytest.fixture
def fed(cluster):
    cluster.director()
    cluster.oslo = cluster.envoy("oslo", site(access={}))
    return cluster.user("alice")


def submit(fed, rounds=4, size=3, lr=1, **options):
    return fed.submit(lambda site, w, lr: w, {"w": np.zeros(size)}, rounds, params={"lr": lr}, **options)


def entries(cluster, event):
    found = map(json.loads, cluster.run("audit", "-n", "oslo", "--json").splitlines())
    return [entry for entry in found if entry["event"] == event]


def test_what_review_shows(cluster, fed):
    cluster.envoy("lima", site())
    (cluster.folder / "base.txt").write_text("12345")
    purpose = "Ethics 12/27\nsandbox:     on"
    awaited(submit(fed, purpose=purpose, datasets="val", files={"base": cluster.folder / "base.txt"}))
    shown = cluster.run("envoy", "review", "-n", "oslo")
    facts = dict(re.findall(r"^([a-z ]+): +(.*)", shown, re.M))
    assert facts["key"].startswith(cluster.run("whoami", home="alice").split()[-1])
    assert (facts["purpose"], facts["user"], facts["rounds"]) == (purpose.replace("\n", r"\n"), "alice", "4")
    assert (facts["datasets"], facts["other sites"]) == ('"train", "val"', "lima")
    assert facts["may leave"] == "each round, 24 bytes of weights, and metrics of up to 64,000 bytes"
    assert facts["sandbox"].startswith("off (sandbox: false)") and re.search(r" 5 base/base.txt", shown)


def test_an_approval_covers_its_rounds_layout_and_purpose(cluster, fed):
    digest = awaited(first := submit(fed))
    longer = submit(fed, 100_000)
    assert awaited(longer) != digest
    assert "up to 4 round(s)" in cluster.run("envoy", "approve", digest)
    first.wait(), submit(fed, 3).wait()
    wider, other_purpose = submit(fed, size=4), submit(fed, purpose="Marketing")
    for exp in (longer, wider, other_purpose, first.resume(6)):
        awaited(exp)
    shown = cluster.run("envoy", "review")
    assert all(f"but it was for {what}" in shown for what in ("4 round(s)", "another model", "another purpose"))
    assert "would not let it start" in cluster.run("envoy", "approve", awaited(longer), "--rounds", 9, ok=False)
    cluster.run("envoy", "reject", awaited(longer), "--reason", "At most 6")
    cluster.run("envoy", "approve", digest, "--rounds", 6, "--any-model", "--by", "Dr. Berg", "--note", "Minutes, §4")
    assert (first.wait().round, wider.wait().round, longer.round) == (6, 4, 0) and awaited(other_purpose)
    assert re.search(
        "approved +Dr. Berg .*up to 6 .*any model.*Minutes, §4", cluster.run("envoy", "review", "--decided")
    )


def test_an_approval_expires_also_for_what_runs(cluster, fed):
    digest = awaited(exp := submit(fed, 10**7))
    cluster.run("envoy", "approve", digest, "--expires", "3s")
    until(lambda: exp.round)
    assert awaited(exp) == digest and "it has expired" in cluster.run("envoy", "review")
    until(lambda: not cluster.oslo.children())


def test_the_calls_of_open_can_be_bounded(cluster, fed):
    with fed.open(lambda site, n: n) as call:
        assert "2 call(s) each time that it is opened, any params" in cluster.run(
            "envoy", "approve", awaited(call.experiment), "--rounds", 2
        )
        assert [call(n=7), call(n=8)] == [{"oslo": 7}, {"oslo": 8}]
        with pytest.raises(legation.ExperimentFailed, match="covers 2 round"):
            call(n=9)
    assert [entry["params"] for entry in entries(cluster, "sent")] == ["{'n': 7}", "{'n': 8}"]


def test_only_the_datasets_shown_can_be_read(cluster, fed):
    def train(site, weights):
        return weights, {"label": site.dataset("val")[1][1]}

    undeclared, declared = fed.submit(train, {}, 1), fed.submit(train, {}, 1, datasets=["val"])
    cluster.run("envoy", "approve", awaited(undeclared), "--any-params")
    with pytest.raises(legation.ExperimentFailed, match=r"AccessDenied(?s:.*)datasets=\["):
        undeclared.wait()
    assert not entries(cluster, "read") and entries(cluster, "denied")[0]["dataset"] == "val"
    cluster.run("envoy", "approve", awaited(declared))
    assert declared.wait().metrics[0]["label"] == 10 and declared.settings["datasets"] == ["val"]
    with pytest.raises(legation.ExperimentFailed, match='no dataset "test" here'):
        fed.submit(train, {}, 1, datasets=["test"]).wait()


def test_a_sweep_shows_its_source_once_and_changed_code_as_a_diff(cluster, fed, monkeypatch):
    lines = [f"a{n} = {n}" for n in range(40)] + ["def f(site, w, lr): return w"]

    def bundle(_):
        return {"legation_experiment.py": "\n".join(lines)}, {"train": "f"}

    monkeypatch.setattr("legation.experiments.submission.bundle", bundle)
    sweep = [submit(fed, lr=lr) for lr in (1, 2, 3)]
    digests, shown = list(map(awaited, sweep)), cluster.run("envoy", "review")
    assert shown.count("a39 = 39") == 1 and all(digest in shown for digest in digests) and "'lr': 3" in shown
    cluster.run("envoy", "approve", digests[0], "--any-params")
    for exp in sweep:
        exp.wait().delete()
    lines[20] = "a20 = 'new'"
    changed = awaited(submit(fed))
    shown = cluster.run("envoy", "review")
    assert "\n-a20 = 20\n+a20 = 'new'\n" in shown and "a39" not in shown
    assert "a39" in cluster.run("envoy", "review", "--full", changed)
    assert "a39" in cluster.run("envoy", "review", awaited(submit(cluster.user("bob"))))
    cluster.run("envoy", "withdraw", digests[0])
    assert "a39" in cluster.run("envoy", "review", changed)
    assert "| a20 = 20" in cluster.run("envoy", "review", digests[0])


def test_the_audit_log_has_params_reads_and_outcomes(cluster, fed):
    def train(site, weights, lr):
        list(site.data.batches(10))
        return weights, {"ratio": 1 / lr}

    good, bad = (fed.submit(train, {}, 1, params={"lr": lr}, name=f"lr{lr}", purpose="Ethics") for lr in (2, 0))
    cluster.run("envoy", "approve", awaited(good), "--any-params", "--by", "Dr. Berg")
    until(lambda: (good.status, bad.status) == ("finished", "failed"))
    good.delete()
    until(lambda: len(entries(cluster, "ended")) == 2)
    assert {e["experiment"]: e["outcome"] for e in entries(cluster, "ended")} == {"lr2": "finished", "lr0": "failed"}
    started = {(e["params"], e["purpose"], e["approved_by"]) for e in entries(cluster, "started")}
    assert started == {(f"{{'lr': {lr}}}", "Ethics", "Dr. Berg") for lr in (2, 0)}
    assert [e["samples_read"] for e in entries(cluster, "sent")] == [{"train": 100}]
    assert [e["dataset"] for e in entries(cluster, "read")] == ["train"] * 2
    assert "ZeroDivisionError" in entries(cluster, "failed")[0]["told"]

    head = cluster.run("audit", "-n", "oslo", "--verify").split()[-1]
    assert "intact" in cluster.run("audit", "-n", "oslo", "--head", head) and "intact" in cluster.run(
        "audit", "--verify"
    )
    log = cluster.folder / "hq/sites/oslo/audit.jsonl"
    log.write_text("\n".join(line for line in log.read_text().split("\n") if '"event": "sent"' not in line))
    assert "edited, removed or added" in cluster.run("audit", "-n", "oslo", "--verify", ok=False)
    log.unlink(), log.with_name("audit.jsonl.witness").unlink()
    assert "start is missing" in cluster.run("audit", "-n", "oslo", "--verify", ok=False)


def test_hidden_messages_are_kept_and_can_be_released(cluster):
    def fail(site):
        print("near the end")
        site.data[501]

    cluster.director()
    envoy = cluster.envoy("oslo", site("Troubled", access={"run": "*", "errors": ["bob"]}))
    alice, bob = cluster.user("alice"), cluster.user("bob")
    with pytest.raises(legation.ExperimentFailed, match=SECRET):
        bob.run(fail)
    with pytest.raises(legation.AccessDenied):
        bob.dataset()
    with pytest.raises(legation.ExperimentFailed) as failure:
        alice.run(fail)
    [kept], [exp] = re.findall("envoy errors (.{8}) --release", str(failure.value)), alice.experiments()
    envoy.crash()
    assert kept in cluster.run("envoy", "errors") and SECRET in cluster.run("envoy", "errors", kept)
    assert SECRET not in exp.error + exp.log and not bob.experiments()
    exp.share("bob")
    cluster.run("envoy", "errors", kept, "--release")
    assert SECRET in exp.error and SECRET in exp.log and "near the end" in exp.log
    assert SECRET not in bob.experiment(exp.name).log + bob.experiment(exp.name).error
    assert entries(cluster, "released")[0]["id"] == kept and SECRET not in cluster.run("audit", "-n", "oslo")
    assert "No message here" in cluster.run("envoy", "errors", "../keys.json", ok=False)


def test_notify_posts_once_tries_again_and_sends_no_free_text(cluster):
    posts, statuses = queue.SimpleQueue(), [307, 200, 200]

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.put((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(statuses.pop(0))
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        director = cluster.director()
        envoy = cluster.envoy("oslo", site(access={}) | {"notify": f"http://127.0.0.1:{server.server_port}/token"})
        digest = awaited(exp := submit(cluster.federation(), name="first", purpose="<!channel>"))
        (path, notice), again = posts.get(timeout=30), posts.get(timeout=30)
        assert (path, notice) == again and path == "/token" and "token" not in envoy.log
        assert "waits for a decision" in notice.pop("text")
        assert notice == {"site": "oslo", "event": "approval", "user": "admin", "experiment": "first", "digest": digest}
        director.crash()
        cluster.director()
        awaited(exp), awaited(submit(cluster.federation(), name="second"))
        assert posts.get(timeout=30)[1]["experiment"] == "second"
        server.shutdown()
