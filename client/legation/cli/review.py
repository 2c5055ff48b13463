"""The commands with which a site's operator decides what runs."""

from typing import TYPE_CHECKING

import click

from legation.cli.common import by_option, say, site_folder, site_option
from legation_shared.text import Grid, printable

if TYPE_CHECKING:
    from legation_envoy.policy.approvals import Approvals
    from legation_envoy.policy.review import Review
    from legation_shared.experiments.proposals import Proposal

_LINE_CHARACTERS = 1000
_SOURCE_CHARACTERS = 100_000

_note_option = click.option("--note", default="", help="Kept with the decision, at the site.")


def _approvals(name: str | None) -> "Approvals":
    from legation_envoy.policy.approvals import Approvals

    return Approvals(site_folder(name))


def _shortened(lines: list[str]) -> list[str]:
    kept: list[str] = []
    room = _SOURCE_CHARACTERS
    for at, line in enumerate(lines):
        if room < 0:
            return [*kept, f"[{len(lines) - at:,} more lines]"]
        if len(line) > _LINE_CHARACTERS:
            line = f"{line[:_LINE_CHARACTERS]} [{len(line) - _LINE_CHARACTERS:,} more characters]"
        kept.append(line)
        room -= len(line)
    return kept


def _show(review: "Review", proposal: "Proposal", digest: str, full: bool, same_as: str | None) -> None:
    """Prints one request. `same_as` names an experiment above that has the same source and files."""
    from legation_envoy.policy.allowance import CAUTION
    from legation_envoy.policy.review import attachments

    job, site = proposal.job, review.site
    lines = [f"{label + ':':<13}{text}" for label, text in review.facts(proposal)]
    if same_as:
        lines += ["", f'The source and files are those of "{same_as}" above. --any-params can approve a whole sweep.']
    else:
        lines += [*review.source(job, whole=full or digest in review.approvals.sources.digests()), *attachments(job)]
    shown = lines if full else _shortened(lines)
    say("\n".join(printable(line, keep="\t") for line in shown))
    whole = f"legation envoy review -n {site} --full {digest}"
    if shown != lines:
        say(f"\nThis was shortened. Read all of it before you approve: {whole}")
    elif not (full or same_as or job.private) and review.last_approved(job):
        say(f"\nFor the whole source: {whole}")
    say("" if job.private else f"\n{CAUTION}")
    say(f"  legation envoy approve -n {site} {digest}\n  legation envoy reject -n {site} {digest}\n")


def _show_decided(review: "Review") -> None:
    rows = []
    for decision in sorted(review.decided.values(), key=lambda decision: decision.time):
        verdict, terms = decision.verdict(review.now), decision.terms()
        about = decision.experiment, decision.user
        rows.append((*about, verdict, decision.by, decision.time[:10], terms, decision.note, decision.digest))
    say(Grid(("experiment", "user", "decision", "by", "on", "terms", "note", "digest"), rows).text())


@click.command()
@site_option
@click.argument("digest", default="")
@click.option("--full", is_flag=True, help="Show the whole source rather than a diff, and shorten nothing.")
@click.option("--decided", is_flag=True, help="List the decisions on record instead.")
def review(name: str | None, digest: str, full: bool, decided: bool) -> None:
    """Read the experiments that wait for approval, or the one with DIGEST, also long after its decision."""
    from legation_envoy.policy.review import Review
    from legation_shared.experiments.job import digest_of

    state = Review(site_folder(name))
    digest = digest.strip().lower()
    if decided:
        _show_decided(state)
        return
    problems: list[str] = []
    shown: set[str] = set()
    sources_shown: dict[str, str] = {}
    for found in state.requests(digest):
        if isinstance(found, Exception):
            problems.append(str(found))
            continue
        subject, request = found
        job = request.job
        if subject.digest in shown:
            say(f'Deciding on {subject.digest} also decides on "{job.name}".\n')
            continue
        shown.add(subject.digest)
        source = digest_of([job.user, job.files, job.attachments, job.private])
        try:
            _show(state, request, subject.digest, full, sources_shown.get(source))
            sources_shown.setdefault(source, job.name)
        except Exception as error:  # whatever one user sent must not hide the other requests
            problems.append(f"The request {subject.digest} cannot be shown ({type(error).__name__}). Reject it.")
    if problems:
        raise click.ClickException(printable("\n".join(problems), keep="\n"))
    if not sources_shown:
        say("No experiment here has that digest." if digest else "Nothing waits for approval.")


@click.command()
@site_option
@click.argument("digest")
@click.option("--rounds", type=click.IntRange(0), help="Allow up to this many rounds or calls.  [default: those shown]")
@click.option("--any-params", is_flag=True, help="Approve this user's source with whatever params.")
@click.option("--any-model", is_flag=True, help="Approve it with weights of any layout, and so of any size.")
@click.option("--expires", metavar="WHEN", help="The last day, as in 2027-06-30, or a span such as 30d or 12h.")
@by_option
@_note_option
def approve(
    name: str | None,
    digest: str,
    rounds: int | None,
    any_params: bool,
    any_model: bool,
    expires: str | None,
    by: str,
    note: str,
) -> None:
    """Let an experiment run here. To change an approval, approve it again with all that is to hold."""
    from datetime import UTC, datetime

    from legation_envoy.policy.decisions import Widening, parse_expiry

    until = None if expires is None else parse_expiry(expires, datetime.now(UTC))
    decision = _approvals(name).approve(digest, Widening(rounds, any_params, any_model, until), by, note)
    say(f'Approved "{decision.experiment}" of user "{decision.user}": {decision.bounds()}.')


@click.command()
@site_option
@click.argument("digest")
@click.option("--reason", default="", help="Shown to the researcher.")
@by_option
@_note_option
def reject(name: str | None, digest: str, reason: str, by: str, note: str) -> None:
    """Refuse an experiment, or stop one that was approved. An approval for any params ends too."""
    decision = _approvals(name).reject(digest, reason, by, note)
    say(f'Rejected "{decision.experiment}" of user "{decision.user}".')


@click.command()
@site_option
@click.argument("digest")
@by_option
def withdraw(name: str | None, digest: str, by: str) -> None:
    """Take back a decision. An experiment that is running stops, and waits for a new one."""
    others = _approvals(name).withdraw(digest, by) - 1
    say(f"Withdrawn, with {others} other decision(s) that covered it." if others else "Withdrawn.")


COMMANDS = (review, approve, reject, withdraw)
