"""Commands that start and prepare directors and envoys."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from legation.cli.common import FILE
from legation_shared.processes import die_with, import_numpy_without_threads


def _no_plaintext(_: click.Context, __: click.Parameter, given: bool) -> None:
    if given:
        raise click.UsageError(
            "Legation has no plaintext mode, and TLS needs no set-up: drop --disable-tls. On one machine, share "
            "LEGATION_HOME. Across machines, run `legation invite site NAME -o FILE` at the director, and start "
            "the envoy with --invite FILE."
        )


def _follow_parent(_: click.Context, __: click.Parameter, parent: int | None) -> None:
    if parent:
        die_with(parent)


parent_option = click.option("--parent", type=int, callback=_follow_parent, hidden=True, expose_value=False)


def _service_options(command: Callable[..., None]) -> Callable[..., None]:
    hidden: dict[str, Any] = {"hidden": True, "expose_value": False}
    for option in (
        click.option("--advertise", metavar="HOST:PORT", help="The address that others dial, if not --listen."),
        click.option("--log-format", type=click.Choice(["plain", "json"]), default="plain", show_default=True),
        click.option("--metrics", metavar="HOST:PORT", help="Serve Prometheus metrics there, over plain HTTP."),
        click.option("--disable-tls", is_flag=True, is_eager=True, callback=_no_plaintext, **hidden),
        parent_option,
    ):
        command = option(command)
    return command


def _watch(log_format: str, metrics: str | None) -> None:
    from legation_shared.monitoring import log_to_stderr, serve_metrics

    log_to_stderr(log_format)
    if metrics:
        serve_metrics(metrics)


config_option = click.option(
    *("-sc", "--shard-config-path", "-ec", "--envoy-config-path", "configs"),
    type=FILE,
    default=["shard_config.yaml"],
    show_default=True,
    multiple=True,
    callback=lambda _, __, paths: [path.absolute() for path in paths],
    help="Once for each collection.",
)


@click.group()
def director() -> None:
    """Run the director."""


@director.command("start")
@click.option("-c", "--director-config-path", "config", type=FILE, help="A director.yaml.")
@click.option("--listen", metavar="HOST:PORT", help="[default: as last time, or else 127.0.0.1:50051]")
@click.option("--invite", metavar="ROLE:NAME:FILE", multiple=True, help="Write an invitation, if NAME never enrolled.")
@_service_options
def start_director(
    config: Path | None, listen: str | None, advertise: str | None, invite: list[str], **rest: Any
) -> None:
    """Run a director until Ctrl-C or SIGTERM. Its first start creates the CA and the user admin."""
    import_numpy_without_threads()
    from legation_director.main import run_director
    from legation_director.settings import load_settings
    from legation_shared.identity.home import Home
    from legation_shared.identity.principal import Principal
    from legation_shared.service import run_service

    _watch(**rest)
    invitations = {}
    for entry in invite:
        role, _, name_and_path = entry.partition(":")
        name, _, path = name_and_path.partition(":")
        if not path:
            raise click.BadParameter(f"found {entry!r}; expected ROLE:NAME:FILE.", param_hint="--invite")
        invitations[Principal(role, name)] = Path(path)
    run_service(run_director(Home(), load_settings(config), listen, advertise, invitations))


@click.group()
def envoy() -> None:
    """Prepare and run a site."""


@envoy.command("start")
@click.option("-n", "--name", "--shard-name", "name", required=True, help="The site's name.")
@config_option
@click.option("--invite", type=FILE, help="An invitation, unless the director shares this home.")
@click.option("-dh", "--director-host", help="Overrides the address in the invitation.")
@click.option("-dp", "--director-port", type=click.IntRange(1, 65535))
@click.option("--listen", metavar="HOST:PORT", help='Take streams directly there. "none" opens no port at all.')
@click.option("--local-folder", "local_folders", multiple=True, type=click.Path(path_type=Path), hidden=True)
@click.option("--local-sandbox", is_flag=True, hidden=True)
@_service_options
def start_envoy(name: str, configs: list[Path], invite: Path | None, **rest: Any) -> None:
    """Run an envoy until Ctrl-C or SIGTERM."""
    import_numpy_without_threads()
    from legation_envoy.main import EnvoyOptions, run_envoy
    from legation_shared.identity.home import Home
    from legation_shared.service import run_service
    from legation_shared.wire.address import DEFAULT_DIRECTOR_PORT, join_address

    host, port = rest.pop("director_host"), rest.pop("director_port")
    address = join_address(host or "127.0.0.1", port or DEFAULT_DIRECTOR_PORT) if host or port else None
    _watch(rest.pop("log_format"), rest.pop("metrics"))
    run_service(run_envoy(Home(), EnvoyOptions(name, configs, invite and invite.absolute(), address, **rest)))


COMMANDS = (director, envoy)
