"""Matching nodes against patterns of ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from graphxform.ir.node import Node

Pattern: TypeAlias = "str | Sequence[Pattern]"


def matches(node: Node, pattern: Pattern) -> bool:
    """Whether a node fits a pattern.

    A pattern is an op, several as in "Add|AddV2", or "*" for any. A tuple is a pattern for the op,
    then one for the producer of each data input: `("Relu", ("BiasAdd", "Conv2D", "*"))`.
    """
    if isinstance(pattern, str):
        return pattern in ("*", node.op) or ("|" in pattern and node.op in pattern.split("|"))
    if not matches(node, pattern[0]):
        return False
    inputs, wanted = node.inputs, pattern[1:]
    return len(inputs) == len(wanted) and all(map(matches, (value.node for value in inputs), wanted))
