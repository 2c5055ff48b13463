"""What a site's numbers stand for. Sites compare digests, since the names themselves can be confidential."""

import hashlib
import json
from typing import NamedTuple


class Vocabulary(NamedTuple):
    compared: list[str]
    """The names in order, with differences that do not matter removed."""
    written: bool
    """Whether they stand in the site's config, which makes them public."""
    shown: list[str]

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.compared).encode()).hexdigest()[:32]

    def line(self, key: str) -> str:
        """For a config file."""
        return f"{key}: {json.dumps(self.shown[0] if key == 'target' else self.shown, ensure_ascii=False)}"
