"""What the sites have told the federation."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

from legation.remote.connection import Connection
from legation.remote.endpoint import describe
from legation_protos.v1 import director_pb2 as pb
from legation_shared.data.shapes import Shape, format_shape, parse_shape
from legation_shared.data.survey import Structure, Survey, format_structure
from legation_shared.errors import InvalidArgument, LegationError, NotFound, choices
from legation_shared.text import Grid, Tabular
from legation_shared.wire.surveys import survey_from_message

_ASKING_SECONDS = 5
SITES_ASKED_AT_ONCE = 16


@dataclass(frozen=True, repr=False)
class ShardInfo(Tabular):
    name: str
    online: bool
    sample_shape: Shape
    target_shape: Shape
    """The shapes are those declared."""
    description: str
    sizes: dict[str, int]
    structure: Structure
    """Of real samples: lists for tuples, and leaves such as "uint8 (28, 28)"."""
    free_fields: tuple[str, ...]
    collection: str

    def _grid(self) -> Grid:
        return _grid([self])


def _info(site: pb.Site, surveys: dict[str, Survey]) -> ShardInfo:
    first = next((survey for survey in (surveys.get("train"), *surveys.values()) if survey and survey.structure), None)
    return ShardInfo(
        site.name,
        site.online,
        parse_shape(site.report.sample_shape),
        parse_shape(site.report.target_shape),
        site.report.description,
        {name: survey.length for name, survey in surveys.items()},
        first and first.structure,
        first.free_fields if first else (),
        site.report.name,
    )


def _grid(shards: Iterable[ShardInfo]) -> Grid:
    rows = [
        (
            shard.name,
            "online" if shard.online else "offline",
            format_shape(shard.sample_shape),
            format_shape(shard.target_shape),
            ", ".join(f"{name} {size:,}" for name, size in shard.sizes.items()),
            format_structure(shard.structure),
            shard.description,
        )
        for shard in shards
    ]
    return Grid(("site", "status", "sample", "target", "sizes", "real samples", "description"), rows)


class Shards(Tabular, Mapping[str, ShardInfo]):
    """The sites of one collection by name, as they were when asked for."""

    def __init__(self, everyone: list[pb.Site], collection: str, connection: Connection | None = None) -> None:
        """With `connection`, sites are asked for the field names that they tell only users who may stream."""
        self._connection, self._collection = connection, collection
        self._others = sorted({site.report.name for site in everyone} - {collection})
        sites = [site for site in everyone if site.report.name == collection]
        self._keys = {site.name: site.key for site in sites}
        self._online = {site.name for site in sites if site.online}
        self._surveys = {
            site.name: {info.name: survey_from_message(info) for info in site.report.datasets} for site in sites
        }
        withheld = [
            (site, name) for site, found in self._surveys.items() for name in found if found[name].names_withheld
        ]
        with ThreadPoolExecutor(SITES_ASKED_AT_ONCE, "legation-describe") as pool:
            list(pool.map(lambda pair: self._ask(*pair), withheld))
        self._shards = {site.name: _info(site, self._surveys[site.name]) for site in sites}

    def _ask(self, site: str, dataset: str) -> None:
        if self._connection and site in self._online:
            with suppress(LegationError):
                info = describe(self._connection, site, self._collection, dataset, _ASKING_SECONDS)
                self._surveys[site][dataset] = replace(survey_from_message(info), names_withheld=False)

    def survey(self, site: str, dataset: str) -> Survey | None:
        """What is known of a site's dataset. One that no site has reported is asked for."""
        if not any(dataset in found for found in self._surveys.values()):
            self._ask(site, dataset)
        return self._surveys[site].get(dataset)

    def __getitem__(self, name: str) -> ShardInfo:
        if name not in self._shards:
            raise NotFound(f'There is no site "{name}". {choices(name, self._shards)}{self.hint()}')
        return self._shards[name]

    def hint(self) -> str:
        """The end of a message about sites that are lacking, if other collections may have them."""
        if not self._others:
            return ""
        others = ", ".join(f'fed.collection("{name}")' for name in self._others)
        return f' This is the collection "{self._collection}"; the others are {others}.'

    def __iter__(self) -> Iterator[str]:
        return iter(self._shards)

    def __len__(self) -> int:
        return len(self._shards)

    def _grid(self) -> Grid:
        return _grid(self._shards.values())

    def structure(self, sites: list[str], dataset: str) -> Structure:
        """The structure of a dataset's samples, at the first of these sites that has reported it."""
        for site in sites:
            if (survey := self._surveys[site].get(dataset)) and survey.structure:
                return survey.structure
        known = sorted({name for site in sites for name in self._surveys[site]})
        raise NotFound(f'None of these sites has reported a dataset "{dataset}". {choices(dataset, known)}')

    def roster(self, sites: list[str], secure: object) -> dict[str, str]:
        """The sites with their keys if `secure`, and otherwise none."""
        if not isinstance(secure, bool):
            raise InvalidArgument(f"secure is {secure!r:.100}; expected True or False.")
        return {site: self._keys[site] for site in sites} if secure else {}

    def select(self, sites: Iterable[str] | str | None) -> list[str]:
        """The sites named, or all, in name order."""
        if isinstance(sites, str):
            sites = [sites]
        names = list(self if sites is None else sites)
        if not names:
            raise NotFound(
                f"There are no sites to use. Start an envoy, and wait for it with wait_for_sites().{self.hint()}"
            )
        return sorted({self[name].name for name in names})
