"""Rows that are no records: totals, and notes below the table."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from legation_envoy.readers.labels import folded
from legation_envoy.readers.tables.numbers import Notation
from legation_envoy.readers.tables.problems import Problems
from legation_envoy.readers.tables.sheets import BLANK, Sheet, as_numpy, matching

LAST_ROWS = 5
_WORDS = (
    r"(grand |sub-?|sous-|zwischen|gesamt|end)?"
    r"(totals?|totale|totaal|totalt|sum|summe|summa|suma|somme|gesamt|insgesamt|ergebnis|overall|mean|average|median"
    r"|mittelwert|durchschnitt|moyenne)( ?\(.*\))? ?:?"
)


def first_filled(cells: list[str]) -> str:
    return next(filter(None, (cell.strip(BLANK) for cell in cells)), "")


def without_skipped(sheet: Sheet, skip: list[str]) -> Sheet:
    """Leaves out the rows whose first filled cell is one of `skip`, where * stands for any text."""
    if not skip:
        return sheet
    pattern = "(?s)" + "|".join(".*".join(map(re.escape, text.strip().split("*"))) for text in skip)
    misshapen = [row for row in sheet.misshapen if not re.fullmatch(pattern, first_filled(row[1]), re.IGNORECASE)]
    return replace(sheet.without(np.flatnonzero(matching(_labels(sheet), pattern))), misshapen=misshapen)


def _labels(sheet: Sheet) -> Any:
    """The first filled cell of each row."""
    labels = sheet.columns[0].texts
    for cells in sheet.columns[1:]:
        if not pc.any(empty := pc.equal(labels, "")).as_py():
            break
        labels = pc.if_else(empty, cells.texts, labels)
    return labels


def find_totals(sheet: Sheet, notation: Notation, levels: set[str]) -> list[int]:
    """The last rows that are called a total or hold the sums of those above, unless that word is one of `levels`."""
    if sheet.places is None:
        return []
    found = []
    first = max(1, sheet.length - LAST_ROWS)
    for row, cells in enumerate(sheet.rows(first, sheet.length), first):
        label = first_filled(cells)
        if re.fullmatch(_WORDS, label, re.IGNORECASE) and folded(label) not in levels:
            alike = np.flatnonzero(as_numpy(pc.equal(sheet.columns[cells.index(label)].texts, label)))
            since = int(alike[alike < row].max(initial=-1)) + 1
            if len(alike) == 1 or _count_sums(sheet, notation, since, row):
                found.append(row)
        elif (
            row == sheet.length - 1
            and not cells[0]
            and 1 < sum(map(bool, cells)) == _count_sums(sheet, notation, 0, row)
        ):
            found.append(row)
    return found


def _count_sums(sheet: Sheet, notation: Notation, start: int, row: int) -> int:
    """How many cells of a row are the sum of several from `start` on."""
    count = 0
    for cells in sheet.columns:
        if np.isfinite(total := notation.numbers(cells.take([row]))[0]):
            above = np.nan_to_num(notation.numbers(cells)[start:row])
            count += bool(np.count_nonzero(above) > 1 and np.isclose(above.sum(), total, rtol=1e-6, atol=0.005))
    return count


def report_stray_rows(sheet: Sheet, totals: list[int], problems: Problems) -> None:
    for row in totals:
        label = first_filled(sheet.row(row))
        problems.add(
            f"{sheet.where(row)} looks like a row of totals. Remove it, or set skip: [{label!r}]. "
            "If it is a record, set skip: []."
        )
    for place, cells in sheet.misshapen:
        if len(cells) < len(sheet.names):
            remedy = "Give it all its cells, even the empty ones"
            found = f"{len(cells)} cell(s), where the header has {len(sheet.names)}"
        else:
            remedy = "Put quotes around a cell that holds the separator"
            found = f"more cells than the header's {len(sheet.names)}"
        problems.add(
            f"{sheet.label}, line {place} has {found}. {remedy}, or leave it out with skip: "
            f"[{first_filled(cells)[:60]!r}]."
        )
