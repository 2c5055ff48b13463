"""Puts a director together and runs it."""

import asyncio
import logging
from contextlib import closing

from legation_director.authority import Authority
from legation_director.database import open_database
from legation_director.experiments.service import ExperimentService
from legation_director.experiments.store import Store
from legation_director.registry import Registry
from legation_director.service import DirectorService
from legation_director.settings import DirectorSettings
from legation_shared.files import exclusive, write_record
from legation_shared.identity.home import Home
from legation_shared.identity.principal import DIRECTOR
from legation_shared.wire.address import dialable, split_address
from legation_shared.wire.director_client import DIRECTOR_SERVICE, EXPERIMENT_SERVICE
from legation_shared.wire.server import serving

log = logging.getLogger("legation")

_WINDOW_BYTES = 2 << 20  # every site that is sending costs about three times this in memory


async def run_director(home: Home, settings: DirectorSettings, listen: str | None, advertise: str | None) -> None:
    """`listen` and `advertise`, when given, override the settings."""
    if advertise := advertise or settings.advertise:
        split_address(advertise)
    in_use = f"A director is already running in {home.path}. Stop it, or set LEGATION_HOME to another folder."
    with exclusive(home.director, in_use), closing(open_database(home.director / "director.db")) as database:
        authority = Authority(home, database)
        authority.furnish_home()
        registry = Registry(database, {"sample_shape": settings.sample_shape, "target_shape": settings.target_shape})
        service = DirectorService(authority, registry, Store(home.director, database))
        services = {DIRECTOR_SERVICE: service, EXPERIMENT_SERVICE: ExperimentService(service.experiments)}
        async with serving(
            authority.identity(DIRECTOR), listen or settings.listen, services, authority.admit, _WINDOW_BYTES
        ) as bound:
            service.advertised = advertise or dialable(bound, from_here=False)
            write_record(home.address_file, {"address": dialable(bound, from_here=True)})
            log.info("The director is listening on %s, with its state in %s.", bound, home.path)
            await asyncio.Future()
