"""How much a stream asks of its sites, at once and ahead."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import legation
from legation_shared.streams import prefetch
from legation_shared.streams.prefetch import AHEAD_BYTES
from legation_shared.streams.sites import SitesSource
from legation_shared.streams.source import BLOCK_BYTES, Block

SAMPLE_BYTES = 1000


class Site:
    """An endpoint and its reader in one, which records what it is asked."""

    site, dataset = "a", "train"

    def __init__(self, length=20_000):
        self.survey = SimpleNamespace(
            length=length, free_fields=(), non_deterministic=False, draws=False, structure=None, columns=""
        )
        self.owed, self.largest = [], 0

    def connect(self, view):
        return self

    def request(self, indices, seed):
        self.owed.append(len(indices))
        self.largest = max(self.largest, len(indices) * SAMPLE_BYTES)

    def receive(self):
        count = self.owed.pop(0)
        return Block(np.zeros((count, SAMPLE_BYTES), "u1"), count, count * SAMPLE_BYTES, 0)

    def close(self):
        pass


def clock(seconds_a_block):
    return SimpleNamespace(monotonic=itertools.count(1, seconds_a_block).__next__)


@pytest.mark.parametrize("count", [1, 2, 10])
@pytest.mark.parametrize("shuffle", [False, True])
def test_requests_stay_within_their_bounds(count, shuffle, monkeypatch):
    monkeypatch.setattr(prefetch, "time", clock(seconds_a_block=0.1))
    sites, ahead = [Site() for _ in range(count)], 0
    for _ in legation.Dataset._over(SitesSource(sites)).batches(50, shuffle, seed=0):
        ahead = max(ahead, sum(sum(site.owed) for site in sites) * SAMPLE_BYTES)
    assert AHEAD_BYTES / 2 < ahead <= AHEAD_BYTES * 1.25
    # In order, a request meets one site, or two at a border. Shuffled, each site has its share.
    assert max(site.largest for site in sites) <= BLOCK_BYTES * (1.1 if shuffle or count == 1 else 2)


def test_a_swift_stream_has_larger_requests_and_twice_as_much_ahead(monkeypatch):
    monkeypatch.setattr(prefetch, "time", clock(seconds_a_block=0.001))
    site, ahead = Site(), 0
    for _ in legation.Dataset._over(SitesSource([site])).batches(50, seed=0):
        ahead = max(ahead, sum(site.owed) * SAMPLE_BYTES)
    assert AHEAD_BYTES < ahead <= 2 * AHEAD_BYTES and 2 * BLOCK_BYTES < site.largest <= 3 * BLOCK_BYTES


def test_short_epochs_keep_as_much_in_flight_as_long_ones(monkeypatch):
    monkeypatch.setattr(prefetch, "time", clock(seconds_a_block=0.1))
    site, ahead = Site(length=900), 0
    for _ in legation.Dataset._over(SitesSource([site])).batches(50, seed=0, epochs=40):
        ahead = max(ahead, sum(site.owed) * SAMPLE_BYTES)
    assert 0.9 * AHEAD_BYTES < ahead <= AHEAD_BYTES
