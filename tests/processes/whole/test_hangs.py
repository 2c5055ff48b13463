"""Slow links, stuck reads and interrupts."""

import contextlib
import os
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml
from network import Relay
from support import ROOT, TESTS, free_port, labels, site, until

import legation
from legation_shared.wire import framing


def test_every_transfer_finishes_on_a_slow_link(cluster):
    """Each takes 16 seconds, so that a ping behind it waits longer than one may."""
    size, direct = 1_000_000, f"127.0.0.1:{free_port()}"
    with (
        contextlib.closing(Relay(cluster.address, size / 4)) as to_director,
        contextlib.closing(Relay(direct, size / 4)) as to_site,
        ThreadPoolExecutor(9) as pool,
    ):
        director = cluster.director("--advertise", to_director.address)
        cluster.envoy("near", site(size=1, width=size), "--listen", direct, "--advertise", to_site.address)
        options = "--invite", cluster.invite("site", "far"), "--listen", "none"
        cluster.envoy("far", site(size=1, width=size), *options, home="far")
        admin, alice, weights = cluster.federation(), cluster.user("alice"), {"w": np.ones(size, "float32")}
        transfers = [
            pool.submit(work)
            for work in (
                lambda: admin.submit(lambda site, w: w, weights, 1, sites="far").wait().weights()["w"].size,
                lambda: alice.submit(lambda site, w: w, weights, 1, sites="near").wait().weights()["w"].size,
                lambda: alice.dataset(sites="far")[0][0].size,
                lambda: admin.dataset(sites="near")[0][0].size,
            )
        ]
        assert [transfer.result(100) for transfer in transfers] == [size] * 4
        assert "has left" not in director.log


def test_repeated_reconnections_show(cluster):
    with contextlib.closing(Relay(cluster.address, 1e9)) as relay:
        cluster.director("--advertise", relay.address)
        envoy = cluster.envoy("far", site(), "--invite", cluster.invite("site", "far"), home="far")
        exp = cluster.federation().submit(lambda site, w: print("at work") or time.sleep(600), {}, 1)
        for count in (1, 2):
            until(lambda: envoy.log.count("at work") == count)  # noqa: B023
            relay.cut()
        until(lambda: "losing its connection 2 times" in exp.waiting_for.get("far", ""))
        assert "its connection was lost" in exp.log


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stuck_read_shows_and_is_repeated(cluster, workers):
    def train(site, weights):
        return weights, {"sum": sum(y.sum() for _, y in site.data.batches(10))}

    cluster.director()
    config = site("Troubled", workers=workers, trouble="hang once") | {"read_timeout_seconds": 9 if workers == 0 else 1}
    envoy = cluster.envoy("oslo", config)
    exp = cluster.federation().submit(train, {}, 1)
    if workers == 0:
        until(lambda: 'a read of "train" has not returned' in exp.waiting_for.get("oslo", ""))
        assert "has not returned" in cluster.run("doctor", ok=False, stream="stdout")
        assert "has not returned" in cluster.run("doctor", "-n", "oslo", ok=False, stream="stdout")
        assert 'Reading "train" is slow or stuck' in envoy.log
    assert exp.wait().metrics[0]["sum"] == 999 * 500 and "Starting another" in envoy.log
    until(lambda: not cluster.federation()._connection.sites()[0].report.trouble)


def test_a_read_that_always_hangs_is_an_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with legation.LocalFederation({"a": site("Troubled", trouble="hang") | {"read_timeout_seconds": 0.2}}) as fed:
        with pytest.raises(legation.SampleError, match="read_timeout_seconds"):
            fed.dataset()[501]
        assert labels(fed.dataset().batches(1, num_shards=500)) == [0, 500]


def test_a_read_that_hangs_while_a_dataset_is_opened_is_repeated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with legation.LocalFederation({"a": site("StuckOnDemand") | {"read_timeout_seconds": 0.5}}) as fed:
        assert fed.dataset("val")[0][1] == 0 and (tmp_path / "hanging").exists()


INTERRUPTED = """
import random, signal, sys, legation

signal.signal(signal.SIGALRM, signal.default_int_handler)
dataset = legation.Federation(sys.argv[1]).dataset()
stream = dataset.batches(1, epochs=10**9)
next(stream), dataset[0]
for number in range(600):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.0005, 0.006))
        while True:
            for _ in stream if number % 2 else [dataset[5]]:
                pass
    except KeyboardInterrupt:
        offset = stream.state_dict()["offset"]
        assert next(stream)[1][0] == offset % len(dataset) and dataset[7][1] == 7
"""


def test_an_interrupt_never_deadlocks_a_stream_or_loses_its_place(fed):
    done = subprocess.run([sys.executable, "-c", INTERRUPTED, fed.home], timeout=100, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_workers_find_a_user_install(cluster):
    """Outside this environment, whose packages are then found only through the user's own site-packages."""
    home = cluster.folder / "me"
    python = getattr(sys, "_base_executable", sys.executable)
    show = [python, "-c", "import site; print(site.getusersitepackages())"]
    packages = subprocess.check_output(show, env={"HOME": str(home)}, text=True).strip()
    os.makedirs(packages)
    with open(f"{packages}/mine.pth", "w") as file:
        file.write(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    cluster.director()
    cluster.envoy("oslo", site(), python=python, HOME=str(home), PYTHONPATH=os.path.relpath(TESTS, cluster.folder))
    assert cluster.federation().run(lambda site: __import__("descriptors").Counting.dataset_description) == {
        "oslo": "Counting"
    }


def test_no_socket_call_reaches_two_gigabytes():
    class Counter:
        def __init__(self):
            self.sizes = []

        def sendall(self, data):
            self.sizes.append(len(data))

        def recv_into(self, target, size, flags):
            self.sizes.append(size or len(target))
            return self.sizes[-1]

    connection, data = Counter(), framing.blank(2**31 + 5)
    framing.send(connection, [data])
    framing.fill(connection, data)
    assert sum(connection.sizes) == 2 * len(data) and max(connection.sizes) < 2**31


def test_windows_gets_one_sentence():
    code = "import sys; sys.platform, sys.argv = 'win32', ['legation.exe']; from legation.cli import main"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "inside WSL" in said and said.count("\n") == 1


def test_the_deployment_files():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"].values()
    tags = [service["image"] for service in services if "build" in service and "image" in service]
    unit = (ROOT / "configs/legation-envoy@.service").read_text().splitlines()
    assert len(tags) == len(set(tags)) and {"OOMPolicy=continue", "ProtectHome=read-only"} <= set(unit)
