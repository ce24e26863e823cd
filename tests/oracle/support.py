"""Building graphs with TensorFlow, converting them, and comparing what a session makes of the two."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

import graphxform as gx
from tests.support import islands, transformed

v1 = tf.compat.v1

Step = tuple[Any, Mapping[str, Any]]  # the fetches and the feeds of one Session.run

X = np.array([0.5, -1.5, 2.0], np.float32)

with_and_without_grappler = pytest.mark.parametrize("grappler", [False, True], ids=["plain", "grappler"])
both_kinds_of_variable = pytest.mark.parametrize("resource", [False, True], ids=["ref", "resource"])
both_kinds_of_control_flow = pytest.mark.parametrize("functional", [False, True], ids=["dataflow", "functional"])


@contextmanager
def building(*, functional: bool = False) -> Iterator[tf.Graph]:
    """A new default graph, whose conditionals and loops are If and While, or else TensorFlow 1's."""
    was_functional = v1.control_flow_v2_enabled()
    _use_functional_control_flow(functional)
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        _use_functional_control_flow(was_functional)


def _use_functional_control_flow(functional: bool) -> None:
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()


def placeholder(name: str, dtype: tf.DType = tf.float32, shape: Any = None) -> tf.Tensor:
    return v1.placeholder(dtype, shape, name)


def variable(name: str, value: Any, *, resource: bool = True, dtype: tf.DType | None = None) -> Any:
    return v1.Variable(value, name=name, use_resource=resource, dtype=dtype)


def graph_of(compute: Callable[..., Any], shape: Any, dtype: Any = tf.float32, *, functional: bool = False) -> tf.Graph:
    """The graph of `y = compute(x)`, where `x` is a placeholder."""
    with building(functional=functional) as graph:
        tf.identity(compute(placeholder("x", tf.as_dtype(dtype), shape)), "y")
    return graph


def repeat(count: Any, body: Callable[[Any, Any], Any], value: Any) -> Any:
    """A loop that replaces a value by `body(i, value)` so many times."""
    return tf.while_loop(lambda i, _: i < count, lambda i, value: (i + 1, body(i, value)), (0, value))[1]


def raw_op(op: str, *inputs: Any, **attrs: Any) -> Any:
    """An op's outputs, from inputs in the order of its signature."""
    names = [argument.name for argument in op_def_registry.get(op).input_arg]
    return getattr(tf.raw_ops, op)(**dict(zip(names, inputs, strict=True)), **attrs)


def normal(*shape: int) -> Any:
    """Seeded draws from the standard normal distribution."""
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def as_graph_def(graph: Any) -> Any:
    return graph.as_graph_def() if isinstance(graph, tf.Graph) else v1.GraphDef.FromString(graph.SerializeToString())


def convert(graph: Any, pipeline: str = "standard", **names: Any) -> Any:
    return gx.to_graph_def(transformed(graph, pipeline, **names))


def session(graph: Any, *, grappler: bool = False, soft_placement: bool = False) -> Any:
    """A session on a fresh import of the graph."""
    config = v1.ConfigProto(allow_soft_placement=soft_placement, operation_timeout_in_ms=60_000)
    config.device_count["CPU"] = 2
    config.graph_options.rewrite_options.disable_meta_optimizer = not grappler
    config.graph_options.rewrite_options.min_graph_nodes = -1
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(as_graph_def(graph), name="")
    return v1.Session(graph=imported, config=config)


def run(graph: Any, steps: Sequence[Step], **options: bool) -> list[Any]:
    """The results of the steps, run in order in one session."""
    with session(graph, **options) as running:
        return [running.run(fetches, dict(feeds)) for fetches, feeds in steps]


def assert_equal(actual: Any, expected: Any, *, exact: bool = True, tolerance: float = 0.0) -> None:
    tf.nest.assert_same_structure(actual, expected)
    for got, wanted in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        if exact or np.asarray(wanted).dtype.kind != "f":
            np.testing.assert_array_equal(got, wanted, strict=True)
        else:
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=max(tolerance, 1e-6), strict=True)


def assert_same_behaviour(before: Any, after: Any, steps: Sequence[Step], **options: bool) -> list[Any]:
    """Check that two graphs give the same results, and return them. Grappler may reorder arithmetic."""
    expected = run(before, steps, **options)
    assert_equal(run(after, steps, **options), expected, exact=not options.get("grappler"))
    return expected


def check_islands(
    graph: Any, steps: Sequence[Step], *, grappler: bool = False, soft_placement: bool = False, **names: Any
) -> Any:
    """Check that `standard` keeps a graph's behaviour, that wrapping again is idle, and unwrapping undoes it."""
    wrapped = convert(graph, **names)
    assert_same_behaviour(graph, wrapped, steps, grappler=grappler, soft_placement=soft_placement)
    assert convert(wrapped, "wrap-islands", **names) == wrapped
    assert wiring(convert(wrapped, "unwrap-islands", **names)) == wiring(convert(graph, "legalize-types", **names))
    return wrapped


def wiring(graph_def: Any) -> dict[tuple[str, str], Any]:
    """Each node's op, device, edges and colocations, and the control results, however they are ordered and spelt."""
    bodies = {"": graph_def.node} | {f.signature.name: f.node_def for f in graph_def.library.function}
    control_results = {(f.signature.name, "^"): dict(f.control_ret) for f in graph_def.library.function}
    return control_results | {
        (body, node.name): (
            node.op,
            node.device,
            [name.removesuffix(":0") for name in node.input if not name.startswith("^")],
            {name for name in node.input if name.startswith("^")},
            set(node.attr["_class"].list.s) if "_class" in node.attr else set(),
        )
        for body, nodes in bodies.items()
        for node in nodes
    }


def ops_inside(graph_def: Any) -> set[str]:
    """The ops that are in some island."""
    return {node.op for island in islands(graph_def) for node in island.node_def}


def ops_outside(graph_def: Any) -> set[str]:
    """The ops of the main graph."""
    return {node.op for node in graph_def.node}


def wrong_result(module: gx.Module) -> None:
    """An edit that changes results, and nothing else."""
    for node in module.nodes():
        if node.op == "Tanh":
            node.op = "Sin"
