"""CSV and TSV files: finds the separator and the header."""

import csv
import re
import statistics
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from legation_envoy.readers.decoding import open_text, refuse_wide_text
from legation_envoy.readers.tables.header import FIRST_ROWS, count_named, find_header
from legation_envoy.readers.tables.sheets import BLANK, Cells, Sheet, name_key
from legation_envoy.readers.tables.sources import Layout
from legation_envoy.readers.tables.splitting import MAX_ROW_BYTES, Body, cells_of, split
from legation_shared.errors import ConfigError

_SEPARATORS = "\t;|,"  # where two fit equally, the one that is rarer within cells wins
_FIRST_LINES = 5 * FIRST_ROWS


class _Row(NamedTuple):
    last_line: int
    cells: list[str]


def read_delimited(path: Path, layout: Layout) -> Sheet:
    lines = _first_lines(path, layout.encoding)
    quotes = layout.quotes is not False and any('"' in line for line in lines)
    firsts = {mark: _first_rows(lines, mark, quotes) for mark in layout.separator or _SEPARATORS}
    separator = max(firsts, key=lambda mark: _fit([row.cells for row in firsts[mark]], layout.expected))
    rows = firsts[separator]
    header = find_header(str(path), [row.cells for row in rows], layout.expected, layout.is_vouched)
    if len(header.names) == 1 and set(header.names[0]) & set(_SEPARATORS) and not header.is_clear:
        raise ConfigError(f"Cannot read {path}: its rows do not split alike. Look for a quote that is never closed.")
    width = max(len(header.names), statistics.mode(len(row.cells) for row in rows[header.at :]))
    body = Body(path, layout.encoding, rows[header.at].last_line, separator, len(header.names), width)
    if layout.decimal and len(rows) == FIRST_ROWS:
        body = body._replace(floats=_with_fractions(rows[header.at :], layout), decimal=layout.decimal)
    columns, places, misshapen = split(body, layout.quotes, quotes)
    sheet = Sheet(
        str(path),
        header.names,
        [Cells(column, typed=column.type != pa.string()) for column in columns],
        len(places),
        places,
        separator=separator,
        header_is_clear=header.is_clear,
        misshapen=misshapen,
    )
    return sheet.without_padding()


def _with_fractions(rows: list[_Row], layout: Layout) -> tuple[int, ...]:
    """The columns that start with plain numbers, of which one has a mark that cannot be for thousands."""
    point = re.escape(layout.decimal or "")
    is_plain = re.compile(rf"-?\d+({point}\d+)?([eE][-+]?\d+)?|NA|").fullmatch
    is_fraction = re.compile(rf"-?(\d+{point}(\d\d?|\d{{4,}})|0{point}\d+)").fullmatch
    columns = enumerate(zip(*(row.cells for row in rows), strict=False))
    return tuple(
        at
        for at, (name, *cells) in columns
        if at
        and name
        and name_key(name) not in layout.never_floats
        and all(map(is_plain, cells))
        and any(map(is_fraction, cells))
    )


def _first_lines(path: Path, encoding: str) -> list[str]:
    lines: list[str] = []
    size = 0
    with open_text(path, encoding) as file:
        while len(lines) < _FIRST_LINES and size < MAX_ROW_BYTES and (line := file.readline(MAX_ROW_BYTES)):
            lines.append(line)
            size += len(line)
    refuse_wide_text(path, encoding, "".join(lines[:10]))
    return lines


def _first_rows(lines: list[str], separator: str, quotes: bool) -> list[_Row]:
    reader = cells_of(iter(lines), separator, quotes)
    rows: list[_Row] = []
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
