"""Which sites there are, what they hold and whether they are online."""

import logging
import sqlite3
from collections import defaultdict
from dataclasses import dataclass, field

from legation_protos.v1 import director_pb2 as pb
from legation_shared.data.shapes import Shape, fits, format_shape, overlap, parse_shape
from legation_shared.data.vocabularies import PARAMS
from legation_shared.errors import Conflict, InvalidArgument, NotFound, choices
from legation_shared.identity.principal import DEFAULT_COLLECTION, check_name
from legation_shared.wire.address import split_address

log = logging.getLogger("legation")

MAX_REPORT_BYTES = 256 << 10  # for each collection
MAX_COLLECTIONS = 64


@dataclass(eq=False)
class SiteLink:
    """One open connection of an envoy."""

    instance: str
    retired: bool = False
    silent_seconds: int = 0
    serving: set[str] = field(default_factory=set)
    """The collections that it has loaded, and that agree with the other sites'."""
    troubles: dict[str, str] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    """By collection, how it disagrees."""


@dataclass(frozen=True)
class Members:
    """The sites of one collection. It follows the registry."""

    collection: str
    reports: dict[str, pb.CollectionReport]
    links: dict[str, SiteLink]

    def is_online(self, site: str) -> bool:
        return site in self.links and self.collection in self.links[site].serving

    def trouble(self, site: str) -> str:
        """What holds up a site that is connected, or ""."""
        return self.links[site].troubles.get(self.collection, "") if site in self.links else ""


class Registry:
    def __init__(self, database: sqlite3.Connection, shapes: dict[str, Shape | None]) -> None:
        """`shapes` holds the default collection's configured "sample_shape" and "target_shape", or None for either."""
        self._database, self._shapes = database, shapes
        self.reports: dict[str, pb.SiteReport] = {}
        self.online: dict[str, SiteLink] = {}
        self._collections: defaultdict[str, dict[str, pb.CollectionReport]] = defaultdict(dict)
        for name, data in database.execute("SELECT * FROM sites"):
            self._hold(name, _parse_stored(data))

    def members(self, collection: str) -> Members:
        return Members(collection, self._collections[collection], self.online)

    def count_online(self, collection: str) -> int:
        return sum(collection in link.serving for link in self.online.values())

    def attach(self, name: str, report: pb.SiteReport) -> SiteLink:
        """Puts a site online. An envoy takes over from its own dead connection, but not from another envoy."""
        if name in self.online and self.online[name].instance != report.instance:
            raise self.name_in_use(name)
        link = SiteLink(report.instance)
        self.update(name, link, report)
        self.online[name] = link
        return link

    def name_in_use(self, name: str) -> Conflict:
        return Conflict(f'An envoy named "{name}" is already online. Stop it first, or choose another name.')

    def detach(self, name: str, link: SiteLink) -> None:
        if self.online.get(name) is link:
            del self.online[name]

    def update(self, name: str, link: SiteLink, report: pb.SiteReport) -> None:
        """Takes a report. A collection that is down or disagrees keeps its last one. Raises if all disagree."""
        _check_form(name, report)
        loaded = {collection.name: collection for collection in report.collections if not collection.down}
        link.refused = {}
        for collection in loaded.values():
            try:
                self._check_agreement(name, collection)
            except Conflict as refusal:
                link.refused[collection.name] = str(refusal)
        if len(link.refused) == len(report.collections):
            raise Conflict("\n".join(link.refused.values()))
        link.serving = loaded.keys() - link.refused.keys()
        link.troubles = {collection.name: collection.trouble for collection in report.collections}
        link.troubles |= {key: f'its collection "{key}" disagrees with other sites' for key in link.refused}
        lasting = pb.SiteReport(address=report.address)
        for key in link.troubles:
            known = loaded[key] if key in link.serving else self._collections[key].get(name)
            if known:
                lasting.collections.append(known)
                lasting.collections[-1].ClearField("trouble")
        if lasting != self.reports.get(name):
            self._store(name, lasting)
            self._hold(name, lasting)

    def _store(self, name: str, report: pb.SiteReport) -> None:
        try:
            with self._database:
                self._database.execute("REPLACE INTO sites VALUES (?, ?)", [name, report.SerializeToString()])
        except sqlite3.OperationalError as error:  # the site reports again after a restart
            log.error('The report of site "%s" could not be stored: %s', name, error)

    def _hold(self, name: str, report: pb.SiteReport) -> None:
        self._forget(name)
        self.reports[name] = report
        for collection in report.collections:
            self._collections[collection.name][name] = collection

    def _forget(self, name: str) -> None:
        for collection in self.reports.pop(name, pb.SiteReport()).collections:
            del self._collections[collection.name][name]

    def _check_agreement(self, name: str, report: pb.CollectionReport) -> None:
        others = {site: theirs for site, theirs in self._collections[report.name].items() if site != name}
        for key, configured in self._shapes.items():
            _check_shape(name, report, key, configured if report.name == DEFAULT_COLLECTION else None, others)
        for site in sorted(others, key=lambda site: (-_written_lines(others[site]), site)):
            _check_vocabularies(name, report, site, others[site])

    def retire(self, name: str) -> None:
        if name not in self.reports:
            raise NotFound(f'There is no site "{name}". {choices(name, sorted(self.reports))}')
        with self._database:
            self._database.execute("DELETE FROM sites WHERE name = ?", [name])
        self._forget(name)
        if link := self.online.pop(name, None):
            link.retired = True

    def sites(self, keys: dict[str, str]) -> list[pb.Site]:
        """One for each site and collection."""
        found = []
        for name, report in sorted(self.reports.items()):
            for collection in report.collections:
                members = self.members(collection.name)
                site = pb.Site(name=name, online=members.is_online(name), address=report.address, report=collection)
                site.key = keys.get(name, "")
                site.report.trouble = members.trouble(name)
                site.report.ClearField("charged")
                site.report.ClearField("vocabularies")  # a digest of a few codes is easily guessed
                found.append(site)
        return found


