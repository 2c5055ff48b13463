"""Reads the voxels of volumes, and of their masks."""

import hashlib
import io
import itertools
from typing import Any

import numpy as np

from legation_envoy.readers.base import Records
from legation_envoy.readers.cache import file_crcs
from legation_envoy.readers.folders import unchanged_bytes
from legation_envoy.readers.threads import on_all_cores
from legation_envoy.readers.volumes import dicom, nifti
from legation_envoy.readers.volumes.geometry import Volume
from legation_shared.data.samples import Rows
from legation_shared.errors import LegationError, SampleError
from legation_shared.order.indices import Indices

MASK_DTYPE = np.dtype(np.int16)
_CACHE_BYTES = 1 << 19


class _Field:
    """The images of a dataset, or its masks."""

    def __init__(self, volumes: list[Volume], dtype: Any) -> None:
        self._volumes, self._dtype = volumes, dtype
        self._shapes = [volume.shape for volume in volumes]
        self.is_ragged = len(set(self._shapes)) > 1
        self.shape = tuple(sides[0] if len(set(sides)) == 1 else -1 for sides in zip(*self._shapes, strict=True))
        files = [file for volume in volumes for file in volume.files]
        self.crcs = file_crcs(files)
        self._crc_of = dict(zip(files, self.crcs.tolist(), strict=True))

    def allocate(self, indices: list[int]) -> Rows:
        if self.is_ragged:
            return [np.empty(self._shapes[index], self._dtype) for index in indices]
        return np.empty((len(indices), *self.shape), self._dtype)

    def fill(self, index: int, into: Any) -> None:
        volume = self._volumes[index]
        try:
            values = volume.turned(self._stored(volume))
        except LegationError:
            raise
        except Exception as error:  # the text of a library's error may quote a tag
            raise SampleError(f"{volume} is cut short or damaged ({type(error).__name__}). Copy it again.") from None
        with np.errstate(invalid="ignore"):
            _copy(values, into)
        if into.dtype.kind != "f" and not np.can_cast(values.dtype, into.dtype) and not np.array_equal(values, into):
            raise SampleError(f"{volume} holds values that are not whole numbers within the range of {into.dtype}.")

    def _stored(self, volume: Volume) -> Any:
        contents = (unchanged_bytes(file, self._crc_of[file]) for file in volume.files)
        if volume.format == "DICOM":
            return np.stack(list(map(dicom.decode_slice, contents)))
        if volume.format == "npy":
            return np.load(io.BytesIO(next(contents)), allow_pickle=False)
        return nifti.decode(volume, next(contents))


def _copy(values: Any, into: Any) -> None:
    """Copies a large volume plane by plane. Files store the first axis innermost, and a plane fits a core's cache."""
    if values.ndim < 3 or values.nbytes < _CACHE_BYTES or abs(values.strides[-1]) == values.itemsize:
        into[...] = values
        return
    for plane in range(values.shape[1]):
        into[:, plane] = values[:, plane].copy(order="K")


class Voxels(Records):
    def __init__(self, volumes: dict[str, Volume], masks: list[Volume], labels: Any, dtype: Any) -> None:
        self._fields = [_Field(list(volumes.values()), dtype)]
        if masks:
            self._fields.append(_Field(masks, MASK_DTYPE))
        self.length, self._labels = len(volumes), labels
        self.sample_shape = self._fields[0].shape
        self.target_shape = self._fields[1].shape if masks else ()
        facts = list(volumes), None if labels is None else labels.tolist(), [f.crcs.tolist() for f in self._fields]
        self.version = hashlib.sha256(ascii(facts).encode()).hexdigest()

    def read(self, indices: Indices) -> Rows:
        wanted = indices.tolist()
        columns = [field.allocate(wanted) for field in self._fields]

        def fill(place: tuple[int, int]) -> None:
            field, at = place
            self._fields[field].fill(wanted[at], columns[field][at])

        on_all_cores(fill, list(itertools.product(range(len(columns)), range(len(wanted)))), fewest=2)
        if self._labels is not None:
            columns.append(self._labels[indices])
        return tuple(columns) if len(columns) > 1 else columns[0]
