"""Compressed parts of a stream, and when a stream asks for them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same

from legation.remote.gauge import Gauge, Passage
from legation_protos.v1.data_pb2 import ByteFilter, Packed
from legation_shared.encoding import decode, encode
from legation_shared.errors import InvalidArgument
from legation_shared.streams import filters
from legation_shared.streams.packing import Packer, receive_part
from legation_shared.wire.compression import compress
from legation_shared.wire.framing import Incoming, framed, to_messages

DTYPES = st.sampled_from(["u1", "i1", "i2", "u2", "i4", "u8", "f2", "f4", "f8", "c16", "?", "M8[D]"])


@st.composite
def arrays(draw):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 4, 5, 17, 40]), min_size=1, max_size=4))
    random, dtype = np.random.default_rng(draw(st.integers(0, 99))), np.dtype(draw(DTYPES))
    if draw(st.booleans()):
        return np.frombuffer(random.bytes(np.prod(shape) * dtype.itemsize), dtype).reshape(shape)
    return random.integers(-2, 3, shape).cumsum(axis=-1).astype(dtype)


def received(buffers):
    return receive_part(Incoming(to_messages(buffers, 5000)))[0]


@given(arrays())
def test_every_filter_can_be_undone(array):
    for how in filters.candidates(array.dtype, array.shape):
        data = memoryview(bytearray(filters.applied(how, array.tobytes())))
        filters.undo(how, data)
        assert data == array.tobytes()


@given(st.lists(st.tuples(arrays(), st.lists(arrays(), max_size=2), st.text(), st.binary()), max_size=5))
def test_parts_come_back_bit_for_bit(parts):
    packer = Packer()
    for part in parts:
        assert_same(decode(received(packer.pack(encode(part)))), decode(b"".join(encode(part))))


def test_the_filter_follows_the_data():
    from sklearn.datasets import load_sample_image

    def ratio(array):
        return array.nbytes / sum(map(len, Packer().pack(encode(array))))

    photograph, random = load_sample_image("flower.jpg")[None], np.random.default_rng(0)
    tokens, noise = random.integers(256, size=(100, 128)), random.integers(256, size=100_000, dtype="u1")
    assert ratio(photograph) > 1.5 * photograph.nbytes / len(compress(photograph.tobytes()))
    assert ratio(tokens) > 7.5 and ratio(noise) > 0.995


@pytest.mark.parametrize(
    ("size", "content", "how"),
    [
        (100, compress(bytes(10**8)), ByteFilter()),
        (100, compress(bytes(100)) * 2, ByteFilter()),
        (100, compress(bytes(99)), ByteFilter()),
        (100, b"not zstandard", ByteFilter()),
        (100, bytes(99), None),
        (2**40, b"", ByteFilter()),
        *((100, compress(bytes(100)), how) for how in [{"planes": 7}, {"lags": [0]}, {"width": 5}, {"channels": 50}]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_part_that_is_not_what_it_states_is_refused(size, content, how):
    packed = Packed(regions=[Packed.Region(size=size, packed_size=len(content), filter=how)])
    with pytest.raises(InvalidArgument):
        received([framed(packed), content])


def share_packed(link, ratio=4, packing=400e6, loading=0.0, gauge=None, now=0.0):
    """Of 2,000 parts of 2 MB. The rates are in bytes a second, and the slowest stage sets the pace."""
    gauge, packed = gauge or Gauge(), 0
    for _ in range(2000):
        packs = gauge.packs
        work = 2e6 / packing if packs else 0
        seconds = max(2e6 / (ratio if packs else 1) / link, work, loading)
        now, packed = now + seconds, packed + packs
        gauge.note(Passage(2 * 10**6, seconds, loading, work, packs * (2e6 - 2e6 / ratio)), packs, now)
    return packed / 2000


def test_a_stream_is_packed_only_while_the_link_is_the_limit():
    assert share_packed(12e6) > 0.99 and share_packed(125e6) > 0.95
    assert share_packed(1500e6) == share_packed(125e6, loading=0.05) == 0
    assert share_packed(125e6, packing=60e6) < 0.05
    assert share_packed(125e6, ratio=1, packing=5e9) < 0.05
    share_packed(12e6, gauge=(gauge := Gauge()))
    assert share_packed(1500e6, gauge=gauge, now=1000) < 0.1
