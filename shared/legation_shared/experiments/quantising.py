"""Rounds a change of the weights to whole steps that fit in eight bits, and says what that leaves out.

Each group of neighbouring values has a step of its own, which is a power of two. So the same steps can be found again
from the weights before and after, which lets them travel in place of those. Only large tensors of learned
floats are rounded, and no group spans two, since a fast one would hold its neighbour still.
"""

import bisect
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from legation_shared.encoding import Buffer, raw_bytes
from legation_shared.experiments.blobs import Blob, spans
from legation_shared.experiments.weights import Layout, Segment

GROUP = 128
_LEAST_VALUES = 1024  # a smaller tensor, such as a bias or a counter, costs little to keep exact
_MOST_STEPS = 127
_LEAST_EXPONENT, _MOST_EXPONENT = -120, 120


class Steps(NamedTuple):
    exponents: Any
    """For each group, as int8."""
    counts: Any
    """For each value, as int8."""


def rounded_within(layout: Layout, start: int, stop: int) -> Iterator[Segment]:
    """Yields the stretches that are rounded among these bytes of a model, with their places counted from `start`."""
    tensors = layout.learned_tensors
    first = bisect.bisect_right(tensors, start, key=lambda tensor: tensor.stop)
    after = bisect.bisect_left(tensors, stop, key=lambda tensor: tensor.start)
    for tensor in tensors[first:after]:
        if tensor.length >= _LEAST_VALUES:
            yield tensor._replace(start=max(tensor.start, start) - start, stop=min(tensor.stop, stop) - start)


def values_of(block: Buffer, part: Segment) -> Any:
    return np.frombuffer(memoryview(block)[part.start : part.stop], part.dtype)


def _widened(values: Any) -> Any:
    return values if values.itemsize >= 4 else values.astype(np.float32)


def _in_groups(values: Any) -> Any:
    if missing := -len(values) % GROUP:
        values = np.pad(values, (0, missing))
    return values.reshape(-1, GROUP)


@np.errstate(all="ignore")
def change_between(before: Any, after: Any) -> Any:
    return _widened(after) - _widened(before)


@np.errstate(all="ignore")
def steps_of(change: Any) -> Steps:
    """Rounds a change to whole steps. What is not finite gets none."""
    groups = _in_groups(change)
    if not np.isfinite(largest := abs(groups).max(axis=1)).all():
        groups = np.nan_to_num(groups, nan=0, posinf=0, neginf=0)
        largest = abs(groups).max(axis=1)
    # The margin lets a change that is already whole steps, but for the weights' own rounding, keep its step.
    exponents = np.frexp(largest / (_MOST_STEPS + 0.49))[1].clip(_LEAST_EXPONENT, _MOST_EXPONENT)
    counts = groups * np.ldexp(np.float32(1), -exponents)[:, None]
    np.rint(counts, out=counts).clip(-_MOST_STEPS, _MOST_STEPS, out=counts)
    return Steps(exponents.astype(np.int8), counts.astype(np.int8).reshape(-1)[: len(change)])


@np.errstate(all="ignore")
def stepped(before: Any, steps: Steps) -> Any:
    # Subtracting leaves a negative zero as it is where there is no step, which adding would not.
    back = _in_groups(-steps.counts) * np.ldexp(np.float32(1), steps.exponents)[:, None]
    return (_widened(before) - back.reshape(-1)[: len(before)]).astype(before.dtype, copy=False)


@np.errstate(all="ignore")
def _keep_signs(reached: Any, exact: Any) -> None:
    """Puts back the exact values where rounding would end a zero, or reach or cross it, as in a variance."""
    differs = ((reached > 0) != (exact > 0)) | ((reached < 0) != (exact < 0))
    np.copyto(reached, exact, where=differs)


def errors_size(layout: Layout) -> int:
    """The bytes of a float32 for each value that is rounded."""
    return 4 * sum(part.length for part in rounded_within(layout, 0, layout.size))


def rounded(
    layout: Layout, before: Blob, after: Blob, errors: Blob | None, errors_start: int = 0
) -> Iterator[tuple[Buffer, list[Buffer]]]:
    """Yields each block of `after` with its change rounded, and what that leaves out.

    `errors` holds what the last rounding left out, from `errors_start` on. It is added to the change first.
    """
    for start, stop in spans(layout.size):
        old_block = before.read(start, stop)
        block = bytearray(after.read(start, stop))
        left_out: list[Buffer] = []
        for part in rounded_within(layout, start, stop):
            old, new = values_of(old_block, part), values_of(memoryview(block), part)
            wanted = change_between(old, new)
            if errors:
                wanted += np.frombuffer(errors.read(errors_start, errors_start + 4 * len(old)), np.float32)
                errors_start += 4 * len(old)
            reached = stepped(old, steps_of(wanted))
            _keep_signs(reached, new)
            with np.errstate(all="ignore"):
                error = (wanted - change_between(old, reached)).astype(np.float32)
            is_finite = np.isfinite(error)  # elsewhere the value stays, to be refused or kept as it is
            np.copyto(new, reached, where=is_finite)
            left_out.append(raw_bytes(np.where(is_finite, error, 0)))
        yield memoryview(block), left_out
