"""The verifier: what TensorFlow would refuse in a module.

A module may come with faults, and may be saved with them. Only those that arise later are held
against it, so it remembers the ones it was loaded with. After that, only what was edited is
checked again.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from graphxform.dialect.attributes import Attr
from graphxform.dialect.control_flow import CALL_FORMS, FOR, WHILE, CallForm
from graphxform.dialect.dtypes import DType
from graphxform.dialect.signatures import AttrSpec, Binding, Signature
from graphxform.errors import printable
from graphxform.ir.boundary import Boundary, ControlResult, Dangling, Port, Result
from graphxform.ir.colocation import CLASS, colocated_names
from graphxform.ir.derived import RESULT_SHAPES, SHAPE_HINTS, implied
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.names import is_legal_name
from graphxform.ir.node import Node
from graphxform.ir.order import sort_vertices
from graphxform.ir.value import Value

FaultKey = tuple[Node | Graph, str]
_Finding = tuple[str, str]  # a rule, and what breaks it


@dataclass(frozen=True)
class Fault:
    """One reason why TensorFlow would refuse a graph. `rule` is a short, stable name for its kind."""

    node: Node
    rule: str
    message: str

    def __str__(self) -> str:
        node = self.node
        what = type(node).__name__.lower() if isinstance(node, Boundary) else "node"
        op = "" if isinstance(node, Boundary) else f" ({printable(node.op)})"
        where = f" in {node._graph}" if node._graph and node._graph.function else ""
        return f"{what} {node.name!r}{op}{where}: {self.message}"

    @property
    def _key(self) -> FaultKey:
        return self.node.graph if self.rule == "cycle" else self.node, self.rule


def verify(module: Module) -> list[Fault]:
    """Every fault of a module, those that it was loaded with included."""
    module._settle()
    kinds = _SoundKinds()
    return [fault for graph in module.graphs() for fault in _check(graph, graph._store.vertices, kinds, cycles=True)]


def accept_faults(module: Module) -> None:
    """Take the module's present faults as part of the input."""
    module._changed_interfaces.clear()
    module._inherited_faults |= {fault._key for fault in verify(module)}
    for graph in module.graphs():
        graph._store.edited.clear()
        graph._store.rewired = False


def new_faults(module: Module) -> list[Fault]:
    """The faults that edits have brought since the module was loaded."""
    module._settle()
    faults, kinds = [], _SoundKinds()
    for graph in module.graphs():
        store = graph._store
        if not (store.edited or store.rewired):
            continue
        found = _check(graph, store.edited, kinds, cycles=store.rewired)
        fresh = [fault for fault in found if fault._key not in module._inherited_faults]
        store.edited = dict.fromkeys(fault.node for fault in fresh)
        store.rewired = any(fault.rule == "cycle" for fault in fresh)
        faults += fresh
    return faults


def faulty_nodes(module: Module) -> set[Node]:
    """The vertices that have a fault now. Passes leave these alone."""
    suspects = {vertex for vertex, _ in module._inherited_faults if isinstance(vertex, Node)}
    still_faulty = {node for node in suspects if not node.is_removed and any(_check_vertex(node))}
    return still_faulty | {fault.node for fault in new_faults(module)}


class _SoundKinds:
    """The kinds of node in which one scan has found no fault. A large graph has few kinds, and each is checked once."""

    def __init__(self) -> None:
        self.found: set[Hashable] = set()
        self._numbers: dict[Hashable, int] = {}
        self._by_identity: dict[int, int] = {}

    def kind_of(self, node: Node, in_function: bool) -> Hashable:
        """All that decides the faults of a node that has a legal name and no dangling input."""
        if (number := self._by_identity.get(id(attrs := node._attrs))) is None:
            told = [attr.value.dtype if attr.kind == "tensor" else attr for attr in attrs.values()]
            number = self._by_identity[id(attrs)] = self._numbers.setdefault((*attrs, *told), len(self._numbers))
        kind: list[object] = [node._op, node._derived, number, in_function, len(node._outputs)]
        for value in node.inputs + node._outputs:
            kind.append(value._type.dtype)
        return tuple(kind)


def _check(graph: Graph, vertices: Iterable[Node], kinds: _SoundKinds, *, cycles: bool) -> list[Fault]:
    faults: list[Fault] = []
    sound, in_function = kinds.found, graph.function is not None
    is_plain = not (graph._dangling or in_function)
    for node in vertices:
        is_alike = (is_plain or _is_like_others(node, graph)) and is_legal_name(node._name)
        kind = kinds.kind_of(node, in_function) if is_alike else None
        if kind not in sound:
            found = [Fault(node, *finding) for finding in _check_vertex(node)]
            faults += found
            if kind and not found:
                sound.add(kind)
    if cycles and (on_cycle := sort_vertices(graph._store)[1]):
        faults.append(Fault(on_cycle, "cycle", "it is on a cycle that is not a loop"))
    return faults


def _is_like_others(node: Node, graph: Graph) -> bool:
    return not graph._dangling and not isinstance(node, Boundary) and node.has_known_outputs


def _check_vertex(node: Node) -> Iterator[_Finding]:
    graph = node.graph
    if graph._dangling:
        for producer in node.producers:
            if isinstance(producer, Dangling):
                yield "dangling-input", f"its input {producer.name!r} does not exist"
    if isinstance(node, Boundary):
        yield from _check_boundary(node)
        return
    if graph.function is None:
        if not is_legal_name(node._name):
            yield "name", "TensorFlow does not allow this name"
        if CLASS in node._attrs:
            for name in colocated_names(node._attrs):
                if name not in graph._named:
                    yield "colocation", f"it is colocated with {name!r}, which does not exist"
    signature, binding = node.signature, node.binding
    if signature:
        yield from _check_attrs(node, signature)
        yield from _check_types(node, binding)
    if graph.function and binding.outputs is None and any(v.is_used and not v._label for v in node._outputs):
        yield "output-name", "a function body reads its outputs by name, and their names are not known"
    if form := CALL_FORMS.get(node._op):
        yield from _check_call(node, form, binding)


