"""The collections that one envoy serves, each from a config of its own."""

import asyncio
import logging
from contextlib import closing, suppress
from pathlib import Path

from legation_envoy.config import ShardConfig
from legation_envoy.loading.catalogue import Catalogue
from legation_envoy.loading.descriptor import Recipe
from legation_envoy.loading.loaders import LoaderPool
from legation_envoy.policy.access import AccessPolicy
from legation_envoy.policy.ledger import Charge, Ledger
from legation_envoy.sandbox.bubblewrap import Sandbox
from legation_envoy.serving.gathering import Gatherer
from legation_protos.v1.director_pb2 import Budget, CollectionReport
from legation_shared.errors import NotFound, Unavailable, choices
from legation_shared.experiments.job import Job
from legation_shared.experiments.private import parse_private
from legation_shared.identity.principal import DEFAULT_COLLECTION
from legation_shared.waiting import Changes, first_of

log = logging.getLogger("legation")

_CHARGES_REPORTED = 1000
_STRAGGLER_SECONDS = 5  # that the others get once one collection has loaded, before the site goes online without them


class Collection:
    catalogue: Catalogue
    gatherer: Gatherer
    """Both are there once it `is_loaded`."""

    def __init__(
        self, path: Path, config: ShardConfig, recipe: Recipe, access: AccessPolicy, sandbox: Sandbox | None
    ) -> None:
        self.sandbox = sandbox
        self.name, self.path, self.config, self.recipe, self.access = config.collection, path, config, recipe, access
        self.places = asyncio.Semaphore(config.max_experiments)
        """The director keeps the queue, since only it sees all sites. This holds it to the site's number."""
        self.is_loaded = False
        self.data_paths: set[Path] = set()
        self.failure: Exception | None = None

    async def serve(self, site: str, changes: Changes) -> None:
        """Loads it, and keeps its loaders until it is cancelled. If it cannot be loaded, sets `failure`."""
        try:
            with closing(await asyncio.to_thread(LoaderPool, self.recipe, self.config)) as loaders:
                self.catalogue = Catalogue(site, loaders, changes)
                self.data_paths = self.catalogue.data_paths
                await self.catalogue.load()
                if self.sandbox:
                    await asyncio.to_thread(self.sandbox.check)
                self.gatherer, self.is_loaded = Gatherer(self.catalogue, loaders), True
                changes.announce()
                await first_of(self.access.follow_config(changes.announce), self.catalogue.watch_reads())
        except Exception as error:
            self.is_loaded, self.failure = False, error
            changes.announce()

    def trouble(self) -> str:
        """Why it is not served, in words that hold no site data."""
        state = "has failed to load" if self.failure else "is still loading"
        return f'its collection "{self.name}" {state}'

    def charge_for(self, experiment: str, job: Job) -> Charge:
        private = parse_private(job.private)
        return Charge(experiment, job.digest(), self.name, self.fingerprints(), private.epsilon, private.delta)

    def fingerprints(self) -> list[str]:
        return sorted(survey.fingerprint for survey in self.catalogue.surveys.values() if survey.length)

    def report(self, ledger: Ledger) -> CollectionReport:
        if not self.is_loaded:
            return CollectionReport(name=self.name, down=True, trouble=self.trouble())
        report = self.catalogue.report()
        report.name, report.max_experiments = self.name, self.config.max_experiments
        if left := ledger.left(self.access.privacy, self.name, self.fingerprints()):
            report.budget.CopyFrom(Budget(epsilon=float(left.epsilon), delta=float(left.delta)))
        charged = [charge.experiment for charge in ledger.charges.values() if charge.collection == self.name]
        report.charged.extend(charged[-_CHARGES_REPORTED:])
        return report


class Collections:
    """All that an envoy serves. One that hangs or fails leaves the others up."""

    def __init__(self, site: str, collections: list[Collection], ledger: Ledger, all_or_none: bool) -> None:
        """`all_or_none` makes any failure fatal, for a LocalFederation, whose logs nobody reads."""
        self.site, self.all, self._all_or_none = site, collections, all_or_none
        self.ledger, self.changes = ledger, Changes()

    async def serve(self) -> None:
        """Serves them all, and raises once none is left."""
        await asyncio.gather(*map(self._serve, self.all))

    async def _serve(self, collection: Collection) -> None:
        await collection.serve(self.site, self.changes)
        if collection.failure and (self._all_or_none or all(other.failure for other in self.all)):
            raise collection.failure
        log.error(
            'The collection "%s" is not served: %s Once that is fixed, restart the envoy.',
            collection.name,
            collection.failure,
        )

    async def until_loaded(self) -> None:
        """Waits for one, and a little for the others."""
        while not any(collection.is_loaded for collection in self.all):
            await self.changes.next()
        with suppress(TimeoutError):
            async with asyncio.timeout(_STRAGGLER_SECONDS):
                while not all(collection.is_loaded or collection.failure for collection in self.all):
                    await self.changes.next()

    def reports(self) -> list[CollectionReport]:
        return [collection.report(self.ledger) for collection in self.all]

    def data_paths(self) -> set[Path]:
        return {path for collection in self.all for path in collection.data_paths}

    def named(self, name: str) -> Collection:
        known = {collection.name: collection for collection in self.all}
        name = name or DEFAULT_COLLECTION
        if name not in known:
            raise NotFound(f'Site "{self.site}" has no collection "{name:.100}". {choices(name[:100], known)}')
        return known[name]

    def loaded(self, name: str) -> Collection:
        if not (collection := self.named(name)).is_loaded:
            raise Unavailable(f'Site "{self.site}" is online, but {collection.trouble()}.')
        return collection
