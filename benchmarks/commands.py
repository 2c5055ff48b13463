"""Each command doing its real work, from start to exit, beside Flower's command showing its help."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from experiments import federation
from harness import Result, milliseconds

import legation

REPEATS = 5
PEER = "flwr --help"


class Shell:
    def __init__(self, home, folder):
        self._home, self.folder, self._times = home, Path(folder), defaultdict(list)

    def __call__(self, name, *arguments, home=None):
        program, *words = name.split()
        command = [Path(sys.executable).with_name(program), *words, *arguments]
        environment = {**os.environ, "LEGATION_HOME": str(home or self._home), "FLWR_HOME": str(self.folder)}
        start = time.perf_counter()
        done = subprocess.run(command, env=environment, cwd=self.folder, capture_output=True, text=True, check=True)
        self._times[name].append(1000 * (time.perf_counter() - start))
        return done.stdout

    def results(self, suffix):
        medians = {name: statistics.median(times) for name, times in self._times.items()}
        peer = f"Flower's `{PEER}`", medians.pop(PEER)
        for name, took in medians.items():
            if name == "legation demo":
                yield Result(f"`{name}`", "ms", took, at_most=15_000)
            else:
                yield Result(f"`{name}`{suffix}", "ms", took, *peer, at_least=1)


def _reviewed(shell, fed, name):
    """Submits an experiment, and returns it with the digest that the site is shown."""
    exp = fed.submit(lambda site, weights, name: weights, {}, 1, name=name, params={"name": name})
    while not (digest := re.search(rf"(?s){name}.*?digest: +(\w+)", shell("legation envoy review"))):
        pass
    return exp, digest[1]


def _membership(shell, number):
    """One user's whole stay."""
    user = f"user{number}"
    shell("legation envoy init", f"site{number}")
    shell("legation envoy check", "-sc", f"site{number}/shard_config.yaml")
    shell("legation invite", "user", user, "-o", f"{user}.invitation")
    shell("legation join", f"{user}.invitation", home=shell.folder / user)
    with legation.Federation(shell.folder / user) as fed:
        exp, digest = _reviewed(shell, fed, f"approved{number}")
        shell("legation envoy approve", digest)
        exp.wait(progress=False)
        shell("legation envoy withdraw", digest)
        shell("legation experiments list")
        shell("legation experiments show", exp.name)
        shell("legation experiments logs", exp.name)
        shell("legation experiments export", exp.name, "-o", f"{exp.name}.safetensors")
        shell("legation experiments delete", exp.name)
        shell("legation envoy reject", _reviewed(shell, fed, f"rejected{number}")[1], "--reason", "no")
        shell("legation experiments cancel", _reviewed(shell, fed, f"cancelled{number}")[0].name)
    shell("legation revoke", user)
    for name in ("shards", "doctor", "audit", "demo"):
        shell(f"legation {name}")


def _many_sites(shell, number):
    shell("legation shards")
    shell("legation doctor")
    shell("legation retire", f"site{number}")


def run():
    most = 10 + REPEATS  # each repeat retires one
    for sites, steps, suffix in ((1, _membership, ""), (most, _many_sites, f", 11 to {most} sites")):
        with federation(sites) as fed, tempfile.TemporaryDirectory() as folder:
            shell = Shell(fed.home, folder)
            for number in range(REPEATS):
                shell(PEER)
                steps(shell, number)
        yield from shell.results(suffix)
    took = milliseconds(lambda: federation(1).close(), 3)
    yield Result("`director start` and `envoy start`, until online, then stopping", "ms", took)
