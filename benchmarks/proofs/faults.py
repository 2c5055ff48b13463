"""Random faults during a stream and an experiment, across network namespaces: faults.py [COUNT [SEED]]"""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import stage
import numpy as np
import psutil
from network import Network, can_make_hosts
from support import HAS_SANDBOX, site, until

import legation

SITES = {"a": ["--listen", "10.77.0.2:50052"], "b": [], "c": []}  # one direct, two through the director
SIZE = 30_000


class Victims:
    def __init__(self, cluster, network):
        self._cluster, self._network, self.services = cluster, network, {}
        cluster.address = "10.77.0.1:50051"
        self.start("hq")
        for number, name in enumerate(SITES):
            cluster.configure(
                name, site(start=number * SIZE, size=SIZE, width=64, workers=1) | {"sandbox": HAS_SANDBOX}
            )
            self.start(name, "--invite", cluster.invite("site", name))

    def start(self, name, *arguments):
        if name == "hq":
            self.services[name] = self._cluster.director(prefix=self._network.on(name))
        else:
            options = {"home": name, "prefix": self._network.on(name), "wait": False}
            self.services[name] = self._cluster.envoy(name, None, *arguments, *SITES[name], **options)

    def _child(self, name, kind):
        with contextlib.suppress(psutil.Error):
            return next((child for child in self.services[name].children() if kind in " ".join(child.cmdline())), None)

    def strike(self, chance):
        action = chance.choice(["kill", "kill", "kill", "pause", "cut"])
        kind = chance.choice(["director", "envoy"] + ["worker", "loader"] * (action != "cut"))
        name = "hq" if kind == "director" else chance.choice(list(SITES))
        seconds = 13 if chance.random() < 0.1 else chance.random()  # a long one outlasts the heartbeat
        child = kind in ("worker", "loader")
        process = until(lambda: self._child(name, f"{kind}_process"), 60) if child else self.services[name]
        with contextlib.suppress(psutil.NoSuchProcess):
            if action == "cut":
                self._network.connect(name, False)
                time.sleep(seconds)
                self._network.connect(name, True)
            elif action == "pause":
                process.send_signal(signal.SIGSTOP)
                time.sleep(seconds)
                process.send_signal(signal.SIGCONT)
            elif child:
                process.kill()
            else:
                process.crash()
                self.start(name)
        return f"{action} {kind}"


def check_stream(dataset, progress):
    """Every batch against the local stream, until told to stop."""
    expected = legation.Dataset(np.arange(len(dataset))).batches(256, True, 1, epochs=10**6)
    for (x, y), wanted in zip(dataset.batches(256, True, 1, epochs=10**6), expected, strict=True):
        if not (np.array_equal(y, wanted) and (x == wanted[:, None]).all()):
            return False
        progress["samples"] += len(y)
        if progress["stop"]:
            return True
        time.sleep(0.001)  # leaves the two cores some time for the rest


def main(count, seed):
    chance, faults, progress = random.Random(seed), Counter(), Counter()
    with stage.cluster() as cluster, contextlib.closing(Network(cluster.folder, ["hq", *SITES])) as network:
        network.ip("switch", f"link add user up master bridge0 type veth peer name eth0 netns {os.getpid()}")
        for command in ("address add 10.77.0.9/24 dev eth0", "link set eth0 up", "link set lo up"):
            subprocess.run(["ip", *command.split()], check=True)
        victims, fed = Victims(cluster, network), cluster.federation(connect_timeout=60)
        fed.wait_for_sites(3)
        exp = stage.submit(fed, 10**7)
        streaming = ThreadPoolExecutor().submit(check_stream, fed.dataset(), progress)
        for _ in range(count):
            faults[victims.strike(chance)] += 1
            marks = exp.round + 1, progress["samples"]
            until(lambda: streaming.done() or (exp.round > marks[0] and progress["samples"] > marks[1]), 90)  # noqa: B023
            time.sleep(chance.random() / 10)
        progress["stop"] = True
        exact = streaming.result()
        exp.cancel()
        calm = stage.submit(fed, exp.round).wait(progress=False)
        same = calm.weights()["w"].tobytes() == exp.weights()["w"].tobytes() and calm.metrics == exp.metrics
        print(f"{count} faults, seed {seed}: {dict(sorted(faults.items()))}")
        exact = stage.report(f"{progress['samples']:,} streamed samples equal the local stream", exact)
        return (
            stage.report(f"Weights and metrics after {exp.round:,} rounds equal an undisturbed run's", same) and exact
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        sys.exit(not main(*map(int, [*sys.argv[2:], *["200", "0"][len(sys.argv) - 2 :]])))
    if not can_make_hosts():
        stage.skip("making network namespaces is not permitted here.")
    # This process is the researcher's host.
    os.execvp("unshare", ["unshare", "--net", sys.executable, __file__, "--inside", *sys.argv[1:]])
