"""Which keys a site accepts."""

import math
import time

from legation_shared.errors import AccessDenied, Unavailable
from legation_shared.identity.certificates import Caller


class Keys:
    def __init__(self, site: str) -> None:
        self._site = site
        self._withdrawn_keys: frozenset[str] = frozenset()
        self._lost_at = -math.inf

    def briefed(self, withdrawn_keys: frozenset[str]) -> None:
        self._withdrawn_keys, self._lost_at = withdrawn_keys, math.inf

    def lost_director(self) -> None:
        """From here on, a revocation would go unnoticed."""
        self._lost_at = min(self._lost_at, time.monotonic())

    def admit(self, caller: Caller) -> None:
        if caller.key_id in self._withdrawn_keys:
            raise AccessDenied(f"This certificate of {caller.who} has been withdrawn. Ask for a new invitation.")

    def require_director(self, grace_seconds: float) -> None:
        if time.monotonic() > self._lost_at + grace_seconds:
            raise Unavailable(f'Site "{self._site}" is out of touch with the director, so it serves nobody.')
