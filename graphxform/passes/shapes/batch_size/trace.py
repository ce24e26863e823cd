"""Following the batch from the inputs through a whole module, to a fixed point.

Batch info only rises where control flow joins: from None, to a known one, to Unknown. A function has one set of them,
which holds for all its callers.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from graphxform import Node, Value
from graphxform.analysis.frames import DeadNodes
from graphxform.analysis.reach import bodies_of
from graphxform.analysis.shapes import Shapes
from graphxform.analysis.solver import Solver
from graphxform.analysis.value_flow import own_inputs
from graphxform.dialect.axes import MAPPED
from graphxform.dialect.containers import ARRAY, ARRAY_ACCESSES, ARRAY_WRITES
from graphxform.dialect.control_flow import BRANCHING, CALL_FORMS, FOR, IF, MERGE, SWITCH, WHILE
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.traits import FORWARDING
from graphxform.errors import ShapeError
from graphxform.ir.boundary import Boundary
from graphxform.passes.shapes.batch_size import arithmetic, layout, lists  # noqa: F401, as they register their rules
from graphxform.passes.shapes.batch_size.batch_info import Array, Batched, BatchInfo, Edit, Grow, Restate, Unknown
from graphxform.passes.shapes.batch_size.loops import Loop, loop_of
from graphxform.passes.shapes.batch_size.rule_context import RULES, RuleContext, UnknownBatchError
from graphxform.passes.shapes.batch_size.sequence_loops import Proof
from graphxform.passes.shapes.batch_size.sizes import follow_sizes, works_on_sizes
from graphxform.rewriting.guard import Guard

Place = tuple[Node, int]  # an input, where something enters a join

_NOT_HELD = "its loop runs for the longest sequence of a batch, and it may go on changing those that have ended"


class Trace:
    """The batch info of each value, for inputs that hold `old` examples along some axis."""

    def __init__(self, guard: Guard, shapes: Shapes, inputs: Mapping[Node, int], old: int) -> None:
        self.shapes, self.old = shapes, old
        self.infos: dict[Value, BatchInfo] = {node.outputs[0]: Batched(axis) for node, axis in inputs.items()}
        self.sites: dict[Node, RuleContext] = {}
        self.unknown: dict[Node, Unknown] = {}  # the nodes whose work depends on an Unknown
        self._guard, self.inputs = guard, inputs
        self._to_prove: dict[Node, tuple[Loop, Unknown]] = {}  # the loops that may run for the longest sequence
        self._contents: dict[Node, BatchInfo] = {}  # of each tensor array
        self._accesses: defaultdict[Node, dict[Node, None]] = defaultdict(dict)
        self._joins: defaultdict[Value, dict[Place, None]] = defaultdict(dict)
        order = [vertex for graph in guard.module.graphs() for vertex in graph.execution_order()]
        self._solver = Solver(order, guard.analyses.calls, self._transfer)
        self._position = self._solver.position
        switches = (node for node in order if node.op in SWITCH and node not in guard.faulty)
        taken = {node: int(truth) for node in switches if (truth := self._truth(node, 1)) is not None}
        self.dead = DeadNodes(order, taken)
        # A rule may give up only because the batch info of an input has yet to arrive, so at first that does not count.
        for may_lose in (False, True):
            self._may_lose = may_lose
            self._solver.solve_all()
        while late := {**self._unproved(), **self._unmatched()}:
            for value, unknown in late.items():
                self._set(value, unknown)
            self._solver.solve()

    def edits(self) -> list[tuple[Node, Edit]]:
        """What has to change for another batch size."""
        found = [(node, edit) for node, site in self.sites.items() for edit in site.edits]
        for array, info in self._contents.items():
            if isinstance(info, Batched):
                found += [(node, Restate("element_shape", info.axis)) for node in (array, *self._accesses[array])]
        for value, places in self._joins.items():
            if isinstance(info := self.infos.get(value), Batched):
                found += [(node, Grow(slot, info)) for node, slot in places if not self.infos.get(node.inputs[slot])]
        found += [(node, Grow(0, Batched(axis))) for node, axis in self.inputs.items() if node.inputs]
        return sorted(dict.fromkeys(found), key=lambda pair: self._position[pair[0]])

    def _truth(self, node: Node, slot: int) -> bool | None:
        value = self.shapes[node.inputs[slot]].scalar()
        return None if value is None or self.infos.get(node.inputs[slot]) else bool(value)

    # The worklist

    def _transfer(self, node: Node) -> None:
        is_input = node.op in PLACEHOLDERS and (node in self.inputs or not node.inputs)
        if not (is_input or isinstance(node, Boundary)):
            self._visit(node)

    def _set(self, value: Value, info: BatchInfo) -> None:
        earlier = self.infos.get(value)
        # A value keeps its first reason for being Unknown, or two might chase each other round a loop.
        if earlier != info and not isinstance(earlier, Unknown):
            self.infos[value] = info
            self._solver.schedule(value.node.consumers)

    def _join(self, value: Value, places: list[Place]) -> None:
        self._joins[value].update(dict.fromkeys(places))
        info = self.infos.get(value)
        for node, slot in places:
            info = _either(value.node, info, self.infos.get(node.inputs[slot]))
        self._set(value, info)

    # What only the fixed point shows

    def _unproved(self) -> dict[Value, Unknown]:
        """The results of loops that the further iterations for a longer sequence may change."""
        found = {}
        for loop, deciding in self._to_prove.values():
            proof = Proof(loop, self.infos, self.shapes, self._accesses)
            for variable in loop.variables:
                if loop.is_invariant(variable) or isinstance(self.infos.get(variable.result), Unknown):
                    continue
                if not proof.runs_for_longest:
                    found[variable.result] = deciding
                elif not proof.holds(variable):
                    found[variable.result] = Unknown(loop.source(variable.next).node, _NOT_HELD)
        return found

    def _unmatched(self) -> dict[Value, Unknown]:
        reason = "only some of the values that meet here follow the batch size"
        return {value: Unknown(value.node, reason) for value in self._joins if self._is_unmatched(value)}

    def _is_unmatched(self, value: Value) -> bool:
        info = self.infos.get(value)
        is_partial = not all(self.infos.get(node.inputs[slot]) for node, slot in self._joins[value])
        return is_partial and info is not None and not isinstance(info, Batched | Unknown)

    # One node

    def _visit(self, node: Node) -> None:
        infos = [self.infos.get(value) for value in node.inputs]
        self.sites.pop(node, None)
        try:
            self._check_branch(node)
            if node in self._guard.faulty and any(infos):
                raise UnknownBatchError(Unknown(node, "it is faulty"))
            if node.op in MERGE:
                live = [(node, slot) for slot, value in enumerate(node.inputs) if not self.dead.is_dead(value)]
                self._join(node.outputs[0], live)
                return
            if node.op in CALL_FORMS or node.op in self._guard.module.functions:
                self._call(node, infos)
                return
            results = [Array(node), *infos[:1]] if node.op == ARRAY else self._results(node, infos)
        except UnknownBatchError as error:
            self.sites.pop(node, None)
            if not self._may_lose:
                return
            results = [error.unknown] * len(node.outputs)
            self.unknown.setdefault(node, error.unknown)
            if node.op in ARRAY_WRITES and isinstance(infos[0], Array):
                self._store(infos[0].node, node, error.unknown)
        for port, value in enumerate(node.outputs):
            self._set(value, results[port] if port < len(results) else None)

    def _check_branch(self, node: Node) -> None:
        """Raise if whether a node runs depends on the batch. A branch's constants only wait for its pivot."""
        pivots = (c.inputs[0].node if c.op == "Identity" and c.inputs else c for c in node.control_inputs)
        for switch in (node, *pivots):
            if switch.op in BRANCHING and (info := self.infos.get(switch.inputs[-1])):
                raise UnknownBatchError(_deciding(switch, info))

    def _results(self, node: Node, infos: list[BatchInfo]) -> Sequence[BatchInfo]:
        if not any(infos):
            return []
        if node.op in FORWARDING:
            return infos if node.op == "IdentityN" else infos[:1] * len(node.outputs)
        if node.op == "LoopCond" and self._defer_proof(node, infos[0]):
            return []
        array = infos[0].node if node.op in ARRAY_ACCESSES and isinstance(infos[0], Array) else None
        if array:
            self._accesses[array][node] = None
            infos = [None if node.op == "TensorArraySizeV3" else self._contents.get(array), *infos[1:]]
        if unknown := [info for info in infos if isinstance(info, Unknown)]:
            raise UnknownBatchError(unknown[0])
        results = self._apply_rule(node, infos) if any(infos) else []
        if array and node.op in ARRAY_WRITES and results:
            self._store(array, node, results[0])
            return []
        return results

    def _apply_rule(self, node: Node, infos: list[BatchInfo]) -> Sequence[BatchInfo]:
        if node.signature is None:
            raise UnknownBatchError(Unknown(node, "its op is not known"))
        site = self.sites[node] = RuleContext(node, infos, self.shapes, self.old)
        if message := self.shapes.contradictions.get(node):
            site.give_up(message)
        rule = follow_sizes if works_on_sizes(site) else RULES.get(node.op)
        if rule is None and node.op in MAPPED:
            rule = arithmetic.follow_axis_map
        if rule is None:
            is_quantized = any(value.dtype.is_quantized for value in (*node.inputs, *node.outputs))
            advice = "; run lower-quantized first" if is_quantized else ""
            site.give_up(f"there is no rule for how this op treats a batch{advice}")
        try:
            results = rule(site)
        except ShapeError as error:
            site.give_up(str(error))
        if site.unread:
            site.give_up(f"its input {min(site.unread)} depends on the batch")
        return results

    def _store(self, array: Node, write: Node, info: BatchInfo) -> None:
        earlier = self._contents.get(array)
        if (joined := _either(write, earlier, info)) != earlier:
            self._contents[array] = joined
            self._solver.schedule(self._accesses[array])

    def _defer_proof(self, node: Node, condition: BatchInfo) -> bool:
        """Whether a loop may run for the longest sequence. If so, its results are judged at the fixed point."""
        if not (isinstance(condition, Unknown) and condition.node.op == "Max"):
            return False
        if node not in self._to_prove and (loop := loop_of(node, self._guard)):
            self._to_prove[node] = loop, condition
            for inner in sorted(loop.nodes, key=self._position.__getitem__):  # its effects happen more often
                self.unknown.setdefault(inner, condition)
        return node in self._to_prove

    def _call(self, node: Node, infos: list[BatchInfo]) -> None:
        form, functions, own = CALL_FORMS.get(node.op), self._guard.module.functions, own_inputs(node)
        if not any(infos) and all(self._guard.analyses.calls.sites(name) == [node] for name in node.callees):
            return
        if node in self._guard.faulty or any(
            name not in functions or functions[name].is_generic for name in node.callees
        ):
            if any(infos):
                raise UnknownBatchError(Unknown(node, "its function is generic or missing"))
            return
        bodies = bodies_of(node)
        if form is IF and (taken := self._truth(node, 0)) is not None:
            if self._guard.analyses.calls.sites(bodies[taken].name) == [node]:
                self.dead.nodes.update(bodies[taken].graph)
            bodies = [bodies[not taken]]
        results = [body.results for body in bodies]
        for function in map(functions.__getitem__, node.callees):
            for index, argument in enumerate(function.arguments[form is FOR :]):
                again = [(results[0][index], 0)] if form in (WHILE, FOR) else []
                self._join(argument.value, [(node, own + index), *again])
        tests = functions[node.attrs.raw["cond"].value.name].results if form is WHILE else ()
        for info in (*infos[:own], *(self.infos.get(test.inputs[0]) for test in tests)):
            if info and not (form is WHILE and self._defer_proof(node, info)):
                raise UnknownBatchError(_deciding(node, info))
        for port, value in enumerate(node.outputs):
            places = [(node, port + own)] if form in (WHILE, FOR) else []
            self._join(value, [*places, *((each[port], 0) for each in results)])


def _deciding(node: Node, info: BatchInfo) -> Unknown:
    return info if isinstance(info, Unknown) else Unknown(node, "what it runs depends on the batch")


def _either(node: Node, earlier: BatchInfo, info: BatchInfo) -> BatchInfo:
    if earlier is None or info is None or earlier == info:
        return earlier or info
    for each in (earlier, info):
        if isinstance(each, Unknown):
            return each
    return Unknown(node, "the values that meet here hold the examples in different ways")
