"""Encodes nested values without pickle, and without copying their arrays.

    u64 size of the whole | u64 size of the JSON | JSON | buffers, each starting on a multiple of 16

In the JSON, text, numbers, booleans, null and lists stand for themselves. Anything else is an object
with one key: "t" tuple, "d" dict (as pairs), "b" bytes, "a" array, "s" NumPy scalar, or "l", a list
of bytes or of arrays, as their whole and their lengths. Bytes and arrays take their content from the
buffers, in order. Everything is little-endian.
"""

import itertools
import json
import math
import struct
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from legation_shared.errors import InvalidArgument

Buffer = bytes | memoryview
PREFIX = struct.Struct("<QQ")
MAX_NESTING = 48
JOINED_BYTES = 16 << 10  # smaller items cost less joined than handled one by one
_ALIGNMENT = 16
_PLAIN = {str, int, float, bool, type(None)}


@dataclass(frozen=True)
class Picked:
    """Encodes as `array[indices]` would, without gathering the rows first. The array is C-contiguous."""

    array: Any
    indices: Any


def encode(value: Any) -> list[Buffer]:
    """Returns buffers to be sent one after another. They share memory with the value's arrays."""
    buffers: list[Buffer] = []
    header = json.dumps(_pack(value, buffers, 0), separators=(",", ":")).encode()
    header += b" " * (-len(header) % _ALIGNMENT)
    size = PREFIX.size + len(header) + sum(map(len, buffers))
    return [PREFIX.pack(size, len(header)) + header, *buffers]


def _pack(value: Any, buffers: list[Buffer], depth: int) -> Any:
    if type(value) in _PLAIN:
        return value
    if depth > MAX_NESTING:
        raise InvalidArgument(f"A value is nested more than {MAX_NESTING} deep. Flatten it.")
    if isinstance(value, list):
        if (kinds := set(map(type, value))) <= _PLAIN:
            return value
        if (whole := _joined(value, kinds)) is not None:
            return {"l": [_pack(whole, buffers, depth + 1), list(map(len, value))]}
        return [_pack(item, buffers, depth + 1) for item in value]
    if isinstance(value, tuple):
        return {"t": [_pack(item, buffers, depth + 1) for item in value]}
    if isinstance(value, dict):
        return {"d": [_pack(item, buffers, depth + 1) for pair in value.items() for item in pair]}
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        _append(buffers, value)
        return {"b": len(value)}
    if isinstance(value, Picked):
        data, size = raw_bytes(value.array), value.array[0].nbytes
        buffers += [data[at * size : (at + 1) * size] for at in value.indices.tolist()]
        buffers.append(bytes(-size * len(value.indices) % _ALIGNMENT))
        return {"a": [_describe(value.array.dtype), (len(value.indices), *value.array.shape[1:])]}
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        _append(buffers, raw_bytes(value))
        return {"a" if isinstance(value, np.ndarray) else "s": [_describe(value.dtype), value.shape]}
    raise InvalidArgument(
        f"A value of type {type(value).__name__} cannot be sent; expected arrays, numbers, text, bytes or "
        "None, in lists, tuples or dicts. Convert it first."
    )


def _joined(items: list[Any], kinds: set[type]) -> Any:
    """Joins small items, which cost less as one. None if they are large, or differ in more than length."""
    if kinds == {bytes}:
        return b"".join(items) if len(items[0]) < JOINED_BYTES else None
    if kinds != {np.ndarray} or items[0].nbytes >= JOINED_BYTES:
        return None
    try:
        return np.concatenate(items, dtype=items[0].dtype, casting="no")
    except (TypeError, ValueError):
        return None


def raw_bytes(array: Any) -> memoryview:
    """An array's bytes in C order, copied only if they do not lie that way."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data if array.nbytes else memoryview(b"")


def _append(buffers: list[Buffer], buffer: Buffer) -> None:
    buffers.append(buffer)
    if gap := -len(buffer) % _ALIGNMENT:
        buffers.append(bytes(gap))


def _describe(dtype: np.dtype[Any]) -> Any:
    if dtype.type.__module__.startswith("ml_dtypes"):
        return dtype.name
    return np.lib.format.dtype_to_descr(dtype) if dtype.names else dtype.str


@lru_cache(maxsize=256)
def dtype_named(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8", "float6_", "float4", "int2", "int4", "uint2", "uint4")):
        import ml_dtypes

        name = getattr(ml_dtypes, name)
    return np.dtype(name)


def decode(data: Buffer) -> Any:
    """The arrays returned are views of `data`."""
    return _decoded(_Cursor(data))


def arrays_in(data: Buffer) -> list[tuple[int, Any]]:
    """The arrays of an encoded value, in order, each after the byte at which it starts."""
    cursor = _Cursor(data)
    _decoded(cursor)
    return cursor.arrays


def _decoded(cursor: "_Cursor") -> Any:
    try:
        _, header_size = PREFIX.unpack(cursor.take(PREFIX.size))
        return _unpack(json.loads(bytes(cursor.take(header_size))), cursor, 0)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, SyntaxError, struct.error) as error:
        raise InvalidArgument(f"Received a malformed value: {error}.") from None


class _Cursor:
    def __init__(self, data: Buffer) -> None:
        self._view, self._at = memoryview(data), 0
        self.arrays: list[tuple[int, Any]] = []

    def take_array(self, shape: list[int], dtype: np.dtype[Any]) -> Any:
        start = self._at
        array: Any = np.ndarray(shape, dtype, self.take(math.prod(shape) * dtype.itemsize))
        self.arrays.append((start, array))
        return array

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self._view) - self._at:
            raise ValueError("it ends early")
        start = self._at
        self._at += size + -size % _ALIGNMENT
        return self._view[start : start + size]


def _unpack(node: Any, cursor: _Cursor, depth: int) -> Any:
    if type(node) in _PLAIN:
        return node
    if depth > MAX_NESTING:
        raise ValueError("it is nested too deep")
    if isinstance(node, list):
        return node if set(map(type, node)) <= _PLAIN else [_unpack(item, cursor, depth + 1) for item in node]
    [(tag, content)] = node.items()
    if tag in ("t", "d"):
        items = [_unpack(item, cursor, depth + 1) for item in content]
        return tuple(items) if tag == "t" else dict(zip(items[::2], items[1::2], strict=True))
    if tag == "l":
        whole = _unpack(content[0], cursor, depth + 1)
        if not isinstance(whole, bytes | np.ndarray) or min(content[1]) < 0:
            raise ValueError("it holds a list that is not plain data")
        return [whole[start:stop] for start, stop in itertools.pairwise(itertools.accumulate(content[1], initial=0))]
    if tag == "b":
        return bytes(cursor.take(content))
    name, shape = content
    dtype = dtype_named(name) if isinstance(name, str) else np.lib.format.descr_to_dtype(name)
    if tag not in ("a", "s") or dtype.hasobject or set(map(type, shape)) - {int} or min(shape, default=0) < 0:
        raise ValueError("it holds an array that is not plain data")
    array = cursor.take_array(shape, dtype)
    return array if tag == "a" else array[()]
