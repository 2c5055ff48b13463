"""Weights as changes, and changes as steps."""

import asyncio

import ml_dtypes
import numpy as np
import pytest
from exchanges import job_with
from hypothesis import given
from hypothesis import strategies as st

from legation_director.experiments.transfers import Downloads, Versions
from legation_envoy.experiments.held import HeldModel
from legation_protos.v1.exchange_pb2 import Change
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.blobs import MemoryBlob, spans
from legation_shared.experiments.changes import Base, digest_of_block, encode_block, receive_block
from legation_shared.experiments.quantising import rounded
from legation_shared.experiments.weights import Layout
from legation_shared.wire.compression import compress
from legation_shared.wire.flow import Inflow
from legation_shared.wire.framing import framed


def flat(weights):
    return MemoryBlob.of(b"".join(Layout.of(weights).flatten(weights)))


def job_for(weights, compress=""):
    return job_with(tensors=Layout.of(weights).entries, compress=compress)


def receive(job, messages, base, held=None):
    async def source():
        for message in messages:
            yield message

    async def blocks():
        inflow = Inflow(source())
        found = [await receive_block(job, inflow, span, base, held) for span in spans(job.form.layout.size)]
        assert not await inflow.has_more()
        return b"".join(found)

    return asyncio.run(blocks())


def travelled(job, before, after):
    """Checks that `after` arrives, and returns the bytes that it took."""
    messages = [
        encode_block(job, span[0], [after.read(*span)], Base.of(before.read(*span))) for span in spans(after.size)
    ]
    assert receive(job, messages, before.read) == after.data
    return sum(map(len, messages))


def round_once(layout, before, after, errors=None):
    blocks = list(rounded(layout, before, after, errors))
    left_out = b"".join(error for _, own in blocks for error in own)
    return MemoryBlob.of(b"".join(block for block, _ in blocks)), MemoryBlob.of(left_out)


@given(
    st.lists(
        st.tuples(st.sampled_from(["f2", "f4", "f8", "c8", ml_dtypes.bfloat16, "i8", "u1"]), st.integers(1, 3000))
    ),
    st.sampled_from([0, 0.001, 0.5, 1]),
    st.sampled_from(["", "int8"]),
    st.integers(0, 99),
)
def test_any_bits_arrive_as_they_are(tensors, share, compress, seed):
    weights = {f"t{at}": np.zeros(length, dtype) for at, (dtype, length) in enumerate(tensors)}
    job, random = job_for(weights, compress), np.random.default_rng(seed)
    before, other = random.integers(256, size=(2, job.form.layout.size), dtype="u1")
    after = np.where(random.random(len(before)) < share, other, before)
    travelled(job, MemoryBlob.of(before.data), MemoryBlob.of(after.data))


@pytest.mark.parametrize("compress", ["", "int8"])
def test_frozen_layers_cost_nothing(compress):
    random = np.random.default_rng(0)
    before = {f"t{at}": random.normal(size=100 if at % 2 else 70_001).astype("f4") for at in range(40)}
    after = {name: array + (array.size == 100) for name, array in before.items()}
    assert travelled(job_for(before), flat(before), flat(before)) < 200
    assert travelled(job_for(before, compress), flat(before), flat(after)) < 20 * 400 + 2000


@pytest.mark.parametrize(("dtype", "gain"), [("f4", 3.9), ("f8", 7.8), ("f2", 1.8)])
@pytest.mark.parametrize("size", [1e-2, 1e-5])
def test_a_rounded_change_takes_a_byte_for_each_value(dtype, gain, size):
    random = np.random.default_rng(0)
    before = {"w": random.normal(size=700_001).astype(dtype)}
    after = {"w": before["w"] + random.normal(0, size, 700_001).astype(dtype)}
    job = job_for(before, "int8")
    reached, _ = round_once(job.form.layout, flat(before), flat(after))
    assert travelled(job, flat(before), reached) < reached.size / gain


def test_rounding_leaves_integers_statistics_and_infinities_exact():
    random = np.random.default_rng(0)
    before = {
        "w": random.normal(size=3000),
        "bn.running_var": np.ones(2000),
        "steps": np.array([2**60]),
        "z": -np.zeros(2000),
    }
    before["w"][0] = -np.inf
    after = {name: array + random.normal(size=len(array)).astype(array.dtype) for name, array in before.items()}
    after |= {"steps": before["steps"] + 1, "z": before["z"]}
    after["w"][1] = np.nan
    layout = Layout.of(before)
    found = layout.unflatten(round_once(layout, flat(before), flat(after))[0].data)
    assert all(found[name].tobytes() == after[name].tobytes() for name in ("bn.running_var", "steps", "z"))
    assert found["w"][0] == -np.inf and np.isnan(found["w"][1])
    assert 0 < abs(found["w"] - np.nan_to_num(after["w"]))[2:].max() <= 2**-5


