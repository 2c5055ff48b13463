"""The sets of rows that a site has answered about, for all users and all time.

The file holds a header and then records of one size, each with a CRC. It has sketches of the sets, and no row.
"""

import os
import threading
from array import array
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from legation_envoy.statistics.meanings import key_of
from legation_envoy.statistics.sketches import WORDS, may_be_near, rows_apart
from legation_shared.audit import Audit
from legation_shared.checksums import Checksum
from legation_shared.errors import Damaged
from legation_shared.files import check_version, replacing
from legation_shared.witness import Mark, Witness

VERSION = 1
TRIES_AT_AN_END = 2  # thresholds that are not round, at each end of a column
ENTRY = np.dtype(
    [
        ("roster", "<u8"),  # stands for the sites whose total it is, or is 0 for this site alone
        ("measure", "<u8"),  # stands for the column whose values were added up, if any
        ("keys", "<u8", 3),  # stand for what it means; one in common makes two sets the same question
        ("size", "<i8"),
        ("own_size", "<i8"),
        ("sketch", "<u8", WORDS),
        ("own_sketch", "<u8", WORDS),
        ("is_fragile", "<u4"),  # some site has fewer rows in it than min_count
        ("crc", "<u4"),
    ]
)
_HEADER = b"Legation answered sets\n"
_FIRST_ENTRY = len(_HEADER) + 1  # its offset, after the byte for the version
_QUICK_TEST_FROM = 16  # entries, beyond which it pays to look at the first words of their sketches
_QUICK_WORDS = 4
_BEGUN = "answers begun"
_TRIES = key_of("tries")  # in place of a roster, for an entry that is a threshold


class Finding(NamedTuple):
    """What a site knows against answering about a set."""

    is_near: bool = False
    """An earlier set differs by too few rows, or has the same rows and means something else."""
    is_known: bool = False
    """It has been answered about before."""
    is_known_elsewhere: bool = False
    """It has been answered about together with other sites."""


class _Entries:
    """In memory, and indexed by size."""

    def __init__(self) -> None:
        self._all = np.zeros(64, ENTRY)  # the first `count` are in use
        self.count = 0
        self._by_size: dict[tuple[int, int, int], array[int]] = defaultdict(lambda: array("I"))
        self._by_own_size: dict[tuple[int, int], array[int]] = defaultdict(lambda: array("I"))
        self._rosters: set[int] = set()

    def add(self, entries: Any) -> None:
        start = self.count
        self.count += len(entries)
        if self.count > len(self._all):
            self._all = np.concatenate([self._all[:start], np.zeros(2 * self.count - start, ENTRY)])
        self._all[start : self.count] = entries
        columns = (entries[name].tolist() for name in ("roster", "measure", "size", "own_size"))
        for at, (roster, measure, size, own_size) in enumerate(zip(*columns, strict=True), start):
            self._by_size[roster, measure, size].append(at)
            if roster != _TRIES:
                self._by_own_size[measure, own_size].append(at)
                self._rosters.add(roster)

    def tried(self, end: int) -> list[int]:
        return [int(self._all["keys"][at, 0]) for at in self._by_size.get((_TRIES, end, 0), ())]

    def compare(self, entry: Any, fewest: int) -> Finding:
        roster, measure, size, own_size = (int(entry[name]) for name in ("roster", "measure", "size", "own_size"))
        lists = [self._by_size.get((roster, measure, size + by)) for by in range(1 - fewest, fewest)]
        near, is_same, _ = self._near(lists, entry, "sketch", fewest)
        is_near = not is_same.all()
        is_known = bool(is_same.any())
        is_known_elsewhere = False
        if self._rosters - {roster}:
            # Totals over different sites give away each other's parts, so those count site by site.
            lists = [self._by_own_size.get((measure, own_size + by)) for by in range(1 - fewest, fewest)]
            near, is_same, means_the_same = self._near(lists, entry, "own_sketch", fewest)
            is_other = near["roster"] != roster
            is_near |= bool((is_other & ~is_same & (means_the_same | (own_size >= fewest))).any())
            is_near |= bool((is_other & is_same & (near["is_fragile"] > 0)).any())
            is_known_elsewhere = bool((is_other & is_same).any())
        return Finding(is_near, is_known, is_known_elsewhere)

    def _near(self, lists: list[Any], entry: Any, field: str, fewest: int) -> tuple[Any, Any, Any]:
        """The listed entries that are near, which of them are the very same, and which mean the same."""
        found = np.frombuffer(b"".join(filter(None, lists)), np.uint32)
        if len(found) > _QUICK_TEST_FROM:
            found = found[may_be_near(self._all[field][found, :_QUICK_WORDS], entry[field], fewest)]
        near = self._all[found]
        if not len(near):
            return near, np.empty(0, bool), np.empty(0, bool)
        apart = rows_apart(near[field], entry[field])
        size = "size" if field == "sketch" else "own_size"
        has_same_rows = (apart == 0) & (near[size] == entry[size])
        means_the_same = (near["keys"][:, :, None] == entry["keys"]).any(axis=(1, 2))
        is_near = apart < fewest
        return near[is_near], (has_same_rows & means_the_same)[is_near], means_the_same[is_near]


