"""tie-dynamic-shapes: an explicit shape beside every dynamic value."""

from graphxform import Context, Graph, Module, Node, Pass, Shape, Value, option, register_pass
from graphxform.analysis.reach import with_callees
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.control_flow import BRANCHING, ENTER, EXIT, MERGE, NEXT_ITERATION, mlir_op
from graphxform.ir.boundary import Boundary
from graphxform.ir.value import Use
from graphxform.passes.shapes.ties import NAMED, PLAIN, QUERY, TIE, add_part, role_of
from graphxform.rewriting.editor import Editor

_NEVER_TIED = BRANCHING | ENTER | MERGE | NEXT_ITERATION | {"_Arg"}
_OTHER_FRAME_OR_BRANCH = ENTER | EXIT | MERGE | NEXT_ITERATION
_QUERIES_IN_REACH = 32  # remembered for each node, which keeps sharing linear


@register_pass
class TieDynamicShapes(Pass):
    """Give every dynamic result a shape query and a tie, which its users then read.

        before   h = Tanh(x)         after   h = Tanh(x)
                 y = Relu(h)                 h/shape = Shape(h)
                                             h/tie = Reshape(h, h/shape)
                                             y = Relu(h/tie)

    Run `infer-shapes` first. An output's tie takes the output's name. Unranked and unread results, function
    arguments, refs and handles get no tie. Nor do Enter, Merge, Switch and NextIteration, by which converters
    recognize loops.
    """

    do_not_recurse_op_names: tuple[str, ...] = option(
        default=(),
        help="Ops whose function bodies, and all that those call, stay untied. MLIR's names work too: `tf.If` is If "
        "and StatelessIf.",
    )
    share: bool = option(default=False, help="Let values of provably the same shape share one query.")

    def run(self, module: Module, context: Context) -> None:
        barred = (node for node in module.nodes() if not _names_of(node).isdisjoint(self.do_not_recurse_op_names))
        untied = with_callees(module, (name for node in barred for name in node.callees))
        editor = Editor(context)
        proved = editor.analyses.proved if self.share else None
        for graph in editor.guard.graphs():
            if graph.function and graph.function.name in untied:
                context.skipped(graph, "under one of do_not_recurse_op_names")
            else:
                _tie_graph(graph, _Queries(proved, editor), editor)


def _names_of(node: Node) -> set[str]:
    """A node's op as a GraphDef and as MLIR name it, with and without the dialect."""
    names = {node.op, mlir_op(node.op, node.graph.module.functions)}
    return names | {f"tf.{name}" for name in names}


class _Queries:
    """Makes shape queries, and knows which ones a node may share: those that run whenever it does."""

    def __init__(self, proved: Shapes | None, editor: Editor) -> None:
        self._proved = proved
        self._editor, self._context = editor, editor.context
        self._in_reach: dict[Node, dict[Shape, Node]] = {}

    def visit(self, node: Node, sources: list[Node]) -> None:
        """Take note of a node and the producers of its inputs, which have been visited."""
        if self._proved is None or node.op in _OTHER_FRAME_OR_BRANCH or self._context.is_input(node):
            return
        known = [self._in_reach[source] for source in dict.fromkeys(sources) if source in self._in_reach]
        if known:
            self._in_reach[node] = known[0] if len(known) == 1 else _newest({k: v for d in known for k, v in d.items()})

    def query_for(self, value: Value) -> Node:
        """A query that gives the shape of a value of the node last visited."""
        node = value.node
        shape = self._proved[value].type.shape if self._proved else None
        in_reach = self._in_reach.get(node, {})
        if shape in in_reach and shape is not None:
            return in_reach[shape]
        query = add_part(self._editor, node, "Shape", [value], _name(value, "shape"), QUERY)
        query.outputs[0].type = query.outputs[0].type.with_shape([value.type.rank])
        self._context.changed("queries added")
        fed_apart = self._context.is_input(node) and len(node.outputs) > 1
        if shape is not None and None not in shape and not fed_apart:
            self._in_reach[node] = _newest(in_reach | {shape: query})
        return query


def _newest(queries: dict[Shape, Node]) -> dict[Shape, Node]:
    return queries if len(queries) <= _QUERIES_IN_REACH else dict(list(queries.items())[-_QUERIES_IN_REACH:])


def _tie_graph(graph: Graph, queries: _Queries, editor: Editor) -> None:
    order = [node for node in graph.execution_order() if not isinstance(node, Boundary)]
    for node, sources in [(node, [value.node for value in node.inputs]) for node in order]:
        queries.visit(node, sources)
        if node.op not in _NEVER_TIED and role_of(node) is None and not editor.guard.why_not_replace(node):
            _tie_node(node, queries, editor)


def _tie_node(node: Node, queries: _Queries, editor: Editor) -> None:
    context = editor.context
    dynamic = [value for value in node.outputs if _is_dynamic(value)]
    if not dynamic:
        return
    uses: dict[Value, list[Use]] = {}
    for value, use in node.output_uses():
        uses.setdefault(value, []).append(use)
    is_fetched = context.is_output(node) and not context.is_input(node)
    is_fetched &= not any(value.dtype.is_ref for value in node.outputs)
    ties = {}
    for value in dynamic:
        readers = [use for use in uses.get(value, ()) if role_of(use.node) is None]
        if readers or is_fetched:
            ties[value] = tie = add_part(
                editor, node, "Reshape", [value, queries.query_for(value)], _name(value, "tie"), PLAIN
            )
            tie.outputs[0].type = value.type
            editor.reroute(readers, tie.outputs[0])
    context.changed("values tied", len(ties))
    if is_fetched:
        values = [ties[value].outputs[0] if value in ties else value for value in node.outputs]
        editor.hand_over_name(node, values, "untied").attrs[TIE] = NAMED


def _is_dynamic(value: Value) -> bool:
    type = value.type
    is_plain = bool(type.dtype) and not type.dtype.is_ref and not type.dtype.is_handle
    return is_plain and type.shape is not None and not type.is_static


def _name(value: Value, part: str) -> str:
    return f"{value.port}/{part}" if value.port else part
