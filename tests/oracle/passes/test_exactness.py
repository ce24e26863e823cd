"""Graphs on which a careless rewrite changes a value, an effect or the feeds that are needed."""

import re

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.passes.test_conformance import check, in_every_setting
from tests.oracle.support import (
    assert_equal,
    assert_same_behaviour,
    building,
    convert,
    ops_outside,
    placeholder,
    run,
    session,
    v1,
    variable,
    with_and_without_grappler,
)
from tests.pass_examples.parts import PassExample, without
from tests.support import F32, I32, ROOT, array, op

raw = tf.raw_ops
ONES = np.ones((1, 2), np.float32)


def loop_with_shapes():
    x = placeholder("x", shape=[None, 2])

    def body(i, a, b):
        shape = tf.shape(a)
        return i + 1, tf.reshape(a + 1, shape), tf.reshape(b + 1, shape)

    open_shapes = [tf.TensorShape([]), *[tf.TensorShape([None, None])] * 2]
    looped = v1.while_loop(lambda i, *_: i < 2, body, [0, x, x], open_shapes)[2]
    return [tf.reshape(looped, [-1, 2], "y")]


def shared_shapes():
    unknown, sizes, shared = tf.constant(-1), tf.constant([2, 1]), tf.tanh(ONES)

    def through_a_list(name):
        items = raw.TensorListFromTensor(tensor=placeholder(name, shape=[None, 2]) + shared, element_shape=unknown)
        return tf.reshape(raw.TensorListStack(input_handle=items, element_shape=unknown, element_dtype=F32), sizes)

    return [through_a_list("x"), through_a_list("z")]


def shape_read_outside():
    items = raw.TensorListFromTensor(tensor=placeholder("x", shape=[None, 2]), element_shape=-1)
    return [
        tf.tanh(raw.TensorListGetItem(input_handle=items, index=0, element_shape=-1, element_dtype=F32, name="fed"))
    ]


@with_and_without_grappler
@pytest.mark.parametrize("build", [loop_with_shapes, shared_shapes, shape_read_outside])
def test_islands_import_and_keep_the_static_shapes(build, grappler):
    with building() as graph:
        outputs = build()
    inputs = [o.name for o in graph.get_operations() if o.type == "Placeholder"]
    names = [output.name for output in outputs]
    wrapped = convert(graph, outputs=names, inputs=["fed"] if build is shape_read_outside else None)
    assert wrapped.library.function
    assert_same_behaviour(graph, wrapped, [(names, {f"{name}:0": ONES for name in inputs})], grappler=grappler)
    with session(wrapped) as running:
        assert all(running.graph.get_tensor_by_name(o.name).shape.is_subtype_of(o.shape) for o in outputs)


def test_an_island_is_not_inlined_under_a_name_that_is_taken():
    with building() as graph:
        tf.identity(tf.tanh(placeholder("island/h"), "h"), "y")
    assert_same_behaviour(graph, convert(graph), [("y:0", {"island/h:0": 1.0})])


@pytest.mark.parametrize("pipeline", ["standard", "fold-constants", "deploy"])
@with_and_without_grappler
def test_a_conditional_still_needs_only_what_its_output_reads(pipeline, grappler):
    with building(functional=True) as graph:
        counter, x, labels = variable("v", 2.0), placeholder("x", shape=[]), placeholder("labels", shape=[])

        def taken():
            counter.assign_add(1.0, read_value=False)  # which nothing waits for
            return x * 2, x - labels

        first, _ = tf.cond(tf.identity(True), taken, lambda: (x, labels))
        raw.AccumulateNV2(inputs=[first, first], shape=[], name="y")
        tf.identity(counter, "count")
    converted = convert(graph, pipeline, outputs=["y", "count", counter.initializer.name])
    assert "If" not in ops_outside(converted)
    steps = [(counter.initializer.name, {}), ("y:0", {"x:0": 1.0}), ("count:0", {})]
    assert assert_same_behaviour(graph, converted, steps, grappler=grappler)[1:] == [4.0, 2.0]


