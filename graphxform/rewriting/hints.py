"""Moving shape hints into the types of the values that they describe."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache

from graphxform.dialect.control_flow import CALL_FORMS
from graphxform.dialect.dtypes import DType
from graphxform.dialect.types import Shape, TensorType
from graphxform.ir.attrs import Attributed
from graphxform.ir.boundary import HANDLE_DATA, Argument, Result
from graphxform.ir.derived import INPUT_SHAPES, OUTPUT_SHAPES, RESULT_SHAPES, derive, settings_key
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.context import Context, Subject

_MOVED = "hints moved into types"


def absorb_hints(module: Module, context: Context) -> list[Graph]:
    """Move every shape hint into the types, and return the graphs that have types to move them into.

    The earlier of two hints wins. On a node, `output_shapes` comes before `_output_shapes`. On an argument, the order
    is `_output_shapes`, `handle_data`, and the function's `_input_shapes`. A hint of the wrong length or kind is
    ignored and kept. One that conflicts with the type is dropped, and written back from the type.
    """
    graphs = []
    for graph in module.graphs():
        if graph.function and graph.function.is_generic:
            context.skipped(graph, "generic function")
            continue
        graphs.append(graph)
        _consolidate_nodes(graph, context)
        if graph.function:
            _consolidate_signature(graph.function, context)
    return graphs


def _consolidate_nodes(graph: Graph, context: Context) -> None:
    for node in graph.with_ops({op for op, form in CALL_FORMS.items() if form.has_output_shapes}):
        _absorb_shapes(node, RESULT_SHAPES, node._outputs, context)
    alike: defaultdict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.with_attr(OUTPUT_SHAPES):
        alike[settings_key(node), *[id(value._type) for value in node._outputs]].append(node)
    for nodes in alike.values():
        if merged := _with_only_hint(first := nodes[0]):
            derive(first, OUTPUT_SHAPES)
            for node in nodes:
                node._attrs, node._derived, node._outputs[0]._type = first._attrs, first._derived, merged
            context.changed(_MOVED, len(nodes))
            continue
        for node in nodes:
            if node.has_known_outputs:
                _absorb_shapes(node, OUTPUT_SHAPES, node._outputs, context)
            elif node.signature is None:
                _absorb_of_unknown_op(node, context)


def _absorb_of_unknown_op(node: Node, context: Context) -> None:
    """Move an unknown op's shape hint into its output types.

    Such a node has only the outputs that are read, so a hint that lists more outputs is also kept.
    """
    shapes, values = node._attrs[OUTPUT_SHAPES].items("shape"), node._outputs
    if node.graph.function and len(set(shapes)) > 1:  # a body names outputs, and does not say in which order they are
        return
    if values and len(values) == len(shapes):
        _absorb_shapes(node, OUTPUT_SHAPES, values, context)
    elif len(values) < len(shapes):
        for value, shape in zip(values, shapes, strict=False):
            merged = _with_hinted_shape(value._type, shape)
            if merged and merged != value._type:
                value.type = merged
                context.changed(_MOVED)


def _consolidate_signature(function: Function, context: Context) -> None:
    for argument in function.arguments:
        _absorb_shapes(argument, OUTPUT_SHAPES, [argument.value], context)
        _absorb_handle_data(argument, context)
    _absorb_shapes(function, INPUT_SHAPES, [argument.value for argument in function.arguments], context)
    for result in function.results:
        _absorb_handle_data(result, context)


def _absorb_shapes(owner: Node | Function, name: str, values: Sequence[Value], context: Context) -> None:
    hint = owner._attrs.get(name)
    if hint is None or hint.kind not in ("list(shape)", "list") or len(hint.value) != len(values):
        return
    for value, shape in zip(values, hint.value, strict=True):
        _refine(value, _with_hinted_shape(value._type, shape), owner, context)
    _consume(owner, name, context)


def _absorb_handle_data(port: Argument | Result, context: Context) -> None:
    value, subtypes = port.value, port.handle_data
    if subtypes and value and value.dtype.is_handle:
        # Merged as resources: variants always match, and one side's contents would be lost.
        merged = TensorType(DType.resource, None, subtypes).merge(value.type.with_dtype(DType.resource))
        _refine(value, merged and merged.with_dtype(value.dtype), port, context)
        port.handle_data = ()
        _consume(port, HANDLE_DATA, context)


@lru_cache(maxsize=4096)
def _with_hinted_shape(type: TensorType, shape: Shape | None) -> TensorType | None:
    return type.merge(type.with_shape(shape))


def _with_only_hint(node: Node) -> TensorType | None:
    """The type of a node's one output with its hint, or None if that does not simply fit."""
    shapes, signature = node._attrs[OUTPUT_SHAPES].items("shape"), node.signature
    is_single = signature and signature.sole_label and node._attrs[OUTPUT_SHAPES].kind == "list(shape)"
    return _with_hinted_shape(node._outputs[0]._type, shapes[0]) if is_single and len(shapes) == 1 else None


def _refine(value: Value, merged: TensorType | None, subject: Subject, context: Context) -> None:
    if merged is None:
        context.note("hints that contradict the type, and will be written from it", subject)
    else:
        value.type = merged


def _consume(owner: Attributed, name: str, context: Context) -> None:
    derive(owner, name)
    context.changed(_MOVED)
