"""The datasets that a site offers, and what it tells the federation about them."""

import asyncio
import logging

from legation_envoy.loaders import LoaderPool
from legation_protos.v1 import director_pb2 as pb
from legation_shared.data.meanings import Meaning
from legation_shared.data.shapes import Shape
from legation_shared.data.survey import Structure, Survey, parse_field
from legation_shared.errors import ConfigError, InvalidArgument, NotFound, choices
from legation_shared.waiting import Changes
from legation_shared.wire.surveys import survey_to_message

log = logging.getLogger("legation")

MAX_DATASETS = 64
MAX_NAME = 128
_LIST_NAMES = " List the names that work in the descriptor's dataset_types."


class Catalogue:
    def __init__(self, site: str, loaders: LoaderPool) -> None:
        self.site, self._loaders = site, loaders
        self.surveys: dict[str, Survey] = {}
        self.changes = Changes()
        self._opening = asyncio.Lock()

    async def load(self) -> None:
        self._declared = await self._loaders.call("describe")
        self.complete = bool(self._declared["names"])
        self.meanings = {key: Meaning(*fields) for key, fields in self._declared["meanings"].items()}
        try:
            await self._open(self._declared["names"] or ["train"])
        except NotFound as error:
            if self._declared["names"] or self._declared["sample_shape"] is None:
                raise ConfigError(f"{error}{'' if self._declared['names'] else _LIST_NAMES}") from None
            log.warning('No dataset "train" is on offer: %s', error)
        await self._loaders.widen(self.fingerprints())

    async def _open(self, names: list[str]) -> None:
        found = await self._loaders.call("open", [*self.surveys, *names])
        self.surveys = {name: Survey(**fields) for name, fields in found.items()}
        self.changes.announce()

    def fingerprints(self) -> dict[str, str]:
        return {name: survey.fingerprint for name, survey in self.surveys.items()}

    async def find(self, name: str) -> Survey:
        """The text of the NotFound that it raises may quote the descriptor's own exception."""
        if name in self.surveys:
            return self.surveys[name]
        if not 0 < len(name) <= MAX_NAME or not name.isprintable():
            raise InvalidArgument(f"A dataset's name is 1 to {MAX_NAME} printable characters, not {name!r:.200}.")
        missing = f'Site "{self.site}" has no dataset "{name}". {choices(name, self.surveys)}'
        async with self._opening:
            if name not in self.surveys:
                if self.complete or len(self.surveys) >= MAX_DATASETS:
                    raise NotFound(missing)
                try:
                    await asyncio.shield(self._open([name]))
                except (NotFound, ConfigError) as error:
                    raise NotFound(f"{missing} {error}") from None
        return self.surveys[name]

    def report(self) -> pb.SiteReport:
        real = next((survey.structure for survey in self.surveys.values() if survey.structure), None)
        fields = list(real.values()) if isinstance(real, dict) else real if isinstance(real, list) else [real]
        shapes = {}
        for name, field in zip(("sample_shape", "target_shape"), [*fields, None], strict=False):
            shape = self._declared[name]
            shapes[name] = list(map(str, _shape_of(field) if shape is None else shape))
        return pb.SiteReport(
            meanings={k: pb.Meaning(digest=m.digest, line=m.line(k) * m.written) for k, m in self.meanings.items()},
            description=self._declared["description"],
            sample_shape=shapes["sample_shape"],
            target_shape=shapes["target_shape"],
            datasets=[survey_to_message(name, survey) for name, survey in self.surveys.items()],
        )


def _shape_of(field: Structure) -> Shape:
    return parse_field(field)[1] if isinstance(field, str) else ()
