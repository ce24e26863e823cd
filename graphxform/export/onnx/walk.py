"""Translating the nodes of a graph, one by one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from graphxform.dialect.dtypes import HALVES, DType
from graphxform.errors import SaveError
from graphxform.export.facts import Facts
from graphxform.export.fusions import Fusion
from graphxform.export.liveness import live_steps
from graphxform.export.onnx.builder import Builder
from graphxform.export.onnx.expressions import Expr, Unsupported
from graphxform.export.onnx.fused import translate_fusion
from graphxform.export.onnx.kernels import ELEMENT_TYPES
from graphxform.export.onnx.registry import translations
from graphxform.export.onnx.tensor_lists import TensorList
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.context import label

CUSTOM_DOMAIN = "org.tensorflow"

Translated = Expr | TensorList


def translate_graph(b: Builder, graph: Graph, given: Mapping[Value, Any], wanted: Sequence[Value]) -> list[Any]:
    """Add what it takes to compute some values of a graph from the given ones, and return them."""
    done, outer = dict(given), b.scope

    def translated(value: Value) -> Any:
        if value not in done:
            if (elements := b.facts.propagated(value)) is None:
                raise SaveError(f"onnx has no output {value.port} of {label(value.node)!r} ({value.node.op})")
            done[value] = b.constant(elements, value.dtype)
        return done[value]

    for node, fusion in live_steps(b.facts, graph, wanted, given):
        b.scope = node.name
        inputs = list(map(translated, fusion.inputs if fusion else node.inputs))
        try:
            outputs = translate_node(b, node, inputs, fusion)
        except Unsupported as error:
            if not b.allows_custom_ops:
                raise SaveError(f"{label(node)!r}: onnx has no {node.op} {error}".strip()) from None
            outputs = _as_custom_op(b, node, inputs)
        for value, output in zip(node.outputs, outputs, strict=False):
            done.setdefault(value, output)
    b.scope = outer
    return list(map(translated, wanted))


def translate_function(
    b: Builder, function: Function, inputs: Sequence[Any], wanted: Sequence[Value] | None = None
) -> list[Any]:
    """Add a function's body, and return its results, or the `wanted` values in it."""
    given = {argument.value: each for argument, each in zip(function.arguments, inputs, strict=True)}
    results = [result.inputs[0] for result in function.results] if wanted is None else wanted
    return translate_graph(b, function.graph, given, results)


def translate_node(b: Builder, node: Node, inputs: Sequence[Any], fusion: Fusion | None = None) -> list[Any]:
    """Add the operations for one node, and return its outputs. Those that nothing reads may be left out."""
    is_call = node.op in node.graph.module.functions
    translation = translations().get("PartitionedCall" if is_call else node.op)
    if translation is None and fusion is None:
        raise Unsupported("")
    for value in (*node.inputs, *node.outputs):
        if value.dtype not in ELEMENT_TYPES and value.dtype != DType.variant:
            raise Unsupported(f"of {value.dtype or 'an unknown dtype'}")
    if fusion or not (translation and translation.takes_halves):
        inputs = [
            each.to(DType.float32) if isinstance(each, Expr) and each.dtype in HALVES else each for each in inputs
        ]
        if any(isinstance(each, TensorList) for each in inputs) and not node.op.startswith("TensorList"):
            raise Unsupported("of tensor lists")
    result = translate_fusion(b, fusion, inputs) if fusion else translation.function(node, b, *inputs)  # type: ignore[union-attr]
    if result is None and node.outputs:
        raise Unsupported("whose translation returns nothing")
    outputs = list(result) if isinstance(result, list | tuple) else [result]
    if any(value.is_used for value in node.outputs[len(outputs) :]):
        raise Unsupported("whose further outputs are read")
    return [_finished(b, value, output) for value, output in zip(node.outputs, outputs, strict=False)]


def try_node(facts: Facts, node: Node, opset: int) -> None:
    """Raise `Unsupported` if a node does not translate."""
    b = Builder(facts, opset, is_trial=True)
    translate_node(b, node, [stand_in(b, value) for value in node.inputs])


def stand_in(b: Builder, value: Value) -> Translated:
    """A tensor or a list of which as much is known as of a value."""
    if value.dtype == DType.variant:
        return TensorList.stand_in(b, value)
    if value.dtype not in ELEMENT_TYPES:
        raise Unsupported(f"of {value.dtype or 'an unknown dtype'}")
    if (elements := b.facts.propagated(value)) is not None:
        return b.constant(elements, value.dtype)
    if tensor := b.facts.analyses.constant(value):
        return b.weights(tensor.numpy, tensor.dtype, tensor.shape)
    return b.input(value.dtype, b.facts.shape(value))


def _finished(b: Builder, value: Value, output: Any) -> Any:
    """An output in the value's dtype, with its name and its proved shape."""
    if not isinstance(output, Expr):
        return output
    output, shape = output.to(value.dtype), b.facts.shape(value)
    if not output.label:
        output.label = value.name.removesuffix(":0")
    if shape is not None and not output.load and output.home is b.operations:
        output.shape = shape
        if output.view:
            output.view.base.shape = [shape[output.view.order.index(axis)] for axis in range(len(shape))]
    return output


def _as_custom_op(b: Builder, node: Node, inputs: Sequence[Any]) -> list[Expr]:
    if not all(value.dtype in ELEMENT_TYPES for value in (*node.inputs, *node.outputs)):
        raise SaveError(f"{label(node)!r} ({node.op}) cannot be a custom op: ONNX lacks one of its dtypes")
    attrs = dict(_plain_attrs(node))
    outputs = b.emit(node.op, inputs, [value.dtype for value in node.outputs], attrs, CUSTOM_DOMAIN)
    return [_finished(b, value, output) for value, output in zip(node.outputs, outputs, strict=True)]


def _plain_attrs(node: Node) -> Iterable[tuple[str, Any]]:
    """A node's own attributes that ONNX can hold. A dtype becomes ONNX's number for it."""
    for name, value in node.attrs.items():
        items = list(value) if isinstance(value, list | tuple) else [value]
        items = [ELEMENT_TYPES.get(each, 0) if isinstance(each, DType) else each for each in items]
        if not name.startswith("_") and all(isinstance(each, int | float | str | bytes) for each in items):
            yield name, items if isinstance(value, list | tuple) else items[0]
