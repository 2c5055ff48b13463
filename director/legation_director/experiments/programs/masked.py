"""The director's side of a masked sum. It passes the sites' offers on, chooses the scales, and adds."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from legation_director.experiments.exchange import Answers, Ask, exactly
from legation_director.experiments.programs.gathering import Gathered
from legation_director.experiments.programs.pooling import Scores
from legation_director.experiments.programs.ranking import Ranges, pooled_areas
from legation_director.experiments.rows import Row
from legation_protos.v1.exchange_pb2 import Offer, Offers, Signed
from legation_shared.errors import InvalidArgument
from legation_shared.experiments import aggregation
from legation_shared.experiments.blobs import Blob, MemoryBlob
from legation_shared.experiments.job import FEWEST_IN_A_SUM, Job
from legation_shared.experiments.secure import fixed_point, masks, summary
from legation_shared.experiments.secure.fixed_point import Codec, Scale, Vector
from legation_shared.experiments.secure.rules import SUMMARY, VALUES, layouts_of
from legation_shared.experiments.secure.summary import Summary, Totals
from legation_shared.experiments.secure.wide import Wide
from legation_shared.experiments.signatures import MAX_SIGNED_BYTES
from legation_shared.experiments.weights import Segment
from legation_shared.wire.framing import strictly_parsed

Shapes = Sequence[tuple[int, int]]
SOME_SITE = "one or more sites"


class _Lost(Exception):
    """A site has restarted, and with it gone are its masks."""


class _Messages:
    """All sites' answers to one step."""

    def __init__(self, answers: Answers, shapes: Shapes) -> None:
        self._blobs = [answer.parts[0] for answer in answers.values()]
        self._shapes = shapes
        self._offsets = list(summary.offsets(shapes))
        masks.require_cancelled(blob.read(*self._offsets[0]) for blob in self._blobs)

    def total(self, at: int) -> Wide:
        return masks.total_of((blob.read(*self._offsets[at]) for blob in self._blobs), self._shapes[at][0])


class _Mean:
    """Gives the slices of one part's weighted mean."""

    def __init__(
        self, messages: _Messages, places: dict[int, tuple[int, Scale]], examples: float, current: Blob | None
    ) -> None:
        """`places` has, by each slice's start, its vector's number and its scale. No `current` stands for zeros."""
        self._messages, self._places, self._examples, self._current = messages, places, examples, current

    def __call__(self, block: Segment) -> Vector:
        at, scale = self._places[block.start]
        current = aggregation.read(self._current, block) if self._current else np.zeros(block.length, block.dtype)
        if not scale.limbs:
            return current
        mean = fixed_point.decode(block, self._messages.total(at), self._examples, scale)
        if block.is_float and (fixed := np.isinf(current)).any():
            mean[fixed] = current[fixed]
        return mean


class MaskedGathering:
    def __init__(self, job: Job) -> None:
        self._job = job

    def gather(self, ask: Ask) -> Generator[Ask, Answers, Gathered]:
        totals, means, pooled = yield from self._sum(ask)
        examples = dict.fromkeys(ask.sites, totals.examples / len(ask.sites))
        return Gathered([[mean] for mean in means], [totals.examples], examples, self._scores(ask, totals, pooled))

    def shown(self, rows: list[Row]) -> list[Row]:
        return [row for row in rows if row["site"] is None]

    def _scores(self, ask: Ask, totals: Totals, pooled: list[str]) -> Generator[Ask, Answers, Scores]:
        """Turns the totals into rows. Each site gets a copy, which records that it took part."""
        ranges = {name: Ranges.even(counts, summary.AUC_SHIFT) for name, counts in totals.ranges.items()}
        areas, _ = yield from pooled_areas(ask, ranges, list(ask.sites), self._count)
        values = {"num_examples": totals.examples, **totals.values, **areas}
        defined = {name: value for name, value in values.items() if value == value}  # no NaN is one site's
        rows: list[Row] = [{"round": ask.round, "phase": ask.operation, "site": site, **defined} for site in ask.sites]
        rows.append({"round": ask.round, "phase": ask.operation, "site": None, **values})
        undefined = {(name, SOME_SITE) for name in totals.undefined}
        return Scores(rows, {(ask.operation, name) for name in pooled}, set(), frozenset(undefined))

    def _count(self, ask: Ask) -> Generator[Ask, Answers, tuple[Any, list[str]]]:
        totals, _, _ = yield from self._sum(ask)
        return totals.counts.astype(np.float64), list(ask.sites)

    def _sum(self, ask: Ask) -> Generator[Ask, Answers, tuple[Totals, list[_Mean], list[str]]]:
        """Returns the totals, the mean of each part, and the names of the pooled metrics."""
        offering = replace(ask, answer=[range(1, MAX_SIGNED_BYTES)], is_masked=True)
        while True:
            try:
                return (yield from self._steps(ask, _offers((yield offering))))
            except _Lost:
                offering = replace(offering, is_repeat=True)
            except InvalidArgument as error:
                raise InvalidArgument(f"Round {ask.round}, {ask.operation}: {error}") from None

    def _steps(self, ask: Ask, offers: Offers) -> Generator[Ask, Answers, tuple[Totals, list[_Mean], list[str]]]:
        layouts = layouts_of(self._job, ask.operation)
        codec = Codec.of(layouts, len(ask.sites))
        by_part = [list(aggregation.slices(layout)) for layout in layouts]
        blocks = [block for part in by_part for block in part]
        metrics = summary.agreed([strictly_parsed(Offer, signed.content) for signed in offers.offers], FEWEST_IN_A_SUM)
        counts = 0
        if ask.operation == "rank":  # two for each edge, which has 8 bytes
            counts = 2 * sum(edges.size for edges in ask.common[1:]) // 8
        form = Summary(metrics, counts, len(blocks) * codec.flags_in_a_block)
        messages = yield from _step(ask, SUMMARY, offers.SerializeToString(), form.shapes())
        totals = form.decode([messages.total(at) for at in range(1, len(form.shapes()))])

        scales = codec.scales(blocks, totals.flags)
        if any(scale.limbs for scale in scales):
            shapes = [masks.CHECK_SHAPE, *map(fixed_point.shape_of, blocks, scales)]
            messages = yield from _step(ask, VALUES, np.array(scales, "<i2").tobytes(), shapes)
        means = []
        numbered = enumerate(scales, 1)  # vector 0 is the check
        for at, part in enumerate(by_part):
            places = {block.start: next(numbered) for block in part}
            current = ask.common[0] if at == 0 else None
            means.append(_Mean(messages, places, totals.examples, current))
        return totals, means, [metric.name for metric in metrics if metric.kind]


def _step(after: Ask, name: str, request: bytes, shapes: Shapes) -> Generator[Ask, Answers, _Messages]:
    expected = [exactly(summary.size_of(shapes))]
    answers = yield Ask(
        name, after.round, after.sites, after.quorum, [MemoryBlob.of(request)], expected, is_masked=True
    )
    if any(answer.is_lost for answer in answers.values()):
        raise _Lost
    return _Messages(answers, shapes)


def _offers(answers: Answers) -> Offers:
    return Offers(offers=[strictly_parsed(Signed, b"".join(answer.parts[0].chunks())) for answer in answers.values()])
