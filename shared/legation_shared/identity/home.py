"""Where a party keeps its identity and state."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from legation_shared.errors import ConfigError, Unavailable
from legation_shared.files import read_record, write_record
from legation_shared.identity.principal import Principal, check_name

DEFAULT_HOME = "~/.legation"


@dataclass(frozen=True)
class Identity:
    """A key, its certificate and the federation that issued it. An invitation is one too."""

    role: str
    name: str
    key: str = field(repr=False)
    certificate: str = field(repr=False)
    ca: str = field(repr=False)
    director: str | None
    """The director's address, or None where the director shares this home."""
    invitation: str | None = None
    """The id of the invitation that this is, or came from."""

    @property
    def who(self) -> Principal:
        return Principal(self.role, self.name)

    def save(self, path: Path) -> None:
        write_record(path, asdict(self))

    @staticmethod
    def load(path: Path) -> "Identity":
        try:
            return Identity(**read_record(path))
        except TypeError:
            raise ConfigError(f"{path} is not a Legation invitation or identity. Check the path.") from None


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get("LEGATION_HOME") or DEFAULT_HOME).expanduser().absolute()
        self.user_file = self.path / "user.json"
        self.director = self.path / "director"
        self.address_file = self.director / "address.json"
        self.home_invitation = self.director / "home-invitation.json"

    def site(self, name: str) -> Path:
        return self.path / "sites" / check_name("site", name)

    def identity_file(self, who: Principal) -> Path:
        return self.site(who.name) / "identity.json" if who.role == "site" else self.user_file

    def director_address(self, identity: Identity) -> str:
        """Read anew for every connection, since a director may come back on another port."""
        if identity.director:
            return identity.director
        if not self.address_file.exists():
            raise Unavailable(f"No director has started in {self.path}.")
        return str(read_record(self.address_file)["address"])
