"""Rules for a Transpose that moves nothing, and for one that follows another."""

from graphxform import Node, Rewriter, Value, rule


@rule("Transpose", counts="idle ops removed")
def drop_transpose(node: Node, rw: Rewriter) -> Value | None:
    """A Transpose that leaves each axis where it is."""
    order = _permutation(node, rw)
    return node.inputs[0] if order == sorted(order) else None


@rule("Transpose", counts="chains shortened")
def join_transposes(node: Node, rw: Rewriter) -> Value | None:
    """Two Transposes are one, or none."""
    inner = rw.producer(node.inputs[0], "Transpose", shared=True)
    first, second = _permutation(inner, rw), _permutation(node, rw)
    if len(first) != len(second):
        return None
    order = [first[axis] for axis in second]
    return inner.inputs[0] if order == sorted(order) else rw.op("Transpose", inner.inputs[0], order, like=node)


def _permutation(node: Node, rw: Rewriter) -> list[int]:
    given = rw.constant(node.inputs[1])
    order = [axis + given.size if axis < 0 else axis for axis in given.ravel().tolist()]
    return order if given.ndim == 1 and sorted(order) == list(range(given.size)) else rw.decline()
