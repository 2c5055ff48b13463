"""Sites that open no port."""

import contextlib
import socket
import threading

import psutil
import pytest
from support import labels, site, until

import legation


@pytest.fixture
def relayed(cluster):
    cluster.hq = cluster.director()
    config = site(size=20_000, width=1000, access={"stream": ["alice"], "run": ["*"]})
    cluster.oslo = cluster.envoy(
        "oslo", config, "--invite", cluster.invite("site", "oslo"), "--listen", "none", home="oslo"
    )
    cluster.alice = cluster.user("alice")
    return cluster


def test_streams_and_experiments_need_no_port(relayed):
    assert not [c for c in psutil.Process(relayed.oslo.pid).net_connections("tcp") if c.status == "LISTEN"]
    found = []
    for number, (_, y) in enumerate(relayed.alice.dataset().batches(100)):
        found += y.tolist()
        if number == 20:
            relayed.hq.crash()
            relayed.director()
    assert found == list(range(20_000))
    assert relayed.alice.run(lambda site: len(site.data)) == {"oslo": 20_000}
    assert "through the director, and lets you stream" in relayed.run("doctor", home="alice")
    with pytest.raises(legation.AccessDenied, match='user "admin"'):  # the envoy sees the real user
        relayed.federation().dataset()


def test_forked_workers_read_through_the_tunnel(relayed):
    pytest.importorskip("torch")
    from torch.utils.data import DataLoader

    assert labels(DataLoader(relayed.alice.dataset("val"), 500, num_workers=2)) == list(range(0, 20_000, 10))


def test_only_tls_passes_the_director(relayed, monkeypatch):
    from legation_shared.wire import rpc

    seen, start_call = bytearray(), rpc.start_call

    class Tap:
        def __init__(self, replies):
            self.replies = replies

        def __iter__(self):
            return (seen.extend(message) or message for message in self.replies)

    monkeypatch.setattr(
        rpc, "start_call", lambda *a, **k: (Tap if a[2] == "Tunnel" else lambda x: x)(start_call(*a, **k))
    )
    x, _ = relayed.alice.dataset()[777]
    assert len(seen) > x.nbytes and seen[0] == 0x16 and x[:4].tobytes() not in seen


def test_a_stalled_consumer_fills_no_memory_and_holds_up_no_round(relayed):
    director = psutil.Process(relayed.hq.pid)
    before, stream = director.memory_info().rss, relayed.alice.dataset().batches(20_000, epochs=99)
    next(stream)
    relayed.alice.submit(lambda site, w: w, {}, 50).wait()
    assert director.memory_info().rss - before < 60e6
    descriptors = director.num_fds()
    relayed.alice.close()
    until(lambda: director.num_fds() < descriptors - 1)


def test_a_stream_at_full_rate_holds_up_no_round_and_no_heartbeat(relayed):
    exp = relayed.alice.submit(lambda site, w: w, {}, 10**6)
    until(lambda: exp.round)
    goal = exp.round + 200
    for batches, _ in enumerate(relayed.alice.dataset().batches(5000, epochs=10**6)):
        if batches > 8 and exp.round > goal:
            break
    assert exp.status == "running" and "has left" not in relayed.hq.log


def test_doctor_names_the_cause(cluster):
    def doctor_at(address, *arguments):
        path = cluster.folder / "alice/user.json"
        path.write_text(original.replace(cluster.address, address))
        return cluster.run("doctor", *arguments, home="alice", ok=address == cluster.address, stream="stdout")

    assert "no identity" in cluster.run("doctor", home="nobody", ok=False, stream="stdout")
    cluster.director()
    cluster.user("alice")
    original = (cluster.folder / "alice/user.json").read_text()
    assert "accepts this certificate" in doctor_at(cluster.address)
    other = cluster.start("director", "start", "--listen", "127.0.0.1:0", home="other").says("is listening")
    address = other.log.split("listening on ")[1].split(",")[0]
    assert "not this federation's" in doctor_at(address)
    other.crash()
    assert "nothing listens there" in doctor_at(address)
    with socket.create_server(("127.0.0.1", 0)) as web:

        def answer():
            with contextlib.suppress(OSError), web.accept()[0] as caller:
                caller.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        threading.Thread(target=answer).start()
        assert "not with TLS" in doctor_at(f"127.0.0.1:{web.getsockname()[1]}")
