"""lower-control-flow: the executor's frames, Switches and Merges in the place of While, If and Case."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from graphxform import Context, DType, Function, Module, Node, Pass, Value, register_pass
from graphxform.analysis.effects import is_lowered
from graphxform.analysis.reach import bodies_of, condition_and_body, direct_callee, with_callees
from graphxform.dialect.control_flow import CALL_FORMS, CASE, ENTER, FUNCTIONAL, KEPT_BY_GRAPPLER, MUST_COMPILE, WHILES
from graphxform.dialect.traits import SELECTS
from graphxform.ir.closure import closure
from graphxform.ir.islands import is_island
from graphxform.ir.names import NameMaker
from graphxform.ir.value import Use
from graphxform.passes.control_flow.loop_variables import invariants
from graphxform.passes.islands.unwrap_islands import UnwrapIslands
from graphxform.rewriting.editor import Editor, identity_op
from graphxform.rewriting.inlining import Expansion, Inliner


@register_pass
class LowerControlFlow(Pass):
    """Turn While, If and Case into the frames, Switches and Merges of TensorFlow 1.

        before   y = If(p, x) {then: Tanh, else: Neg}    after   s = Switch(x, p)
                                                                 y = Merge(Neg(s:0), Tanh(s:1))

    Each output needs the feeds and effects that it did. A Case becomes nested conditionals, and islands are unwrapped
    first. An op stays if `inline-calls` could not inline one of its functions, or if XLA compiles it.
    """

    def run(self, module: Module, context: Context) -> None:
        if not any(graph.with_ops(FUNCTIONAL) for graph in module.graphs()):
            return
        if any(map(is_island, module.functions.values())):
            UnwrapIslands().run(module, context)
        editor = Editor(context)
        inliner, frames = Inliner(editor), _Frames(module)
        marked = [name for name, function in module.functions.items() if function.attrs.get(MUST_COMPILE)]
        compiled = with_callees(module, marked)
        for graph in inliner.remaining_graphs():
            pending = deque([] if graph.function and graph.function.name in compiled else graph.with_ops(FUNCTIONAL))
            while pending:
                if (node := pending.popleft()).is_removed:
                    continue
                if reason := inliner.why_not_expand(node) if node.inputs else "it has no variables":
                    context.skipped(node, reason)
                    continue
                is_loop = node.op in WHILES
                made = _Lowering(editor, inliner, node).run(frames.new(node.name) if is_loop else None)
                pending += [copy for copy in made if copy.op in FUNCTIONAL]
                context.changed("loops lowered" if is_loop else "conditionals lowered")
        _hide_loops_from_the_importer(module)


def _hide_loops_from_the_importer(module: Module) -> None:
    """TensorFlow infers shapes inside a called function, in an order that can fail on a loop."""
    looping = {name for name, function in module.functions.items() if function.graph.with_ops(ENTER)}
    if looping:
        for node in module.nodes():
            if (callee := direct_callee(node)) and callee.name in looping:
                node.attrs["_disable_call_shape_inference"] = True


class _Frames:
    def __init__(self, module: Module) -> None:
        self._taken = {node.attrs.get("frame_name") for graph in module.graphs() for node in graph.with_ops(ENTER)}
        self._maker = NameMaker()

    def new(self, stem: str) -> str:
        """A name that no other frame has."""
        self._taken.add(name := self._maker.make(stem, self._taken))
        return name


class _Lowering:
    """Replaces one node."""

    def __init__(self, editor: Editor, inliner: Inliner, node: Node) -> None:
        self._editor, self._inliner, self._node = editor, inliner, node
        self._is_kernel = not is_lowered(node)
        self._made: list[Node] = []
        self._waits = list(node.control_inputs)
        if self._is_kernel:  # which starts once it has all its inputs
            self._waits += [editor.anchor(value) for value in node.inputs if not editor.analyses.is_free(value)]
        if len(self._waits) > 1:
            self._waits = [self._add("NoOp", name="start", after=self._waits)]

    def run(self, frame: str | None) -> list[Node]:
        """Replace the node, and return the new ones."""
        node, editor, graph = self._node, self._editor, self._node.graph
        values, done = self._conditional() if frame is None else self._loop(frame)
        editor.move_waits(node, done)
        stand_in = None
        if editor.context.is_preserved(node):
            stand_in = self._add(identity_op(len(values)), values, after=[done])
        editor.replace(node, values, stand_in)
        made = {new for new in self._made if not new.is_removed}
        ends = [new for new in made if new is stand_in or not made.issuperset(new.consumers)]
        # In a function, an effect may run although nothing needs it.
        if graph.function:
            ends += filter(editor.analyses.effects.is_observable, made)
        needed = closure(ends, lambda new: made.intersection(new.producers))
        loose = [producer for new in made - needed for producer in new.producers if producer not in made]
        editor.remove(made - needed)  # among them whole variables of a loop, which are cycles
        editor.remove_unused(loose)
        return [new for new in self._made if new in needed]

    def _add(self, op: str, inputs: Sequence[Value] = (), **settings: Any) -> Node:
        self._made.append(node := self._editor.add(self._node, op, inputs, **settings))
        return node

    def _value(self, op: str, *inputs: Value, **settings: Any) -> Value:
        return self._add(op, inputs, **settings).outputs[0]

    def _expand(self, function: Function, inputs: Sequence[Value], gate: Node, name: str) -> Expansion:
        copy = self._inliner.expand(self._node, function, inputs, [gate], f"{self._node.name}_{name}")
        self._made += copy.nodes
        for argument, twin in zip(function.arguments, copy.nodes, strict=False):
            if self._meets_constant_select(argument):
                twin.attrs[KEPT_BY_GRAPPLER] = True
        return copy._replace(effects=[self._add("NoOp", name="effects", after=copy.effects)] if copy.effects else [])

    def _meets_constant_select(self, argument: Node) -> bool:
        """Grappler folds such a Select into a node that waits for port 0 of a Switch, whichever port it read."""
        copies = closure([argument], lambda node: [user for user in node.consumers if user.op == "Identity"])
        selects = (user for node in copies for user in node.consumers if user.op in SELECTS)
        return any(self._editor.analyses.fact(select.inputs[0]).is_constant for select in selects)

    def _selector(self, value: Value) -> Value:
        """Grappler removes the branch that a constant rules out, and with it the effects behind that one's inputs."""
        analyses, (given, *inputs) = self._editor.analyses, self._node.inputs
        is_exposed = not self._is_kernel and any(analyses.follows_effects(each.node) for each in inputs)
        marks = {KEPT_BY_GRAPPLER: True} if is_exposed and analyses.fact(given).is_constant else {}
        return self._value("Identity", value, name="selector", after=self._waits, attrs=marks)

    def _after(self, value: Value, waits: Sequence[Node]) -> Value:
        return self._value("Identity", value, name="result", after=waits) if waits else value

    def _as_predicate(self, value: Value, original: Value) -> Value:
        """A kernel also takes a number, a string or a tensor of any rank."""
        is_plain = value.dtype.base == DType.bool_ and (not self._is_kernel or self._rank_of(original) == 0)
        return value if is_plain else self._value("ToBool", value)

    def _rank_of(self, value: Value) -> int | None:
        return self._editor.analyses.fact(value).type.rank

    def _conditional(self) -> tuple[list[Value], Node]:
        """The results, and a node that runs once the whole branch has."""
        node, bodies = self._node, bodies_of(self._node)
        selector, *inputs = node.inputs
        is_case = CALL_FORMS[node.op] is CASE
        selector = selector if is_case else self._as_predicate(selector, selector)
        inputs = [self._selector(selector), *inputs]
        names = [f"branch_{index}" for index in range(len(bodies))] if is_case else ["then", "else"]
        results = []
        for index, (function, name) in enumerate(zip(bodies, names, strict=True)):
            taken = inputs
            if index < len(bodies) - 1:  # the last branch takes every other index
                predicate = inputs[0]
                if is_case:
                    number = self._value("Const", name="index", attrs={"value": index}, after=[self._pivot(inputs[0])])
                    predicate = self._value("Equal", inputs[0], number)
                switches = [self._add("Switch", [value, predicate]) for value in inputs]
                inputs, taken = ([switch.outputs[port] for switch in switches] for port in (0, 1))
            pivot = self._pivot(taken[0])
            copy = self._expand(function, taken[1:], pivot, name)
            own = [self._after(value, copy.effects if self._is_kernel else []) for value in copy.results]
            results.append([*own, self._value("Identity", pivot.outputs[0], name="done", after=copy.effects)])
        merged = results.pop()
        for earlier in reversed(results):
            merged = [self._value("Merge", *pair) for pair in zip(merged, earlier, strict=True)]
        return merged[:-1], merged[-1].node

    def _pivot(self, value: Value) -> Node:
        return self._add("Identity", [value], name="pivot")

    def _loop(self, frame: str) -> tuple[list[Value], Node]:
        """The results, and a node that runs once all are there."""
        node, (cond, body) = self._node, condition_and_body(self._node)
        settings = {"frame_name": frame, "parallel_iterations": node.attrs["parallel_iterations"]}
        steady = invariants(body, may_wait=False) - {0}
        is_fixed = [slot in steady for slot in range(len(node.inputs))]
        inside = [
            self._value("Enter", value, attrs={**settings, "is_constant": fixed}, after=self._waits)
            for value, fixed in zip(node.inputs, is_fixed, strict=True)
        ]
        merges = {slot: self._add("Merge", [inside[slot]] * 2) for slot, fixed in enumerate(is_fixed) if not fixed}
        heads = [merges[slot].outputs[0] if slot in merges else value for slot, value in enumerate(inside)]
        test = self._expand(cond, heads, merges[0], "cond")
        predicate = self._as_predicate(test.results[0], cond.results[0].inputs[0])
        go_on = self._value("LoopCond", self._after(predicate, test.effects if self._is_kernel else []))
        switches = {slot: self._add("Switch", [heads[slot], go_on]) for slot in merges}
        arguments = [switches[slot].outputs[1] if slot in merges else value for slot, value in enumerate(inside)]
        step = self._expand(body, arguments, self._pivot(arguments[0]), "body")
        for slot, merge in merges.items():
            again = self._value("NextIteration", step.results[slot], after=step.effects)
            self._editor.reroute([Use(merge, 1)], again)
        exits = {slot: self._add("Exit", switch.outputs[:1]) for slot, switch in switches.items()}
        ends = list(exits.values())
        results = [
            exits[slot].outputs[0] if slot in exits else self._after(value, ends[:1])
            for slot, value in enumerate(node.inputs)
        ]
        return results, self._add("NoOp", name="done", after=[value.node for value in results])
