"""What the admin and a site's operator ask of the director, from a command or from a console."""

from pathlib import Path

from legation_envoy.policy.withheld import Message, Withheld
from legation_protos.v1 import director_pb2 as pb
from legation_protos.v1.experiments_pb2 import ReleaseRequest
from legation_shared.identity import certificates
from legation_shared.identity.home import Home, Identity
from legation_shared.identity.principal import Principal
from legation_shared.wire.address import is_loopback
from legation_shared.wire.director_client import DirectorClient

PATIENCE = 3  # seconds that a command waits for the director


def invite(director: DirectorClient, role: str, name: str, valid_hours: float, path: Path) -> list[str]:
    """Writes an invitation, and returns lines on how it is used."""
    key = certificates.new_key()
    public_key = certificates.public_half(key)
    request = pb.InviteRequest(role=role, name=name, public_key=public_key, valid_seconds=valid_hours * 3600)
    reply = director.call("Invite", request, patience=PATIENCE)
    address, ca = reply.director_address, director.credentials.identity.ca
    Identity(role, name, key, reply.pem, ca, address, certificates.key_id(public_key)).save(path)
    use = f"legation envoy start -n {name} -sc FILE --invite" if role == "site" else "legation join"
    lines = [
        f"It works once, within {valid_hours:g} hours. Hand it over privately, for use with:",
        f"  {use} {path.name}",
    ]
    if is_loopback(address):
        lines.append(f"It points to {address}. For other machines, start the director with --listen and --advertise.")
    return lines


def revoke(director: DirectorClient, role: str | None, name: str) -> str:
    """Ends a user's or a site's access. Returns a sentence on who was revoked."""
    who = director.call("Revoke", pb.RevokeRequest(role=role, name=name), patience=PATIENCE)
    return f'Revoked {who.role} "{who.name}".'


def retire(director: DirectorClient, site: str) -> None:
    director.call("Retire", pb.RetireRequest(site=site), patience=PATIENCE)


def director_as(home: Home, site: str) -> DirectorClient:
    return DirectorClient(home, Identity.load(home.identity_file(Principal("site", site))))


def release(home: Home, site: str, message: Message, by: str) -> str:
    """Passes on a message that the site kept back. Returns a sentence on where it went."""
    withheld = Withheld(home.site(site))
    withheld.record_release(message, by)
    request = ReleaseRequest(experiment=message.experiment_id, id=message.id, text=message.text)
    with director_as(home, site) as director:
        director.call("Release", request, patience=PATIENCE)
    withheld.mark_released(message)
    return f'Released. User "{message.user}" finds it in the log of "{message.experiment}".'
