"""wrap-islands on library functions, under every kind of caller."""

import pytest
import tensorflow as tf
from tensorflow.python.framework.function import Defun

import graphxform as gx
from tests.oracle.support import (
    X,
    building,
    check_islands,
    convert,
    islands,
    ops_inside,
    placeholder,
    run,
    v1,
    variable,
    with_and_without_grappler,
)

CALLERS = ["legacy", "partitioned", "kernel", "if", "lowered_if"]


def call(function, caller, argument):
    """Call a function of one float32 that returns one. A `kernel` is a legacy call that is never inlined."""
    if caller in ("legacy", "kernel"):
        return Defun(tf.float32, noinline=caller == "kernel", func_name="body")(function)(argument)
    concrete = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(None))
    if caller == "partitioned":
        return concrete(argument)
    concrete.add_to_graph()
    (result,) = tf.raw_ops.If(
        cond=True, input=[argument], Tout=[tf.float32], then_branch=concrete, else_branch=concrete
    )
    result.op._set_attr("_lower_using_switch_merge", v1.AttrValue(b=caller == "lowered_if"))
    return result


def writer_module(caller, *, result, control_result):
    """A function that adds to the variable that `reads` reads. `y` waits for its call, and `z` only for its result."""
    with building() as graph:
        tf.negative(variable("total", 0.0), name="reads")
        placeholder("x", shape=[])
    module = gx.load(graph)
    function = module.add_function("add_to")
    function.is_stateful = True
    handle, amount = function.add_argument("handle", "resource"), function.add_argument("amount", "float32")
    write = function.graph.add("AssignAddVariableOp", [handle, amount])
    if result:
        function.add_result("result", function.graph.add("Sin", [amount]))
    if control_result:
        function.add_control_result(write)
    main, reference = module.graph, gx.FuncRef("add_to")
    inputs = [main["total"], main["x"]]
    if caller == "legacy":
        node = main.add("add_to", inputs)
    elif caller == "partitioned":
        node = main.add("StatefulPartitionedCall", inputs, attrs={"f": reference})
    else:
        attrs = {"then_branch": reference, "else_branch": reference, "_lower_using_switch_merge": caller != "if"}
        node = main.add("If", [main.constant(True), *inputs], attrs=attrs)
    main.add("Cos", node.outputs or [main["x"]], name="y", control_inputs=[node])
    main.add("Exp", node.outputs or [main["x"]], name="z")
    return module


@with_and_without_grappler
@pytest.mark.parametrize("caller", ["legacy", "partitioned", "if", "lowered_if"])
@pytest.mark.parametrize("result", [False, True], ids=["no_result", "result"])
@pytest.mark.parametrize("control_result", [False, True], ids=["loose", "control_ret"])
def test_a_write_runs_exactly_when_it_did(control_result, result, caller, grappler):
    graph = gx.to_graph_def(writer_module(caller, result=result, control_result=control_result))
    steps = [("total/Assign", {}), ("y:0", {"x:0": 2}), ("reads:0", {}), ("z:0", {"x:0": 3}), ("reads:0", {})]
    wrapped = check_islands(graph, steps, grappler=grappler)
    assert "Cos" in ops_inside(wrapped)
    assert not control_result or "AssignAddVariableOp" in ops_inside(wrapped)


@with_and_without_grappler
def test_if_case_and_while(grappler):
    with building(functional=True) as graph:
        x, n = placeholder("x", shape=[3]), placeholder("n", tf.int32, [])
        total = variable("total", X)

        def body(i, value):
            branches = [lambda: tf.sin(value), lambda: total.assign_add(value), lambda: tf.map_fn(tf.cos, value)]
            return i + 1, tf.cond(i < 3, lambda: tf.switch_case(i, branches), lambda: value * 2)

        tf.tanh(tf.while_loop(lambda i, _: i < n, body, (0, x))[1], name="y")
    steps = [("total/Assign", {}), *[("y:0", {"x:0": X, "n:0": n}) for n in (0, 2, 5)]]
    assert "Case" in ops_inside(check_islands(graph, steps, grappler=grappler))
    wrapped = check_islands(graph, steps, grappler=grappler, outputs="y,total/Assign")
    assert {"While", "If", "Case", "Sin", "Cos"} <= ops_inside(wrapped)


