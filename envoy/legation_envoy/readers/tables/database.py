"""The result of a SQL query, in an order that does not depend on the database."""

import datetime
import os
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from legation_envoy.readers.tables.sheets import Cells, Sheet, as_numpy, mixed_cells
from legation_shared.errors import ConfigError
from legation_shared.extras import needing

with needing("sql"):
    import sqlalchemy

_CONNECT_SECONDS = 10
_ROWS_AT_ONCE = 256
_PLAIN_TYPES: tuple[set[type], ...] = ({int}, {float}, {int, float}, {bool}, {str}, {bytes}, {datetime.date}, set())


def read_query(database: Path | str, query: str, password_env: str | None) -> Sheet:
    """Runs the query. `database` is a SQLite file or a URL. Nothing that the query does is committed."""
    password = _password(password_env)
    try:
        with needing("sql"):
            engine = _engine(database, password)
        with engine.connect() as connection:
            reading = connection.execution_options(postgresql_readonly=True, no_parameters=True)
            result = reading.exec_driver_sql(query)
            names = list(result.keys())
            fields = _by_column(result.partitions(_ROWS_AT_ONCE), len(names))
    except sqlalchemy.exc.SQLAlchemyError as error:
        reason = " ".join(str(getattr(error, "orig", error)).split())
        shown = reason.replace(password, "***") if password else reason
        raise ConfigError(f"The query failed at {database}: {shown}. Check path, query and password_env.") from None
    columns = list(map(_cells, fields))
    keys = pa.table(
        {str(at): cells.array for at, cells in enumerate(columns) if not pa.types.is_null(cells.array.type)}
    )
    if keys.num_columns:
        order = as_numpy(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]))
        columns = [cells.take(order) for cells in columns]
    return Sheet(f"The query at {database}", names, columns, len(fields[0]) if fields else 0)


def _by_column(partitions: Iterable[Sequence[Any]], width: int) -> list[list[Any]]:
    """Gathers each column's values. If all rows were held, Python's collector would walk them again and again."""
    fields: list[list[Any]] = [[] for _ in range(width)]
    for rows in partitions:
        for field, values in zip(fields, zip(*rows, strict=True), strict=True):
            field.extend(values)
    return fields


def _password(variable: str | None) -> str | None:
    if variable is not None and variable not in os.environ:
        # The name is not quoted, in case it is the password itself.
        raise ConfigError("password_env names a variable that is not set. Set it in the envoy's environment.")
    return None if variable is None else os.environ[variable]


def _engine(database: Path | str, password: str | None) -> Any:
    pool = sqlalchemy.NullPool
    if isinstance(database, Path):
        uri = f"{database.as_uri()}?mode=ro"
        return sqlalchemy.create_engine("sqlite://", creator=lambda: sqlite3.connect(uri, uri=True), poolclass=pool)
    url = sqlalchemy.make_url(database).set(password=password)
    arguments = {}
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
        arguments["connect_timeout"] = _CONNECT_SECONDS
    return sqlalchemy.create_engine(url, connect_args=arguments, poolclass=pool)


def _cells(values: Sequence[Any]) -> Cells:
    kinds = set(map(type, values)) - {type(None)}
    if kinds in _PLAIN_TYPES:
        with suppress(pa.ArrowInvalid, OverflowError):  # a whole number that neither int64 nor a float can hold
            return Cells(pa.chunked_array([pa.array(values)]), typed=True)
    if kinds == {datetime.datetime}:
        return Cells(pa.chunked_array([pa.array(values, pa.timestamp("us"))]), typed=True)
    return mixed_cells([_plain(value) for value in values])


def _plain(value: Any) -> Any:
    """A decimal as the number that it is, since its text need not follow the table's decimal mark."""
    if type(value).__name__ != "Decimal":
        return value
    return int(value) if value.is_finite() and value == int(value) else float(value)
