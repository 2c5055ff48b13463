"""What the benchmark suites share."""

import multiprocessing
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")


@dataclass
class Result:
    case: str
    unit: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    at_least: float | None = None
    """The target for `ours / theirs`."""
    at_most: float | None = None
    """The target for `ours`."""
    tuned: float | None = None
    """The peer's rate when it is given Legation's advantages."""

    @property
    def ratio(self) -> float | None:
        """Above 1 is better than the peer. Units of time and memory count inversely."""
        if self.theirs is None:
            return None
        return self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.ratio >= self.at_least) and (
            self.at_most is None or self.ours <= self.at_most
        )


@dataclass
class Growth:
    """A feature's milliseconds at its usual size, and at ten times that."""

    case: str
    usual: float
    tenfold: float


def rate(items: Iterator, each: float, seconds: float = 0.4, windows: int = 3) -> float:
    """The median rate over several windows, after one for warming up. Every item counts as `each`."""
    rates = []
    for _ in range(windows + 1):
        count, start = 0, time.perf_counter()
        for count, _ in enumerate(items, 1):  # noqa: B007
            if time.perf_counter() - start > seconds:
                break
        rates.append(count * each / (time.perf_counter() - start))
    return statistics.median(rates[1:])


def milliseconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def isolated(function: Callable, *arguments: object) -> object:
    """Calls a function in a fresh process, so that no library's threads or heap affect another's figures."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def in_turns(*calls: tuple) -> list:
    """The better of two results of each `(function, *arguments)`. Taking turns evens out the machine's slow spells."""
    turns = [[isolated(*call) for call in calls] for _ in range(2)]
    return list(map(max, *turns))


@contextmanager
def background(function: Callable, *arguments: object) -> Iterator[multiprocessing.Process]:
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def pid_of(fed, label: str) -> int:
    """A process of a LocalFederation: "director" or a site's name."""
    return fed._processes["the director" if label == "director" else f'site "{label}"'].pid


def megabytes(pid: int, private: bool = False) -> float:
    memory = psutil.Process(pid).memory_info()
    return (memory.rss - memory.shared * private) / 1e6


@contextmanager
def peaks(*pids: int, private: bool = False) -> Iterator[list[float]]:
    """The most resident megabytes that each process had, sampled every 5 ms."""
    found, done = [megabytes(pid, private) for pid in pids], threading.Event()

    def watch():
        while not done.wait(0.005):
            found[:] = [max(most, megabytes(pid, private)) for most, pid in zip(found, pids, strict=True)]

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield found
    finally:
        done.set()
        thread.join()
