"""Each value's type, from its hints and from shape inference, without changing the module."""

from graphxform.analysis.shapes import Shapes
from graphxform.dialect.dtypes import DType
from graphxform.dialect.types import Shape, TensorType
from graphxform.ir.hints import hinted
from graphxform.ir.module import Module
from graphxform.ir.names import split_port
from graphxform.ir.value import Value


class Types:
    """Inferred types, completed by the hints on the nodes. Without `infer`, only what is declared or hinted."""

    def __init__(self, module: Module, *, infer: bool = True) -> None:
        self._graph = module.graph
        self._shapes = Shapes(module, trust_hints=True) if infer else None

    def __getitem__(self, value: Value) -> TensorType:
        return hinted(value, self._shapes[value].type if self._shapes and value in self._shapes else value.type)

    def shape(self, value: Value) -> Shape | None:
        """The shape of a value."""
        return self[value].shape

    def named(self, name: str, stated: TensorType | None = None) -> TensorType:
        """The type of a tensor of the main graph, which may be missing. What is `stated` wins a contradiction."""
        stated = stated or TensorType(DType.opaque)
        node, port = self._graph.get(name), split_port(name)[1]
        if node is None or port >= len(node.outputs):
            return stated
        found = self[node.outputs[port]]
        dtype = stated.dtype or found.dtype
        return stated.with_dtype(dtype).merge(found.with_dtype(dtype)) or stated
