"""Data-parallel training on a stream from three sites.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/torchrun_digits.py
"""

import contextlib

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

import legation
from legation.pytorch import ShardedBatches


def main(stack):
    # Rank 0 starts a federation for the example. With a real one, every rank calls legation.Federation().
    home = [None]
    if dist.get_rank() == 0:
        sites = {
            f"site{n}": {"template": "legation.demo.digits.Digits", "params": {"site": n, "sites": 3}} for n in range(3)
        }
        home = [stack.enter_context(legation.LocalFederation(sites)).home]
    dist.broadcast_object_list(home)
    fed = stack.enter_context(legation.Federation(home[0]))

    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Flatten(), nn.Linear(64, 10)))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
    batches = ShardedBatches(fed.dataset("train"), 16, shuffle=True, seed=0)
    loader = DataLoader(batches, batch_size=None, num_workers=1)
    for _ in range(10):
        for images, labels in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images / 16), labels).backward()
            optimiser.step()

    if dist.get_rank() == 0:
        images, labels = map(torch.from_numpy, next(fed.dataset("val").batches(1000)))
        print(f"accuracy {(model.module(images / 16).argmax(1) == labels).float().mean():.1%}")
    dist.barrier()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    with contextlib.ExitStack() as resources:
        main(resources)
    dist.destroy_process_group()
