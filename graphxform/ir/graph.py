"""Graphs: a module's main graph, or the body of a function."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from graphxform.dialect.attributes import Attr
from graphxform.dialect.control_flow import CALL_FORMS
from graphxform.dialect.dtypes import DType
from graphxform.dialect.signatures import Signature
from graphxform.dialect.tensors import Tensor
from graphxform.dialect.types import TensorType
from graphxform.errors import EditError, NotFoundError, listing, suggestion
from graphxform.ir.attrs import encode_attrs
from graphxform.ir.boundary import Argument, ControlResult, Dangling, Result
from graphxform.ir.colocation import CLASS, Colocations, colocate, colocated_names
from graphxform.ir.copying import copy_nodes
from graphxform.ir.derived import inherit_hint
from graphxform.ir.names import NameMaker, is_legal_device, is_legal_name, legal_name, split_port
from graphxform.ir.node import Node
from graphxform.ir.order import sort_vertices
from graphxform.ir.search import Pattern, matches
from graphxform.ir.store import CONTROL, Edge, Store
from graphxform.ir.value import Value

if TYPE_CHECKING:
    import networkx

    from graphxform.ir.function import Function
    from graphxform.ir.module import Module

_ENDS = (Result, ControlResult)


class Graph:
    """Nodes by name, and the edges between them. Iterating gives a snapshot of the nodes in file order."""

    def __init__(self, module: Module, function: Function | None = None) -> None:
        self.module = module
        self.function = function
        self._store = Store()
        self._named: dict[str, Node] = {}  # nodes, and a function's arguments
        self._dangling: dict[str, Dangling] = {}
        self._colocations = Colocations()
        self._name_maker = NameMaker()

    def __str__(self) -> str:
        return "the main graph" if self.function is None else f"function {self.function.name!r}"

    def __repr__(self) -> str:
        return f"<Graph: {self}, {len(self)} nodes>"

    # Reading

    @property
    def nx(self) -> networkx.MultiDiGraph[Node]:
        """The store itself, read-only. Edge data has `kind`, and for data `port`, `slot` and `type`."""
        return self._store.nx

    def __iter__(self) -> Iterator[Node]:
        return iter(self._without_boundary(self._store.vertices))

    def __len__(self) -> int:
        return len(self._named) - (len(self.function._arguments) if self.function else 0)

    def __bool__(self) -> bool:
        return True

    def __contains__(self, item: object) -> bool:
        return item._graph is self if isinstance(item, Node) else isinstance(item, str) and bool(self.get(item))

    def get(self, name: str) -> Node | None:
        """The node or argument of this name, which may end in a port."""
        return self._named.get(name) or self._named.get(split_port(name)[0])

    def __getitem__(self, name: str) -> Node:
        node = self.get(name)
        if node is None:
            raise NotFoundError(f"{self} has no node {name!r}{suggestion(split_port(name)[0], self._named)}")
        return node

    def value(self, name: str) -> Value:
        """The tensor of this name: `node` or `node:port`."""
        return self[name].output(0 if name in self._named else split_port(name)[1])

    def find(self, op: Pattern = "*", name: str | None = None) -> list[Node]:
        """The nodes that fit an op pattern, such as `("Relu", "Add|AddV2")`, and whose name fits a glob."""
        return [node for node in self if matches(node, op) and (name is None or fnmatchcase(node.name, name))]

    def topological_order(self) -> list[Node]:
        """The nodes, each after its producers. The back edges of TensorFlow 1 loops are ignored."""
        order, on_cycle = sort_vertices(self._store)
        if on_cycle:
            raise EditError(f"{self} has a cycle through {on_cycle.name!r}")
        return self._without_boundary(order)

    def unique_name(self, stem: str) -> str:
        """A legal name that is free: `stem`, or `stem` with a number."""
        return self._name_maker.make(legal_name(stem), self._named, self._dangling)

    # Editing

    def add(
        self,
        op: str,
        inputs: Iterable[Value | Node] = (),
        *,
        name: str | None = None,
        attrs: Mapping[str, Any] | None = None,
        control_inputs: Iterable[Node] = (),
        device: str = "",
    ) -> Node:
        """Add a node. Attributes that the inputs imply, such as `T` and `N`, may be left out."""
        name = self.unique_name(op) if name is None else name
        self._check_new_name(name)
        if not is_legal_device(device):
            raise EditError(f"cannot add {name!r}: {device!r} is not a device")
        values = [self._own_value(value) for value in inputs]
        controls = [self._own_producer(node) for node in control_inputs]
        signature = self.module.find_signature(op)
        try:
            encoded = encode_attrs(attrs or {}, signature, {})
            if signature:
                encoded = self._complete_attrs(signature, values, encoded)
        except EditError as error:
            raise EditError(f"cannot add {name!r}: {error}") from None
        node = Node(name, op, encoded, device)
        self._insert(node)
        node._rewire((), values)
        node._outputs = tuple([Value(node, port, type) for port, type in enumerate(node.declared_types() or ())])
        if op == "Identity" and node.outputs[0].dtype == values[0].dtype:
            node.outputs[0].type = values[0].type
        for control in controls:
            node.add_control_input(control)
        if self.function and signature and signature.is_stateful:
            self.function.is_stateful = True  # or TensorFlow may merge two calls into one
        self._adopt_dangling(node)
        return node

    def constant(self, value: Any, dtype: object = None, *, name: str | None = None) -> Node:
        """Add a Const of an array, a number, a string or nested lists of them.

        `dtype` may be a whole tensor type. The value is then broadcast to a static shape, or must fit a dynamic one.
        """
        tensor = Tensor.of_type(value, dtype) if isinstance(dtype, TensorType) else Tensor.of(value, dtype)
        return self.add("Const", name=name, attrs={"value": tensor})

    def copy_nodes(
        self, nodes: Iterable[Node], *, inputs: Mapping[Any, Value | Node] | None = None, prefix: str = ""
    ) -> dict[Node, Node]:
        """Add copies of some nodes of any one graph, with the edges among them, and return the copy of each.

        `inputs` says what the copies read instead of a value, or wait for instead of a node, that is not copied.
        Within one graph it may leave those out. Names and loop frames get the `prefix`. The functions that the nodes
        call come along from another module.
        """
        return copy_nodes(list(nodes), self, inputs or {}, prefix)

    def remove(self, *nodes: Node) -> None:
        """Remove nodes, and other nodes' colocation with them. Refused while any other node uses one."""
        doomed = dict.fromkeys(map(self._own_node, nodes))
        for node in doomed:
            if node._succ and (users := [user.name for user in node._succ if user not in doomed]):
                raise EditError(f"cannot remove {node.name!r}: it is used by {listing(users)}")
        for node in doomed:
            self._store.unlink_inputs(node)
        for node in doomed:
            self._evict(node)
        for node in doomed:
            self._colocations.retarget(node._name, None)

    def rename(self, node: Node, name: str) -> None:
        """Rename a node, argument or result. Inputs and colocations follow, and a variable keeps its state."""
        if node._graph is not self or isinstance(node, Dangling):
            raise EditError(f"{node.name!r} is not a node of {self}")
        if name == node.name:
            return
        if self.function and isinstance(node, _ENDS):
            self.function._rename_result(node, name)
            return
        self._check_new_name(name)
        if state_name := node.state_name:
            node.attrs.update(state_name)
        old = node.name
        self._set_name(node, name)
        self._colocations.retarget(old, name)
        self._adopt_dangling(node)
        if self.function is None:
            for names in (self.module.inputs, self.module.outputs):
                names[:] = [name + known[len(old) :] if split_port(known)[0] == old else known for known in names]

    def replace(self, old: Node, new: Node) -> None:
        """Put `new` in the place of `old`, which is removed.

        `new` takes over its uses, port by port, and inherits its name, its control edges in both
        directions and, unless it has its own, its device and colocation.
        """
        self.redirect(old, new)
        for control in old.control_inputs:
            if control is not new:
                new.add_control_input(control)
        new._device = new.device or old.device
        if CLASS in old._attrs and CLASS not in new._attrs and new.device == old.device:
            colocate(new, (name for name in colocated_names(old._attrs) if name != old.name))
        inherit_hint(new, old)
        self._store.unlink_inputs(old)
        self._evict(old)
        self._colocations.retarget(new.name, old.name)
        self._set_name(new, old.name)

    def redirect(self, old: Node, new: Node) -> None:
        """Make all that reads or waits for `old` use `new` instead, port by port."""
        self._own_node(old)
        if self._own_node(new) is old or old in new._pred:
            raise EditError(f"{new.name!r} cannot replace {old.name!r}, which it needs")
        for value, use, replacement in [(value, use, new._counterpart(value)) for value, use in old.output_uses()]:
            value.redirect(use, replacement)
        for user in old.control_users:
            self._store.link(new, user, self._store.unlink(old, user, CONTROL))

    def sort(self) -> None:
        """Put the nodes of the file in topological order."""
        self._store.move_to_end(self.topological_order())

    def drop_colocations(self, name: str) -> None:
        """Remove every colocation with a name."""
        self._colocations.retarget(name, None)

    def colocated_with(self, name: str) -> list[Node]:
        """The nodes whose `_class` has a name."""
        return self._colocations.referrers(name)

    # Scans. Each costs far less than asking every node a question.

    @property
    def vertices(self) -> Collection[Node]:
        """The nodes and the boundary, live and in file order."""
        return self._store.vertices

    @property
    def revision(self) -> int:
        """A number that rises with each edit of a node's op, attributes or edges."""
        return self._store.revision

    def execution_order(self) -> Sequence[Node]:
        """The vertices, each after its producers as far as cycles allow."""
        return sort_vertices(self._store)[0]

    @property
    def has_cycle(self) -> bool:
        """Whether there is a cycle that is not a TensorFlow 1 loop."""
        return sort_vertices(self._store)[1] is not None

    def by_op(self) -> dict[str, Node]:
        """The ops in use, each with one of its vertices."""
        return {op: next(reversed(vertices)) for op, vertices in self._store.by_op().items()}

    def with_ops(self, ops: Collection[str], *, in_order: bool = False) -> list[Node]:
        """The nodes of some ops, in file order or in execution order."""
        places: dict[Node, int] = {}
        for op, vertices in self._store.by_op().items():
            if op in ops:
                places |= vertices
        if in_order and len(places) > 1:
            return list(filter(places.__contains__, self.execution_order()))
        return sorted(places, key=places.__getitem__)

    def with_attr(self, name: str) -> list[Node]:
        """The vertices that have an attribute."""
        return [node for node in self._store.vertices if name in node._attrs]

    def with_control_inputs(self) -> set[Node]:
        """The vertices that a control edge leads to."""
        return {node for node in self._store.vertices if node._controls != () and node.control_inputs}

    def distinct_attrs(self) -> set[Attr]:
        """The values of all attributes. Nodes share the small ones, so there are few."""
        return {attr for vertex in self._store.vertices for attr in vertex._attrs.values()}

    def distinct_types(self) -> Collection[TensorType]:
        """The types of all values, which are shared too."""
        return {id(value._type): value._type for vertex in self._store.vertices for value in vertex._outputs}.values()

    def producing(self, is_wanted: Callable[[DType], bool]) -> set[Node]:
        """The vertices with an output of a wanted dtype. Each distinct dtype is judged once."""
        vertices = self._store.vertices
        wanted = set(filter(is_wanted, {value._type.dtype for vertex in vertices for value in vertex._outputs}))
        return {v for v in vertices for value in v._outputs if value._type.dtype in wanted} if wanted else set()

    # Bookkeeping

    def _without_boundary(self, vertices: Iterable[Node]) -> list[Node]:
        if self.function is None and not self._dangling:
            return list(vertices)
        return [node for node in vertices if type(node) is Node]

    def _complete_attrs(self, signature: Signature, inputs: list[Value], given: dict[str, Attr]) -> dict[str, Attr]:
        attrs = signature.infer([value.dtype for value in inputs], given) | given
        form = CALL_FORMS.get(signature.name)
        if form and "Tout" in signature.attrs and "Tout" not in attrs and form.bodies[0] in attrs:
            for reference in attrs[form.bodies[0]].items("func")[:1]:
                attrs["Tout"] = Attr.of([port.dtype for port in self.module.functions[reference.name].results])
        if not signature.required_attrs <= attrs.keys():
            missing = [name for name in signature.attrs if name in signature.required_attrs and name not in attrs]
            raise EditError(f"{signature.name} needs the attribute {listing(missing)}")
        return attrs

    def _check_new_name(self, name: str) -> None:
        if name in self._named:
            raise EditError(f"{self} already has a node named {name!r}")
        if not is_legal_name(name):
            raise EditError(f"TensorFlow does not allow {name!r} as the name of a node")

    def _own_node(self, node: Node) -> Node:
        if type(node) is not Node or node._graph is not self:
            raise EditError(f"{node!r} is not a node of {self}")
        return node

    def _own_producer(self, node: Node) -> Node:
        return node if isinstance(node, Argument | Dangling) and node._graph is self else self._own_node(node)

    def _own_value(self, value: Value | Node) -> Value:
        """Check an input. A node stands for its first output."""
        if isinstance(value, Node):
            value = self._own_producer(value).output(0)
        if not isinstance(value, Value) or value._node._graph is not self or not value._exists():
            raise EditError(f"{value!r} is not a value of {self}")
        return value

    def _insert(self, node: Node) -> None:
        self._store.add(node)
        self._register(node)

    def _evict(self, node: Node) -> None:
        self._store.discard(node)
        self._unregister(node)

    def _register(self, node: Node) -> None:
        node._graph = self
        if isinstance(node, Dangling):
            self._dangling[node._name] = node
        elif not isinstance(node, _ENDS):
            self._named[node._name] = node
            if CLASS in node._attrs:
                self._colocations.update(node, {}, node._attrs)

    def _register_all(self, nodes: Collection[Node]) -> None:
        """`_register`, for many nodes that are no boundary."""
        self._named.update({node._name: node for node in nodes})
        for node in nodes:
            node._graph = self
            if CLASS in node._attrs:
                self._colocations.update(node, {}, node._attrs)

    def _unregister(self, node: Node) -> None:
        node._graph = None
        if self._named.get(node._name) is node:
            del self._named[node._name]
            if CLASS in node._attrs:
                self._colocations.update(node, node._attrs, {})

    def _set_name(self, node: Node, name: str) -> None:
        del self._named[node._name]
        self._named[name] = node
        node._name = name
        self._store.edited[node] = None
        for consumer in node._succ:
            consumer._spelling = None
        if self.function and isinstance(node, Argument):
            self.function._interface_changed()

    def _adopt_dangling(self, node: Node) -> None:
        """Connect the inputs that have named this node all along."""
        if not self._dangling:
            return
        labels = node.binding.labels if self.function else range(len(node.outputs))
        spellings = [(node.name, 0), *((f"{node.name}:{label}", port) for port, label in enumerate(labels))]
        for reference, port in spellings:
            ghost = self._dangling.get(reference)
            if ghost is None or (ghost.outputs[0].is_used and port >= len(node.outputs)):
                continue
            for use in ghost.outputs[0].uses:
                ghost.outputs[0].redirect(use, node.outputs[port])
            for user in ghost.control_users:
                self._store.link(node, user, self._store.unlink(ghost, user, CONTROL))
            self._evict(self._dangling.pop(reference))

    def _dangling_vertex(self, reference: str) -> Dangling:
        if reference not in self._dangling:
            self._insert(Dangling(reference))
        return self._dangling[reference]

    def _link(self, source: Value | Node, consumer: Node, index: int) -> None:
        """Add a data edge from a value, or a control edge from a node."""
        if isinstance(source, Value):
            self._store.link(source._node, consumer, Edge(source, index))
        else:
            self._store.link(source, consumer, Edge(None, index))
