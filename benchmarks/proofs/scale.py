"""Many sites on one director, with 32 streams at once: scale.py [SITES]"""

import asyncio
import itertools
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import stage
import psutil
from support import Service, site

PER_PROCESS, STREAMS = 25, 32


async def envoys(config, names):
    from legation_envoy.main import EnvoyOptions, run_envoy
    from legation_shared.identity.home import Home

    await asyncio.gather(*(run_envoy(Home(), EnvoyOptions(name, [Path(config)])) for name in names))


def round_seconds(fed, names, rounds=12):
    def train(site, weights):
        return weights, {"clock": time.monotonic()}

    exp = fed.submit(train, {}, rounds, sites=names).wait(progress=False)
    clock = [row["clock"] for row in exp.metrics if row["site"] is None]
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(clock))


def director_seconds(fed, names, process):
    """Its CPU time for each site and round, once the workers have started: the median of five stretches."""
    exp = fed.submit(lambda site, weights: weights, {}, 10**6, sites=names)
    marks = []
    for _ in range(6):
        wanted = exp.round + 2000 // len(names)
        while (done := exp.round) < wanted:
            time.sleep(0.2)
        marks.append((sum(process.cpu_times()[:2]), done * len(names)))
    exp.cancel()
    costs = [(later[0] - earlier[0]) / (later[1] - earlier[1]) for earlier, later in itertools.pairwise(marks)]
    return statistics.median(costs)


def main(count):
    names, stop = [f"s{number:03}" for number in range(count)], threading.Event()
    with stage.cluster() as cluster:
        director = cluster.director()
        cluster.configure("site", site(size=1000, width=64))
        for start in range(0, count, PER_PROCESS):
            command = [
                sys.executable,
                __file__,
                "--envoys",
                cluster.folder / "site.yaml",
                *names[start : start + PER_PROCESS],
            ]
            cluster.services.append(Service(command, cluster.folder / f"{start}.log", env=cluster.environment()))
        fed = cluster.federation()
        fed.wait_for_sites(count, timeout=300)
        small, large = (round_seconds(fed, names[:sites], 40) for sites in (count // 4, count))
        costs = [director_seconds(fed, names[:sites], psutil.Process(director.pid)) for sites in (count // 4, count)]

        def consume(number):
            dataset, epochs = fed.dataset(sites=names[number % count :: STREAMS]), 0
            stream = dataset.batches(256, shuffle=True)
            while not (stop.is_set() and epochs):
                assert sum(int(y.sum()) for _, y in stream) == len(dataset) * 999 // 2
                epochs += 1
            return epochs * len(dataset)

        with ThreadPoolExecutor(STREAMS) as pool:
            streams = [pool.submit(consume, number) for number in range(STREAMS)]
            try:
                loaded = round_seconds(fed, names)
            finally:
                stop.set()
        samples, left = sum(stream.result() for stream in streams), director.log.count("has left")
    print(f"{count} sites, {STREAMS} streams, {samples:,} samples; a round beside them takes {loaded * 1000:.0f} ms")
    print(f"A round takes {small * 1e3:.0f} ms at {count // 4} sites, and {large * 1e3:.0f} ms at {count}")
    # The workers share this machine's cores, so a round's time says little about the director.
    line = f"The director's CPU time for each site and round: {costs[0] * 1e6:.0f} µs, then {costs[1] * 1e6:.0f} µs"
    return stage.report(f"{left} false offline marks", not left) & stage.report(line, costs[1] <= 1.25 * costs[0])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--envoys"]:
        from legation_shared.service import run_service

        run_service(envoys(sys.argv[2], sys.argv[3:]))
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 200))
