"""What all assignments at a site share."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from legation_envoy.experiments.deliveries import Deliveries
from legation_envoy.loading.catalogue import Catalogue
from legation_envoy.policy.access import AccessPolicy
from legation_envoy.serving.gathering import Gatherer


@dataclass(frozen=True)
class SiteResources:
    folder: Path
    key: bytes
    policy: AccessPolicy
    catalogue: Catalogue
    gatherer: Gatherer
    account: dict[str, Any]
    devices: Counter[str]
    """How many workers use each."""
    deliveries: Deliveries
