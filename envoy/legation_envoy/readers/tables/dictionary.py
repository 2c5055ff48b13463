"""The `columns` of a table: what the study calls each, and what its cells may hold."""

import datetime
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from legation_envoy.readers.base import as_list
from legation_envoy.readers.labels import folded
from legation_shared.errors import ConfigError, choices

# In a config every scalar stays as it is written, so that a level `no` or `01` is that text.
Scalar = str | None
Dictionary = dict[str, dict[str, Scalar | list[Scalar] | dict[str, Scalar]] | Scalar]

Type = Literal["number", "levels", "date", "id", "text", "other", "undeclared"]
"""Parquet's bytes, times and lists are "other". An undeclared column gets its type from the file."""

MISSING = -1  # the code of a cell that holds no level
MAX_LEVELS = 10_000
ISO_DATE = "%Y-%m-%d"
SERIAL_DATE = "excel"  # days, as spreadsheets count them
_TYPES: tuple[Type, ...] = ("number", "levels", "date", "id", "text")
_KEYS = ("from", "type", "levels", "missing", "range", "unit", "date")


@dataclass(frozen=True)
class Column:
    name: str
    source: str
    """Its name in the site's files."""
    type: Type = "undeclared"
    levels: tuple[str, ...] = ()
    """As the study spells them."""
    codes: Mapping[str, int] = field(default_factory=dict)
    """For each of the site's spellings, folded, the number of its level."""
    missing: tuple[str, ...] = ()
    range: tuple[Any, Any] | None = None
    """Floats, or dates."""
    unit: str = ""
    date: str = ISO_DATE

    @property
    def is_feature(self) -> bool:
        return self.type not in ("id", "text")


def parse_columns(given: Any) -> list[Column]:
    """Takes a name, a list of names or a dictionary."""
    if isinstance(given, Mapping):
        columns = [_parse(str(name), entry) for name, entry in given.items()]
    else:
        columns = [Column(name, name) for name in as_list(given)]
    seen: set[str] = set()
    for column in columns:
        if folded(column.name) in seen:
            raise ConfigError(f'columns names "{column.name}" twice. Keep one.')
        seen.add(folded(column.name))
    return columns


def with_levels(name: str, source: str, levels: Any) -> Column:
    """A column of levels, given as a list, or as a map from the site's spellings to the study's."""
    pairs = levels.items() if isinstance(levels, Mapping) else ((level, level) for level in levels)
    spellings = [(_text(own), None if agreed is None else _text(agreed)) for own, agreed in pairs]
    agreed_levels = tuple(dict.fromkeys(agreed for _, agreed in spellings if agreed is not None))
    numbers = {level: number for number, level in enumerate(agreed_levels)}
    codes = {folded(own): MISSING if agreed is None else numbers[agreed] for own, agreed in spellings}
    if len(codes) < len(spellings) or len(set(map(folded, agreed_levels))) < len(agreed_levels):
        raise ConfigError(f'"{name}" names a level twice, in one letter case or another. Keep one.')
    if not 0 < len(agreed_levels) <= MAX_LEVELS or "" in agreed_levels:
        raise ConfigError(
            f'"{name}" has {len(agreed_levels):,} levels; expected 1 to {MAX_LEVELS:,}, each with a name.'
        )
    return Column(name, source, "levels", agreed_levels, codes)


def _parse(name: str, entry: Any) -> Column:
    entry = {"type": entry} if isinstance(entry, str) else entry or {}
    if not isinstance(entry, Mapping):
        raise ConfigError(f"columns.{name} is {entry!r}; expected keys such as {{from: NAME, levels: [...]}}.")
    for key in entry:
        if key not in _KEYS:
            raise ConfigError(f'columns.{name} has the unknown key "{key}". {choices(key, _KEYS)}')
    kind = _type_of(name, entry)
    source = str(entry.get("from") or name)
    codes = entry.get("missing", [])
    missing = tuple(map(_text, codes if isinstance(codes, list | tuple) else [codes]))
    if kind == "levels":
        if not isinstance(entry.get("levels"), Mapping | list | tuple):
            raise ConfigError(f"columns.{name} needs its levels as a list, or as a map such as {{weiblich: F}}.")
        column = with_levels(name, source, entry["levels"])
        if both := [code for code in missing if column.codes.get(folded(code), MISSING) != MISSING]:
            raise ConfigError(f'columns.{name} has "{both[0]}" both as a level and as missing. Keep one.')
        return Column(name, source, kind, column.levels, column.codes, missing)
    bounds = _range(name, kind, entry["range"]) if "range" in entry else None
    date = _date_format(name, entry.get("date", ISO_DATE))
    return Column(name, source, kind, missing=missing, range=bounds, unit=str(entry.get("unit") or ""), date=date)


def _type_of(name: str, entry: Mapping[str, Any]) -> Type:
    implied = next((key for key in ("levels", "date") if key in entry), "number")
    given = folded(entry.get("type", implied))
    kind = next((kind for kind in _TYPES if kind == given), None)
    if kind is None:
        raise ConfigError(f'columns.{name} has the unknown type "{given}". {choices(given, _TYPES)}')
    own = {"number": ("range", "unit"), "levels": ("levels",), "date": ("date", "range")}.get(kind, ())
    if foreign := [key for key in entry if key not in ("from", "type", "missing", *own)]:
        raise ConfigError(f'columns.{name} has "{foreign[0]}", which does not go with the type {kind}. Remove it.')
    return kind


def _range(name: str, kind: Type, given: Any) -> tuple[Any, Any]:
    def bound(value: Any, none: Any) -> Any:
        if value is None:
            return none
        return datetime.date.fromisoformat(str(value)) if kind == "date" else float(value)

    widest = (datetime.date.min, datetime.date.max) if kind == "date" else (-math.inf, math.inf)
    try:
        low, high = map(bound, given, widest)
        if isinstance(given, list | tuple) and len(given) == 2 and low <= high:
            return low, high
    except (TypeError, ValueError):
        pass
    example = "[1900-01-01, 2030-12-31]" if kind == "date" else "[0, 110]"
    raise ConfigError(f"columns.{name} has the range {given!r}; expected the lowest and the highest, as in {example}.")


def _date_format(name: str, given: Any) -> str:
    day = datetime.datetime(2024, 3, 14, tzinfo=datetime.UTC)
    try:
        if given == SERIAL_DATE or datetime.datetime.strptime(day.strftime(given), given).year == day.year:
            return str(given)
    except (TypeError, ValueError, re.error):
        pass
    raise ConfigError(f'columns.{name} has the date {given!r}; expected a format with a year, such as "%d.%m.%Y".')


def _text(value: Any) -> str:
    """A scalar as text. YAML reads `null` and `NULL` as None, also where they stand for that text."""
    return "null" if value is None else str(value).strip()
