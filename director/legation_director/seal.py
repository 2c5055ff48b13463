"""Lets the database show that it holds exactly what was written. SQLite itself checks only its structure.

The table `seal` has one row: the number of changes so far, and the sum of a digest of every other row. Triggers
update it in the transaction that changes a row.
"""

import hashlib
import sqlite3
from typing import Any

_MODULUS = 1 << 56


def _digest(*values: Any) -> int:
    # SQLite may hand over a whole REAL as an integer.
    plain = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    return int.from_bytes(hashlib.blake2b(ascii(plain).encode(), digest_size=7).digest())


def _tables(database: sqlite3.Connection) -> list[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'seal' AND name NOT LIKE 'sqlite%'"
    return [name for (name,) in database.execute(query)]


def _total(database: sqlite3.Connection) -> int:
    total = sum(_digest(*row) for row in database.execute("SELECT type, name, tbl_name, sql FROM sqlite_master"))
    for table in _tables(database):
        total += sum(_digest(table, *row) for row in database.execute(f'SELECT * FROM "{table}"'))
    return total % _MODULUS


def create(database: sqlite3.Connection) -> None:
    """Seals the schema and the rows as they are."""
    database.execute("CREATE TABLE seal (changes INTEGER NOT NULL, total INTEGER NOT NULL)")
    database.execute("INSERT INTO seal VALUES (0, ?)", [_total(database)])


def holds(database: sqlite3.Connection) -> bool:
    """Reads every row, and says whether all are as they were written."""
    return database.execute("SELECT total FROM seal").fetchall() == [(_total(database),)]


def changes(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT changes FROM seal").fetchall()[0][0])


def maintain(database: sqlite3.Connection) -> None:
    """Has this connection's writes keep the seal up to date."""
    database.create_function("digest", -1, _digest, deterministic=True)
    database.execute("PRAGMA recursive_triggers = ON")  # or REPLACE would delete a row unseen
    for table in _tables(database):
        columns = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
        new = f"digest('{table}', {', '.join(f'NEW.{column}' for column in columns)})"
        old = f"digest('{table}', {', '.join(f'OLD.{column}' for column in columns)})"
        for event, difference in (("INSERT", new), ("DELETE", f"-{old}"), ("UPDATE", f"{new} - {old}")):
            database.execute(
                f"CREATE TEMP TRIGGER {table}_{event} AFTER {event} ON {table} BEGIN UPDATE seal SET "
                f"changes = changes + 1, total = (total + {_MODULUS} + {difference}) % {_MODULUS}; END"
            )
