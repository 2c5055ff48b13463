"""What all assignments at a site share."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from legation_envoy.experiments.deliveries import Deliveries
from legation_envoy.experiments.held import HeldModel
from legation_envoy.policy.keys import Keys
from legation_envoy.policy.notices import Notices
from legation_envoy.sandbox.bubblewrap import Confined, Sandbox
from legation_envoy.sandbox.confinement import Confinement
from legation_envoy.serving.collection import Collections
from legation_shared.identity import certificates


@dataclass(frozen=True)
class SiteResources:
    folder: Path
    key: bytes
    keys: Keys
    collections: Collections
    confinement: Confinement
    deliveries: Deliveries
    notices: Notices
    identity_key: str = field(default="", repr=False)
    """Known once the site has enrolled."""
    devices: Counter[str] = field(default_factory=Counter)
    """How many workers use each."""
    models: dict[str, HeldModel] = field(default_factory=dict)
    """By experiment, until it ends."""
    at_work: dict[object, Callable[[], dict[str, Any]]] = field(default_factory=dict)
    """The experiments that have a place. Each gives what the operator is shown of it."""

    @property
    def own_key_id(self) -> str:
        return certificates.key_id(certificates.public_half(self.identity_key))

    def hidden(self) -> set[Path]:
        """What no task may see. That includes the data of every collection."""
        return self.confinement.hidden | self.collections.data_paths()

    async def confined(self, sandbox: Sandbox) -> Confined:
        return Confined(sandbox, await asyncio.to_thread(sandbox.view, self.hidden()))

    @contextmanager
    def working(self, about: Callable[[], dict[str, Any]]) -> Iterator[None]:
        token = object()
        self.at_work[token] = about
        try:
            yield
        finally:
            del self.at_work[token]

    @contextmanager
    def device_among(self, cuda_devices: list[int]) -> Iterator[str]:
        """Holds the least used one, or "cpu" if there is none."""
        device = min([f"cuda:{number}" for number in cuda_devices] or ["cpu"], key=self.devices.__getitem__)
        self.devices[device] += 1
        try:
            yield device
        finally:
            self.devices[device] -= 1
