"""A model as a layout and flat bytes, which is how it travels and is stored."""

import itertools
import json
import math
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from legation_shared.data.samples import to_array
from legation_shared.encoding import Buffer, dtype_named, raw_bytes
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.tensors import Metadata

Weights = dict[str, Any]
Entry = tuple[str, str, tuple[int, ...], bool]  # name, dtype, shape, and whether it is learned
MAX_MODEL_BYTES = 64 << 30
MAX_TENSORS = 100_000

_STATISTIC = re.compile(r"(running|moving)_(mean|var|variance)(:0)?$|(^|[./])batch_stats[./]")
_SAFETENSORS = {
    **{f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{"bool": "BOOL", "bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2"},
    **{"complex64": "F32", "complex128": "F64"},  # stored as pairs
}


class Segment(NamedTuple):
    """Neighbouring tensors that can be treated as one vector. Complex numbers count as two floats."""

    dtype: np.dtype[Any]
    is_float: bool
    learned: bool
    """False for integers and BatchNorm statistics."""
    start: int
    stop: int

    @property
    def length(self) -> int:
        """In numbers, where `start` and `stop` count bytes."""
        return (self.stop - self.start) // self.dtype.itemsize


class Layout:
    """Tensors lie grouped by dtype, widest first, so each is aligned and many small ones cost no more than one."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        for name, dtype, shape, _ in entries:
            if name == "__metadata__":
                raise InvalidArgument('A tensor is named "__metadata__", which safetensors files reserve. Rename it.')
            if dtype not in _SAFETENSORS or min(shape, default=0) < 0:
                raise InvalidArgument(f'The tensor "{name}" is {dtype} of shape {shape}; expected numbers or booleans.')
        self._places: dict[str, tuple[np.dtype[Any], tuple[int, ...], int, int]] = {}
        self.segments: list[Segment] = []
        self.size = 0

        def group(entry: Entry) -> tuple[int, str, bool]:
            _, dtype, _, learned = entry
            return -dtype_named(dtype).itemsize, dtype, learned

        for (_, kind, learned), members in itertools.groupby(sorted(entries, key=group), group):
            first = self.size
            element = dtype_named(kind)
            for name, _, shape, _ in members:
                start = self.size
                self.size += math.prod(shape) * element.itemsize
                self._places[name] = element, shape, start, self.size
            element = np.dtype(f"f{element.itemsize // 2}") if element.kind == "c" else element
            is_float = element.kind not in "biu"
            self.segments.append(Segment(element, is_float, learned and is_float, first, self.size))
        if self.size > MAX_MODEL_BYTES or len(entries) > MAX_TENSORS or len(entries) != len(self._places):
            raise InvalidArgument(
                f"The model has {self.size:,} bytes in {len(entries):,} tensors; the limits are "
                f"{MAX_MODEL_BYTES:,} bytes and {MAX_TENSORS:,} tensors, each with its own name."
            )

    @staticmethod
    def of(weights: Any) -> "Layout":
        arrays = as_arrays(weights)
        return Layout([(name, a.dtype.name, a.shape, not _STATISTIC.search(name)) for name, a in arrays.items()])

    def flatten(self, weights: Any) -> Iterator[Buffer]:
        """Checks every tensor at once, then yields their bytes without copying."""
        arrays = as_arrays(weights)
        if differing := arrays.keys() ^ self._places.keys():
            name = min(differing)
            problem = "is not in the model" if name in arrays else "is missing"
            raise InvalidArgument(f'The tensor "{name}" {problem}. Return exactly the names that were submitted.')
        for name, (dtype, shape, _, _) in self._places.items():
            if (found := arrays[name]).dtype != dtype or found.shape != shape:
                raise InvalidArgument(
                    f'The tensor "{name}" is {found.dtype} of shape {found.shape}; the model has {dtype} of shape '
                    f"{shape}. Convert it before returning it."
                )
        return (raw_bytes(arrays[name]) for name in self._places)

    def unflatten(self, data: Buffer) -> Weights:
        """The arrays are views of `data`, in the order submitted."""
        places = ((name, self._places[name]) for name, *_ in self.entries)
        return {name: np.ndarray(shape, dtype, data, start) for name, (dtype, shape, start, _) in places}

    @cached_property
    def learned_tensors(self) -> list[Segment]:
        """Each tensor of the learned segments, as a segment of its own."""
        extents = [(start, stop) for _, _, start, stop in self._places.values()]
        return [
            segment._replace(start=start, stop=stop)
            for segment in self.segments
            for start, stop in extents
            if segment.learned and segment.start <= start < stop <= segment.stop
        ]

    def name_at(self, offset: int) -> str:
        return next(name for name, (_, _, _, stop) in self._places.items() if offset < stop)

    def safetensors_header(self, metadata: Metadata = None) -> bytes:
        """What makes the flat bytes a safetensors file. The library itself needs a whole model in memory."""
        tensors: dict[str, Any] = {"__metadata__": {"format": "pt", "legation": "1"}}
        if metadata:
            tensors["__metadata__"]["_metadata"] = json.dumps(metadata)
        for name, (dtype, shape, start, stop) in self._places.items():
            pairs = [2] if dtype.kind == "c" else []
            tensors[name] = {
                "dtype": _SAFETENSORS[dtype.name],
                "shape": [*shape, *pairs],
                "data_offsets": [start, stop],
            }
        text = json.dumps(tensors, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        return struct.pack("<Q", len(text)) + text


def as_arrays(weights: Any) -> dict[str, Any]:
    if not isinstance(weights, Mapping) or not all(isinstance(name, str) for name in weights):
        raise InvalidArgument(
            f"The weights are a {type(weights).__name__}; expected a dict of names to arrays, or model.state_dict()."
        )
    return {name: to_array(value) for name, value in weights.items()}
