"""One CSV, TSV or Parquet file as named columns, read by DuckDB."""

import csv
import gzip
import itertools
import statistics
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from legation_envoy.readers.labels import folded
from legation_shared.errors import ConfigError, choices
from legation_shared.extras import needing

_TITLE_ROWS = 50
_BLANK = "' \t\r\n\u00a0'"


class Sheet:
    def __init__(self, path: Path, encoding: str, decimal: str, expected: Collection[str] = ()) -> None:
        """Names that are `expected` confirm which row is the header."""
        self._expected = set(map(folded, expected))
        with needing("tables"):
            import duckdb
        self.path, self._decimal, self._typed = path, decimal, path.suffix.lower() in (".parquet", ".pq")
        if encoding not in ("utf-8", "utf-16", "latin-1"):
            raise ConfigError(
                f'encoding is {encoding!r}; expected "utf-8", "utf-16" or, as for Windows-1252, "latin-1".'
            )
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
        self._database: Any = duckdb.connect(config=offline)  # type: ignore[arg-type]
        pattern = "".join(f"[{c}]" if c in "*?[" else c for c in str(path))
        try:
            self._database.execute("SET enable_progress_bar = false")
            self.names = self._load_parquet(pattern) if self._typed else self._load_text(pattern, encoding)
        except (duckdb.Error, OSError, EOFError, UnicodeError, zlib.error) as error:
            reason = " ".join(str(error).partition("Possible")[0].partition("The search space")[0].split())[:400]
            raise ConfigError(
                f"Cannot read {path}: {reason} Save it as UTF-8 CSV, with uniform line ends and no row longer than the "
                'header, or set encoding to "utf-16" or "latin-1".'
            ) from None
        self.length = int(self._database.execute("SELECT count(*) FROM t").fetchall()[0][0])

    def _create(self, query: str, *arguments: str) -> dict[str, str]:
        """Makes the table, and returns the columns' types by name."""
        self._database.execute(f"CREATE TABLE t AS {query}", arguments)
        return {name: kind for name, kind, *_ in self._database.execute("DESCRIBE t").fetchall()}

    def _load_parquet(self, pattern: str) -> list[str]:
        kinds = self._create("SELECT * FROM read_parquet(?, hive_partitioning = false)", pattern)
        kinds = {name: kind for name, kind in kinds.items() if not name.startswith("__index_level_")}  # from pandas
        self._cells = ['"' + name.replace('"', '""') + '"' for name in kinds]
        self._numeric = [
            (kind.startswith(("DOUBLE", "FLOAT", "DECIMAL")) and "[" not in kind) or kind.endswith(("INT", "INTEGER"))
            for kind in kinds.values()
        ]
        return list(kinds)

    def _load_text(self, pattern: str, encoding: str) -> list[str]:
        options = "header = false, all_varchar = true, null_padding = true, comment = '', quote = '\"', escape = '\"'"
        separator = self._separator(pattern, f"{options}, encoding = ?", encoding)
        options += ", parallel = false, hive_partitioning = false, encoding = ?" + f", delim = '{separator}'" * (
            separator != ","
        )
        query = f"SELECT nullif(trim(COLUMNS(*), {_BLANK}), '') FROM read_csv(?, {options})"
        columns = [f'"{name}"' for name in self._create(query, pattern, encoding)]
        self._database.execute(f"DELETE FROM t WHERE coalesce({', '.join(columns)}) IS NULL")
        used = self._database.execute("SELECT count(COLUMNS(*)) FROM t").fetchone()
        self._cells = [column for column, count in zip(columns, used, strict=True) if count]
        self._numeric = [False] * len(self._cells)
        return self._take_header()

    def _take_header(self) -> list[str]:
        """Finds the header, and removes it and any title above it from the table."""
        top = self._database.execute(
            f"SELECT {', '.join([*self._cells, 'rowid'])} FROM t LIMIT {_TITLE_ROWS}"
        ).fetchall()
        width = len(self._cells)
        # A title fills fewer cells than most rows. A header fills all, but for the first where pandas wrote its index.
        filled = [sum(map(bool, row[:width])) for row in top]
        usual = statistics.median_high(filled or [0])
        header = next(
            (row for row, count in zip(top, filled, strict=True) if count >= usual - (row[0] is None and count > 1)),
            None,
        )
        if header is None or not all(header[1:width]) or all(_is_number(name) for name in header[:width] if name):
            raise ConfigError(
                f"{self.path} has no header that names each of its {width} column(s). Add one, or look for a row "
                "with more cells than the header."
            )
        if width == 1 and set(header[0]) & set(",;\t"):
            raise ConfigError(
                f"Cannot read {self.path}: its rows do not split alike. Look for a quote that is never closed."
            )
        if header is not top[0] and not self._expected & {folded(name) for name in header[:width]}:
            below = next((row for row in top if row[-1] > header[-1]), header)
            if not any(
                a and b and _is_number(b) and not _is_number(a) for a, b in zip(header[:width], below, strict=False)
            ):
                raise ConfigError(
                    f"{self.path} starts with a row that has fewer cells than the next, and it is unclear which is the "
                    "header. Remove any title, name every column, or list the names in columns."
                )
        self._database.execute("DELETE FROM t WHERE rowid <= ?", [header[-1]])
        return [name or "" for name in header[:width]]

    def _separator(self, pattern: str, options: str, encoding: str) -> str:
        """Also reads the file through once: DuckDB checks no gzip checksum, and drops all after an open quote."""
        sniffed = self._database.execute(f"SELECT Delimiter FROM sniff_csv(?, {options})", [pattern, encoding])
        separator = str(sniffed.fetchall()[0][0])
        with (gzip.open if self.path.suffix == ".gz" else open)(self.path, "rt", encoding=encoding, newline="") as file:
            first = file.readline()
            if separator == self._decimal:
                separator = next((other for other in ";\t" if other in first), separator)
            rows, start, row = csv.reader(itertools.chain([first], file, ["end"]), delimiter=separator), 0, None
            with suppress(csv.Error):
                for row in rows:
                    start = rows.line_num if row[-1:] and not row[-1].endswith("\nend") else start
        if row != ["end"]:
            raise ConfigError(f'{self.path}: a quote (") after line {start} is never closed. Close it, or remove it.')
        return separator

    def _position(self, name: str) -> int:
        found = [at for at, own in enumerate(self.names) if own == name]
        found = found or [at for at, own in enumerate(self.names) if folded(own) == folded(name)]
        if len(found) != 1:
            raise ConfigError(f'{self.path} has {len(found)} columns named "{name}". {choices(name, self.names)}')
        return found[0]

    def _select(self, expression: str) -> Any:
        return self._database.execute(f"SELECT {expression} AS v FROM t ORDER BY rowid").fetchnumpy()["v"]

    def _text(self, name: str) -> str:
        return f"nullif(trim({self._cells[self._position(name)]}::VARCHAR, {_BLANK}), '')"

    def texts(self, name: str) -> list[str]:
        return list(self._select(f"coalesce({self._text(name)}, '')"))

    def _spelled(self, name: str) -> str:
        if self._numeric[at := self._position(name)]:
            return self._cells[at]
        text = self._text(name) if self._typed else self._cells[at]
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


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text.replace(",", "."))))
    except ValueError:
        return False
