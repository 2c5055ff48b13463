"""`site.state` between rounds.

Each version is a file of its own under a new key, and the director remembers which one a round ended with.
So a task that is repeated starts from the same state as the first time.
"""

import secrets
from pathlib import Path

from legation_shared.errors import NotFound
from legation_shared.experiments.parsing import check_id
from legation_shared.files import check_version, replacing

STATE_VERSION = 1  # the first byte of each file


class States:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, key: str) -> bytes:
        try:
            with open(path := self._folder / check_id(key), "rb") as file:
                check_version(path, int.from_bytes(file.read(1)), STATE_VERSION)
                return file.read()
        except FileNotFoundError:
            raise NotFound("Its site.state is gone. Was the site's home replaced, or a backup restored?") from None

    def save(self, state: bytes, keep: list[str]) -> str:
        with replacing(self._folder / (key := secrets.token_hex(16))) as file:
            file.writelines([bytes([STATE_VERSION]), state])
        for path in self._folder.iterdir():
            if path.name not in (key, *keep):
                path.unlink(missing_ok=True)
        return key
