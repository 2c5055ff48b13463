"""Turns the cells of a column into values, and holds them to what the config says."""

import datetime
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from legation_envoy.readers.labels import folded
from legation_envoy.readers.tables import parquet
from legation_envoy.readers.tables.dates import read_dates
from legation_envoy.readers.tables.dictionary import MISSING, SERIAL_DATE, Column
from legation_envoy.readers.tables.numbers import Notation
from legation_envoy.readers.tables.problems import Problems
from legation_envoy.readers.tables.sheets import Cells, Sheet, as_numpy, distinct, matching

NO_VALUE = ("", "NA", "N/A", "NaN", "#N/A", "na", "n/a", "nan", "NAN")  # not "Na" or "Nan", which are words
LIKELY_MISSING = r"null|none|nil|-?nan|n\.?a\.?|n/a|n\.?d\.?|k\.? ?a\.?|unknown|unbekannt|missing|#n/a|#nv|\\n|[-–.?]*"
NUMBER_LIKE = r"[-+−<>≤≥~= ]*[\d.,'’ \x{a0}\x{202f}]*\d[.,]? ?%?"
_UNKNOWN = -2  # the code of a cell that is none of the levels
_EXACT_FLOATS = 2**53  # from here on, float64 rounds whole numbers
_LEVELS_SHOWN = 20


@dataclass(frozen=True)
class Values:
    column: Column
    data: Any
    """Numbers as float64, or int64 where that would round them; levels as their codes; dates as datetime64[D];
    and text as objects. A gap is NaN, MISSING, NaT or ""."""
    gaps: Any
    """Which cells hold no value. One that holds a wrong value is no gap."""


