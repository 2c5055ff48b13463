"""`site.state` between rounds.

Each version is a file of its own under a new key, and the director remembers which one a round ended with.
So a task that is repeated starts from the same state as the first time.
"""

import secrets
from pathlib import Path

from legation_shared.checksums import checked_content, write_checked
from legation_shared.encoding import PREFIX
from legation_shared.errors import Damaged
from legation_shared.experiments.job import ID_PATTERN, check_id


class States:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, key: str) -> bytes:
        """Raises FileNotFoundError or Damaged, which name the file."""
        path = self._folder / check_id(key)
        data = path.read_bytes()
        if data[:1] != b"\1":
            return checked_content(path, data)
        state = data[1:]  # version 1 has no checksum, but the state begins with its own size
        if len(state) < PREFIX.size or PREFIX.unpack_from(state)[0] != len(state):
            raise Damaged(f"{path} is damaged.")
        return state

    def save(self, state: bytes, keep: list[str]) -> str:
        """Returns the new key. Of the older versions, only those in `keep` stay."""
        for path in self._folder.glob(ID_PATTERN):
            if path.name not in keep:
                path.unlink(missing_ok=True)
        key = secrets.token_hex(16)
        write_checked(self._folder / key, [state])
        return key
