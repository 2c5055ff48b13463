"""Tables: CSV, TSV and Parquet."""

import hashlib
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

import numpy as np

from legation_envoy.readers.base import Fields, Reader, as_list
from legation_envoy.readers.delimited import DelimitedSheet
from legation_envoy.readers.labels import Classes, folded
from legation_envoy.readers.parquet import ParquetSheet
from legation_envoy.readers.paths import find_files
from legation_envoy.readers.sheets import Sheet
from legation_shared.data.descriptor import ArrayDataset
from legation_shared.data.samples import Rows, adopt, leaves
from legation_shared.data.vocabularies import Vocabulary
from legation_shared.encoding import encode
from legation_shared.errors import ConfigError, choices
from legation_shared.order.indices import Indices

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".csv.gz", ".tsv.gz")


def open_sheet(
    path: Path, encoding: str, decimal: str, expected: Collection[str] = (), quotes: bool | None = None
) -> Sheet:
    if path.suffix.lower() in (".parquet", ".pq"):
        return ParquetSheet(path, decimal)
    return DelimitedSheet(path, encoding, decimal, expected, quotes)


class Table(Reader):
    """Rows under a header. With `target`, samples are `(vector, target)`; without, dicts of cells.

    Columns are found by name, in any order and letter case. The files are read into memory.

    Args:
        columns: Those that make up a sample, in order. By default all but the target. `sample` means the same.
        target: A column of numbers, or of class names, which become labels.
        classes: The class names in label order.
        text: Without `target`, columns to keep as text though some of their cells are numbers.
        floats: Columns to read as floats though their cells are whole numbers or, in Parquet, text.
        quotes: Whether quotes enclose cells (true) or are part of the text (false). Needed only where that is unclear.
        missing: The number for empty cells. Without it, an empty cell is an error.
        dtype: Of the vector, and of a target with fractions.
    """

    def __init__(
        self,
        path: Any,
        columns: Fields = None,
        target: str | None = None,
        *,
        sample: Fields = None,
        classes: list[str] | None = None,
        text: Fields = None,
        floats: Fields = None,
        missing: float | None = None,
        decimal: Literal[".", ","] = ".",
        encoding: str = "utf-8",
        quotes: bool | None = None,
        dtype: Literal["float32", "float64"] = "float32",
        shard_id: int = 0,
        num_shards: int = 1,
        description: str = "",
    ) -> None:
        super().__init__(path, None, None, shard_id, num_shards, description)
        if (columns and sample) or decimal not in (".", ",") or dtype not in ("float32", "float64"):
            raise ConfigError('Expected columns or sample but not both, decimal "." or ",", and a float dtype.')
        files = {name: find_files(paths, TABLE_SUFFIXES) for name, paths in self._paths.items()}
        if not isinstance(missing, int | float | None):
            raise ConfigError(f"missing is {missing!r}; expected a number.")
        self._missing, self._floats, written = missing, set(map(folded, as_list(floats))), as_list(columns or sample)
        expected = [*written, *as_list(target)]
        self._written = written
        self._sheets = [
            open_sheet(file, encoding, decimal, expected, quotes) for found in files.values() for file in found
        ]
        self.columns = written or self._all_columns(target)
        for name in (*as_list(text), *as_list(floats)):
            if folded(name) not in map(folded, [*self.columns, *expected]):
                raise ConfigError(f'text or floats names "{name}", which is not read. {choices(name, self.columns)}')
        self.classes: list[str] | None = None
        if target is None:
            whole: Any = {name: self._cells(name, folded(name) in map(folded, as_list(text))) for name in self.columns}
        elif folded(target) in map(folded, self.columns) or not self.columns:
            raise ConfigError(f'The columns are {self.columns}; expected at least one, and not the target "{target}".')
        else:
            targets = self._targets(target, classes, dtype)
            whole = np.stack([self._numbers(name, dtype, missing) for name in self.columns], axis=1), targets
        compared = self.columns if target is None else list(map(folded, self.columns))
        self.vocabularies["columns"] = Vocabulary(compared, bool(written), self.columns)
        if target is not None:
            self.vocabularies["target"] = Vocabulary([folded(target)], True, [target])
        # These dtypes follow from the cells, so another site's may differ.
        inferred = whole if target is None else {target: whole[1]}
        for key, kind, given in (("floats", "f", floats), ("text", "U", text)):
            names = [name for name, column in inferred.items() if _numpy_kind(column) == kind]
            self.vocabularies[key] = Vocabulary(
                list(map(folded, names)), bool(names) and as_list(given) == names, names
            )
        self._rows, start = {}, 0
        for name, found in files.items():
            length = sum(self._sheets.pop(0).length for _ in found)
            self._rows[name], start = _Rows(whole, slice(start, start + length)), start + length

    def _open(self, dataset_type: str) -> "_Rows":
        return self._rows[dataset_type]

    def _given_names(self) -> set[str]:
        return set(self._written)

    def _all_columns(self, target: str | None) -> list[str]:
        first = self._sheets[0]
        for sheet in self._sheets:
            if "" in sheet.names or set(map(folded, sheet.names)) != set(map(folded, first.names)):
                raise ConfigError(
                    f"{sheet.path} has the columns {sheet.names}; expected a name for each, and the same names in "
                    "every file. List those to use in columns."
                )
        return [name for name in first.names if target is None or folded(name) != folded(target)]

    def _numbers(self, name: str, dtype: str, missing: float | None) -> Any:
        parts = []
        for sheet in self._sheets:
            kind = sheet.kind(name)
            if kind in ("value", "unknown") or (kind == "text" and folded(name) not in self._floats):
                remedy = "list it in floats" if kind == "text" else "convert it"
                raise _wrong_type(sheet, name, f"expected numbers. Leave it out of columns, or {remedy}")
            with np.errstate(over="ignore"):
                values = sheet.floats(name).astype(dtype)
            if (bad := ~np.isfinite(values)).any() and missing is not None:
                values[empty := sheet.empty(name)] = missing
                bad &= ~empty
            if bad.any():
                raise _bad_cell(sheet, name, int(bad.argmax()))
            parts.append(values)
        return np.concatenate(parts)

    def _whole_or_fractions(self, name: str, dtype: str, missing: float | None) -> Any:
        values = self._numbers(name, "float64", missing)
        for sheet in self._sheets:
            if sheet.type_name(name) == "UBIGINT" and folded(name) not in self._floats and (values >= 2.0**63).any():
                raise _wrong_type(sheet, name, "its values do not fit int64. List it in text or floats")
        if folded(name) in self._floats or not ((values == np.rint(values)) & (abs(values) < 2.0**63)).all():
            return self._numbers(name, dtype, missing)
        if (large := abs(values) >= 2**53).any():
            exact = np.concatenate([sheet.exact_integers(name) for sheet in self._sheets])
            return np.where(large, exact, values.astype(np.int64))
        return values.astype(np.int64)

    def _is_text(self, name: str) -> bool:
        """Whether a file gives it that type, or else no cell is a number and some cell holds text."""
        kinds = {sheet.kind(name) for sheet in self._sheets}
        if "text" in kinds and folded(name) not in self._floats:
            return True
        if kinds - {"untyped"}:
            return False
        if any(np.isfinite(sheet.floats(name)).any() for sheet in self._sheets):
            return False
        texts = {text for sheet in self._sheets for text in sheet.texts(name) if text}
        return bool(texts) and not all(text.lstrip("-+").replace(",", "").replace(".", "").isdigit() for text in texts)

    def _cells(self, name: str, as_text: bool) -> Any:
        if as_text or self._is_text(name):
            return np.array([text for sheet in self._sheets for text in sheet.texts(name)], object)
        for sheet in self._sheets:
            if sheet.kind(name) == "unknown":
                raise _wrong_type(sheet, name, "that is not read. Leave it out of columns, or list it in text")
        if all(sheet.kind(name) == "value" for sheet in self._sheets):
            if other := [sheet for sheet in self._sheets if sheet.type_name(name) != self._sheets[0].type_name(name)]:
                raise _wrong_type(other[0], name, f"in {self._sheets[0].path} it is another. Make them agree")
            return np.concatenate([sheet.values(name) for sheet in self._sheets])
        return self._whole_or_fractions(name, "float64", self._missing)

    def _targets(self, name: str, classes: list[str] | None, dtype: str) -> Any:
        if classes is None and not self._is_text(name):
            self.vocabularies["classes"] = Classes([], None).vocabulary
            return self._whole_or_fractions(name, dtype, None)
        texts = [[text.strip() for text in sheet.texts(name)] for sheet in self._sheets]
        for sheet, cells in zip(self._sheets, texts, strict=True):
            if classes is None and not all(map(str.isdigit, cells)) and np.isfinite(sheet.floats(name)).all():
                raise _wrong_type(sheet, name, "its cells look like numbers. List it in floats, or give its classes")
            if "" in cells:
                raise _bad_cell(sheet, name, cells.index(""))
        found = Classes(distinct := {text for cells in texts for text in cells}, classes)
        self.vocabularies["classes"], self.classes = found.vocabulary, found.names
        numbers = {text: found.number(text) for text in distinct}
        return np.array([numbers[text] for cells in texts for text in cells], np.int64)


