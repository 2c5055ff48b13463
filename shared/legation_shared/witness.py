"""Notices that a growing file has lost its end, which no checksum inside that file can show."""

import json
import os
from pathlib import Path

from legation_shared.errors import ConfigError
from legation_shared.files import owner_only, read_record, with_checksum

_BYTES = 128


class Witness:
    """A count that is kept beside a file, and raised after each durable write to that file.

    It is overwritten in place, so it works on a full disk. It is not synced: after a power cut it may be behind,
    but never ahead.
    """

    def __init__(self, of: Path) -> None:
        self.path = of.with_name(f"{of.name}.witness")

    def count(self) -> int | None:
        """The last count written, or None if the witness itself is missing or damaged."""
        try:
            return int(read_record(self.path)["count"])
        except ConfigError:
            return None

    def write(self, count: int) -> None:
        descriptor = owner_only(str(self.path), os.O_WRONLY | os.O_CREAT)
        try:
            os.write(descriptor, json.dumps(with_checksum({"count": count})).encode().ljust(_BYTES))
        finally:
            os.close(descriptor)
