"""Replacing variables by constants, and their handles and refs by plain values."""

from collections.abc import Iterable, Mapping

from graphxform import Argument, Context, ControlResult, Function, Node, Result, Tensor, TensorType, Value
from graphxform.analysis.effects import is_call
from graphxform.dialect.state import VARIABLE_HINTS
from graphxform.dialect.traits import WITHOUT_REF
from graphxform.freezing.handles import READS, Group
from graphxform.ir.derived import INPUT_SHAPES, OUTPUT_SHAPES, RESULT_SHAPES
from graphxform.rewriting.calls import pass_by_value, retype_call
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.variables import lower_access, lower_ref_forwarding, retype_forwarding

_Types = Mapping[Value, TensorType]


def make_constant(groups: Iterable[Group], tensors: Mapping[Node, Tensor], context: Context) -> None:
    """Freeze groups that have no obstacle, given the value of each variable."""
    types: dict[Value, TensorType] = {}
    variables: list[Node] = []
    for group in groups:
        variables += group.variables
        shapes = {tensors[variable].shape for variable in group.variables}
        type = TensorType(tensors[group.variables[0]].dtype, shapes.pop() if len(shapes) == 1 else None)
        types |= dict.fromkeys(group.carriers, type)
    editor = Editor(context)
    producers = dict.fromkeys(value.node for value in types)
    users = dict.fromkeys(use.node for node in producers for value, use in node.output_uses() if value in types)
    handles = {value: type for value, type in types.items() if not value.dtype.is_ref}
    for node in producers | users:
        if node not in tensors:
            _retype(node, handles)
    for function in filter(None, dict.fromkeys(node.graph.function for node in producers)):
        _restate_input_shapes(function, handles)
    for variable in variables:
        editor.substitute(variable, editor.constant(variable.graph, tensors[variable], name=variable.name).node)
    for node in users:
        if node.op in WITHOUT_REF and node in producers:
            lower_ref_forwarding(node, editor)
    for node in users:
        if node.op in READS or node.op in VARIABLE_HINTS:
            _lower_read(node, editor)


def _retype(node: Node, types: _Types) -> None:
    """Make a vertex take and give values where it had handles."""
    inputs = node.inputs
    taken = {slot: types[value] for slot, value in enumerate(inputs) if value in types}
    given = {value.port: types[value] for value in node.outputs if value in types}
    dtypes = {port: type.dtype for port, type in given.items()}
    if isinstance(node, Argument | Result):
        for type in (taken | given).values():
            pass_by_value(node, type.dtype)
    elif is_call(node):
        retype_call(node, {slot: type.dtype for slot, type in taken.items()}, dtypes)
    elif given:
        retype_forwarding(node, dtypes)
    for name in (OUTPUT_SHAPES, RESULT_SHAPES):  # which say that a handle is a scalar
        if given and name in node.attrs and (shapes := node.attrs[name]):
            node.attrs[name] = [given[port].shape if port in given else old for port, old in enumerate(shapes)]
    for port, type in given.items():
        node.outputs[port].type = type


def _restate_input_shapes(function: Function, types: _Types) -> None:
    if INPUT_SHAPES in function.attrs:
        pairs = zip(function.arguments, function.attrs[INPUT_SHAPES], strict=False)
        function.attrs[INPUT_SHAPES] = [types[a.value].shape if a.value in types else old for a, old in pairs]


def _lower_read(node: Node, editor: Editor) -> None:
    if isinstance(node.inputs[0].node, Argument) and node.op == "ReadVariableOp" and not node.control_inputs:
        _drop_ordering(node)
    lower_access(node, editor)


def _drop_ordering(read: Node) -> None:
    """A function orders its reads against writes, and there are none now."""
    for user in read.control_users:
        if isinstance(user, ControlResult) and read.graph.function:
            read.graph.function.remove(user)
        else:
            user.remove_control_input(read)
