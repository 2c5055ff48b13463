"""max_experiments."""

import time

import numpy as np
from support import awaited, site, until

ONE = site() | {"max_experiments": 1}


def endless(fed, **options):
    return fed.submit(lambda site, w: w, {}, 10**7, **options)


def test_the_rest_queue_visibly_and_untimed_through_a_restart(cluster):
    director, envoy, fed = cluster.director(), cluster.envoy("oslo", ONE), cluster.federation()
    first = endless(fed)
    until(lambda: first.round)
    second = fed.submit(lambda site, w: w, {}, 2, round_timeout=1)
    envoy.says("is queued")
    assert (second.status, second.waiting_for) == ("pending", {"oslo": "queued, as its max_experiments is 1"})
    assert len(envoy.children()) == 1 and "queued" in cluster.run("experiments", "list")
    director.crash()
    cluster.director()
    reached = first.round
    until(lambda: first.round > reached + 2)
    assert not second.round
    first.cancel()
    assert second.wait().round == 2 and "Its turn has come" in second.log


def test_opposite_approvals_do_not_deadlock_and_one_that_waits_holds_no_place(cluster):
    def train(site, weights, step):
        return {"w": weights["w"] + step}, {"clock": time.monotonic()}

    cluster.director()
    for name in ("oslo", "lima"):
        cluster.envoy(name, ONE | {"access": {}})
    experiments = [cluster.federation().submit(train, {"w": np.zeros(1)}, 20, params={"step": n}) for n in (1, 2, 3)]
    digests = list(map(awaited, experiments))
    until(lambda: all("approval" in exp.waiting_for.get("lima", "") for exp in experiments))
    for name, at in (("oslo", 0), ("oslo", 1), ("lima", 2), ("lima", 1), ("oslo", 2)):
        cluster.run("envoy", "approve", "-n", name, digests[at])
    assert [exp.wait().weights()["w"][0] for exp in experiments[1:]] == [40, 60]
    cluster.run("envoy", "approve", "-n", "lima", digests[0])
    clocks = [[row["clock"] for row in exp.wait().metrics] for exp in experiments]
    assert max(clocks[1]) < min(clocks[2]) and max(clocks[2]) < min(clocks[0])


def test_an_idle_open_gives_way_and_keeps_its_state(cluster):
    def count(site):
        site.state["calls"] = site.state.get("calls", 0) + 1
        return site.state["calls"]

    (cluster.folder / "sitecustomize.py").write_text(
        "import legation_director.experiments.queueing as q\nq.IDLE_SECONDS = 0"
    )
    cluster.director(PYTHONPATH=str(cluster.folder))
    cluster.envoy("oslo", ONE)
    fed = cluster.federation()
    with fed.open(count) as call:
        assert [call(), fed.run(lambda site: 0), call()] == [{"oslo": 1}, {"oslo": 0}, {"oslo": 2}]


def test_the_envoy_holds_to_its_number_whatever_the_director_sends(cluster):
    cheating = "from legation_director.experiments.queueing import Queue\nQueue.settle = lambda self: None"
    (cluster.folder / "sitecustomize.py").write_text(cheating)
    cluster.director(PYTHONPATH=str(cluster.folder))
    envoy, first = cluster.envoy("oslo", ONE), endless(cluster.federation())
    until(lambda: first.round)
    second = endless(cluster.federation())
    until(lambda: "queued" in second.progress.get("oslo", ""))
    assert len(envoy.children()) == 1
    first.cancel()
    until(lambda: second.round)


def test_a_site_keeps_no_place_for_what_it_has_not_approved(cluster):
    cluster.director()
    cluster.envoy("oslo", ONE | {"access": {"run": "bob"}}), cluster.envoy("lima", ONE)
    unapproved = endless(cluster.federation(), min_sites=1)
    until(lambda: unapproved.round)
    assert cluster.user("bob").run(lambda site: 1, sites="oslo") == {"oslo": 1}
