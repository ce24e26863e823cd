"""Replacing an If or a Case whose branch is known by that branch."""

from graphxform import Graph, Node
from graphxform.dialect.control_flow import CALL_FORMS, CASE, IF
from graphxform.passes.folding.facts import Facts
from graphxform.rewriting.inlining import Inliner

_CONDITIONALS = frozenset(op for op, form in CALL_FORMS.items() if form in (IF, CASE))


def resolve_branches(graph: Graph, facts: Facts, inliner: Inliner) -> int:
    """Return the number of nodes resolved."""
    resolved = 0
    for node in graph.with_ops(_CONDITIONALS):
        if node in graph and facts.may_fold(node) and (index := _branch_taken(node, facts)) is not None:
            branches = [branch for key in CALL_FORMS[node.op].bodies for branch in node.attrs.raw[key].items("func")]
            taken = branches[index if 0 <= index < len(branches) else -1]
            function = None if taken.attrs else graph.module.functions.get(taken.name)
            if function and (reason := inliner.why_not_inline(node, function)):
                facts.declined[node] = reason
            elif function:
                inliner.inline(node, function)
                resolved += 1
    return resolved


def _branch_taken(node: Node, facts: Facts) -> int | None:
    fact, scalar = facts[node.inputs[0]], facts[node.inputs[0]].scalar()
    if CALL_FORMS[node.op] is CASE:
        return None if scalar is None else int(scalar)
    # A scalar is true unless it is zero or an empty string. Any other tensor is true unless it is empty.
    if scalar is not None:
        return int(not scalar)
    return int(not fact.size) if fact.type.rank and fact.size is not None else None
