"""Metrics that combine over sites as if the data were pooled. Each sends numbers that add up, and no samples."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np

from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.data.samples import to_array
from legation_shared.errors import InvalidArgument, whole_number

MAX_METRICS = 256
MAX_METRIC_NAME = 128
MAX_CLASSES = 256
ROW_KEYS = ("round", "phase", "site")
COARSE_SHIFT = 48  # an AUC's first bins are its keys without this many bits: 16 for each power of two

Value = float | list[list[int]]


class Pooled:
    """Two of a kind can be added with `+` or `sum`, as for batches. `float` gives the value here."""

    statistics: Any

    @staticmethod
    def value_of(statistics: Any) -> Value:
        raise NotImplementedError

    def __float__(self) -> float:
        return as_number(self.value_of(self.statistics))

    def __add__(self, other: Any) -> Self:
        if isinstance(other, int) and other == 0:  # where `sum` starts
            return self
        if type(other) is not type(self):
            raise InvalidArgument(
                f"A {type(self).__name__} can be added only to another, not to a {type(other).__name__}."
            )
        total = object.__new__(type(self))
        total._join(self, other)
        return total

    __radd__ = __add__

    def _join(self, one: Self, other: Self) -> None:
        if one.statistics.shape != other.statistics.shape:
            raise InvalidArgument("These have different numbers of classes, so they cannot be added.")
        self.statistics = one.statistics + other.statistics

    def __repr__(self) -> str:
        return f"{type(self).__name__}({float(self):.4g})"


class Sum(Pooled):
    """A number that is added up over the sites, where a plain one is averaged."""

    def __init__(self, value: Any) -> None:
        self.statistics = _numbers("Sum", "value", value).astype(np.float64)
        if len(self.statistics) != 1 or not np.isfinite(self.statistics).all():
            raise InvalidArgument("Sum takes one finite number. Add up an array first.")

    @staticmethod
    def value_of(statistics: Any) -> Value:
        return float(statistics[0])


class Dice(Pooled):
    """Twice the overlap of two masks over their sizes, counting every pixel of every site. NaN if both are empty."""

    def __init__(self, predicted: Any, target: Any) -> None:
        predicted, target = _paired("Dice", predicted, target)
        predicted, target = _truths("Dice", "predicted", predicted), _truths("Dice", "target", target)
        self.statistics = np.array([np.count_nonzero(mask) for mask in (predicted & target, predicted, target)], float)

    @staticmethod
    def value_of(statistics: Any) -> Value:
        both, predicted, target = statistics.tolist()
        return 2 * both / (predicted + target) if predicted + target else math.nan


class Confusion(Pooled):
    """Counts by true class (rows) and predicted class (columns). In `best` and in plots it stands for the accuracy."""

    def __init__(self, predicted: Any, labels: Any, classes: int) -> None:
        classes = whole_number("classes", classes, 1, MAX_CLASSES)
        predicted, labels = _paired("Confusion", predicted, labels)
        for name, values in (("predicted", predicted), ("labels", labels)):
            if not ((values >= 0) & (values < classes) & (values % 1 == 0)).all():
                raise InvalidArgument(
                    f"Confusion: {name} must be whole numbers below {classes}. For scores, take argmax."
                )
        cells = labels.astype(np.int64) * classes + predicted.astype(np.int64)
        self.statistics = np.bincount(cells, minlength=classes**2).astype(np.float64)

    @staticmethod
    def value_of(statistics: Any) -> Value:
        matrix: list[list[int]] = statistics.reshape(math.isqrt(len(statistics)), -1).astype(np.int64).tolist()
        return matrix


class AUC(Pooled):
    """The area under the ROC curve, for labels 0 and 1 and scores of any range.

    The scores stay at the site. It sends counts for ranges of scores, which the director narrows until the pooled
    value is certain to within 0.0005.
    """

    def __init__(self, scores: Any, labels: Any) -> None:
        scores, labels = _paired("AUC", scores, labels)
        labels = _truths("AUC", "labels", labels)
        scores = scores.astype(np.float64) + 0.0  # which makes -0 into 0
        if np.isnan(scores).any():
            raise InvalidArgument("AUC: a score is NaN. Check the model, or leave that sample out.")
        bits = scores.view(np.uint64)
        keys = np.where(scores < 0, ~bits, bits | np.uint64(1 << 63))  # whole numbers in the scores' order
        self._parts = [(keys[~labels], keys[labels])]

    def _join(self, one: Self, other: Self) -> None:
        self._parts = one._parts + other._parts

    @cached_property
    def keys(self) -> list[Any]:
        """Those of the negatives and of the positives, each sorted."""
        return [np.sort(np.concatenate(parts)) for parts in zip(*self._parts, strict=True)]

    def coarse_counts(self) -> Any:
        """Three rows: the first bins that are not empty, their negatives and their positives."""
        used = np.bincount((np.concatenate(self.keys) >> np.uint64(COARSE_SHIFT)).astype(np.int64))
        bins = np.flatnonzero(used)
        return np.vstack([bins, counts_between(self.keys, bins.astype(np.uint64) << np.uint64(COARSE_SHIFT))])

    def __float__(self) -> float:
        negatives, positives = self.keys
        pairs = len(negatives) * len(positives)
        doubled = sum(negatives.searchsorted(positives, side).sum(dtype=np.float64) for side in ("left", "right"))
        return float(doubled / 2 / pairs) if pairs else math.nan


def counts_between(keys: list[Any], edges: Any) -> Any:
    """For negatives and positives, how many lie from each edge up to the next."""
    return np.array([np.diff(side.searchsorted(edges), append=len(side)) for side in keys], np.int64)


def area(counts: Any) -> float:
    """The AUC from `counts_between`, where a pair within one range counts half. NaN with only one class."""
    negatives, positives = counts.astype(np.float64)
    pairs = negatives.sum() * positives.sum()
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else math.nan


KINDS = {kind.__name__: kind for kind in (Sum, Dice, Confusion, AUC)}


def as_number(value: Value) -> float:
    """A confusion matrix stands for its accuracy."""
    if not isinstance(value, list):
        return value
    total = sum(map(sum, value))
    return sum(row[at] for at, row in enumerate(value)) / total if total else math.nan


def to_message(name: str, given: Any) -> pb.Metric:
    """From what a task returned under that name."""
    if isinstance(given, Pooled):
        statistics = given.coarse_counts().ravel() if isinstance(given, AUC) else given.statistics
        return pb.Metric(name=name, value=float(given), kind=type(given).__name__, statistics=statistics.tolist())
    array = to_array(given)
    if array.size != 1 or not np.can_cast(array.dtype, np.float64):
        raise InvalidArgument(f'The metric "{name}" is a {type(given).__name__}; expected one number.')
    return pb.Metric(name=name, value=float(array.item()))


def check_metrics(metrics: Iterable[pb.Metric]) -> None:
    """Refuses what is past a limit, or is not what its kind sends."""
    names = [metric.name for metric in metrics]
    reserved = {*ROW_KEYS, "num_examples"} & set(names)
    if len(names) >= MAX_METRICS or reserved or any(len(name) > MAX_METRIC_NAME for name in names):
        raise InvalidArgument(
            f"It returned {len(names) + 1} metric(s), num_examples included; expected at most {MAX_METRICS}, with "
            f"names of up to {MAX_METRIC_NAME} characters, other than {', '.join(ROW_KEYS)}."
        )
    for metric in metrics:
        if (metric.kind or metric.statistics) and not _is_well_formed(metric.kind, np.array(metric.statistics)):
            raise InvalidArgument(f'The metric "{metric.name}" is malformed, or of a kind that this release lacks.')


def _is_well_formed(kind: str, statistics: Any) -> bool:
    size = len(statistics)
    if kind == "Sum":
        return size == 1 and bool(np.isfinite(statistics).all())
    if not ((statistics >= 0) & (statistics < 2**53) & (statistics == np.rint(statistics))).all():
        return False
    if kind == "AUC":
        bins = statistics[: size // 3]
        return size % 3 == 0 and bool((np.diff(bins, append=2 ** (64 - COARSE_SHIFT)) > 0).all())
    if kind == "Confusion":
        return 0 < size <= MAX_CLASSES**2 and math.isqrt(size) ** 2 == size
    return kind == "Dice" and size == 3


def _numbers(metric: str, name: str, values: Any) -> Any:
    array = to_array(values)
    if array.dtype.kind not in "biuf":
        if not np.can_cast(array.dtype, np.float64):
            raise InvalidArgument(f"{metric}: {name} holds {array.dtype}; expected numbers.")
        array = array.astype(np.float64)
    return array.ravel()


def _paired(metric: str, one: Any, other: Any) -> tuple[Any, Any]:
    one, other = to_array(one), to_array(other)
    if np.squeeze(one).shape != np.squeeze(other).shape:
        raise InvalidArgument(
            f"{metric} got the shapes {one.shape} and {other.shape}; expected one value for each label."
        )
    return _numbers(metric, "the first argument", one), _numbers(metric, "the second argument", other)


def _truths(metric: str, name: str, values: Any) -> Any:
    if not ((values == 0) | (values == 1)).all():
        raise InvalidArgument(f"{metric}: {name} must be 0 or 1. Compare first, as in `values > 0.5` or `values == 2`.")
    return values == 1


def check_examples(operation: str, count: float) -> None:
    """Training needs examples to weigh by. Other tasks may have none."""
    if not (0 < count < 1e18 or (count == 0 and operation != "train")):
        raise InvalidArgument(f"It has no examples (num_examples is {count:g}). Leave the site out with sites=[...].")
