"""The nodes that have to stay, so that weights remain as small as they were stored."""

from collections.abc import Callable, Collection, Sequence

from graphxform import DType, Node, Value
from graphxform.analysis.value_flow import behind
from graphxform.dialect.dtypes import BYTES, FLOATS, HALVES, LEAST_WEIGHTS, NARROW
from graphxform.dialect.traits import SHAPE_QUERIES

_WIDE = (FLOATS - HALVES) | {DType.int32, DType.int64}
_UNPACKING = frozenset({"BitwiseAnd", "LeftShift", "RightShift"})
_SCALING = frozenset({"AddV2", "Mul", "RealDiv", "Sub"})
_REPEATING = frozenset({"BroadcastTo", "GatherV2", "Tile"})
_PASSING = frozenset({"Cast", "Identity", "Reshape", "Transpose"})


def expanding(nodes: Sequence[Node], size: Callable[[Value], int], *, is_export: bool) -> set[Node]:
    """Of nodes in execution order, those that widen or unpack weights or repeat their scales, and all after them.

    A writer also keeps half precision. It packs four-bit weights itself, and so wants them unpacked.
    """

    def widens(node: Node) -> bool:
        stored: Collection[DType]
        if node.op in _UNPACKING:
            stored = () if is_export else BYTES
        elif node.op == "Cast" and node.outputs[0].dtype in _WIDE:
            stored = NARROW if is_export else BYTES
        else:
            stored = NARROW if is_export and node.op == "Dequantize" else ()
        source = node.inputs[0] if stored and node.inputs else None
        return bool(source and source.dtype.storage in stored and size(source) >= LEAST_WEIGHTS)

    def repeats(node: Node) -> bool:
        return node.op in _REPEATING and size(node.outputs[0]) > size(node.inputs[0])

    if not (found := _with_readers(set(filter(widens, nodes)), nodes)):
        return found
    scales = (behind(value, _PASSING).node for node in found if node.op in _SCALING for value in node.inputs)
    return _with_readers(found | set(filter(repeats, scales)), nodes)


def _with_readers(found: set[Node], nodes: Sequence[Node]) -> set[Node]:
    if not found:
        return found
    for node in nodes:
        if node.op not in SHAPE_QUERIES and not found.isdisjoint(value.node for value in node.inputs):
            found.add(node)
    return found
