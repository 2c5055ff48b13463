"""The manual's code runs, its configs load, its links lead somewhere, and its reference is complete."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest
from support import ROOT

import legation
from legation.cli import main
from legation_director.settings import DirectorSettings
from legation_envoy.config import ShardConfig, load_config
from legation_envoy.loading.descriptor import Recipe
from legation_envoy.loading.template import arguments_for, find_template

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def command_at(words):
    command, path = main, []
    for word in words:
        if word not in getattr(command, "commands", ()):
            break
        command, path = command.commands[word], [*path, word]
    return command, words[len(path) :]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, tmp_path):
    code = blocks(page, "python")
    if code and (find_spec("torch") or "torch" not in "".join(code)):
        (tmp_path / "page.py").write_text("\n".join(code))
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        done = subprocess.run(
            [sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert page.name != "README.md" or done.stdout == "[1. 2. 3.]\n"
    for text in blocks(page, "yaml"):
        (tmp_path / "config.yaml").write_text(text)
        recipe = Recipe.of(load_config(tmp_path / "config.yaml"), tmp_path, b"")
        build = find_template(recipe.template)
        arguments = arguments_for(build, recipe.written, recipe.guessed)
        with pytest.raises(legation.ConfigError, match="There is no (file|folder)"):  # and nothing else is wrong
            build(**arguments).get_dataset()
    for line in re.findall(r"^legation ([^#&\n]*)", "".join(blocks(page, "sh")), re.M):
        command, rest = command_at(line.split())
        assert not hasattr(command, "commands"), line
        assert {word for word in rest if word.startswith("-")} <= {flag for p in command.params for flag in p.opts}
    for target, anchor in re.findall(
        r"\]\(([^)#]*)#?([^)]*)\)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked)


def test_the_reference_is_complete():
    text = (ROOT / "docs/reference.md").read_text()
    commands = [
        f"{name} {sub}".strip() for name, group in main.commands.items() for sub in getattr(group, "commands", [""])
    ]
    names = [*legation.__all__, *commands, *ShardConfig.model_fields, *DirectorSettings.model_fields]
    assert [name for name in names if not re.search(rf"`{name}[`.]", text)] == []
