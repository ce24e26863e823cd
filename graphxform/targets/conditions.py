"""The kinds of condition that runtimes put on ops, beyond what a table of attributes can say."""

from collections.abc import Callable

from graphxform.analysis.convolutions import group_count
from graphxform.ir.node import Node
from graphxform.targets.legality import Legality
from graphxform.targets.target import Condition, Violation


def refuse(reason: str, applies: Callable[[Node, Legality], object] = lambda *_: True, attr: str = "") -> Condition:
    """Refuses the nodes to which a test applies. The reason may name the `{target}` and the `{op}`."""

    def condition(node: Node, legality: Legality) -> Violation | None:
        if not applies(node, legality):
            return None
        return Violation(reason.format(target=legality.target.name, op=node.op), legality.target.default_advice, attr)

    return condition


def constant(*slots: int) -> Condition:
    """These inputs must be known ahead of a run."""

    def condition(node: Node, legality: Legality) -> Violation | None:
        slot = next((slot for slot in slots if not legality.is_known_ahead(node.inputs[slot])), None)
        if slot is None:
            return None
        reason = f"{legality.target.name} needs input {slot % len(node.inputs)} of {node.op} to be a constant"
        return Violation(reason, legality.shape_advice)

    return condition


def static(what: str, is_open: Callable[[Node, Legality], object]) -> Condition:
    """Something that follows from shapes must be known ahead of a run."""

    def condition(node: Node, legality: Legality) -> Violation | None:
        if not is_open(node, legality):
            return None
        return Violation(f"{legality.target.name} gets {node.op} right only if it knows {what}", legality.shape_advice)

    return condition


ungrouped = refuse("{target} has no {op} in groups", lambda node, legality: group_count(node, legality.shape) > 1)
