"""The list op for each op of a tensor array, and the simpler ones that do for a whole range of indices."""

from dataclasses import dataclass

import numpy as np

from graphxform import DType, Node, Rewriter, Tensor, Value
from graphxform.dialect.containers import ARRAY, ARRAY_CLOSE
from graphxform.dialect.types import Dim, Shape, element_count, merge_shapes
from graphxform.errors import Declined


@dataclass(frozen=True)
class Contents:
    """What is known of an array wherever it is used."""

    dtype: DType
    shape: Shape | None  # of every element
    size: int | None
    grows: bool
    is_uniform: bool  # whether the first write fixes the shape of all elements, the unwritten ones too


def lower(node: Node, rw: Rewriter, contents: Contents) -> Node:
    """The list op for an array or for one of its ops, whose last input is a list by now."""
    inputs, dtype, shape = node.inputs, contents.dtype, _vector(contents.shape)
    if node.op == ARRAY:
        return rw.add("TensorListReserve", shape, inputs[0], element_dtype=dtype)
    if node.op == ARRAY_CLOSE:
        return rw.add("NoOp")
    items = inputs[-1]
    match node.op.removeprefix("TensorArray").removesuffix("V3"):
        case "Read":
            return rw.add("TensorListGetItem", items, inputs[1], shape, element_dtype=dtype)
        case "Write":
            growth = {"resize_if_index_out_of_bounds": True} if contents.grows else {}
            return rw.add("TensorListSetItem", items, inputs[1], inputs[2], **growth)  # type: ignore[arg-type]
        case "Scatter":
            return rw.add("TensorListScatterIntoExistingList", items, inputs[2], inputs[1])
        case "Split":  # which writes every element
            return rw.add("TensorListSplit", inputs[1], shape, inputs[2])
        case "Gather":
            asked = _vector(_with_stated(contents.shape, node.attrs["element_shape"]))
            return rw.add("TensorListGather", items, inputs[1], asked, element_dtype=dtype)
        case "Concat":
            tail = node.attrs["element_shape_except0"]
            asked = _vector(_with_stated(contents.shape, None if tail is None else Shape([None, *tail])))
            return rw.add("TensorListConcatV2", items, asked, Tensor.of(np.zeros(0, np.int64)), element_dtype=dtype)
    return rw.add("TensorListLength", items)


def _vector(shape: Shape | None) -> Tensor:
    return Tensor.of(np.array(-1 if shape is None else [d if isinstance(d, int) else -1 for d in shape], np.int32))


def _with_stated(known: Shape | None, stated: Shape | None) -> Shape | None:
    return known if stated is None else stated if known is None else merge_shapes(known, stated) or stated


def unstack(scatter: Node, rw: Rewriter, contents: Contents) -> Value:
    """Make a list from a tensor whose rows are scattered, in order, into a new one."""
    items, tensor, indices = scatter.inputs
    size = rw.producer(items, "TensorListReserve", shared=True).inputs[1]
    count, reserved = _count(rw, indices), _number(rw, size)
    rows = next(iter(rw.shape(tensor) or ()), None)
    fits = count is size or (reserved is not None and reserved in (rows, _number(rw, count)))
    if contents.grows and not (fits or reserved == 0):
        rw.decline()
    made = rw.op("TensorListFromTensor", tensor, _vector(contents.shape))
    return made if fits or contents.grows else rw.op("TensorListResize", made, size)


def grow_first(scatter: Node, rw: Rewriter, contents: Contents) -> Value:
    """Resize a list before a scatter past its end, which would fill the gaps with empty tensors, not unwritten ones."""
    items, tensor, indices = scatter.inputs
    if not contents.grows or _counts_up(rw, indices):
        rw.decline()
    needed = rw.op("AddV2", rw.op("Max", indices, 0), 1)
    longer = rw.op("TensorListResize", items, rw.op("Maximum", rw.op("TensorListLength", items), needed))
    return rw.op("TensorListScatterIntoExistingList", longer, tensor, indices)


def stack(gather: Node, rw: Rewriter, contents: Contents) -> Value:
    """Stack a list of which all elements are gathered in order."""
    items, indices, shape = gather.inputs
    count = _count(rw, indices)
    if isinstance(count, Value) and count.node.op == "TensorListLength" and count.node.inputs == (items,):
        rw.producer(count, shared=True)
    elif contents.size is None or _number(rw, count) != contents.size:
        rw.decline()
    size = -1 if contents.size is None else contents.size
    return rw.op("TensorListStack", items, shape, element_dtype=contents.dtype, num_elements=size)


def gather_unwritten(gather: Node, rw: Rewriter, contents: Contents) -> Value:
    """Tell a gather the shape of the elements. It looks only at those that it takes, which may all be unwritten."""
    items, indices, shape = gather.inputs
    stated = rw.constant(shape)
    if not contents.is_uniform or (stated.ndim and element_count(Shape(stated.tolist())) is not None):
        rw.decline()
    first = rw.op("TensorListGetItem", items, 0, shape, element_dtype=contents.dtype)
    return rw.op("TensorListGather", items, indices, rw.op("Shape", first), element_dtype=contents.dtype)


def _count(rw: Rewriter, indices: Value) -> Value | int:
    """How many indices there are. Declines unless they count up from zero."""
    if indices.node.op != "Range":
        known = rw.constant(indices)
        return known.size if np.array_equal(known, np.arange(known.size)) else rw.decline()
    start, limit, step = rw.producer(indices, shared=True).inputs
    return limit if (_number(rw, start), _number(rw, step)) == (0, 1) else rw.decline()


def _counts_up(rw: Rewriter, indices: Value) -> bool:
    try:
        _count(rw, indices)
    except Declined:
        return False
    return True


def _number(rw: Rewriter, value: Value | int) -> Dim:
    """The number that a scalar is proved to be, or the name of the dimension that it equals."""
    if isinstance(value, int):
        return value
    fact = rw.analyses.fact(value)
    elements = fact.array() if fact.size == 1 else None
    return None if elements is None else elements.ravel().tolist()[0]
