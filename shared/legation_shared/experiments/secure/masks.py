"""Pairwise masks that cancel in a sum. No I/O.

This is the masking of Bonawitz et al., 2017, without their recovery of sites that drop out: a sum needs all.

1. For each sum, each site makes an X25519 key, and signs an offer of it with its identity. The offer also names the
   subject: a hash of the job, the round, and the weights that the site was sent.
2. Each site checks that there is one offer from every site of the roster, signed with the key that the roster names,
   and on its own subject.
3. For each message, each pair derives a key with HKDF-SHA-256 from their X25519 secret. It is bound to all the offers,
   the message's step, and what the director has asked for in that step. AES-256 in counter mode expands it to a mask,
   which the site first in name order adds and the other subtracts.

Sites that were told different things thus use different masks, and the total is noise. A site masks one message for
each step, and a repeated sum has new keys, so no mask is used twice. Every message begins with zeros, from which the
director learns whether the masks have cancelled.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from legation_protos.v1.exchange_pb2 import Offer, Signed
from legation_shared.encoding import Buffer
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.secure import wide
from legation_shared.experiments.secure.wide import Wide
from legation_shared.experiments.signatures import sign, verified

CHECK_SHAPE = (1, 2)  # of the zeros
_ZEROS = memoryview(bytes(1 << 18))
_LABEL = b"Legation pairwise mask, version 1"
_SEAL_LABEL = b"Legation sealed message, version 1"
_NONCE = bytes(12)  # each key encrypts one message
_WRAPPED_BYTES = 32 + 16  # a key and its tag


def hash_of(parts: Iterable[Buffer]) -> bytes:
    """Each part's length goes before it, so that no two lists have one hash."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.digest()


class Keystream:
    """Uniform 64-bit words from a key that is used for nothing else."""

    def __init__(self, key: bytes | None = None) -> None:
        """Without a key, nobody can make the same words."""
        self._cipher = Cipher(algorithms.AES(key or os.urandom(32)), modes.CTR(bytes(16))).encryptor()

    def words(self, count: int) -> Wide:
        words = np.empty(count + 2, np.uint64)  # the library wants room for one more block
        data = words.data.cast("B")
        for start in range(0, 8 * count, len(_ZEROS)):
            self._cipher.update_into(_ZEROS[: 8 * count - start], data[start:])
        return words[:count]


class Mask:
    """For one message, whose vectors must pass in the same order at every site."""

    def __init__(self, added: list[Keystream], subtracted: list[Keystream]) -> None:
        self._added, self._subtracted = added, subtracted

    def spoil(self) -> None:
        """Turns the total into noise. Unlike a refusal, that does not tell the director which site objects."""
        self._added.append(Keystream())

    def check_words(self) -> Wide:
        return self.apply(np.zeros(CHECK_SHAPE, np.uint64))

    def apply(self, vector: Wide) -> Wide:
        """Masks a vector in place, and returns it."""
        for stream in self._added:
            wide.add(vector, stream.words(vector.size).reshape(vector.shape))
        for stream in self._subtracted:
            wide.subtract(vector, stream.words(vector.size).reshape(vector.shape))
        return vector

    def apply_to_bits(self, words: Wide) -> Wide:
        """Masks, in place, words that are combined by exclusive or."""
        for stream in (*self._added, *self._subtracted):
            words ^= stream.words(len(words))
        return words


