"""Notices that a growing file has lost its end, which no checksum inside that file can show."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from legation_shared.errors import ConfigError
from legation_shared.files import owner_only, read_record, with_checksum

_BYTES = 256


@dataclass(frozen=True)
class Mark:
    count: int
    head: str = ""
    """For a chain of hashes, the last one."""


class Witness:
    """A count that is kept beside a file, and raised after each durable write to that file.

    It is overwritten in place, so it works on a full disk. It is not synced: after a power cut it may be behind,
    but never ahead.
    """

    def __init__(self, of: Path) -> None:
        self.path = of.with_name(f"{of.name}.witness")

    def read(self) -> Mark | None:
        """What was last written, or None if the witness itself is missing or damaged."""
        try:
            return Mark(**read_record(self.path))
        except ConfigError:
            return None

    def write(self, mark: Mark) -> None:
        descriptor = owner_only(str(self.path), os.O_WRONLY | os.O_CREAT)
        try:
            os.write(descriptor, json.dumps(with_checksum(vars(mark))).encode().ljust(_BYTES))
        finally:
            os.close(descriptor)
