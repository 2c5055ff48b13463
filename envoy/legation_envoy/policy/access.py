"""Who may do what at this site."""

import asyncio
import logging
import math
import time
from pathlib import Path

from legation_envoy.config import Access, ShardConfig, load_config
from legation_shared.errors import AccessDenied, ConfigError, Unavailable
from legation_shared.identity.certificates import Caller
from legation_shared.identity.principal import ADMIN

log = logging.getLogger("legation")


class AccessPolicy:
    def __init__(self, site: str, config_path: Path, config: ShardConfig, owned: bool) -> None:
        """`owned` gives `admin` full access, whatever the config says."""
        self._owners = {ADMIN.name} if owned else set()
        self._site, self._config_path, self._access = site, config_path, config.access
        self._grace = config.director_grace_seconds
        self._withdrawn_keys: frozenset[str] = frozenset()
        self._trusted_until = -math.inf

    def briefed(self, withdrawn_keys: frozenset[str]) -> None:
        self._withdrawn_keys, self._trusted_until = withdrawn_keys, math.inf

    def lost_director(self) -> None:
        """From here on, a revocation would go unnoticed."""
        self._trusted_until = min(self._trusted_until, time.monotonic() + self._grace)

    def admit(self, caller: Caller) -> None:
        if caller.key_id in self._withdrawn_keys:
            raise AccessDenied(f"This certificate of {caller.who} has been withdrawn. Ask for a new invitation.")
        if time.monotonic() > self._trusted_until:
            raise Unavailable(f'Site "{self._site}" is out of touch with the director, so it serves nobody.')

    def may_stream(self, user: str) -> bool:
        return bool({user, "*"} & {*self._access.stream, *self._owners})

    def may_run(self, user: str) -> bool:
        return bool({user, "*"} & {*self._access.run, *self._owners})

    def require_stream(self, user: str) -> None:
        if not self.may_stream(user):
            raise AccessDenied(
                f'Site "{self._site}" does not let user "{user}" stream its samples. To allow that, its operator '
                f"would add the name to access.stream in {self._config_path.name}, as in this line:\n"
                f"access: {{stream: [{user}]}}"
            )

    async def follow_config(self) -> None:
        """Applies a changed `access` once the file has held still, so that a save in progress is not read."""
        applied = seen = b""
        while True:
            await asyncio.sleep(0.5)
            try:
                before, seen = seen, self._config_path.read_bytes() + b"\n"
            except OSError:
                before, seen = seen, b"unreadable"
            if seen == before != applied:
                applied = seen
                self._reload()

    def _reload(self) -> None:
        try:
            access = load_config(self._config_path, quiet=True).access
        except ConfigError as error:  # the edit may have been meant to shut someone out
            log.error("%s Until that is fixed, nobody may stream or run unreviewed code.", error)
            access = Access()
        if access != self._access:
            log.info("Access is now: stream %s, run %s.", access.stream, access.run)
        self._access = access
