"""Divides a dataset among the ranks of a job, with ChainerMN's partitions."""

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from legation.data.subsets import HeldRows, SubsetSource
from legation_shared.errors import InvalidArgument, LegationError, error_named, whole_number
from legation_shared.order.determinism import chance_seed
from legation_shared.order.indices import Indices
from legation_shared.streams.dataset import Dataset
from legation_shared.streams.source import LocalSource
from legation_shared.wire.framing import to_messages

_CHUNK_BYTES = 256 << 20  # MPI counts bytes in 32 bits
_MPI_TAG = 0x1E6A  # keeps these messages apart from the job's own


def scatter_indices(
    n: int, size: int, rank: int, shuffle: bool = False, seed: int | None = None, force_equal_length: bool = True
) -> Indices:
    """The indices that `scatter_dataset` gives to one of `size` ranks."""
    n, size = whole_number("n", n, 0), whole_number("size", size, 1)
    rank = whole_number("rank", rank, 0, size - 1)
    order = _order(n, shuffle, seed)
    if shuffle and seed is None and size > 1:
        raise InvalidArgument(
            "Shuffled shares cover the data only if they share a seed. Give every rank the same seed=."
        )
    return _share(order, n, size, rank, force_equal_length)


def _order(n: int, shuffle: bool, seed: int | None) -> Indices | None:
    if not shuffle:
        return None
    seed = chance_seed("the scatter") % 2**32 if seed is None else whole_number("seed", seed, 0, 2**32 - 1)
    return np.random.RandomState(seed).permutation(n)  # NumPy promises that this generator never changes


def _share(order: Indices | None, n: int, size: int, rank: int, equal: bool) -> Indices:
    if equal:
        start = n * rank // size
        length = -(-n // size)
    else:
        each, extra = divmod(n, size)
        start = each * rank + min(rank, extra)
        length = each + 1 if rank < extra else each
    return np.arange(start, start + length) if order is None else order[start : start + length].copy()


def scatter_dataset(
    dataset: Any,
    comm: Any,
    root: int = 0,
    shuffle: bool = False,
    seed: int | None = None,
    force_equal_length: bool = True,
) -> Dataset:
    """This rank's share. Every rank calls it; only the root's dataset and options count.

    A rank is sent only its own samples or, for a dataset at sites, only a handle and indices.

    Args:
        comm: An mpi4py communicator or a `torch.distributed` group.
        force_equal_length: Give every rank the same length, by letting neighbours overlap.
    """
    ranks = _ranks(comm)
    root = whole_number("root", root, 0, ranks.size - 1)
    if ranks.own != root:
        data = b"".join(iter(lambda: ranks.receive(root), None))
        if problem := ranks.receive(root):
            raise error_named(problem[0], f"scatter_dataset failed on the root, rank {root}: {problem[1]}")
        share: Dataset = pickle.loads(data)  # from a rank of this very job
        return share
    # Each other rank is sent its share in chunks, then None, and last the problem if there was one.
    others = [rank for rank in range(ranks.size) if rank != root]
    waiting = list(others)
    problem = None
    try:
        whole = Dataset(dataset)
        order = _order(len(whole), shuffle, seed)
        while waiting:
            indices = _share(order, len(whole), ranks.size, waiting[0], force_equal_length)
            for chunk in to_messages([_pickled(_detached(whole, indices))], _CHUNK_BYTES):
                ranks.send(chunk, waiting[0])
            ranks.send(None, waiting.pop(0))
        return _view(whole, _share(order, len(whole), ranks.size, root, force_equal_length))
    except BaseException as error:
        problem = type(error).__name__, str(error) if isinstance(error, LegationError) else repr(error)
        raise
    finally:
        for rank in waiting:
            ranks.send(None, rank)
        for rank in others:
            ranks.send(problem, rank)


def _view(whole: Dataset, indices: Indices) -> Dataset:
    return Dataset._over(SubsetSource(whole._source, indices), whole._functions)


def _detached(whole: Dataset, indices: Indices) -> Dataset:
    source = whole._source
    if source.site_count:
        return _view(whole, indices)
    rows = whole._lookups.read(indices) if len(indices) else []
    held = HeldRows(rows, len(indices), source.free_fields, bool(source.unsteady))
    return Dataset._over(LocalSource(held, [held]), whole._functions)


def _pickled(share: Dataset) -> bytes:
    try:
        return pickle.dumps(share, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InvalidArgument(f"A map function cannot be sent ({error}). Call map on each share instead.") from None


class _Ranks(NamedTuple):
    own: int
    size: int
    send: Callable[[Any, int], object]
    receive: Callable[[int], Any]


def _ranks(comm: Any) -> _Ranks:
    if hasattr(comm, "Get_rank"):
        return _Ranks(
            comm.Get_rank(),
            comm.Get_size(),
            lambda item, rank: comm.send(item, dest=rank, tag=_MPI_TAG),
            lambda rank: comm.recv(source=rank, tag=_MPI_TAG),
        )
    if not type(comm).__module__.startswith("torch"):
        raise InvalidArgument(
            f"comm is a {type(comm).__name__}; expected an mpi4py communicator, or a torch.distributed group such as "
            "torch.distributed.group.WORLD after init_process_group()."
        )
    import torch.distributed as dist

    def receive(rank: int) -> Any:
        box = [None]
        dist.recv_object_list(box, dist.get_global_rank(comm, rank), comm)
        return box[0]

    def send(item: Any, rank: int) -> None:
        dist.send_object_list([item], dist.get_global_rank(comm, rank), comm)

    return _Ranks(dist.get_rank(comm), dist.get_world_size(comm), send, receive)
