"""Parquet files, whose columns keep their types."""

import re
from typing import Any

import numpy as np

from legation_envoy.readers.sheets import Kind, Sheet
from legation_shared.errors import ConfigError

_NUMBER = r"BOOLEAN|U?(TINYINT|SMALLINT|INTEGER|BIGINT)|FLOAT|DOUBLE"
_KINDS: dict[Kind, str] = {
    "number": rf'{_NUMBER}|DECIMAL\(\d+,\d+\)|"?NULL"?',
    "text": r"VARCHAR|UUID|JSON",
    "value": rf"BLOB|DATE|TIMESTAMP(_NS| WITH TIME ZONE)?|({_NUMBER}|VARCHAR)\[\d*\]",
}


class ParquetSheet(Sheet):
    _advice = "Check that it is a whole Parquet file."

    def _load(self, pattern: str) -> list[str]:
        source = "read_parquet(?, hive_partitioning = false)"
        columns = self._database.execute(f"DESCRIBE SELECT * FROM {source}", [pattern]).fetchall()
        stored = self._database.execute("SELECT name FROM parquet_schema(?)", [pattern]).fetchall()
        if renamed := sorted({name for name, *_ in columns} - {name for (name,) in stored}):
            raise ConfigError(
                f"{self.path} has columns whose names are empty or differ only in letter case, near "
                f'"{renamed[0]}". Give each a name of its own.'
            )
        aliases = [f"c{at}" for at in range(len(columns))]
        self._database.execute(f"CREATE TABLE t AS SELECT * FROM {source} AS file({', '.join(aliases)})", [pattern])
        kept = [at for at, (name, *_) in enumerate(columns) if not name.startswith("__index_level_")]  # from pandas
        self._cells = [aliases[at] for at in kept]
        self._types = [str(columns[at][1]) for at in kept]
        return [columns[at][0] for at in kept]

    def type_name(self, name: str) -> str:
        return self._types[self._position(name)]

    def kind(self, name: str) -> Kind:
        return next((kind for kind in _KINDS if re.fullmatch(_KINDS[kind], self.type_name(name))), "unknown")

    def values(self, name: str) -> Any:
        """Bytes, datetime64 (in UTC where there is a time zone), or for each row an array or a list of text."""
        cell, type_name = self._cell(name), self.type_name(name)
        is_list = type_name.endswith("]")
        gaps = f"{cell} IS NULL" + (f" OR list_count({cell}) < len({cell})" if is_list else "")
        if (empty := self._select(gaps)).any():
            raise ConfigError(
                f'{self.path}, data row {empty.argmax() + 1}: "{name}" is null or holds a null. Fill it in, or leave '
                "it out of columns."
            )
        column = self._select(cell)
        if type_name == "DATE":
            return column.astype("datetime64[D]")
        if type_name == "BLOB":
            return np.fromiter(map(bytes, column), object, len(column))
        if is_list:
            rows = (row.tolist() if type_name.startswith("VARCHAR") else np.asarray(row) for row in column)
            return np.fromiter(rows, object, len(column))
        return np.asarray(column)
