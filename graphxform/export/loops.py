"""What a writer needs to know of a While."""

from graphxform.dialect.types import element_count
from graphxform.export.facts import Facts
from graphxform.ir.node import Node
from graphxform.ir.value import Use, Value


class LoopForm:
    """A While's functions, the variables that never change, and those that count its iterations from 0."""

    def __init__(self, facts: Facts, loop: Node) -> None:
        self._facts, self._loop = facts, loop
        self.test, self.body = (loop.graph.module.functions[loop.attrs[name].name] for name in ("cond", "body"))
        self.arguments = [argument.value for argument in self.body.arguments]
        self.results = [source_of(result.inputs[0]) for result in self.body.results]
        self.invariant = {slot for slot, value in enumerate(self.arguments) if self.results[slot] is value}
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
