"""NIfTI-1 and NIfTI-2 files."""

from typing import Any

import nibabel
import numpy as np
from isal import igzip

from legation_envoy.readers.volumes.geometry import Volume, is_sound
from legation_shared.errors import ConfigError


def describe(path: str) -> Volume:
    image = nibabel.load(path)
    if not isinstance(image, nibabel.Nifti1Image):
        raise ConfigError(f"{path} holds a {type(image).__name__}, which is no volume. Move it away.")
    shape, header = list(image.shape), image.header
    while len(shape) > 3 and shape[-1] == 1:
        shape.pop()
    if len(shape) < 3 or image.get_data_dtype().kind not in "biuf":
        raise ConfigError(f"{path} holds {image.get_data_dtype()} {image.shape}; expected real numbers on three axes.")
    if not (header["sform_code"] or header["qform_code"]) or not is_sound(image.affine):
        raise ConfigError(f"{path} does not say how it is oriented, so left and right are unknown. Set its sform.")
    voxels: Any = image.dataobj
    storage = int(voxels.offset), voxels.dtype.str, float(voxels.slope), float(voxels.inter)
    return Volume([path], "NIfTI", list(map(int, shape)), image.affine.tolist(), storage=storage)


def decode(volume: Volume, data: bytes) -> Any:
    """The voxels as stored, rescaled."""
    offset, dtype, slope, intercept = volume.storage
    content = igzip.decompress(data) if volume.files[0].lower().endswith(".gz") else data
    stored: Any = np.ndarray(volume.stored_shape, dtype, content, offset, order="F")
    return stored if (slope, intercept) == (1, 0) else stored.astype(np.float64) * slope + intercept
