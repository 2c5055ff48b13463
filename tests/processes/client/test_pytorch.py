"""ShardedBatches under DataLoader, torchdata and Accelerate."""

import itertools
import json
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import on_loopback, torchrun

import legation

torch = pytest.importorskip("torch")
from torch.utils.data import DataLoader  # noqa: E402

from legation import pytorch  # noqa: E402
from legation.pytorch import ShardedBatches  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def listed(batches):
    return [batch.tolist() for batch in batches]


@pytest.mark.parametrize("workers", [0, 2, 4])
def test_the_workers_change_neither_batches_nor_length(workers):
    loader = DataLoader(ShardedBatches(np.arange(50), 8, shuffle=True, seed=1), None, num_workers=workers)
    expected = legation.Dataset(np.arange(50)).batches(8, True, 1, epochs=2)
    assert listed(loader) + listed(loader) == listed(expected) and len(loader) == 7


@given(
    length=st.integers(1, 40),
    size=st.integers(1, 9),
    ranks=st.integers(1, 5),
    workers=st.integers(1, 4),
    pad=st.booleans(),
    data=st.data(),
)
def test_a_ranks_workers_take_its_batches_in_turns(length, size, ranks, workers, pad, data):
    rank = data.draw(st.integers(0, ranks - 1))
    stream = legation.Dataset(np.arange(length)).batches(size, True, 1, 1, False, ranks, rank, pad)
    expected = [(batch.tolist(), stream.padding) for batch in stream]
    for number in range(workers):
        sharded = ShardedBatches(np.arange(length), size, True, 1, pad_last_batch=pad, with_padding=True)
        sharded._rank, sharded._ranks = rank, ranks
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(pytorch, "_worker", lambda: (number, workers))  # noqa: B023
            assert [(batch.tolist(), padding) for batch, padding in sharded] == expected[number::workers]


@pytest.mark.parametrize("taken", [0, 3, 7, None], ids=["start", "middle", "last batch", "finished"])
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_a_stateful_loader_resumes_in_the_third_epoch(workers, persistent, taken):
    stateful = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader

    def loader():
        return stateful(
            ShardedBatches(np.arange(50), 8, True), None, num_workers=workers, persistent_workers=persistent
        )

    first, resumed = loader(), loader()
    listed(first), listed(first)
    third = iter(first)
    listed(itertools.islice(third, taken))
    resumed.load_state_dict(first.state_dict())
    rest = [] if taken is None else [listed(next(third) for _ in range(7 - taken))]
    expected = [*rest, listed(first), listed(first)]
    assert [listed(resumed) for _ in expected] == expected


def test_a_state_of_other_data_is_refused():
    with pytest.raises(legation.StateMismatch, match="other data"):
        ShardedBatches(np.arange(1, 51), 8).load_state_dict(ShardedBatches(np.arange(50), 8).state_dict())


ACCELERATED = """
import json, sys, numpy as np, legation
from accelerate import Accelerator
from legation.pytorch import ShardedBatches
from torch.utils.data import DataLoader

early = DataLoader(ShardedBatches(np.arange(80), 8), None)
accelerator = Accelerator(cpu=True)
plain = DataLoader(ShardedBatches(np.arange(80), 8), None)
found = []
for loader in (early, accelerator.prepare(plain), plain):
    try:
        found.append([int(label) for batch in loader for label in batch])
    except legation.InvalidArgument as error:
        found.append(str(error))
json.dump(found, open(f"{sys.argv[1]}/{accelerator.process_index}.json", "w"))
"""


def test_sharding_twice_or_not_at_all_is_refused(tmp_path):
    pytest.importorskip("accelerate")
    (tmp_path / "program.py").write_text(ACCELERATED)
    subprocess.run(torchrun(tmp_path / "program.py", tmp_path), check=True, env=on_loopback(), timeout=90)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for early, prepared, _ in ranks:
        assert "before the process group" in early and "out of prepare" in prepared
    assert sorted(ranks[0][2] + ranks[1][2]) == list(range(80))
