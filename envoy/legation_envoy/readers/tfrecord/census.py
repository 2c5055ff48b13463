"""Finds which features the records hold, by looking at every one of them."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from legation_envoy.readers.tfrecord.examples import messages, parse_in_step
from legation_envoy.readers.tfrecord.features import Feature, FixedLenFeature, SequenceFeature, VarLenFeature
from legation_envoy.readers.tfrecord.spans import pieces
from legation_shared.errors import ConfigError
from legation_shared.order.indices import Indices


@dataclass
class Seen:
    """What has been seen of one feature, or of the steps of one feature list."""

    times: int = 0
    dtypes: list[str] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    """The fewest and the most values."""

    def add(self, times: int, dtypes: Iterable[str], counts: Iterable[int]) -> None:
        self.times += times
        self.dtypes = sorted({*self.dtypes, *dtypes})
        if counts := [*self.counts, *counts]:
            self.counts = [min(counts), max(counts)]

    def add_messages(self, features: list[Any]) -> None:
        kinds = [feature.WhichOneof("kind") for feature in features]
        counts = {len(getattr(f, kind).values) if kind else 0 for f, kind in zip(features, kinds, strict=True)}
        self.add(len(features), filter(None, kinds), counts)

    def feature(self, key: str, always: bool) -> FixedLenFeature | VarLenFeature:
        """It is fixed if it is `always` there with equally many values. A single value is a scalar."""
        if len(self.dtypes) > 1:
            raise ConfigError(
                f'"{key}" holds {" in some records and ".join(self.dtypes)} in others. Rewrite the files.'
            )
        dtype = self.dtypes[0] if self.dtypes else "string"
        fewest, most = self.counts or (0, 0)
        if always and 0 < fewest == most:
            return FixedLenFeature([most] if most > 1 else [], dtype)
        return VarLenFeature(dtype)


@dataclass
class Census:
    records: int = 0
    features: dict[str, Seen] = field(default_factory=dict)
    sequences: dict[str, Seen] = field(default_factory=dict)

    def names(self) -> set[str]:
        return self.features.keys() | self.sequences.keys()

    def add(self, buffer: Any, starts: Indices, stops: Indices) -> None:
        """Counts a block of payloads."""
        self.records += len(starts)
        dtypes = {key: seen.dtypes[0] for key, seen in self.features.items() if seen.dtypes}
        if dtypes and (columns := parse_in_step(buffer, starts, stops, dtypes, only=True)):
            for key, column in columns.items():
                if len(counts := column.counts[column.counts >= 0]):
                    self.features[key].add(len(counts), (), (int(counts.min()), int(counts.max())))
            return
        features: dict[str, list[Any]] = {}
        steps: dict[str, list[Any]] = {}
        for example in messages(pieces(buffer, starts, stops)):
            for key, feature in example.features.by_name.items():
                features.setdefault(key, []).append(feature)
            for key, sequence in example.sequences.by_name.items():
                steps.setdefault(key, []).extend(sequence.steps)
        for seen, found in ((self.features, features), (self.sequences, steps)):
            for key in found:
                seen.setdefault(key, Seen()).add_messages(found[key])

    def including(self, other: "Census") -> "Census":
        """This census, with what `other` has seen of the same names."""
        both = Census.from_json(self.to_json())
        both.records += other.records
        for ours, theirs in ((both.features, other.features), (both.sequences, other.sequences)):
            for key in ours.keys() & theirs.keys():
                ours[key].add(theirs[key].times, theirs[key].dtypes, theirs[key].counts)
        return both

    def inferred(self) -> dict[str, Feature]:
        if not self.names():
            raise ConfigError(f"The {self.records} record(s) hold no features. Check the path, or set raw.")
        # Other messages can parse as an Example, with their own bytes for names.
        if not all(map(str.isprintable, self.names())):
            raise ConfigError(
                "The records are not Examples or SequenceExamples; they may be lists of Examples, as TensorFlow "
                "Ranking writes. Set raw, and parse them yourself."
            )
        if twice := sorted(self.features.keys() & self.sequences.keys()):
            raise ConfigError(f'"{twice[0]}" is both a feature and a feature list. Say which to read in features.')
        found: dict[str, Feature] = {}
        for key, seen in sorted(self.features.items()):
            found[key] = seen.feature(key, always=seen.times == self.records)
        for key, seen in sorted(self.sequences.items()):
            found[key] = SequenceFeature(seen.feature(key, always=True))
        return found

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @staticmethod
    def from_json(text: bytes) -> "Census":
        records, *groups = json.loads(text).values()
        return Census(records, *({key: Seen(**seen) for key, seen in group.items()} for group in groups))
