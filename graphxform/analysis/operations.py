"""Seeing a node as the dialect's shape rules, kernels and axis maps see it."""

from collections.abc import Sequence

from graphxform.dialect.operation import Fact, Operation
from graphxform.errors import EditError
from graphxform.ir.node import Node


def operation(node: Node, facts: Sequence[Fact]) -> Operation:
    """A node of a known op, with what is known of its inputs."""
    if (signature := node.signature) is None:
        raise EditError(f"the op of {node.name!r} is not known")
    return Operation(signature, node._attrs, facts, [value._type.dtype for value in node._outputs])
