"""The director's SQLite file. Python may come with a SQLite from before 3.35, which has no RETURNING."""

import sqlite3
import threading
from pathlib import Path
from typing import Any, Literal, Self

from legation_shared.errors import ConfigError
from legation_shared.files import check_version

SCHEMA_VERSION = 1
_BUSY_SECONDS = 30
_SCHEMA = """
CREATE TABLE keys (
    id TEXT PRIMARY KEY, role TEXT NOT NULL, name TEXT NOT NULL,
    invited INTEGER NOT NULL, withdrawn INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE invitations (
    key_id TEXT PRIMARY KEY, role TEXT NOT NULL, name TEXT NOT NULL, expires REAL NOT NULL, used_by TEXT
);
CREATE TABLE sites (name TEXT PRIMARY KEY, report BLOB NOT NULL);
CREATE TABLE experiments (
    id TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE, user TEXT NOT NULL, plan TEXT NOT NULL, progress TEXT NOT NULL,
    outcome TEXT, failure TEXT
);
CREATE TABLE metrics (
    experiment TEXT NOT NULL, round INTEGER NOT NULL, rows TEXT NOT NULL, PRIMARY KEY (experiment, round)
) WITHOUT ROWID;
CREATE TABLE events (experiment TEXT NOT NULL, time REAL NOT NULL, text TEXT NOT NULL, private TEXT NOT NULL);
CREATE INDEX events_by_experiment ON events (experiment);
"""


class _Database(sqlite3.Connection):
    """Writers take turns. SQLite's own way is to poll, and so to lose to a writer that is seldom idle."""

    _writing = threading.Lock()

    def __enter__(self) -> Self:
        if not self._writing.acquire(timeout=_BUSY_SECONDS):
            raise sqlite3.OperationalError(f"another write has taken over {_BUSY_SECONDS} seconds; check the disk")
        return self

    def __exit__(self, *error: Any) -> Literal[False]:
        try:
            return super().__exit__(*error)
        finally:
            self._writing.release()


def open_database(path: Path) -> sqlite3.Connection:
    """A transaction, once committed, survives a power cut."""
    if not path.exists():  # closing any descriptor of an open database would drop SQLite's locks
        path.touch(mode=0o600)
    try:
        database = sqlite3.connect(path, factory=_Database)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync stops at the drive's cache
        if version := database.execute("PRAGMA user_version").fetchone()[0]:
            check_version(path, version, SCHEMA_VERSION)
        else:
            database.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;")
    except sqlite3.DatabaseError as error:
        raise ConfigError(f"Cannot open {path}: {error}. Check the disk, or restore a backup.") from None
    return database
