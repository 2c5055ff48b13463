"""Access over time, records, and looking after a director."""

import json
import shutil
import subprocess
import sys
import urllib.request
from datetime import UTC, datetime

import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support import TESTS, Service, free_port, labels, site, until

import legation
from legation_shared.identity import certificates
from legation_shared.identity.home import Identity
from legation_shared.identity.principal import DIRECTOR
from legation_shared.wire import rpc


def ends_with(stream, error, match):
    def refused():
        try:
            next(stream)
        except error as raised:
            return str(raised)

    assert match in until(refused, seconds=15)


def endless(fed):
    stream = fed.dataset().batches(5000, epochs=10**9)
    next(stream)
    return stream


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "none"])
def test_revoking_a_user_ends_streams_and_experiments(cluster, listen):
    director = cluster.director()
    cluster.envoy("oslo", site(size=5000), "--listen", listen)
    alice, unused = cluster.user("alice"), cluster.invite("user", "alice")
    stream, exp = endless(alice), alice.submit(lambda site, w: w, {}, 10**7)
    assert 'Revoked user "alice"' in cluster.run("revoke", "alice")
    ends_with(stream, legation.AccessDenied, "withdrawn")
    until(lambda: cluster.federation().experiment(exp.name).status == "cancelled")
    director.crash()
    cluster.director("--invite", "user:alice:again")
    assert "withdrawn" in cluster.run("shards", home="alice", ok=False)
    assert "expired" in cluster.run("join", unused, home="laptop", ok=False)
    assert not (cluster.folder / "again").exists()
    assert len(cluster.user("bob").wait_for_sites(1)) == 1


def test_revoking_a_site_stops_it(cluster):
    cluster.director()
    envoy = cluster.envoy("oslo", site(), "--invite", cluster.invite("site", "oslo"), home="oslo")
    exp = cluster.federation().submit(lambda site, w: w, {}, 10**7)
    cluster.run("revoke", "oslo")
    assert "withdrawn" in envoy.refusal()
    with pytest.raises(legation.ExperimentFailed, match='revoked site "oslo"'):
        exp.wait()
    assert "withdrawn" in cluster.envoy("oslo", home="oslo", wait=False).refusal()


def test_a_site_without_its_director_stops_serving(cluster):
    director = cluster.director()
    cluster.envoy("oslo", site(size=5000) | {"director_grace_seconds": 1})
    stream = endless(cluster.federation(reconnect_timeout=0))
    director.crash()
    ends_with(stream, legation.Unavailable, "out of touch with the director")


def test_access_changes_without_a_restart(cluster):
    cluster.director()
    envoy, fed = cluster.envoy("oslo", site(size=5000)), cluster.federation()
    stream = endless(fed)
    cluster.configure("oslo", site(size=5000, access={}))
    ends_with(stream, legation.AccessDenied, "does not let")
    cluster.configure("oslo", site(size=5000, access={"stream": ["admin"]}))
    envoy.says("stream ['admin']")
    next(stream)
    (cluster.folder / "oslo.yaml").write_text("access: {stream: [")
    ends_with(stream, legation.AccessDenied, "does not let")


def test_certificates_renew_without_breaking_a_run(cluster):
    (cluster.folder / "director.yaml").write_text(f"certificate_days: {9 / 86400}")
    cluster.director("-c", "director.yaml")
    cluster.envoy("oslo", site(), "--invite", cluster.invite("site", "oslo"), home="oslo")
    cluster.user("idle")
    alice = cluster.user("alice")
    exp, first_expiry = (
        alice.submit(lambda site, w: w, {}, 10**7),
        certificates.lifetime(alice._connection.identity.certificate)[1],
    )
    until(lambda: exp.status != "failed" and (datetime.now(UTC) - first_expiry).total_seconds() > 1.5)
    for fed in (cluster.federation("alice"), cluster.federation()):
        assert len(fed.dataset()[:]) == 100
    assert exp.status == "running" and not exp.log
    assert "expired on" in cluster.run("shards", home="idle", ok=False)


def test_audit_logs_metrics_and_health(cluster):
    ports = free_port(), free_port()
    cluster.director("--metrics", f"127.0.0.1:{ports[0]}")
    envoy = cluster.envoy("oslo", site(), "--metrics", f"127.0.0.1:{ports[1]}", "--log-format", "json")
    alice = cluster.user("alice")
    labels(alice.dataset().batches(7, epochs=3))
    alice.submit(lambda site, w: w, {"w": np.zeros(10)}, 2, name="audited").wait().weights()

    def entries(*arguments):
        return list(map(json.loads, cluster.run("audit", "--json", *arguments).splitlines()))

    at_site = entries("-n", "oslo")
    assert sum(e["samples"] for e in at_site if (e["event"], e.get("user")) == ("streamed", "alice")) == 300
    assert [(e["event"], e.get("approved_by") or e["bytes"]) for e in at_site if "digest" in e] == [
        ("started", "access.run"),
        ("sent", 80),
        ("sent", 80),
    ]
    assert [e["event"] for e in entries()] == ["enrolled", "invited", "enrolled", "submitted", "finished", "fetched"]
    assert all(json.loads(line)["message"] for line in envoy.log.splitlines())
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    pages = [opener.open(f"http://127.0.0.1:{port}/metrics").read().decode() for port in ports]
    assert "legation_rounds_total 2.0" in pages[0] and "legation_streamed_samples_total 300.0" in pages[1]
    with rpc.dial(Identity.load(cluster.folder / "alice/user.json"), cluster.address, DIRECTOR) as channel:
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1


def test_another_protocol_version_is_refused(fed, monkeypatch):
    monkeypatch.setattr(rpc, "PROTOCOL_VERSION", "0")
    with pytest.raises(legation.Conflict, match="protocol version '0'.*same release"):
        fed.wait_for_sites(1)


def test_a_director_comes_back_from_a_backup(cluster):
    director = cluster.director()
    cluster.envoy("oslo", site(), "--invite", cluster.invite("site", "oslo"), home="oslo")
    exp = cluster.user("alice").submit(lambda site, w: {"w": w["w"] + 1}, {"w": np.zeros(1)}, 600)
    until(lambda: exp.round)
    director.terminate()
    director.wait()
    subprocess.run(["tar", "-czf", "backup.tgz", "-C", "hq", "."], cwd=cluster.folder, check=True)
    shutil.rmtree(cluster.folder / "hq")
    (cluster.folder / "restored").mkdir()
    subprocess.run(["tar", "-xzf", "backup.tgz", "-C", "restored"], cwd=cluster.folder, check=True)
    cluster.director(home="restored")
    assert exp.wait().weights()["w"] == 600


def test_loading_on_a_dask_cluster(cluster):
    scheduler = f"tcp://127.0.0.1:{(port := free_port())}"

    def dask(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        cluster.services.append(Service(command, cluster.folder / f"dask-{len(cluster.services)}.log", cwd=TESTS))
        return cluster.services[-1]

    dask("scheduler", "--port", str(port)).says("Scheduler at")
    workers = [dask("worker", scheduler, "--no-nanny", "--nthreads", "2") for _ in range(2)]
    for worker in workers:
        worker.says("Registered to")
    cluster.director()
    envoy = cluster.envoy("oslo", site("Troubled", at=50_001, size=60_000) | {"dask": scheduler})
    found = []
    with pytest.raises(legation.SampleError, match="sample 50001"):
        for _, y in cluster.federation().dataset().batches(1000):
            found += y.tolist()
            if len(found) == 3000:
                workers[0].crash()
    assert found == list(range(50_000)) and not envoy.children()
