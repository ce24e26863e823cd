"""Replacing a While by copies of its body.

As a kernel, a While takes all its inputs and runs all its effects, one iteration after the other. Once it is lowered,
that holds only of its first variable, its condition and its control results, and of the variables that those need.
Each other variable runs only for the outputs that need it.
"""

from collections.abc import Hashable, Iterable, Sequence

from graphxform import Node, Value
from graphxform.analysis.ancestry import ancestry
from graphxform.analysis.effects import is_lowered
from graphxform.analysis.reach import condition_and_body, direct_callee, downstream, upstream
from graphxform.ir.closure import closure
from graphxform.ir.colocation import CLASS
from graphxform.ir.islands import is_island
from graphxform.ir.order import in_order
from graphxform.passes.control_flow.loop_variables import invariants, producers_across_iterations
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.inlining import Expansion, Inliner

Computed = dict[Hashable, Node]  # copies of nodes, by what they compute


class Unrolling:
    """One While, and what its copies must wait for."""

    def __init__(self, loop: Node, editor: Editor) -> None:
        self._loop, self._editor, self._effects = loop, editor, editor.analyses.effects
        self._condition, self._body = condition_and_body(loop)
        body, effects = self._body, self._effects
        touching, certain = effects.find(body.graph, effects.touches_state), upstream(body.control_results)
        unlisted = [node for node in touching if node not in certain or is_lowered(node)]
        self._touches_state, self._writes = bool(touching), any(map(effects.is_observable, touching))
        self._ordered = self._results_after(unlisted)
        self._effectful = self._results_after(
            node for node in unlisted if effects.is_observable(node) or effects.uses_step_locals(node)
        )
        bound = (index for index, value in enumerate(loop.inputs) if not editor.analyses.is_free(value))
        self._loaded = sorted(self._effectful.union(bound))  # the variables of which it shows whether they run
        self._always, self._needs = self._dependencies(is_sure=True)

    def why_not_unroll(self) -> str | None:
        """Why the copies could not have the effects of the loop, if so."""
        if self._effects.find(self._condition.graph, self._effects.touches_state):
            return "its condition has effects or reads a variable"
        # An iteration that waited for such a variable would run it for every output.
        if self._writes and self._loop.attrs["parallel_iterations"] == 1 and self._ordered - self._always:
            return "only parallel_iterations=1 keeps its effects in order"
        if is_lowered(self._loop) and self._loaded:
            always, needs = self._dependencies(is_sure=False)
            if needs != self._needs or (always - self._always).intersection(self._loaded):
                return "which effects it runs depends on a conditional or a loop inside it"
            if self._editor.context.is_preserved(self._loop) and not always.issuperset(self._loaded):
                return "it is preserved, and its outputs differ in their effects"
        return None

    def unroll(self, trips: int, inliner: Inliner, computed: Computed) -> None:
        """Replace the loop. `computed` holds the graph's earlier copies that wait for no loop, and gains more."""
        loop, editor, values = self._loop, self._editor, list(self._loop.inputs)
        tails = {index: editor.waits_behind(values[index]) for index in self._loaded}
        first = [wait for index in self._loaded if index in self._always for wait in tails.pop(index)]
        gate = self._join("start", [*loop.control_inputs, *first])
        steady, made = invariants(self._body) - self._ordered, [*gate]
        shared = {} if gate or self._touches_state else computed
        for trip in range(trips):
            copy = inliner.expand(loop, self._body, values, gate, f"{loop.name}/{trip}")
            results = self._share(copy, gate, shared)
            waits = [node for node in copy.effects if self._touches_state and not node.is_removed]
            waits += [editor.anchor(results[index]) for index in sorted(self._ordered & self._always)]
            for index in sorted(self._effectful - self._always):
                tails[index].append(editor.anchor(results[index]))
            values = [values[index] if index in steady else result for index, result in enumerate(results)]
            gate = self._join(f"{trip}/done", [*gate, *waits]) if waits else gate
            made += [*copy.nodes, *gate]
        self._finish(values, gate, {index: self._join(f"{index}_done", waits) for index, waits in tails.items()})
        editor.remove_unused(made)

    def _finish(self, values: Sequence[Value], gate: list[Node], tails: dict[int, list[Node]]) -> None:
        loop, editor, outputs = self._loop, self._editor, []
        for port, value in enumerate(values):
            waits = [
                tail for bit, i in enumerate(self._loaded) if self._needs[port] >> bit & 1 for tail in tails.get(i, ())
            ]
            outputs.append(editor.add(loop, "Identity", [value], name=f"output_{port}", after=[*gate, *waits]))
        if loop.control_users:
            end = editor.add(loop, "NoOp", name="end", after=[*gate, *(n for tail in tails.values() for n in tail)])
            editor.move_waits(loop, end)
        editor.replace(loop, [output.outputs[0] for output in outputs])
        editor.remove_unused([*gate, *(node for tail in tails.values() for node in tail)])

    def _join(self, name: str, waits: Sequence[Node]) -> list[Node]:
        return [self._editor.add(self._loop, "NoOp", name=name, after=waits)] if waits else []

    def _share(self, copy: Expansion, gate: list[Node], computed: Computed) -> list[Value]:
        """Drop the nodes of a copy that an earlier one has too, weights above all. Return its results."""
        editor, twins = self._editor, dict[Value, Value]()
        count = len(self._body.arguments)
        wrappers = copy.nodes[:count] if gate else []  # without a gate, these are the inputs' producers
        places = {node: place for place, node in enumerate([*copy.nodes[count:], *wrappers])}
        for node in in_order(places):
            if node.is_removed or not editor.guard.may_look_through(node) or _may_draw(node):
                continue
            attrs = frozenset((name, attr) for name, attr in node.attrs.raw.items() if name != CLASS)
            waits = frozenset(node.control_inputs).difference(gate)
            key: Hashable = node.graph, node.op, node.device, attrs, node.inputs, waits
            if waits and node.op == "Const":  # whose readers can wait in its place
                key = self._loop, places[node]
            twin = computed.get(key)
            if twin is None or twin.is_removed:
                computed[key] = node
            elif node.outputs and not editor.why_not_bypass(node, twin.outputs):
                twins.update(zip(node.outputs, twin.outputs, strict=True))
                editor.bypass(node, twin.outputs)
            elif node.op == "Const" and node not in copy.effects:  # it must go on waiting, but not as a second copy
                front = editor.add(node, "Identity", [twin], after=node.control_inputs)
                twins[node.outputs[0]] = front.outputs[0]
                editor.replace(node, front.outputs, front)
        return [twins.get(value, value) for value in copy.results]

    def _results_after(self, nodes: Iterable[Node]) -> set[int]:
        after = downstream(nodes)
        return {index for index, result in enumerate(self._body.results) if result in after}

    def _dependencies(self, *, is_sure: bool) -> tuple[set[int], list[int]]:
        """The variables that every output needs, and for each output a mask of the other loaded ones that it does.

        A node that is itself pruned may not need all its inputs. With `is_sure` it is taken to need none.
        """
        results, across = self._body.results, producers_across_iterations(self._loop)
        if not is_lowered(self._loop):
            return set(range(len(results))), [0] * len(results)

        def producers(node: Node) -> Iterable[Node]:
            is_pruned = is_lowered(node) or ((callee := direct_callee(node)) and is_island(callee))
            return () if is_sure and is_pruned else across(node)

        roots: list[Node] = [*self._condition.results, *self._body.control_results, *results[:1]]
        needed = closure(roots, producers)
        always = {index for index, result in enumerate(results) if result in needed}
        masks = ancestry(self._body.graph.execution_order(), [results[index] for index in self._loaded], producers)
        own = {index: 1 << bit for bit, index in enumerate(self._loaded) if index not in always}
        others = sum(own.values())
        return always, [(masks[result] & others) | own.get(index, 0) for index, result in enumerate(results)]


def _may_draw(node: Node) -> bool:
    """Whether a node may draw random numbers, which some do without being stateful."""
    return bool(node.signature and "seed" in node.signature.attrs)
