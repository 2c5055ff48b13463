"""Reads the parts of an experiment from the director."""

from contextlib import closing
from typing import Any

from legation.remote.replies import Replies
from legation_protos.v1 import experiments_pb2 as pb
from legation_shared.errors import Unavailable
from legation_shared.wire.director_client import EXPERIMENT_SERVICE, DirectorClient
from legation_shared.wire.framing import Incoming, unframed


def fetch(director: DirectorClient, method: str, request: Any, patience: float) -> tuple[pb.Fetched, list[memoryview]]:
    """Makes a call that answers with a `Fetched`, and returns that and its parts."""

    def read(channel: Any) -> tuple[pb.Fetched, list[memoryview]]:
        with closing(Replies(channel, EXPERIMENT_SERVICE, method, request)) as replies:
            incoming = Incoming(replies)
            try:
                fetched = unframed(pb.Fetched, incoming.frame())
                return fetched, [incoming.read(size) for size in fetched.sizes]
            except ConnectionError:
                raise Unavailable("The director's answer ended early.") from None

    return director.using(read, patience)
