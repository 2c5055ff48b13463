"""Finds the system's libraries, this Python and its packages: all that a task needs in order to run."""

import importlib.machinery
import importlib.metadata
import importlib.util
import json
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

MODULE_SUFFIXES = tuple(importlib.machinery.all_suffixes())

_OF_A_PREFIX = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "ssl", "targets", "pyvenv.cfg")
_OF_THE_SYSTEM = (
    *("/etc/ld.so.cache", "/etc/alternatives", "/etc/localtime", "/etc/fonts", "/etc/protocols", "/etc/services"),
    *("/nix/store", "/usr/local/cuda"),
    *("/sys/devices/system/cpu", "/sys/devices/system/node"),  # numerical libraries size their threads by these
)
_NAMESPACE_DEPTH = 3
_MOST_ENTRIES = 2000  # a subfolder with more, and without __init__.py, is not taken for a package


def _search_path() -> list[Path]:
    """A worker's sys.path. It starts with -P, and so without the script's folder."""
    entries = sys.path if sys.flags.safe_path else sys.path[1:]
    return [Path(os.path.abspath(entry)) for entry in entries if os.path.exists(entry or ".")]


def _holds_only_packages(path: Path) -> bool:
    return path.is_file() or path.name in ("site-packages", "dist-packages")


def installed() -> list[Path]:
    """The files and folders that hold nothing but software."""
    prefixes = {"/", "/usr", "/usr/local", sys.base_prefix, sys.base_exec_prefix, sys.prefix}
    found = [Path(prefix, name) for prefix in sorted(prefixes) for name in _OF_A_PREFIX]
    found += map(Path, (*_OF_THE_SYSTEM, sys.executable))
    found += filter(_holds_only_packages, _search_path())
    return [path for path in found if path.exists()]


def libraries() -> list[Path]:
    """The shared libraries in the folders of LD_LIBRARY_PATH, or such a folder itself if it is named as for them."""
    found: list[Path] = []
    for folder in map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)):
        if folder.is_absolute():
            found += [folder] if folder.name.startswith("lib") else folder.glob("*.so*")
    return found


def importable() -> list[Path]:
    """The other folders that imports search, as from PYTHONPATH and editable installs. They may hold data too."""
    software = [path.resolve() for path in installed()]
    return [folder for folder in _search_path() if not any(map(folder.resolve().is_relative_to, software))]


@cache
def redirected() -> list[Path]:
    """The modules and packages of editable installs that an import hook finds outside the search path."""
    found: list[Path] = []
    for distribution in importlib.metadata.distributions():
        with suppress(ValueError, ImportError, AttributeError):
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            if origin.get("dir_info", {}).get("editable"):
                names = distribution.read_text("top_level.txt") or distribution.name.replace("-", "_")
                for spec in filter(None, map(importlib.util.find_spec, names.split())):
                    found += map(Path, spec.submodule_search_locations or [spec.origin or ""])
    return [path for path in found if path.is_absolute() and path.exists()]


def modules_in(folder: Path, hidden: Collection[Path], depth: int = 0) -> list[Path]:
    """The modules and packages in a folder, or the folder itself if it holds nothing else."""
    entries = list(islice(_entries(folder), _MOST_ENTRIES + 1 if depth else None))
    if depth and len(entries) > _MOST_ENTRIES:
        return []
    put_here = _installed_names(entries)
    found = []
    for entry in entries:
        if entry in hidden:
            continue
        if (
            entry.name.endswith((*MODULE_SUFFIXES, ".egg-info", "__pycache__"))
            or entry.name in put_here
            or _is_package(entry)
        ):
            found.append(entry)
        elif depth < _NAMESPACE_DEPTH and entry.name.isidentifier() and not entry.is_symlink():
            found += modules_in(entry, hidden, depth + 1)
    return [folder] if found and found == entries else found


def _installed_names(entries: list[Path]) -> set[str]:
    """The names that `pip install --target` has put among the entries, such as a package's libraries."""
    records = (
        importlib.metadata.PathDistribution(entry).read_text("RECORD")
        for entry in entries
        if entry.suffix == ".dist-info"
    )
    return {re.split("[/,]", line)[0] for record in records for line in (record or "").splitlines()}


def _is_package(path: Path) -> bool:
    return os.path.isfile(path / "__init__.py")


def _entries(folder: Path) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from (Path(entry.path) for entry in entries)
