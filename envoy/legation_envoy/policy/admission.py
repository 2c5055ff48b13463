"""Whether a caller of the data service is still a member, and is who the site takes them for."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from legation_envoy.policy.keys import Keys
from legation_envoy.policy.notices import Notices
from legation_shared.errors import AccessDenied, ConfigError, LegationError, Unavailable
from legation_shared.identity.certificates import Caller

log = logging.getLogger("legation")


class Admission:
    def __init__(self, site: str, keys: Keys, notices: Notices) -> None:
        self._site, self._keys, self._notices = site, keys, notices
        self._lost_at = -math.inf

    def found_director(self) -> None:
        self._lost_at = math.inf

    def lost_director(self) -> None:
        """From here on, a revocation would go unnoticed."""
        self._lost_at = min(self._lost_at, time.monotonic())

    def require_director(self, grace_seconds: float) -> None:
        if time.monotonic() > self._lost_at + grace_seconds:
            raise Unavailable(f'Site "{self._site}" is out of touch with the director, so it serves nobody.')

    def admit(self, caller: Caller) -> None:
        with self._reading_keys():
            if self._keys.is_revoked(caller.key_id):
                raise AccessDenied(f"This certificate of {caller.who} has been withdrawn. Ask for a new invitation.")

    def pin(self, caller: Caller, webhook: str | None) -> None:
        """Checks the key of a caller who is about to be served, and pins it if it is their first."""
        try:
            with self._reading_keys():
                self._keys.pin(caller.who.name, caller.key_id)
        except AccessDenied as refusal:
            log.warning("%s", refusal)
            self._notices.has_new_key(webhook, caller.who.name, caller.key_id)
            raise

    @contextmanager
    def _reading_keys(self) -> Iterator[None]:
        """Keeps the paths of the site's home from the caller."""
        try:
            yield
        except ConfigError as error:
            log.error("%s", error)
            raise LegationError(f'Site "{self._site}" serves nobody, as a file in its home is damaged.') from None
