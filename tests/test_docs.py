"""The examples in the README and the manual run, and print what they show."""

import re
import runpy
import shlex
import shutil

import pytest
from click.testing import CliRunner

from graphxform.cli import main
from tests.support import ROOT, TESTDATA

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def scratch_checkout(tmp_path, monkeypatch, scratch_registries):
    shutil.copytree(TESTDATA, tmp_path / "testdata")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_hold(page):
    source = "".join(blocks(page, "python"))
    assert "assert " in source
    exec(compile(source, page.name, "exec"), {"__name__": __name__})


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console")], ids=lambda page: page.name)
def test_commands_succeed(page):
    for command, shown in re.findall(r"^\$ graphxform (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console")), re.M):
        result = CliRunner().invoke(main, shlex.split(command))
        assert result.exit_code == 0, result.output
        assert not shown or result.output == shown


def test_the_page_of_passes_is_up_to_date():
    generator = runpy.run_path(str(ROOT / "docs/generate.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](), "run: python docs/generate.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