def test_a_resolved_conditional_takes_no_name_that_inlining_needs():
    with building(functional=True) as graph:

        @tf.function(autograph=False)
        def body(x):
            return tf.cond(tf.equal(tf.shape(x)[1], 2), lambda: tf.identity(x * 2), lambda: x) + 1

        tf.identity(body(placeholder("x", shape=[None, 2])), "y")
    assert_same_behaviour(graph, convert(graph, "fold-constants"), [("y:0", {"x:0": ONES})])


@pytest.mark.parametrize("is_nested", [False, True])
@with_and_without_grappler
def test_inlining_runs_an_effect_behind_a_result_as_often_as_the_call_did(is_nested, grappler):
    with building(functional=True) as graph:
        counter = variable("v", 0.0)
        inner = v1.wrap_function(lambda x: (x + 1, counter.assign_add(x) + 0), [tf.TensorSpec([])])
        x = placeholder("x", shape=[])
        with tf.control_dependencies([(tf.function(lambda x: inner(x)[0])(x) if is_nested else inner(x)[0]).op]):
            tf.identity(counter.read_value(), "y")
    converted = convert(graph, "inline-calls", outputs=["y", counter.initializer.name])
    assert bool(converted.library.function) == is_nested  # where Grappler decides whether the effect runs
    steps = [(counter.initializer.name, {}), *[("y:0", {"x:0": 1.0})] * 2]
    assert_equal(run(converted, steps, grappler=grappler), run(graph, steps, grappler=grappler and is_nested))


@with_and_without_grappler
def test_a_lowered_op_does_not_bring_back_the_producers_of_a_fed_node(grappler):
    with building() as graph:
        low = tf.negative(placeholder("x", shape=[]), "low")
        raw.Dequantize(input=tf.bitcast(np.uint8(3), tf.quint8), min_range=low, max_range=1.0, name="y")
        tf.cond(placeholder("p", tf.bool, []), lambda: 1.0, lambda: 2.0)
    lowered = convert(graph, "lower-quantized(strict=true)", inputs=["low"], outputs=["y"])
    assert_same_behaviour(graph, lowered, [("y:0", {"low:0": 0.0})], grappler=grappler)


@pytest.mark.parametrize(
    "through", [lambda x: x, lambda x: tf.reshape(x, [1, 2]), tf.function(lambda x: tf.identity(x))]
)
def test_what_an_in_place_op_overwrites_is_made_afresh_in_each_run(through):
    with building() as graph:
        x = placeholder("x", shape=[1, 2])
        tf.add(raw.InplaceAdd(x=through(tf.fill(raw.Shape(input=x), 0.0)), i=[0], v=x), tf.constant(1.0) - 1.0, "y")
    deployed = convert(graph, "deploy")
    assert "Sub" not in ops_outside(deployed)
    assert_equal(run(deployed, [("y:0", {"x:0": ONES})] * 3), [ONES] * 3)


def list_of(x, lengths=None):
    if lengths is None:
        items = raw.TensorListScatterV2(tensor=x[None], indices=[0], element_shape=[1, 2], num_elements=1)
    else:
        items = raw.TensorListSplit(tensor=x, element_shape=[1, 2], lengths=lengths)
    return raw.TensorListGetItem(input_handle=items, index=0, element_shape=-1, element_dtype=F32)


def reassigned(x):
    handle = raw.VarHandleOp(dtype=F32, shape=[1, 2], shared_name="v")
    with tf.control_dependencies([raw.AssignVariableOp(resource=handle, value=x)]):
        return raw.ReadVariableOp(resource=handle, dtype=F32)


def aliased(x):
    other = raw.VarHandleOp(dtype=F32, shape=[3, 2], shared_name="v")
    with tf.control_dependencies([raw.AssignVariableOp(resource=other, value=tf.ensure_shape(x, [3, 2]))]):
        return raw.ReadVariableOp(resource=raw.VarHandleOp(dtype=F32, shape=[1, 2], shared_name="v"), dtype=F32)


