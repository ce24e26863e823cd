"""The state of a frozen graph that no result depends on."""

from collections import Counter

from graphxform import Context, Node
from graphxform.analysis.reach import upstream
from graphxform.analysis.resources import holders, needed_steps
from graphxform.dialect.state import INITIALIZER, writes_variable
from graphxform.ir.closure import closure
from graphxform.rewriting.editor import Editor


def release_unread_state(context: Context, *, with_updates: bool) -> bool:
    """Stop waiting for what only sets up such state, or also only updates it. Return whether anything did wait."""
    module, initializer = context.module, context.module.graph[INITIALIZER]
    if initializer.op != "NoOp" or module.exports.has_signatures:
        return False
    editor = Editor(context)
    has_bypassed = with_updates and _bypass_idle_variables(editor)
    used = upstream(node for node in context.required_in(module.graph) if node is not initializer)
    needed = set(needed_steps(module, [initializer], used))
    steps = (step for step in initializer.control_inputs if step.op != "NoOp" and step not in needed)
    idle = [step for step in steps if holders(module, upstream([step]))]
    editor.stop_waiting(initializer, idle)
    return has_bypassed or bool(idle)


def _bypass_idle_variables(editor: Editor) -> bool:
    """What waited for the nodes on such a variable waits for all that those did, other than their operands."""
    graph, analyses = editor.module.graph, editor.analyses
    states = holders(editor.module, graph)
    sharers, has_bypassed = Counter(states.values()), False
    for variable in graph.with_ops({"VarHandleOp"}, in_order=True):
        fed = closure([variable], lambda node: [use.node for _, use in node.output_uses()])
        if sharers[states[variable]] > 1 or not all(_is_private(node, variable, editor) for node in fed):
            continue
        for waiter in [user for node in graph if node in fed for user in node.control_users if user not in fed]:
            inner = closure(fed.intersection(waiter.control_inputs), lambda node: fed.intersection(node.producers))  # noqa: B023
            outer = [source for node in inner for source in node.producers if source not in fed]
            editor.wait_for(waiter, sorted(filter(analyses.follows_effects, outer), key=lambda node: node.name))
            editor.stop_waiting(waiter, inner.intersection(waiter.control_inputs))
            has_bypassed = True
    return has_bypassed


def _is_private(node: Node, variable: Node, editor: Editor) -> bool:
    """Whether nothing but the variable itself shows that a node ran."""
    if editor.context.is_preserved(node) or editor.analyses.is_confined(node) or node.callees:
        return False
    if writes_variable(node.op):
        return node.inputs[0].node is variable
    return not editor.analyses.effects.is_observable(node)
