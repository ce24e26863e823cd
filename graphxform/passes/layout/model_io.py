"""Changing the layout of an input or an output. Each gets a Transpose, which the pass then cancels if it can."""

from graphxform import Context, Node, PassError, Shape, Value
from graphxform.ir.hints import forget_own_shapes, hinted, keeping_later_shapes
from graphxform.passes.layout.conversion import add_operation
from graphxform.passes.layout.orders import ORIGINAL, Order, arranged, arranged_type, between, order_for
from graphxform.rewriting.editor import Editor


def convert_ends(inputs: list[Value], outputs: list[Value], layout: str, context: Context) -> None:
    """Have some inputs fed, and some outputs fetched, in a layout that they are not in now."""
    editor = Editor(context)
    orders = {value: _order(value, layout, editor) for value in (*inputs, *outputs)}
    for value in inputs:
        if value.node.op != "Placeholder":
            raise PassError(f"{value.node.name!r} is not a Placeholder; cut the graph there with strip-unused-nodes")
    for value in outputs:
        if context.is_input(value.node) or len(value.node.outputs) > 1:
            raise PassError(f"{value.node.name!r} is an input or has several outputs; name an Identity after it")
    with keeping_later_shapes(context.module):
        for value in dict.fromkeys(inputs):
            _convert_input(value, orders[value], editor)
            context.changed("inputs converted")
        for value in dict.fromkeys(outputs):
            context.preserve([_convert_output(value, orders[value], layout, editor).name])
            context.changed("outputs converted")


def _order(value: Value, layout: str, editor: Editor) -> Order:
    node = value.node
    if editor.context.keeps_dtypes(node):
        raise PassError(f"a signature or a loader has recorded {node.name!r}; first convert with --to graphdef")
    if reason := editor.guard.why_not_replace(node):
        raise PassError(f"the layout of {node.name!r} cannot change: {reason}")
    if order := order_for(layout, hinted(value, editor.analyses.fact(value).type).rank or value.type.rank or 0):
        return order
    raise PassError(f"{node.name!r} is not known to have three axes or more; set-input-shape gives inputs a shape")


def _convert_input(value: Value, order: Order, editor: Editor) -> None:
    type, uses = hinted(value, value.type), value.uses
    restored = add_operation(editor, "Transpose", value, between(order, ORIGINAL), name="original")
    restored.type = type
    editor.reroute(uses, restored)
    value.node.attrs["shape"] = Shape(arranged(type.shape or [None] * len(order), order))
    forget_own_shapes(value.node)


def _convert_output(value: Value, order: Order, layout: str, editor: Editor) -> Node:
    converted = add_operation(editor, "Transpose", value, order, name=layout)
    converted.type = arranged_type(hinted(value, value.type).with_dtype(converted.dtype), order)
    return editor.hand_over_name(value.node, [converted], "original")
