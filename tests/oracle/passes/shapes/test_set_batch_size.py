"""set-batch-size gives, for each example, what the original gave; and SavedModels follow it under both loaders."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2

import graphxform as gx
from tests.oracle.support import (
    assert_equal,
    both_kinds_of_control_flow,
    building,
    convert,
    placeholder,
    run,
    session,
    v1,
    variable,
)
from tests.support import invoke

W = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)


def reshapes(x, n):
    shared = tf.constant([n, -1, 2])
    rows = tf.reshape(tf.transpose(x, [1, 0, 2]), [4 * n, 4]) @ W[:4]
    back = tf.transpose(tf.reshape(rows, [4, n, 4]), [1, 0, 2])
    table = tf.reduce_sum(tf.reshape(np.arange(4.0 * n, dtype=np.float32), shared)[0], 0)  # which holds no examples
    return tf.reshape(back, shared) + table


def slices(x, n):
    token = tf.tile(tf.constant(W[None, :1]), [n, 1, 1])
    parts = [token, tf.slice(x, [0, 1, 0], [n, 2, 4]), x[0:n, :1], tf.zeros([n, 1, 4]), tf.fill([n, 1, 4], 2.0)]
    return tf.ensure_shape(tf.concat(parts, 1), [n, 6, 4]) + tf.broadcast_to(x[:, :1], [n, 6, 4])


def convolutions(x, n):
    wide = tf.nn.conv2d_transpose(x[..., None], W.reshape(2, 2, 8, 1), [n, 8, 8, 8], 2)
    return tf.nn.atrous_conv2d(wide, W.reshape(2, 2, 8, 1), 2, "SAME")


def layer_norm(x, n):
    ones, zeros = tf.fill([4 * n], 1.0), tf.fill([4 * n], 0.0)
    rows = v1.nn.fused_batch_norm(tf.reshape(x, [1, 4 * n, 4, 1]), ones, zeros, data_format="NCHW")[0]
    return tf.reshape(rows, [n, 4, 4])


def loop(x, n):
    steps = tf.TensorArray(tf.float32, 4, element_shape=[n, 4]).unstack(tf.transpose(x, [1, 0, 2]))

    def body(i, state, states):
        state = tf.tanh(tf.reshape(tf.concat([steps.read(i), state], 1), [n, 8]) @ W)
        return i + 1, state, states.write(i, state)

    start = 0, tf.zeros([n, 4]), tf.TensorArray(tf.float32, 4, element_shape=[n, 4])
    return tf.transpose(tf.while_loop(lambda i, *_: i < 4, body, start)[2].stack(), [1, 0, 2])


def branches(x, n):
    flag = v1.placeholder_with_default(True, [])
    first = tf.cond(flag, lambda: tf.reshape(x, [n, 16]), lambda: tf.zeros([n, 16]))
    return first + tf.cond(flag, lambda: tf.ones([n, 16]), lambda: first)


def calls(x, n):
    flat = tf.function(lambda t: tf.reshape(t * 2, [n, 16]))
    size = tf.raw_ops.Shape(input=x)
    return tf.reshape(flat(flat(x)), size) + tf.fill(size, 1.0)


def dropout(x, n):
    keep = v1.placeholder_with_default(1.0, [])
    return x * tf.floor(keep + tf.random.uniform([n, 4, 4]))


CASES = [(each, False) for each in (reshapes, slices, convolutions, layer_norm, loop, branches, calls, dropout)]


@pytest.mark.parametrize("old", [1, 2])
@pytest.mark.parametrize(("build", "functional"), [*CASES, (loop, True), (branches, True)])
def test_each_example_gets_its_old_result(build, functional, old):
    with building(functional=functional) as graph:
        tf.identity(build(placeholder("x", shape=[old, 4, 4]), old), "y")
    before = graph.as_graph_def(add_shapes=True)
    x = np.random.default_rng(1).normal(size=(6, 4, 4)).astype(np.float32)
    wanted = np.concatenate(run(before, [("y:0", {"x:0": part}) for part in np.split(x, 6 // old)]))
    for size, counts in (("3", [3]), ("?", [1, 5])):
        after = convert(before, f'set-batch-size(size="{size}")', outputs=["y"])
        for grappler in (False, True):
            results = run(after, [("y:0", {"x:0": x[:count]}) for count in counts], grappler=grappler)
            assert_equal(results, [wanted[:count] for count in counts], exact=False, tolerance=1e-5)


@pytest.mark.parametrize("old", [1, 2])
def test_a_cache_of_keys_and_values_holds_the_examples_second(old, tmp_path):
    with building() as graph:
        x, past = placeholder("x", shape=[old, 4]), placeholder("past", shape=[2, old, 3, 4])
        keys, values = (tf.concat([each, x[:, None]], 1) for each in tf.unstack(past))
        weights = tf.nn.softmax(tf.matmul(tf.reshape(x, [old, 1, 4]), keys, transpose_b=True))
        tf.reshape(weights @ values, [old, 4], "y")
    x, past = (np.random.default_rng(0).normal(size=size).astype(np.float32) for size in ((4, 4), (2, 4, 3, 4)))
    parts = zip(np.split(x, 4 // old), np.split(past, 4 // old, 1), strict=True)
    wanted = np.concatenate(run(graph, [("y:0", {"x:0": one, "past:0": other}) for one, other in parts]))
    for size in ("4", "?"):
        after = convert(graph, f'set-batch-size(size="{size}")')
        assert_equal(run(after, [("y:0", {"x:0": x, "past:0": past})]), [wanted], exact=False, tolerance=1e-5)
    gx.save(gx.load(graph), source := str(tmp_path / "in.pb"))
    verified = invoke("convert", source, str(tmp_path / "out.pb"), "-p", "set-batch-size(size=3)", "--verify")
    assert verified.exit_code == 0, verified.stderr


def test_an_input_of_which_one_example_is_picked_is_no_stack():
    with building() as graph:
        tf.add(placeholder("x", shape=[2, 3, 4])[0], 1, "y")
    with pytest.raises(gx.PassError, match="picks some examples"):
        convert(graph, "set-batch-size(size=5)")


@pytest.mark.parametrize("compiled", [False, True])
def test_attention_that_dropped_its_batch_of_one(compiled):
    numbers = xla_data_pb2.DotDimensionNumbers(lhs_contracting_dimensions=[1], rhs_contracting_dimensions=[2])
    with building() as graph:
        x = placeholder("x", shape=[1, 3, 4])
        rows = tf.reshape(tf.tanh(x), [3, 4])
        scores = xla.dot_general(rows, x, numbers) if compiled else tf.einsum("ik,bjk->ibj", rows, x)
        tf.transpose(scores, [1, 0, 2], name="y")
    x = np.random.default_rng(0).normal(size=(5, 3, 4)).astype(np.float32)
    results = run(convert(graph, 'set-batch-size(size="?")'), [("y:0", {"x:0": x})])
    assert_equal(results, [np.tanh(x) @ x.transpose(0, 2, 1)], exact=False, tolerance=1e-5)


def test_the_parts_of_a_ragged_input_are_refused():
    with building() as graph:
        values, splits = placeholder("x", shape=[None]), placeholder("x_1", tf.int64, [None])
        tf.reduce_sum(tf.RaggedTensor.from_row_splits(values, splits, validate=False), 1, name="y")
    with pytest.raises(gx.PassError, match="values of ragged x"):
        convert(graph, "set-batch-size(size=3)")


def test_parsed_features_hold_the_examples():
    with building() as graph:
        parsed = v1.parse_example(placeholder("x", tf.string, [1]), {"a": tf.io.FixedLenFeature([2], tf.int64, [4, 5])})
        tf.reshape(parsed["a"], [1, 1, 2], "y")
    [y] = run(convert(graph, "set-batch-size(size=2)", outputs=["y"]), [("y:0", {"x:0": [b"", b""]})])
    assert y.tolist() == [[[4, 5]]] * 2


def test_each_example_gets_its_own_random_draw():
    with building() as graph:
        tf.add(placeholder("x", shape=[1, 8]), tf.random.normal([1, 8]), "y")
    [y] = run(convert(graph, 'set-batch-size(size="?")'), [("y:0", {"x:0": np.zeros([2, 8])})])
    assert (y[0] != y[1]).any()


def test_a_loop_whose_length_depends_on_the_examples_is_refused():
    for functional in (False, True):
        with building(functional=functional) as graph:
            x = placeholder("x", shape=[1, 4])
            tf.while_loop(lambda t: tf.reduce_sum(t, name="total") < 9, lambda t: t * 2, [x])
        with pytest.raises(gx.PassError, match=r"total.*mixes the examples"):
            convert(graph, "set-batch-size(size=2)")


def until_longest(x, n, *, bound=tf.reduce_max, ended=tf.greater_equal, filler=tf.zeros_like, step=1, effect=None):
    """A loop as `dynamic_rnn` makes it. Its results are the time, a held state, its running total, and all states."""
    longest = tf.minimum(4, tf.maximum(1, bound(n)))

    def body(time, state, total, states):
        new, has_ended = tf.tanh(state + x[:, time]), ended(time, n)
        with tf.control_dependencies([effect()] if effect else []):
            state = v1.where(has_ended, state, new)
        return time + step, state, total + state, states.write(time, v1.where(has_ended, filler(new), new))

    start = 0, tf.zeros([1, 4]), tf.zeros([1, 4]), tf.TensorArray(tf.float32, 4, element_shape=[1, 4])
    time, state, total, states = tf.while_loop(lambda time, *_: time < longest, body, start)
    time = state + tf.cast(time, tf.float32)
    return {"time": time, "state": state, "total": total, "states": tf.transpose(states.stack(), [1, 0, 2])}


def with_lengths(result, functional, **changes):
    with building(functional=functional) as graph:
        x, n = placeholder("x", shape=[1, 4, 4]), placeholder("n", tf.int32, [1])
        if changes.pop("counts", False):
            calls = variable("calls", 0)
            changes["effect"] = lambda: calls.assign_add(1)
        tf.identity(until_longest(x, n, **changes)[result], "y")
    return graph


@both_kinds_of_control_flow
@pytest.mark.parametrize("result", ["state", "states"])
def test_a_loop_for_the_longest_sequence_gives_what_it_holds_still(result, functional):
    graph = with_lengths(result, functional)
    x, n = np.random.default_rng(1).normal(size=(3, 4, 4)).astype(np.float32), np.int32([1, 3, 0])
    wanted = np.concatenate(run(graph, [("y:0", {"x:0": x[i : i + 1], "n:0": n[i : i + 1]}) for i in range(3)]))
    [got] = run(convert(graph, "set-batch-size(size=3)", outputs=["y"]), [("y:0", {"x:0": x, "n:0": n})])
    assert_equal(got, wanted, exact=False)


NOT_HELD = {
    "a total": ("total", {}),
    "the time": ("time", {}),
    "items that are not zeros": ("states", {"filler": tf.ones_like}),
    "held a step late": ("state", {"ended": tf.greater}),
    "held by another time": ("state", {"ended": lambda time, n: time - 1 >= n}),
    "held by other lengths": ("state", {"ended": lambda time, n: time >= n + 1}),
    "a bound below the lengths": ("state", {"bound": lambda n: tf.reduce_max(n) - 1}),
    "a bound with the shortest": ("state", {"bound": lambda n: tf.minimum(tf.reduce_max(n), tf.reduce_min(n))}),
    "a time that falls": ("state", {"step": -1}),
    "an effect": ("state", {"counts": True}),
}


@both_kinds_of_control_flow
@pytest.mark.parametrize("case", NOT_HELD)
def test_what_the_longest_sequence_may_change_is_refused(case, functional):
    result, changes = NOT_HELD[case]
    with pytest.raises(gx.PassError, match=r"longest sequence|mixes the examples"):
        convert(with_lengths(result, functional, **changes), "set-batch-size(size=3)", outputs=["y"])


class Served(tf.Module):
    def __init__(self, batch, build):
        self.scale = tf.Variable(2.0)
        spec = tf.TensorSpec([batch, 4, 4], name="x")
        self.serve = tf.function(lambda x: {"y": build(x * self.scale)}, input_signature=[spec])
        self.other = tf.function(lambda x: self.serve(x)["y"] + 1, input_signature=[spec])


def check_both_loaders(tmp_path, model, pipeline, batch):
    tf.saved_model.save(model, tmp_path / "old", signatures=model.serve)
    module = gx.load(tmp_path / "old")
    gx.transform(module, pipeline)
    gx.save(module, tmp_path / "new")
    x = np.random.default_rng(2).normal(size=(3, 4, 4)).astype(np.float32)
    wanted = np.concatenate([model.serve(x[i : i + 1])["y"] for i in range(3)])
    loaded = tf.saved_model.load(str(tmp_path / "new"))
    signature = loaded.signatures["serving_default"]
    assert signature.structured_input_signature[1]["x"].shape.as_list() == [batch, 4, 4]
    assert signature.inputs[0].shape.as_list() == [batch, 4, 4]
    assert signature.structured_outputs["y"].shape.as_list() == [batch, *wanted.shape[1:]]
    assert_equal(signature(x=tf.constant(x))["y"].numpy(), wanted, exact=False)
    assert_equal(loaded.serve(x)["y"].numpy(), wanted, exact=False)
    assert_equal(loaded.other(x[:1]).numpy(), wanted[:1] + 1, exact=False)  # which no signature calls
    with session(v1.GraphDef(), grappler=True) as running, running.graph.as_default():
        stated = v1.saved_model.load(running, ["serve"], str(tmp_path / "new")).signature_def["serving_default"]
        ends = stated.inputs["x"], stated.outputs["y"]
        assert [end.tensor_shape.dim[0].size for end in ends] == [batch or -1] * 2
        assert_equal(running.run(ends[1].name, {ends[0].name: x}), wanted, exact=False)


@pytest.mark.parametrize("batch", [3, None])
def test_a_saved_model_takes_the_new_batch(tmp_path, batch):
    model = Served(1, lambda x: tf.reshape(loop(x, 1), [1, -1, 2]))
    check_both_loaders(tmp_path, model, f"set-batch-size(size={batch}) standard", batch)


@pytest.mark.parametrize(("old", "batch"), [(None, 3), (1, 3), (1, None)])
def test_a_saved_model_takes_the_new_input_shape(tmp_path, old, batch):
    check_both_loaders(tmp_path, Served(old, tf.tanh), f'set-input-shape(name=x, shape="{batch},4,4")', batch)
