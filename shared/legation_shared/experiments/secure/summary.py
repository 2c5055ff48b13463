"""The first masked message of a sum: the examples, the metrics, and flags. No I/O.

Numbers are added exactly, however large or small. A flag is zero or random, so its sum tells only if any site set it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from legation_protos.v1.exchange_pb2 import Metric, Offer
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.job import FEWEST_IN_A_SUM
from legation_shared.experiments.metrics import COARSE_SHIFT, KINDS, MAX_CLASSES, MAX_METRICS, Value
from legation_shared.experiments.secure import wide
from legation_shared.experiments.secure.masks import CHECK_SHAPE, Keystream
from legation_shared.experiments.secure.wide import Wide

AUC_SHIFT = 56  # an AUC's first ranges are its keys without this many bits
_AUC_RANGES = 2 ** (64 - AUC_SHIFT)
_LIMBS, _UNIT = 36, Fraction(1, 2**1140)  # for any float64 times any number of examples
_SPECIALS = 3  # flags for each metric: whether it is NaN, infinity or minus infinity


def announced(metrics: Sequence[Metric], examples: float) -> Offer:
    """What a site says in the clear: its metrics' names and kinds, and where it has nothing to add."""
    offer = Offer(is_empty=not examples)
    for metric in metrics:
        cells = len(metric.statistics) if metric.kind == "Confusion" else 0
        is_blank = not examples or (not metric.kind and math.isnan(metric.value))
        offer.metrics.add(name=metric.name, kind=metric.kind, cells=cells, is_blank=is_blank)
    return offer


def agreed(offers: Sequence[Offer], fewest: int) -> list[Offer.Metric]:
    """The metrics of a sum. One that too few sites can add to is blank, and comes out as NaN.

    A plain number gives way to a pooled one, as at a site that has summed no batch.
    """
    if 0 < (count := sum(not offer.is_empty for offer in offers)) < fewest:
        raise InvalidArgument(f"Only {count} site(s) have examples, too few to hide in a sum over {fewest}.")
    by_name: defaultdict[str, list[Offer.Metric]] = defaultdict(list)
    for offer in offers:
        for metric in {metric.name: metric for metric in offer.metrics}.values():
            by_name[metric.name].append(metric)
    found = []
    for name, given in by_name.items():
        adding = sum(not metric.is_blank for metric in given)
        is_blank = adding < FEWEST_IN_A_SUM
        count = len(given) if is_blank else adding
        if count < fewest:
            raise InvalidArgument(
                f'Only {count} site(s) returned the metric "{name}", too few to hide in a sum over {fewest}. '
                "Return the same names at every site."
            )
        forms = {(metric.kind, metric.cells) for metric in given if metric.kind} or {("", 0)}
        kind, cells = forms.pop()
        if forms or kind not in ("", *KINDS):
            raise InvalidArgument(f'"{name}" is not of one kind and size at all sites. Return one kind everywhere.')
        if is_blank:
            found.append(Offer.Metric(name=name, is_blank=True))
        else:
            found.append(Offer.Metric(name=name, kind=kind, cells=cells))
    if len(found) >= MAX_METRICS or any(metric.cells > MAX_CLASSES**2 for metric in found):
        raise InvalidArgument(f"The sites returned {len(found)} metrics between them; the limit is {MAX_METRICS - 1}.")
    return found


class Totals(NamedTuple):
    examples: float
    values: dict[str, Value]
    """Of all metrics but the AUCs. A mean over no examples is left out."""
    undefined: list[str]
    """The means that were NaN at some site."""
    ranges: dict[str, Any]
    """For each AUC, a row of negatives and a row of positives."""
    counts: Any
    flags: Any


