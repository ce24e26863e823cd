"""Having a rule compute a node's result in another dtype."""

from collections.abc import Callable, Mapping
from typing import Any

from graphxform.dialect.attributes import Attr
from graphxform.dialect.dtypes import DType
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.rewriting.rewriter import Rewriter


def cast_to(value: Value, dtype: DType, rw: Rewriter) -> Value:
    """A value in some dtype, through a Cast if it has another."""
    return value if value.dtype.base == dtype.base else rw.op("Cast", value, DstT=dtype.base)


def retyped(
    node: Node, dtypes: Mapping[str, Any], rw: Rewriter, convert: Callable[[Value, DType, Rewriter], Value] = cast_to
) -> Node:
    """A new form of a node, with other values of some type attributes, and with inputs that are converted to fit."""
    changes = {name: Attr.of(dtype) for name, dtype in dtypes.items()}
    wanted = node.signature.bind({**node.attrs.raw, **changes}).inputs if node.signature else None
    if wanted is None:
        rw.decline()
    pairs = list(zip(node.inputs, wanted, strict=True))
    converted = {pair: convert(*pair, rw) for pair in dict.fromkeys(pairs)}
    return rw.add(node.op, *(converted[pair] for pair in pairs), like=node, **dtypes)
