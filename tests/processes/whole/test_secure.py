"""secure=True, with real processes."""

import re
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import assert_same, awaited, site, until

import legation
from legation import metrics, strategies

NAMES = ("lima", "oslo", "pune")


def submit(fed, rounds=3, **options):
    """It depends on shuffles, the generators, site.state and every kind of metric."""

    def train(site, weights):
        x, _ = next(site.data.batches(8, shuffle=True))
        site.state["drift"] = site.state.get("drift", 0) * 0.9 + np.random.normal(size=8)
        weights["w"] -= (0.1 * (weights["w"] - site.state["drift"] - x[:, 0] / 100)).astype("float32")
        site.correct(weights, 0.1)
        return weights | {"steps": weights["steps"] + len(site.data) // 100}, {"loss": weights["w"].sum()}

    def validate(site, weights):
        site.state["seen"] = site.state.get("seen", 0) + 1
        labels = np.random.random(300) < 0.4
        scores = np.random.normal(size=300) + labels + len(site.data) / 30
        found = {"auc": metrics.AUC(scores, labels), "seen": metrics.Sum(site.state["seen"])}
        return found | {"first": weights["w"][0], "gap": np.nan if len(site.data) == 10 else 1}

    weights = {"w": np.zeros(8, "float32"), "steps": np.array(2**60)}
    return fed.submit(train, weights, rounds, **{"validate": validate, "seed": 1, "secure": True} | options)


def start(cluster, config=None, names=NAMES):
    configs = {name: site(start=100 * at, size=100 * (at + 1)) | (config or {}) for at, name in enumerate(names)}
    started = {name: cluster.envoy(name, configs[name], wait=False) for name in names}
    return {name: envoy.says("is online") for name, envoy in started.items()}


@pytest.mark.parametrize("strategy", [strategies.FedAvg(), strategies.FedYogi(lr=0.1), strategies.Scaffold()], ids=repr)
def test_it_equals_plain_averaging(fed, strategy):
    options = {"strategy": strategy, "best": ("first", "max")}
    secure, plain = submit(fed, 2, **options).wait().resume(4).wait(), submit(fed, 4, secure=False, **options).wait()
    np.testing.assert_allclose(secure.weights()["w"], plain.weights()["w"], rtol=1e-6)
    assert secure.weights()["steps"] == plain.weights()["steps"] > 2**60 and secure.best_round == plain.best_round
    for ours, theirs in zip(secure.metrics, [row for row in plain.metrics if row["site"] is None], strict=True):
        assert ours.pop("auc", 0) == pytest.approx(theirs.pop("auc", 0), abs=0.001)
        assert (ours.pop("phase"), ours.pop("site")) == (theirs.pop("phase"), theirs.pop("site"))
        assert ours.pop("gap", None) != theirs.pop("gap", 1)  # only two sites have it, so it is NaN
        assert ours == pytest.approx(theirs, rel=1e-5)
    assert secure.settings["secure"] and "NaN at one or more sites in 4 round(s)" in secure.remarks[0]


def test_options_that_would_expose_a_site_are_refused_at_submit(fed):
    for options, said in (
        ({"min_sites": 2}, "gives that site away. Leave out min_sites"),
        ({"fraction": 0.9}, "Leave out fraction"),
        ({"strategy": strategies.Median()}, "Median needs each site's own update"),
        ({"strategy": strategies.GeometricMedian()}, "needs each site's own update"),
        ({"sites": ["a", "b"]}, "needs 3 to"),
        ({"secure": "yes"}, "expected True or False"),
    ):
        with pytest.raises(legation.InvalidArgument, match=said):
            submit(fed, **options)
    evaluated = submit(fed, 0).wait()
    assert [row["seen"] for row in evaluated.metrics] == [3]
    with pytest.raises(legation.InvalidArgument, match="keeps its sites"):
        evaluated.resume(2, ["a", "b"])


DYING = """
import os, signal
from pathlib import Path
from legation_envoy.policy.gate import Gate
from legation_director.experiments.driver import Driver

def die_once(*point):
    if (marker := Path("deaths", " ".join(map(str, point)))).exists():
        marker.unlink()
        os.kill(os.getpid(), signal.SIGKILL)

async def record(self, event, record=Gate.record, **facts):
    await record(self, event, **facts)
    if event == "sent":
        die_once(self._audit.path.parent.name, facts["round"], facts["phase"])

def accept(self, stage, *others, accept=Driver.accept):
    die_once("director", stage.ask.round, stage.ask.operation)
    accept(self, stage, *others)

Gate.record, Driver.accept = record, accept
"""


@pytest.mark.timeout(240)
def test_a_kill_of_any_party_at_any_step_gives_the_same_bits(cluster):
    (cluster.folder / "deaths").mkdir()
    (cluster.folder / "sitecustomize.py").write_text(DYING)
    variables = {"PYTHONPATH": f"{cluster.folder}:{Path(__file__).parents[2]}"}
    services = {"director": cluster.director(**variables), **start(cluster, names=NAMES[:2])}
    services["pune"] = cluster.envoy("pune", site(), **variables)
    fed, options = cluster.federation(), {"strategy": strategies.Scaffold()}
    undisturbed = submit(fed, 5, **options).wait()
    for at, step in enumerate(["train", "summary", "values", "validate", "rank"], 1):
        for name, number in (("pune", at), ("director", 6 - at)):
            (cluster.folder / f"deaths/{name} {number} {step}").touch()
    exp = submit(fed, 5, **options)

    def is_done():
        for name in [name for name, service in services.items() if service.poll() is not None]:
            arguments = (
                ["director", "start"] if name == "director" else ["envoy", "start", "-n", name, "-sc", "pune.yaml"]
            )
            services[name] = cluster.start(*arguments, **variables)
        try:
            return exp._ask("Get", patience=0).status in ("finished", "failed")
        except legation.Unavailable:
            return False

    until(is_done, 200)
    assert not list(cluster.folder.glob("deaths/*")) and "lost its masks" in exp.log
    assert_same([exp.wait().weights(), exp.metrics], [undisturbed.weights(), undisturbed.metrics])


def held_by(director, home):
    """All that is in its memory, in its open files and on its disk."""
    with open(f"/proc/{director.pid}/mem", "rb", buffering=0) as memory:
        for start, stop in re.findall(r"^(\w+)-(\w+) rw", Path(f"/proc/{director.pid}/maps").read_text(), re.M):
            memory.seek(int(start, 16))
            yield memory.read(int(stop, 16) - int(start, 16))
    for path in (*home.rglob("*"), *Path(f"/proc/{director.pid}/fd").iterdir()):
        if path.is_file():
            yield path.read_bytes()


@pytest.mark.skipif(not psutil.LINUX, reason="it reads /proc")
@pytest.mark.parametrize("secure", [True, False])
def test_no_single_update_is_in_the_directors_memory_or_on_its_disk(cluster, secure):
    """It is searched with two sites' answers in hand, and again at the end. Unmasked, the search finds them."""

    def train(site, weights):
        own = np.random.default_rng(len(site.data)).normal(size=1000).astype("float32")
        return {"w": own}, {"loss": own[0], "num_examples": 1}

    pausing = (
        "import os, signal\nfrom legation_director.experiments.driver import Driver\n"
        "def accept(self, stage, *others, accept=Driver.accept):\n"
        "    accept(self, stage, *others)\n"
        f"    if len(stage.answers) == 2 and stage.ask.operation == {'values' if secure else 'train'!r}:\n"
        "        os.kill(os.getpid(), signal.SIGSTOP)\n"
        "Driver.accept = accept"
    )
    (cluster.folder / "sitecustomize.py").write_text(pausing)
    director = psutil.Process(cluster.director(PYTHONPATH=str(cluster.folder)).pid)
    start(cluster)
    exp = cluster.federation().submit(train, {"w": np.zeros(1000, "float32")}, 1, secure=secure)
    traces = []
    for size in (100, 200, 300):
        own = np.random.default_rng(size).normal(size=1000).astype("float32").astype("float64")
        fixed = [(own[:1] * 2.0**bits).astype("int64") for bits in range(44, 61)]
        traces += [form.view(np.uint64)[0] for form in (own[:2].astype("float32"), own[:1], *fixed)]

    def held_in(data):
        pages = (data[at : at + 4103] for at in range(0, len(data), 4096))
        used = b"".join(page for page in pages if page != bytes(len(page)))
        return any(trace.tobytes() in used for trace in traces)

    def is_found():
        return any(held_in(held) for held in held_by(director, cluster.folder / "hq/director"))

    until(lambda: director.status() == psutil.STATUS_STOPPED)
    assert is_found() != secure
    director.resume()
    assert exp.wait().weights()["w"].std() == pytest.approx(3**-0.5, rel=0.1) and not (secure and is_found())


CHEATING = """
from dataclasses import replace
from legation_director.experiments.driver import Driver
from legation_director.experiments.programs import masked
from legation_director.experiments.session import Session
from legation_shared.experiments.blobs import MemoryBlob

def start(self, record, job, *others, start=Driver.__init__):
    if job.name == "smaller":
        record.plan = replace(record.plan, sites=record.plan.sites[:3])
        job = replace(job, roster={site: job.roster[site] for site in record.plan.sites})
    start(self, record, replace(job, roster={}) if job.name == "unmasked" else job, *others)

def task(self, ask, *others, task=Session._task):
    if (self._driver.job.name, self._site, ask.operation) == ("two-models", "oslo", "train"):
        ask = replace(ask, common=[MemoryBlob.of(bytes(ask.common[0].size))])
    return task(self, ask, *others)

async def collect(self, ask, collect=Driver._collect):
    if ask.operation == self.job.name:
        await collect(self, ask)
    return await collect(self, replace(ask, sites=ask.sites[:3]) if self.job.name == "without-one" else ask)

Driver.__init__, Driver._collect, Session._task = start, collect, task
"""


def test_sites_refuse_a_director_that_misbehaves(cluster):
    (cluster.folder / "sitecustomize.py").write_text(CHEATING)
    cluster.director(PYTHONPATH=str(cluster.folder))
    start(cluster, names=(*NAMES, "rome"))
    refusals = dict.fromkeys(["smaller", "unmasked"], "not what the user signed")
    refusals |= dict.fromkeys(["summary", "values"], "asked twice")
    for name, said in (refusals | {"two-models": "other weights", "without-one": "the roster has 4"}).items():
        with pytest.raises(legation.ExperimentFailed, match=said):
            submit(cluster.federation(), name=name).wait()


def test_a_site_can_require_it_and_counts_only_pinned_sites(cluster):
    cluster.director()
    start(cluster, names=("lima", "pune"))
    cluster.envoy("oslo", site(access={"run": ["admin"], "errors": ["admin"]}) | {"privacy": {"secure_sum": 3}})
    fed = cluster.federation()
    for attempt in (lambda: submit(fed, secure=False).wait(), lambda: fed.run(lambda site: 1)):
        with pytest.raises(legation.ExperimentFailed, match='"oslo".*privacy.secure_sum.*is not masked'):
            attempt()
    assert " sent " not in cluster.run("audit", "-n", "oslo") and submit(fed, 1).wait()
    with pytest.raises(legation.ExperimentFailed, match="stays at the site") as failure:
        fed.submit(
            lambda site, w: {f"label {site.data[7][1]}": 1} if site.name == "oslo" else w, {}, 1, secure=True
        ).wait()
    assert "label 7" not in str(failure.value)

    cluster.envoy("invented", site())
    others = {"sites": ["invented", "lima", "oslo"]}
    with pytest.raises(legation.ExperimentFailed, match="envoy trust -n oslo invented"):
        submit(fed, 1, **others).wait()
    bob = cluster.user("bob")
    digest = awaited(exp := submit(bob, 1, **others))
    shown = cluster.run("envoy", "review", "-n", "oslo")
    assert "masked sum over 3 sites" in shown and re.search("invented .{64} .NOT PINNED", shown)
    cluster.run("envoy", "approve", "-n", "oslo", digest, "--any-params")
    assert exp.wait() and awaited(submit(bob, 1))
