"""Nodes: the vertices of a graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING

from graphxform import wire
from graphxform.dialect.attributes import Attr
from graphxform.dialect.control_flow import CALL_FORMS
from graphxform.dialect.signatures import MAX_LIST_LENGTH, Binding, Signature
from graphxform.dialect.sources import DECLARING_ATTRS, SOURCES, declared_type
from graphxform.dialect.state import NAMED_BY_NODE
from graphxform.dialect.types import OPAQUE, TensorType
from graphxform.errors import EditError, NotFoundError
from graphxform.ir.attrs import NOTHING_DERIVED, Attributed
from graphxform.ir.derived import SHAPE_HINTS, written_attrs
from graphxform.ir.hints import forget_own_shapes, may_change_shapes
from graphxform.ir.names import is_legal_device
from graphxform.ir.store import CONTROL, Edge, Neighbours
from graphxform.ir.value import Use, Value

if TYPE_CHECKING:
    from graphxform.ir.graph import Graph

_FULL_TYPE_TAG = wire.tag(7)
_UNBOUND = Binding(None, None, (), {})


class Node(Attributed):
    """One operation. Make nodes with `Graph.add`."""

    __slots__ = (
        "_controls",
        "_device",
        "_extra",
        "_graph",
        "_inputs",
        "_name",
        "_op",
        "_outputs",
        "_pred",
        "_spelling",
        "_succ",
    )

    def __init__(self, name: str, op: str, attrs: Mapping[str, Attr], device: str = "") -> None:
        self._attrs, self._derived = attrs, NOTHING_DERIVED
        self._graph: Graph | None = None
        self._name = name
        self._op = op
        self._device = device
        self._outputs: tuple[Value, ...] = ()
        self._pred: Neighbours = {}
        self._succ: Neighbours = {}
        # As last read from the edges. The store clears or mends these two on an edit.
        self._inputs: tuple[Value, ...] | list[Value] | None = ()
        self._controls: tuple[Node, ...] | None = ()
        self._spelling: Sequence[str] | None = None  # the inputs as the file had them, until an edit
        self._extra = b""  # the NodeDef's other fields, serialized

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name!r}: {self._op!r}>"

    @property
    def graph(self) -> Graph:
        """The graph that holds this node."""
        if self._graph is None:
            raise self._removed()
        return self._graph

    @property
    def is_removed(self) -> bool:
        """Whether this node no longer belongs to a graph."""
        return self._graph is None

    @property
    def name(self) -> str:
        """Unique in the graph. Assigning it is `Graph.rename`."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self.graph.rename(self, name)

    @property
    def op(self) -> str:
        """The name of an op, or of a library function. Assigning it keeps inputs and attributes."""
        return self._op

    @op.setter
    def op(self, op: str) -> None:
        if not isinstance(op, str):
            raise EditError(f"the op of {self._name!r} must be a string, not {op!r}")
        before = self._op, self._attrs, self._derived, self._outputs
        changes_form = CALL_FORMS.get(op) is not CALL_FORMS.get(self._op)
        if changes_form:
            self._attrs, self._derived = written_attrs(self), frozenset()
        self._op = op
        self.graph._store.reindex()
        try:
            self._refresh_outputs(redeclare=True)
        except EditError:
            self._op, self._attrs, self._derived, self._outputs = before
            raise
        if op != before[0] and (changes_form or op not in CALL_FORMS):
            self.doubt_shapes()

    @property
    def device(self) -> str:
        """The requested device, or the empty string."""
        return self._device

    @device.setter
    def device(self, device: str) -> None:
        if not is_legal_device(device):
            raise EditError(f"{device!r} is not a device: those look like '/cpu:0' or '/job:a/device:GPU:1'")
        self._device = device

    # Edges

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The values read, by slot."""
        inputs = self._inputs
        if type(inputs) is not tuple:
            inputs = self._inputs = tuple(self._slots())
        return inputs

    def _slots(self) -> Sequence[Value]:
        """The inputs, without the copy that `inputs` makes after each edit."""
        if self._inputs is None:
            if self._graph is None:
                raise self._removed()
            by_slot = {
                edge.index: edge.value
                for parallel in self._pred.values()
                for edge in parallel.values()
                if edge.value is not None
            }
            self._inputs = tuple([by_slot[slot] for slot in sorted(by_slot)])
        return self._inputs

    @property
    def outputs(self) -> tuple[Value, ...]:
        """The values produced, by port. An unknown op has those that something refers to."""
        return self._outputs

    @property
    def control_inputs(self) -> tuple[Node, ...]:
        """The nodes that must run before this one, though it reads nothing from them."""
        if self._controls is None:
            if self._graph is None:
                raise self._removed()
            edges, found = self._pred, []
            for producer, parallel in edges.items():
                if CONTROL in parallel:
                    found.append(producer)
            if len(found) > 1:
                found.sort(key=lambda producer: edges[producer][CONTROL].index)
            self._controls = tuple(found)
        return self._controls

    @property
    def control_users(self) -> tuple[Node, ...]:
        """The nodes that have this one as a control input."""
        return tuple([user for user, parallel in self._succ.items() if CONTROL in parallel]) or self._no_edges()

    @property
    def producers(self) -> tuple[Node, ...]:
        """Every node with a data or control edge to this one."""
        return tuple(self._pred) or self._no_edges()

    @property
    def consumers(self) -> tuple[Node, ...]:
        """Every node with a data or control edge from this one."""
        return tuple(self._succ) or self._no_edges()

    @property
    def is_used(self) -> bool:
        """Whether there is any consumer."""
        return bool(self._succ or self._no_edges())

    def is_only_used_by(self, nodes: Set[Node]) -> bool:
        """Whether every consumer is among some nodes. Unlike `consumers`, this is quick for a node that has many."""
        if self._graph is None:
            raise self._removed()
        return self._succ.keys() <= nodes

    def output_uses(self) -> list[tuple[Value, Use]]:
        """The uses of all outputs, found in one sweep however many outputs there are."""
        return [
            (edge.value, Use(consumer, edge.index))
            for consumer, parallel in self._succ.items() or self._no_edges()
            for edge in parallel.values()
            if edge.value is not None
        ]

    def _no_edges(self) -> tuple[()]:
        """What a node without edges has, unless that is because it was removed."""
        if self._graph is None:
            raise self._removed()
        return ()

    def _removed(self) -> EditError:
        return EditError(f"node {self._name!r} was removed from its graph")

    def output(self, key: int | str = 0) -> Value:
        """An output by port, or by its name in a function body, such as "values:0".

        An unknown op is taken to have whatever output is asked for.
        """
        if isinstance(key, int) and 0 <= key < len(self._outputs):
            return self._outputs[key]
        binding = self.binding
        if isinstance(key, str) and key in binding.ports:
            if len(self._outputs) < len(binding.labels):  # its function has gained results
                self._refresh_outputs(redeclare=False)
            return self._outputs[binding.ports[key]]
        if binding.outputs is not None or (isinstance(key, int) and not 0 <= key < MAX_LIST_LENGTH):
            raise NotFoundError(f"node {self._name!r} ({self._op!r}) has no output {key!r}")
        if isinstance(key, int):
            self._outputs += tuple(Value(self, port, OPAQUE) for port in range(len(self._outputs), key + 1))
            return self._outputs[key]
        for value in self._outputs:
            if value._label == key:
                return value
        self._outputs += (Value(self, len(self._outputs), OPAQUE, key),)
        return self._outputs[-1]

    def set_input(self, slot: int, value: Value | Node) -> None:
        """Read another value at one slot."""
        inputs = self._slots()
        if not -len(inputs) <= slot < len(inputs):
            raise EditError(f"node {self._name!r} has no input {slot}")
        inputs[slot].redirect(Use(self, slot % len(inputs)), self.graph._own_value(value))

    def set_inputs(self, values: Iterable[Value | Node]) -> None:
        """Replace all data inputs. Attributes that count or list them, such as `N`, follow."""
        graph, old = self.graph, self.inputs
        new = [graph._own_value(value) for value in values]
        changes: dict[str, Attr] = {}
        if (signature := self.signature) and [v.dtype for v in new] != [v.dtype for v in old]:
            stale = {arg.length_attr for arg in signature.inputs}
            kept = {name: attr for name, attr in self._attrs.items() if name not in stale}
            inferred = signature.infer([value.dtype for value in new], kept)
            changes = {name: attr for name, attr in inferred.items() if name not in self._derived}
        self._rewire(old, new)
        try:
            self._replace_attrs({**self._attrs, **changes})
        except EditError:
            self._rewire(new, old)
            raise
        if len(old) != len(new) or any(map(Value._differs_in_shape, old, new)):
            self.doubt_shapes()

    def _rewire(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        store = self.graph._store
        for slot, value in enumerate(old):
            store.unlink(value._node, self, slot)
        for slot, value in enumerate(new):
            store.link(value._node, self, Edge(value, slot))
        self._inputs = tuple(new)

    def add_control_input(self, node: Node) -> None:
        """Run only after `node`."""
        if node is self:
            raise EditError(f"node {self._name!r} cannot wait for itself")
        self.graph._store.link(self.graph._own_producer(node), self, Edge.control())

    def remove_control_input(self, node: Node) -> None:
        """Stop waiting for `node`."""
        store = self.graph._store
        if CONTROL not in self._pred.get(node, ()):
            raise EditError(f"{node.name!r} is not a control input of {self._name!r}")
        store.unlink(node, self, CONTROL)

    # Signature and types

    @property
    def signature(self) -> Signature | None:
        """The signature of the op or function, or None if it is unknown."""
        if self._graph is None:
            raise self._removed()
        return self._graph.module._signatures[self._op]

    @property
    def binding(self) -> Binding:
        """The dtypes that the signature and the attributes call for."""
        signature = self.signature
        if signature is None:
            return _UNBOUND
        if not self._derived or self._derived <= SHAPE_HINTS:
            return signature.bind(self._attrs)
        return signature.bind(written_attrs(self, self._derived - SHAPE_HINTS))

    @property
    def has_known_outputs(self) -> bool:
        """Whether the signature says how many outputs there are."""
        signature = self.signature
        return signature is not None and (bool(signature.sole_label) or self.binding.outputs is not None)

    @property
    def callees(self) -> list[str]:
        """The names of the functions that this node refers to, as its op or in its attributes."""
        names = [self._op] if self._op in self.graph.module._functions else []
        for attr in self._attrs.values():
            if "func" in attr.kind:
                names += [reference.name for nested in attr.nested() for reference in nested.items("func")]
        return names

    @property
    def state_name(self) -> dict[str, str]:
        """If the runtime finds this node's state by the node's name, the attribute that keeps it under another."""
        key = "shared_name" if self.attrs.get("use_node_name_sharing") else NAMED_BY_NODE.get(self._op)
        return {key: self._name} if key and not self.attrs.get(key) else {}

    def _attr_signature(self) -> Signature | None:
        return None if self._graph is None else self.signature

    def _rename_callees(self, names: Mapping[str, str]) -> None:
        super()._rename_callees(names)
        self._op = names.get(self._op, self._op)
        if self._graph is not None:
            self._graph._store.reindex()

    def _replace_attrs(self, attrs: Mapping[str, Attr]) -> None:
        graph, old, count = self.graph, self._attrs, len(self._outputs)
        self._attrs = attrs
        try:
            self._refresh_outputs(redeclare=any(old.get(n) is not attrs.get(n) for n in DECLARING_ATTRS))
        except EditError:
            self._attrs = old
            raise
        graph._colocations.update(self, old, attrs)
        if count != len(self._outputs) or may_change_shapes(self, old, attrs):
            self.doubt_shapes()

    def doubt_shapes(self) -> None:
        """Forget this node's shapes now, and those downstream when the module is next verified."""
        forget_own_shapes(self)
        self.graph.module._reshaped[self] = None

    def label_outputs(self, labels: Sequence[str]) -> None:
        """Say what a function body calls the outputs of an unknown op."""
        for value, label in zip(self._outputs, labels, strict=False):
            value._label = label

    def _counterpart(self, value: Value) -> Value:
        """The output that stands for one of another node, or for one that this node had as an unknown op.

        In a function body, an unknown op's outputs have names, and their order means nothing.
        """
        if value._label and (len(value._node._outputs) > 1 or len(self.binding.labels) != 1):
            return self.output(value._label)
        return self.output(value._port)

    def _number_outputs(self, types: Sequence[TensorType]) -> None:
        """Put outputs that were known only by name in the order of the signature."""
        ports = {value: self.binding.ports.get(value._label) for value in self._outputs if value.is_used}
        if len(types) == len(ports) == 1:
            ports = dict.fromkeys(ports, 0)
        for value, port in ports.items():
            if port is None:
                raise EditError(f"{self._op!r} has no output {value._label!r}, which is read from {self._name!r}")
        by_port = {port: value for value, port in ports.items()}
        self._outputs = tuple(by_port.get(port) or Value(self, port, type) for port, type in enumerate(types))
        for port, value in enumerate(self._outputs):
            value._port, value._label = port, ""

    def declared_types(self) -> tuple[TensorType, ...] | None:
        """The types of the outputs as the signature and attributes alone give them."""
        types = self.binding.outputs
        if types and self._op in SOURCES:
            return (declared_type(self._op, self._attrs, types[0].dtype, self.graph.module.producer),)
        return types

    def _refresh_outputs(self, *, redeclare: bool) -> None:
        """Bring the outputs in line with the op and its attributes, keeping what is known of their shapes."""
        store = self.graph._store
        types = self.declared_types()
        if types is not None:
            if any(value._label for value in self._outputs):
                self._number_outputs(types)
            if len(types) < len(self._outputs):
                for value, use in self.output_uses():
                    if value.port >= len(types):
                        raise EditError(f"{value.name!r} would be gone, but {use.node.name!r} reads it")
            dtypes = [value.dtype for value in self._outputs]
            for value, new in zip(self._outputs, types, strict=False):
                if redeclare and self._op in SOURCES:
                    value.type = _redeclared(value.type, new, self._op)
                elif value.dtype != new.dtype:
                    value.type = value.type.with_dtype(new.dtype)
            if dtypes != [new.dtype for new in types]:
                self._extra = _without_full_type(self._extra)
            added = [Value(self, port, types[port]) for port in range(len(self._outputs), len(types))]
            self._outputs = (*self._outputs[: len(types)], *added)
        store.edited[self] = None
        store.revision += 1
        if self.graph.function is not None:  # a function body names outputs after the signature
            for consumer in self._succ:
                consumer._spelling = None


def _without_full_type(extra: bytes) -> bytes:
    """`experimental_type` describes each output, and TensorFlow infers it again if it is absent."""
    return b"".join(extra[start:end] for tag, start, _, end in wire.fields(extra) if tag != _FULL_TYPE_TAG)


def _redeclared(old: TensorType, new: TensorType, op: str) -> TensorType:
    """A source's new type. A shape from a hint survives an edit that only changes the dtype."""
    if op != "Const" and old.dtype != new.dtype:
        return new.merge(old.with_dtype(new.dtype)) or new
    return new
