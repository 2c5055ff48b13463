"""Trades an invitation for an identity. The private key is made here and never leaves."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from legation_protos.v1 import director_pb2 as pb
from legation_shared.errors import AccessDenied, ConfigError, Conflict
from legation_shared.files import read_record, write_record
from legation_shared.identity import certificates
from legation_shared.identity.home import Home, Identity
from legation_shared.identity.principal import Principal
from legation_shared.wire.director_client import DirectorClient


def read_invitation(path: Path) -> Identity:
    """Loads an invitation. Its `role` and `name` are those on offer; its certificate is good only for enrolling."""
    invitation = Identity.load(path)
    try:
        role = certificates.caller_of(invitation.certificate.encode()).who.role
        certificates.public_half(invitation.key)
    except (ValueError, AttributeError):
        role = None
    if role != "invitation":
        raise ConfigError(f"{path} is not an invitation, or is damaged. Ask the admin for a new one.")
    return invitation


def enrol(home: Home, invitation: Identity, who: Principal, patience: float) -> Identity:
    """Gets an identity from the director. A home that has used this invitation keeps its own, as after a restart."""
    target = home.identity_file(who)
    held = Identity.load(target) if target.exists() else None
    if held and held.invitation and held.invitation == invitation.invitation:
        return held
    if (expired := certificates.lifetime(invitation.certificate)[1]) < datetime.now(UTC):
        raise AccessDenied(f"The invitation expired on {expired:%Y-%m-%d at %H:%M} UTC. Ask for a new one.")
    if held and (held.who, held.ca) != (who, invitation.ca):
        other = "" if held.ca == invitation.ca else " of another federation"
        raise Conflict(
            f"{home.path} already belongs to {held.who}{other}. Set LEGATION_HOME to another folder for {who}."
        )
    # Kept until the certificate is saved: with the same key, a call whose answer was lost may be repeated.
    pending = target.with_name("enrolling.json")
    if not pending.exists():
        write_record(pending, {"key": certificates.new_key()})
    key = read_record(pending)["key"]
    request = pb.EnrolRequest(public_key=certificates.public_half(key), site=who.name)
    with DirectorClient(home, invitation) as director:
        certificate = director.call("Enrol", request, patience=patience).pem
    granted = certificates.caller_of(certificate.encode()).who
    if granted != who:
        raise AccessDenied(f"The invitation is for {granted}, not {who}. Ask for a new one.")
    identity = replace(invitation, role=who.role, name=who.name, key=key, certificate=certificate)
    identity.save(target)
    pending.unlink()
    return identity
