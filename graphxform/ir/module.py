"""Modules: a main graph and its function library."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn

from tensorboard.compat.proto.graph_pb2 import GraphDef

from graphxform.dialect.registry import find_op
from graphxform.dialect.signatures import Signature
from graphxform.errors import EditError, NotFoundError, suggestion
from graphxform.ir.copying import copy_function
from graphxform.ir.exports import Exports
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.hints import forget_shapes_after
from graphxform.ir.names import NameMaker
from graphxform.ir.node import Node

if TYPE_CHECKING:
    from graphxform.ir.verifier import FaultKey

PRODUCER = 2474  # the GraphDef version of the TensorFlow that the op table comes from


class _Library(dict[str, Function]):
    def __missing__(self, name: str) -> Function:
        raise NotFoundError(f"there is no function {name!r}{suggestion(name, self)}")


class _Signatures(dict[str, Signature | None]):
    """Remembers those of ops. A function's changes with its interface, and an unknown op may yet be registered."""

    def __init__(self, module: Module) -> None:
        self._module = module

    def __missing__(self, op: str) -> Signature | None:
        if function := self._module._functions.get(op):
            return function.signature
        if signature := find_op(op) or self._module._custom_ops.get(op):
            self[op] = signature
        return signature


class Module:
    """All that a GraphDef holds. `Module()` is an empty one, to build a graph in.

    `inputs` and `outputs` name the tensors that the source declared, as a ConcreteFunction does.
    `transform` uses them unless it is given others. `tags` and `exports` come from a MetaGraph.
    """

    def __init__(self) -> None:
        self.graph = Graph(self)
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self.tags: tuple[str, ...] = ()
        self.exports = Exports()
        self._functions = _Library()
        self._signatures = _Signatures(self)
        self._library_view = MappingProxyType(self._functions)
        self._file_order: list[Function] = []  # as read, where a function may stand twice
        self._name_maker = NameMaker()
        self._rest = GraphDef(versions={"producer": PRODUCER})  # everything but nodes and functions
        self._message_classes: dict[str, Any] = {}  # of the message that it was loaded from, by name
        self._inlined_scopes: dict[str, tuple[str, str]] = {}  # by first part: a short scope, and the call's name
        self._keys: dict[str, str] = {}  # by node: the signature's key that freezing could not make its name
        self._is_export = False  # whether it is on its way to another format
        self._source: Any = None  # these two belong to `formats`
        self._meta_graph: Any = None
        self._custom_ops: Mapping[str, Signature] = {}  # from a MetaGraph's list of the ops that it uses
        self._inherited_faults: set[FaultKey] = set()
        self._reshaped: dict[Node, None] = {}  # whose consumers may still claim shapes from before an edit
        self._has_new_input_shapes = False  # and nothing has checked yet that the nodes can take them
        self._changed_interfaces: set[str] = set()  # whose callers the verifier has yet to check

    def __repr__(self) -> str:
        return f"<Module: {len(self.graph)} nodes, {len(self._functions)} functions>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Module cannot be copied or pickled; use its GraphDef: gx.load(gx.to_graph_def(module))")

    @property
    def functions(self) -> Mapping[str, Function]:
        """The library, by name."""
        return self._library_view

    @property
    def producer(self) -> int:
        """The GraphDef version of the TensorFlow that wrote the graph; 0 if it did not say."""
        return int(self._rest.versions.producer)

    def backdate(self, producer: int) -> None:
        """State an earlier producer version, under which TensorFlow accepts the ops that it has retired since."""
        self._rest.versions.producer = min(producer, self.producer)

    def graphs(self) -> list[Graph]:
        """The main graph, then the body of each function."""
        return [self.graph, *(function.graph for function in self._functions.values())]

    def nodes(self) -> Iterator[Node]:
        """The nodes of every graph."""
        return chain.from_iterable(self.graphs())

    def callers(self) -> dict[str, list[Node]]:
        """For each function name, the nodes that refer to it. This scans the module: ask once."""
        callers: dict[str, list[Node]] = {}
        if self._functions or self._changed_interfaces:
            for node in self.nodes():
                for name in dict.fromkeys(node.callees):
                    callers.setdefault(name, []).append(node)
        return callers

    def is_exported(self, function: Function) -> bool:
        """Whether something besides the module's nodes may call a function, with arguments that we cannot see."""
        return function.name in self.exports.functions or function.name in self.gradient_functions()

    def gradient_functions(self) -> set[str]:
        """The names of the functions that compute a gradient."""
        return {name for table in self.gradients() for name in table.values()}

    def gradients(self) -> tuple[dict[str, str], dict[str, str]]:
        """The names of the gradient functions: by the function that each is for, and by registered op type."""
        library = self._rest.library
        by_function = {entry.function_name: entry.gradient_func for entry in library.gradient}
        return by_function, {entry.registered_op_type: entry.gradient_func for entry in library.registered_gradients}

    def drop_registered_gradients(self) -> None:
        """Forget the gradients that are registered by op type. Only Python reads them, to build gradients."""
        if entries := self._rest.library.registered_gradients:
            del entries[:]

    def find_signature(self, op: str) -> Signature | None:
        """The signature of a library function or an op, or None if it is neither."""
        return self._signatures[op]

    def unique_function_name(self, stem: str) -> str:
        """A function name that is free: `stem`, or `stem` with a number."""
        return self._name_maker.make(stem, self._functions)

    def add_function(self, name: str) -> Function:
        """Add a function with no arguments, no results and an empty body."""
        self._check_function_name(name)
        function = self._functions[name] = Function(self, name, {})
        return function

    def copy_function(self, function: Function, name: str | None = None) -> Function:
        """Add a copy of a function. From another module, the functions that it refers to come along."""
        return copy_function(function, self, self.unique_function_name(function.name) if name is None else name)

    def remove_functions(self, *functions: Function) -> None:
        """Remove functions, with their gradient entries. Refused while anything else refers to one."""
        doomed = {self._own_function(function).name for function in functions}
        for name, callers in self.callers().items():
            if name in doomed:
                for node in callers:
                    if node.graph.function is None or node.graph.function.name not in doomed:
                        raise EditError(f"cannot remove function {name!r}: {node.name!r} in {node.graph} calls it")
        library = self._rest.library
        for entry in (*library.gradient, *library.registered_gradients):
            if entry.gradient_func in doomed and getattr(entry, "function_name", None) not in doomed:
                raise EditError(f"cannot remove function {entry.gradient_func!r}: it is a gradient")
        for name in doomed:
            self._set_gradient(name, None)
            del self._functions[name]

    def rename_function(self, function: Function, name: str) -> None:
        """Rename a function. Calls and gradient entries follow."""
        old = self._own_function(function).name
        if name == old:
            return
        self._check_function_name(name)
        callers = self.callers().get(old, ())
        function._name, function._signature = name, None
        renamed = {function.name: function for function in self._functions.values()}
        self._functions.clear()
        self._functions.update(renamed)
        for owner in (*callers, *renamed.values()):
            owner._rename_callees({old: name})
        for entry in (*self._rest.library.gradient, *self._rest.library.registered_gradients):
            for field in ("function_name", "gradient_func"):
                if getattr(entry, field, None) == old:
                    setattr(entry, field, name)

    def rename_uncalled(self, function: Function, name: str) -> None:
        """Rename a function that was just added, without a search for its callers."""
        self._changed_interfaces.discard(function.name)
        self._functions[name] = self._functions.pop(function.name)
        function._name, function._signature = name, None

    def _settle(self) -> None:
        """Carry out the far-reaching consequences of edits, once for all the edits made since the last time."""
        callers = self.callers() if self._changed_interfaces else {}
        for name in self._changed_interfaces:
            for node in callers.get(name, ()):
                node.graph._store.edited[node] = None
                if node.op == name:
                    with suppress(EditError):  # a result that is still read has gone: the verifier will say so
                        node._refresh_outputs(redeclare=False)
        self._changed_interfaces.clear()
        if reshaped := [node for node in self._reshaped if node._graph]:
            forget_shapes_after(self, reshaped)
        self._reshaped.clear()

    def _check_function_name(self, name: str) -> None:
        if not name or self.find_signature(name):
            raise EditError(f"{name!r} is not free as the name of a function")

    def _own_function(self, function: Function) -> Function:
        if self._functions.get(getattr(function, "name", "")) is not function:
            raise EditError(f"{function!r} is not a function of this module")
        return function

    def _gradient_of(self, name: str) -> str | None:
        return next(
            (entry.gradient_func for entry in self._rest.library.gradient if entry.function_name == name),
            None,
        )

    def _set_gradient(self, name: str, gradient: str | None) -> None:
        entries = self._rest.library.gradient
        if gradient is not None:
            gradient = self._functions[gradient].name
        for entry in [entry for entry in entries if entry.function_name == name]:
            entries.remove(entry)
        if gradient is not None:
            entries.add(function_name=name, gradient_func=gradient)
