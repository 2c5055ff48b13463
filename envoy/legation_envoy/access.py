"""Who may do what at this site."""

from pathlib import Path

from legation_envoy.config import Access
from legation_shared.errors import AccessDenied, Unavailable
from legation_shared.identity.certificates import Caller
from legation_shared.identity.principal import ADMIN


class AccessPolicy:
    def __init__(self, site: str, config_path: Path, access: Access, owned: bool) -> None:
        """`owned` gives `admin` full access, whatever the config says."""
        self._owners = {ADMIN.name} if owned else set()
        self._site, self._config_path, self._access = site, config_path, access
        self.withdrawn_keys: frozenset[str] | None = None
        """None until the director has said."""

    def admit(self, caller: Caller) -> None:
        if self.withdrawn_keys is None:
            raise Unavailable(f'Site "{self._site}" has not reached the director yet.')
        if caller.key_id in self.withdrawn_keys:
            raise AccessDenied(f"This certificate of {caller.who} has been withdrawn. Ask for a new invitation.")

    def may_stream(self, user: str) -> bool:
        return bool({user, "*"} & {*self._access.stream, *self._owners})

    def may_run(self, user: str) -> bool:
        return bool({user, "*"} & {*self._access.run, *self._owners})

    def require_stream(self, user: str) -> None:
        if not self.may_stream(user):
            raise AccessDenied(
                f'Site "{self._site}" does not let user "{user}" stream its samples. To allow that, its operator '
                f"would add this line to {self._config_path.name} (see access.stream):\n"
                f"access: {{stream: [{user}]}}"
            )
