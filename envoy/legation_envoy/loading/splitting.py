"""Makes several datasets of one, as a config's `split` says.

Which side a sample is on follows from its key alone, or without `by` from the source's length. Neither may change
in a later release, or a model would be validated on what it was trained on.
"""

import hashlib
from typing import Any

import numpy as np

from legation_envoy.config import Split
from legation_envoy.readers.base import ReaderDataset
from legation_envoy.readers.grouping import plain_key, refuse_shared_ids
from legation_shared.data.reading import RowReader
from legation_shared.data.samples import leaves
from legation_shared.errors import ConfigError, choices
from legation_shared.order.indices import Indices
from legation_shared.order.permutation import Permutation

_SAMPLES_AT_ONCE = 256


def split_names(split: Split) -> list[str]:
    return ["train", *sorted(split.shares, key=lambda name: (name != "val", name))]


def divide(source: RowReader, split: Split) -> dict[str, Indices]:
    """The samples of each dataset, in the source's order."""
    if split.by is None:
        places = (Permutation(source.length, 0, 0)(np.arange(source.length)) + 0.5) / max(source.length, 1)
    else:
        places = _places(_keys(source, split.by), split.by)
    others = split_names(split)[1:]
    sides = np.cumsum([split.shares[name] for name in others]).searchsorted(places, "right")
    parts = {name: np.flatnonzero(sides == side) for side, name in enumerate([*others, "train"])}
    for name, part in parts.items():
        if not len(part):
            raise ConfigError(
                f'split leaves "{name}" empty, as there are only {len(np.unique(places)):,} '
                f"{f'value(s) of {split.by}' if split.by else 'sample(s)'}. Give it a larger share."
            )
    if isinstance(source.dataset, ReaderDataset):
        ids = source.dataset.ids()
        refuse_shared_ids({name: {key: ids[key][part] for key in ids} for name, part in parts.items()})
    return parts


def _places(keys: Any, by: str) -> Any:
    """For each key, a number from 0 to 1 that depends on nothing else."""
    keys = keys.tolist()
    place_of = {}
    for key in set(keys):
        if key is None or key != key or not (plain := plain_key(key)):
            at = next(at for at, other in enumerate(keys) if other is key or other == key)
            raise ConfigError(f"split.by is {by}, which sample {at + 1} lacks. Fill it in, or remove the sample.")
        place_of[key] = int.from_bytes(hashlib.sha256(plain.encode()).digest()[:6]) / 2**48
    return np.fromiter(map(place_of.__getitem__, keys), float, len(keys))


def _keys(source: RowReader, by: str) -> Any:
    """From the dataset's `split_keys`, or else from that field of its samples."""
    keys = source.dataset.split_keys(by) if hasattr(source.dataset, "split_keys") else None
    if keys is None:
        keys = []
        for start in range(0, source.length, _SAMPLES_AT_ONCE):
            fields = dict(leaves(source.read(np.arange(start, min(start + _SAMPLES_AT_ONCE, source.length)), 0)))
            if by not in fields or np.ndim(fields[by]) != 1:
                raise ConfigError(
                    f'split.by is "{by}"; expected a field that holds one value in each sample, or a dataset with a '
                    f"method split_keys(by). {choices(by, fields)}"
                )
            keys += list(fields[by])
    if len(keys) != source.length:
        raise ConfigError(f"split_keys gave {len(keys):,} keys; expected one for each of {source.length:,} samples.")
    return np.fromiter(keys, object, len(keys))
