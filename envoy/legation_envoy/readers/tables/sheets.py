"""One file, worksheet or query result as named columns of Arrow arrays."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from legation_envoy.readers.labels import folded
from legation_shared.errors import ConfigError, choices

BLANK = " \t\r\n\u00a0\u202f\u200b\ufeff"
_FEW_ROWS = 16


@dataclass(frozen=True)
class Cells:
    array: Any
    typed: bool = False
    """Whether the file says what type the column has. If not, `array` is text."""
    numbers: Any = None
    """For a column of mixed types, the cells that are stored as numbers, and NaN for the others."""

    @cached_property
    def texts(self) -> Any:
        """Without blanks around them, and "" where there is no value."""
        return pc.utf8_trim(pc.fill_null(pc.cast(self.array, pa.string()), ""), BLANK)

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.array.type))

    def take(self, rows: Any) -> "Cells":
        if len(rows) > _FEW_ROWS:
            array = self.array.take(rows)
        else:  # Arrow would first join all the chunks
            array = pa.chunked_array([c for row in rows for c in self.array.slice(row, 1).chunks], self.array.type)
        return Cells(array, self.typed, None if self.numbers is None else self.numbers[rows])


@dataclass(frozen=True)
class Sheet:
    label: str
    names: list[str]
    """With "" for a column that has none."""
    columns: list[Cells]
    length: int
    places: Any = None
    """For each row, its line in a text file or its row in a worksheet."""
    place_word: str = "line"
    separator: str = ""
    header_is_clear: bool = True
    """Whether the names are known not to be a record."""
    misshapen: list[tuple[int, list[str]]] = field(default_factory=list)
    """The place and the cells of each row that has too few or too many, and is left out of the columns."""

    def find(self, name: str) -> Cells:
        alike = self._folded.get(name_key(name), [])
        found = [at for at in alike if self.names[at] == name] or alike
        if len(found) != 1:
            raise ConfigError(f'{self.label} has {len(found)} columns named "{name}". {choices(name, self.names)}')
        return self.columns[found[0]]

    @cached_property
    def _folded(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            positions.setdefault(name_key(name), []).append(at)
        return positions

    def where(self, row: int) -> str:
        place = "" if self.places is None else f"{self.place_word} {self.places[row]}, "
        return f"{self.label}, {place}data row {row + 1}"

    def row(self, at: int) -> list[str]:
        return self.rows(at, at + 1)[0]

    def rows(self, start: int, stop: int) -> list[list[str]]:
        columns = (Cells(cells.array[start:stop]).texts.to_pylist() for cells in self.columns)
        return list(map(list, zip(*columns, strict=True)))

    def without(self, rows: Any) -> "Sheet":
        if not len(rows):
            return self
        kept = np.delete(np.arange(self.length), rows)
        places = None if self.places is None else self.places[kept]
        return replace(self, columns=[cells.take(kept) for cells in self.columns], length=len(kept), places=places)

    def without_padding(self) -> "Sheet":
        """Drops empty rows, and headers that are repeated where pages or files were joined."""
        empty = self._rows_like([""] * len(self.names))
        return self.without(np.union1d(empty, self._rows_like(self.names)) if len(self.names) > 1 else empty)

    def _rows_like(self, wanted: Sequence[str]) -> Any:
        rows = None
        for cells, text in zip(self.columns, wanted, strict=True):
            if rows is not None and not len(rows):
                break
            same = true_at(pc.equal((cells if rows is None else cells.take(rows)).texts, text))
            rows = same if rows is None else rows[same]
        return rows


def name_key(name: str) -> str:
    """The key by which names match: in any letter case, and with a line break or an underscore for a space."""
    return re.sub(r"[\s_]+", " ", folded(name))


def as_numpy(array: Any) -> Any:
    return array.to_numpy(zero_copy_only=False)


def true_at(mask: Any) -> Any:
    return np.flatnonzero(as_numpy(mask))


def matching(texts: Any, pattern: str) -> Any:
    """Which texts match as a whole, in any letter case."""
    return as_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True))


def distinct(texts: Any) -> tuple[list[str], Any]:
    """The different texts, and for each cell which of them it holds."""
    found = pc.unique(texts)
    return found.to_pylist(), as_numpy(pc.index_in(texts, value_set=found))


def mixed_cells(values: Sequence[Any]) -> Cells:
    """The cells of a column whose values each have a type of their own."""
    numbers = np.array([value if type(value) in (int, float) else np.nan for value in values], float)
    return Cells(pa.chunked_array([list(map(text_of, values))], pa.string()), numbers=numbers)


def text_of(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)
