"""raise-control-flow: While and If in the place of TensorFlow 1's frames, Switches and Merges."""

from collections.abc import Iterator, Sequence

from graphxform import Context, Module, Pass, register_pass
from graphxform.analysis.scopes import Conditional, Loop, Scope
from graphxform.dialect.control_flow import V1_CONTROL_FLOW
from graphxform.dialect.traits import WITHOUT_REF
from graphxform.errors import Declined
from graphxform.passes.control_flow.outlining import REFS, TANGLED, Outliner
from graphxform.passes.control_flow.raised_conditionals import Group, groups_of
from graphxform.passes.control_flow.raised_loops import Frame
from graphxform.rewriting.editor import Editor

_STACKS = "it is tied to its gradient by stacks; name your outputs with --outputs, and prune first"


@register_pass
class RaiseControlFlow(Pass):
    """Turn the loops and conditionals of TensorFlow 1 into While and If.

        before   s = Switch(x, p)            after   cond = StatelessIf(p, x) {then: Tanh, else: Neg}
                 a = Neg(s:0)                        y = Identity(cond)
                 b = Tanh(s:1)
                 y = Merge(a, b)

    Each Merge and Exit leaves an Identity of its name. A session lowers the new ops again, so each output needs only
    the feeds and effects that it did; other runtimes run them whole. Without `--outputs`, an unconsumed node of a
    branch stays fetchable, and gives zero when the other branch is taken.

    A loop or a conditional stays, and the report says why, if it works on a ref variable, is tied to its gradient by
    stacks, holds a preserved name or an unknown op, or does not nest.
    """

    def run(self, module: Module, context: Context) -> None:
        if not any(graph.with_ops(V1_CONTROL_FLOW) for graph in module.graphs()):
            return
        editor = Editor(context)
        # Each graph is analysed before any is edited.
        for outliner in [Outliner(editor, graph) for graph in editor.guard.graphs() if graph.with_ops(V1_CONTROL_FLOW)]:
            _raise_graph(outliner, context)


def _raise_graph(outliner: Outliner, context: Context) -> None:
    order = list(_constructs(outliner.scopes.root))
    reasons, is_whole = _reasons_to_stay(order), True
    _remove_idle(outliner, context)
    for construct in reversed(order):
        if isinstance(construct, Loop):
            frame = Frame(outliner, construct, construct.outer or outliner.scopes.root)
            is_whole &= _raise_parts([frame], "loops", reasons.get(construct), context)
        elif construct not in reasons:  # or else the loop around it is reported
            is_whole &= _raise_parts(groups_of(outliner, construct), "conditionals", None, context)
    if is_whole:
        for node in outliner.graph.with_ops(V1_CONTROL_FLOW)[:1]:
            context.skipped(node, TANGLED)


def _raise_parts(parts: Sequence[Frame | Group], kind: str, reason: str | None, context: Context) -> bool:
    """Return whether all were raised. One that nothing uses may be the scaffolding of one that stays."""
    is_whole = True
    for part in sorted(parts, key=lambda part: not part.is_used):
        try:
            if reason:
                raise Declined(reason)
            if part.is_used or is_whole:
                count = part.raise_all()
                context.changed(f"{kind} raised" if count else f"unused {kind} removed", count or 1)
        except Declined as stays:
            context.skipped(part.subject, str(stays))
            is_whole = False
    return is_whole


def _constructs(root: Scope) -> Iterator[Conditional | Loop]:
    """Each before those within it, and the last first."""
    pending = list(root.inner)
    while pending:
        yield (construct := pending.pop())
        pending += [inner for scope in construct.scopes for inner in scope.inner]


def _reasons_to_stay(order: list[Conditional | Loop]) -> dict[Conditional | Loop, str]:
    """The loops that can be seen to stay before anything is raised, and all within them, so that they stay whole."""
    holding: dict[Conditional | Loop | None, str] = {}
    for construct in reversed(order):
        ops = {node.op for scope in construct.scopes for node in scope.nodes}
        own = _STACKS if any(op.startswith("Stack") for op in ops) else REFS if ops & WITHOUT_REF.keys() else None
        if (reason := own or holding.get(construct)) and construct.outer:
            holding[construct] = holding[construct.outer.owner] = reason
    reasons: dict[Conditional | Loop, str] = {}
    for construct in order:
        around = construct.outer.owner if construct.outer else None
        if reason := (around and reasons.get(around)) or (isinstance(construct, Loop) and holding.get(construct)) or "":
            reasons[construct] = reason
    return reasons


def _remove_idle(outliner: Outliner, context: Context) -> None:
    """Make an Identity of each Switch and Merge that can only hand its tensor on."""
    for node, port in outliner.scopes.idle.items():
        is_plain = node.op not in WITHOUT_REF and not outliner.editor.guard.must_stay(node)
        if is_plain and not node.outputs[1 - port].is_used:
            value = outliner.passed(node, outliner.scopes[node], [])
            copy = outliner.add(outliner.scopes[node], node, "Identity", [value], after=node.control_inputs)
            outliner.editor.reroute(node.outputs[port].uses, copy)
            outliner.editor.substitute(node, copy.node)
            context.changed("idle Switches and Merges removed")
