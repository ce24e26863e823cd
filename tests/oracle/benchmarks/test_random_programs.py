"""Random programs survive presets and sequences of exact passes, and a pass that is wrong does not go unnoticed."""

import os
import re
import subprocess
import sys

import pytest

from benchmarks.programs.command import main
from benchmarks.programs.generator import generate
from benchmarks.programs.pipelines import exact_passes, pipelines_of
from tests.oracle.support import wrong_result
from tests.support import ROOT, invoke

SEED = 23  # of a program that each sabotage below affects


def programs(*options):
    """With no jobs the programs run in this process, where they see what a test has patched."""
    return invoke("--jobs", 0, *options, program=main)


def share(result, label):
    hits, chances = re.search(rf"^{label}: (\d+) of (\d+)$", result.output, re.MULTILINE).groups()
    return int(hits) / int(chances)


def test_random_programs_keep_their_behaviour():
    result = programs("--count", 50, "--jobs", 1)
    assert result.exit_code == 0, result.output
    for label in ("programs that ran", "conversions that changed the graph", "steps compared"):
        assert share(result, label) > 0.8, result.output


def test_resolving_an_if_with_islands_in_its_branches_adds_no_feed():
    """In this program, the branch that is not taken passes `y` to an island, for a result that is not fetched."""
    result = programs("--replay", 818, "-p", "wrap-islands fold-constants")
    assert (result.exit_code, share(result, "steps compared")) == (0, 1), result.output


def test_a_run_that_compares_nothing_fails():
    result = programs("--count", 1, "-p", "none")
    assert result.exit_code == 1
    assert "steps compared: 0 of 0" in result.output


def test_a_seed_means_the_same_in_another_process():
    def printed(seeds):
        source = f"import {generate.__module__} as g; print([g.generate(seed) for seed in {seeds}][-8:])"
        environment = os.environ | {"PYTHONHASHSEED": str(len(seeds))}
        return subprocess.check_output([sys.executable, "-c", source], cwd=ROOT, env=environment, text=True)

    assert printed(range(5, 13)) == printed(range(13))
    assert pipelines_of(5) == pipelines_of(5) != pipelines_of(6)


def test_sequences_take_the_exact_passes_that_need_no_options():
    assert {"fold-constants", "prune"} <= set(exact_passes())
    assert not {"round-weights", "rename-node"} & set(exact_passes())


def updates(module):
    return [node for node in module.graph if node.op in ("AssignAdd", "AssignAddVariableOp")]


def lost_effect(module):
    for node in module.graph:
        for update in set(updates(module)) & set(node.control_inputs):
            node.remove_control_input(update)


def gained_effect(module):
    for update in updates(module):
        again = module.graph.add(update.op, update.inputs, attrs=dict(update.attrs))
        module.graph["output0"].add_control_input(again)


def new_feed(module):
    for name in ("x", "y", "z", "mask"):
        module.graph["output0"].add_control_input(module.graph[name])


@pytest.mark.parametrize(
    ("edit", "kind"),
    [(wrong_result, "value"), (lost_effect, "effect"), (gained_effect, "effect"), (new_feed, "new feed")],
)
def test_a_wrong_pass_is_caught(sabotage, edit, kind):
    sabotage(edit, only="remove-device")
    result = programs("--first", SEED, "--count", 1, "-p", "remove-device", "-p", "add-default-attrs")
    assert result.exit_code == 1
    assert f"FAIL seed {SEED}, 'remove-device': {kind}: " in result.output
    assert f"differences: 1 ({kind}: 1)" in result.output


def test_a_replay_names_the_pass_and_saves_the_graphs(sabotage, tmp_path):
    sabotage(wrong_result, only="remove-device")
    result = programs("--replay", SEED, "-p", "standard unwrap-islands remove-device prune", "--save", tmp_path)
    assert "first broken by pass 5, remove-device" in result.output
    has_tanh = {path.stem: 'op: "Tanh"' in path.read_text() for path in tmp_path.glob("*.pbtxt")}
    assert has_tanh == {"before": True, "last-good-1": True, "first-bad-1": False, "after-1": False}
