"""Notices that a file which is being served has been written to."""

import os
from pathlib import Path

from legation_shared.errors import DataChanged


class Stamp:
    """A file's size and time of change when it was opened."""

    def __init__(self, path: str | Path) -> None:
        self._path = path
        self._then = self._now()

    def _now(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns

    def check(self) -> None:
        if self._now() != self._then:
            raise changed(self._path)


def changed(path: object) -> DataChanged:
    return DataChanged(f"{path} has changed since it was opened. Open it again, or restart the envoy.")
