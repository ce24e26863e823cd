import pytest

import graphxform as gx
from graphxform import DType, TensorType
from tests.support import (
    BOOL,
    F32,
    QUINT8,
    RESOURCE,
    UINT8,
    applied,
    arg,
    call,
    const,
    func,
    function,
    graph_def,
    node,
    op,
    placeholder,
    shape,
    show,
    transformed,
    unary,
)  # fmt: skip

RANGE = [const("lo", 0.0), const("hi", 1.0)]
WEIGHTS = graph_def(*RANGE, const("w", 3, 200, dtype=QUINT8), op("y", "Dequantize", "w", "lo", "hi", T=QUINT8))
THROUGH = graph_def(placeholder("x", QUINT8), op("h", "Identity", "x", T=QUINT8), op("y", "Identity", "h", T=QUINT8))


def legalized(source, options="", **interface):
    return applied(source, f"legalize-types({options})", **interface)


def dtypes(graph):
    return {n.name: str(n.outputs[0].dtype) for n in graph if n.outputs and n.outputs[0].dtype != F32}


@pytest.mark.parametrize(
    ("quantized", "plain", "value"),
    [
        ("qint8", "int8", -128),
        ("qint16", "int16", -300),
        ("qint32", "int32", -(2**31)),
        ("quint8", "uint8", 255),
        ("quint16", "uint16", 65535),
    ],
)
def test_each_type_becomes_the_integer_with_its_bits(quantized, plain, value):
    dtype = DType.of(quantized)
    module, _ = legalized(
        graph_def(const("c", value, 1, dtype=dtype), op("y", "Identity", "c", T=dtype)), "strict=true"
    )
    c, y = gx.load(gx.to_graph_def(module)).graph
    assert (c.attrs["value"].tolist(), c.attrs["value"].dtype.name) == ([value, 1], plain)
    assert c.attrs["dtype"] == y.attrs["T"] == y.outputs[0].dtype == DType.of(plain)


def test_an_op_that_needs_a_quantized_type_is_bridged_and_reported():
    module, report = legalized(WEIGHTS)
    assert show(module.graph)[2:] == ["w = Const()", "y = Dequantize(w/as_quint8, lo, hi)", "w/as_quint8 = Bitcast(w)"]
    assert dtypes(module.graph) == {"w": "uint8", "w/as_quint8": "quint8"}
    assert module.graph.value("w/as_quint8").shape == (2,)
    assert any("Dequantize" in text and names == ["y"] for text, names in report.notes.items())


def test_two_such_ops_need_no_bridge_between_them():
    nodes = [op("q", "QuantizeV2", "lo", "lo", "hi", T=QUINT8), op("y", "Dequantize", "q", "q:1", "q:2", T=QUINT8)]
    assert not legalized(graph_def(*RANGE, *nodes))[1].changed


def test_inputs_and_outputs_become_integers_and_are_reported():
    module, report = legalized(THROUGH)
    assert dtypes(module.graph) == {"x": "uint8", "h": "uint8", "y": "uint8"}
    assert [names for text, names in report.notes.items() if "now uint8" in text] == [["x:0", "y:0"]]


def test_an_output_whose_op_stays_quantized_keeps_its_name_and_all_its_ports():
    module, _ = legalized(graph_def(*RANGE, op("q", "QuantizeV2", "lo", "lo", "hi", T=QUINT8)))
    assert module.graph["q"].op == "IdentityN"
    assert [value.dtype for value in module.graph["q"].outputs] == [UINT8, F32, F32]


def test_keep_io_bridges_inputs_and_outputs():
    module, _ = legalized(THROUGH, "keep_io=true")
    assert dtypes(module.graph) == {
        "x": "quint8", "x/as_uint8": "uint8", "h": "uint8", "h/as_quint8": "quint8", "y": "quint8",
    }  # fmt: skip


