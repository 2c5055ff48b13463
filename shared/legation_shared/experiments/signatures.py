"""Signs typed messages with a party's own key, so that the director can pass them on but not make or change them."""

from collections.abc import Sequence

from google.protobuf.message import Message

from legation_protos.v1.exchange_pb2 import Signed, Terms
from legation_shared.errors import InvalidArgument
from legation_shared.identity import certificates
from legation_shared.wire.framing import M, strictly_parsed

MAX_SIGNED_BYTES = 1 << 20
# The keys also sign TLS handshakes, in which the other side chooses at most the first 32 bytes.
_CONTEXT = b"Legation signed message, version 1, of the type "
_MAX_KEY_CHARACTERS = 300


def sign(key: str, message: Message) -> Signed:
    content = message.SerializeToString()
    signature = certificates.sign(key, _in_context(type(message), content))
    return Signed(content=content, public_key=certificates.public_half(key), signature=signature)


def verified(kind: type[M], signed: Signed) -> tuple[M, str]:
    """The message, and the id of the key that signed it. Whether that key counts is for the caller to decide."""
    is_small = signed.ByteSize() <= MAX_SIGNED_BYTES and 0 < len(signed.public_key) <= _MAX_KEY_CHARACTERS
    if not is_small or not certificates.has_signed(
        signed.public_key, _in_context(kind, signed.content), signed.signature
    ):
        raise InvalidArgument("A signature is missing or does not fit, so what came is not what was signed.")
    return strictly_parsed(kind, signed.content), certificates.key_id(signed.public_key)


def _in_context(kind: type[Message], content: bytes) -> bytes:
    return b"".join([_CONTEXT, kind.DESCRIPTOR.full_name.encode(), b"\0", content])


def still_needed(signatures: Sequence[Signed]) -> list[Signed]:
    """Those whose terms later ones do not wholly replace."""
    kept: list[Signed] = []
    replaced = {"experiment"}
    for signed in reversed(signatures):
        names = {field.name for field, _ in Terms.FromString(signed.content).ListFields()}
        if names - replaced:
            kept.insert(0, signed)
        replaced |= names
    return kept
