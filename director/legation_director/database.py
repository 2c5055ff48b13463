"""The director's SQLite file. Python may come with a SQLite from before 3.35, which has no RETURNING."""

import logging
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from legation_director import seal
from legation_shared.errors import ConfigError, Damaged
from legation_shared.experiments.job import ID_PATTERN
from legation_shared.files import check_version
from legation_shared.witness import Mark, Witness

log = logging.getLogger("legation")

SCHEMA_VERSION = 2
_BUSY_SECONDS = 30
_VERSION_1 = """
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
_VERSION_2 = """
CREATE TABLE files (
    experiment TEXT NOT NULL, name TEXT NOT NULL, size INTEGER NOT NULL, crc INTEGER NOT NULL,
    PRIMARY KEY (experiment, name)
) WITHOUT ROWID;
CREATE TABLE deleted (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE shares (
    experiment TEXT NOT NULL, user TEXT NOT NULL, revocations INTEGER NOT NULL, PRIMARY KEY (experiment, user)
) WITHOUT ROWID;
CREATE TABLE attachments (
    experiment TEXT NOT NULL, sha256 TEXT NOT NULL, PRIMARY KEY (experiment, sha256)
) WITHOUT ROWID;
"""
_RESTORE = "Restore the director's whole home from a backup. Nothing has been changed or deleted."


class _Database(sqlite3.Connection):
    """Writers take turns. SQLite's own way is to poll, and so to lose to a writer that is seldom idle."""

    _writing = threading.Lock()
    witness: Witness

    def __enter__(self) -> Self:
        if not self._writing.acquire(timeout=_BUSY_SECONDS):
            raise sqlite3.OperationalError(f"another write has taken over {_BUSY_SECONDS} seconds; check the disk")
        return self

    def __exit__(self, *error: Any) -> Literal[False]:
        try:
            super().__exit__(*error)
            self.tell_witness()
        finally:
            self._writing.release()
        return False

    def tell_witness(self) -> None:
        try:
            self.witness.write(Mark(seal.changes(self)))
        except OSError as error:
            log.error("Cannot write %s: %s.", self.witness.path, error.strerror)


def open_database(folder: Path, upgrade: Callable[[sqlite3.Connection, Path], None]) -> sqlite3.Connection:
    """Opens the database at the director's start, and refuses one that has lost or changed anything.

    `upgrade` brings the rows of version 1 up to date, inside a transaction.
    """
    path = folder / "director.db"
    is_new = not any((folder / name).exists() for name in ("ca.json", "experiments"))
    if is_new:
        path.touch(mode=0o600)
    elif not path.exists() or not path.stat().st_size:  # opening it would discard its log
        raise Damaged(f"{path} is missing or empty, though this director has run before. {_RESTORE}")
    try:
        database = _connect(path)
        version = database.execute("PRAGMA user_version").fetchone()[0]
        if version or not is_new:
            _check(database, path, version)
        if version < SCHEMA_VERSION:
            database.executescript(f"BEGIN; {_VERSION_2 if version else _VERSION_1 + _VERSION_2}")
            upgrade(database, folder)
            seal.create(database)
            database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
            database.commit()
        seal.maintain(database)
    except (sqlite3.DatabaseError, UnicodeError) as error:
        if "is full" in str(error):
            raise ConfigError(f"Cannot write {path}: {error}. Free some space.") from None
        raise Damaged(f"{path}, or its log {path.name}-wal, cannot be read: {error}. {_RESTORE}") from None
    database.tell_witness()
    return database


def second_connection(folder: Path) -> sqlite3.Connection:
    """For another thread, once `open_database` has checked the file."""
    database = _connect(folder / "director.db")
    seal.maintain(database)
    return database


def _connect(path: Path) -> _Database:
    """A transaction, once committed, survives a power cut."""
    # This VFS keeps the log's index in memory, so that opening needs no free disk space.
    database = sqlite3.connect(f"{path.as_uri()}?vfs=unix-excl", uri=True, factory=_Database)
    database.witness = Witness(path)
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = FULL")
    database.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync stops at the drive's cache
    database.execute("PRAGMA temp_store = MEMORY")
    return database


def _check(database: _Database, path: Path, version: int) -> None:
    if not version:
        raise Damaged(f"{path} holds no tables: it is damaged, or its log {path.name}-wal is lost. {_RESTORE}")
    check_version(path, version, SCHEMA_VERSION)
    intact = database.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
    if not intact or (version > 1 and not seal.holds(database)):
        raise Damaged(f"{path}, or its log {path.name}-wal, no longer holds what was written. {_RESTORE}")
    witnessed = database.witness.read()
    if witnessed is None:
        _check_no_experiment_is_lost(database, path)
    elif witnessed.count > (seal.changes(database) if version > 1 else -1):
        raise Damaged(
            f"{path} lacks its latest changes, which may include revocations: its log {path.name}-wal is lost or "
            f"damaged, or it is an older copy. {_RESTORE} To go on without those changes, remove "
            f"{database.witness.path.name}."
        )


def _check_no_experiment_is_lost(database: sqlite3.Connection, path: Path) -> None:
    """Without a witness, only the experiments' folders can show that the database is behind."""
    known = {key for (key,) in database.execute("SELECT id FROM experiments")}
    folders = (job.parent for job in path.parent.glob(f"experiments/{ID_PATTERN}/job"))
    if unknown := sorted(folder.name for folder in folders if folder.name not in known):
        raise Damaged(
            f"{path} has no row for {len(unknown)} folder(s) under experiments/, such as {unknown[0]}: its log "
            f"{path.name}-wal is lost or damaged, or it is an older copy. {_RESTORE} To go on without them, move "
            "those folders elsewhere, and repeat any recent revocation."
        )
