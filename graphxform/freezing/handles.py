"""Where the handles and refs of variables go, and whether anything does more than read through them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from graphxform import Argument, DType, Module, Node, Result, Value
from graphxform.analysis.effects import is_call
from graphxform.analysis.value_flow import alias_classes, copies
from graphxform.dialect.control_flow import MERGE
from graphxform.dialect.state import VARIABLE_HINTS
from graphxform.ir.verifier import faulty_nodes
from graphxform.rewriting import variables as lowering

READS = frozenset(lowering.READS) - {"DestroyTemporaryVariable"}


@dataclass
class Group:
    """Variables, and all the values that may carry one of them. They are frozen together or not at all."""

    variables: list[Node]
    carriers: list[Value]
    obstacle: Node | None  # which needs a real variable


def find_groups(module: Module, variables: Collection[Node]) -> list[Group]:
    """The groups of some variables of the main graph."""
    pairs: list[tuple[Value, Value]] = []
    obstacles: dict[Value, Node] = {}
    explained = {variable.outputs[0] for variable in variables}
    faulty = faulty_nodes(module)
    generic = {name for name, function in module.functions.items() if function.is_generic}
    values = [
        value
        for graph in module.graphs()
        for node in graph.vertices
        for value in node.outputs
        if value.dtype.is_variable
    ]
    for node in module.nodes():
        understood = node not in faulty and generic.isdisjoint(node.callees)
        own = _handle_copies(node) if understood else []
        pairs += own
        carried = {value for pair in own for value in pair}
        explained.update(carried.intersection(node.outputs))
        obstacles |= {value: node for value in _demanded(node, understood) if value not in carried}
        if not (understood and is_call(node)):
            obstacles |= dict.fromkeys(_ports(node), node)
    classes = alias_classes(pairs, (variable.outputs[0] for variable in variables))
    groups: dict[frozenset[Value], Group] = {}
    for variable in variables:
        groups.setdefault(classes[variable.outputs[0]], Group([], [], None)).variables.append(variable)
    for value in values:
        if value in classes:
            group = groups[classes[value]]
            group.carriers.append(value)
            stranger = None if value in explained or isinstance(value.node, Argument) else value.node
            group.obstacle = group.obstacle or obstacles.get(value) or stranger
    return list(groups.values())


def _demanded(node: Node, understood: bool) -> list[Value]:
    """The inputs that a node needs as variables. A ref that is given for a value is merely read."""
    inputs, wanted = node.inputs, node.binding.inputs
    if not understood or wanted is None:
        return list(inputs)
    if node.op in READS or node.op in VARIABLE_HINTS:
        return []
    return [value for value, dtype in zip(inputs, wanted, strict=False) if dtype.is_ref or dtype == DType.resource]


def _handle_copies(node: Node) -> list[tuple[Value, Value]]:
    """The pairs of handles or refs between which a node copies. A function takes no ref."""
    if not any(value.dtype.is_variable for value in (*node.inputs, *node.outputs)) and not node.callees:
        return []
    if is_call(node):
        return [pair for pair in copies(node) if all(value.dtype == DType.resource for value in pair)]
    pairs = [pair for pair in copies(node) if all(value.dtype.is_variable for value in pair)]
    is_mixed = node.op in MERGE and len(pairs) < len(node.inputs)
    return [] if is_mixed else pairs


def _ports(node: Node) -> Iterator[Value]:
    """What goes in and out of the functions that a node refers to."""
    functions = node.graph.module.functions
    for function in (functions[name] for name in node.callees if name in functions):
        ports: tuple[Argument | Result, ...] = (*function.arguments, *function.results)
        yield from (port.value for port in ports if port.value)
