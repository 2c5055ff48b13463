"""Split providers and the shuffle."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import vectors

import legation
from legation.splits import IndexSplitProvider, ShardingSplitProvider
from legation_shared.order.permutation import Permutation


def provider(n, sharding):
    built = IndexSplitProvider(n)
    for layer in sharding:
        built = ShardingSplitProvider(layer["num_shards"], layer["shard_index"], built)
    return built


def as_tensorflow_saves(state):
    if state["kind"] == "index":
        return {"index": state["index"]}
    inner = as_tensorflow_saves(state["split_provider"])
    return {"num_to_skip": state["num_to_skip"], **{f"split_provider/{key}": inner[key] for key in inner}}


@pytest.mark.parametrize("case", vectors("tf_split_providers"), ids=lambda case: case["name"])
def test_tensorflows_sequences_and_states(case):
    if case["n"] < 0 or any(not 0 <= layer["shard_index"] < layer["num_shards"] for layer in case["sharding"]):
        with pytest.raises(legation.InvalidArgument):
            provider(case["n"], case["sharding"])
        return
    splits = provider(case["n"], case["sharding"])
    for step, *expected in case["steps"]:
        if step == "next":
            assert [splits.get_next()] == expected
        elif step == "save":
            saved = json.loads(json.dumps(splits.state_dict()))
            assert [as_tensorflow_saves(saved)] == expected
        elif step == "reset":
            splits.reset()
        elif step.startswith("restore"):
            splits = provider(case["n"], case["sharding"])
            splits.load_state_dict(saved)


LAYERS = st.integers(1, 4).flatmap(lambda n: st.integers(0, n - 1).map(lambda i: {"num_shards": n, "shard_index": i}))


@given(st.integers(0, 40), st.lists(LAYERS, max_size=3), st.lists(st.integers(0, 9), max_size=6))
def test_take_equals_single_steps(n, sharding, counts):
    bulk, single = provider(n, sharding), provider(n, sharding)
    for count in counts:
        stepped = [split for _ in range(count) if (split := single.get_next()) is not None]
        assert bulk.take(count).tolist() == stepped
    assert copy.deepcopy(bulk).take(99).tolist() == single.take(99).tolist()


def test_threads_share_a_provider():
    splits = ShardingSplitProvider(2, 1, IndexSplitProvider(8000))
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda _: list(iter(splits.get_next, None)), range(4))
    assert sorted(split for part in parts for split in part) == list(range(1, 8000, 2))


def test_a_state_of_another_provider_is_refused():
    with pytest.raises(legation.StateMismatch, match="n=5 in the state, but n=6"):
        IndexSplitProvider(6).load_state_dict(IndexSplitProvider(5).state_dict())


def test_the_order_of_a_seed_is_pinned():
    found = [Permutation(n, 42, epoch)(np.arange(5)).tolist() for n, epoch in [(10, 0), (10, 1), (5000, 0), (10**9, 3)]]
    assert found == [
        [6, 2, 9, 3, 0],
        [6, 9, 0, 5, 7],
        [173, 3880, 4068, 739, 1210],
        [547336560, 354900079, 286427886, 461422740, 674524212],
    ]


@given(st.integers(1, 20_000), st.integers(0, 2**64 - 1))
def test_a_shuffle_is_one_to_one(n, seed):
    assert (np.sort(Permutation(n, seed, 0)(np.arange(n))) == np.arange(n)).all()


def assert_even(cells, count):
    """Chi-squared within five standard deviations of its mean."""
    seen, expected = np.bincount(cells, minlength=count), len(cells) / count
    assert abs(((seen - expected) ** 2 / expected).sum() - (count - 1)) < 5 * (2 * (count - 1)) ** 0.5


def test_every_order_of_a_small_set_is_equally_likely():
    orders = [Permutation(4, seed, 0)(np.arange(4)) @ [64, 16, 4, 1] for seed in range(4800)]
    assert_even(np.unique(orders, return_inverse=True)[1], 24)


@pytest.mark.parametrize("n", [4097, 70_001, 10**9])
def test_large_shuffles_are_even(n):
    firsts = np.array([Permutation(n, 1, epoch)(np.arange(2)) for epoch in range(200 if n > 10**6 else 2000)]) * 4 // n
    assert_even(firsts @ [4, 1], 16)
    run = Permutation(n, 2, 0)(np.arange(min(n // 4, 50_000)))
    assert_even(run[:-1] * 8 // n * 8 + run[1:] * 8 // n, 64)
    assert_even(np.diff(run) % 32, 32)
