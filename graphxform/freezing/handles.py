"""Where the handles and refs of variables go, and whether anything does more than read through them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from graphxform import Argument, DType, Module, Node, Result, Value
from graphxform.analysis.effects import is_call
from graphxform.dialect.control_flow import CALL_FORMS, FOR, MERGE, PARTITIONED_CALL, WHILE
from graphxform.dialect.traits import WITHOUT_REF
from graphxform.ir.closure import closure
from graphxform.ir.verifier import faulty_nodes
from graphxform.rewriting import formulas

READS = frozenset(formulas.READS) - {"DestroyTemporaryVariable"}
HINTS = frozenset({"DisableCopyOnRead"})
_CARRIERS = frozenset({*WITHOUT_REF, *WITHOUT_REF.values()})


@dataclass
class Group:
    """Variables, and all the values that may carry one of them. They are frozen together or not at all."""

    variables: list[Node]
    carriers: list[Value]
    obstacle: Node | None  # which needs a real variable


def find_groups(module: Module, variables: Collection[Node]) -> list[Group]:
    """The groups of some variables of the main graph."""
    joined: dict[Value, list[Value]] = {}
    obstacles: dict[Value, Node] = {}
    explained = {variable.outputs[0] for variable in variables}
    faulty = faulty_nodes(module)
    generic = {name for name, function in module.functions.items() if function.is_generic}
    values = [
        value for graph in module.graphs() for node in graph.vertices for value in node.outputs if _is_handle(value)
    ]
    for node in module.nodes():
        understood = node not in faulty and generic.isdisjoint(node.callees)
        aliases = [alike for alike in _aliases(node) if all(map(_is_handle, alike))] if understood else []
        for alike in aliases:
            for first, second in pairwise(alike):
                joined.setdefault(first, []).append(second)
                joined.setdefault(second, []).append(first)
        carried = {value for alike in aliases for value in alike}
        explained.update(carried.intersection(node.outputs))
        obstacles |= {value: node for value in _demanded(node, understood) if value not in carried}
        if not (understood and is_call(node)):
            obstacles |= dict.fromkeys(_ports(node), node)
    groups: list[Group] = []
    group_of: dict[Value, Group] = {}
    for variable in variables:
        if variable.outputs[0] not in group_of:
            groups.append(Group([], [], None))
            group_of |= dict.fromkeys(closure(variable.outputs[:1], lambda value: joined.get(value, ())), groups[-1])
        group_of[variable.outputs[0]].variables.append(variable)
    for value in values:
        if group := group_of.get(value):
            group.carriers.append(value)
            stranger = None if value in explained or isinstance(value.node, Argument) else value.node
            group.obstacle = group.obstacle or obstacles.get(value) or stranger
    return groups


def _is_handle(value: Value) -> bool:
    return value.dtype == DType.resource or value.dtype.is_ref


def _demanded(node: Node, understood: bool) -> list[Value]:
    """The inputs that a node needs as variables. A ref that is given for a value is merely read."""
    inputs, wanted = node.inputs, node.binding.inputs
    if not understood or wanted is None:
        return list(inputs)
    if node.op in READS or node.op in HINTS:
        return []
    return [value for value, dtype in zip(inputs, wanted, strict=False) if dtype.is_ref or dtype == DType.resource]


def _aliases(node: Node) -> Iterator[Sequence[Value]]:
    """The values that a node passes on unchanged, in sets that must have one type."""
    if node.op in _CARRIERS:
        sources = node.inputs if node.op in MERGE else node.inputs[:1]
        yield [*sources, *(node.outputs[:1] if node.op in MERGE else node.outputs)]
    elif node.op == "IdentityN":
        yield from zip(node.inputs, node.outputs, strict=False)
    elif is_call(node):
        yield from (pair for pair in _passed(node) if all(value.dtype == DType.resource for value in pair))


def _passed(call: Node) -> Iterator[tuple[Value, Value]]:
    functions, form = call.graph.module.functions, CALL_FORMS.get(call.op, PARTITIONED_CALL)
    if not all(name in functions for name in call.callees):
        return
    inputs = call.inputs[form.own_inputs :]
    condition = call.attrs["cond"].name if form is WHILE else None
    for name in call.callees:
        arguments = functions[name].arguments[1 if form is FOR else 0 :]
        yield from zip(inputs, (argument.value for argument in arguments), strict=False)
        for output, result in zip(call.outputs, functions[name].results if name != condition else (), strict=False):
            yield from ((output, value) for value in result.inputs)
    if form is WHILE or form is FOR:
        yield from zip(inputs, call.outputs, strict=False)


def _ports(node: Node) -> Iterator[Value]:
    """What goes in and out of the functions that a node refers to."""
    functions = node.graph.module.functions
    for function in (functions[name] for name in node.callees if name in functions):
        ports: tuple[Argument | Result, ...] = (*function.arguments, *function.results)
        yield from (port.value for port in ports if port.value)
