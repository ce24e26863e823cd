"""Rules that remove an op which returns its input unchanged, given its operands, attributes or proved shapes."""

from graphxform import Node, Rewriter, Value, rule
from graphxform.dialect.traits import REDUCTIONS
from graphxform.passes.canonicalize.operands import measured, same_shape

_COUNTS = "idle ops removed"
_REDUCTIONS = REDUCTIONS - {"EuclideanNorm"}  # which makes even a single element positive


@rule("Reshape", "BroadcastTo", counts=_COUNTS)
def drop_own_shape(node: Node, rw: Rewriter) -> Value | None:
    """An op that gives a tensor the shape that it has."""
    source, sizes = node.inputs
    return source if measured(sizes, rw) is source else _if_shape_stays(node, rw)


@rule("Slice", "Squeeze", counts=_COUNTS)
def drop_cut(node: Node, rw: Rewriter) -> Value | None:
    """A Slice of everything, and a Squeeze that finds no dimension of one."""
    return None if node.attrs.get("squeeze_dims") else _if_shape_stays(node, rw)


@rule("StridedSlice", counts=_COUNTS)
def drop_strided_slice(node: Node, rw: Rewriter) -> Value | None:
    """A slice of everything, in order."""
    if node.attrs["new_axis_mask"] or node.attrs["shrink_axis_mask"] or (rw.constant(node.inputs[3]) != 1).any():
        return None
    return _if_shape_stays(node, rw)


@rule("Tile", counts=_COUNTS)
def drop_tile(node: Node, rw: Rewriter) -> Value | None:
    """One copy along each axis."""
    return node.inputs[0] if (rw.constant(node.inputs[1]) == 1).all() else None


@rule("Pad", "PadV2", "MirrorPad", counts=_COUNTS)
def drop_pad(node: Node, rw: Rewriter) -> Value | None:
    """No margin on any side."""
    return None if rw.constant(node.inputs[1]).any() else node.inputs[0]


@rule("ReverseV2", *_REDUCTIONS, counts=_COUNTS)
def drop_along_no_axis(node: Node, rw: Rewriter) -> Value | None:
    """An op along no axes, or a reduction that keeps axes of one element."""
    if not rw.constant(node.inputs[1]).size:
        return node.inputs[0]
    return _if_shape_stays(node, rw) if node.attrs.get("keep_dims") else None


@rule("AddN", "Split", "SplitV", counts=_COUNTS)
def drop_single_part(node: Node, rw: Rewriter) -> Value | None:
    """A sum of one term, and a split into one part."""
    count = len(node.inputs if node.op == "AddN" else node.outputs)
    return node.inputs[node.op == "Split"] if count == 1 else None


@rule("Concat", "ConcatV2", counts=_COUNTS)
def drop_concat(node: Node, rw: Rewriter) -> Value | None:
    """One tensor, joined only with constants that have no extent along the axis."""
    axis, *parts = node.inputs if node.op == "Concat" else (node.inputs[-1], *node.inputs[:-1])
    constant = rw.analyses.constant
    shapes = {part: tensor.shape for part in parts if (tensor := constant(part)) and tensor.shape and 0 in tensor.shape}
    rest = [part for part in parts if part not in shapes]
    if len(rest) != 1 or (index := rw.constant(axis)).size != 1:
        return None
    along = index.item()
    return (
        rest[0] if all(-len(shape) <= along < len(shape) and shape[along] == 0 for shape in shapes.values()) else None
    )


def _if_shape_stays(node: Node, rw: Rewriter) -> Value | None:
    return node.inputs[0] if same_shape(node.inputs[0], node.outputs[0], rw) else None
