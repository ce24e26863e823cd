"""The sums that undo broadcasting in a gradient, with constant axes.

This rule is no pattern, since what a runtime refuses is the node that gives the axes, and not the Sum.
"""

from graphxform import DType, Node, Rewriter, Value, rule
from graphxform.passes.legalize.patterns.gradients import broadcast_masks
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Builder, Term

_Size = int | str | None  # a string names an open size


def _sizes_in(rw: Rewriter, shape: Value) -> list[_Size]:
    fact = rw.analyses.fact(shape)
    elements = fact.array()
    if elements is not None:
        return list(elements.ravel().tolist())
    return rw.decline() if fact.size is None else [None] * fact.size


def _sum_if(is_summed: Term, x: Term, axis: int) -> Term:
    """A tensor, or its sum along an axis, which stays."""
    sizes = tensors.dims(x)
    starts: list[tensors.Size] = [0] * len(sizes)
    starts[axis], sizes[axis] = 1 - is_summed.to(DType.int32), is_summed.choose(1, sizes[axis])
    return tensors.cut(tensors.concat([tensors.reduce(x, "Sum", [axis], keep=True), x], axis), starts, sizes)


@rule("Sum", counts="sums of gradients given constant axes")
def fix_broadcast_sums(node: Node, rw: Rewriter) -> Value:
    """Sum over the axes that are proved to be broadcast. Only an axis that may be is left to the run."""
    b, port = Builder(rw), node.inputs[1].port
    shapes = rw.producer(node.inputs[1], "BroadcastGradientArgs", shared=True).inputs
    given, stated = rw.shape(node.inputs[0]) or (), [_sizes_in(rw, shape) for shape in shapes]
    if not 0 < (rank := max(map(len, stated))) <= len(given):
        rw.decline()
    own, other = ([1] * (rank - len(sizes)) + sizes for sizes in (stated[port], stated[1 - port]))
    x, certain = b.term(node.inputs[0]), []
    for axis, size in enumerate(given[:rank]):  # a matrix product broadcasts only its first axes
        # Summing one element changes nothing, so it makes no difference whether such an axis is named.
        if size == 1 or (size is not None and size == own[axis]) or (isinstance(own[axis], int) and own[axis] != 1):
            continue
        if own[axis] == 1 and (len(stated[0]) != len(stated[1]) or (size is not None and size == other[axis])):
            certain.append(axis)
        else:
            mask = broadcast_masks([b.term(shape) for shape in shapes])[port]
            x = _sum_if(tensors.gather(mask, b.integers(axis)), x, axis)
    total = b.value_of(tensors.reduce(x, "Sum", certain, keep=True))
    if node.attrs["keep_dims"]:
        return total
    reader = rw.consumer("Reshape")
    return rw.op("Reshape", total, reader.inputs[1]) if reader.inputs[0].node is node else rw.decline()
