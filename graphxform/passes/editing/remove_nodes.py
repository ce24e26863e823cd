"""remove-nodes: splice out the nodes of some ops."""

from graphxform import Context, Module, Node, Pass, PipelineError, Value, option, register_pass
from graphxform.dialect.control_flow import V1_CONTROL_FLOW
from graphxform.dialect.traits import PASS_THROUGH
from graphxform.rewriting.editor import Editor


@register_pass
class RemoveNodes(Pass, lossy=True):
    """Remove the nodes of some ops, so that their consumers read their first input instead.

        remove-nodes(op=Identity, op=CheckNumerics)

        before   a = CheckNumerics(x, ^c)        after   y = Relu(x, ^c)
                 y = Relu(a)

    Whether the op changes its input is not checked; `remove-identities` is the safe choice. Each output of an
    IdentityN becomes the matching input. A node stays if it is preserved, makes or anchors a TensorFlow 1 loop or
    branch, changes the dtype, has a later output that is read, or has control edges that a function's result depends
    on.
    """

    op: tuple[str, ...] = option(help="The ops to remove.")
    max_inputs: int = option(default=1, help="Leave the nodes that have more data inputs than this.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.op or self.max_inputs < 1:
            raise PipelineError("option 'op' must name an op, and 'max_inputs' must be at least 1")

    def run(self, module: Module, context: Context) -> None:
        editor = Editor(context)
        for graph in editor.guard.graphs():
            nodes = [node for node in graph.with_ops(self.op, in_order=True) if not context.is_preserved(node)]
            # Producers go first, so that each use moves once. Those that stayed may then have lost what held them.
            for node in (*nodes, *reversed(nodes)):
                if node in graph and not self._obstacle(node, editor):
                    if node.op not in (*PASS_THROUGH, "Print"):
                        for _, use in node.output_uses():
                            use.node.doubt_shapes()
                    editor.bypass(node, _passed_on(node))
                    context.changed("nodes removed")
            for node in filter(graph.__contains__, nodes):
                context.skipped(node, self._obstacle(node, editor) or "its neighbours held it")

    def _obstacle(self, node: Node, editor: Editor) -> str | None:
        inputs, used = node.inputs, [value for value, _ in node.output_uses()]
        if not 1 <= len(inputs) <= self.max_inputs:
            return "it has no data input, or more than max_inputs"
        if node.op in V1_CONTROL_FLOW or any(map(editor.analyses.is_confined, inputs[1:])):
            return "it is part of a loop or a conditional"
        if any(value.port >= len(_passed_on(node)) for value in used):
            return "a later output is read"
        if any(_differ_in_dtype(value, inputs[value.port]) for value in used):
            return "it changes the dtype"
        return editor.why_not_bypass(node, _passed_on(node))


def _passed_on(node: Node) -> tuple[Value, ...]:
    return node.inputs if node.op == "IdentityN" else node.inputs[:1]


def _differ_in_dtype(output: Value, source: Value) -> bool:
    return bool(output.dtype and source.dtype) and output.dtype not in (source.dtype, source.dtype.base)
