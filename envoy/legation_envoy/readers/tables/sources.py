"""Where a table's rows come from: files, worksheets or a query."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from legation_envoy.readers.paths import find_files, identity_of
from legation_shared.errors import ConfigError

if TYPE_CHECKING:
    from legation_envoy.readers.tables.sheets import Sheet

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
SQLITE_PREFIX = "sqlite:///"


class SeveralSheets(ConfigError):
    """A workbook has several worksheets that could be meant."""

    def __init__(self, path: Path, names: list[str]) -> None:
        super().__init__(f"{path} has tables on the sheets {names}. Choose one with sheet: NAME.")
        self.names = names


@dataclass(frozen=True)
class Layout:
    """What is known about a file before it is opened."""

    expected: set[str] = field(default_factory=set)
    """The keys of names that its header holds."""
    encoding: str = "utf-8"
    separator: str | None = None
    quotes: bool | None = None
    is_vouched: bool = False
    """Whether a person has said that it has a header."""
    decimal: str | None = None
    """If it is given, columns that clearly hold fractions are read as floats at once, which is faster."""
    never_floats: set[str] = field(default_factory=set)
    """The keys of the columns that are exempt from that."""


@dataclass(frozen=True)
class Source:
    place: Path | str
    """A file, or the URL of a database."""
    sheet: str | None = None
    query: str | None = None
    password_env: str | None = None

    @property
    def identity(self) -> Hashable:
        place = identity_of(self.place) if isinstance(self.place, Path) else self.place
        return place, self.sheet and self.sheet.casefold(), self.query and tuple(self.query.split())

    def read(self, layout: Layout) -> "Sheet":
        """Reads the rows. Each format is imported only here, since each needs a package of its own."""
        if self.query is not None:
            from legation_envoy.readers.tables.database import read_query

            return read_query(self.place, self.query, self.password_env)
        path = Path(self.place)
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            from legation_envoy.readers.tables.workbook import read_workbook

            return read_workbook(path, self.sheet, layout)
        if self.sheet is not None:
            raise ConfigError(f"sheet is set, but {path} is no workbook. Remove that line.")
        if path.suffix.lower() in PARQUET_SUFFIXES:
            from legation_envoy.readers.tables.parquet import read_parquet

            return read_parquet(path)
        if is_sqlite(path):
            raise ConfigError(f"{path} is a SQLite database. Add a line such as: query: SELECT * FROM patients")
        from legation_envoy.readers.tables.delimited import read_delimited

        return read_delimited(path, layout)


def is_sqlite(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def is_url(path: Any) -> bool:
    return isinstance(path, str) and "://" in path and not path.startswith(SQLITE_PREFIX)


def find_sources(paths: dict[str, Any], sheet: Any, query: Any, password_env: str | None) -> dict[str, list[Source]]:
    """The sources of each dataset. Where `sheet` or `query` is given by dataset, one path serves them all."""
    names = next((list(map(str, given)) for given in (sheet, query) if isinstance(given, Mapping)), list(paths))
    if list(paths) != ["train"] and set(paths) != set(names):
        raise ConfigError(f"sheet or query is for {names}, but path for {list(paths)}. Give both alike.")
    sources = {}
    for name in names:
        own_sheet, own_query = (given[name] if isinstance(given, Mapping) else given for given in (sheet, query))
        places = _places(paths.get(name, paths.get("train")), has_query=own_query is not None)
        sources[name] = [Source(place, own_sheet and str(own_sheet), own_query, password_env) for place in places]
    return sources


def _places(path: Any, has_query: bool) -> list[Path] | list[str]:
    if not is_url(path):
        return find_files(path.removeprefix(SQLITE_PREFIX) if isinstance(path, str) else path, TABLE_SUFFIXES)
    if re.search(r"://[^/@]*:.*@|password=|pwd=", path, re.IGNORECASE):
        raise ConfigError(
            "path holds a password. Take it out, put it in a variable of the envoy's environment, and name that in "
            "password_env."
        )
    if not has_query:
        raise ConfigError(f"{path} is a database. Add a line such as: query: SELECT * FROM patients")
    return [path]