def test_to_wait_for_a_lowered_conditional_needs_no_feed_of_its_branches():
    with building(functional=True) as graph:
        x, other = placeholder("x", shape=[3]), placeholder("other", shape=[3])
        with tf.control_dependencies([other]):
            ordered = tf.sin(x)
        tf.cond(tf.reduce_sum(x) > 0, lambda: ordered * other, lambda: -ordered)
        with tf.control_dependencies([op for op in graph.get_operations() if op.type == "StatelessIf"]):
            tf.tanh(x, name="y")
    check_islands(graph, [("y:0", {"x:0": X})], outputs="y")


def test_an_input_that_no_result_of_a_conditional_reads_needs_no_feed():
    with building(functional=True) as graph:
        x, other = placeholder("x", shape=[3]), placeholder("other", shape=[3])
        with tf.control_dependencies([other]):
            ordered = tf.sin(x)
        tf.tanh(tf.cond(tf.reduce_sum(x) > 0, lambda: [tf.cos(ordered), -x][1], lambda: x), name="y")
    check_islands(graph, [("y:0", {"x:0": X})], outputs="y")


@with_and_without_grappler
def test_for(grappler):
    with building() as graph:
        body = Defun(tf.int32, tf.float32, func_name="body")(lambda i, value: tf.sin(value) + tf.cast(i, tf.float32))
        tf.identity(tf.raw_ops.For(start=0, limit=4, delta=1, input=[placeholder("x")], body=body)[0], name="y")
    assert {"For", "Sin"} <= ops_inside(check_islands(graph, [("y:0", {"x:0": X})], grappler=grappler))


@with_and_without_grappler
def test_dataset_functions(grappler):
    with building(functional=True) as graph:
        v1.set_random_seed(1)
        scale = placeholder("scale", tf.int64, [])
        data = tf.data.Dataset.range(20).filter(lambda i: i % 2 > 0).map(lambda i: i * scale)
        data = data.flat_map(lambda i: tf.data.Dataset.range(i, i + 2))
        data = data.map(lambda i: tf.cast(i, tf.float32) + tf.random.uniform([], seed=2)).batch(2)
        iterator = v1.data.make_initializable_iterator(data)
        tf.sin(iterator.get_next(), name="y")
    epoch = [(iterator.initializer.name, {"scale:0": 3}), ("y:0", {}), ("y:0", {})]
    assert {"Sin", "FloorMod", "RandomUniform"} <= ops_inside(check_islands(graph, epoch * 2, grappler=grappler))


def test_a_one_shot_iterator():
    with building(functional=True) as graph:
        data = tf.data.Dataset.range(5).map(lambda i: i * i)
        tf.negative(v1.data.make_one_shot_iterator(data).get_next(), name="y")
    assert {"Neg", "Mul"} <= ops_inside(check_islands(graph, [("y:0", {})] * 4))


@with_and_without_grappler
@pytest.mark.parametrize("custom", [False, True], ids=["symbolic", "custom"])
def test_gradients_of_legacy_calls(custom, grappler):
    with building() as graph:
        gradient = Defun(tf.float32, tf.float32, func_name="gradient")(lambda x, dy: dy * x * 7) if custom else None
        inner = Defun(tf.float32, grad_func=gradient, func_name="inner")(lambda x: tf.sin(x))
        outer = Defun(tf.float32, func_name="outer")(lambda x: tf.square(inner(x)))
        x = placeholder("x")
        tf.tanh(tf.gradients(outer(x), x)[0], name="y")
    assert "SymbolicGradient" in {node.op for node in graph.as_graph_def().node}
    assert "Tanh" in ops_inside(check_islands(graph, [("y:0", {"x:0": X})], grappler=grappler))