class Converter:
    """Converts one column of several sheets, and notes each wrong cell in `problems`."""

    def __init__(self, column: Column, sheets: list[Sheet], notation: Notation) -> None:
        self._column, self._notation = column, notation
        self._parts = [(sheet, sheet.find(column.source)) for sheet in sheets]
        self._starts = np.cumsum([0, *(sheet.length for sheet in sheets)])
        self._numbers: Any = None
        self.problems = Problems()

    def complain(self, wrong: Any, expected: Any) -> None:
        """Notes the cells that the mask `wrong` picks from all the sheets' rows."""
        for (sheet, cells), start in zip(self._parts, self._starts, strict=False):
            rows = np.flatnonzero(wrong[start : start + sheet.length])
            self.problems.add_cells(sheet, self._column.source, cells, rows, expected)

    def texts(self) -> Any:
        return pa.chunked_array([chunk for _, cells in self._parts for chunk in cells.texts.chunks], pa.string())

    def numbers(self) -> Any:
        if self._numbers is None:
            parts = [self._notation.numbers(cells, self._column.unit) for _, cells in self._parts]
            self._numbers = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return self._numbers

    def types(self) -> Iterator[tuple[Sheet, Any]]:
        """The Arrow type of the column in each sheet that gives it one."""
        return ((sheet, cells.array.type) for sheet, cells in self._parts if cells.typed)

    def _refuse_types(self, is_right: Any, expected: str) -> bool:
        wrong = [(sheet, kind) for sheet, kind in self.types() if not (is_right(kind) or pa.types.is_null(kind))]
        for sheet, kind in wrong:
            self.problems.add(f'{sheet.label}: "{self._column.source}" has the type {kind!s:.100}; {expected}.')
        return bool(wrong)

    def holds_text(self, even_among_numbers: bool) -> bool:
        """For an undeclared column: whether a file gives it that type, or its cells are words rather than numbers."""
        if kinds := [kind for _, kind in self.types()]:
            return pa.string() in kinds
        is_number = np.isfinite(self.numbers())
        if is_number.all():
            return even_among_numbers and self._has_long_ids()
        others = self.texts().filter(~is_number)
        if not is_number.any():
            filled = others.filter(pc.not_equal(others, ""))
            is_date = matching(filled, r"\d\d?\.\d\d?\.(\d\d){1,2}")
            is_spelled_number = matching(filled, r"[-+]?[\d.,]*\d[.,]?") & ~is_date
            return len(filled) > 0 and not (is_spelled_number | matching(filled, LIKELY_MISSING)).all()
        words = np.count_nonzero(~matching(others, f"{LIKELY_MISSING}|{NUMBER_LIKE}"))
        return bool(even_among_numbers and words >= np.count_nonzero(is_number))

    def _has_long_ids(self) -> bool:
        return bool((abs(self.numbers()) >= 2.0**63).any() and matching(self.texts(), r"\d+").all())

    def as_stored(self) -> Values | None:
        """For an undeclared column: its bytes, times or lists, if a file gives it such a type."""
        kinds = [kind for _, kind in self.types() if not (parquet.is_number(kind) or kind == pa.string())]
        if not kinds:
            return None
        nothing = Values(
            replace(self._column, type="other"), np.zeros(self._starts[-1]), np.zeros(self._starts[-1], bool)
        )
        if self._refuse_types(parquet.is_served_as_stored, "that is not read. Leave it out of columns"):
            return nothing
        for sheet, cells in self._parts:
            if cells.array.type != kinds[0]:
                self.problems.add(
                    f'{sheet.label}: "{self._column.source}" is not of the type {kinds[0]}, as elsewhere.'
                )
            for row in parquet.null_rows(cells.array)[:1]:
                self.problems.add(
                    f'{sheet.where(row)}: "{self._column.source}" is null or holds a null. Fill it in, or leave it out '
                    "of columns."
                )
        if self.problems.lines:
            return nothing
        return replace(nothing, data=np.concatenate([parquet.stored_values(cells.array) for _, cells in self._parts]))

    def convert(self, column: Column) -> Values:
        """Converts the cells. `column` is the one given at first, with its type decided."""
        is_declared = self._column.type != "undeclared"
        if column.type == "number":
            refused = self._refuse_types(
                lambda kind: parquet.is_number(kind) or (is_declared and kind == pa.string()),
                "expected numbers. Leave it out of columns, or list it in floats if it is text",
            )
        else:
            refused = self._refuse_types(
                lambda kind: parquet.is_number(kind) or parquet.is_time(kind) or kind == pa.string(),
                f"expected {column.type}. Leave it out of columns",
            )
        if refused:
            return Values(column, np.zeros(self._starts[-1], np.int32), np.zeros(self._starts[-1], bool))
        convert = {"number": self._number, "levels": self._levels, "date": self._dates}.get(column.type, self._text)
        return Values(column, *convert(column))

    def _is_missing(self, column: Column, rows: Any) -> Any:
        """Of the cells that the mask `rows` picks, which are empty or hold a code for missing."""
        found = np.zeros(len(rows), bool)
        if rows.any():
            codes = pa.array([code.lower() for code in (*NO_VALUE, *column.missing)])
            for (sheet, cells), start in zip(self._parts, self._starts, strict=False):
                own = np.flatnonzero(rows[start : start + sheet.length])
                found[start + own] = as_numpy(pc.is_in(pc.utf8_lower(cells.take(own).texts), codes))
        return found

    def _number(self, column: Column) -> tuple[Any, Any]:
        values = self.numbers()
        wrong = ~np.isfinite(values)
        gaps = self._is_missing(column, wrong)
        self.complain(wrong & ~gaps, self._why_no_number)
        if column.missing:
            codes = Cells(pa.chunked_array([column.missing]))
            gaps |= np.isin(values, [*Notation().numbers(codes), *self._notation.numbers(codes)])
        values[wrong | gaps] = np.nan
        if column.range:
            low, high = column.range
            expected = f"expected {low:g} to {high:g}. Correct it, list it in missing, or widen the range."
            self.complain((values < low) | (values > high), expected)
        if np.fmax.reduce(values, initial=0) >= _EXACT_FLOATS or np.fmin.reduce(values, initial=0) <= -_EXACT_FLOATS:
            return self._exact(values, gaps), gaps
        return values, gaps

    def _exact(self, values: Any, gaps: Any) -> Any:
        """Large values as int64, if they are written as whole numbers. One that would be rounded is refused."""
        large = abs(values) >= _EXACT_FLOATS
        texts = self._notation.plain(self.texts().filter(large)).to_pylist()
        written = [Decimal(text or "0.5") for text in texts]  # text that is no plain number counts as a fraction
        if any(number.as_tuple().exponent != 0 for number in written) or (values[~gaps] % 1).any():
            return values
        if not gaps.any() and self._column.type == "undeclared" and all(abs(number) < 2**63 for number in written):
            exact = np.where(large, 0, values).astype(np.int64)
            exact[large] = list(map(int, written))
            return exact
        large[large] = [Decimal(value) != number for value, number in zip(values[large], written, strict=True)]
        self.complain(large, "that would be rounded, as such values do not fit int64 or a float. Declare it an id.")
        return values

    def _why_no_number(self, text: str) -> str:
        if re.fullmatch(LIKELY_MISSING, text, re.IGNORECASE):
            return f"expected a number. If that stands for a gap, give the column missing: [{text!r}]."
        if re.fullmatch(r"\d{1,4}([-./])\d\d?\1\d{1,4}", text):
            return 'expected a number. If it is a date, give the column a format, such as date: "%d.%m.%Y".'
        if re.fullmatch(r"[-+−]?\d[\d.,'’\s]*", text):
            marks = 'decimal: ","' if self._notation.decimal == "." else 'decimal: "."'
            return f'expected a number. Set the marks that the file uses, such as {marks} or thousands: ",".'
        return "expected a finite number. Correct it, or give the column its levels, unit or codes for missing."

    def _levels(self, column: Column) -> tuple[Any, Any]:
        missing = set(map(folded, (*NO_VALUE, *column.missing)))

        def code(text: str) -> int:
            # A column of codes with gaps is often written as floats.
            for key in (folded(text), re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)):
                if key in column.codes or key in missing:
                    return column.codes.get(key, MISSING)
            return _UNKNOWN

        found, which = distinct(self.texts())
        codes = np.array(list(map(code, found)), np.int16)[which]
        known = ", ".join(list(column.codes)[:_LEVELS_SHOWN]) + (", ..." if len(column.codes) > _LEVELS_SHOWN else "")
        self.complain(codes == _UNKNOWN, f"expected one of {known}. Correct it, or add it to the levels or classes.")
        return np.maximum(codes, MISSING), codes == MISSING

    def _dates(self, column: Column) -> tuple[Any, Any]:
        latest = column.range[1] if column.range and column.range[1] < datetime.date.max else None
        dates = read_dates(self.texts(), column.date, latest)
        gaps = self._is_missing(column, np.isnat(dates) | bool(column.missing))
        dates[gaps] = np.datetime64("NaT")
        example = "45365" if column.date == SERIAL_DATE else datetime.datetime(2024, 3, 14).strftime(column.date)
        expected = f"expected a date such as {example}. Correct it, list it in missing, or set the format in date."
        self.complain(np.isnat(dates) & ~gaps, expected)
        if column.range:
            low, high = map(np.datetime64, column.range)
            expected = f"expected {low} to {high}. Correct it, list it in missing, or widen the range."
            self.complain((dates < low) | (dates > high), expected)
        elif "%y" in column.date:
            expected = (
                "its century is unclear. Give the column a range, which ends on the latest date that it can hold."
            )
            self.complain(dates > np.datetime64("today"), expected)
        return dates, gaps

    def _text(self, column: Column) -> tuple[Any, Any]:
        """Text that a file types, or that the config declares, is kept as it is."""
        is_kept = column.type == "text" and (self._column.type == "text" or any(self.types()))
        chunks = []
        for _, cells in self._parts:
            own = pc.fill_null(cells.array, "") if is_kept and cells.typed and cells.is_text else cells.texts
            chunks += own.chunks
        texts = pa.chunked_array(chunks, pa.string())
        gaps = as_numpy(pc.is_in(texts, pa.array([*([""] if is_kept else NO_VALUE), *column.missing])))
        return np.where(gaps, "", as_numpy(texts)), gaps