class Party:
    """One site's part in one sum."""

    def __init__(self, site: str, identity_key: str, subject: bytes, announced: Offer) -> None:
        """`announced` has what else the offer says."""
        self._site, self._subject = site, subject
        self._key = X25519PrivateKey.generate()
        public_key = self._key.public_key().public_bytes_raw()
        offer = Offer(site=site, key=public_key, subject=subject)
        offer.MergeFrom(announced)
        self.offer = sign(identity_key, offer)
        self._secrets: dict[str, bytes] | None = None
        self._steps: set[str] = set()

    def meet(self, signed_offers: Sequence[Signed], roster: Mapping[str, str]) -> list[Offer]:
        """Takes all sites' offers, in name order. `roster` has the id of each site's identity key."""
        if self._secrets is not None:
            raise InvalidArgument("The director has asked twice for one step of a masked sum.")
        if len(signed_offers) != len(roster):
            raise InvalidArgument(
                f"The director passed on {len(signed_offers)} sites' keys; the roster has {len(roster)}."
            )
        offers = []
        for site, signed in zip(sorted(roster), signed_offers, strict=True):
            offer, signer = verified(Offer, signed)
            if (offer.site, signer) != (site, roster[site]) or (site == self._site and signed != self.offer):
                raise InvalidArgument(f'The key that the director passed on for site "{site}" is not that site\'s.')
            if offer.subject != self._subject:
                raise InvalidArgument(f'Site "{site}" was sent another task, or other weights, than this site.')
            offers.append(offer)
        self._transcript = hash_of(signed.content for signed in signed_offers)
        self._secrets = {offer.site: self._agree(offer) for offer in offers if offer.site != self._site}
        return offers

    def _agree(self, offer: Offer) -> bytes:
        try:
            return self._key.exchange(X25519PublicKey.from_public_bytes(offer.key))
        except ValueError:
            raise InvalidArgument(f'Site "{offer.site}" has offered a key that is not usable.') from None

    def mask(self, step: str, request: Buffer) -> Mask:
        """Derives the mask of one step, once. `request` is all that the director has said about that step."""
        if self._secrets is None or step in self._steps:
            raise InvalidArgument("The director has asked twice, or out of turn, for one step of a masked sum.")
        self._steps.add(step)
        context = hash_of([self._transcript, step.encode(), request])
        added, subtracted = [], []
        for peer in self._secrets:
            key = self._derive(peer, _LABEL, context + " ".join(sorted([self._site, peer])).encode())
            if self._site < peer:
                added.append(Keystream(key))
            else:
                subtracted.append(Keystream(key))
        return Mask(added, subtracted)

    def _derive(self, peer: str, label: bytes, info: bytes) -> bytes:
        assert self._secrets is not None
        return HKDF(hashes.SHA256(), length=32, salt=label, info=info).derive(self._secrets[peer])

    def _wrapper(self, step: str, sender: str, receiver: str) -> AESGCM:
        info = hash_of([self._transcript, step.encode(), sender.encode(), receiver.encode()])
        return AESGCM(self._derive(sender if receiver == self._site else receiver, _SEAL_LABEL, info))

    def seal(self, step: str, content: bytes) -> bytes:
        """Encrypts for the other sites, under a new key that is wrapped for each. A step must be used once."""
        key = AESGCM.generate_key(256)
        sealed = AESGCM(key).encrypt(_NONCE, content, None)
        digest = hashlib.sha256(sealed).digest()
        wrapped = [self._wrapper(step, self._site, peer).encrypt(_NONCE, key, digest) for peer in self._secrets or ()]
        return b"".join([*wrapped, sealed])

    def unseal(self, step: str, sender: str, message: bytes) -> bytes:
        receivers = sorted({self._site, *(self._secrets or ())} - {sender})
        start = receivers.index(self._site) * _WRAPPED_BYTES
        wrapped = message[start : start + _WRAPPED_BYTES]
        sealed = message[len(receivers) * _WRAPPED_BYTES :]
        try:
            key = self._wrapper(step, sender, self._site).decrypt(_NONCE, wrapped, hashlib.sha256(sealed).digest())
            return AESGCM(key).decrypt(_NONCE, sealed, None)
        except (InvalidTag, ValueError):
            raise InvalidArgument(f'What the director passed on is not what site "{sender}" sealed.') from None


def total_of(messages: Iterable[Buffer], limbs: int) -> Wide:
    """At the director: the sum of the same vector from every site."""
    first, *others = (np.frombuffer(message, np.uint64).reshape(limbs, -1) for message in messages)
    total = first.copy()
    for other in others:
        wide.add(total, other)
    return total


def require_cancelled(check_words: Iterable[Buffer]) -> None:
    if total_of(check_words, 1).any():
        raise InvalidArgument("The sites' masks have not cancelled, so the sum is noise and was not used.")
