"""lower-tensor-arrays, against TensorFlow."""

from itertools import product

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.support import (
    assert_same_behaviour,
    building,
    convert,
    placeholder,
    repeat,
    run,
    variable,
    with_and_without_grappler,
)

ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)
FEEDS = [{"x:0": ROWS, "p:0": True}, {"x:0": ROWS + 1, "p:0": False}]
raw = tf.raw_ops


def new(size=3, **options):
    return tf.TensorArray(tf.float32, size, clear_after_read=False, **options)


def handles(size=3, **options):
    return raw.TensorArrayV3(size=size, dtype=tf.float32, clear_after_read=False, **options)


def write(handle, index, value, flow):
    return raw.TensorArrayWriteV3(handle=handle, index=index, value=value, flow_in=flow)


def read(handle, index, flow):
    return raw.TensorArrayReadV3(handle=handle, index=index, flow_in=flow, dtype=tf.float32)


def loop(body, start):
    return repeat(3, body, start)


def mapped(x, p):
    rows = new(tf.shape(x)[0]).unstack(x)
    return loop(lambda i, out: out.write(i, rows.read(i) * 2), new()).stack()


def nested(x, p):
    rows = new().unstack(x)
    return loop(lambda i, out: loop(lambda j, out: out.write(3 * i + j, rows.read(j)), out), new(9)).concat()


def made_in_a_loop(x, p):
    return loop(lambda i, total: total + new().unstack(x * tf.cast(i, tf.float32)).read(i), x[0])


def reads_what_it_wrote(x, p):
    return loop(lambda i, out: out.write(i + 1, out.read(i) + x[i]), new(4).write(0, x[0])).stack()


def in_branches(x, p):
    start = new().write(0, x[0])
    return tf.cond(p, lambda: start.write(1, x[1]), lambda: start.write(2, x[2])).stack()


def branch_in_a_loop(x, p):
    return loop(lambda i, out: tf.cond(p, lambda: out.write(i, x[i]), lambda: out), new(element_shape=[2])).stack()


def growing(x, p):
    out = loop(lambda i, out: out.write(i, x[: i + 1]), new(0, dynamic_size=True, infer_shape=False))
    return out.concat() + tf.cast(out.size(), tf.float32)


def growing_past_a_scatter(x, p):
    return new(5, dynamic_size=True).unstack(x).write(6, x[0]).stack()


def scattered_past_its_end(x, p):
    return new(1, dynamic_size=True).scatter(tf.where(p, [4, 2, 0], [1, 6, 3]), x).stack()


def longer_than_its_rows(x, p):
    return new(5).unstack(x).stack()


def unwritten(x, p):
    array = new(4).scatter([3, 1], x[:2])
    return array.gather([0, 2]) + array.read(2) + array.gather([1, 0])


def empty(x, p):
    array = new(0, element_shape=[3, 2])
    return tf.concat([tf.reshape(array.stack(), [-1, 2]), array.concat(), x], 0)


def split(x, p):
    array = new(2, infer_shape=False).split(x, [1, 2])
    return tf.concat([array.read(1), array.concat()], 0)


def closed(x, p):
    array = new().unstack(x)
    y = array.read(1)
    with tf.control_dependencies([y]):
        closing = array.close()
    with tf.control_dependencies([closing]):
        return tf.identity(y)


def forked(x, p):
    array = new(element_shape=[2])
    with tf.control_dependencies([array.write(i, x[i]).flow for i in range(2)]):
        return array.stack()


def ordered_by_an_index(x, p):
    handle, flow = handles(element_shape=[2])
    size = raw.TensorArraySizeV3(handle=handle, flow_in=write(handle, 2, x[1], flow))
    return read(handle, size - 1, flow)


def flow_as_a_number(x, p):
    array = new().unstack(x)
    return array.read(0) + array.flow


def handle_in_a_branch(x, p):
    handle, flow = handles()
    flow = write(handle, 0, x[0], flow)
    only_if = read(raw.Switch(data=handle, pred=p)[1], 0, flow)
    return raw.Merge(inputs=[only_if, raw.Switch(data=x[2], pred=p)[0]])[0]


def with_gradient(x, p):
    return tf.gradients(new().unstack(x).read(1) ** 2, x)[0]


def computed_flow(x, p):
    handle, flow = handles()
    return read(handle, 0, write(handle, 0, x[0], flow) + write(handle, 1, x[1], flow))


def loop_drops_the_flow(x, p):
    handle, flow = handles(element_shape=[2])

    def body(i, total):
        with tf.control_dependencies([write(handle, i, x[i], flow)]):
            return total + 1

    return read(handle, loop(body, 0) - 1, flow)


def read_beside_a_loop(x, p):
    handle, flow = handles(element_shape=[2])
    with tf.control_dependencies([loop(lambda i, flow: write(handle, i, x[i], flow), flow)]):
        return read(handle, 1, flow)


def branch_drops_a_write(x, p):
    handle, flow = handles(element_shape=[2])
    written = write(handle, 1, x[1], flow)
    with tf.control_dependencies([written]):
        return read(handle, 1, tf.cond(p, lambda: written, lambda: flow))


