"""The corpus command passes on good models, and each of its checks notices when graphxform is sabotaged."""

import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from benchmarks.corpus.command import main
from tests.oracle.support import building, placeholder, variable, wrong_result
from tests.support import TESTDATA, invoke


def corpus(folder, *options, jobs=0):
    """With no jobs the checks run in this process, where they see what a test has patched."""
    return invoke(folder, "--jobs", jobs, *options, program=main)


def counts(result, check):
    """Passed, failed, not applicable, ran, and structure only."""
    return [int(word) for word in re.search(rf"^{check} .*", result.output, re.MULTILINE)[0].split()[1:6]]


def write(graph, path):
    path.write_bytes(graph.as_graph_def().SerializeToString())


@pytest.fixture
def folder(tmp_path):
    """One graph, under a name that says nothing."""
    with building() as graph:
        weights = tf.quantization.dequantize(tf.constant(np.uint8([9, 200]), tf.quint8), 0.0, 1.0)
        tf.tanh(placeholder("x", shape=[None, 2]) * weights, name="y")
        tf.negative(placeholder("other", shape=[2]), name="z")
    write(graph, tmp_path / "model")
    return tmp_path


def lost_output(module):
    module.graph["y"].name = "elsewhere"


def new_feed(module):
    module.graph["y"].add_control_input(module.graph["other"])


def wrong_shape(module):
    module.graph.value("y").type = gx.TensorType("float32", (None, 3))


def test_testdata_passes():
    result = corpus(TESTDATA)
    assert result.exit_code == 0, result.output
    assert counts(result, "standard")[:3] == [5, 0, 0] and counts(result, "standard")[3] >= 3
    assert counts(result, "tree")[0] == 1


@pytest.mark.parametrize("check", ["standard", "tie", "fold-constants", "deploy", "lower-quantized"])
@pytest.mark.parametrize(
    ("edit", "message"),
    [(wrong_result, "y:0 has wrong values"), (lost_output, "lost the output y"), (new_feed, "y needs a new feed")],
)
def test_a_broken_promise_is_caught(folder, sabotage, check, edit, message):
    sabotage(edit)
    result = corpus(folder, "--checks", check)
    assert result.exit_code == 1 and f"FAIL {check} model: {message}" in result.output


@pytest.mark.parametrize(
    ("check", "edit", "only", "message"),
    [
        ("round-trip", wrong_result, "none", "the message changed"),
        ("unwrap", wrong_result, "unwrap", "changes y@main"),
        ("idempotent", wrong_result, "legalize-types legalize-types", "twice differs"),
        ("shapes", wrong_shape, "", "y:0 is inferred as"),
        ("tie", wrong_result, "untie", "untying changes"),
    ],
)
def test_a_wrong_structure_is_caught(folder, sabotage, check, edit, only, message):
    sabotage(edit, only)
    result = corpus(folder, "--checks", check)
    assert result.exit_code == 1 and message in result.output


@pytest.mark.parametrize(
    ("check", "message"),
    [("standard", "BELOW"), ("shapes", "BELOW"), ("tie", "BELOW"), ("mlir", "BELOW"), ("lower-quantized", "still")],
)
def test_doing_nothing_is_caught(folder, monkeypatch, check, message):
    assert corpus(folder, "--checks", check).exit_code == 0
    monkeypatch.setattr(gx, "transform", lambda *arguments, **names: None)
    monkeypatch.setattr(gx, "to_mlir", lambda module: "not MLIR")
    result = corpus(folder, "--checks", check)
    assert result.exit_code == 1 and message in result.output


@pytest.mark.parametrize(
    ("op", "error", "status"), [("AddN", 3e-7, 1), ("AccumulateNV2", 3e-7, 0), ("AccumulateNV2", 1e-4, 1)]
)
def test_only_a_sum_in_no_fixed_order_may_round_differently(tmp_path, sabotage, op, error, status):
    with building() as graph:
        terms = [placeholder("x", shape=[2])] * 3
        total = tf.add_n(terms) if op == "AddN" else tf.raw_ops.AccumulateNV2(inputs=terms, shape=[2])
        tf.multiply(total, tf.constant(1.0, name="scale"), name="y")
    write(graph, tmp_path / "a.pb")
    sabotage(lambda module: module.graph["scale"].attrs.update(value=np.float32(1 + error)))
    result = corpus(tmp_path, "--checks", "tie")
    assert result.exit_code == status and ("wrong values" in result.output) == bool(status), result.output


