"""Decides which sets of rows a question may be answered about.

Under masks it judges totals, which the sites work out among themselves: each `yield` gives what this site adds, and
gets the total. A site that judges its own gets back what it gave.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from legation_envoy.statistics.cohorts import Picker
from legation_envoy.statistics.history import ENTRY, History
from legation_envoy.statistics.meanings import Meaning, Meanings, key_of
from legation_envoy.statistics.table import Table
from legation_protos.v1.statistics_pb2 import Question
from legation_shared.errors import AccessDenied
from legation_shared.experiments.secure import wide
from legation_shared.statistics.questions import columns_of, filter_in_words
from legation_shared.statistics.sums import from_wide, to_wide

T = TypeVar("T")
_MOST_ROUNDS = 30
_NO_BITS = np.empty(0, np.uint64)


class Addend(NamedTuple):
    counts: Any
    bits: Any = _NO_BITS
    """They are added by exclusive or."""


Judging = Generator[Addend, Addend, T]


class RowSet(NamedTuple):
    label: str
    """The same at every site."""
    measure: str
    """The column whose values are added up over it, or "" if it is only counted."""
    meanings: tuple[Meaning, Meaning]
    """With, and without, the columns that it needs to be present."""
    size: int
    own_size: int
    sketch: Any
    own_sketch: Any
    is_implied: bool = False
    """Whether it follows from the answer, and is only to be recorded."""


Blocked = set[tuple[str, str]]
"""The label and the measure of each set that must not be answered about."""


class Judge:
    def __init__(self, question: Question, table: Table, history: History, fewest: int) -> None:
        self.question, self.table, self.fewest, self._history = question, table, fewest, history
        self.meanings = Meanings(fewest, history.may_try)
        self.picker = Picker(table, self.meanings)
        self._roster = key_of(sorted(question.roster.items())) if question.roster else 0
        self._words = question.collection, question.dataset, filter_in_words(question.where, columns_of(question))
        self.whole_size = 0
        """The rows of all the sites whose total is judged."""

    def refusal(self, what: str, remedy: str) -> AccessDenied:
        return AccessDenied(f"{what}, under privacy.min_count of {self.fewest}. {remedy}")

    def total(self, counts: Any) -> Judging[Any]:
        """Adds up an array of whole numbers over the sites."""
        own = np.asarray(counts, np.int64)
        return (yield Addend(own.ravel())).counts.reshape(own.shape)

    def float_total(self, values: Any) -> Judging[Any]:
        """Adds up an array of floats over the sites. They travel as the digits of wide numbers."""
        digits = yield from self.total(wide.to_digits(to_wide(values.ravel())))
        return from_wide(wide.from_digits(digits)).reshape(values.shape)

    def settle(self, required: Sequence[RowSet], plan: Callable[[Blocked], list[RowSet]]) -> Judging[None]:
        """Refuses unless the `required` sets may be answered about, and records all that will be.

        `plan` lists the further sets that the answer would give. It is called again while any of them is blocked.
        """
        blocked: Blocked = set()
        try:
            for _ in range(_MOST_ROUNDS):
                sets = list({(own.label, own.measure): own for own in (*plan(blocked), *required)}.values())
                entries = self._entries(sets)
                is_blocked, is_new = yield from self._compare(sets, entries)
                found = {(own.label, own.measure) for own, flag in zip(sets, is_blocked, strict=True) if flag}
                if not found:
                    self._history.record(entries[is_new])
                    return
                if found <= blocked or any((own.label, own.measure) in found for own in required):
                    break  # hiding more would not help
                blocked |= found
        finally:
            self._history.release(self)
        raise self.refusal(
            "Its rows differ by too few from the whole table's, or from those of an earlier answer",
            "Rows that a model drops count too. Ask that question again, or choose rows that differ by more.",
        )

    def _compare(self, sets: list[RowSet], entries: Any) -> Judging[tuple[Any, Any]]:
        """Returns which sets are blocked, and which have not been recorded yet. Notes which are fragile."""
        flags = []
        for own, found in zip(sets, self._history.compare(self, entries, self.fewest), strict=True):
            # Everyone knows the size of the whole table.
            is_nearly_all = not own.measure and own.size > self.whole_size - self.fewest and own.meanings[0] is not True
            is_small_here = own.own_size < self.fewest and own.meanings[0] is not False
            flags.append([found.is_near or is_nearly_all, not found.is_known, is_small_here, found.is_known_elsewhere])
        is_near, is_new, is_fragile, is_known_elsewhere = (yield from self.total(flags)).T > 0
        entries["is_fragile"] = is_fragile
        is_checked = np.array([not own.is_implied and self.fewest > 1 for own in sets])
        return is_checked & is_new & (is_near | (is_fragile & is_known_elsewhere)), is_new

    def _entries(self, sets: list[RowSet]) -> Any:
        entries = np.zeros(len(sets), ENTRY)
        entries["roster"] = self._roster
        entries["measure"] = [key_of(own.measure) for own in sets]
        entries["keys"] = [[*map(key_of, own.meanings), key_of((self._words, own.label))] for own in sets]
        for field in ("size", "own_size", "sketch", "own_sketch"):
            entries[field] = [getattr(own, field) for own in sets]
        return entries
