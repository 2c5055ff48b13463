"""Shows text from other parties without letting it act."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

# Python counts these as printable, but they draw nothing: fillers, joiners, variation selectors and blank signs.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def is_visible(text: str) -> bool:
    return text.isprintable() and (text.isascii() or not _BLANK.search(text))


def printable(text: object, keep: str = "") -> str:
    """Spells out control and invisible characters, which could redraw a terminal, except those in `keep`."""
    text = str(text)
    if is_visible(text):
        return text
    return "".join(c if is_visible(c) or c in keep else c.encode("unicode_escape").decode() for c in text)


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def _cells(self) -> list[list[str]]:
        return [[printable(cell) for cell in row] for row in (self.header, *self.rows)]

    def text(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)

    def html(self) -> str:
        header, *body = self._cells()
        rows = [_html_row("th", header), *(_html_row("td", row) for row in body)]
        # The classes keep Jupyter from typesetting what stands between dollar signs.
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'


def _html_row(tag: str, cells: list[str]) -> str:
    content = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
    return f"<tr>{content}</tr>"


class Tabular:
    """Shows as a table, in a terminal and in Jupyter."""

    def _grid(self) -> Grid:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._grid().text()

    def _repr_html_(self) -> str:
        return self._grid().html()
