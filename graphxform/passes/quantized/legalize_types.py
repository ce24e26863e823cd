"""legalize-types: from quantized types to plain integers."""

from typing import Literal

from graphxform import Context, Module, Node, Pass, option, register_pass
from graphxform.passes.quantized.legalize import legalize, report_leftovers
from graphxform.passes.quantized.retyping import is_anything_quantized
from graphxform.rewriting.guard import Guard


@register_pass
class LegalizeTypes(Pass, keeps_arithmetic=True):
    """Turn quantized types into the plain integers of the same width and sign, bit for bit.

        before   w = Const() {quint8}        after   w = Const() {uint8}
                 y = Dequantize(w, lo, hi)           w/as_quint8 = Bitcast(w) {quint8}
                                                     y = Dequantize(w/as_quint8, lo, hi)

    qint8, qint16, qint32, quint8 and quint16 change on edges, in type attributes, constants,
    function signatures, control-flow bodies, subtypes and ref types. Where an op's signature or
    kernel needs a quantized type, the op keeps it and a Bitcast bridges the two, so the graph still
    runs. The report lists those ops, and says which of them `lower-quantized` can replace. No Bitcast can
    convert the contents of a variable, list or queue, so one that such an op works on stays quantized,
    as does the signature of a function that it calls.
    Unknown ops, faulty nodes and generic functions stay as they are, and are bridged too.

    Quantized inputs and outputs become integers, and are reported. Those of a MetaGraph's signatures and
    functions, and its checkpointed variables, always keep their types.

    `mode=retype` only relabels every node, as XLA's pass does, for compilers that want that. TensorFlow refuses
    most such graphs, so saving one needs `--allow-invalid`.
    """

    mode: Literal["bridge", "retype"] = option(
        default="bridge", help="Keep the graph running with Bitcasts, or only relabel the types."
    )
    keep_io: bool = option(default=False, help="Leave inputs and outputs quantized, and bridge them instead.")
    strict: bool = option(default=False, help="Fail, naming the nodes, if any quantized type is left.")

    def run(self, module: Module, context: Context) -> None:
        if not is_anything_quantized(module):
            return
        if self.mode == "retype":
            context.expect_faults()
        retyped, added = legalize(module, context, keep_io=self.keep_io, bridge=self.mode == "bridge")
        context.changed("nodes retyped", len(retyped))
        context.changed("Bitcasts added", added)
        guard = Guard(context)

        def advice(node: Node) -> str:
            from graphxform.passes.quantized.lowerings import LOWERINGS, has_kernel  # which bring in numpy

            can_go = (
                node.op in LOWERINGS
                and not (guard.why_not_edit(node.graph) or guard.why_not_replace(node))
                and has_kernel(node)
            )
            return " that lower-quantized can remove" if can_go else ""

        report_leftovers(module, context, strict=self.strict, advice=advice)
