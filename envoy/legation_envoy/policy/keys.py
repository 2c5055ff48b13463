"""Which keys a site accepts. The director's word is not enough, since it can issue any name."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from legation_envoy.policy.requests import Requests
from legation_shared.audit import Audit
from legation_shared.errors import AccessDenied, Damaged, InvalidArgument, NotFound
from legation_shared.experiments.proposals import Proposal
from legation_shared.files import read_record, revision, taking_turns, write_record
from legation_shared.identity.principal import check_name

_BEGUN = "keys begun"


@dataclass
class Known:
    """Its fields are a stored format."""

    pins: dict[str, list[str]] = field(default_factory=dict)
    """For each name that has been settled, the keys that may use it. That may be none."""
    revoked: list[str] = field(default_factory=list)
    revocations: dict[str, int] | None = None
    """For each user, how many keys the director last said were revoked."""
    users: list[str] = field(default_factory=list)
    """The names that have been served or approved as users."""
    unsigned: list[list[str]] = field(default_factory=list)
    """The user, name and digest of each experiment that was here under 0.1.0, which signed nothing."""


class Keys:
    """They are in a file, so the commands and a running envoy need no other link."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._path, self._audit = folder, folder / "keys.json", Audit(folder)
        self._known = Known()
        self._revision: object = None
        self._heard: frozenset[str] = frozenset()  # revoked keys, which hold even if the disk is full

    def known(self) -> Known:
        if (now := revision(self._path)) is None:
            with self._changing() as known:
                return known
        if now != self._revision:
            self._known, self._revision = Known(**read_record(self._path)), now
        return self._known

    def is_revoked(self, key: str) -> bool:
        return key in self._heard or key in self.known().revoked

    def is_pinned(self, name: str, key: str) -> bool:
        return key in self.known().pins.get(name, ())

    def awaits_trust(self, name: str, key: str) -> bool:
        return name in self.known().pins and not self.is_pinned(name, key) and not self.is_revoked(key)

    def check(self, name: str, key: str) -> None:
        """Refuses a key that has been revoked, or that is not among those pinned for its name."""
        self._check(self.known(), name, key)

    def _check(self, known: Known, name: str, key: str) -> None:
        site = self._folder.name
        if key in self._heard or key in known.revoked:
            raise AccessDenied(
                f'Site "{site}" refuses the key {key} of "{name}": it has been revoked. What was signed with it must '
                "be submitted again, with the key from a new invitation."
            )
        if key not in known.pins.get(name, [key]):
            raise AccessDenied(
                f'Site "{site}" does not trust this key for "{name}": it has known that name under another. Tell its '
                "operator in person what `legation whoami` prints. If that is the same key, they can run:\n"
                f"  legation envoy trust -n {site} {name} {key}"
            )

    def pin(self, name: str, key: str, is_user: bool = True) -> None:
        """Checks a key, and pins it if it is the first under its name."""
        if not self.is_pinned(name, key) or (is_user and name not in self.known().users):
            self.check(name, key)
            with self._changing() as known:
                self._check(known, name, key)
                if name not in known.pins:
                    self._audit.record("pinned", name=name, key=key)
                    known.pins[name] = [key]
                if is_user and name not in known.users:
                    known.users.append(name)
        self.check(name, key)

    def trust(self, name: str, key: str, by: str) -> list[str]:
        """Adds a key to those of a name, and returns the others."""
        name, key = check_name("user or site", name), _plain(key)
        with self._changing() as known:
            if key in known.revoked:
                raise InvalidArgument(f'That key has been revoked. "{name}" needs a new invitation, and so a new key.')
            others = [other for other in known.pins.get(name, []) if other != key]
            self._audit.record("trusted", name=name, key=key, by=by)
            known.pins[name] = [*others, key]
            return others

    def distrust(self, name: str, key: str, by: str) -> None:
        """The name stays settled, so no other key can take it unasked."""
        with self._changing() as known:
            if (key := _plain(key)) not in known.pins.get(name, ()):
                raise NotFound(f'That key is not pinned for "{name}". `legation envoy trust` lists those that are.')
            self._audit.record("distrusted", name=name, key=key, by=by)
            known.pins[name].remove(key)

    def remember(self, revoked: Iterable[str], revocations: Mapping[str, int]) -> None:
        """Takes what the director says. A key stays revoked even if a later word leaves it out."""
        self._heard |= frozenset(revoked)
        if self._heard.issubset(self.known().revoked) and self.known().revocations == revocations:
            return
        with self._changing() as known:
            if new := self._heard.difference(known.revoked):
                self._audit.record("heard of revocations", keys=sorted(new))
                known.revoked += sorted(new)
            for user, count in revocations.items():
                if known.revocations is not None and count > known.revocations.get(user, 0):
                    known.pins.setdefault(user, [])
                    known.users = sorted({*known.users, user})
                    known.unsigned = [entry for entry in known.unsigned if entry[0] != user]
            known.pins = {name: [key for key in keys if key not in new] for name, keys in known.pins.items()}
            known.revocations = dict(revocations)

    def is_unrecorded(self) -> bool:
        """Whether the audit log has lost the entry that came with this file, as when it is deleted whole."""
        return self._path.exists() and all(entry["event"] != _BEGUN for entry in self._audit.entries())

    def was_here_unsigned(self, proposal: Proposal) -> bool:
        job = proposal.job
        return [job.user, job.name, proposal.whole_digest] in self.known().unsigned

    @contextmanager
    def _changing(self) -> Iterator[Known]:
        with taking_turns(self._folder / "keys.lock"):
            if not self._path.exists():
                write_record(self._path, asdict(self._first()))
                self._audit.record(_BEGUN)
            known = Known(**read_record(self._path))
            yield known
            write_record(self._path, asdict(known))
            self._revision = None

    def _first(self) -> Known:
        """For a site that is new, or has only run 0.1.0."""
        unsigned = set()
        for entry in self._audit.entries():
            if entry["event"] == _BEGUN:
                raise Damaged(
                    f"{self._path} is missing. Restore it from a backup. To forget all pinned keys and revocations "
                    f"instead, move {self._audit.path.name} and its witness elsewhere."
                )
            if entry["event"] == "started":
                unsigned.add((entry["user"], entry["experiment"], entry["digest"]))
        for request in Requests(self._folder).read():
            if isinstance(request, Proposal):
                unsigned.add((request.job.user, request.job.name, request.whole_digest))
        return Known(unsigned=[list(entry) for entry in sorted(unsigned)])


def _plain(key: str) -> str:
    """As it may have been read out or pasted: in any case, and in groups."""
    plain = re.sub(r"[\s:-]", "", key).lower()
    if not re.fullmatch(r"[0-9a-f]{64}", plain):
        raise InvalidArgument(f"{key!r:.100} is not a key. Expected the 64 hex digits that `legation whoami` prints.")
    return plain
