"""Checking that the graph's edges order each variable's writes against its other reads and writes."""

from collections.abc import Callable, Mapping, Sequence

from graphxform import Context, Node, Result
from graphxform.analysis.ancestry import ancestry
from graphxform.dialect.state import VARIABLE_HINTS, VARIABLE_QUERIES
from graphxform.dialect.traits import VIEWS
from graphxform.ir.closure import closure
from graphxform.passes.variables.survey import Variable
from graphxform.passes.variables.uses import VariableUses
from graphxform.pipeline.context import label

_ORDER_INDEPENDENT = VARIABLE_QUERIES | VARIABLE_HINTS


def accesses(usage: VariableUses, context: Context) -> set[Node]:
    """The nodes that write the variable, or whose result depends on its value when they run."""

    def matters(node: Node) -> bool:
        if node in usage.writes:
            return True
        if isinstance(node, Result) or node.op in _ORDER_INDEPENDENT:
            return False
        if context.is_guessed(node) and not node.control_inputs and _is_bare_read(node):
            return False  # TensorFlow adds such a read to every variable
        return node not in usage.forwards or context.is_output(node)

    return {use.node for use in usage.uses if matters(use.node)}


def check_order(
    order: Sequence[Node], usages: Mapping[Variable, VariableUses], live: set[Node], context: Context
) -> None:
    """Raise unless every access waits for the write before it in `order`, and every write for the reads before it."""
    position = {node: index for index, node in enumerate(order)}
    events = {v: sorted(accesses(usage, context) & live, key=position.__getitem__) for v, usage in usages.items()}
    readers = {(v, node): _readers(node, usages[v], live) for v, nodes in events.items() for node in nodes}
    marked = {node: index for index, node in enumerate(dict.fromkeys(n for each in readers.values() for n in each))}
    behind = ancestry(order, list(marked), lambda node: node.producers)

    def follows(node: Node, other: Node) -> bool:
        return node is other or bool(behind[node] >> marked[other] & 1)

    for variable, nodes in events.items():
        steps = [(node, readers[variable, node]) for node in nodes]
        _check_variable(variable, usages[variable], steps, follows, context)


def _check_variable(
    variable: Variable,
    usage: VariableUses,
    steps: Sequence[tuple[Node, list[Node]]],
    follows: Callable[[Node, Node], bool],
    context: Context,
) -> None:
    last: list[Node] = []  # the latest write, if there is one
    reads: list[Node] = []
    fetched = None
    for node, readers in steps:
        is_write = node in usage.writes
        for other in (*last, *(reads if is_write else ())):
            if not follows(node, other):
                write, second = (node, other) if is_write else (other, node)
                advice = "; name the outputs if not all are needed" if any(map(context.is_guessed, node.graph)) else ""
                raise variable.refusal(second, f"may run before or after {label(write)!r} writes to it{advice}")
        if is_write and fetched:
            raise variable.refusal(fetched, f"is an output that shares the buffer which {label(node)!r} overwrites")
        if is_write:
            last, reads = [node], []
        else:
            reads += readers
        # An output that aliases the variable's buffer would be changed by any later write.
        if context.is_output(node) and (node in usage.forwards or any(v.dtype.is_ref for v in node.outputs)):
            fetched = node


def _readers(node: Node, usage: VariableUses, live: set[Node]) -> list[Node]:
    """A node, and the live nodes that read a ref variable's buffer through it by way of views such as Reshape."""
    if node in usage.accessors:
        return [node]
    found = closure([node], lambda n: [use.node for _, use in n.output_uses()] if n.op in VIEWS else ())
    return sorted(live.intersection(found), key=lambda each: each.name)


def _is_bare_read(node: Node) -> bool:
    return node.op in ("Identity", "ReadVariableOp") and not node.inputs[0].node.producers
