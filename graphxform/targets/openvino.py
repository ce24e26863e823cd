"""The target `openvino`: what OpenVINO requires beyond its table of ops, and the ovc command."""

from graphxform.dialect.dtypes import DType
from graphxform.ir.node import Node
from graphxform.targets.commands import ConverterArgs, with_shapes
from graphxform.targets.conditions import OF_ALL_CONVERTERS, constant, refuse
from graphxform.targets.legality import Legality
from graphxform.targets.target import Target


def _ovc(args: ConverterArgs) -> list[str]:
    """To OpenVINO's own format, without its default of rounding the weights."""
    names = ["--input", with_shapes(args.inputs, "?"), "--output", ",".join(args.outputs)]
    return ["ovc", args.file(), "--output_model", args.file(".xml"), *names, "--compress_to_fp16", "False"]


def _holds_strings(table: Node, _: Legality) -> bool:
    """OpenVINO needs an extension for such a table."""
    return DType.string in (table.attrs["key_dtype"], table.attrs["value_dtype"])


def _has_open_length(node: Node, legality: Legality) -> bool:
    """OpenVINO takes the concatenation of such a list for empty."""
    return not isinstance((legality.shape(node.outputs[0]) or [None])[0], int)


OPENVINO = Target(
    name="openvino",
    is_converter=True,
    command=_ovc,
    defaults="the converter takes the default for a constant; --pin gives another value",
    conditions=[
        *OF_ALL_CONVERTERS,
        ("All Any ArgMax ArgMin ExpandDims IRFFT ReverseV2 RFFT".split(), constant(1)),
        (["MaxPoolV2"], constant(1, 2)),
        (["PadV2"], constant(2)),
        (["HashTableV2"], refuse("{target} has no tables of strings", _holds_strings)),
        (["CropAndResize"], constant(3)),
        (
            ["TensorArrayConcatV3", "TensorListConcatV2"],
            refuse("{target} cannot join items of varying sizes", _has_open_length),
        ),
    ],
)
