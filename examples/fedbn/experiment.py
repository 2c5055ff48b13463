"""FedBN (Li et al., 2021) beside FedAvg, scored by the pooled AUC, at three sites: python experiment.py [ROUNDS]

Under FedBN each site keeps its normalisation layers in `site.state`, and only the rest is averaged. Its operator
gets the site's whole model with: legation envoy export fedbn -o models
"""

import sys

import torch
from scanner_shard import Scanner
from torch import nn

import legation
from legation import metrics

SCANNERS = {
    "oslo": {"seed": 1, "gain": 1, "offset": 0, "prevalence": 0.4},
    "lima": {"seed": 2, "gain": 4, "offset": 20, "prevalence": 0.3},
    "pune": {"seed": 3, "gain": 0.5, "offset": -10, "prevalence": 0.5},
}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8)
        self.layers = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, x):
        return self.layers(self.norm(x))[:, 0]


def restored(site, weights):
    model = Net()
    model.load_state_dict(model.state_dict() | site.state | weights)
    return model


def train(site, weights, lr=0.05):
    model = restored(site, weights)
    optimiser = torch.optim.SGD(model.parameters(), lr)
    for x, y in site.data.batches(30, shuffle=True):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(torch.from_numpy(x)), torch.from_numpy(y)).backward()
        optimiser.step()
    trained = model.state_dict()
    site.state = {name: value for name, value in trained.items() if name not in weights}
    return {name: trained[name] for name in weights}


@torch.no_grad()
def validate(site, weights):
    model = restored(site, weights).eval()
    site.save("personal", model)
    return {"auc": sum(metrics.AUC(model(torch.from_numpy(x)), y) for x, y in site.data.batches(256))}


if __name__ == "__main__":
    torch.manual_seed(0)
    whole = Net().state_dict()
    shared = {name: value for name, value in whole.items() if not name.startswith("norm.")}
    rounds = int(sys.argv[1]) if sys.argv[1:] else 10
    with legation.LocalFederation({name: {"template": Scanner, "params": p} for name, p in SCANNERS.items()}) as fed:
        for name, weights in (("fedavg", whole), ("fedbn", shared)):
            exp = fed.submit(train, weights, rounds, validate=validate, best=("auc", "max"), name=name, seed=0).wait()
            print(f"{name} {exp.metrics[-1]['auc']:.3f}")
