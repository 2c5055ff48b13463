"""Random faults during all kinds of work at once, across network namespaces: faults.py [COUNT [SEED]]"""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter

import stage
import psutil
import workloads
from inquiries import dictionary, patients
from network import Network, can_make_hosts
from support import HAS_SANDBOX, site, until

SITES = {"a": ["--listen", "10.77.0.2:50052"], "b": [], "c": []}  # one direct, two through the director
SIZE = 30_000


def configure(cluster, name, number):
    """Writes a site's three configs: samples that tell their index, a table, and samples under a privacy budget."""
    rows = patients()
    rows[number :: len(SITES)].to_csv(cluster.folder / f"{name}.csv", index=False)
    table = {"template": "legation.readers.Table", "params": {"path": f"{name}.csv", "columns": dictionary(rows)}}
    configs = {
        name: site(start=number * SIZE, size=SIZE, width=64, workers=1),
        f"{name}-table": table | {"collection": "table", "access": {"analyse": ["*"]}},
        f"{name}-private": site("Separable", seed=number) | {"collection": "private", "privacy": workloads.BUDGET},
    }
    for file, config in configs.items():
        cluster.configure(file, config | {"sandbox": HAS_SANDBOX})


class Victims:
    def __init__(self, cluster, network):
        self._cluster, self._network, self.services = cluster, network, {}
        cluster.address = "10.77.0.1:50051"
        self.start("hq")
        for number, name in enumerate(SITES):
            configure(cluster, name, number)
            self.start(name, "--invite", cluster.invite("site", name))

    def start(self, name, *arguments):
        if name == "hq":
            self.services[name] = self._cluster.director(prefix=self._network.on(name))
        else:
            options = {"home": name, "prefix": self._network.on(name), "wait": False}
            configs = ["-sc", f"{name}-table.yaml", "-sc", f"{name}-private.yaml"]
            self.services[name] = self._cluster.envoy(name, None, *configs, *arguments, *SITES[name], **options)

    def _children(self, name, kind):
        found = []
        for child in self.services[name].children():
            with contextlib.suppress(psutil.Error):  # it has ended
                if f"{kind}_process" in " ".join(child.cmdline()):
                    found.append(child)
        return found

    def strike(self, chance):
        action = chance.choice(["kill", "kill", "kill", "pause", "cut"])
        kind = chance.choice(["director", "envoy"] + ["worker", "loader"] * (action != "cut"))
        name = "hq" if kind == "director" else chance.choice(list(SITES))
        seconds = 13 if chance.random() < 0.1 else chance.random()  # a long one outlasts the heartbeat
        child = kind in ("worker", "loader")
        process = self.services[name]
        if child:
            children = until(lambda: self._children(name, kind), 60)
            process = children[int(chance.random() * len(children))]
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


def start_workloads(fed, cluster):
    for collection in ("default", "table", "private"):
        fed.collection(collection).wait_for_sites(len(SITES))
    return [
        workloads.Statistics(fed.collection("table").table()),
        workloads.Stream(fed.dataset()),
        workloads.Rounds(fed, secure=False),
        workloads.Rounds(fed, secure=True),
        workloads.PrivateRounds(fed.collection("private"), cluster),
        workloads.Deliveries(fed, cluster.folder),
    ]


def await_progress(running):
    """Waits until each has got further."""
    marks = [workload.progress() for workload in running]
    for workload, mark in zip(running, marks, strict=True):
        until(lambda: workload.progress() > mark, 120)  # noqa: B023


def main(count, seed):
    chance, faults = random.Random(seed), Counter()
    with stage.cluster() as cluster, contextlib.closing(Network(cluster.folder, ["hq", *SITES])) as network:
        network.ip("switch", f"link add user up master bridge0 type veth peer name eth0 netns {os.getpid()}")
        for command in ("address add 10.77.0.9/24 dev eth0", "link set eth0 up", "link set lo up"):
            subprocess.run(["ip", *command.split()], check=True)
        victims = Victims(cluster, network)
        running = start_workloads(cluster.federation(connect_timeout=60), cluster)
        try:
            await_progress(running)
            for _ in range(count):
                time.sleep(chance.random())
                faults[victims.strike(chance)] += 1
                await_progress(running)
            await_progress(running)  # so that each has done something wholly after the last fault
        finally:
            print(f"{faults.total()} faults, seed {seed}: {dict(sorted(faults.items()))}")
            for workload in running:
                workload.stop()
        return all([stage.report(*workload.verdict()) for workload in running])  # noqa: C419 (each is printed)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        sys.exit(not main(*map(int, [*sys.argv[2:], *["60", "0"][len(sys.argv) - 2 :]])))
    if not can_make_hosts():
        stage.skip("making network namespaces is not permitted here.")
    # This process is the researcher's host.
    os.execvp("unshare", ["unshare", "--net", sys.executable, __file__, "--inside", *sys.argv[1:]])
