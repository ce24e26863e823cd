"""TensorFlow's MLIR parser, verifier and passes, on what we print."""

import re

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from tensorflow.core.framework.full_type_pb2 import FullTypeId

import graphxform as gx
from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.mlir import format_attribute, parse_attribute, parse_type
from tests import support
from tests.oracle.support import building, placeholder, v1, variable
from tests.strategies import graph_defs

DTYPES = [dtype for dtype in gx.DType if dtype and dtype != gx.DType.float4_e2m1fn]  # its importer lacks that one
FULL_TYPES = FullTypeId.keys()


def reprinted(text, pipeline=""):
    return tf.mlir.experimental.run_pass_pipeline(text, pipeline)


def printed(source, pipeline="none", **options):
    return gx.to_mlir(support.transformed(source, pipeline), **options)


def tensorflows_import(*nodes):
    return tf.mlir.experimental.convert_graph_def(str(support.graph_def(*nodes)), "")


@pytest.mark.parametrize("dtype", [*DTYPES, *(dtype.ref for dtype in DTYPES)], ids=str)
def test_element_types_are_spelt_as_tensorflow_does(dtype):
    type = gx.TensorType(dtype, [None, 2])
    assert parse_type(re.search(r"@f\((.*)\)", reprinted(f"func.func private @f({type})"))[1]) == type
    assert f"_t = {format_attribute(dtype)}," in tensorflows_import(support.node("n", "NoOp", _t=dtype))


def test_the_parser_knows_the_types_that_the_importer_lacks():
    for type in (gx.TensorType(gx.DType.opaque), gx.TensorType(gx.DType.float4_e2m1fn)):
        assert str(type) in reprinted(f"func.func private @f({type})")


def test_attributes_survive_tensorflows_parser_and_printer():
    inner = {"a b": [None, gx.Shape(), gx.Shape([0, None])], "p": gx.AttrPlaceholder('"'), "t": gx.DType.qint8}
    numbers = [-(2**63), True, *map(float, np.float32([0.1, 1 / 3, 1e-45, 16777215, -np.inf]))]
    value = [gx.FuncRef("f/g", {"f": gx.FuncRef("h", inner)}), numbers, 'é"\\\n', b"\xff", []]
    text = reprinted(f"module attributes {{tf.a = {format_attribute(value)}}} {{}}")
    assert parse_attribute(re.search(r"tf.a = (.*)} {", text)[1]) == value


def as_tensorflow_prints(attribute):
    return re.search(r"tf.a = \[(.*)\]} {", reprinted(f"module attributes {{tf.a = [{attribute}]}} {{}}"))[1]


