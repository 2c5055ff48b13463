"""Puts an envoy together and runs it."""

import logging
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from legation_envoy.config import SandboxSettings, ShardConfig, load_configs
from legation_envoy.experiments.deliveries import Deliveries
from legation_envoy.experiments.dispatcher import Dispatcher
from legation_envoy.experiments.resources import SiteResources
from legation_envoy.loading.descriptor import Recipe
from legation_envoy.membership.director_link import DirectorLink
from legation_envoy.membership.site_identity import site_identity, site_key
from legation_envoy.policy.access import AccessPolicy
from legation_envoy.policy.admission import Admission
from legation_envoy.policy.approvals import Approvals
from legation_envoy.policy.keys import Keys
from legation_envoy.policy.ledger import Ledger
from legation_envoy.policy.notices import Notices
from legation_envoy.sandbox.bubblewrap import Sandbox
from legation_envoy.sandbox.confinement import Confinement
from legation_envoy.serving.collection import Collection, Collections
from legation_envoy.serving.data_service import DataService
from legation_envoy.serving.tunnels import Tunnels
from legation_envoy.statistics.consultation import Consultations
from legation_envoy.status import keep_status
from legation_protos.v1 import director_pb2 as pb
from legation_shared.audit import Audit
from legation_shared.files import exclusive
from legation_shared.identity.credentials import Credentials
from legation_shared.identity.home import Home, Identity
from legation_shared.scratch import Scratch
from legation_shared.waiting import first_of
from legation_shared.wire.address import dialable, is_loopback, split_address
from legation_shared.wire.server import serving
from legation_shared.wire.surveys import DATA_SERVICE

log = logging.getLogger("legation")


@dataclass(frozen=True)
class EnvoyOptions:
    name: str
    configs: list[Path]
    invitation: Path | None = None
    director: str | None = None
    listen: str | None = None
    advertise: str | None = None
    local_folders: tuple[Path, ...] = ()
    """Set by LocalFederation: for each config, where relative paths start. It also gives `admin` full access."""
    local_sandbox: bool = False
    """For LocalFederation, this decides whether there is a sandbox, and the configs only what kind."""

    def ports(self, identity: Identity) -> list[str]:
        """The addresses to listen on. Unasked, only an envoy on the director's machine has one, on loopback."""
        if self.listen:
            return [] if self.listen == "none" else [self.listen]
        return ["127.0.0.1:0"] if identity.director is None or is_loopback(identity.director) else []


async def run_envoy(home: Home, options: EnvoyOptions) -> None:
    name, folder = options.name, home.site(options.name)
    configs = load_configs(options.configs)
    for address in (options.director, options.listen, options.advertise):
        if address and address != "none":
            split_address(address)
    in_use = f'An envoy named "{name}" is already running in {home.path}. Stop it, or choose another name.'
    with exclusive(folder, in_use):
        Approvals(folder).check()
        # A throwaway home has no lasting key, yet saved stream states and random draws should outlive it.
        key = b"" if options.local_folders else site_key(folder)
        collections = _collections(options, configs, key, Ledger(folder))
        own_paths = [home.path, *options.configs, *filter(None, [options.invitation])]
        sandboxes = {collection.name: collection.sandbox for collection in collections.all}
        confinement = Confinement(folder, sandboxes, own_paths)
        keys = Keys(folder)
        _mention_unpinned(keys, collections)
        resources = SiteResources(folder, key, keys, collections, confinement, Deliveries(folder), Notices(name))
        await first_of(collections.serve(), keep_status(resources), _go_online(home, options, resources))


def _collections(options: EnvoyOptions, configs: dict[Path, ShardConfig], key: bytes, ledger: Ledger) -> Collections:
    is_local = bool(options.local_folders)
    served = []
    for at, (path, config) in enumerate(configs.items()):
        folder, settings = path.parent, config.sandbox
        if is_local:
            folder = options.local_folders[at]
            settings = (settings or SandboxSettings()) if options.local_sandbox else None
        sandbox = Sandbox(settings, folder, with_gpu=bool(config.cuda_devices)) if settings else None
        access = AccessPolicy(options.name, path, config, owned=is_local)
        served.append(Collection(path, config, Recipe.of(config, folder, key), access, sandbox))
    return Collections(options.name, served, ledger, all_or_none=is_local)


def _mention_unpinned(keys: Keys, collections: Collections) -> None:
    named = {user for collection in collections.all for user in collection.access.named_users()}
    if unpinned := sorted(named.difference(keys.known().pins)):
        log.warning(
            "The first key that comes as %s will be pinned. To settle that now: legation envoy trust NAME KEY",
            " or ".join(unpinned),
        )


async def _go_online(home: Home, options: EnvoyOptions, resources: SiteResources) -> None:
    collections, keys = resources.collections, resources.keys
    admission = Admission(options.name, keys, resources.notices)
    await resources.confinement.start()
    await collections.until_loaded()
    for sandbox in filter(None, (collection.sandbox for collection in collections.all)):
        for remark in sandbox.remarks(resources.hidden()):
            log.warning("%s", remark)
    identity = await site_identity(home, options.name, options.invitation, options.director)
    credentials = Credentials(home, identity)
    async with AsyncExitStack() as stack:
        resources = replace(resources, identity_key=credentials.identity.key)
        dispatcher, consultations = Dispatcher(resources), Consultations(resources)
        stack.push_async_callback(dispatcher.stop)
        stack.push_async_callback(consultations.stop)

        sockets = stack.enter_context(closing(Scratch(for_sockets=True))).path
        services = {DATA_SERVICE: DataService(collections, admission, Audit(resources.folder))}
        listen = [f"unix:{sockets}/data", *options.ports(credentials.identity)]
        _, *ports = await stack.enter_async_context(
            serving(lambda: credentials.identity, listen, services, admission.admit)
        )
        log.info("Streams go %s.", f"direct, to {ports[0]}" if ports else "through the director; no port is open")
        address = (options.advertise or dialable(ports[0], from_here=False)) if ports else ""

        def on_briefing(briefing: pb.Briefing, channel: Any) -> None:
            try:
                keys.remember(briefing.withdrawn_keys, dict(briefing.revocations))
            except OSError as error:
                log.error("Revocations hold, but could not be stored: %s", error)
            admission.found_director()
            dispatcher.follow(briefing, channel)
            consultations.follow(briefing.questions, channel)
            tunnels.follow(briefing.tunnels)

        def on_loss() -> None:
            admission.lost_director()
            tunnels.drop_all()

        link = DirectorLink(credentials, collections, address, on_briefing, on_loss)
        tunnels = Tunnels(f"{sockets}/data", link.dial)
        await first_of(link.keep_attached(), resources.confinement.watch())
