"""Bounds what one user holds open."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from legation_shared.errors import InvalidArgument
from legation_shared.monitoring import meters


class Quota:
    def __init__(self, what: str, limit: int) -> None:
        self._what, self._limit = what, limit
        self._held: Counter[str] = Counter()

    @contextmanager
    def held_by(self, user: str) -> Iterator[None]:
        if self._held[user] >= self._limit:
            raise InvalidArgument(
                f'User "{user}" has {self._limit} open {self._what} here, the limit. Close some, or use fewer workers.'
            )
        self._held[user] += 1
        meters[f"open_{self._what}"] += 1
        try:
            yield
        finally:
            self._held[user] -= 1
            meters[f"open_{self._what}"] -= 1
