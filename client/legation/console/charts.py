"""Lays out line charts, which a template draws as SVG."""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

Points = list[tuple[int, float]]
LEFT, RIGHT, TOP, BOTTOM = 56, 428, 10, 196  # of the plot, in a picture of 440 by 236
_MOST_POINTS = 400  # of a line


class Line(NamedTuple):
    label: str
    path: str
    last: str


class Chart(NamedTuple):
    title: str
    lines: list[Line]
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]
    """The ticks, each with its place and its text."""


class _Scale:
    """From values to places, over a range that ends on round numbers."""

    def __init__(self, values: list[float], start: float, end: float, least_step: float = 1e-300) -> None:
        low, high = min(values, default=0), max(values, default=1)
        wanted = max((high - low) / 5, abs(high) * 1e-4, least_step) if high or low else 1
        power = 10.0 ** math.floor(math.log10(wanted))
        self._step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= wanted)
        self._first = math.floor(low / self._step)
        self._steps = max(math.ceil(high / self._step) - self._first, 1)
        self._start, self._end = start, end

    def place(self, value: float) -> float:
        share = (value / self._step - self._first) / self._steps
        return round(self._start + share * (self._end - self._start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        values = [(self._first + at) * self._step for at in range(self._steps + 1)]
        return [(self.place(value), f"{value:.6g}") for value in values]


def _can_be_drawn(point: tuple[int, float]) -> bool:
    return abs(point[1]) < 1e300


def _thinned(points: Points) -> Points:
    """Keeps the lowest and the highest of each stretch, so that a spike stays."""
    size = 2 * len(points) // _MOST_POINTS
    if size <= 2:
        return points
    stretches = [points[start : start + size] for start in range(0, len(points), size)]
    extremes = {pick(stretch, key=lambda point: point[1]) for stretch in stretches for pick in (min, max)}
    return sorted({points[0], points[-1], *extremes})


def chart(title: str, lines: Mapping[str, Points]) -> Chart:
    """A line has a gap where its value is NaN or infinite."""
    across = _Scale([number for points in lines.values() for number, _ in points], LEFT, RIGHT, least_step=1)
    up = _Scale([point[1] for points in lines.values() for point in filter(_can_be_drawn, points)], BOTTOM, TOP)

    def path(points: Points) -> str:
        runs = (_thinned(list(run)) for is_drawn, run in itertools.groupby(points, _can_be_drawn) if is_drawn)
        # The "h0" makes a dot of a run with one point.
        return "".join("M" + "L".join(f"{across.place(x)} {up.place(y)}" for x, y in run) + "h0" for run in runs)

    drawn = [Line(label, path(points), f"{points[-1][1]:.4g}" if points else "") for label, points in lines.items()]
    return Chart(title, drawn, across.ticks(), up.ticks())
