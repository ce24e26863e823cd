"""Comparing nodes and functions, which are matched by name."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from graphxform.dialect.attributes import Attr
from graphxform.errors import counted
from graphxform.inspection.difference.contents import attr_details
from graphxform.inspection.difference.messages import message_details, without
from graphxform.inspection.difference.report import Change, Detail, compare_named, unequal
from graphxform.inspection.summary.values import value_name
from graphxform.ir.boundary import HANDLE_DATA, Argument, Dangling, Port
from graphxform.ir.derived import INPUT_SHAPES, implied_input_shapes, is_derived, written_attrs
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.islands import is_island
from graphxform.ir.module import Module
from graphxform.ir.names import split_port
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.context import label


def graph_changes(old: Module, new: Module) -> Iterator[Change]:
    """The functions that differ, then the nodes of the main graph and of the functions that both have."""
    islands = {name for module in (old, new) for name, function in module.functions.items() if is_island(function)}
    for subject in ("function", "island"):
        before, after = (
            {name: f for name, f in module.functions.items() if (name in islands) == (subject == "island")}
            for module in (old, new)
        )
        yield from compare_named(subject, before, after, _function_details, lambda f: counted(len(f.graph), "node"))
    yield from _node_changes(old.graph, new.graph)
    for name in sorted(old.functions.keys() & new.functions.keys()):
        yield from _node_changes(old.functions[name].graph, new.functions[name].graph)


def _node_changes(old: Graph, new: Graph) -> Iterator[Change]:
    before, after = ({label(node): node for node in graph} for graph in (old, new))
    return compare_named("node", before, after, _node_details, lambda node: node.op)


def _node_details(old: Node, new: Node) -> Iterator[Detail]:
    yield from unequal("op", old.op, new.op)
    yield from unequal("device", old.device or None, new.device or None)
    for slot, pair in enumerate(zip_longest(map(_source, old.inputs), map(_source, new.inputs))):
        yield from unequal(f"input {slot}", *pair)
    yield from _set_details("control input", *([c.name for c in node.control_inputs] for node in (old, new)))
    yield from attr_details(written_attrs(old), written_attrs(new))
    if old._extra != new._extra:
        yield from message_details(NodeDef.FromString(old._extra), NodeDef.FromString(new._extra))


def _source(value: Value) -> str:
    """One spelling for each input, even for one that names nothing."""
    if not isinstance(value.node, Dangling):
        return value_name(value)
    if value.node.graph.function:  # where a node's bare name is a fault, and not its first output
        return f"{value.node.name} (missing)"
    name, port = split_port(value.node.name)
    return f"{name}:{port}" if port or ":" in name else name


def _set_details(what: str, old: Iterable[str], new: Iterable[str]) -> Iterator[Detail]:
    before, after = set(old), set(new)
    yield from (Detail(what, name, None) for name in sorted(before - after))
    yield from (Detail(what, None, name) for name in sorted(after - before))


def _function_details(old: Function, new: Function) -> Iterator[Detail]:
    before, after = old._op_def(), new._op_def()
    yield from _port_details("argument", old.arguments, new.arguments, before.input_arg, after.input_arg)
    yield from _port_details("result", old.results, new.results, before.output_arg, after.output_arg)
    yield from _set_details("control result", _control_results(old), _control_results(new))
    yield from attr_details(_function_attrs(old), _function_attrs(new))
    ports = ("input_arg", "output_arg", "control_output")
    yield from message_details(without(before, *ports), without(after, *ports))
    yield from message_details(without(old._rest, "signature"), without(new._rest, "signature"))


def _port_details(
    noun: str, old: Iterable[Port], new: Iterable[Port], old_defs: Any, new_defs: Any
) -> Iterator[Detail]:
    """Arguments and results are matched by position, as calls match them."""
    for index, (before, after) in enumerate(zip_longest(old, new)):
        what = f"{noun} {index}"
        yield from unequal(what, _port_text(before) if before else None, _port_text(after) if after else None)
        if before and after:
            rests = [without(defs[index], "name", "type", "is_ref") for defs in (old_defs, new_defs)]
            yield from message_details(rests[0], rests[1], what)
            attrs = [written_attrs(port, port._derived - {HANDLE_DATA}) for port in (before, after)]
            yield from attr_details(attrs[0], attrs[1], f"{what} ")


def _port_text(port: Port) -> str:
    text = f"{port.name}: {port.dtype}" if port.dtype else port.name
    if isinstance(port, Argument):
        return text if port.resource_id is None else f"{text}, resource {port.resource_id}"
    return f"{text} = {', '.join(map(_source, port.inputs)) or 'nothing'}"


def _control_results(function: Function) -> Iterator[str]:
    for result in function.control_results:
        target = ", ".join(node.name for node in result.control_inputs) or "nothing"
        text = result.name if target == result.name else f"{result.name} = {target}"
        yield text if result._in_signature else f"{text} (not in the signature)"


def _function_attrs(function: Function) -> dict[str, Attr]:
    derived = {INPUT_SHAPES: implied_input_shapes(function)} if is_derived(function, INPUT_SHAPES) else {}
    return {**function._attrs, **derived}
