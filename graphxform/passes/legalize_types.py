"""legalize-types: from quantized types to plain integers."""

from typing import Literal

from graphxform.dialect.dtypes import DType
from graphxform.errors import PassError, listing
from graphxform.ir.boundary import Boundary
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.verifier import faulty_nodes
from graphxform.passes.base import Pass, option
from graphxform.passes.context import Context, label
from graphxform.passes.quantized.bridges import (
    add_bridges,
    existing_bridges,
    put_behind_bridges,
    quantized_reads,
)
from graphxform.passes.quantized.relabel import relabel
from graphxform.passes.quantized.scope import has_quantized_type, must_stay_quantized, vertices
from graphxform.passes.registry import register_pass


@register_pass
class LegalizeTypes(Pass):
    """Turn quantized types into the plain integers of the same width and sign, bit for bit.

        before   w = Const() {quint8}        after   w = Const() {uint8}
                 y = Dequantize(w, lo, hi)           w/as_quint8 = Bitcast(w) {quint8}
                                                     y = Dequantize(w/as_quint8, lo, hi)

    qint8, qint16, qint32, quint8 and quint16 change on edges, in type attributes, constants,
    function signatures, control-flow bodies, subtypes and ref types. Where an op's signature or
    kernel needs a quantized type, the op keeps it and a Bitcast bridges the two, so the graph still
    runs. The report lists those ops. No Bitcast can convert the contents of a variable, list or queue,
    so one that such an op works on stays quantized, as does the signature of a function that it calls.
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
        if not any(map(has_quantized_type, vertices(module))):
            return
        exposed = {
            node: [value.dtype for value in node.outputs]
            for node in module.graph
            if context.is_input(node) or context.is_output(node)
            if any(value.dtype.is_quantized for value in node.outputs) and not context.keeps_dtypes(node)
        }
        fixed = {*filter(context.keeps_dtypes, vertices(module)), *(exposed if self.keep_io else ())}
        faulty = faulty_nodes(module)
        if self.mode == "bridge":
            fixed = must_stay_quantized(module, fixed | faulty)
        else:
            context.expect_faults()
        reads = quantized_reads(module)
        fixed |= existing_bridges(module, fixed, spare=() if self.keep_io else exposed)
        context.changed("nodes retyped", sum(relabel(v) for v in list(vertices(module)) if v not in fixed))
        for node, before in exposed.items() if not self.keep_io else ():
            _expose_as_integers(node, before, node in fixed and node not in faulty, context)
        context.changed("Bitcasts added", add_bridges(reads, fixed))
        self._report_leftovers(module, context)

    def _report_leftovers(self, module: Module, context: Context) -> None:
        left = [vertex for vertex in vertices(module) if has_quantized_type(vertex)]
        if left and self.strict:
            raise PassError(f"quantized types are left in {listing([label(vertex) for vertex in left], limit=20)}")
        left += [node for node in quantized_reads(module) if not has_quantized_type(node)]
        for vertex in left:
            if vertex.op != "Bitcast":
                kind = "a function's signature" if isinstance(vertex, Boundary) else vertex.op
                context.note(f"{kind} stays quantized, bridged by Bitcasts", vertex)


def _expose_as_integers(node: Node, before: list[DType], is_fixed: bool, context: Context) -> None:
    """See that an input's or output's name gives integers, even if its op cannot, and report the change."""
    if is_fixed and not any(dtype.is_ref or dtype.is_handle for dtype in before):
        context.changed("Bitcasts added", sum(dtype.is_quantized for dtype in before))
        node = put_behind_bridges(node, reroute=context.is_input(node))
    for value, old in zip(node.outputs, before, strict=True):
        if value.dtype != old:
            context.note(f"inputs and outputs that are now {value.dtype} instead of {old}", value.name)
