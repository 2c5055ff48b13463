"""Splits delimited text into cells with Arrow, and refuses what could be split in two ways."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from legation_envoy.readers.decoding import open_text
from legation_envoy.readers.tables.header import is_number, is_word, without_empty_end
from legation_envoy.readers.tables.sheets import BLANK, Cells, as_numpy, true_at
from legation_shared.errors import ConfigError

MAX_ROW_BYTES = 16 << 20
MAX_MISSHAPEN = 1000
_BLOCK_BYTES = 1 << 20
_LAST_CELL = "\x1e"  # starts a row that is added to the text, and shows whether a quote is still open at its end


class Body(NamedTuple):
    """Where the rows of a file start, and how they look."""

    path: Path
    encoding: str
    skipped_lines: int
    separator: str
    named: int
    """How many columns the header names."""
    width: int
    """How many cells most rows have. The further ones must be empty."""
    floats: tuple[int, ...] = ()
    """The columns that are tried as numbers. The first is never among them."""
    decimal: str = "."


class Split(NamedTuple):
    columns: list[Any]
    lines: Any
    """On which each row starts."""
    misshapen: list[tuple[int, list[str]]]


def cells_of(lines: Iterator[str], separator: str, quotes: bool) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    return csv.reader(lines, delimiter=separator, quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE)


def split(body: Body, quotes: bool | None, starts_with_quotes: bool) -> Split:
    """Splits the body into columns, which is faster without quotes. `quotes` is what the config says of them."""
    parsed = _Parsed(body, quotes=starts_with_quotes)
    if parsed.text.has_quote and not starts_with_quotes and quotes is not False:
        parsed = _Parsed(body, quotes=True)
    table, odd = parsed.table, parsed.odd
    breaks: Any = np.zeros(len(table), np.int64)
    if parsed.text.line_ends >= len(table):
        breaks = sum(as_numpy(pc.count_substring_regex(column, r"\r\n|\r|\n")) for column in _texts(table))
    lines = body.skipped_lines + 1 + np.arange(len(table)) + np.cumsum(breaks) - breaks
    if table.columns[0][-1].as_py() != _LAST_CELL:
        raise ConfigError(
            f'{body.path}: a quote (") after line {lines[-1] - 1} is never closed. Close it, remove it, or set '
            "quotes: false."
        )
    table, lines, breaks = table[:-1], lines[:-1], breaks[:-1]
    if quotes is None and parsed.text.has_quote:
        _refuse_doubtful_quotes(body, table, lines, breaks)
    wrong = {row for row, cells in odd.items() if len(cells) < body.named and "".join(cells).strip(BLANK)}
    for column in table.columns[body.named :]:
        wrong.update(true_at(pc.not_equal(Cells(column).texts, "")).tolist())
    told = sorted(wrong)[:MAX_MISSHAPEN]
    misshapen = [(int(lines[row]), odd.get(row) or without_empty_end(_row_of(table, row))) for row in told]
    if wrong:
        kept = np.delete(np.arange(len(table)), list(wrong))
        table, lines = table.take(kept), lines[kept]
    return Split(table.columns[: body.named], lines, misshapen)


class _Text:
    """Gives Arrow a file's text in UTF-8, and then one more row."""

    closed = False

    def __init__(self, file: IO[str], last_row: str, counts_lines: bool) -> None:
        self._file, self._last_row, self._counts_lines = file, last_row, counts_lines
        self._ends_a_line = True
        self.has_quote = False
        self.line_ends = 0
        """At least as many as there are, if they are counted."""

    def read(self, size: int) -> bytes:
        text = self._file.read(size)
        if not text and self._last_row:
            text = self._last_row if self._ends_a_line else f"\n{self._last_row}"
            self._last_row = ""
        self._ends_a_line = text.endswith(("\r", "\n"))
        self.has_quote |= '"' in text
        if self._counts_lines:
            self.line_ends += text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
        return text.encode(errors="replace")


