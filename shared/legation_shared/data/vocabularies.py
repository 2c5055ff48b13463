"""What a site's numbers stand for. Sites compare digests, since the names themselves can be confidential."""

import hashlib
import json
from typing import Any, NamedTuple

PARAMS = ("classes", "columns", "floats", "target")
"""The keys whose lines can be put under `params` as they are."""


class Vocabulary(NamedTuple):
    compared: list[str]
    """The names in order, with differences that do not matter removed."""
    written: bool
    """Whether they stand in the site's config, which makes them public."""
    line: str
    """How an operator is shown them, or "" if there is nothing to show."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.compared).encode()).hexdigest()[:32]


def line_for(key: str, value: Any) -> str:
    """A line of a config, or "" for an empty value."""
    return f"{key}: {json.dumps(value, ensure_ascii=False)}" if value else ""
