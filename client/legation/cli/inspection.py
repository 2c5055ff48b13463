"""Commands that show what has happened and what is wrong."""

import json
from typing import TYPE_CHECKING

import click

from legation.cli.common import say, site_folder

if TYPE_CHECKING:
    from legation_shared.audit import Audit


_PROBLEMS_SHOWN = 20


@click.command()
@click.option("-n", "--name", help="A site in this home. Without it, the director's log, or the only site's.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@click.option("--verify", is_flag=True, help="Check that no entry has been edited or removed, and print the head.")
@click.option("--head", metavar="HASH", default="", help="Verify, and require a head that was printed earlier.")
def audit(name: str | None, as_json: bool, verify: bool, head: str) -> None:
    """Print or verify the audit log of a site or the director in this home."""
    from legation_shared.audit import Audit
    from legation_shared.identity.home import Home

    home = Home()
    log = Audit(home.director if name is None and home.director.exists() else site_folder(name))
    if verify or head:
        _verify(log, head.strip().lower())
    else:
        _print(log, as_json)


def _verify(log: "Audit", noted: str) -> None:
    from legation_envoy.policy.keys import Keys

    verdict = log.verify(noted)
    if Keys(log.path.parent).is_unrecorded():
        verdict.problems.append("Its start is missing: it lacks the entry that was written with keys.json.")
    if verdict.problems:
        raise click.ClickException(
            "\n".join([f"{log.path} is not as it was written.", *verdict.problems[:_PROBLEMS_SHOWN]])
        )
    if not verdict.entries:
        say(f"{log.path} holds no entries.")
    elif not verdict.head:
        raise click.ClickException(f"{log.path} holds only entries of 0.1.0, which are chained by the next one.")
    else:
        say(f"All {verdict.entries:,} entries are intact. Keep the head elsewhere, to check it later with --head:")
        say(verdict.head)


def _print(log: "Audit", as_json: bool) -> None:
    from legation_shared.audit import DAMAGED, LOST, details
    from legation_shared.text import printable

    gaps = 0
    for entry in log.entries():
        if entry["event"] in (DAMAGED, LOST):
            gaps += 1
        click.echo(json.dumps(entry) if as_json else printable(f"{entry['time']} {entry['event']} {details(entry)}"))
    if gaps:
        raise click.ClickException(f"{log.path} is damaged in {gaps} place(s), marked above. A backup may have them.")


@click.command()
@click.option("-n", "--name", help="Try as this site, rather than as the home's user.")
@click.option("--no-sites", is_flag=True, help="Try only the director, as for a health check.")
def doctor(name: str | None, no_sites: bool) -> None:
    """Try the sandbox and the connections, and name the cause if one fails."""
    from legation.doctor import examine
    from legation_shared.identity.home import Home

    healthy = True
    for fine, text in examine(Home(), name, not no_sites):
        say(f"{'ok    ' if fine else 'FAILED'} {text}")
        healthy &= fine
    click.get_current_context().exit(0 if healthy else 1)


COMMANDS = (audit, doctor)
