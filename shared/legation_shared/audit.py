"""The append-only record of who did what: one JSON object a line."""

import ctypes
import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from legation_shared.errors import Damaged
from legation_shared.files import owner_only, parse_record, private_folder, sync_folder, with_checksum
from legation_shared.witness import Witness

DAMAGED, LOST = "damaged entry", "entries lost"
_RESERVE_BYTES = 1 << 20
_KEEP_SIZE = 1  # FALLOC_FL_KEEP_SIZE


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
            lines = _line(event, facts)
            if lost := self._lost_bytes(size):
                lines = _line(LOST, {"bytes": lost}) + lines
            _append(file, lines, size)
            if not size:
                sync_folder(self.path.parent)
            self._witness.write(size + len(lines))
            if self._reserve:
                _set_aside(file, size + len(lines))

    def _lost_bytes(self, size: int) -> int:
        return max(0, (self._witness.count() or 0) - size)

    def entries(self) -> Iterator[dict[str, Any]]:
        """Yields the entries in order, with the events DAMAGED and LOST where some cannot be read."""
        written, size = self._witness.count() or 0, 0
        with suppress(FileNotFoundError), open(self.path, "rb") as file:
            for number, line in enumerate(file, 1):
                size += len(line)
                if not line.strip():
                    continue
                try:
                    yield parse_record(line, self.path)
                except Damaged:
                    yield {"time": "", "event": DAMAGED, "line": number}
        if size < written:
            yield {"time": "", "event": LOST, "bytes": written - size}


def _line(event: str, facts: dict[str, Any]) -> bytes:
    entry = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "event": event, **facts}
    # The line break comes first, so that an entry cut short by a crash cannot swallow the next.
    return b"\n" + json.dumps(with_checksum(entry)).encode()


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
