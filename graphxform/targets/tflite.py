"""The target `tflite`: what the TensorFlow Lite converter requires beyond its table of ops, and its command."""

import math

from graphxform.analysis.reach import downstream
from graphxform.dialect.axis_attrs import parse_einsum
from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.targets.commands import ConverterArgs, has_input_pipeline, sizes
from graphxform.targets.conditions import OF_ALL_CONVERTERS, constant, max_rank, refuse, static_list, ungrouped
from graphxform.targets.legality import Legality
from graphxform.targets.target import Target, Violation


def _tflite_convert(args: ConverterArgs) -> list[str]:
    """To TensorFlow Lite. Its converter takes nodes rather than tensors, and reads the shapes from the graph."""
    arrays = {"input": args.inputs, "output": args.outputs}
    names = [f"--{key}_arrays={','.join(name.removesuffix(':0') for name in arrays[key])}" for key in arrays]
    shapes = [shape for shape in args.inputs.values() if shape and None not in shape]
    if len(shapes) == len(args.inputs):
        names.append(f"--input_shapes={':'.join(sizes(s, '') for s in shapes)}")
    files = [f"--graph_def_file={args.file()}", f"--output_file={args.file('.tflite')}"]
    flex = [] if args.is_legal else ["--target_ops=TFLITE_BUILTINS,SELECT_TF_OPS"]
    return ["tflite_convert", "--enable_v1_converter", *files, *names, *flex]


def early_readers(step: Node) -> list[Node]:
    """The nodes that use a table without waiting for this import into it. A converter would leave it empty for them."""
    readers = [
        use.node for use in step.inputs[0].uses if use.node.op != step.op and step not in use.node.control_inputs
    ]
    later = downstream([step]) if readers else set()
    return [reader for reader in readers if reader not in later]


def _is_no_vocabulary(table: Node, _: Legality) -> bool:
    """TFLite's tables lead from strings to int64, or back."""
    return {table.attrs["key_dtype"], table.attrs["value_dtype"]} != {DType.string, DType.int64}


def _has_open_channels(conv: Node, legality: Legality) -> Violation | None:
    """TFLite must know the channels of an image. It infers more than is proved, but not from an input without."""

    def is_open(value: Value) -> bool:
        shape = legality.shape(value)
        return value.dtype in FLOATS and (shape is None or (len(shape) > 2 and not isinstance(shape[-1], int)))

    if is_open(conv.inputs[0]) and any(map(is_open, legality.open_inputs)):
        return Violation(f"{legality.target.name} needs to know the channels of {conv.op}", legality.shape_advice)
    return None


def _is_irregular_einsum(node: Node, _: Legality) -> bool:
    """TFLite only takes a product of two operands, in which each label is in two or three of the terms, once."""
    terms = [term.labels for term in parse_einsum(node.attrs["equation"])]
    is_repeated = any(len(set(term)) < len(term) for term in terms)
    return len(terms) != 3 or is_repeated or any("".join(terms).count(label) < 2 for label in "".join(terms))


def _is_in_gelu(node: Node, legality: Legality) -> bool:
    """Whether TFLite makes a node part of its GELU op: x/2 * erfc(-x/√2), or x/2 * (1 + erf(x/√2))."""
    if node.op not in ("Erf", "Erfc") or node.outputs[0].dtype != DType.float32:
        return False
    scaled, gate = node.inputs[0].node, _reader(node)
    x = _operand(scaled, "Mul", math.sqrt(0.5), legality) or _operand(scaled, "RealDiv", math.sqrt(2), legality)
    if node.op == "Erfc":
        x = x.node.inputs[0] if x and x.node.op == "Neg" else None
    elif gate and _operand(gate, "AddV2", 1, legality):
        gate = _reader(gate)
    else:
        return False
    return bool(
        x and gate and gate.op == "Mul" and any(_operand(v.node, "Mul", 0.5, legality) is x for v in gate.inputs)
    )


def _reader(node: Node) -> Node | None:
    readers = list(node.consumers)
    return readers[0] if len(readers) == 1 else None


def _operand(node: Node, op: str, number: float, legality: Legality) -> Value | None:
    """The other input of a node of this op that has a number for one, and has a single reader."""
    if node.op != op or not _reader(node):
        return None
    orders = [node.inputs] if op == "RealDiv" else [node.inputs, node.inputs[::-1]]
    return next((value for value, other in orders if legality.is_number(other, number)), None)


TFLITE = Target(
    name="tflite",
    aliases=("litert", "tensorflow-lite", "tf-lite"),
    is_converter=True,
    command=_tflite_convert,
    default_advice="Flex ops (SELECT_TF_OPS) may run it",
    fuses=_is_in_gelu,
    conditions=[
        *OF_ALL_CONVERTERS,
        ("FakeQuantWithMinMaxVars QuantizeAndDequantizeV2 QuantizeAndDequantizeV4 Roll".split(), constant(1, 2)),
        ("BatchMatMul BatchMatMulV2 BatchMatMulV3 Pad".split(), max_rank(5)),
        ("ConcatV2 Mean Slice Softmax Split StridedSlice".split(), max_rank(6)),
        (["TensorListReserve", "EmptyTensorList"], static_list),
        (["Conv3D"], ungrouped),
        (["Conv2D"], _has_open_channels),
        (
            ["LookupTableImportV2"],
            refuse("{target} would not run the table's initializer", lambda node, _: early_readers(node)),
        ),
        (["HashTableV2"], refuse("{target} only has tables between string and int64", _is_no_vocabulary)),
        (
            ["PlaceholderWithDefault"],
            refuse("{target} has no input pipelines", lambda node, _: has_input_pipeline(node)),
        ),
        (["Einsum"], refuse("{target} has no Einsum with this equation", _is_irregular_einsum)),
        (["SpaceToBatchND", "BatchToSpaceND"], max_rank(4)),
    ],
)
