"""Puts a director together and runs it."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from legation_director.authority import Authority
from legation_director.database import open_database
from legation_director.experiments.service import ExperimentService
from legation_director.experiments.store import Store
from legation_director.experiments.upgrade import upgrade_experiments
from legation_director.registry import Registry
from legation_director.service import DirectorService
from legation_director.settings import DirectorSettings
from legation_shared.audit import Audit
from legation_shared.errors import ConfigError
from legation_shared.files import exclusive, read_record, write_record
from legation_shared.identity.home import Home
from legation_shared.identity.principal import Principal
from legation_shared.wire.address import DEFAULT_DIRECTOR_PORT, dialable, split_address
from legation_shared.wire.director_client import DIRECTOR_SERVICE, EXPERIMENT_SERVICE, RELAY_SERVICE, STATISTICS_SERVICE
from legation_shared.wire.server import serving

log = logging.getLogger("legation")

_RENEWAL_SECONDS = 24 * 3600  # at most, between renewals of the certificates in the director's home
_WINDOW_BYTES = 2 << 20  # every site that is sending costs about three times this in memory


async def run_director(
    home: Home, settings: DirectorSettings, listen: str | None, advertise: str | None, invite: Mapping[Principal, Path]
) -> None:
    """Serves until cancelled. `listen` and `advertise` override the settings; `invite` has each invitation's path."""
    listen = listen or settings.listen
    advertise = advertise or settings.advertise
    if not listen:  # members expect the director where it was
        if not home.address_file.exists() and (home.director / "audit.jsonl").exists():
            raise ConfigError(f"{home.address_file} is missing. Say where members expect the director, with --listen.")
        last = read_record(home.address_file) if home.address_file.exists() else {}
        listen = last.get("listen", f"127.0.0.1:{DEFAULT_DIRECTOR_PORT}")
        advertise = advertise or last.get("advertise")
    if advertise:
        split_address(advertise)
    in_use = f"A director is already running in {home.path}. Stop it, or set LEGATION_HOME to another folder."
    with exclusive(home.director, in_use), ExitStack() as stack:
        database = stack.enter_context(closing(open_database(home.director, upgrade_experiments)))
        audit = Audit(home.director, reserve=True)  # results can then be fetched from a full disk
        authority = Authority(home, database, audit, settings.certificate_days)
        authority.furnish_home()
        registry = Registry(database, {"sample_shape": settings.sample_shape, "target_shape": settings.target_shape})
        store = stack.enter_context(closing(Store(home.director, database)))
        service = DirectorService(authority, registry, store, audit)
        stack.callback(service.experiments.stop)
        services = {
            DIRECTOR_SERVICE: service,
            EXPERIMENT_SERVICE: ExperimentService(service.experiments),
            RELAY_SERVICE: service.relay,
            STATISTICS_SERVICE: service.statistics,
        }
        server = serving(lambda: authority.own, [str(listen)], services, authority.admit, _WINDOW_BYTES)
        async with server as [bound]:
            service.advertised = advertise or dialable(bound, from_here=False)
            for who, path in invite.items():
                authority.invite_newcomer(who, path, service.advertised)
            _record_address(home, bound, advertise)
            log.info("The director is listening on %s, with its state in %s.", bound, home.path)
            while True:
                await asyncio.sleep(min(_RENEWAL_SECONDS, authority.lifetime.total_seconds() / 4))
                authority.furnish_home()


def _record_address(home: Home, bound: str, advertise: str | None) -> None:
    """Writes nothing if the address is on record, so that a director can start again on a full disk."""
    address = {"address": dialable(bound, from_here=True), "listen": bound, "advertise": advertise}
    with suppress(ConfigError):
        if read_record(home.address_file) == address:
            return
    write_record(home.address_file, address)
