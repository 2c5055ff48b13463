"""Made-up data in the shape of real data, for trying code before it goes to the sites."""

import zlib
from typing import Any

import numpy as np

from legation_shared.data.descriptor import ShardDataset, ShardDescriptor
from legation_shared.data.samples import Sample
from legation_shared.data.shapes import bounds, format_shape, parse_shape
from legation_shared.data.survey import Structure, parse_field
from legation_shared.encoding import dtype_named
from legation_shared.errors import whole_number
from legation_shared.order.indices import from_start

_FREE_SIZES = (16, 32)


class DummyShardDescriptor(ShardDescriptor):
    """`size` seeded random samples under any dataset name.

    Samples are float32 pairs of the given shapes, unless `structure` says what real ones look like.
    Integers are 0 or 1, valid as any label, except that uint8 in the first field spans 0 to 255.
    """

    dataset_description = "Random data"

    def __init__(
        self,
        sample_shape: Any = (8,),
        target_shape: Any = (),
        size: int = 100,
        seed: int = 0,
        structure: Structure = None,
        free_fields: list[str] | None = None,
    ) -> None:
        self.sample_shape, self.target_shape = parse_shape(sample_shape), parse_shape(target_shape)
        self.size, self.seed = whole_number("size", size, 0), whole_number("seed", seed, 0)
        self.free_fields = free_fields
        shapes = (self.sample_shape, self.target_shape)
        self.structure = structure or [f"float32 {format_shape(shape)}" for shape in shapes]

    def get_dataset(self, dataset_type: str = "train") -> ShardDataset:
        return _DummyDataset(self, zlib.crc32(dataset_type.encode()))


class _DummyDataset:
    def __init__(self, descriptor: DummyShardDescriptor, salt: int) -> None:
        self.sample_shape, self.target_shape = descriptor.sample_shape, descriptor.target_shape
        self.free_fields = descriptor.free_fields
        self._descriptor, self._salt = descriptor, salt

    def __len__(self) -> int:
        return self._descriptor.size

    def __getitem__(self, index: int) -> Sample:
        random = np.random.default_rng([self._descriptor.seed, self._salt, from_start(index, len(self))])
        return _invent(self._descriptor.structure, random, first=True)


def _invent(structure: Structure, random: np.random.Generator, first: bool) -> Sample:
    if isinstance(structure, list):
        return tuple(_invent(item, random, first and at == 0) for at, item in enumerate(structure))
    if isinstance(structure, dict):
        return dict(zip(structure, _invent(list(structure.values()), random, first), strict=True))
    name, declared = parse_field(structure)
    constants = {"str": "text", "bytes": b"bytes", "list": ["text"], "NoneType": None}
    if name in constants:
        return constants[name]
    ranges = [_FREE_SIZES if dimension == -1 else bounds(dimension) for dimension in declared]
    shape = [random.integers(low, int(high) + 1) for low, high in ranges]
    if "float" in name or "complex" in name:
        return random.random(shape).astype(dtype_named(name))[()]
    return random.integers(256 if first and name == "uint8" else 2, size=shape).astype(dtype_named(name))[()]
