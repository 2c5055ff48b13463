"""What is known about a volume before its voxels are read, and how it lies in the patient."""

import itertools
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from nibabel import orientations

_TOLERANCE = 0.1  # of the smallest side of a voxel


class Volume(NamedTuple):
    files: list[str]
    """One, or a series' slices in order."""
    format: str
    stored_shape: list[int]
    affine: list[list[float]] | None
    """From stored indices to millimetres towards the right, the front and the head. None for .npy."""
    patient: str = ""
    storage: Any = None
    """How a NIfTI file holds its voxels: their offset, dtype, slope and intercept."""

    def __str__(self) -> str:
        return f"The series of {self.files[0]}" if self.format == "DICOM" else self.files[0]

    def turned(self, stored: Any) -> Any:
        """A view whose axes run as nearly as they can to the right, the front and the head."""
        if self.affine is None:
            return stored
        return orientations.apply_orientation(stored, self._turn())

    def _turn(self) -> Any:
        return _turn_for(tuple(tuple(row[:3]) for row in self.affine or ()))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.turned(np.broadcast_to(np.uint8(0), self.stored_shape)).shape)

    def turned_affine(self) -> Any:
        return np.array(self.affine) @ orientations.inv_ornt_aff(self._turn(), self.stored_shape)

    @property
    def spacing(self) -> Any:
        return np.linalg.norm(self.turned_affine()[:3, :3], axis=0)


@lru_cache(maxsize=1 << 16)
def _turn_for(directions: tuple[tuple[float, ...], ...]) -> Any:
    return orientations.io_orientation(np.column_stack([directions, [0, 0, 0, 1]]))


def is_sound(affine: Any) -> bool:
    return bool(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3)


def mismatch(image: Volume, mask: Volume) -> str | None:
    """How a mask's geometry differs from its image's, if it does. An image may have channels that its mask lacks."""
    shape, sides = image.shape, len(mask.shape)
    if (image.affine is None) != (mask.affine is None):
        return "a .npy file has no orientation to compare with the other's"
    if mask.shape != shape[:sides] and (image.affine is not None or mask.shape != shape[-sides:]):
        return f"their shapes are {shape} and {mask.shape}"
    if image.affine is None:
        return None
    corners = np.array([[*corner, 1] for corner in itertools.product(*((-0.5, side - 0.5) for side in shape[:3]))])
    apart = np.linalg.norm(corners @ (image.turned_affine() - mask.turned_affine()).T, axis=1).max()
    if apart > _TOLERANCE * image.spacing.min():
        return f"their spacing, origin or direction puts voxels up to {apart:.3g} mm apart"
    return None
