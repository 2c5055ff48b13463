"""What crosses a slow link, counted in bytes."""

import contextlib
import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from descriptors import Counting
from network import Relay
from support import assert_same, free_port, site, until

import legation
from legation import strategies
from legation.experiments.fetching import fetch
from legation_protos.v1.experiments_pb2 import FetchRequest

MB = 10**6


@pytest.fixture
def link(cluster):
    """The site "far" reaches the director over it."""
    with contextlib.closing(Relay(cluster.address, 1e9)) as relay:
        relay.director = cluster.director("--advertise", relay.address)
        options = "--invite", cluster.invite("site", "far"), "--listen", "none"
        relay.envoy = cluster.envoy("far", site(size=8000, width=1000), *options, home="far")
        yield relay


def model(size):
    return {"w": np.random.default_rng(0).normal(size=size // 4).astype("float32")}


def train(site, weights):
    change = np.random.default_rng([site.seed]).normal(0, 0.01, weights["w"].shape)
    return weights | {"w": weights["w"] + change.astype("float32")}


@pytest.mark.parametrize("route", ["direct", "tunnelled"])
def test_a_slow_stream_is_compressed_and_a_cached_one_crosses_once(cluster, link, route):
    def read(dataset):
        before = sum(link.carried.values())
        assert_same(list(dataset.batches(64, shuffle=True, seed=1)), expected)
        return sum(link.carried.values()) - before

    with contextlib.ExitStack() as stack:
        if route == "direct":
            link.envoy.crash()
            link = stack.enter_context(contextlib.closing(Relay(port := f"127.0.0.1:{free_port()}", 1e9)))
            cluster.envoy("far", None, "--listen", port, "--advertise", link.address, home="far")
        link.rate = 8 * MB
        local = legation.Dataset(Counting(size=8000, width=1000).get_dataset())
        expected = list(local.batches(64, shuffle=True, seed=1))
        dataset = cluster.federation().dataset().cache()
        assert read(dataset) < 16 * MB  # of 32, where the first requests go before the link is known
        assert read(dataset) < 20_000
        assert read(cluster.federation().dataset()) < 16 * MB


def test_a_request_takes_no_more_bytes_than_its_indices_need(cluster, link):
    dataset = cluster.federation().dataset()
    before = link.carried["out"]
    assert len(list(dataset.batches(2000, shuffle=True, epochs=3))) == 12
    assert link.carried["out"] - before < 4 * 3 * len(dataset)


def test_frozen_layers_cross_once(cluster, link):
    weights = model(40_000) | {"frozen": model(6 * MB)["w"], "wide": model(MB)["w"].astype("float64")}
    exp = cluster.federation().submit(train, weights, 10, validate=lambda site, weights: {}).wait()
    assert link.carried["in"] < 0.6 * MB and 8 * MB < link.carried["out"] < 8.7 * MB
    assert_same(exp.weights() | {"w": None}, weights | {"w": None})


def test_frozen_layers_cross_once_for_a_site_that_sits_out(cluster, link):
    cluster.envoy("near", site(width=1000))
    weights = model(40_000) | {"frozen": model(4 * MB)["w"]}
    fed = cluster.federation()
    exp = fed.submit(train, weights, 30, fraction=0.5, seed=1).wait()
    rounds = [row["round"] for row in exp.metrics if row["site"] == "far"]
    assert max(np.diff(rounds)) > 2 and link.carried["out"] < 5 * MB
    assert_same(exp.weights()["frozen"], weights["frozen"])


def test_frozen_layers_have_no_control_variates_to_send(cluster, link):
    def corrected(site, weights):
        weights["w"][:] = train(site, weights)["w"]
        site.correct(weights, lr=0.1)
        return weights

    weights = model(40_000) | {"frozen": model(4 * MB)["w"]}
    options = {"strategy": strategies.Scaffold(), "validate": lambda site, weights: {}}
    cluster.federation().submit(corrected, weights, 5, **options).wait()
    assert link.carried["in"] < 0.6 * MB and link.carried["out"] < 4.7 * MB


def test_int8_takes_a_quarter_and_stays_near(cluster, link):
    fed, weights = cluster.federation(), model(2 * MB)
    exp = fed.submit(train, weights, 10, seed=1, compress="int8").wait()
    assert link.carried["in"] < 10 * 2 * MB / 3.8 and link.carried["out"] < 2 * MB + 9 * 2 * MB / 3.8
    errors = abs(exp.weights()["w"] - fed.submit(train, weights, 10, seed=1).wait().weights()["w"])
    assert 0 < errors.max() < 0.001  # two half steps, however many rounds
    assert exp.settings["compress"] == "int8"


@pytest.mark.parametrize("strategy", [strategies.FedAdam(), strategies.Scaffold()], ids=repr)
def test_int8_resumes_bit_for_bit(cluster, link, strategy):
    def counting(site, weights):
        weights["w"][:] = train(site, weights)["w"]
        site.correct(weights, lr=0.1)
        return weights | {"count": weights["count"] + 2**40 + 1, "bn.running_mean": np.full(3, 0.1)}

    cluster.envoy("near", site(width=1000))
    fed, weights = cluster.federation(), model(1_500_000) | {"count": np.array(0), "bn.running_mean": np.zeros(3)}
    options = {"seed": 1, "compress": "int8", "strategy": strategy}
    expected = fed.submit(counting, weights, 24, **options).wait().weights()
    assert expected["count"] == 24 * (2**40 + 1) and (expected["bn.running_mean"] == 0.1).all()
    exp = fed.submit(counting, weights, 16, **options)
    until(lambda: exp.round >= 2)
    link.director.crash()
    cluster.director("--advertise", link.address)
    until(lambda: exp.round >= 8)
    link.envoy.crash()
    cluster.envoy("far", None, home="far")
    assert_same(exp.wait().resume(24).wait().weights(), expected)


@pytest.mark.parametrize("direction", ["in", "out"])
def test_a_cut_transfer_goes_on_from_where_it_stopped(cluster, link, direction):
    fed, weights, link.rate = cluster.federation(), model(20 * MB), 20 * MB
    exp = fed.submit(train, weights, 1, seed=1)
    until(lambda: link.carried[direction] > 14 * MB)
    link.cut()
    found = exp.wait().weights()
    assert "its connection was lost" in exp.log
    assert max(link.carried.values()) < 27 * MB
    assert_same(found, fed.submit(train, weights, 1, seed=1).wait().weights())


def test_a_cut_submit_and_a_cut_download_go_on_too(cluster, link):
    def cut(direction, work):
        before = link.carried[direction]
        with ThreadPoolExecutor() as pool:
            result = pool.submit(work)
            until(lambda: link.carried[direction] > before + 16 * MB)
            link.cut()
        assert 24 * MB < link.carried[direction] - before < 30 * MB
        return result.result()

    fed, weights = cluster.user("alice"), model(24 * MB)
    link.envoy.crash()
    link.rate = 20 * MB
    exp = cut("in", lambda: fed.submit(train, weights, 1))
    assert_same(cut("out", lambda: exp.weights(0)), weights)
    assert list((cluster.folder / "hq/director/files/alice").iterdir()) == []


def test_bytes_of_other_weights_are_not_built_on(fed):
    exp = fed.submit(train, model(4000), 1).wait()
    held = {"held_size": 2000, "held_sha256": hashlib.sha256(exp.weights(0)["w"][:500]).digest()}
    request = FetchRequest(experiment=exp.id, part="WEIGHTS", which="last", **held)
    fetched, [data] = fetch(fed._connection.director, "Fetch", request, 0)
    assert not fetched.goes_on and data == exp.weights()["w"].tobytes()


def test_what_compress_cannot_do_is_refused(fed):
    with pytest.raises(legation.InvalidArgument, match="cannot be combined with secure"):
        fed.submit(train, model(100), 1, compress="int8", secure=True)
    for wrong in ("int4", True):
        with pytest.raises(legation.InvalidArgument, match='expected "int8" or None'):
            fed.submit(train, model(100), 1, compress=wrong)
