"""CSV and TSV files. Arrow splits them into cells, and what could be split in two ways is refused."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from legation_envoy.readers.decoding import open_text, refuse_wide_text
from legation_envoy.readers.tables.header import (
    FIRST_ROWS,
    count_named,
    find_header,
    is_number,
    is_word,
    without_empty_end,
)
from legation_envoy.readers.tables.sheets import BLANK, Cells, Sheet, as_numpy
from legation_envoy.readers.tables.sources import Layout
from legation_shared.errors import ConfigError

MAX_ROW_BYTES = 16 << 20
MAX_MISSHAPEN = 1000
_SEPARATORS = "\t;|,"  # where two fit equally, the one that is rarer within cells wins
_LAST_LINE = "\x1e"  # is added to the text, to show whether a quote is still open at its end
_LINE_END = r"\r\n|\r|\n"


class _Row(NamedTuple):
    last_line: int
    cells: list[str]


def read_delimited(path: Path, layout: Layout) -> Sheet:
    with open_text(path, layout.encoding) as file:
        text = file.read()
    refuse_wide_text(path, layout.encoding, text)
    quotes = layout.quotes is not False and '"' in text
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    firsts = {mark: _first_rows(text, mark, quotes) for mark in layout.separator or _SEPARATORS}
    separator = max(firsts, key=lambda mark: _fit([row.cells for row in firsts[mark]], layout.expected))
    first_rows = firsts[separator]
    header = find_header(str(path), [row.cells for row in first_rows], layout.expected, layout.is_vouched)
    if len(header.names) == 1 and set(header.names[0]) & set(_SEPARATORS) and not header.is_clear:
        raise ConfigError(f"Cannot read {path}: its rows do not split alike. Look for a quote that is never closed.")
    widths = [len(row.cells) for row in first_rows[header.at :]]
    splitter = _Splitter(path, separator, quotes, len(header.names), max(len(header.names), statistics.mode(widths)))
    data = text.encode(errors="replace") + (f"\n{_LAST_LINE}".encode() if quotes else b"")
    del text
    columns, places = splitter.split(data, first_rows[header.at].last_line, in_doubt=layout.quotes is None)
    sheet = Sheet(
        str(path),
        header.names,
        list(map(Cells, columns)),
        len(places),
        places,
        separator=separator,
        header_is_clear=header.is_clear,
        misshapen=splitter.misshapen,
    )
    return sheet.without_padding()


def _cells(lines: Iterator[str], separator: str, quotes: bool) -> Any:
    return csv.reader(lines, delimiter=separator, quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE)


def _first_rows(text: str, separator: str, quotes: bool) -> list[_Row]:
    lines = (line[0] for line in re.finditer(rf"[^\r\n]*(?:{_LINE_END}|\Z)", text))
    reader, rows = _cells(lines, separator, quotes), list[_Row]()
    with suppress(csv.Error):  # a cell past the limit, as after an open quote
        for cells in reader:
            if any(trimmed := [cell.strip(BLANK) for cell in cells]):
                rows.append(_Row(reader.line_num, trimmed))
            if len(rows) == FIRST_ROWS:
                break
    return rows


def _fit(rows: list[list[str]], expected: set[str]) -> tuple[int, float]:
    """How well a separator splits: the expected names that it shows, and the share of rows that have one width."""
    named = [count_named(row, expected) for row in rows]
    widths = [len(row) for row in rows]
    if any(named):
        below = widths[named.index(max(named)) :]
        return max(named), below.count(below[0]) / len(below)
    usual = statistics.mode([width for width in widths if width > 1] or [0])
    return 0, widths.count(usual) / max(len(widths), 1)


class _Splitter:
    def __init__(self, path: Path, separator: str, quotes: bool, named: int, width: int) -> None:
        """The header names `named` columns. Most rows have `width` cells, of which the further ones must be empty."""
        self._path, self._separator, self._quotes, self._named, self._width = path, separator, quotes, named, width
        self._odd: dict[int, list[str]] = {}  # the rows of another width, by number among the rows
        self.misshapen: list[tuple[int, list[str]]] = []

    def split(self, data: bytes, skipped_lines: int, in_doubt: bool) -> tuple[list[Any], Any]:
        """The named columns, and the line on which each row starts."""
        table = self._with_odd_rows(self._parse(data, skipped_lines))
        breaks: Any = np.zeros(len(table), np.int64)
        if self._quotes and data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n") + 1 > skipped_lines + len(
            table
        ):
            breaks = sum(as_numpy(pc.count_substring_regex(column, _LINE_END)) for column in table.columns)
        places = skipped_lines + 1 + np.arange(len(table)) + np.cumsum(breaks) - breaks
        if self._quotes:
            table = self._without_last_line(table, places)
            places = places[: len(table)]
            if in_doubt:
                self._refuse_doubtful_quotes(table, places, breaks[: len(table)])
        wrong = {row for row, cells in self._odd.items() if len(cells) < self._named and "".join(cells).strip(BLANK)}
        for column in table.columns[self._named :]:
            wrong.update(np.flatnonzero(as_numpy(pc.not_equal(Cells(column).texts, ""))).tolist())
        for row in sorted(wrong)[:MAX_MISSHAPEN]:
            cells = self._odd.get(row) or without_empty_end(_row_of(table, row))
            self.misshapen.append((int(places[row]), cells))
        if wrong:
            kept = np.delete(np.arange(len(table)), list(wrong))
            table, places = table.take(kept), places[kept]
        return table.columns[: self._named], places

    def _parse(self, data: bytes, skipped_lines: int) -> Any:
        def set_aside(row: Any) -> str:
            cells: list[str] = next(_cells(io.StringIO(row.text, newline=""), self._separator, self._quotes), [])
            self._odd[row.number - skipped_lines - 1] = cells
            return "skip"

        names = list(map(str, range(self._width)))
        start = next(itertools.islice(re.finditer(_LINE_END.encode(), data), skipped_lines - 1, None), None)
        if start is None or start.end() == len(data):
            return pa.table({name: pa.array([], pa.string()) for name in names})
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(data),
                # With threads, Arrow does not number the rows that it sets aside.
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=MAX_ROW_BYTES, skip_rows=skipped_lines, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._separator,
                    quote_char='"' if self._quotes else False,
                    newlines_in_values=self._quotes,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            raise ConfigError(
                f'{self._path} has a row of over {MAX_ROW_BYTES:,} bytes, or a quote (") that is never closed. '
                "Shorten the row, close the quote, or set quotes: false."
            ) from None

    def _with_odd_rows(self, table: Any) -> Any:
        """Puts the rows of another width back in their places. All their further cells are joined in one column."""
        if not self._odd:
            return table
        table = table.append_column("further", pa.repeat("", len(table)))
        width = self._width
        rows = [[*cells[:width], *[""] * (width - len(cells)), "".join(cells[width:])] for cells in self._odd.values()]
        odd = pa.table(list(map(pa.array, zip(*rows, strict=True))), table.column_names)
        numbers = np.concatenate([np.delete(np.arange(len(table) + len(odd)), list(self._odd)), list(self._odd)])
        return pa.concat_tables([table, odd]).take(numbers.argsort(kind="stable"))

    def _without_last_line(self, table: Any, places: Any) -> Any:
        if not len(table) or table.columns[0][-1].as_py() != _LAST_LINE:
            raise ConfigError(
                f'{self._path}: a quote (") after line {places[-1] - 1 if len(places) else 0} is never closed. Close '
                "it, remove it, or set quotes: false."
            )
        self._odd.pop(len(table) - 1, None)
        return table.slice(0, len(table) - 1)

    def _refuse_doubtful_quotes(self, table: Any, places: Any, breaks: Any) -> None:
        """Refuses cells between quotes that could as well be several rows or cells."""
        plain = np.flatnonzero(breaks == 0)[:1]
        usual = _row_of(table, plain[0])[: self._named] if len(plain) else [""] * self._named
        spanning = np.flatnonzero(breaks)
        rows = zip(*(column.to_pylist() for column in table.take(spanning).columns[: self._named]), strict=True)
        doubted = (at for at, row in zip(spanning, rows, strict=True) if _could_be_rows(row, usual, self._separator))
        found = list(itertools.islice(doubted, 1))
        if self._separator == "\t":
            for column in table.columns:
                found += list(np.flatnonzero(as_numpy(pc.match_substring(column, "\t")))[:1])
        if found:
            first = places[row := min(found)]
            raise ConfigError(
                f"{self._path}: lines {first} to {first + breaks[row]} could be several rows or cells, or hold a line "
                'break or tab between quotes ("). Set quotes: false if quotes are part of the text, or quotes: true '
                "if they enclose cells."
            )


def _row_of(table: Any, at: int) -> list[str]:
    return [column[at].as_py().strip(BLANK) for column in table.columns]


def _could_be_rows(row: tuple[str, ...], usual: list[str], separator: str) -> bool:
    """Whether each line of a row that spans several would by itself be a row like the `usual` one."""
    lines = [line.split(separator) for line in re.split(r"[\r\n]+", separator.join(row))]
    if any(len(cells) != len(usual) for cells in lines):
        return False
    numeric = [at for at, cell in enumerate(usual) if is_number(cell)]
    if separator != "\t" and not numeric and len(usual) < 3:  # too little to doubt quotes that are well formed
        return False
    return separator == "\t" or not any(is_word(cells[at]) for cells in lines for at in numeric)
