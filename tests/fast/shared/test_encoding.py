"""The codec for values on the wire."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import assert_same

from legation import InvalidArgument
from legation_shared.encoding import decode, encode
from legation_shared.wire.framing import Incoming, to_messages

LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
    arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)


@given(VALUES, st.integers(1, 200))
def test_values_survive_any_message_size(value, size):
    incoming = Incoming(to_messages([*encode(value), b"bulk", *encode(value)], size))
    assert_same(decode(incoming.frame()), value)
    assert incoming.read(4) == b"bulk"
    assert_same(decode(incoming.frame()), value)
    with pytest.raises(ConnectionError):
        incoming.frame()


@given(VALUES, st.data())
def test_damage_never_gives_another_kind_of_error(value, data):
    encoded = bytearray(b"".join(encode(value)))
    encoded[data.draw(st.integers(0, len(encoded) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(InvalidArgument):
        assert encode(decode(bytes(encoded[: data.draw(st.integers(0, len(encoded)))])))


def test_objects_are_refused():
    for value in (object(), np.array([object()]), {1, 2}):
        with pytest.raises(InvalidArgument, match="cannot be sent"):
            encode(value)
    with pytest.raises(InvalidArgument, match="not plain data"):
        decode(b"".join(encode(np.zeros(1))).replace(b'"<f8"', b'"|O" '))
