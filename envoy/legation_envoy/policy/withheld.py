"""Messages that may hold site data, kept under their ids until the operator releases one."""

import re
import secrets
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from legation_shared.audit import Audit
from legation_shared.errors import NotFound
from legation_shared.files import read_record, write_record

MAX_KEPT = 1000
_ID_BYTES = 4
_PATTERN = "[0-9a-f]" * 2 * _ID_BYTES


def new_message_id() -> str:
    return secrets.token_hex(_ID_BYTES)


@dataclass(frozen=True)
class Message:
    """Its fields are a stored format."""

    id: str
    time: str
    experiment_id: str
    experiment: str
    user: str
    text: str
    released: bool = False


class Withheld:
    def __init__(self, folder: Path) -> None:
        self._folder, self._audit = folder / "errors", Audit(folder)

    def _paths(self) -> list[Path]:
        """Oldest first."""
        return sorted(self._folder.glob(_PATTERN), key=lambda path: path.stat().st_mtime_ns)

    def add(self, message: Message) -> None:
        write_record(self._folder / message.id, asdict(message))
        for path in self._paths()[:-MAX_KEPT]:
            path.unlink(missing_ok=True)

    def listed(self) -> list[Message]:
        return sorted((self.get(path.name) for path in self._paths()), key=lambda message: message.time)

    def get(self, wanted: str) -> Message:
        wanted = wanted.strip(" .").lower()
        if not re.fullmatch(_PATTERN, wanted) or not (self._folder / wanted).exists():
            raise NotFound(f"No message here has the id {wanted!r:.50}. `legation envoy errors` lists them.")
        return Message(**read_record(self._folder / wanted))

    def record_release(self, message: Message, by: str) -> None:
        """Comes before the text leaves."""
        self._audit.record("released", id=message.id, user=message.user, experiment=message.experiment, by=by)

    def mark_released(self, message: Message) -> None:
        write_record(self._folder / message.id, asdict(replace(message, released=True)))
