"""The append-only record of who did what: one JSON object a line."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from legation_shared.files import check_version, owner_only, private_folder

AUDIT_VERSION = 1


class Audit:
    """Several processes may add to one log. A failed write raises, so that nothing happens unrecorded."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "audit.jsonl"

    def record(self, event: str, **facts: Any) -> None:
        entry = {"version": AUDIT_VERSION, "time": datetime.now(UTC).isoformat(timespec="milliseconds"), "event": event}
        private_folder(self.path.parent)
        with open(self.path, "ab", opener=owner_only) as file:
            # The line break comes first, so that an entry cut short cannot swallow the next.
            file.write(b"\n" + json.dumps(entry | facts).encode())

    def entries(self) -> Iterator[dict[str, Any]]:
        with open(self.path, "rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    entry = dict(json.loads(line))
                except (ValueError, TypeError):
                    if line.strip():
                        yield {"time": "", "event": "damaged entry", "line": number}
                    continue
                check_version(self.path, entry.pop("version", None), AUDIT_VERSION)
                yield entry
