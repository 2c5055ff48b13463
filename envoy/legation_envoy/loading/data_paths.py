"""Finds where a descriptor's data lies, so that the sandbox can hide it."""

import glob
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from legation_envoy.readers.tables.sources import SQLITE_PREFIX
from legation_envoy.sandbox import software

_READERS_PATHS = ("path", "masks", "index_path", "labels")
_NEVER_DATA = ("/proc/", "/sys/", "/etc/", "/dev/null", "/dev/urandom")
_MOST_FILES = 100  # in one folder; with more, the folder counts as data


class Trace:
    """The files that Python opens, and the folders that it lists. Those that a native library opens are not seen."""

    current: "Trace | None" = None

    def __init__(self, template: str) -> None:
        self._package = re.split("[.:]", template)[0]
        self.opened: set[str] = set()
        self.listed: set[str] = set()

    @contextmanager
    def running(self) -> Iterator[None]:
        _listen()
        Trace.current = self
        try:
            yield
        finally:
            Trace.current = None

    def add(self, event: str, given: object) -> None:
        if not isinstance(given, str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(given))
        if event in ("os.listdir", "os.scandir"):
            if path not in map(os.path.abspath, sys.path) and not self._is_for_an_import(path):
                self.listed.add(path)
        elif not path.endswith(software.MODULE_SUFFIXES) and not self._is_for_an_import(path):
            self.opened.add(path)

    def _is_for_an_import(self, path: str) -> bool:
        """Whether Python is looking for a module, or another package than the descriptor's reads its own files."""
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_name != "<module>":
            if frame.f_code.co_filename.startswith("<frozen importlib"):
                return True
            frame = frame.f_back
        importing = frame.f_globals.get("__name__", "").partition(".")[0] if frame else ""
        return importing != self._package and f"{path}/".startswith(_folders_of(importing))

    def counts(self) -> Callable[[str], bool]:
        """Tells the paths that may be data: none among the software, but for the descriptor's own package."""
        own, others = _folders_of(self._package), (*_NEVER_DATA, *(f"{path}/" for path in software.installed()))
        return lambda path: path.startswith(own) or not f"{path}/".startswith(others)


def _folders_of(package: str) -> tuple[str, ...]:
    return tuple(f"{folder}/" for folder in getattr(sys.modules.get(package), "__path__", ()))


@cache
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if Trace.current and event in ("open", "os.listdir", "os.scandir", "sqlite3.connect"):
            Trace.current.add(event, arguments[0])

    sys.addaudithook(hook)


def named_paths(folder: str, template: str, params: dict[str, Any]) -> list[str]:
    """The real paths that the params name."""
    if template.startswith("legation.readers"):
        given = [params.get(key) for key in _READERS_PATHS]
        if isinstance(given[-1], Mapping):
            given[-1] = given[-1].get("path")
        texts = [text.removeprefix(SQLITE_PREFIX) for text in _texts(given)]
    else:
        texts = [text for text in _texts(params) if any(map(str.isalnum, text))]  # "." may be a decimal point
    return _fewest({path for text in texts for path in _named(folder, text)})


def used_paths(folder: str, trace: Trace) -> list[str]:
    """The real paths that the descriptor has used, and those that look like more of the same."""
    found, counts = set(), trace.counts()
    for listed in trace.listed:
        if counts(listed) and not Path(folder).is_relative_to(listed):
            found |= {listed, *_links_in(listed)}
    opened = [path for path in trace.opened if os.path.dirname(path) not in found and counts(path)]
    return _fewest(found | _with_their_like(filter(os.path.isfile, opened)))


def _fewest(paths: set[str]) -> list[str]:
    real = _gathered(set(map(os.path.realpath, _gathered(paths))))
    return sorted(path for path in real if real.isdisjoint(map(str, Path(path).parents)))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _named(folder: str, text: str) -> list[str]:
    path = os.path.expanduser(text)
    matches = [path] if os.path.exists(os.path.join(folder, path)) else glob.glob(path, root_dir=folder, recursive=True)
    return [os.path.join(folder, match) for match in matches]


def _links_in(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [os.path.realpath(entry) for entry in entries if entry.is_symlink()]
    return []


def _with_their_like(files: Iterable[str]) -> set[str]:
    """Only a few samples have been read. From 1/a.png and 2/b.png, this takes all folders that match */*.png."""
    kinds = defaultdict(list)
    for file in map(Path, files):
        kinds[file.suffix, len(file.parts), file.parts[:2]].append(file)
    found: set[str] = set()
    for (suffix, _, _), alike in kinds.items():
        found.update(map(str, alike))
        if len(alike) > 1:
            common = Path(os.path.commonpath(alike))
            columns = zip(*(file.relative_to(common).parts for file in alike), strict=True)
            pattern = "/".join(glob.escape(names[0]) if len(set(names)) == 1 else "*" for names in columns)
            matches = [Path(match) for match in glob.glob(pattern, root_dir=common) if match.endswith(suffix)]
            found.update(str(common / match.parts[0]) for match in matches)
    return found


def _gathered(paths: set[str]) -> set[str]:
    """With a folder in place of its many entries. Links stay, as they lead elsewhere."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[os.path.dirname(path)].append(path)
    gathered: set[str] = set()
    for folder, entries in by_folder.items():
        gathered.update([folder, *filter(os.path.islink, entries)] if len(entries) > _MOST_FILES else entries)
    return gathered
