"""Reading the constants of a graph, and writing others in their place."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from graphxform.dialect.attributes import Attr
from graphxform.dialect.dtypes import HALVES, DType
from graphxform.dialect.operation import Array
from graphxform.dialect.tensors import Tensor
from graphxform.errors import TensorError
from graphxform.ir.colocation import CLASS
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.ir.verifier import faulty_nodes
from graphxform.pipeline.context import Context
from graphxform.rewriting.rewrites import can_rewrite

# These two bound the work for each reader of a shared constant.
_MAX_IDENTITIES = 16
_COPIED_CONTROLS = 4
_MAX_EXPANDED = 1 << 22  # elements that a few stored values may stand for
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


class Constant(NamedTuple):
    """A known tensor, and the nodes that it waits for, which put it in its loop and its branch."""

    tensor: Tensor
    waits: tuple[Node, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes of its dimensions. Any that a malformed tensor leaves open count as zero."""
        return tuple(size if isinstance(size, int) else 0 for size in self.tensor.shape or ())

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)

    def array(self) -> Array | None:
        """The elements, with halves widened. None if they are malformed, or far more than the file holds."""
        if self.size > max(_MAX_EXPANDED, self.tensor.stored_bytes):
            return None
        try:
            elements = self.tensor.numpy()
        except TensorError:
            return None
        return elements.astype(np.float32) if self.tensor.dtype in HALVES else elements


class Scope:
    """What a pass may read and change in a module."""

    def __init__(self, module: Module, context: Context) -> None:
        self.context = context
        self._module = module
        self._faulty = faulty_nodes(module)

    def graphs(self) -> Iterator[Graph]:
        """The graphs that can be edited. The others are reported."""
        return (graph for graph in self._module.graphs() if can_rewrite(graph, self.context))

    def may_replace(self, node: Node) -> bool:
        """Whether another node with the same results may take this one's place."""
        return not (node in self._faulty or self.context.is_input(node) or self.context.is_pinned(node))

    def sole_reader(self, node: Node) -> Node | None:
        """The one node that can tell whether this one runs, and what its first output is."""
        if not self.may_replace(node) or self.context.is_preserved(node) or node.control_users:
            return None
        use = node.outputs[0].only_use
        return use.node if use and self.may_replace(use.node) else None

    def constant(self, value: Value) -> Constant | None:
        """The Const behind a value and any Identity nodes, unless one of them can be fed."""
        node, waits = value.node, list[Node]()
        for _ in range(_MAX_IDENTITIES):
            if node.op not in ("Const", "Identity") or node in self._faulty or self.context.is_input(node):
                break
            controls = node.control_inputs
            waits += controls if len(controls) <= _COPIED_CONTROLS else [node]
            if node.op == "Const":
                return Constant(node.attrs.raw["value"].value, tuple(waits))
            node = node.inputs[0].node
        return None

    def float32_constants(self, minimum_size: int) -> Iterator[tuple[Node, Array]]:
        """The Const nodes that a lossy pass may approximate, with their elements."""
        for node in (node for graph in self.graphs() for node in graph if node.op == "Const"):
            constant = self.constant(node.outputs[0]) if self.may_replace(node) else None
            if constant is None or constant.tensor.dtype != DType.float32 or constant.size < max(minimum_size, 1):
                continue
            elements = constant.array()
            if elements is None:
                self.context.skipped(node, "it is malformed, or far larger than its stored form")
            elif not float(elements.max(initial=0)) - float(elements.min(initial=0)) <= _MAX_FLOAT32:
                self.context.skipped(node, "its range is not finite")
            else:
                yield node, elements


def finite_tensor(elements: Array, dtype: DType) -> Tensor | None:
    """Round to a float type, unless that leaves an infinity or a NaN."""
    with np.errstate(all="ignore"):
        tensor = Tensor.of(elements, dtype)
    return tensor if np.isfinite(tensor.numpy()).all() else None


def add_constant(beside: Node, suffix: str, tensor: Tensor, waits: Iterable[Node]) -> Value:
    """Add a Const that is named after a node and shares its device."""
    graph, controls = beside.graph, dict.fromkeys(waits)
    name = graph.unique_name(beside.name + suffix)
    constant = graph.add("Const", name=name, attrs={"value": tensor}, control_inputs=controls, device=beside.device)
    return constant.outputs[0]


def colocation_of(node: Node) -> dict[str, Attr]:
    """The attributes that put a new node wherever this one has to be."""
    return {CLASS: node.attrs.raw[CLASS]} if CLASS in node.attrs else {}