LOWERED = [
    mapped, nested, made_in_a_loop, reads_what_it_wrote, in_branches, branch_in_a_loop, growing,
    growing_past_a_scatter, scattered_past_its_end, longer_than_its_rows, unwritten, empty, split, closed, forked,
    ordered_by_an_index, flow_as_a_number, handle_in_a_branch,
]  # fmt: skip
STAYING = [with_gradient, computed_flow, loop_drops_the_flow, read_beside_a_loop]
FORMS = ["none", "raise-control-flow", "raise-control-flow lower-control-flow", "infer-shapes consolidate-attrs"]


def built(program, shape=None):
    with building() as graph:
        tf.identity(program(placeholder("x", shape=shape), placeholder("p", tf.bool, [])), "y")
    return graph


def arrays_in(graph):
    return [node for node in gx.load(graph).nodes() if node.op.startswith("TensorArray")]


@with_and_without_grappler
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("program", LOWERED)
def test_lowered(program, form, grappler):
    graph = built(program, [None, 2] if grappler else None)
    after = convert(graph, f"prune {form} lower-tensor-arrays", inputs="x,p", outputs="y")
    assert arrays_in(graph)
    assert not arrays_in(after)
    assert_same_behaviour(graph, after, [("y:0", feeds) for feeds in FEEDS], grappler=grappler)


@pytest.mark.parametrize("form", FORMS[:3])
@pytest.mark.parametrize("program", [mapped, nested, branch_in_a_loop])
def test_no_handle_is_left(program, form):
    module = gx.load(convert(built(program), f"prune {form} lower-tensor-arrays", outputs="y"))
    original = gx.load(convert(built(program), f"prune {form}", outputs="y"))
    before, after = (
        [value.dtype for node in each.nodes() if node.op in ("Enter", "While") for value in node.inputs]
        for each in (original, module)
    )
    assert gx.DType.resource not in after
    if "lower-control-flow" not in form:  # after which a handle waits for its loop's pivot, and stays as an empty list
        assert len(after) == len(before) - before.count(gx.DType.resource)


@pytest.mark.parametrize(("program", "form"), [*product(STAYING, FORMS[:2]), (branch_drops_a_write, "none")])
def test_stays_whole(program, form):
    module = gx.load(convert(built(program), form, outputs="y"))
    before = gx.to_graph_def(module)
    report = gx.transform(module, "lower-tensor-arrays", outputs="y")
    assert gx.to_graph_def(module) == before
    assert "TensorArray" in str(report)


@with_and_without_grappler
@pytest.mark.parametrize("form", FORMS[:2])
def test_an_unconsumed_flow_is_still_a_float(form, grappler):
    with building() as graph:
        x = placeholder("x")
        flows = [loop(lambda i, out: out.write(i, x[i]), new()).flow.name, new().unstack(x).flow.name]
    after = convert(graph, f"{form} lower-tensor-arrays")
    assert not arrays_in(after)
    assert_same_behaviour(graph, after, [(flows, {"x:0": ROWS})], grappler=grappler)


@with_and_without_grappler
def test_forked_writes_gain_no_feed(grappler):
    with building() as graph:
        array = new(element_shape=[2])
        flows = [array.write(i, placeholder(name)).flow for i, name in enumerate("ab")]
        for name, waits in {"first": flows[:1], "second": flows[1:], "both": flows}.items():
            with tf.control_dependencies(waits):
                tf.identity(array.stack(), name)
    after, a, b = convert(graph, "lower-tensor-arrays"), {"a:0": ROWS[1]}, {"b:0": ROWS[2]}
    assert not arrays_in(after)
    assert_same_behaviour(graph, after, [("first:0", a), ("second:0", b), ("both:0", a | b)], grappler=grappler)


@with_and_without_grappler
@pytest.mark.parametrize("place", ["size", "handle", "indices"])
def test_effects_are_kept(place, grappler):
    with building() as graph:
        count, x = variable("count", 0), placeholder("x", shape=[3, 2])

        def at(where, value):
            with tf.control_dependencies([count.assign_add(1)] if where == place else []):
                return tf.identity(value)

        handle, flow = handles(at("size", 3))
        indices = tf.range(at("indices", 3))
        flow = raw.TensorArrayScatterV3(handle=handle, indices=indices, value=x, flow_in=flow)
        y = read(at("handle", handle), 1, flow)
        steps = [(count.initializer.name, {}), (y.name, {"x:0": ROWS}), (count.read_value().name, {})]
    after = convert(graph, "lower-tensor-arrays")
    assert not arrays_in(after)
    assert run(after, steps, grappler=grappler)[-1] == 1


@with_and_without_grappler
def test_a_function_that_two_arrays_share(grappler):
    @tf.function
    def put(handle, flow, value):
        return write(handle, 1, value, flow)

    with building() as graph:
        x = placeholder("x", shape=[3, 2])
        pairs = [handles(), handles()]
        tf.add(*[read(handle, 1, put(handle, flow, x[i])) for i, (handle, flow) in enumerate(pairs)], name="y")
    after = convert(graph, "lower-tensor-arrays")
    called = gx.load(convert(after, "remove-unused-functions"))
    assert not any(node.op.startswith("TensorArray") for node in called.nodes())
    np.testing.assert_array_equal(run(after, [("y:0", {"x:0": ROWS})], grappler=grappler)[0], ROWS[0] + ROWS[1])
