"""What several commands share."""

import getpass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from legation_shared.text import printable

if TYPE_CHECKING:
    from legation.federation import Federation

FILE = click.Path(dir_okay=False, path_type=Path)


site_option = click.option("-n", "--name", "--shard-name", "name", help="The site's name, if this home has several.")
by_option = click.option(
    "--by",
    metavar="NAME",
    default="",
    callback=lambda _, __, name: name.strip() or getpass.getuser(),
    help="Your name, for the record.  [default: this account's]",
)


def say(text: object) -> None:
    """Prints text that may come from another party."""
    click.echo(printable(text, keep="\n\t"))


def site_folder(name: str | None) -> Path:
    """The folder of the site with that name or, without a name, of the home's only site."""
    from legation_shared.errors import NotFound, choices
    from legation_shared.identity.home import Home

    home = Home()
    known = sorted(path.name for path in home.path.glob("sites/[!.]*"))
    if name is None and len(known) != 1:
        raise NotFound(f"{home.path} holds {len(known)} sites. Check LEGATION_HOME, or pass -n. {choices('', known)}")
    if name not in (None, *known):
        raise NotFound(f'No envoy named "{name}" has run in {home.path}. Check LEGATION_HOME. {choices(name, known)}')
    return home.site(name or known[0])


def federation() -> "Federation":
    from legation.administration import PATIENCE
    from legation.federation import Federation

    return click.get_current_context().with_resource(Federation(connect_timeout=PATIENCE))
