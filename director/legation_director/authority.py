"""The federation's certificate authority, and its record of who holds which key."""

import logging
import sqlite3
import time
from datetime import timedelta
from pathlib import Path

from legation_shared.audit import Audit
from legation_shared.errors import AccessDenied, ConfigError, Conflict, InvalidArgument, NotFound, choices
from legation_shared.files import read_record, write_record
from legation_shared.identity import certificates
from legation_shared.identity.certificates import Caller
from legation_shared.identity.home import Home, Identity
from legation_shared.identity.principal import ADMIN, DIRECTOR, Principal, check_name

log = logging.getLogger("legation")

MAX_INVITATION = timedelta(days=90)
_NEWCOMER_INVITATION = timedelta(days=3)


def revocations(database: sqlite3.Connection) -> dict[str, int]:
    """For each user name that has ever been revoked, how many keys were. Every revocation of a member adds to it."""
    return dict(database.execute("SELECT name, count(*) FROM keys WHERE role = 'user' AND withdrawn GROUP BY name"))


def withdraw(database: sqlite3.Connection, who: Principal) -> None:
    """Ends a member's keys and open invitations, within the caller's transaction."""
    database.execute("UPDATE invitations SET expires = 0 WHERE role = ? AND name = ?", who)
    database.execute("UPDATE keys SET withdrawn = 1 WHERE role = ? AND name = ?", who)


