"""consolidate-attrs: from attributes to edge types."""

from collections.abc import Sequence
from functools import lru_cache

from graphxform.dialect.control_flow import CALL_FORMS, CallForm
from graphxform.dialect.dtypes import DType
from graphxform.dialect.types import Shape, TensorType
from graphxform.ir.attrs import Attributed
from graphxform.ir.boundary import HANDLE_DATA, Argument, Result
from graphxform.ir.derived import INPUT_SHAPES, OUTPUT_SHAPES, RESULT_SHAPES, derive, implied
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context, Subject
from graphxform.pipeline.registry import register_pass


@register_pass
class ConsolidateAttrs(Pass):
    """Move shape hints into the edge types, and drop the attributes that types imply.

        before   y = Relu(x) {_output_shapes: [(?, 3)]}      y:0 is tensor<*xf32>
        after    y = Relu(x)                                 y:0 is tensor<?x3xf32>

    The hints, each list in order of priority:

    - On a node: `output_shapes` of If, Case and While, then `_output_shapes`.
    - On a function's argument: `_output_shapes`, `handle_data`, then the function's `_input_shapes`.
    - On a function's result: `handle_data`.

    The attributes dropped are `Tcond`, `Tin`, `Tout` and `T` of If, Case, While and For, in their
    stateless forms too. Saving writes back all that was removed, from the types as they then are,
    so later passes need not maintain it.

    A hint of the wrong length or kind is ignored and kept. A well-formed hint that conflicts with
    the type leaves the type alone, and is written back from the type. Dimensions below -1 become
    dynamic. Generic functions and unknown ops are skipped, and a type attribute is kept if the types
    are unknown or say something else.
    """

    def run(self, module: Module, context: Context) -> None:
        for graph in absorb_hints(module, context):
            for node in graph if not CALL_FORMS.keys().isdisjoint(graph._ops()) else ():
                if form := CALL_FORMS.get(node.op):
                    _drop_implied(node, form, context)


def absorb_hints(module: Module, context: Context) -> list[Graph]:
    """Move every shape hint into the types, and return the graphs that have types to move them into."""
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
    for node in graph:
        if (form := CALL_FORMS.get(node._op)) and form.has_output_shapes:
            _absorb_shapes(node, RESULT_SHAPES, node._outputs, context)
        if OUTPUT_SHAPES in node._attrs and node._has_known_outputs:
            _absorb_shapes(node, OUTPUT_SHAPES, node._outputs, context)


def _consolidate_signature(function: Function, context: Context) -> None:
    for argument in function.arguments:
        _absorb_shapes(argument, OUTPUT_SHAPES, [argument.value], context)
        _absorb_handle_data(argument, context)
    _absorb_shapes(function, INPUT_SHAPES, [argument.value for argument in function.arguments], context)
    for result in function.results:
        _absorb_handle_data(result, context)


def _drop_implied(node: Node, form: CallForm, context: Context) -> None:
    for name in form.implied:
        stated, actual = node.attrs.raw.get(name), implied(node, name)
        if stated and actual and (stated.kind, stated.value) == (actual.kind, actual.value):
            derive(node, name)
            context.changed("implied attributes dropped")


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


def _refine(value: Value, merged: TensorType | None, subject: Subject, context: Context) -> None:
    if merged is None:
        context.note("hints that contradict the type, and will be written from it", subject)
    else:
        value.type = merged


def _consume(owner: Attributed, name: str, context: Context) -> None:
    derive(owner, name)
    context.changed("hints moved into types")
