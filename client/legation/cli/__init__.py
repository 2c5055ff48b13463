"""The `legation` command. Each subcommand imports what it needs when it runs."""

from typing import Any

import click

from legation import __version__
from legation.cli import consoles, errors, experiments, holdings, inspection, keys, members, review, services, setup
from legation_shared.errors import LegationError
from legation_shared.text import printable


class _Main(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on it
        except (LegationError, OSError) as error:
            raise click.ClickException(printable(error, keep="\n")) from None


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Federated data streams and experiments. State lives in LEGATION_HOME, by default ~/.legation."""


@main.command()
@click.option("--console", is_flag=True, help="Keep it running, with a request that waits, and serve both consoles.")
def demo(console: bool) -> None:
    """Run a director and three envoys on handwritten digits."""
    if console:
        from legation.demo.consoles import run_consoles

        run_consoles()
    else:
        from legation.demo.run import run_demo

        run_demo()


main.add_command(consoles.research_console)
services.envoy.add_command(consoles.site_console)
for _command in (*services.COMMANDS, *members.COMMANDS, *inspection.COMMANDS, experiments.experiments, keys.whoami):
    main.add_command(_command)
for _command in (*setup.COMMANDS, *review.COMMANDS, *holdings.COMMANDS, keys.trust, errors.errors):
    services.envoy.add_command(_command)
