"""Collects what is wrong with a table, so that all of it can be told at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from legation_envoy.readers.tables.sheets import Cells, Sheet, distinct
from legation_shared.errors import ConfigError

MAX_VALUES = 200  # that are told for one column and cause
MAX_ROWS = 50  # that are told for one value


class Problems:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(self, line: str) -> None:
        self.lines.append(line)

    def add_cells(self, sheet: Sheet, name: str, cells: Cells, rows: Any, expected: str | Callable[[str], str]) -> None:
        """Adds a line for each different value in these rows. `expected` ends it, and may depend on the value."""
        if not len(rows):
            return
        values, which = distinct(cells.take(rows).texts)
        for number, value in enumerate(values[:MAX_VALUES]):
            first, *others = rows[which == number][: MAX_ROWS + 1].tolist()
            found = f"is {value!r:.60};" if value else "is empty;"
            ending = expected if isinstance(expected, str) else expected(value)
            self.add(f'{sheet.where(first)}: "{name}" {found} {ending}{_also(sheet, others, which == number)}')
        if untold := np.count_nonzero(which >= MAX_VALUES):
            self.add(f'{sheet.label}: "{name}" has {untold:,} more such cells.')

    def raise_any(self) -> None:
        if len(self.lines) > 1:
            raise ConfigError("\n  ".join([f"The table has {len(self.lines):,} problems:", *self.lines]))
        if self.lines:
            raise ConfigError(self.lines[0])


def _also(sheet: Sheet, rows: list[int], alike: Any) -> str:
    if not rows:
        return ""
    word = "data row" if sheet.places is None else sheet.place_word
    places = ", ".join(str(row + 1 if sheet.places is None else sheet.places[row]) for row in rows)
    untold = np.count_nonzero(alike) - len(rows) - 1
    more = f" and {untold:,} more" if untold else ""
    return f" Also in {word} {places}{more}."
