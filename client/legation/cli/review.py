"""The commands with which a site's operator decides what runs."""

from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import click

from legation.cli.common import say, site_folder, site_option
from legation_shared.text import Grid, printable

if TYPE_CHECKING:
    from legation_envoy.policy.approvals import Approvals
    from legation_shared.experiments.proposals import Proposal

_LINE_CHARACTERS = 1000
_SOURCE_CHARACTERS = 100_000


def _approvals(name: str | None) -> "Approvals":
    from legation_envoy.policy.approvals import Approvals

    return Approvals(site_folder(name))


def _lines(proposal: "Proposal") -> list[str]:
    job = proposal.job
    lines = [f"experiment: {job.name}", f"user:       {job.user}", f"digest:     {job.digest()}"]
    for phase, function in job.functions.items():
        lines.append(f'{phase + ":":<11} {function}(), with the dataset "{job.datasets[phase]}" as site.data')
    lines.append(f"params:     {proposal.params_text()}")
    if job.attachments:
        size = sum(file.size for file in job.attachments)
        lines.append(f"files:      {len(job.attachments):,}, of {size:,} bytes, listed after the source")
    for path, text in job.files.items():
        # The margin keeps code from passing for the lines around it.
        lines += ["", path, *(f"{number:4} | {line}" for number, line in enumerate(text.rstrip().split("\n"), 1))]
    if job.attachments:
        lines += [
            "",
            "These come once you approve. Code that loads a pickle or a script among them runs what it holds.",
        ]
        lines += [f"{file.sha256} {file.size:>15,} {PurePosixPath(file.name, file.path)}" for file in job.attachments]
    return lines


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


def _show(name: str, proposal: "Proposal", full: bool) -> None:
    digest, lines = proposal.job.digest(), _lines(proposal)
    shown = lines if full else _shortened(lines)
    say("\n".join(printable(line, keep="\t") for line in shown))
    if shown != lines:
        say(f"\nThis was shortened. Read all of it before you approve: legation envoy review -n {name} --full {digest}")
    say("\nApproved code is trusted, not sandboxed: it can read every dataset here, and return what it reads.")
    say(f"  legation envoy approve -n {name} {digest}\n  legation envoy reject -n {name} {digest}\n")


@click.command()
@site_option
@click.argument("digest", default="")
@click.option("--full", is_flag=True, help="Shorten nothing.")
@click.option("--decided", is_flag=True, help="List the decisions on record instead.")
def review(name: str | None, digest: str, full: bool, decided: bool) -> None:
    """Read the experiments that wait for approval, or the one with DIGEST."""
    from legation_envoy.policy.approvals import Subject

    approvals = _approvals(name)
    if decided:
        rows = [
            (d["experiment"], d["user"], "approved" if d["approved"] else "rejected", d["by"], d["any_params"], digest)
            for digest, d in approvals.decided().items()
        ]
        say(Grid(("experiment", "user", "decision", "by", "any params", "digest"), rows).text())
        return
    shown, problems = set(), []
    for request in approvals.requests.read():
        if isinstance(request, Exception):
            problems.append(str(request))
            continue
        subject = Subject.of(request)
        wanted = subject.digest.startswith(digest.lower()) if digest else not approvals.decision(subject)
        if wanted and subject.digest not in shown:
            shown.add(subject.digest)
            try:
                _show(site_folder(name).name, request, full)
            except Exception as error:  # whatever one user sent must not hide the other requests
                problems.append(f"The request {subject.digest} cannot be shown ({type(error).__name__}). Reject it.")
    if problems:
        raise click.ClickException(printable("\n".join(problems), keep="\n"))
    if not shown:
        say("No experiment under way has that digest." if digest else "Nothing waits for approval.")


@click.command()
@site_option
@click.argument("digest")
@click.option("--any-params", is_flag=True, help="Approve this user's source with whatever params.")
def approve(name: str | None, digest: str, any_params: bool) -> None:
    """Let an experiment run here."""
    decision = _approvals(name).decide(digest, approved=True, any_params=any_params)
    say(f'Approved "{decision["experiment"]}" of user "{decision["user"]}".')


@click.command()
@site_option
@click.argument("digest")
@click.option("--reason", default="", help="Shown to the researcher.")
def reject(name: str | None, digest: str, reason: str) -> None:
    """Refuse an experiment, or stop one that was approved. An approval for any params ends too."""
    decision = _approvals(name).decide(digest, approved=False, reason=reason)
    say(f'Rejected "{decision["experiment"]}" of user "{decision["user"]}".')


@click.command()
@site_option
@click.argument("digest")
def withdraw(name: str | None, digest: str) -> None:
    """Take back a decision. An experiment that is running stops, and waits for a new one."""
    _approvals(name).withdraw(digest)
    say("Withdrawn.")


COMMANDS = (review, approve, reject, withdraw)
