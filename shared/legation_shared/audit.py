"""The append-only record of who did what: one JSON object a line.

Each entry holds the SHA-256 of the line before it, and a witness beside the log holds that of the last line. An entry
that follows anything else, such as entries of version 1, holds the SHA-256 of the whole log before it.
"""

import ctypes
import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from legation_shared.errors import Damaged
from legation_shared.files import owner_only, parse_record, private_folder, sync_folder, with_checksum
from legation_shared.witness import Mark, Witness

DAMAGED, LOST = "damaged entry", "entries lost"
_RESERVE_BYTES = 1 << 20
_KEEP_SIZE = 1  # FALLOC_FL_KEEP_SIZE


@dataclass
class Verdict:
    entries: int = 0
    head: str = ""
    """The hash of the last entry, which covers all before it."""
    problems: list[str] = field(default_factory=list)


class Audit:
    """Several processes may add to one log. A failed write raises, so that nothing happens unrecorded."""

    def __init__(self, folder: Path, reserve: bool = False) -> None:
        """With `reserve`, disk space is set aside for the entries to come."""
        self.path = folder / "audit.jsonl"
        self._witness = Witness(self.path)
        self._reserve = reserve

    def record(self, event: str, **facts: Any) -> None:
        """Adds an entry, which is durable when this returns."""
        private_folder(self.path.parent)
        with open(self.path, "ab", buffering=0, opener=owner_only) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = file.seek(0, os.SEEK_END)
            mark = self._witness.read() or Mark(0)
            head = mark.head if mark.head and mark.count == size else self._hash_of_all()
            events = [(event, facts)]
            if mark.count > size:
                events.insert(0, (LOST, {"bytes": mark.count - size}))
            lines = b""
            for name, known in events:
                line = _line(name, known, head)
                head = hashlib.sha256(line).hexdigest()
                lines += b"\n" + line  # the break first, so that an entry cut short by a crash cannot swallow the next
            _append(file, lines, size)
            if not size:
                sync_folder(self.path.parent)
            self._witness.write(Mark(size + len(lines), head))
            if self._reserve:
                _set_aside(file, size + len(lines))

    def _hash_of_all(self) -> str:
        with open(self.path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        """Yields the lines with their numbers, and without their breaks."""
        with suppress(FileNotFoundError), open(self.path, "rb") as file:
            for number, line in enumerate(file, 1):
                yield number, line.removesuffix(b"\n")

    def parse(self, text: bytes, **place: int) -> dict[str, Any]:
        """The entry in a line. `place` says where that is, in case it is damaged."""
        try:
            return parse_record(text, self.path)
        except Damaged:
            return {"time": "", "event": DAMAGED, **place}

    def entries(self) -> Iterator[dict[str, Any]]:
        """Yields the entries in order, with the events DAMAGED and LOST where some cannot be read."""
        for number, line in self._lines():
            if line.strip():
                entry = self.parse(line, line=number)
                entry.pop("previous", None)
                yield entry
        yield from self.losses()

    def losses(self) -> Iterator[dict[str, Any]]:
        """Yields the event LOST if the log's end is missing."""
        mark = self._witness.read() or Mark(0)
        size = self.path.stat().st_size if self.path.exists() else 0
        if size < mark.count:
            yield {"time": "", "event": LOST, "bytes": mark.count - size}

    def verify(self, noted: str = "") -> Verdict:
        """Follows the chain. `noted` is a head from an earlier time, which must still be in it."""
        mark = self._last_mark()
        verdict = Verdict()
        unseen = {mark.head if mark else "", noted} - {""}
        all_before = hashlib.sha256()
        is_chained = False
        for number, line in self._lines():
            if line.strip():
                entry = self.parse(line, line=number)
                follows = entry.get("previous") in (verdict.head, all_before.hexdigest())
                is_chained |= "previous" in entry
                if entry["event"] == DAMAGED:
                    verdict.problems.append(f"Line {number} has been edited or damaged.")
                elif entry["event"] == LOST:
                    verdict.problems.append(f"Entries are missing before line {number}.")
                elif is_chained and not follows:
                    verdict.problems.append(f"An entry before line {number} has been edited, removed or added.")
                verdict.entries += 1
                verdict.head = hashlib.sha256(line).hexdigest()
                unseen.discard(verdict.head)
            all_before.update(line if number == 1 else b"\n" + line)
        if is_chained and not mark:
            verdict.problems.append(f"{self._witness.path.name} is missing or damaged, so the end cannot be checked.")
        if mark and mark.head in unseen:
            verdict.problems.append("The last entry that was written has been edited or removed.")
        if noted in unseen:
            verdict.problems.append(f"No entry has the hash {noted}, so the log is not the one that had it.")
        if verdict.entries and not is_chained:
            verdict.head = ""
        return verdict

    def _last_mark(self) -> Mark | None:
        """Reads the witness while no entry is being written."""
        with suppress(FileNotFoundError), open(self.path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return self._witness.read()
        return self._witness.read()


def _line(event: str, facts: dict[str, Any], previous: str) -> bytes:
    entry = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "event": event, **facts}
    return json.dumps(with_checksum(entry | {"previous": previous})).encode()


def _append(file: IO[bytes], data: bytes, size: int) -> None:
    """Writes all of `data` durably, or cuts the file back to `size`."""
    try:
        while data:
            data = data[file.write(data) :]
        os.fsync(file)
    except OSError:
        file.truncate(size)
        raise


def _set_aside(file: IO[bytes], size: int) -> None:
    """Has Linux allocate the space after the file's end, where it can, so that no other writer takes it."""
    if allocate := getattr(ctypes.CDLL(None), "fallocate64", None):
        allocate(file.fileno(), _KEEP_SIZE, ctypes.c_int64(size), ctypes.c_int64(_RESERVE_BYTES))


def details(entry: dict[str, Any], without: tuple[str, ...] = ()) -> str:
    """An entry's facts on one line, other than its time and event."""
    return " ".join(f"{key}={value}" for key, value in entry.items() if key not in ("time", "event", *without))
