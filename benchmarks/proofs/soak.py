"""Streams, broken-off streams, new connections and experiments, over and over: soak.py [SECONDS]"""

import gc
import itertools
import statistics
import sys
import time

import stage
import psutil
from support import site

import legation
from legation_shared.processes import keep_freed_memory, return_freed_memory

# What each may grow by. The envoys hold freed stream buffers for a while.
MEGABYTES = {"director": 8, "direct envoy": 25, "relayed envoy": 25, "notebook": 40}


def cycle(cluster, number):
    with legation.Federation(cluster.folder / "hq") as fed:
        dataset = fed.dataset()
        assert sum(len(y) for _, y in dataset.batches(128, shuffle=True, seed=number)) == len(dataset)
        for _ in range(5):
            for _ in itertools.islice(dataset.batches(16, shuffle=True, seed=number), 20):
                pass
        stage.submit(fed, 30).wait(progress=False).delete()
        assert fed.run(lambda site: len(site.data)) == {"a": 20_000, "b": 20_000}


def main(seconds):
    keep_freed_memory()  # two arenas, as in the services; glibc's many would take minutes to fill, and pass for a leak
    with stage.cluster() as cluster:
        services = {
            "director": cluster.director(),
            "direct envoy": cluster.envoy("a", site(size=20_000, width=256, workers=1)),
            "relayed envoy": cluster.envoy("b", site(size=20_000, width=256), "--listen", "none"),
        }
        processes = {name: psutil.Process(service.pid) for name, service in services.items()} | {
            "notebook": psutil.Process()
        }
        history, deadline = {name: [] for name in processes}, time.monotonic() + seconds
        for number in itertools.count(1):
            cycle(cluster, number)
            gc.collect()
            time.sleep(0.3)  # for calls that have ended to be cleared away
            return_freed_memory()
            for name, process in processes.items():
                history[name].append((process.memory_info().rss / 1e6, process.num_threads(), process.num_fds()))
            if time.monotonic() > deadline and number >= 8:
                break
    print(f"{number} cycles in {seconds:g} s. Medians of the second quarter, then of the last:")
    flat = True
    for name, rows in history.items():
        quarters = rows[number // 4 : number // 2], rows[-(number // 4) :]
        early, late = ([statistics.median(column) for column in zip(*part, strict=True)] for part in quarters)
        line = ", ".join(
            f"{a:.0f} → {b:.0f} {unit}"
            for a, b, unit in zip(early, late, ("MB", "threads", "descriptors"), strict=True)
        )
        flat &= stage.report(
            f"{name}: {line}",
            all(b - a <= slack for a, b, slack in zip(early, late, (MEGABYTES[name], 4, 4), strict=True)),
        )
    return flat


if __name__ == "__main__":
    sys.exit(not main(float(sys.argv[1]) if sys.argv[1:] else 900))
