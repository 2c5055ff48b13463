"""The commands that prepare a site."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from legation.cli.services import config_option
from legation_shared.text import printable

if TYPE_CHECKING:
    from legation_envoy.setup.questions import Question


def _prompt(question: "Question") -> str:
    answers = click.Choice(question.answers) if question.answers else str
    listed = printable(f" ({' or '.join(map(repr, question.answers))})") if question.answers else ""
    return str(click.prompt(printable(question.text) + listed, type=answers, show_choices=False))


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.argument("data", required=False)
@click.option("--target", metavar="COLUMN", help="The column that holds the labels.")
@click.option("--encoding", metavar="CODEC", help="Of text that is not UTF-8, such as cp1252 or utf-16.")
@click.option("--sheet", metavar="NAME", help="Of a workbook.")
@click.option("--query", metavar="SQL", help="For a database.")
@click.option("--password-env", metavar="VARIABLE", help="The variable that holds the database's password.")
@click.option("--header", type=click.Choice(["yes", "no"]), help="Whether a table's first row names its columns.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The mark for decimals.")
@click.option(
    "--first", type=click.Choice(["day", "month", "year"]), help="What comes first in dates such as 01/02/24."
)
@click.option("--mixed", type=click.Choice(["missing", "text"]), help="What words among numbers mean.")
@click.option("--similar", type=click.Choice(["misspelt", "levels"]), help="What rare values near a common one are.")
@click.option("--npy", type=click.Choice(["one", "many"]), help="How many samples each .npy file holds.")
@click.option("--per", type=click.Choice(["line", "file"]), help="What a sample of plain text is.")
@click.option("--folders", type=click.Choice(["classes", "patients"]), help="What the folders of volumes stand for.")
def init(folder: Path, data: str | None, **answers: str | None) -> None:
    """Write a starter site into DIR. Given DATA, a file, a folder or a database's URL, write a config that serves it.

    Where the data could be read in two ways, it asks. The options answer in advance.
    """
    from legation_envoy.setup.questions import Questions
    from legation_envoy.setup.starter import write_starter

    given = {option.replace("_", "-"): answer for option, answer in answers.items()}
    questions = Questions(given, _prompt if sys.stdin.isatty() else None)
    config = shlex.quote(str(write_starter(folder, data, questions)))
    click.echo(
        f"Wrote {config}. Read it, and correct what was guessed wrong. Next:\n"
        f"  legation envoy check -sc {config}\n  legation envoy start -n NAME -sc {config}"
    )


@click.command()
@config_option
@click.option("--quick", is_flag=True, help="Try a few images or volumes, rather than all.")
def check(configs: list[Path], quick: bool) -> None:
    """Load a config without a director, show what the site would report, and list all that is wrong with its data."""
    from legation_envoy.setup.check import check_configs
    from legation_shared.monitoring import log_to_stderr
    from legation_shared.service import run_service

    log_to_stderr("plain")
    run_service(check_configs(configs, quick))


COMMANDS = (init, check)