class Authority:
    def __init__(self, home: Home, database: sqlite3.Connection, audit: Audit, days: float) -> None:
        self._home, self._database, self._audit = home, database, audit
        self.lifetime = timedelta(days)
        path = home.director / "ca.json"
        if not path.exists():
            if home.user_file.exists():
                raise ConfigError(
                    f"{home.path} belongs to a user of a federation, but holds no {path.relative_to(home.path)}. If "
                    "the director has run here, restore that file. Otherwise set LEGATION_HOME to another folder."
                )
            key = certificates.new_key()
            write_record(path, {"key": key, "certificate": certificates.new_authority(key)})
        record = read_record(path)
        self._key, self._ca = record["key"], record["certificate"]
        self._read_withdrawn()

    def _read_withdrawn(self) -> None:
        self.withdrawn = {row[0] for row in self._database.execute("SELECT id FROM keys WHERE withdrawn")}
        self.revocations = revocations(self._database)

    def users(self) -> set[str]:
        """Those who have joined or been invited, and are not revoked."""
        query = "SELECT name FROM keys WHERE role = 'user' AND NOT withdrawn"
        return {ADMIN.name, *(name for (name,) in self._database.execute(query))}

    def site_keys(self) -> dict[str, str]:
        return dict(self._database.execute("SELECT name, id FROM keys WHERE role = 'site' AND NOT withdrawn"))

    def identity(self, who: Principal, key: str | None = None) -> Identity:
        """An identity for use in the director's own home."""
        key = key or certificates.new_key()
        return Identity(*who, key, self._issue(who, certificates.public_half(key), self.lifetime), self._ca, None)

    def furnish_home(self) -> None:
        """Lets notebooks and envoys that share the home in without an invitation. Also renews the director's own."""
        self.own = self.identity(DIRECTOR)
        held = Identity.load(self._home.user_file).key if self._home.user_file.exists() else None
        try:
            self.identity(ADMIN, held).save(self._home.user_file)
            self.identity(Principal("home", "home")).save(self._home.home_invitation)
        except OSError as error:
            if not held:
                raise
            log.error("The certificates in the director's home could not be renewed: %s", error)

    def admit(self, caller: Caller) -> None:
        if caller.key_id in self.withdrawn:
            raise AccessDenied(f"This certificate of {caller.who} has been withdrawn. Ask for a new invitation.")

    def invite(self, who: Principal, public_key: str, seconds: float) -> str:
        if who.role not in ("site", "user"):
            raise InvalidArgument(f'The role is {who.role!r}; expected "site" or "user".')
        if not 0 < seconds <= MAX_INVITATION.total_seconds():
            raise InvalidArgument(f"An invitation lasts up to {MAX_INVITATION.days} days, not {seconds:g} seconds.")
        self._check_name(who)
        self._audit.record("invited", role=who.role, name=who.name)
        with self._database:
            row = certificates.key_id(public_key), *who, time.time() + seconds
            self._database.execute("INSERT OR IGNORE INTO invitations VALUES (?, ?, ?, ?, NULL)", row)
        return self._issue(Principal("invitation", who.name), public_key, timedelta(seconds=seconds))

    def invite_newcomer(self, who: Principal, path: Path, address: str) -> None:
        """Writes an invitation, unless that name has ever enrolled: a revoked one must not come back by a restart."""
        if not self._database.execute("SELECT 1 FROM keys WHERE role = ? AND name = ?", who).fetchone():
            key = certificates.new_key()
            public_key = certificates.public_half(key)
            certificate = self.invite(who, public_key, _NEWCOMER_INVITATION.total_seconds())
            Identity(*who, key, certificate, self._ca, address, certificates.key_id(public_key)).save(path)

    def renew(self, caller: Caller, public_key: str) -> str:
        if certificates.key_id(public_key) != caller.key_id:
            raise InvalidArgument("A certificate is renewed only for the key that holds it.")
        self._audit.record("renewed", role=caller.who.role, name=caller.who.name)
        return self._issue(caller.who, public_key, self.lifetime)

    def revoke(self, role: str, name: str) -> Principal:
        """Withdraws all of a member's keys and open invitations. An empty `role` stands for either."""
        if name == ADMIN.name and role != "site":
            raise InvalidArgument("The admin cannot be revoked: its key lies in the director's home, beside the CA's.")
        rows = self._database.execute("SELECT role, name FROM keys UNION SELECT role, name FROM invitations")
        known = [who for who in map(Principal._make, rows) if role in ("", who.role)]
        found = [who for who in known if who.name == name]
        if not found:
            names = [who.name for who in known]
            raise NotFound(f'There is no {role or "user or site"} "{name:.100}". {choices(name, names)}')
        if len(found) > 1:
            raise InvalidArgument(f'"{name}" is both a user and a site. Say which with --role.')
        [who] = found
        with self._database:
            withdraw(self._database, who)
        self._read_withdrawn()
        self._audit.record("revoked", role=who.role, name=name)
        return who

    def on_offer(self, caller: Caller, site: str, public_key: str) -> Principal:
        """Who the caller may enrol as. Only the key that first used an invitation may use it again."""
        if caller.who.role == "home":
            who = Principal("site", site)
            self._check_name(who)
            query = "SELECT 1 FROM keys WHERE role = ? AND name = ? AND invited AND NOT withdrawn"
            if self._database.execute(query, who).fetchone():
                raise Conflict(f"The name of {who} belongs to an invited site. Choose another name.")
            return who
        query = "SELECT role, name, expires, used_by FROM invitations WHERE key_id = ?"
        row = self._database.execute(query, [caller.key_id]).fetchone()
        expired = AccessDenied("This invitation has expired. Ask the admin for a new one.")
        if not row:
            raise expired
        role, name, expires, used_by = row
        if used_by not in (None, certificates.key_id(public_key)):
            raise AccessDenied("This invitation has already been used. Ask the admin for a new one.")
        if expires < time.time():
            raise expired
        who = Principal(role, name)
        self._check_name(who)
        return who

    def enrol(self, caller: Caller, who: Principal, public_key: str) -> str:
        """Records a member's key, and returns its certificate.

        A user may hold several keys, one for each machine. A site's new key replaces its old one.
        """
        key_id = certificates.key_id(public_key)
        self.admit(Caller(who, key_id))
        holder = self._database.execute("SELECT role, name FROM keys WHERE id = ?", [key_id]).fetchone()
        if holder not in (None, who):
            raise Conflict("That key already belongs to someone else. Enrol with a new one.")
        with self._database as database:
            database.execute("UPDATE invitations SET used_by = ? WHERE key_id = ?", [key_id, caller.key_id])
            invited = caller.who.role == "invitation"
            database.execute("INSERT OR IGNORE INTO keys VALUES (?, ?, ?, ?, 0)", [key_id, *who, invited])
            if who.role == "site":
                query = "UPDATE keys SET withdrawn = 1 WHERE role = ? AND name = ? AND id != ?"
                database.execute(query, [*who, key_id])
        self._read_withdrawn()
        self._audit.record("enrolled", role=who.role, name=who.name, key=key_id)
        return self._issue(who, public_key, self.lifetime)

    def _check_name(self, who: Principal) -> None:
        check_name(*who)
        query = "SELECT name FROM keys WHERE role = ? AND name = ? COLLATE NOCASE"
        taken = [row[0] for row in self._database.execute(query, who)]
        if (who.role, who.name.lower()) == ADMIN:
            taken.append(ADMIN.name)
        if taken and taken[0] != who.name:
            raise Conflict(f'The name of {who} differs from "{taken[0]}" only in letter case. Choose another.')

    def _issue(self, who: Principal, public_key: str, lifetime: timedelta) -> str:
        return certificates.issue(self._ca, self._key, who, public_key, lifetime)
