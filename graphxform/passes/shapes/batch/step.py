"""One node as the batch rules see it, and the table of those rules."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from graphxform import DType, Node, Shape
from graphxform.analysis.operations import operation
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.axes import AxisMap, Labels, UnknownAxesError, axis_map
from graphxform.dialect.evaluation import infer_types
from graphxform.dialect.operation import Fact
from graphxform.passes.shapes.batch.roles import Batched, Edit, Grow, Lost, Resize, Role, Sizes

Rule = Callable[["Step"], Sequence[Role]]

RULES: dict[str, Rule] = {}
PICKS = "it picks some examples out of the batch, or pads or rearranges them"
MIXES = "it mixes the examples of a batch"


def follows(*groups: str | Iterable[str]) -> Callable[[Rule], Rule]:
    """Register the rule that gives the roles of some ops' outputs. Outputs that it leaves out have none."""

    def register(rule: Rule) -> Rule:
        RULES.update({op: rule for group in groups for op in (group.split() if isinstance(group, str) else group)})
        return rule

    return register


class LostError(Exception):
    """Ends a rule that cannot follow the batch."""

    def __init__(self, lost: Lost) -> None:
        self.lost = lost


def _completed(fact: Fact, role: Role, old: int) -> Fact:
    """A fact with what the role adds. Inference loses the batch size in a tensor list that does not state it."""
    shape = fact.type.shape
    if isinstance(role, Batched) and role.multiple and fact.type.dtype not in (DType.variant, DType.resource):
        if shape is not None and role.axis < len(shape) and not isinstance(shape[role.axis], int):
            return Fact(fact.type.with_shape([*shape[: role.axis], role.multiple * old, *shape[role.axis + 1 :]]))
    elif isinstance(role, Sizes) and role.is_exact and fact.size and not fact.is_constant:
        items = np.full(fact.size, None, object) if (array := fact.array()) is None else array.flatten()
        items[sorted(role.positions)] = old
        return Fact(fact.type, items.reshape([-1] * len(shape or ())))
    return fact


class Step:
    """A node, with its inputs' roles and their shapes at the old batch size. It collects the edits that it needs."""

    def __init__(self, node: Node, roles: Sequence[Role], shapes: Shapes, old: int) -> None:
        self.node, self.roles, self.old = node, roles, old
        facts = [_completed(shapes[value], role, old) for value, role in zip(node.inputs, roles, strict=True)]
        self.op = operation(node, facts)
        self.edits: list[Edit] = []
        self.unread = {slot for slot, role in enumerate(roles) if role}  # a rule has to account for each
        self.broadcast: list[Grow] = []  # inputs that all examples now share, and a single one did not

    def lose(self, reason: str, **details: Any) -> NoReturn:
        """Give up at this node."""
        raise LostError(Lost(self.node, reason, **details))

    def shape(self, slot: int) -> Shape:
        """The shape of an input, whose rank must be known."""
        shape = self.op.shape(slot)
        return self.lose(f"the rank of its input {slot} is not known") if shape is None else shape

    def result_shape(self) -> Shape:
        """The shape of the first output, whose rank must be known."""
        shape = infer_types(self.op)[0].shape
        return self.lose("the rank of its result is not known") if shape is None else shape

    def axes(self, slot: int) -> list[int]:
        """The axes of an input."""
        return list(range(len(self.shape(slot))))

    def constants(self, slot: int) -> list[int]:
        """The elements of an integer input, which must be known and have no role."""
        known = None if self.roles[slot] else self.op.known_integers(slot)
        return self.lose(f"its input {slot} is not a constant") if known is None else known

    def batched(self, slot: int) -> Batched:
        """The role of an input that must hold examples."""
        role = self.roles[slot]
        if not isinstance(role, Batched):
            self.lose(f"the batch reaches it in another way than as the examples in its input {slot}")
        self.unread.discard(slot)
        return role

    def marked(self, slot: int) -> int | None:
        """The one position of an integer input that follows the batch size already, if any."""
        role = self.roles[slot]
        if not isinstance(role, Sizes):
            return None
        if len(role.positions) > 1:
            self.lose("it uses the batch size for two dimensions")
        self.unread.discard(slot)
        return min(role.positions)

    def resize(self, slot: int, position: int, *, takes_any: bool = False) -> None:
        """Have an element of an integer input follow the batch size. With `takes_any`, -1 stands for any size."""
        if (marked := self.marked(slot)) not in (None, position):
            self.lose("it uses the batch size for another dimension than that of the examples")
        items, known = self.op.integers(slot), self.op.known_integers(slot)
        if items is None:
            self.lose(f"the length of its input {slot} is not known")
        if marked is None and position < len(items) and items[position] != -1:
            loose = (*known[:position], -1, *known[position + 1 :]) if known and takes_any else None
            self.edits.append(Resize(slot, position, loose))

    def axis_map(self) -> AxisMap:
        """The op's axis map."""
        try:
            return axis_map(self.op)
        except UnknownAxesError as unknown:
            self.lose(str(unknown))

    def follow(self, axes: AxisMap, mixes: str = MIXES) -> list[Role]:
        """The roles of the outputs, if the map carries the axis that holds the examples. `mixes` says why not."""
        inputs = axes.inputs.items()
        found = [(labels[role.axis], role) for slot, labels in inputs if (role := self._role(slot, labels))]
        if not found:
            self.lose("the batch reaches it through an input that cannot hold examples")
        label, role = max(found, key=lambda pair: pair[1].multiple is not None)
        if any(other != label or not (role is order or role.is_ordered_as(order)) for other, order in found):
            self.lose("its inputs hold the examples along different dimensions")
        if not axes.is_carried(label):
            self.lose(mixes)
        for slot, labels in inputs:
            if self.roles[slot] is None and label in labels:
                self._match(slot, role.at(labels.index(label)), label in axes.broadcast)
        return [role.at(labels.index(label)) for labels in axes.outputs]

    def _role(self, slot: int, labels: Labels) -> Batched | None:
        role = self.batched(slot) if self.roles[slot] else None
        return self.lose("the ranks of its inputs do not fit") if role and role.axis >= len(labels) else role

    def _match(self, slot: int, role: Batched, broadcasts: bool) -> None:
        size, whole = self.shape(slot)[role.axis], role.multiple and role.multiple * self.old
        if broadcasts and size == 1:
            if whole == 1:
                self.broadcast.append(Grow(slot, role))
        elif size == whole or (not broadcasts and whole):
            self.edits.append(Grow(slot, role))
        else:
            self.lose(f"its input {slot} does not hold examples, yet has a dimension of its own where they lie")
