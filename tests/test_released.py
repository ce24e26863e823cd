"""What a release offered still works, and what it wrote still opens. `released/generate.py` records a release."""

import json
import re
import shutil

import networkx
import numpy as np
import pytest

import graphxform as gx
from graphxform.batch.state import STATE_FILE
from graphxform.cli import main
from graphxform.conversion.options import ConvertOptions
from tests.released.promises import breaches, offered
from tests.support import ROOT, TESTDATA, by_name, islands, load, op, placeholder, runner

RELEASES = sorted(path.parent for path in (ROOT / "tests/released").glob("*/promises.json"))
RENAME = "rename-node(old_node_name=pool, new_node_name=features)"  # which fails if it runs twice

# Facts that are now kept by other means. A test below holds each.
RESTATED = {"gx.convert()": {"pipeline='standard'": "pipeline=None"}}
RESTATED["flag convert --to"] = dict.fromkeys(["takes graphdef", "takes saved-model"], "takes a value")
REMOVED = ["gx.Context.is_pinned()", "gx.apply_patterns()"]  # each has an upgrade step in the changelog


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    """A copy of what a release wrote."""
    return shutil.copytree(request.param, tmp_path / "release")


def statuses(*arguments, **options):
    return {outcome.status for outcome in gx.convert(*arguments, resume=True, **options)}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.pb")}


def take_recorded_recipe(monkeypatch, folder):
    """Make the next batch the very one that wrote a folder. The recipe itself changes with every version."""
    record = json.loads((folder / STATE_FILE).read_text().splitlines()[-1])
    monkeypatch.setattr(ConvertOptions, "digest", record["recipe"])


