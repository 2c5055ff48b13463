import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import site

import legation
from legation import NonDeterministic, guaranteed_determinism, non_deterministic

DATA = legation.Dataset(range(9))


@non_deterministic
class Noisy(list):
    pass


@non_deterministic(lambda inputs: len(inputs) > 1)
class Mixer:
    def __init__(self, inputs):
        self.inputs = inputs


@non_deterministic
def jitter(sample):
    return sample


@pytest.mark.parametrize(
    ("build", "why"),
    [
        (lambda: DATA.batches(2, shuffle=True), "shuffle has no seed"),
        (lambda: legation.scatter_indices(9, 1, 0, shuffle=True), "scatter has no seed"),
        (lambda: legation.greedy_join(DATA.batches(2), DATA.batches(2)), "greedy_join of 2"),
        (lambda: DATA.map(jitter), "jitter is marked"),
        (lambda: Noisy([1]), "Noisy is marked"),
        (lambda: type("Child", (Noisy,), {})(), "Noisy is marked"),
        (lambda: Mixer([1, 2]), "for these arguments"),
    ],
)
def test_the_guard_refuses_and_says_why(build, why):
    build()
    with guaranteed_determinism(), pytest.raises(NonDeterministic, match=why):
        build()


def test_what_is_deterministic_passes():
    earlier = DATA.batches(9, shuffle=True)
    with guaranteed_determinism():
        assert len(list(legation.greedy_join(DATA.batches(3, shuffle=True, seed=1)))) == 3
        assert Mixer([1]).inputs == [1] and len(list(earlier)) == 1


def test_classes_stay_classes():
    assert isinstance(pickle.loads(pickle.dumps(Mixer([1, 2]))), Mixer) and Noisy.__name__ == "Noisy"
    with pytest.raises(TypeError, match="expected True or False"):
        non_deterministic(lambda: 1)(type("Odd", (), {}))()


def refuses():
    try:
        return Noisy() and False
    except NonDeterministic:
        return True


def test_the_guard_nests_and_is_per_thread_and_task():
    guard = guaranteed_determinism()
    assert not refuses()
    with guard:
        with guard:
            assert not ThreadPoolExecutor().submit(refuses).result()
        assert refuses()
    assert not refuses()

    async def task(guarded):
        with guard if guarded else open(__file__):
            await asyncio.sleep(0)
            return bool(refuses())

    async def both():
        return await asyncio.gather(task(True), task(False))

    assert asyncio.run(both()) == [True, False]


def test_a_marked_site_is_refused_in_the_notebook_and_in_tasks():
    with legation.LocalFederation({"oslo": site("Marked")}) as fed:
        assert fed.run(lambda site: len(site.data)) == {"oslo": 100}
        with guaranteed_determinism():
            with pytest.raises(NonDeterministic, match='site "oslo" is marked'):
                fed.dataset()
            with pytest.raises(legation.ExperimentFailed, match="NonDeterministic"):
                fed.run(lambda site: len(site.data))
