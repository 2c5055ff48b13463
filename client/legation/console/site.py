"""The pages of a site's operator."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flask import Blueprint, Flask, current_app, render_template, request, session
from werkzeug.wrappers import Response

from legation import administration
from legation.console import spreadsheet
from legation.console.application import Frame, application, done, paged, typed, typed_number
from legation_envoy.experiments.holdings import Holdings
from legation_envoy.policy import allowance, review
from legation_envoy.policy.approvals import Approvals, holding
from legation_envoy.policy.decisions import Widening, parse_expiry
from legation_envoy.policy.keys import Keys
from legation_envoy.policy.withheld import Withheld
from legation_envoy.status import is_running, last_status
from legation_shared.audit import Audit
from legation_shared.audit_search import Wanted, newest
from legation_shared.errors import InvalidArgument, NotFound
from legation_shared.identity.home import Home

pages = Blueprint("site", __name__)

_MENU = {
    "site.waiting": "Waiting",
    "site.running": "Running",
    "site.decisions": "Decisions",
    "site.messages": "Hidden errors",
    "site.collections": "Collections",
    "site.access": "Access",
    "site.budget": "Privacy budget",
    "site.audit": "Audit log",
}
_AUDIT_ROWS = 100
_AUDIT_SECONDS = 0.2  # after which a page shows what it has found, and offers to search on
_YEAR_MONTH_OR_DAY = re.compile(r"\d{4}(-(0[1-9]|1[0-2])(-(0[1-9]|[12]\d|3[01]))?)?", re.ASCII)
_DIGEST = "<string(length=64):digest>"  # whole, so that a decision is about exactly what was on screen


def site_console(home: Home, site: str) -> Flask:
    return application([pages], _frame, HOME=home, SITE=site)


def _folder() -> Path:
    return Path(current_app.config["HOME"].site(current_app.config["SITE"]))


def _frame() -> Frame:
    status = last_status(_folder())
    notice = ""
    if not is_running(_folder()):
        notice = (
            "The envoy is not running, so nothing runs or leaves. These pages show what it last knew. Your decisions "
            "are kept, and hold once it starts."
        )
    elif status.is_known and not status.is_attached:
        notice = "The director is away. Experiments are paused and no new requests come, until it is back."
    if not status.is_known:
        notice += " The envoy's status.json is missing or damaged, so its grants and collections are not known here."
    notice = " ".join([notice, *(collection["problem"] for collection in status.collections)]).strip()
    return Frame(f"Site {_folder().name}", _MENU, notice)


def _signer() -> str:
    """The name that the form gives for the record. The next form offers it again."""
    if not (name := typed("by")):
        raise InvalidArgument("Your name is missing. It goes into the record with what you decide.")
    session["by"] = name[:200]
    return name


@pages.get("/")
def waiting() -> str:
    found = list(review.Review(_folder()).requests())
    problems = [own for own in found if isinstance(own, Exception)]
    status = last_status(_folder())
    requests = [
        (subject, proposal)
        for subject, proposal in (own for own in found if not isinstance(own, Exception))
        if "run" not in status.grants_of(subject.user, proposal.job.collection)
    ]
    requests.sort(key=lambda own: (own[0].user, own[0].experiment))
    return render_template("site/waiting.html", page=paged(requests), problems=problems, keys=_refused_keys())


@pages.get(f"/requests/{_DIGEST}")
def show_request(digest: str, problem: str = "") -> str:
    state = review.Review(_folder())
    found = [own for own in state.requests(digest) if not isinstance(own, Exception)]
    shown: dict[str, Any] = {"digest": digest, "problem": problem, "now": state.now}
    if not found:
        if digest not in state.decided:
            raise NotFound("No request here has that digest. It may have been cancelled or changed since.")
        return render_template("site/old_decision.html", decision=state.decided[digest], **shown)
    subject, proposal = found[0]
    job = proposal.job
    grants = last_status(_folder()).grants_of(job.user, job.collection)
    decision = holding(subject, state.decided.values(), state.now)
    return render_template(
        "site/request.html",
        job=job,
        subject=subject,
        is_waiting=state.is_waiting(subject),
        decision=decision or state.decided.get(digest),
        leaves=allowance.for_laypeople(proposal, grants),
        needs_no_approval="run" in grants or bool(job.private and "private" in grants),
        others=[other for _, other in found[1:]],
        facts=list(state.facts(proposal)),
        changes=None if digest in state.decided else state.changes(job),
        operators=job.private and review.operators(job),
        attachments=review.attachments(job)[1:],
        **shown,
    )


@pages.post(f"/requests/{_DIGEST}/approve")
def approve(digest: str) -> Response | tuple[str, int]:
    try:
        expires = parse_expiry(typed("expires"), datetime.now(UTC)) if typed("expires") else None
        widening = Widening(typed_number("rounds"), bool(typed("any_params")), bool(typed("any_model")), expires)
        decision = Approvals(_folder()).approve(digest, widening, _signer(), typed("note"))
    except InvalidArgument as error:
        return show_request(digest, str(error)), 400
    return done(f'Approved "{decision.experiment}" of user "{decision.user}": {decision.bounds()}.', ".waiting")


@pages.post(f"/requests/{_DIGEST}/reject")
def reject(digest: str) -> Response:
    decision = Approvals(_folder()).reject(digest, typed("reason"), _signer())
    return done(f'Rejected "{decision.experiment}" of user "{decision.user}".', ".waiting")


@pages.post(f"/requests/{_DIGEST}/withdraw")
def withdraw(digest: str) -> Response:
    count = Approvals(_folder()).withdraw(digest, _signer())
    effect = "What ran under an approval stops and waits for a new one, unless its user has a grant for it."
    return done(f"Withdrew {count} decision(s). {effect}", ".waiting")


@pages.get("/decisions")
def decisions() -> str:
    state = review.Review(_folder())
    made = sorted(state.decided.values(), key=lambda decision: decision.time, reverse=True)
    return render_template("site/decisions.html", page=paged(made), now=state.now)


@pages.get("/running")
def running() -> str:
    at_work = last_status(_folder()).at_work if is_running(_folder()) else []
    return render_template("site/running.html", at_work=at_work, reviewed=Approvals(_folder()).sources.digests())


@pages.get("/errors")
def messages() -> str:
    return render_template("site/messages.html", page=paged(Withheld(_folder()).listed()[::-1]))


@pages.get("/errors/<wanted>")
def message(wanted: str) -> str:
    return render_template("site/message.html", message=Withheld(_folder()).get(wanted))


@pages.post("/errors/<wanted>/release")
def release(wanted: str) -> Response:
    kept = Withheld(_folder()).get(wanted)
    return done(administration.release(current_app.config["HOME"], _folder().name, kept, _signer()), ".messages")


@pages.get("/collections")
def collections() -> str:
    return render_template("site/collections.html", collections=last_status(_folder()).collections)


def _refused_keys() -> list[list[str]]:
    keys = Keys(_folder())
    return [[name, key] for name, key in last_status(_folder()).refused_keys if keys.awaits_trust(name, key)]


@pages.get("/access")
def access() -> str:
    served = last_status(_folder()).collections
    pins = Keys(_folder()).known().pins
    return render_template("site/access.html", collections=served, pins=pins, refused=_refused_keys())


@pages.post("/access/trust")
def trust() -> Response:
    others = Keys(_folder()).trust(typed("name"), typed("key"), _signer())
    also = f" {len(others)} other key(s) are trusted for that name too." if others else ""
    return done(f'Trusted that key for "{typed("name")}".{also}', ".access")


@pages.post("/access/distrust")
def distrust() -> Response:
    name, _, key = typed("pin").partition(" ")
    Keys(_folder()).distrust(name, key, _signer())
    return done(f'That key is no longer trusted for "{name}".', ".access")


@pages.get("/budget")
def budget() -> str:
    return render_template(
        "site/budget.html", collections=last_status(_folder()).collections, holding=Holdings(_folder()).holding
    )


def _wanted() -> Wanted:
    time = typed("time")
    if time and not _YEAR_MONTH_OR_DAY.fullmatch(time):
        raise InvalidArgument(f"The date is {time!r:.50}; expected a day, month or year, as in 2027-06-30 or 2027-06.")
    return Wanted(typed("event").lower(), typed("user"), typed("experiment"), time)


@pages.get("/audit")
def audit() -> str:
    page = newest(Audit(_folder()), _wanted(), _AUDIT_ROWS, _AUDIT_SECONDS, typed_number("before"))
    query = {name: value for name, value in vars(_wanted()).items() if value}
    return render_template(
        "site/audit.html", page=page, query=query, is_first="before" not in request.args, columns=spreadsheet.COLUMNS
    )


@pages.get("/audit.csv")
def audit_csv() -> Response:
    pieces = spreadsheet.csv_of(filter(_wanted().matches, Audit(_folder()).entries()))
    return Response(pieces, mimetype="text/csv", headers={"Content-Disposition": "attachment; filename=audit.csv"})
