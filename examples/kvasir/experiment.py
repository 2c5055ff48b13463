"""A small U-Net, scored by Dice, at two sites on this machine: python experiment.py [ROUNDS]"""

import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import nn

import legation


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.ReLU())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([block(3, 8), block(8, 16), block(16, 32)])
        self.up = nn.ModuleList([block(32 + 16, 16), block(16 + 8, 8)])
        self.out = nn.Conv2d(8, 1, 1)

    def forward(self, images):
        x, skips = images.permute(0, 3, 1, 2) / 255, []
        for layer in self.down:
            skips.append(x := layer(nn.functional.max_pool2d(x, 2) if skips else x))
        for layer, skip in zip(self.up, skips[-2::-1], strict=True):
            x = layer(torch.cat([nn.functional.interpolate(x, skip.shape[2:]), skip], 1))
        return self.out(x)[:, 0].sigmoid()


def dice(predicted, masks):
    return (2 * (predicted * masks).sum((1, 2)) + 1) / (predicted.sum((1, 2)) + masks.sum((1, 2)) + 1)


def restored(site, weights):
    model = UNet()
    model.load_state_dict(weights)
    return model.to(site.device)


def batches(site, **options):
    return ([torch.from_numpy(a).to(site.device) for a in batch] for batch in site.data.batches(4, **options))


def train(site, weights, lr=0.01):
    model = restored(site, weights)
    optimiser = torch.optim.Adam(model.parameters(), lr)
    for images, masks in batches(site, shuffle=True):
        optimiser.zero_grad()
        (1 - dice(model(images), masks)).mean().backward()
        optimiser.step()
    return model.state_dict()


@torch.no_grad()
def validate(site, weights):
    model = restored(site, weights).eval()
    return {"dice": torch.cat([dice(model(images) > 0.5, masks) for images, masks in batches(site)]).mean()}


if __name__ == "__main__":
    torch.manual_seed(0)
    initial = UNet().state_dict()
    with legation.LocalFederation({path.stem: path for path in Path(__file__).parent.glob("site*.yaml")}) as fed:
        # First try the code here, on random data of the sites' shapes.
        dummy = SimpleNamespace(data=legation.Dataset(fed.dummy_shard(size=4).get_dataset("train")), device="cpu")
        validate(dummy, train(dummy, initial))

        rounds = int(sys.argv[1]) if sys.argv[1:] else 10
        exp = fed.submit(train, initial, rounds, validate=validate, best=("dice", "max"), seed=0).wait()
        print(f"dice {exp.metrics[-1]['dice']:.3f}")
