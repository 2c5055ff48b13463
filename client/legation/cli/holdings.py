"""The commands with which a site's operator gets, and removes, what experiments have left at the site."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from legation.cli.common import say, site_folder, site_option
from legation_shared.errors import LegationError
from legation_shared.text import Grid, printable

if TYPE_CHECKING:
    from legation_shared.encoding import Buffer


@click.command()
@site_option
@click.option("--remove", metavar="EXPERIMENT", help="Delete its states and saved weights. It cannot go on here then.")
def states(name: str | None, remove: str | None) -> None:
    """List what experiments keep at this site."""
    from legation_envoy.experiments.holdings import Holdings
    from legation_shared.audit import Audit

    folder = site_folder(name)
    holdings = Holdings(folder)
    if remove is not None:
        holding = holdings.find(remove)
        holdings.remove(holding.id)
        Audit(folder).record("removed", user=holding.user, experiment=holding.name)
        say(f'Removed what "{holding.name}" kept here.')
        return
    rows = [(h.name, h.user, f"{h.state_bytes:,}", ", ".join(h.saved), h.id) for h in holdings.listed()]
    header = "experiment", "user", "state bytes", "saved", "id"
    say(Grid(header, rows).text() if rows else "No experiment keeps anything here.")


@click.command()
@site_option
@click.argument("experiment")
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), required=True, help="The folder.")
def export(name: str | None, experiment: str, output: Path) -> None:
    """Write the latest combined weights, and each site.save, as safetensors files."""
    from legation_envoy.experiments.holdings import Holdings

    folder = site_folder(name)
    holdings = Holdings(folder)
    holding = holdings.find(experiment)
    paths = {saved: output / f"{saved}.safetensors" for saved in (*holding.saved, "combined")}
    for path in paths.values():
        if path.exists():
            raise click.ClickException(f"{path} already exists. Remove it, or choose another folder with -o.")
    for saved in holding.saved:
        number, safetensors = holdings.saved(holding.id, saved)
        _write(paths[saved], [safetensors])
        say(f"Wrote {paths[saved]}, as of round {number}.")
    if not holding.has_weights:
        say(f'"{holding.name}" is made of calls, so it has no combined weights.')
        return
    try:
        number, content = _combined(folder.name, holding.id)
    except LegationError as error:
        raise click.ClickException(printable(f"The combined weights were not written. {error}")) from None
    _write(paths["combined"], content)
    say(f"Wrote {paths['combined']}, as of round {number}.")


def _combined(site: str, experiment: str) -> tuple[int, list["Buffer"]]:
    """Fetches the latest combined weights as the site. Returns their round, and a safetensors file's content."""
    from legation.administration import PATIENCE, director_as
    from legation.experiments.fetching import fetch
    from legation_protos.v1.experiments_pb2 import ExperimentRequest
    from legation_shared.experiments.forms import Form
    from legation_shared.identity.home import Home

    with director_as(Home(), site) as director:
        fetched, [data] = fetch(director, "Combined", ExperimentRequest(experiment=experiment), PATIENCE)
    return fetched.round, Form.from_message(fetched.form).safetensors(data)


def _write(path: Path, content: list["Buffer"]) -> None:
    from legation_shared.files import replacing

    with replacing(path) as file:
        file.writelines(content)


COMMANDS = (states, export)
