"""Statistics at real sites: who may ask, what is recorded, and what holds across users and restarts."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import statsmodels.formula.api as smf
from inquiries import attempt, dictionary, patients
from support import site, until

import legation

FRAME = patients()
FRAME.loc[0, ["age", "sex"]] = 103, "F"


def config(cluster, name, rows, **more):
    rows.to_csv(cluster.folder / f"{name}.csv", index=False)
    params = {"path": f"{name}.csv", "columns": dictionary(FRAME)}
    return {"template": "legation.readers.Table", "params": params, "access": {"analyse": ["alice", "admin"]}} | more


def audit(cluster, name):
    return list(map(json.loads, cluster.run("audit", "-n", name, "--json").splitlines()))


def test_three_sites(cluster):
    director = cluster.director()
    configs = {name: config(cluster, name, FRAME[at::3]) for at, name in enumerate("abc")}
    configs["b"] |= {"privacy": {"secure_sum": 3}}
    configs["c"]["params"] |= {"target": "event", "missing": 0}  # statistics still see the gaps
    configs["a"]["params"] = configs["a"]["params"] | {"target": "event", "missing": -1}
    configs["b"]["params"] = configs["b"]["params"] | {"target": "event", "missing": "nan"}
    envoys = {name: cluster.envoy(name, configs[name], wait=False) for name in configs}
    alice, bob = cluster.user("alice"), cluster.user("bob")
    alice.wait_for_sites(3)
    t = alice.table()
    fit, pooled = t.glm("event ~ bmi + stage", "binomial"), smf.logit("event ~ bmi + stage", FRAME).fit(disp=0)
    np.testing.assert_allclose([fit.params, fit.bse], [pooled.params, pooled.bse], rtol=1e-6)
    assert f"{FRAME.bmi.isna().sum()} dropped" in fit._repr_html_()
    for answer in (fit, t.histogram("age", [30, 60, 120]), t.crosstab("arm", "stage")):
        assert "Over 3 site(s): a, b, c." in repr(answer)
    women = t.where("sex == 'F'").count()
    assert women == (FRAME.sex == "F").sum()
    with pytest.raises(legation.AccessDenied, match='Sites "a", "b", "c": User "bob" is not in its access.analyse'):
        bob.table().count()
    with pytest.raises(legation.AccessDenied, match='Site "b": Its privacy.secure_sum'):
        alice.table(sites=["a", "b"]).count()
    with pytest.raises(legation.AccessDenied, match="stream"):
        alice.dataset()

    # Two questions that differ by one patient, at the same moment.
    pair = ["sex == 'F' and age > 50", "sex == 'F' and 50 < age < 100"]
    with ThreadPoolExecutor(2) as pool:
        assert None in pool.map(lambda where: attempt(t.where(where).count), pair)

    for service in (director, *envoys.values()):
        service.crash()
    cluster.director()
    envoys = {name: cluster.envoy(name, wait=False) for name in configs}
    admin = cluster.federation(connect_timeout=0)
    admin.wait_for_sites(3)
    with pytest.raises(legation.AccessDenied, match='"a".*earlier answer.*privacy.min_count of 5'):
        admin.table().where("sex == 'F' and age < 100").count()
    assert admin.table().where("not sex != 'F'").count() == women

    entries = [
        (entry["event"], entry["user"], entry["question"]) for entry in audit(cluster, "c") if "question" in entry
    ]
    assert entries[0] == ("asked", "alice", 'a binomial regression of event on bmi, stage, in "train"')
    assert ("refused", "bob", 'the number of rows, in "train"') in entries
    assert ("refused", "admin", "the number of rows, in \"train\" where sex == 'F' and age < 100") in entries

    envoys["c"].crash()
    until(lambda: not admin.shards["c"].online)
    with pytest.raises(legation.Unavailable, match='Site "c" is offline'):
        admin.table().count()

    # A site that the others have never met could make any cell look large.
    cluster.envoy("d", configs["c"])
    with pytest.raises(legation.AccessDenied, match="envoy trust -n a d"):
        admin.table(sites=["a", "b", "d"]).count()


def test_a_split_a_table_without_a_dictionary_and_what_is_no_table(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    plain = {"template": "legation.readers.Table", "params": {"path": tmp_path / "t.csv", "missing": "nan"}}
    configs = [plain | {"split": {"val": 0.5}, "privacy": {"min_count": 50}}, site() | {"collection": "images"}]
    with legation.LocalFederation({"a": configs}) as fed:
        val = fed.table("val")
        assert val.describe("age").loc["age", "mean"].item() == pytest.approx(fed.dataset("val").to_pandas().age.mean())
        with pytest.raises(legation.AccessDenied, match='Site "a": Its cohort has too few rows.*min_count of 50'):
            val.where("age > 82").count()
        for name in ("id", "sex", "nothing"):
            with pytest.raises(legation.InvalidArgument, match=f'Site "a": It has no column "{name}"'):
                val.describe(name)
        with pytest.raises(legation.InvalidArgument, match="is no table"):
            fed.collection("images").table()
