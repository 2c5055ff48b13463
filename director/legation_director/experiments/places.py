"""Shares out the places that sites' `max_experiments` allow. No I/O and no clock.

An experiment has a place at all of its sites or at none, so two cannot each hold what the other waits for.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

Place = tuple[str, str]  # a site and a collection


class Claim(NamedTuple):
    places: Mapping[Place, int]
    """Those that it needs, each with how many experiments it takes."""
    can_go_on: bool
    """False while it would wait anyway: for an approval, for a site that is away, or for the next call."""


class Places:
    """First come, first served, from the moment that an experiment can go on.

    One that has to wait lets later ones pass, and takes its places from them once the others that it needs are free.
    One that cannot go on gets only what nobody else wants.
    """

    def __init__(self) -> None:
        self._line: list[str] = []
        self._placed: set[str] = set()

    def share_out(self, claims: Mapping[str, Claim]) -> dict[str, list[Place]]:
        """For each experiment, the places that are too full for it. With none, it has its turn."""
        self._line = [key for key in self._line if key in claims and claims[key].can_go_on]
        in_line = set(self._line)
        others = sorted((key for key in claims if key not in in_line), key=lambda key: key not in self._placed)
        self._line += [key for key in others if claims[key].can_go_on]
        taken: Counter[Place] = Counter()
        full = {}
        for key in [*self._line, *(key for key in others if not claims[key].can_go_on)]:
            full[key] = [place for place, room in claims[key].places.items() if taken[place] >= room]
            if not full[key]:
                taken.update(claims[key].places.keys())
        self._placed = {key for key in full if not full[key]}
        return full
