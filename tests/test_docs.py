"""The examples in the README and the manual run, and print what they show."""

import re
import runpy

import pytest

from tests.examples import FILES, PAGES, README, RECIPES, blocks, run_commands, run_python
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("scratch_checkout")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_hold(page):
    run_python(page, "python")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console")], ids=lambda page: page.name)
def test_commands_succeed(page):
    run_commands(page, "console")


def test_the_generated_pages_are_up_to_date():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run: python docs/generate.py"


def test_every_recipe_has_an_example_that_runs():
    assert [recipe.name for recipe in RECIPES if not blocks(recipe, "(?:console|python)(?: engine)?")] == []


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def links(path):
    """The file and the anchor of each link. The anchor of a link to a whole file is empty."""
    targets = (target.partition("#") for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(path)))
    return [((path.parent / name).resolve() if name else path, anchor) for name, _, anchor in targets]


def anchors(path):
    """The names that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links(path)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(FILES) - {target for target, _ in links(README)} == {README}
