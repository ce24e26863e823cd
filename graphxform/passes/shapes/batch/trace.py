"""Following the batch from the inputs through a whole module, to a fixed point.

Roles only rise where control flow joins: from none, to one that is known, to lost. A function has one set of roles,
which holds for all its callers.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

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
from graphxform.passes.shapes.batch import arithmetic, layout, lists  # noqa: F401, as they register their rules
from graphxform.passes.shapes.batch.longest import Proof
from graphxform.passes.shapes.batch.loops import Loop, loop_of
from graphxform.passes.shapes.batch.roles import Array, Batched, Edit, Grow, Lost, Restate, Role
from graphxform.passes.shapes.batch.sizes import follow_sizes, works_on_sizes
from graphxform.passes.shapes.batch.step import RULES, LostError, Step
from graphxform.rewriting.guard import Guard

Place = tuple[Node, int]  # an input, where something enters a join

_NOT_HELD = "its loop runs for the longest sequence of a batch, and it may go on changing those that have ended"


class Trace:
    """The role of each value, for inputs that hold `old` examples along their first axis."""

    def __init__(self, guard: Guard, shapes: Shapes, inputs: Collection[Node], old: int) -> None:
        self.shapes, self.old = shapes, old
        self.roles: dict[Value, Role] = {node.outputs[0]: Batched(0) for node in inputs}
        self.steps: dict[Node, Step] = {}
        self.lost: dict[Node, Lost] = {}  # the nodes whose work depends on what was lost
        self._guard, self.inputs = guard, inputs
        self._to_prove: dict[Node, tuple[Loop, Lost]] = {}  # the loops that may run for the longest sequence
        self._contents: dict[Node, Role] = {}  # of each tensor array
        self._accesses: defaultdict[Node, dict[Node, None]] = defaultdict(dict)
        self._joins: defaultdict[Value, dict[Place, None]] = defaultdict(dict)
        order = [vertex for graph in guard.module.graphs() for vertex in graph.execution_order()]
        self._solver = Solver(order, guard.analyses.calls, self._transfer)
        self._position = self._solver.position
        switches = (node for node in order if node.op in SWITCH and node not in guard.faulty)
        taken = {node: int(truth) for node in switches if (truth := self._truth(node, 1)) is not None}
        self.dead = DeadNodes(order, taken)
        # A rule may give up only because the role of an input has yet to arrive, so at first that does not count.
        for may_lose in (False, True):
            self._may_lose = may_lose
            self._solver.solve_all()
        while late := {**self._unproved(), **self._unmatched()}:
            for value, lost in late.items():
                self._set(value, lost)
            self._solver.solve()

    def edits(self) -> list[tuple[Node, Edit]]:
        """What has to change for another batch size."""
        found = [(node, edit) for node, step in self.steps.items() for edit in step.edits]
        for array, role in self._contents.items():
            if isinstance(role, Batched):
                found += [(node, Restate("element_shape", role.axis)) for node in (array, *self._accesses[array])]
        for value, places in self._joins.items():
            if isinstance(role := self.roles.get(value), Batched):
                found += [(node, Grow(slot, role)) for node, slot in places if not self.roles.get(node.inputs[slot])]
        found += [(node, Grow(0, Batched(0))) for node in self.inputs if node.inputs]
        return sorted(dict.fromkeys(found), key=lambda pair: self._position[pair[0]])

    def _truth(self, node: Node, slot: int) -> bool | None:
        value = self.shapes[node.inputs[slot]].scalar()
        return None if value is None or self.roles.get(node.inputs[slot]) else bool(value)

    # The worklist

    def _transfer(self, node: Node) -> None:
        is_input = node.op in PLACEHOLDERS and (node in self.inputs or not node.inputs)
        if not (is_input or isinstance(node, Boundary)):
            self._visit(node)

    def _set(self, value: Value, role: Role) -> None:
        earlier = self.roles.get(value)
        # A value keeps its first reason for being lost, or two might chase each other round a loop.
        if earlier != role and not isinstance(earlier, Lost):
            self.roles[value] = role
            self._solver.schedule(value.node.consumers)

    def _join(self, value: Value, places: list[Place]) -> None:
        self._joins[value].update(dict.fromkeys(places))
        role = self.roles.get(value)
        for node, slot in places:
            role = _either(value.node, role, self.roles.get(node.inputs[slot]))
        self._set(value, role)

    # What only the fixed point shows

    def _unproved(self) -> dict[Value, Lost]:
        """The results of loops that the further iterations for a longer sequence may change."""
        found = {}
        for loop, deciding in self._to_prove.values():
            proof = Proof(loop, self.roles, self.shapes, self._accesses)
            for variable in loop.variables:
                if loop.is_invariant(variable) or isinstance(self.roles.get(variable.result), Lost):
                    continue
                if not proof.runs_for_longest:
                    found[variable.result] = deciding
                elif not proof.holds(variable):
                    found[variable.result] = Lost(loop.source(variable.next).node, _NOT_HELD)
        return found

    def _unmatched(self) -> dict[Value, Lost]:
        reason = "only some of the values that meet here follow the batch size"
        return {value: Lost(value.node, reason) for value in self._joins if self._is_unmatched(value)}

    def _is_unmatched(self, value: Value) -> bool:
        role = self.roles.get(value)
        is_partial = not all(self.roles.get(node.inputs[slot]) for node, slot in self._joins[value])
        return is_partial and role is not None and not isinstance(role, Batched | Lost)

    # One node

    def _visit(self, node: Node) -> None:
        roles = [self.roles.get(value) for value in node.inputs]
        self.steps.pop(node, None)
        try:
            self._check_branch(node)
            if node in self._guard.faulty and any(roles):
                raise LostError(Lost(node, "it is faulty"))
            if node.op in MERGE:
                live = [(node, slot) for slot, value in enumerate(node.inputs) if not self.dead.is_dead(value)]
                self._join(node.outputs[0], live)
                return
            if node.op in CALL_FORMS or node.op in self._guard.module.functions:
                self._call(node, roles)
                return
            results = [Array(node), *roles[:1]] if node.op == ARRAY else self._results(node, roles)
        except LostError as error:
            self.steps.pop(node, None)
            if not self._may_lose:
                return
            results = [error.lost] * len(node.outputs)
            self.lost.setdefault(node, error.lost)
            if node.op in ARRAY_WRITES and isinstance(roles[0], Array):
                self._store(roles[0].node, node, error.lost)
        for port, value in enumerate(node.outputs):
            self._set(value, results[port] if port < len(results) else None)

    def _check_branch(self, node: Node) -> None:
        """Raise if whether a node runs depends on the batch. A branch's constants only wait for its pivot."""
        pivots = (c.inputs[0].node if c.op == "Identity" and c.inputs else c for c in node.control_inputs)
        for switch in (node, *pivots):
            if switch.op in BRANCHING and (role := self.roles.get(switch.inputs[-1])):
                raise LostError(_deciding(switch, role))

    def _results(self, node: Node, roles: list[Role]) -> Sequence[Role]:
        if not any(roles):
            return []
        if node.op in FORWARDING:
            return roles if node.op == "IdentityN" else roles[:1] * len(node.outputs)
        if node.op == "LoopCond" and self._defer_proof(node, roles[0]):
            return []
        array = roles[0].node if node.op in ARRAY_ACCESSES and isinstance(roles[0], Array) else None
        if array:
            self._accesses[array][node] = None
            roles = [None if node.op == "TensorArraySizeV3" else self._contents.get(array), *roles[1:]]
        if lost := [role for role in roles if isinstance(role, Lost)]:
            raise LostError(lost[0])
        results = self._apply_rule(node, roles) if any(roles) else []
        if array and node.op in ARRAY_WRITES and results:
            self._store(array, node, results[0])
            return []
        return results

    def _apply_rule(self, node: Node, roles: list[Role]) -> Sequence[Role]:
        if node.signature is None:
            raise LostError(Lost(node, "its op is not known"))
        step = self.steps[node] = Step(node, roles, self.shapes, self.old)
        if message := self.shapes.contradictions.get(node):
            step.lose(message)
        rule = follow_sizes if works_on_sizes(step) else RULES.get(node.op)
        if rule is None and node.op in MAPPED:
            rule = arithmetic.follow_axis_map
        if rule is None:
            step.lose("there is no rule for how this op treats a batch")
        try:
            results = rule(step)
        except ShapeError as error:
            step.lose(str(error))
        if step.unread:
            step.lose(f"its input {min(step.unread)} depends on the batch")
        return results

    def _store(self, array: Node, write: Node, role: Role) -> None:
        earlier = self._contents.get(array)
        if (joined := _either(write, earlier, role)) != earlier:
            self._contents[array] = joined
            self._solver.schedule(self._accesses[array])

    def _defer_proof(self, node: Node, condition: Role) -> bool:
        """Whether a loop may run for the longest sequence. If so, its results are judged once all roles are known."""
        if not (isinstance(condition, Lost) and condition.node.op == "Max"):
            return False
        if node not in self._to_prove and (loop := loop_of(node, self._guard)):
            self._to_prove[node] = loop, condition
            for inner in sorted(loop.nodes, key=self._position.__getitem__):  # its effects happen more often
                self.lost.setdefault(inner, condition)
        return node in self._to_prove

    def _call(self, node: Node, roles: list[Role]) -> None:
        form, functions, own = CALL_FORMS.get(node.op), self._guard.module.functions, own_inputs(node)
        if not any(roles) and all(self._guard.analyses.calls.sites(name) == [node] for name in node.callees):
            return
        if node in self._guard.faulty or any(
            name not in functions or functions[name].is_generic for name in node.callees
        ):
            if any(roles):
                raise LostError(Lost(node, "its function is generic or missing"))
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
        for role in (*roles[:own], *(self.roles.get(test.inputs[0]) for test in tests)):
            if role and not (form is WHILE and self._defer_proof(node, role)):
                raise LostError(_deciding(node, role))
        for port, value in enumerate(node.outputs):
            places = [(node, port + own)] if form in (WHILE, FOR) else []
            self._join(value, [*places, *((each[port], 0) for each in results)])


def _deciding(node: Node, role: Role) -> Lost:
    return role if isinstance(role, Lost) else Lost(node, "what it runs depends on the batch")


def _either(node: Node, earlier: Role, role: Role) -> Role:
    if earlier is None or role is None or earlier == role:
        return earlier or role
    for each in (earlier, role):
        if isinstance(each, Lost):
            return each
    return Lost(node, "the values that meet here hold the examples in different ways")
