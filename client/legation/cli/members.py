"""Commands about the federation's users and sites."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from legation.cli.common import FILE, federation


@click.command()
@click.argument("role", type=click.Choice(["site", "user"]))
@click.argument("name")
@click.option("-o", "--output", type=FILE, required=True, help="The invitation file to write.")
@click.option("--valid-hours", type=float, default=72, show_default=True)
def invite(role: str, name: str, output: Path, valid_hours: float) -> None:
    """Write a single-use invitation for a site or a user (admin only)."""
    from legation import administration
    from legation_shared.errors import Conflict

    if output.exists():
        raise Conflict(f"{output} already exists. Remove it, or choose another file.")
    lines = administration.invite(federation()._connection.director, role, name, valid_hours, output)
    click.echo(f"Wrote {output}. " + "\n".join(lines))


@click.command()
@click.argument("file", type=FILE)
def join(file: Path) -> None:
    """Join a federation with an invitation."""
    from legation.administration import PATIENCE
    from legation_shared.identity.home import Home
    from legation_shared.wire.enrolment import enrol, read_invitation

    home, invitation = Home(), read_invitation(file)
    if invitation.role == "site":
        raise click.ClickException(
            f"{file} invites {invitation.who}, not a user. At that site, run: "
            f"legation envoy start -n {invitation.name} -sc FILE --invite {file.name}"
        )
    identity = enrol(home, invitation, invitation.who, PATIENCE)
    click.echo(f"Joined as {identity.who}. The key is in {home.path}.")


@click.command()
@click.argument("name")
@click.option("--role", type=click.Choice(["site", "user"]), help="Where a site and a user share the name.")
def revoke(name: str, role: str | None) -> None:
    """End a user's or a site's access, open streams included (admin only)."""
    from legation import administration

    click.echo(administration.revoke(federation()._connection.director, role, name))


@click.command()
@click.argument("site")
def retire(site: str) -> None:
    """Remove a site from the registry, and stop its envoy (admin only)."""
    from legation import administration

    administration.retire(federation()._connection.director, site)
    click.echo(f'Retired site "{site}".')


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def shards(as_json: bool) -> None:
    """List the sites and what they hold, by collection."""
    from legation_shared.identity.principal import DEFAULT_COLLECTION

    whole = federation()
    found = {name: whole.collection(name).shards for name in whole.collections()}
    if as_json:
        click.echo(json.dumps([asdict(shard) for sites in found.values() for shard in sites.values()], indent=2))
    elif list(found) == [DEFAULT_COLLECTION]:
        click.echo(found[DEFAULT_COLLECTION])
    else:
        tables = [f'Collection "{name}"\n{sites!r}' for name, sites in found.items()]
        click.echo("\n\n".join(tables) or "No site has registered yet.")


COMMANDS = (invite, join, revoke, retire, shards)
