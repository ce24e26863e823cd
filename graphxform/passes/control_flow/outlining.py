"""Outlining: checking that the nodes of a loop or branch can move, and copying them into a function."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from graphxform import Argument, DType, Function, Graph, Node, Shape, Tensor, Value
from graphxform.analysis.scopes import Scope, Scopes
from graphxform.dialect.control_flow import ENTER, EXIT, LOWERED, MERGE, V1_CONTROL_FLOW
from graphxform.dialect.traits import WITHOUT_REF
from graphxform.errors import Declined
from graphxform.ir.closure import closure
from graphxform.ir.fingerprint import checksum_of
from graphxform.ir.names import NameMaker, port_name
from graphxform.ir.order import is_back_edge
from graphxform.rewriting.editor import Editor, identity_op

_ARGUMENTS_PER_NODE, _SPARE_ARGUMENTS = 2, 2000
REFS = "it works on a ref variable, which no function can take"
TANGLED = "its Switches and Merges do not nest as a conditional's or a loop's do"


class End(NamedTuple):
    """What a function returns, and the nodes that this waits for."""

    value: Value | Tensor
    after: Sequence[Node] = ()


class Outliner:
    """Replaces the loops and conditionals of one graph, inner ones first. The graph runs as it did after each."""

    def __init__(self, editor: Editor, graph: Graph) -> None:
        self.editor, self.graph, analyses = editor, graph, editor.analyses
        self.scopes = Scopes(graph, analyses.flow(graph), editor.context.is_input)
        self._position = {node: index for index, node in enumerate(graph.execution_order())}
        self._horizon = 0  # up to this position, a node may now come before one that it followed
        self.free = {node for node in graph if not analyses.follows_effects(node)}
        self._spare_arguments = _ARGUMENTS_PER_NODE * len(graph) + _SPARE_ARGUMENTS
        self.gates: set[Node] = set()  # that only keep the constants of a raised loop in their scope
        self._loose = set(analyses.effects.find(graph, analyses.effects.is_observable)) if graph.function else set()
        self._shapes = {
            node: analyses.fact(node.outputs[0]).type.anonymous().shape for node in graph.with_ops(MERGE | ENTER)
        }
        self.levels: dict[Node, int] = {}  # the most loops and conditionals that a node comes after, one by one
        for node in graph.execution_order():
            before = max((self.levels.get(producer, 0) for producer in node.producers), default=0)
            self.levels[node] = before + (node.op in MERGE or node.op in EXIT)

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        """Some nodes in the order in which they ran."""
        return sorted(nodes, key=lambda node: (self._position.get(node, 0), node.name))

    def shape_of(self, merge: Node) -> Shape | None:
        """What is proved of all the values that a Merge or an Enter gives."""
        return self._shapes.get(merge)

    # Judging

    def check(self, members: Collection[Node], parts: Collection[Node], ends: Collection[Node]) -> None:
        """Raise unless some nodes can go. `parts` are the construct's own dataflow ops, and `ends` lead out of it."""
        context = self.editor.context
        for node in self.in_order([*members, *ends]):
            if node.op in WITHOUT_REF or (
                node not in parts and any(v.dtype.is_ref for v in (*node.inputs, *node.outputs))
            ):
                raise Declined(REFS)
            reason = self.editor.guard.why_not_replace(node, by_copy=node not in parts and node not in ends)
            if reason := "it is an input" if context.is_input(node) else reason:
                raise Declined(f"of a node in it, {reason}")
            if node in ends:
                continue
            if context.is_preserved(node):
                raise Declined("a preserved name lies inside it; name your outputs with --outputs")
            if node.signature is None or not (node in parts or all(value.dtype for value in node.inputs)):
                raise Declined("it holds an op that is not registered")
            if (node.op in V1_CONTROL_FLOW and node not in parts) or not all(
                u in members or u in ends for u in node.consumers
            ):
                raise Declined(f"{TANGLED}, or it holds a loop or a conditional that stays")

    def check_unneeded(self, members: Iterable[Node], needed: Collection[Node]) -> None:
        """Raise if a node that nothing needs may run all the same, as in a function that is called as an op."""
        if any(node in self._loose and node not in needed for node in members):
            raise Declined("it has an effect that no result waits for")

    def check_growth(self, members: Collection[Node]) -> None:
        """Raise once too many tensors are handed down from function to function, which is quadratic in the depth."""
        self._spare_arguments -= len({value for node in members for value in node.inputs if value.node not in members})
        if self._spare_arguments < 0:
            raise Declined("it is nested so deeply that its functions would need too many arguments")

    def closes_a_cycle(self, ends: Sequence[Node], entries: Collection[Node]) -> bool:
        """Whether one of the ends leads to one of the entries, so that no single node can stand for them all."""
        last = max(self._horizon, *(self._position.get(node, 0) for node in entries))

        def onward(node: Node) -> list[Node]:
            return [u for u in node.consumers if self._position.get(u, 0) <= last and not is_back_edge(node, u)]

        return len(ends) > 1 and not closure(ends, onward).isdisjoint(entries)

    # Building

    def add(self, scope: Scope, beside: Node, op: str, inputs: Sequence[Value] = (), **settings: Any) -> Value:
        """Add a node to the graph that is being raised, and return its first output."""
        node = self.scopes.place(self.editor.add(beside, op, inputs, **settings), scope)
        self._position[node] = self._position.get(beside, 0)
        return node.outputs[0]

    def passed(self, gate: Node, scope: Scope, waits: Sequence[Node]) -> Value:
        """What a Switch or an Enter passes on, once all that it waits for has run."""
        value, attrs = gate.inputs[0], {"T": gate.outputs[0].dtype}
        return (
            self.add(scope, gate, "Identity", [value], attrs=attrs, name="value", after=waits)
            if waits or not value.dtype
            else value
        )

    def behind(
        self, ends: Iterable[End], is_inside: Callable[[Node], bool], skip: Callable[[Node, Node], bool]
    ) -> set[Node]:
        """The nodes that some ends need, as far as the first that is not inside. Skipped control edges do not count."""

        def sources(node: Node) -> list[Node]:
            controls = (control for control in node.control_inputs if not skip(control, node))
            return [*(value.node for value in node.inputs), *controls] if is_inside(node) else []

        values = (end.value.node for end in ends if isinstance(end.value, Value))
        return closure([*values, *(node for end in ends for node in end.after)], sources)

    def function(
        self,
        arguments: Sequence[tuple[str, DType]],
        entering: Mapping[Value | Node, int],
        nodes: Sequence[Node],
        ends: Sequence[End],
        skip: Callable[[Node, Node], bool],
        first: Callable[[Function], list[Value]] | None = None,
    ) -> Function:
        """A function with copies of some nodes, which read an argument for each value or node that is `entering`.

        `first` makes the results that come before the ends.
        """
        module = self.graph.module
        function = module.add_function(module.unique_function_name("unfinished"))
        body, taken, maker = function.graph, {node.name for node in nodes}, NameMaker()
        names = (maker.make(port_name(stem), taken, body) for stem, _ in arguments)
        values = [function.add_argument(name, dtype) for name, (_, dtype) in zip(names, arguments, strict=True)]
        twins: dict[Any, Any] = {k: values[i] if isinstance(k, Value) else values[i].node for k, i in entering.items()}
        skipped = [(control, node) for node in nodes for control in node.control_inputs if skip(control, node)]
        for control, node in skipped:
            self.editor.stop_waiting(node, [control])
        for node, copy in body.copy_nodes(nodes, inputs=twins).items():
            twins.update(zip((node, *node.outputs), (copy, *copy.outputs), strict=True))
        for control, node in skipped:  # a part that stays may share the node
            self.editor.wait_for(node, [control])
        results: list[tuple[Value, Sequence[Node]]] = [(value, ()) for value in (first(function) if first else ())]
        for source, after in ends:
            results.append((twins[source] if isinstance(source, Value) else self.editor.constant(body, source), after))
        for index, (value, after) in enumerate(results):
            if after or isinstance(value.node, Argument):
                waits = [twins[node] for node in after]
                value = self.editor.add(body, "Identity", [value], name="result", after=waits).outputs[0]
            function.add_result(f"result_{index}", value)
        for node in body.with_ops({"AccumulateNV2"}):  # which a session expands only before it lowers an If or a While
            self.editor.substitute(node, self.editor.add(node, "AddN", node.inputs))
        return function

    def finish(self, function: Function, name: str) -> Function:
        """Name a function after its contents, since two graphs can share a `tf.Graph` only if namesakes are equal."""
        module = self.graph.module
        module.rename_uncalled(function, module.unique_function_name(f"{port_name(name)}_{checksum_of(function):08x}"))
        return function

    def add_op(self, op: str, name: str, scope: Scope, inputs: Sequence[Value], attrs: Mapping[str, Any]) -> Node:
        """Add the If or While. A session lowers it again, and so prunes it output by output as it did the original."""
        functions = (self.graph.module.functions[item.name] for item in attrs.values() if hasattr(item, "attrs"))
        op = op if any(function.is_stateful for function in functions) else f"Stateless{op}"
        node = self.editor.add(self.graph, op, inputs, name=name, attrs={**attrs, LOWERED: True})
        return self.scopes.place(node, scope)

    def replace(self, ends: Mapping[Node, Sequence[Value]], entries: Collection[Node], scope: Scope) -> None:
        """Put an Identity of the same name in the place of each Merge or Exit."""
        last = max((self._position.get(node, 0) for node in entries), default=0)
        if any(self._position.get(end, 0) < last for end in ends):
            self._horizon = max(self._horizon, last)
        for end, values in ends.items():
            self._position.setdefault(values[0].node, self._position.get(end, 0))
            stand_in = self.editor.add(end, identity_op(len(values)), values)
            for new, old in zip(stand_in.outputs, end.outputs, strict=False):
                new.type = old.type if self.scopes[end] is scope else new.type
            self.scopes.place(stand_in, scope)
            self._position[stand_in], self.levels[stand_in] = self._position.get(end, 0), self.levels.get(end, 0)
            if end in self.free:
                self.free.add(stand_in)
            self.editor.substitute(end, stand_in)


def scope_name(node: Node, default: str) -> str:
    """The name scope of a Merge or an Exit, which is what its author called the construct."""
    return node.name.rpartition("/")[0] or default
