"""Shape inference: one fixed point over all the graphs of a module.

Each value starts as "not reached" and is evaluated once its inputs are. Where control flow joins
(a Merge, a function's argument, the outputs of If, Case and loops) facts only ever widen, so loops
and recursion settle. A function has one set of facts, which holds for all its callers.

A dimension that stays unknown is named after the first value that has it, so that the values
downstream can be seen to share it.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, cached_property
from math import inf

import numpy as np

from graphxform.analysis.constants import overwritten
from graphxform.analysis.container_shapes import ArrayContents, ListContents
from graphxform.analysis.effects import is_call
from graphxform.analysis.fact_cache import FactCache
from graphxform.analysis.frames import FrameAnalysis
from graphxform.analysis.lattice import are_equal, join
from graphxform.analysis.reach import CallGraph, bodies_of
from graphxform.analysis.resources import state_of
from graphxform.analysis.sensitivity import discretized
from graphxform.analysis.solver import Solver
from graphxform.analysis.value_flow import ValueFlow
from graphxform.dialect.control_flow import BRANCHING, CALL_FORMS, FOR, MERGE, WHILE
from graphxform.dialect.dtypes import DType
from graphxform.dialect.evaluation import rounds_as_tensorflow
from graphxform.dialect.operation import Fact
from graphxform.dialect.signatures import Signature
from graphxform.dialect.sources import REF_VARIABLES, SOURCES
from graphxform.dialect.state import CHECKPOINT
from graphxform.dialect.traits import ACCUMULATING, APPROXIMATED, FORWARDING, IDENTITIES
from graphxform.dialect.types import Dim, TensorType, show_shape
from graphxform.errors import ShapeError
from graphxform.ir.boundary import Argument, Result
from graphxform.ir.closure import closure
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.order import is_back_edge
from graphxform.ir.value import Value
from graphxform.ir.verifier import faulty_nodes

_INEXACT = APPROXIMATED | ACCUMULATING
_INDEX, _PREDICATE = Fact(TensorType(DType.int32, ())), Fact(TensorType(DType.bool_, ()))


class Shapes:
    """What can be told of every value of a module, generic functions aside.

    With `trust_hints`, the types already on the edges count as true. Without it, every fact is
    proved from the declared inputs and the constants. `fed` are nodes whose values callers replace.
    Given `wanted`, the main graph is analysed only as far as those nodes and the functions need, if that saves much.
    Given `fetched`, which tells the nodes that callers see, the shapes of tensor lists' elements are proved too.
    """

    def __init__(
        self,
        module: Module,
        *,
        trust_hints: bool,
        fed: Collection[Node] = (),
        wanted: Iterable[Node] | None = None,
        memory: FactCache | None = None,
        flow_of: Callable[[Node], FrameAnalysis] | None = None,
        fetched: Callable[[Node], bool] | None = None,
    ) -> None:
        self.is_whole = True
        self._memory = memory or FactCache()
        self.contradictions: dict[Node, str] = {}
        self._module, self._trust_hints, self._fed = module, trust_hints, set(fed)
        self._faulty = faulty_nodes(module)
        self._resizable = _resizable_variables(module)
        self._facts: dict[Value, Fact] = {}
        self._joined: dict[Value, Fact] = {}  # all that has arrived at a join so far
        self._home: dict[str, Graph] = {}  # where each made-up name of a dimension comes from
        self._calls = CallGraph(module)
        self._overwritten = overwritten(module, self._calls)
        graphs = [graph for graph in module.graphs() if not (graph.function and graph.function.is_generic)]
        self._order = [vertex for graph in graphs for vertex in graph.execution_order()]
        self.arrays = ArrayContents(graphs, self._calls, self._faulty, self._fed, flow_of)
        assignments = [] if trust_hints else [node for graph in graphs for node in graph.with_ops({"AssignVariableOp"})]
        if wanted is not None:
            sites = (site for name in module.functions for site in self._calls.sites(name))
            inner_reads = (read for read in self.arrays.reads if read.graph.function)
            needed = closure([*wanted, *sites, *assignments, *inner_reads], self.arrays.needs)
            order = [vertex for vertex in self._order if vertex in needed or vertex._graph is not module.graph]
            if 2 * len(order) < len(self._order):
                self._order, self.is_whole = order, False
        self._solver = Solver(self._order, self._calls, self._transfer)
        self._position = self._solver.position
        # No Merge widens the facts that go round an illegal cycle, and so they might never settle.
        has_cycle = any(graph.has_cycle for graph in graphs)
        self._circular = set(filter(self._leads_back, self._order)) if has_cycle else set()
        self.lists = None if fetched is None else ListContents(module, self._sees_all_of, fetched)
        self._solve(graphs)
        while resized := self._resized_by(assignments) - self._resizable:
            self._resizable |= resized
            self._solver.schedule(resized)  # facts only widen from here
            self._solver.solve()

    def __getitem__(self, value: Value) -> Fact:
        return self._facts.get(value) or _unknown(value.dtype)

    def __contains__(self, value: Value) -> bool:
        return value in self._facts

    def extend(self, node: Node, *, is_fed: bool) -> None:
        """Analyse a node that was added since, after its producers."""
        if is_fed:
            self._fed.add(node)
        facts = None if node.op in MERGE else self._evaluate(node)
        self._update(node, facts or [_unknown(value.dtype) for value in node.outputs])

    def needs_tensorflows_rounding(self, node: Node, inputs: Sequence[Fact]) -> bool:
        """Whether our kernel could round a node's result otherwise, and so change an integer that it decides."""
        if node._op not in _INEXACT or node._outputs[0] not in self._discretized:
            return False
        return not rounds_as_tensorflow(node._op, inputs)

    @cached_property
    def _discretized(self) -> set[Value]:
        return discretized(self._module, ValueFlow(self._calls.sites))

    def _resized_by(self, assignments: list[Node]) -> set[Node]:
        """The resource variables that may be assigned a shape other than the declared one, which no kernel checks."""
        doubted: set[TensorType] = set()
        for node in assignments:
            if node in self._faulty or node.attrs["validate_shape"] or _is_restored(node.inputs[1]):
                continue
            handle, given = (self[value].type for value in node.inputs)
            held = next(iter(handle.subtypes), TensorType(given.dtype))
            if held.shape is None or not _is_within(given, held):
                doubted.add(held)
        # A handle is not traced back to its variable: any whose type fits may be the one.
        handles = (node for graph in self._module.graphs() if doubted for node in graph.with_ops({"VarHandleOp"}))
        declared = ((node, held) for node in handles for type in node.declared_types() or () for held in type.subtypes)
        return {node for node, held in declared if any(map(held.merge, doubted))}

    # The worklist

    def _solve(self, graphs: list[Graph]) -> None:
        for function in filter(None, (graph.function for graph in graphs)):
            if not self._has_only_known_callers(function):
                self._pass_arguments(function, [_unknown(a.dtype) for a in function.arguments])
        self._solver.solve_all()
        for vertex in self._order:  # what no input leads to: a cycle, or a function that only calls itself
            if vertex._outputs and vertex._outputs[0] not in self._facts:
                self._update(vertex, [self._widen(value, _unknown(value.dtype)) for value in vertex.outputs])
                self._solver.solve()

    def _leads_back(self, node: Node) -> bool:
        earlier = (user for user in node.consumers if self._position.get(user, inf) <= self._position[node])
        return any(not is_back_edge(node, user) for user in earlier)

    def _transfer(self, vertex: Node) -> None:
        if self.contradictions:
            self.contradictions.pop(vertex, None)
        if (facts := self._evaluate(vertex)) is None:
            return
        if self.lists and vertex in self.lists.families:
            self._solver.schedule(self.lists.record(vertex, self.__getitem__))
            if (facts := self.lists.refined(vertex, facts)) is None:
                return
        self._update(vertex, facts)

    def _update(self, node: Node, facts: Sequence[Fact]) -> None:
        changed, known = False, self._facts
        is_plain = not (self._trust_hints or node in self._fed or node in self._overwritten)
        for value in node._outputs:
            fact, dtype = facts[value._port], value._type.dtype
            if not is_plain or fact.type.dtype is not dtype or dtype.is_ref:
                fact = self._memory.shared(self._with_hint(value, fact))
            if fact.size is None and fact.type.shape and None in fact.type.shape:
                fact = self._named(value, fact)
            earlier = known.get(value)
            changed = changed or earlier is None or not (earlier is fact or are_equal(earlier, fact))
            known[value] = fact
        if changed:
            self._solver.schedule(node._succ)

    # One vertex

    def _evaluate(self, node: Node) -> Sequence[Fact] | None:
        """The facts of a vertex's outputs, or None if it is not reached yet."""
        op = node._op
        if op == "Const" and node not in self._faulty:
            return [self._memory.constant(node._attrs["value"].value)]
        if type(node) is Argument:
            return [self._joined.get(v) or Fact(v.type) for v in node.outputs] if node.value in self._joined else None
        signature = self._module._signatures[op] if type(node) is Node else None
        if node in self.arrays.writes:
            self._solver.schedule(self.arrays.record(node, self._facts))
        if signature is None or node in self._faulty or node in self._resizable or node in self._circular:
            return _all_unknown(node)
        if op in SOURCES:
            return self._evaluate_source(node)
        if op in MERGE:
            return self._evaluate_merge(node)
        try:
            facts = list(map(self._facts.__getitem__, node.inputs))
        except KeyError:
            return None
        if op in BRANCHING and facts[1].type.shape:
            self.contradictions[node] = f"input 1 has the shape {show_shape(facts[1].type.shape)}, not []"
        if op == "LoopCond":
            return [_PREDICATE]
        if op in FORWARDING:
            return facts if op == "IdentityN" else facts[:1] * len(node._outputs)
        if op in CALL_FORMS or op in self._module._functions:
            return self._evaluate_call(node, facts) if self._is_transparent(node) else _all_unknown(node)
        return self._apply_rule(node, signature, facts)

    def _evaluate_merge(self, node: Node) -> list[Fact] | None:
        arrived = [self._widen(node.outputs[0], self._facts[value]) for value in node.inputs if value in self._facts]
        return [arrived[-1], _INDEX] if arrived else None

    def _evaluate_source(self, node: Node) -> list[Fact]:
        declared = self._declared_types(node)
        if node._op == "PlaceholderWithDefault" and not self._trust_hints:  # nothing checks the default's shape
            pairs = zip(node.inputs, declared, strict=False)
            if not all(_is_within(self[default].type, type) for default, type in pairs):
                return _all_unknown(node)
        return [self._memory.shared(Fact(type)) for type in declared]

    def _declared_types(self, node: Node) -> tuple[TensorType, ...]:
        return node.declared_types() or ()

    def _apply_rule(self, node: Node, signature: Signature, facts: list[Fact]) -> Sequence[Fact] | None:
        if node in self.arrays.reads:
            if (handle := self.arrays.handle_for(node, facts[0])) is None:
                return None
            facts[0] = self._memory.shared(handle)
        try:
            results = self._memory.evaluate(node, signature, facts)
        except ShapeError as error:
            self.contradictions[node] = str(error)
            return _all_unknown(node)
        if results and results[0].elements is not None and self.needs_tensorflows_rounding(node, facts):
            return [self._memory.shared(Fact(result.type)) for result in results]
        return results

    def _with_hint(self, value: Value, fact: Fact) -> Fact:
        node, type, elements = value.node, fact.type, fact.elements
        if type.dtype != value.dtype:
            type = type.with_dtype(value.dtype)
        if node in self._fed and node.op not in SOURCES:
            # TensorFlow checks a feed only against what it infers itself, which may be less than we do.
            type = type.anonymous() if self._trust_hints else TensorType(type.dtype)
        if node in self._fed or node in self._overwritten or value.dtype.is_ref:
            elements = None
        is_hinted = (value.shape is not None or value.type.subtypes) and value.type != type
        if self._trust_hints and is_hinted and node not in self._resizable:
            hint = value.type.anonymous()
            merged = (type if type.subtypes else TensorType(type.dtype, type.shape, hint.subtypes)).merge(hint)
            if merged is None and type.with_shape(hint.shape).merge(type) is None:
                shapes = f"{show_shape(type.shape)}, but its hint says {show_shape(hint.shape)}"
                self.contradictions.setdefault(node, f"output {value.port} has the shape {shapes}")
            type = merged or type
        return fact if type is fact.type and elements is fact.elements else Fact(type, elements)

    def _named(self, value: Value, fact: Fact) -> Fact:
        shape, graph = fact.type.shape, value.node.graph
        if shape is None or None not in shape or value.dtype.is_ref:  # a variable's shape may change in a step
            return fact
        stem = value.name if graph.function is None else f"{value.name}@{graph.function.name}"
        named, names = self._memory.named(fact, stem)
        self._home.update(dict.fromkeys(names, graph))
        return named

    def _widen(self, value: Value, fact: Fact) -> Fact:
        earlier = self._joined.get(value)
        joined = fact if earlier is None or earlier is fact else join(earlier, fact)
        self._joined[value] = joined if joined is earlier else self._memory.shared(joined)
        return self._joined[value]

    # Calls

    def _is_transparent(self, node: Node) -> bool:
        """Whether a node hands its inputs to the functions that it names in a way that we follow."""
        if node in self._faulty or node not in self._position:
            return False
        bodies = [self._module.functions.get(name) for name in node.callees]
        return (node.op in CALL_FORMS or node.op in self._module.functions) and all(
            function is not None and self._is_analysed(function) and self._fits(node, function) for function in bodies
        )

    def _sees_all_of(self, vertex: Node) -> bool:
        """Whether inference covers a vertex fully: for an argument or result, all callers; for a call, its callees."""
        if vertex in self._faulty or vertex not in self._position or vertex in self._circular:
            return False
        if isinstance(vertex, Argument | Result) and (function := vertex.graph.function):
            return self._has_only_known_callers(function)
        return not is_call(vertex) or self._is_transparent(vertex)

    def _is_analysed(self, function: Function) -> bool:
        return all(vertex in self._position for vertex in (*function.arguments[:1], *function.results[:1]))

    def _fits(self, node: Node, function: Function) -> bool:
        form = CALL_FORMS.get(node.op)
        passed = len(node.inputs) - (form.own_inputs if form else 0) + (form is FOR)
        return passed == len(function.arguments) and all(result.value for result in function.results)

    def _has_only_known_callers(self, function: Function) -> bool:
        sites = self._calls.sites(function.name)
        return bool(sites) and not self._module.is_exported(function) and all(map(self._is_transparent, sites))

    def _evaluate_call(self, node: Node, inputs: list[Fact]) -> list[Fact] | None:
        form, functions = CALL_FORMS.get(node.op), self._module.functions
        passed = inputs[form.own_inputs if form else 0 :]
        arriving = [facts for body in bodies_of(node) if (facts := self._returned(body)) is not None]
        if form in (WHILE, FOR):  # the loop's variables: what goes in, or what comes round
            arriving.append(passed)
        outputs = None
        for facts in arriving:
            outputs = [self._widen(value, fact) for value, fact in zip(node.outputs, facts, strict=True)]
        if form in (WHILE, FOR):
            passed = [_INDEX] * (form is FOR) + (outputs or [])
        for name in dict.fromkeys(node.callees):
            self._pass_arguments(functions[name], passed)
        return outputs

    def _pass_arguments(self, function: Function, facts: Sequence[Fact]) -> None:
        for argument, fact in zip(function.arguments, facts, strict=True):
            earlier = self._joined.get(argument.value)
            if earlier is not self._widen(argument.value, fact):
                self._solver.schedule([argument])

    def _returned(self, function: Function) -> list[Fact] | None:
        """A function's results as a caller may see them: its own names of dimensions differ from call to call."""
        values = [result.inputs[0] for result in function.results]
        if not all(value in self._facts for value in values):
            return None
        return [self._without_names_of(function.graph, self._facts[value]) for value in values]

    def _without_names_of(self, graph: Graph, fact: Fact) -> Fact:
        def keep(item: Dim) -> Dim:
            return None if isinstance(item, str) and self._home.get(item) is graph else item

        elements = fact.elements
        if isinstance(elements, np.ndarray) and not fact.is_constant:
            elements = np.array([keep(item) for item in elements.flat], object).reshape(elements.shape)
        return Fact(fact.type.map_dims(keep), elements)


