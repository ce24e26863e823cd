"""The target `onnx`: what our own ONNX writer takes."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from graphxform.export.settings import OPSETS
from graphxform.ir.node import Node
from graphxform.targets.commands import ConverterArgs
from graphxform.targets.legality import Legality
from graphxform.targets.target import EVERY_OP, OpTable, Target, Violation

if TYPE_CHECKING:
    from graphxform.export.facts import Facts

_known: "WeakKeyDictionary[Legality, Facts]" = WeakKeyDictionary()


def _facts(legality: Legality) -> "Facts":
    from graphxform.export.facts import Facts  # which needs numpy

    if legality not in _known:
        _known[legality] = Facts(legality.context, legality.analyses)
    return _known[legality]


def _translated_ops() -> OpTable:
    from graphxform.export.onnx.registry import translations

    return {op: {} for op in translations()}


def _translated_nodes(legality: Legality) -> list[Node]:
    """Those that the outputs are computed from, other than the parts of fused ops."""
    from graphxform.export.ends import ends_in
    from graphxform.export.liveness import all_steps

    fed, fetched = ends_in(legality.context)
    steps = all_steps(_facts(legality), legality.context.module.graph, fetched, set(fed))
    return [node for node, fusion in steps if fusion is None]


def _does_not_translate(node: Node, legality: Legality) -> Violation | None:
    from graphxform.export.onnx.expressions import Unsupported
    from graphxform.export.onnx.kernels import ELEMENT_TYPES
    from graphxform.export.onnx.walk import try_node

    if node.op == "Const" and node.outputs[0].dtype in ELEMENT_TYPES:  # half of all nodes
        return None
    try:
        try_node(_facts(legality), node, OPSETS[-1])
    except Unsupported as error:
        advice = legality.shape_advice if error.needs_shape else legality.target.default_advice
        return Violation(f"{legality.target.name} has no {node.op} {error}", advice)
    return None


def _convert(args: ConverterArgs) -> list[str]:
    ends = {"--inputs": list(args.inputs), "--outputs": args.outputs}
    options = [word for flag, names in ends.items() if names for word in (flag, ",".join(names))]
    custom = [] if args.is_legal else ["--allow-unsupported"]
    return ["graphxform", "convert", args.file(), args.file(".onnx"), *options, *custom]


ONNX = Target(
    name="onnx",
    aliases=("onnxruntime", "tf2onnx"),
    runtime=f"ONNX at opsets {OPSETS[0]} to {OPSETS[-1]}, with the kernels of onnxruntime's CPU",
    list_ops=_translated_ops,
    is_converter=True,
    folds=False,
    needs_ranks=True,
    needed_nodes=_translated_nodes,
    command=_convert,
    conditions=[([EVERY_OP], _does_not_translate)],
)
