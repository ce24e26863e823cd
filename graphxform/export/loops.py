"""What a writer needs to know of a While."""

from graphxform.analysis.reach import condition_and_body
from graphxform.dialect.dtypes import INDEX_DTYPES
from graphxform.dialect.types import element_count
from graphxform.export.facts import Facts
from graphxform.ir.node import Node
from graphxform.ir.value import Use, Value


class LoopForm:
    """A While's functions, the variables that never change, and those that count its iterations from 0."""

    def __init__(self, facts: Facts, loop: Node) -> None:
        self._facts, self._loop = facts, loop
        self.test, self.body = condition_and_body(loop)
        self.arguments = [argument.value for argument in self.body.arguments]
        self.results = [source_of(result.inputs[0]) for result in self.body.results]
        self.invariant = set(filter(self._stays, range(len(self.arguments))))
        self.counters = {value for slot, value in enumerate(self.arguments) if self._counts(slot)}

    def scans(self) -> dict[int, Value]:
        """The lists that only get item `i` in iteration `i`, all of one shape, each with the value that it gets."""
        found = {}
        for slot, (argument, result) in enumerate(zip(self.arguments, self.results, strict=True)):
            write = result.node
            if write.op != "TensorListSetItem" or source_of(write.inputs[1]) not in self.counters:
                continue
            is_private = readers_of(argument) == [Use(write, 0)] and len(readers_of(result)) == 1
            # Stacking fails unless the shapes are equal.
            is_stacked = all(use.node.op == "TensorListStack" for use in readers_of(self._loop.outputs[slot]))
            is_static = element_count(self._facts.shape(write.inputs[2])) is not None
            subtypes = self._facts[self._loop.outputs[slot]].type.subtypes
            is_uniform = is_static and all(element_count(each.shape) is not None for each in subtypes)
            if is_private and (is_stacked or is_uniform) and not self.test.arguments[slot].value.is_used:
                found[slot] = write.inputs[2]
        return found

    def outer(self, value: Value) -> Value | None:
        """The Const, or the input of the While, that a value of its test or body equals in every iteration."""
        value = source_of(value)
        if value.node.op == "Const":
            return value
        slot = self._slot_of(value)
        return self._loop.inputs[slot] if slot is not None and slot in self.invariant else None

    def limits(self) -> list[Value] | None:
        """The invariant scalars of the test, if all it asks is that counters be below them. The least is the count."""
        found, pending = [], [self.test.results[0].inputs[0]]
        while pending:
            node = source_of(pending.pop()).node
            if node.op == "LogicalAnd":
                pending += node.inputs
                continue
            if node.op not in ("Less", "Greater"):
                return None
            counter, limit = node.inputs if node.op == "Less" else node.inputs[::-1]
            slot = self._slot_of(source_of(counter))
            if slot is None or self.arguments[slot] not in self.counters or limit.dtype not in INDEX_DTYPES:
                return None
            if self.outer(limit) is None or self._facts.shape(limit) != ():
                return None
            found.append(limit)
        return found

    def _slot_of(self, value: Value) -> int | None:
        arguments = (*self.test.arguments, *self.body.arguments)
        return next((at % len(self.arguments) for at, each in enumerate(arguments) if each.value is value), None)

    def _stays(self, slot: int) -> bool:
        """Whether a variable is passed on, or set to the constant that it starts as."""
        first, result = self._loop.inputs[slot], self.results[slot]
        if result.node.op == "Const" and not result.dtype.is_handle:
            old, new = self._facts[first].constant(), self._facts[result].constant()
            return old is not None and new is not None and old.shape == new.shape and old.tobytes() == new.tobytes()
        return result is self.arguments[slot]

    def _counts(self, slot: int) -> bool:
        step = self.results[slot].node
        if step.op not in ("Add", "AddV2") or self._facts[self._loop.inputs[slot]].scalar() != 0:
            return False
        pairs = (step.inputs, step.inputs[::-1])
        return any(source_of(old) is self.arguments[slot] and self._facts[one].scalar() == 1 for old, one in pairs)


def source_of(value: Value) -> Value:
    """A value before the Identity nodes that it went through."""
    while value.node.op == "Identity":
        value = value.node.inputs[0]
    return value


def readers_of(value: Value) -> list[Use]:
    """The uses of a value and of its copies through Identity nodes."""
    found, pending = [], [value]
    while pending:
        for use in pending.pop().uses:
            if use.node.op == "Identity":
                pending.append(use.node.outputs[0])
            else:
                found.append(use)
    return found
