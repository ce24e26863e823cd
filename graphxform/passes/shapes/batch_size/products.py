"""Giving a product back the batch of one that was dropped from an operand, as `jax.numpy.matmul` does in attention."""

from string import ascii_letters

from graphxform import Node, Rewriter, Value, rule
from graphxform.analysis.operations import operation
from graphxform.dialect.axes import UnknownAxesError, axis_map


@rule("XlaDot", "XlaDotV2", "Einsum", counts="products given a batch dimension")
def restore_batch(node: Node, rw: Rewriter) -> Value | None:
    """`ik, bkj -> ibj` becomes `bik, bkj -> ibj`, which is the same while b is 1, and then keeps the examples apart."""
    if len(node.inputs) != 2 or any(value.dtype != node.outputs[0].dtype for value in node.inputs):
        return None
    try:
        axes = axis_map(operation(node, [rw.analyses.fact(value) for value in node.inputs]))
    except UnknownAxesError:
        return None
    labels, [result] = [list(axes.inputs[slot]) for slot in (0, 1)], axes.outputs
    for slot, other in ((0, 1), (1, 0)):
        value, shape, beside = node.inputs[slot], rw.shape(node.inputs[slot]), rw.shape(node.inputs[other])
        if value.node.op not in ("Reshape", "Squeeze") or shape is None or not beside or beside[0] != 1:
            continue
        batch = labels[other][0]
        if None in shape or rw.shape(value.node.inputs[0]) != (1, *shape) or axes.broadcast:
            continue
        if batch in result and batch not in labels[slot]:
            operands = list(node.inputs)
            operands[slot] = rw.producer(value, "Reshape", "Squeeze", shared=True).inputs[0]
            labels[slot].insert(0, batch)
            letters = dict(zip(dict.fromkeys(labels[0] + labels[1]), ascii_letters, strict=False))
            left, right, out = ("".join(map(letters.__getitem__, each)) for each in (*labels, result))
            return rw.op("Einsum", *operands, equation=f"{left},{right}->{out}")
    return None
