import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto.full_type_pb2 import FullTypeDef
from tensorboard.compat.proto.versions_pb2 import VersionDef

import graphxform as gx
from graphxform.dialect.attributes import Attr
from graphxform.dialect.mlir import ParseError, format_attribute, parse_attribute, parse_type
from tests.support import F32, RESOURCE, VARIANT, TensorProto, dims

DTYPES = [dtype for base in (*gx.DType, gx.DType(77)) for dtype in (base, base.ref)]

names = st.text(max_size=5)
shapes = st.none() | st.lists(st.none() | st.integers(0, 2**63 - 1), max_size=4).map(gx.Shape)
types = st.recursive(
    st.builds(gx.TensorType, st.sampled_from(DTYPES), shapes),
    lambda inner: st.builds(gx.TensorType, st.sampled_from([RESOURCE, VARIANT]), shapes, st.lists(inner, max_size=3)),
    max_leaves=6,
)
attributes = st.recursive(
    st.one_of(
        st.booleans(),
        st.integers(-(2**63), 2**63 - 1),
        st.floats(width=32, allow_nan=False),
        st.text(),
        st.binary().map(b"\xff".__add__),
        st.sampled_from(DTYPES),
        shapes,
        st.builds(gx.AttrPlaceholder, names),
    ),
    lambda inner: st.lists(inner, max_size=3) | st.builds(gx.FuncRef, names, st.dictionaries(names, inner, max_size=3)),
    max_leaves=8,
)


@pytest.mark.parametrize(
    ("text", "type"),
    [
        ("tensor<f32>", gx.TensorType(F32, ())),
        ("tensor<0x2x?xi1>", gx.TensorType("bool", (0, 2, None))),
        ("tensor<*xcomplex<f64>>", gx.TensorType("complex128")),
        ("tensor<3x!tf_type.halfref>", gx.TensorType("float16_ref", (3,))),
        ("tensor<*x!tf_type.tensor>", gx.TensorType("opaque")),
        ("tensor<!tf_type.resource<tensor<?xf32>>>", gx.TensorType(RESOURCE, (), [gx.TensorType(F32, [None])])),
    ],
)
def test_types(text, type):
    assert (parse_type(text), str(type)) == (type, text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("#tf_type.shape<?x2>", gx.Shape([None, 2])),
        ("#tf_type.shape<>", gx.Shape()),
        ("#tf_type.shape<*>", None),
        ('#tf_type.placeholder<"T">', gx.AttrPlaceholder("T")),
        ('#tf_type.func<@f, {"a b" = [f32], k = 1 : i64}>', gx.FuncRef("f", {"k": 1, "a b": [F32]})),
        ("[5.000000e-01 : f32, 0xFF800000 : f32]", [0.5, -math.inf]),
        (r'"\22\\\0A\1B\C3\A9"', '"\\\n\x1bé'),
    ],
)
def test_attributes(text, value):
    assert (parse_attribute(text), format_attribute(value)) == (value, text)


def test_other_spellings_are_read():
    text = r' [ 1 , -2:i32, 0x10, 1.5, @f, "é\n\"", tensor< 2 x f32 > ] '
    assert parse_attribute(text) == [1, -2, 16, 1.5, gx.FuncRef("f"), 'é\n"', gx.TensorType(F32, [2])]
    assert math.isnan(parse_attribute(format_attribute(math.nan)))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("#tf_type.shape<-4x2>", gx.Shape([None, 2])),
        ("#tf_type<shape<2>>", gx.Shape([2])),
        ("#tf_type.version<producer = 7, min_consumer = 2>", VersionDef(producer=7, min_consumer=2)),
        (
            '#tf_type.full_type<array<var "T">>',
            FullTypeDef(type_id="TFT_ARRAY", args=[{"type_id": "TFT_VAR", "s": "T"}]),
        ),
        ("{a, b = unit, c = 1}", {"a": ..., "b": ..., "c": 1}),
        ("!tf_type<string>", gx.DType.string),
        ("0.1 : f16", 1638 / 16384),
        ("1 : i1", True),
        ("255 : i8", -1),
        ("array<i32: 1, -2>", [1, -2]),
    ],
)
def test_forms_that_a_graph_does_not_print(text, value):
    assert (parse_attribute(text), type(parse_attribute(text))) == (value, type(value))


@given(types)
def test_types_round_trip(type):
    assert parse_type(str(type)) == type


@given(attributes)
def test_attributes_round_trip(value):
    text = format_attribute(value)
    assert text.isascii() and text.isprintable()
    assert parse_attribute(text) == value
    assert format_attribute(parse_attribute(text)) == text  # equality alone takes True for 1


RARER = [
    "dense<[[1, -2], [0x3, 4]]> : tensor<2x2xi8>",
    "dense<(1.0,2.0)> : tensor<3xcomplex<f32>>",
    'dense<"0x0102"> : tensor<2xui8>',
    "[array<f16: 0.1, 0x7C00>, {a}, !tf_type<variant<tensor<i1>>>]",
    '#tf_type.full_type<product<var "T", literal 3>>',
    "#tf_type.version<producer = 1, min_consumer = 2, bad_consumers = [3]>",
]
texts = attributes.map(format_attribute) | types.map(str) | st.sampled_from(RARER)


