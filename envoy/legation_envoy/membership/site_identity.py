"""Finds or obtains a site's identity and its secret key."""

import asyncio
import logging
import secrets
from dataclasses import replace
from pathlib import Path

from legation_shared.audit import Audit
from legation_shared.errors import AccessDenied, ConfigError, Damaged, Unavailable
from legation_shared.files import read_record, write_record
from legation_shared.identity.home import Home, Identity
from legation_shared.identity.principal import Principal
from legation_shared.retrying import keep_trying
from legation_shared.wire.enrolment import enrol, read_invitation

log = logging.getLogger("legation")


async def site_identity(home: Home, name: str, invitation_file: Path | None, director: str | None) -> Identity:
    """Loads the identity or enrols, waiting for the director if need be. `director` overrides its address."""
    who = Principal("site", name)

    def complain(error: Unavailable, is_first: bool) -> None:
        if is_first:
            log.warning("%s Waiting for it.", error)

    identity = await keep_trying(lambda: asyncio.to_thread(_identity, home, who, invitation_file, director), complain)
    return replace(identity, director=director or identity.director)


def _identity(home: Home, who: Principal, invitation_file: Path | None, director: str | None) -> Identity:
    path = home.identity_file(who)
    held = Identity.load(path) if path.exists() else None
    if held and held.who != who:  # on a disk that ignores letter case
        raise ConfigError(f"{path} belongs to {held.who}, not {who}. Check --name.")
    if invitation_file and (not held or invitation_file.exists()):
        invitation = read_invitation(invitation_file)
        if invitation.who != who:
            raise ConfigError(f"{invitation_file} invites {invitation.who}, not {who}. Check --name and --invite.")
        try:
            return enrol(home, replace(invitation, director=director or invitation.director), who, patience=0)
        except AccessDenied as error:
            hint = "" if held else f" If this site has run before, restore {path}."
            raise AccessDenied(f"{error}{hint}") from None
    if held:
        return held
    if not home.home_invitation.exists():
        if any("experiment" in entry or "dataset" in entry for entry in Audit(path.parent).entries()):
            raise Damaged(f"{path} is missing, though this site has run before. Restore it, or pass a new --invite.")
        raise Unavailable(
            f"No director has started in {home.path}. For a director elsewhere, pass --invite FILE, "
            f"which its admin makes with: legation invite site {who.name} -o FILE."
        )
    invitation = Identity.load(home.home_invitation)
    return enrol(home, invitation, who, patience=0)


def site_key(folder: Path) -> bytes:
    """The secret that the site's fingerprints, and the random draws of its tasks, follow from."""
    path = folder / "fingerprint.json"
    if not path.exists():
        if (folder / "identity.json").exists():
            raise Damaged(
                f"{path} is missing. Restore it from a backup. To start afresh instead, remove identity.json beside "
                "it and enrol again; experiments and streams under way then cannot go on."
            )
        write_record(path, {"key": secrets.token_hex(32)})
    return bytes.fromhex(read_record(path)["key"])
