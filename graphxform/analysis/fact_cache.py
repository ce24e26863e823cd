"""A cache of what each op gave for its inputs in shape inference.

A pipeline infers a graph several times, with few edits in between, and a network repeats its layers. Equal facts are
kept as one object here, so an op's result can be looked up by the identity of its attributes and its inputs.
"""

from collections.abc import Hashable, Sequence

from graphxform.analysis.operations import operation
from graphxform.dialect.evaluation import evaluate
from graphxform.dialect.operation import Fact
from graphxform.dialect.signatures import Signature
from graphxform.dialect.tensors import Tensor
from graphxform.dialect.types import TensorType
from graphxform.ir.node import Node


class FactCache:
    """A cache for shape inference. Its entries refer to no graph, so edits never invalidate them."""

    def __init__(self) -> None:
        self._plain: dict[TensorType, Fact] = {}
        self._constants: dict[Tensor, Fact] = {}
        self._named: dict[tuple[Fact, str], tuple[Fact, list[str]]] = {}
        self._results: dict[Hashable, Sequence[Fact]] = {}

    def shared(self, fact: Fact) -> Fact:
        """Intern a fact by its type. A fact with known elements is returned unchanged."""
        return self._plain.setdefault(fact.type, fact) if fact.elements is None else fact

    def constant(self, tensor: Tensor) -> Fact:
        """The fact of a Const."""
        if tensor not in self._constants:
            self._constants[tensor] = Fact(tensor.type, tensor)
        return self._constants[tensor]

    def named(self, fact: Fact, stem: str) -> tuple[Fact, list[str]]:
        """A fact with a name made from `stem` for each unknown dimension, and those names."""
        if (fact, stem) not in self._named:
            shape = fact.type.shape or ()
            names = {axis: f"{stem}[{axis}]" for axis, dim in enumerate(shape) if dim is None}
            type = fact.type.with_shape([names.get(axis, dim) for axis, dim in enumerate(shape)])
            self._named[fact, stem] = Fact(type, fact.elements), list(names.values())
        return self._named[fact, stem]

    def evaluate(self, node: Node, signature: Signature, inputs: Sequence[Fact]) -> Sequence[Fact]:
        """What is known of a node's outputs. Raises ShapeError if its inputs cannot go together."""
        key = signature, *node._attrs, *node._attrs.values(), *inputs
        if (found := self._results.get(key)) is None:
            found = self._results[key] = [self.shared(fact) for fact in evaluate(operation(node, inputs))]
        return found
