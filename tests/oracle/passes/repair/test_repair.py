"""A graph that naive freezing broke gives, once repaired, what the original gave on its first run."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import meta_graph

import graphxform as gx
from graphxform.dialect.traits import WITHOUT_REF
from graphxform.rewriting.variables import READS, WRITES
from tests.oracle.support import (
    X,
    assert_equal,
    assert_same_behaviour,
    both_kinds_of_variable,
    building,
    convert,
    placeholder,
    raw_op,
    run,
    session,
    v1,
    variable,
)

raw = tf.raw_ops


def freeze(graph, fetches):
    """Put a Const in the place of each variable, and change nothing else."""
    variables = {v.op.name: v for v in graph.get_collection("variables")}
    with v1.Session(graph=graph) as running:
        values = running.run({name: v.initial_value for name, v in variables.items()})
    frozen = v1.graph_util.extract_sub_graph(graph.as_graph_def(), [fetch.op.name for fetch in fetches])
    meta_graph.strip_graph_default_valued_attrs(wrapper := v1.MetaGraphDef(graph_def=frozen))
    for node in wrapper.graph_def.node:
        if node.name in values:
            tensor = tf.make_tensor_proto(values[node.name])
            attrs = {"value": {"tensor": tensor}, "dtype": {"type": tensor.dtype}}
            node.CopyFrom(v1.NodeDef(name=node.name, op="Const", attr=attrs))
    return wrapper.graph_def


def repair(graph, fetches):
    frozen = freeze(graph, fetches)
    with pytest.raises(ValueError, match="incompatible with expected"):
        session(frozen)
    module = gx.load(frozen)
    report = str(gx.transform(module, "repair"))
    return gx.to_graph_def(module), report


def check(graph, fetches, *feeds):
    repaired, report = repair(graph, fetches)
    assert "reads that miss" not in report
    initializers = [v.initializer.name for v in graph.get_collection("variables")]
    for step in [([fetch.name for fetch in fetches], given) for given in feeds or [{}]]:
        expected = run(graph, [(initializers, {}), step])[1]
        assert_equal(run(repaired, [step, step]), [expected, expected], exact=False)


def after(effects, read):
    with tf.control_dependencies(effects):
        return tf.identity(read())


def numbers(shape, dtype):
    rng = np.random.default_rng(len(shape) + sum(shape))
    return np.asarray(rng.integers(1, 4, shape) * rng.choice([-1, 1], shape)).astype(dtype)


def write_cases(op, dtype):
    """The shape of a variable, and the other arguments."""
    if "ScatterNd" in op:
        for indices in ([[1], [1], [3]], [[0, 1], [2, 0]], [[[1]], [[2]]], np.zeros([0, 1])):
            at = np.array(indices, np.int64)
            yield (4, 2), [at, numbers(at.shape[:-1] + (4, 2)[at.shape[-1] :], dtype)]
    elif "Scatter" in op:
        for shape, indices in [((4, 2), [1, 1, 3]), ((4,), 2), ((4, 2), []), ((4, 1, 2), [[0, 1], [1, 2]]), ((0,), [])]:
            at = np.array(indices, np.int32 if len(shape) > 1 else np.int64)
            yield from ((shape, [at, numbers(given, dtype)]) for given in (at.shape + shape[1:], ()))
    elif "Slice" in op:
        yield from (((4, 2), [[3], [0], [-2], numbers(given, dtype)]) for given in [(2, 2), (2,), ()])
    elif "Apply" in op:
        yield from [((2,), [dtype(2), numbers((2,), dtype)])] * (dtype == np.float32)
    else:
        yield from ((shape, [numbers(shape, dtype)]) for shape in [(), (0,), (2, 3)])


def test_a_scatter_that_ignores_bad_indices_still_does():
    with building() as graph:
        v = variable("v", X, resource=False)
        y = raw.ScatterNdAdd(ref=v._ref(), indices=[[9], [1]], updates=[1.0, 2.0], bad_indices_policy="IGNORE")
    check(graph, [y])


@pytest.mark.parametrize("op", WRITES)
def test_each_write(op):
    resource, results = "Resource" in op or "Variable" in op, []
    with building() as graph:
        for dtype in (np.float32, np.int32):
            for shape, arguments in list(write_cases(op, dtype))[: 2 if dtype is np.int32 else None]:
                v = variable("v", numbers(shape, dtype) * dtype(7), resource=resource)
                write = raw_op(op, v.handle if resource else v._ref(), *arguments)
                results.append(after([write], v.read_value))
    check(graph, results)


READ_CASES = {
    "ReadVariableOp": lambda v: raw.ReadVariableOp(resource=v.handle, dtype=v.dtype),
    "VarIsInitializedOp": lambda v: raw.VarIsInitializedOp(resource=v.handle),
    "VariableShape": lambda v: raw.VariableShape(input=v.handle),
    "ResourceGatherNd": lambda v: v.gather_nd([[1, 0]]),
    "ResourceGather": lambda v: (
        v.sparse_read([[1], [1]])[0]
        + raw.ResourceGather(resource=v.handle, indices=[[1, 0], [0, 0]], dtype=v.dtype, batch_dims=1)
    ),
    "IsVariableInitialized": lambda v: raw.IsVariableInitialized(ref=v._ref()),
}


@pytest.mark.parametrize("op", sorted(READS.keys() - {"DestroyTemporaryVariable"}))
def test_each_read(op):
    with building() as graph:
        y = READ_CASES[op](variable("v", [[1.0, 2.0], [3.0, 4.0]], resource=op != "IsVariableInitialized"))
    check(graph, [y])


def test_a_temporary_variable():
    with building() as graph:
        temporary = raw.TemporaryVariable(shape=[3], dtype=tf.float32, var_name="t", name="t")
        raw.DestroyTemporaryVariable(ref=raw.Assign(ref=temporary, value=X), var_name="t", name="y")
    frozen = graph.as_graph_def()
    attrs = {"value": {"tensor": tf.make_tensor_proto(-X)}, "dtype": {"type": 1}}
    frozen.node[0].CopyFrom(v1.NodeDef(name="t", op="Const", attr=attrs))
    assert_same_behaviour(graph, convert(frozen, "repair"), [("y:0", {})])


def test_each_forwarder():
    with building() as graph:
        v = variable("v", 1.0, resource=False)
        start = [tf.constant(0), raw.RefIdentity(input=v._ref())]
        y = v1.while_loop(
            lambda i, _: i < 3, lambda i, r: (i + 1, raw.AssignAdd(ref=r, value=2.0)), start, parallel_iterations=1
        )
        y = tf.identity(y[1])
    assert WITHOUT_REF.keys() <= {op.type for op in graph.get_operations()}
    check(graph, [y])


def loop(body):
    return v1.while_loop(lambda i, _: i < 3, lambda i, a: (i + 1, body(a)), (0, 1.0), parallel_iterations=1)[1]


def add(v, amount=1.0):
    return v1.assign_add(v, amount)


FLOWS = {
    "chain": lambda v, p: after([after([add(v)], lambda: add(v, 5.0))], v.read_value),
    "overwrite": lambda v, p: after([after([add(v)], lambda: v1.assign(v, 9.0))], v.read_value),
    "write_in_branch": lambda v, p: v1.cond(p, lambda: after([add(v)], v.read_value), lambda: v1.assign(v, 7.0) * 1),
    "write_before_branch": lambda v, p: after([add(v)], lambda: v1.cond(p, lambda: add(v) * 1, lambda: tf.zeros([]))),
    "assign_in_loop": lambda v, p: loop(lambda a: a + v1.assign(v, a * 2)),
    "read_in_loop": lambda v, p: after([add(v)], lambda: loop(lambda a: a * v.read_value())),
    "branch_in_loop": lambda v, p: loop(lambda a: v1.cond(p, lambda: v1.assign(v, a + 1) * 2, lambda: a)),
}


@both_kinds_of_variable
@pytest.mark.parametrize("name", FLOWS)
def test_reads_see_the_writes_that_they_wait_for(name, resource):
    with building() as graph:
        y = tf.identity(FLOWS[name](variable("v", 2.0, resource=resource), placeholder("p", tf.bool, [])))
    check(graph, [y], {"p:0": True}, {"p:0": False}) if "branch" in name else check(graph, [y])


@both_kinds_of_variable
@pytest.mark.parametrize(
    "build",
    [
        lambda v, p: after([v1.cond(p, lambda: add(v) * 1, lambda: 0.0)], v.read_value),
        lambda v, p: loop(lambda a: after([a], lambda: add(v))),
        lambda v, p: after([add(v), add(v)], v.read_value),
    ],
    ids=["branch", "loop", "unordered"],
)
def test_a_read_that_misses_a_write_is_reported(build, resource):
    with building() as graph:
        y = build(variable("v", 2.0, resource=resource), placeholder("p", tf.bool, []))
    repaired, report = repair(graph, [y])
    assert "reads that miss a write" in report
    feeds = {"p:0": True} if any(node.name == "p" for node in repaired.node) else {}
    assert run(repaired, [(y.name, feeds)])[0] in (2, 3)


@both_kinds_of_variable
def test_moving_averages_under_a_conditional(resource):
    with building() as graph:
        x, training = placeholder("x", shape=[3]), placeholder("p", tf.bool, [])
        average = variable("average", 0.5, resource=resource)

        def update():
            mean = tf.reduce_mean(x)
            return after([v1.assign_sub(average, (average - mean) * 0.1)], lambda: mean)

        y = x - v1.cond(training, update, average.read_value)
    check(graph, [y], {"x:0": X, "p:0": True}, {"x:0": X, "p:0": False})


@pytest.mark.parametrize(
    ("name", "stale"),
    [
        ("_output_shapes", {"shape": [{"dim": [{"size": 4}]}]}),
        ("_output_shapes", {"shape": [{"dim": []}]}),
        ("_class", {"s": [b"loc:@gone"]}),
    ],
)
def test_stale_attributes(name, stale):
    with building() as graph:
        tf.nn.relu(placeholder("x", shape=[3]), "y")
    broken = graph.as_graph_def()
    broken.node[1].attr[name].CopyFrom(v1.AttrValue(list=stale))
    broken.node[1].device = "/job:gone/gpu:3"
    with pytest.raises(ValueError, match="'y'"):
        session(broken)
    assert_same_behaviour(graph, convert(broken, "repair"), [("y:0", {"x:0": X})])


def norm(x, training):
    ones = tf.ones([2])
    return raw.FusedBatchNormV3(x=x, scale=ones, offset=ones, mean=ones, variance=ones, is_training=training)[:3]


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int32", "int64", "uint8", "uint32", "complex64"])
def test_downgrades(dtype):
    with building() as graph:
        x = placeholder("x", dtype, [None, 2, 2, 2])
        first, p = x[:1], placeholder("p", tf.bool, [])
        ys = [raw.AddV2(x=x, y=first), tf.where(p, x, x), tf.where(tf.equal(x, 1), x, first)]
        if "uint" not in dtype and dtype != "float16":  # these have no kernel
            ys += [raw.BatchMatMulV3(x=x, y=x, Tout=dtype, adj_x=True), raw.BatchMatMulV2(x=x, y=first)]
        if dtype in ("float32", "float16"):
            ys += [*norm(x, True), *norm(x, False)]
        names = [tf.identity(y).name for y in ys]
    older = convert(graph, "downgrade-ops")
    assert_same_behaviour(graph, older, [(names, {"x:0": numbers((3, 2, 2, 2), dtype), "p:0": True})])
    assert dtype != "float32" or {"Add", "Select", "BatchMatMul", "FusedBatchNorm"} <= {n.op for n in older.node}


def test_defaults_are_stripped_as_tensorflow_strips_them_and_come_back():
    with building(functional=True) as graph:
        x = placeholder("x", shape=[1, 4, 4, 2])
        y = tf.nn.conv2d(tf.nn.leaky_relu(x), tf.ones([1, 1, 2, 2]), 1, "SAME")
        y = v1.cond(y[0, 0, 0, 0] > 0, lambda: tf.matmul(y, y, adjoint_a=True), lambda: tf.cumsum(y)[:, :, :2])
        tf.strings.as_string(tf.argmax(tf.squeeze(y)))
    theirs = v1.MetaGraphDef(graph_def=graph.as_graph_def())
    meta_graph.strip_graph_default_valued_attrs(theirs)

    def attrs(graph_def):
        bodies = {"": graph_def.node} | {f.signature.name: f.node_def for f in graph_def.library.function}
        return {(body, node.name): set(node.attr) for body, nodes in bodies.items() for node in nodes}

    stripped = convert(graph, "strip-default-attrs")
    assert attrs(stripped) == attrs(theirs.graph_def)
    assert attrs(convert(stripped, "add-default-attrs")) == attrs(graph.as_graph_def())
