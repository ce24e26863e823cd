"""Guards for shapes that depend on the values of the inputs, and so change although no input is resized.

XNNPACK fails on an empty batch, which a detector has whenever it finds nothing. And a RESHAPE that shares its input's
memory keeps the ops after it at the shape of its first run. LiteRT's Python cannot return some empty tensors.
"""

from graphxform.dialect.dtypes import DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Body, Expr, Operation
from graphxform.export.tflite.subgraphs import bodies_in, copied

_NEED_ROWS = frozenset(
    """AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE FULLY_CONNECTED MAX_POOL_2D RESIZE_BILINEAR SOFTMAX
    SPACE_TO_DEPTH""".split()
)
# The inputs whose values decide the shape of an op's result.
_DECIDING = {
    **dict.fromkeys("If NON_MAX_SUPPRESSION_V4 RANGE UNIQUE WHERE WHILE".split(), slice(None)),
    **dict.fromkeys("CONV_3D_TRANSPOSE FILL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM TRANSPOSE_CONV".split(), slice(1)),
    **dict.fromkeys(
        """BROADCAST_TO MIRROR_PAD PAD PADV2 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPLIT_V TILE
        TOPK_V2""".split(),
        slice(1, 2),
    ),
    "STRIDED_SLICE": slice(1, None),
    **dict.fromkeys(
        "SCATTER_ND UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD".split(), slice(2, None)
    ),
}


def guard_varying_shapes(b: Builder, main: Body) -> None:
    """Add the guards to a pruned model."""
    found = _Variation(main)
    for body in list(bodies_in(main)):
        for operation in b.revisited(body.operations):
            if not (x := next(iter(operation.inputs), None)):
                continue
            if operation.op in _NEED_ROWS and x in found.shapes and x.size(0) is None and not x.quantization:
                _on_one_row_at_least(operation, x)
            elif operation.op == "DYNAMIC_UPDATE_SLICE" and body is not main and x in found.shapes:
                _within_the_rows(operation, x)
            elif operation.op == "RESHAPE" and operation.inputs[1] in found.values and x not in found.shapes:
                _on_own_memory(operation, x)
            elif operation.op == "Identity" and operation.outputs[0] in main.outputs:
                _in_the_arena(operation, x)


class _Variation:
    """The tensors whose `values`, and those whose `shapes`, depend on the values of the inputs."""

    def __init__(self, main: Body) -> None:
        self.values, self.shapes = set[Expr | None](main.inputs), set[Expr | None]()
        self._visit(main)

    def _visit(self, body: Body) -> None:
        for operation in body.operations:
            inputs, inner = operation.inputs, operation.bodies
            for nested in inner:
                self._visit_nested(operation, nested)
            is_shaped = not self.shapes.isdisjoint(inputs)
            is_source = not inputs or inner or operation.op.startswith("RANDOM")
            if is_shaped or is_source or (operation.op != "SHAPE" and not self.values.isdisjoint(inputs)):
                self.values.update(operation.outputs)
            if is_shaped or inner or not self.values.isdisjoint(inputs[_DECIDING.get(operation.op, slice(0))]):
                self.shapes.update(each for each in operation.outputs if _is_open(each))

    def _visit_nested(self, operation: Operation, body: Body) -> None:
        self.values.update(body.inputs)
        while True:
            self._visit(body)
            sources = zip(body.inputs, operation.inputs, body.outputs, strict=False)
            varying = {each for each, *own in sources if _is_open(each) and not self.shapes.isdisjoint(own)}
            if varying <= self.shapes:
                return
            self.shapes |= varying


def _is_open(x: Expr) -> bool:
    return x.element_count is None


def _on_one_row_at_least(layer: Operation, x: Expr) -> None:
    if len(x.shape or ()) < 2:
        return
    count, [output] = moves.dim(x, 0), layer.outputs
    padded = moves.pad_axis(x, 0, 0, (1 - count).at_least(0))
    [result] = x.builder.emit(layer.op, [padded, *layer.inputs[1:]], [output.dtype], dict(layer.attrs))
    result.shaped(moves.resized(output, {0: None})).shaped([None] * x.rank)
    layer.op, layer.inputs, layer.attrs = "Identity", [moves.cut(result, [0], [0], [count])], {}


def _within_the_rows(write: Operation, x: Expr) -> None:
    """LiteRT checks that an item fits into its list even in a loop that does not run, since the list is empty."""
    _, item, start = write.inputs
    if item and x.size(0) is None:
        write.inputs = [x, moves.cut(item, [0], [0], [moves.dim(x, 0)]), start]


def _on_own_memory(reshape: Operation, x: Expr) -> None:
    """A slice from a start that only a run tells is allocated apart, and so is a RESHAPE of it."""
    sizes = reshape.inputs[1]
    assert sizes
    if x.dtype != DType.string and not x.quantization:
        start = moves.item(moves.pad(sizes, [1], [0]), 0)
        reshape.inputs = [moves.cut(x if x.shape else moves.flatten(x), [0], [start], [moves.END]), sizes]


def _in_the_arena(output: Operation, x: Expr) -> None:
    """A tensor that is allocated apart keeps its pointer when it becomes empty, and that is taken for a fault."""
    if _is_open(x) and x.dtype != DType.string and x.producer and x.producer.op in _DECIDING:
        output.inputs = [copied(x)]
