"""Reads the parts of an experiment from the director."""

import hashlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from legation.remote.replies import Replies
from legation_protos.v1 import experiments_pb2 as pb
from legation_shared.errors import Unavailable
from legation_shared.wire.director_client import EXPERIMENT_SERVICE, DirectorClient
from legation_shared.wire.framing import Incoming, blank, unframed


@contextmanager
def _answer(channel: Any, method: str, request: Any) -> Iterator[tuple[pb.Fetched, Incoming]]:
    with closing(Replies(channel, EXPERIMENT_SERVICE, method, request)) as replies:
        incoming = Incoming(replies)
        try:
            yield unframed(pb.Fetched, incoming.frame()), incoming
        except ConnectionError:
            raise Unavailable("The director's answer ended early.") from None


def fetch(director: DirectorClient, method: str, request: Any, patience: float) -> tuple[pb.Fetched, list[memoryview]]:
    """Makes a call that answers with a `Fetched`, and returns that and its parts."""

    def read(channel: Any) -> tuple[pb.Fetched, list[memoryview]]:
        with _answer(channel, method, request) as (fetched, incoming):
            return fetched, [incoming.read(size) for size in fetched.sizes]

    return director.using(read, patience)


def fetch_weights(director: DirectorClient, request: pb.FetchRequest, patience: float) -> tuple[pb.Fetched, memoryview]:
    """Fetches weights. After a cut it waits afresh, and goes on from the last byte."""
    data = blank(0)

    def read(channel: Any) -> pb.Fetched:
        nonlocal data
        request.held_sha256 = hashlib.sha256(data[: request.held_size]).digest()
        with _answer(channel, "Fetch", request) as (fetched, incoming):
            if not fetched.goes_on:
                data = blank(fetched.sizes[0])
                request.held_size = 0
            while request.held_size < len(data):
                request.held_size += incoming.read_some(data[request.held_size :])
            return fetched

    while True:
        before = request.held_size
        try:
            fetched = director.using(read, patience)
            return fetched, data
        except Unavailable:
            if request.held_size <= before:
                raise