def _resizable_variables(module: Module) -> set[Node]:
    """The variables that an Assign may give a shape other than the declared one, or that are declared with two."""
    handles = [node for graph in module.graphs() for node in graph.with_ops({"VarHandleOp"})]
    shapes = Counter(state for state, _ in {(state_of(node), node.declared_types()) for node in handles})
    unchecked = (
        node
        for graph in module.graphs()
        for node in graph.with_ops({"Assign"})
        if (check := node.attrs.raw.get("validate_shape")) and check.value is False
    )
    aliases = closure(
        (value.node for node in unchecked for value in node.inputs[:1]),
        lambda node: [value.node for value in node.inputs if value.dtype.is_ref],
    )
    return {node for node in aliases if node.op in REF_VARIABLES or node.op == "TemporaryVariable"}.union(
        node for node in handles if shapes[state_of(node)] > 1
    )


def _all_unknown(node: Node) -> list[Fact]:
    return [_unknown(value._type.dtype) for value in node._outputs]


@cache
def _unknown(dtype: DType) -> Fact:
    return Fact(TensorType(dtype))


def _is_within(type: TensorType, declared: TensorType) -> bool:
    """Whether a type is known to have a declared shape."""
    known = TensorType(declared.dtype, type.anonymous().shape)
    return known.merge(TensorType(declared.dtype, declared.anonymous().shape)) == known


def _is_restored(value: Value) -> bool:
    """Whether a value comes from a checkpoint, which is taken to fit its model."""
    sources = closure([value.node], lambda node: [v.node for v in node.inputs] if node.op in IDENTITIES else ())
    return any(node.op in CHECKPOINT for node in sources)
