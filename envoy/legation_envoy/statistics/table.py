"""The rows that questions are about."""

import hashlib
import math
from functools import cached_property
from typing import Any

import numpy as np

from legation_envoy.statistics.sketches import buckets_of
from legation_protos.v1.statistics_pb2 import Question
from legation_shared.errors import InvalidArgument


class Column:
    """Its values are floats: levels by their number, dates as days, and NaN for a gap."""

    def __init__(self, name: str, kind: str, levels: list[str], values: Any) -> None:
        self.name, self.type, self.levels, self.values = name, kind, levels, values

    @cached_property
    def present(self) -> Any:
        return ~np.isnan(self.values)

    @cached_property
    def has_gaps(self) -> bool:
        return not self.present.all()

    @cached_property
    def is_binary(self) -> bool:
        """Whether it holds only 0 and 1, so that its sum is a count."""
        # The first few rule out most columns.
        return all(((part == 0) | (part == 1) | np.isnan(part)).all() for part in (self.values[:100], self.values))

    @cached_property
    def ranked(self) -> Any:
        return np.sort(self.values[self.present])

    @cached_property
    def round_step(self) -> float:
        """The largest of 1, 2, 5, 10 and so on that is within its standard deviation."""
        with np.errstate(all="ignore"):
            spread = float(self.ranked.std()) if len(self.ranked) else 0
        if not 0 < spread < math.inf:
            return 1
        power = 10.0 ** math.floor(math.log10(spread))
        return power * max(factor for factor in (1, 2, 5) if factor == 1 or factor * power <= spread)


class Table:
    def __init__(self, analysed: dict[str, Any], secret: bytes) -> None:
        """Takes what a loader has made of a dataset. The site's `secret` keeps others from knowing a row's buckets."""
        self.columns = {name: Column(name, *fields) for name, fields in analysed["columns"].items()}
        self.length, self._patients = len(analysed["keys"]), analysed["patients"]
        self.buckets = buckets_of(analysed["keys"], int.from_bytes(hashlib.sha256(secret).digest()[:8]))

    def check(self, question: Question) -> None:
        """Refuses a question that takes a column for something else. It tells nothing of the other columns."""
        for asked in question.columns:
            own = self.columns.get(asked.name)
            if own is None or (own.type, own.levels) != (asked.type, list(asked.levels)):
                raise InvalidArgument(
                    f'It has no column "{asked.name}" of the type {asked.type} that statistics may use. Ids and free '
                    "text cannot be used, and levels must be listed in the site's dictionary."
                )

    def has_patients(self, rows: Any, fewest: int) -> bool:
        """Whether a mask picks that many rows, and where there are ids, that many patients."""
        if np.count_nonzero(rows) < fewest:
            return False
        if self._patients is None:
            return True
        ids = self._patients[rows]
        # The first few nearly always settle it.
        return any(len(np.unique(part)) >= fewest for part in (ids[: 10 * fewest], ids))