class History:
    """Thread-safe. Only the running envoy writes it, and reads it at the first question."""

    def __init__(self, folder: Path) -> None:
        self._path, self._audit, self._lock = folder / "answered", Audit(folder), threading.Lock()
        self._witness = Witness(self._path)
        self._stored: _Entries | None = None
        self._held: dict[object, _Entries] = {}

    def compare(self, question: object, entries: Any, fewest: int) -> list[Finding]:
        """Compares sets with those answered and those under way. They count as under way until `release`.

        A question's next call replaces its sets.
        """
        with self._lock:
            self._held.pop(question, None)
            findings = [self._entries().compare(entry, fewest) for entry in entries]
            for other in self._held.values():
                nears = (other.compare(entry, fewest) for entry in entries)
                findings = [
                    own._replace(is_near=own.is_near or found.is_near)
                    for own, found in zip(findings, nears, strict=True)
                ]
            self._held[question] = _Entries()
            self._held[question].add(entries)
            return findings

    def release(self, question: object) -> None:
        with self._lock:
            self._held.pop(question, None)

    def record(self, entries: Any) -> None:
        """Adds sets to the file. They are durable when this returns."""
        with self._lock:
            self._append(entries)

    def may_try(self, end: str, threshold: float) -> bool:
        """Whether a threshold is among the first few that have come for this end of a column."""
        with self._lock:
            tried = self._entries().tried(key_of(end))
            key = key_of(threshold)
            if key not in tried and len(tried) < TRIES_AT_AN_END:
                entry = np.zeros(1, ENTRY)
                entry["roster"], entry["measure"], entry["keys"] = _TRIES, key_of(end), key
                self._append(entry)
                return True
            return key in tried

    def _append(self, entries: Any) -> None:
        stored = self._entries()
        if not len(entries):
            return
        entries["crc"] = _crcs(entries)
        with open(self._path, "r+b") as file:
            file.seek(_FIRST_ENTRY + stored.count * ENTRY.itemsize)
            file.write(entries.tobytes())
            file.truncate()
            file.flush()
            os.fsync(file)
        stored.add(entries)
        self._witness.write(Mark(stored.count))

    def _entries(self) -> _Entries:
        if self._stored is None:
            stored = _Entries()
            stored.add(self._read())
            self._stored = stored
        return self._stored

    def _read(self) -> Any:
        damaged = Damaged(
            f"{self._path} is missing or damaged, so the site cannot tell what it has answered. Restore it from a "
            "backup."
        )
        if not self._path.exists():
            if self._witness.path.exists() or any(entry["event"] == _BEGUN for entry in self._audit.entries()):
                raise damaged
            with replacing(self._path) as file:
                file.write(_HEADER + bytes([VERSION]))
            self._audit.record(_BEGUN)
        data = self._path.read_bytes()
        if not data.startswith(_HEADER) or len(data) == len(_HEADER):
            raise damaged
        check_version(self._path, data[len(_HEADER)], VERSION)
        # A record that a crash cut short was not answered.
        entries = np.frombuffer(data, ENTRY, (len(data) - _FIRST_ENTRY) // ENTRY.itemsize, _FIRST_ENTRY)
        if len(entries) < (self._witness.read() or Mark(0)).count or (entries["crc"] != _crcs(entries)).any():
            raise damaged
        return entries


def _crcs(entries: Any) -> list[int]:
    """Each entry's CRC, which covers all of it but that last field."""
    rows = entries.view(np.uint8).reshape(len(entries), ENTRY.itemsize)
    return [Checksum.of([row.data]).crc for row in rows[:, : -ENTRY["crc"].itemsize]]
