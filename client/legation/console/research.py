"""The pages of a researcher, and of the admin."""

import io
from collections import defaultdict
from contextlib import closing
from functools import lru_cache

from flask import Blueprint, Flask, current_app, render_template, request, send_file
from werkzeug.wrappers import Response

from legation import administration
from legation.console.application import Frame, application, done, paged, typed, typed_number
from legation.console.charts import Points, chart
from legation.experiments.experiment import Experiment, latest
from legation.experiments.reports import series_of
from legation.federation import Federation
from legation.shards import Shards
from legation_shared.errors import InvalidArgument
from legation_shared.identity.principal import ADMIN, check_name
from legation_shared.scratch import Scratch

pages = Blueprint("research", __name__)

PATIENCE = 0.3  # seconds that a page waits for the director
_MOST_COMPARED = 8
_CHARTS_ON_A_PAGE = 12
_PIECE_BYTES = 1 << 20


def research_console(federation: Federation) -> Flask:
    menu = {"research.experiments": "Experiments", "research.sites": "Sites"}
    if federation.user == ADMIN.name:
        menu["research.members"] = "Members"
    return application([pages], lambda: Frame(f"User {federation.user}", menu), FEDERATION=federation)


def _fed() -> Federation:
    federation: Federation = current_app.config["FEDERATION"]
    return federation


@pages.get("/")
def experiments() -> str:
    everything = _fed().experiments()._found[::-1]
    words, status = typed("search").casefold(), typed("status")
    found = [own for own in everything if words in f"{own.name} {own.user}".casefold() and status in ("", own.status)]
    return render_template("research/experiments.html", page=paged(found), has_any=bool(everything), latest=latest)


@lru_cache(maxsize=256)
def _has_weights(shown: Experiment) -> bool:
    """Whether it trains or validates weights, as calls do not. Cached, as the settings bring params of any size."""
    settings = shown.settings
    return "train_on" in settings or "validate_on" in settings


@pages.get("/experiments/<key>")
def experiment(key: str) -> str:
    shown = _fed().experiment(key)
    series = series_of(shown.metrics)
    page = paged(list(series), _CHARTS_ON_A_PAGE)
    sites = sorted({site for lines in series.values() for site in lines if site})
    charts = [chart(tag, {site or "all sites": series[tag][site] for site in (None, *sites)}) for tag in page.rows]
    return render_template(
        "research/experiment.html",
        found=shown._ask("Get"),
        charts=charts,
        page=page,
        user=_fed().user,
        has_weights=_has_weights(shown),
    )


@pages.get("/experiments/<key>/<any(log, source, settings):part>")
def experiment_part(key: str, part: str) -> str:
    shown = _fed().experiment(key)
    return render_template(f"research/{part}.html", found=shown._ask("Get"), content=getattr(shown, part))


@pages.get("/experiments/<key>/weights/<which>")
def weights(key: str, which: str) -> Response:
    shown = _fed().experiment(key)
    parts = [memoryview(part).cast("B") for part in shown._safetensors(which) if len(part)]
    pieces = (bytes(part[at : at + _PIECE_BYTES]) for part in parts for at in range(0, len(part), _PIECE_BYTES))
    response = Response(pieces, mimetype="application/octet-stream")
    response.content_length = sum(map(len, parts))
    response.headers.set("Content-Disposition", "attachment", filename=f"{shown.name}-{which}.safetensors")
    return response


@pages.post("/experiments/<key>/cancel")
def cancel(key: str) -> Response:
    shown = _fed().experiment(key)
    shown.cancel()
    return done(f'Experiment "{shown.name}" is {shown.status}. The rounds done are kept.', ".experiment", key=shown.id)


@pages.post("/experiments/<key>/resume")
def resume(key: str) -> Response:
    shown = _fed().experiment(key)
    total = typed_number("rounds")
    shown.resume(None if total == shown.rounds else total)
    return done(f'Experiment "{shown.name}" goes on, to round {shown.rounds}.', ".experiment", key=shown.id)


@pages.get("/compare")
def compare() -> str:
    keys = list(dict.fromkeys(request.args.getlist("run")))
    if not 1 <= len(keys) <= _MOST_COMPARED:
        raise InvalidArgument(f"{len(keys)} experiments are ticked. Tick up to {_MOST_COMPARED} to compare them.")
    runs = list(map(_fed().experiment, keys))
    lines: dict[str, dict[str, Points]] = defaultdict(lambda: {run.name: [] for run in runs})
    for run in runs:
        for tag, by_site in series_of(run.metrics).items():
            lines[tag][run.name] = by_site[None]
    page = paged(list(lines), _CHARTS_ON_A_PAGE)
    settings = [run.settings for run in runs]
    names = dict.fromkeys(name for own in settings for name in own)
    return render_template(
        "research/compare.html",
        runs=[run._ask("Get") for run in runs],
        charts=[chart(tag, lines[tag]) for tag in page.rows],
        page=page,
        settings={name: [str(own.get(name, "")) for own in settings] for name in names},
    )


@pages.get("/sites")
def sites() -> str:
    everyone = _fed()._connection.sites()
    collections = {name: Shards(everyone, name) for name in sorted({site.report.name for site in everyone})}
    reports = {(site.report.name, site.name): site.report for site in everyone}
    return render_template("research/sites.html", collections=collections, reports=reports)


@pages.get("/members")
def members() -> str:
    return render_template("research/members.html")


@pages.post("/members/invite")
def invite() -> Response:
    role, hours = typed("role"), typed_number("hours") or 72
    name = check_name("user or site", typed("name"))
    with closing(Scratch()) as scratch:
        path = scratch.path / "invitation"
        administration.invite(_fed()._connection.director, role, name, hours, path)
        return send_file(io.BytesIO(path.read_bytes()), "application/octet-stream", True, f"{name}.invitation")


@pages.post("/members/revoke")
def revoke() -> Response:
    return done(administration.revoke(_fed()._connection.director, typed("role"), typed("name")), ".members")
