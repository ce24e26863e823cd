"""downgrade-ops: older variants of ops, for older runtimes."""

from collections.abc import Callable

from graphxform.analysis.shapes import Shapes
from graphxform.errors import PipelineError, suggestion
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.verifier import faulty_nodes
from graphxform.pipeline.base import Pass, option
from graphxform.pipeline.context import Context
from graphxform.pipeline.registry import register_pass
from graphxform.rewriting.rewrites import change_op
from graphxform.rewriting.shapes import analyse_shapes


def _always(node: Node, shapes: Shapes) -> bool:
    return True


def _one_dtype(node: Node, shapes: Shapes) -> bool:
    return bool(node.attrs["Ta"] == node.attrs["Tb"] == node.attrs["Tout"])


def _same_batch(node: Node, shapes: Shapes) -> bool:
    a, b = (shapes[value].type.shape for value in node.inputs)
    return a is not None and b is not None and len(a) == len(b) and a[:-2] == b[:-2] and None not in a[:-2]


def _no_broadcast(node: Node, shapes: Shapes) -> bool:
    condition, a, b = (shapes[value].type.shape for value in node.inputs)
    return a is not None and None not in a and a == b and condition in (a, ())


# Each op's predecessor, and what else must hold besides that it takes the same attributes and has the outputs used.
_OLDER: dict[str, tuple[str, Callable[[Node, Shapes], bool]]] = {
    "AddV2": ("Add", _always),
    "FusedBatchNormV3": ("FusedBatchNormV2", _always),
    "FusedBatchNormV2": ("FusedBatchNorm", _always),
    "BatchMatMulV3": ("BatchMatMulV2", _one_dtype),
    "BatchMatMulV2": ("BatchMatMul", _same_batch),
    "SelectV2": ("Select", _no_broadcast),
}


@register_pass
class DowngradeOps(Pass):
    """Replace newer variants of ops by the oldest ones that are exactly equivalent.

        before   y = AddV2(a, b)        after   y = Add(a, b)

    AddV2 becomes Add, and FusedBatchNormV3 and V2 become FusedBatchNorm, if the older op takes their dtype and layout
    and has every output that is needed. BatchMatMulV3 and V2 become BatchMatMul, and SelectV2 becomes Select, if shape
    inference also proves that nothing is broadcast. The report names the nodes that stay.
    """

    ops: tuple[str, ...] = option(default=(), help="Only these ops, rather than all of them.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if stranger := next((op for op in self.ops if op not in _OLDER), None):
            raise PipelineError(f"{stranger!r} is not one of {', '.join(_OLDER)}{suggestion(stranger, _OLDER)}")

    def run(self, module: Module, context: Context) -> None:
        wanted = [node for node in module.nodes() if node.op in (self.ops or _OLDER)]
        if not wanted:
            return
        shapes, faulty = analyse_shapes(module, context, trust_hints=False), faulty_nodes(module)
        chosen = {node: _oldest(node, shapes, context) for node in wanted if node not in faulty}
        for node, op in chosen.items():
            if op != node.op:
                node = change_op(node, op, **({"T": node.attrs["Ta"]} if "Ta" in node.attrs else {}))
                context.changed("ops downgraded")
            if op in _OLDER:
                context.skipped(node, f"no op older than {op} is known to do the same")


def _oldest(node: Node, shapes: Shapes, context: Context) -> str:
    op = node.op
    while op in _OLDER and all(node.binding.inputs or [0]) and not context.is_pinned(node):
        older, holds = _OLDER[op]
        if not (_fits(node, older, context) and holds(node, shapes)):
            break
        op = older
    return op


def _fits(node: Node, op: str, context: Context) -> bool:
    signature = node.graph.module.find_signature(op)
    if signature is None:
        return False
    attrs = dict(node.attrs.raw) | ({"T": node.attrs.raw["Ta"]} if "Ta" in node.attrs else {})
    allowed = all(
        not spec.allowed or attrs[name].value in spec.allowed for name, spec in signature.attrs.items() if name in attrs
    )
    dropped = node.outputs[len(signature.outputs) :]
    return allowed and not (dropped and context.is_preserved(node)) and not any(value.is_used for value in dropped)
