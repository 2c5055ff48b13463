"""Spreads work that releases the GIL, such as decoding, over the cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def on_all_cores(work: Callable[[T], Any], items: Sequence[T], fewest: int = 4) -> list[Any]:
    """The results, in order. Fewer items than `fewest` are not worth a thread."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, 8)
    if threads < 2 or len(items) < fewest:
        return list(map(work, items))
    step = -(-len(items) // (8 * threads))  # short runs, so that no thread waits long for the last
    runs = (items[at : at + step] for at in range(0, len(items), step))
    done = _pool(os.getpid(), threads).map(lambda run: list(map(work, run)), runs)
    return [result for run in done for result in run]


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, as a forked child inherits no threads."""
    return ThreadPoolExecutor(threads, "legation-decoder")
