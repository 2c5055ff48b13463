"""Finds the volumes under a folder, from their headers alone."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from legation_envoy.readers.cache import cached_if_large
from legation_envoy.readers.folders import list_files
from legation_envoy.readers.paths import is_dicom, plain_name
from legation_envoy.readers.volumes import dicom, nifti
from legation_envoy.readers.volumes.geometry import Volume
from legation_shared.errors import ConfigError

MAX_VOXELS = 2**32
SUFFIXES = (".nii", ".nii.gz", ".npy")
_UNREADABLE = (".nrrd", ".mha", ".mhd", ".mgz", ".mnc", ".hdr", ".npz")  # skipping these would lose samples


def find_volumes(given: Any, problems: list[str]) -> dict[str, Volume]:
    """The volumes by relative name, in order. A series has its folder's name. What is wrong is added to `problems`."""
    if isinstance(given, str | os.PathLike) and (path := Path(given).expanduser().absolute()).is_file():
        files = {plain_name(path.name): str(path)}
    else:
        files = list_files(given, _is_wanted)
    root = Path(given).expanduser().absolute()

    def describe() -> bytes:
        own: list[str] = []
        return json.dumps([sorted(_described(files, root, own)), own]).encode()

    volumes, found = json.loads(cached_if_large("volumes", [root, *files.values()], describe))
    problems += found
    return {name: Volume(*fields) for name, fields in volumes}


def _is_wanted(path: str) -> bool:
    if path.lower().endswith(_UNREADABLE):
        raise ConfigError(f"{path} is in a format that is not read. Convert it to NIfTI, or move it away.")
    return path.lower().endswith((*SUFFIXES, ".dcm", ".ima")) or not os.path.exists(path) or is_dicom(path)


@contextmanager
def _noting(path: str, problems: list[str]) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        problems.append(str(error))
    except Exception as error:  # these libraries raise many kinds, whose text may quote a tag
        problems.append(f"{path} is damaged, or not what its name says ({type(error).__name__}). Copy it again.")


def _described(files: dict[str, str], root: Path, problems: list[str]) -> Iterator[tuple[str, Volume]]:
    slices = defaultdict[str, list[Any]](list)
    for name, path in files.items():
        with _noting(path, problems):
            if name.lower().endswith(".npy"):
                yield name, _bounded(_describe_array(path))
            elif name.lower().endswith(SUFFIXES):
                yield name, _bounded(nifti.describe(path))
            else:
                slices[name.rpartition("/")[0]] += filter(None, [dicom.read_header(path)])
    folders: dict[str, str] = {}
    for folder, headers in slices.items():
        series = dicom.by_series(headers)
        for number, own in enumerate(series, 1):
            with _noting(own[0].filename, problems):
                uid = str(own[0].get("SeriesInstanceUID", folder))
                if uid and (other := folders.setdefault(uid, folder)) != folder:
                    raise ConfigError(f"{root / other} and {root / folder} hold one series. Keep it in one folder.")
                name = folder if len(series) == 1 else f"{folder}/series {number}".lstrip("/")
                yield name or plain_name(root.name), _bounded(dicom.describe(own))


def _describe_array(path: str) -> Volume:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if not array.ndim or array.dtype.kind not in "biuf":
        raise ConfigError(f"{path} holds {array.dtype} {array.shape}; expected an array of real numbers.")
    return Volume([path], "npy", list(array.shape), None)


def _bounded(volume: Volume) -> Volume:
    if not 0 < math.prod(volume.stored_shape) <= MAX_VOXELS:
        raise ConfigError(f"{volume} has the shape {volume.stored_shape}; expected 1 to {MAX_VOXELS:,} voxels.")
    return volume
