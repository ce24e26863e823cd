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

    It lowers Dequantize, QuantizeV2, Requantize, RequantizationRange, QuantizeDownAndShrinkRange,
    UniformQuantize, UniformDequantize, UniformRequantize, the UniformQuantized forms of Add, ClipByValue, Dot and
    Convolution with their Hybrid ones, and the Quantized forms of Conv2D, MatMul, BiasAdd,
    Add, Mul, Relu, Relu6, MaxPool, AvgPool, Reshape, Concat and ResizeBilinear. Then it does what
    `legalize-types` does, and removes the Bitcasts that are no longer needed. Weights stay eight-bit in the
    file. Tensors are worked on as float32 and int32, so expect no gain in speed.

    Results are within one level of those of TensorFlow's CPU kernels, and mostly the same. There are two
    exceptions, where a kernel uses more precision than float32 has. A 32-bit level beyond 2^24 may be right
    to only seven digits. And where a range is not constant, now and then the level of zero or the
    size of a step rounds the other way. A sum or product is then off by as much as one level of an operand
    would make it. The new ops do not check their ranges, as the kernels do.

    The weights of a Conv2D or MatMul may be qint8 beside a quint8 input. Their range then spans the levels from
    -127 to 127. The Conv2D follows oneDNN's kernel, the only one, which takes level 0 for zero in both operands, as
    the SCALED mode does. The MatMul has no kernel, and takes the level of zero from each range.

    Any other op keeps its Bitcasts and is reported. So do faulty nodes, those in generic functions, those that
    a loader relies on, and those with dtypes for which TensorFlow has no portable kernel. Quantized inputs and
    outputs become integers, as in `legalize-types`.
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
