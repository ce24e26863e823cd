"""The constants and variables of a model, measured from their types alone."""

from collections.abc import Iterator
from dataclasses import dataclass

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import DType
from graphxform.dialect.sources import REF_VARIABLES
from graphxform.dialect.state import ANONYMOUS
from graphxform.dialect.types import TensorType, element_count
from graphxform.errors import TensorError
from graphxform.formats import serving
from graphxform.formats.objects import ObjectGraph
from graphxform.freezing.restoring import find_restoring
from graphxform.inspection.summary.values import Typed, type_fields
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.pipeline.context import label


@dataclass(frozen=True)
class Weight(Typed):
    """A constant or a variable. One of unknown shape counts as empty."""

    kind: str
    elements: int
    bytes: int


@dataclass
class Total:
    """All the weights of one dtype."""

    elements: int = 0
    bytes: int = 0
    constants: int = 0
    variables: int = 0


def weights(module: Module) -> list[Weight]:
    """Every constant and variable, the largest first. Handles to one variable count once."""
    found = []
    shared: set[tuple[str, str]] = set()
    copies = _saver_copies(module)
    for node in module.nodes():
        if node in copies:
            continue
        if node.op == "Const" and (value := node.attrs.raw.get("value")):
            for tensor in value.items("tensor"):
                stored = tensor.stored_bytes
                found.append(_weight(node, TensorType(tensor.dtype, tensor.shape), "constant", stored))
        for type in _variable_types(node):
            key = _string(node, "container"), _string(node, "shared_name")
            if key not in shared:
                found.append(_weight(node, type, "variable", 0))
            if key[1] and key[1] != ANONYMOUS:
                shared.add(key)
    return sorted(found, key=lambda weight: -weight.bytes)


def totals(found: list[Weight]) -> dict[str, Total]:
    """The sums by dtype, the largest first."""
    sums: dict[str, Total] = {}
    for weight in found:
        total = sums.setdefault(weight.dtype or "?", Total())
        total.elements += weight.elements
        total.bytes += weight.bytes
        total.constants += weight.kind == "constant"
        total.variables += weight.kind == "variable"
    return dict(sorted(sums.items(), key=lambda item: -item[1].bytes))


def _saver_copies(module: Module) -> set[Node]:
    """The second handle that Keras 3 saves for each variable."""
    if serving.restore_op(module) not in module.graph:
        return set()
    objects = ObjectGraph(module)
    if not 0 < len(objects.variables) < len(module.graph.find("VarHandleOp")):
        return set()
    return find_restoring(module, serving.restore_op(module), None, objects).copies()


def _variable_types(node: Node) -> Iterator[TensorType]:
    if node.op in REF_VARIABLES:
        yield from (type.with_dtype(type.dtype.base) for type in node.declared_types() or ())
    elif node.op == "VarHandleOp":
        yield from (subtype for type in node.declared_types() or () for subtype in type.subtypes)
    elif node.op == "_Arg":  # a function that was dumped as a graph is handed its variables
        dtypes, shapes = (node.attrs.raw.get(name) for name in ("_handle_dtypes", "_handle_shapes"))
        if dtypes and shapes:
            yield from map(TensorType, dtypes.items("type"), shapes.items("shape"))


def _string(node: Node, name: str) -> str:
    attr = node.attrs.raw.get(name)
    return str(attr.value) if attr and attr.kind == "string" else ""


def _weight(node: Node, type: TensorType, kind: str, stored: int) -> Weight:
    """`stored` is the size in the file, which is all there is to go by where elements have no fixed size."""
    elements = element_count(type.shape) or 0
    if elements >= 1 << 63:  # no runtime can index it, so the shape is damaged
        elements = 0
    try:
        size = stored if type.dtype == DType.string else elements * numpy_dtype(type.dtype).itemsize
    except TensorError:
        size = stored
    return Weight(label(node), *type_fields(type), kind, elements, size)
