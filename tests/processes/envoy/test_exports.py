"""Exports at real sites: what they must agree on, what a task reads of them, and what stays there."""

import os
import pty
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scans import write_nifti, write_series
from support import TESTS, assert_same, free_port, until

import legation

FAULTS = TESTS / "data/tables"
PASSWORD = "hunter2/@:"


def table(path, **params):
    return {"template": "legation.readers.Table", "params": {"path": str(path), **params}, "access": {"stream": ["*"]}}


def test_differently_saved_exports_train_alike(tmp_path):
    rows = [(f"P{n // 2}", 40 + n, n % 2, n % 3 == 0) for n in range(40)]
    (tmp_path / "a.csv").write_text("id,age,sex,y\n" + "".join(f"{p},{a},{'FM'[s]},{y:d}\n" for p, a, s, y in rows))
    german = [(("no", "yes")[y], ("weiblich", "männlich")[s], a, p) for p, a, s, y in rows]
    pd.DataFrame(german, columns=["y", "Geschlecht", "Alter", "id"]).to_excel(tmp_path / "b.xlsx", index=False)
    (tmp_path / "b.yaml").write_text(
        "template: legation.readers.Table\nsplit: {val: 0.25, by: id}\n"
        "params:\n  path: b.xlsx\n  target: y\n  columns:\n"
        "    y: {levels: {no: 0, yes: 1}}\n    sex: {from: Geschlecht, levels: {weiblich: F, männlich: M}}\n"
        "    age: {from: Alter, missing: [NULL], range: [0, 110]}\n    id: {type: id}\n"
    )
    columns = {"id": "id", "age": {}, "sex": {"levels": ["F", "M"]}, "y": {"levels": [0, 1]}}
    first = table(tmp_path / "a.csv", columns=columns, target="y") | {"split": {"val": 0.25, "by": "id"}}

    def look(site):
        frame = site.dataset("val").to_pandas()
        return frame[sorted(frame)], site.data.labels(), next(site.data.batches(99))

    with legation.LocalFederation({"a": first, "b": tmp_path / "b.yaml"}) as fed:
        a, b = fed.run(look).values()
        pd.testing.assert_frame_equal(a[0], b[0])
        assert_same(a[1:], b[1:])
        assert list(a[0]) == ["age", "sex", "y"] and list(a[0].sex.cat.categories) == ["F", "M"]
        assert_same(a[1], a[2][1])
        held_out, trained = (a[0].age - 40) // 2, (a[2][0][:, 0] - 40) // 2
        assert len(held_out) + len(trained) == 40 and not set(held_out) & set(trained)
        assert len(fed.dataset("val").to_pandas()) == 2 * len(held_out)
        assert fed.dataset().labels().tolist() == a[1].tolist() * 2


def test_codes_that_mean_two_things_are_refused(cluster):
    def sites(name, text, other_text):
        for suffix, content in (("a", text), ("b", other_text)):
            (cluster.folder / f"{name}-{suffix}.csv").write_text(content)
        return table(f"{name}-a.csv"), table(f"{name}-b.csv")

    def start(name, side):
        for collection, configs in pairs.items():
            cluster.configure(f"{name}-{collection}", configs[side] | {"collection": collection})
        files = [word for collection in pairs for word in ("-sc", f"{name}-{collection}.yaml")]
        return cluster.start("envoy", "start", "-n", name, *files).says("is online")

    (cluster.folder / "swapped.csv").write_text("n,age\n1,50\n2,60\n")
    (cluster.folder / "three.csv").write_text("age,status\n1,0\n2,1\n3,2\n")
    pairs = {
        "labels": [table(FAULTS / f"label{codes}.csv", target="status") for codes in ("01", "12")],
        "words": sites("words", "age,sex\n11,F\n12,M\n13,F\n", "age,sex\n11,weiblich\n12,männlich\n13,männlich\n"),
        "units": [table(FAULTS / "int-full.csv", columns={"age": {"unit": unit}}) for unit in ("years", "months")],
        "default": [table(path, missing="nan") for path in (FAULTS / "int-gap.csv", "swapped.csv")],
        "rare": [table(path, target="status") for path in (FAULTS / "label01.csv", "three.csv")],
    }
    director = cluster.director()
    start("a", 0)
    second = start("b", 1)
    for expected in ('codes of status: ["1", "2"]', 'codes of sex: ["männlich", "weiblich"]', '"unit": "years"'):
        second.says(expected)
    fed = cluster.federation()
    assert {name for name in pairs if "b" in fed.collection(name).shards} == {"default", "rare"}
    assert_same(next(fed.dataset().batches(4))["n"], np.array([1, np.nan, 1, 2]))
    assert "weiblich" not in director.log


def test_a_wrong_cell_is_told_at_the_site_only(cluster):
    (path := cluster.folder / "t.csv").write_text("age,sex\n50,F\n61,M\n,F\n")
    cluster.director()
    envoy = cluster.envoy("oslo", table("t.csv", columns={"age": {"range": [0, 110]}, "sex": {"levels": ["F", "M"]}}))
    said = cluster.run("envoy", "check", "-sc", "oslo.yaml")
    assert "age     age   number  1        50 to 61" in said and "F (2), M (1)" in said
    dataset = cluster.federation().dataset()
    path.write_text("age,sex\n500,F\n61,Nordmann\n")
    for loader in envoy.children():
        loader.kill()
    with pytest.raises(legation.DataChanged) as caught:
        dataset[0]
    assert "Nordmann" not in str(caught.value) and "Nordmann" in envoy.log
    said = cluster.run("envoy", "check", "-sc", "oslo.yaml", ok=False)
    assert "line 2, data row 1: \"age\" is '500'" in said and "line 3, data row 2: \"sex\" is 'Nordmann'" in said


