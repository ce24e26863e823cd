"""The shape rules of layers, linear algebra and state: names, layouts, contradictions and malformed attributes."""

import pytest

import graphxform as gx
from graphxform.dialect.attributes import Attr
from graphxform.dialect.evaluation import infer_types
from graphxform.dialect.operation import Fact, Operation
from graphxform.dialect.registry import find_op
from graphxform.dialect.types import TensorType
from graphxform.errors import ShapeError

F32 = gx.DType.float32
ONES, IMAGE = [1, 1, 1, 1], ("n", "h", "w", 3)


def infer(op, *inputs, **attrs):
    """The type of the first output. An input is a type, or the shape of a float tensor."""
    facts = [Fact(item if isinstance(item, TensorType) else TensorType(F32, item)) for item in inputs]
    attrs = {name: Attr.of(value) for name, value in attrs.items()}
    dtype = gx.DType.variant if op == "TensorListSetItem" else F32
    return infer_types(Operation(find_op(op), attrs, facts, [dtype]))[0]


def holding(handle, shape, dtype=F32):
    return TensorType(handle, (), [TensorType(dtype, shape)])


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "expected"),
    [
        ("Conv2D", [IMAGE, (3, 3, 3, 8)], {"strides": ONES, "padding": "SAME"}, ("n", "h", "w", 8)),
        ("Conv2D", [IMAGE, (1, 3, 3, 8)], {"strides": ONES, "padding": "VALID"}, ("n", "h", None, 8)),
        ("Conv2D", [IMAGE, (3, 3, 3, 8)], {"strides": [1, 2, 1, 1], "padding": "SAME"}, ("n", None, "w", 8)),
        (
            "Conv2D",
            [("n", 3, 9, "w"), (3, 3, 3, 8)],
            {
                "strides": [1, 1, 2, 1],
                "padding": "EXPLICIT",
                "explicit_paddings": [0, 0, 0, 0, 0, 0, 1, 1],
                "data_format": "NCHW",
            },
            ("n", 8, 4, "w"),
        ),
        (
            "AvgPool",
            [("n", "c", 9, 8)],
            {"ksize": [1, 1, 2, 2], "strides": [1, 1, 2, 2], "padding": "SAME", "data_format": "NCHW"},
            ("n", "c", 5, 4),
        ),
        ("BiasAdd", [("n", "c"), (4,)], {}, ("n", 4)),
        ("MatMul", [("n", 3), None], {}, ("n", None)),
        ("BatchMatMulV2", [("a", "n", 3), ("b", 3, 4)], {}, (None, "n", 4)),
        ("Einsum", [("b", "t", 4), (4, 2, 8)], {"equation": "abc,cde->abde"}, ("b", "t", 2, 8)),
        ("Einsum", [(2, 2)], {"equation": "nonsense"}, None),
        ("Qr", [("m", "n")], {}, ("m", None)),
        ("SoftmaxCrossEntropyWithLogits", [("n", 3), (1, 3)], {}, ("n",)),
        ("CudnnRNN", [("t", "b", 3), (2, "b", 5), None, None], {"direction": "bidirectional"}, ("t", "b", 10)),
        ("ReadVariableOp", [holding("resource", (2, None))], {}, (2, None)),
        ("ReadVariableOp", [holding("resource", (2,), "int32")], {}, None),
        ("ResourceGather", [holding("resource", (9, 4)), ("n", "t")], {}, ("n", "t", 4)),
        ("Assign", [(2,), ("n", 3)], {"validate_shape": False}, (None, 3)),
        ("TensorListGetItem", [holding("variant", ("n", 3)), (), ()], {"element_dtype": F32}, ("n", 3)),
        ("_Arg", [], {"_output_shapes": 3}, None),
    ],
)
def test_the_shape_of_the_first_output(op, inputs, attrs, expected):
    assert infer(op, *inputs, **attrs).shape == expected


@pytest.mark.parametrize(("item", "expected"), [(("n", 3), ("n", 3)), (("m", 3), (None, 3)), (None, (None, 3))])
def test_a_list_keeps_a_name_only_while_every_element_has_it(item, expected):
    written = infer("TensorListSetItem", holding("variant", ("n", 3)), (), item, element_dtype=F32)
    assert written.subtypes == (TensorType(F32, expected),)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("MatMul", [(2, 3), (4, 5)], {}, r"\[2,3\] and \[4,5\]"),
        ("BiasAdd", [("n", 3), (4,)], {}, r"\[n,3\] and \[4\]"),
        ("Conv2D", [IMAGE, (3, 3, 2, 8)], {"strides": ONES, "padding": "SAME"}, r"\[n,h,w,3\] and \[3,3,2,8\]"),
        ("MaxPool", [(1, 2, 2, 3)], {"ksize": [1, 5, 5, 1], "strides": ONES, "padding": "VALID"}, "window is larger"),
        ("Cholesky", [(2, 3)], {}, "2 and 3 must be equal"),
        ("RGBToHSV", [(2, 4)], {}, r"\[2,4\] and \[2,3\]"),
        ("LRN", [(2, 4)], {}, "needs a rank of 4"),
    ],
)
def test_a_contradiction_is_reported(op, inputs, attrs, message):
    with pytest.raises(ShapeError, match=message):
        infer(op, *inputs, **attrs)
