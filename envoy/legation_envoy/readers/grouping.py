"""Which samples belong together, as those of one patient do."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from legation_envoy.readers.labels import folded
from legation_shared.errors import ConfigError


def plain_key(key: object) -> str:
    """One spelling for each id. A spreadsheet turns 007 into 7, and a column with gaps turns it into 7.0."""
    text = folded(key.decode(errors="replace") if isinstance(key, bytes) else key)
    digits = text.removesuffix(".0")
    if not digits.isdigit():
        return text
    return digits.lstrip("0") or "0"


def keys_from_names(names: Sequence[str], pattern: str) -> Any:
    """What a regular expression, or its first group, matches in each name."""
    example = r'such as "^(P\d+)_" in single quotes'
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise ConfigError(f"split.by is {pattern!r}; expected a regular expression, {example}: {error}.") from None
    keys = []
    for name in names:
        if not (found := expression.search(name)):
            raise ConfigError(
                f"split.by is {pattern!r}, which is no column and is not found in the name {name}. Give a regular "
                f"expression that finds the patient in every name, {example}."
            )
        keys.append(found[1 if expression.groups else 0] or "")
    return np.array(keys, object)


def refuse_shared_ids(ids: Mapping[str, Mapping[str, Any]]) -> None:
    """Refuses an id that is in "train" and another dataset. For each dataset, `ids` holds its columns of them."""
    others = [name for name in ids if name != "train"]
    if not others:
        return
    for column, values in ids.get("train", {}).items():
        trained = set(map(folded, set(values))) - {""}
        for name in others:
            if shared := sorted(value for value in set(ids[name][column]) if folded(value) in trained):
                raise ConfigError(
                    f'{len(shared):,} value(s) of "{column}", such as {shared[0]!r:.60}, are in both "train" and '
                    f'"{name}", so scores would be too good. Serve one source with split: {{{name}: 0.2, by: '
                    f"{column}}}. If it is a table's column that stands for no patient, give it type: text."
                )
