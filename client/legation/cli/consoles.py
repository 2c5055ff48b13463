"""The commands that serve a console."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from legation.cli.common import FILE, site_folder, site_option
from legation.cli.services import parent_option
from legation_shared.extras import needing
from legation_shared.processes import wait_until_stopped

if TYPE_CHECKING:
    from flask import Flask


def _console_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        parent_option,
        click.option("--key", type=FILE, help="The certificate's private key, unless that file holds it too."),
        click.option("--certificate", type=FILE, help="For TLS, as PEM. Any address but loopback needs one."),
        click.option("--listen", metavar="HOST:PORT", default="127.0.0.1:0", help="[default: a free loopback port]"),
    ):
        command = option(command)
    return command


def _serve(app: "Flask", **options: Any) -> None:
    with needing("console"):
        from legation.console.server import Console
    if options["key"] and not options["certificate"]:
        raise click.UsageError("--key needs its --certificate.")
    with Console(app, **options) as console:
        click.echo(f"Open this address. Whoever has it can act in your place. Ctrl-C stops the console.\n{console.url}")
        wait_until_stopped()


@click.command("console")
@site_option
@_console_options
def site_console(name: str | None, **options: Any) -> None:
    """Serve the operator's pages: requests to decide, what runs, access, the budget and the audit log."""
    from legation_shared.identity.home import Home

    with needing("console"):
        from legation.console import site
    _serve(site.site_console(Home(), site_folder(name).name), **options)


@click.command("console")
@_console_options
def research_console(**options: Any) -> None:
    """Serve the researcher's and admin's pages: experiments with their charts, sites and members."""
    from legation.federation import Federation

    with needing("console"):
        from legation.console import research
    with Federation(connect_timeout=research.PATIENCE) as federation:
        _serve(research.research_console(federation), **options)
