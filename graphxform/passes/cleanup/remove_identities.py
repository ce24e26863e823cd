"""remove-identities: drop the nodes and control edges that compute nothing and order nothing."""

from collections.abc import Iterator
from functools import cached_property

from graphxform.analysis.dataflow import Dataflow
from graphxform.analysis.effects import is_call
from graphxform.analysis.reach import downstream
from graphxform.dialect.control_flow import BRANCHING, EXIT, MERGE
from graphxform.dialect.state import IN_PLACE
from graphxform.ir.boundary import Argument
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.order import sort_vertices
from graphxform.ir.value import Value
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context
from graphxform.pipeline.registry import register_pass
from graphxform.rewriting.rewrites import remove_unused
from graphxform.rewriting.scope import Scope

_FORWARDING = frozenset(
    "Identity IdentityN CheckNumerics CheckNumericsV2 StopGradient PreventGradient Snapshot NoOp".split()
)
_COPIED_CONTROLS = 8  # a node with more stays, or a long chain would be quadratic
_MAX_SWEEPS = 10  # each is linear, and only a node that has since lost its control users needs a further one


@register_pass
class RemoveIdentities(Pass):
    """Remove the nodes that only pass a tensor on, and the NoOps and control edges that order nothing.

        before   r = Identity(w)                 after   y = MatMul(x, w)
                 c = CheckNumerics(x)
                 y = MatMul(c, r, ^w)

    It removes Identity, IdentityN, CheckNumerics, StopGradient, PreventGradient and Snapshot, so the graph is
    for inference: it no longer reports a NaN, and its gradients may differ. Consumers inherit control inputs.
    A control edge goes if its source is in no loop or branch and follows no effect, or if a data edge implies it.

    A node stays if it is an input, an output or a function's result, anchors a branch or a loop's body, reads a
    ref variable, copies to another device, or saves control edges by gathering them.
    """

    def run(self, module: Module, context: Context) -> None:
        scope = Scope(module, context)
        for graph in scope.graphs():
            for _ in range(_MAX_SWEEPS):
                if not _Sweep(graph, scope).run():
                    break


class _Sweep:
    """One visit, in execution order, of each node that forwards or has a control input."""

    def __init__(self, graph: Graph, scope: Scope) -> None:
        self._graph, self._scope, self._context = graph, scope, scope.context
        self._flow = Dataflow(graph)
        self._ordering = downstream(self._sources_of_order())  # the nodes that it means something to wait for
        self._loose_ends: list[Node] = []

    def run(self) -> bool:
        """Return whether anything changed."""
        graph, removed = self._graph, 0
        waiting = graph._store.with_control_inputs()
        for node in [node for node in sort_vertices(graph._store)[0] if node._op in _FORWARDING or node in waiting]:
            if not self._scope.is_off_limits(node):
                self._drop_idle_controls(node)
            if node.op in _FORWARDING and self._can_bypass(node):
                self._bypass(node)
                removed += 1
        self._context.changed("nodes removed", removed + remove_unused(self._loose_ends, self._context))
        return bool(removed or self._loose_ends)

    def _sources_of_order(self) -> Iterator[Node]:
        graph = self._graph
        yield from self._scope.touching_state(graph)
        yield from graph._dangling.values()
        yield from (node for node in graph._vertices if node in self._scope.faulty) if self._scope.faulty else ()
        # A loop's effects reach its Exit along a back edge, and a call may hide a branch.
        if ops := {op for op in graph._ops() if op in EXIT or op in graph.module.functions}:
            yield from (node for node in graph if node.op in ops)
        if not self._flow.is_trivial:
            yield from filter(self._flow.is_confined, graph)

    @cached_property
    def _overwrites(self) -> bool:
        return not IN_PLACE.isdisjoint(self._graph._ops()) or bool(self._graph._producing(lambda dtype: dtype.is_ref))

    def _drop_idle_controls(self, node: Node) -> None:
        controls = node.control_inputs
        read = {value.node for value in node.inputs} if controls and node.op not in MERGE else set()
        for control in controls:
            if control not in self._ordering or (control in read and self._ends_with_its_outputs(control)):
                node.remove_control_input(control)
                self._loose_ends.append(control)
                self._context.changed("control edges removed")

    def _ends_with_its_outputs(self, node: Node) -> bool:
        """Whether waiting for a node is the same as waiting for a tensor of it."""
        is_fed = self._context.is_input(node) and bool(node.producers)
        return not (is_fed or is_call(node) or (node.signature is None and not isinstance(node, Argument)))

    def _can_bypass(self, node: Node) -> bool:
        if self._scope.must_stay(node) or (node.op == "Snapshot" and self._overwrites):
            return False
        inputs, controls, users = node.inputs, len(node.control_inputs), node.consumers
        if controls and any(user.op in MERGE for user in users):  # which would not die with them
            return False
        if controls * len(users) > controls + len(users) or (controls > _COPIED_CONTROLS and users):
            return False
        if len(inputs) > 1 and any(v.node in self._ordering or self._flow.is_confined(v) for v in inputs):
            return False  # each of its outputs waits for all of them
        waiting = node.control_users
        return all(self._can_stand_in(value, node, bool(waiting)) for value in inputs)

    def _can_stand_in(self, value: Value, node: Node, is_awaited: bool) -> bool:
        source = value.node
        if value.dtype.is_ref or not value.dtype or node.device not in ("", source.device):
            return False
        if source.op in BRANCHING:
            return not is_awaited and all(selector.node.op != "LoopCond" for selector in source.inputs[1:])
        return not is_awaited or self._ends_with_its_outputs(source)

    def _bypass(self, node: Node) -> None:
        inputs, controls, producers = node.inputs, node.control_inputs, node.producers
        for value, use in node.output_uses():
            value.redirect(use, inputs[value.port])
            for control in controls:
                use.node.add_control_input(control)
        for user in node.control_users:
            user.remove_control_input(node)
            for producer in filter(self._ordering.__contains__, producers):
                user.add_control_input(producer)
        self._graph.remove(node)
        self._loose_ends += producers