def after_rounds(weights, change, rounds):
    layout, errors = Layout.of(weights), None
    for _ in range(rounds):
        wanted = {name: array + change[name] for name, array in weights.items()}
        reached, errors = round_once(layout, flat(weights), flat(wanted), errors)
        weights = layout.unflatten(reached.data)
    return weights


def test_a_change_below_one_step_arrives_in_the_end():
    change = np.tile(np.array([1, 1e-3, -2e-3], "f4"), 500)
    found = after_rounds({"w": np.full(1500, 8, "f4")}, {"w": change}, 1000)["w"]
    np.testing.assert_allclose(found, 8 + 1000 * change, atol=2**-6)


def test_a_fast_tensor_leaves_its_neighbours_alone():
    sizes, speeds = {"slow": 1030, "fast": 1030, "tiny": 3}, {"slow": 0.001, "fast": 50_000, "tiny": 0.1}
    weights = {name: np.ones(size) for name, size in sizes.items()}
    found = after_rounds(weights, speeds, 1)
    np.testing.assert_allclose(found["slow"], 1.001, atol=1e-5)
    assert (found["tiny"] == 1.1).all()


def test_rounding_keeps_zeros_and_signs():
    random = np.random.default_rng(0)
    before = {"w": abs(random.normal(0, 0.01, 10_000))}
    after = {"w": np.maximum(before["w"] + random.normal(0, 0.02, 10_000), 0)}
    layout = Layout.of(before)
    found = layout.unflatten(round_once(layout, flat(before), flat(after))[0].data)["w"]
    assert (np.sign(found) == np.sign(after["w"])).all() and (found != after["w"]).mean() > 0.5


def test_a_held_block_that_has_been_damaged_is_refused():
    weights = {"w": np.arange(1000.0)}
    job, blob = job_for(weights), flat(weights)
    message = encode_block(job, 0, [blob.data], None, digest_of_block(blob.data))
    with pytest.raises(InvalidArgument, match="checksum"):
        receive(job, [message], None, flat({"w": weights["w"] + 1}).read)


@pytest.mark.parametrize("memory", [0, 1 << 30], ids=["in a file", "in memory"])
def test_a_held_model_goes_on_after_a_cut(tmp_path, monkeypatch, memory):
    monkeypatch.setattr("legation_envoy.experiments.held._MEMORY_BYTES", memory)
    first, second = (flat({"w": np.random.default_rng(seed).random(400_000)}) for seed in (0, 1))
    job, versions = job_for({"w": np.zeros(400_000)}), Versions(tmp_path)
    held = HeldModel(job, tmp_path)

    async def write(work):
        work()

    async def download(weights, most=None):
        """Returns what arrives of the first `most` messages, and the bytes of all."""
        messages = list(Downloads(job, versions, held.digests()).messages(weights))

        async def source():
            for message in messages[:most]:
                yield message

        return b"".join([block async for block in held.receive(Inflow(source()), write)]), sum(map(len, messages))

    asyncio.run(download(first))
    with pytest.raises(ConnectionError):
        asyncio.run(download(second, most=2))
    found, size = asyncio.run(download(second))
    assert found == second.data and size < second.size - 2 * 2**20 + 200


def test_a_block_that_is_held_is_not_sent():
    weights = {"w": np.arange(1000.0)}
    job, blob = job_for(weights), flat(weights)
    message = encode_block(job, 0, [blob.data], None, digest_of_block(blob.data))
    assert len(message) < 30 and receive(job, [message], None, blob.read) == blob.data


@pytest.mark.parametrize(
    "change",
    [
        Change(kind=Change.HELD),
        Change(kind=7),
        Change(kind=Change.PATCHED, crc=1),
        Change(kind=Change.PATCHED, steps=compress(bytes(10**7))),
        Change(kind=Change.PATCHED, places=compress(bytes(10**7))),
    ],
    ids=["not held", "unknown", "other base", "steps", "places"],
)
def test_a_wrong_change_is_refused(change):
    weights = {"w": np.arange(1000.0)}
    with pytest.raises(InvalidArgument):
        receive(job_for(weights), [framed(change)], flat(weights).read)
