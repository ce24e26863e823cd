"""Which nodes have effects, looking through calls into the functions that they run."""

from collections.abc import Callable

from graphxform.analysis.reach import CallGraph, with_callees
from graphxform.dialect import state
from graphxform.dialect.control_flow import CALL_FORMS, LOWERED, PARTITIONED_CALL
from graphxform.dialect.registry import op_names
from graphxform.ir.boundary import Boundary
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node


def is_call(node: Node) -> bool:
    """Whether a node does nothing but run library functions."""
    return node._op in CALL_FORMS or node._op in node.graph.module._functions


def is_lowered(node: Node) -> bool:
    """Whether a node is an If, Case or While of which a session runs only what the wanted outputs need."""
    return node._op in CALL_FORMS and bool(node.attrs.get(LOWERED))


def has_seed(node: Node) -> bool:
    """Whether a node draws numbers from a fixed seed, so that each copy of it would draw the same ones."""
    return bool(node.attrs.get("seed") or node.attrs.get("seed2"))


class Effects:
    """The effects of a module's nodes. An unknown op may do anything."""

    def __init__(self, calls: CallGraph) -> None:
        self._by_op: dict[str, bool] = {}  # of the ops that are not calls
        self._with_effects = calls.containing(self._has_own_effects)
        self._with_writes = calls.containing(self._has_own_writes)
        self.with_step_locals = calls.containing(lambda node: state.is_step_local(node.op))
        self._with_state = self._with_effects | self.with_step_locals

    def has_effects(self, node: Node) -> bool:
        """Whether a node touches anything beyond its inputs and outputs, if only to read it."""
        return self._has_own_effects(node) or _calls_any(node, self._with_effects)

    def is_observable(self, node: Node) -> bool:
        """Whether it matters that a node runs even when nothing uses its outputs."""
        return self._has_own_writes(node) or _calls_any(node, self._with_writes)

    def uses_step_locals(self, node: Node) -> bool:
        """Whether a node works on a tensor array or a stack, itself or in a function."""
        return state.is_step_local(node.op) or _calls_any(node, self.with_step_locals)

    def touches_state(self, node: Node) -> bool:
        """Whether it can matter when, or how often, a node runs."""
        if (op := node._op) in state.HANDLES:
            return False
        if op in state.IN_PLACE or state.is_step_local(op) or self._has_own_effects(node):
            return True
        return bool(self._with_state) and _calls_any(node, self._with_state)

    def find(self, graph: Graph, holds: Callable[[Node], bool]) -> list[Node]:
        """The nodes of which one of these tests holds, found by asking once for each op that calls no function."""
        can_call = bool(graph.module.functions)
        ops = {op for op, node in graph.by_op().items() if holds(node) or is_call(node) or (can_call and node.callees)}
        return [node for node in graph.with_ops(ops) if holds(node)]

    def _has_own_effects(self, node: Node) -> bool:
        verdict = self._by_op.get(node._op)
        if verdict is None:
            if isinstance(node, Boundary) or is_call(node):
                return any(name not in node.graph.module.functions for name in node.callees)
            signature = node.signature
            verdict = signature is None or (state.has_effects(signature) and not state.is_step_local(node.op))
            self._by_op[node.op] = verdict
        return verdict

    def _has_own_writes(self, node: Node) -> bool:
        return node.op not in state.READ_ONLY and self._has_own_effects(node)


def _calls_any(node: Node, functions: set[str]) -> bool:
    return bool(functions) and not functions.isdisjoint(node.callees)


def can_have_side_effects(node: Node) -> bool:
    """Whether running a node can do anything but compute its outputs from its inputs.

    That holds of stateful ops, of ops such as Assign that write through a ref, of unknown ops, and of
    calls and control flow that run any of those.
    """
    return _can_have_own_side_effects(node) or any(map(_can_have_own_side_effects, _run_by(node)))


def side_effects_test(calls: CallGraph) -> Callable[[Node], bool]:
    """`can_have_side_effects` for many nodes. The functions are judged once, as they are now."""
    functions = calls.containing(_can_have_own_side_effects)
    return lambda node: _can_have_own_side_effects(node) or _calls_any(node, functions)


def can_duplicate(node: Node) -> bool:
    """Whether a node may be copied, say into each branch of a conditional, as TensorFlow's dialect sees it.

    Random ops may not, since each copy would be a generator of its own. Nor may unknown ops, the
    stateful forms of If, Case and While, or calls and control flow that run any of those.
    """
    return _can_duplicate_itself(node) and all(map(_can_duplicate_itself, _run_by(node)))


def _run_by(node: Node) -> list[Node]:
    """The nodes of the functions that a node runs, however indirectly."""
    module = node.graph.module
    if not (module._functions and (callees := node.callees)):
        return []
    names = with_callees(module, callees)
    return [inner for name in names if name in module.functions for inner in module.functions[name].graph]


def _is_unknown(node: Node) -> bool:
    if node.signature is None:
        return not isinstance(node, Boundary)
    return bool(callees := node.callees) and None in map(node.graph.module.find_signature, callees)


def _can_have_own_side_effects(node: Node) -> bool:
    signature = node.signature
    if signature is None or _is_unknown(node):
        return _is_unknown(node)
    return signature.is_stateful if is_call(node) else state.has_effects(signature)


def _can_duplicate_itself(node: Node) -> bool:
    signature = node.signature
    if signature is None or _is_unknown(node):
        return False
    if is_call(node):
        return not signature.is_stateful or CALL_FORMS.get(node.op, PARTITIONED_CALL) is PARTITIONED_CALL
    if signature.can_duplicate is not None:
        return signature.can_duplicate
    return node.op not in state.RANDOM and (node.op in op_names() or not state.has_effects(signature))
