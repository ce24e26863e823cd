"""Putting a copy of a function's body in the place of a call, or of an If or Case whose branch is known.

TensorFlow runs a body in one of two ways, and the copy must do the same. As a *kernel*, it takes all its inputs and
runs all its effects for any result. In a *lowered* If or Case, a result needs only what it reads, and the control
results run only for a node that waits.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from operator import or_
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from graphxform.analysis.ancestry import ancestry
from graphxform.analysis.effects import is_lowered
from graphxform.analysis.inlining_cost import InliningCost
from graphxform.analysis.reach import direct_callee, downstream, upstream
from graphxform.dialect.control_flow import CALL_FORMS, MUST_COMPILE, PARTITIONED_CALL
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.hints import drop_hint
from graphxform.ir.islands import is_island
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.inlined_names import InlinedNames

MAX_NODES = 200000
_KEEP_AS_CALL = ("_noinline", "api_implements", MUST_COMPILE)
_UNSURE = "it may have effects that no result waits for, which run or not as Grappler decides"


class Expansion(NamedTuple):
    """One copy of a function's body."""

    results: list[Value]
    effects: list[Node]  # what to wait for, so that the copy has all the effects that its caller would run
    nodes: list[Node]


class Inliner:
    """Inlines functions, as long as further copies of each add no more than `max_nodes`.

    With `for_inference`, the marks that keep a call for the sake of gradients or of speed do not count.
    """

    def __init__(self, editor: Editor, max_nodes: int = MAX_NODES, *, for_inference: bool = False) -> None:
        self._names = InlinedNames()
        self._editor, self._analyses, self._max_nodes = editor, editor.analyses, max_nodes
        self._for_inference = for_inference
        self._bodies: dict[tuple[Function, bool, int], _Body] = {}

    @cached_property
    def growth(self) -> InliningCost:
        """The sizes and the order of the functions."""
        return InliningCost(self._editor.module)

    def remaining_graphs(self) -> Iterator[Graph]:
        """The graphs to work on, callers first. One that this work leaves unused is skipped, and then removed."""
        editor, module = self._editor, self._editor.module
        kept, editable = (
            {*module.exports.functions, *module.gradient_functions(), *self.growth.recursive},
            editor.guard.graphs(),
        )
        is_editable, calls, emptied = set(editable).__contains__, self._analyses.calls, []
        for graph in (module.graph, *(module.functions[name].graph for name in self.growth.callers_first)):
            if (function := graph.function) and function.name not in kept and calls.sites(function.name):
                emptied.append(function)
                continue
            if is_editable(graph):
                yield graph
            kept.update(name for node in graph for name in node.callees)
        if emptied:
            module.remove_functions(*emptied)
            editor.context.changed("functions removed", len(emptied))

    def why_not_inline(self, call: Node, function: Function) -> str | None:
        """Why a node cannot be replaced by the body of a function that it runs, if so."""
        context, body = self._editor.context, self._body(call, function)
        if reason := "the call is an input" if context.is_input(call) else self._editor.guard.why_not_replace(call):
            return reason
        if is_lowered(call):
            bodies = self._bodies_of(call)
            if context.is_preserved(call) and any(other.must_run for other in bodies):
                return "it runs more when it is fetched than when it is read"
            is_vague = any(other.has_island or (other.has_lowered and other is not body) for other in bodies)
            if is_vague and self._awaited(call):
                return "which effects it runs depends on a branch that is not taken"
        is_unsure = self._is_unsure(call) or function.name in self._with_unsure_calls
        if is_unsure or ((body.has_loose_effects or body.calls_effects) and _runs_unpruned(call)):
            return _UNSURE
        if function.name in self.growth.recursive:
            return "the function is recursive"
        if self.growth.added_by(function.name) > self._max_nodes:
            return "the copies of the function would exceed max_nodes"
        return (None if self._for_inference else _marked(call) or body.mark) or body.obstacle

    def inline(self, call: Node, function: Function) -> list[Node]:
        """Replace a node by the function that it runs, and return the copies of the body's nodes."""
        editor, body, is_free = self._editor, self._body(call, function), self._analyses.is_free
        own, inputs = _split_inputs(call)
        is_kernel = not is_lowered(call)
        # That a call starts only once it has all its inputs shows in a loop or a branch, and in the order of effects.
        is_gated = is_kernel and (body.touches_state or self._analyses.is_confined(call))
        waits = [*call.control_inputs, *(wait for value in own for wait in editor.waits_behind(value))]
        waits += [editor.anchor(value) for value in inputs if is_gated and not is_free(value)]
        gate = [editor.add(call, "NoOp", name="start", after=waits)] if waits else []
        awaited = {} if is_gated else self._awaited(call)
        twins = self._copy(call, body, inputs, gate, f"{self._names.scope_for(call)}/")

        def inputs_for(port: int | None) -> list[Node]:
            """The anchors of the inputs with effects that a result, or the end, must wait for but does not read."""
            needed = -1 if is_kernel else reduce(or_, (other.needs(port) for other in self._bodies_of(call)))
            return [editor.anchor(v) for slot, v in awaited.items() if (needed & ~body.needs(port)) >> slot & 1]

        must_run = [twins[node] for node in body.must_run]
        is_only_read = len(call.outputs) == 1 and not call.control_users
        unlisted = [] if is_only_read else body.with_effects.values()
        effects = [*must_run, *(editor.anchor(twins[value]) for value in unlisted)] if is_kernel else []
        done = [editor.add(call, "NoOp", name="done", after=effects)] if effects else []
        results = []
        for port, result in enumerate(function.results):
            after = [*done, *(inputs_for(port) if awaited else ())]
            results.append(editor.add(call, "Identity", [twins[result.inputs[0]]], name=result.name, after=after))
        end = None
        if call.control_users or not results:
            after = [*gate, *(done or must_run), *(inputs_for(None) if awaited else ())]
            end = editor.add(call, "NoOp", name="end", after=after)
            editor.move_waits(call, end)
        copies = [twins[node] for node in body.nodes]
        stand_in = results[0] if len(results) == 1 else None if results else end
        editor.replace(call, [result.outputs[0] for result in results], stand_in)
        editor.remove_unused([*gate, *done, *(twin for twin in twins.values() if isinstance(twin, Node))])
        return copies

    def why_not_expand(self, call: Node) -> str | None:
        """Why the functions of an If, a Case or a While cannot be copied into its graph, if so."""
        editor, functions = self._editor, self._editor.module.functions
        if (
            reason := "it is an input"
            if editor.context.is_input(call)
            else editor.guard.why_not_replace(call) or _marked(call)
        ):
            return reason
        references = (reference for attr in call.attrs.raw.values() for reference in attr.items("func"))
        if any(reference.attrs or reference.name not in functions for reference in references):
            return "the function is generic"
        if not self._with_unsure_calls.isdisjoint(call.callees):
            return _UNSURE
        if not self.growth.recursive.isdisjoint(call.callees):
            return "the function is recursive"
        if any(self.growth.added_by(name) > self._max_nodes for name in call.callees):
            return "the copies of the function would exceed max_nodes"
        return next(filter(None, (body.mark or body.obstacle for body in self._bodies_of(call))), None)

    def expand(self, call: Node, function: Function, inputs: Sequence[Value], gate: list[Node], name: str) -> Expansion:
        """Add a copy of one of the functions of an If, a Case or a While, whose nodes are named under `name`.

        It reads `inputs`, and starts after `gate`. Some of it may be unused.
        """
        body = self._body(call, function)
        twins = self._copy(call, body, inputs, gate, f"{name}/")
        unlisted = () if is_lowered(call) else body.with_effects.values()
        effects = [*(twins[node] for node in body.must_run), *(self._editor.anchor(twins[v]) for v in unlisted)]
        nodes = [twins[vertex] for vertex in (*function.arguments, *body.nodes)]
        return Expansion([twins[result.inputs[0]] for result in function.results], effects, nodes)

    def _copy(
        self, call: Node, body: "_Body", inputs: Sequence[Value], gate: list[Node], prefix: str
    ) -> dict[Any, Any]:
        """Copy a body, and return the twin of each of its vertices and values."""
        twins: dict[Any, Any] = {}
        for argument, value in zip(body.function.arguments, inputs, strict=True):
            is_awaited = argument.control_users and not self._editor.is_own_anchor(value.node)
            if gate or value.dtype.is_ref or is_awaited:
                value = self._editor.add(call, "Identity", [value], name=argument.name, after=gate).outputs[0]
            twins[argument.value], twins[argument] = value, value.node
        for node, copy in call.graph.copy_nodes(body.nodes, inputs=twins, prefix=prefix).items():
            twins.update(zip((node, *node.outputs), (copy, *copy.outputs), strict=True))
            copy.device = call.device if _runs_as_op(call) else node.device or call.device  # an op has one device
            drop_hint(copy)  # which may have been for another caller
            if not node.producers:
                self._editor.wait_for(copy, gate)
        return twins

    def _is_unsure(self, call: Node) -> bool:
        """Whether a node is a partitioned call inside a function, with an effect that no read result needs."""
        function = direct_callee(call) if call.graph.function and not _runs_as_op(call) else None
        if function is None or not self._analyses.effects.is_observable(call):
            return False
        body, read = self._body(call, function), {value.port for value, _ in call.output_uses()}
        return body.has_loose_effects or (body.has_unlisted_effects and not read.issuperset(body.with_effects))

    @cached_property
    def _with_unsure_calls(self) -> set[str]:
        return self._analyses.calls.containing(lambda node: node.op in CALL_FORMS and self._is_unsure(node))

    def _awaited(self, call: Node) -> dict[int, Value]:
        """The inputs that have effects behind them, by the position of their argument."""
        inputs = enumerate(_split_inputs(call)[1])
        return {slot: value for slot, value in inputs if self._analyses.follows_effects(value.node)}

    def _body(self, call: Node, function: Function) -> "_Body":
        key = function, _runs_as_op(call), function.graph.revision
        if key not in self._bodies:
            self._bodies[key] = _Body(function, self._editor, runs_all=key[1])
        return self._bodies[key]

    def _bodies_of(self, call: Node) -> list["_Body"]:
        functions = self._editor.module.functions
        return [self._body(call, functions[name]) for name in call.callees if name in functions]


