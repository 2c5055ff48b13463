"""An embedding, scored by rank-1 and mAP, at two sites on this machine: python experiment.py [ROUNDS]"""

import sys
from pathlib import Path

import torch
from torch import nn

import legation


class Embedding(nn.Sequential):
    def __init__(self):
        stages = [(nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in ((3, 16), (16, 32), (32, 64))]
        layers = [layer for stage in stages for layer in stage]
        super().__init__(*layers, nn.AdaptiveAvgPool2d((4, 1)), nn.Flatten(), nn.Linear(256, 64))

    def forward(self, images):
        return nn.functional.normalize(super().forward(images.permute(0, 3, 1, 2) / 255))


def restored(site, weights):
    model = Embedding()
    model.load_state_dict(weights)
    return model.to(site.device)


def embedded(site, model, stream):
    for images, (people, cameras) in stream:
        images, people, cameras = (torch.from_numpy(array).to(site.device) for array in (images, people, cameras))
        yield model(images), people, cameras


def train(site, weights, lr=0.001):
    """Each image is drawn towards the others of its person in the batch."""
    model = restored(site, weights)
    optimiser = torch.optim.Adam(model.parameters(), lr)
    for vectors, people, _ in embedded(site, model, site.data.batches(256, shuffle=True)):
        itself = torch.eye(len(people), dtype=torch.bool, device=site.device)
        if (pairs := (people[:, None] == people) & ~itself).any():
            optimiser.zero_grad()
            (-(vectors @ vectors.T / 0.1).masked_fill(itself, -1e4).log_softmax(1)[pairs].mean()).backward()
            optimiser.step()
    return model.state_dict()


@torch.no_grad()
def validate(site, weights):
    """As the benchmark does, it ignores gallery images of the query's person from the query's own camera."""
    model = restored(site, weights).eval()
    gallery, people, cameras = map(
        torch.cat, zip(*embedded(site, model, site.dataset("gallery").batches(256)), strict=True)
    )
    firsts, precisions = [], []
    for batch in embedded(site, model, site.data.batches(256)):
        for vector, person, camera in zip(*batch, strict=True):
            counted = (people != person) | (cameras != camera)
            hits = (people[counted] == person)[(gallery[counted] @ vector).argsort(descending=True)]
            if hits.any():
                ranks = hits.nonzero()[:, 0].cpu() + 1
                firsts.append(float(hits[0]))
                precisions.append(float((torch.arange(1, len(ranks) + 1) / ranks).mean()))
    return {"rank1": sum(firsts) / len(firsts), "mAP": sum(precisions) / len(firsts), "num_examples": len(firsts)}


if __name__ == "__main__":
    torch.manual_seed(0)
    rounds = int(sys.argv[1]) if sys.argv[1:] else 10
    with legation.LocalFederation({path.stem: path for path in Path(__file__).parent.glob("site*.yaml")}) as fed:
        weights = Embedding().state_dict()
        exp = fed.submit(train, weights, rounds, validate=validate, validate_on="query", datasets=["gallery"], seed=0)
        last = exp.wait().metrics[-1]
        print(f"rank1 {last['rank1']:.3f} mAP {last['mAP']:.3f}")
