"""Audit entries as CSV, in which no cell can act as a formula."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from legation_shared.audit import details
from legation_shared.text import printable

COLUMNS = "time", "event", "user", "experiment"
_ROWS_AT_ONCE = 1000
# A spreadsheet that expects semicolons starts a cell after each.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])")


def csv_of(entries: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    """Yields the file in pieces. Its byte order mark tells Excel that it is UTF-8."""
    cells = ([*(entry.get(name, "") for name in COLUMNS), details(entry, COLUMNS)] for entry in entries)
    rows = itertools.chain([[*COLUMNS, "details"]], cells)
    yield "\ufeff".encode()
    while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        text = io.StringIO()
        csv.writer(text).writerows([_FORMULA.sub(r"\1'", printable(cell)) for cell in row] for row in batch)
        yield text.getvalue().encode()
