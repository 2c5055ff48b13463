"""The TFRecord reader."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from legation_envoy.readers.base import Fields, Reader, Records, as_list, by_dataset
from legation_envoy.readers.cache import cached_if_large, content_version
from legation_envoy.readers.paths import find_files
from legation_envoy.readers.tfrecord.census import Census
from legation_envoy.readers.tfrecord.examples import BadRecord, messages, parse_each, parse_in_step
from legation_envoy.readers.tfrecord.features import Feature, SequenceFeature, feature_from
from legation_envoy.readers.tfrecord.files import RecordFiles
from legation_envoy.readers.tfrecord.spans import pieces
from legation_shared.data.samples import Rows
from legation_shared.errors import ConfigError, SampleError, choices
from legation_shared.order.indices import Indices

_FIRST_LOOK = 64  # records
_CENSUS_BYTES = 2 << 20
_IN_STEP_FROM = 48  # records; for fewer, NumPy's calls cost more than protobuf's


class TFRecord(Reader):
    """Examples or SequenceExamples, plain or compressed with GZIP or ZLIB. Samples are dicts of features.

    Args:
        features: By name. Without them, they are inferred from all records of the first dataset.
        index_path: DALI index files, shaped like `path`. Without them, an index is built and cached.
        sample, target: A feature's name or a list of names. With them, samples are pairs.
        raw: Give each record's bytes, unparsed.
    """

    def __init__(
        self,
        path: Any,
        features: Mapping[str, Any] | None = None,
        index_path: Any = None,
        shard_id: int = 0,
        num_shards: int = 1,
        *,
        sample: Fields = None,
        target: Fields = None,
        raw: bool = False,
        description: str = "",
    ) -> None:
        super().__init__(path, sample, target, shard_id, num_shards, description)
        if features is not None and (raw or not features or not isinstance(features, Mapping)):
            raise ConfigError(f"features is {features!r}; expected features by name, or none at all together with raw.")
        self._refuse_shared_files({name: find_files(paths) for name, paths in self._paths.items()})
        self._indexes = by_dataset(index_path)
        self.features = {str(key): feature_from(key, given) for key, given in (features or {}).items()}
        self._declared = set(self.features)
        if features:
            self._check_spelling()
        elif not raw:
            self._first_census = self._examples(self.dataset_types[0], {}).census()
            self.features = self._first_census.inferred()

    def _check_spelling(self) -> None:
        """Refuses a feature that no record has, where that would give only defaults or empty lists."""
        lacking = {key for key in self._used(self.features) if self.features[key].optional}
        known: set[str] = set()
        for most in (_FIRST_LOOK, None):
            for name in self.dataset_types:
                if lacking - known:
                    known |= self._examples(name, {}).census(most).names()
        if missing := sorted(lacking - known):
            raise ConfigError(
                f'features names "{missing[0]}", which no record has. Correct it, or take it out. '
                f"{choices(missing[0], sorted(filter(str.isprintable, known)))}"
            )

    def _given_names(self) -> set[str]:
        return super()._given_names() | self._declared

    def _used(self, features: dict[str, Feature]) -> dict[str, Feature]:
        used = as_list(self._sample) + as_list(self._target)
        return {key: features[key] for key in used} if self._sample and set(used) <= features.keys() else features

    def _open(self, dataset_type: str) -> "_Examples":
        features = self.features
        if features and not self._declared and dataset_type != self.dataset_types[0]:
            features = self._first_census.including(self._examples(dataset_type, {}).census()).inferred()
        return self._examples(dataset_type, self._used(features))

    def _examples(self, dataset_type: str, features: dict[str, Feature]) -> "_Examples":
        files, indexes = find_files(self._paths[dataset_type]), self._indexes.get(dataset_type)
        return _Examples(files, find_files(indexes, (".idx", ".index")) if indexes else None, features)


class _Examples(Records):
    def __init__(self, files: list[Path], indexes: list[Path] | None, features: dict[str, Feature]) -> None:
        self._files, self._records, self._features = files, RecordFiles(files, indexes), features
        self.version = content_version(files)
        self.length, self.names = self._records.length, list(features) or None
        self.free = [key + suffix for key, feature in features.items() for suffix in feature.free]
        self._dtypes = {key: f.dtype for key, f in features.items() if not isinstance(f, SequenceFeature)}

    @contextmanager
    def _naming(self, indices: Indices) -> Iterator[None]:
        try:
            yield
        except BadRecord as error:
            raise SampleError(f"{self._records.where(indices[error.position])}: {error.cause}.") from None

    def census(self, most: int | None = None) -> Census:
        """The census of the first `most` records, or of all."""

        def count() -> bytes:
            census = Census()
            for block in self._records.blocks(_CENSUS_BYTES):
                indices = block[:most]
                with self._naming(indices):
                    census.add(*self._records.payloads(indices))
                if most:
                    break
            return census.to_json()

        return Census.from_json(count() if most else cached_if_large("census", self._files, count, 2 * _CENSUS_BYTES))

    def read(self, indices: Indices) -> Rows:
        payloads = self._records.payloads(indices)
        if not self._features:
            return pieces(*payloads)
        with self._naming(indices):
            in_step = len(indices) >= _IN_STEP_FROM and len(self._dtypes) == len(self._features)
            columns = parse_in_step(*payloads, self._dtypes) if in_step else None
            if not columns:
                examples = messages(pieces(*payloads))
                columns = parse_each(examples, self._dtypes)
            return {
                key: f.sequences(key, examples) if isinstance(f, SequenceFeature) else f.rows(key, columns[key])
                for key, f in self._features.items()
            }
