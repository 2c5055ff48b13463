"""The settings of an experiment that the director alone acts on."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pydantic

from legation_shared.errors import InvalidArgument
from legation_shared.experiments.strategies import build_strategy
from legation_shared.order.permutation import Permutation, derive_seed

Count = Annotated[int, pydantic.Field(ge=1, le=10**8)]


@dataclass(frozen=True)
class Plan:
    """What the director alone needs to know of an experiment."""

    sites: Annotated[list[str], pydantic.Field(min_length=1)]
    seed: Annotated[int, pydantic.Field(ge=0, lt=2**64)]
    rounds: Count = 1
    strategy: tuple[str, dict[str, float]] = ("FedAvg", {})
    fraction: Annotated[float, pydantic.Field(gt=0, le=1)] = 1.0
    min_sites: Count | None = None
    round_timeout: Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)] | None = None
    best: tuple[str, Literal["min", "max"]] | None = None
    keep_rounds: Count = 1

    def __post_init__(self) -> None:
        fewest = self.min_sites or self.per_round
        if fewest > self.per_round:
            raise InvalidArgument(f"min_sites is {fewest}, but a round has only {self.per_round} site(s). Lower it.")

    def check_new(self, validates: bool) -> None:
        """Refuses a plan that cannot give what it asks for. Plans that are already stored are not held to this."""
        build_strategy(*self.strategy).check_sites(self.min_sites or self.per_round)
        if self.best and not validates and self.per_round < len(self.sites):
            raise InvalidArgument(
                "With fraction, each round's training metrics come from other sites, so best cannot compare them. "
                "Add a validate function, which all sites run."
            )

    @property
    def per_round(self) -> int:
        return max(1, math.ceil(self.fraction * len(self.sites) - 1e-9))

    def sampled(self, number: int) -> list[str]:
        if self.per_round == len(self.sites):
            return self.sites
        order = Permutation(len(self.sites), derive_seed(self.seed, "sites"), number)
        return sorted(self.sites[at] for at in order(np.arange(self.per_round)))
