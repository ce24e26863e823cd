"""Which nodes have effects, looking through calls into the functions that they run."""

from graphxform.analysis.reach import CallGraph
from graphxform.dialect import state
from graphxform.dialect.control_flow import CALL_FORMS
from graphxform.ir.node import Node


def is_call(node: Node) -> bool:
    """Whether a node does nothing but run library functions."""
    return node.op in CALL_FORMS or node.op in node.graph.module.functions


class Effects:
    """The effects of a module's nodes. An unknown op may do anything."""

    def __init__(self, calls: CallGraph) -> None:
        self._with_effects = calls.containing(_has_own_effects)
        self._with_writes = calls.containing(_has_own_writes)

    def has_effects(self, node: Node) -> bool:
        """Whether a node touches anything beyond its inputs and outputs, if only to read it."""
        return _has_own_effects(node) or _calls_any(node, self._with_effects)

    def is_observable(self, node: Node) -> bool:
        """Whether it matters that a node runs even when nothing uses its outputs."""
        return _has_own_writes(node) or _calls_any(node, self._with_writes)


def _calls_any(node: Node, functions: set[str]) -> bool:
    return bool(functions) and not functions.isdisjoint(node.callees)


def _has_own_effects(node: Node) -> bool:
    if is_call(node):
        functions = node.graph.module.functions
        return any(name not in functions for name in node.callees)
    signature = node.signature
    return signature is None or (state.has_effects(signature) and not state.is_step_local(node.op))


def _has_own_writes(node: Node) -> bool:
    return node.op not in state.READ_ONLY and _has_own_effects(node)
