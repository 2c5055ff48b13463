"""Parses Example payloads into columns.

`parse_in_step` reads all records at once with NumPy, and takes only the plain encoding that writers produce.
For anything else, right or wrong, it gives up, and `parse_each` has protobuf decide.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from legation_envoy.readers.tfrecord.spans import joined, pieces, words
from legation_protos.v1.example_pb2 import TfExample
from legation_shared.order.indices import Indices

_FIELD_1, _FIELD_2, _FIELD_3 = 0x0A, 0x12, 0x1A  # protobuf's tags for length-delimited fields of those numbers
_TAGS = {"string": _FIELD_1, "float32": _FIELD_2, "int64": _FIELD_3}
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)  # odd, with well mixed bits
_MAX_FEATURES = 4096


class BadRecord(Exception):
    def __init__(self, position: Any, cause: str) -> None:
        self.position, self.cause = int(position), cause


class Column(NamedTuple):
    counts: Indices
    """How many values each record has, or -1 where it lacks the feature."""
    values: Any
    """All of them in order: an array, or for strings a list or `Spans`."""


class Spans(NamedTuple):
    buffer: Any
    starts: Indices
    stops: Indices


def strings(values: Any) -> list[bytes]:
    return pieces(*values) if isinstance(values, Spans) else list(values)


def messages(payloads: Iterable[bytes]) -> list[Any]:
    parsed = []
    try:
        for payload in payloads:
            parsed.append(TfExample.FromString(payload))
    except DecodeError:
        raise BadRecord(len(parsed), "it is no Example. For other payloads, set raw") from None
    return parsed


def column_of(features: Iterable[Any], key: str, dtype: str) -> Column:
    """A column from protobuf's Feature messages, with None for those absent."""
    counts = []
    values: list[Any] = []
    for position, feature in enumerate(features):
        kind = feature and feature.WhichOneof("kind")
        if kind not in (None, dtype):
            raise BadRecord(position, f'"{key}" holds {kind}; expected {dtype}. Correct its dtype in features')
        found = getattr(feature, dtype).values if kind else ()
        counts.append(len(found) if kind else -1)
        values += found
    return Column(np.array(counts, np.int64), values if dtype == "string" else np.array(values, dtype))


def parse_each(examples: list[Any], dtypes: Mapping[str, str]) -> dict[str, Column]:
    maps = [example.features.by_name for example in examples]
    return {key: column_of((found.get(key) for found in maps), key, dtype) for key, dtype in dtypes.items()}


class _Unusual(Exception):
    pass


def _expect(holds: Any) -> None:
    if not holds.all():
        raise _Unusual


def _field(buffer: Any, at: Indices, tag: int) -> tuple[Indices, Indices]:
    """The start and stop of the length-delimited field at each place."""
    _expect(buffer.take(at, mode="clip") == tag)
    start = at + 1
    byte = buffer.take(start, mode="clip")
    size = (byte & 0x7F).astype(np.int64)
    start += 1
    for shift in (7, 14, 21, 28):
        if not (more := byte > 0x7F).any():
            return start, start + size
        byte = buffer.take(start, mode="clip") * more
        size |= (byte & 0x7F).astype(np.int64) << shift
        start += more
    raise _Unusual


def _last_field(buffer: Any, at: Indices, stops: Indices, tag: int) -> Indices:
    start, stop = _field(buffer, at, tag)
    _expect(stop == stops)
    return start


def _entries(buffer: Any, starts: Indices, stops: Indices) -> tuple[Indices, Indices, Indices]:
    """Each feature of each record: whose it is, and where it starts and stops."""
    owners = np.arange(len(starts))
    at = _last_field(buffer, starts, stops, _FIELD_1)
    found: list[Any] = []
    while len(found) < _MAX_FEATURES:
        if not (more := at < stops).all():
            _expect(at <= stops)
            owners, at, stops = owners[more], at[more], stops[more]
        if not len(owners) and found:
            return tuple(map(np.concatenate, zip(*found, strict=True)))  # type: ignore[return-value]
        start, at = _field(buffer, at, _FIELD_1)
        found.append((owners, start, at))
    raise _Unusual


