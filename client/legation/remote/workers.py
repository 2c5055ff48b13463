"""Tells a DataLoader's forked workers which samples they will be asked for, which only their parent knows."""

import os
import sys
import weakref
from collections.abc import AsyncGenerator
from contextlib import closing, suppress
from typing import Any

from legation.remote import forking
from legation_shared.encoding import Buffer, decode, encode
from legation_shared.order.indices import Indices
from legation_shared.streams.data_loader import share_of, starting_workers
from legation_shared.streams.lookups import Lookups
from legation_shared.streams.socket_link import SocketLink

_iterators: "weakref.WeakKeyDictionary[Any, None]" = weakref.WeakKeyDictionary()
_UNFAMILIAR = (AttributeError, OverflowError, TypeError, ValueError)  # from a loader or sampler of another kind


def _note_iterator() -> None:
    if (iterator := starting_workers(sys._getframe())) is not None:
        _iterators[iterator] = None


def _find_share(pid: int) -> Indices | None:
    for reference in _iterators.keyrefs():  # a copy, as another thread may add to them
        iterator = reference()
        if iterator is None:
            continue
        with suppress(*_UNFAMILIAR):
            if (share := share_of(iterator, pid)) is not None:
                return share
    return None


async def answer(pid: int) -> AsyncGenerator[list[Buffer], None]:
    """In the parent: yields the one reply to `_ask_parent`."""
    yield encode(_find_share(pid))


def _ask_parent() -> list[int] | None:
    path = forking.parent_socket()
    if not path:
        return None
    with closing(SocketLink(path, os.getpid())) as link:
        share = decode(link.receive_value())
    return None if share is None else share.tolist()


os.register_at_fork(before=_note_iterator)
Lookups.worker_share = _ask_parent
