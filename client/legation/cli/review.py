"""The commands with which a site's operator decides what runs."""

from typing import TYPE_CHECKING, Any

import click

from legation.cli.common import say, site_folder, site_option

if TYPE_CHECKING:
    from legation_envoy.experiments.approvals import Approvals
    from legation_shared.experiments.messages import Job


def _approvals(name: str | None) -> "Approvals":
    from legation_envoy.experiments.approvals import Approvals

    return Approvals(site_folder(name))


def _brief(value: Any) -> str:
    """Plain values in full, since code can act on any part of them. Arrays by dtype and shape."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_brief(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_brief, value))}]"
    return f"<{value.dtype} array of shape {value.shape}>" if getattr(value, "size", 0) > 16 else repr(value)


def _show(name: str, digest: str, job: "Job") -> None:
    from legation_shared.experiments.tensors import unpack
    from legation_shared.text import printable

    say(f"experiment: {job.name}\nuser:       {job.user}\ndigest:     {digest}")
    for phase, function in job.functions.items():
        say(printable(f'{phase + ":":<11} {function}(), with the dataset "{job.datasets[phase]}" as site.data'))
    say(printable(f"params:     {_brief(unpack(job.params, torch=False))}"))
    for path, text in job.files.items():
        say(f"\n{path}")
        # The margin keeps code from passing for the lines around it.
        say("\n".join(f"{number:4} | {line}" for number, line in enumerate(text.rstrip().split("\n"), 1)))
    say("\nApproved code is trusted, not sandboxed: it can read every dataset here, and return what it reads.")
    say(f"  legation envoy approve -n {name} {digest}\n  legation envoy reject -n {name} {digest}\n")


@click.command()
@site_option
@click.option("--decided", is_flag=True, help="List the decisions on record instead.")
def review(name: str | None, decided: bool) -> None:
    """Read the experiments that wait for approval."""
    from legation_shared.text import Table

    if decided:
        rows = [
            (d["experiment"], d["user"], "approved" if d["approved"] else "rejected", d["by"], d["any_params"], digest)
            for digest, d in _approvals(name).decided().items()
        ]
        say(Table(("experiment", "user", "decision", "by", "any params", "digest"), rows).text())
        return
    waiting = _approvals(name).waiting()
    for digest, job in waiting.items():
        _show(site_folder(name).name, digest, job)
    if not waiting:
        say("Nothing waits for approval.")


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
    """Refuse an experiment, or stop one that was approved."""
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
