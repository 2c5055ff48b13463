"""The reader of JSON Lines and plain text."""

import hashlib
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from legation_envoy.readers.base import Fields, Reader, Records, as_list, names_from_files
from legation_envoy.readers.cache import content_version
from legation_envoy.readers.decoding import codec_named, open_text
from legation_envoy.readers.grouping import keys_from_names
from legation_envoy.readers.paths import find_files
from legation_envoy.readers.text import objects
from legation_envoy.readers.text.lines import Lines
from legation_shared.data.samples import Rows
from legation_shared.data.stamps import Stamp
from legation_shared.data.vocabularies import Vocabulary, line_for
from legation_shared.errors import ConfigError, choices
from legation_shared.order.indices import Indices

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json", ".jsonl.gz", ".ndjson.gz", ".json.gz")
TEXT_SUFFIXES = (*JSON_SUFFIXES, ".txt", ".txt.gz")


class Text(Reader):
    """JSON Lines, whose samples are dicts, or plain text, whose samples are its lines. Blank lines are skipped.

    The files are indexed once, and stay on disk. They may be gzipped.

    Args:
        sample, target: In JSON Lines, a field's name or a list of names. With them, samples are pairs.
        per: "file" makes each plain file one sample.
        encoding: Any Python codec.
    """

    def __init__(
        self,
        path: Any,
        sample: Fields = None,
        target: Fields = None,
        *,
        per: Literal["line", "file"] = "line",
        encoding: str = "utf-8",
        shard_id: int = 0,
        num_shards: int = 1,
        description: str = "",
    ) -> None:
        super().__init__(path, sample, target, shard_id, num_shards, description)
        codec_named(encoding)
        self._files = {name: find_files(paths, TEXT_SUFFIXES) for name, paths in self._paths.items()}
        self._refuse_shared_files(self._files)
        kinds = {file.name.lower().endswith(JSON_SUFFIXES): file for own in self._files.values() for file in own}
        if len(kinds) > 1:
            raise ConfigError(
                f"{kinds[True]} is JSON Lines, but {kinds[False]} plain text. Give a pattern for one kind."
            )
        is_json = True in kinds
        if per not in ("line", "file") or (is_json and per == "file"):
            raise ConfigError(f'per is {per!r}; expected "line" or, for plain text, "file".')
        self._encoding, self._per = encoding, per
        self.reads_files = per == "file"
        self._types: dict[str, str] | None = None
        if per == "line":
            inspector = objects.Census if is_json else None
            self._lines = {
                name: [Lines(file, encoding, inspector) for file in own] for name, own in self._files.items()
            }
        if is_json:
            self._kinds = objects.merged([f.findings for own in self._lines.values() for f in own if f.length])
            self._types = self._field_types(as_list(sample) + as_list(target) if sample else list(self._kinds))

    def _field_types(self, used: list[str]) -> dict[str, str]:
        for key in used:
            if key not in self._kinds:
                raise ConfigError(f'sample or target names "{key}", which is no field. {choices(key, self._kinds)}')
        types = {key: objects.column_type(key, self._kinds[key]) for key in used}
        names_from_files.update(key for key in types if types[key] == "nested")  # for the keys within them
        fields = sorted(types)
        self.vocabularies["fields"] = Vocabulary(fields, bool(self._sample), line_for("fields", fields))
        return types

    def _open(self, dataset_type: str) -> Records:
        if self._per == "file":
            return _Documents(self._files[dataset_type], self._encoding)
        return _AllLines(self._lines[dataset_type], self._types)

    def _keys(self, dataset_type: str, records: Records, by: str) -> Any:
        if self._types is not None and by in self._kinds:
            field = _AllLines(self._lines[dataset_type], {by: "digits"})
            blocks = np.array_split(np.arange(field.length), field.length // 10_000 + 1)
            return np.array([key or "" for block in blocks for key in field.read(block)[by]], object)
        files = self._files[dataset_type]
        common = os.path.commonpath([file.parent for file in files])
        keys = keys_from_names([str(file.relative_to(common)) for file in files], by)
        return keys if self._per == "file" else keys.repeat([lines.length for lines in self._lines[dataset_type]])


class _AllLines(Records):
    def __init__(self, files: list[Lines], types: dict[str, str] | None) -> None:
        self._files, self._types = files, types
        self._starts = np.cumsum([0, *(lines.length for lines in files)])
        self.length = int(self._starts[-1])
        self.version = hashlib.sha256(ascii([lines.checksum for lines in files]).encode()).hexdigest()
        if types is not None:
            self.names = list(types)
            self.free = [key for key in types if types[key] == "nested"]

    def read(self, indices: Indices) -> Rows:
        lines = self._read_lines(indices)
        if self._types is None:
            return [line.rstrip(b"\r\n").decode() for line in lines]
        return objects.columns_of(lines, self._types)

    def _read_lines(self, indices: Indices) -> list[bytes]:
        if len(self._files) == 1:
            return self._files[0].read(indices)
        owners = self._starts.searchsorted(indices, "right") - 1
        lines = np.empty(len(indices), object)
        for owner in np.unique(owners):
            where = np.flatnonzero(owners == owner)
            lines[where] = np.fromiter(self._files[owner].read(indices[where] - self._starts[owner]), object)
        return list(lines)


class _Documents(Records):
    def __init__(self, files: list[Path], encoding: str) -> None:
        self._paths, self._encoding, self._stamps = files, encoding, list(map(Stamp, files))
        self.length, self.version = len(files), content_version(files)

    def read(self, indices: Indices) -> Rows:
        return list(map(self._document, indices.tolist()))

    def _document(self, index: int) -> str:
        self._stamps[index].check()
        with open_text(self._paths[index], self._encoding) as file:
            return file.read().replace("\r\n", "\n")