def _check_boundary(vertex: Boundary) -> Iterator[_Finding]:
    if isinstance(vertex, Result | ControlResult):
        wanted = (1, 0) if isinstance(vertex, Result) else (0, 1)
        if (len(vertex.inputs), len(vertex.control_inputs)) != wanted:
            yield "result", "it must have exactly one source"
    elif vertex.producers:
        yield "input-count", "it cannot have inputs"
    if isinstance(vertex, Port):
        for value in (*vertex.inputs, *vertex.outputs):
            if not _accepts(vertex.dtype, value.dtype):
                yield "signature-type", f"the signature says {vertex.dtype}, but {value.name!r} is {value.dtype}"


def _check_attrs(node: Node, signature: Signature) -> Iterator[_Finding]:
    for name, spec in signature.attrs.items():
        attr = node._attrs.get(name)
        if attr is not None:
            if attr.kind != spec.kind or spec.allowed or spec.minimum or "func" in attr.kind:
                yield from _check_attr(node, name, attr, spec)
        elif name in node._derived:
            if name not in SHAPE_HINTS and implied(node, name) is None:
                yield "missing-attr", f"its attribute {name!r} cannot be derived from values of unknown type"
        elif spec.default is None:
            yield "missing-attr", f"it lacks the attribute {name!r}"
    if node._op == "Const" and node._outputs and "value" in node._attrs:
        for tensor in node._attrs["value"].items("tensor"):
            if not _accepts(node._outputs[0].dtype, tensor.dtype):
                yield "const-type", f"its dtype is {node._outputs[0].dtype}, but its value is {tensor.dtype}"


def _check_attr(node: Node, name: str, attr: Attr, spec: AttrSpec) -> Iterator[_Finding]:
    if attr.kind == "placeholder" and node.graph.function:
        return
    if not attr.is_a(spec.kind):
        yield "attr-kind", f"its attribute {name!r} must be {spec.kind}, not {attr.kind or 'empty'}"
        return
    if spec.minimum and (attr.value if attr.kind == "int" else len(attr.value)) < spec.minimum:
        yield (
            "attr-value",
            f"its attribute {name!r} must {'be' if attr.kind == 'int' else 'list'} at least {spec.minimum}",
        )
    for item in attr.value if attr.kind.startswith("list") else (attr.value,):
        if spec.allowed and item not in spec.allowed:
            shown = item if isinstance(item, DType) else repr(item)
            yield "attr-value", f"the op does not allow {shown} for its attribute {name!r}"
    for reference in attr.items("func"):
        if reference.name and node.graph.module.find_signature(reference.name) is None:
            yield "missing-function", f"it calls {reference.name!r}, which does not exist"


def _check_types(node: Node, binding: Binding) -> Iterator[_Finding]:
    if binding.inputs is not None:
        inputs = node.inputs
        if len(inputs) != len(binding.inputs):
            yield "input-count", f"it has {len(inputs)} inputs, but takes {len(binding.inputs)}"
        for slot, (value, wanted) in enumerate(zip(inputs, binding.inputs, strict=False)):
            if value._type.dtype != wanted and not _accepts(wanted, value.dtype):
                yield "input-type", f"input {slot} must be {wanted}, but {value.name!r} is {value.dtype}"
    if binding.outputs is not None:
        if len(node._outputs) != len(binding.outputs):
            yield "output-count", f"it has {len(node._outputs)} outputs, but gives {len(binding.outputs)}"
        for value, declared in zip(node._outputs, binding.outputs, strict=False):
            if value._type.dtype != declared.dtype and declared.dtype:
                yield "output-type", f"its attributes make {value.name!r} {declared.dtype}, not {value.dtype}"


def _check_call(node: Node, form: CallForm, binding: Binding) -> Iterator[_Finding]:
    if binding.inputs is None:
        return
    stated = node._attrs.get(RESULT_SHAPES)
    if form.has_output_shapes and stated and len(stated.items("shape")) not in (0, len(node._outputs)):
        yield "attr-value", f"its attribute {RESULT_SHAPES!r} must have a shape for each output"
    passed = binding.inputs[form.own_inputs :]
    for name in (*form.bodies, "cond") if form is WHILE else form.bodies:
        if name in node._attrs:
            for reference in node._attrs[name].items("func"):
                function = node.graph.module.functions.get(reference.name)
                if function is None or any(port.is_polymorphic for port in (*function.arguments, *function.results)):
                    continue
                if not _agree(function.arguments, (DType.int32, *passed) if form is FOR else passed):
                    yield "call", f"its inputs do not match the arguments of {reference.name!r}"
                if name != "cond" and not _agree(function.results, [value.dtype for value in node._outputs]):
                    yield "call", f"its outputs do not match the results of {reference.name!r}"


def _accepts(wanted: DType, given: DType) -> bool:
    """A ref may stand for a value, but not the reverse. An opaque type gets the benefit of the doubt."""
    return wanted in (given, given.base) or not wanted or not given


def _agree(ports: Sequence[Port | Value], dtypes: Sequence[DType]) -> bool:
    return len(ports) == len(dtypes) and all(map(_accepts, (port.dtype for port in ports), dtypes))
