"""What a running envoy records about itself, so that its console needs no other link to it."""

import asyncio
import math
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from legation_envoy.experiments.resources import SiteResources
from legation_envoy.policy.access import is_listed
from legation_envoy.serving.collection import Collection
from legation_envoy.setup.description import collection_facts, dataset_line
from legation_shared.errors import ConfigError
from legation_shared.files import read_record, revision, write_record
from legation_shared.monitoring import meters

_POLL_SECONDS = 0.5
_CHARGES_KEPT = 200


@dataclass(frozen=True)
class Status:
    """Its fields are a stored format."""

    is_attached: bool = False
    """Whether it has a link to the director."""
    is_known: bool = True
    """False in place of a record that is missing or damaged."""
    collections: list[dict[str, Any]] = field(default_factory=list)
    at_work: list[dict[str, Any]] = field(default_factory=list)
    refused_keys: list[list[str]] = field(default_factory=list)
    """The names that have lately come with a key that is not pinned for them, each with that key."""

    def grants_of(self, user: str, collection: str) -> set[str]:
        served = (own["access"] for own in self.collections if own["name"] == collection)
        return {grant for access in served for grant, users in access.items() if is_listed(user, users)}


def last_status(folder: Path) -> Status:
    with suppress(ConfigError):  # a running envoy writes it again
        return Status(**read_record(folder / "status.json"))
    return Status(is_known=False)


def is_running(folder: Path) -> bool:
    """Whether an envoy holds the folder's lock. The envoy must not call it, as closing the file would free that."""
    try:
        with open(folder / "lock", "rb") as file:
            os.lockf(file.fileno(), os.F_TEST, 0)
    except (BlockingIOError, PermissionError):
        return True
    except FileNotFoundError:
        pass
    return False


async def keep_status(resources: SiteResources) -> None:
    """Writes the status whenever it, or its file, has changed."""
    summaries: dict[str, asyncio.Task[list[str]]] = {}
    path = resources.folder / "status.json"
    written = None
    try:
        while True:
            described = []
            for collection in resources.collections.all:
                if collection.is_loaded and collection.name not in summaries:
                    summaries[collection.name] = asyncio.create_task(_summary(collection))
                summary = summaries.get(collection.name)
                lines = summary.result() if summary and summary.done() else []
                described.append(_describe(collection, resources) | {"summary": lines})
            status = Status(
                is_attached=bool(meters["director_connected"]),
                collections=described,
                at_work=[about() for about in resources.at_work.values()],
                refused_keys=list(map(list, resources.notices.refused_keys)),
            )
            if (status, revision(path)) != written:
                with suppress(OSError):  # a full disk must not stop the envoy
                    await asyncio.to_thread(write_record, path, asdict(status))
                    written = status, revision(path)
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        for task in summaries.values():
            task.cancel()


async def _summary(collection: Collection) -> list[str]:
    try:
        return (await collection.catalogue.summary())[0]
    except Exception as error:  # only the console needs it, so it must not stop the envoy
        return [f"Its contents could not be summed up: {error}"]


def _describe(collection: Collection, resources: SiteResources) -> dict[str, Any]:
    access, ledger = collection.access, resources.collections.ledger
    described: dict[str, Any] = {
        "name": collection.name,
        "config": str(collection.path),
        "access": access.grants(),
        "problem": access.problem,
        "privacy": access.privacy.model_dump(),
        "facts": [],
        "datasets": [],
        "left": None,
        "charges": [],
    }
    if not collection.is_loaded:
        return described | {"trouble": f"It has failed to load: {collection.failure}" if collection.failure else ""}
    catalogue, fingerprints = collection.catalogue, collection.fingerprints()
    left = ledger.left(access.privacy, collection.name, fingerprints)
    charges = ledger.against(collection.name, fingerprints)
    report = catalogue.report()
    return described | {
        "trouble": report.trouble,
        "facts": list(collection_facts(report, access.grants(), access.privacy, collection.sandbox)),
        "datasets": [dataset_line(name, survey) for name, survey in catalogue.surveys.items()],
        "left": list(map(float, left)) if left else None,
        "spent": [math.fsum(charge.epsilon for charge in charges), math.fsum(charge.delta for charge in charges)],
        "charges": [[charge.experiment, charge.epsilon, charge.delta] for charge in charges[-_CHARGES_KEPT:]],
    }
