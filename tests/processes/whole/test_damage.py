"""Each stored file is damaged in turn. The result is the same, or a refusal that names the file."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import threading

import numpy as np
import pytest
from support import Cluster, assert_same, harm, site, until

import legation
from legation_director.database import open_database
from legation_director.experiments.upgrade import upgrade_experiments
from legation_envoy.experiments.states import States
from legation_envoy.membership.site_identity import site_key
from legation_envoy.policy.approvals import Approvals
from legation_shared.audit import Audit
from legation_shared.errors import Damaged
from legation_shared.files import read_record

ROUNDS = 6
HARMS = ["flip", "cut", "empty", "remove"]


def submit(fed, name, gate):
    def train(site, weights):
        while site.round == 4 and os.path.exists(gate):
            __import__("time").sleep(0.01)
        site.state["drift"] = site.state.get("drift", 0) * 0.9 + np.random.normal(size=50)
        return {"w": weights["w"] + site.state["drift"]}, {"first": weights["w"][0]}

    options = {"name": name, "seed": 1, "best": ("first", "max"), "strategy": legation.strategies.FedAdam()}
    return fed.submit(train, {"w": np.zeros(50)}, ROUNDS, **options)


def results(fed):
    found = [fed.experiment(name).wait(30, progress=False) for name in ("done", "halfway")]
    return [[exp.weights(), exp.weights("best"), exp.metrics] for exp in found]


class Stopped:
    """Homes whose services were killed with one experiment finished and one halfway, and a user revoked."""

    def __init__(self, folder):
        with contextlib.closing(Cluster(folder)) as cluster:
            cluster.director()
            cluster.envoy("oslo", site(access={}), "--invite", cluster.invite("site", "oslo"), home="oslo")
            cluster.user("mallory")
            fed, gate = cluster.user("alice"), folder / "gate"
            done = submit(fed, "done", str(gate))
            digest = until(lambda: done.waiting_for.get("oslo")).split()[-1]
            cluster.run("envoy", "approve", digest, home="oslo")
            self.expected = [[done.wait().weights(), done.weights("best"), done.metrics]] * 2
            gate.touch()
            halfway = submit(fed, "halfway", str(gate))
            until(lambda: halfway.round == 3)
            cluster.run("revoke", "mallory")
        gate.unlink()
        self.folder, self.address, self.ids = folder, cluster.address, {"done": done.id, "halfway": halfway.id}

    def copy_to(self, cluster):
        shutil.copytree(self.folder, cluster.folder, dirs_exist_ok=True)
        cluster.address = self.address

    def files(self, home):
        paths = (path for path in (self.folder / home).rglob("*") if path.is_file() and path.stat().st_size)
        return sorted(path.relative_to(self.folder) for path in paths)


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    return Stopped(tmp_path_factory.mktemp("stopped"))


def outcome(cluster):
    """The experiments' results, or all that was said in refusing."""
    services = []
    for arguments, home, sign in (
        (["director", "start"], "hq", "is listening"),
        (["envoy", "start", "-n", "oslo", "-sc", "oslo.yaml"], "oslo", "is online"),
    ):
        services.append(service := cluster.start(*arguments, home=home))
        until(lambda: service.poll() is not None or sign in service.log)  # noqa: B023
        if sign not in service.log:
            return service.refusal()
    with pytest.raises(legation.AccessDenied, match="withdrawn"):
        cluster.federation("mallory").wait_for_sites(0)
    try:
        return results(cluster.federation("alice"))
    except legation.LegationError as error:
        assert str(cluster.folder) not in str(error)
        return str(error)


@pytest.mark.timeout(300)
@pytest.mark.parametrize("how", HARMS)
@pytest.mark.parametrize("home", ["hq", "oslo"])
def test_each_file_in_turn(stopped, tmp_path, home, how):
    files, refused = stopped.files(home), []
    for number, name in enumerate(files):
        with contextlib.closing(Cluster(tmp_path / str(number))) as cluster:
            stopped.copy_to(cluster)
            harm(cluster.folder / name, how)
            found = outcome(cluster)
        if isinstance(found, str):
            refused.append(name)
            assert name.name in found, name
            stored = [other for other in stopped.files("hq") if other != name and stopped.ids["done"] in other.parts]
            assert all((cluster.folder / other).exists() for other in stored), name
        else:
            assert_same(found, stopped.expected)
    assert 3 <= len(refused) < len(files)


def test_an_experiment_goes_on_once_its_checkpoint_is_restored(stopped, cluster):
    stopped.copy_to(cluster)
    name = f"hq/director/experiments/{stopped.ids['halfway']}/slots-3"
    harm(cluster.folder / name, "flip")
    assert "slots-3" in outcome(cluster)
    cluster.close()
    shutil.copy(stopped.folder / name, cluster.folder / name)
    assert_same(outcome(cluster), stopped.expected)


