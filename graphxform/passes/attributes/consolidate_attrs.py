"""consolidate-attrs: from attributes to edge types."""

from graphxform import Context, Module, Node, Pass, register_pass
from graphxform.dialect.control_flow import CALL_FORMS, CallForm
from graphxform.ir.derived import derive, implied
from graphxform.rewriting.hints import absorb_hints


@register_pass
class ConsolidateAttrs(Pass, keeps_arithmetic=True):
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
    dynamic. Generic functions are skipped, and a type attribute is kept if the types are unknown or
    say something else.

    The hint of an unknown op counts too. It is kept as well if it describes more outputs than are
    read. In a function, which names outputs without numbering them, it counts if all its shapes are equal.
    """

    def run(self, module: Module, context: Context) -> None:
        for graph in absorb_hints(module, context):
            for node in graph.with_ops(CALL_FORMS):
                _drop_implied(node, CALL_FORMS[node.op], context)


def _drop_implied(node: Node, form: CallForm, context: Context) -> None:
    for name in form.implied:
        stated, actual = node.attrs.raw.get(name), implied(node, name)
        if stated and actual and (stated.kind, stated.value) == (actual.kind, actual.value):
            derive(node, name)
            context.changed("implied attributes dropped")
