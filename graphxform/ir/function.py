"""Library functions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from tensorboard.compat.proto.function_pb2 import FunctionDef
from tensorboard.compat.proto.op_def_pb2 import OpDef

from graphxform.dialect.attributes import Attr
from graphxform.dialect.signatures import Signature
from graphxform.dialect.types import TensorType
from graphxform.errors import EditError
from graphxform.ir.attrs import Attributed
from graphxform.ir.boundary import (
    HANDLE_DATA,
    Argument,
    Boundary,
    ControlResult,
    Port,
    Result,
    set_handle_data,
)
from graphxform.ir.derived import derive, is_derived
from graphxform.ir.graph import Graph
from graphxform.ir.names import is_legal_name
from graphxform.ir.node import Node
from graphxform.ir.value import Value

if TYPE_CHECKING:
    from graphxform.ir.module import Module

_Vertex = TypeVar("_Vertex", bound=Boundary)


class Function(Attributed):
    """A function of the module's library. Make one with `Module.add_function`."""

    __slots__ = ("_arguments", "_control_results", "_name", "_rest", "_results", "_signature", "graph")

    def __init__(self, module: Module, name: str, attrs: dict[str, Attr], rest: Any = None) -> None:
        super().__init__(attrs)
        self.graph = Graph(module, self)
        self._name = name
        self._rest = FunctionDef() if rest is None else rest  # the FunctionDef's other fields
        self._arguments: list[Argument] = []
        self._results: dict[str, Result] = {}
        self._control_results: dict[str, ControlResult] = {}
        self._signature: Signature | None = None

    def __repr__(self) -> str:
        return f"<Function {self._name!r}>"

    @property
    def name(self) -> str:
        """Unique in the library. Assigning it is `Module.rename_function`."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self.graph.module.rename_function(self, name)

    @property
    def arguments(self) -> tuple[Argument, ...]:
        """The arguments, in order."""
        return tuple(self._arguments)

    @property
    def results(self) -> tuple[Result, ...]:
        """The results, in order."""
        return tuple(self._results.values())

    @property
    def control_results(self) -> tuple[ControlResult, ...]:
        """What must run even if no result needs it."""
        return tuple(self._control_results.values())

    @property
    def is_stateful(self) -> bool:
        """The signature's flag, which forbids folding or merging calls."""
        return bool(self._rest.signature.is_stateful)

    @is_stateful.setter
    def is_stateful(self, flag: bool) -> None:
        self._rest.signature.is_stateful = flag
        self._signature = None

    @property
    def gradient(self) -> str | None:
        """The name of the function that computes this one's gradient."""
        return self.graph.module._gradient_of(self._name)

    @gradient.setter
    def gradient(self, gradient: str | None) -> None:
        self.graph.module._set_gradient(self._name, gradient)

    @property
    def is_generic(self) -> bool:
        """Whether callers supply attributes, so that the types in the body are not known."""
        return any(port.is_polymorphic for port in (*self._arguments, *self._results.values())) or any(
            nested.kind == "placeholder"
            for node in self.graph
            for attr in node._attrs.values()
            if attr.kind in ("placeholder", "func", "list(func)")
            for nested in attr.nested()
        )

    @property
    def signature(self) -> Signature:
        """The signature of a node that has this function as its op."""
        if self._signature is None:
            self._signature = Signature(self._op_def())
        return self._signature

    def references(self) -> list[str]:
        """The names of the functions that the body refers to, and of the gradient."""
        return [*(name for node in self.graph for name in node.callees), *filter(None, [self.gradient])]

    def add_argument(self, name: str, type: TensorType | object) -> Value:
        """Append an argument of a dtype or a tensor type, and return what the body reads."""
        self.graph._check_new_name(name)
        type = type if isinstance(type, TensorType) else TensorType(type)
        argument = self._attach(Argument(_arg_def(name, type), {}))
        argument.value.type = type
        if type.subtypes:
            derive(argument, HANDLE_DATA)
        return argument.value

    def add_result(self, name: str, value: Value | Node, *, dtype: object = None) -> Result:
        """Append a result that returns a value of the body. The output of an unknown op needs a `dtype`."""
        value = self.graph._own_value(value)
        self._check_result_name(name, self._results)
        result = self._attach(Result(_arg_def(name, value.type if dtype is None else TensorType(dtype)), {}))
        result._rewire((), [value])
        if value.type.subtypes:
            derive(result, HANDLE_DATA)
        return result

    def add_control_result(self, node: Node, name: str | None = None) -> ControlResult:
        """Make every call run `node`."""
        name = self.graph._own_producer(node).name if name is None else name
        self._check_result_name(name, self._control_results)
        result = self._attach(ControlResult(name))
        result.add_control_input(node)
        return result

    def remove(self, vertex: Argument | Result | ControlResult) -> None:
        """Remove an unused argument, a result or a control result. The callers are yours to update."""
        if vertex._graph is not self.graph or not isinstance(vertex, Port | ControlResult):
            raise EditError(f"{vertex!r} is not an argument or result of {self.graph}")
        if vertex.is_used:
            raise EditError(f"cannot remove argument {vertex.name!r}: it is used by {vertex.consumers[0].name!r}")
        if isinstance(vertex, Argument):
            self._arguments.remove(vertex)
        else:
            del self._table_of(vertex)[vertex.name]
        self.graph._store.unlink_inputs(vertex)
        self.graph._evict(vertex)
        self._interface_changed()

    def _attach(self, vertex: _Vertex) -> _Vertex:
        if isinstance(vertex, Argument):
            self._arguments.append(vertex)
        else:
            self._table_of(vertex)[vertex.name] = vertex
        self.graph._insert(vertex)
        self._interface_changed()
        return vertex

    def _table_of(self, vertex: Node) -> dict[str, Any]:
        return self._results if isinstance(vertex, Result) else self._control_results

    def _check_result_name(self, name: str, taken: Iterable[str]) -> None:
        if not is_legal_name(str(name).lstrip("_")) or name in taken:
            raise EditError(f"{name!r} is not legal, or not free, as the name of a result of {self.graph}")

    def _rename_result(self, vertex: Node, name: str) -> None:
        table = self._table_of(vertex)
        self._check_result_name(name, table)
        vertex._name = name
        renamed = {result.name: result for result in table.values()}
        table.clear()
        table.update(renamed)
        self._interface_changed()

    def _interface_changed(self) -> None:
        self._signature = None
        self.graph.module._changed_interfaces.add(self._name)

    def _op_def(self) -> Any:
        """The signature as a file holds it."""
        op_def = OpDef()
        op_def.CopyFrom(self._rest.signature)
        op_def.name = self._name
        for ports, arg_defs in ((self.arguments, op_def.input_arg), (self.results, op_def.output_arg)):
            for port in ports:
                arg_defs.append(port._arg_def)
                arg_defs[-1].name = port.name
                if is_derived(port, HANDLE_DATA) and port.value:
                    set_handle_data(arg_defs[-1], port.value.type.subtypes)
        op_def.control_output.extend(result.name for result in self.control_results if result._in_signature)
        return op_def


def _arg_def(name: str, type: TensorType) -> Any:
    if not type.dtype:
        raise EditError(f"the dtype of {name!r} is not known")
    return OpDef.ArgDef(name=name, type=int(type.dtype.base))
