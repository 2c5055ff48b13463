"""Streams and rounds over shaped links with a 20 ms round trip, beside the peers' defaults. It needs root."""

import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import peer_flower
import peer_tf_service
import real_data
from experiments import MB, timed_rounds
from harness import Result, isolated, rate
from shaped import FAR, NEAR, shaped_link

import legation

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))
from support import Cluster  # noqa: E402

BATCHES = {"digits": 128, "photographs": 32, "volumes": 1, "table": 1024, "tokens": 64}
WINDOW_SECONDS = 0.8
WORKERS = {100: 6, 1000: 12}  # by megabits: as many requests as Legation keeps in flight


@contextmanager
def distant_sites(count, config, direct=True):
    """The researcher is beside the director, and the sites are over the link."""
    with tempfile.TemporaryDirectory() as folder, closing(Cluster(Path(folder))) as cluster:
        cluster.address = f"{NEAR}:50051"
        cluster.director("--advertise", f"{FAR}:50051")
        for port, name in enumerate("abc"[:count], 50052):
            options = ["--listen", f"{NEAR}:{port}", "--advertise", f"{FAR}:{port}"] if direct else []
            options += ["--invite", cluster.invite("site", name)]
            grants = {"access": {"stream": ["admin"], "run": ["admin"]}, "sandbox": True}
            cluster.envoy(name, config | grants, *options, home=name, PYTHONPATH=str(HERE))
        yield cluster.federation()


def our_stream(megabits, kind, direct=True):
    config, batch = {"template": "real_data.Real", "params": {"kind": kind}}, BATCHES[kind]
    with shaped_link(megabits), distant_sites(1, config, direct) as fed:
        batches = fed.dataset().batches(batch, shuffle=True, epochs=10**6, drop_last=True)
        return rate(iter(batches), batch, WINDOW_SECONDS)


def their_stream(megabits, kind, workers):
    """It fetches one element from each worker in a round trip, so its elements are as large as Legation's requests."""
    x, y = getattr(real_data, kind)()
    size = peer_tf_service.block_length(x, BATCHES[kind])
    with shaped_link(megabits):
        elements = peer_tf_service.gathering(x, y, size)
        return peer_tf_service.served_rate(elements, size, FAR, "AUTO", WINDOW_SECONDS, workers=workers)


def our_rounds(megabits, size, rounds, compress):
    config = {"template": "shards.Arrays", "params": {"shape": [4], "dtype": "float32", "count": 100}}
    with shaped_link(megabits), distant_sites(2, config, direct=False) as fed:
        return timed_rounds(fed, size, 20, rounds, compress=compress)


def their_rounds(megabits, size, rounds):
    with shaped_link(megabits):
        return peer_flower.round_rate(2, size, 20, rounds, hosts=(NEAR, FAR))[0]


def errors(compress):
    """Of an MLP on 1,000 held-out digits, in percent, after 20 rounds at three sites. The mean over three seeds."""

    def forward(weights, images):
        inputs = images.reshape(len(images), -1).astype(np.float32) / 255
        hidden = np.maximum(inputs @ weights["first"], 0)
        return inputs, hidden, hidden @ weights["second"]

    def train(site, weights):
        for images, labels in site.data.batches(32, shuffle=True):
            inputs, hidden, scores = forward(weights, images)
            error = np.exp(scores - scores.max(axis=1, keepdims=True))
            error /= error.sum(axis=1, keepdims=True)
            error[np.arange(len(labels)), labels] -= 1
            weights["first"] -= 0.005 * inputs.T @ (error @ weights["second"].T * (hidden > 0))
            weights["second"] -= 0.005 * hidden.T @ error
        return weights

    random, (x, y), found = np.random.default_rng(0), real_data.digits(), []
    kept, rest = np.split(random.permutation(len(y)), [1000])
    with legation.simulate(legation.ArrayDataset(x[rest], y[rest]), sites=3) as fed:
        for seed in range(3):
            shapes = {"first": (784, 128), "second": (128, 10)}
            first = {name: random.normal(0, 0.05, shape).astype(np.float32) for name, shape in shapes.items()}
            weights = fed.submit(train, first, 20, seed=seed, compress=compress).wait(progress=False).weights()
            found.append(100 * np.mean(forward(weights, x[kept])[2].argmax(axis=1) != y[kept]))
    return np.mean(found)


def run():
    for megabits, rounds in ((100, 4), (1000, 12)):
        link = f"at {megabits:,} Mbit/s"
        for kind in BATCHES:
            theirs, tuned = (isolated(their_stream, megabits, kind, workers) for workers in (1, WORKERS[megabits]))
            routes = {"": True, ", tunnelled": False} if (kind, megabits) == ("digits", 1000) else {"": True}
            for route, direct in routes.items():
                ours = isolated(our_stream, megabits, kind, direct)
                case = f"{kind.capitalize()} {link}{route}"
                yield Result(case, "samples/s", ours, "tf.data service", theirs, 1.3, tuned=tuned)
        theirs = isolated(their_rounds, megabits, 10 * MB, rounds)
        for compress, target in ((None, 1), ("int8", 3.5 if megabits == 100 else 1)):
            ours = isolated(our_rounds, megabits, 10 * MB, rounds, compress)
            case = f"Rounds of 2 sites × 10 MB {link}" + (", `int8`" if compress else "")
            yield Result(case, "rounds/s", ours, "Flower", theirs, target)
    plain = isolated(errors, None)
    yield Result(
        "Errors on digits with `int8`", "%", isolated(errors, "int8"), "Plain rounds", plain, at_most=plain + 0.5
    )
