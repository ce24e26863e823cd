"""prepare-for-export: from edge types back to attributes."""

from graphxform import Argument, Context, DType, Function, Module, Node, Pass, Result, register_pass
from graphxform.dialect.control_flow import CALL_FORMS
from graphxform.ir.boundary import HANDLE_DATA
from graphxform.ir.derived import (
    INPUT_SHAPES,
    RESULT_SHAPES,
    derived_names,
    implied,
    implied_input_shapes,
    is_derived,
)

_WRITTEN = "attributes written from types"


@register_pass
class PrepareForExport(Pass, keeps_arithmetic=True):
    """Write attributes from the edge types: the converse of `consolidate-attrs`.

    Saving restores what consolidation removed without this pass. Use it to see the attributes in memory, or to add
    those that the input never had: the type attributes and `output_shapes` of conditionals and loops, and
    `handle_data` for resources.
    """

    def run(self, module: Module, context: Context) -> None:
        for graph in module.graphs():
            if graph.function and graph.function.is_generic:
                context.skipped(graph, "generic function")
                continue
            for node in graph:
                _materialize(node, context)
            if graph.function:
                _materialize_signature(graph.function, context)


def _materialize(node: Node, context: Context) -> None:
    names = derived_names(node)
    if form := CALL_FORMS.get(node.op):
        names += [*form.implied, RESULT_SHAPES] if form.has_output_shapes else form.implied
    for name in names:
        outputs_unknown = name in ("Tout", RESULT_SHAPES) and node.binding.outputs is None
        if name not in node.attrs and not outputs_unknown and (attr := implied(node, name)):
            node.attrs[name] = attr
            context.changed(_WRITTEN)


def _materialize_signature(function: Function, context: Context) -> None:
    for argument in function.arguments:
        _materialize_handle_data(argument, context)
        _materialize(argument, context)
    for result in function.results:
        _materialize_handle_data(result, context)
    if is_derived(function, INPUT_SHAPES):
        function.attrs[INPUT_SHAPES] = implied_input_shapes(function)
        context.changed(_WRITTEN)


def _materialize_handle_data(port: Argument | Result, context: Context) -> None:
    subtypes = port.value.type.subtypes if port.value else ()
    known_resource = port.dtype == DType.resource and subtypes and subtypes != port.handle_data
    if known_resource or is_derived(port, HANDLE_DATA):
        port.handle_data = subtypes
        context.changed(_WRITTEN)
