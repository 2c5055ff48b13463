"""Finds the header among the first rows of a text file or worksheet."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from legation_envoy.readers.labels import folded
from legation_envoy.readers.tables.sheets import name_key
from legation_shared.errors import ConfigError

FIRST_ROWS = 100
_NO_VALUE = ("na", "n/a", "nan", "null", "none", "unknown", "missing")
_USUAL_NAMES = "id|age|sex|gender|name|date|arm|group|stage|label|target|class|outcome|diagnosis|text|file|image"

Row = Sequence[str]


class HeaderInDoubt(ConfigError):
    """No row is clearly the header."""


class Header(NamedTuple):
    at: int
    """Which of the rows given it is."""
    names: list[str]
    is_clear: bool
    """Whether it is known not to be a record."""


def count_named(row: Row, expected: set[str]) -> int:
    return len(expected.intersection(map(name_key, row))) if expected else 0


def without_empty_end(row: Row) -> list[str]:
    width = max((at + 1 for at, cell in enumerate(row) if cell), default=0)
    return list(row[:width])


def find_header(label: str, rows: list[Row], expected: set[str], is_vouched: bool) -> Header:
    """Takes the row that holds most of the `expected` names or, without any, the first that is as full as the data.

    `rows` have no blanks around their cells, and none is empty. `is_vouched` says that a person has called that
    row a header.
    """
    filled = [sum(map(bool, row)) for row in rows]
    full = max((count for count, times in Counter(filled).items() if times > 1), default=max(filled, default=0))
    named = [count_named(row, expected) if 2 * count > full else 0 for row, count in zip(rows, filled, strict=True)]
    if any(named):
        at = named.index(max(named))
        return Header(at, without_empty_end(rows[at]), True)
    # Where pandas wrote its index, the first column has no name.
    with_index = [count + 1 if count > 1 and not row[0] else count for row, count in zip(rows, filled, strict=True)]
    at = next((at for at, count in enumerate(with_index) if count >= full), 0)
    if not rows or (all(is_number(cell) for cell in rows[at] if cell) and not is_vouched):
        raise HeaderInDoubt(
            f"{label} has no header that names each of its columns. Add one, or look for a row with more cells than "
            "the header."
        )
    names = without_empty_end(rows[at])
    if is_vouched:
        return Header(at, names, True)
    return Header(at, names, _judge(label, names, rows[at + 1 :], has_title=at > 0))


def _judge(label: str, names: list[str], below: list[Row], has_title: bool) -> bool:
    """Refuses a header that looks like a record, and returns whether it is clearly none."""
    below = [row for row in below if without_empty_end(row) != names]
    columns = [[row[at] for row in below if at < len(row) and row[at]] for at in range(len(names))]
    numbering = set(map(str, range(len(names)))) if "0" in names[:2] and "1" in names[:3] else set()
    signs = [_sign(name, cells) for name, cells in zip(names, columns, strict=True) if name and name not in numbering]
    usual = sum(name == "y" or bool(re.fullmatch(_USUAL_NAMES, name_key(name))) for name in names)
    if "record" in signs or ("perhaps a record" in signs and "name" not in signs):
        raise HeaderInDoubt(
            f"{label} seems to have no header: its first row looks like the rows below. Add a header or, if that row "
            "is one, list its names in columns."
        )
    if has_title and "name" not in signs and not usual:
        raise HeaderInDoubt(
            f"{label} starts with a row that has fewer cells than the next, and it is unclear which is the header. "
            "Remove any title, name every column, or list the names in columns."
        )
    return signs.count("name") + usual > 1 and "perhaps a record" not in signs


def _sign(first: str, cells: list[str]) -> str | None:
    """What a column says about its first cell: "name", "record", "perhaps a record", or nothing."""
    if not cells:
        return None
    if sum(map(is_number, cells)) > len(cells) / 2:
        if folded(first) in _NO_VALUE:
            return "perhaps a record"
        if is_number(first):
            return None if _is_year(first) and not any(map(_is_year, cells)) else "record"
    pattern = statistics.mode(map(_pattern, cells))
    has_letters = any(map(str.isalpha, pattern))
    if "9" in pattern and _pattern(first) == pattern:
        return "perhaps a record" if has_letters else "record"
    if first in cells:
        return "perhaps a record"
    is_word_above_digits = "9" in pattern and not has_letters and first[0].isalpha()
    return "name" if is_word_above_digits and folded(first) not in _NO_VALUE else None


def _pattern(cell: str) -> str:
    """The cell with "9" for each run of digits."""
    return re.sub(r"\d+", "9", cell)


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d", cell))


def is_word(cell: str) -> bool:
    return bool(cell.strip()) and not is_number(cell) and folded(cell) not in _NO_VALUE


def is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text.replace(",", ".")))
    except ValueError:
        return False