UNCHECKED = [
    list_of,
    lambda x: list_of(x, placeholder("n", tf.int64, [1])),
    reassigned,
    aliased,
    lambda x: raw.AccumulateNV2(inputs=[x, x], shape=[1, 2]),
    lambda x: v1.placeholder_with_default(x, [1, 2]),
]


@pytest.mark.parametrize("through", UNCHECKED)
def test_a_shape_that_no_kernel_checks_is_not_folded(through):
    with building() as graph:
        raw.Shape(input=through(placeholder("x")), name="y")
    assert "Shape" in ops_outside(convert(graph, "deploy", outputs=["y"]))


def test_a_variable_that_keeps_its_shape_is_folded():
    with building() as graph:
        raw.Shape(input=reassigned(placeholder("x", shape=[1, 2])), name="y")
    assert "Shape" not in ops_outside(convert(graph, "deploy", outputs=["y"]))


def test_a_temporary_variable_is_still_found_after_renaming():
    with building() as graph:
        assigned = v1.assign(raw.TemporaryVariable(shape=[1, 2], dtype=F32, name="t"), placeholder("x"))
        raw.DestroyTemporaryVariable(ref=assigned, var_name="t", name="y")
    assert_same_behaviour(graph, convert(graph, "obfuscate-names"), [("y:0", {"x:0": ONES})])


@pytest.mark.parametrize(
    ("dtype", "write", "wanted"),
    [
        *((dtype, lambda v: v1.assign_add(v, [1, 2]), [101, 102]) for dtype in ("uint8", "uint16", "uint32", "uint64")),
        *((dtype, lambda v: v1.scatter_div(v, [0, 0, 1], [16, 16, 7]), [0, 14]) for dtype in ("int8", "uint8")),
        ("float32", lambda v: v1.scatter_div(v, [0] * 4, [2.0**100, 2.0**100, 2.0**-100, 2.0**-100]), [100, 100]),
        ("int64", lambda v: v1.scatter_div(v, [0, 0, 1], np.int64([2**32, 2**32, -7])), [0, -14]),
    ],
)
def test_lowered_writes_neither_refuse_a_dtype_nor_overflow(dtype, write, wanted):
    with building() as graph:
        tf.identity(write(raw.VariableV2(shape=[2], dtype=dtype, name="v")), "y")
    module = gx.load(graph)
    module.graph.replace(module.graph["v"], module.graph.constant([100, 100], dtype))
    gx.transform(module, "lower-ref-ops")
    assert_equal(run(gx.to_graph_def(module), [("y:0", {})]), [np.array(wanted, dtype)])


def rules_of_the_manual():
    page = (ROOT / "docs/writing-a-pass.md").read_text(encoding="utf-8")
    names = {"gx": gx, "__name__": __name__}
    exec("".join(re.findall(r"^@gx\.rule.*\n(?: *.+\n)+?(?=\n|```)", page, re.MULTILINE)), names)
    return names


@in_every_setting
@pytest.mark.parametrize("name", ["relu_to_maximum", "fuse_pad"])
def test_the_rules_of_the_manual_conform(name, setting):
    nodes = [
        array("amounts", np.int32([[0, 0], [1, 0], [0, 1], [0, 0]])),
        array("w", np.full((2, 2, 2, 2), 0.1, np.float32)),
        op("padded", "Pad", "x", "amounts", Tpaddings=I32),
        op("c", "Conv2D", "padded", "w", strides=[1] * 4, padding="VALID"),
        op("y", "Relu", "c"),
    ]
    check(PassExample(rules_of_the_manual()[name], nodes, without("Pad" if name == "fuse_pad" else "Relu")), setting)


def test_an_input_is_not_cut_off_from_an_effect_that_a_control_edge_runs():
    with building() as graph:
        counter = variable("v", 0.0)
        with tf.control_dependencies([tf.negative(counter.assign_add(1.0), "fed")]):
            tf.identity(counter.read_value(), "y")
    pruned = convert(graph, "prune", inputs="fed", outputs=["y", counter.initializer.name])
    steps = [(counter.initializer.name, {}), *[("y:0", {"fed:0": 5.0})] * 2]
    assert assert_same_behaviour(graph, pruned, steps)[1:] == [1.0, 2.0]
