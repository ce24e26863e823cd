"""remove-identities: drop the nodes and control edges that compute nothing and order nothing."""

from graphxform import Context, Graph, Module, Node, Pass, register_pass
from graphxform.analysis.effects import is_lowered
from graphxform.dialect.control_flow import BRANCHING, MERGE
from graphxform.dialect.traits import CHECKS, PASS_THROUGH
from graphxform.rewriting.editor import Editor

_IDLE = PASS_THROUGH - {"RefIdentity"} | {"NoOp"}
_MAX_SWEEPS = 10  # each is linear, and only a node that has since lost its control users needs a further one


@register_pass
class RemoveIdentities(Pass):
    """Remove the nodes that only pass a tensor on, and the NoOps and control edges that order nothing.

        before   r = Identity(w)                 after   y = MatMul(x, w)
                 c = CheckNumerics(x)
                 y = MatMul(c, r, ^w)

    It removes Identity, IdentityN, CheckNumerics, StopGradient, PreventGradient and Snapshot, so the graph no longer
    reports a NaN, and its gradients may differ. Consumers inherit control inputs. A node stays if it is preserved or
    a function's result, anchors a branch or a loop, reads a ref variable, copies to another device, gathers many
    control edges, or is marked `_grappler_do_not_remove`.
    """

    def run(self, module: Module, context: Context) -> None:
        checks = [node for graph in module.graphs() for node in graph.with_ops(CHECKS)]
        _remove_all(context)
        if any(check.is_removed for check in checks):  # what came after a check may now follow no effect
            _remove_all(context)


def _remove_all(context: Context) -> None:
    editor = Editor(context)
    for graph in editor.guard.graphs():
        for _ in range(_MAX_SWEEPS):
            if not _sweep(graph, editor):
                break
    context.changed("nodes removed", editor.removed)


def _sweep(graph: Graph, editor: Editor) -> bool:
    """Visit, in execution order, each node that forwards or has a control input. Return whether anything changed."""
    waiting, loose, count = graph.with_control_inputs(), list[Node](), len(graph)
    has_refs = bool(graph.with_ops({"Snapshot"}) and graph.producing(lambda dtype: dtype.is_ref))
    for node in [node for node in graph.execution_order() if node.op in _IDLE or node in waiting]:
        if node in waiting and node.signature and not editor.guard.why_not_replace(node):
            loose += _drop_idle_controls(node, editor)
        if node.op in _IDLE and not (has_refs and node.op == "Snapshot") and _is_idle(node, editor):
            loose += node.producers
            waiting.update(node.consumers if node.control_inputs else node.control_users)
            editor.bypass(node, node.inputs)
            editor.context.changed("nodes removed")
    editor.remove_unused(loose)
    return bool(loose) or len(graph) < count


def _drop_idle_controls(node: Node, editor: Editor) -> list[Node]:
    """Remove the control inputs that order nothing, and return them."""
    read = {value.node for value in node.inputs} if node.op not in MERGE and not is_lowered(node) else set()
    idle = [
        control
        for control in node.control_inputs
        if editor.analyses.is_free(control) or (control in read and editor.is_own_anchor(control))
    ]
    editor.stop_waiting(node, idle)
    editor.context.changed("control edges removed", len(idle))
    return idle


def _is_idle(node: Node, editor: Editor) -> bool:
    inputs, controls, users = node.inputs, len(node.control_inputs), len(node.consumers)
    if controls * users > controls + users:
        return False
    if len(inputs) > 1 and not all(map(editor.analyses.is_free, inputs)):
        return False  # each of its outputs waits for all of them
    if any(v.node.op in BRANCHING and v.node.inputs[1:] and v.node.inputs[1].node.op == "LoopCond" for v in inputs):
        return False  # converters find a loop's body by it
    return editor.only_forwards(node, inputs) and not (
        editor.guard.must_stay(node) or editor.why_not_bypass(node, inputs)
    )
