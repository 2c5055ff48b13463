"""`legation envoy errors`."""

import click

from legation.cli.common import by_option, say, site_folder, site_option
from legation_shared.text import Grid

_SHOWN_CHARACTERS = 60


@click.command()
@site_option
@click.argument("wanted", metavar="[ID]", required=False)
@click.option("--release", is_flag=True, help="Pass it to the researcher, through the director, which stores it.")
@by_option
def errors(name: str | None, wanted: str | None, release: bool, by: str) -> None:
    """List the messages that were kept back because they may hold site data, or read the one with ID."""
    from legation import administration
    from legation_envoy.policy.withheld import Withheld
    from legation_shared.identity.home import Home

    folder = site_folder(name)
    withheld = Withheld(folder)
    if wanted is None:
        if release:
            raise click.UsageError("Give the ID of the message to release.")
        rows = [
            (m.id, m.time[:16], m.experiment, m.user, "yes" if m.released else "no", m.text[:_SHOWN_CHARACTERS])
            for m in withheld.listed()
        ]
        header = "id", "time (UTC)", "experiment", "user", "released", "start"
        say(Grid(header, rows).text() if rows else "No message has been kept back.")
        return
    message = withheld.get(wanted)
    if not release:
        say(f'From "{message.experiment}" of user "{message.user}", at {message.time}:\n\n{message.text}\n')
        say(f"To pass all of that on: legation envoy errors -n {folder.name} {message.id} --release")
        return
    say(administration.release(Home(), folder.name, message, by))
