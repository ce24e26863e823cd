"""A saver for the state that a frozen SavedModel keeps in its checkpoint."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from graphxform import DType, Graph, Module, Node, PassError, Value
from graphxform.analysis.resources import holders, state_of
from graphxform.dialect.state import TABLE_EXPORTS
from graphxform.freezing.restoring import Import, Restoring, Saved, origin
from graphxform.freezing.variables import declared_type
from graphxform.pipeline.context import label


@dataclass
class Saver:
    """What a MetaGraph says of a saver, and the keys that it needs of the checkpoint. It is empty without state."""

    names: list[str] = field(default_factory=list)  # of its input, its save tensor and its restore op
    variables: list[dict[str, object]] = field(default_factory=list)  # the fields of each VariableDef
    keys: list[str] = field(default_factory=list)


def restored_tables(module: Module, restoring: Restoring) -> dict[Value, Import]:
    """The tables that the checkpoint fills, each by a handle in the main graph. Raise for any other such state."""
    handles: dict[Hashable, Value] = {}
    for value in (v for node in module.graph for v in node.outputs if v.dtype == DType.resource or v.dtype.is_ref):
        handles.setdefault(state_of(origin(value).node), value)
    states = {state: node for node, state in holders(module, module.graph).items() if state in restoring.obscure}
    for state, node in states.items():
        if state not in restoring.imports or state not in handles:
            raise PassError(f"{label(node)!r} is restored neither as a variable nor as a table, so it cannot be frozen")
    return {handles[state]: restoring.imports[state] for state in states}


def add_saver(module: Module, variables: Mapping[Node, Saved], tables: Mapping[Value, Import]) -> Saver:
    """Add the nodes that restore and save some variables and tables, under the keys that they had."""
    if not variables and not tables:
        return Saver()
    graph, sharers = module.graph, Counter(holders(module, module.graph).values())
    sources = [*variables.values(), *(source for table in tables.values() for source in table.sources)]
    reads = {variable: _read(variable) for variable in variables}
    values = [*reads.values(), *(value for handle, table in tables.items() for value in _export(handle, table).outputs)]
    path = _add(graph, "Placeholder", "filename", [], dtype=DType.string, shape=())
    lists = {"tensor_names": [source.key for source in sources], "slices": [source.part for source in sources]}
    where = [path, *(graph.constant(texts, name=graph.unique_name(f"saver/{name}")) for name, texts in lists.items())]
    dtypes = [value.dtype for value in values]
    saved = _add(graph, "Identity", "saved", [path])
    saved.add_control_input(_add(graph, "SaveV2", "save", [*where, *values], dtypes=dtypes))
    restored = iter(_add(graph, "RestoreV2", "tensors", where, dtypes=dtypes).outputs)
    assigns = {variable: _assign(variable, next(restored)) for variable in variables}
    fills = [_add(graph, t.op, "import", [handle, next(restored), next(restored)]) for handle, t in tables.items()]
    restore = graph.add("NoOp", name=graph.unique_name("saver/restore_all"), control_inputs=[*assigns.values(), *fills])
    # `tf.saved_model.load` gives each listed variable a state of its own.
    listed = [_variable_def(v, assigns[v], reads[v]) for v in variables if sharers[state_of(v)] == 1]
    return Saver([f"{path.name}:0", f"{saved.name}:0", restore.name], listed, [source.key for source in sources])


def _add(graph: Graph, op: str, name: str, inputs: Sequence[Node | Value], **attrs: object) -> Node:
    return graph.add(op, inputs, name=graph.unique_name(f"saver/{name}"), attrs=attrs)


def _read(variable: Node) -> Value:
    if variable.op == "VarHandleOp":
        return _add(variable.graph, "ReadVariableOp", "read", [variable], dtype=declared_type(variable).dtype).outputs[
            0
        ]
    return _add(variable.graph, "Identity", "read", [variable]).outputs[0]


def _assign(variable: Node, value: Value) -> Node:
    if variable.op == "VarHandleOp":
        return _add(variable.graph, "AssignVariableOp", "assign", [variable, value])
    return _add(variable.graph, "Assign", "assign", [variable, value], validate_shape=False)


def _export(handle: Value, table: Import) -> Node:
    attrs = origin(handle).node.attrs
    dtypes = {"Tkeys": attrs["key_dtype"], "Tvalues": attrs["value_dtype"]}
    return _add(handle.node.graph, TABLE_EXPORTS[table.op], "export", [handle], **dtypes)


def _variable_def(variable: Node, assign: Node, read: Value) -> dict[str, object]:
    names = {"variable_name": f"{variable.name}:0", "initializer_name": assign.name, "snapshot_name": read.name}
    return {**names, "is_resource": variable.op == "VarHandleOp"}
