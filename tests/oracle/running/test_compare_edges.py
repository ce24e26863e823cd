"""compare and --verify find the faults that only unusual inputs show, and do not take rounding for one."""

import math
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

import graphxform as gx
from benchmarks.mutants import command
from graphxform.running.model import Model
from graphxform.running.planning import plan_all
from graphxform.running.samples import Trial
from graphxform.running.settings import Settings
from graphxform.running.values import Style
from tests.oracle.support import both_kinds_of_control_flow, building, convert, graph_of, placeholder, v1
from tests.support import invoke

pytestmark = pytest.mark.usefixtures("scratch_checkout")

W = np.random.default_rng(0).uniform(-1, 1, (4, 4)).astype("f")
TABLE = np.random.default_rng(1).uniform(-1, 1, (5000, 2)).astype("f")
IMAGE = [None, None, None, 4]


def model(compute, shape=(None, 4), dtype=tf.float32):
    with building() as graph:
        tf.identity(compute(placeholder("x", dtype, shape)), name="y")
    return graph.as_graph_def()


def verdict(old, new, *arguments, **options):
    return gx.compare(model(old, *arguments), model(new, *arguments), outputs="y", **options).verdict


def convolved(x, padding):
    return tf.nn.conv2d(x, np.tile(W, (3, 3, 1, 1)), 2, padding)


def other_row(row):
    return lambda x: tf.gather(np.where(np.arange(len(TABLE))[:, None] == row, np.float32(9), TABLE), x)


def with_default(value):
    return lambda x: x * tf.cast(v1.placeholder_with_default(value, [], "k"), tf.float32)


def total(x):
    return tf.reduce_sum(tf.abs(x), 1, keepdims=True)


FAULTS = {
    "a batch of one": (lambda x: tf.squeeze(x[:, :1], 1), lambda x: tf.squeeze(x[:, :1])),
    "a batch that fails": (lambda x: x[0], lambda x: x[0] + 0 * x[1]),
    "odd sizes": (lambda x: convolved(x, "SAME"), lambda x: convolved(x, [[0, 0], [0, 1], [0, 1], [0, 0]]), IMAGE),
    "unequal sizes": (
        lambda x: x / tf.cast(tf.shape(x)[1], "float32"),
        lambda x: x / tf.cast(tf.shape(x)[2], "float32"),
        IMAGE,
    ),
    "zero": (lambda x: tf.math.divide_no_nan(x, total(x)), lambda x: x / total(x)),
    "an epsilon": (lambda x: x / (total(x) + 1e-7), lambda x: x / (total(x) + 1e-6)),
    "a lower clip": (lambda x: tf.maximum(x, -3), lambda x: x),
    "a far clip that is added": (lambda x: x, lambda x: tf.minimum(x, 50_000)),
    "a large value": (lambda x: tf.minimum(x @ W, 900), lambda x: x @ W),
    "a threshold": (lambda x: tf.where(x > 0.37, x, 0), lambda x: tf.where(x >= 0.37, x, 0)),
    "a scaled threshold": (lambda x: (x - 3) * 0.25 > 11, lambda x: (x - 3) * 0.25 >= 11),
    "the threshold of a maximum": (lambda x: tf.reduce_max(x) > 20, lambda x: tf.reduce_max(x) >= 20),
    "the edge of a bin": (lambda x: tf.floor((x - 3) / 37 * 10), lambda x: tf.floor(x * 0.27027026 - 0.8108108)),
    "a lost abs": (lambda x: tf.reduce_max(tf.abs(x)) > 9000, lambda x: tf.reduce_max(x) > 9000, IMAGE),
    "ties": (tf.round, lambda x: tf.floor(x + 0.5)),
    "regrouping that gives NaN": (lambda x: tf.sqrt((x - 18) / 237), lambda x: tf.sqrt(x / 237 - (18 / 237 + 1e-8))),
    "the first row": (lambda x: tf.gather(TABLE, x), other_row(0), [None], tf.int32),
    "the last row": (lambda x: tf.gather(TABLE, x), other_row(4999), [None], tf.int32),
    "an index of -1": (lambda x: tf.one_hot(x, 5), lambda x: tf.one_hot(x % 5, 5), [None], tf.int32),
    "an empty string": (
        lambda x: tf.strings.length(x),
        lambda x: tf.maximum(tf.strings.length(x), 1),
        [None],
        tf.string,
    ),
    "a default": (with_default(0.5), with_default(0.9)),
    "a lost default": (with_default(0.5), lambda x: x * placeholder("k", shape=[])),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_an_edge_is_found(fault):
    old, new, *arguments = FAULTS[fault]
    assert (verdict(old, new, *arguments), verdict(old, old, *arguments)) == ("different", "same")


def test_an_integer_that_has_a_default_is_also_fed():
    def scaled(power):
        return lambda x: x * tf.cast(v1.placeholder_with_default(1, [], "k"), tf.float32) ** power

    assert verdict(scaled(1), scaled(2)) == "different"


def test_a_default_that_a_new_signature_leaves_out_is_fed_on_both_sides():
    gx.save(gx.load(model(with_default(0.5))), "m.pb")
    assert invoke("convert", "m.pb", "packed", "--to", "saved-model", "--verify").exit_code == 0


def test_the_default_of_dropout_is_tried_if_it_differs():
    def dropped(keep):
        return lambda x: v1.nn.dropout(x, keep_prob=v1.placeholder_with_default(keep, [], "p"))

    assert (verdict(dropped(1.0), dropped(0.5)), verdict(dropped(0.5), dropped(0.5))) == ("different", "same")


def normalized(x):
    mean, variance = tf.nn.moments(x, [1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-12)


# Each is applied to a layer whose scale is, or is not, folded into its weights.
SENSITIVE = {
    "large arguments": lambda h: tf.sin(h * 0.1),
    "a softmax": tf.nn.softmax,
    "a choice among ties": lambda h: tf.argmax(tf.concat([h, h[:, ::-1]], 1), 1),
    "equal elements": lambda h: normalized(tf.tile(h[:, :1], [1, 7]) + tf.nn.relu(h[:, 1:2] - 0.5) * np.arange(7)),
}


@pytest.mark.parametrize("after", SENSITIVE)
def test_rounding_is_no_difference_and_hides_none(after):
    def layer(weights, scale):
        return lambda x: SENSITIVE[after](x @ weights * scale + 0.3)

    assert verdict(layer(W, 0.7), layer(W * np.float32(0.7), 1)) == "same"
    assert verdict(layer(W, 0.7), layer(W[::-1] * np.float32(0.7), 1)) == "different"


@both_kinds_of_control_flow
def test_rounding_inside_a_loop_is_no_difference(functional):
    def looped(step):
        def compute(x):
            return tf.sin(tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, step(h)), [0, x])[1])

        return graph_of(compute, [None, 4], functional=functional).as_graph_def()

    result = gx.compare(looped(lambda h: h / 3 * 7), looped(lambda h: h * (7 / 3)), outputs="y")
    assert result.same and "rounding alone" in result.outputs[0].remark


