"""Puts an envoy together and runs it."""

import logging
from collections import Counter
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from legation_envoy.access import AccessPolicy
from legation_envoy.catalogue import Catalogue
from legation_envoy.config import load_config
from legation_envoy.credentials import fingerprint_key, site_identity
from legation_envoy.data_service import DataService, Gatherer
from legation_envoy.director_link import DirectorLink
from legation_envoy.experiments.assignment import Premises
from legation_envoy.experiments.assignments import Assignments
from legation_envoy.experiments.worker import worker_account
from legation_envoy.loaders import LoaderPool
from legation_envoy.shard import Recipe
from legation_protos.v1 import director_pb2 as pb
from legation_shared.files import exclusive
from legation_shared.identity.home import Home
from legation_shared.wire.address import dialable, is_loopback, split_address
from legation_shared.wire.server import serving
from legation_shared.wire.surveys import DATA_SERVICE

log = logging.getLogger("legation")


@dataclass(frozen=True)
class EnvoyOptions:
    """Paths are absolute, since loading a descriptor changes the working directory."""

    name: str
    config: Path
    invitation: Path | None = None
    director: str | None = None
    listen: str | None = None
    advertise: str | None = None
    local_folder: Path | None = None
    """Set by LocalFederation: where relative paths start. It also gives `admin` full access."""


async def run_envoy(home: Home, options: EnvoyOptions) -> None:
    name, folder = options.name, home.site(options.name)
    config = load_config(options.config)
    account = worker_account(config.worker_user)
    for address in filter(None, (options.director, options.listen, options.advertise)):
        split_address(address)
    async with AsyncExitStack() as stack:
        in_use = f'An envoy named "{name}" is already running in {home.path}. Stop it, or choose another name.'
        stack.enter_context(exclusive(folder, in_use))
        # A throwaway home has no lasting key, yet saved stream states should outlive it.
        key = b"" if options.local_folder else fingerprint_key(folder)
        recipe = Recipe.of(config, options.local_folder or options.config.parent, key)
        loaders = stack.enter_context(closing(LoaderPool(recipe, config.workers)))
        catalogue = Catalogue(name, loaders)
        await catalogue.load()
        identity = await site_identity(home, name, options.invitation, options.director)
        policy = AccessPolicy(name, options.config, config.access, owned=bool(options.local_folder))

        gatherer = Gatherer(catalogue, loaders)
        devices = Counter(dict.fromkeys([f"cuda:{number}" for number in config.cuda_devices] or ["cpu"], 0))
        assignments = Assignments(Premises(folder, policy, catalogue, gatherer, account, devices))
        stack.push_async_callback(assignments.stop)

        address = ""
        beside_director = identity.director is None or is_loopback(identity.director)
        if listen := options.listen or (beside_director and "127.0.0.1:0"):
            services = {DATA_SERVICE: DataService(catalogue, gatherer, policy)}
            bound = await stack.enter_async_context(serving(identity, listen, services, policy.admit))
            address = options.advertise or dialable(bound, from_here=False)
            log.info("The data service is listening on %s.", bound)

        def on_briefing(briefing: pb.Briefing, channel: Any) -> None:
            policy.withdrawn_keys = frozenset(briefing.withdrawn_keys)
            assignments.follow(briefing.experiments, channel)

        await DirectorLink(home, identity, catalogue, address, on_briefing).keep_attached()
