"""Running the examples in the README and the manual. Those marked `engine` need TensorFlow."""

import re
import shlex
from dataclasses import dataclass

from click.testing import CliRunner

from graphxform.cli import main
from tests.support import ROOT

README, COOKBOOK = ROOT / "README.md", ROOT / "docs/cookbook.md"
FILES = [README, *sorted((ROOT / "docs").glob("*.md"))]


@dataclass(frozen=True)
class Page:
    """Text whose examples build on each other: a whole file, or one entry of the cookbook."""

    name: str
    text: str


RECIPES = [
    Page(entry.partition("\n")[0].lower().replace(" ", "-"), entry)
    for entry in COOKBOOK.read_text(encoding="utf-8").split("\n### ")[1:]
]
PAGES = [Page(path.name, path.read_text(encoding="utf-8")) for path in FILES if path != COOKBOOK] + RECIPES


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.text, re.MULTILINE | re.DOTALL)


def run_python(page, language):
    source = "".join(blocks(page, language))
    assert "assert " in source
    exec(compile(source, page.name, "exec"), {"__name__": __name__})


def run_commands(page, language):
    commands = re.findall(r"^\$ graphxform (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, language)), re.MULTILINE)
    assert commands
    for command, shown in commands:
        result = CliRunner().invoke(main, shlex.split(command))
        assert result.exit_code == 0, result.output
        assert not shown or result.output == shown