def test_an_edge_value_that_keeps_a_loop_from_ending_is_left_out(monkeypatch):
    monkeypatch.setattr("graphxform.running.trials._LEAST_SECONDS", 0.2)

    def doubled(x):
        return tf.while_loop(lambda h: tf.reduce_max(tf.abs(h)) < 10, lambda h: [h * 2], [x])[0]

    assert verdict(doubled, doubled) == "same"


def test_an_output_that_is_missing_is_a_difference_unless_it_was_left_out():
    old = model(lambda x: [tf.add(x, 1, "boxes"), x * 2][1])
    new = convert(old, "deploy", outputs="y")
    result = gx.compare(old, new)
    assert [(output.name, output.verdict) for output in result.outputs] == [("y", "same"), ("boxes", "different")]
    assert gx.compare(old, new, outputs="y").same and gx.compare(new, old).same


def test_an_output_that_was_always_empty_is_not_proved():
    graph = model(lambda x: [tf.identity(tf.boolean_mask(x, tf.sin(x[:, 0]) > 2), "found"), x * 2][1])
    result = gx.compare(graph, graph)
    assert result.verdict == "inconclusive" and "'found'" in result.doubts[0]
    assert gx.compare(graph, graph, outputs="y").same


@pytest.mark.parametrize("read", [lambda r: r.to_tensor(), lambda r: tf.reduce_mean(r, 1)])
def test_row_splits_are_valid(read):
    def ragged(guard):
        def compute(x):
            rows = tf.RaggedTensor.from_row_splits(x, placeholder("offsets", tf.int64, [None]), validate=False)
            return read(guard(rows))

        return compute

    def without_empty_rows(rows):
        return tf.ragged.boolean_mask(rows, rows.row_lengths() > 0)

    assert verdict(ragged(lambda r: r), ragged(lambda r: r), [None]) == "same"
    assert verdict(ragged(lambda r: r), ragged(without_empty_rows), [None]) == "different"


def test_negative_integers_reach_a_parser_of_examples():
    def parsed(x):
        return tf.io.parse_example(x, {"a": tf.io.FixedLenFeature([], tf.int64)})["a"]

    assert verdict(parsed, lambda x: tf.maximum(parsed(x), -200), [None], tf.string) == "different"


@pytest.mark.parametrize("size", ["1", "3", "4", '"?"'])
def test_verify_holds_a_new_batch_size_to_runs_of_the_original(size):
    gx.save(gx.load(model(lambda x: tf.transpose(tf.reshape(x @ W, [2, 2, 2]), [1, 0, 2]), [2, 4])), "m.pb")
    result = invoke("convert", "m.pb", "out.pb", "-p", f"set-batch-size(size={size}) deploy", "--verify")
    assert result.exit_code == 0 and "run on 2 of the examples at a time" in result.stdout, result.stderr


@pytest.mark.parametrize("size", [3, None])
def test_verify_finds_examples_that_a_new_batch_size_mixes(size):
    @gx.register_pass
    class Rebatch(gx.Pass, name=f"rebatch-{size}".lower(), changes_batch_size=True):
        def run(self, module, context):
            module.graph["x"].attrs["shape"] = [size, 4]
            context.changed("inputs reshaped")

    gx.save(gx.load(model(lambda x: x + tf.reduce_max(x), [1, 4])), "m.pb")
    result = invoke("convert", "m.pb", "out.pb", "-p", Rebatch.info.name, "--verify")
    assert "changed the results" in result.stderr and not Path("out.pb").exists()


def test_the_mutation_benchmark_passes_and_can_fail(monkeypatch):
    words = ["--count", "5", "--inputs", "30"]
    result = CliRunner().invoke(command.main, words)
    assert result.exit_code == 0 and "found: 5 of 5" in result.stdout
    monkeypatch.setattr(command.Subject, "verdict_on", lambda *_: "same")
    result = CliRunner().invoke(command.main, words)
    assert result.exit_code == 1 and "found: 0 of 5" in result.stdout


def test_an_input_that_is_a_shape_stays_small():
    graph = model(lambda x: tf.fill(x, tf.cast(tf.size(x), tf.float32)), [None], tf.int32)
    [(_, plan)] = plan_all([Model.of(gx.load(graph), "m")], Settings())
    for style, length in product(Style, (2, 5, 17)):
        assert abs(math.prod(plan.samples.feeds(Trial(0, style, (length, 32)))["x"].tolist())) < 1 << 20
