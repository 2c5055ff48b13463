"""Spreads work that releases the GIL, such as decoding, over the cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
_MOST_THREADS = 8
_RUNS_FOR_A_THREAD = 8  # so that runs are short, and no thread waits long for the last


def on_all_cores(work: Callable[[T], Any], items: Sequence[T], fewest: int = 4) -> list[Any]:
    """Does the work on each item, and returns the results in order. Fewer than `fewest` are not worth a thread."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, _MOST_THREADS)
    if threads < 2 or len(items) < fewest:
        return list(map(work, items))
    step = -(-len(items) // (_RUNS_FOR_A_THREAD * threads))
    runs = (items[at : at + step] for at in range(0, len(items), step))
    done = _pool(os.getpid(), threads).map(lambda run: list(map(work, run)), runs)
    return [result for run in done for result in run]


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, as a forked child inherits no threads."""
    return ThreadPoolExecutor(threads, "legation-decoder")
