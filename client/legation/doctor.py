"""`legation doctor`: tries the sandbox and each step of a connection, and names what fails."""

import os
import socket
import ssl
import time
from collections.abc import Iterator
from pathlib import Path

from legation.remote.connection import Connection
from legation.remote.endpoint import open_endpoint
from legation_protos.v1 import director_pb2 as pb
from legation_shared.errors import AccessDenied, ConfigError, LegationError, NotFound, Unavailable
from legation_shared.identity import certificates
from legation_shared.identity.home import Home, Identity
from legation_shared.identity.principal import DEFAULT_COLLECTION, DIRECTOR, Principal
from legation_shared.wire.address import is_loopback, split_address
from legation_shared.wire.director_client import DirectorClient

_CONNECT_SECONDS = 5
_MOST_SKEW_SECONDS = 300

Finding = tuple[bool, str]
"""Whether all is well, and a sentence on it."""


def examine(home: Home, site: str | None, with_sites: bool) -> Iterator[Finding]:
    """Tries the sandboxes and the connections, as the home's user or as `site`."""
    if site:
        yield _examine_sandbox(home.site(site))
    elif with_sites:
        yield from map(_examine_sandbox, sorted(home.path.glob("sites/[!.]*")))
    yield from _examine_connections(home, site, with_sites)


def _examine_sandbox(folder: Path) -> Finding:
    from legation_envoy.sandbox.bubblewrap import find_problem
    from legation_envoy.sandbox.confinement import UNCONFINED, recorded

    record = recorded(folder)
    if set(record["collections"].values()) == {UNCONFINED}:
        return True, f'At site "{folder.name}", the sandbox is {UNCONFINED}.'
    if problem := find_problem():
        return False, f'Site "{folder.name}" runs no task, as no sandbox can start. {problem}'
    if record["problem"]:
        return False, f'A sandbox starts here, but not from the envoy of "{folder.name}". {record["problem"]}'
    return True, f'A sandbox can start for site "{folder.name}".'


def _examine_connections(home: Home, site: str | None, with_sites: bool) -> Iterator[Finding]:
    try:
        identity = _identity(home, site)
        _, expiry = certificates.lifetime(identity.certificate)
        yield True, f"This is {identity.who}, with a certificate until {expiry:%F}."
        address = home.director_address(identity)
        if not _proxied(address):
            _shake_hands(
                identity, address, DIRECTOR, "`legation director start` runs, and its --listen and --advertise"
            )
        with DirectorClient(home, identity) as director:
            reply = director.call("Check", pb.Empty(), patience=0, timeout=2 * _CONNECT_SECONDS)
        yield True, f"The director at {address} answers, and accepts this certificate."
        if abs(skew := time.time() - reply.time) > _MOST_SKEW_SECONDS:
            yield False, f"This machine's clock differs from the director's by {skew / 60:+.0f} minutes. Set it."
        if reply.trouble:
            yield False, f"The envoy is online, but {reply.trouble}. See its log."
        elif site:
            yield reply.online, "The envoy is online." if reply.online else "The envoy is not online. See its log."
        elif with_sites:
            yield from _examine_sites(Connection(home, patience=0))
    except LegationError as error:
        yield False, str(error)


def _identity(home: Home, site: str | None) -> Identity:
    path = home.identity_file(Principal("site", site)) if site else home.user_file
    if not path.exists():
        sites = ", ".join(folder.name for folder in home.path.glob("sites/*"))
        remedy = f"For a site here ({sites}), pass -n." if sites else "Check LEGATION_HOME, or join with an invitation."
        raise ConfigError(f"{path} does not exist, so there is no identity to try. {remedy}")
    return Identity.load(path)


def _proxied(address: str) -> bool:
    return not is_loopback(address) and any(map(os.environ.get, ("grpc_proxy", "https_proxy", "http_proxy")))


def _examine_sites(connection: Connection) -> Iterator[Finding]:
    for site in connection.sites():
        address = connection.direct_address(site.name)
        route = f"at {address}" if address else "through the director"
        if site.report.name != DEFAULT_COLLECTION:
            route += f' for the collection "{site.report.name}"'
        try:
            if site.report.trouble:
                raise Unavailable(f'Site "{site.name}" is online, but {site.report.trouble}. Tell its operator.')
            if not site.online:
                raise Unavailable(
                    f'Site "{site.name}" is offline. Its operator can run: legation doctor -n {site.name}'
                )
            if address and not is_loopback(address) and not _proxied(address):
                _shake_hands(connection.identity, address, Principal("site", site.name), "its --listen and --advertise")
            dataset = next((dataset.name for dataset in site.report.datasets), "train")
            open_endpoint(connection, site.name, site.report.name, dataset, 0)
            yield True, f'Site "{site.name}" answers {route}, and lets you stream.'
        except (AccessDenied, NotFound):
            yield True, f'Site "{site.name}" answers {route}. It takes experiments, but gives you no stream.'
        except LegationError as error:
            yield False, str(error)
    connection.close()


def _shake_hands(identity: Identity, address: str, peer: Principal, check: str) -> None:
    """Tries TLS with a peer, and raises Unavailable with the cause. `check` is what to check if nothing listens."""
    host, port = split_address(address)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=identity.ca)
    context.set_alpn_protocols(["h2"])
    connected = False
    try:
        with socket.create_connection((host.strip("[]"), port), _CONNECT_SECONDS) as plain:
            connected = True
            context.wrap_socket(plain, server_hostname=peer.tls_name).close()
        return
    except socket.gaierror:
        cause = f'the name "{host}" does not resolve. Check DNS, and the address that was advertised'
    except ConnectionRefusedError:
        cause = f"nothing listens there. Check that {check}"
    except ssl.SSLCertVerificationError as error:
        cause = (
            f"its certificate is not this federation's for it ({error.verify_message}). Another federation, a proxy "
            "that inspects TLS, or a wrong clock would explain that"
        )
    except OSError as error:
        cause = (
            "something answers there, but not with TLS. Check the port"
            if connected
            else f"there is no answer ({error.strerror or error}). Check firewalls and routes"
        )
    raise Unavailable(f"The {peer if peer != DIRECTOR else 'director'} at {address} cannot be reached: {cause}.")
