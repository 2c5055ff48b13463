"""`legation experiments`."""

from pathlib import Path

import click

from legation.cli.common import FILE, federation, say


@click.group()
def experiments() -> None:
    """Follow and manage your experiments. The admin sees everyone's."""


@experiments.command("list")
def list_all() -> None:
    """List experiments."""
    found = federation().experiments()
    say(repr(found) if found else "There are no experiments.")


@experiments.command()
@click.argument("name")
@click.option("--source", is_flag=True, help="Print its code instead.")
def show(name: str, source: bool) -> None:
    """Show an experiment's status, settings and any error."""
    experiment = federation().experiment(name)
    if source:
        say(experiment.source)
        return
    say(f"{experiment!r}\n\nsites: {', '.join(experiment.sites)}\nseed: {experiment.seed}")
    if best := experiment.best_round:
        say(f"best round: {best}")
    for remark in experiment.remarks:
        say(f"remark: {remark}")
    if error := experiment.error:
        say(f"error: {error}")


@experiments.command()
@click.argument("name")
def logs(name: str) -> None:
    """Print an experiment's log."""
    say(federation().experiment(name).log)


@experiments.command()
@click.argument("name")
def cancel(name: str) -> None:
    """Stop an experiment, keeping the rounds done."""
    experiment = federation().experiment(name)
    experiment.cancel()
    say(f'Experiment "{experiment.name}" is {experiment.status}.')


@experiments.command()
@click.argument("name")
@click.option("--rounds", type=int, help="The new total.  [default: the old one]")
@click.option("--site", "sites", multiple=True, help="Each site that takes part from here on.  [default: the same]")
def resume(name: str, rounds: int | None, sites: tuple[str, ...]) -> None:
    """Go on with an experiment that has ended."""
    experiment = federation().experiment(name).resume(rounds, sites or None)
    say(f'Experiment "{experiment.name}" goes on from round {experiment.round}, to {experiment.rounds}.')
    say("A site that approved fewer rounds must approve it again; `legation experiments list` shows which are awaited.")


@experiments.command()
@click.argument("name")
@click.option("-o", "--output", type=FILE, help="The safetensors file to write.  [default: NAME.safetensors]")
@click.option("--weights", "which", default="last", show_default=True, help='"last", "best" or a round.')
@click.option("--tensorboard", type=click.Path(path_type=Path), help="Write the metrics to this folder instead.")
def export(name: str, output: Path | None, which: str, tensorboard: Path | None) -> None:
    """Write an experiment's weights, or its metrics."""
    experiment = federation().experiment(name)
    if tensorboard:
        experiment.export_tensorboard(tensorboard)
        say(f"Wrote {tensorboard}.")
    if output or not tensorboard:
        output = output or Path(f"{experiment.name}.safetensors")
        if output.exists():
            raise click.ClickException(f"{output} already exists. Remove it, or choose another file with -o.")
        experiment.export(output, which)
        say(f'Wrote the {which} weights to {output}. Experiment "{experiment.name}" is {experiment.status}.')


@experiments.command()
@click.argument("name")
def delete(name: str) -> None:
    """Remove an experiment that has ended, with its weights."""
    federation().experiment(name).delete()
    say(f'Deleted experiment "{name}".')
