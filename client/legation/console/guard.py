"""Lets in only the browser that has the token, and only from the console's own pages."""

import secrets
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from flask import Flask, Response, abort, redirect, request, session
from werkzeug.wrappers import Response as AnyResponse

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_MAX_FORM_BYTES = 1 << 16


class Guard:
    def __init__(self, app: Flask, hosts: list[str], has_tls: bool) -> None:
        """`hosts` are the names under which the console may be reached. They may hold a certificate's wildcards."""
        self.token = secrets.token_hex(24)
        self._form_secret = secrets.token_hex(24)
        self._hosts = hosts
        app.config.update(
            SECRET_KEY=secrets.token_bytes(32),
            # A browser sends a host's cookies to all of its ports, so each console needs a name of its own.
            SESSION_COOKIE_NAME=f"legation-{secrets.token_hex(4)}",
            SESSION_COOKIE_SAMESITE="Lax",
            SESSION_COOKIE_SECURE=has_tls,
            MAX_CONTENT_LENGTH=_MAX_FORM_BYTES,
        )
        app.jinja_env.globals["form_secret"] = self._form_secret
        app.before_request(self._check)
        app.after_request(_with_headers)

    def _check(self) -> AnyResponse | None:
        host = urlsplit(f"//{request.host}").hostname or ""
        if not any(fnmatchcase(host, allowed) for allowed in self._hosts):
            _refuse("This console does not answer under that host name. Open the address that it printed.")
        if request.origin not in (None, f"{request.scheme}://{request.host}"):
            _refuse("That request came from another site's page, so nothing was done.")
        is_reading = request.method in ("GET", "HEAD")
        if is_reading and _same(request.args.get("token", ""), self.token):
            session["has_token"] = True
            return redirect("/")  # so that the token does not stay on screen
        if not session.get("has_token"):
            _refuse("Open the address that the console printed when it started. It holds a token, new at each start.")
        if not is_reading and not _same(request.form.get("form_secret", ""), self._form_secret):
            _refuse("That form is not from this console, so nothing was done. Load its page again.")
        return None


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def _refuse(text: str) -> None:
    """Ends the request with a 403. It is plain text, since a page would tell a stranger about the site."""
    abort(Response(text, 403, mimetype="text/plain"))


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response