def _parse_stored(data: bytes) -> pb.SiteReport:
    """Reads a stored report. That of version 1 has the fields of a site's only collection in it."""
    report = pb.SiteReport.FromString(data)
    only = pb.CollectionReport.FromString(data)
    only.DiscardUnknownFields()
    if not only.ByteSize():
        return report
    only.name = DEFAULT_COLLECTION
    return pb.SiteReport(address=report.address, collections=[only])


def _check_form(name: str, report: pb.SiteReport) -> None:
    if report.address:
        split_address(report.address)
    names = {check_name("collection", collection.name) for collection in report.collections}
    if not 0 < len(names) == len(report.collections) <= MAX_COLLECTIONS:
        raise InvalidArgument(f'Envoy "{name}" must serve 1 to {MAX_COLLECTIONS} collections, each once.')
    if (size := max(collection.ByteSize() for collection in report.collections)) > MAX_REPORT_BYTES:
        raise InvalidArgument(
            f'Envoy "{name}" reports {size:,} bytes; the limit is {MAX_REPORT_BYTES:,}. Shorten its description.'
        )


def _check_shape(
    name: str, report: pb.CollectionReport, key: str, configured: Shape | None, others: dict[str, pb.CollectionReport]
) -> None:
    shape = parse_shape(getattr(report, key))

    def refusal(expected: Shape, why: str) -> Conflict:
        return Conflict(
            f'Envoy "{name}" has {key.removesuffix("_shape")}s of shape {format_shape(shape)}; the '
            f"federation expects {format_shape(expected)}, {why}. Check params in shard_config.yaml or, for "
            f'another kind of data, set another collection there than "{report.name}".'
        )

    if configured is not None:
        if not fits(shape, configured):
            raise refusal(configured, "as set in the director's config")
        return
    for site, other in others.items():
        if not overlap(shape, theirs := parse_shape(getattr(other, key))):
            raise refusal(theirs, f'as at site "{site}" (if that site is gone: legation retire {site})')


def _written_lines(report: pb.CollectionReport) -> int:
    return sum(bool(vocabulary.line) for vocabulary in report.vocabularies.values())


def _check_vocabularies(name: str, report: pb.CollectionReport, site: str, other: pb.CollectionReport) -> None:
    keys = [
        key
        for key in sorted(report.vocabularies.keys() & other.vocabularies.keys())
        if report.vocabularies[key].digest != other.vocabularies[key].digest
    ]
    if not keys:
        return
    what = " and ".join(f'other "{key}"' for key in keys)
    lines = [f'Envoy "{name}" has {what} than site "{site}", so one number would mean two things.']
    remedies = [_remedy(key, site, other.vocabularies[key].line).splitlines() for key in keys]
    lines += dict.fromkeys(line for remedy in remedies for line in remedy)
    lines.append(f'If "{site}" is the one to change, start it first with its new config, or have the admin retire it.')
    raise Conflict("\n".join(lines))


def _remedy(key: str, site: str, their_line: str) -> str:
    if key.startswith("codes"):
        return (
            f'Compare the codes with those that `legation envoy check` shows at "{site}". At both sites, give that '
            "column its levels in a columns dictionary, or the target its classes. A column that holds no codes needs "
            "a range, or to be listed in floats or text."
        )
    if their_line and key in PARAMS:
        return f"Put this line under params:\n  {their_line}"
    if their_line:
        return f'Map this site\'s export to the same in its columns dictionary. "{site}" has:\n  {their_line}'
    return (
        f'Ask the operator of "{site}" for the {key} that `legation envoy check` shows there, and set the same under '
        "params."
    )
