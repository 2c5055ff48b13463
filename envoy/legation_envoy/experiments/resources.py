"""What all assignments at a site share."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from legation_envoy.experiments.deliveries import Deliveries
from legation_envoy.policy.keys import Keys
from legation_envoy.serving.collection import Collections


@dataclass(frozen=True)
class SiteResources:
    folder: Path
    key: bytes
    keys: Keys
    collections: Collections
    deliveries: Deliveries
    devices: Counter[str] = field(default_factory=Counter)
    """How many workers use each."""
