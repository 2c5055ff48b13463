"""What experiments leave at a site: their states, and the weights of `site.save`."""

import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from legation_shared.audit import Audit
from legation_shared.checksums import checked_content, write_checked
from legation_shared.errors import ConfigError, Conflict, NotFound, choices
from legation_shared.experiments.job import ID_PATTERN, Job
from legation_shared.files import read_record, write_record
from legation_shared.identity.principal import check_name

_ROUND_BYTES = 4


@dataclass(frozen=True)
class Holding:
    id: str
    name: str
    user: str
    """Both are "?" where they are not on record."""
    state_bytes: int
    saved: list[str]
    has_weights: bool
    """False for calls."""


class Holdings:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _about(self, experiment: str) -> Path:
        return self._folder / "about" / experiment

    def states_folder(self, experiment: str) -> Path:
        return self._folder / "states" / experiment

    def _saved_folder(self, experiment: str) -> Path:
        return self._folder / "saved" / experiment

    def _saved_paths(self, experiment: str) -> Iterable[Path]:
        return self._saved_folder(experiment).glob("[!.]*")

    def begin(self, experiment: str, job: Job) -> None:
        has_weights = bool(job.required_datasets(job.functions))
        about = {"name": job.name, "user": job.user, "has_weights": has_weights, "is_open": True}
        write_record(self._about(experiment), about)

    def record_outcomes(self, outcomes: Mapping[str, str]) -> None:
        """Adds to the audit log how experiments have ended, once for each time that they began here."""
        for experiment, outcome in outcomes.items():
            with suppress(ConfigError):  # it began under version 1
                about = read_record(self._about(experiment))
                if about.get("is_open"):
                    Audit(self._folder).record("ended", user=about["user"], experiment=about["name"], outcome=outcome)
                    write_record(self._about(experiment), about | {"is_open": False})

    def save(self, experiment: str, name: str, number: int, safetensors: bytes) -> None:
        """Stores the round's number, and then the file."""
        path = self._saved_folder(experiment) / check_name("saved model", name)
        write_checked(path, [number.to_bytes(_ROUND_BYTES), safetensors])

    def saved(self, experiment: str, name: str) -> tuple[int, bytes]:
        path = self._saved_folder(experiment) / name
        content = checked_content(path, path.read_bytes())
        return int.from_bytes(content[:_ROUND_BYTES]), content[_ROUND_BYTES:]

    def saved_sizes(self, experiment: str) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in self._saved_paths(experiment)}

    def ids(self) -> set[str]:
        return {
            path.name for kind in ("about", "states", "saved") for path in self._folder.glob(f"{kind}/{ID_PATTERN}")
        }

    def listed(self) -> list[Holding]:
        return sorted(map(self.holding, self.ids()), key=lambda holding: (holding.name, holding.id))

    def holding(self, experiment: str) -> Holding:
        about: dict[str, Any] = {"name": "?", "user": "?", "has_weights": True}
        with suppress(ConfigError):
            about = read_record(self._about(experiment))
        state_bytes = 0
        for path in self.states_folder(experiment).glob(ID_PATTERN):
            with suppress(FileNotFoundError):  # a running experiment has just replaced it
                state_bytes += path.stat().st_size
        saved = sorted(path.name for path in self._saved_paths(experiment))
        return Holding(experiment, about["name"], about["user"], state_bytes, saved, about["has_weights"])

    def find(self, wanted: str) -> Holding:
        """By name or id."""
        listed = self.listed()
        found = [holding for holding in listed if wanted in (holding.id, holding.name)]
        if not found:
            raise NotFound(f'No experiment "{wanted}" has run here. {choices(wanted, [h.name for h in listed])}')
        if len(found) > 1:
            ids = ", ".join(holding.id for holding in found)
            raise Conflict(f'{len(found)} experiments were named "{wanted}". Give one of their ids: {ids}')
        return found[0]

    def drop_states(self, experiments: Iterable[str]) -> None:
        """Removes the states of deleted experiments. What they saved is the site's own, and stays."""
        for experiment in experiments:
            _remove_folder(self.states_folder(experiment))
            if not self._saved_folder(experiment).exists():
                self._about(experiment).unlink(missing_ok=True)

    def remove(self, experiment: str) -> None:
        _remove_folder(self._saved_folder(experiment))
        self.drop_states([experiment])


def _remove_folder(path: Path) -> None:
    if path.exists():
        shutil.rmtree(path)
