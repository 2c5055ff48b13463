"""Writes TFRecord files, and compares the two parsers."""

import contextlib
import struct

import numpy as np

from legation_envoy.readers.tfrecord import examples
from legation_envoy.readers.tfrecord.files import masked_crc
from legation_envoy.readers.tfrecord.spans import PADDING
from legation_protos.v1.example_pb2 import TfExample


def framed(payload):
    length = struct.pack("<Q", len(payload))
    return length + struct.pack("<I", masked_crc(length)) + payload + struct.pack("<I", masked_crc(payload))


def example(features):
    """`features` maps keys to pairs of a dtype and values."""
    message = TfExample()
    for key, (dtype, values) in features.items():
        getattr(message.features.by_name[key], dtype).values.extend(values)
    return message.SerializeToString()


def parsers_agree(payloads, dtypes):
    """Whether the NumPy parser took these payloads. If it did, protobuf must read the same from them."""
    stops = np.cumsum([len(payload) for payload in payloads])
    buffer = np.frombuffer(b"".join(payloads) + bytes(PADDING), np.uint8)
    quick = examples.parse_in_step(buffer, stops - list(map(len, payloads)), stops, dtypes)
    if quick is None:
        return False
    try:
        slow = examples.parse_each(examples.messages(payloads), dtypes)
    except examples.BadRecord as error:
        # Like TensorFlow, the NumPy parser does not look inside features that nobody asked for.
        assert "no Example" in error.cause
        with contextlib.suppress(examples._Unusual):
            entries = examples._entries(buffer, stops - list(map(len, payloads)), stops)[0]
            assert len(entries) > sum(key.encode() in payload for payload in payloads for key in dtypes) or any(
                (column.counts < 0).any() for column in quick.values()
            )
        return False
    for key, dtype in dtypes.items():
        assert quick[key].counts.tolist() == slow[key].counts.tolist()
        if dtype == "string":
            assert examples.strings(quick[key].values) == slow[key].values
        else:
            assert np.array_equal(quick[key].values, slow[key].values, equal_nan=True)
    return True
