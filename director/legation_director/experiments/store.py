"""Experiments on disk. Files are made durable first; the row that then names them is the commit."""

import asyncio
import json
import shutil
import sqlite3
import struct
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from legation_director.database import open_database
from legation_director.experiments.blobs import Blob, FileBlob
from legation_director.experiments.rounds import Failure, Plan, Progress, Row
from legation_shared.encoding import decode, encode
from legation_shared.experiments.messages import Job, Outcome
from legation_shared.experiments.parsing import parse, parse_job
from legation_shared.experiments.weights import Entry
from legation_shared.files import private_folder, replacing, sync_folder

MAX_EVENTS = 1000  # kept for each experiment
_RESERVE_BYTES = 1 << 20


@dataclass
class Record:
    id: str
    name: str
    user: str
    plan: Plan
    folder: Path
    progress: Progress
    outcome: Outcome | None = None
    failure: Failure | None = None

    def weights_file(self, number: int) -> Path:
        return self.folder / f"weights-{number}.safetensors"

    def slots_file(self, number: int) -> Path:
        return self.folder / f"slots-{number}"

    def result_file(self, site: str) -> Path:
        return self.folder / f"result-{self.plan.sites.index(site)}"

    def job(self) -> Job:
        return parse_job(decode((self.folder / "job").read_bytes()))

    @cached_property
    def model(self) -> tuple[list[Entry], bool]:
        """The tensors, and whether they are PyTorch's. Kept, as the job with its params may be large."""
        job = self.job()
        return job.tensors, job.torch

    def weights(self, number: int) -> Blob:
        with open(path := self.weights_file(number), "rb") as file:
            return FileBlob.open(path, 8 + struct.unpack("<Q", file.read(8))[0])

    def sweep(self) -> None:
        """Deletes checkpoints that are no longer kept, and any that were never committed."""
        for path in self.folder.iterdir():
            kind, _, number = path.stem.partition("-")
            if (kind == "weights" and not self.progress.keeps(self.plan, int(number))) or (
                kind == "slots" and (self.outcome or int(number) != self.progress.round)
            ):
                path.unlink()


class Store:
    """Reads on the event loop. Writes on a thread of its own, as each waits for the disk."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self._folder, self._reader = private_folder(folder / "experiments"), database
        self._thread = ThreadPoolExecutor(1, "legation-store")
        self._writer = self._thread.submit(open_database, folder / "director.db").result()
        self._reserve = folder / "reserve"
        self._renew_reserve()

    def _renew_reserve(self) -> None:
        """Space that is given up to record that the disk is full."""
        with suppress(OSError):
            if not self._reserve.exists():
                with replacing(self._reserve) as file:
                    file.write(bytes(_RESERVE_BYTES))

    def load(self) -> list[Record]:
        records = []
        query = "SELECT id, name, user, plan, progress, outcome, failure FROM experiments ORDER BY rowid"
        for key, name, user, plan, progress, outcome, failure in self._reader.execute(query):
            known = parse(Plan, json.loads(plan)), self._folder / key, Progress(**json.loads(progress))
            records.append(Record(key, name, user, *known, outcome, failure and Failure(*json.loads(failure))))
        for path in set(self._folder.iterdir()) - {record.folder for record in records}:
            shutil.rmtree(path, ignore_errors=True)  # a submission or a deletion that was cut off
        return records

    def draft(self, key: str, job: Job, plan: Plan) -> Record:
        return Record(key, job.name, job.user, plan, private_folder(self._folder / key), Progress())

    async def _write(self, *statements: tuple[str, Iterable[Any]], before: Callable[[], object] = tuple) -> None:
        def transact() -> None:
            before()
            with self._writer:
                for statement, values in statements:
                    self._writer.execute(statement, tuple(values))

        await asyncio.get_running_loop().run_in_executor(self._thread, transact)

    async def add(self, record: Record, job: Job) -> None:
        def save_job() -> None:
            with replacing(record.folder / "job") as file:
                file.writelines(encode(vars(job)))
            sync_folder(self._folder)
            self._renew_reserve()

        values = record.id, record.name, record.user, json.dumps(vars(record.plan)), json.dumps(vars(record.progress))
        await self._write(("INSERT INTO experiments VALUES (?, ?, ?, ?, ?, NULL, NULL)", values), before=save_job)

    async def commit(self, record: Record, progress: Progress, rows: list[Row], save: Callable[[], None]) -> None:
        def save_files() -> None:
            save()
            sync_folder(record.folder)

        await asyncio.to_thread(save_files)
        await self._write(
            ("UPDATE experiments SET progress = ? WHERE id = ?", [json.dumps(vars(progress)), record.id]),
            ("INSERT INTO metrics VALUES (?, ?, ?)", [record.id, progress.round, json.dumps(rows)]),
        )
        before, record.progress = record.progress, progress
        stale = {progress.round - record.plan.keep_rounds, before.best_round}
        paths = [record.weights_file(n) for n in stale if not progress.keeps(record.plan, n)]
        self._thread.submit(_delete, [*paths, record.slots_file(before.round)])

    async def end(self, record: Record, outcome: Outcome, failure: Failure | None) -> None:
        values = outcome, failure and json.dumps([failure.text, failure.private]), record.id
        statement = "UPDATE experiments SET outcome = ?, failure = ? WHERE id = ?", values
        try:
            await self._write(statement)
        except sqlite3.OperationalError:
            await self._write(statement, before=lambda: self._reserve.unlink(missing_ok=True))
        finally:
            record.outcome, record.failure = outcome, failure
            self._thread.submit(record.sweep)

    def note(self, record: Record, text: str, private: str = "") -> None:
        """Adds to the experiment's log, in order with the other writes but without waiting."""

        def add(now: float) -> None:
            with self._writer as database:
                database.execute("INSERT INTO events VALUES (?, ?, ?, ?)", [record.id, now, text, private])
                oldest = "SELECT rowid FROM events WHERE experiment = ? ORDER BY rowid DESC LIMIT 1 OFFSET ?"
                query = f"DELETE FROM events WHERE experiment = ? AND rowid <= ({oldest})"
                database.execute(query, [record.id, record.id, MAX_EVENTS])

        self._thread.submit(add, time.time())

    async def delete(self, record: Record) -> None:
        await self._write(
            ("DELETE FROM experiments WHERE id = ?", [record.id]),
            *((f"DELETE FROM {table} WHERE experiment = ?", [record.id]) for table in ("metrics", "events")),
        )
        await asyncio.to_thread(shutil.rmtree, record.folder, ignore_errors=True)

    def metrics(self, record: Record) -> list[str]:
        """For each round, its rows as JSON."""
        query = "SELECT rows FROM metrics WHERE experiment = ? ORDER BY round"
        return [row[0] for row in self._reader.execute(query, [record.id])]

    def events(self, record: Record) -> list[tuple[float, str, str]]:
        query = "SELECT time, text, private FROM events WHERE experiment = ? ORDER BY rowid"
        return self._reader.execute(query, [record.id]).fetchall()


def _delete(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
