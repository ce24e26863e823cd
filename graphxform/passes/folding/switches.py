"""Resolving the conditionals of TensorFlow 1 whose predicates are known."""

from graphxform.analysis.ancestry import ancestry
from graphxform.analysis.reach import upstream
from graphxform.dialect.control_flow import BRANCHING, MERGE
from graphxform.dialect.dtypes import DType
from graphxform.ir.boundary import Boundary
from graphxform.ir.closure import closure
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.ir.order import is_back_edge
from graphxform.ir.value import Value
from graphxform.rewriting.knowledge import Knowledge
from graphxform.rewriting.rewrites import remove_unused, replace_outputs

_NEEDED = "its other branch holds a name that must be preserved, or a result"
_LOSES_EFFECT = "an effect outside the conditional runs only because its other branch asks for it"


def resolve_switches(graph: Graph, known: Knowledge, declined: dict[Node, str]) -> int:
    """Remove the branches that are never taken, and the Switches that chose. Return the number of those."""
    order = graph.topological_order()
    taken = {node: port for node in order if (port := _port_taken(node, known)) is not None}
    while taken:
        deaths = _Deaths(order, taken)
        blockers = [node for node in deaths.nodes | taken.keys() if deaths.is_needed(node, known)]
        reason = _NEEDED if blockers else _LOSES_EFFECT
        if not (blockers := blockers or deaths.sole_links_to_effects(order, known)):
            break
        causes = closure(blockers, deaths.causes)
        for switch in [switch for switch in taken if switch in causes] or list(taken):
            declined[switch] = reason
            del taken[switch]
    if taken:
        _rewrite(graph, order, deaths, known)
    return len(taken)


def _port_taken(node: Node, known: Knowledge) -> int | None:
    if node.op not in BRANCHING or not known.may_replace(node) or known.context.is_output(node):
        return None
    selector = node.inputs[1]
    choice = None if selector.node.op == "LoopCond" or known.fact(selector).type.rank else known.scalar(selector)
    if choice is None:
        return None
    return int(choice) if 0 <= int(choice) < len(node.outputs) else len(node.outputs) - 1


class _Deaths:
    """The nodes that never run, given the port that each of some Switches takes."""

    def __init__(self, order: list[Node], taken: dict[Node, int]) -> None:
        self.taken = taken
        self.nodes: set[Node] = set()
        for node in order:
            if node.op in MERGE:
                dies = {self.is_dead(value) for value in node.inputs if not is_back_edge(value.node, node)} == {True}
            else:
                dies = any(map(self.is_dead, node.inputs)) or not self.nodes.isdisjoint(node.control_inputs)
            if dies and node.op != "ControlTrigger":
                self.nodes.add(node)

    def is_dead(self, value: Value) -> bool:
        """Whether a value never comes."""
        return value.node in self.nodes or self.taken.get(value.node, value.port) != value.port

    def causes(self, node: Node) -> tuple[Node, ...]:
        """The nodes that a node's death may come from."""
        return node.producers if node in self.nodes else ()

    def is_needed(self, node: Node, known: Knowledge) -> bool:
        """Whether a dead node, or a Switch's dead output, has to stay although it never comes."""
        if node in self.nodes and (known.context.is_preserved(node) or not known.may_replace(node)):
            return True
        users = [use.node for value, use in node.output_uses() if self.is_dead(value)]
        users += node.control_users if node in self.nodes else ()
        return any(user not in self.nodes and not self._can_do_without(user, known) for user in users)

    def sole_links_to_effects(self, order: list[Node], known: Knowledge) -> list[Node]:
        """The dead producers through which alone a live node reaches an effect.

        A session runs all that is behind a fetch, including what only a dead branch would have read.
        """
        behind = upstream([*self.nodes, *self.taken])
        effects = [node for node in order if node in behind and node not in self.nodes and known.must_run(node)]
        effects += [argument for argument in known.late_arguments if argument in behind]
        if not effects:
            return []
        live = {node: self._live_producers(node) for node in order if node not in self.nodes}
        before, after = (
            ancestry(order, effects, lambda node: node.producers),
            ancestry([*live], effects, live.__getitem__),
        )
        return [
            producer
            for node, kept in live.items()
            for producer in node.producers
            if producer not in kept and before[producer] & ~after[node]
        ]

    def _live_producers(self, node: Node) -> set[Node]:
        return {v.node for v in node.inputs if not self.is_dead(v)} | (set(node.control_inputs) - self.nodes)

    def _can_do_without(self, user: Node, known: Knowledge) -> bool:
        if isinstance(user, Boundary) or not known.may_replace(user):
            return False
        if user.op not in MERGE:  # a ControlTrigger, which may have nothing else to keep it in its loop
            return not known.flow.in_loop(user)
        if any(is_back_edge(value.node, user) for value in user.inputs):
            return False
        index_matters = user.outputs[1].is_used or known.context.is_output(user)
        return not index_matters or sum(not self.is_dead(value) for value in user.inputs) == 1


def _rewrite(graph: Graph, order: list[Node], deaths: _Deaths, known: Knowledge) -> None:
    dead = [node for node in order if node in deaths.nodes]
    switches = [node for node in deaths.taken if node not in deaths.nodes]
    bereft = {user for node in (*dead, *switches) for user in node.consumers} - deaths.nodes
    loose_ends = [producer for node in (*dead, *switches) for producer in node.producers]
    # Before any edit: what the predicates wait for is judged on the graph as it was analysed.
    waits = {switch: known.waits_behind(switch.inputs[1]) for switch in switches}
    for switch, controls in waits.items():
        for control in controls:
            switch.add_control_input(control)
    for node in (node for node in order if node in bereft):
        for control in [control for control in node.control_inputs if control in deaths.nodes]:
            node.remove_control_input(control)
        if node.op in MERGE and any(map(deaths.is_dead, node.inputs)):
            _shrink_merge(node, deaths, known)
    graph.remove(*dead)
    for switch in switches:
        forward = _forward(switch.inputs[0], switch, switch.outputs[0].dtype.is_ref)
        for value, use in switch.output_uses():
            value.redirect(use, forward.outputs[0])
        graph.replace(switch, forward)
        loose_ends.append(forward)
    known.context.changed("nodes removed", len(dead) + remove_unused(loose_ends, known.context))


def _shrink_merge(merge: Node, deaths: _Deaths, known: Knowledge) -> None:
    graph = merge.graph
    live = [(slot, value) for slot, value in enumerate(merge.inputs) if not deaths.is_dead(value)]
    if len(live) > 1:
        merge.set_inputs(value for _, value in live)
        return
    [(slot, value)] = live
    if merge.control_inputs:  # a Merge waits for them, but unlike an Identity does not die with them
        forward = graph.add(merge.op, [value], name=graph.unique_name(merge.name), control_inputs=merge.control_inputs)
        for control in merge.control_inputs:
            merge.remove_control_input(control)
    else:
        forward = _forward(value, merge, merge.outputs[0].dtype.is_ref)
    index = graph.constant(slot, DType.int32, name=graph.unique_name(f"{merge.name}/index"))
    index.add_control_input(forward)
    if not merge.outputs[1].is_used and not known.context.is_output(merge):
        graph.remove(index)
        graph.replace(merge, forward)
    else:
        replace_outputs(merge, [forward.outputs[0], index.outputs[0]], known.context)


def _forward(value: Value, old: Node, is_ref: bool) -> Node:
    graph = old.graph
    return graph.add("RefIdentity" if is_ref else "Identity", [value], name=graph.unique_name(old.name))
