"""The target `onnx`: what tf2onnx and onnxruntime require beyond their table of ops, and the tf2onnx command."""

from graphxform.analysis.reach import direct_callee
from graphxform.dialect.control_flow import MUST_COMPILE
from graphxform.dialect.dtypes import FLOATS
from graphxform.ir.closure import closure
from graphxform.ir.node import Node
from graphxform.ir.order import in_order
from graphxform.targets import onnx_loops
from graphxform.targets.commands import ConverterArgs, with_shapes
from graphxform.targets.conditions import OF_ALL_CONVERTERS, constant, refuse
from graphxform.targets.legality import Legality
from graphxform.targets.target import Target

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
# For each op, how many of its first inputs must not be negative for the result not to be.
_KEEP_SIGN = {"Add": 2, "AddV2": 2, "Mul": 2, "FloorDiv": 2, "Cast": 1, "Identity": 1, "Prod": 1, "StridedSlice": 1}


def _tf2onnx(args: ConverterArgs) -> list[str]:
    """To ONNX. A text file, which tf2onnx does not read, is first made binary."""
    if args.path.suffix == ".pbtxt":
        ends = {"--inputs": list(args.inputs), "--outputs": args.outputs}
        options = [word for flag, names in ends.items() if names for word in (flag, ",".join(names))]
        return ["graphxform", "convert", args.file(), args.file(".onnx.pb"), "--target=onnx", "-p", "none", *options]
    names = ["--inputs", with_shapes(args.inputs, "-1"), "--outputs", ",".join(args.outputs)]
    files = ["--graphdef", args.file(), "--output", args.file(".onnx")]
    return ["python", "-m", "tf2onnx.convert", *files, *names, "--opset", "17"]


def _stays_a_call(call: Node, _: Legality) -> bool:
    """tf2onnx leaves inlining to Grappler, which respects these marks."""
    owners = filter(None, (call, direct_callee(call)))
    return any(owner.attrs.get(mark) for owner in owners for mark in (MUST_COMPILE, "_noinline"))


def _may_be_negative(node: Node, legality: Legality) -> bool:
    """Whether a node has integer operands that are not just sums and products of sizes and of positive constants."""
    if node.outputs[0].dtype in FLOATS:
        return False
    known = legality.is_natural

    def operands(step: Node) -> list[Node]:
        return [value.node for value in step.inputs[: _KEEP_SIGN.get(step.op, 0)]]

    def is_safe(source: Node) -> bool:
        tensor = legality.analyses.constant(source.outputs[0]) if source.op == "Const" else None
        return bool((tensor.numpy() >= 0).all()) if tensor else source.op in ("Shape", "Size", *_KEEP_SIGN)

    sources = [value.node for value in node.inputs]
    for step in in_order(closure(sources, lambda new: [source for source in operands(new) if source not in known])):
        known[step] = is_safe(step) and all(map(known.get, operands(step)))
    return not all(map(known.get, sources))


ONNX = Target(
    name="onnx",
    aliases=("onnxruntime", "tf2onnx"),
    is_converter=True,
    command=_tf2onnx,
    conditions=[
        *OF_ALL_CONVERTERS,
        (["Split"], constant(0)),
        ("ArgMax ArgMin MatrixBandPart Max Mean Min Prod ReverseV2 RFFT Transpose".split(), constant(1)),
        (["SpaceToBatchND", "BatchToSpaceND", "Multinomial"], constant(1)),
        ("FakeQuantWithMinMaxVars MaxPoolV2 QuantizeAndDequantizeV2 QuantizeAndDequantizeV4".split(), constant(1, 2)),
        (["SplitV"], constant(2)),
        *onnx_loops.CONDITIONS,
        (_CALLS, refuse("tf2onnx does not inline a marked call", _stays_a_call)),
        (["FloorDiv", "FloorMod"], refuse("tf2onnx gets {op} wrong for negative integers", _may_be_negative)),
        (["ResizeBicubic"], refuse("onnxruntime cannot always run what tf2onnx makes of {op}")),
    ],
)
