"""inline-calls: flat graphs, for the runtimes and the passes that do not look into functions."""

from collections import deque

from graphxform.analysis.dataflow import Dataflow
from graphxform.analysis.reach import direct_callee
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.errors import PipelineError
from graphxform.ir.closure import closure
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.islands import is_island
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.passes.control_flow.growth import Growth
from graphxform.passes.islands.obstacles import Obstacles
from graphxform.passes.islands.unwrap_islands import UnwrapIslands
from graphxform.pipeline.base import Pass, option
from graphxform.pipeline.context import Context
from graphxform.pipeline.registry import register_pass
from graphxform.rewriting.inlining import Body, expand
from graphxform.rewriting.scope import Scope

_KEEP_AS_CALL = ("_noinline", "api_implements", "_XlaMustCompile")


@register_pass
class InlineCalls(Pass):
    """Replace each call by a copy of the function's body, and remove the functions that this leaves unused.

        before   y = PartitionedCall(x) {f: square}      after   y/product = Mul(x, x)
                                                                 y = Identity(y/product)

    It inlines partitioned calls, stateful or not, functions that are called as ops, and islands, at any depth
    and in function bodies too. The copies are named after the call. They wait for its control inputs and stay
    in its loop or branch, and its results wait for the effects that it would run. If, Case and While stay.

    A call stays if its function is recursive or generic, has a gradient function of its own, is marked
    `_noinline`, `api_implements` or `_XlaMustCompile`, holds an unknown op or a resource of its own, or may
    return a dead tensor. So does a call that is an input, or that a saver runs.
    """

    max_nodes: int = option(
        default=200000, help="The most that further copies of one function may add. A kilobyte of data counts as one."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_nodes < 0:
            raise PipelineError("option 'max_nodes' cannot be negative")

    def run(self, module: Module, context: Context) -> None:
        if any(map(is_island, module.functions.values())):
            UnwrapIslands().run(module, context)  # which gives the nodes their own names back
        if module.functions:
            _Inliner(module, context, self.max_nodes).run()


class _Inliner:
    """Works from callers to callees, so that only the bodies that remain are ever expanded."""

    def __init__(self, module: Module, context: Context, max_nodes: int) -> None:
        self._module, self._context, self._max_nodes = module, context, max_nodes
        self._scope = Scope(module, context)
        self._growth = Growth(module)
        self._dying = Obstacles(module).dying_functions
        self._bodies: dict[tuple[Function, bool], Body | str] = {}

    def run(self) -> None:
        module, editable = self._module, set(self._scope.graphs())
        gradients = module._gradient_names()
        kept = {*module.exports.functions, *gradients, *self._growth.recursive}
        emptied = []
        for graph in (module.graph, *(module.functions[name].graph for name in self._growth.callers_first)):
            if (function := graph.function) and function.name not in kept and self._scope.calls.sites(function.name):
                emptied.append(function)
                continue
            if graph in editable:
                self._flatten(graph)
            kept.update(name for node in graph for name in node.callees)
        if emptied:
            module.remove_functions(*emptied)
            self._context.changed("functions removed", len(emptied))

    def _flatten(self, graph: Graph) -> None:
        flow = Dataflow(graph, self._dying)
        late = self._after_effects(graph, [])
        pending = deque((node, flow.is_confined(node), _slots(node, late)) for node in graph if direct_callee(node))
        while pending:
            call, is_confined, awaited = pending.popleft()
            function = direct_callee(call) if call in graph else None
            if function is None:
                continue
            body = self._against_call(call) or self._body(function, is_legacy=call.op == function.name)
            if isinstance(body, str):
                self._context.skipped(call, body)
                continue
            copies = expand(call, body, self._context, is_confined=is_confined, awaited=awaited)
            if inner := [node for node in copies if direct_callee(node)]:
                late = self._after_effects(function.graph, [function.arguments[slot] for slot in awaited])
                pending += [(copies[n], is_confined or body.flow.is_confined(n), _slots(n, late)) for n in inner]
            self._context.changed("calls inlined")

    def _after_effects(self, graph: Graph, arguments: list[Node]) -> set[Node]:
        """The nodes that cannot run without an effect, given the arguments of which that is so."""
        effects = filter(self._scope.effects.is_observable, graph)
        return set(closure([*arguments, *effects], lambda node: node.consumers))

    def _against_call(self, call: Node) -> str | None:
        if self._context.is_input(call):
            return "the call is an input"
        if self._scope.is_off_limits(call):
            is_faulty = call in self._scope.faulty
            return "TensorFlow would refuse the call" if is_faulty else "a saver, a loader or a compiler looks for it"
        return _marked(call)

    def _body(self, function: Function, *, is_legacy: bool) -> Body | str:
        """What to copy, or why not."""
        if (function, is_legacy) not in self._bodies:
            body = Body.of(function, self._scope, is_legacy=is_legacy)
            self._bodies[function, is_legacy] = self._against_function(function) or self._against_body(body) or body
        return self._bodies[function, is_legacy]

    def _against_function(self, function: Function) -> str | None:
        if function.name in self._growth.recursive:
            return "the function is recursive"
        if function.is_generic:
            return "the function is generic"
        if function.gradient:
            return "the function has a gradient of its own"
        if not self._scope.faulty.isdisjoint(function.graph._vertices):
            return "TensorFlow would refuse the function as it is"
        if any(port.dtype.is_ref for port in (*function.arguments, *function.results)):
            return "the function takes or returns a ref"
        if self._growth.added_by(function.name) > self._max_nodes:
            return "the copies of the function would exceed max_nodes"
        return None if is_island(function) else _marked(function)

    def _against_body(self, body: Body) -> str | None:
        if body.function.name in self._dying or any(map(body.flow.is_confined, body.must_run)):
            return "the function may return a dead tensor"
        for node in body.nodes:
            if node.signature is None or node.op in PLACEHOLDERS:
                return "the function has an unknown op or a placeholder"
            if node.signature.is_stateful and node.attrs.get("shared_name") == "":
                return "the function has a resource of its own, which copies would not share"
        return None


def _slots(call: Node, sources: set[Node]) -> list[int]:
    return [slot for slot, value in enumerate(call.inputs) if value.node in sources]


def _marked(owner: Node | Function) -> str | None:
    return next((f"it is marked {name}" for name in _KEEP_AS_CALL if owner.attrs.get(name)), None)
