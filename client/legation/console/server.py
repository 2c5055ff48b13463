"""Serves a console: on loopback, or anywhere under TLS."""

import ssl
import threading
from pathlib import Path
from typing import Self

from cheroot import wsgi
from cheroot.ssl.builtin import BuiltinSSLAdapter
from cryptography import x509
from flask import Flask

from legation.console.guard import Guard
from legation_shared.errors import ConfigError, Conflict
from legation_shared.wire.address import is_loopback, join_address, split_address

ANY_LOOPBACK_PORT = "127.0.0.1:0"
_EVERYWHERE = ("0.0.0.0", "::")


class Console:
    """Serves an application from threads of its own, until the `with` block ends.

    Attributes:
        url: The address to open, with the token.
    """

    def __init__(
        self, app: Flask, listen: str = ANY_LOOPBACK_PORT, certificate: Path | None = None, key: Path | None = None
    ) -> None:
        host, port = split_address(listen)
        host = host.strip("[]").lower()
        if not certificate and not is_loopback(listen):
            raise ConfigError(
                f"{listen} can be reached from other machines, so it needs TLS. Pass --certificate FILE and --key "
                "FILE, or stay on 127.0.0.1 and forward the port with SSH."
            )
        self._server = wsgi.Server((host, port), app, server_name="legation", request_queue_size=64)
        self._server.max_request_header_size = 1 << 16
        names = [host, "localhost", "127.0.0.1", "::1"]
        if certificate:
            self._server.ssl_adapter = _tls(certificate, key or certificate)
            names = _names_in(certificate, host)
        guard = Guard(app, names, has_tls=bool(certificate))
        try:
            self._server.prepare()
        except OSError as error:
            raise Conflict(f"Cannot listen on {listen}: {error}. Choose another with --listen.") from None
        address = join_address(names[0], self._server.socket.getsockname()[1])
        self.url = f"{'https' if certificate else 'http'}://{address}/?token={guard.token}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve, name="legation-console", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop()


def _tls(certificate: Path, key: Path) -> BuiltinSSLAdapter:
    try:
        return BuiltinSSLAdapter(str(certificate), str(key))
    except (ssl.SSLError, OSError) as error:
        raise ConfigError(
            f"Cannot use {certificate} with the key in {key}: {error}. Expected a certificate and its key, as PEM."
        ) from None


def _names_in(certificate: Path, host: str) -> list[str]:
    """The host name to print, followed by all the names that the certificate is for."""
    extensions = x509.load_pem_x509_certificate(certificate.read_bytes()).extensions
    lists = [own.value for own in extensions if isinstance(own.value, x509.SubjectAlternativeName)]
    names = [str(name.value).lower() for own in lists for name in own]
    plain = [name for name in names if "*" not in name]
    if plain and host not in plain:
        return [plain[0], *names]
    if host in _EVERYWHERE:
        raise ConfigError(f"{certificate} names no single host. Pass the one that users open, as --listen HOST:PORT.")
    return [host, *names]
