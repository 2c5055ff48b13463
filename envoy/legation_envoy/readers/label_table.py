"""The labels of images or volumes, from a table with a row for each file."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from legation_envoy.readers.base import as_list, by_dataset
from legation_envoy.readers.folders import stem_of
from legation_envoy.readers.grouping import plain_key, refuse_shared_ids
from legation_envoy.readers.labels import folded
from legation_envoy.readers.tables import rows
from legation_envoy.readers.tables.agreement import target_vocabularies
from legation_envoy.readers.tables.contents import Contents
from legation_envoy.readers.tables.settings import Settings
from legation_envoy.readers.tables.sheets import name_key
from legation_envoy.readers.tables.sources import Source, find_sources
from legation_envoy.readers.tables.summary import summarise
from legation_shared.data.vocabularies import Vocabulary, line_for
from legation_shared.errors import ConfigError, choices

_TABLE_KEYS = ("decimal", "thousands", "encoding", "separator", "skip")
_KEYS = ("path", "file", "target", "classes", "columns", "missing", "sheet", *_TABLE_KEYS)
_FILE = "\0file"
_NAMED = 10  # files, in a message

Parts = tuple[str, ...]


class LabelTable:
    """Finds the row of each file. `roots` and `names` give each dataset's folder, and the files' names within it."""

    def __init__(self, given: Any, classes: Any, roots: dict[str, Path], names: dict[str, list[str]]) -> None:
        given = _checked(given)
        paths = by_dataset(given["path"])
        if len(paths) > 1 and paths.keys() != roots.keys():
            raise ConfigError(f"labels.path is for {list(paths)}, but path for {list(roots)}. Give both alike.")
        self._sources = find_sources(dict(paths), given.get("sheet"), None, None)
        self._options = {key: given[key] for key in _TABLE_KEYS if key in given}
        file, target = self._file_and_target(given)
        is_list = isinstance(target, list | tuple)
        columns: dict[str, Any] = {name: {} for name in as_list(target) if is_list} | dict(given.get("columns") or {})
        columns[_FILE] = {"from": file, "type": "text"}
        self._settings = Settings.of(
            columns, None if is_list else target, given.get("classes", classes), **self._options
        )
        self._contents = contents = Contents(self._sources, replace(self._settings, missing=np.nan))
        self._columns = {values.column.name: values for values in contents.columns}
        self._rows = _match(self._columns.pop(_FILE).data, contents.parts, roots, names, given["path"])
        self.classes = contents.classes.names if contents.classes else None
        if contents.target:
            labels = rows.labels(contents, self._settings)
            self.vocabularies = target_vocabularies(contents.target, contents.classes, self._settings, labels)
            del self.vocabularies["target"]  # a site with class folders has no name for it
        else:
            labels = self._vectors(as_list(target), given.get("missing"))
        self.labels = {dataset: labels[own] for dataset, own in self._rows.items()}
        refuse_shared_ids({dataset: self.ids(dataset) for dataset in names})

    def _first_source(self) -> Source:
        return next(iter(self._sources.values()))[0]

    def _header(self, *known: str) -> list[str]:
        layout = replace(Settings.of(known, **self._options).layout, is_vouched=True)
        return [name for name in self._first_source().read(layout).names if name]

    def _file_and_target(self, given: Mapping[str, Any]) -> tuple[str, Any]:
        if "file" in given and "target" in given:
            return given["file"], given["target"]
        if len(names := self._header()) != 2 or "file" in given or "target" in given:
            raise ConfigError(
                f"{self._first_source().place} has the columns {names}. Say which names the files and which holds the "
                "labels, as in labels: {path: labels.csv, file: image, target: diagnosis}."
            )
        return names[0], names[1]

    def _vectors(self, targets: list[str], missing: Any) -> Any:
        """Several targets make a vector, in the order given."""
        chosen = [self._columns[name] for name in targets]
        for values in chosen:
            if missing is None and any(values.gaps[own].any() for own in self._rows.values()):
                raise ConfigError(
                    f'The label "{values.column.name}" has gaps. Set labels.missing to a number for them.'
                )
        names = rows.feature_names(chosen)
        self.vocabularies = {"classes": Vocabulary(list(map(folded, names)), True, line_for("target", targets))}
        return rows.vectors(chosen, replace(self._settings, missing=None if missing is None else float(missing)))

    def ids(self, dataset: str) -> dict[str, Any]:
        own = self._rows[dataset]
        return {name: values.data[own] for name, values in self._columns.items() if values.column.type == "id"}

    def column(self, dataset: str, name: str) -> Any:
        """A column as text, for each file. None if the table has no such column."""
        found = [values for own, values in self._columns.items() if folded(own) == folded(name)]
        if not found and name_key(name) in map(name_key, self._header(name)):
            found = Contents(self._sources, Settings.of({name: "id"}, **self._options)).columns
        return rows.texts_of(found[0])[self._rows[dataset]] if found else None

    def summary(self) -> list[str]:
        columns = [*self._columns.values(), *filter(None, [self._contents.target])]
        unused = len(columns[0].data) - len(set().union(*map(set, self._rows.values())))
        return [*summarise(columns), f"labels:       {unused:,} row(s) name no file that is served"]


def _checked(given: Any) -> Mapping[str, Any]:
    given = {"path": given} if isinstance(given, str | os.PathLike) else given
    if not isinstance(given, Mapping) or "path" not in given:
        raise ConfigError(f"labels is {given!r}; expected keys as in {{path: labels.csv, file: image, target: label}}.")
    for key in given:
        if key not in _KEYS:
            raise ConfigError(f'labels has the unknown key "{key}". {choices(key, _KEYS)}')
    return given


def _parts(name: str) -> Parts:
    return tuple(plain_key(part) for part in stem_of(name).replace("\\", "/").split("/") if part not in ("", "."))


class _Index:
    """Finds the rows whose file is the end of a path, or else ends in its relative part."""

    def __init__(self, cells: Any, part: slice) -> None:
        self._whole: dict[Parts, list[int]] = defaultdict(list)
        self._ends: dict[Parts, list[int]] = defaultdict(list)
        for row, parts in enumerate(map(_parts, cells[part]), part.start):
            self._whole[parts].append(row)
            for start in range(1, len(parts)):
                self._ends[parts[start:]].append(row)

    def rows_of(self, root: Parts, relative: Parts) -> list[int]:
        path = root + relative
        ends = (path[start:] for start in range(len(path)))
        return next((self._whole[end] for end in ends if end in self._whole), self._ends.get(relative, []))


def _match(
    cells: Any, parts: dict[str, slice], roots: dict[str, Path], names: dict[str, list[str]], table: Any
) -> dict[str, Any]:
    """For each dataset, the row of each file."""
    indexes = {dataset: _Index(cells, part) for dataset, part in parts.items()}
    matched: dict[str, list[int]] = {dataset: [] for dataset in names}
    owners: dict[int, Path] = {}
    problems = defaultdict(list)
    for dataset, root in roots.items():
        index = indexes.get(dataset) or next(iter(indexes.values()))
        root_parts = _parts(str(root))
        for name in names[dataset]:
            found = index.rows_of(root_parts, _parts(name))
            if len(found) != 1:
                problems["several rows" if found else "no row"].append(name)
            elif (other := owners.setdefault(found[0], root / name)) != root / name:
                raise ConfigError(f"One row of {table} could mean {other} or {root / name}. Write their folders in it.")
            matched[dataset] += found[:1]
    if problems:
        lines = [
            f"{table} has {what} for {len(files):,} file(s): {files[:_NAMED]}." for what, files in problems.items()
        ]
        raise ConfigError(f"{' '.join(lines)} Give each file one row, or move it away.")
    return {dataset: np.array(own, np.int64) for dataset, own in matched.items()}
