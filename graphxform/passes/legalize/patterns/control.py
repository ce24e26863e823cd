"""Legalization patterns for checks, and for the marks on loops and branches."""

from graphxform import Node, Rewriter, Value, rule
from graphxform.dialect.control_flow import CALL_FORMS, LOWERED
from graphxform.dialect.traits import IDENTITIES, RETURNS_INPUT


@rule("Assert", "PrintV2", counts="assertions and prints removed")
def drop_check(node: Node, rw: Rewriter) -> Node:
    return rw.add("NoOp")


@rule(*RETURNS_INPUT - IDENTITIES, counts="checks and copies removed")
def pass_on(node: Node, rw: Rewriter) -> Value:
    return node.inputs[0]


@rule(*CALL_FORMS, counts="loops and branches kept whole")
def keep_whole(node: Node, rw: Rewriter) -> Node | None:
    """Without its mark, an op runs all of its body for any output. That is the same if it has no effects."""
    if not node.attrs.get(LOWERED):
        return None
    if rw.analyses.effects.is_observable(node):
        rw.decline("it has effects, which only some of its outputs may run")
    new = rw.add(node.op, *node.inputs, like=node)
    del new.attrs[LOWERED]
    return new
