"""CSV and TSV files: finds the separator and the header, and refuses what could be read in two ways."""

import csv
import gzip
import itertools
import re
import statistics
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from legation_envoy.readers.labels import folded
from legation_envoy.readers.sheets import BLANK, Sheet
from legation_shared.errors import ConfigError

_TITLE_ROWS = 50
_NO_VALUE = ("na", "n/a", "nan", "null", "none", "unknown", "missing")


class DelimitedSheet(Sheet):
    _advice = (
        "Save it as UTF-8 CSV, with uniform line ends and no row longer than the header, or set encoding to "
        '"utf-16" or "latin-1". If its quotes are part of the text, set quotes: false.'
    )

    def __init__(self, path: Path, encoding: str, decimal: str, expected: Collection[str], quotes: bool | None) -> None:
        """Names that are `expected` confirm which row is the header."""
        if encoding not in ("utf-8", "utf-16", "latin-1"):
            raise ConfigError(
                f'encoding is {encoding!r}; expected "utf-8", "utf-16" or, as for Windows-1252, "latin-1".'
            )
        self._encoding, self._expected, self._quotes = encoding, set(map(folded, expected)), quotes
        super().__init__(path, decimal)

    def _load(self, pattern: str) -> list[str]:
        quote = "" if self._quotes is False else '"'
        options = f"header = false, all_varchar = true, null_padding = true, comment = '', quote = '{quote}', "
        options += f"escape = '{quote}', encoding = ?"
        separator = self._separator(pattern, options)
        options += ", parallel = false, hive_partitioning = false"
        if separator != ",":
            options += f", delim = '{separator}'"
        query = f"CREATE TABLE t AS SELECT nullif(trim(COLUMNS(*), {BLANK}), '') FROM read_csv(?, {options})"
        self._database.execute(query, [pattern, self._encoding])
        columns = [f'"{name}"' for name, *_ in self._database.execute("DESCRIBE t").fetchall()]
        self._database.execute(f"DELETE FROM t WHERE coalesce({', '.join(columns)}) IS NULL")
        used = self._database.execute("SELECT count(COLUMNS(*)) FROM t").fetchone()
        self._cells = [column for column, count in zip(columns, used, strict=True) if count]
        return self._take_header()

    def _take_header(self) -> list[str]:
        """Finds the header, and removes it and any title above it from the table."""
        top = self._database.execute(
            f"SELECT {', '.join([*self._cells, 'rowid'])} FROM t LIMIT {_TITLE_ROWS}"
        ).fetchall()
        width = len(self._cells)
        # A title fills fewer cells than most rows. A header fills all, but for the first where pandas wrote its index.
        filled = [sum(map(bool, row[:width])) for row in top]
        usual = statistics.median_high(filled or [0])
        header = next(
            (row for row, count in zip(top, filled, strict=True) if count >= usual - (row[0] is None and count > 1)),
            None,
        )
        if header is None or not all(header[1:width]) or all(_is_number(name) for name in header[:width] if name):
            raise ConfigError(
                f"{self.path} has no header that names each of its {width} column(s). Add one, or look for a row "
                "with more cells than the header."
            )
        if width == 1 and set(header[0]) & set(",;\t"):
            raise ConfigError(
                f"Cannot read {self.path}: its rows do not split alike. Look for a quote that is never closed."
            )
        if header is not top[0] and not self._expected & {folded(name) for name in header[:width]}:
            below = next((row for row in top if row[-1] > header[-1]), header)
            if not any(
                a and b and _is_number(b) and not _is_number(a) for a, b in zip(header[:width], below, strict=False)
            ):
                raise ConfigError(
                    f"{self.path} starts with a row that has fewer cells than the next, and it is unclear which is the "
                    "header. Remove any title, name every column, or list the names in columns."
                )
        self._check_header(header[:width], [row[:width] for row in top if row[-1] > header[-1]])
        self._database.execute("DELETE FROM t WHERE rowid <= ?", [header[-1]])
        return [name or "" for name in header[:width]]

    def _check_header(self, header: Sequence[str], rows: list[Sequence[str]]) -> None:
        """Refuses a first row that looks like a record, unless the config names one of its cells."""
        rows = [row for row in rows if row != header]
        columns = [[row[at] for row in rows if row[at]] for at in range(len(header))]
        numbering = {str(number) for number in range(len(header))} if "0" in header[:2] and "1" in header[:3] else ()
        signs = [
            _sign(name, cells) for name, cells in zip(header, columns, strict=True) if name and name not in numbering
        ]
        self.header_is_clear = signs.count("name") > 1 and not {"record", "perhaps a record"} & set(signs)
        is_record = "record" in signs or ("perhaps a record" in signs and "name" not in signs)
        if is_record and not self._expected & set(map(folded, header)):
            raise ConfigError(
                f"{self.path} seems to have no header: its first row looks like the rows below. Add a header or, if "
                "that row is one, list its names in columns."
            )

    def _separator(self, pattern: str, options: str) -> str:
        """Also reads the file through once: DuckDB checks no gzip checksum, and drops all after an open quote."""
        sniffed = self._database.execute(f"SELECT Delimiter FROM sniff_csv(?, {options})", [pattern, self._encoding])
        separator = str(sniffed.fetchall()[0][0])
        opener = gzip.open if self.path.suffix == ".gz" else open
        with opener(self.path, "rt", encoding=self._encoding, newline="") as file:
            first = file.readline()
            if separator == self._decimal:
                separator = next((other for other in ";\t" if other in first), separator)
            self._check_quotes(itertools.chain([first], file), separator)
        return separator

    def _check_quotes(self, lines: Iterable[str], separator: str) -> None:
        quoting: Any = csv.QUOTE_NONE if self._quotes is False else csv.QUOTE_MINIMAL
        rows = csv.reader(itertools.chain(lines, ["end"]), delimiter=separator, quoting=quoting)
        done, row, before = 0, None, list[str]()
        with suppress(csv.Error):
            for row in rows:
                spans_lines = rows.line_num > done + 1
                if spans_lines and row[-1].endswith("\nend"):
                    break
                holds_tab = separator == "\t" and "\t" in "".join(row)
                if self._quotes is None and (holds_tab or (spans_lines and _could_be_rows(row, before, separator))):
                    raise ConfigError(
                        f"{self.path}: lines {done + 1} to {rows.line_num} could be several rows or cells, or hold "
                        'a line break or tab between quotes ("). Set quotes: false if quotes are part of the text, or '
                        "quotes: true if they enclose cells."
                    )
                if not spans_lines and len(row) >= len(before):
                    before = row
                done = rows.line_num
        if row != ["end"]:
            raise ConfigError(
                f'{self.path}: a quote (") after line {done} is never closed. Close it, remove it, or set '
                "quotes: false."
            )


