"""One file of a table as named columns, held by DuckDB."""

import zlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Literal

import numpy as np

from legation_envoy.readers.labels import folded
from legation_shared.errors import ConfigError, choices
from legation_shared.extras import needing

BLANK = "' \t\r\n\u00a0'"

Kind = Literal["untyped", "number", "text", "value", "unknown"]
"""A text file's cells are untyped. "value" stands for bytes, times and lists, and "unknown" for what is not read."""


class Sheet(ABC):
    """Its rows are in the table `t`, whose columns never bear the file's own names."""

    header_is_clear = True
    """Whether the names are known not to be a record."""
    _advice = ""

    def __init__(self, path: Path, decimal: str) -> None:
        with needing("tables"):
            import duckdb
        self.path, self._decimal = path, decimal
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
        self._database: Any = duckdb.connect(config=offline)  # type: ignore[arg-type]
        self._cells: list[str] = []
        try:
            self._database.execute("SET enable_progress_bar = false")
            self.names = self._load("".join(f"[{c}]" if c in "*?[" else c for c in str(path)))
        except (duckdb.Error, OSError, EOFError, UnicodeError, zlib.error) as error:
            reason = " ".join(str(error).partition("Possible")[0].partition("The search space")[0].split())[:400]
            raise ConfigError(f"Cannot read {path}: {reason} {self._advice}") from None
        self.length = int(self._database.execute("SELECT count(*) FROM t").fetchall()[0][0])

    @abstractmethod
    def _load(self, pattern: str) -> list[str]:
        """Makes the table, sets `_cells` to the SQL of its columns, and returns their names."""

    def kind(self, name: str) -> Kind:
        return "untyped"

    def type_name(self, name: str) -> str:
        return "text"

    def values(self, name: str) -> Any:
        """A column of the kind "value", as an array."""
        raise NotImplementedError

    def _position(self, name: str) -> int:
        found = [at for at, own in enumerate(self.names) if own == name]
        found = found or [at for at, own in enumerate(self.names) if folded(own) == folded(name)]
        if len(found) != 1:
            raise ConfigError(f'{self.path} has {len(found)} columns named "{name}". {choices(name, self.names)}')
        return found[0]

    def _cell(self, name: str) -> str:
        return self._cells[self._position(name)]

    def _select(self, expression: str) -> Any:
        return self._database.execute(f"SELECT {expression} AS v FROM t ORDER BY rowid").fetchnumpy()["v"]

    def _text(self, name: str) -> str:
        return f"nullif(trim({self._cell(name)}::VARCHAR, {BLANK}), '')"

    def texts(self, name: str) -> list[str]:
        return list(self._select(f"coalesce({self._cell(name)}::VARCHAR, '')"))

    def _spelled(self, name: str) -> str:
        if self.kind(name) == "number":
            return self._cell(name)
        text = self._cell(name) if self.kind(name) == "untyped" else self._text(name)
        # DuckDB would read 2020_01 as a number.
        return f"translate({text}, '_,.', '?.,')" if self._decimal == "," else f"replace({text}, '_', '?')"

    def floats(self, name: str) -> Any:
        """NaN where a cell is empty or no number. True and false count as 1 and 0."""
        cell = self._spelled(name)
        truth = f"CASE lower({cell}::VARCHAR) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
        return np.array(self._select(f"coalesce(try_cast({cell} AS DOUBLE), {truth}, 'nan'::DOUBLE)"))

    def exact_integers(self, name: str) -> Any:
        return np.ma.filled(self._select(f"try_cast({self._spelled(name)} AS BIGINT)"), 0)

    def empty(self, name: str) -> Any:
        return self._select(f"coalesce(lower({self._text(name)}) IN ('na', 'n/a', 'nan'), true)")