def test_every_release_is_recorded():
    versions = re.findall(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert versions[0] == gx.__version__
    assert [folder.name for folder in RELEASES] == ["0.1.0", *reversed(versions[1:])]


def test_every_released_name_flag_and_option_is_kept(release):
    promised = json.loads((release / "promises.json").read_text())
    for name, restated in RESTATED.items():
        promised[name] = [restated.get(fact, fact) for fact in promised[name]]
    assert breaches(promised, offered(release / "sources/functional.pb")) == [f"{name} is gone" for name in REMOVED]
    assert all(name.rpartition(".")[2].removesuffix("()") in (ROOT / "CHANGELOG.md").read_text() for name in REMOVED)


@pytest.mark.parametrize(
    ("now", "is_kept"),
    [
        ("a b=1 * c=2 d=3", True),
        ("a b=1 e=0 * d=3 c=2", True),
        ("a=0 b=1 c=2 d=3", True),
        ("a e=0 b=1 * c=2 d=3", False),
        ("a * b=1 c=2 d=3", False),
        ("a b=2 * c=2 d=3", False),
        ("z b=1 * c=2 d=3", False),
        ("a b=1 * c=2", False),
        ("a b=1 * c=2 d", False),
        ("a b=1 * c=2 d=3 e", False),
    ],
)
def test_a_signature_may_only_take_more_calls(now, is_kept):
    assert (not breaches({"f()": "a b=1 * c=2 d=3".split()}, {"f()": now.split()})) == is_kept


def test_convert_runs_the_standard_preset_by_default(tmp_path):
    [outcome] = gx.convert(TESTDATA / "classifier.pb", tmp_path / "out.pb")
    assert [step.name for step in outcome.report.passes] == ["consolidate-attrs", "legalize-types", "wrap-islands"]


@pytest.mark.parametrize("container", ["graphdef", "saved-model"])
def test_convert_takes_the_released_containers(container, tmp_path):
    arguments = ["convert", str(TESTDATA / "classifier.pb"), str(tmp_path / "out"), "--to", container]
    assert runner().invoke(main, arguments).exit_code == 0
    assert (tmp_path / "out").is_dir() == (container == "saved-model")


def test_released_files_open_whole(release):
    for path, content in contents(release).items():
        module = gx.load(path)
        gx.save(module, again := release / "again" / path.name)
        assert again.read_bytes() == content, path
        assert gx.check(module), path


@pytest.mark.parametrize("name", ["classifier.pb", "dataflow.pb", "functional.pb"])
def test_released_islands_are_known_and_unwrap(release, name):
    module = gx.load(release / "islands" / name)
    assert islands(gx.to_graph_def(module))
    assert not gx.transform(module, "wrap-islands").changed
    gx.transform(module, "unwrap-islands")
    assert by_name(gx.to_graph_def(module)) == by_name(gx.to_graph_def(gx.load(release / "sources" / name)))


def test_released_ties_are_known_and_untie(release):
    module = gx.load(release / "tied.pb")
    assert {node.attrs.get("_graphxform_tie") for node in module.nodes()} == {None, "query", "tie", "output"}
    assert not gx.transform(module, "tie-dynamic-shapes").changed
    assert gx.transform(module, "untie-dynamic-shapes").changed
    assert by_name(gx.to_graph_def(module)) == by_name(gx.to_graph_def(gx.load(release / "sources/classifier.pb")))


@pytest.mark.usefixtures("scratch_folder")
def test_released_weights_go_back_into_a_model():
    module = gx.load(TESTDATA / "classifier.pb")
    weights = gx.read_weights(module)
    np.savez("zeros.npz", **{name: np.zeros_like(array) for name, array in weights.items()})
    assert gx.transform(module, "replace-weights(file=zeros.npz)").changed
    shutil.copy(ROOT / "tests/released/0.2.0/weights.npz", ".")
    gx.transform(module, "replace-weights(file=weights.npz)")
    np.testing.assert_equal(gx.read_weights(module), weights)


def test_a_released_frozen_graph_deploys(release):
    module = gx.load(release / "frozen.pb")
    gx.transform(module, "deploy", inputs="x", outputs=["labels", "scores", "initialize_state"])
    assert gx.check(module)


def test_a_released_packed_model_freezes(release):
    frozen = gx.freeze(gx.load(release / "packed"))
    assert (frozen.inputs, frozen.outputs) == (["image:0"], ["probabilities:0"])


def test_a_released_batch_is_up_to_date_for_its_own_recipe(release, monkeypatch):
    take_recorded_recipe(monkeypatch, release / "islands")
    assert statuses(release / "sources", release / "islands", "wrap-islands") == {"up-to-date"}
    take_recorded_recipe(monkeypatch, release / "in_place")
    assert statuses(release / "in_place", None, RENAME, in_place=True) == {"up-to-date"}


def test_another_version_converts_a_released_batch_once_more(release, monkeypatch):
    monkeypatch.setattr(gx, "__version__", "99.0")
    assert statuses(release / "sources", release / "islands", "wrap-islands") == {"converted"}
    assert statuses(release / "sources", release / "islands", "wrap-islands") == {"up-to-date"}


def test_networkx_keeps_a_graph_in_the_attributes_that_the_store_fills():
    ours = load(placeholder("x"), op("y", "AddV2", "x", "x")).graph
    x, y = ours
    theirs = networkx.MultiDiGraph([(x, y, 0), (x, y, 1)])
    tables = {name for name in vars(theirs) if name.startswith("_")} - {"__networkx_cache__"}
    assert tables == {"_node", "_adj", "_succ", "_pred"}
    for name in tables:
        assert list(getattr(ours.nx, name)) == list(getattr(theirs, name))
    assert ours.nx._succ is ours.nx._adj
    for graph in (ours.nx, theirs):
        assert graph._succ[x][y] is graph._pred[y][x]
        assert list(graph._succ[x][y]) == [0, 1]


def test_networkx_sees_later_edits_through_its_views():
    graph = load(placeholder("x"), op("y", "Relu", "x")).graph
    nx = graph.nx
    views = nx.nodes, nx.edges, nx.in_edges, nx.adj, nx.succ, nx.pred
    assert nx.__networkx_cache__ is None  # which turns off what networkx would remember
    z = graph.add("Tanh", [graph["y"]])
    assert [len(view) for view in views] == [3, 2, 2, 3, 3, 3]
    assert networkx.ancestors(nx, z) == {graph["x"], graph["y"]}
    assert networkx.is_frozen(nx)


def test_another_version_resumes_in_place_without_converting_twice(release, monkeypatch):
    monkeypatch.setattr(gx, "__version__", "99.0")
    before = contents(release)
    assert statuses(release / "in_place", None, RENAME, in_place=True) == {"up-to-date"}
    assert contents(release) == before
