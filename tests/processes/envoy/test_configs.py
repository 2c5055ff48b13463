from support import ROOT

from legation_shared.config import guess_types, read_yaml


def test_the_examples_run(cluster):
    cluster.director("-c", ROOT / "configs/director.yaml")
    for name in ("shard_config", "openfl_envoy_config"):
        cluster.start("envoy", "start", "-n", name, "-sc", ROOT / f"configs/{name}.yaml").says("is online")
    assert cluster.services[-1].log.count("ignoring install_requirements") == 1
    x, y = next(cluster.user("alice").dataset().batches(1000))
    assert (x.shape, y.shape) == ((1000, 28, 28), (1000,))


def test_scalars_mean_what_they_look_like(tmp_path):
    (path := tmp_path / "a.yaml").write_text("a: [1e-3, 010, 12:30, '5', 5, yes]\nb: 1,2", encoding="utf-8-sig")
    assert guess_types(read_yaml(path)) == {"a": [0.001, "010", "12:30", "5", 5, True], "b": "1,2"}
