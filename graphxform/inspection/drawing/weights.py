"""Folding constants and variables into the nodes that read them."""

from graphxform.dialect.control_flow import ENTER
from graphxform.dialect.sources import VARIABLES
from graphxform.dialect.traits import RESHAPING
from graphxform.dialect.types import element_count
from graphxform.inspection.drawing.items import Item, Link, users_of, without

_WEIGHTS = VARIABLES | {"Const", "HostConst"}
READS = ENTER | {"Identity", "ReadVariableOp"}
_ADAPTERS = READS | RESHAPING | {"Bitcast", "Cast", "Dequantize", "Transpose"}


def fold_weights(items: list[Item], room: int) -> list[Item]:
    """The items that are left. If they are too many, ops that only change a weight's type or layout go too."""
    readers = users_of(items, control=False)
    folded = _foldable(items, readers, READS)
    if len(items) - len(folded) > room:
        folded = _foldable(items, readers, _ADAPTERS)
    for item in items:
        item.weights = tuple(Link(folded[source], value) for source, value in item.links if value and source in folded)
    idle = [item for item in items if item.node.op == "NoOp" and item.links and not (item.is_focus or item.is_output)]
    return without(items, {*folded, *(item for item in idle if all(link.source in folded for link in item.links))})


def _foldable(items: list[Item], readers: dict[Item, list[Item]], passing: frozenset[str]) -> dict[Item, Item]:
    """The items that can fold, each with the weight that it stands for."""
    folded: dict[Item, Item] = {}
    for item in items:
        is_read = readers[item] or (item.node.op in READS and item.node.is_used)  # TensorFlow 2 awaits its reads
        if not is_read or item.is_focus or item.is_output:
            continue
        sources = item.sources
        if not sources and (item.node.op in _WEIGHTS or (item.is_parameter and not item.is_input)):
            folded[item] = item
        elif sources and item.node.op in passing and all(source in folded for source in sources):
            folded[item] = folded[sources[0]]
    return folded


def holds_parameters(weight: Item) -> bool:
    """Whether a weight is more than a scalar, an axis or a shape."""
    return weight.node.op != "Const" or any((element_count(value.shape) or 0) > 16 for value in weight.node.outputs)
