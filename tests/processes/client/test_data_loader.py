"""A plain DataLoader over data at sites: the same batches as over a list, in few round trips."""

import gc
import itertools

import numpy as np
import pytest
from descriptors import invented
from support import labels, site, until

import legation
from legation.remote.endpoint import _GrpcLink

torch = pytest.importorskip("torch")
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, Subset, WeightedRandomSampler  # noqa: E402


class Wrapper:
    """Reads one sample at a time, as a dataset that adds a transform does."""

    def __init__(self, dataset, place=lambda index: index):
        self.dataset, self.place = dataset, place

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        x, y = self.dataset[self.place(index)]
        x += 1
        return x, y


class Mixing(Wrapper):
    def __getitem__(self, index):
        return self.dataset[index][0] + self.dataset[index * 7 % len(self)][0], self.dataset[index][1]


WORKERS = {"num_workers": 2, "multiprocessing_context": "fork"}
FORESEEN = {
    "in order": lambda data: DataLoader(data, 4),
    "shuffled": lambda data: DataLoader(data, 4, shuffle=True),
    "drop_last": lambda data: DataLoader(data, 7, shuffle=True, drop_last=True),
    "single samples": lambda data: DataLoader(data, None, shuffle=True),
    "weighted": lambda data: DataLoader(data, 4, sampler=WeightedRandomSampler(torch.arange(600.0), 600)),
    "own collate_fn": lambda data: DataLoader(data, 4, shuffle=True, collate_fn=lambda batch: batch[::-1]),
    "subsets": lambda data: DataLoader(Subset(Subset(data, range(599, 0, -1)), np.arange(9, 590)), 4, shuffle=True),
    "wrapper": lambda data: DataLoader(Wrapper(data), 4, shuffle=True),
    "wrapped subset": lambda data: DataLoader(Wrapper(Subset(data, range(599, 0, -1))), 4, shuffle=True),
    "workers": lambda data: DataLoader(data, 7, shuffle=True, **WORKERS),
    "workers that persist": lambda data: DataLoader(data, 7, shuffle=True, persistent_workers=True, **WORKERS),
    "workers in order": lambda data: DataLoader(Wrapper(Subset(data, range(599, 0, -1))), 7, **WORKERS),
}
UNFORESEEN = {
    "replacement": lambda data: DataLoader(data, 4, sampler=RandomSampler(data, replacement=True)),
    "ragged batches": lambda data: DataLoader(data, batch_sampler=[[0, 1], [5], [2, 3, 4]]),
    "negative indices": lambda data: DataLoader(data, 2, sampler=[0, 1, 2, -1, -2, 3]),
    "other indices": lambda data: DataLoader(Wrapper(data, lambda index: index * index % 600), 50),
    "further reads": lambda data: DataLoader(Mixing(data), 50, shuffle=True),
    "workers, ragged": lambda data: DataLoader(data, batch_sampler=[[0, 1], [5], [2, 3, 4]] * 9, **WORKERS),
    "workers, oversampled": lambda data: DataLoader(data, 50, sampler=RandomSampler(data, False, 1330), **WORKERS),
}


def described(batch):
    """Every type, dtype, shape and value in a batch."""
    if isinstance(batch, dict):
        return [(key, described(item)) for key, item in batch.items()]
    if isinstance(batch, list | tuple):
        return type(batch), [described(item) for item in batch]
    if hasattr(batch, "dtype"):
        return type(batch), batch.dtype, batch.shape, batch.tolist()
    return batch


def two_passes(make, data):
    torch.manual_seed(0)
    loader = make(data)
    return [described(batch) for batch in itertools.chain(loader, loader)], torch.rand(1).item()


class Copies:
    """The samples of a dataset, without `__getitems__`."""

    def __init__(self, dataset):
        self.samples = list(dataset)

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        x, y = self.samples[index]
        return x.copy(), y


@pytest.fixture
def requests(monkeypatch):
    """The size of each request to a site."""
    sizes, request = [], _GrpcLink.request

    def counted(link, indices, seed):
        sizes.append(len(indices))
        request(link, indices, seed)

    monkeypatch.setattr(_GrpcLink, "request", counted)
    return sizes


@pytest.mark.parametrize("name", [*FORESEEN, *UNFORESEEN])
def test_batches_equal_those_over_a_list(fed, requests, name):
    make, dataset = (FORESEEN | UNFORESEEN)[name], fed.dataset()
    expected = two_passes(make, Copies(dataset))
    requests.clear()
    assert two_passes(make, dataset) == expected
    if name in FORESEEN:
        assert max(requests) > 7, "no request was for more than a batch"
        assert sum(requests) <= 1200, "a sample was fetched twice in a pass"


def test_a_sampler_of_batches_gets_lists_of_samples(fed):
    dataset = fed.dataset()
    loader = DataLoader(dataset, None, sampler=BatchSampler(range(600), 7, drop_last=False))
    assert [int(label) for batch in loader for _, label in batch] == list(range(600))


def test_two_loaders_take_turns_over_one_dataset(fed, requests):
    dataset = fed.dataset()
    pairs = list(zip(DataLoader(dataset, 4), DataLoader(dataset, 4, sampler=range(599, -1, -1)), strict=True))
    assert labels(first for first, _ in pairs) == list(range(600))
    assert labels(second for _, second in pairs) == list(range(599, -1, -1))
    assert len(requests) < 150  # of 300 batches


def test_a_pass_that_is_broken_off_ends_its_calls(fed):
    def open_links():
        return sum(type(link) is _GrpcLink and link._call is not None for link in gc.get_objects())

    dataset = fed.dataset()
    gc.collect()
    before = open_links()
    iterator = iter(DataLoader(dataset, 4, shuffle=True))
    next(iterator)
    assert open_links() > before
    del iterator
    until(lambda: open_links() <= before)


def test_a_bad_sample_fails_only_its_own_batch():
    with legation.LocalFederation({"a": site("Troubled")}) as fed:
        iterator = iter(DataLoader(fed.dataset(), 10))
        assert labels(itertools.islice(iterator, 50)) == list(range(500))
        with pytest.raises(legation.SampleError, match="sample 501"):
            next(iterator)
        assert labels(iterator) == list(range(510, 1000))


def test_a_task_reads_through_a_loader(fed):
    def count(site):
        from torch.utils.data import DataLoader

        return sorted(label for _, batch in DataLoader(site.data, 8, shuffle=True) for label in batch.tolist())

    assert fed.run(count, sites=["a"]) == {"a": list(range(100))}


def outcome(dataset):
    try:
        return [described(batch) for batch in DataLoader(dataset, 4)]
    except (TypeError, RuntimeError) as error:
        return type(error)


@pytest.mark.parametrize("dtype", "?bBhHiIlLefdFD")
def test_stacked_rows_collate_as_their_samples_would(dtype):
    values = np.arange(30).reshape(10, 3).astype(dtype)
    dataset = legation.Dataset(legation.ArrayDataset(x=values, y=values[:, 0]))
    expected = outcome(list(dataset))
    assert outcome(dataset) == expected or isinstance(expected, type)


def test_any_structure_collates_as_its_samples_would():
    compared = 0
    for structure in range(200):
        dataset = legation.Dataset([invented(structure, index) for index in range(6)])
        if not isinstance(expected := outcome(list(dataset)), type):
            assert outcome(dataset) == expected
            compared += 1
    assert compared > 80