def test_a_clean_stop_leaves_all_in_the_main_file(stopped, cluster):
    stopped.copy_to(cluster)
    director = cluster.director()
    director.terminate()
    assert director.wait() == 0
    assert not (cluster.folder / "hq/director/director.db-wal").exists()
    assert_same(outcome(cluster), stopped.expected)


def test_an_older_database_is_refused_until_the_admin_accepts_it(stopped, cluster):
    stopped.copy_to(cluster)
    database, experiments = cluster.folder / "hq/director/director.db", cluster.folder / "hq/director/experiments"

    def run(work):
        director = cluster.director()
        work()
        director.terminate()
        director.wait()

    run(lambda: None)
    older = database.read_bytes()
    run(lambda: cluster.federation().submit(lambda site, w: w, {}, 1))
    database.write_bytes(older)
    assert "remove director.db.witness" in cluster.start("director", "start").refusal()
    database.with_name("director.db.witness").unlink()
    assert "move those folders elsewhere" in cluster.start("director", "start").refusal()
    [newer] = {path.name for path in experiments.iterdir()} - set(stopped.ids.values())
    (experiments / newer).rename(cluster.folder / newer)
    (experiments / "notes").mkdir()
    (experiments / f"{'a' * 32}.arriving").mkdir()
    assert_same(outcome(cluster), stopped.expected)
    assert {path.name for path in experiments.iterdir()} == {"notes", *stopped.ids.values()}


def test_any_changed_byte_of_the_database_is_noticed_or_harmless(stopped, tmp_path):
    def rows():
        with contextlib.closing(open_database(folder, upgrade_experiments)) as database:
            return list(database.iterdump())

    folder = shutil.copytree(stopped.folder / "hq/director", tmp_path / "director")
    expected, data, refusals = rows(), (folder / "director.db").read_bytes(), 0
    used = [at for at, byte in enumerate(data) if byte]
    type_of_a_table = data.index(b"tableshares")
    for at in {type_of_a_table, *np.random.default_rng(0).choice(used, 300, replace=False)}:
        folder = shutil.copytree(folder, tmp_path / str(at), ignore=shutil.ignore_patterns("*-wal", "reserve"))
        (folder / "director.db").write_bytes(data)
        harm(folder / "director.db", "flip", at)
        try:
            assert rows() == expected
        except Damaged as error:
            assert "director.db" in str(error)
            refusals += 1
    assert refusals > 150


def test_any_changed_bit_of_a_small_site_file_is_noticed(stopped, tmp_path):
    folder = shutil.copytree(stopped.folder / "oslo/sites/oslo", tmp_path / "oslo")
    [decision] = folder.glob("decisions/*.json")
    state = next(folder.glob(f"states/{stopped.ids['halfway']}/*"))
    readers = {
        decision: lambda: Approvals(folder).decided(),
        folder / "fingerprint.json": lambda: site_key(folder),
        state: lambda: States(state.parent).load(state.name),
    }
    for path, read in readers.items():
        data, expected = path.read_bytes(), read()
        for at in range(len(data)):
            for bit in (1, 2, 32):
                path.write_bytes(data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :])
                try:
                    assert read() == expected
                except Damaged as error:
                    assert path.name in str(error)
        path.write_bytes(data)


@pytest.mark.parametrize("how", HARMS)
def test_a_damaged_audit_log_says_so_for_good(stopped, cluster, how):
    stopped.copy_to(cluster)
    log = Audit(cluster.folder / "oslo/sites/oslo")
    assert "approved" in cluster.run("audit", home="oslo")
    harm(log.path, how)
    assert "audit.jsonl is damaged" in cluster.run("audit", home="oslo", ok=False)
    log.record("later")
    assert "audit.jsonl is damaged" in cluster.run("audit", home="oslo", ok=False)