class _Parsed:
    """All rows of a file.

    Attributes:
        odd: The cells of the rows that have another width than most, by row.
    """

    def __init__(self, body: Body, quotes: bool) -> None:
        self._body, self._quotes = body, quotes
        self.odd: dict[int, list[str]] = {}
        for floats in dict.fromkeys([body.floats, ()]):
            with suppress(pa.ArrowInvalid):  # a cell is no number, or a row is odd or longer than a block
                self.table = self._parse(carefully=False, floats=floats)
                return
        try:
            self.table = self._with_odd_rows(self._parse(carefully=True))
        except pa.ArrowInvalid:
            raise ConfigError(
                f'{body.path} has a row of over {MAX_ROW_BYTES:,} bytes, or a quote (") that is never closed. Shorten '
                "the row, close the quote, or set quotes: false."
            ) from None

    def _parse(self, carefully: bool, floats: tuple[int, ...] = ()) -> Any:
        """Has Arrow read the file. `carefully` uses no threads, as only then does it number the rows set aside."""
        body = self._body
        names = list(map(str, range(body.width)))
        block_size = MAX_ROW_BYTES if carefully else _BLOCK_BYTES
        reading = pyarrow.csv.ReadOptions(use_threads=not carefully, block_size=block_size, column_names=names)
        parsing = pyarrow.csv.ParseOptions(
            delimiter=body.separator,
            quote_char='"' if self._quotes else False,
            newlines_in_values=self._quotes,
            ignore_empty_lines=False,
            invalid_row_handler=self._set_aside if carefully else None,
        )
        types = {name: pa.float64() if at in floats else pa.string() for at, name in enumerate(names)}
        converting = pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=types, null_values=["", "NA"], decimal_point=body.decimal
        )
        with open_text(body.path, body.encoding) as file:
            for _ in range(body.skipped_lines):
                file.readline()
            self.text = _Text(file, _LAST_CELL + body.separator * (body.width - 1), self._quotes)
            return pyarrow.csv.read_csv(pa.PythonFile(self.text, "r"), reading, parsing, converting)

    def _set_aside(self, row: Any) -> str:
        self.odd[row.number - 1] = next(cells_of(io.StringIO(row.text, newline=""), self._body.separator, self._quotes))
        return "skip"

    def _with_odd_rows(self, table: Any) -> Any:
        """Puts the odd rows back in their places. All their further cells are joined in one column."""
        if not self.odd:
            return table
        table = table.append_column("further", pa.repeat("", len(table)))
        width = self._body.width
        rows = [[*cells[:width], *[""] * (width - len(cells)), "".join(cells[width:])] for cells in self.odd.values()]
        odd = pa.table(list(map(pa.array, zip(*rows, strict=True))), table.column_names)
        numbers = np.concatenate([np.delete(np.arange(len(table) + len(odd)), list(self.odd)), list(self.odd)])
        return pa.concat_tables([table, odd]).take(numbers.argsort(kind="stable"))


def _refuse_doubtful_quotes(body: Body, table: Any, lines: Any, breaks: Any) -> None:
    """Refuses cells between quotes that could as well be several rows or cells."""
    plain, spanning = np.flatnonzero(breaks == 0), np.flatnonzero(breaks)
    usual = _row_of(table, plain[0])[: body.named] if len(plain) else [""] * body.named
    found: list[Any] = []
    if len(spanning):
        columns = table.take(spanning).columns[: body.named]
        rows = zip(*(column.cast(pa.string()).fill_null("").to_pylist() for column in columns), strict=True)
        doubted = (at for at, row in zip(spanning, rows, strict=True) if _could_be_rows(row, usual, body.separator))
        found += itertools.islice(doubted, 1)
    if body.separator == "\t":
        for column in _texts(table):
            found += list(true_at(pc.match_substring(column, "\t"))[:1])
    if found:
        row = min(found)
        first = lines[row]
        raise ConfigError(
            f"{body.path}: lines {first} to {first + breaks[row]} could be several rows or cells, or hold a line break "
            'or tab between quotes ("). Set quotes: false if quotes are part of the text, or quotes: true if they '
            "enclose cells."
        )


def _texts(table: Any) -> list[Any]:
    return [column for column in table.columns if column.type == pa.string()]


def _row_of(table: Any, at: int) -> list[str]:
    return [Cells(column[at : at + 1]).texts[0].as_py() for column in table.columns]


def _could_be_rows(row: tuple[str, ...], usual: list[str], separator: str) -> bool:
    """Whether each line of a row that spans several would by itself be a row like the `usual` one."""
    lines = [line.split(separator) for line in re.split(r"[\r\n]+", separator.join(row))]
    if any(len(cells) != len(usual) for cells in lines):
        return False
    numeric = [at for at, cell in enumerate(usual) if is_number(cell)]
    if separator != "\t" and not numeric and len(usual) < 3:  # too little to doubt quotes that are well formed
        return False
    return separator == "\t" or not any(is_word(cells[at]) for cells in lines for at in numeric)
