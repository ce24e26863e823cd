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

    The hints are `_output_shapes`, `_input_shapes`, `handle_data`, and `output_shapes` of If, Case and While. The
    type attributes of those ops and of For are dropped too. Saving writes all of them back from the types as they
    then are, so later passes need not maintain them. A hint that is malformed, or conflicts with the type, leaves the
    type alone.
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
