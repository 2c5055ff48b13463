"""The datasets that a site offers, and what it tells the federation about them."""

import asyncio
import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from legation_envoy.loading.loaders import LoaderPool
from legation_protos.v1 import director_pb2 as pb
from legation_shared.data.shapes import Shape
from legation_shared.data.survey import Structure, Survey, parse_field, without_names
from legation_shared.data.vocabularies import Vocabulary
from legation_shared.errors import ConfigError, InvalidArgument, NotFound, choices
from legation_shared.streams.sites import decode_reply
from legation_shared.waiting import Changes
from legation_shared.wire.surveys import survey_to_message

log = logging.getLogger("legation")

MAX_DATASETS = 64
MAX_NAME = 128
_SLOW_SECONDS = 5
_LIST_NAMES = " List the names that work in the descriptor's dataset_types."


class Catalogue:
    def __init__(self, site: str, loaders: LoaderPool, changes: Changes) -> None:
        """`changes` is told whenever the report may have changed."""
        self.site, self._loaders = site, loaders
        self.surveys: dict[str, Survey] = {}
        self.public: set[str] = set()
        """The names that the federation is told. One that only a task has asked for may hold site data."""
        self.data_paths: set[Path] = set()
        self._changes = changes
        self._trouble = ""
        self._opening = asyncio.Lock()

    async def load(self) -> None:
        self.data_paths.update(map(Path, await self._loaders.call("named_paths")))
        self._declared = self._result(*await self._loaders.call("traced", "describe"))
        self.complete = bool(self._declared["names"])
        self.vocabularies = {key: Vocabulary(*fields) for key, fields in self._declared["meanings"].items()}
        try:
            await self._open(self._declared["names"] or ["train"])
        except NotFound as error:
            if self._declared["names"] or self._declared["sample_shape"] is None:
                raise ConfigError(f"{error}{'' if self._declared['names'] else _LIST_NAMES}") from None
            log.warning('No dataset "train" is on offer: %s', error)
        self.public = set(self.surveys)
        await self._loaders.widen(self.fingerprints())
        if self.complete:
            await self._loaders.take_over()

    def _result(self, outcome: list[Any] | bytes, used: list[str]) -> Any:
        """Takes what a traced call returned. Data is hidden from tasks even if it has failed to load."""
        self.data_paths.update(map(Path, used))
        return (decode_reply(outcome) if isinstance(outcome, bytes) else outcome)[0]

    async def watch_reads(self) -> None:
        """Reports a read that takes long, to the log and to the director."""
        reported = None
        while True:
            await asyncio.sleep(1)
            oldest = min(self._loaders.reads.copy().values(), key=lambda read: read.started, default=None)
            slow = oldest if oldest and time.monotonic() - oldest.started > _SLOW_SECONDS else None
            if slow is reported:
                continue
            reported = slow
            self._trouble = ""
            if slow:
                name = f'"{slow.dataset}"' if slow.dataset in self.public else "a dataset"
                self._trouble = f"a read of {name} has not returned for over {_SLOW_SECONDS} seconds"
                where = (
                    "its opening"
                    if slow.indices is None
                    else f"the samples {np.array2string(slow.indices, threshold=8)}"
                )
                log.warning('Reading "%s" is slow or stuck, in %s.', slow.dataset, where)
            self._changes.announce()

    async def _open(self, names: list[str]) -> None:
        found = self._result(*await self._loaders.open([*self.surveys, *names]))
        self.surveys = {name: Survey(**fields) for name, fields in found.items()}

    async def summary(self) -> tuple[list[str], bool]:
        """See `LoadedDescriptor.summary`."""
        return ([], False) if self._loaders.has_taken_over else await self._loaders.call("summary")

    async def analysed(self, name: str) -> dict[str, Any]:
        """See `LoadedDescriptor.analysed`."""
        found: dict[str, Any] = await self._loaders.call("analysed", self.fingerprints(), name)
        return found

    def fingerprints(self) -> dict[str, str]:
        return {name: survey.fingerprint for name, survey in self.surveys.items()}

    async def find(self, name: str, publish: bool = False) -> Survey:
        """Opens a dataset if need be. The text of the NotFound that it raises may quote the descriptor's exception."""
        if name not in self.surveys:
            await self._open_on_demand(name)
        if publish and name not in self.public:
            self.public.add(name)
            self._changes.announce()
        return self.surveys[name]

    def known(self, wanted: str) -> str:
        """The end of a message about an unknown dataset."""
        return choices(wanted, [name for name in self.surveys if name in self.public])

    async def _open_on_demand(self, name: str) -> None:
        if not 0 < len(name) <= MAX_NAME or not name.isprintable():
            raise InvalidArgument(f"A dataset's name is 1 to {MAX_NAME} printable characters, not {name!r:.200}.")
        missing = f'Site "{self.site}" has no dataset "{name}". {self.known(name)}'
        async with self._opening:
            if name not in self.surveys:
                if self.complete or len(self.surveys) >= MAX_DATASETS:
                    raise NotFound(missing)
                try:
                    await asyncio.shield(self._open([name]))
                except (NotFound, ConfigError) as error:
                    raise NotFound(f"{missing} {error}") from None

    def report(self) -> pb.CollectionReport:
        surveys = {name: _for_everyone(survey) for name, survey in self.surveys.items() if name in self.public}
        real = next((survey.structure for survey in surveys.values() if survey.structure), None)
        fields = _top_fields(real)
        shapes = {}
        for name, field in zip(("sample_shape", "target_shape"), [*fields, None], strict=False):
            shape = self._declared[name]
            shapes[name] = list(map(str, _shape_of(field) if shape is None else shape))
        return pb.CollectionReport(
            vocabularies={
                key: pb.Vocabulary(digest=words.digest, line=words.line if words.written else "")
                for key, words in self.vocabularies.items()
            },
            description=self._declared["description"],
            sample_shape=shapes["sample_shape"],
            target_shape=shapes["target_shape"],
            datasets=[survey_to_message(name, survey) for name, survey in surveys.items()],
            trouble=self._trouble,
        )


def _for_everyone(survey: Survey) -> Survey:
    if not survey.names_withheld:
        return survey
    return replace(survey, structure=without_names(survey.structure), free_fields=())


def _top_fields(structure: Structure) -> list[Structure]:
    if isinstance(structure, dict):
        return list(structure.values())
    return structure if isinstance(structure, list) else [structure]


def _shape_of(field: Structure) -> Shape:
    return parse_field(field)[1] if isinstance(field, str) else ()