class _Body:
    """What a call runs of a function: what its results and control results need, or with `runs_all` every effect."""

    def __init__(self, function: Function, editor: Editor, *, runs_all: bool) -> None:
        self.function, self._editor = function, editor
        graph, effects = function.graph, editor.analyses.effects
        self.must_run = [node for result in function.control_results for node in result.control_inputs]
        needed = upstream([*function.results, *self.must_run])
        loose = [node for node in graph if node not in needed]
        self.has_loose_effects = any(map(effects.is_observable, loose))
        self.must_run += [n for n in loose if runs_all and (effects.is_observable(n) or effects.uses_step_locals(n))]
        certain = upstream(self.must_run)
        self.nodes = [node for node in graph if node in needed or node in certain]
        self.has_lowered = any(map(is_lowered, self.nodes))
        # A session inlines an island before it prunes, so a result may need fewer arguments than the call reads.
        self.has_island = any(callee and is_island(callee) for callee in map(direct_callee, self.nodes))
        self.calls_effects = any(node.callees and effects.is_observable(node) for node in self.nodes)
        touching = [node for node in self.nodes if effects.touches_state(node)]
        self.touches_state = bool(touching)
        unlisted = [node for node in touching if node not in certain or is_lowered(node)]
        self.has_unlisted_effects, after = any(map(effects.is_observable, unlisted)), downstream(unlisted)
        self.with_effects = {
            i: v for i, result in enumerate(function.results) for v in result.inputs if v.node in after
        }

    def needs(self, port: int | None) -> int:
        """A bit mask of the arguments that result `port` surely needs, or that the control results do if it is None."""
        ends = self.function.control_results if port is None else self.function.results[port : port + 1]
        return reduce(or_, map(self._arguments_behind.__getitem__, ends), 0)

    @cached_property
    def _arguments_behind(self) -> dict[Node, int]:
        graph, arguments = self.function.graph, self.function.arguments
        return ancestry(graph.execution_order(), arguments, lambda node: () if is_lowered(node) else node.producers)

    @cached_property
    def obstacle(self) -> str | None:
        """Why the body cannot be copied into any caller, if so."""
        function, analyses = self.function, self._editor.analyses
        if function.is_generic:
            return "the function is generic"
        if not self._editor.guard.faulty.isdisjoint(function.graph.vertices):
            return "TensorFlow would refuse the function as it is"
        if any(port.dtype.is_ref for port in (*function.arguments, *function.results)):
            return "the function takes or returns a ref"
        if function.name in analyses.returning_dead or any(map(analyses.is_confined, self.must_run)):
            return "the function may return a dead tensor"
        for node in self.nodes:
            if node.signature is None or node.op in PLACEHOLDERS:
                return "the function has an unknown op or a placeholder"
            if node.op == "TemporaryVariable" or (node.signature.is_stateful and node.attrs.get("shared_name") == ""):
                return "the function has a resource of its own, which copies would not share"
        return None

    @property
    def mark(self) -> str | None:
        """Why the function's author wants it to stay one, if so."""
        if self.function.gradient:
            return "the function has a gradient of its own"
        return None if is_island(self.function) else _marked(self.function)


def _split_inputs(call: Node) -> tuple[Sequence[Value], Sequence[Value]]:
    """The inputs that a node reads itself, such as a predicate, and those that it passes on."""
    count = CALL_FORMS.get(call.op, PARTITIONED_CALL).own_inputs
    return call.inputs[:count], call.inputs[count:]


def _runs_as_op(call: Node) -> bool:
    """Whether a node runs its function as an op would: on one device, and with every stateful node."""
    return CALL_FORMS.get(call.op) is not PARTITIONED_CALL and not is_lowered(call)


def _runs_unpruned(call: Node) -> bool:
    """Whether a call turns Grappler off for its body, which is all that would prune stateful nodes there."""
    from tensorboard.compat.proto.config_pb2 import ConfigProto

    config = call.attrs.get("config_proto") or b""
    with suppress(DecodeError):
        parsed = ConfigProto.FromString(config.encode() if isinstance(config, str) else config)
        return bool(parsed.graph_options.rewrite_options.disable_meta_optimizer)
    return True


def _marked(owner: Node | Function) -> str | None:
    return next((f"it is marked {name}" for name in _KEEP_AS_CALL if owner.attrs.get(name)), None)
