"""The layout rewrites of the ops that have a `data_format`."""

from graphxform import Node, Rewriter, Value, rule
from graphxform.analysis.analyses import Analyses
from graphxform.dialect.axes import FORMATTED
from graphxform.dialect.axis_attrs import DATA_FORMATS
from graphxform.passes.layout.orders import LayoutRewrite, Order, arranged, order_for
from graphxform.pipeline.report import Note, NoteKind

_UNKNOWN_RANK = Note.of(
    NoteKind.NEEDS_SHAPE, "the rank of its input is not known; give the inputs shapes with set-input-shape"
)

_NUMBERS_PER_AXIS = {"strides": 1, "ksize": 1, "dilations": 1, "explicit_paddings": 2}


def is_in_other_layout(node: Node, layout: str) -> bool:
    """Whether a node has a `data_format`, and that is not this one."""
    if node.op not in FORMATTED and (node.signature is None or "data_format" not in node.attrs):
        return False
    return node.attrs.get("data_format") not in DATA_FORMATS[layout]


def data_format_rewrite(node: Node, layout: str, analyses: Analyses) -> LayoutRewrite | str | None:
    """How to bring a sound node from the other layout into this one, or why not. None if it needs nothing."""
    old, others = node.attrs["data_format"], DATA_FORMATS["NCHW" if layout == "NHWC" else "NHWC"]
    if old not in others:
        return f"its data_format {old} is more than an order of axes"
    if node.op not in FORMATTED:
        return "it is not known which inputs of its op are in that layout"
    if node.op == "Conv" and node.attrs["batch_dims"] != 1:
        return "it does not have exactly one batch axis"
    if (rank := _rank(node, analyses)) is None:
        return _UNKNOWN_RANK
    if layout == "NCHW" and rank < 3:
        return None  # a matrix is in both layouts, and TensorFlow wants it called NHWC
    operands, order = FORMATTED[node.op], order_for(layout, rank)
    if layout == "NCHW" and _pools_channels(node, analyses):
        return "it pools channels, which only NHWC allows"
    attrs = {"data_format": DATA_FORMATS[layout][others.index(old)]}
    rewrite = LayoutRewrite(dict.fromkeys(operands.images, order), {0: order} if operands.gives_image else {})
    for slot in operands.windows if operands.sizes is None else [operands.sizes]:
        length = analyses.fact(node.inputs[slot]).size
        if node.op != "Conv2DBackpropInput" or length == rank:
            rewrite.rows[slot] = order
        elif length != 2:
            return "it is not known whether its input_sizes are only the height and the width"
    lists = {name: _arranged_list(node, name, order) for name in _NUMBERS_PER_AXIS if node.attrs.get(name)}
    if not all(lists.values()):
        return "its strides, window or paddings do not fit its rank"
    rewrite.attrs = attrs | {name: new for name, new in lists.items() if new != node.attrs[name]}
    return rewrite


@rule("BiasAdd", "BiasAddGrad")
def bias_of_unknown_rank(node: Node, rw: Rewriter) -> Value | None:
    """To NHWC, with Transposes that are worked out as the graph runs."""
    image, *bias = node.inputs
    if node.attrs["data_format"] != "NCHW" or rw.shape(image) is not None:
        return None
    rank = rw.op("Rank", image, T=node.attrs["T"])
    order = rw.op("ConcatV2", [0], rw.op("Range", 2, rank, 1), [1], 0)
    moved = rw.op("Transpose", image, order, T=node.attrs["T"])
    result = rw.op(node.op, moved, *bias, like=node, data_format="NHWC")
    return rw.op("Transpose", result, rw.op("InvertPermutation", order)) if bias else result


def _rank(node: Node, analyses: Analyses) -> int | None:
    if node.op in ("BiasAdd", "BiasAddGrad"):
        return analyses.fact(node.inputs[0]).type.rank
    return len(node.attrs["strides" if node.op == "Conv" else "data_format"])


def _pools_channels(node: Node, analyses: Analyses) -> bool:
    window = analyses.fact(node.inputs[1]).array() if node.op == "MaxPoolV2" else node.attrs.get("ksize")
    return window is not None and any(size not in (1, None) for size in list(window)[-1:])


def _arranged_list(node: Node, name: str, order: Order) -> list[int]:
    """An attribute's numbers in another order, or none if they are not as many as the axes call for."""
    numbers, width = node.attrs[name], _NUMBERS_PER_AXIS[name]
    rows = [numbers[start : start + width] for start in range(0, len(numbers), width)]
    return [number for row in arranged(rows, order) for number in row] if len(numbers) == width * len(order) else []
