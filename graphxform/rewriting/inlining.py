"""Putting a copy of a function's body in the place of a call."""

from dataclasses import dataclass
from functools import cached_property

from graphxform.analysis.dataflow import Dataflow
from graphxform.analysis.reach import upstream
from graphxform.dialect.attributes import Attr
from graphxform.dialect.control_flow import ENTER
from graphxform.ir.colocation import CLASS, colocated_names
from graphxform.ir.derived import OUTPUT_SHAPES, written_attrs
from graphxform.ir.function import Function
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.context import Context
from graphxform.rewriting.rewrites import anchor, remove_unused, replace_outputs
from graphxform.rewriting.scope import Scope


@dataclass(frozen=True)
class Body:
    """What one kind of call runs of a function."""

    function: Function
    is_legacy: bool
    nodes: list[Node]
    must_run: list[Node]  # whether or not a result needs them
    flow: Dataflow
    touches_state: bool

    @classmethod
    def of(cls, function: Function, scope: Scope, *, is_legacy: bool) -> "Body":
        """Called as an op, a function runs all its effects. A partitioned call runs only what the function asks for."""
        graph = function.graph
        must_run = [node for result in function.control_results for node in result.control_inputs]
        needed = upstream([*function.results, *must_run])
        if is_legacy:
            loose = (node for node in graph if node not in needed)
            must_run += [node for node in loose if scope.effects.is_observable(node) or scope.uses_step_locals(node)]
            needed |= upstream(must_run)
        nodes = [node for node in graph if node in needed]
        return cls(function, is_legacy, nodes, must_run, Dataflow(graph), any(map(scope.touches_state, nodes)))

    @cached_property
    def always_needed(self) -> set[Node]:
        """The arguments that every result needs."""
        arguments: set[Node] = set(self.function.arguments)
        return arguments.intersection(*(upstream([result]) for result in self.function.results))


def expand(call: Node, body: Body, context: Context, *, is_confined: bool, awaited: list[int]) -> dict[Node, Node]:
    """Replace a call, which may be in a loop or a branch. Return the copy of each of the body's nodes.

    The inputs in the `awaited` slots follow effects, which the call runs whichever of its results is asked for.
    """
    graph, producers = call.graph, call.producers
    waits_for_inputs = is_confined or body.touches_state
    gate = _gate(call, waits_for_inputs=waits_for_inputs)
    copies = {node: _copy(node, call, body) for node in body.nodes}
    values = {old: new for node, copy in copies.items() for old, new in zip(node.outputs, copy.outputs, strict=True)}
    sources = dict(copies)
    for argument, value in zip(body.function.arguments, call.inputs, strict=True):
        if gate or value.dtype.is_ref or (argument.control_users and value.node.producers):
            value = _add(call, argument.name, "Identity", [value], gate).outputs[0]
        values[argument.value], sources[argument] = value, value.node
    for node, copy in copies.items():
        copy._rewire((), [values[value] for value in node.inputs])
        for control in [sources[control] for control in node.control_inputs] if node.producers else gate:
            copy.add_control_input(control)
        if CLASS in node.attrs:
            _colocate(
                copy, [sources[n] for name in colocated_names(node.attrs.raw) if (n := node.graph.get(name)) in sources]
            )
    effects = [sources[node] for node in body.must_run] + ([] if waits_for_inputs else _unimplied(call, body, awaited))
    done = [_add(call, "done", "NoOp", [], effects)] if effects else []
    results = [_add(call, r.name, "Identity", [values[r.inputs[0]]], done) for r in body.function.results]
    _take_over(call, results, [*gate, *done, *(results if body.is_legacy else ())], context)
    remove_unused([*(node for node in sources.values() if node in graph), *gate, *done, *producers], context)
    return copies


def _add(call: Node, name: str, op: str, inputs: list[Value], controls: list[Node]) -> Node:
    name = call.graph.unique_name(f"{call.name}/{name}")
    return call.graph.add(op, inputs, name=name, control_inputs=controls, device=call.device)


def _gate(call: Node, *, waits_for_inputs: bool) -> list[Node]:
    """A NoOp that runs when and where the call would start, unless the body may start at any time."""
    waits = list(call.control_inputs)
    for control in waits:
        call.remove_control_input(control)
    if waits_for_inputs:
        waits += [anchor(value) for value in call.inputs if value.node.producers]
    return [_add(call, "start", "NoOp", [], waits)] if waits else []


def _unimplied(call: Node, body: Body, slots: list[int]) -> list[Node]:
    """What to wait for so that these inputs are computed, unless data edges see to it."""
    is_only_read = bool(slots and call.outputs) and not call.control_users
    implied = body.always_needed if is_only_read else set()
    return [anchor(call.inputs[slot]) for slot in slots if body.function.arguments[slot] not in implied]


def _copy(node: Node, call: Node, body: Body) -> Node:
    """A node like one of the body, as yet without edges. Its shape hint may have been for another caller."""
    graph = call.graph
    attrs = {name: attr for name, attr in written_attrs(node).items() if name not in (OUTPUT_SHAPES, CLASS)}
    if node.op in ENTER:
        attrs["frame_name"] = Attr.of(f"{call.name}/{node.attrs['frame_name']}")
    device = call.device if body.is_legacy else node.device or call.device  # a legacy call runs on one device
    copy = Node(graph.unique_name(f"{call.name}/{node.name}"), node.op, attrs, device)
    graph._insert(copy)
    copy._refresh_outputs(redeclare=True)
    copy._extra = node._extra
    return copy


def _colocate(node: Node, others: list[Node]) -> None:
    if others:
        node.attrs[CLASS] = [f"loc:@{other.name}" for other in others]


def _take_over(call: Node, results: list[Node], ends: list[Node], context: Context) -> None:
    """Hand the call's uses to the results, and its control users to a NoOp that waits for `ends`."""
    if not results:
        call.graph.replace(call, _add(call, "end", "NoOp", [], ends))
        return
    if users := call.control_users:
        end = _add(call, "end", "NoOp", [], ends)
        for user in users:
            user.remove_control_input(call)
            user.add_control_input(end)
    replace_outputs(call, [result.outputs[0] for result in results], context)
