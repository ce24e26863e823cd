"""The variables of a main graph: which of them a call of the model updates, and which nodes only set them up."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass

from graphxform import Module, Node, PassError, TensorType
from graphxform.analysis.reach import downstream, upstream
from graphxform.analysis.resources import state_of
from graphxform.dialect.sources import PLACEHOLDERS, VARIABLES
from graphxform.dialect.state import ANONYMOUS, ASSIGNMENTS
from graphxform.passes.variables.uses import VariableTracer, VariableUses
from graphxform.pipeline.context import label


@dataclass(eq=False)
class Variable:
    """One variable, with all the nodes that stand for it."""

    name: str
    type: TensorType
    nodes: list[Node]

    def refusal(self, node: Node, reason: str) -> PassError:
        """The error for a node that keeps the variable from being exposed."""
        return PassError(f"cannot expose {self.name!r}: {label(node)!r} {reason}")


class Survey:
    """What running some `ends` of the main graph together does to its variables."""

    def __init__(self, module: Module, ends: Collection[Node]) -> None:
        self.tracer = VariableTracer(module)
        self.found: dict[Variable, VariableUses] = {
            variable: self.tracer.follow(node.outputs[0] for node in variable.nodes) for variable in _variables(module)
        }
        self.live = upstream(ends)
        usages = self.found.values()
        readers = [use.node for usage in usages for use in usage.uses if use.slot or use.node.op not in ASSIGNMENTS]
        moving = downstream([*readers, *module.graph.with_ops(PLACEHOLDERS)])
        writes = {write for usage in usages for write in usage.writes}
        after_updates = downstream(writes & moving)
        steps = upstream(end for end in ends if end in after_updates or (end.outputs and end not in writes))
        # These assign what depends on no input and no variable, and no result waits for them.
        self.setup = writes - moving - steps
        self._updates = (writes & self.live) - self.setup

    def is_updated(self, variable: Variable) -> bool:
        """Whether the ends write to a variable, other than to set it up."""
        return not self._updates.isdisjoint(self.found[variable].writes)

    def initializer(self, variable: Variable) -> Node | None:
        """The assignment that gives a variable its first value: freezing's, TensorFlow's, or else the only one."""
        steps = {step.name: step for step in self.found[variable].writes & self.setup}
        usual = (f"{node.name}/{end}" for end in ("restore", "Assign") for node in variable.nodes)
        only = next(iter(steps.values())) if len(steps) == 1 else None
        return next((steps[name] for name in usual if name in steps), only)


def _variables(module: Module) -> list[Variable]:
    found: dict[Hashable, Variable] = {}
    for node in module.graph.with_ops(VARIABLES):
        if node.attrs.get("shared_name") == ANONYMOUS:  # which keeps nothing from call to call
            continue
        for declared in node.declared_types() or ():
            type = next(iter(declared.subtypes), declared.with_dtype(declared.dtype.base)).anonymous()
            found.setdefault(state_of(node) or node, Variable(node.name, type, [])).nodes.append(node)
    return list(found.values())
