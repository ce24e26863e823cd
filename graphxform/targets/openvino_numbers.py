"""The numbers that OpenVINO gets wrong: its CPU has 32 bits for any dtype, and computes some integers as floats."""

from collections.abc import Sequence
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from graphxform.dialect import traits
from graphxform.dialect.containers import LIST_OPS
from graphxform.dialect.dtypes import FLOATS, INDEX_DTYPES, DType
from graphxform.dialect.types import element_count
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.targets.legality import Legality
from graphxform.targets.target import Violation

if TYPE_CHECKING:
    from graphxform.analysis.ranges import Ranges

_EXACT_IN_FLOATS = 2**24
_WIDE_INTEGERS = {DType.int64: -(2**31), DType.uint32: 0, DType.uint64: 0}  # each with the least value that it keeps
_NARROW_INTEGERS = (DType.int32, DType.int16, DType.uint16, DType.int8, DType.uint8)
_ADVICE = "onnxruntime has no such limit, so write an .onnx file for it"
_DATA_ATTRS = frozenset({"T", "SrcT", "Ta", "Tb", "Tparams"})
_PASSING = traits.MOVES_DATA | traits.RETURNS_INPUT | traits.READS_ONLY_SHAPE | traits.SELECTS | traits.FILLING
# The low bits of their results depend only on those of their operands.
_MODULAR = traits.SUMS | {"Mul", "Neg"}
# What `size / 2` becomes, and the roundings of it.
_ON_SIZES = frozenset({"RealDiv", "Floor", "Ceil", "Cast"})

_ranges: "WeakKeyDictionary[Legality, Ranges]" = WeakKeyDictionary()


def _ranges_of(legality: Legality) -> "Ranges":
    from graphxform.analysis.ranges import Ranges  # which needs numpy

    if legality not in _ranges:
        _ranges[legality] = Ranges(legality.analyses)
    return _ranges[legality]


def loses_digits(node: Node, legality: Legality) -> Violation | None:
    """Refuses a node whose results need more bits than OpenVINO has, unless its values are proved to be small."""
    name, operands = legality.target.name, _operands(node)
    fetched = node.outputs if legality.context.is_output(node) else ()
    integers = (value for value in _as_floats(node, legality) if value.dtype in INDEX_DTYPES)
    if not all(_is_small(value, legality) for value in integers):
        return Violation(f"{name} computes {node.op} of integers in float32, which is right only up to 2^24", _ADVICE)
    for value in (*(value for value in operands if _needs_all_bits(node, value, legality)), *fetched):
        if value.dtype in _WIDE_INTEGERS:
            low, high, _ = _ranges_of(legality)[value]
            if low < _WIDE_INTEGERS[value.dtype] or high >= 2**31:
                return Violation(f"{name} holds {value.dtype} as int32, which is right only up to 2^31", _ADVICE)
        elif value.dtype == DType.float64 and (value in operands or not _is_widened(value, legality)):
            return Violation(f"{name} computes float64 as float32", _ADVICE)
    return None


def _as_floats(node: Node, legality: Legality) -> Sequence[Value]:
    """The values of a node that OpenVINO may convert to float32."""
    if node.op in legality.target.inexact_ops or (node.op == "Cast" and node.outputs[0].dtype == DType.bool_):
        return [*_operands(node), *node.outputs[:1]]
    if node.op in traits.SELECTS and node.inputs[0].node.op != "Placeholder":  # which it may fuse with a comparison
        is_open = element_count(legality.shape(node.outputs[0])) is None
        return node.outputs if is_open and node.outputs[0].dtype == DType.int32 else ()
    if node.op == "PadV2" and legality.analyses.fact(node.inputs[2]).scalar() != -(2**31):
        return node.inputs[2:]
    return ()


def _operands(node: Node) -> list[Value]:
    """The inputs that are data. The others are sizes and positions, and TensorFlow refuses huge ones."""
    if node.signature is None or node.callees or node.op in LIST_OPS:
        return []
    dtypes = [node.attrs[name] for name in _DATA_ATTRS.intersection(node.signature.attrs)]
    inputs = node.inputs[traits.MOVED_INPUTS.get(node.op, slice(None))]
    return list(inputs) if node.op == "Range" else [value for value in inputs if value.dtype in dtypes]


def _needs_all_bits(node: Node, value: Value, legality: Legality) -> bool:
    result = node.outputs[0].dtype if node.outputs else None
    if value.dtype == DType.float64:
        if node.op in _PASSING or (node.op == "Cast" and result in FLOATS):
            return False
        return not (node.op in _ON_SIZES and _is_from_integers(value, legality))
    if value.dtype not in _WIDE_INTEGERS:
        return False
    if value.node.op == "Const":  # which OpenVINO clamps, where it drops the high bits of any other value
        return True
    is_narrowed = node.op == "Cast" and result in _NARROW_INTEGERS
    return not (is_narrowed or node.op in _PASSING or node.op in _MODULAR)


def _is_small(value: Value, legality: Legality) -> bool:
    return _ranges_of(legality)[value].magnitude <= _EXACT_IN_FLOATS


def _is_from_integers(value: Value, legality: Legality) -> bool:
    """Whether floats are small whole numbers, or quotients of such."""

    def is_whole(origin: Value) -> bool:
        if (array := legality.analyses.fact(origin).constant()) is not None:
            return bool((array % 1 == 0).all())
        node = origin.node
        return node.inputs[0].dtype not in FLOATS if node.op == "Cast" else node.op in _ON_SIZES

    return _is_small(value, legality) and all(map(is_whole, _ranges_of(legality).origins(value)))


def _is_widened(value: Value, legality: Legality) -> bool:
    """Whether the elements of a float64 are all float32."""

    def is_single(origin: Value) -> bool:
        if (array := legality.analyses.fact(origin).constant()) is not None:
            return bool((array.astype("float32") == array).all())
        source = origin.node.inputs[0] if origin.node.op == "Cast" else origin
        return source.dtype != DType.float64 and (source.dtype in FLOATS or _is_small(source, legality))

    return all(map(is_single, _ranges_of(legality).origins(value)))
