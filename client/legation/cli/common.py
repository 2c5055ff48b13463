"""What several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from legation_shared.text import printable

if TYPE_CHECKING:
    from legation.federation import Federation

FILE = click.Path(dir_okay=False, path_type=Path)
PATIENCE = 3  # seconds that a command waits for the director


name_option = click.option("-n", "--name", "--shard-name", "name", required=True, help="The site's name.")


def say(text: object) -> None:
    """Prints text that may come from another party."""
    click.echo(printable(text, keep="\n\t"))


def site_folder(name: str) -> Path:
    from legation_shared.errors import NotFound, choices
    from legation_shared.identity.home import Home

    if not (folder := Home().site(name)).is_dir():
        known = choices(name, [path.name for path in folder.parent.glob("*")])
        raise NotFound(f'No envoy named "{name}" has run in {Home().path}. Check LEGATION_HOME. {known}')
    return folder


def federation() -> "Federation":
    from legation.federation import Federation

    return click.get_current_context().with_resource(Federation(connect_timeout=PATIENCE))
