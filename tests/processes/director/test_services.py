"""Directors and envoys as operators run them: starting, stopping, restarting and refusing."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import gone, labels, site, until

import legation


def test_either_side_starts_first_and_restarts(cluster):
    envoy = cluster.envoy("oslo", site(), wait=False).says("Waiting")
    director = cluster.director()
    fed = cluster.federation()
    fed.wait_for_sites(1)
    director.crash()
    director = cluster.director()
    assert fed.wait_for_sites(1)["oslo"].online
    envoy.crash()
    director.crash()
    cluster.start("director", "start").says(f"listening on {cluster.address}")
    [shard] = json.loads(cluster.run("shards", "--json"))
    assert (shard["name"], shard["online"], shard["sizes"]["train"]) == ("oslo", False, 100)
    with pytest.raises(legation.Unavailable, match='"oslo" is offline'):
        fed.dataset()
    cluster.run("retire", "oslo")
    assert "No site" in cluster.run("shards")


def test_a_frozen_envoy_shows_offline_but_a_slow_descriptor_does_not(cluster):
    cluster.director()
    frozen = cluster.envoy("frozen", site())
    cluster.envoy("slow", site("Troubled", trouble="hang"))
    fed = cluster.federation()
    dataset = fed.dataset(sites="slow")
    ThreadPoolExecutor().submit(dataset.__getitem__, 501)
    until((cluster.folder / "hanging").exists)
    frozen.send_signal(signal.SIGSTOP)
    until(lambda: not fed.shards["frozen"].online, seconds=15)
    assert fed.shards["slow"].online
    frozen.send_signal(signal.SIGCONT)
    fed.wait_for_sites(2)


def test_a_stream_rides_out_restarts(cluster):
    director, envoy = cluster.director(), cluster.envoy("oslo", site(size=40_000, width=500))
    dataset = cluster.federation().dataset()
    found = []
    for number, (_, y) in enumerate(dataset.batches(100, shuffle=True, seed=3)):
        found += y.tolist()
        if number in (2, 150):
            envoy.crash()
            director.crash()
            director, envoy = cluster.director(), cluster.envoy("oslo", wait=False)
    assert found == [int(i) for batch in legation.Dataset(range(40_000)).batches(100, True, 3) for i in batch]


def test_a_site_that_stays_away_or_changes_is_named(cluster):
    cluster.director()
    envoy = cluster.envoy("oslo", site())
    stream = cluster.federation(reconnect_timeout=0.3).dataset().batches(10)
    envoy.crash()
    with pytest.raises(legation.Unavailable, match='"oslo" has been away'):
        next(stream)
    envoy = cluster.envoy("oslo", site(start=5))
    with pytest.raises(legation.DataChanged, match='"oslo"'):
        next(stream)
    envoy.crash()
    cluster.envoy("oslo", site())
    assert labels(stream) == list(range(100))


def test_shapes_must_agree(cluster):
    director = cluster.director()
    cluster.envoy("oslo", site(width=4))
    said = cluster.envoy("lima", site(width=5), wait=False).refusal()
    assert "(5,)" in said and "(4,)" in said
    director.crash()
    (cluster.folder / "director.yaml").write_text("settings: {sample_shape: ['1-4'], target_shape: []}")
    cluster.director("-c", "director.yaml")
    assert "director's config" in cluster.envoy("lima", wait=False).refusal()
    cluster.envoy("lima", site(width=3))


def test_seconds_are_refused(cluster):
    cluster.director()
    cluster.envoy("oslo", site())
    assert "already running" in cluster.start("director", "start", "--listen", "127.0.0.1:0").refusal()
    assert "Cannot listen" in cluster.start("director", "start", "--listen", cluster.address, home="other").refusal()
    assert "already running" in cluster.envoy("oslo", wait=False).refusal()
    invitation = cluster.invite("site", "oslo")
    assert "already online" in cluster.envoy("oslo", None, "--invite", invitation, home="x", wait=False).refusal()
    assert len(cluster.federation().dataset()) == 100


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_stopping_leaves_no_orphan(cluster, number):
    director, envoy = cluster.director(), cluster.envoy("oslo", site(workers=2))
    children = envoy.children()
    assert len(children) == 2
    for service in (envoy, director):
        service.send_signal(number)
        assert service.wait(10) == (-number if number == signal.SIGKILL else 0)
    until(lambda: all(gone(child.pid) for child in children))


def test_init_writes_a_site_that_checks_and_serves(cluster):
    cluster.run("envoy", "init", "mine")
    said = cluster.run("envoy", "check", "-sc", "mine/shard_config.yaml")
    assert "train: 800 samples of (float32 (8,), int64 ())" in said and "samples/s" in said
    assert "already exists" in cluster.run("envoy", "init", "mine", ok=False)
    cluster.director()
    host, port = cluster.address.split(":")
    flags = ["--shard-name", "mine", "-ec", "mine/shard_config.yaml", "-dh", host, "-dp", port]
    cluster.start("envoy", "start", *flags).says("is online")
    assert "--invite" in cluster.run("envoy", "start", *flags, "--disable-tls", ok=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("template: descriptors.Counting\nworker: 2", 'Did you mean "workers"'),
        ("template: descriptors.Counting\nworkers: many", "workers: found 'many'"),
        ("template: a.B\ntemplate: a.C", "appears twice"),
        ("params: {}", '"template" is missing'),
        ("template: nowhere.Scans", 'needs a module "nowhere"'),
        ("template: descriptors.Countin", 'Did you mean "Counting"'),
        ("template: descriptors.Counting\nparams: {sise: 3}", 'Did you mean "size"'),
        ("template: os.listdir\nparams: {path: missing}", "Relative paths start at"),
        ("template: descriptors.Counting\naccess:\n  stream: *", "in quotes"),
        ("template: descriptors.Counting\naccess:\n\tstream: [a]", "not tabs"),
    ],
)
def test_a_bad_config_gets_one_message(cluster, text, expected):
    (cluster.folder / "shard_config.yaml").write_text(text)
    assert expected in cluster.run("envoy", "check", ok=False)
