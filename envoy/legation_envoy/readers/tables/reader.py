"""The reader of tables: CSV, TSV, Excel, Parquet and SQL."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from legation_envoy.readers.base import Fields, Reader, Records
from legation_envoy.readers.grouping import refuse_shared_ids
from legation_envoy.readers.labels import folded
from legation_envoy.readers.tables.dictionary import Dictionary
from legation_envoy.readers.tables.sources import find_sources
from legation_shared.errors import ConfigError
from legation_shared.extras import needing


class Table(Reader):
    """Rows under a header. With `target`, samples are `(vector, target)`; without, dicts of cells.

    Columns are found by name, in any order and letter case. The rows are read into memory.

    Args:
        path: Files, or with `query` a SQLite file or a database's URL.
        columns: A dictionary from the study's names to what each holds, or a list of names. By default all.
            `sample` means the same.
        target: A column of numbers, or of class names, which become labels.
        classes: The class names in label order.
        text: Without a dictionary, columns to keep as text though their cells are numbers.
        floats: Columns to read as floats though their cells are whole numbers or, in Parquet, text.
        missing: The number for empty cells. Without it they are errors, but in the dicts that a dictionary gives.
        decimal, thousands: The marks in numbers. "" says that there is none for thousands.
        encoding: Any Python codec.
        separator: Needed only if it is none of , ; | and tab.
        quotes: Whether quotes enclose cells (true) or are part of the text (false). Needed only where that is unclear.
        skip: Leaves out the rows whose first filled cell is one of these, where * stands for any text.
        sheet, query: The worksheet or the SQL, or a dict of them by dataset.
        password_env: The environment variable that holds the database's password.
        dtype: Of the vector, and of a target with fractions.

    Attributes:
        features: With `target`, what each place of the vector holds.
    """

    def __init__(
        self,
        path: Any,
        columns: Fields | Dictionary = None,
        target: str | None = None,
        *,
        sample: Fields | Dictionary = None,
        classes: list[str] | None = None,
        text: Fields = None,
        floats: Fields = None,
        missing: float | None = None,
        decimal: Literal[".", ","] | None = None,
        thousands: str | None = None,
        encoding: str = "utf-8",
        separator: str | None = None,
        quotes: bool | None = None,
        skip: Fields = None,
        sheet: str | dict[str, str] | None = None,
        query: str | dict[str, str] | None = None,
        password_env: str | None = None,
        dtype: Literal["float32", "float64"] = "float32",
        shard_id: int = 0,
        num_shards: int = 1,
        description: str = "",
    ) -> None:
        with needing("tables"):
            from legation_envoy.readers.tables import agreement, contents, rows, settings
        super().__init__(path, None, None, shard_id, num_shards, description)
        if columns and sample:
            raise ConfigError("Both columns and sample are set, which mean the same. Keep one.")
        self._settings_for: Callable[..., settings.Settings] = partial(
            settings.Settings.of,
            decimal=decimal,
            thousands=thousands,
            encoding=encoding,
            separator=separator,
            quotes=quotes,
            skip=skip,
        )
        self._settings = self._settings_for(columns or sample, target, classes, text, floats, missing, dtype=dtype)
        self._sources = find_sources(self._paths, sheet, query, password_env)
        self._paths = {name: self._paths.get(name, path) for name in self._sources}
        self.dataset_types = tuple(self._sources)
        self._refuse_shared({name: {s.identity: s.place for s in own} for name, own in self._sources.items()})
        self._contents = found = contents.Contents(self._sources, self._settings)
        self.columns = [values.column.name for values in found.columns]
        self.classes = found.classes.names if found.classes else None
        pairs = None
        if found.target:
            features = rows.features(found, self._settings)
            pairs = rows.vectors(features, self._settings), rows.labels(found, self._settings)
            self.features = rows.feature_names(features)
        self.vocabularies = agreement.table_vocabularies(found, self._settings, pairs and pairs[1])
        self._rows = {name: rows.TableRows(found, self._settings, pairs, part) for name, part in found.parts.items()}
        refuse_shared_ids({name: own.id_columns for name, own in self._rows.items()})

    def _open(self, dataset_type: str) -> Records:
        return self._rows[dataset_type]

    def _given_names(self) -> set[str]:
        return {column.name for column in self._settings.columns}

    def _keys(self, dataset_type: str, records: Records, by: str) -> Any:
        """The column `by` as text. If it is not served, it is read for this."""
        from legation_envoy.readers.tables import contents, rows

        served = [values for values in self._rows[dataset_type].values if folded(values.column.name) == folded(by)]
        if served:
            return rows.texts_of(served[0])
        sources = {dataset_type: self._sources[dataset_type]}
        return rows.texts_of(contents.Contents(sources, self._settings_for({by: "id"})).columns[0])

    def summary(self) -> list[str]:
        from legation_envoy.readers.tables.summary import summarise

        lines = summarise(self._contents.with_target)
        if self._contents.skipped:
            lines.append(f"skipped:      {self._contents.skipped:,} row(s)")
        if self._contents.target:
            lines.append(f"vector:       {', '.join(self.features)}")
        return [
            *lines,
            *dict.fromkeys(words.line for words in self.vocabularies.values() if words.line and not words.written),
        ]
