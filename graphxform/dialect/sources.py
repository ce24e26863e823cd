"""Ops whose attributes state the whole type of their output: constants, inputs and variables."""

from collections.abc import Mapping

from graphxform.dialect.attributes import Attr
from graphxform.dialect.dtypes import DType
from graphxform.dialect.types import TensorType

PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
REQUIRED_FEEDS = PLACEHOLDERS - {"PlaceholderWithDefault"}
ARGUMENTS = frozenset({"_Arg", "_DeviceArg"})  # the inputs of a function that was written as a graph
REF_VARIABLES = frozenset({"Variable", "VariableV2"})
VARIABLES = REF_VARIABLES | {"VarHandleOp"}
SOURCES = PLACEHOLDERS | VARIABLES | {"Const"}
DECLARING_ATTRS = frozenset({"dtype", "shape", "value"})

_LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21


def declared_type(op: str, attrs: Mapping[str, Attr], dtype: DType, producer: int) -> TensorType:
    """The type of a source op's output, in a graph of the given producer version."""
    if op == "Const":
        value = attrs.get("value")
        if value is None or value.kind != "tensor":
            return TensorType(dtype)
        held: TensorType = value.value.type
        return held if held.dtype == dtype else held.with_dtype(dtype)
    stated = attrs.get("shape")
    shape = stated.value if stated and stated.kind == "shape" else None
    if op == "VarHandleOp":
        element = attrs.get("dtype")
        return TensorType(dtype, (), [TensorType(item, shape) for item in element.items("type")] if element else ())
    # Before unknown ranks could be written, these ops used the scalar shape to mean "any".
    ambiguous = op == "Variable" or (op == "Placeholder" and producer <= _LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS)
    return TensorType(dtype, None if ambiguous and not shape else shape)
