"""The console's pages over HTTP, after many experiments with 1,000 audit entries each."""

import json
import re
import sys
import tempfile
import urllib.request
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
from harness import milliseconds

from legation_envoy.policy.approvals import Approvals
from legation_envoy.policy.decisions import Widening
from legation_envoy.policy.withheld import Message, Withheld
from legation_shared.audit import Audit
from legation_shared.files import with_checksum, write_record

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import Cluster, awaited, site


def train(site, weights, lr=0):
    return weights, {"loss": 1 / site.round, "accuracy": 1 - 1 / site.round}


def fill(cluster, experiments):
    """Returns a run of 500 rounds, and the digest of a request that waits. The others have a decision each."""
    fed, folder = cluster.federation(), cluster.folder / "hq/sites/oslo"
    approvals, weights = Approvals(folder), {"w": np.zeros(1)}
    long = fed.submit(train, weights, 500)
    decision = approvals.approve(awaited(long), Widening(), "Officer")
    long.wait(progress=False)
    for number in range(experiments - 2):
        fed.submit(train, weights, 1, params={"lr": number}).cancel()
        other = replace(decision, digest=f"{number:064x}", code=f"{number:064x}")
        write_record(folder / f"decisions/{other.digest}.json", asdict(other))
        Withheld(folder).add(Message(f"{number:08x}", decision.time, long.id, long.name, "admin", "Traceback " * 100))
    digest = awaited(fed.submit(train, weights, 1, params={"lr": -1}))
    with open(Audit(folder).path, "a") as log:  # unchained, which no page looks at
        for number in range(1000 * experiments):
            entry = {"time": decision.time, "event": ("sent", "read")[number % 2], "user": f"user{number % 20}"}
            entry |= {"experiment": f"run{number // 1000}", "digest": decision.digest, "round": number % 1000}
            log.write("\n" + json.dumps(with_checksum(entry | {"previous": decision.digest})))
    return long, digest


def reader(cluster, *command):
    url = re.search(r"http://\S+", cluster.start(*command, "console").says("token=").log)[0]
    opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({}))
    opener.open(url).close()
    return lambda path: opener.open(url.partition("/?")[0] + path).read().decode()


def slowest_pages(experiments):
    """The milliseconds of the operator's slowest page, and of the researcher's."""
    with tempfile.TemporaryDirectory() as folder, closing(Cluster(Path(folder))) as cluster:
        cluster.director()
        cluster.envoy("oslo", site(access={}))
        long, digest = fill(cluster, experiments)
        operator, researcher = reader(cluster, "envoy"), reader(cluster)
        request = re.search(rf"/requests/{digest}\w*", operator("/"))[0]
        operators = ["/", request, "/decisions", "/errors", "/running", "/collections", "/access", "/budget"]
        operators += ["/audit", "/audit?user=user7", "/audit?experiment=run0", "/audit?user=nobody"]
        researchers = ["/", "/?search=run&page=3", f"/experiments/{long.id}", f"/compare?run={long.id}", "/sites"]
        return [
            max(milliseconds(partial(read, path)) for path in paths)
            for read, paths in ((operator, operators), (researcher, researchers))
        ]