# graphxform keeps all that MLIR does of these.
SPELLINGS = """
    #tf_type.shape<0x10>; #tf_type.shape<2 x -0>; #tf_type<shape<2x3>>; #tf_type<placeholder<"T">>
    #tf_type.version<producer = -1, min_consumer = 0x2, bad_consumers = [1, 2]>
    #tf_type<version<producer = 1, min_consumer = 2>>; #tf_type.full_type<product<>>; #tf_type.full_type<literal 3>
    #tf_type.full_type<for_each<product, tensor<var "T">, var "T">>; #tf_type.func<@f, {a = unit, b}>
    unit; {}; {a, b = 1, "c d" = [2]}; 1 : i1; 0 : i1; -1 : i1; - 3; -0x10; 007; 18446744073709551615
    !tf_type<string>; tensor<2x!tf_type<variant<tensor<?x!tf_type<qint8>>>>>; tensor<2xcomplex < f32 >>
    dense<> : tensor<0x2xf32>; dense<[[], []]> : tensor<2x0xf32>; dense<[255, 1]> : tensor<2xi8>
    dense<[true, false]> : tensor<2xi1>; dense<0.1> : tensor<3xbf16>; dense<"0x0102"> : tensor<2xui8>
    dense<"0x0000803F"> : tensor<2xf32>; dense<[(1.0, -2.5), (0.0, 1.0)]> : tensor<2xcomplex<f64>>
    dense<["a", "]>"]> : tensor<2x!tf_type.string>
"""
# Of these it keeps the value, and not its type.
VALUES = """
    #tf_type.shape<-4>; #tf_type.shape<2x-1x?>; #tf_type.shape<2> : i32; "a" : !tf_type.string; si32
    1.0 : f16; 0.1 : f16; 0.1 : bf16; 70000.0 : f16; 0x7C00 : f16; 0x7FC0 : bf16; 1.e5; - 1.5; 0.3 : f8E4M3FN
    1000.0 : f8E4M3FN; 0.3 : f8E5M2; 0.3 : f8E4M3FNUZ; 0.3 : f8E4M3B11FNUZ; 0.3 : f8E5M2FNUZ; 1.3 : f4E2M1FN
    1 : ui1; -1 : si1; 255 : i8; 0xFF : i8; 255 : ui8; 5 : i3; 1 : i128; 3 : index; tensor<2xsi32>
    array<i64>; array<i1: true, false>; array<i8: 255>; array<f16: 0.1, -2.5>; !tf_type<resource<tensor<2xf32>>>
"""
MISTAKES = """
    #tf_type.shape<2x>; #tf_type.version<producer = 1>; #tf_type.version<producer = 3000000000, min_consumer = 2>
    #tf_type.full_type<TFT_ANY>; #tf_type.func<"f", {}>; #tf_type.placeholder<T>; {a,}; 0x17C00 : f16; -0x7C00 : f16
    1 : f32; 1.0 : i32; 2 : i1; 1 : si1; -129 : i8; 128 : si8; 9223372036854775808 : index; array<f32: 2>
    !tf_type<"string">; !tf_type.resource<>; tensor<-1xf32>; dense<[1]> : tensor<2xi32>; dense<> : tensor<2xi32>
    dense<1.5> : tensor<i32>; dense<"0x010203"> : tensor<2xui8>; dense<1> : tensor<?xi32>
"""


def forms(table):
    return re.split(r"\s*[;\n]\s*", table.strip())


@pytest.mark.parametrize("text", [*forms(SPELLINGS), *(f"#tf_type.full_type<{n[4:].lower()}>" for n in FULL_TYPES)])
def test_other_spellings_mean_what_they_do_in_tensorflow(text):
    assert as_tensorflow_prints(format_attribute(parse_attribute(text))) == as_tensorflow_prints(text)


@pytest.mark.parametrize("text", forms(VALUES))
def test_values_are_read_as_tensorflow_reads_them(text):
    assert repr(parse_attribute(text)) == repr(parse_attribute(as_tensorflow_prints(text)))


@pytest.mark.parametrize("text", forms(MISTAKES))
def test_what_tensorflow_refuses_is_refused(text):
    with pytest.raises(tf.errors.OpError):
        as_tensorflow_prints(text)
    with pytest.raises(gx.Error):
        parse_attribute(text)


@pytest.mark.parametrize("dtype", [d for d in DTYPES if not d.is_handle and not d.name.endswith("fnuz")], ids=str)
def test_constants_hold_the_right_elements(dtype):
    """Hexadecimal, lists and splats come back as TensorFlow's importer has them."""
    module = gx.Module()
    for shape in [(), (0, 2), (2, 3), (120,)]:
        values = np.random.default_rng(0).uniform(0, 1.99, shape)
        values = values.round() - 1 if dtype == gx.DType.bool_ else values
        values = values.astype(str) if dtype == gx.DType.string else values.astype(numpy_dtype(dtype))
        module.graph.constant(values, dtype)
    assert reprinted(gx.to_mlir(module, elide=True)).count("__elided__") == 1
    ours = re.findall(r"value = (.*?)}>", reprinted(gx.to_mlir(module)))
    assert len(ours) == 4
    if dtype.name.startswith("float8") or dtype.is_quantized or dtype.name[-4:] in ("int2", "int4"):
        return  # the importer leaves these as protos, whose text is not canonical
    theirs = re.findall(r"value = (.*?)}>", tensorflows_import(*gx.to_graph_def(module).node))
    assert sorted(ours) == sorted(theirs)


