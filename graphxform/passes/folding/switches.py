"""Removing the dead branch of a TensorFlow 1 conditional whose predicate is constant."""

from graphxform import Argument, Graph, Node, Value
from graphxform.analysis.ancestry import ancestry
from graphxform.analysis.effects import is_lowered
from graphxform.analysis.frames import DeadNodes
from graphxform.analysis.reach import upstream
from graphxform.dialect.control_flow import BRANCHING, MERGE, V1_CONTROL_FLOW
from graphxform.dialect.sources import REF_VARIABLES
from graphxform.ir.boundary import Boundary
from graphxform.ir.closure import closure
from graphxform.ir.order import is_back_edge
from graphxform.passes.folding.facts import Facts
from graphxform.rewriting.editor import Editor

_WRITING_NOTHING = V1_CONTROL_FLOW | {*REF_VARIABLES, "RefIdentity", "IsVariableInitialized"}  # though they handle refs
_NEEDED = "its other branch holds a name that must be preserved, or a result"
_LOSES_EFFECT = "an effect outside the conditional runs only because its other branch asks for it"


def resolve_switches(graph: Graph, facts: Facts) -> int:
    """Remove the branches that are never taken, and the Switches that chose. Return the number of those."""
    switches = graph.with_ops(BRANCHING, in_order=True)
    taken = {node: port for node in switches if (port := _port_taken(node, facts)) is not None}
    order = graph.topological_order() if taken else []
    while taken:
        branches = _DeadBranches(order, taken)
        blockers = [node for node in branches.nodes | taken.keys() if branches.is_needed(node, facts)]
        reason = _NEEDED if blockers else _LOSES_EFFECT
        if not (blockers := blockers or branches.sole_links_to_effects(order, facts)):
            break
        causes = closure(blockers, branches.causes)
        for switch in [switch for switch in taken if switch in causes] or list(taken):
            facts.declined[switch] = reason
            del taken[switch]
    if taken:
        _rewrite(graph, order, branches, facts.editor)
    return len(taken)


def _port_taken(node: Node, facts: Facts) -> int | None:
    if not facts.may_fold(node) or facts.context.is_output(node):
        return None
    selector = node.inputs[1]
    choice = None if selector.node.op == "LoopCond" else facts[selector].scalar()
    if choice is None:
        return None
    return int(choice) if 0 <= int(choice) < len(node.outputs) else len(node.outputs) - 1


class _DeadBranches(DeadNodes):
    """The nodes that never run, and what keeps them from being removed."""

    def causes(self, node: Node) -> tuple[Node, ...]:
        """The producers that may be why a node is dead."""
        return node.producers if node in self.nodes else ()

    def is_needed(self, node: Node, facts: Facts) -> bool:
        """Whether a dead node, or a Switch's dead output, has to stay although it is never produced."""
        if node in self.nodes and (facts.context.is_preserved(node) or not facts.may_fold(node)):
            return True
        users = [use.node for value, use in node.output_uses() if self.is_dead(value)]
        if node in self.nodes:
            users += node.control_users
        return any(user not in self.nodes and not self._can_do_without(user, facts) for user in users)

    def sole_links_to_effects(self, order: list[Node], facts: Facts) -> list[Node]:
        """The dead producers through which alone a live node reaches an effect.

        A session runs all that is behind a fetch, including what only a dead branch would have read. Of a lowered
        If, Case or While it runs only a part, so a path through one is no sure link.
        """
        behind = upstream([*self.nodes, *self.taken])
        analyses = facts.editor.analyses
        running = (node for node in order if node in behind and node not in self.nodes)
        effects = [node for node in running if node.op not in _WRITING_NOTHING and analyses.effects.is_observable(node)]
        effects += [node for node in behind if isinstance(node, Argument) and analyses.follows_effects(node)]
        if not effects:
            return []
        live_users = {user for node in (*self.nodes, *self.taken) for user in node.consumers} - self.nodes
        live = {node: self._live_producers(node) for node in order if node in live_users}
        relevant = upstream(live_users)
        order = [node for node in order if node in relevant]
        before = ancestry(order, effects, lambda node: node.producers)
        sure = live | {node: _sure_producers(node) for node in order if is_lowered(node)}
        after = ancestry([n for n in order if n not in self.nodes], effects, lambda n: sure.get(n, n.producers))
        return [
            producer
            for node, kept in live.items()
            for producer in node.producers
            if producer not in kept and before[producer] & ~after[node]
        ]

    def _live_producers(self, node: Node) -> set[Node]:
        return {v.node for v in node.inputs if not self.is_dead(v)} | (set(node.control_inputs) - self.nodes)

    def _can_do_without(self, user: Node, facts: Facts) -> bool:
        if isinstance(user, Boundary) or not facts.may_fold(user):
            return False
        if user.op not in MERGE:  # a ControlTrigger, which may have nothing else to keep it in its loop
            return not facts.editor.analyses.flow(user).in_loop(user)
        if any(is_back_edge(value.node, user) for value in user.inputs):
            return False
        index_matters = user.outputs[1].is_used or facts.context.is_output(user)
        return not index_matters or sum(not self.is_dead(value) for value in user.inputs) == 1


def _sure_producers(lowered: Node) -> set[Node]:
    """Those that run whichever output of a lowered If, Case or While is needed."""
    return {*(value.node for value in lowered.inputs[:1]), *lowered.control_inputs}


def _rewrite(graph: Graph, order: list[Node], branches: _DeadBranches, editor: Editor) -> None:
    dead = [node for node in order if node in branches.nodes]
    switches = [node for node in branches.taken if node not in branches.nodes]
    users = {user for node in (*dead, *switches) for user in node.consumers} - branches.nodes
    loose = [producer for node in dead for producer in node.producers]
    for switch in switches:  # before any edit, so that this is judged on the graph as it was analysed
        editor.wait_for(switch, editor.waits_behind(switch.inputs[1]))
    for node in (node for node in order if node in users and node in graph):
        editor.stop_waiting(node, [control for control in node.control_inputs if control in branches.nodes])
        if node.op in MERGE and any(map(branches.is_dead, node.inputs)):
            _shrink_merge(node, branches, editor)
    dead = [node for node in dead if node in graph]
    editor.remove(dead)
    editor.removed += len(dead)
    for switch in (switch for switch in switches if switch in graph):
        forward = _forward(editor, switch, switch.inputs[0])
        editor.replace(switch, forward.outputs * len(switch.outputs), forward)
        loose.append(forward)
    editor.remove_unused(loose)


def _shrink_merge(merge: Node, branches: _DeadBranches, editor: Editor) -> None:
    live = [(slot, value) for slot, value in enumerate(merge.inputs) if not branches.is_dead(value)]
    if len(live) > 1:
        editor.keep_inputs(merge, [slot for slot, _ in live])
        return
    [(slot, value)] = live
    # A Merge waits for its control inputs, but unlike an Identity does not die with them.
    forward = _forward(editor, merge, value, merge.op if merge.control_inputs else "")
    if merge.outputs[1].is_used or editor.context.is_preserved(merge):
        editor.replace(merge, [forward.outputs[0], editor.constant(merge, slot, name="index", after=[forward])])
    else:
        editor.replace(merge, forward.outputs[:1], forward)


def _forward(editor: Editor, old: Node, value: Value, op: str = "") -> Node:
    op = op or ("RefIdentity" if old.outputs[0].dtype.is_ref else "Identity")
    return editor.add(old, op, [value], after=old.control_inputs)