@dataclass(frozen=True)
class Summary:
    """The form of the message. It holds `counts` whole numbers and `flags` truths beside those of the metrics."""

    metrics: Sequence[Offer.Metric]
    counts: int
    flags: int

    def shapes(self) -> list[tuple[int, int]]:
        """Of its vectors: the check, the numbers, the counts and the flags."""
        numbers = 1 + 2 * len(self.metrics)
        counts = sum(map(_counts_of, self.metrics)) + self.counts
        return [CHECK_SHAPE, (_LIMBS, numbers), (1, counts), (1, _SPECIALS * len(self.metrics) + self.flags)]

    def encode(self, examples: float, own: Sequence[Metric], counts: Any, flags: Any) -> list[Wide]:
        """All vectors but the check."""
        by_name = {metric.name: metric for metric in own}
        numbers = [Fraction(examples)]
        all_counts, specials = [], []
        for wanted in self.metrics:
            metric = None if wanted.is_blank else by_name.get(wanted.name)
            if metric and metric.kind != wanted.kind:
                if examples:
                    raise InvalidArgument(f'"{wanted.name}" is a plain number here. Return one kind everywhere.')
                metric = None
            numbers += _numbers(metric, Fraction(examples))
            all_counts.append(_counts(metric) if metric else np.zeros(_counts_of(wanted)))
            mean = metric.value if metric and not metric.kind and examples else 0.0
            specials += [math.isnan(mean), mean == math.inf, mean == -math.inf]
        truths = np.concatenate([np.array(specials, bool), flags])
        return [
            wide.from_ints([round(number / _UNIT) for number in numbers], _LIMBS),
            np.concatenate([*(part.astype(np.uint64) for part in all_counts), counts])[None],
            (np.maximum(Keystream().words(len(truths)), np.uint64(1)) * truths)[None],
        ]

    def decode(self, vectors: Sequence[Wide]) -> Totals:
        examples, *numbers = (number * _UNIT for number in wide.to_ints(vectors[0]))
        counts, flags = vectors[1][0], vectors[2][0] != 0
        values: dict[str, Value] = {}
        undefined, ranges = [], {}
        for at, metric in enumerate(self.metrics):
            own, counts = np.split(counts, [_counts_of(metric)])
            (is_nan, *infinities), flags = np.split(flags, [_SPECIALS])
            total, weight = numbers[2 * at : 2 * at + 2]
            if metric.kind == "AUC":
                ranges[metric.name] = own.reshape(2, -1).astype(np.float64)
            elif metric.kind == "Sum":
                values[metric.name] = _as_float(total)
            elif metric.kind:
                values[metric.name] = KINDS[metric.kind].value_of(own.astype(np.float64))
            elif metric.is_blank and examples:
                values[metric.name] = math.nan
                undefined.append(metric.name)
            elif weight or is_nan or any(infinities):
                values[metric.name] = _mean(total, weight, *infinities)
                if is_nan:
                    undefined.append(metric.name)
        return Totals(float(examples), values, undefined, ranges, counts, flags)


def _counts_of(metric: Offer.Metric) -> int:
    sizes: dict[str, int] = {"Dice": 3, "Confusion": metric.cells, "AUC": 2 * _AUC_RANGES}
    return sizes.get(metric.kind, 0)


def _numbers(metric: Metric | None, examples: Fraction) -> list[Fraction]:
    """A total and its weight."""
    if metric and metric.kind == "Sum":
        return [Fraction(metric.statistics[0]), Fraction(0)]
    if metric and not metric.kind and math.isfinite(metric.value):
        return [Fraction(metric.value) * examples, examples]
    return [Fraction(0), Fraction(0)]


def _counts(metric: Metric) -> Any:
    statistics = np.array(metric.statistics)
    if metric.kind == "AUC":
        bins, *sides = statistics.reshape(3, -1)
        ranges = bins.astype(np.int64) >> (AUC_SHIFT - COARSE_SHIFT)
        return np.concatenate([np.bincount(ranges, side, _AUC_RANGES) for side in sides])
    return statistics if metric.kind in ("Dice", "Confusion") else np.zeros(0)


def _mean(total: Fraction, weight: Fraction, is_infinite: bool, is_minus_infinite: bool) -> float:
    if is_infinite and is_minus_infinite:
        return math.nan
    if is_infinite:
        return math.inf
    if is_minus_infinite:
        return -math.inf
    return _as_float(total / weight) if weight else math.nan


def _as_float(number: Fraction) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def size_of(shapes: Sequence[tuple[int, int]]) -> int:
    """The bytes of a message with these vectors."""
    return sum(stop - start for start, stop in offsets(shapes))


def offsets(shapes: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Where each vector of a message starts and stops, in bytes."""
    stop = 0
    for limbs, length in shapes:
        start, stop = stop, stop + 8 * limbs * length
        yield start, stop
