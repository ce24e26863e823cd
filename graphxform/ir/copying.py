"""Copying nodes and functions, within a module or into another. Attributes are immutable, so no tensor is copied."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from graphxform.dialect.control_flow import ENTER
from graphxform.errors import EditError
from graphxform.ir.boundary import Argument, Boundary, ControlResult, Result
from graphxform.ir.closure import closure
from graphxform.ir.colocation import CLASS, colocate, colocated_names
from graphxform.ir.node import Node
from graphxform.ir.value import Value

if TYPE_CHECKING:
    from graphxform.ir.function import Function
    from graphxform.ir.graph import Graph
    from graphxform.ir.module import Module


def copy_nodes(nodes: Sequence[Node], target: Graph, inputs: Mapping[Any, Any], prefix: str) -> dict[Node, Node]:
    """See `Graph.copy_nodes`."""
    if not nodes:
        return {}
    source, members = nodes[0].graph, set(nodes)
    outside: dict[Any, Any] = {}
    for node in map(source._own_node, nodes):
        for item in (*(v for v in node.inputs if v.node not in members), *set(node.control_inputs) - members):
            given = inputs.get(item, item)
            if source is not target and given is item:
                raise EditError(f"cannot copy {node.name!r} into {target}: `inputs` has nothing for {item.name!r}")
            outside[item] = target._own_value(given) if isinstance(item, Value) else target._own_producer(given)
    names = {} if source.module is target.module else _copy_callees(source.module, target.module, nodes, {})
    copies = _copy(nodes, target, {**inputs, **outside}, prefix, names)
    if target.function and any(copy.signature and copy.signature.is_stateful for copy in copies.values()):
        target.function.is_stateful = True
    return copies


def copy_function(function: Function, target: Module, name: str) -> Function:
    """See `Module.copy_function`."""
    source, copy = function.graph.module, _copy_head(function, target, name)
    names = {} if source is target else _copy_callees(source, target, function.graph, {function.name: name})
    _copy_body(function, copy, names)
    return copy


def _copy_callees(source: Module, target: Module, nodes: Iterable[Node], begun: dict[str, str]) -> dict[str, str]:
    """Copy the functions that some nodes refer to, however indirectly. Return the name that each has there."""
    target._custom_ops = {**source._custom_ops, **target._custom_ops}
    seeds = [*begun, *(name for node in nodes for name in node.callees)]
    wanted = closure(seeds, lambda name: source.functions[name].references() if name in source.functions else ())
    functions = [function for name, function in source.functions.items() if name in wanted and name not in begun]
    copies = {f: _copy_head(f, target, target.unique_function_name(f.name)) for f in functions}
    names = begun | {function.name: copy.name for function, copy in copies.items()}
    for function, copy in copies.items():
        _copy_body(function, copy, names)
    return names


def _copy_head(function: Function, target: Module, name: str) -> Function:
    copy = target.add_function(name)
    copy._attrs, copy._derived, copy._rest = function._attrs, function._derived, deepcopy(function._rest)
    return copy


def _copy_body(function: Function, copy: Function, names: Mapping[str, str]) -> None:
    ports: dict[Any, Any] = {}
    for old in function.arguments:
        new = ports[old] = copy._attach(Argument(deepcopy(old._arg_def), old._attrs))
        new._attr_entry, new.resource_id, new.value._type = deepcopy(old._attr_entry), old.resource_id, old.value.type
    ports |= {old: copy._attach(Result(deepcopy(old._arg_def), {})) for old in function.results}
    ports |= {r: copy._attach(ControlResult(r.name, in_signature=r._in_signature)) for r in function.control_results}
    ports |= {ghost: copy.graph._dangling_vertex(name) for name, ghost in function.graph._dangling.items()}
    for vertex, twin in ports.items():
        twin._derived = vertex._derived
        if twin.name != vertex.name:  # an ArgDef keeps the name that it was read with
            copy.graph.rename(twin, vertex.name)
    values = {old: new for vertex, twin in ports.items() for old, new in zip(vertex.outputs, twin.outputs, strict=True)}
    _copy([*function.graph, *function.results, *function.control_results], copy.graph, ports | values, "", names)
    if (gradient := names.get(function.gradient or "", function.gradient)) in copy.graph.module.functions:
        copy.gradient = gradient


def _copy(
    nodes: Sequence[Node], target: Graph, twins: dict[Any, Any], prefix: str, functions: Mapping[str, str]
) -> dict[Node, Node]:
    """Copy nodes, given the twin of each value and vertex around them, and the new names of functions."""
    copies, frames = {}, dict[object, str]()
    for node in (node for node in nodes if not isinstance(node, Boundary)):
        copy = copies[node] = Node(target.unique_name(prefix + node.name), node.op, node._attrs, node.device)
        copy._derived, copy._extra = node._derived, node._extra
        copy._outputs = tuple(Value(copy, value.port, value.type, value._label) for value in node.outputs)
        if functions:
            copy._rename_callees(functions)
        target._insert(copy)
        twins.update(zip((node, *node.outputs), (copy, *copy.outputs), strict=True))
        if node.op in ENTER and "frame_name" in node.attrs:
            frame = node.attrs["frame_name"]  # which is likely to be taken if the node's name was
            free = f"{prefix}{frame}" if copy.name == prefix + node.name else copy.name
            copy.attrs["frame_name"] = frames.setdefault(frame, free)
        if copy.name != node.name and (state_name := node.state_name):
            copy.attrs.update(state_name)
    for node in nodes:
        twin, graph = twins[node], node.graph
        twin._rewire((), [twins[value] for value in node.inputs])
        for control in node.control_inputs:
            twin.add_control_input(twins[control])
        if any(map(Value._differs_in_shape, node.inputs, twin.inputs)):
            twin.doubt_shapes()
        if CLASS in node._attrs:
            others = [twins.get(other, other) for name in colocated_names(node._attrs) if (other := graph.get(name))]
            colocate(twin, [other.name for other in others if other in target])
    return copies
