"""The state that a frozen graph keeps, and the one node that sets it up."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from graphxform import Graph, Module, Node, PassError, Tensor
from graphxform.analysis.reach import CallGraph, upstream
from graphxform.analysis.resources import holders, state_of
from graphxform.analysis.value_flow import ValueFlow
from graphxform.dialect.sources import PLACEHOLDERS, VARIABLES
from graphxform.dialect.state import ASSIGNMENTS, INITIALIZER, MUTABLE_TABLES, TABLE_UPDATES
from graphxform.freezing.restoring import Restoring, origin
from graphxform.freezing.variables import Weights

_ONLY_READ = "give --signature one that only reads it, or keep this model as a SavedModel"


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


def add_imports(module: Module, restoring: Restoring, steps: Sequence[Node], weights: Weights) -> list[Node]:
    """Nodes that fill tables from constants as the restore op would from the checkpoint, unless a step comes after."""
    graph, added = module.graph, []
    if not restoring.imports:
        return []
    initialized, flow = set(holders(module, upstream(steps)).values()), ValueFlow(CallGraph(module).sites)
    updates = (node for node in module.nodes() if node.op in TABLE_UPDATES)
    changed = {state_of(table) for node in updates for table in flow.origins(node.inputs[0])}
    for table in graph.with_ops(MUTABLE_TABLES, in_order=True):
        state, name = state_of(table), f"{table.name}/restore"
        if state not in restoring.imports or state in initialized:
            continue
        if state in changed:
            raise PassError(f"a run may change the table {table.name!r}; {_ONLY_READ}")
        saved = restoring.imports[state]
        op, tensors = saved.op, [weights.read(source.key, source.part) for source in saved.sources]
        if table.inputs:
            op, tensors = "LookupTableInsertV2", _entries(table, *tensors)
        if tensors:
            contents = [graph.constant(tensor, name=graph.unique_name(f"{name}/saved")) for tensor in tensors]
            added.append(graph.add(op, [table, *contents], name=graph.unique_name(name)))
            restoring.obscure.discard(state)
    return added


def _entries(table: Node, keys: Tensor, values: Tensor) -> list[Tensor]:
    """What a dense table of scalar keys holds, out of all its buckets. Nothing for any other."""
    markers = [origin(value).node for value in table.inputs]  # of empty and of deleted buckets
    if len(markers) != 2 or any(node.op != "Const" or node.attrs["value"].ndim for node in markers):
        return []
    flat, (empty, deleted) = keys.numpy().ravel(), (node.attrs["value"] for node in markers)
    is_used, rows = (flat != empty) & (flat != deleted), values.numpy().reshape(-1, *table.attrs["value_shape"])
    return [Tensor.of(flat[is_used], keys.dtype), Tensor.of(rows[is_used], values.dtype)]


def add_initializer(graph: Graph, steps: Iterable[Node], values: Mapping[Node, Tensor]) -> Node:
    """A node that runs the steps, and gives variables their values."""
    assignments = []
    for variable, tensor in values.items():
        value = graph.constant(tensor, name=graph.unique_name(f"{variable.name}/saved_value"))
        op, attrs = ("AssignVariableOp", {}) if variable.op == "VarHandleOp" else ("Assign", {"validate_shape": False})
        name = graph.unique_name(f"{variable.name}/restore")
        assignments.append(graph.add(op, [variable, value], name=name, attrs=attrs))
    return graph.add("NoOp", name=graph.unique_name(INITIALIZER), control_inputs=[*assignments, *steps])
