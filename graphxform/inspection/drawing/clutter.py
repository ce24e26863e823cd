"""Hiding the nodes that train, save and log a model, so that a picture shows the model alone."""

from collections import Counter

from graphxform.analysis.training import infrastructure_op, infrastructure_scope
from graphxform.dialect.state import ASSIGNMENTS
from graphxform.inspection.drawing.items import Item, producers, users_of, without
from graphxform.ir.boundary import Boundary, Result
from graphxform.ir.closure import closure

# What marks a model that has no placeholders.
_SUBSTANCE = ("Iterator", "QueueDequeue", "Reader", "MatMul", "BatchMatMul", "Conv")


def without_clutter(items: list[Item]) -> tuple[list[Item], Counter[str]]:
    """The items of the model, and how many of each other kind there were. Known outputs keep what they need."""
    readers = users_of(items, control=False)
    needed = closure((item for item in items if item.is_output), lambda item: item.sources)
    op_kinds = {op: infrastructure_op(op) for op in {item.node.op for item in items}}
    kinds = {
        item: kind
        for item in items
        if item not in needed and (kind := op_kinds.get(item.node.op) or _kind_by_name(item))
    }
    if not kinds:
        return items, Counter()
    _spread_down(items, kinds, needed)
    roots = (item for item in items if item not in kinds and _is_substance(item))
    _spread_up(items, kinds, needed | closure(roots, readers.__getitem__))
    if all(item in kinds or not item.sources for item in items) and not needed:
        return items, Counter()  # the machinery is all that there is to see
    return without(items, kinds), Counter(kinds.values())


def without_dead_code(items: list[Item]) -> list[Item]:
    """Drop what the bodies of functions compute for nothing, of which tracing leaves plenty."""
    live = closure((item for item in items if not item.body or item.is_opened or _may_act(item)), producers)
    return [item for item in items if item in live]


def _may_act(item: Item) -> bool:
    signature = item.node.signature
    if signature is None:
        return not isinstance(item.node, Boundary)
    return signature.is_stateful and item.node.op != "ReadVariableOp"


def _kind_by_name(item: Item) -> str | None:
    node = item.node
    if node.op in ASSIGNMENTS and any(node.name == f"{target.node.name}/Assign" for target in item.sources[:1]):
        return "initializer"
    if node.op == "Const":  # equal constants may have been merged under any one of their names
        return None
    return infrastructure_scope(node.name)


def _is_substance(item: Item) -> bool:
    return (item.is_input and not item.links) or item.node.op.startswith(_SUBSTANCE)


def _spread_down(items: list[Item], kinds: dict[Item, str], needed: set[Item]) -> None:
    """Add what reads clutter, and what does nothing but wait for it."""
    for item in items:
        if item in kinds or item in needed or isinstance(item.node, Result):
            continue
        causes = [kinds[source] for source in item.sources if source in kinds]
        if item.node.op == "NoOp" and all(link.source in kinds for link in item.links):
            causes = [kinds[link.source] for link in item.links]
        elif causes and set(causes) == {"initializer"} and any(source not in kinds for source in item.sources):
            causes = causes if item.node.op in ASSIGNMENTS else []  # a frozen graph may read an initial value
        if causes:
            kinds[item] = causes[0]


def _spread_up(items: list[Item], kinds: dict[Item, str], model: set[Item]) -> None:
    """Add what only serves clutter. The model itself may do so too, as a loss does."""
    users = users_of(items, control=True)
    for item in reversed(items):
        if item not in kinds and item not in model and users[item] and all(user in kinds for user in users[item]):
            kinds[item] = kinds[users[item][0]]
