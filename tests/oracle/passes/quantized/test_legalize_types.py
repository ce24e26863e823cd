"""legalize-types keeps every bit, and its results run."""

import numpy as np
import pytest
import tensorflow as tf

from tests.oracle.support import (
    X,
    assert_equal,
    both_kinds_of_control_flow,
    both_kinds_of_variable,
    building,
    convert,
    placeholder,
    run,
    session,
    v1,
    variable,
    wiring,
    with_and_without_grappler,
)
from tests.support import node_defs

PLAIN = {tf.qint8: tf.int8, tf.quint8: tf.uint8, tf.qint16: tf.int16, tf.quint16: tf.uint16, tf.qint32: tf.int32}

each_type = pytest.mark.parametrize("dtype", PLAIN, ids=lambda dtype: dtype.name)
# Switch, variables and tensor lists have no kernels for the 16-bit ones.
each_common_type = pytest.mark.parametrize("dtype", [tf.qint8, tf.quint8, tf.qint32], ids=lambda dtype: dtype.name)


def bits(dtype):
    plain = PLAIN[dtype]
    return np.array([plain.min, 1, plain.max // 2 + 1, plain.max], plain.as_numpy_dtype)


def constant(dtype, name=None):
    return tf.constant(bits(dtype).view(dtype.as_numpy_dtype), dtype, name=name)


def dequantize(value, name="y"):
    return tf.raw_ops.Dequantize(input=value, min_range=-1.0, max_range=2.0, name=name)


def as_integers(results):
    def unpack(value):
        names = getattr(getattr(value, "dtype", None), "names", None)
        return value[names[0]] if names else value

    return tf.nest.map_structure(unpack, results)


def quantized_ops(graph_def):
    """The ops, other than Bitcast, that have a quantized type among their attributes."""
    numbers = {dtype.as_datatype_enum for dtype in PLAIN}
    nodes = node_defs(graph_def)
    return {n.op for n in nodes for attr in n.attr.values() if numbers & {attr.type, *attr.list.type}} - {"Bitcast"}


def check(graph, steps, options="", *, grappler=False, **names):
    """Check the pass alone and among its neighbours, and that a second run has nothing to do."""
    legalize = f"legalize-types({options})"
    expected = as_integers(run(graph, steps, grappler=grappler))
    legal = convert(graph, legalize, **names)
    for result in (legal, convert(graph, f"consolidate-attrs {legalize} wrap-islands", **names)):
        assert_equal(as_integers(run(result, steps, grappler=grappler)), expected)
    assert wiring(convert(legal, legalize, **names)) == wiring(legal)
    return legal


@each_type
@pytest.mark.parametrize("encoding", ["tensor_content", "int_val", "repeated"])
def test_constants(encoding, dtype):
    with building() as graph:
        constant(dtype, "w")
    graph_def = graph.as_graph_def()
    tensor = graph_def.node[0].attr["value"].tensor
    if encoding != "tensor_content":
        tensor.ClearField("tensor_content")
        tensor.int_val.extend(bits(dtype)[: 4 if encoding == "int_val" else 3].tolist())
    assert not quantized_ops(check(graph_def, [("w:0", {})], "strict=true"))


@each_type
@with_and_without_grappler
def test_ops_that_move_elements_become_plain_between_ops_that_cannot(dtype, grappler):
    with building() as graph:
        quantized = tf.quantization.quantize(placeholder("x"), -1.0, 2.0, dtype).output
        joined = tf.reshape(tf.concat([quantized, constant(dtype)], 0), [7, 1])
        dequantize(tf.gather(joined, [6, 5, 4, 3, 2, 1, 0]))
    assert quantized_ops(check(graph, [("y:0", {"x:0": X})], grappler=grappler)) == {"QuantizeV2", "Dequantize"}


@each_type
@pytest.mark.parametrize("keep_io", [False, True])
def test_inputs_and_outputs(keep_io, dtype):
    with building() as graph:
        dequantize(tf.reshape(placeholder("x", dtype), [2, 2], name="square"))
    legal = check(graph, [(["y:0", "square:0"], {"x:0": bits(dtype)})], f"keep_io={keep_io}".lower(), keep="square")
    with building():
        exposed = tf.import_graph_def(legal, return_elements=["x:0", "square:0"])
    assert {tensor.dtype for tensor in exposed} == {dtype if keep_io else PLAIN[dtype]}


@pytest.mark.parametrize("options", ["", "keep_io=true"])
def test_a_quantized_op_can_be_fed_and_fetched(options):
    with building() as graph:
        quantized = tf.quantization.quantize(placeholder("x"), -1.0, 2.0, tf.quint8, name="q")
        tf.raw_ops.Dequantize(input=quantized[0], min_range=quantized[1], max_range=quantized[2], name="y")
    fed = {"q:0": bits(tf.quint8), "q:1": 0, "q:2": 5}
    steps = [(["q:0", "q:1", "q:2", "y:0"], {"x:0": X}), ("y:0", fed), ("y:0", {"x:0": X, "q:2": 9})]
    assert "QuantizeV2" in quantized_ops(check(graph, steps, options, inputs="q", outputs="y,q"))


@with_and_without_grappler
def test_a_chain_of_quantized_ops(grappler):
    with building() as graph:
        a, low, high = tf.quantization.quantize(placeholder("x"), -2.0, 2.0, tf.quint8, "MIN_FIRST")
        weights = tf.reshape(constant(tf.quint8), [2, 2])
        product = tf.raw_ops.QuantizedMatMul(a=a, b=weights, min_a=low, max_a=high, min_b=-1.0, max_b=1.0)
        narrow = tf.raw_ops.QuantizeDownAndShrinkRange(
            input=product[0], input_min=product[1], input_max=product[2], out_type=tf.quint8
        )
        tf.raw_ops.QuantizedRelu(features=narrow[0], min_features=narrow[1], max_features=narrow[2], name="y")
    graph_def = graph.as_graph_def()
    del next(node for node in graph_def.node if node.name == "y").attr["out_type"]
    legal = check(graph_def, [(["y:0", "y:1"], {"x:0": [[1, -1], [0.5, 2]]})], grappler=grappler)
    assert not quantized_ops(legal) & {"Const", "Reshape"}


def rotate(value):
    return tf.gather(value, [*range(1, value.shape[0]), 0])


def in_call(value, n):
    return tf.function(lambda value: rotate(value), autograph=False)(value)


def in_cond(value, n):
    return tf.cond(n > 1, lambda: rotate(value), lambda: constant(value.dtype))


def in_case(value, n):
    return tf.switch_case(n, [lambda: rotate(value), lambda: value])


def requantize(value):
    return tf.quantization.quantize(dequantize(rotate(value), None), -1.0, 3.0, value.dtype).output


def twice_in_a_loop(value):
    return tf.while_loop(lambda i, _: i < 2, lambda i, value: (i + 1, requantize(value)), (0, value))[1]


@each_common_type
@both_kinds_of_control_flow
@pytest.mark.parametrize("body", [in_call, in_cond, in_case])
def test_control_flow(body, functional, dtype):
    with building(functional=functional) as graph:
        dequantize(body(placeholder("x", dtype, [4]), placeholder("n", tf.int32, [])))
    steps = [("y:0", {"x:0": bits(dtype), "n:0": n}) for n in (0, 2)]
    assert quantized_ops(check(graph.as_graph_def(add_shapes=True), steps)) == {"Dequantize"}


@each_type
@both_kinds_of_control_flow
def test_loops(functional, dtype):
    """NextIteration has no quantized kernel, so the judge is the loop unrolled."""
    with building(functional=functional) as graph:
        dequantize(twice_in_a_loop(constant(dtype)))
    with building() as unrolled:
        dequantize(requantize(requantize(constant(dtype))))
    legal = convert(graph.as_graph_def(add_shapes=True))
    assert_equal(run(legal, [("y:0", {})]), run(unrolled, [("y:0", {})]))
    assert quantized_ops(legal) == {"Dequantize", "QuantizeV2"}


@pytest.mark.parametrize("kept", ["while/Merge_1", "while/NextIteration_1"])
def test_keeping_part_of_a_loop_quantized_leaves_the_loop_whole(kept):
    with building() as graph:
        dequantize(twice_in_a_loop(constant(tf.quint8)))
    with session(convert(graph, "legalize-types(keep_io=true)", keep=kept)) as running:
        back_edge = running.graph.get_operation_by_name("while/Merge_1").inputs[1]
    assert (back_edge.op.type, back_edge.dtype) == ("NextIteration", tf.quint8)


def test_a_ref_is_read_after_the_write_that_another_input_waits_for():
    with building() as graph:
        weights = tf.raw_ops.VariableV2(shape=tf.TensorShape(None), dtype=tf.quint8)
        tf.raw_ops.Assign(ref=weights, value=constant(tf.quint8), validate_shape=False, name="init")
        write = tf.raw_ops.Assign(ref=weights, value=placeholder("x", tf.quint8), validate_shape=False)
        with tf.control_dependencies([write]):
            low = tf.constant(-1.0)
        tf.raw_ops.Dequantize(input=weights, min_range=low, max_range=2.0, name="y")
    assert "VariableV2" in quantized_ops(check(graph, [("init", {}), ("y:0", {"x:0": [1, 2]})]))


@each_common_type
@both_kinds_of_variable
def test_variables(resource, dtype):
    with building() as graph:
        weights = variable("w", constant(dtype), resource=resource)
        with tf.control_dependencies([weights.assign(rotate(placeholder("x", dtype, [4])))]):
            dequantize(weights.read_value(), "written")
        dequantize(weights if resource else weights._ref())
    steps = [("w/Assign", {}), ("y:0", {}), ("written:0", {"x:0": bits(dtype)}), ("y:0", {})]
    assert quantized_ops(check(graph, steps, outputs="y,written,w/Assign")) == {"Dequantize"}


@both_kinds_of_variable
def test_checkpoints_keep_their_quantized_types(resource, tmp_path):
    with building() as graph:
        dequantize(variable("w", constant(tf.qint8), resource=resource))
        saver = v1.train.Saver().as_saver_def()
    legal = convert(graph)
    for index, (writer, reader) in enumerate([(graph, legal), (legal, graph)]):
        path = {saver.filename_tensor_name: str(tmp_path / f"model{index}")}
        saved = run(writer, [("w/Assign", {}), (saver.save_tensor_name, path), ("y:0", {})])
        assert_equal(run(reader, [(saver.restore_op_name, path), ("y:0", {})])[1], saved[2])


@each_common_type
def test_tensor_lists(dtype):
    with building(functional=True) as graph:
        rows = tf.reshape(constant(dtype), [2, 2])
        dequantize(tf.map_fn(rotate, rows))
    assert quantized_ops(check(graph.as_graph_def(add_shapes=True), [("y:0", {})])) == {"Dequantize"}


@each_type
def test_queues(dtype):
    with building() as graph:
        queue = tf.queue.FIFOQueue(2, [dtype])
        queue.enqueue(rotate(placeholder("x", dtype, [4])), name="put")
        tf.identity(queue.dequeue(), name="y")
    assert "Placeholder" not in quantized_ops(check(graph, [("put", {"x:0": bits(dtype)}), ("y:0", {})]))


@with_and_without_grappler
def test_datasets(grappler):
    with building(functional=True) as graph:
        captured = constant(tf.quint8)
        data = tf.data.Dataset.from_tensors(rotate(captured)).repeat(2).map(lambda row: tf.concat([row, captured], 0))
        iterator = v1.data.make_initializable_iterator(data)
        dequantize(iterator.get_next())
    steps = [(iterator.initializer.name, {}), ("y:0", {}), ("y:0", {})]
    assert "ConcatV2" not in quantized_ops(check(graph, steps, grappler=grappler))


def test_bitcasts_between_widths():
    with building() as graph:
        dequantize(tf.bitcast(constant(tf.qint32), tf.quint8))
        tf.bitcast(constant(tf.quint8), tf.qint32, name="packed")
    assert quantized_ops(check(graph, [(["y:0", "packed:0"], {})])) == {"Dequantize"}


def test_a_cast_is_bridged():
    with building() as graph:
        tf.raw_ops.Cast(x=constant(tf.qint8), DstT=tf.qint8, name="y")
    assert "Const" not in quantized_ops(check(graph, [("y:0", {})]))
