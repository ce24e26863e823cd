"""Record what a release promised, and some files that it wrote, in a folder named after its version.

    git worktree add ../release COMMIT
    PYTHONPATH=../release python tests/released/generate.py

A folder is written once, when its version is released, and never changed.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from promises import Facts, offered

import graphxform as gx

CHECKOUT = Path(gx.__file__).parents[1]
FOLDER = Path(__file__).with_name(gx.__version__)


def write_files() -> None:
    """Convert the release's own test graphs, which are kept in `sources`."""
    sources, testdata = FOLDER / "sources", CHECKOUT / "testdata"
    sources.mkdir(parents=True)
    for name in ("classifier.pb", "dataflow.pbtxt", "functional.pb"):
        gx.save(gx.load(testdata / name), (sources / name).with_suffix(".pb"))
    converted(sources, FOLDER / "islands", "wrap-islands")
    converted(sources / "classifier.pb", FOLDER / "tied.pb", "infer-shapes tie-dynamic-shapes", outputs="logits")
    converted(testdata / "saved_model", FOLDER / "frozen.pb", "none", to="graphdef")
    converted(sources / "classifier.pb", FOLDER / "packed", "none", to="saved-model", outputs="probabilities")
    shutil.copytree(FOLDER / "packed", FOLDER / "in_place/packed")
    shutil.copy(sources / "classifier.pb", FOLDER / "in_place")
    converted(FOLDER / "in_place", None, "rename-node(old_node_name=pool, new_node_name=features)", in_place=True)
    if hasattr(gx, "read_weights"):  # from 0.2.0 on
        command = ["weights", sources / "classifier.pb", FOLDER / "weights.npz"]
        subprocess.run([sys.executable, "-P", "-m", "graphxform", *command], check=True)


def converted(*arguments: object, **options: object) -> None:
    assert {outcome.status for outcome in gx.convert(*arguments, **options)} == {"converted"}


def documented(facts: Facts) -> Facts:
    """The facts without the members that the manual's code never names, which are not public."""
    pages = [CHECKOUT / "README.md", *(CHECKOUT / "docs").glob("*.md")]
    code = (span for page in pages for span in re.findall(r"```.*?```|`.*?`", page.read_text("utf-8"), re.DOTALL))
    words = {*gx.__all__, *re.findall(r"\w+", " ".join(code))}
    members = {name: re.search(r"\.([a-z]\w*)\W*$", name) for name in facts}
    return {name: facts[name] for name, member in members.items() if not member or member[1] in words}


if __name__ == "__main__":
    write_files()
    promised = documented(offered(FOLDER / "sources/functional.pb"))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in promised.items())
    (FOLDER / "promises.json").write_text(f"{{\n{lines}\n}}\n", "utf-8")
