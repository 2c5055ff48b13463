"""Checks and combines updates a slice at a time, so memory depends on neither the model nor the sites."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from legation_shared.encoding import Buffer, raw_bytes
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.blobs import Blob, spans
from legation_shared.experiments.strategies import LARGEST_CHANGE, FedAvg, Strategy, Vector
from legation_shared.experiments.weights import Layout, Segment

_SLICE = 1 << 15  # numbers: a few float64 vectors of this length fit in a core's cache

Update = Blob | Callable[[Segment], Vector]
"""A site's bytes, or what gives each slice of a mean that has been worked out under masks."""


def slices(layout: Layout, length: int = _SLICE) -> Iterator[Segment]:
    for segment in layout.segments:
        step = length * segment.dtype.itemsize
        for start in range(segment.start, segment.stop, step):
            yield segment._replace(start=start, stop=min(start + step, segment.stop))


def read(update: Update, part: Segment) -> Vector:
    return np.frombuffer(update.read(part.start, part.stop), part.dtype) if isinstance(update, Blob) else update(part)


def check_values(layout: Layout, update: Blob, current: Update | None) -> None:
    """Refuses NaN, and any infinity that is not already in the model, as in an attention mask."""
    for start, stop in spans(layout.size):
        check_block(layout, start, update.read(start, stop), current)


def check_block(layout: Layout, start: int, block: Buffer, current: Update | None) -> None:
    """Checks the block of an update that starts at that byte, as `check_values` does."""
    stop = start + len(block)
    for segment in layout.segments:
        if not segment.is_float or segment.stop <= start or stop <= segment.start:
            continue
        part = segment._replace(start=max(segment.start, start), stop=min(segment.stop, stop))
        values = np.frombuffer(block, part.dtype, part.length, part.start - start)
        fine = np.isfinite(values)
        if not fine.all():
            fine |= values == (read(current, part) if current else values)
            _refuse_unless(fine, values, layout, part)


def _refuse_unless(fine: Vector, values: Vector, layout: Layout, part: Segment) -> None:
    if not fine.all():
        at = int(fine.argmin())
        name = layout.name_at(part.start + at * part.dtype.itemsize)
        found = "NaN" if np.isnan(values[at]) else "an infinity"
        raise InvalidArgument(f'The tensor "{name}" holds {found}. Lower the learning rate, or check the data.')


def slots_size(layout: Layout, strategy: Strategy) -> int:
    """The bytes of a float64 for each slot of each learned number."""
    return 8 * strategy.slots * sum(segment.length for segment in layout.segments if segment.learned)


@np.errstate(all="ignore")  # what overflows is refused, by name
def aggregate(
    layout: Layout,
    strategy: Strategy,
    updates: Sequence[Update],
    counts: Sequence[float],
    before: tuple[Blob, Blob | None],
    after: tuple[Blob, Blob],
) -> None:
    """Fills `after`, the model and the strategy's slots, from `before`, whose slots are None in round 1."""
    model, slots = before
    next_model, next_slots = after
    done = 0  # bytes of `slots`
    shares = strategy.shares(np.array(counts, np.float64), lambda: _gram(layout, updates, model))
    for part in slices(layout):
        vectors = [read(update, part) for update in updates]
        rule = strategy if part.learned else strategy.for_statistics()
        if not part.is_float:
            next_model.append(raw_bytes(_combine_integers(rule, vectors, shares)))
            continue
        values = rule.combine(vectors, shares)
        if strategy.takes_steps and part.learned:
            shape = strategy.slots, len(values)
            size = 8 * strategy.slots * len(values)
            held = np.frombuffer(slots.read(done, done + size)).reshape(shape) if slots else np.zeros(shape)
            values, kept = strategy.step(read(model, part).astype(np.float64), values, held, first=slots is None)
            for slot in kept:
                next_slots.append(raw_bytes(slot))
            done += size
        values = values.astype(part.dtype)
        if not (fine := np.isfinite(values)).all():
            current = read(model, part)
            fixed = np.isinf(current)
            values[fixed] = current[fixed]
            _refuse_unless(fine | fixed, values, layout, part)
        next_model.append(raw_bytes(values))


def _combine_integers(strategy: Strategy, vectors: list[Vector], shares: Vector) -> Any:
    """Rounds to the nearest, or even. Only differences pass through floats, so large counters stay exact."""
    if cut := strategy.outliers(len(vectors)):  # dropped first, as differences from a wild value would be rounded
        kept = list(np.sort(vectors, axis=0)[cut:-cut])
        return _combine_integers(FedAvg(), kept, np.full(len(kept), 1 / len(kept)))
    unsigned = f"u{vectors[0].itemsize}"
    lowest = np.minimum.reduce(vectors).view(unsigned)
    lowest = lowest - lowest % 2
    above = [vector.view(unsigned) - lowest for vector in vectors]
    mean = strategy.combine(above, shares)
    tie = np.floor(mean) + 0.5
    mean = np.where(np.abs(mean - tie) < np.minimum(mean * 2.0**-48, 1e-6), tie, mean)  # shares such as 1/3 are inexact
    rounded = np.rint(mean)
    highest = np.maximum.reduce(above)
    return lowest + np.where(rounded >= highest, highest, rounded.astype(unsigned))


def _gram(layout: Layout, updates: Sequence[Update], model: Blob) -> Vector:
    products = np.zeros((len(updates), len(updates)))
    for part in slices(layout):
        if part.learned:
            changes = np.array([read(update, part) for update in updates], np.float64)
            current = read(model, part).astype(np.float64)
            changes -= current
            changes[:, np.isinf(current)] = 0
            products += changes.clip(-LARGEST_CHANGE, LARGEST_CHANGE, out=changes) @ changes.T
    return products


def sums_size(layout: Layout) -> int:
    """The bytes of a float64 for each number."""
    return 8 * sum(segment.length for segment in layout.segments)


def _with_sums(layout: Layout, sums: Blob | None) -> Iterator[tuple[Segment, Vector]]:
    """Each slice, with its stretch of `sums`. None stands for zeros."""
    done = 0
    for part in slices(layout):
        size = 8 * part.length
        yield part, np.frombuffer(sums.read(done, done + size)) if sums else np.zeros(part.length)
        done += size


def add_to_sums(
    layout: Layout, sums: Blob | None, terms: Sequence[Update], counts: Sequence[float], after: Blob
) -> None:
    """Fills `after` with `sums` plus each term times its count."""
    for part, total in _with_sums(layout, sums):
        for term, count in zip(terms, counts, strict=True):
            total = total + np.multiply(read(term, part), count, dtype=np.float64)
        after.append(raw_bytes(total))


def divide_sums(layout: Layout, sums: Blob | None, divisor: float, after: Blob) -> None:
    """Fills `after`, in the layout's own dtypes."""
    for part, total in _with_sums(layout, sums):
        after.append(raw_bytes((total / divisor).astype(part.dtype)))
