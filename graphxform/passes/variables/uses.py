"""Where the handle or the ref of a variable goes, and which nodes on the way write to it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from graphxform import DType, Module, Node, Result, Value
from graphxform.analysis.effects import is_call
from graphxform.analysis.inlining_cost import InliningCost
from graphxform.analysis.reach import bodies_of
from graphxform.analysis.value_flow import forwarded_to, passed_as
from graphxform.dialect.control_flow import V1_CONTROL_FLOW
from graphxform.dialect.state import VARIABLE_HINTS
from graphxform.dialect.traits import IDENTITIES
from graphxform.ir.value import Use
from graphxform.rewriting.variables import READS


@dataclass
class VariableUses:
    """The uses of one variable in one graph."""

    uses: list[Use] = field(default_factory=list)
    forwards: set[Node] = field(default_factory=set)  # the identities that only forward it
    accessors: set[Node] = field(default_factory=set)  # the nodes that need a variable, and not just its value
    writes: set[Node] = field(default_factory=set)  # the accessors that may change it, themselves or in a function
    returned: set[Node] = field(default_factory=set)  # the results that give it back
    meets_v1_control_flow: bool = False  # whether it enters a TensorFlow 1 loop or branch, here or in a function
    meets_function_op: bool = False  # likewise, a function that is called as an op


class VariableTracer:
    """Follows variables through a module, whose functions are summed up as they are when this is made."""

    def __init__(self, module: Module) -> None:
        self._inner: dict[Value, VariableUses] = {}
        for name in reversed(InliningCost(module).callers_first):
            for argument in module.functions[name].arguments:
                if argument.dtype == DType.resource:
                    self._inner[argument.value] = self.follow([argument.value])

    def follow(self, sources: Iterable[Value]) -> VariableUses:
        """The uses of the variable that some values stand for."""
        usage, pending = VariableUses(), list(sources)
        seen = set(pending)
        for value in pending:  # which grows
            for use in value.uses:
                usage.uses.append(use)
                aliases = [alias for alias in self._step(value, use, usage) if alias not in seen]
                seen.update(aliases)
                pending += aliases
        return usage

    def _step(self, value: Value, use: Use, usage: VariableUses) -> Sequence[Value]:
        """Note one use, and return the outputs that stand for the variable too."""
        node, is_handle = use.node, value.dtype == DType.resource
        if isinstance(node, Result):
            if is_handle:
                usage.returned.add(node)
            return ()
        # The Identity of a ref shares its buffer, so its consumers see the writes that come before them.
        if node.op in IDENTITIES and (is_handle or node.op != "IdentityN"):
            usage.forwards.add(node)
            return forwarded_to(use)
        if not (is_handle or (value.dtype.is_ref and _wants_ref(use))):
            return ()
        usage.accessors.add(node)
        if is_call(node):
            return self._through_call(use, usage)
        if node.op in V1_CONTROL_FLOW:
            usage.meets_v1_control_flow = True
            return [output for output in forwarded_to(use) if output.dtype == value.dtype]
        if node.op not in READS and node.op not in VARIABLE_HINTS:
            usage.writes.add(node)
        return [output for output in node.outputs if output.dtype.is_ref]

    def _through_call(self, use: Use, usage: VariableUses) -> list[Value]:
        node = use.node
        inner = [self._inner.get(argument) for argument in passed_as(node, use.slot)]
        known = [each for each in inner if each]
        if not inner or len(known) < len(inner) or any(each.writes for each in known):
            usage.writes.add(node)
        usage.meets_v1_control_flow |= any(each.meets_v1_control_flow for each in known)
        usage.meets_function_op |= node.op in node.callees or any(each.meets_function_op for each in known)
        returned = {result for each in known for result in each.returned}
        pairs = (pair for body in bodies_of(node) for pair in zip(node.outputs, body.results, strict=False))
        return list(dict.fromkeys(output for output, result in pairs if result in returned)) if returned else []


def _wants_ref(use: Use) -> bool:
    """An unknown op may want anything."""
    wanted = use.node.binding.inputs
    return wanted is None or use.slot >= len(wanted) or wanted[use.slot].is_ref