def test_a_wrong_checkup_is_caught(folder, monkeypatch):
    monkeypatch.setattr(gx, "check", lambda path: SimpleNamespace(to_dict=lambda: {"models": [{"loads": False}]}))
    assert "but TensorFlow loads it" in corpus(folder, "--checks", "loads").output


def test_a_tree_that_depends_on_its_workers_is_caught(folder, monkeypatch):
    monkeypatch.setattr(gx, "convert", lambda source, target, pipeline, executor: target.write_text(str(target)))
    assert "one worker and two disagree" in corpus(folder, "--checks", "tree").output


@pytest.mark.parametrize(("recorded", "expected"), [(3.0, [1, 0, 0, 1, 0]), (4.0, [0, 1, 0, 0, 0])])
def test_repair_is_held_to_the_values_in_a_case_above(tmp_path, recorded, expected):
    module = gx.Module()
    module.graph.add("Add", [module.graph.constant(1.0), module.graph.constant(2.0)], name="y")
    message = gx.to_graph_def(module)
    next(node for node in message.node if node.name == "y").op = "AssignAdd"
    (tmp_path / "old").mkdir()
    (tmp_path / "old/a.pb").write_bytes(message.SerializeToString())
    (tmp_path / "cases.json").write_text(
        json.dumps({"old/a.pb": {"fetches": ["y:0"], "recorded": {"y:0": [recorded]}}})
    )
    assert counts(corpus(tmp_path / "old", "--checks", "repair"), "repair") == expected


def test_a_saved_model_with_wrong_results_is_caught(tmp_path, monkeypatch):
    for name, weight in (("right", 2.0), ("wrong", 3.0)):
        with building(), tf.compat.v1.Session() as session:
            x, w = placeholder("x", shape=[2]), variable("w", weight)
            session.run(w.initializer)
            tf.compat.v1.saved_model.simple_save(session, str(tmp_path / name), {"x": x}, {"y": x * w})
    assert counts(corpus(tmp_path / "right", "--checks", "freeze"), "freeze") == [1, 0, 0, 1, 0]
    convert, load = gx.convert, gx.load
    monkeypatch.setattr(gx, "convert", lambda source, *rest: convert(tmp_path / "wrong", *rest))
    monkeypatch.setattr(gx, "load", lambda source, tags: load(tmp_path / "wrong"))
    result = corpus(tmp_path / "right", "--checks", "standard,tie,deploy,freeze")
    assert result.output.count("y has wrong values") == 4, result.output


def test_what_is_random_or_writes_files_is_only_checked_for_structure(tmp_path):
    with building() as graph:
        tf.greater(tf.random.uniform([]), -1.0)
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "written"), "")]):
            tf.constant(1.0)
    write(graph, tmp_path / "a.pb")
    assert counts(corpus(tmp_path, "--checks", "standard"), "standard") == [1, 0, 0, 0, 1]
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize(("in_loop", "expected"), [(False, [1, 0, 0, 1, 0]), (True, [1, 0, 0, 0, 1])])
def test_seeded_draws_are_compared_unless_iterations_race_for_them(tmp_path, in_loop, expected):
    def draw(x):
        return x + tf.random.uniform([], seed=1)

    with building() as graph:
        tf.identity(tf.map_fn(draw, tf.zeros([4])) if in_loop else draw(tf.zeros([4])))
    write(graph, tmp_path / "a.pb")
    assert counts(corpus(tmp_path, "--checks", "standard"), "standard") == expected


def test_a_model_that_ends_its_worker_does_not_end_the_run(tmp_path):
    with building() as graph, tf.control_dependencies([tf.raw_ops.Abort(exit_without_error=True)]):
        tf.constant(1.0)
    write(graph, tmp_path / "abort.pb")
    shutil.copy(TESTDATA / "classifier.pb", tmp_path)
    result = corpus(tmp_path, "--checks", "standard", jobs=1)
    assert result.exit_code == 0 and counts(result, "standard") == [2, 0, 0, 1, 1]


@pytest.mark.parametrize("options", [["--checks", "standart"], ["--cases", "absent.json"]])
def test_a_wrong_option_is_a_usage_error(folder, options):
    assert corpus(folder, *options).exit_code == 2
