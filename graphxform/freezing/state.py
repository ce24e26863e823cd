"""The state that a frozen graph keeps, and the one node that sets it up."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from graphxform import Graph, Module, Node, Tensor
from graphxform.analysis.reach import upstream
from graphxform.analysis.resources import holders, state_of
from graphxform.dialect.sources import PLACEHOLDERS, VARIABLES
from graphxform.dialect.state import ASSIGNMENTS, INITIALIZER


def overwritten(module: Module, steps: Sequence[Node]) -> dict[Node, Node]:
    """The variables that one step simply assigns, whatever they held, each with that step."""
    touches = Counter(state for step in steps for state in set(holders(module, upstream([step])).values()))
    found = {}
    for step in steps:
        if step.op in ASSIGNMENTS and len(step.inputs) == 2 and (variable := step.inputs[0].node).op in VARIABLES:
            others = upstream([step.inputs[1].node, *step.control_inputs])
            if touches[state_of(variable) or variable] == 1 and not holders(module, others):
                found[variable] = step
    return found


def assigned_constants(module: Module, assignments: Mapping[Node, Node], fed: Iterable[Node]) -> dict[Node, Tensor]:
    """The values of those assignments that are known before the graph runs."""
    from graphxform.analysis.shapes import Shapes  # which needs numpy

    if not assignments:
        return {}
    shapes = Shapes(module, trust_hints=False, fed={*fed, *module.graph.with_ops(PLACEHOLDERS)})
    facts = {variable: shapes[step.inputs[1]] for variable, step in assignments.items() if not step.is_used}
    return {variable: Tensor.of(f.elements, f.type.dtype.base) for variable, f in facts.items() if f.is_constant}


def add_initializer(graph: Graph, steps: Iterable[Node], values: Mapping[Node, Tensor]) -> Node:
    """A node that runs the steps, and gives variables their values."""
    assignments = []
    for variable, tensor in values.items():
        value = graph.constant(tensor, name=graph.unique_name(f"{variable.name}/saved_value"))
        op, attrs = ("AssignVariableOp", {}) if variable.op == "VarHandleOp" else ("Assign", {"validate_shape": False})
        name = graph.unique_name(f"{variable.name}/restore")
        assignments.append(graph.add(op, [variable, value], name=name, attrs=attrs))
    return graph.add("NoOp", name=graph.unique_name(INITIALIZER), control_inputs=[*assignments, *steps])
