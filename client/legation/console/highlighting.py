"""Source as HTML, with every character that could mislead a reader spelled out and marked."""

import itertools
from typing import Any

from markupsafe import Markup, escape
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, String, Text

from legation_shared.text import is_visible, printable

_HIGHLIGHTED_CHARACTERS = 50_000  # a longer file is shown whole, without colours
_CLASSES = {Comment: "comment", Keyword: "keyword", String: "string", Number: "number", Name.Function: "name"}


def spelled(text: str) -> Markup:
    if is_visible(text):
        return escape(text)
    runs = itertools.groupby(text, lambda character: character == "\t" or is_visible(character))
    marked = Markup('<mark title="An invisible character">{}</mark>')
    return Markup().join("".join(run) if shows else marked.format(printable("".join(run))) for shows, run in runs)


def lines_of(source: str) -> list[Markup]:
    tokens: list[tuple[int, Any, str]] = [(0, Text, source)]
    if len(source) <= _HIGHLIGHTED_CHARACTERS:
        # Python ends a line at a lone carriage return too, so what follows one must not look like a comment.
        tokens = list(PythonLexer().get_tokens_unprocessed(source.replace("\r", "\n")))
    lines: list[list[Markup]] = [[]]
    # The text is cut from the source itself, so the lexer can neither drop nor change any.
    starts = [0, *(start for start, _, _ in tokens[1:]), len(source)]
    for (_, kind, _), (start, stop) in zip(tokens, itertools.pairwise(starts), strict=False):
        name = next((name for parent, name in _CLASSES.items() if kind in parent), None)
        for at, piece in enumerate(source[start:stop].split("\n")):
            if at:
                lines.append([])
            if piece:
                text = spelled(piece)
                lines[-1].append(Markup('<span class="{}">{}</span>').format(name, text) if name else text)
    return [Markup().join(line) for line in (lines if lines[-1] else lines[:-1])]
