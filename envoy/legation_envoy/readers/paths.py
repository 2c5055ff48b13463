"""Turns paths and patterns into files, in the same order on every machine."""

import glob
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from legation_shared.errors import ConfigError

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def plain_name(name: object) -> str:
    """The name in Unicode's composed form, since macOS spells accented names differently from Linux."""
    return unicodedata.normalize("NFC", str(name))


def is_stray(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini", "_SUCCESS")


def listed(paths: Paths) -> list[str]:
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(given, Sequence) or not given or not all(isinstance(p, str | os.PathLike) for p in given):
        raise ConfigError(f"The path is {paths!r}; expected a path, a pattern such as data/*.csv, or a list of them.")
    return [os.path.expanduser(path) for path in given]


def find_files(paths: Paths, suffixes: tuple[str, ...] | None = None) -> list[Path]:
    """The files that paths, patterns and folders stand for.

    A list keeps its order. A pattern's matches, and a folder's files with these suffixes, come by code point.
    """
    files = []
    for path in listed(paths):
        if os.path.isdir(path):
            found = [entry.path for entry in os.scandir(path) if entry.name.lower().endswith(suffixes or "")]
        else:
            found = glob.glob(path, recursive=True)
        found = [name for name in found if not is_stray(os.path.basename(name)) and not os.path.isdir(name)]
        if not suffixes:
            found = [name for name in found if not name.lower().endswith((".idx", ".index"))]
        if os.path.isfile(path):
            found = [path]
        if not found:
            kinds = f" ending in {' or '.join(suffixes)}" if suffixes and os.path.isdir(path) else ""
            raise ConfigError(
                f"There is no file{kinds} at {path}. Relative paths start at {Path.cwd()}; check the path."
            )
        files += [Path(name).absolute() for name in sorted(found, key=plain_name)]
    return files


def identity_of(path: str | Path) -> tuple[int, int]:
    """A key that is the same for every name of one file."""
    status = os.stat(path)
    return status.st_dev, status.st_ino


def is_dicom(path: str | Path) -> bool:
    """Whether a file starts as DICOM does. Scanners often give their files no extension."""
    with open(path, "rb") as file:
        return file.read(132)[128:] == b"DICM"
