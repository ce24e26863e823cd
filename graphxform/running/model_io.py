"""The inputs and outputs of one side of a comparison, by every name that they go by."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

from graphxform.analysis.effects import can_have_side_effects
from graphxform.analysis.reach import downstream, upstream
from graphxform.analysis.resources import needed_steps, nodes_running, table_setup
from graphxform.analysis.shapes import Shapes
from graphxform.analysis.training import infrastructure_op, infrastructure_scope
from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Array
from graphxform.dialect.registry import op_names
from graphxform.dialect.sources import PLACEHOLDERS, REQUIRED_FEEDS, VARIABLES
from graphxform.dialect.state import ASSIGNMENTS, INPUT_PIPELINE
from graphxform.dialect.traits import WITH_SIDE_OUTPUTS
from graphxform.dialect.types import TensorType
from graphxform.errors import EditError
from graphxform.freezing.inner import inlined_node, inner_names
from graphxform.ir.closure import closure
from graphxform.ir.hints import hinted
from graphxform.ir.names import legal_name, split_port
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.preserved_names import default_outputs
from graphxform.running.model import Model
from graphxform.running.program import Program, make_program

# An input or an output as the engine describes it: its names, its dtype, its shape, and whether it is optional.
End = tuple[list[str], str, list[int | None] | None, bool]


class GraphIO:
    """One signature of a model, or a graph that has none. A tensor is known by its full name, `node:port`."""

    def __init__(self, model: Model, signature: str | None) -> None:
        self.model, self.label, self.graph = model, model.label, model.module.graph
        fed, offered = model.signatures[signature] if signature else ({}, {})
        self._inputs, self._outputs = (
            {key: tensor for key, (name, _) in tensors.items() if (tensor := self._tensor(name))}
            for tensors in (fed, offered)
        )
        self._stated = {self._inputs[key]: type for key, (_, type) in fed.items() if key in self._inputs}
        self._keyed = {key: tensor for name, key in model.keys.items() if (tensor := self._tensor(name))}
        self.signature = signature

    @property
    def is_declared(self) -> bool:
        """Whether the model says what its outputs are."""
        return bool(self._outputs or self.model.declared[1])

    def names(self) -> list[str]:
        """All that a user might have meant."""
        return [*self._inputs, *self._outputs, *(node.name for node in self.graph)]

    def aliases(self, tensor: str) -> list[str]:
        """The keys of an input, then its own name."""
        return [*(key for key, name in (self._inputs | self._keyed).items() if name == tensor), tensor]

    def results(self) -> dict[str, str]:
        """The outputs by label: the declared ones, or else the unconsumed tensors that save and train nothing."""
        names = filter(None, map(self._tensor, self.model.declared[1]))
        return self._outputs or {
            self.model.keys.get(short(name), short(name)): name for name in list(names) or self._unconsumed
        }

    def output(self, *names: str) -> str | None:
        """The output of one of these names or keys."""
        names = tuple(map(self._current, names))
        if found := self._by_key(self._outputs, names, is_input=False):
            return found
        # Freezing names a node after its key, as far as it can. An inner node may have such a name by chance.
        frozen = [self._tensor(legal_name(short(name)) + suffix) for name in names[:-1] for suffix in ("", "_1")]
        last = [tensor for tensor in frozen if tensor in self._unconsumed]
        return next(filter(None, [*last, *map(self._tensor, reversed(names))]), None)

    def input(self, *names: str) -> str | None:
        """The tensor of one of these names or keys, and best a placeholder."""
        names = tuple(self.model.renamed.get(f"{short(name)}:0") or self._current(name) for name in names)
        if found := self._by_key(self._inputs, names, is_input=True):
            return found
        frozen = (self._tensor(legal_name(short(name))) for name in names)
        tensors = [*filter(None, map(self._tensor, names)), *filter(None, frozen)]
        placeholders = (tensor for tensor in tensors if self.graph[tensor].op in PLACEHOLDERS)
        return next(placeholders, self._tensor(names[-1]))

    def _by_key(self, ends: Mapping[str, str], names: Collection[str], *, is_input: bool) -> str | None:
        frozen = {key: t for key, t in self._keyed.items() if (self.graph[t].op in PLACEHOLDERS) == is_input}
        known = {**frozen, **ends}
        return next((known[key] for name in names for key in (name, short(name)) if key in known), None)

    def opened_to(self, names: Collection[str]) -> GraphIO:
        """This side with the named tensors that lie inside its calls brought out, and known by those names."""
        inner = inner_names(self.model.module, [name for name in names if not self.output(name)])
        if not inner:
            return self
        known = filter(None, map(self.output, names))
        side = GraphIO(self.model.flattened([*self.results().values(), *known]), self.signature)
        for name in inner:
            port = split_port(name.partition("@")[0])[1]
            side._outputs[short(name)] = inlined_node(side.model.module, name).output(port).name
        return side

    def needs(self, outputs: Collection[str], fed: Collection[str]) -> list[str]:
        """The placeholders and the ends of input pipelines that some outputs read, their initializers included.

        The graph is cut at the `fed` tensors, but for those that have a default, which they may keep.
        """
        graph, module = self.graph, self.model.module
        stops = {*(tensor for tensor in fed if not self.is_optional(tensor)), *self._inputs.values()}
        found: set[Value] = set()

        def behind(item: Node | Value) -> list[Node | Value]:
            if isinstance(item, Node):
                if item.op in REQUIRED_FEEDS:  # which has to be fed even if it is only waited for
                    return [*item.inputs, *item.control_inputs, *item.outputs]
                return [*item.inputs, *item.control_inputs]
            is_cut = item.name in stops or (bool(INPUT_PIPELINE.match(item.node.op)) and not item.dtype.is_handle)
            if is_cut or item.name in fed or item.node.op in (REQUIRED_FEEDS if self.signature else PLACEHOLDERS):
                found.add(item)
            return [] if is_cut else [item.node]

        ends: list[Node | Value] = [*map(graph.value, outputs)]
        reached = [item for item in closure(ends, behind) if isinstance(item, Node)]
        own = self.model.initializers_in(graph)
        ends = list(needed_steps(module, own, reached) if own else table_setup(module, reached))
        closure(ends, behind)
        loaded = set(map(self._tensor, [self.model.checkpoint_input, *self.model.asset_files]))
        return [value.name for node in graph for value in node.outputs if value in found and value.name not in loaded]

    def is_optional(self, tensor: str) -> bool:
        """Whether an input has a default."""
        return self.graph[tensor].op == "PlaceholderWithDefault"

    def has_pure_default(self, tensor: str) -> bool:
        """Whether an input has a default that is computed without any state, such as a queue."""
        return self.is_optional(tensor) and not any(map(can_have_side_effects, upstream([self.graph[tensor]])))

    def default_of(self, tensor: str) -> Array | None:
        """The default of an input, if it has a constant one."""
        if not self.is_optional(tensor):
            return None
        fact = self._shapes[self.graph[tensor].inputs[0]]
        return fact.array() if fact.is_constant else None

    def is_empty(self, tensor: str) -> bool:
        """Whether a tensor's shape proves that it never has an element."""
        return 0 in (self.type_of(tensor).shape or ())

    def type_of(self, tensor: str) -> TensorType:
        """What is known of the values that a tensor can be fed."""
        value = self.graph.value(tensor)
        known = hinted(value, value.type if value.node.op in PLACEHOLDERS else self._shapes[value].type.anonymous())
        known, stated = known.with_dtype(known.dtype.base), self._stated.get(tensor)
        return (stated and known.merge(TensorType(known.dtype, stated.shape))) or known

    def program(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Program:
        """What to run for some outputs."""
        typed = {label: (tensor, self.type_of(tensor)) for label, tensor in inputs.items()}
        return make_program(self.model, typed, outputs, list(filter(self.has_pure_default, inputs.values())))

    @cached_property
    def _shapes(self) -> Shapes:
        return Shapes(self.model.module, trust_hints=True)

    @cached_property
    def _unconsumed(self) -> dict[str, None]:
        training = {op for op in op_names() if infrastructure_op(op) in ("saver", "optimizer", "summary")}
        idle = downstream(nodes_running(self.model.module, training))
        live = downstream(self.graph.with_ops(PLACEHOLDERS))
        nodes = [node for name in default_outputs(self.graph) if (node := self.graph[name]) not in idle]
        nodes.sort(key=lambda node: node not in live)
        values = (
            v
            for n in nodes
            if not _only_serves_a_variable(n)
            for v in n.outputs[: 1 if n.op in WITH_SIDE_OUTPUTS else None]
        )
        return {value.name: None for value in values if not (value.dtype.is_handle or value.dtype.is_ref)}

    def _current(self, name: str) -> str:
        node = split_port(name)[0]
        return self.model.renamed.get(node, node) + name[len(node) :]

    def _tensor(self, name: str) -> str | None:
        node = self.graph.get(name)
        port = 0 if node and node.name == name else split_port(name)[1]
        return node.output(port).name if node and (port < len(node.outputs) or not node.has_known_outputs) else None


def _only_serves_a_variable(node: Node) -> bool:
    """Whether a node only sets, checks or reads out a variable."""
    is_read = node.op in ("Identity", "ReadVariableOp") and any(value.node.op in VARIABLES for value in node.inputs)
    return (
        is_read
        or node.op in ASSIGNMENTS
        or "initializer" in (infrastructure_op(node.op), infrastructure_scope(node.name))
    )


class ForeignModelIO:
    """An ONNX, TensorFlow Lite or OpenVINO model, of which we know only what the engine says."""

    is_declared = True

    def __init__(self, program: Program, ends: tuple[list[End], list[End]], signatures: list[str]) -> None:
        self.label, self._program, self.signatures = program.label, program, signatures
        self._inputs, self._outputs = ({names[0]: names for names, *_ in some} for some in ends)
        self._types = {names[0]: _type(dtype, shape) for names, dtype, shape, _ in ends[0]}
        self._optional = {names[0] for names, *_, is_optional in ends[0] if is_optional}

    def names(self) -> list[str]:
        """All that a user might have meant."""
        return [name for ends in (self._inputs, self._outputs) for names in ends.values() for name in names]

    def aliases(self, tensor: str) -> list[str]:
        """The keys of an input, then its own name."""
        return self._inputs[tensor][::-1]

    def results(self) -> dict[str, str]:
        """The outputs by label."""
        return {short(names[-1]): tensor for tensor, names in self._outputs.items()}

    def output(self, *names: str) -> str | None:
        """The output of one of these names or keys."""
        return _find(self._outputs, names)

    def input(self, *names: str) -> str | None:
        """The input of one of these names or keys."""
        return _find(self._inputs, names)

    def opened_to(self, names: Collection[str]) -> ForeignModelIO:
        """This side, whose inner tensors are out of reach."""
        return self

    def needs(self, outputs: Collection[str], fed: Collection[str]) -> list[str]:
        """Every input."""
        return list(self._inputs)

    def is_optional(self, tensor: str) -> bool:
        """Whether an input has a default."""
        return tensor in self._optional

    def type_of(self, tensor: str) -> TensorType:
        """What is known of the values that an input can be fed."""
        return self._types[tensor]

    def program(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Program:
        """What to run for some outputs."""
        return replace(self._program, inputs=dict(inputs), outputs=dict(outputs))


Side = GraphIO | ForeignModelIO


def short(tensor: str) -> str:
    """A name without `:0`."""
    return tensor.removesuffix(":0")


def _find(ends: Mapping[str, list[str]], names: Collection[str]) -> str | None:
    by_name = {short(alias): tensor for tensor, aliases in ends.items() for alias in aliases}
    return next((by_name[short(name)] for name in names if short(name) in by_name), None)


def _type(dtype: str, shape: list[int | None] | None) -> TensorType:
    try:
        return TensorType(dtype, shape)
    except EditError:  # a sequence or a map
        return TensorType(DType.opaque, shape)