def _wrong_type(sheet: Sheet, name: str, problem: str) -> ConfigError:
    return ConfigError(f'{sheet.path}: "{name}" has the type {sheet.type_name(name):.100}; {problem}.')


def _bad_cell(sheet: Sheet, name: str, row: int) -> ConfigError:
    cell = sheet.texts(name)[row]
    if not cell:
        problem = "is empty. Fill it in or remove the row; outside the target, missing can give a number for it."
    elif "," in cell or cell.count(".") > 1:
        problem = (
            f'is {cell!r:.60}; expected a number. For decimal commas set decimal: ","; remove thousands separators.'
        )
    else:
        problem = (
            f"is {cell!r:.60}; expected a finite number. Recode it, leave it out of columns, or for NA set missing."
        )
    return ConfigError(f'{sheet.path}, data row {row + 1}: "{name}" {problem}')


def _numpy_kind(column: Any) -> str:
    """The kind of its dtype, with "U" for a column of text."""
    return "U" if column.dtype == object and isinstance(next(iter(column), ""), str) else str(column.dtype.kind)


def _varies_in_length(column: Any) -> bool:
    holds_arrays = column.dtype == object and isinstance(next(iter(column), None), np.ndarray)
    return holds_arrays and len(set(map(len, column))) > 1


class _Rows:
    content_checksum = None

    def __init__(self, whole: Any, part: slice) -> None:
        self.names = list(whole) if isinstance(whole, dict) else None
        self.free = [name for name in self.names or () if _varies_in_length(whole[name])]
        columns = [column[part] for _, column in leaves(whole)]
        self._data = (
            ArrayDataset(dict(zip(whole, columns, strict=True))) if isinstance(whole, dict) else ArrayDataset(*columns)
        )
        digest = hashlib.sha256()
        for buffer in encode([column.tolist() if column.dtype == object else column for column in columns]):
            digest.update(buffer)
        self.length, self.version = len(self._data), digest.hexdigest()

    def read(self, indices: Indices) -> Rows:
        return adopt(self._data.get_batch(indices), len(indices), copy=False)
