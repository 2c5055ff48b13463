"""The TFRecord reader."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from legation_envoy.readers.base import Fields, Reader, as_list
from legation_envoy.readers.cache import content_version
from legation_envoy.readers.paths import find_files
from legation_envoy.readers.tfrecord.examples import BadRecord, messages, parse_each, parse_in_step
from legation_envoy.readers.tfrecord.features import Feature, SequenceFeature, feature_from, infer_features
from legation_envoy.readers.tfrecord.files import RecordFiles
from legation_envoy.readers.tfrecord.spans import pieces
from legation_shared.data.samples import Rows
from legation_shared.errors import ConfigError, SampleError
from legation_shared.order.indices import Indices

_INFER_FROM = 256  # records, spread over the files
_IN_STEP_FROM = 48  # records; for fewer, NumPy's calls cost more than protobuf's


class TFRecord(Reader):
    """Examples or SequenceExamples, plain or compressed with GZIP or ZLIB. Samples are dicts of features.

    Args:
        features: By name. Without them, they are inferred from the first dataset.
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
        self._indexes = index_path if isinstance(index_path, Mapping) else {"train": index_path}
        self.features = {str(key): feature_from(key, given) for key, given in (features or {}).items()}
        if not (features or raw):
            self.features = self._open(self.dataset_types[0]).infer()

    def _open(self, dataset_type: str) -> "_Examples":
        files, indexes = find_files(self._paths[dataset_type]), self._indexes.get(dataset_type)
        records = RecordFiles(files, find_files(indexes, (".idx", ".index")) if indexes else None)
        used = as_list(self._sample) + as_list(self._target)
        wanted = used if self._sample and set(used) <= self.features.keys() else self.features
        return _Examples(records, {key: self.features[key] for key in wanted}, content_version(files))


class _Examples:
    def __init__(self, records: RecordFiles, features: dict[str, Feature], version: str) -> None:
        self._records, self._features, self.version = records, features, version
        self.length, self.names = records.length, list(features) or None
        self.free = [key + suffix for key, feature in features.items() for suffix in feature.free]
        self._dtypes = {key: f.dtype for key, f in features.items() if not isinstance(f, SequenceFeature)}

    @contextmanager
    def _naming(self, indices: Indices) -> Iterator[None]:
        try:
            yield
        except BadRecord as error:
            raise SampleError(f"{self._records.where(indices[error.position])}: {error.cause}.") from None

    def infer(self) -> dict[str, Feature]:
        examples = []
        for index in np.unique(np.linspace(0, self.length - 1, min(self.length, _INFER_FROM)).astype(np.int64)):
            with self._naming(indices := np.array([index])):
                examples += messages(self.read(indices))
        if not (features := infer_features(examples)):
            raise ConfigError(f"The {self.length} record(s) hold no features. Check the path, or set raw.")
        return features

    def read(self, indices: Indices) -> Rows:
        payloads = self._records.payloads(indices)
        if not self._features:
            return pieces(*payloads)
        with self._naming(indices):
            in_step = len(indices) >= _IN_STEP_FROM and len(self._dtypes) == len(self._features)
            if not (columns := parse_in_step(*payloads, self._dtypes) if in_step else None):
                examples = messages(pieces(*payloads))
                columns = parse_each(examples, self._dtypes)
            return {
                key: f.sequences(key, examples) if isinstance(f, SequenceFeature) else f.rows(key, columns[key])
                for key, f in self._features.items()
            }
