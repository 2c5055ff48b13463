"""Turns local data into a federation, to try an experiment on sites that differ."""

import math
import mmap
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, Literal

import numpy as np

from legation.data.subsets import HeldRows
from legation.local import LocalFederation
from legation_shared.data.samples import Sample, leaves, stack
from legation_shared.encoding import Buffer, decode, encode
from legation_shared.errors import InvalidArgument, choices, whole_number
from legation_shared.order.indices import Indices
from legation_shared.scratch import Scratch
from legation_shared.streams.dataset import Dataset

_SPLITS = ("equal", "lognormal", "dirichlet")


def simulate(
    data: Any,
    sites: int,
    split: Literal["equal", "lognormal", "dirichlet"] = "equal",
    *,
    seed: int = 0,
    sigma: float = 1.0,
    alpha: float = 0.5,
    label: Callable[[Sample], Any] = lambda sample: sample[1],
    sandbox: bool = False,
) -> LocalFederation:
    """A `LocalFederation` whose sites hold disjoint parts of `data`, each with at least one sample.

    Args:
        data: A dataset, served as "train", or a dict of datasets by name. All are split in the same proportions.
        split: Equal sizes; log-normal sizes, with spread `sigma`; or each label divided by a Dirichlet draw, the
            more unevenly the smaller `alpha` is. `label` gives a sample's label.
        sandbox: Run tasks in the sandbox, as real sites do. It needs bubblewrap.
    """
    sites, seed = whole_number("sites", sites, 1, 256), whole_number("seed", seed, 0, 2**32 - 1)
    if split not in _SPLITS:
        raise InvalidArgument(f"split is {split!r}. {choices(split, _SPLITS)}")
    if not (0 < alpha < math.inf and 0 <= sigma < 100):
        raise InvalidArgument(f"alpha is {alpha} and sigma {sigma}; expected alpha above 0, and sigma from 0 to 100.")
    datasets = {name: Dataset(d) for name, d in (data if isinstance(data, Mapping) else {"train": data}).items()}
    random = np.random.RandomState(seed)
    proportions: dict[Any, Any] = {}

    def proportions_of(group: Any) -> Any:
        if group not in proportions:
            if split == "dirichlet":
                proportions[group] = random.dirichlet([alpha] * sites)
            else:
                proportions[group] = random.lognormal(0, sigma if split == "lognormal" else 0, sites)
        return proportions[group]

    # Once the envoys are online they have the files mapped, so the space is freed when they stop.
    with closing(Scratch()) as scratch:
        folder = scratch.path
        for number, (name, dataset) in enumerate(datasets.items()):
            if len(dataset) < sites:
                raise InvalidArgument(f'"{name}" has {len(dataset)} samples, too few for {sites} sites.')
            groups = _by_label(dataset, label) if split == "dirichlet" else {None: list(range(len(dataset)))}
            for site, indices in enumerate(_divide(groups, proportions_of, sites, random)):
                with open(folder / f"{site}-{number}", "wb") as file:
                    file.writelines(_encoded_share(dataset, indices, seed))
        params = [{"prefix": folder / str(site), "names": list(datasets)} for site in range(sites)]
        width = len(str(sites - 1))
        configs = {f"site{at:0{width}}": {"template": SimulatedSite, "params": p} for at, p in enumerate(params)}
        return LocalFederation(configs, sandbox=sandbox)


def _encoded_share(dataset: Dataset, indices: Indices, seed: int) -> list[Buffer]:
    """The arguments of the `HeldRows` that serve these samples."""
    rows = dataset._lookups.read(indices, seed)
    free = dataset._source.free_fields
    if dataset._functions:
        rows = stack(dataset._samples(rows, indices))
        free = free & {path for path, column in leaves(rows) if isinstance(column, list)}
    return encode((rows, len(indices), sorted(free)))


def _by_label(dataset: Dataset, label: Callable[[Sample], Any]) -> dict[Any, list[int]]:
    groups: dict[Any, list[int]] = {}
    for index, sample in enumerate(dataset):
        try:
            value = np.asarray(label(sample)).item()
        except (LookupError, TypeError, ValueError) as error:
            raise InvalidArgument(
                f"Sample {index} has no single label ({error!r}). Pass label=lambda sample: ..."
            ) from None
        groups.setdefault(value, []).append(index)
    return groups


def _divide(
    groups: dict[Any, list[int]], proportions_of: Callable[[Any], Any], sites: int, random: Any
) -> list[Indices]:
    shares: list[list[int]] = [[] for _ in range(sites)]
    for group, members in groups.items():
        ends = np.cumsum(proportions_of(group))
        cuts = np.rint(ends[:-1] / ends[-1] * len(members)).astype(int)
        for share, part in zip(shares, np.split(random.permutation(members), cuts), strict=True):
            share += part.tolist()
    for share in shares:
        if not share:
            share.append(max(shares, key=len).pop())
    return [np.sort(share) for share in shares]


class SimulatedSite:
    """The descriptor of a simulated site."""

    dataset_description = "Simulated site"

    def __init__(self, prefix: str, names: list[str]) -> None:
        self.dataset_types, self._prefix = names, prefix

    def get_dataset(self, dataset_type: str) -> HeldRows:
        with open(f"{self._prefix}-{self.dataset_types.index(dataset_type)}", "rb") as file:
            return HeldRows(*decode(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))))
