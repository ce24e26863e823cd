"""The targets `onnx` and `tflite`: what our own writers take."""

from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from graphxform.export.settings import OPSETS
from graphxform.ir.node import Node
from graphxform.targets.commands import ConverterArgs
from graphxform.targets.legality import Legality
from graphxform.targets.target import EVERY_OP, OpTable, Target, Violation

if TYPE_CHECKING:
    from graphxform.export.builder import Builder

_BUILDERS = {
    "onnx": "graphxform.export.onnx.builder:OnnxBuilder",
    "tflite": "graphxform.export.tflite.builder:LiteBuilder",
}
_trials: "WeakKeyDictionary[Legality, Builder]" = WeakKeyDictionary()


def _trial(format: str, legality: Legality) -> "Builder":
    """The builder that tries nodes out. The writers are imported only now, since they need numpy."""
    from graphxform.export.facts import Facts

    if legality not in _trials:
        _trials[legality] = resolve_name(_BUILDERS[format])(Facts(legality.context, legality.analyses), is_trial=True)
    return _trials[legality]


def _translated_ops(format: str) -> OpTable:
    from graphxform.export.registry import FORMATS

    return {op: {} for op in FORMATS[format].ops()}


def _translated_nodes(format: str, legality: Legality) -> list[Node]:
    """Those that the outputs are computed from, other than the parts of fused ops."""
    from graphxform.export.ends import ends_in
    from graphxform.export.liveness import all_steps

    fed, fetched = ends_in(legality.context)
    steps = all_steps(_trial(format, legality), legality.context.module.graph, fetched, set(fed))
    return [node for node, fusion in steps if fusion is None]


def _does_not_translate(format: str, node: Node, legality: Legality) -> Violation | None:
    from graphxform.export.expressions import Unsupported
    from graphxform.export.walk import try_node

    b = _trial(format, legality)
    if node.op == "Const" and node.outputs[0].dtype in b.dtypes:  # half of all nodes
        return None
    try:
        try_node(b, node)
    except Unsupported as error:
        advice = legality.shape_advice if error.needs_shape else error.advice or legality.target.default_advice
        return Violation(f"{legality.target.name} has no {node.op} {error}".strip(), advice)
    return None


def _convert(format: str, args: ConverterArgs) -> list[str]:
    ends = {"--inputs": list(args.inputs), "--outputs": args.outputs}
    options = [word for flag, names in ends.items() if names for word in (flag, ",".join(names))]
    custom = [] if args.is_legal else ["--allow-unsupported"]
    return ["graphxform", "convert", args.file(), args.file(f".{format}"), *options, *custom]


def _target(format: str, **settings: Any) -> Target:
    return Target(
        name=format,
        list_ops=partial(_translated_ops, format),
        is_converter=True,
        needs_ranks=True,
        needed_nodes=partial(_translated_nodes, format),
        command=partial(_convert, format),
        conditions=[([EVERY_OP], partial(_does_not_translate, format))],
        **settings,
    )


ONNX = _target(
    "onnx",
    aliases=("onnxruntime", "tf2onnx"),
    runtime=f"ONNX at opsets {OPSETS[0]} to {OPSETS[-1]}, with the kernels of onnxruntime's CPU",
)
TFLITE = _target(
    "tflite",
    aliases=("litert", "tensorflow-lite", "tf-lite"),
    runtime="the built-in ops of LiteRT 2.4, which was TensorFlow Lite",
    defaults="TensorFlow Lite has no defaults, so this has to be fed; --pin makes it a constant",
    default_advice="for Flex ops, give the output of -p deploy to TensorFlow's own converter",
)
