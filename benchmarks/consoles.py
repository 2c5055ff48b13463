"""The console's pages over HTTP, with 1,000 experiments and a million audit entries."""

import json
import re
import sys
import tempfile
import urllib.request
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from harness import Result, milliseconds

from legation_envoy.policy.approvals import Approvals
from legation_envoy.policy.decisions import Widening
from legation_envoy.policy.withheld import Message, Withheld
from legation_shared.audit import Audit
from legation_shared.files import with_checksum, write_record

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import Cluster, awaited, site

EXPERIMENTS = 1000
ENTRIES = 1_000_000


def train(site, weights, lr=0):
    return weights, {"loss": 1 / site.round, "accuracy": 1 - 1 / site.round}


def fill(cluster):
    """Returns a run of 500 rounds, and the digest of a request that waits. The others have a decision each."""
    fed, folder = cluster.federation(), cluster.folder / "hq/sites/oslo"
    approvals, weights = Approvals(folder), {"w": np.zeros(1)}
    long = fed.submit(train, weights, 500)
    decision = approvals.approve(awaited(long), Widening(), "Officer")
    long.wait(progress=False)
    for number in range(EXPERIMENTS - 2):
        fed.submit(train, weights, 1, params={"lr": number}).cancel()
        other = replace(decision, digest=f"{number:064x}", code=f"{number:064x}")
        write_record(folder / f"decisions/{other.digest}.json", asdict(other))
        Withheld(folder).add(Message(f"{number:08x}", decision.time, long.id, long.name, "admin", "Traceback " * 100))
    digest = awaited(fed.submit(train, weights, 1, params={"lr": -1}))
    with open(Audit(folder).path, "a") as log:  # unchained, which no page looks at
        for number in range(ENTRIES):
            entry = {"time": decision.time, "event": ("sent", "read")[number % 2], "user": f"user{number % 20}"}
            entry |= {"experiment": f"run{number // 1000}", "digest": decision.digest, "round": number % 1000}
            log.write("\n" + json.dumps(with_checksum(entry | {"previous": decision.digest})))
    return long, digest


def reader(cluster, *command):
    url = re.search(r"http://\S+", cluster.start(*command, "console").says("token=").log)[0]
    opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({}))
    opener.open(url).close()
    return lambda path: opener.open(url.partition("/?")[0] + path).read().decode()


def run():
    with tempfile.TemporaryDirectory() as folder, closing(Cluster(Path(folder))) as cluster:
        cluster.director()
        cluster.envoy("oslo", site(access={}))
        long, digest = fill(cluster)
        operator, researcher = reader(cluster, "envoy"), reader(cluster)
        request = re.search(rf"/requests/{digest}\w*", operator("/"))[0]
        cases = {
            "Waiting requests": (operator, ["/"]),
            "A request": (operator, [request]),
            "Decisions; hidden errors": (operator, ["/decisions", "/errors"]),
            "The operator's other pages": (operator, ["/running", "/collections", "/access", "/budget"]),
            "The audit log's newest entries": (operator, ["/audit", "/audit?user=user7"]),
            "The audit log's oldest entries, or none, by a filter": (
                operator,
                ["/audit?experiment=run0", "/audit?user=nobody", "/audit?user=user1&event=sent"],
            ),
            "The list of experiments": (researcher, ["/", "/?search=run&page=3"]),
            "A run of 500 rounds; sites": (
                researcher,
                [f"/experiments/{long.id}", f"/compare?run={long.id}", "/sites"],
            ),
        }
        for case, (read, paths) in cases.items():
            slowest = max(milliseconds(lambda: read(path)) for path in paths)  # noqa: B023
            yield Result(case, "ms", slowest, at_most=300)
