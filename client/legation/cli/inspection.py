"""Commands that show what has happened and what is wrong."""

import json

import click

from legation.cli.common import say, site_folder


@click.command()
@click.option("-n", "--name", help="A site in this home. Without it, the director's log, or the only site's.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
def audit(name: str | None, as_json: bool) -> None:
    """Print the audit log of a site or the director in this home."""
    from legation_shared.audit import DAMAGED, LOST, Audit
    from legation_shared.identity.home import Home
    from legation_shared.text import printable

    home = Home()
    log = Audit(home.director if name is None and home.director.exists() else site_folder(name))
    gaps = 0
    for entry in log.entries():
        gaps += entry["event"] in (DAMAGED, LOST)
        facts = " ".join(f"{key}={value}" for key, value in entry.items() if key not in ("time", "event"))
        click.echo(json.dumps(entry) if as_json else printable(f"{entry['time']} {entry['event']} {facts}"))
    if gaps:
        raise click.ClickException(f"{log.path} is damaged in {gaps} place(s), marked above. A backup may have them.")


@click.command()
@click.option("-n", "--name", help="Try as this site, rather than as the home's user.")
@click.option("--no-sites", is_flag=True, help="Try only the director, as for a health check.")
def doctor(name: str | None, no_sites: bool) -> None:
    """Try the connections, and name the cause if one fails."""
    from legation.doctor import examine
    from legation_shared.identity.home import Home

    healthy = True
    for fine, text in examine(Home(), name, not no_sites):
        say(f"{'ok    ' if fine else 'FAILED'} {text}")
        healthy &= fine
    click.get_current_context().exit(0 if healthy else 1)


COMMANDS = (audit, doctor)
