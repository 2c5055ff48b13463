"""A site 50 ms from the director and the researcher: distance.py [SECONDS]

Packets cross two tun devices through a process that holds each for 25 ms, so TCP behaves as on a long link.
"""

import contextlib
import itertools
import os
import socket
import statistics
import subprocess
import sys
import time

import stage
from network import Network, can_make_hosts
from shaped import FAR, NEAR, delay, tun
from shards import array_sites
from support import Service, site

ROUND_TRIP = 0.05
SO_RCVBUFFORCE = 33


def delay_line():
    ends = [tun("near"), tun("far")]
    print("ready", flush=True)
    delay(ends, ROUND_TRIP / 2, lambda end, packet: (sum(ends) - end, packet))


def bulk_sender():
    with socket.create_server((FAR, 5001)) as listener, contextlib.suppress(OSError):
        print("ready", flush=True)
        while True:
            with listener.accept()[0] as connection, contextlib.suppress(OSError):
                while True:
                    connection.sendall(bytes(1 << 20))


def megabytes_a_second(sizes, seconds):
    """After two seconds for TCP to open its window."""
    for duration in (2, seconds):
        total, start = 0, time.perf_counter()
        while time.perf_counter() - start < duration:
            total += next(sizes)
    return total / (time.perf_counter() - start) / 1e6


def main(seconds):
    def helper(name, prefix=()):
        cluster.services.append(Service([*prefix, sys.executable, __file__, name], cluster.folder / f"{name}.log"))
        cluster.services[-1].says("ready")

    def train(site, weights):
        return weights, {"clock": time.monotonic()}

    with stage.cluster() as cluster, contextlib.closing(Network(cluster.folder, ["oslo"])) as network:
        helper("delay_line")
        link = "up mtu 32000 txqueuelen 10000"
        for command in ("link set lo up", f"link set far netns {network.pid('oslo')}", f"link set near {link}"):
            subprocess.run(["ip", *command.split()], check=True)
        subprocess.run(["ip", "address", "add", f"{NEAR}/24", "dev", "near"], check=True)
        network.ip("oslo", f"link set far {link}")
        network.ip("oslo", f"address add {FAR}/24 dev far")
        helper("bulk_sender", network.on("oslo"))
        bulk = streamed = 0  # each is the better of two connections, since one now and then stalls
        for _ in range(2):
            with socket.socket() as connection:
                connection.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20)  # or it may stay at 64 kB
                connection.connect((FAR, 5001))
                sizes = (len(connection.recv(1 << 20)) for _ in itertools.count())
                bulk = max(bulk, megabytes_a_second(sizes, seconds / 2))
        cluster.address = f"{NEAR}:50051"
        cluster.director()
        options = "--invite", cluster.invite("site", "oslo"), "--listen", f"{FAR}:50052"
        config = site() | array_sites(1, [784], "uint8", 50_000)["site0"]  # random bytes, which do not compress
        cluster.envoy("oslo", config, *options, home="oslo", prefix=network.on("oslo"), PYTHONPATH=stage.BENCHMARKS)
        for _ in range(2):
            fed = cluster.federation()
            with fed.dataset().batches(256, shuffle=True, epochs=10**6) as stream:
                streamed = max(streamed, megabytes_a_second((x.nbytes + y.nbytes for x, y in stream), seconds / 2))
        exp = fed.submit(train, {}, 20, validate=lambda site, weights: {}, validate_on="train").wait(progress=False)
        clock = [row["clock"] for row in exp.metrics if row["site"] and row["phase"] == "train"]
    trips = statistics.median(later - earlier for earlier, later in itertools.pairwise(clock)) / ROUND_TRIP
    line = f"A stream gets {streamed:.0f} MB/s, {streamed / bulk:.0%} of one bulk TCP transfer's {bulk:.0f} MB/s"
    share = 0.8 if seconds >= 10 else 0.4  # a short run is noisy
    return stage.report(line, streamed >= share * bulk) & stage.report(
        f"A round with validation takes {trips:.1f} round trips", trips <= 3
    )


if __name__ == "__main__":
    if sys.argv[1:2] in (["delay_line"], ["bulk_sender"]):
        globals()[sys.argv[1]]()
    elif sys.argv[1:2] == ["--inside"]:
        sys.exit(not main(float(sys.argv[2]) if sys.argv[2:] else 10))
    elif not can_make_hosts() or not os.path.exists("/dev/net/tun"):
        stage.skip("making network namespaces or tun devices is not permitted here.")
    else:
        os.execvp("unshare", ["unshare", "--net", sys.executable, __file__, "--inside", *sys.argv[1:]])
