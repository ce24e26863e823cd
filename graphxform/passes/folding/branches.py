"""Turning an If or a Case whose branch is known into a call of that branch."""

from typing import Any, cast

from graphxform.dialect.attributes import FuncRef
from graphxform.dialect.control_flow import CALL_FORMS, CASE, IF
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.passes.islands.obstacles import Obstacles
from graphxform.rewriting.knowledge import Knowledge
from graphxform.rewriting.rewrites import remove_unused


def resolve_branches(graph: Graph, known: Knowledge, obstacles: Obstacles) -> int:
    """Return the number of nodes resolved."""
    resolved = 0
    for node in graph:
        if node in graph and CALL_FORMS.get(node.op) in (IF, CASE) and known.may_replace(node):
            reference = _branch_taken(node, known)
            function = reference and not reference.attrs and graph.module.functions.get(reference.name)
            if function and not function.is_generic:
                _call_instead(node, function, known, obstacles)
                resolved += 1
    return resolved


def _branch_taken(node: Node, known: Knowledge) -> FuncRef | None:
    fact = known.fact(node.inputs[0])
    if CALL_FORMS[node.op] is CASE:
        index, branches = known.scalar(node.inputs[0]), node.attrs["branches"]
        if index is None or fact.type.rank:
            return None
        return cast(FuncRef, branches[int(index) if 0 <= int(index) < len(branches) else -1])
    # A scalar is true unless it is zero or an empty string. Any other tensor is true unless it is empty.
    scalar = known.scalar(node.inputs[0])
    if fact.type.rank == 0 and scalar is not None:
        truth = bool(scalar.item())
    elif fact.type.rank and fact.size is not None:
        truth = fact.size > 0
    else:
        return None
    return cast(FuncRef, node.attrs["then_branch" if truth else "else_branch"])


def _call_instead(node: Node, function: Function, known: Knowledge, obstacles: Obstacles) -> None:
    """Other tools know a partitioned call best. Where that would behave differently, the function becomes the op."""
    graph, (selector, *arguments) = node.graph, node.inputs
    settings: dict[str, Any] = {"name": graph.unique_name(node.name), "control_inputs": known.waits_behind(selector)}
    if obstacles.against_body(function) or obstacles.loose_effects(function):
        call = graph.add(function.name, arguments, **settings)
    else:
        is_stateful = function.is_stateful or (node.signature and node.signature.is_stateful)
        attrs = {"f": function, "Tin": [argument.dtype for argument in function.arguments]}
        call = graph.add(
            "StatefulPartitionedCall" if is_stateful else "PartitionedCall", arguments, attrs=attrs, **settings
        )
    for new, old in zip(call.outputs, node.outputs, strict=True):
        new.type = old.type
    graph.replace(node, call)
    known.context.changed("nodes removed", remove_unused([selector.node], known.context))
