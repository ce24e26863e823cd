"""Legalization patterns that remove checks, prints and copies."""

from graphxform import Node, Rewriter, Value, rule
from graphxform.dialect.traits import IDENTITIES, RETURNS_INPUT


@rule("Assert", "PrintV2", counts="assertions and prints removed")
def drop_check(node: Node, rw: Rewriter) -> Node:
    return rw.add("NoOp")


@rule(*RETURNS_INPUT - IDENTITIES, counts="checks and copies removed")
def pass_on(node: Node, rw: Rewriter) -> Value:
    return node.inputs[0]
