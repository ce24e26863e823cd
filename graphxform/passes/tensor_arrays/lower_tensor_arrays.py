"""lower-tensor-arrays: values in place of TensorFlow 1's stateful arrays."""

from contextlib import suppress
from functools import partial

from graphxform import Context, Module, Node, Pass, register_pass
from graphxform.dialect.containers import ARRAY, OLDER_ARRAYS
from graphxform.dialect.dims import either
from graphxform.dialect.types import element_count
from graphxform.errors import Declined
from graphxform.passes.tensor_arrays.flows import carry_lists
from graphxform.passes.tensor_arrays.ordering import Order
from graphxform.passes.tensor_arrays.rules import Contents, gather_unwritten, grow_first, lower, stack, unstack
from graphxform.passes.tensor_arrays.survey import Array, Survey
from graphxform.rewriting.calls import CallEditor
from graphxform.rewriting.editor import Editor

_REFINEMENTS = {
    "TensorListScatterIntoExistingList": (unstack, grow_first),
    "TensorListGather": (stack, gather_unwritten),
}


@register_pass
class LowerTensorArrays(Pass):
    """Turn TensorArrays into tensor lists, which converters understand.

        before   a = TensorArrayV3(n)                        after   a = TensorListReserve(shape, n)
                 w = TensorArrayWriteV3(a, i, x, a:1)                w = TensorListSetItem(a, i, x)
                 y = TensorArrayReadV3(a, j, w)                      y = TensorListGetItem(w, j, shape)

    It follows arrays through loops, branches and calls. One of dynamic size needs a runtime whose TensorListSetItem
    has `resize_if_index_out_of_bounds`. A list allows a second write to an element, and a read after it is cleared,
    so a graph that failed in that way may now run.

    An array stays if it has a gradient array, holds handles or is older than V3; if its handle is preserved, returned
    or mixed with another; or if its flow is fed or computed, or lacks a write that a read may follow in a loop, a
    branch or a call.
    """

    def run(self, module: Module, context: Context) -> None:
        if not any(graph.with_ops(OLDER_ARRAYS | {ARRAY}) for graph in module.graphs()):
            return
        while True:  # a function that others call too is copied, and the arrays are then traced in the copy
            editor = Editor(context)
            calls, count = CallEditor(editor), len(module.functions)
            arrays, refused = _find(editor, calls)
            for call in dict.fromkeys(call for array in arrays for call in array.calls):
                calls.own(call)
            if len(module.functions) == count:
                break
        for node, reason in refused.items():
            context.skipped(node, reason)
        if arrays:
            contents = [_contents(editor, array) for array in arrays]
            carry_lists(editor, calls, arrays)
            _refine(context, _lower_ops(editor, arrays, contents))
            context.changed("tensor arrays lowered", len(arrays))


def _find(editor: Editor, calls: CallEditor) -> tuple[list[Array], dict[Node, str]]:
    """The arrays that can be lowered, and why each other one cannot."""
    survey, order = Survey(editor, calls), Order(editor)
    arrays, refused = [], {}
    for graph in editor.module.graphs():
        nodes = graph.with_ops(OLDER_ARRAYS | {ARRAY})
        obstacle = editor.guard.why_not_edit(graph) if nodes else None
        for node in nodes:
            try:
                if obstacle or node.op in OLDER_ARRAYS:
                    raise Declined(obstacle or "it is older than TensorArrayV3")
                order.add(array := survey.trace(node))
                arrays.append(array)
            except Declined as error:
                refused[node] = str(error)
    refused |= order.settle()
    return [array for array in arrays if array.node not in refused], refused


def _contents(editor: Editor, array: Array) -> Contents:
    node, grows = array.node, array.node.attrs["dynamic_size"]
    shape = editor.analyses.proved.arrays.element(node).anonymous().shape
    for access in array.accesses:  # an empty array is concatenated to the shape that is asked for, whatever it declares
        tail = access.attrs["element_shape_except0"] if access.op == "TensorArrayConcatV3" else None
        if tail is not None and element_count(tail) is not None and shape is not None:
            shape = either(shape, [*shape[:1], *tail])
    fact = editor.analyses.fact(node.inputs[0])
    size = fact.array() if fact.is_constant and fact.size == 1 and not grows else None
    uniform = node.attrs["identical_element_shapes"]
    return Contents(node.attrs["dtype"], shape, None if size is None else int(size.item()), grows, uniform)


def _lower_ops(editor: Editor, arrays: list[Array], contents: list[Contents]) -> dict[Node, Contents]:
    """Replace the arrays and their ops, and return the new nodes."""
    made = {}
    for array, held in zip(arrays, contents, strict=True):
        handle, flow = array.node.outputs
        editor.reroute(flow.uses, handle)
        for node in (array.node, *array.accesses):
            if (lowered := editor.rewrite(node, partial(lower, contents=held))) and isinstance(lowered.result, Node):
                made[lowered.result] = held
    return made


def _refine(context: Context, made: dict[Node, Contents]) -> None:
    """Refine the new scatters and gathers. With fresh analyses, the lists no longer count as effects to wait for."""
    editor = Editor(context)
    for node, contents in made.items():
        if not node.is_removed:
            for refinement in _REFINEMENTS.get(node.op, ()):
                with suppress(Declined):
                    editor.rewrite(node, partial(refinement, contents=contents))
                    break
