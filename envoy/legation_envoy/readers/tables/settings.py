"""The params that say how a table is read, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from legation_envoy.readers.base import Fields, as_list
from legation_envoy.readers.decoding import codec_named
from legation_envoy.readers.labels import folded
from legation_envoy.readers.tables.dictionary import Column, parse_columns, with_levels
from legation_envoy.readers.tables.numbers import Notation
from legation_envoy.readers.tables.sheets import name_key
from legation_envoy.readers.tables.sources import Layout
from legation_shared.errors import ConfigError


@dataclass(frozen=True)
class Settings:
    columns: list[Column]
    """Those that the config names, other than the target. With none, all are read."""
    is_dictionary: bool
    target: Column | None
    text: set[str]
    floats: set[str]
    missing: float | None
    notation: Notation
    layout: Layout
    skip: list[str] | None
    dtype: str

    @staticmethod
    def of(
        columns: Any = None,
        target: str | None = None,
        classes: Any = None,
        text: Fields = None,
        floats: Fields = None,
        missing: float | None = None,
        decimal: str | None = None,
        thousands: str | None = None,
        encoding: str = "utf-8",
        separator: str | None = None,
        quotes: bool | None = None,
        skip: Fields = None,
        dtype: str = "float32",
    ) -> "Settings":
        if dtype not in ("float32", "float64"):
            raise ConfigError(f'dtype is {dtype!r}; expected "float32" or "float64".')
        if not isinstance(missing, int | float | None):
            raise ConfigError(f"missing is {missing!r}; expected a number. A column's codes for missing go in columns.")
        if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n'):
            raise ConfigError(f'separator is {separator!r}; expected one character, such as ";" or "\\t".')
        is_dictionary = isinstance(columns, Mapping)
        named = parse_columns(columns)
        if is_dictionary and text:
            raise ConfigError("text is set beside a dictionary. Give those columns type: text there.")
        last = None if target is None else _target(str(target), named, is_dictionary, classes)
        others = [column for column in named if last is None or folded(column.name) != folded(last.name)]
        codec_named(encoding)
        expected = {name_key(column.source) for column in (*others, last) if column}
        notation = Notation.of(decimal, thousands)
        words = [column.source for column in (*others, last) if column and column.type not in ("number", "undeclared")]
        never_floats = set(map(name_key, [*words, *as_list(text)]))
        return Settings(
            columns=others,
            is_dictionary=is_dictionary,
            target=last,
            text=set(map(folded, as_list(text))),
            floats=set(map(folded, as_list(floats))),
            missing=missing,
            notation=notation,
            layout=Layout(
                expected=expected,
                encoding=encoding,
                separator=separator,
                quotes=quotes,
                decimal=None if skip else notation.decimal,
                never_floats=never_floats,
            ),
            skip=None if skip is None else as_list(skip),
            dtype=dtype,
        )

    def declared(self, column: Column) -> Column:
        """The column with the type that `text` or `floats` gives it."""
        if column.type == "undeclared" and folded(column.name) in self.text | self.floats:
            return replace(column, type="text" if folded(column.name) in self.text else "number")
        return column


def _target(name: str, columns: list[Column], is_dictionary: bool, classes: Any) -> Column:
    entry = next((column for column in columns if folded(column.name) == folded(name)), None)
    if entry and not is_dictionary:
        raise ConfigError(f'columns lists the target "{name}". Take it out there.')
    if entry and entry.type not in ("number", "levels"):
        raise ConfigError(f'The target "{name}" has the type {entry.type}; expected a number, or levels.')
    if entry and entry.type == "levels" and classes is not None:
        raise ConfigError(f'The target "{name}" has both levels and classes. Keep one.')
    column = entry or Column(name, name)
    if classes is None:
        return column
    return replace(with_levels(column.name, column.source, as_list(classes)), missing=column.missing)
