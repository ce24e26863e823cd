"""Translating the nodes of a graph, one by one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from graphxform.dialect.dtypes import HALVES, DType
from graphxform.dialect.state import HANDLES, TABLES
from graphxform.dialect.traits import GATHERS, SHAPE_QUERIES
from graphxform.dialect.types import Shape, element_count
from graphxform.errors import SaveError
from graphxform.export.builder import Builder
from graphxform.export.ends import end_name
from graphxform.export.expressions import Expr, Unsupported
from graphxform.export.fusions import Fusion, Gelu
from graphxform.export.liveness import ends_of, live_steps
from graphxform.export.registry import FORMATS
from graphxform.export.tensor_lists import TensorList
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.context import label

_READ_UNROUNDED = SHAPE_QUERIES | GATHERS  # which take halves only so as not to widen weights


@dataclass(frozen=True)
class Resource:
    """The handle of a variable or a table. It is no tensor: each op that takes it is told which one it is."""

    node: Node

    @property
    def shape(self) -> Shape | None:
        """That of a variable."""
        return cast(Shape | None, self.node.attrs.get("shape"))


Translated = Expr | TensorList | Resource


def input_for(b: Builder, value: Value) -> Expr:
    """An input of the model."""
    if value.dtype not in b.dtypes:
        raise SaveError(f"the input {end_name(value)!r} is {value.dtype}, which {b.format} lacks")
    tensor = b.input(value.dtype, b.facts.shape(value))
    tensor.label = end_name(value)
    return tensor


def translate_outputs(b: Builder, module: Module, given: Mapping[Value, Expr], wanted: Sequence[Value]) -> list[Expr]:
    """Add what it takes to compute the outputs of the model, and return them."""
    results = translate_graph(b, module.graph, given, wanted)
    for value, result in zip(wanted, results, strict=True):
        if not isinstance(result, Expr):
            kind = "a tensor list" if isinstance(result, TensorList) else "a handle"
            raise SaveError(f"the output {end_name(value)!r} is {kind}; name other outputs with --outputs")
    return results


def translate_graph(
    b: Builder, graph: Graph, given: Mapping[Value, Any], wanted: Sequence[Value], awaited: Sequence[Node] = ()
) -> list[Any]:
    """Add what it takes to compute some values of a graph from the given ones, and return them."""
    done, outer = dict(given), b.scope

    def translated(value: Value) -> Any:
        if value not in done:
            if (elements := b.facts.propagated(value)) is None:
                raise SaveError(f"{b.format} has no output {value.port} of {label(value.node)!r} ({value.node.op})")
            done[value] = b.constant(elements, value.dtype)
        return done[value]

    for node, fusion in live_steps(b, graph, wanted, given, awaited):
        b.scope = node.name
        inputs = list(map(translated, fusion.inputs if fusion else node.inputs))
        try:
            outputs = translate_node(b, node, inputs, fusion)
        except Unsupported as error:
            if not b.allows_custom_ops:
                raise SaveError(f"{label(node)!r}: {b.format} has no {node.op} {error}".strip()) from None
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
    return translate_graph(b, function.graph, given, results, ends_of(function))


def translate_node(b: Builder, node: Node, inputs: Sequence[Any], fusion: Fusion | None = None) -> list[Any]:
    """Add the operations for one node, and return its outputs. Those that nothing reads may be left out."""
    is_call = node.op in node.graph.module.functions
    translation = FORMATS[b.format].find("PartitionedCall" if is_call else node.op)
    if translation is None and fusion is None:
        raise Unsupported("")
    for value in (*node.inputs, *node.outputs):
        if value.dtype not in b.dtypes and value.dtype not in (DType.variant, DType.resource):
            raise Unsupported(f"of {value.dtype or 'an unknown dtype'}")
    if node.op in _READ_UNROUNDED:
        inputs = [each.unrounded or each if isinstance(each, Expr) else each for each in inputs]
    if fusion or not (translation and translation.takes_halves):
        inputs = [
            each.to(DType.float32) if isinstance(each, Expr) and each.dtype in HALVES else each for each in inputs
        ]
        if any(isinstance(each, TensorList) for each in inputs) and not node.op.startswith("TensorList"):
            raise Unsupported("of tensor lists")
        if any(isinstance(each, Resource) for each in inputs) and not _takes_handles(node):
            raise Unsupported("of a handle")
    if empties := _empty_outputs(b, node):
        return empties
    result = _translate_fusion(b, fusion, *inputs) if fusion else translation.function(node, b, *inputs)  # type: ignore[union-attr]
    if result is None and node.outputs:
        raise Unsupported("whose translation returns nothing")
    outputs = list(result) if isinstance(result, list | tuple) else [result]
    if any(value.is_used for value in node.outputs[len(outputs) :]):
        raise Unsupported("whose further outputs are read")
    return [_finished(b, value, output) for value, output in zip(node.outputs, outputs, strict=False)]


def _empty_outputs(b: Builder, node: Node) -> list[Expr]:
    """Constants for a node whose outputs are proved to have no elements. Runtimes' kernels often fail on those."""
    shapes = [b.facts.shape(value) for value in node.outputs]
    if any(element_count(shape) != 0 for shape in shapes) or b.facts.analyses.effects.has_effects(node):
        return []
    pairs = zip(shapes, node.outputs, strict=True)
    return [b.constant(np.zeros(cast(Any, shape)), value.dtype) for shape, value in pairs if value.dtype in b.dtypes]


