"""What several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from legation.federation import Federation

FILE = click.Path(dir_okay=False, path_type=Path)
PATIENCE = 3  # seconds that a command waits for the director


def federation() -> "Federation":
    from legation.federation import Federation

    return click.get_current_context().with_resource(Federation(connect_timeout=PATIENCE))
