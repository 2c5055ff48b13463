"""An identity that is kept fresh."""

import time
from dataclasses import replace

from legation_protos.v1 import director_pb2 as pb
from legation_shared.errors import AccessDenied
from legation_shared.identity import certificates
from legation_shared.identity.home import Home, Identity


class Credentials:
    """A certificate is renewed, for the same key, once a third of its life has passed."""

    def __init__(self, home: Home, identity: Identity) -> None:
        self.home = home
        self._adopt(identity)

    def _adopt(self, identity: Identity) -> None:
        issued, expires = certificates.lifetime(identity.certificate)
        self.identity, self._expires = identity, expires
        self._renew_at = (issued + (expires - issued) / 3).timestamp()

    def check(self) -> None:
        if self.due and time.time() > self._expires.timestamp():
            remedy = "ask for a new invitation" if self.identity.director else "delete its file to enrol again"
            raise AccessDenied(
                f"The certificate of {self.identity.who} expired on {self._expires:%Y-%m-%d}, unused for too long to "
                f"renew itself. Check this machine's clock, or {remedy}."
            )

    def director_address(self) -> str:
        return self.home.director_address(self.identity)

    def renewal_request(self) -> pb.EnrolRequest:
        return pb.EnrolRequest(public_key=certificates.public_half(self.identity.key))

    @property
    def due(self) -> bool:
        if time.time() < self._renew_at or self.identity.role not in ("user", "site"):
            return False
        stored = Identity.load(self.home.identity_file(self.identity.who))
        if stored.key == self.identity.key:  # another process may have renewed it
            self._adopt(replace(self.identity, certificate=stored.certificate))
        return time.time() >= self._renew_at

    def renewed(self, certificate: str) -> None:
        self._adopt(replace(self.identity, certificate=certificate))
        path = self.home.identity_file(self.identity.who)
        if (stored := Identity.load(path)).key == self.identity.key:
            replace(stored, certificate=certificate).save(path)
