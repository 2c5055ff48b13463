"""Excel and OpenDocument workbooks."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from legation_envoy.readers.labels import folded
from legation_envoy.readers.tables.header import FIRST_ROWS, count_named, find_header
from legation_envoy.readers.tables.sheets import BLANK, Sheet, mixed_cells, text_of
from legation_envoy.readers.tables.sources import Layout, SeveralSheets
from legation_shared.errors import ConfigError, choices
from legation_shared.extras import needing

with needing("excel"):
    import python_calamine as calamine

Rows = dict[int, list[Any]]
"""Those that are not empty, by their number in the worksheet."""


def read_workbook(path: Path, name: str | None, layout: Layout) -> Sheet:
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            name, rows = _chosen(path, book, name, layout.expected)
    except calamine.CalamineError as error:
        raise ConfigError(f"Cannot read {path}: {error}. Save it again as .xlsx, without a password.") from None
    label = f'{path}, sheet "{name}"'
    first_rows = _first_rows(rows)
    header = find_header(label, list(first_rows), layout.expected, layout.is_vouched)
    places, body = list(rows)[header.at + 1 :], list(rows.values())[header.at + 1 :]
    columns = [mixed_cells([row[at] for row in body]) for at in range(len(first_rows[0]))]
    names = first_rows[header.at]
    sheet = Sheet(label, names, columns, len(body), np.array(places, int), "row", header_is_clear=header.is_clear)
    return sheet.without_padding()


def _chosen(path: Path, book: Any, wanted: str | None, expected: set[str]) -> tuple[str, Rows]:
    """The worksheet of that name or, without one, the only visible one that has rows and the expected columns."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    if wanted is not None:
        names = [sheet.name for sheet in sheets if folded(sheet.name) == folded(wanted)]
        if not names:
            raise ConfigError(f'{path} has no sheet "{wanted}". {choices(wanted, book.sheet_names)}')
        return names[0], _rows(path, book, names[0])
    visible = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
    filled = {name: rows for name in visible if (rows := _rows(path, book, name))}
    if not filled:
        raise ConfigError(f"{path} has no visible sheet with any cells. Check that it is the right file.")
    named = {name: max(count_named(row, expected) for row in _first_rows(rows)) for name, rows in filled.items()}
    fitting = [name for name in filled if named[name] == max(named.values())]
    # Notes have a single column.
    fitting = [name for name in fitting if len(next(iter(filled[name].values()))) > 1] or fitting
    if len(fitting) > 1:
        raise SeveralSheets(path, fitting)
    return fitting[0], filled[fitting[0]]


def _rows(path: Path, book: Any, name: str) -> Rows:
    has_merges = path.suffix.lower() != ".ods"  # the library does not read those of OpenDocument
    sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
    if sheet.start is None:
        return {}
    rows: Rows = {}
    for number, row in enumerate(sheet.iter_rows(preserve_errors=True), 1):
        if row.count("") < len(row):
            rows[number] = [cell.value if isinstance(cell, calamine.CellError) else cell for cell in row]
    merged = sheet.merged_cell_ranges if has_merges else []
    left = sheet.start[1]  # rows come without the empty columns on their left
    for (top, column), (bottom, _) in merged:  # a cell that spans rows speaks for each
        for number in range(top + 2, bottom + 2):
            if top + 1 in rows and number in rows and 0 <= column - left < len(rows[number]):
                rows[number][column - left] = rows[top + 1][column - left]
    return rows


def _first_rows(rows: Rows) -> list[list[str]]:
    return [[text_of(cell).strip(BLANK) for cell in row] for row in itertools.islice(rows.values(), FIRST_ROWS)]
