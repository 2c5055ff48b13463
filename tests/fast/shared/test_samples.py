"""Stacking samples, and looking them up."""

import numpy as np
import pytest
from descriptors import DTYPES
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same

import legation
from legation_shared.data.batching import Batcher
from legation_shared.data.samples import stack


@given(
    dtype=st.sampled_from([*DTYPES, np.dtype(">i4")]),
    shape=st.sampled_from([(), (0,), (3,), (2, 3), (70, 70, 4)]),
    layouts=st.lists(st.sampled_from(["C", "F", "strided"]), min_size=1, max_size=5),
)
def test_arrays_stack_alike_however_they_lie_in_memory(dtype, shape, layouts):
    whole = np.random.default_rng(0).integers(99, size=(len(layouts), *shape)).astype(dtype)
    samples = [
        np.stack([whole[at]] * 2, -1).astype(dtype)[..., 0]
        if how == "strided"
        else np.array(whole[at], dtype, order=how)
        for at, how in enumerate(layouts)
    ]
    [batch] = legation.Dataset(samples).batches(len(samples))
    assert_same(batch, whole.astype("i4") if dtype == ">i4" else whole)
    assert batch.flags.writeable and batch.flags.c_contiguous


@pytest.mark.parametrize("odd", [np.zeros((3, 2), "f4"), np.zeros(6, "f4"), np.zeros((2, 3), "i4")])
def test_as_many_bytes_are_not_enough_to_stack(odd):
    with pytest.raises(legation.BatchError, match="Samples 0 and 2"):
        list(legation.Dataset([np.zeros((2, 3), "f4"), np.zeros((2, 3), "f4"), odd]).batches(3))


def test_lookups_check_every_index():
    dataset = legation.Dataset(np.arange(5) * 10)
    assert dataset[[4, -5, np.int8(1)]] == [40, 0, 10] and dataset[[]] == []
    for indices, error in (([0, 5], IndexError), ([0, -6], IndexError), ([2**70], IndexError), ([0, True], ValueError)):
        with pytest.raises(error, match="ndex"):
            dataset[indices]


def test_a_block_that_is_one_batch_is_not_copied_again():
    rows = stack([np.zeros(3, "f4"), np.ones(3, "f4")])
    [batch] = Batcher(2, frozenset()).cut(rows, np.arange(2))
    assert batch is rows
