"""convert-precision: what it converts, what it leaves, and how it gets on with deploy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import graphxform as gx
from tests.support import F32, array, const, graph_def, node, op, placeholder, shape, show, transformed

F16 = gx.DType.float16
STORE, BACK = "convert-precision(dtype=float16)", "convert-precision(dtype=float32)"
COMPUTE = "convert-precision(dtype=float16, compute=true)"
WEIGHTS = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)


def dense(*later, weights=WEIGHTS):
    return graph_def(placeholder("x"), array("w", weights), op("h", "MatMul", "x", "w"), *later)


def halves(module):
    return {n.name for n in module.nodes() if n.op not in ("Cast", "Const") and n.outputs[0].dtype == F16}


def ops_in_half(module):
    return sorted(module.graph[name].op for name in halves(module))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_weights_are_stored_behind_a_cast_of_their_name(dtype):
    module = transformed(dense(), f"convert-precision(dtype={dtype})")
    assert {f"w_{dtype} = Const()", f"w = Cast(w_{dtype})", "h = MatMul(x, w)"} < set(show(module.graph))
    np.testing.assert_allclose(module.graph[f"w_{dtype}"].attrs["value"].astype(np.float32), WEIGHTS, rtol=2**-8)


@given(arrays(np.float32, 8, elements=st.floats(width=32) | st.floats(-4, 4, width=32)))
def test_a_constant_comes_back_rounded_or_is_left_and_reported(weights):
    module = gx.load(dense(weights=weights))
    report = gx.transform(module, f"convert-precision(dtype=float16, minimum_size=8) {BACK}")
    assert {n.name: n.op for n in module.graph} == {n.name: n.op for n in dense().node}
    result = module.graph["w"].attrs["value"]
    if report.changed:
        assert np.abs(result - weights).max() <= np.abs(weights).max() * 2**-11
    else:
        assert "'w'" in str(report) and result.tobytes() == weights.tobytes()


@pytest.mark.parametrize(("scale", "reason"), [(1e5, "overflow"), (1e-9, "underflow")])
def test_what_float16_cannot_hold_fits_in_bfloat16(scale, reason):
    source = dense(weights=WEIGHTS * np.float32(scale))
    report = gx.transform(gx.load(source), COMPUTE)
    assert not report.changed and f"would {reason} in float16" in str(report)
    assert transformed(source, "convert-precision(dtype=bfloat16)").graph["w"].op == "Cast"


@pytest.mark.parametrize("pipeline", [STORE, COMPUTE])
def test_deploy_keeps_the_weights_small(pipeline):
    source = dense(array("v", WEIGHTS + 1), op("read", "Identity", "v"), op("y", "RealDiv", "h", "read"))
    module = gx.load(source)
    report = gx.transform(module, f"{pipeline} deploy")
    assert [n.outputs[0].dtype for n in module.graph.find("Const")] == [F16, F16]
    assert "stored its input in half precision" in str(report)


def test_computing_leaves_sensitive_ops_and_the_ends_in_float32():
    later = [op("r", "Relu", "h"), const("k", 0.5), op("s", "Mul", "r", "k"), const("tiny", 1e-12)]
    later += [op("q", "Mul", "s", "s"), op("e", "AddV2", "s", "tiny"), op("y", "Softmax", "s")]
    module = transformed(dense(*later), COMPUTE, outputs=["y", "q", "e", "r"])
    assert ops_in_half(module) == ["MatMul", "Mul", "Relu"] and "h" in halves(module)
    assert {module.graph[name].outputs[0].dtype for name in "xyqer"} == {F32}


def test_shared_weights_are_stored_once():
    module = transformed(dense(op("y", "MatMul", "h", "w")), COMPUTE)
    assert len(module.graph.find("Const")) == 1 and len(module.graph.find("Cast")) == 2


def test_an_op_without_a_kernel_stays():
    conv = op("y", "Conv2D", "x", "x", strides=[1] * 4, padding="SAME", data_format="NCHW")
    report = gx.transform(gx.load(graph_def(placeholder("x"), conv)), COMPUTE)
    assert not report.changed and "no CPU kernel" in str(report)


def test_exclusions():
    source = dense(op("y", "Relu", "h"))
    assert ops_in_half(transformed(source, COMPUTE[:-1] + ", exclude_op=Relu)")) == ["MatMul"]
    assert not gx.transform(gx.load(source), COMPUTE[:-1] + ', exclude_node="w*, h:0")').changed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("dtype=float8", "float16 or bfloat16 or float32"),
        ("dtype=float16, minimum_size=-1", "negative"),
        ("dtype=float16, exclude_node=hh", "no node 'hh'"),
        ("dtype=float16, exclude_op=Matmul", "did you mean 'MatMul'"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(gx.Error, match=message):
        transformed(dense(), f"convert-precision({options})")


def test_a_half_precision_model_keeps_its_ends_and_the_names_between():
    nodes = [placeholder("x", F16), array("w", WEIGHTS.astype(np.float16)), op("h", "MatMul", "x", "w", T=F16)]
    module = transformed(graph_def(*nodes, op("y", "Relu", "h", T=F16)), BACK)
    assert [module.graph[name].outputs[0].dtype for name in "xwhy"] == [F16, F32, F32, F16]
    assert not halves(module) - {"x"} and len(module.graph.find("Cast")) == 2


@pytest.mark.parametrize(("dtype", "pipeline", "note"), [(F32, STORE, "frozen first"), (F16, BACK, "still in half")])
def test_variables_are_reported(dtype, pipeline, note):
    source = graph_def(node("v", "VariableV2", dtype=dtype, shape=shape([2])), op("y", "Identity", "v", T=dtype))
    report = gx.transform(gx.load(source), pipeline)
    assert not report.changed and note in str(report)
