"""Who may do what with one collection."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from legation_envoy.config import EVERYONE, Access, ShardConfig, load_config
from legation_shared.errors import AccessDenied, ConfigError
from legation_shared.identity.principal import ADMIN

log = logging.getLogger("legation")

_POLL_SECONDS = 0.5


def is_listed(user: str, names: list[str]) -> bool:
    return user in names or EVERYONE in names


class AccessPolicy:
    def __init__(self, site: str, config_path: Path, config: ShardConfig, owned: bool) -> None:
        """`owned` gives `admin` full access, whatever the config says."""
        self._owners = {ADMIN.name} if owned else set()
        self._site, self._config_path, self._access = site, config_path, config.access
        self.privacy = config.privacy
        self.is_owned = owned
        self.problem = ""
        """Why the config cannot be read just now, if it cannot."""

    def _is_granted(self, user: str, names: list[str]) -> bool:
        return is_listed(user, names) or user in self._owners

    def may_stream(self, user: str) -> bool:
        return self._is_granted(user, self._access.stream)

    def may_run(self, user: str) -> bool:
        return self._is_granted(user, self._access.run)

    def may_analyse(self, user: str) -> bool:
        return self._is_granted(user, self._access.analyse)

    def may_train_privately(self, user: str) -> bool:
        return self._is_granted(user, self._access.private)

    def may_read_errors(self, user: str) -> bool:
        """Tasks' messages and output hold no more than the data, which some may stream anyway."""
        return self._is_granted(user, self._access.errors) or self.may_stream(user)

    def grants(self) -> dict[str, list[str]]:
        """The users that have each grant just now."""
        return {grant: list(dict.fromkeys([*users, *self._owners])) for grant, users in self._access}

    def named_users(self) -> set[str]:
        return {user for _, users in self._access for user in users} - {EVERYONE}

    def require_stream(self, user: str) -> None:
        if not self.may_stream(user):
            raise AccessDenied(
                f'Site "{self._site}" does not let user "{user}" stream its samples. To allow that, its operator '
                f"would add the name to access.stream in {self._config_path.name}, as in this line:\n"
                f"access: {{stream: [{user}]}}"
            )

    async def follow_config(self, on_change: Callable[[], None]) -> None:
        """Applies a changed `access` or `privacy` once the file has held still, and so is not being saved."""
        applied = seen = b""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            before = seen
            try:
                seen = self._config_path.read_bytes() + b"\n"  # so that an empty file differs from none applied
            except OSError:
                seen = b"unreadable"
            if seen == before and seen != applied:
                applied = seen
                self._reload()
                on_change()

    def _reload(self) -> None:
        try:
            config = load_config(self._config_path, quiet=True)
            access, self.privacy = config.access, config.privacy
            self.problem = ""
        except ConfigError as error:  # the edit may have been meant to shut someone out
            self.problem = f"{error} Until that is fixed, nobody may stream or run unreviewed code."
            log.error("%s", self.problem)
            access = Access()
        if access != self._access:
            log.info("Access is now: %s.", ", ".join(f"{grant} {users}" for grant, users in access))
        self._access = access