@pytest.mark.parametrize("caller", CALLERS)
def test_seeded_random_ops_in_a_function_with_two_callers(caller):
    """Without Grappler, because whether it inlines a call decides when the numbers start afresh."""

    def noisy(x):
        return x + tf.raw_ops.RandomUniform(shape=[3], dtype=tf.float32, seed=1, seed2=2)

    with building() as graph:
        first = call(noisy, caller, placeholder("x"))
        tf.sin(first, name="a")
        again = first.op.node_def
        again.name = "again"
        again.input[-1] = "a"
    graph_def = graph.as_graph_def()
    graph_def.node.append(again)
    graph_def.node.add(name="b", op="Cos", input=["again"]).attr["T"].type = tf.float32.as_datatype_enum
    steps = [(name, {"x:0": X}) for name in ("a:0", "b:0", "a:0", ["a:0", "b:0"], "b:0")]
    assert "Sin" in ops_inside(check_islands(graph_def, steps, outputs="a,b"))


def accumulate(x):
    return tf.raw_ops.AccumulateNV2(inputs=[x, tf.sin(x)], shape=[3])


def parallel_stack(x):
    return tf.raw_ops.ParallelConcat(values=[tf.reshape(x, [1, 3]), tf.reshape(tf.sin(x), [1, 3])], shape=[2, 3])


@pytest.mark.parametrize("body", [accumulate, parallel_stack])
@pytest.mark.parametrize(("caller", "grappler"), [(None, False), (None, True), ("partitioned", False)])
def test_ops_that_have_no_kernel(caller, body, grappler):
    with building() as graph:
        x = placeholder("x", shape=[3])
        tf.tanh(call(body, caller, x) if caller else body(x), name="y")
    assert "Tanh" in ops_inside(check_islands(graph, [("y:0", {"x:0": X})] * 2, grappler=grappler))


@with_and_without_grappler
@pytest.mark.parametrize("caller", [None, *CALLERS])
@pytest.mark.parametrize("device", ["/cpu:1", "/gpu:0"])
def test_devices_under_soft_placement(device, caller, grappler):
    def body(x):
        with tf.device(device):
            return tf.sin(x)

    with building() as graph:
        x = placeholder("x")
        tf.tanh(call(body, caller, x) if caller else body(x), name="y")
    assert "Tanh" in ops_inside(check_islands(graph, [("y:0", {"x:0": X})], grappler=grappler, soft_placement=True))


@pytest.mark.parametrize("caller", ["legacy", "kernel", "if"])
@pytest.mark.parametrize("device", ["/gpu:0", "/job:worker/task:3", "/cpu:0"])
def test_devices_that_the_caller_ignores(device, caller):
    def body(x):
        with tf.device(device):
            return tf.sin(x)

    with building() as graph:
        tf.tanh(call(body, caller, placeholder("x")), name="y")
    assert ("Sin" in ops_inside(check_islands(graph, [("y:0", {"x:0": X})]))) == (device == "/cpu:0")


def test_soft_placement_beside_an_op_that_has_no_kernel():
    with building() as graph, tf.device("/gpu:0"):
        tf.tanh(accumulate(placeholder("x", shape=[3])), name="y")
    assert "Tanh" in ops_inside(check_islands(graph, [("y:0", {"x:0": X})], soft_placement=True))


@pytest.mark.parametrize("caller", ["legacy", "kernel"])
def test_tensorflow_1_control_flow_in_a_function(caller):
    def body(x):
        return tf.while_loop(
            lambda value: value < 9, lambda value: tf.cond(value > 2, lambda: value * 2, lambda: value + 1), [x]
        )[0]

    with building() as graph:
        tf.tanh(call(body, caller, placeholder("x", shape=[])), name="y")
    assert {"Tanh", "Enter"} <= ops_inside(check_islands(graph, [("y:0", {"x:0": 0})]))


def test_a_function_that_returns_its_argument_twice():
    with building() as graph:
        first, second, _ = Defun(tf.float32, func_name="outer")(lambda x: (x, x, tf.sin(x)))(placeholder("x"))
        tf.add(first, second, name="y")
    assert len(islands(check_islands(graph, [("y:0", {"x:0": X})]))) == 2


def test_a_compiled_function():
    with building(functional=True) as graph:
        compiled = tf.function(lambda x, n: tf.tile(tf.sin(x), [n * 2]), jit_compile=True, autograph=False)
        tf.tanh(compiled(placeholder("x"), tf.constant(1)), name="y")
    wrapped = convert(graph)
    assert "Tile" in ops_inside(wrapped)
    assert run(wrapped, [("y:0", {"x:0": X})])[0] == pytest.approx(run(graph, [("y:0", {"x:0": X})])[0])
