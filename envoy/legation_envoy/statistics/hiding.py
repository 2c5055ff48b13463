"""Which cells of a table to hide, so that its margins do not give a small one back."""

from collections.abc import Callable
from typing import Any

import numpy as np

IsBlocked = Callable[[int, int, Any], bool]
"""Whether the chosen cells of a line may not be told together. It gets 0 for a row or 1 for a column, and which."""


def cells_to_hide(
    sizes: Any, possible: Any, unsafe: Any, whole: tuple[Any, Any], fewest: int, is_blocked: IsBlocked
) -> Any:
    """Returns a mask that covers the `unsafe` cells, and the rows and columns that `whole` picks.

    The other hidden cells make a rectangle, in which no cell follows from the sums of the lines. It grows until what is
    hidden of each line is several cells, with enough rows between them. A cell that is not `possible` is known to be
    empty, and so hides nothing.
    """
    in_whole_lines = whole[0][:, None] | whole[1]
    if not ((unsafe | in_whole_lines) & possible).any():
        return np.zeros(sizes.shape, bool)
    unsafe = unsafe & possible & ~in_whole_lines
    sides = [unsafe.any(axis=1), unsafe.any(axis=0)]
    while True:
        hidden = (in_whole_lines | (sides[0][:, None] & sides[1])) & possible
        if not (step := _next_cell(sizes, possible, hidden, fewest, is_blocked)):
            return hidden
        for side, number in zip(sides, step, strict=True):
            side[number] = True


def _next_cell(sizes: Any, possible: Any, hidden: Any, fewest: int, is_blocked: IsBlocked) -> tuple[int, int] | None:
    """The smallest shown cell of the first line whose hidden part is not safe yet."""
    for side, lines in enumerate([(sizes, possible, hidden), (sizes.T, possible.T, hidden.T)]):
        for number, (line, could_hold, is_hidden) in enumerate(zip(*lines, strict=True)):
            shown = np.flatnonzero(could_hold & ~is_hidden)
            if not is_hidden.any() or not len(shown):
                continue
            if is_hidden.sum() < 2 or line[is_hidden].sum() < fewest or is_blocked(side, number, is_hidden):
                other = int(shown[line[shown].argmin()])
                return (other, number) if side else (number, other)
    return None


def hide_in_line(sizes: Any, possible: Any, unsafe: Any, fewest: int, is_blocked: Callable[[Any], bool]) -> Any:
    """The same for a single line."""
    none = np.zeros(1, bool), np.zeros(len(sizes), bool)
    return cells_to_hide(
        sizes[None], possible[None], unsafe[None], none, fewest, lambda _, __, chosen: is_blocked(chosen)
    )[0]
