"""Sends the director the files that it lacks, and goes on after a cut."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from legation.remote.connection import Connection
from legation_protos.v1 import experiments_pb2 as pb
from legation_shared.encoding import Buffer
from legation_shared.errors import InvalidArgument, Unavailable
from legation_shared.wire import rpc
from legation_shared.wire.director_client import EXPERIMENT_SERVICE
from legation_shared.wire.flow import CHUNK_BYTES
from legation_shared.wire.framing import framed, to_messages


class Content(NamedTuple):
    size: int
    read_from: Callable[[int], Iterator[Buffer]]
    """Yields its bytes from an offset on."""


def upload(connection: Connection, files: Mapping[str, Content]) -> None:
    """Takes files by their SHA-256. After a cut it waits afresh, and goes on from the last byte."""
    wanted = pb.FileParts(parts=[pb.FilePart(sha256=sha256, size=file.size) for sha256, file in files.items()])
    director = connection.director
    lacked = None
    unreadable: list[OSError] = []

    def content(parts: list[pb.FilePart]) -> Iterator[Buffer]:
        try:
            for part in parts:
                yield framed(part)
                yield from files[part.sha256].read_from(part.offset)
        except OSError as error:  # gRPC would swallow it
            unreadable.append(error)

    def send(channel: Any) -> None:
        rpc.start_call(channel, EXPERIMENT_SERVICE, "Upload", to_messages(content(lacking), CHUNK_BYTES))

    while lacking := list(director.call("Lacking", wanted, patience=connection.patience, timeout=3600).parts):
        try:
            director.using(send, 0, uploading=True)
        except (Unavailable, InvalidArgument):
            if unreadable:
                raise InvalidArgument(f"A file could not be sent: {unreadable[0]}. Submit again.") from None
            if lacking == lacked:  # twice without getting any further
                raise
        lacked = lacking
