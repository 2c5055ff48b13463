"""What descriptors and tasks draw from the global generators."""

import random

import numpy as np
import pytest
from descriptors import Augmenting, Restless
from support import assert_same, site

import legation
from legation_shared.order.generators import preserved_globals, seed_globals_secretly


def by_label(stream):
    return {int(label): row.tobytes() for x, y in stream for row, label in zip(x, y, strict=True)}


def test_augmentation_follows_from_the_seed_the_epoch_and_the_index():
    sites = {"a": site("Augmenting", size=60), "b": site("Augmenting", size=40, start=60, workers=2)}
    local = legation.Dataset(Augmenting(100))
    with legation.LocalFederation(sites) as fed, legation.guaranteed_determinism():
        remote = fed.dataset()
        assert_same(list(remote.batches(7, True, 1, epochs=2)), list(local.batches(7, True, 1, epochs=2)))
        stream = remote.batches(50, True, 1)
        first, second, other_seed = by_label(stream), by_label(stream), by_label(remote.batches(50, True, 2))
        assert first == by_label(remote.batches(3, True, 1)) == by_label(remote.batches(9, seed=1))
        assert len({*first.values(), *second.values(), *other_seed.values()}) == 300
        assert (remote[5][0] != remote[5][0]).all()  # as a DataLoader needs


def test_a_local_stream_leaves_the_generators_alone():
    def drawn_around(work):
        random.seed(0), np.random.seed(0)
        work()
        return random.random(), np.random.rand()

    assert drawn_around(lambda: list(legation.Dataset(Augmenting()).batches(9))) == drawn_around(tuple)


def test_a_rare_draw_is_seeded_too():
    class Rare(list):
        def __getitem__(self, index):
            return np.random.rand() if index == 501 else 0.0

    dataset = legation.Dataset(Rare(range(1000)))
    assert_same(list(dataset.batches(10, True, 1)), list(dataset.batches(10, True, 1)))


@pytest.mark.parametrize("kind", [Augmenting, Restless])
def test_the_fingerprint_covers_samples_that_draw(kind):
    state = legation.Dataset(kind()).batches(5).state_dict()
    legation.Dataset(kind()).batches(5).load_state_dict(state)
    with pytest.raises(legation.StateMismatch, match="fingerprint"):
        legation.Dataset(kind(relabel=50)).batches(5).load_state_dict(state)


def test_what_still_differs_counts_as_non_deterministic():
    with legation.LocalFederation({"a": site("Restless")}) as fed, legation.guaranteed_determinism():
        for build in (fed.dataset, lambda: legation.Dataset(Restless())):
            with pytest.raises(legation.NonDeterministic, match="differs between two reads"):
                build()


def noise_of(fed, start=0.0, **options):
    def train(site, weights, scale=1):
        return weights, {"numpy": np.random.rand(), "python": random.random(), "seed": site.seed}

    exp = fed.submit(train, {"w": np.array([start])}, **{"rounds": 1, "seed": 1} | options).wait()
    return exp.metrics[0]


def test_noise_follows_from_a_secret_of_the_site_and_from_all_that_the_user_chose(cluster):
    cluster.director()
    envoy, fed = cluster.envoy("oslo", site()), cluster.federation()
    first = noise_of(fed)
    envoy.crash()
    envoy = cluster.envoy("oslo")
    assert noise_of(fed, rounds=2) == first
    others = [{"seed": 2}, {"start": 1.0}, {"params": {"scale": 1}}, {"strategy": legation.strategies.Median()}]
    found = [first, *(noise_of(fed, **options) for options in (*others, {"min_sites": 1}, {"min_sites": 1}))]
    envoy.crash()
    cluster.envoy("oslo", site(size=101))
    found.append(noise_of(fed))
    with legation.LocalFederation({"oslo": site()}) as mine, legation.LocalFederation({"oslo": site()}) as again:
        found.append(noise_of(mine))
        assert noise_of(again) == found[-1]
    assert found[-1]["seed"] == first["seed"]
    assert len({row[name] for row in found for name in ("numpy", "python")}) == 2 * len(found)


def test_no_short_seed_gives_a_secret_state():
    torch = pytest.importorskip("torch")
    with preserved_globals():
        seed_globals_secretly(b"secret")
        drawn, seed = torch.rand(9), torch.initial_seed()
        seed_globals_secretly(b"secret")
        assert torch.equal(torch.rand(9), drawn)
        torch.manual_seed(seed)
        assert not torch.equal(torch.rand(9), drawn)


def test_noise_cannot_be_cancelled_by_changing_the_total(cluster):
    def scheduled(site, weights):
        return weights, {"noise": np.random.random(), "total": site.rounds}

    def steady(site, weights):
        return weights, {"noise": np.random.random()}

    cluster.director()
    cluster.envoy("oslo", site())
    for train, different in ((scheduled, 2), (steady, 1)):
        runs = [cluster.federation().submit(train, {}, rounds, seed=0) for rounds in (1, 2)]
        assert len({exp.wait().metrics[0]["noise"] for exp in runs}) == different
