"""`Dataset.cache`."""

import gc
import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same

import legation
from legation_shared.data.samples import size_of


class Counted:
    def __init__(self, length, is_ragged=False):
        self.length, self.is_ragged, self.reads = length, is_ragged, Counter()

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.reads[index] += 1
        return np.full(100 + index % 7 * self.is_ragged, index), {"name": f"n{index}", "y": index}


def cached(data, max_gb):
    """As for a site, several requests are in flight."""
    plain = legation.Dataset(data, free_fields=["0"] if data.is_ragged else None)
    dataset = plain.cache(max_gb)
    dataset._source.site_count = 1
    data.reads.clear()
    return plain, dataset


@given(st.integers(1, 200), st.integers(1, 40), st.booleans(), st.booleans(), st.sampled_from([1e-9, 1e-6, 4e-5, 1]))
def test_batches_are_the_same_whatever_fits(length, batch, shuffle, is_ragged, max_gb):
    plain, dataset = cached(data := Counted(length, is_ragged), max_gb)
    options = {"shuffle": shuffle, "seed": 1, "epochs": 3, "pad_last_batch": True}
    found = list(dataset.batches(batch, **options))
    assert max_gb < 1 or set(data.reads.values()) == {1}
    assert_same(found, list(plain.batches(batch, **options)))
    assert_same(dataset[[0, -1, 0]], plain[[0, -1, 0]])


SAMPLES = {
    "arrays": lambda index: (np.full(100, index), index),
    "arrays and names": lambda index: (np.full(100, index), f"n{index}"),
    "short and long in turn": lambda index: np.zeros(2000 if index % 2 else 1, "u1"),
    "the first is short": lambda index: np.zeros(1000 + index % 2 if index else 1, "u1"),
    "the first is long": lambda index: np.zeros(1000 + index % 2 if index else 100_000, "u1"),
    "tokens": lambda index: np.arange(5 + index % 9),
    "wide text": lambda index: f"{index}🙂" * 50,
    "words": lambda index: [f"word{index}-{at}" for at in range(9)],
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_it_fills_its_bound_and_holds_no_more(kind):
    class Made(Counted):
        def __getitem__(self, index):
            return SAMPLES[kind](index)

    plain = legation.Dataset(Made(3000))
    dataset = plain.cache(400e-6)
    tracemalloc.start()
    try:
        dataset[0]
        for _ in dataset:
            pass
        assert_same(list(dataset), list(plain))
        is_partly_unwritten = kind.startswith(("the first", "short", "tokens"))
        reserved = size_of(dataset._source._stacked) if is_partly_unwritten else 0
        gc.collect()
        with_the_cache = tracemalloc.get_traced_memory()[0]
        del dataset  # what it frees, since the interpreter's own tables may have grown too
        gc.collect()
        held = with_the_cache - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 300_000 < held - reserved + (kind == "the first is long") * 100_000 < 440_000


def test_a_map_that_changes_a_list_of_words_does_not_change_the_cache():
    def ended(sample):
        sample["words"].append("<eos>")
        return sample

    dataset = legation.Dataset([{"words": ["a"] * length} for length in (1, 2)]).cache().map(ended)
    for _ in range(3):
        assert list(dataset) == [{"words": ["a", "<eos>"]}, {"words": ["a", "a", "<eos>"]}]


@pytest.mark.parametrize("is_ragged", [False, True])
def test_changing_a_batch_does_not_change_the_cache(is_ragged):
    plain, dataset = cached(Counted(20, is_ragged), 1)
    for x, _ in dataset.batches(5, epochs=2):
        x[0][:] = -1
    assert_same(list(dataset), list(plain))
    assert_same(list(pickle.loads(pickle.dumps(dataset))), list(plain))


def test_a_saved_state_holds_with_and_without_it():
    plain, dataset = cached(Counted(50), 1)
    first, second = (own.batches(8, shuffle=True, seed=3) for own in (plain, dataset))
    next(first)
    second.load_state_dict(first.state_dict())
    assert_same(list(second), list(first))


def test_random_reads_are_refused_and_maps_run_each_time():
    class Augmenting(Counted):
        def __getitem__(self, index):
            return np.random.random(3)

    with pytest.raises(legation.InvalidArgument, match="would change the results"):
        legation.Dataset(Augmenting(5)).cache()

    class Rarely(Counted):
        def __getitem__(self, index):
            return np.random.random(3) if index == 501 else np.zeros(3)

    with pytest.raises(legation.InvalidArgument, match="would change the results"):
        list(legation.Dataset(Rarely(1000)).cache())
    dataset = legation.Dataset(np.zeros(5)).map(lambda x: x + np.random.random()).cache()
    assert dataset[0] != dataset[0]
    for wrong in (0, -1, "2", True, float("nan")):
        with pytest.raises(legation.InvalidArgument, match="max_gb"):
            dataset.cache(wrong)
