"""Finds entries in an audit log, newest first, without parsing the others."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from legation_shared.audit import DAMAGED, LOST, Audit

_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Wanted:
    """An empty field matches all."""

    event: str = ""
    user: str = ""
    experiment: str = ""
    time: str = ""
    """The start of one in UTC, such as 2027-01."""

    def _exact(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value and name != "time"}

    def needles(self) -> list[bytes]:
        """What the line of each such entry holds."""
        needles = [json.dumps({name: value})[1:-1] for name, value in self._exact().items()]
        if self.time:
            needles.append(json.dumps({"time": self.time})[1:-2])
        return [needle.encode() for needle in needles]

    def matches(self, entry: dict[str, Any]) -> bool:
        """What is damaged or lost may have been wanted, so it matches too."""
        if entry["event"] in (DAMAGED, LOST):
            return True
        return entry["time"].startswith(self.time) and all(entry.get(k) == v for k, v in self._exact().items())


class Page(NamedTuple):
    entries: list[dict[str, Any]]
    older: int
    """Where the next page ends, or 0 if the search has reached the log's start."""


def newest(audit: Audit, wanted: Wanted, count: int, seconds: float, before: int | None = None) -> Page:
    """Up to `count` entries that end before a byte, or as many as are found in `seconds`."""
    entries = list(audit.losses()) if before is None else []
    deadline = time.monotonic() + seconds
    with suppress(FileNotFoundError), open(audit.path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        for start, block in _blocks(file, size if before is None else min(before, size)):
            for at, line in _lines_with(block, wanted.needles()):
                if line.strip() and wanted.matches(entry := audit.parse(line, byte=start + at)):
                    entry.pop("previous", None)
                    entries.append(entry)
                    if len(entries) >= count:
                        return Page(entries, max(start + at - 1, 0))
            if time.monotonic() > deadline:
                return Page(entries, start)
    return Page(entries, 0)


def _blocks(file: IO[bytes], end: int) -> Iterator[tuple[int, bytes]]:
    """Yields runs of whole lines from `end` backwards, each with where it starts."""
    size = _BLOCK_BYTES
    while end > 0:
        start = max(end - size, 0)
        file.seek(start)
        if start:
            start += len(file.readline().removesuffix(b"\n"))
        if start >= end:  # one line fills it
            size *= 2
            continue
        yield start, os.pread(file.fileno(), end - start, start)
        end = start


def _lines_with(block: bytes, needles: list[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yields the lines that hold every needle, last first, each with where it starts."""
    end = len(block)
    while end > 0:
        start = block.rfind(b"\n", 0, end) + 1
        lacking = next((needle for needle in needles if block.find(needle, start, end) < 0), None)
        if lacking is None:
            yield start, block[start:end]
            end = start - 1
        elif (found := block.rfind(lacking, 0, start)) >= 0:
            end = block.find(b"\n", found)
        else:
            return
