"""What a filter means: the same for all ways of writing it, and different for filters that merely pick the same rows.

A question about rows that an earlier one had is safe only if it means the same. Were "hiv == 1 and age < 97" answered
just when it has the rows of "hiv == 1", the refusal would tell whether the oldest patient has HIV.

A meaning is a reduced decision diagram over the columns in name order. A column's thresholds count by how many of its
values in the whole table lie below, so `age > 50` and `age >= 51` mean the same for whole years, as do `age >= 18` and
no filter for adults.
"""

import bisect
import hashlib
import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from legation_envoy.statistics.table import Column
from legation_shared.errors import InvalidArgument

Place = tuple[int, int, float]
"""Where a stretch of a column's values starts. The gaps come after all values."""

_START: Place = (0, 0, 0)
_MAX_STEPS = 200_000


class Node(NamedTuple):
    """A choice by one column. The history has hashes of its repr, so its name and fields are a stored format."""

    column: str
    starts: tuple[Place, ...]
    children: tuple["Meaning", ...]


Meaning = Node | bool


class Meanings:
    """Makes the meanings of one question."""

    def __init__(self, fewest: int, may_try: Callable[[str, float], bool]) -> None:
        """`may_try` says whether a threshold may still be tried against one end of a column."""
        self._fewest, self._may_try, self._steps = fewest, may_try, 0
        self._place = cache(self._find_place)

    def of(self, column: Column, cuts: Sequence[float], inside: Sequence[bool], gaps: bool) -> Meaning:
        """`inside` has a flag for the values below the first cut, and for those from each cut on."""
        end: Place = (len(column.ranked), 2, 0)
        flags = dict(zip([_START, *(self._place(column, cut, end) for cut in cuts)], map(bool, inside), strict=True))
        flags[end] = bool(gaps)
        if not column.has_gaps:
            del flags[end]
        starts = sorted(flags)
        return _node(column.name, starts, [flags[start] for start in starts])

    def _find_place(self, column: Column, cut: float, end: Place) -> Place:
        rank, size = int(column.ranked.searchsorted(cut)), len(column.ranked)
        if min(rank, size - rank) < self._fewest and not self._is_harmless(column, cut, is_low=2 * rank < size):
            return rank, 1, cut
        return end if rank == size else (rank, 0, 0)

    def _is_harmless(self, column: Column, cut: float, is_low: bool) -> bool:
        """Whether it may show if any value lies beyond a cut near an end. Many such cuts would find the extreme."""
        if column.levels or column.is_binary or not len(column.ranked):
            return True
        step = column.round_step
        round_below = math.floor(column.ranked[0] / step) * step
        round_above = (math.floor(column.ranked[-1] / step) + 1) * step
        if not round_below < cut <= round_above:
            return True
        is_round = abs(cut - round(cut / step) * step) <= 4 * math.ulp(cut)
        return is_round or self._may_try(f"{column.name} {'low' if is_low else 'high'}", cut)

    def both(self, *meanings: Meaning) -> Meaning:
        return reduce(partial(self._combine, decisive=False), meanings)

    def either(self, *meanings: Meaning) -> Meaning:
        return reduce(partial(self._combine, decisive=True), meanings)

    def _combine(self, one: Meaning, other: Meaning, decisive: bool) -> Meaning:
        """`decisive` is the value that settles the result: False for "and", and True for "or"."""
        if isinstance(one, bool):
            return one if one is decisive else other
        if isinstance(other, bool):
            return other if other is decisive else one
        column = min(one.column, other.column)
        starts = sorted({start for node in (one, other) if node.column == column for start in node.starts})
        self._steps += len(starts)
        if self._steps > _MAX_STEPS:
            raise InvalidArgument("The filter has too many alternatives for this question. Simplify it.")
        children = [self._combine(_child(one, column, at), _child(other, column, at), decisive) for at in starts]
        return _node(column, starts, children)


def negated(meaning: Meaning) -> Meaning:
    if isinstance(meaning, bool):
        return not meaning
    return meaning._replace(children=tuple(map(negated, meaning.children)))


def key_of(value: Any) -> int:
    """Eight bytes that stand for a meaning, or for any text."""
    return int.from_bytes(hashlib.blake2b(ascii(value).encode(), digest_size=8).digest())


def _child(node: Node, column: str, place: Place) -> Meaning:
    return node.children[bisect.bisect_right(node.starts, place) - 1] if node.column == column else node


def _node(column: str, starts: list[Place], children: list[Meaning]) -> Meaning:
    kept = [at for at in range(len(starts)) if not at or children[at] != children[at - 1]]
    if len(kept) == 1:
        return children[0]
    return Node(column, tuple(starts[at] for at in kept), tuple(children[at] for at in kept))


def above(value: float) -> float:
    """The cut from which values are greater than this one."""
    return float(np.nextafter(value, math.inf))