def _which_keys(buffer: Any, starts: Indices, sizes: Indices, keys: list[bytes]) -> Indices:
    """For each key in the buffer, its position among `keys`, or -1. A hash picks; the whole key confirms."""
    width = -(-max(map(len, keys)) // 8) or 1
    table = np.array(keys, f"S{8 * width}").view("<u8").reshape(len(keys), width).T
    cells = words(buffer, "<u8")
    masks = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
    found = [
        cells[np.minimum(starts + 8 * n, len(cells) - 1)] & masks.take(sizes - 8 * n, mode="clip") for n in range(width)
    ]
    known, seen = table[0], found[0]
    for number in range(1, width):
        known = known * _HASH_FACTOR + table[number]
        seen = seen * _HASH_FACTOR + found[number]
    if len(set(known.tolist())) < len(keys):
        raise _Unusual
    order = known.argsort()
    guess = order.take(known.take(order).searchsorted(seen), mode="clip")
    same = np.array(list(map(len, keys))).take(guess) == sizes
    for expected, word in zip(table, found, strict=True):
        same &= expected.take(guess) == word
    return np.where(same, guess, -1)


def _integers(data: Any, sizes: Indices) -> tuple[Indices, Any]:
    """Decodes runs of varints that lie end to end. Returns how many each run has, and the numbers."""
    if not (more := data > 0x7F).any():
        return sizes, data.astype(np.int64)
    ends = sizes.cumsum()
    _expect(~more.take(ends[sizes > 0] - 1))
    last = np.flatnonzero(~more)
    # For every byte, the number so far is built from the bytes before it, whole arrays at a time. Picking the
    # last byte of each number comes after that, as picking costs several times more.
    low = data & 0x7F
    inside = more[:-1]
    longest = 1
    numbers = low.astype(np.uint32)
    while inside.any():
        if longest == 10:  # bytes, which hold 64 bits
            raise _Unusual
        if longest == 4:  # a fifth byte may not fit in 32 bits
            numbers = numbers.astype(np.uint64)
        numbers[longest:] <<= inside.view(np.uint8) * np.uint8(7)
        numbers[longest:] |= low[:-longest] * inside.view(np.uint8)
        inside = inside[1:] & more[: -longest - 1]
        longest += 1
    return np.diff(last.searchsorted(ends), prepend=0), numbers.take(last).astype(np.int64)


def _column(buffer: Any, starts: Indices, stops: Indices, dtype: str) -> Column:
    """A column from the places of one key's Feature messages, or -1 for the records that lack it."""
    counts, filled = np.full(len(starts), -1), np.arange(len(starts))
    for tag in (_TAGS[dtype], _FIELD_1):  # the list, then its packed values or its one string
        if not (more := starts < stops).all():
            filled, starts, stops = filled[more], starts[more], stops[more]
        counts[filled] = 0
        starts = _last_field(buffer, starts, stops, tag)
    sizes = stops - starts
    if dtype == "string":
        counts[filled], values = 1, Spans(buffer, starts, stops)
    elif dtype == "float32":
        _expect(sizes & 3 == 0)
        counts[filled], values = sizes >> 2, joined(buffer, starts, stops).view("<f4")
    else:
        counts[filled], values = _integers(joined(buffer, starts, stops), sizes)
    return Column(counts, values)


def parse_in_step(
    buffer: Any, starts: Indices, stops: Indices, dtypes: Mapping[str, str], only: bool = False
) -> dict[str, Column] | None:
    """Parses all records at once. None where protobuf must decide or, with `only`, a record has any other feature."""
    try:
        owners, entry_starts, entry_stops = _entries(buffer, starts, stops)
        key_starts, key_stops = _field(buffer, entry_starts, _FIELD_1)
        value_starts = _last_field(buffer, key_stops, entry_stops, _FIELD_2)
        keys = _which_keys(buffer, key_starts, key_stops - key_starts, [key.encode() for key in dtypes])
        if only and (keys < 0).any():
            return None
        # A table of places by key and record, whose last row takes the keys not asked for.
        cells = keys * len(starts) + owners
        places = np.full((2, (len(dtypes) + 1) * len(starts)), -1)
        places[0][cells], places[1][cells] = value_starts, entry_stops
        first, last = places.reshape(2, len(dtypes) + 1, len(starts))
        if np.count_nonzero(first[:-1] >= 0) != np.count_nonzero(keys >= 0):  # a key stands twice
            return None
        return {key: _column(buffer, first[at], last[at], dtypes[key]) for at, key in enumerate(dtypes)}
    except _Unusual:
        return None
