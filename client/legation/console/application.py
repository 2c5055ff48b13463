"""What both views share: text that stays text, errors as pages, and reading forms."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode

from flask import Blueprint, Flask, flash, redirect, render_template, request, url_for
from markupsafe import Markup
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response

from legation.console import highlighting
from legation_shared.audit import details
from legation_shared.data.shapes import format_shape
from legation_shared.data.survey import format_structure
from legation_shared.errors import AccessDenied, InvalidArgument, LegationError, NotFound, Unavailable
from legation_shared.text import printable

_FLASHED_CHARACTERS = 1000  # the message travels in a cookie
_MOST_DIGITS = 18  # so that the number fits in 64 bits
_FAILURES: list[tuple[type[Exception], int, str]] = [
    (Unavailable, 503, "The director is away"),
    (NotFound, 404, "Not found"),
    (AccessDenied, 403, "Not allowed"),
    (LegationError, 400, "That did not work"),
    (OSError, 500, "That did not work"),
]


class Frame(NamedTuple):
    """What stands around every page."""

    title: str
    menu: dict[str, str]
    """Labels by endpoint."""
    notice: str = ""


def application(views: Sequence[Blueprint], frame: Callable[[], Frame], **config: Any) -> Flask:
    app = Flask(__package__)
    app.config.update(config)
    app.jinja_options = {"finalize": _as_text, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(moment=_moment, highlighted=highlighting.lines_of, spelled=highlighting.spelled)
    app.jinja_env.filters.update(details=details, structure=format_structure, shape=format_shape)
    app.jinja_env.globals["url_with"] = url_with
    app.context_processor(lambda: {"frame": frame()})
    for view in views:
        app.register_blueprint(view)
    for kind in (LegationError, OSError, HTTPException):
        app.register_error_handler(kind, _failure)
    return app


def _as_text(value: Any) -> Any:
    """Every value that a template shows passes here, and is then escaped."""
    return value if isinstance(value, Markup) else printable(value, keep="\n\t")


def _moment(text: str) -> str:
    """An ISO time, in this machine's zone."""
    return f"{datetime.fromisoformat(text).astimezone():%F %R %Z}" if text else ""


def _failure(error: Exception) -> tuple[str, int]:
    if isinstance(error, HTTPException):
        status, heading, text = error.code or 500, error.name, error.description
    else:
        status, heading = next((status, heading) for kind, status, heading in _FAILURES if isinstance(error, kind))
        text = str(error)
    return render_template("failure.html", heading=heading, text=text, is_away=status == 503), status


def done(text: str, endpoint: str, **values: Any) -> Response:
    """Ends a change: says what was done, on a page that is safe to load again."""
    flash(text[:_FLASHED_CHARACTERS])
    return redirect(url_for(endpoint, **values), 303)


def url_with(**changes: Any) -> str:
    """This page's address, with some of its query changed."""
    return f"?{urlencode(request.args.to_dict(flat=False) | changes, doseq=True)}"


def typed(name: str) -> str:
    """A field of the form, or of the query."""
    fields = request.form if request.method == "POST" else request.args
    return fields.get(name, "").strip()


def typed_number(name: str) -> int | None:
    if not (text := typed(name)):
        return None
    if not (text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS):
        raise InvalidArgument(f"The field {name} holds {text!r:.50}; expected a whole number, in digits only.")
    return int(text)


class Paged(NamedTuple):
    rows: Sequence[Any]
    number: int
    last: int


def paged(rows: Sequence[Any], size: int = 50) -> Paged:
    """The page of them that the query asks for."""
    last = max(1, -(-len(rows) // size))
    number = min(typed_number("page") or 1, last)
    return Paged(rows[(number - 1) * size : number * size], number, last)
