"""Experiments on disk. Files are made durable first; the rows that then name them are the commit.

A folder is deleted only if its name says that it is ours and unneeded: ID.arriving until the submission is
committed, and ID.deleted from the moment of deletion.
"""

import asyncio
import json
import logging
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

from legation_director.database import second_connection
from legation_director.experiments.exchange import Failure
from legation_director.experiments.progress import Progress
from legation_director.experiments.record import JOB_FILE, Record, results_file, slots_file, weights_file
from legation_director.experiments.rows import Row
from legation_shared.checksums import Checksum
from legation_shared.encoding import encode
from legation_shared.errors import Conflict
from legation_shared.experiments.job import ID_PATTERN, Job, Outcome
from legation_shared.experiments.parsing import parse
from legation_shared.experiments.plan import Plan
from legation_shared.files import private_folder, replacing, sync_folder

log = logging.getLogger("legation")

MAX_EVENTS = 1000  # kept for each experiment
_RESERVE_BYTES = 1 << 20
_OWNED_TABLES = ("metrics", "events", "files", "shares", "attachments")

Statement = tuple[str, Iterable[Any]]
Files = dict[str, Checksum]


class Store:
    """Reads on the event loop. Writes on a thread of its own, as each waits for the disk."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.home = folder
        self._folder = private_folder(folder / "experiments")
        self._reader = database
        self._thread = ThreadPoolExecutor(1, "legation-store")
        self._writer = self._thread.submit(second_connection, folder).result()
        self._unstored: dict[str, list[tuple[float, str, str]]] = {}  # events that the disk refused
        self._reserve = folder / "reserve"
        self._renew_reserve()

    def close(self) -> None:
        """Finishes the writes that have been asked for."""
        self._thread.submit(self._writer.close)
        self._thread.shutdown()

    def _renew_reserve(self) -> None:
        """Sets space aside, which is given up to record that the disk is full."""
        with suppress(OSError):
            if not self._reserve.exists():
                with replacing(self._reserve) as file:
                    file.write(bytes(_RESERVE_BYTES))

    def load(self) -> list[Record]:
        """Reads all experiments, and completes any submission or deletion that was cut off."""
        self._thread.submit(self._finish_deletions).result()
        records = {}
        query = "SELECT id, name, user, plan, progress, outcome, failure FROM experiments ORDER BY rowid"
        for key, name, user, plan, progress, outcome, failure in self._reader.execute(query):
            if not (self._folder / f"{key}.deleted").exists():
                plan = parse(Plan, json.loads(plan))
                progress = parse(Progress, json.loads(progress))
                failure = Failure(*json.loads(failure)) if failure else None
                records[key] = Record(key, name, user, plan, self._folder / key, progress, outcome, failure)
        for key, name, *checksum in self._reader.execute("SELECT experiment, name, size, crc FROM files"):
            if key in records:
                records[key].files[name] = Checksum(*checksum)
        for key, user, revocations in self._reader.execute("SELECT experiment, user, revocations FROM shares"):
            if key in records:
                records[key].shares[user] = revocations
        for path in self._folder.glob(f"{ID_PATTERN}.arriving"):
            if path.stem in records:
                path.rename(records[path.stem].folder)
            else:
                shutil.rmtree(path)
        for path in self._folder.iterdir():
            if path.name not in records and path.suffix != ".deleted":
                log.warning("%s belongs to no experiment that this director knows. It is left as it is.", path)
        return list(records.values())

    def draft(self, key: str, job: Job, plan: Plan) -> Record:
        """A record with an empty folder, which `add` commits."""
        if self.deleted([key]) or (self._folder / key).exists() or (self._folder / f"{key}.deleted").exists():
            raise Conflict("This experiment's id has been used before. Submit it again.")
        return Record(key, job.name, job.user, plan, private_folder(self._folder / f"{key}.arriving"), Progress())

    def _transact(self, *statements: Statement) -> None:
        with self._writer:
            for statement, values in statements:
                self._writer.execute(statement, tuple(values))

    async def _on_thread(self, work: Callable[..., None], *arguments: Any) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    async def written(self) -> None:
        """Waits for the writes that have been asked for."""
        await self._on_thread(lambda: None)

    async def add(self, record: Record, job: Job) -> None:
        def add() -> None:
            self._finish_deletions()
            self._renew_reserve()
            buffers = encode(job.stored())
            with replacing(record.folder / JOB_FILE) as file:
                file.writelines(buffers)
            record.files[JOB_FILE] = Checksum.of(buffers)
            sync_folder(self._folder)
            values = record.id, record.name, record.user, json.dumps(vars(record.plan)), record.progress.to_json()
            insert = "INSERT INTO experiments VALUES (?, ?, ?, ?, ?, NULL, NULL)", values
            hashes = {attachment.sha256 for attachment in job.attachments}
            attached = [("INSERT INTO attachments VALUES (?, ?)", [record.id, sha256]) for sha256 in hashes]
            self._transact(insert, *_naming(record, record.files), *attached)

        try:
            await self._on_thread(add)
        except (OSError, sqlite3.Error):
            shutil.rmtree(record.folder, ignore_errors=True)
            raise
        record.folder = record.folder.rename(self._folder / record.id)

    async def commit(self, record: Record, progress: Progress, rows: list[Row], save: Callable[[], Files]) -> None:
        """Stores a round. `save` writes its files."""

        def save_files() -> Files:
            saved = save()
            sync_folder(record.folder)
            return saved

        saved = await asyncio.to_thread(save_files)
        before = record.progress
        older = {progress.round - record.plan.keep_rounds, before.best_round}
        stale = [weights_file(number) for number in older if not progress.keeps(record.plan, number)]
        stale += [slots_file(before.round), results_file(before.round)]
        stale = [name for name in stale if name in record.files]
        statements: list[Statement] = [*_naming(record, saved), *_forgetting(record, stale)]
        statements.append(("UPDATE experiments SET progress = ? WHERE id = ?", [progress.to_json(), record.id]))
        if rows:
            statements.append(("INSERT INTO metrics VALUES (?, ?, ?)", [record.id, progress.round, json.dumps(rows)]))
        await self._on_thread(self._transact, *statements)
        record.progress = progress
        record.files.update(saved)
        for name in stale:
            del record.files[name]
        self._in_background(_delete, [record.folder / name for name in stale])

    async def end(self, record: Record, outcome: Outcome, failure: Failure | None) -> None:
        """Stores the outcome. If that fails, it holds only until a restart, and every file is kept."""
        values = outcome, failure and json.dumps(astuple(failure)), record.id
        update = "UPDATE experiments SET outcome = ?, failure = ? WHERE id = ?", values
        try:
            await self._on_thread(self._transact_with_reserve, update)
        finally:
            record.outcome, record.failure = outcome, failure
        self._in_background(record.sweep)

    async def reopen(self, record: Record, plan: Plan, progress: Progress) -> None:
        """Takes back the outcome, so that the experiment goes on under that plan."""
        update = "UPDATE experiments SET plan = ?, progress = ?, outcome = NULL, failure = NULL WHERE id = ?"
        await self._on_thread(self._renew_reserve)
        await self._on_thread(self._transact, (update, [json.dumps(vars(plan)), progress.to_json(), record.id]))
        record.plan, record.progress = plan, progress
        record.outcome, record.failure = None, None

    async def set_shares(self, record: Record, shares: dict[str, int]) -> None:
        inserts = [("INSERT INTO shares VALUES (?, ?, ?)", [record.id, *share]) for share in shares.items()]
        await self._on_thread(self._transact, ("DELETE FROM shares WHERE experiment = ?", [record.id]), *inserts)
        record.shares = shares

    def _transact_with_reserve(self, *statements: Statement) -> None:
        try:
            self._transact(*statements)
        except sqlite3.OperationalError:
            self._reserve.unlink(missing_ok=True)
            self._transact(*statements)

    def _in_background(self, work: Callable[..., None], *arguments: Any) -> None:
        def tidy() -> None:
            try:
                work(*arguments)
            except OSError as error:
                log.error("A checkpoint that is no longer needed could not be removed: %s", error)

        self._thread.submit(tidy)

    def note(self, record: Record, text: str, private: str = "") -> None:
        """Adds to the experiment's log, in order with the other writes but without waiting."""
        event = time.time(), text, private
        oldest = "SELECT rowid FROM events WHERE experiment = ? ORDER BY rowid DESC LIMIT 1 OFFSET ?"
        trim = f"DELETE FROM events WHERE experiment = ? AND rowid <= ({oldest})", [record.id, record.id, MAX_EVENTS]

        def add() -> None:
            events = [*self._unstored.get(record.id, ()), event][-MAX_EVENTS:]
            inserts = [("INSERT INTO events VALUES (?, ?, ?, ?)", [record.id, *event]) for event in events]
            try:
                self._transact(*inserts, trim)
            except sqlite3.Error as error:
                log.error('A log entry of experiment "%s" could not be stored (%s): %s', record.name, error, text)
                self._unstored[record.id] = events
            else:
                self._unstored.pop(record.id, None)

        self._thread.submit(add)

    async def delete(self, record: Record) -> None:
        """Removes an experiment. It needs no free space, as the renaming is the commit."""

        def delete() -> None:
            private_folder(record.folder).rename(self._folder / f"{record.id}.deleted")
            sync_folder(self._folder)
            self._unstored.pop(record.id, None)
            self._finish_deletions()

        await self._on_thread(delete)

    def _finish_deletions(self) -> None:
        for folder in self._folder.glob(f"{ID_PATTERN}.deleted"):
            key = [folder.stem]
            try:
                _delete(list(folder.iterdir()))
                self._transact(
                    ("DELETE FROM experiments WHERE id = ?", key),
                    *((f"DELETE FROM {table} WHERE experiment = ?", key) for table in _OWNED_TABLES),
                    ("INSERT OR IGNORE INTO deleted VALUES (?)", key),
                )
                folder.rmdir()
            except (sqlite3.Error, OSError) as error:
                log.warning("The rest of the deleted experiment %s will be removed later: %s", folder.stem, error)

    def deleted(self, keys: Iterable[str]) -> list[str]:
        """Those of the ids whose experiments are known to have been deleted."""
        return [key for key in keys if self._reader.execute("SELECT 1 FROM deleted WHERE id = ?", [key]).fetchall()]

    def attached(self, user: str) -> set[str]:
        """The hashes of the files that a user's experiments deliver."""
        query = "SELECT sha256 FROM attachments JOIN experiments ON experiment = id WHERE user = ?"
        return {sha256 for (sha256,) in self._reader.execute(query, [user])}

    def metrics(self, record: Record) -> list[str]:
        """For each round, its rows as JSON."""
        query = "SELECT rows FROM metrics WHERE experiment = ? ORDER BY round"
        return [row[0] for row in self._reader.execute(query, [record.id])]

    def events(self, record: Record) -> list[tuple[float, str, str]]:
        query = "SELECT time, text, private FROM events WHERE experiment = ? ORDER BY rowid"
        return self._reader.execute(query, [record.id]).fetchall() + self._unstored.get(record.id, [])


def _naming(record: Record, files: Files) -> list[Statement]:
    return [("INSERT INTO files VALUES (?, ?, ?, ?)", [record.id, name, *files[name]]) for name in files]


def _forgetting(record: Record, names: list[str]) -> list[Statement]:
    return [("DELETE FROM files WHERE experiment = ? AND name = ?", [record.id, name]) for name in names]


def _delete(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