@settings(max_examples=200)
@given(texts, st.text('<>[]{}",:=@#!\\x*?-.09e é', max_size=3), st.data())
def test_damaged_text_is_parsed_or_refused(text, junk, data):
    start = data.draw(st.integers(0, len(text)))
    damaged = text[:start] + junk + text[start + data.draw(st.integers(0, 4)) :]
    for parse in (parse_type, parse_attribute):
        column = 1
        try:
            parse(damaged)
        except ParseError as error:
            column = error.column
        assert 1 <= column <= len(damaged) + 1


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_type, "", "column 1: expected 'tensor', but found the end"),
        (parse_type, "tensor<2xf33>", "column 10: 'f33' is not an element type; did you mean 'f32'"),
        (parse_type, "tensor<*x2xf32>", "column 10: expected an element type"),
        (parse_type, "tensor<f32<tensor<f32>>>", "column 11: expected '>'"),
        (parse_type, "tensor<f32> x", "column 13: expected the end"),
        (parse_type, f"tensor<{'9' * 5000}xf32>", "column 8: this size does not fit"),
        (parse_type, "tensor<!tf_type.variant<" * 5000, "nested more than 100 deep"),
        (parse_attribute, "[" * 5000, "column 102: this is nested"),
        (parse_attribute, "#tf_type.func<@f, {a = " * 5000, "nested more than 100 deep"),
        (parse_attribute, "#tf_type.func<@f, {a = 1, a = 2}>", "column 27: 'a' is given twice"),
        (parse_attribute, r'"a\q"', "column 3: expected one of"),
        (parse_attribute, "[1, 300 : i8]", "column 5: 300 is not a number"),
        (parse_attribute, "9" * 5000, "column 1: 9+ is not a number"),
        (parse_attribute, "dense_resource<__elided__> : tensor<i32>", "only a dense tensor"),
        (parse_attribute, "dense<[1, 2]> : tensor<3x2xi32>", "column 7: these are not the elements"),
        (parse_attribute, "dense<[[1], 2]> : tensor<2xi32>", "column 7: these are not the elements"),
        (parse_attribute, "dense<1> : tensor<?xi32>", "column 12: a tensor needs a static shape"),
        (parse_attribute, "dense<" + "[" * 5000, "nested more than 100 deep"),
        (parse_attribute, '#tf_type<tensor_proto : "0x00"> : tensor<i32>', "column 25: a TensorProto must begin"),
        (parse_attribute, "#tf_type.full_type<" + "array<" * 5000, "nested more than 100 deep"),
        (parse_attribute, "#tf_type.full_type<literal 1.5>", "column 28: a full type holds only"),
        (parse_attribute, "#tf_type.version<producer = 3000000000", "column 29: 3000000000 is not a number"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_errors_give_the_column(parse, text, message):
    with pytest.raises(gx.Error, match=message):
        parse(text)


def test_what_no_attribute_can_hold_is_refused():
    endless = []
    endless.append(endless)
    for value in (endless, 2**63, object()):
        with pytest.raises(gx.EditError):
            format_attribute(value)


def tensor(dtype, sizes, **fields):
    return Attr.of(gx.Tensor.parse(TensorProto(dtype=dtype, tensor_shape=dims(sizes), **fields).SerializeToString()))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.array([[1, 2], [3, 4]], np.int32), "dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>"),
        (np.array([0.0, -0.0, np.inf], np.float16), "dense<[0.000000e+00, -0.000000e+00, 0x7C00]> : tensor<3xf16>"),
        (np.array([b"a\n", b""], object), r'dense<["a\0A", ""]> : tensor<2x!tf_type.string>'),
        (np.arange(101, dtype=np.uint8), f'dense<"0x{bytes(range(101)).hex().upper()}"> : tensor<101xui8>'),
        (np.zeros((2, 0), bool), "dense<> : tensor<2x0xi1>"),
        (np.ones(5000, np.int64), "dense<1> : tensor<5000xi64>"),
        (tensor(F32, [2**20, 2**20], float_val=[2]), "dense<2.000000e+00> : tensor<1048576x1048576xf32>"),
    ],
    ids=range(7),
)
def test_tensors(value, text):
    assert format_attribute(value) == text
    assert format_attribute(parse_attribute(text)) == text


@pytest.mark.parametrize(
    "value",
    [
        tensor(F32, [2**40], float_val=[1, 2]),
        tensor(F32, [2**62, 2**62], float_val=[1]),
        tensor(F32, [3], tensor_content=b"short"),
        tensor(gx.DType.qint8, [2**40], int_val=[1]),
        tensor(VARIANT, []),
    ],
    ids=["repeating", "beyond numpy", "damaged", "quantized", "variant"],
)
def test_other_tensors_print_as_their_proto(value):
    text = format_attribute(value)
    assert text.startswith("#tf_type<tensor_proto") and len(text) < 400
    assert bytes.fromhex(text.split('"')[1][2:]).startswith(b"tftensor$dtype: DT_")
    assert parse_attribute(text).to_proto() == value.value.to_proto()


def test_only_large_tensors_are_elided():
    large = [np.arange(17), np.array(b"x" * 1000, object)]
    small = [np.arange(16), np.zeros(1000)]
    assert ["__elided__" in format_attribute(value, elide=True) for value in large + small] == [1, 1, 0, 0]
