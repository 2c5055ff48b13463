"""Streams over real envoys."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import psutil
import pytest
from descriptors import SECRET, invented
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, labels, site, until

import legation


@pytest.fixture(scope="module")
def five():
    sites = {f"s{at}": site("Invented", position=at, workers=int(at == 1)) for at in range(5)}
    with legation.LocalFederation(sites) as federation:
        yield federation


@settings(max_examples=60)
@given(
    structure=st.integers(0, 10**6),
    sizes=st.lists(st.integers(0, 30), min_size=1, max_size=5),
    batch_size=st.integers(1, 70),
    shuffle=st.booleans(),
    drop_last=st.booleans(),
)
def test_sites_equal_the_concatenated_data(five, structure, sizes, batch_size, shuffle, drop_last):
    name = ":".join(map(str, [structure, 0, *np.cumsum(sizes)]))
    remote = five.dataset(name, sites=[f"s{at}" for at in range(len(sizes))])
    local = legation.Dataset([invented(structure, index) for index in range(sum(sizes))])
    options = {"shuffle": shuffle, "seed": 5, "epochs": 2, "drop_last": drop_last}
    assert_same(list(remote.batches(batch_size, **options)), list(local.batches(batch_size, **options)))
    assert_same(remote[::3], local[::3])


def test_shards_describe_the_sites(fed):
    shard = fed.shards["b"]
    assert (shard.online, shard.sample_shape, shard.target_shape) == (True, (4,), ())
    assert (shard.description, shard.sizes) == ("Counting", {"train": 300, "val": 30})
    assert "<td>b</td>" in fed.shards._repr_html_()
    x, y = fed.dummy_shard(size=7).get_dataset("train")[6]
    assert (x.dtype, x.shape, y.dtype) == ("float32", (4,), "int64")


def test_shuffling_mixes_sites_and_covers_each_epoch(fed):
    found = labels(fed.dataset().batches(64, shuffle=True, seed=1, epochs=2))
    assert sorted(found[:600]) == sorted(found[600:]) == list(range(600))
    assert found[:600] != found[600:]
    assert min(found[:64]) < 100 and max(found[:64]) >= 400


def test_batches_are_writable_and_stay_valid(fed):
    batches = list(fed.dataset().batches(7))
    batches[0][0][:] = -1
    assert [x[0, 0] for x, _ in batches[1:]] == list(range(7, 600, 7))


def test_break_continues_and_frees_the_threads(fed):
    stream = fed.dataset().batches(50)
    for _ in stream:
        break
    assert labels(stream) == list(range(50, 600))
    before = threading.active_count(), psutil.Process().num_fds()
    for _ in range(30):
        for _ in fed.dataset().batches(1, shuffle=True):
            break
    until(lambda: threading.active_count() <= before[0] and psutil.Process().num_fds() <= before[1])


def test_inside_an_event_loop(fed):
    async def cell():
        return labels(fed.dataset("val").batches(8))

    assert asyncio.run(cell()) == list(range(0, 600, 10))


def test_bad_requests_are_named(fed):
    with pytest.raises(legation.NotFound, match='no dataset "trian".*Did you mean "train"'):
        fed.dataset("trian")
    with pytest.raises(legation.NotFound, match='no site "z". Known: a, b, c'):
        fed.dataset(sites=["z"])
    with pytest.raises(legation.OutOfRange, match="600 is out of range"):
        fed.dataset()[600]
    with pytest.raises(legation.Timeout, match="3 of 4 sites"):
        fed.wait_for_sites(4, timeout=0.1)
    assert fed.dataset()[-1][1] == 599


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_dataloader_while_the_parent_streams(fed, context):
    pytest.importorskip("torch")
    from torch.utils.data import DataLoader

    dataset, done = fed.dataset(), threading.Event()

    def keep_streaming():
        while not done.is_set():
            labels(dataset.batches(16, shuffle=True))

    thread = threading.Thread(target=keep_streaming)
    thread.start()
    try:
        loader = DataLoader(dataset, 32, num_workers=2 if context else 0, multiprocessing_context=context)
        for _ in range(1 if context == "spawn" else 4):
            assert labels(loader) == list(range(600))
    finally:
        done.set()
        thread.join()


def test_the_interpreter_exits_with_a_stream_open(fed):
    code = f"import legation; s = legation.Federation({str(fed.home)!r}).dataset().batches(1, epochs=99); next(s)"
    for _ in range(8):  # a hang here is a race with gRPC's threads
        assert subprocess.run([sys.executable, "-c", code], timeout=20).returncode == 0


@pytest.mark.parametrize("workers", [0, 2])
def test_samples_larger_than_a_message(workers):
    with legation.LocalFederation({"big": site(size=5, width=1_500_000, workers=workers)}) as fed:
        [(x, y)] = fed.dataset().batches(5, shuffle=True)
    assert x.shape == (5, 1_500_000)
    assert (x == y[:, None]).all() and sorted(y) == list(range(5))


@pytest.mark.parametrize("workers", [0, 1])
def test_an_exception_names_site_and_sample_after_the_good_batches(workers):
    with legation.LocalFederation({"oslo": site("Troubled", workers=workers)}) as fed:
        found = []
        with pytest.raises(legation.SampleError, match=f'"oslo".*sample 501.*ValueError: {SECRET}'):
            for _, y in fed.dataset().batches(10):
                found += y.tolist()
        assert found == list(range(500))
        assert fed.dataset()[999][1] == 999


def test_a_dead_loader_is_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sites = {
        "once": site("Troubled", workers=2, trouble="die once"),
        "always": site("Troubled", None, 1, trouble="die"),
    }
    with legation.LocalFederation(sites) as fed:
        assert labels(fed.dataset(sites="once").batches(10)) == list(range(1000))
        assert (tmp_path / "died").exists()
        with pytest.raises(legation.SampleError, match="exit code 7"):
            fed.dataset(sites="always")[501]


def test_loaders_agree_on_the_order_or_are_refused():
    with legation.LocalFederation({"a": site("Reshuffling", workers=2)}) as fed:
        dataset = fed.dataset()
        assert sorted(int(dataset[index][1]) for index in range(200)) == list(range(200))
    with pytest.raises(legation.ConfigError, match="seed it or sort"):
        legation.LocalFederation({"a": site("Unsteady", workers=2)})


def test_what_openfl_descriptors_return():
    with legation.LocalFederation(
        {
            "a": site("OpenFLStyle", rank_worldsize="1, 2"),
        }
    ) as fed:
        assert (fed.shards["a"].description, fed.shards["a"].sample_shape) == ("shard 1 of 2", (2, 3))

        def first(name, size=2):
            return next(iter(fed.dataset(name).batches(size)))

        assert_same(first("train"), np.array([[0.0, 1], [2, 3]]))
        assert first("images")[0].shape == (2, 2, 3, 3)
        assert_same(first("nested")[1], (np.array([0, 1]), np.array([10, 11])))
        if find_spec("torch"):
            assert_same(first("torch"), (np.ones((2, 2), "float32"), np.array([0, 1]), ["name", "name"]))
        with pytest.raises(legation.BatchError, match=r"Samples 0 and 2.*\(2, 3, 3\).*\(2, 3\).*map"):
            first("images", 3)
        with pytest.raises(legation.BatchError, match="uint8.*float64"):
            first("masks")
        mapped = fed.dataset("masks").map(lambda sample: sample[1].astype("float32"))
        assert_same(list(mapped.batches(2)), [np.ones((2, 2), "float32")])
        for name in ("none", "other"):
            with pytest.raises(legation.NotFound, match=f'no dataset "{name}"'):
                fed.dataset(name)


def test_free_dimensions_come_as_lists():
    with legation.LocalFederation({"a": site("Audio")}) as fed:
        assert [len(wave) for wave in next(iter(fed.dataset().batches(5)))[0]] == [3, 4, 5, 6, 3]
        assert isinstance(next(iter(fed.dataset().batches(1)))[0], list)


def test_arrays_in_memory_are_not_read_while_the_descriptor_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with legation.LocalFederation({"a": site("Borrowing")}) as fed, ThreadPoolExecutor() as pool:
        train, opening = fed.dataset(), pool.submit(fed.dataset, "val")
        until((tmp_path / "hold").exists)
        reading = pool.submit(train.__getitem__, 7)
        for _ in range(20):  # the envoy answers other calls meanwhile
            fed.dataset()
        (tmp_path / "hold").unlink()
        assert reading.result() == opening.result()[7] == 7
