"""DICOM series. Of their tags only the geometry and the patient's id are kept, and no message quotes any."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pydicom
import pydicom.pixels

from legation_envoy.readers.volumes.geometry import Volume, is_sound
from legation_shared.errors import ConfigError

_TAGS = [
    *("SeriesInstanceUID", "PatientID", "ImageType", "ImagePositionPatient", "ImageOrientationPatient"),
    *("PixelSpacing", "SliceThickness", "Rows", "Columns", "NumberOfFrames", "PhotometricInterpretation"),
]
_TO_RAS = np.diag([-1, -1, 1, 1])  # DICOM's axes run to the left and the back
_GAP_TOLERANCE = 0.1  # of the usual gap between slices
_CONVERT = "Convert it to NIfTI, as dcm2niix does, or move it away."

warnings.filterwarnings("ignore", module="pydicom")  # its warnings quote the values of tags


def read_header(path: str) -> Any:
    """The tags that place a slice. None for a file that is no slice: a report, a directory or a scout view."""
    header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=_TAGS)
    if "Rows" not in header:
        if "Image Storage" in getattr(header.file_meta.get("MediaStorageSOPClassUID"), "name", "Image Storage"):
            raise ConfigError(f"{path} is cut short or damaged: it holds no image. Copy it again.")
        return None
    kinds = header.get("ImageType") or ()
    if "LOCALIZER" in kinds:
        return None
    if int(header.get("NumberOfFrames") or 1) > 1 or "MOSAIC" in kinds:
        raise ConfigError(f"{path} holds several slices, which is not read. {_CONVERT}")
    if header.get("PhotometricInterpretation") != "MONOCHROME2":
        raise ConfigError(f"{path} is in colour or inverted grey, which is not read. {_CONVERT}")
    if not all(header.get(tag) for tag in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")):
        raise ConfigError(f"{path} has no position, orientation or spacing, so it is no slice. Move it away.")
    syntax = header.file_meta.TransferSyntaxUID
    if not (decoder := pydicom.pixels.get_decoder(syntax)).is_available:
        needed = "; or ".join(decoder.missing_dependencies)
        raise ConfigError(f"{path} is compressed as {syntax.name}. Install a decoder ({needed}), or convert it.")
    return header


def by_series(headers: Iterable[Any]) -> list[list[Any]]:
    series = defaultdict(list)
    for header in headers:
        series[str(header.get("SeriesInstanceUID", ""))].append(header)
    return [series[uid] for uid in sorted(series)]


def describe(headers: list[Any]) -> Volume:
    """Orders a series' slices by their position along its normal."""
    first = headers[0]
    label = f"The series of {first.filename}"
    grids = np.array([[h.Rows, h.Columns, *h.PixelSpacing, *h.ImageOrientationPatient] for h in headers], float)
    if not np.allclose(grids, grids[0], rtol=0, atol=1e-3):
        raise ConfigError(f"{label} has slices of different sizes or directions. Keep those of one volume.")
    row_gap, column_gap = grids[0, 2:4]
    along_row, along_column = grids[0, 4:7], grids[0, 7:]
    normal = np.cross(along_row, along_column)
    positions = np.array([header.ImagePositionPatient for header in headers], float)
    order = np.argsort(positions @ normal, kind="stable")
    positions = positions[order]
    step = _step(label, positions, normal) if len(headers) > 1 else normal * float(first.get("SliceThickness") or 1)
    affine = np.eye(4)
    affine[:3] = np.column_stack([step, along_column * row_gap, along_row * column_gap, positions[0]])
    if not is_sound(affine):
        raise ConfigError(f"{label} has an impossible orientation or spacing. {_CONVERT}")
    files = [headers[at].filename for at in order]
    shape = [len(headers), first.Rows, first.Columns]
    return Volume(files, "DICOM", shape, (_TO_RAS @ affine).tolist(), str(first.get("PatientID") or ""))


def _step(label: str, positions: Any, normal: Any) -> Any:
    steps = np.diff(positions, axis=0)
    gaps = steps @ normal
    if gaps.min() < 1e-3:
        raise ConfigError(f"{label} has several slices at one position, as copies or phases have. Keep one of each.")
    if np.linalg.norm(steps - np.median(steps, axis=0), axis=1).max() > _GAP_TOLERANCE * np.median(gaps):
        raise ConfigError(f"{label} has uneven gaps between its slices, so one may be missing. Export it again, whole.")
    return steps.mean(axis=0)


def decode_slice(data: bytes) -> Any:
    """The pixels of one slice, rescaled."""
    dataset = pydicom.dcmread(io.BytesIO(data))
    return pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)
