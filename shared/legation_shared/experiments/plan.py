"""The settings of an experiment that the director alone acts on."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from legation_protos.v1 import experiments_pb2 as pb
from legation_protos.v1.exchange_pb2 import Signed
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.parsing import parse
from legation_shared.experiments.signatures import still_needed
from legation_shared.experiments.strategies import build_strategy
from legation_shared.order.permutation import Permutation, derive_seed

Count = Annotated[int, pydantic.Field(ge=1, le=10**8)]


@dataclass(frozen=True)
class Plan:
    """What the director alone needs to know of an experiment."""

    sites: Annotated[list[str], pydantic.Field(min_length=1)]
    seed: Annotated[int, pydantic.Field(ge=0, lt=2**64)]
    rounds: Annotated[int, pydantic.Field(ge=0, le=10**8)] = 1
    strategy: tuple[str, dict[str, float]] = ("FedAvg", {})
    fraction: Annotated[float, pydantic.Field(gt=0, le=1)] = 1.0
    min_sites: Count | None = None
    round_timeout: Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)] | None = None
    best: tuple[str, Literal["min", "max"]] | None = None
    keep_rounds: Count = 1
    patience: Count | None = None
    paths: dict[str, str] = field(default_factory=dict)
    """Where the submitter's `files` lay."""
    signatures: list[str] = field(default_factory=list)
    """The user's signed terms, in hex. The director keeps them for the sites, and they are not among the settings."""

    def __post_init__(self) -> None:
        fewest = self.min_sites or self.per_round
        if fewest > self.per_round:
            raise InvalidArgument(f"min_sites is {fewest}, but a round has only {self.per_round} site(s). Lower it.")

    def check_new(self, operations: Collection[str]) -> None:
        """Refuses a plan that cannot give what it asks for. Plans that are already stored are not held to this."""
        build_strategy(*self.strategy).check_sites(self.min_sites or self.per_round)
        validates = "validate" in operations
        if not self.rounds and not validates:
            raise InvalidArgument("rounds is 0, which only validates, but there is no validate function. Pass one.")
        if self.rounds and set(operations) == {"validate"}:
            raise InvalidArgument(f"rounds is {self.rounds}, but there is no train function. Pass one, or rounds=0.")
        if self.patience and not self.best:
            raise InvalidArgument('patience counts the rounds without a better best. Pass best=("loss", "min") too.')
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

    def signed_terms(self) -> list[Signed]:
        return [Signed.FromString(bytes.fromhex(text)) for text in self.signatures]

    def signed(self, terms: Signed) -> "Plan":
        kept = still_needed([*self.signed_terms(), terms])
        return replace(self, signatures=[signed.SerializeToString().hex() for signed in kept])

    def to_message(self) -> pb.Plan:
        name, settings = self.strategy
        fields: dict[str, Any] = {**vars(self), "strategy": name, "strategy_settings": settings}
        del fields["signatures"]
        return pb.Plan(**fields)

    @staticmethod
    def from_message(message: pb.Plan) -> "Plan":
        fields = {name: getattr(message, name) for name in ("seed", "rounds", "fraction", "keep_rounds")}
        for name in ("min_sites", "round_timeout", "patience"):
            if message.HasField(name):
                fields[name] = getattr(message, name)
        strategy = message.strategy, dict(sorted(message.strategy_settings.items()))
        others = {"sites": list(message.sites), "best": tuple(message.best) or None, "paths": dict(message.paths)}
        return parse(Plan, fields | others | {"strategy": strategy})
