"""Runs on each of two ranks, and writes what it got: rank_program.py mpi|gloo HOME FOLDER."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np

import legation


class Broken(list):
    def __getitem__(self, index):
        raise OSError("the disk has gone")


if __name__ == "__main__":
    kind, home, folder = sys.argv[1:]
    if kind == "mpi":
        from mpi4py.MPI import COMM_WORLD

        comm, rank = COMM_WORLD, COMM_WORLD.Get_rank()
    else:
        import torch.distributed as dist

        dist.init_process_group("gloo")
        comm, rank = dist.group.WORLD, dist.get_rank()
    remote = legation.Federation(home).dataset()

    def scatter(dataset, **options):
        return legation.scatter_dataset(dataset if rank == 1 else None, comm, root=1, **options)

    local = scatter([(np.full(1000, at), str(at)) for at in range(11)], shuffle=True, seed=42)
    share = scatter(remote, force_equal_length=False)
    found = {
        "local": [int(name) for _, name in local],
        "local bytes": len(pickle.dumps(local)),
        "remote": [int(label) for _, y in share.batches(50) for label in y],
        "empty": len(scatter([])),
        "errors": [],
    }
    for dataset in (Broken([1, 2]), None):
        try:
            scatter(dataset)
        except legation.LegationError as error:
            found["errors"].append(type(error).__name__)
    if kind == "gloo":
        from torch.utils.data import DataLoader

        from legation.pytorch import ShardedBatches

        loader = DataLoader(ShardedBatches(remote, 32, shuffle=True, with_padding=True), None, num_workers=2)
        found["epochs"] = [[y[: 32 - padding].tolist() for (_, y), padding in loader] for _ in range(2)]
    Path(folder, f"{rank}.json").write_text(json.dumps(found))