def test_check_lists_every_file_that_cannot_be_read(cluster):
    (cluster.folder / "x").mkdir()
    for number in range(60):
        Image.new("L", (9, 9)).save(cluster.folder / f"x/{number}.jpg")
    for number in (0, 31, 58):
        (path := cluster.folder / f"x/{number}.jpg").write_bytes(path.read_bytes()[:200])
    cluster.run("envoy", "init", "site", "x")
    said = cluster.run("envoy", "check", "-sc", "site/shard_config.yaml", ok=False)
    assert "3 sample(s) cannot be read" in said and all(f"/{number}.jpg" in said for number in (0, 31, 58))


def test_init_asks_at_a_terminal(cluster):
    ours, theirs = pty.openpty()
    os.write(ours, b",\n")
    command = [sys.executable, "-m", "legation", "envoy", "init", "site", FAULTS / "thousands-de.csv"]
    asked = subprocess.run(command, stdin=theirs, cwd=cluster.folder, capture_output=True, text=True).stdout
    os.close(ours), os.close(theirs)
    assert "'250.000', which is 250 or 250000" in asked
    assert "980 to 250000" in cluster.run("envoy", "check", "-sc", "site/shard_config.yaml")


def test_sites_with_volumes_of_other_sizes_and_any_descriptor_split(tmp_path):
    write_series(tmp_path / "a/one", patient="Nordmann")
    write_nifti(tmp_path / "b/one.nii", np.ones((2, 2, 2)))
    counting = {
        "template": "legation.DummyShardDescriptor",
        "params": {"sample_shape": [2], "target_shape": [], "size": 10},
    }
    sites = {name: [{"template": "legation.readers.Volumes", "params": {"path": tmp_path / name}}] for name in "ab"}
    sites["a"].append(counting | {"collection": "other", "split": {"test": 0.3}})
    with legation.LocalFederation(sites) as fed:
        assert [volume.shape for volume in next(fed.dataset().batches(2))] == [(3, 4, 5), (2, 2, 2)]
        assert "Nordmann" not in repr(fed.shards)
        train, test = (fed.collection("other").dataset(name) for name in ("train", "test"))
        assert (len(train), len(test), len({tuple(x) for x, _ in [*train, *test]})) == (7, 3, 10)
        assert test.labels().tolist() == [y for _, y in test]


@pytest.fixture
def postgres():
    """The URL of a server of the test's own, which asks for a password."""
    folders = os.pathsep.join([*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]])
    if not (initdb := shutil.which("initdb", path=folders)):
        pytest.skip("PostgreSQL is not installed")
    import psycopg

    user, port = "nobody" if os.geteuid() == 0 else None, free_port()  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        options = ["-U", "reader", "-A", "scram-sha-256", "--pwfile", "password", "-N", "-E", "UTF8", "--no-locale"]
        subprocess.run([initdb, "-D", "data", *options], cwd=folder, user=user, check=True, capture_output=True)
        command = [Path(initdb).with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with subprocess.Popen(command, cwd=folder, user=user, stderr=subprocess.DEVNULL) as server:
            try:
                url = f"postgresql://reader@127.0.0.1:{port}/postgres"
                until(lambda: psycopg.pq.PGconn.ping(url.encode()) == psycopg.pq.Ping.OK)
                with psycopg.connect(url, password=PASSWORD, autocommit=True) as connection:
                    yield url, connection
            finally:
                server.send_signal(2)


def test_postgresql(cluster, postgres, monkeypatch):
    url, database = postgres
    database.execute("CREATE TABLE p (id uuid, age int, cost numeric, sex text, seen timestamptz, died bool)")
    database.execute(
        "INSERT INTO p SELECT md5(n::text)::uuid, nullif(n, 3), n / 8.0, (ARRAY['F', 'M'])[n % 2 + 1], "
        "'2024-03-01 12:00Z'::timestamptz + n * interval '1 day', n % 3 = 0 FROM generate_series(1, 30) n"
    )
    monkeypatch.setenv("CLINIC", PASSWORD)
    query = "SELECT * FROM p WHERE sex LIKE '%' ORDER BY random()"
    cluster.run("envoy", "init", "site", url, "--query", query, "--password-env", "CLINIC")
    config = (cluster.folder / "site/shard_config.yaml").read_text()
    (cluster.folder / "oslo.yaml").write_text(
        config.replace("stream: []", "stream: [admin]").replace("workers: 0", "workers: 2")
    )
    director, envoy = cluster.director(), cluster.envoy("oslo")  # both loaders must see one order
    frame = cluster.federation().dataset().to_pandas().sort_values("cost")
    assert frame.id.sort_index().is_monotonic_increasing and frame.cost.tolist() == [n / 8 for n in range(1, 31)]
    assert (frame.age.isna().sum(), frame.died.sum(), str(frame.seen.min())) == (1, 10, "2024-03-02 00:00:00")
    assert "hunter2" not in config + director.log + envoy.log
    with pytest.raises(legation.ConfigError, match="read-only"):
        legation.readers.table(url, query="DELETE FROM p RETURNING age", password_env="CLINIC")
    monkeypatch.setenv("CLINIC", "hunter3")
    said = cluster.run("envoy", "check", "-sc", "oslo.yaml", ok=False)
    assert "password authentication failed" in said and "hunter3" not in said
