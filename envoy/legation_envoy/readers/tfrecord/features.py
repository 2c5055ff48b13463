"""What a feature is expected to hold, and how a column of it becomes rows."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from legation_envoy.readers.pictures import Mode, check_picture_options, image_array, open_picture
from legation_envoy.readers.tfrecord.examples import BadRecord, Column, Spans, column_of, strings
from legation_envoy.readers.tfrecord.spans import joined
from legation_envoy.readers.threads import on_all_cores
from legation_shared.data.samples import Rows, stack
from legation_shared.data.shapes import parse_shape
from legation_shared.encoding import dtype_named
from legation_shared.errors import ConfigError, SampleError


class Feature:
    dtype = "string"
    """As stored."""
    free: tuple[str, ...] = ()
    """The suffixes of its paths that vary in shape."""

    @property
    def optional(self) -> bool:
        """Whether a record may lack it without an error."""
        return False

    def rows(self, key: str, column: Column) -> Rows:
        raise NotImplementedError


def _stored_dtype(given: Any) -> str:
    name = str(getattr(given, "name", getattr(given, "__name__", given)))
    name = {"bytes": "string", "str": "string", "float": "float32", "int": "int64"}.get(name, name)
    if name not in ("int64", "float32", "string"):
        raise ConfigError(f'A feature\'s dtype is {given!r}; expected "int64", "float32" or "string".')
    return name


def _fixed_shape(given: Any) -> tuple[int, ...]:
    shape = tuple(size for size in parse_shape(given) if isinstance(size, int) and size >= 0)
    if shape != parse_shape(given):
        raise ConfigError(f"A feature's shape is {given!r}; expected whole numbers. Only the first size may vary.")
    return shape


def _refuse(wrong: Any, key: str, counts: Any, expected: str) -> None:
    if wrong.any():
        at = wrong.argmax()
        count = counts[at]
        if count < 0:
            raise BadRecord(at, f'"{key}" is missing. Check the name, or give the feature a default')
        raise BadRecord(at, f'"{key}" has {count} value(s); expected {expected}. Declare its shape in features')


def _cut(values: Any, counts: Any) -> list[Any]:
    return [values[start:stop] for start, stop in itertools.pairwise([0, *counts.cumsum().tolist()])]


class FixedLenFeature(Feature):
    """As many values in every record. A record without the feature gets `default`, or else is an error."""

    def __init__(self, shape: Any, dtype: Any, default: Any = None) -> None:
        self.shape, self.dtype, self.default = _fixed_shape(shape), _stored_dtype(dtype), default
        if default is not None:
            try:
                if self.dtype == "string":
                    given = np.array(default, object).reshape(-1)
                    values = np.array([v if isinstance(v, bytes) else v.encode() for v in given], object)
                else:
                    values = np.array(default).astype(self.dtype, casting="same_kind").reshape(-1)
                self.default = np.broadcast_to(values, math.prod(self.shape))
            except (ValueError, TypeError, AttributeError):
                raise ConfigError(f"The default {default!r} is no {self.dtype} value of shape {self.shape}.") from None

    @property
    def optional(self) -> bool:
        return self.default is not None

    def rows(self, key: str, column: Column) -> Rows:
        counts, size = column.counts, math.prod(self.shape)
        absent = (counts < 0) & (self.default is not None)
        _refuse((counts != size) & ~absent, key, counts, str(size))
        values: Any = strings(column.values) if self.dtype == "string" else column.values
        if absent.any():
            filled = np.tile(self.default, (len(counts), 1))
            filled[~absent] = np.array(values, filled.dtype).reshape(-1, size)
            values = filled.reshape(-1).tolist() if self.dtype == "string" else filled
        if self.dtype == "string":
            return _cut(values, np.full(len(counts), size)) if self.shape else values
        return values.reshape(len(counts), *self.shape)


class VarLenFeature(Feature):
    """`VarLenFeature(dtype)`, or `VarLenFeature(partial_shape, dtype)` for rows of that shape. Absent means empty."""

    free = ("",)
    optional = True

    def __init__(self, partial_shape: Any = (), dtype: Any = None, default: Any = None) -> None:
        """`default` is taken because DALI takes it, and is never used, as there."""
        if not isinstance(partial_shape, list | tuple | int):
            partial_shape, dtype = (), partial_shape
        self.shape, self.dtype = _fixed_shape(partial_shape), _stored_dtype(dtype)
        if 0 in self.shape or (self.shape and self.dtype == "string"):
            raise ConfigError(f"A {self.dtype} feature cannot have the partial shape {self.shape}.")

    def rows(self, key: str, column: Column) -> Rows:
        counts, size = np.maximum(column.counts, 0), math.prod(self.shape)
        _refuse(counts % size != 0, key, counts, f"a multiple of {size}")
        values = strings(column.values) if self.dtype == "string" else column.values.reshape(-1, *self.shape)
        return _cut(values, counts // size)


class RawFeature(Feature):
    """One string that holds a tensor's little-endian bytes. The first size may be -1."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        shape = parse_shape(shape)
        self.free = ("",) if shape[:1] == (-1,) else ()
        self.shape = _fixed_shape(shape[len(self.free) :])
        try:
            self.element = dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype)
        except TypeError:
            self.element = np.dtype(object)
        if self.element.kind in "OSU" or 0 in self.shape:
            raise ConfigError(f"A raw feature is {dtype!r} of shape {shape}; expected numbers, such as uint8.")

    def rows(self, key: str, column: Column) -> Rows:
        _refuse(column.counts != 1, key, column.counts, "one string")
        if isinstance(column.values, Spans):
            sizes = column.values.stops - column.values.starts
            data = joined(*column.values)
        else:
            sizes = np.array(list(map(len, column.values)))
            data = np.frombuffer(bytearray().join(column.values), np.uint8)
        size = math.prod(self.shape) * self.element.itemsize
        wrong = sizes % size != 0 if self.free else sizes != size
        if wrong.any():
            expected = f"a multiple of {size}" if self.free else size
            raise BadRecord(wrong.argmax(), f'"{key}" has {sizes[wrong.argmax()]} bytes; expected {expected}')
        values = data.view(self.element).reshape(-1, *self.shape).astype(self.element.newbyteorder("="), copy=False)
        return _cut(values, sizes // size) if self.free else values


class ImageFeature(Feature):
    """One string that holds an encoded image. `size` is [height, width]."""

    def __init__(self, size: Any = None, mode: Mode = "RGB") -> None:
        self.size, self.mode = check_picture_options(size, mode), mode
        self.free = () if self.size else ("",)

    def rows(self, key: str, column: Column) -> Rows:
        _refuse(column.counts != 1, key, column.counts, "one string")
        encoded = strings(column.values)

        def decode(position: int) -> Any:
            try:
                return image_array(open_picture(encoded[position], "It"), self.size, self.mode)
            except SampleError as error:
                raise BadRecord(position, f'"{key}": {error}') from None

        images = on_all_cores(decode, range(len(encoded)))
        return stack(images) if self.size else images


class SequenceFeature(Feature):
    """A feature list of a SequenceExample, whose steps are each `step`. Absent means no steps.

    Fixed steps come stacked. Steps that vary come as a dict of their "values", joined, and their "lengths".
    """

    optional = True

    def __init__(self, step: FixedLenFeature | VarLenFeature) -> None:
        if not isinstance(step, FixedLenFeature | VarLenFeature):
            raise ConfigError(f"A sequence's step is {step!r}; expected a FixedLenFeature or a VarLenFeature.")
        self.step = step
        self.free = (".values", ".lengths") if step.free else ("",)

    def sequences(self, key: str, examples: list[Any]) -> Rows:
        found = [getattr(example.sequences.by_name.get(key), "steps", ()) for example in examples]
        steps = np.array(list(map(len, found)))
        try:
            column = column_of(itertools.chain.from_iterable(found), key, self.step.dtype)
            rows = self.step.rows(key, column)
        except BadRecord as error:
            raise BadRecord(steps.cumsum().searchsorted(error.position, "right"), f"a step of {error.cause}") from None
        if not self.step.free:
            flat = [text for step in rows for text in step] if isinstance(rows, list) and self.step.shape else rows
            return _cut(flat, steps * (len(flat) // max(len(rows), 1)))
        lengths = _cut(np.array(list(map(len, rows)), np.int64), steps)
        totals = np.array([length.sum() for length in lengths]) * math.prod(self.step.shape)
        return {"values": self.step.rows(key, Column(totals, column.values)), "lengths": lengths}


def feature_from(key: str, given: Any) -> Feature:
    """Takes a feature as it is, or its form in YAML."""
    if isinstance(given, Feature):
        return given
    spec = dict(given) if isinstance(given, Mapping) else {"dtype": given}
    sequence, shape = spec.pop("sequence", False), parse_shape(spec.pop("shape", ()))
    if "image" in spec and spec.keys() <= {"image", "size"}:
        feature: Any = ImageFeature(spec.get("size"), spec["image"])
    elif spec.keys() == {"raw"}:
        feature = RawFeature(shape, spec["raw"])
    elif "dtype" in spec and spec.keys() <= {"dtype", "default"}:
        feature = VarLenFeature(shape[1:], **spec) if shape[:1] == (-1,) else FixedLenFeature(shape, **spec)
    else:
        raise ConfigError(
            f'The feature "{key}" is {given!r}; expected dtype (with shape, default), raw (shape) or image (size).'
        )
    return SequenceFeature(feature) if sequence else feature
