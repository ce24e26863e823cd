"""insert-logging: have TensorFlow print tensors as it computes them."""

from collections.abc import Sequence

from graphxform import Context, Module, Node, Pass, PipelineError, Value, option, register_pass
from graphxform.analysis.effects import is_call
from graphxform.dialect.control_flow import V1_CONTROL_FLOW
from graphxform.ir.value import Use
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.guard import Guard

_SUFFIX = "__print__"


@register_pass
class InsertLogging(Pass):
    """Put a Print after nodes, so that TensorFlow writes their results to stderr as it computes them.

        before   h = Relu(x)        after   h = Relu(x)
                 y = Sin(h)                 h__print__ = Print(h, h)
                                            y = Sin(h__print__)

    A node is logged if it passes both filters and another node reads it, so a last output is not. Handles, ref
    variables, unknown dtypes and TensorFlow 1's control-flow ops are left out. `remove-nodes(op=Print, max_inputs=9)`
    takes the logging out again.
    """

    op: tuple[str, ...] = option(default=(), help="Only nodes of these ops.")
    prefix: tuple[str, ...] = option(default=(), help="Only nodes whose names start with one of these.")
    message: str = option(default="", help="Text to put before the values.")
    show_name: bool = option(default=False, help="Start with the name of the Print, between semicolons.")
    show_op: bool = option(default=False, help="Start with the node's op, between semicolons.")
    first_n: int = option(default=-1, help="Log only this many runs of each node, or all if it is negative.")
    summarize: int = option(default=1024, help="Show at most this many elements of each tensor.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if max(abs(self.first_n), abs(self.summarize)) >= 1 << 31:
            raise PipelineError("the options 'first_n' and 'summarize' must fit in 32 bits")

    def run(self, module: Module, context: Context) -> None:
        editor = Editor(context)
        guard = editor.guard
        nodes = [node for graph in guard.graphs() for node in graph if self._is_wanted(node)]
        if not nodes and (self.op or self.prefix):
            context.note("no node passes the filters")
        for node in nodes:
            if (
                reason := "it is part of a loop or a conditional"
                if node.op in V1_CONTROL_FLOW
                else guard.why_not_replace(node)
            ):
                context.skipped(node, reason)
                continue
            read = _printable_uses(node, guard)
            if any(self._is_logged_by(use.node, node) for uses in read.values() for use in uses):
                continue
            is_piecemeal = is_call(node) or context.is_input(node)
            for value, uses in read.items():
                if is_piecemeal or value is next(iter(read)):
                    self._log(value, [value] if is_piecemeal else list(read), uses, editor)
            context.changed("nodes logged", bool(read))

    def _is_wanted(self, node: Node) -> bool:
        is_chosen = node.op in (self.op or [node.op]) and node.name.startswith(self.prefix or "")
        return is_chosen and not (node.op == "Print" and _SUFFIX in node.name)

    def _message(self, node: Node) -> str:
        return f";{node.op};" * self.show_op + f";{node.name}{_SUFFIX};" * self.show_name + self.message

    def _is_logged_by(self, reader: Node, node: Node) -> bool:
        return reader.op == "Print" and _SUFFIX in reader.name and reader.attrs["message"] == self._message(node)

    def _log(self, value: Value, shown: Sequence[Value], uses: Sequence[Use], editor: Editor) -> None:
        graph = value.node.graph
        attrs = {"T": value.dtype, "U": [item.dtype for item in shown], "message": self._message(value.node)}
        attrs |= {"first_n": self.first_n, "summarize": self.summarize}
        printer = editor.add(graph, "Print", [value, *shown], name=value.node.name + _SUFFIX, attrs=attrs)
        printer.outputs[0].type = value.type
        editor.reroute(uses, printer.outputs[0])


def _printable_uses(node: Node, guard: Guard) -> dict[Value, list[Use]]:
    """The uses that can read a Print instead, for each output that has some, in the order of the outputs."""
    uses: dict[Value, list[Use]] = {}
    for value, use in sorted(node.output_uses(), key=lambda pair: pair[0].port):
        if value.dtype and not (value.dtype.is_ref or value.dtype.is_handle or use.node in guard.faulty):
            uses.setdefault(value, []).append(use)
    return uses