def test_a_missing_decision_can_be_taken_back(stopped, cluster):
    stopped.copy_to(cluster)
    [decision] = cluster.folder.glob("oslo/sites/oslo/decisions/*.json")
    decision.unlink()
    assert f"legation envoy withdraw {decision.stem}" in cluster.run("envoy", "review", home="oslo", ok=False)
    cluster.run("envoy", "withdraw", decision.stem, home="oslo")
    assert decision.stem in cluster.run("envoy", "review", home="oslo")


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "record.json").write_text(json.dumps({"version": 3}))
    with pytest.raises(legation.ConfigError, match="version 3.*Upgrade"):
        read_record(tmp_path / "record.json")
    with contextlib.closing(sqlite3.connect(tmp_path / "director.db")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(legation.ConfigError, match="version 3.*Upgrade"):
        open_database(tmp_path, upgrade_experiments)


def test_a_large_checkpoint_that_is_damaged_between_rounds(cluster):
    def train(site, weights):
        return {"w": weights["w"] + 1}

    cluster.director()
    envoy = cluster.envoy("oslo", site())
    exp = cluster.federation().submit(train, {"w": np.zeros(4_000_000)}, 10**6)
    until(lambda: exp.round)
    envoy.crash()
    until(lambda: exp.waiting_for)

    def flip_the_latest():
        with contextlib.suppress(FileNotFoundError):
            paths = cluster.folder.glob("hq/director/experiments/*/weights-*")
            if [path.name for path in paths] == [name := f"weights-{exp.round}.safetensors"]:
                with open(cluster.folder / "hq/director/experiments" / exp.id / name, "r+b") as file:
                    file.seek(1_000_000)
                    return file.write(b"\1")

    until(flip_the_latest)
    cluster.envoy("oslo")
    with pytest.raises(legation.ExperimentFailed, match=r"weights-\d+.safetensors.*damaged"):
        exp.wait()
    with pytest.raises(legation.ConfigError, match="damaged"):
        exp.weights()


@contextlib.contextmanager
def small_disk(folder):
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small file system is not permitted")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def kept_full(folder):
    """Another writer takes every block as soon as it is free."""
    full, done = threading.Event(), threading.Event()

    def fill():
        with open(folder / "filler", "wb", buffering=0) as filler:
            while not done.is_set():
                try:
                    filler.write(bytes(4096))
                except OSError:
                    full.set()

    (writer := threading.Thread(target=fill)).start()
    try:
        full.wait()
        yield
    finally:
        done.set()
        writer.join()
        (folder / "filler").unlink()


def test_a_site_with_a_full_disk_waits_and_goes_on(cluster):
    def train(site, weights):
        site.state["sum"] = site.state.get("sum", 0) + np.full(2000, site.round)
        return {"w": site.state["sum"][:1] * 1.0}

    with small_disk(cluster.folder / "oslo"):
        cluster.director()
        envoy = cluster.envoy("oslo", site(), "--invite", cluster.invite("site", "oslo"), home="oslo")
        exp = cluster.federation().submit(train, {"w": np.zeros(1)}, 10**6)
        until(lambda: exp.round)
        with kept_full(cluster.folder / "oslo"):
            until(lambda: exp.waiting_for == {"oslo": "its disk is full"})
            reached = exp.round
        until(lambda: exp.round > reached + 3)
        exp.cancel()
        assert exp.weights()["w"] == exp.round * (exp.round + 1) / 2
        assert "waits: its disk is full" in exp.log and "the disk is full" in envoy.log
        assert "sent" in cluster.run("audit", home="oslo")


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_a_director_with_a_full_disk_gives_results_and_frees_space(cluster, stop):
    with small_disk(cluster.folder / "hq"):
        director = cluster.director()
        cluster.envoy("oslo", site(), "--invite", cluster.invite("site", "oslo"), home="oslo")
        fed = cluster.user("alice")
        first, second = (fed.submit(lambda site, w: {"w": w["w"] + 1}, {"w": np.zeros(10**5)}, 2).wait() for _ in "12")
        with kept_full(cluster.folder / "hq"):
            assert all(first.weights()["w"][0] == 2 for _ in range(50))
            first.delete()
            with pytest.raises(legation.LegationError, match="cannot use its disk"):
                fed.submit(lambda site, w: w, {"w": np.zeros(10**6)}, 1)
            getattr(director, stop)()
            director.wait()
            cluster.director()
            assert second.weights()["w"][0] == 2 and fed.wait_for_sites(1)
            second.delete()
            assert "no experiments" in cluster.run("experiments", "list")
        assert cluster.run("audit").count("fetched") == 51
        fed.submit(lambda site, w: w, {}, 1, name=second.name).wait()
        assert len(list(cluster.folder.glob("hq/director/experiments/*"))) == 1


def test_a_site_with_a_new_home_is_not_said_to_have_new_data(cluster):
    cluster.director()
    envoy = cluster.envoy("oslo", site(), "--invite", cluster.invite("site", "oslo"), home="old")
    fed = cluster.federation()
    exp, state = fed.submit(lambda site, w: w, {}, 10**6), fed.dataset().batches(5).state_dict()
    until(lambda: exp.round)
    envoy.crash()
    until(lambda: exp.waiting_for)
    cluster.envoy("oslo", None, "--invite", cluster.invite("site", "oslo"), home="new")
    with pytest.raises(legation.ExperimentFailed, match="has a new home"):
        exp.wait()
    with pytest.raises(legation.StateMismatch, match="has a new home"):
        fed.dataset().batches(5).load_state_dict(state)


def test_a_site_keeps_the_states_of_an_experiment_that_the_director_has_forgotten(cluster):
    unknown = cluster.folder / "hq/sites/oslo/states" / ("a" * 32)
    unknown.mkdir(parents=True)
    cluster.director()
    cluster.envoy("oslo", site())
    exp = cluster.federation().submit(lambda site, w: site.state.update(a=1) or w, {}, 3).wait()
    exp.delete()
    until(lambda: not (unknown.parent / exp.id).exists())
    assert unknown.exists()
