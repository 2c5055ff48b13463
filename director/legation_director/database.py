"""The director's SQLite file."""

import sqlite3
from pathlib import Path

from legation_shared.errors import ConfigError
from legation_shared.files import check_version

SCHEMA_VERSION = 1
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


def open_database(path: Path) -> sqlite3.Connection:
    """A transaction, once committed, survives a power cut."""
    if not path.exists():  # closing any descriptor of an open database would drop SQLite's locks
        path.touch(mode=0o600)
    try:
        database = sqlite3.connect(path)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        if version := database.execute("PRAGMA user_version").fetchone()[0]:
            check_version(path, version, SCHEMA_VERSION)
        else:
            database.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;")
    except sqlite3.DatabaseError as error:
        raise ConfigError(f"Cannot open {path}: {error}. Check the disk, or restore a backup.") from None
    return database
