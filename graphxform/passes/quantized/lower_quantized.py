"""lower-quantized: from quantized ops to ordinary ones."""

from graphxform import Context, Module, Node, Pass, option, register_pass
from graphxform.passes.quantized.legalize import legalize, report_leftovers
from graphxform.passes.quantized.lowerings import lower
from graphxform.passes.quantized.retyping import has_quantized_type, vertices
from graphxform.rewriting.editor import Editor


@register_pass
class LowerQuantized(Pass, lossy=True, only_loses_precision=True):
    """Replace quantized ops by ordinary ones, for converters and runtimes that know no quantized types.

        before   w = Const() {quint8}        after   w = Const() {uint8}
                 y = Dequantize(w, lo, hi)           y = AddV2(Mul(Cast(w), step), start)

    It lowers Dequantize, QuantizeV2, Requantize, RequantizationRange and QuantizeDownAndShrinkRange; the Quantized
    forms of Conv2D, MatMul, BiasAdd, Add, Mul, Relu, Relu6, MaxPool, AvgPool, Reshape, Concat and ResizeBilinear;
    UniformQuantize, UniformDequantize and UniformRequantize; and the UniformQuantized forms of Add, ClipByValue, Dot
    and Convolution, Hybrid ones included. Then it does what `legalize-types` does. Other ops, and dtypes without a
    portable kernel, stay and are reported.

    Weights stay eight-bit, but the arithmetic is float32 and int32, so expect no gain in speed. A Conv2D or MatMul
    may have qint8 weights, from -127 to 127, beside a quint8 input. Such a Conv2D takes level 0 for zero, as oneDNN
    does; the MatMul takes it from each range.

    Results are within one level of TensorFlow's CPU kernels, with two exceptions. A 32-bit level beyond 2^24 may be
    right to only seven digits. And where a range is not constant, a sum or product may be off as if an operand were
    one level off. The new ops do not check their ranges.
    """

    keep_io: bool = option(default=False, help="Leave inputs and outputs quantized, and bridge them instead.")
    strict: bool = option(default=False, help="Fail, naming the nodes, if any quantized type is left.")

    def run(self, module: Module, context: Context) -> None:
        quantized = set(filter(has_quantized_type, vertices(module)))
        bridges = [node for node in quantized if node.op == "Bitcast"]
        lower.run(module, context)
        if not quantized:
            return
        retyped, added = legalize(module, context, keep_io=self.keep_io)
        editor = Editor(context)
        for node in retyped:
            if (
                node.op == "Bitcast"
                and node.attrs["T"] == node.attrs["type"]
                and not editor.guard.why_not_replace(node)
            ):
                _drop_bitcast(node, editor)
        context.changed("nodes retyped", sum(not node.is_removed and node in quantized for node in retyped))
        context.changed("Bitcasts removed", sum(node.is_removed for node in bridges))
        context.changed("Bitcasts added", added)
        report_leftovers(module, context, strict=self.strict, advice=lambda _: "")


def _drop_bitcast(node: Node, editor: Editor) -> None:
    """Take out a Bitcast that converts nothing. If it had a lowered op's name, that goes to the op's last node."""
    source, graph = node.inputs[0].node, node.graph
    editor.rewrite(node, lambda bitcast, _: bitcast.inputs)
    if (
        source in graph
        and source.name.startswith(f"{node.name}/")
        and node.name not in graph
        and editor.guard.is_hidden(source)
    ):
        source.name = node.name