def test_signatures_and_control_flow_bodies_change_with_their_callers():
    branches = {"then_branch": func("f"), "else_branch": func("f")}
    choice = node("y", "If", "p", "c", Tcond=BOOL, Tin=[QUINT8], Tout=[QUINT8], **branches)
    nodes = [placeholder("x", QUINT8), placeholder("p", BOOL), call("c", "f", "x", Tin=[QUINT8], Tout=[QUINT8]), choice]
    source = graph_def(*nodes, functions=[unary("f", dtype=QUINT8)])
    written = gx.to_graph_def(transformed(source, "consolidate-attrs legalize-types(strict=true)"))
    assert written.library.function[0] == unary("f", dtype=UINT8)
    assert list(written.node[-1].attr["Tin"].list.type) == list(written.node[-1].attr["Tout"].list.type) == [UINT8]


@pytest.mark.parametrize("before", ["none", "consolidate-attrs"])
def test_subtypes_change(before):
    read = node("n", "ReadVariableOp", "a", dtype=QUINT8)
    f = function("f", [arg("a", RESOURCE, [(QUINT8, [2])])], [read], [(arg("r", QUINT8), "n:value:0")])
    handle = node("v", "VarHandleOp", dtype=QUINT8, shape=shape([2]))
    source = graph_def(handle, call("y", "f", "v", Tin=[RESOURCE], Tout=[QUINT8]), functions=[f])
    module = transformed(source, f"{before} legalize-types(strict=true)")
    assert module.graph.value("v").type.subtypes == (TensorType(UINT8, (2,)),)
    assert gx.to_graph_def(module).library.function[0].signature.input_arg[0] == arg("a", RESOURCE, [(UINT8, [2])])


def test_ref_types_change():
    variable = node("v", "VariableV2", dtype=QUINT8, shape=shape([]))
    module, _ = legalized(graph_def(variable, const("c", 1, dtype=QUINT8), op("y", "Assign", "v", "c", T=QUINT8)))
    assert dtypes(module.graph) == {"v": "uint8_ref", "c": "uint8", "y": "uint8_ref"}


def test_a_variable_that_an_unknown_op_holds_stays_quantized():
    handle = node("v", "VarHandleOp", dtype=QUINT8, shape=shape([]))
    module, _ = legalized(graph_def(handle, node("m", "Mystery", "v"), node("y", "ReadVariableOp", "v", dtype=QUINT8)))
    assert module.graph["v"].attrs["dtype"] == QUINT8
    assert module.graph.value("y").dtype == UINT8


def test_an_unknown_op_is_untouched_and_bridged_on_both_sides():
    mystery = node("m", "Mystery", "x", T=QUINT8)
    module, _ = legalized(graph_def(placeholder("x", QUINT8), mystery, op("y", "Identity", "m", T=QUINT8)))
    assert {"m = Mystery(x/as_quint8)", "y = Identity(m/as_uint8)"} <= set(show(module.graph))
    assert module.graph["m"].attrs["T"] == QUINT8


def test_retype_only_relabels_and_saving_needs_permission():
    module, _ = legalized(WEIGHTS, "mode=retype, strict=true")
    assert show(module.graph) == show(gx.load(WEIGHTS).graph)
    with pytest.raises(gx.SaveError, match=r"'y' \(Dequantize\).*--allow-invalid"):
        gx.to_graph_def(module)
    assert gx.to_graph_def(module, allow_invalid=True).node[-1].attr["T"].type == UINT8


def test_retype_overrides_quantized_defaults():
    relu = node("y", "QuantizedRelu", "x", "lo", "hi", Tinput=QUINT8)
    module, _ = legalized(graph_def(*RANGE, placeholder("x", QUINT8), relu), "mode=retype")
    assert module.graph["y"].attrs["out_type"] == UINT8


def test_strict_names_what_is_left():
    with pytest.raises(gx.PassError, match=r"legalize-types: quantized types are left in 'y', 'w/as_quint8'"):
        legalized(WEIGHTS, "strict=true")
