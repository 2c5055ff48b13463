"""Streams for PyTorch's DataLoader, sharded by `torch.distributed` rank and by worker."""

import sys
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np

from legation_shared.errors import InvalidArgument, whole_number
from legation_shared.extras import needing
from legation_shared.order.indices import Indices
from legation_shared.order.splits import IndexSplitProvider
from legation_shared.order.states import check_state, saved_count, stamp
from legation_shared.streams.dataset import Dataset

with needing("torch"):
    import torch
    import torch.distributed as dist

_MAX_WORKERS = 1024


class ShardedBatches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """Use it as `DataLoader(ShardedBatches(ds, 32), batch_size=None, num_workers=N)`. Every rank creates one.

    Each pass is the next epoch, reshuffled, which the ranks cover exactly once. A rank's workers take its batches in
    turns, so their number changes neither the batches nor their order. torchdata's `StatefulDataLoader` resumes it.

    Args:
        seed: Without it, the group's first rank draws one for all.
        pad_last_batch: Repeat samples until all ranks have equally many full batches. On by default where there
            are several ranks, since one that ran out early would leave the others waiting for its gradients.
        with_padding: Yield pairs of a batch and the number of padding samples at its end.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        shuffle: bool = False,
        seed: int | None = None,
        *,
        pad_last_batch: bool | None = None,
        with_padding: bool = False,
        group: Any = None,
    ) -> None:
        self._dataset = Dataset(dataset)
        self._with_padding = with_padding
        self._own_seed = seed is not None
        self._batch_size, self._shuffle = batch_size, shuffle
        self._rank, self._ranks = 0, 1
        self._distributed = _is_distributed()
        seeds = [self._dataset.batches(batch_size, shuffle, seed).seed]
        if self._distributed:
            self._rank, self._ranks = dist.get_rank(group), dist.get_world_size(group)
            if shuffle and seed is None:
                dist.broadcast_object_list(seeds, dist.get_global_rank(group or dist.group.WORLD, 0), group)
        self._seed = seeds[0]
        self._pad = self._ranks > 1 if pad_last_batch is None else pad_last_batch
        # Workers get a copy of this object for each pass, so they keep the next epoch and its seed in shared memory.
        self._epochs = torch.zeros(_MAX_WORKERS, dtype=torch.int64).share_memory_()
        self._loaded_seed = torch.full((1,), -1).share_memory_()
        self._position: tuple[int, int] | None = None  # the epoch, and the batches that this worker has given of it
        self._resuming = False

    def _stream(self) -> Any:
        """All of this rank's batches."""
        seed = self._seed if self._loaded_seed[0] < 0 else int(self._loaded_seed[0])
        shard = {"num_shards": self._ranks, "shard_index": self._rank}
        return self._dataset.batches(self._batch_size, self._shuffle, seed, pad_last_batch=self._pad, **shard)  # type: ignore[arg-type]

    def __len__(self) -> int:
        """This rank's batches in one pass."""
        return len(self._stream())

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next pass, as when resuming from a checkpoint."""
        self._refuse_wrong_sharding()
        self._epochs.fill_(whole_number("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """The position of this worker, or of this process where there are none."""
        number, workers = _worker()
        epoch, given = self._position or (int(self._epochs[number]), 0)
        stream = self._stream().state_dict()
        return stamp("sharded batches", worker=number, workers=workers, epoch=epoch, given=given, stream=stream)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Has the next pass go on from a saved position. It needs the same ranks and number of workers."""
        number, workers = _worker()
        check_state(state, "sharded batches", worker=number, workers=workers)
        position = saved_count(state, "epoch"), saved_count(state, "given")
        stream = self._stream()
        stream._own_seed = self._own_seed
        stream.load_state_dict(state.get("stream"))
        if not self._own_seed and stream.seed is not None:
            self._loaded_seed[0] = stream.seed
        self._position = position
        self._resuming = True

    def __iter__(self) -> Iterator[Any]:
        self._refuse_wrong_sharding()
        number, workers = _worker()
        if not (self._resuming and self._position):
            self._position = int(self._epochs[number]), 0
        epoch, given = self._position
        self._resuming = False
        self._epochs[number::workers] = epoch + 1
        turns = range(len(self))[number::workers][given:]
        return self._batches(epoch, turns, given)

    def _batches(self, epoch: int, turns: range, given: int) -> Iterator[Any]:
        whole, size = self._stream(), self._batch_size
        positions = range(self._rank, len(self._dataset), self._ranks)
        provider = _Turns(positions, size, turns, self._pad, len(self._dataset) - 1)
        stream = self._dataset.batches(size, self._shuffle, whole.seed)._driven_by([provider])
        stream._start_at(stream._order, epoch, 0)
        for turn, batch in zip(turns, stream, strict=True):
            given += 1
            self._position = epoch, given
            padding = min(size, max(0, (turn + 1) * size - len(positions))) if self._pad else 0
            yield (batch, padding) if self._with_padding else batch

    def _refuse_wrong_sharding(self) -> None:
        if not _is_distributed() or dist.get_world_size() == 1:
            return
        if _is_called_by("accelerate.data_loader"):
            raise InvalidArgument(
                "ShardedBatches gives each rank its own share, which accelerator.prepare would divide again. Leave "
                "this DataLoader out of prepare, and move each batch to accelerator.device yourself."
            )
        if not self._distributed:
            raise InvalidArgument(
                "This ShardedBatches was created before the process group, so every rank would get all samples. "
                "Create it after init_process_group() or Accelerator()."
            )


class _Turns(IndexSplitProvider):
    """The positions of every few batches of one rank."""

    def __init__(self, positions: range, batch_size: int, turns: range, pad: bool, last: int) -> None:
        """`last` pads a rank that has no position of its own."""
        lacking = 0 if pad or not turns else max(0, (turns[-1] + 1) * batch_size - len(positions))
        super().__init__(len(turns) * batch_size - lacking)
        self._positions, self._batch_size, self._turns = positions, batch_size, turns
        self._last = positions[-1] if positions else last

    def get_next(self) -> int | None:
        return next(iter(self.take(1).tolist()), None)

    def take(self, count: int) -> Indices:
        batch, place = np.divmod(super().take(count), self._batch_size)
        within_rank = (self._turns.start + batch * self._turns.step) * self._batch_size + place
        return np.asarray(np.minimum(self._positions.start + within_rank * self._positions.step, self._last))


def _worker() -> tuple[int, int]:
    """This DataLoader worker's number, and how many there are."""
    worker = torch.utils.data.get_worker_info()
    return (worker.id, worker.num_workers) if worker else (0, 1)


def _is_distributed() -> bool:
    return bool(dist.is_available() and dist.is_initialized())


def _is_called_by(module: str) -> bool:
    return any(frame.f_globals.get("__name__") == module for frame, _ in traceback.walk_stack(sys._getframe()))
