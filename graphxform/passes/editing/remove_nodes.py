"""remove-nodes: splice out the nodes of some ops."""

from graphxform.analysis.dataflow import Dataflow
from graphxform.dialect.control_flow import BRANCHING, DATAFLOW, MERGE
from graphxform.errors import PipelineError
from graphxform.ir.boundary import Boundary
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.order import sort_vertices
from graphxform.ir.value import Value
from graphxform.ir.verifier import faulty_nodes
from graphxform.passes.islands.obstacles import Obstacles
from graphxform.pipeline.base import Pass, option
from graphxform.pipeline.context import Context
from graphxform.pipeline.registry import register_pass

_KEEPING_SHAPES = frozenset("Identity IdentityN CheckNumerics StopGradient PreventGradient Snapshot Print".split())
_MAX_CONTROLS = 64  # handing on any number of them down a chain would be quadratic


@register_pass
class RemoveNodes(Pass, lossy=True):
    """Remove the nodes of some ops, so that their consumers read their first input instead.

        remove-nodes(op=Identity, op=CheckNumerics)

        before   a = CheckNumerics(x, ^c)        after   y = Relu(x, ^c)
                 y = Relu(a)

    Whether the op changes its input is not checked; `remove-identities` is the safe choice. Consumers inherit the
    node's control inputs. Each output of an IdentityN becomes the matching input. The producers of other inputs stay.

    A node stays if it is preserved, if it makes or anchors a TensorFlow 1 loop or branch, if it changes the dtype, if
    a later output is read, or if a function's result depends on its control edges.
    """

    op: tuple[str, ...] = option(help="The ops to remove.")
    max_inputs: int = option(default=1, help="Leave the nodes that have more data inputs than this.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.op or self.max_inputs < 1:
            raise PipelineError("option 'op' must name an op, and 'max_inputs' must be at least 1")

    def run(self, module: Module, context: Context) -> None:
        dying, faulty = Obstacles(module).dying_functions, faulty_nodes(module)
        for graph in module.graphs():
            if graph.function and graph.function.is_generic:
                context.skipped(graph, "generic function")
            elif graph.function and graph.function.name in module.exports.open_functions:
                context.skipped(graph, "the object graph names a tensor inside it")
            else:
                self._remove_in(graph, Dataflow(graph, dying), faulty, context)

    def _remove_in(self, graph: Graph, flow: Dataflow, faulty: set[Node], context: Context) -> None:
        order, on_cycle = sort_vertices(graph._store)
        if on_cycle:
            context.skipped(graph, "it has a cycle that is not a loop")
            return
        nodes = [node for node in order if node.op in self.op and node not in faulty and not context.is_preserved(node)]
        # Producers go first, so that each use moves once. Those that stayed may then have lost what held them.
        for node in (*nodes, *reversed(nodes)):
            if node in graph and not self._obstacle(node, flow):
                _splice_out(node)
                context.changed("nodes removed")
        for node in nodes:
            if node in graph:
                context.skipped(node, self._obstacle(node, flow))

    def _obstacle(self, node: Node, flow: Dataflow) -> str:
        inputs, uses = node.inputs, node.output_uses()
        if not 1 <= len(inputs) <= self.max_inputs:
            return "it has no data input, or more than max_inputs"
        if node.op in DATAFLOW or any(map(flow.is_confined, inputs[1:])):
            return "it is part of a loop or a conditional"
        if inputs[0].node.op in BRANCHING and node.control_users:
            return "it anchors a branch"
        if node.op != "IdentityN" and any(value.port for value, _ in uses):
            return "a later output is read"
        if any(_differ_in_dtype(value, inputs[value.port]) for value, _ in uses):
            return "it changes the dtype"
        if any(isinstance(user, Boundary) for user in node.control_users):
            return "it is a control result"
        controls = node.control_inputs
        if len(controls) > _MAX_CONTROLS or (controls and not all(map(_can_wait, node.consumers))):
            return "its consumers cannot take over its control inputs"
        return ""


def _differ_in_dtype(output: Value, source: Value) -> bool:
    return bool(output.dtype and source.dtype) and output.dtype not in (source.dtype, source.dtype.base)


def _can_wait(consumer: Node) -> bool:
    """A result has no control inputs, and a Merge runs even if one of its own is dead."""
    return not isinstance(consumer, Boundary) and consumer.op not in MERGE


def _splice_out(node: Node) -> None:
    inputs, controls = node.inputs, node.control_inputs
    for consumer in node.consumers:
        for control in controls:
            consumer.add_control_input(control)
    for value, use in node.output_uses():
        value.redirect(use, inputs[value.port])
        if node.op not in _KEEPING_SHAPES:
            use.node._doubt_shapes()
    for user in node.control_users:
        user.remove_control_input(node)
        for source in inputs if node.op == "IdentityN" else inputs[:1]:
            user.add_control_input(source.node)
    node.graph.remove(node)
