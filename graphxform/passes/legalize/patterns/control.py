"""Legalization patterns that remove checks, prints and copies, or keep a loop from being misread."""

import numpy as np

from graphxform import Node, Rewriter, Value, rule
from graphxform.analysis.value_flow import behind
from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.traits import IDENTITIES, RETURNS_INPUT
from graphxform.dialect.types import element_count
from graphxform.ir.boundary import Argument
from graphxform.rewriting.tensors import NEEDS_SHAPE


@rule("Assert", "PrintV2", counts="assertions and prints removed")
def drop_check(node: Node, rw: Rewriter) -> Node:
    return rw.add("NoOp")


@rule(*RETURNS_INPUT - IDENTITIES, counts="checks and copies removed")
def pass_on(node: Node, rw: Rewriter) -> Value:
    return node.inputs[0]


@rule("TensorListSetItem", counts="positions in lists computed")
def computed_position(node: Node, rw: Rewriter) -> Value | None:
    """For a runtime that would take a write at a loop's counter for all there is to the list."""
    items, position, item = node.inputs
    if node.attrs["resize_if_index_out_of_bounds"] or not isinstance(behind(position).node, Argument):
        return None
    return rw.op(node.op, items, rw.op("AddV2", position, 0), item)


@rule("TensorListReserve", counts="blank lists filled with zeros")
def list_of_zeros(node: Node, rw: Rewriter) -> Value:
    stated, length = node.inputs
    items = rw.analyses.fact(node.outputs[0]).type.subtypes
    if len(items) != 1 or element_count(items[0].shape) is None:
        rw.decline(NEEDS_SHAPE)
    shape = rw.op("Pack", length, *(rw.op("Const", value=np.array(size, np.int32)) for size in items[0].shape or ()))
    zeros = rw.op("Fill", shape, np.zeros((), numpy_dtype(node.attrs["element_dtype"])))
    return rw.op("TensorListFromTensor", zeros, stated)
