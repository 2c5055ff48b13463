"""Streams for PyTorch's DataLoader, sharded by `torch.distributed` rank and by worker."""

from collections.abc import Iterator
from typing import Any

from legation_shared.errors import whole_number
from legation_shared.extras import needing
from legation_shared.streams.dataset import Dataset

with needing("torch"):
    import torch
    import torch.distributed as dist

_MAX_WORKERS = 1024


class ShardedBatches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """Use it as `DataLoader(ShardedBatches(ds, 32), batch_size=None, num_workers=N)`. Every rank creates one.

    Each pass is the next epoch, reshuffled, which the ranks and their workers cover exactly once.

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
        self._dataset, self._with_padding, self._rank, self._ranks = Dataset(dataset), with_padding, 0, 1
        seeds = [self._dataset.batches(batch_size, shuffle, seed).seed]
        if dist.is_available() and dist.is_initialized():
            self._rank, self._ranks = dist.get_rank(group), dist.get_world_size(group)
            if shuffle and seed is None:
                dist.broadcast_object_list(seeds, dist.get_global_rank(group or dist.group.WORLD, 0), group)
        pad = self._ranks > 1 if pad_last_batch is None else pad_last_batch
        self._options = {"batch_size": batch_size, "shuffle": shuffle, "seed": seeds[0], "pad_last_batch": pad}
        # Workers get a copy of this object for each pass, so they count their epochs in shared memory.
        self._epochs = torch.zeros(_MAX_WORKERS, dtype=torch.int64).share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next pass, as when resuming from a checkpoint."""
        self._epochs.fill_(whole_number("epoch", epoch, 0))

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        epoch = int(self._epochs[number])
        self._epochs[number::workers] += 1
        shard = {"num_shards": self._ranks * workers, "shard_index": self._rank + self._ranks * number}
        stream = self._dataset.batches(**self._options | shard)  # type: ignore[arg-type]
        stream._start_at(stream._order, epoch, 0)
        return ((batch, stream.padding) for batch in stream) if self._with_padding else iter(stream)
