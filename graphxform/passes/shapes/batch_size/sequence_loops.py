"""Proving that a loop which runs for the longest sequence of a batch gives each example what it gets alone.

`dynamic_rnn` makes such a loop. It runs while `time < max(lengths)`, so a short sequence goes through more iterations
in a batch than alone. In all of those `time >= lengths` holds for it, and they must leave its results as they are.
"""

from collections.abc import Collection, Mapping

from graphxform import Node, Value
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.containers import ARRAY, ARRAY_WRITES
from graphxform.dialect.dtypes import INDEX_DTYPES
from graphxform.dialect.operation import Array
from graphxform.dialect.traits import RESHAPING
from graphxform.passes.shapes.batch_size.batch_info import Batched, BatchInfo
from graphxform.passes.shapes.batch_size.loops import Loop, Variable


class Proof:
    """Proofs about one loop, given the batch infos of all values and the nodes that access each tensor array."""

    def __init__(
        self, loop: Loop, infos: Mapping[Value, BatchInfo], shapes: Shapes, accesses: Mapping[Node, Collection[Node]]
    ) -> None:
        self._loop, self._infos, self._shapes, self._accesses = loop, infos, shapes, accesses
        self._time: Value | None = None
        self._lengths: Value | None = None
        if found := self._time_and_lengths():
            self._time, self._lengths = found

    @property
    def runs_for_longest(self) -> bool:
        """Whether an example only goes through further iterations once its time has reached its length."""
        return self._time is not None

    def holds(self, variable: Variable) -> bool:
        """Whether those further iterations leave an example's part of a variable as it is."""
        if self._once_ended(variable.next) is variable.in_body:
            return True
        item = self._item_of_list(variable) or self._item_of_array(variable)
        filler = self._once_ended(item) if item else None
        return filler is not None and self._is_zeros(filler)  # as an item reads that was never written

    # The condition

    def _time_and_lengths(self) -> tuple[Value, Value] | None:
        """The parts of `time < max(lengths)`. Other tests and bounds may join it, if the batch does not affect them."""
        loop = self._loop
        tests = [test for test in loop.leaves(loop.condition, "LogicalAnd") if self._infos.get(test)]
        if len(tests) != 1 or self._shapes[tests[0]].type.shape != ():
            return None
        sides = loop.operands(tests[0], "Less") or loop.operands(tests[0], "Greater")[::-1]
        if not sides or not self._counts_up(sides[0]):
            return None
        bounds = [bound for bound in loop.leaves(sides[1], "Minimum", "Maximum") if self._infos.get(bound)]
        reduced = loop.operands(bounds[0], "Max") if len(bounds) == 1 else []
        if not reduced or not isinstance(self._infos.get(reduced[0]), Batched) or reduced[0].node in loop.nodes:
            return None
        return sides[0], reduced[0]

    def _counts_up(self, value: Value) -> bool:
        variable = next((each for each in self._loop.variables if each.in_body is value), None)
        if variable is None or self._infos.get(value) or value.dtype not in INDEX_DTYPES:
            return False
        sites = self._loop.operands(variable.next, "Add", "AddV2")
        if value not in sites:
            return False
        sites.remove(value)
        site = self._constant(sites[0])
        return site is not None and bool((site > 0).all())

    # The variables

    def _once_ended(self, value: Value) -> Value | None:
        """What a value is for the sequences that have ended, if it selects by that."""
        loop = self._loop
        if not (selection := loop.operands(value, "Select", "SelectV2")):
            return None
        test, if_true, if_false = selection
        while reshaped := loop.operands(test, *RESHAPING):
            test = reshaped[0]
        wanted = [self._time, self._lengths]
        if wanted in (loop.operands(test, "GreaterEqual"), loop.operands(test, "LessEqual")[::-1]):
            return if_true
        if wanted in (loop.operands(test, "Less"), loop.operands(test, "Greater")[::-1]):
            return if_false
        return None

    def _item_of_list(self, variable: Variable) -> Value | None:
        """What each iteration puts at its time into a list of a fixed length, which starts without items."""
        loop = self._loop
        operands = loop.operands(variable.next, "TensorListSetItem")
        if operands[:2] != [variable.in_body, self._time] or not loop.operands(variable.start, "TensorListReserve"):
            return None
        return None if loop.source(variable.next).node.attrs.get("resize_if_index_out_of_bounds") else operands[2]

    def _item_of_array(self, variable: Variable) -> Value | None:
        """The same for the flow of a tensor array, to which nothing else writes."""
        if not (operands := self._loop.operands(variable.next, "TensorArrayWriteV3")):
            return None
        handle, index, item, flow = operands
        array = handle.node
        if array.op != ARRAY or array.attrs["dynamic_size"] or index is not self._time or flow is not variable.in_body:
            return None
        return item if sum(node.op in ARRAY_WRITES for node in self._accesses.get(array, ())) == 1 else None

    def _is_zeros(self, value: Value) -> bool:
        if self._loop.operands(value, "ZerosLike"):
            return True
        filled = self._loop.operands(value, "Fill")
        elements = self._constant(filled[1] if filled else value)
        return elements is not None and not elements.any()

    def _constant(self, value: Value) -> Array | None:
        fact = self._shapes[value]
        return fact.array() if fact.is_constant and not self._infos.get(value) else None
