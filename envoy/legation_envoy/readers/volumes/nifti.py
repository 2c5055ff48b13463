"""NIfTI-1 and NIfTI-2 files."""

import gzip
from typing import Any

import nibabel
import numpy as np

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
    return Volume([path], type(image).__name__, list(map(int, shape)), image.affine.tolist())


def decode(volume: Volume, data: bytes) -> Any:
    """The voxels as stored, rescaled."""
    image = getattr(nibabel, volume.format).from_bytes(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data)
    return np.asarray(image.dataobj).reshape(volume.stored_shape, order="F")
