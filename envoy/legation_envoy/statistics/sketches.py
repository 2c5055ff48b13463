"""Sketches of sets of rows, from which it can be told whether two sets differ by only a few.

Each row falls in one bucket of each of two halves, and a sketch holds whether each bucket's count is odd. Sketches add
by exclusive or, over parts of a set and over sites. Two of them differ in at most as many bits of a half as their sets
differ in rows, and for a few rows nearly always in exactly as many. An error is therefore on the side of refusing.
"""

from typing import Any

import numpy as np

from legation_shared.order.permutation import scrambled

BUCKETS = 1024
WORDS = 2 * BUCKETS // 64
_BITS_SET = (
    np.unpackbits(np.arange(1 << 16, dtype=np.uint16).view(np.uint8)).reshape(-1, 16).sum(axis=1, dtype=np.uint8)
)


def buckets_of(keys: Any, salt: int) -> Any:
    bits = scrambled(keys ^ np.uint64(salt))
    return np.stack([bits % np.uint64(BUCKETS), (bits >> np.uint64(32)) % np.uint64(BUCKETS)]).astype(np.uint16)


def sketches_of(buckets: Any, cells: Any, count: int) -> Any:
    """One for each of `count` cells, given each row's buckets and cell."""
    places = buckets + cells * BUCKETS if count > 1 else buckets
    halves = [np.bincount(half, minlength=count * BUCKETS).astype(np.uint8) & 1 for half in places]
    return np.packbits(np.hstack([half.reshape(count, BUCKETS) for half in halves]), axis=1).view(np.uint64)


def rows_apart(sketches: Any, sketch: Any) -> Any:
    """At least how many rows each of several sets differs from one by."""
    return _count_bits((sketches ^ sketch).reshape(len(sketches), 2, -1)).max(axis=1)


def may_be_near(first_words: Any, sketch: Any, fewest: int) -> Any:
    """A quick test on the first few words of each sketch, which most fail."""
    return _count_bits(first_words ^ sketch[: first_words.shape[1]]) < fewest


def _count_bits(words: Any) -> Any:
    return _BITS_SET.take(words.view(np.uint16)).sum(axis=-1, dtype=np.int64)