def _takes_handles(node: Node) -> bool:
    return node.signature is not None and node.signature.is_stateful


def _translate_fusion(b: Builder, fusion: Fusion, x: Expr) -> Expr:
    if isinstance(fusion, Gelu):
        return b.calculations.gelu(x, fusion.is_approximate)
    scale, offset = (b.constant(each, x.dtype) for each in (fusion.scale, fusion.offset))
    return b.calculations.layer_norm(x, scale, offset, fusion.epsilon)


def try_node(b: Builder, node: Node) -> None:
    """Raise `Unsupported` if a node does not translate."""
    with b.inside([]):
        translate_node(b, node, [stand_in(b, value) for value in node.inputs])


def stand_in(b: Builder, value: Value) -> Translated:
    """A tensor or a list of which as much is known as of a value."""
    if value.dtype == DType.variant:
        return TensorList.stand_in(b, value)
    if value.dtype == DType.resource:
        sources = b.facts.analyses.value_flow.origins(value)
        if not sources or any(node.op not in HANDLES | TABLES for node in sources):
            raise Unsupported("of a handle that only a run tells")
        return Resource(sources[0])
    if value.dtype not in b.dtypes:
        raise Unsupported(f"of {value.dtype or 'an unknown dtype'}")
    if (elements := b.facts.propagated(value)) is not None:
        return b.constant(elements, value.dtype)
    if tensor := b.facts.analyses.constant(value):
        return b.weights(tensor.numpy, tensor.dtype, tensor.shape)
    return b.input(value.dtype, b.facts.shape(value))


def _finished(b: Builder, value: Value, output: Any) -> Any:
    """An output in the value's dtype, with its name and its proved shape.

    bfloat16 is rounded between two ops only where a Cast says so, or where that could decide a comparison or a step.
    """
    if not isinstance(output, Expr):
        return output
    is_widened = (value.dtype, output.dtype) == (DType.bfloat16, DType.float32) and not output.load
    if is_widened and value.node.op != "Cast" and value not in b.facts.discretized:
        rounded = _described(b, value, output).to(value.dtype)
        if rounded.home is output.home:
            rounded.unrounded = output
        return _described(b, value, rounded)
    return _described(b, value, output.to(value.dtype))


def _described(b: Builder, value: Value, output: Expr) -> Expr:
    shape = b.facts.shape(value)
    if not output.label:
        output.label = value.name.removesuffix(":0")
    if shape is not None and not output.load and output.home is b.operations:
        output.shaped(shape)
        if output.view:
            output.view.base.shaped([shape[output.view.order.index(axis)] for axis in range(len(shape))])
    return output


def _as_custom_op(b: Builder, node: Node, inputs: Sequence[Any]) -> list[Expr]:
    if not all(value.dtype in b.dtypes for value in (*node.inputs, *node.outputs)):
        raise SaveError(f"{label(node)!r} ({node.op}) cannot be a custom op: {b.format} lacks one of its dtypes")
    attrs = dict(_plain_attrs(b, node))
    outputs = b.emit(node.op, inputs, [value.dtype for value in node.outputs], attrs, b.custom_domain)
    return [_finished(b, value, output) for value, output in zip(node.outputs, outputs, strict=True)]


def _plain_attrs(b: Builder, node: Node) -> Iterable[tuple[str, Any]]:
    """A node's own attributes that are numbers, text or dtypes, or lists of those."""
    for name, value in node.attrs.items():
        items = list(value) if isinstance(value, list | tuple) else [value]
        if not name.startswith("_") and all(isinstance(each, int | float | str | bytes | DType) for each in items):
            items = [b.dtype_attr(each) if isinstance(each, DType) else each for each in items]
            yield name, items if isinstance(value, list | tuple) else items[0]
