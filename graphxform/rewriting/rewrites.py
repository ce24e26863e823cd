"""TensorFlow's subtleties in replacing and removing nodes, for passes to share."""

from collections.abc import Iterable, Sequence
from itertools import chain

from graphxform.analysis.effects import can_have_side_effects
from graphxform.dialect.control_flow import BRANCHING, EXIT, MERGE, NEXT_ITERATION
from graphxform.ir.boundary import Boundary
from graphxform.ir.derived import OUTPUT_SHAPES
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.ir.order import sort_vertices
from graphxform.ir.value import Value
from graphxform.pipeline.context import Context

_PARTS_OF_A_WHOLE = EXIT | MERGE | NEXT_ITERATION


def anchor(value: Value) -> Node:
    """A node to wait for in order to run only if, and where, a value exists.

    That is its producer, except that a Switch runs whichever branch is taken: one output takes an Identity.
    """
    producer = value.node
    if producer.op not in BRANCHING:
        return producer
    graph, name = producer.graph, f"{producer.name}/anchor_{value.port}"
    # By name first: an earlier call's Identity is the last of what may be many uses.
    for reader in chain([graph[name]] if name in graph else [], (use.node for use in value._uses())):
        if reader.op == "Identity" and reader.inputs == (value,) and not reader.control_inputs:
            return reader
    return graph.add("Identity", [value], name=graph.unique_name(name), device=producer.device)


def replace_outputs(node: Node, values: Sequence[Value], context: Context) -> None:
    """Replace a node by the first outputs of new nodes, one for each of its own, which wait for all that it did.

    If anything needs the node itself, its name passes to the only one, or to an IdentityN of them all.
    """
    graph = node.graph
    if len(values) == 1:
        graph.replace(node, values[0].node)
        return
    for value, use in node.output_uses():
        value.redirect(use, values[value.port])
    if context.is_preserved(node) or node.control_users:
        graph.replace(node, graph.add("IdentityN", values, name=graph.unique_name(node.name)))
    else:
        graph.remove(node)
    remove_unused([value.node for value in values], context)


def remove_unused(nodes: Iterable[Node], context: Context) -> int:
    """Remove those that nothing needs any more, then their producers in turn. Return how many went."""
    pending, removed = list(nodes), 0
    while pending:
        node = pending.pop()
        if node._graph is None or node.is_used or isinstance(node, Boundary) or context.is_preserved(node):
            continue
        if node.op not in _PARTS_OF_A_WHOLE and not can_have_side_effects(node):
            pending += node.producers
            node.graph.remove(node)
            removed += 1
    return removed


def change_op(node: Node, op: str, **attrs: object) -> Node:
    """Replace a node by one of another op that computes the same from the same inputs.

    Unlike assigning `node.op`, this keeps what is known of shapes, and drops the attributes that the new op lacks.
    """
    graph = node.graph
    signature = graph.module.find_signature(op)
    kept = {
        name: attr
        for name, attr in node.attrs.raw.items()
        if name[:1] == "_" or (signature and name in signature.attrs)
    }
    new = graph.add(op, node.inputs, name=graph.unique_name(node.name), attrs=kept | attrs)
    for output, old in zip(new.outputs, node.outputs, strict=False):
        output.type = old.type.with_dtype(output.dtype)
    if OUTPUT_SHAPES in kept and len(new.outputs) != len(node.outputs):
        new.attrs[OUTPUT_SHAPES] = node.attrs[OUTPUT_SHAPES][: len(new.outputs)]
    graph.replace(node, new)
    return new


def against_rewriting(graph: Graph) -> str | None:
    """Why the nodes of a graph may not be replaced, if so."""
    if graph.function and graph.function.is_generic:
        return "generic function"
    if graph.function and graph.function.name in graph.module.exports.open_functions:
        return "the object graph names a tensor inside it"
    return "it has a cycle that is not a loop" if sort_vertices(graph._store)[1] else None


def can_rewrite(graph: Graph, context: Context) -> bool:
    """Whether nodes of a graph may be replaced. If not, the report says why."""
    if reason := against_rewriting(graph):
        context.skipped(graph, reason)
    return reason is None
