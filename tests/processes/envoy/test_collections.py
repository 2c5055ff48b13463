"""One envoy serves several collections."""

import json

import pytest
from support import awaited, labels, site, until

import legation

XRAYS = site(start=0, size=10, width=4) | {"collection": "xrays"}
NOTES = site(start=50, size=5, width=7) | {"collection": "notes"}


def serve(cluster, name, *configs, **options):
    for at, config in enumerate(configs[1:]):
        cluster.configure(f"{name}{at}", config)
    further = [word for at in range(len(configs) - 1) for word in ("-sc", f"{name}{at}.yaml")]
    return cluster.envoy(name, configs[0], *further, **options)


def first_labels(fed):
    return fed.run(lambda site: int(site.data[0][1]))


def test_each_has_its_own_data_shapes_sites_and_access(cluster):
    director = cluster.director()
    serve(cluster, "oslo", XRAYS, NOTES | {"access": {}})
    serve(cluster, "lima", XRAYS)
    fed = cluster.federation()
    xrays, notes = fed.collection("xrays"), fed.collection("notes")
    assert (fed.collections(), list(xrays.shards), list(notes.shards)) == (
        ["notes", "xrays"],
        ["lima", "oslo"],
        ["oslo"],
    )
    assert labels(xrays.dataset().batches(50)) == list(range(10)) * 2 and first_labels(xrays) == {"lima": 0, "oslo": 0}
    with pytest.raises(legation.AccessDenied, match="oslo0.yaml"):
        notes.dataset()
    exp = notes.submit(lambda site, w: (w, {"label": site.data[0][1]}), {}, 1)
    cluster.run("envoy", "approve", "-n", "oslo", awaited(exp))
    assert exp.wait().metrics[0]["label"] == 50
    with pytest.raises(legation.NotFound, match='no site "lima" in the collection "notes"'):
        exp.resume(2, ["lima", "oslo"])
    with pytest.raises(legation.NotFound, match=r'fed.collection\("notes"\), fed.collection\("xrays"\)'):
        fed.dataset()
    director.crash()
    cluster.director()
    listed = [(shard["collection"], shard["name"]) for shard in json.loads(cluster.run("shards", "--json"))]
    assert listed == [("notes", "oslo"), ("xrays", "lima"), ("xrays", "oslo")]


def test_an_approval_for_one_collection_does_not_cover_another(cluster):
    cluster.director()
    serve(cluster, "oslo", XRAYS | {"access": {}}, NOTES | {"access": {}})
    first, second = (cluster.federation().collection(name).submit(lambda s, w: w, {}, 1) for name in ("xrays", "notes"))
    cluster.run("envoy", "approve", awaited(first), "--any-params")
    first.wait()
    assert awaited(second) in cluster.run("envoy", "review")


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({"template": "legation.readers.Numpy", "params": {"path": "gone.npy"}}, "has failed to load"),
        (site("Stuck"), "is still loading"),
        (site(width=9), "disagrees with other sites"),
    ],
    ids=["fails", "hangs", "disagrees"],
)
def test_one_in_trouble_leaves_the_other_up(cluster, other, said):
    cluster.director()
    serve(cluster, "lima", NOTES)
    envoy = serve(cluster, "oslo", other | {"collection": "notes"}, XRAYS)
    fed = cluster.federation()
    assert first_labels(fed.collection("xrays")) == {"oslo": 0} and list(fed.collection("notes").shards) == ["lima"]
    assert f'its collection "notes" {said}' in cluster.run("doctor", "-n", "oslo", ok=False, stream="stdout")
    assert said == "is still loading" or 'collection "notes"' in envoy.log


def test_an_experiment_waits_for_a_collection_that_is_down(cluster):
    cluster.director()
    serve(cluster, "oslo", XRAYS, NOTES).crash()
    envoy = serve(cluster, "oslo", XRAYS, NOTES | {"template": "descriptors.Gone"})
    exp = cluster.federation().collection("notes").submit(lambda site, w: w, {}, 1)
    until(lambda: exp.waiting_for == {"oslo": 'its collection "notes" has failed to load'})
    envoy.crash()
    serve(cluster, "oslo", XRAYS, NOTES)
    assert exp.wait().round == 1


def test_two_configs_of_one_collection_are_refused(cluster):
    assert 'both serve the collection "default"' in serve(cluster, "oslo", site(), site(), wait=False).refusal()


def test_a_local_federation_takes_a_list():
    with legation.LocalFederation({"a": [site(), NOTES]}) as fed:
        with fed.collection("notes") as notes:
            assert first_labels(notes) == {"a": 50} and notes.dummy_shard().get_dataset()[0][0].shape == (7,)
        assert first_labels(fed) == {"a": 0}
    with pytest.raises(legation.ConfigError, match="has no class"):
        legation.LocalFederation({"a": [site(), NOTES | {"template": "descriptors.Gone"}]})