def _could_be_rows(row: list[str], before: list[str], separator: str) -> bool:
    """Whether each line of a row that spans several would by itself be a row like the one `before`."""
    lines = [line.split(separator) for line in re.split(r"[\r\n]+", separator.join(row))]
    if any(len(cells) != len(before) for cells in lines):
        return False
    numeric = [at for at, cell in enumerate(before) if _is_number(cell)]
    if separator != "\t" and not numeric and len(before) < 3:  # too little to doubt quotes that are well formed
        return False
    return separator == "\t" or not any(_is_word(cells[at]) for cells in lines for at in numeric)


def _sign(first: str, cells: list[str]) -> str | None:
    """What a column says about its first cell: "name", "record", "perhaps a record", or nothing."""
    if not cells:
        return None
    if sum(map(_is_number, cells)) > len(cells) / 2:
        if folded(first) in _NO_VALUE:
            return "perhaps a record"
        if _is_number(first):
            return None if _is_year(first) and not any(map(_is_year, cells)) else "record"
    pattern = statistics.mode(map(_pattern, cells))
    has_letters = any(map(str.isalpha, pattern))
    if "9" in pattern and _pattern(first) == pattern:
        return "perhaps a record" if has_letters else "record"
    if first in cells:
        return "perhaps a record"
    return (
        "name" if "9" in pattern and not has_letters and first[0].isalpha() and folded(first) not in _NO_VALUE else None
    )


def _pattern(cell: str) -> str:
    """The cell with "9" for each run of digits."""
    return re.sub(r"\d+", "9", cell)


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d", cell))


def _is_word(cell: str) -> bool:
    return bool(cell.strip()) and not _is_number(cell) and folded(cell) not in _NO_VALUE


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text.replace(",", "."))))
    except ValueError:
        return False
