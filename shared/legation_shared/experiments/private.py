"""What a job of `fed.train_private` asks for. It travels as JSON, in place of source."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, Literal

import pydantic

from legation_shared.data.survey import Structure, parse_field
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.graphs import DTYPES, parse_graph
from legation_shared.experiments.parsing import parse
from legation_shared.experiments.weights import Entry

MAX_CHARACTERS = 2 << 20
MAX_STEPS = 1_000_000  # over all rounds
VALIDATION_SHARE = 0.25  # of epsilon, which validation would spend if there were no training

Count = Annotated[int, pydantic.Field(ge=1, le=MAX_STEPS)]
Shape = Annotated[list[Annotated[int, pydantic.Field(ge=1, le=1 << 28)]], pydantic.Field(max_length=8)]
Field = tuple[Literal["float32", "int64"], Shape]
"""The dtype that a field of a record is given, and its shape."""


@pydantic.with_config(pydantic.ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Private:
    """Its fields are a stored format, within a job's."""

    epsilon: Annotated[float, pydantic.Field(ge=0.05, le=1e9)]
    delta: Annotated[float, pydantic.Field(ge=1e-9, le=0.1)]
    rounds: Count
    steps: Count
    batch_size: Count
    lr: Annotated[float, pydantic.Field(gt=0, le=1e6)]
    clip: Annotated[float, pydantic.Field(ge=1e-6, le=1e6)]
    fields: tuple[Field, Field]
    """The sample and the target."""
    trained: Annotated[list[str], pydantic.Field(min_length=1)]
    """The names of the weights that are not frozen."""
    graphs: dict[Literal["train", "validate"], Any]
    """Of a record's loss and, if it is validated, of its score."""
    metric: Annotated[str, pydantic.Field(max_length=100)] = "score"

    def to_json(self) -> str:
        return json.dumps(vars(self), separators=(",", ":"))

    def check(self, operations: Collection[str], tensors: list[Entry] | None) -> None:
        """Holds it to its job. A proposal has no `tensors`."""
        if "train" not in self.graphs or set(operations) != self.graphs.keys():
            raise InvalidArgument("A private job must have a graph for train, and one for each other operation.")
        if self.rounds * self.steps > MAX_STEPS:
            raise InvalidArgument(f"rounds times steps is {self.rounds * self.steps:,}; the limit is {MAX_STEPS:,}.")
        if tensors is None:
            return
        dtypes = {name: dtype for name, dtype, _, _ in tensors}
        used = [node.arguments[0] for graph in self.graphs.values() for node in graph if node.operator == "weight"]
        for name, allowed in (dict.fromkeys(used, DTYPES) | dict.fromkeys(self.trained, DTYPES[:1])).items():
            if dtypes.get(name) not in allowed:
                raise InvalidArgument(
                    f"The tensor {name!r:.100} is {dtypes.get(name, 'missing')}; private training needs float32. Call "
                    "model.float()."
                )
        if len(set(self.trained)) < len(self.trained):
            raise InvalidArgument("A private job names a trained tensor twice.")

    def in_words(self) -> str:
        return (
            f"epsilon {self.epsilon:g} and delta {self.delta:g} in all, for {self.steps:,} step(s) a round on about "
            f"{self.batch_size:,} records, clipped to {self.clip:g}. None of the user's code runs."
        )


def fields_of(structure: Structure, dataset: str) -> tuple[Field, Field]:
    """How a dataset's records reach the model. Floats become float32, as do samples of bytes or truths."""
    if not isinstance(structure, list) or list(map(type, structure)) != [str, str]:
        raise InvalidArgument(
            f'Private training needs records that are a sample and a target; those of "{dataset}" are not.'
        )
    fields: list[Field] = []
    for at, (dtype, shape) in enumerate(parse_field(str(leaf)) for leaf in structure):
        if not re.fullmatch(r"bool|u?int\d+|b?float\d+", dtype) or not all(isinstance(n, int) and n > 0 for n in shape):
            raise InvalidArgument(f'Private training needs numbers in a fixed shape; "{dataset}" has {structure[at]}.')
        is_float = "float" in dtype or (at == 0 and dtype in ("uint8", "bool"))
        fields.append(("float32" if is_float else "int64", [int(str(size)) for size in shape]))
    return fields[0], fields[1]


@lru_cache(maxsize=8)
def parse_private(text: str) -> Private:
    if len(text) > MAX_CHARACTERS:
        raise InvalidArgument(f"The model's graph has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        raise InvalidArgument("A private job's settings are not JSON of ordinary depth.") from None
    private = parse(Private, given)
    return replace(private, graphs={name: parse_graph(graph) for name, graph in private.graphs.items()})
