"""Brings experiments that were stored in version 1 up to date."""

import json
import sqlite3
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from legation_director.authority import revocations, withdraw
from legation_director.experiments.progress import Progress
from legation_director.experiments.record import JOB_FILE, Record, slots_file, weights_file
from legation_shared.audit import Audit
from legation_shared.checksums import Checksum
from legation_shared.errors import LegationError
from legation_shared.experiments.aggregation import slots_size
from legation_shared.experiments.parsing import parse
from legation_shared.experiments.plan import Plan
from legation_shared.experiments.strategies import build_strategy
from legation_shared.identity.principal import Principal


def upgrade_experiments(database: sqlite3.Connection, folder: Path) -> None:
    """Adds the checksums of their files, and what `Progress` has come to hold. No file is changed."""
    _repeat_revocations(database, Audit(folder))
    revoked = revocations(database)
    query = "SELECT id, name, user, plan, progress, outcome FROM experiments"
    for key, name, user, plan, progress, outcome in database.execute(query).fetchall():
        plan = parse(Plan, json.loads(plan))
        progress = parse(Progress, json.loads(progress))
        record = Record(key, name, user, plan, folder / "experiments" / key, progress, outcome)
        with suppress(OSError, LegationError):  # a file without a checksum counts as damaged
            _add_checksums(record)
        for file, checksum in record.files.items():
            database.execute("INSERT INTO files VALUES (?, ?, ?, ?)", [key, file, *checksum])
        completed = replace(_completed(database, record), revocations=revoked.get(user, 0))
        if outcome and completed.round:  # its slots and its sites' states were deleted then
            had_state = any(completed.states.values()) or build_strategy(*record.plan.strategy).slots
            completed = replace(completed, resumable=not had_state)
        database.execute("UPDATE experiments SET progress = ? WHERE id = ?", [completed.to_json(), key])


def _repeat_revocations(database: sqlite3.Connection, audit: Audit) -> None:
    """Version 1 cannot show that the end of its log is lost, but the audit log knows who was revoked last."""
    entries = (entry for entry in audit.entries() if "role" in entry)
    latest = {Principal(entry["role"], entry.get("name", "")): entry["event"] for entry in entries}
    for who, event in latest.items():
        if event == "revoked":
            withdraw(database, who)


def _add_checksums(record: Record) -> None:
    """Takes the files as they are, unless their sizes show that they are damaged."""
    record.files[JOB_FILE] = Checksum.of_file(record.folder / JOB_FILE)
    layout, progress = record.form.layout, record.progress
    kept = [number for number in range(progress.round + 1) if progress.keeps(record.plan, number)]
    sizes = {weights_file(number): len(layout.safetensors_header()) + layout.size for number in kept}
    if not record.outcome:
        sizes[slots_file(progress.round)] = slots_size(layout, build_strategy(*record.plan.strategy))
    if progress.round:
        sizes |= {path.name: path.stat().st_size for path in record.folder.glob("result-*")}
    for name, size in sizes.items():
        path = record.folder / name
        if path.exists() and path.stat().st_size == size:
            record.files[name] = Checksum.of_file(path)


def _completed(database: sqlite3.Connection, record: Record) -> Progress:
    """Works out from the metrics who took part, and what the best round was scored on."""
    progress = record.progress
    replayed = Progress()
    query = "SELECT rows FROM metrics WHERE experiment = ? ORDER BY round"
    for (text,) in database.execute(query, [record.id]):
        rows = json.loads(text)
        replayed = replayed.after(replace(record.plan, best=None), rows)
        if replayed.round == progress.best_round:
            progress = progress.scored_on(record.plan, rows)
    return replace(progress, answered=replayed.answered, missed=replayed.missed, undefined=replayed.undefined)
