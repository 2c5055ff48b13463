"""A site's answer to one task of a secure job. It stays here, and only masked messages leave. No I/O."""

from collections.abc import Iterator, Sequence

import numpy as np

from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.encoding import Buffer
from legation_shared.errors import InvalidArgument
from legation_shared.experiments import aggregation
from legation_shared.experiments.blobs import Blob, sha256_of
from legation_shared.experiments.job import Job
from legation_shared.experiments.secure import fixed_point, masks, summary
from legation_shared.experiments.secure.fixed_point import MAX_LIMBS, Codec, Reach, Scale, Vector
from legation_shared.experiments.secure.rules import SUMMARY, VALUES, layouts_of
from legation_shared.experiments.secure.wide import Wide
from legation_shared.experiments.weights import Layout, Segment
from legation_shared.wire.framing import strictly_parsed


def subject_of(experiment: str, job: Job, task: pb.Task, given: Sequence[Blob]) -> bytes:
    """A hash of all that the director chose for a task, and that must be the same at every site."""
    words = experiment, job.origin, task.operation, str(task.round), str(task.rounds), task.cohort
    return masks.hash_of([*(word.encode() for word in words), *map(sha256_of, given)])


class Summand:
    def __init__(
        self, party: masks.Party, job: Job, operation: str, answer: pb.Answer, parts: Sequence[Blob], model: Blob
    ) -> None:
        """Raises if a tensor holds NaN, which the director could not see. `model` is what a train task was given."""
        self._party, self._roster, self._answer = party, job.roster, answer
        layouts = layouts_of(job, operation)
        self._codec = Codec.of(layouts, len(job.roster))
        counts = b"".join(part.read(0, part.size) for part in parts) if operation == "rank" else b""
        self._counts = np.frombuffer(counts, np.uint64)
        self._blocks: list[tuple[Segment, Vector]] = []
        self._reaches: list[Reach] = []
        for at, layout in enumerate(layouts):
            self._measure(layout, parts[at], None if at else model)

    def _measure(self, layout: Layout, update: Blob, model: Blob | None) -> None:
        is_checked = False
        for block in aggregation.slices(layout):
            values = aggregation.read(update, block)
            current = aggregation.read(model, block) if model else None
            if current is not None and block.is_float and (fixed := np.isinf(current)).any():
                _require_kept(layout, block, values, current, fixed)
            reach = self._codec.reach(block, values, current, self._answer.examples)
            if reach is None:
                if not is_checked:
                    aggregation.check_values(layout, update, model or (lambda part: np.zeros(1, part.dtype)))
                    is_checked = True
                values = fixed_point.finite(values)
                if current is not None:
                    current = fixed_point.finite(current)
                reach = self._codec.reach(block, values, current, self._answer.examples)
            assert reach
            self._blocks.append((block, values))
            self._reaches.append(reach)

    def step(self, name: str, request: Buffer, fewest: int) -> tuple[int, Iterator[Wide]]:
        """The size of a step's message, and its vectors, which are masked as they are taken."""
        shapes, vectors = self._summary(request, fewest) if name == SUMMARY else self._values(request)
        return summary.size_of(shapes), vectors

    def _summary(self, request: Buffer, fewest: int) -> tuple[list[tuple[int, int]], Iterator[Wide]]:
        offers = self._party.meet(strictly_parsed(pb.Offers, bytes(request)).offers, self._roster)
        flags = self._codec.flags(self._reaches)
        form = summary.Summary(summary.agreed(offers, fewest), len(self._counts), len(flags))
        vectors = form.encode(self._answer.examples, self._answer.metrics, self._counts, flags)
        mask = self._party.mask(SUMMARY, b"")
        return form.shapes(), iter([mask.check_words(), *map(mask.apply, vectors)])

    def _values(self, request: Buffer) -> tuple[list[tuple[int, int]], Iterator[Wide]]:
        mask = self._party.mask(VALUES, request)
        if len(request) != 4 * len(self._blocks):  # a scale is two int16
            raise InvalidArgument("The director's scales are not those of this model.")
        scales = [Scale(*pair) for pair in np.frombuffer(request, "<i2").reshape(-1, 2).tolist()]
        if not all(0 <= scale.limbs <= MAX_LIMBS for scale in scales):
            raise InvalidArgument("The director's scales are malformed.")
        blocks = [block for block, _ in self._blocks]
        fits = all(map(self._codec.fits, blocks, self._reaches, scales))
        if not fits:
            mask.spoil()

        def vectors() -> Iterator[Wide]:
            yield mask.check_words()
            for (block, values), scale in zip(self._blocks, scales, strict=True):
                if scale.limbs and fits:
                    yield mask.apply(fixed_point.encode(block, values, self._answer.examples, scale))
                elif scale.limbs:
                    yield mask.apply(np.zeros(fixed_point.shape_of(block, scale), np.uint64))

        return [masks.CHECK_SHAPE, *map(fixed_point.shape_of, blocks, scales)], vectors()


def _require_kept(layout: Layout, block: Segment, values: Vector, current: Vector, fixed: Vector) -> None:
    if (changed := fixed & (values != current)).any():
        name = layout.name_at(block.start + int(changed.argmax()) * block.dtype.itemsize)
        raise InvalidArgument(f'The tensor "{name}" had an infinity that training changed. A masked sum keeps those.')
