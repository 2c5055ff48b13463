"""Reads all the sources of a table into checked columns."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from legation_envoy.readers.labels import Classes, doubtful_classes, folded
from legation_envoy.readers.tables.conversion import NO_VALUE, Converter, Values
from legation_envoy.readers.tables.dictionary import MAX_LEVELS, Column, with_levels
from legation_envoy.readers.tables.numbers import without_unit
from legation_envoy.readers.tables.problems import Problems
from legation_envoy.readers.tables.settings import Settings
from legation_envoy.readers.tables.sheets import Cells, Sheet, distinct, name_key
from legation_envoy.readers.tables.sources import Source
from legation_envoy.readers.tables.totals import find_totals, report_stray_rows, without_skipped, without_unnamed_totals
from legation_envoy.readers.threads import on_all_cores
from legation_shared.errors import ConfigError, choices

FLOAT32_WHOLE = 2**24  # from here on, float32 rounds whole numbers


class Contents:
    """The rows of all datasets, one after another. It raises one error that tells everything wrong with them.

    Attributes:
        columns: All but the target.
        parts: Which rows each dataset has.
        classes: Of a target that has levels.
        skipped: How many rows were left out as no records.
    """

    def __init__(self, sources: dict[str, list[Source]], settings: Settings) -> None:
        self._settings, self._problems = settings, Problems()
        self._sheets: list[Sheet] = []
        self.skipped = 0
        self.parts: dict[str, slice] = {}
        for name, own in sources.items():
            start = self._length()
            self._sheets += map(self._read, own)
            self.parts[name] = slice(start, self._length())
        self.classes: Classes | None = None
        values = self._convert_all()
        self._problems.raise_any()
        self._sheets.clear()
        pa.default_memory_pool().release_unused()  # or the loader would keep the size of the files
        self.target: Values | None = values.pop() if settings.target else None
        self.columns: list[Values] = values

    @property
    def with_target(self) -> list[Values]:
        """All the columns, with any target last."""
        return [*self.columns, self.target] if self.target else self.columns

    def _length(self) -> int:
        return sum(sheet.length for sheet in self._sheets)

    def _convert_all(self) -> list[Values]:
        """Converts every column. The target comes last."""
        settings = self._settings
        columns = [settings.declared(column) for column in settings.columns or self._all_columns()]
        if settings.target:
            columns.append(settings.declared(settings.target))
        self._check_names(columns)
        converters = [Converter(column, self._sheets, settings.notation) for column in columns]
        values = on_all_cores(self._convert, list(zip(columns, converters, strict=True)))
        for converter in converters:
            self._problems.lines += converter.problems.lines
        for sheet in self._sheets:
            self._check_marks(sheet, [found.column for found in values if found.column.type == "number"])
        return values

    def _read(self, source: Source) -> Sheet:
        settings = self._settings
        sheet = source.read(settings.layout)
        self.skipped += sheet.length + len(sheet.misshapen)
        sheet = without_skipped(sheet, settings.skip or [])
        if settings.skip != []:
            sheet = without_unnamed_totals(sheet, settings.notation)
        self.skipped -= sheet.length + len(sheet.misshapen)
        levels = {level for column in (*settings.columns, settings.target) if column for level in column.codes}
        totals = [] if settings.skip == [] else find_totals(sheet, settings.notation, levels)
        report_stray_rows(sheet, totals, self._problems)
        return sheet.without(totals)

    def _all_columns(self) -> list[Column]:
        if self._settings.is_dictionary:
            return []
        first, target = self._sheets[0], self._settings.target
        for sheet in self._sheets:
            unnamed = [cells for name, cells in zip(sheet.names, sheet.columns, strict=True) if not name]
            are_alike = set(map(name_key, sheet.names)) - {""} == set(map(name_key, first.names)) - {""}
            if not are_alike or any(distinct(cells.texts)[0] not in ([], [""]) for cells in unnamed):
                raise ConfigError(
                    f"{sheet.label} has the columns {sheet.names}; expected a name for each, and the same names in "
                    "every file. List those to use in columns."
                )
        return [
            Column(name, name) for name in first.names if name and not (target and folded(name) == folded(target.name))
        ]

    def _check_names(self, columns: list[Column]) -> None:
        names = [column.name for column in columns]
        if unread := (self._settings.text | self._settings.floats) - set(map(folded, names)):
            name = min(unread)
            raise ConfigError(f'text or floats names "{name}", which is not read. {choices(name, names)}')
        absent = Problems()
        for sheet, column in itertools.product(self._sheets, columns):
            try:
                sheet.find(column.source)
            except ConfigError as error:
                absent.add(str(error))
        absent.raise_any()

    def _convert(self, work: tuple[Column, Converter]) -> Values:
        column, converter = work
        settings = self._settings
        is_target = settings.target is not None and column.name == settings.target.name
        if column.type == "undeclared":
            if settings.target is None and (stored := converter.as_stored()):
                return stored
            column = self._with_type(column, converter, is_target)
        values = converter.convert(column)
        if is_target:
            self._check_target(values, converter)
        elif settings.target is None:
            if column.type == "number" and not settings.is_dictionary:
                self._check_gaps(values, converter)
        elif column.is_feature:
            self._check_gaps(values, converter)
            self._check_rounding(values, converter)
        return values

    def _with_type(self, column: Column, converter: Converter, is_target: bool) -> Column:
        is_feature = self._settings.target is not None and not is_target
        if is_feature or not converter.holds_text(even_among_numbers=not is_target):
            return replace(column, type="number")
        return self._with_found_classes(column, converter) if is_target else replace(column, type="text")

    def _with_found_classes(self, column: Column, converter: Converter) -> Column:
        texts, which = distinct(converter.texts())
        counts = {text: count for text, count in zip(texts, np.bincount(which), strict=True) if text not in NO_VALUE}
        if not 0 < len(counts) <= MAX_LEVELS:
            raise ConfigError(f'The target "{column.name}" has {len(counts):,} classes; expected 1 to {MAX_LEVELS:,}.')
        if np.isfinite(converter.numbers()).all() and not all(map(str.isdigit, counts)):
            raise ConfigError(
                f'The target "{column.name}" is stored as text, but its cells look like numbers. List it in floats, '
                "or give its classes."
            )
        doubts = doubtful_classes(counts)
        converter.complain(
            np.array([text in doubts for text in texts])[which],
            lambda text: f"{doubts[text]}. Correct it or, if it is a class, list all classes.",
        )
        self.classes = Classes(counts, None)
        return with_levels(column.name, column.source, self.classes.names or sorted(counts, key=int))

    def _check_target(self, values: Values, converter: Converter) -> None:
        converter.complain(values.gaps, "expected a target in every row. Fill it in, or remove the row.")
        if values.column.type == "levels":
            self.classes = self.classes or Classes([], values.column.levels)
        elif values.column.type == "number":
            self._check_overflow(values, converter)

    def _check_gaps(self, values: Values, converter: Converter) -> None:
        if self._settings.missing is None:
            converter.complain(values.gaps, "expected a value. Fill it in, or set missing to a number for such cells.")

    def _check_rounding(self, values: Values, converter: Converter) -> None:
        data = values.data
        if values.column.type != "number" or not self._check_overflow(values, converter):
            return
        if not (data[~values.gaps] % 1 > 0).any():
            with np.errstate(over="ignore", invalid="ignore"):
                stored = data.astype(self._settings.dtype)
                is_rounded = np.isfinite(stored) & (stored.astype(data.dtype) != data)
            converter.complain(
                is_rounded,
                f"{self._settings.dtype} would round that. Declare an id or a date as such, or set dtype: float64.",
            )

    def _check_overflow(self, values: Values, converter: Converter) -> Any:
        """Notes numbers past the dtype's range. Returns whether any is large enough to be rounded by a whole."""
        largest = max(np.fmax.reduce(values.data, initial=0), -np.fmin.reduce(values.data, initial=0))
        if largest > (limit := np.finfo(self._settings.dtype).max):
            converter.complain(abs(values.data) > limit, "that is too large. Correct it, or set dtype: float64.")
        return largest > FLOAT32_WHOLE

    def _check_marks(self, sheet: Sheet, columns: list[Column]) -> None:
        """Asks what 1.250 means, unless `thousands` or any other number in the file tells."""
        notation = self._settings.notation
        if notation.thousands is not None or any(cells.typed for cells in sheet.columns):
            return
        doubted = []
        for column in columns:
            cells = sheet.find(column.source)
            if column.unit:
                cells = Cells(without_unit(cells.texts, column.unit), numbers=cells.numbers)
            example, is_decimal = notation.marked(cells)
            if is_decimal:
                return
            if example and notation.suggests_thousands(cells, sheet.separator):
                doubted.append((column, cells, example))
        for column, cells, example in doubted:
            mark = notation.decimal
            other = "," if mark == "." else "."
            row = cells.texts.index(example).as_py()
            self._problems.add(
                f'{sheet.where(row)}: "{column.source}" is {example!r}, where "{mark}" could mark thousands or '
                f'decimals. For thousands, set thousands: "{mark}" and decimal: "{other}". For decimals, set '
                'thousands: "".'
            )
