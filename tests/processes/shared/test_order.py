"""Resuming, sharding and combining streams."""

import itertools
import json
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import labels

import legation
from legation.splits import IndexSplitProvider, ShardingSplitProvider


def numbers(n, start=0):
    return legation.Dataset(np.arange(start, start + n))


def plain(item):
    return item.tolist() if isinstance(item, np.ndarray) else [plain(part) for part in item]


@st.composite
def recipes(draw, depth=0):
    """A function that builds the same stream each time, but for seeds left to chance."""
    if depth < 2 and draw(st.booleans()):
        combine = draw(st.sampled_from([legation.zip, legation.chain]))
        inputs = draw(st.lists(recipes(depth + 1), min_size=1, max_size=3))
        return lambda: combine(*(build() for build in inputs))
    n, size, shards = draw(st.integers(0, 30)), draw(st.integers(1, 7)), draw(st.integers(1, 3))
    options = {
        "shuffle": draw(st.booleans()),
        "seed": draw(st.sampled_from([3, None] if shards == 1 else [3])),
        "epochs": draw(st.integers(1, 3)),
        "num_shards": shards,
        "shard_index": draw(st.integers(0, shards - 1)),
        **draw(st.sampled_from([{}, {"drop_last": True}, {"pad_last_batch": True}])),
    }
    return lambda: numbers(n).batches(size, **options)


def steps(stream, count):
    """The next items, with None at the end of each run."""
    return [None if (item := next(stream, None)) is None else plain(item) for _ in range(count)]


@given(recipes(), st.lists(st.integers(0, 12), min_size=1, max_size=5))
def test_resuming_anywhere_changes_nothing(build, pauses):
    stream = build()
    state, length = stream.state_dict(), len(stream)
    whole, found = steps(stream, max(sum(pauses), length + 1)), []
    assert whole.index(None) == length
    for pause in pauses:
        stream = build()
        stream.load_state_dict(json.loads(json.dumps(state)))
        found += steps(stream, pause)
        state = stream.state_dict()
    assert found == whole[: len(found)]


def test_a_remote_stream_resumes_in_another_process(fed):
    stream = fed.dataset().batches(7, shuffle=True, epochs=2)
    head = labels(itertools.islice(stream, 90))
    code = (
        f"import legation; s = legation.Federation({str(fed.home)!r}).dataset().batches(7, shuffle=True, epochs=2)\n"
        f"s.load_state_dict({stream.state_dict()}); print([int(i) for _, y in s for i in y])"
    )
    tail = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert head + tail == labels(fed.dataset().batches(7, shuffle=True, seed=stream.seed, epochs=2))


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (numbers(10).batches(3, True, 1), "batch_size=2 in the state, but batch_size=3"),
        (numbers(10).batches(2, True, 2), "seed=1 in the state, but seed=2"),
        (numbers(11).batches(2, True, 1), "length 10, but this one has 11"),
        (numbers(10, start=1).batches(2, True, 1), "fingerprint"),
        (legation.zip(numbers(10).batches(2, True, 1)), "kind='batches' in the state"),
    ],
)
def test_another_streams_state_is_refused(other, expected):
    before = other.state_dict()
    with pytest.raises(legation.StateMismatch, match=expected):
        other.load_state_dict(numbers(10).batches(2, True, 1).state_dict())
    assert other.state_dict() == before


def test_each_loop_is_a_new_epoch():
    stream = numbers(50).batches(50, shuffle=True, seed=0)
    assert [plain(stream)[0] for _ in range(3)] == plain(numbers(50).batches(50, shuffle=True, seed=0, epochs=3))


@given(st.integers(1, 40), st.integers(1, 6), st.integers(1, 5), st.booleans())
def test_shards_cover_an_epoch_once(n, size, shards, pad):
    real, shapes = [], set()
    for index in range(shards):
        stream = numbers(n).batches(size, True, 1, num_shards=shards, shard_index=index, pad_last_batch=pad)
        batches = [(batch.tolist(), stream.padding) for batch in stream]
        real += [number for batch, padding in batches for number in batch[: len(batch) - padding]]
        shapes.add(tuple(len(batch) for batch, _ in batches))
    assert sorted(real) == list(range(n))
    assert not pad or shapes == {(size,) * -(-n // (size * shards))}


def test_providers_are_divided_among_the_inputs():
    a = numbers(6).batches(2)
    stream = legation.chain(legation.zip(a, a), numbers(4, start=10).batches(4))
    assert plain(stream)[0] == [[0, 1], [0, 1]]
    halves = [ShardingSplitProvider(2, at % 2, splits) for at, splits in enumerate(stream.split_providers())]
    assert plain(stream.with_split_providers(halves)) == [[[0, 2], [1, 3]], [[4], [5]], [10, 12]]
    assert isinstance(a.single_split_provider(), IndexSplitProvider)
    with pytest.raises(legation.InvalidArgument, match=r"chain\(zip.* has 3 split providers"):
        stream.single_split_provider()
    with pytest.raises(legation.InvalidArgument, match="3 source.*got 2"):
        stream.with_split_providers(halves[:2])


class Backwards:
    def __init__(self):
        self.reset()

    def reset(self):
        self.left = 5

    def get_next(self):
        self.left = max(self.left - 1, -1)
        return self.left if self.left >= 0 else None

    def state_dict(self):
        return {"left": self.left}

    def load_state_dict(self, state):
        self.left = state["left"]


def test_a_users_own_provider():
    first, second = (numbers(9).batches(2, epochs=2).with_split_providers([Backwards()]) for _ in range(2))
    assert steps(first, 2) == [[4, 3], [2, 1]]
    second.load_state_dict(first.state_dict())
    assert list(map(plain, second)) == [[0], [4, 3], [2, 1], [0]]


def test_greedy_join_passes_a_slow_input_and_resumes():
    gate = threading.Event()

    def build():
        return legation.greedy_join(numbers(4).map(lambda x: gate.wait() and x).batches(1), numbers(30, 100).batches(1))

    stream = build()
    assert steps(stream, 20) == [[number] for number in range(100, 120)]
    state = stream.state_dict()
    stream.close()
    gate.set()
    (resumed := build()).load_state_dict(state)
    for rest in (stream, resumed):
        assert sorted(int(batch[0]) for batch in rest) == [*range(4), *range(120, 130)]
    assert len(list(stream)) == 34


def test_remote_streams_combine(fed):
    joined = legation.greedy_join(*(fed.dataset(sites=name).batches(9) for name in "abc"))
    assert sorted(labels(joined)) == list(range(600))


def test_an_error_in_an_input_loses_nothing():
    failures = [ValueError]

    def flaky(x):
        if x == 2 and failures:
            raise failures.pop()
        return x

    stream = legation.zip(numbers(4).batches(1), numbers(4).map(flaky).batches(1))
    with pytest.raises(ValueError):
        list(stream)
    assert plain(stream) == [[[2], [2]], [[3], [3]]]
