"""Rows that are no records: totals, and notes below the table."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from legation_envoy.readers.labels import folded
from legation_envoy.readers.tables.header import is_number
from legation_envoy.readers.tables.numbers import Notation
from legation_envoy.readers.tables.problems import Problems
from legation_envoy.readers.tables.sheets import BLANK, Sheet, matching, true_at

LAST_ROWS = 5
_SUMS = (
    r"(grand |sub-?|sous-|zwischen|gesamt|end)?"
    r"(totals?|totale|totaal|totalt|sum|summe|summa|suma|somme|gesamt|insgesamt|ergebnis|overall)"
)
_WORDS = rf"({_SUMS}|mean|average|median|sd|std|min|max|count|mittelwert|durchschnitt|moyenne)\.?( ?\(.*\))? ?:?"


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


def count_labelled(sheet: Sheet, text: str) -> int:
    """How many rows `skip` would leave out for this text."""
    return sheet.length - without_skipped(sheet, [text]).length


def without_unnamed_totals(sheet: Sheet, notation: Notation) -> Sheet:
    """Leaves out a last row that starts with an empty cell, and holds nothing but sums of several columns."""
    last = sheet.length - 1
    if sheet.places is None or last < 2 or (cells := sheet.row(last))[0]:
        return sheet
    return sheet.without([last]) if 1 < sum(map(bool, cells)) == _count_sums(sheet, notation, 0, last) else sheet


def find_totals(sheet: Sheet, notation: Notation, levels: set[str]) -> list[int]:
    """Those of the last rows that are called a total or the like, unless that is one of `levels`."""
    if sheet.places is None:
        return []
    first = max(1, sheet.length - LAST_ROWS)
    rows = enumerate(sheet.rows(first, sheet.length), first)
    return [
        at for at, cells in rows if folded(first_filled(cells)) not in levels and _is_total(sheet, notation, at, cells)
    ]


def _is_total(sheet: Sheet, notation: Notation, row: int, cells: list[str]) -> bool:
    """Whether a row is called a total, and adds up or is unlike a record. "Total" can also be a kind of surgery."""
    label = first_filled(cells)
    is_the_word = re.fullmatch(_WORDS, label, re.IGNORECASE)
    if not (is_the_word or re.search(rf"\b{_SUMS}\b", label, re.IGNORECASE)):
        return False
    labels = sheet.columns[cells.index(label)].texts
    alike = true_at(pc.equal(labels, label))
    if _count_sums(sheet, notation, int(alike[alike < row].max(initial=-1)) + 1, row):
        return True
    stands_among_ids = matching(labels[: min(row, 100)], r".*\d.*").mean() > 0.5
    return bool(is_the_word and len(alike) == 1 and (stands_among_ids or "" in cells))


def _count_sums(sheet: Sheet, notation: Notation, start: int, row: int) -> int:
    """How many cells of a row are the sum of several from `start` on."""
    count = 0
    for cells in sheet.columns:
        if np.isfinite(total := notation.numbers(cells.take([row]))[0]):
            above = np.nan_to_num(notation.numbers(cells)[start:row])
            if np.count_nonzero(above) > 1 and np.isclose(above.sum(), total, rtol=1e-6, atol=0.005):
                count += 1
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
        if sum(map(bool, cells)) == 1 and not is_number(label := first_filled(cells)):
            remedy += f", or leave it out with skip: [{label[:60]!r}]"
        problems.add(f"{sheet.label}, line {place} has {found}. {remedy}.")
