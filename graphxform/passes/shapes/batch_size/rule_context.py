"""The table of transfer rules of set-batch-size, and the view of a node that such a rule gets."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from graphxform import DType, Node, Shape
from graphxform.analysis.operations import operation
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.axes import AxisMap, Labels, UnknownAxesError, axis_map
from graphxform.dialect.evaluation import infer_types
from graphxform.dialect.operation import Fact
from graphxform.passes.shapes.batch_size.batch_info import Batched, BatchInfo, Edit, Grow, Resize, Sizes, Unknown

Rule = Callable[["RuleContext"], Sequence[BatchInfo]]

RULES: dict[str, Rule] = {}
PICKS = "it picks some examples out of the batch, or pads or rearranges them"
MIXES = "it mixes the examples of a batch"


def transfer(*groups: str | Iterable[str]) -> Callable[[Rule], Rule]:
    """Register the rule that gives the batch infos of some ops' outputs. Outputs that it leaves out have none."""

    def register(rule: Rule) -> Rule:
        RULES.update({op: rule for group in groups for op in (group.split() if isinstance(group, str) else group)})
        return rule

    return register


class UnknownBatchError(Exception):
    """Ends a rule that cannot follow the batch."""

    def __init__(self, unknown: Unknown) -> None:
        self.unknown = unknown


def _completed(fact: Fact, info: BatchInfo, old: int) -> Fact:
    """A fact with what the batch info adds. Inference loses the batch size in a tensor list that does not state it."""
    shape = fact.type.shape
    if isinstance(info, Batched) and info.multiple and fact.type.dtype not in (DType.variant, DType.resource):
        if shape is not None and info.axis < len(shape) and not isinstance(shape[info.axis], int):
            return Fact(fact.type.with_shape([*shape[: info.axis], info.multiple * old, *shape[info.axis + 1 :]]))
    elif isinstance(info, Sizes) and info.is_exact and fact.size and not fact.is_constant:
        items = np.full(fact.size, None, object) if (array := fact.array()) is None else array.flatten()
        items[sorted(info.positions)] = old
        return Fact(fact.type, items.reshape([-1] * len(shape or ())))
    return fact


class RuleContext:
    """A node, with its inputs' batch infos and their shapes at the old batch size. It collects the edits needed."""

    def __init__(self, node: Node, infos: Sequence[BatchInfo], shapes: Shapes, old: int) -> None:
        self.node, self.infos, self.old = node, infos, old
        facts = [_completed(shapes[value], info, old) for value, info in zip(node.inputs, infos, strict=True)]
        self.op = operation(node, facts)
        self.edits: list[Edit] = []
        self.unread = {slot for slot, info in enumerate(infos) if info}  # a rule has to account for each
        self.broadcast: list[Grow] = []  # inputs that all examples now share, and a single one did not

    def give_up(self, reason: str, **details: Any) -> NoReturn:
        """Give up at this node."""
        raise UnknownBatchError(Unknown(self.node, reason, **details))

    def shape(self, slot: int) -> Shape:
        """The shape of an input, whose rank must be known."""
        shape = self.op.shape(slot)
        return self.give_up(f"the rank of its input {slot} is not known") if shape is None else shape

    def result_shape(self) -> Shape:
        """The shape of the first output, whose rank must be known."""
        shape = infer_types(self.op)[0].shape
        return self.give_up("the rank of its result is not known") if shape is None else shape

    def axes(self, slot: int) -> list[int]:
        """The axes of an input."""
        return list(range(len(self.shape(slot))))

    def constants(self, slot: int) -> list[int]:
        """The elements of an integer input, which must be known and have no batch info."""
        known = None if self.infos[slot] else self.op.known_integers(slot)
        return self.give_up(f"its input {slot} is not a constant") if known is None else known

    def batched(self, slot: int) -> Batched:
        """The batch info of an input that must hold examples."""
        info = self.infos[slot]
        if not isinstance(info, Batched):
            self.give_up(f"the batch reaches it in another way than as the examples in its input {slot}")
        self.unread.discard(slot)
        return info

    def marked(self, slot: int) -> int | None:
        """The one position of an integer input that follows the batch size already, if any."""
        info = self.infos[slot]
        if not isinstance(info, Sizes):
            return None
        if len(info.positions) > 1:
            self.give_up("it uses the batch size for two dimensions")
        self.unread.discard(slot)
        return min(info.positions)

    def resize(self, slot: int, position: int, *, takes_any: bool = False) -> None:
        """Have an element of an integer input follow the batch size. With `takes_any`, -1 stands for any size."""
        if (marked := self.marked(slot)) not in (None, position):
            self.give_up("it uses the batch size for another dimension than that of the examples")
        items, known = self.op.integers(slot), self.op.known_integers(slot)
        if items is None:
            self.give_up(f"the length of its input {slot} is not known")
        if marked is None and position < len(items) and items[position] != -1:
            loose = (*known[:position], -1, *known[position + 1 :]) if known and takes_any else None
            self.edits.append(Resize(slot, position, loose))

    def axis_map(self) -> AxisMap:
        """The op's axis map."""
        try:
            return axis_map(self.op)
        except UnknownAxesError as unknown:
            self.give_up(str(unknown))

    def follow(self, axes: AxisMap, mixes: str = MIXES) -> list[BatchInfo]:
        """The batch infos of the outputs, if the map carries the axis that holds the examples. `mixes` says why not."""
        inputs = axes.inputs.items()
        found = [(labels[info.axis], info) for slot, labels in inputs if (info := self._info(slot, labels))]
        if not found:
            self.give_up("the batch reaches it through an input that cannot hold examples")
        label, info = max(found, key=lambda pair: pair[1].multiple is not None)
        if any(other != label or not (info is order or info.is_ordered_as(order)) for other, order in found):
            self.give_up("its inputs hold the examples along different dimensions")
        if not axes.is_carried(label):
            self.give_up(mixes)
        for slot, labels in inputs:
            if self.infos[slot] is None and label in labels:
                self._match(slot, info.at(labels.index(label)), label in axes.broadcast)
        return [info.at(labels.index(label)) for labels in axes.outputs]

    def _info(self, slot: int, labels: Labels) -> Batched | None:
        info = self.batched(slot) if self.infos[slot] else None
        return self.give_up("the ranks of its inputs do not fit") if info and info.axis >= len(labels) else info

    def _match(self, slot: int, info: Batched, broadcasts: bool) -> None:
        size, whole = self.shape(slot)[info.axis], info.multiple and info.multiple * self.old
        if broadcasts and size == 1:
            if whole == 1:
                self.broadcast.append(Grow(slot, info))
        elif size == whole or (not broadcasts and whole):
            self.edits.append(Grow(slot, info))
        else:
            self.give_up(f"its input {slot} does not hold examples, yet has a dimension of its own where they lie")
