"""downgrade-ops: older variants of ops, for older runtimes."""

from collections.abc import Callable
from typing import Any

from graphxform import Context, Module, Node, Pass, PipelineError, Rewriter, RulePass, option, register_pass, rule
from graphxform.dialect.state import VARIABLE_HINTS, VARIABLE_LABEL
from graphxform.errors import suggestion
from graphxform.ir.boundary import ControlResult
from graphxform.rewriting.editor import Editor

DOWNGRADED = "ops downgraded"


def _always(node: Node, rw: Rewriter) -> bool:
    return True


def _one_dtype(node: Node, rw: Rewriter) -> bool:
    return bool(node.attrs["Ta"] == node.attrs["Tb"] == node.attrs["Tout"])


def _same_batch(node: Node, rw: Rewriter) -> bool:
    a, b = map(rw.shape, node.inputs)
    return a is not None and b is not None and len(a) == len(b) and a[:-2] == b[:-2] and None not in a[:-2]


def _no_broadcast(node: Node, rw: Rewriter) -> bool:
    condition, a, b = map(rw.shape, node.inputs)
    return a is not None and None not in a and a == b and condition in (a, ())


# Each op's predecessor, and what else must hold besides that it takes the same attributes and has the outputs used.
OLDER: dict[str, tuple[str, Callable[[Node, Rewriter], bool]]] = {
    "AddV2": ("Add", _always),
    "FusedBatchNormV3": ("FusedBatchNormV2", _always),
    "FusedBatchNormV2": ("FusedBatchNorm", _always),
    "BatchMatMulV3": ("BatchMatMulV2", _one_dtype),
    "BatchMatMulV2": ("BatchMatMul", _same_batch),
    "SelectV2": ("Select", _no_broadcast),
}


_NEWER = (*OLDER, *VARIABLE_HINTS, "VarHandleOp")


class DowngradeVariables(Pass):
    """Removes what newer TensorFlows add to variables, and what changes no value: their hints and their labels."""

    ops: tuple[str, ...] = _NEWER

    def run(self, module: Module, context: Context) -> None:
        for graph in module.graphs():
            for node in graph.with_ops({"VarHandleOp"}.intersection(self.ops)):
                if VARIABLE_LABEL in node.attrs:
                    del node.attrs[VARIABLE_LABEL]
                    context.changed("attributes removed")
        if hints := [node for graph in module.graphs() for node in graph.with_ops(VARIABLE_HINTS & set(self.ops))]:
            editor = Editor(context)
            for node in hints:
                if reason := editor.guard.why_not_edit(node.graph) or editor.guard.why_not_replace(node):
                    context.skipped(node, reason)
                else:
                    _remove_hint(node, editor)
                    context.changed("nodes removed")


def _remove_hint(hint: Node, editor: Editor) -> None:
    """A NoOp takes its place only if that orders other nodes, or callers know its name."""
    graph, name = hint.graph, hint.name
    editor.rewrite(hint, lambda _, rw: rw.add("NoOp"))
    if (rest := graph.get(name)) and not (rest.control_inputs or editor.context.is_preserved(rest)):
        for user in rest.control_users:
            if graph.function and isinstance(user, ControlResult):
                graph.function.remove(user)
            else:
                editor.stop_waiting(user, [rest])
        editor.remove([rest])


@register_pass
class DowngradeOps(RulePass):
    """Replace newer variants of ops by the oldest ones that are exactly equivalent.

    AddV2 becomes Add, FusedBatchNormV3 and V2 become FusedBatchNorm, BatchMatMulV3 and V2 become BatchMatMul, and
    SelectV2 becomes Select, wherever the older op provably does the same. The report names the nodes that stay.
    DisableCopyOnRead and VarHandleOp's `debug_name` are removed, and a SavedModel keeps its variables.
    """

    ops: tuple[str, ...] = option(default=(), help="Only these ops, rather than all of them.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if stranger := next((op for op in self.ops if op not in _NEWER), None):
            raise PipelineError(f"{stranger!r} is not one of {', '.join(_NEWER)}{suggestion(stranger, _NEWER)}")

    def run(self, module: Module, context: Context) -> None:
        DowngradeVariables(ops=self.ops or _NEWER).run(module, context)
        super().run(module, context)

    @rule(*OLDER, counts=DOWNGRADED)
    def downgrade(self, node: Node, rw: Rewriter) -> Node | None:
        return downgraded(node, rw) if node.op in (self.ops or OLDER) else None


def downgraded(node: Node, rw: Rewriter) -> Node:
    """The oldest op that does the same as a node. Declines if that is its own."""
    op, attrs = node.op, {"T": node.attrs["Ta"]} if "Ta" in node.attrs else {}
    while op in OLDER and _fits(node, OLDER[op][0], attrs, rw) and OLDER[op][1](node, rw):
        op = OLDER[op][0]
    if op == node.op:
        rw.decline(f"no op older than {op} is known to do the same")
    return rw.add(op, *node.inputs, like=node, **attrs)


def _fits(node: Node, op: str, changes: dict[str, Any], rw: Rewriter) -> bool:
    """Whether an op takes a node's attributes, and has the outputs that are needed."""
    signature = node.graph.module.find_signature(op)
    if signature is None or not all(node.binding.inputs or [0]):
        return False
    attrs = {name: attr.value for name, attr in node.attrs.raw.items()} | changes
    if any(
        spec.allowed and name in attrs and attrs[name] not in spec.allowed for name, spec in signature.attrs.items()
    ):
        return False
    return not any(value.is_used or rw.context.is_preserved(node) for value in node.outputs[len(signature.outputs) :])
