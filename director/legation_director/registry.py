"""Which sites there are, what they hold and whether they are online."""

import logging
import sqlite3
from dataclasses import dataclass

from legation_protos.v1 import director_pb2 as pb
from legation_shared.data.shapes import Shape, fits, format_shape, overlap, parse_shape
from legation_shared.errors import Conflict, InvalidArgument, NotFound, choices
from legation_shared.wire.address import split_address

log = logging.getLogger("legation")

MAX_REPORT_BYTES = 256 << 10


@dataclass(eq=False)
class SiteLink:
    """One open connection of an envoy."""

    instance: str
    retired: bool = False
    silent_seconds: int = 0


class Registry:
    def __init__(self, database: sqlite3.Connection, shapes: dict[str, Shape | None]) -> None:
        """`shapes` holds the configured "sample_shape" and "target_shape", or None for either."""
        self._database, self._shapes = database, shapes
        self.reports = {name: pb.SiteReport.FromString(data) for name, data in database.execute("SELECT * FROM sites")}
        self.online: dict[str, SiteLink] = {}

    def attach(self, name: str, report: pb.SiteReport) -> SiteLink:
        """An envoy that reconnects takes over from its own dead connection, but not from another envoy."""
        if name in self.online and self.online[name].instance != report.instance:
            raise self.name_in_use(name)
        self.update(name, report)
        self.online[name] = SiteLink(report.instance)
        return self.online[name]

    def name_in_use(self, name: str) -> Conflict:
        return Conflict(f'An envoy named "{name}" is already online. Stop it first, or choose another name.')

    def detach(self, name: str, link: SiteLink) -> None:
        if self.online.get(name) is link:
            del self.online[name]

    def update(self, name: str, report: pb.SiteReport) -> None:
        if report.ByteSize() > MAX_REPORT_BYTES:
            raise InvalidArgument(
                f'Envoy "{name}" reports {report.ByteSize():,} bytes; the limit is {MAX_REPORT_BYTES:,}. '
                "Shorten its description."
            )
        if report.address:
            split_address(report.address)
        for field in self._shapes:
            self._check_shape(name, field, parse_shape(getattr(report, field)))
        for other in sorted(self.reports.keys() - {name}, key=lambda site: -_written_lines(self.reports[site])):
            _check_vocabularies(name, report, other, self.reports[other])
        if name not in self.reports or _lasting(self.reports[name]) != _lasting(report):
            try:
                with self._database:
                    self._database.execute("REPLACE INTO sites VALUES (?, ?)", [name, _lasting(report)])
            except sqlite3.OperationalError as error:  # the site reports again after a restart
                log.error('The report of site "%s" could not be stored: %s', name, error)
        self.reports[name] = report

    def trouble(self, name: str) -> str:
        """What holds up a site that is online, or ""."""
        return self.reports[name].trouble if name in self.online else ""

    def _check_shape(self, name: str, field: str, shape: Shape) -> None:
        def refusal(expected: Shape, why: str) -> Conflict:
            return Conflict(
                f'Envoy "{name}" has {field.removesuffix("_shape")}s of shape {format_shape(shape)}; the '
                f"federation expects {format_shape(expected)}, {why}. "
                "A federation serves one kind of data; check params in shard_config.yaml."
            )

        if (configured := self._shapes[field]) is not None:
            if not fits(shape, configured):
                raise refusal(configured, "as set in the director's config")
            return
        for other, report in self.reports.items():
            if other != name and not overlap(shape, theirs := parse_shape(getattr(report, field))):
                raise refusal(theirs, f'as at site "{other}" (if that site is gone: legation retire {other})')

    def retire(self, name: str) -> None:
        if name not in self.reports:
            raise NotFound(f'There is no site "{name}". {choices(name, sorted(self.reports))}')
        with self._database:
            self._database.execute("DELETE FROM sites WHERE name = ?", [name])
        del self.reports[name]
        if link := self.online.pop(name, None):
            link.retired = True

    def sites(self) -> list[pb.Site]:
        return [pb.Site(name=n, online=n in self.online, report=self.reports[n]) for n in sorted(self.reports)]


def _lasting(report: pb.SiteReport) -> bytes:
    """A report in its stored form."""
    stored = pb.SiteReport()
    stored.CopyFrom(report)
    stored.ClearField("trouble")
    return stored.SerializeToString(deterministic=True)


def _written_lines(report: pb.SiteReport) -> int:
    return sum(bool(vocabulary.line) for vocabulary in report.vocabularies.values())


def _check_vocabularies(name: str, report: pb.SiteReport, site: str, other: pb.SiteReport) -> None:
    keys = [
        key
        for key in sorted(report.vocabularies.keys() & other.vocabularies.keys())
        if report.vocabularies[key].digest != other.vocabularies[key].digest
    ]
    if not keys:
        return
    what = " and ".join(f'other "{key}"' for key in keys)
    lines = [f'Envoy "{name}" has {what} than site "{site}", so one number would mean two things.']
    for key in keys:
        lines.append(
            f"Put this line under params:\n  {other.vocabularies[key].line}"
            if other.vocabularies[key].line
            else f'Ask the operator of "{site}" for the `{key}:` line that `legation envoy check` shows there, and put '
            "it under params. To change it at all sites instead, the admin retires them first."
        )
    raise Conflict("\n".join(lines))
