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

    Where an op needs a quantized type, it keeps it behind a Bitcast, so the graph still runs. So do unknown ops, and
    the variables, lists and queues that such ops work on. The report lists them, and says which `lower-quantized` can
    replace.

    Quantized inputs and outputs become integers, except for a MetaGraph's signatures, functions and checkpointed
    variables. TensorFlow refuses most graphs from `mode=retype`, which does what XLA's pass does, so saving one needs
    `--allow-invalid`.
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
