"""What runs while `faults.py` strikes. Each workload tells its progress, and in the end whether it was harmed."""

import json
import os
import threading
import time
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import stage
import numpy as np
import torch

import legation

BUDGET = {"epsilon": 5, "delta": 1e-5}
FILE_BYTES = 10_000_000


class Rounds:
    """An experiment without end, which is then run again in peace."""

    def __init__(self, fed, secure):
        self._fed, self._secure = fed, secure
        self._exp = stage.submit(fed, 10**7, secure=secure)

    def progress(self):
        if self._exp.status == "failed":
            self._exp.wait()
        return self._exp.round

    def stop(self):
        self._exp.cancel()

    def verdict(self):
        exp = self._exp
        calm = stage.submit(self._fed, exp.round, secure=self._secure).wait(progress=False)
        is_same = calm.weights()["w"].tobytes() == exp.weights()["w"].tobytes() and calm.metrics == exp.metrics
        kind = "secure" if self._secure else "plain"
        return f"Weights and metrics after {exp.round:,} {kind} rounds equal an undisturbed run's", is_same


class PrivateRounds(Rounds):
    """Its noise cannot be repeated, so the sites' own records are checked."""

    def __init__(self, fed, cluster):
        self._fed, self._cluster = fed, cluster
        model, loss = torch.nn.Linear(5, 2), torch.nn.functional.cross_entropy
        self._exp = fed.train_private(model, loss, 100_000, epsilon=3, delta=1e-6, batch_size=20, steps=1, lr=0.01)

    def _fresh_answers(self, site):
        entries = map(json.loads, self._cluster.run("audit", "--json", home=site).splitlines())
        sent = [entry for entry in entries if entry["event"] == "sent" and entry["experiment"] == self._exp.name]
        return Counter(entry["round"] for entry in sent if not entry.get("repeated"))

    def verdict(self):
        budgets = self._fed.budgets()
        is_charged_once = set(budgets.values()) == {(2, 9e-6)}
        is_noised_once = all(set(self._fresh_answers(site).values()) == {1} for site in budgets)
        line = f"In {self._exp.round:,} private rounds, each site charged once and never answered a round anew"
        return line, is_charged_once and is_noised_once


class Repeated:
    """Work that a thread does again and again. `step` returns how much it got done, and raises if that is wrong."""

    def __init__(self):
        self._done, self._stopping = 0, threading.Event()
        self._running = ThreadPoolExecutor().submit(self._repeat)

    def _repeat(self):
        while not self._stopping.is_set():
            self._done += self.step()

    def progress(self):
        if self._running.done():
            self._running.result()
        return self._done

    def stop(self):
        self._stopping.set()

    def verdict(self):
        error = self._running.exception()
        return f"{self._done:,} {self.claim} {error or ''}".strip(), error is None


class Stream(Repeated):
    claim = "streamed samples equal the local stream"

    def __init__(self, dataset):
        self._batches = dataset.batches(256, True, 1, epochs=10**6)
        self._expected = legation.Dataset(np.arange(len(dataset))).batches(256, True, 1, epochs=10**6)
        super().__init__()

    def step(self):
        (x, y), wanted = next(self._batches), next(self._expected)
        assert np.array_equal(y, wanted) and (x == wanted[:, None]).all(), "a batch differs"
        time.sleep(0.005)  # leaves the two cores some time for the rest
        return len(y)


class Statistics(Repeated):
    claim = "regressions equal an undisturbed one bit for bit"

    def __init__(self, table):
        self._table = table
        self._expected = self._fit()
        super().__init__()

    def _fit(self):
        fit = self._table.glm("event ~ bmi + stage", "binomial")
        return list(fit.params), list(fit.bse)

    def step(self):
        try:
            found = self._fit()
        except legation.Unavailable:  # a question does not wait for a site that is away
            time.sleep(0.2)
            return 0
        assert found == self._expected, "a fit differs"
        return 1


class Deliveries(Repeated):
    claim = f"files of {FILE_BYTES // 10**6} MB reached every site whole"

    def __init__(self, fed, folder):
        self._fed, self._path = fed, folder / "base.bin"
        super().__init__()

    def step(self):
        def validate(site, weights):
            return {"crc": zlib.crc32(site.path("base").read_bytes())}

        content = os.urandom(FILE_BYTES)
        self._path.write_bytes(content)
        exp = self._fed.submit(None, {}, 0, validate=validate, files={"base": self._path}).wait(progress=False)
        found = {row["site"]: row["crc"] for row in exp.metrics if row["site"]}
        exp.delete()
        assert found == dict.fromkeys(exp.sites, zlib.crc32(content)), "a file differs"
        return 1
