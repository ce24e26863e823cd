"""Resource variables, which become TensorFlow Lite's own."""

from graphxform.analysis.resources import holders, initializing, state_of
from graphxform.dialect.dtypes import DType
from graphxform.dialect.types import element_count
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr, Unsupported
from graphxform.export.ops import indexing
from graphxform.export.registry import TFLITE
from graphxform.export.walk import Resource
from graphxform.ir.node import Node

_DTYPES = (DType.float32, DType.int32, DType.int64, DType.bool_)
_EXPOSE = "add -p 'expose-state deploy' to make inputs and outputs of it"


@TFLITE.translates("VarHandleOp")
def variable(node: Node, b: Builder) -> Resource:
    module = node.graph.module
    if state_of(node) not in holders(module, initializing(module)).values():
        raise Unsupported("that gets no first value", advice="freeze it with its checkpoint")
    if element_count(node.attrs["shape"]) is None:
        raise Unsupported("of open shape", advice=_EXPOSE)
    return Resource(node)


def _handle(b: Builder, variable: Resource) -> Expr:
    node = variable.node
    names = {"container": node.attrs["container"], "shared_name": node.attrs["shared_name"] or node.name}
    return b.emit("VAR_HANDLE", [], [DType.resource], names)[0].shaped(())


def _held_as(dtype: DType) -> DType:
    if dtype not in _DTYPES:
        raise Unsupported(f"of {dtype}", advice=_EXPOSE)
    return dtype


def _read(b: Builder, variable: Resource, dtype: DType) -> Expr:
    """The kernel copies as many bytes as the file says that its result has."""
    [value] = b.emit("READ_VARIABLE", [_handle(b, variable)], [_held_as(dtype)], {})
    return value.shaped(variable.shape)


def _assign(b: Builder, variable: Resource, value: Expr) -> list[Expr]:
    if value.shape is None or variable.shape is None or tuple(value.shape) != tuple(variable.shape):
        raise Unsupported("that may change the shape of its variable", needs_shape=True)
    _held_as(value.dtype)
    b.emit("ASSIGN_VARIABLE", [_handle(b, variable), value], [], {})
    b.operations[-1].has_effect = True
    return []


@TFLITE.translates("ReadVariableOp")
def read(node: Node, b: Builder, variable: Resource) -> Expr:
    return _read(b, variable, node.outputs[0].dtype)


@TFLITE.translates("VariableShape")
def shape(node: Node, b: Builder, variable: Resource) -> Expr:
    return moves.shape_of(b.input(DType.float32, variable.shape))


@TFLITE.translates("ResourceGather")
def gather(node: Node, b: Builder, variable: Resource, indices: Expr) -> Expr:
    axis = b.constant(node.attrs["batch_dims"])
    return indexing.gather(node, b, _read(b, variable, node.outputs[0].dtype), indices, axis)


@TFLITE.translates("AssignVariableOp", takes_halves=True)
def assign(node: Node, b: Builder, variable: Resource, value: Expr) -> list[Expr]:
    return _assign(b, variable, value)


@TFLITE.translates("AssignAddVariableOp AssignSubVariableOp")
def update(node: Node, b: Builder, variable: Resource, change: Expr) -> list[Expr]:
    old = _read(b, variable, node.inputs[1].dtype)
    return _assign(b, variable, (old + change if "Add" in node.op else old - change).shaped(old.shape))


@TFLITE.translates(f"ResourceScatter{nd}{kind}" for nd in ("", "Nd") for kind in ("Update", "Add", "Sub", "Max", "Min"))
def scatter(node: Node, b: Builder, variable: Resource, indices: Expr, updates: Expr) -> list[Expr]:
    old = _read(b, variable, node.inputs[2].dtype)
    if "Nd" not in node.op:
        updates = moves.expand(updates, [*moves.dims(indices), *moves.dims(old)[1:]])
        indices = moves.unsqueeze(indices, [-1])
    kind = node.op.removeprefix("ResourceScatter").removeprefix("Nd")
    return _assign(b, variable, indexing.updated(node, kind, old, indices, updates).shaped(old.shape))
