"""The pooled AUC, from counts alone.

Sites count their negatives and positives in ranges of scores. Only the pairs within one range are in doubt, so the
ranges with most of those are split and counted again, until the doubt is below TOLERANCE.
"""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from legation_director.experiments.exchange import Answers, Ask, exactly
from legation_protos.v1.exchange_pb2 import Metric
from legation_shared.encoding import encode, raw_bytes
from legation_shared.experiments.blobs import JoinedBlob, MemoryBlob
from legation_shared.experiments.metrics import COARSE_SHIFT, area

TOLERANCE = 0.0005
_SPLIT_BITS = 4  # a range is split in 16


@dataclass(frozen=True)
class Ranges:
    """The ranges that hold any score, in order."""

    starts: Any
    bits: Any
    """Each spans 2 to the power of this many scores that a float64 can tell apart."""
    counts: Any
    """A row of negatives and a row of positives."""

    @staticmethod
    def coarse(by_site: Mapping[str, Metric]) -> "Ranges":
        sent = np.hstack([np.array(metric.statistics).reshape(3, -1) for metric in by_site.values()])
        bins, places = np.unique(sent[0], return_inverse=True)
        counts = np.array([np.bincount(places, row, len(bins)) for row in sent[1:]])
        starts = bins.astype(np.uint64) << np.uint64(COARSE_SHIFT)
        return Ranges(starts, np.full(len(bins), COARSE_SHIFT, np.uint64), counts)

    @staticmethod
    def even(counts: Any, bits: int) -> "Ranges":
        """From counts for all ranges of one width."""
        starts = np.arange(counts.shape[1], dtype=np.uint64) << np.uint64(bits)
        return Ranges(starts, np.full(len(starts), bits, np.uint64), None).counted(counts)

    def _doubts(self) -> Any:
        """How far each could move the AUC. Equal scores count half, so a range of one score leaves no doubt."""
        negatives, positives = self.counts
        return negatives * positives * (self.bits > 0) / max(2 * negatives.sum() * positives.sum(), 1)

    def is_certain(self) -> bool:
        return bool(self._doubts().sum() <= TOLERANCE)

    def narrowed(self) -> "Ranges":
        """Splits the most doubtful ranges. The result has no counts yet."""
        if self.is_certain():
            return self
        doubts = self._doubts()
        order = doubts.argsort(kind="stable")
        chosen = np.empty(len(order), bool)
        chosen[order] = doubts[order].cumsum() > TOLERANCE / 2
        bits = self.bits[chosen] - np.uint64(_SPLIT_BITS)
        parts = self.starts[chosen, None] + (np.arange(2**_SPLIT_BITS, dtype=np.uint64) << bits[:, None])
        starts = np.concatenate([self.starts[~chosen], parts.ravel()])
        bits = np.concatenate([self.bits[~chosen], bits.repeat(2**_SPLIT_BITS)])
        return Ranges(np.sort(starts), bits[starts.argsort()], None)

    def counted(self, counts: Any) -> "Ranges":
        used = counts.any(axis=0)
        return Ranges(self.starts[used], self.bits[used], counts[:, used])


Counting = Callable[[Ask], Generator[Ask, Answers, tuple[Any, list[str]]]]
"""Puts a "rank" ask to the sites. Returns the sum of their parts, end to end, and which sites that covers."""


def count_openly(ask: Ask) -> Generator[Ask, Answers, tuple[Any, list[str]]]:
    answers = yield ask
    counts = (np.frombuffer(b"".join(JoinedBlob(answer.parts).chunks()), np.uint64) for answer in answers.values())
    return sum(part.astype(np.float64) for part in counts), list(answers)


def pooled_areas(
    after: Ask, ranges: dict[str, Ranges], sites: list[str], count: Counting
) -> Generator[Ask, Answers, tuple[dict[str, float], list[str]]]:
    """Takes each AUC's first ranges, from these sites. Returns its pooled value, and the sites that these cover."""
    while not all(found.is_certain() for found in ranges.values()):
        ranges = {name: found.narrowed() for name, found in ranges.items()}
        edges = [MemoryBlob.of(raw_bytes(found.starts)) for found in ranges.values()]
        quorum = replace(after.quorum, sites=after.quorum.sites and min(after.quorum.sites, len(sites)))
        sizes = [exactly(2 * part.size) for part in edges]  # two counts for each edge
        names = MemoryBlob.of(b"".join(encode(list(ranges))))
        counts, sites = yield from count(Ask("rank", after.round, sites, quorum, [names, *edges], sizes))
        for name, found in ranges.items():
            own, counts = np.split(counts, [2 * len(found.starts)])
            ranges[name] = found.counted(own.reshape(2, -1))
    return {name: area(found.counts) for name, found in ranges.items()}, sites
