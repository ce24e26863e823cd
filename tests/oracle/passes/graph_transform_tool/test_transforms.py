"""The fusing, logging and backporting transforms, against TensorFlow."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from graphxform.dialect.fused_convolutions import shifts_windows
from tests.oracle.support import (
    X,
    assert_same_behaviour,
    building,
    convert,
    placeholder,
    run,
    v1,
    variable,
    with_and_without_grappler,
)

FUSE = "fuse_resize_pad_and_conv fuse_resize_and_conv fuse_pad_and_conv"
MARGINS = [[0, 0], [1, 2], [2, 1], [0, 0]]


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def ops(graph_def):
    return [node.op for node in gx.load(graph_def).nodes()]


def layer(shape=(1, 5, 6, 2), dtype=tf.float32, resize=None, margins=MARGINS, taps=(3, 2, 2, 4), **conv):
    with building() as graph:
        x = placeholder("x", dtype, shape)
        x = x if resize is None else tf.raw_ops.ResizeBilinear(images=x, size=[9, 7], **resize)
        x = x if margins is None else tf.pad(x, tf.constant(margins, tf.int64), "SYMMETRIC")
        weights = tf.constant(normal(*taps), x.dtype)
        tf.raw_ops.Conv2D(input=x, filter=weights, name="y", **{"strides": [1] * 4, "padding": "SAME"} | conv)
    return graph


@with_and_without_grappler
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strides": [1, 2, 3, 1], "padding": "VALID"},
        {"resize": {}, "margins": None},
        {"resize": {"align_corners": True}},
        {"resize": {}, "dtype": tf.uint8, "shape": (1, None, None, 2)},
    ],
    ids=str,
)
def test_fusing_keeps_the_results(options, grappler):
    graph, steps = layer(**options), [("y:0", {"x:0": np.abs(normal(1, 5, 6, 2)) * 3})]
    fused = convert(graph, FUSE)
    assert not {"Conv2D", "MirrorPad", "ResizeBilinear"} & {*ops(fused)}
    np.testing.assert_allclose(run(fused, steps, grappler=grappler), run(graph, steps), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"shape": (2, 5, 6, 2)}, "result of the first"),
        ({"shape": (None, 5, 6, 2)}, "result of the first"),
        ({"shape": (1, None, None, 2)}, "--input-shape"),
        ({"shape": (1, 5, 400_000, 2)}, "cache"),
        ({"strides": [1, 1, 4, 1], "padding": "VALID"}, "shifts"),
        ({"dilations": [1, 2, 2, 1]}, "dilations"),
        ({"shape": (1, 5, 6, 4)}, "groups"),
        ({"dtype": tf.float16}, "float16"),
        ({"margins": [[0, 0], [0, 0], [0, 0], [1, 1]], "taps": (3, 2, 4, 4)}, "only the height"),
        ({"resize": {"half_pixel_centers": True}, "margins": None}, "half_pixel_centers"),
    ],
    ids=str,
)
def test_what_the_fused_kernel_would_get_wrong_stays(options, reason):
    report = gx.transform(gx.load(layer(**options)), FUSE)
    assert not report.changed and reason in str(report)


def fused_and_plain(image, taps, stride, padding):
    weights, strides = normal(taps, 1, 1, 1), [1, stride, 1, 1]
    options = {"paddings": [[0, 0]] * 4, "mode": "REFLECT", "strides": strides, "padding": padding}
    fused = tf.raw_ops.FusedPadConv2D(input=image, filter=weights, **options)
    return fused.numpy(), tf.nn.conv2d(image, weights, strides, padding).numpy()


def test_the_kernel_has_the_faults_that_are_guarded_against():
    fused, plain = fused_and_plain(normal(2, 4, 4, 1), 3, 1, "SAME")
    assert np.allclose(fused, plain[:1], atol=1e-5) and not np.allclose(fused, plain, atol=1e-5)
    for size, taps, stride, padding in itertools.product(range(5, 11), (1, 2, 3), range(1, 6), ("SAME", "VALID")):
        is_same = np.allclose(*fused_and_plain(normal(1, size, 2, 1), taps, stride, padding), atol=1e-5)
        assert is_same != shifts_windows([size], [taps], [stride], padding), (size, taps, stride, padding)


def test_a_target_does_not_take_apart_a_convolution_whose_windows_are_shifted():
    with building() as graph:
        options = {"paddings": [[0, 0]] * 4, "mode": "REFLECT", "strides": [1, 4, 4, 1], "padding": "VALID"}
        tf.raw_ops.FusedPadConv2D(input=placeholder("x", shape=[1, 8, 8, 1]), filter=normal(1, 1, 1, 1), **options)
    assert "FusedPadConv2D" in ops(convert(graph, "legalize-ops(target=onnx)"))


def test_logging_has_the_old_tools_names_and_format(capfd):
    with building() as graph:
        _, second, third = tf.split(placeholder("x"), 3, name="parts")
        tf.add(second, third, "y")
    logged = convert(graph, 'insert_logging(op=Split, show_name=true, show_op=true, message="a, b:", first_n=1)')
    assert_same_behaviour(graph, logged, [("y:0", {"x:0": X})] * 2)
    assert capfd.readouterr().err.count(";Split;;parts__print__;a, b:[-1.5][2]") == 1
    assert "Print" not in ops(convert(logged, "remove-nodes(op=Print, max_inputs=9)"))


def recurrence(functional=False, gradient=False):
    with building(functional=functional) as graph:
        x = placeholder("x", shape=[3])
        y = tf.identity(tf.scan(lambda a, b: v1.cond(b > 0, lambda: a * b, lambda: tf.sin(a) + b), x), "y")
        tf.identity(tf.gradients(y, x)[0] if gradient else y, "z")
    return graph.as_graph_def(add_shapes=True), [(["y:0", "z:0"], {"x:0": X})]


@with_and_without_grappler
@pytest.mark.parametrize("functional", [False, True])
def test_every_node_of_loops_and_branches_can_be_logged(functional, grappler):
    graph, steps = recurrence(functional, gradient=True)
    logged = convert(graph, "insert_logging(first_n=0)")
    assert ops(logged).count("Print") > 20
    assert_same_behaviour(graph, logged, steps, grappler=grappler)


def test_logging_leaves_variables_assignable():
    with building() as graph:
        for name, resource in (("ref", False), ("handle", True)):
            v = variable(name, 1.0, resource=resource)
            tf.identity(v.assign_add(2.0), f"{name}_sum")
        v1.global_variables_initializer()
    steps = [("init", {}), (["ref_sum:0", "handle_sum:0"], {})]
    assert run(convert(graph, "insert_logging(first_n=0)"), steps)[1] == [3, 3]


@with_and_without_grappler
@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("dtype", [tf.int32, tf.int64])
def test_concat_takes_its_axis_first(dtype, constant, grappler):
    with building() as graph:
        x = placeholder("x", shape=[1, 3])
        axis = tf.constant(-1, dtype) if constant else v1.placeholder_with_default(tf.constant(-1, dtype), [])
        with tf.control_dependencies([tf.no_op(name="first")]):
            tf.raw_ops.ConcatV2(values=[x, -x], axis=axis, name="y")
    older = convert(graph, "backport_concatv2")
    y = gx.load(older).graph["y"]
    assert y.op == "Concat" and (not constant or y.inputs[0].node.attrs["value"] == 1)
    assert_same_behaviour(graph, older, [("y:0", {"x:0": [X]})], grappler=grappler)


@with_and_without_grappler
@pytest.mark.parametrize("gradient", [False, True])
def test_tensor_arrays_in_a_loop_and_its_gradient(gradient, grappler):
    graph, steps = recurrence(gradient=gradient)
    older = convert(graph, "backport_tensor_array_v3", outputs=["y", "z"])
    assert older.versions.producer == 25 and not [op for op in ops(older) if op.endswith("V3")]
    assert_same_behaviour(graph, older, steps, grappler=grappler)


def test_an_array_whose_handle_is_fetched_stays():
    with building() as graph:
        array = tf.raw_ops.TensorArrayV3(size=1, dtype=tf.float32, name="array")
        tf.raw_ops.TensorArraySizeV3(handle=array.handle, flow_in=array.flow, name="y")
    module = gx.load(graph)
    report = gx.transform(module, "backport_tensor_array_v3", outputs=["y", "array"])
    assert not report.changed and "preserved" in str(report) and module.producer > 25