def control_flow(*, functional):
    with building(functional=functional) as graph:
        x, p = placeholder("x", shape=[None, 3]), placeholder("p", tf.bool, [])
        total = variable("total", 0.0, resource=functional)

        def step(i, rows):
            with tf.control_dependencies([v1.assign_add(total, 1.0)]):
                return i + 1, tf.cond(p, lambda: tf.concat([rows, x], 0), lambda: rows)

        invariants = [tf.TensorShape([]), tf.TensorShape([None, 3])]
        _, rows = tf.while_loop(lambda i, _: i < 3, step, [0, x], shape_invariants=invariants)
        tf.switch_case(tf.size(x), [lambda: rows, lambda: -rows, lambda: x])
        tf.map_fn(tf.tanh, x)
        features = {"a": tf.io.FixedLenFeature([], tf.float32), "b": tf.io.VarLenFeature(tf.int64)}
        tf.io.parse_example(placeholder("examples", tf.string, [None]), features)
    return graph


@pytest.mark.parametrize("pipeline", ["none", "standard", "infer-shapes", "infer-shapes standard"])
def test_the_verifier_accepts_models(pipeline):
    files = [support.TESTDATA / name for name in ("classifier.pb", "dataflow.pbtxt", "functional.pb")]
    for source in (*files, control_flow(functional=False), control_flow(functional=True)):
        text = printed(source, pipeline)
        assert reprinted(text).count('"tf.') == text.count('"tf.') > 0


@given(graph_defs())
def test_the_verifier_accepts_random_graphs(source):
    for pipeline in ("none", "wrap-islands"):  # their hints are made up, and consolidation would believe them
        assert "@main" in reprinted(printed(source, pipeline))


def test_the_verifier_accepts_what_tensorflow_could_not_import():
    odd = '")\n\x1b\\é'
    ports = [support.arg(name, gx.DType.opaque) for name in "ar"]
    ports[0].type_attr = ports[1].type_attr = "T"
    body = [support.op("n", "Neg", "a", T=support.AttrValue(placeholder="T"))]
    generic = support.function(odd, ports[:1], body, [(ports[1], "n:y:0")])
    nodes = [
        support.node(odd, "Mystery", "gone", "^absent", **{odd: odd}),
        support.op("y", "Relu", f"{odd}:1"),
        support.op("z", odd, "y"),
    ]
    text = reprinted(printed(support.graph_def(*nodes, functions=[generic])))
    assert set(re.findall(r'"tf\.([\w.]+)"', text)) == {"_Dangling", "Mystery", "Relu", "LegacyCall", "untyped.Neg"}


def arithmetic():
    x = placeholder("x", shape=[None, 2])
    tf.nn.top_k(tf.tanh(x) * 2.0 + x)


def calls():
    inner = tf.function(lambda a: tf.sin(a) * a)
    tf.negative(inner(placeholder("x", shape=[2])))


def no_results():
    tf.raw_ops.Assert(condition=placeholder("x", tf.bool, []), data=["message"])


@pytest.mark.parametrize("build", [arithmetic, calls, no_results])
def test_wrap_islands_matches_the_functional_to_executor_conversion(build):
    with building(functional=True) as graph:
        build()
    theirs = reprinted(printed(graph), "func.func(tf-functional-to-executor-conversion)")
    assert "tf_executor.island" in theirs
    assert reprinted(printed(graph, "wrap-islands")) == theirs


@pytest.mark.parametrize("dtype", [tf.qint8, tf.quint8, tf.qint16, tf.quint16, tf.qint32], ids=lambda d: d.name)
def test_retyping_matches_the_conversion_of_quantized_types(dtype):
    with building(functional=True) as graph:
        x = placeholder("x", dtype, [None, 2])
        moved = tf.function(lambda q: tf.reshape(q, [-1]))(tf.concat([x, x], 0))
        tf.identity(moved, "y")

    def types(text):
        """TensorFlow's pass leaves attributes alone, since its exporter derives them."""
        return [re.findall(r'"tf\.\w+"|tensor<[^>]*>', line) for line in text.splitlines()]

    theirs = reprinted(printed(graph), "func.func(convert-tf-quant-types)")
    assert types(theirs) != types(reprinted(printed(graph)))
    assert types(reprinted(printed(graph, "legalize-types(mode=retype)"))) == types(theirs)
