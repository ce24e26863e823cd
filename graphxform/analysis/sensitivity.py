"""Which floats must keep their last bit, because an op downstream magnifies it.

The search goes upstream from such ops and ends at a layer, whose sums TensorFlow itself rounds in no fixed order.
"""

from collections.abc import Callable, Collection, Iterable

from graphxform.analysis.value_flow import ValueFlow
from graphxform.dialect.dtypes import COMPLEX, FLOATS, DType
from graphxform.dialect.tensors import Tensor, elements_of
from graphxform.dialect.traits import LAYERS, NEVER_NEGATIVE, SINGULAR, STEPWISE
from graphxform.ir.boundary import Result
from graphxform.ir.closure import closure
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value

_ROUNDED = FLOATS | COMPLEX | {DType.variant}  # a tensor list may hold floats


def discretized(module: Module, flow: ValueFlow) -> set[Value]:
    """The floats that decide an integer, a comparison or a step such as Floor."""
    steps = (node for graph in module.graphs() for node in graph.with_ops(STEPWISE))
    deciding = (node for node in steps if node.op != "Cast" or node.outputs[0].dtype not in _ROUNDED)
    return _computed_from((value for node in deciding for value in node.inputs), flow, LAYERS)


def near_singularities(module: Module, flow: ValueFlow, constant: Callable[[Value], Tensor | None]) -> set[Value]:
    """The floats that decide the operand of an op like Sqrt or Log, which rounding could push out of its domain."""
    found = (node for graph in module.graphs() for node in graph.with_ops(SINGULAR))
    nodes = (node for node in found if not _is_polynomial(node, constant))
    operands = (value for node in nodes for value in node.inputs[SINGULAR[node.op] :][:1])
    return _computed_from(operands, flow, LAYERS | NEVER_NEGATIVE)


def reaches_output(node: Node, is_output: Callable[[Node], bool]) -> bool:
    """Whether a node's results go into an output, a call or a function's result without passing another layer."""

    def readers(producer: Node) -> list[Node]:
        return [use.node for _, use in producer.output_uses() if use.node.op not in LAYERS]

    return any(is_output(each) or isinstance(each, Result) or each.callees for each in closure([node], readers))


def _computed_from(values: Iterable[Value], flow: ValueFlow, ends: Collection[str]) -> set[Value]:
    """The floats among these, and those that they are computed from, as far as the results of the `ends`."""

    def operands(value: Value) -> list[Value]:
        if (node := value._node)._op in ends:
            return []
        return _floats(flow.predecessors(value) or node.inputs)

    return closure(_floats(values), operands)


def _floats(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if value._type.dtype.base in _ROUNDED]


def _is_polynomial(node: Node, constant: Callable[[Value], Tensor | None]) -> bool:
    """Whether a node raises to a power that is a constant natural number."""
    tensor = constant(node.inputs[-1]) if node.op == "Pow" and node.inputs else None
    exponent = elements_of(tensor) if tensor and tensor.dtype in FLOATS else None
    return exponent is not None and bool(((exponent >= 0) & (exponent % 1 == 0)).all())
