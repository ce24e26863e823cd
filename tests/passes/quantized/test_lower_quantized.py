import pytest

import graphxform as gx
from graphxform import DType
from tests.support import (
    BOOL,
    F32,
    QUINT8,
    TESTDATA,
    UINT8,
    applied,
    arg,
    const,
    function,
    graph_def,
    node,
    op,
    ops_of,
    placeholder,
    show,
    transformed,
)  # fmt: skip

RANGE = [const("lo", -1.0), const("hi", 2.0)]
LEVELS = const("w", 3, 200, dtype=QUINT8)


def dequantize(name, source, *more, **attrs):
    return op(name, "Dequantize", source, "lo", "hi", *more, T=QUINT8, mode="MIN_FIRST", **attrs)


WEIGHTS = graph_def(*RANGE, LEVELS, dequantize("y", "w"))
QUANTIZE = graph_def(*RANGE, placeholder("x"), op("q", "QuantizeV2", "x", "lo", "hi", T=QUINT8))
MIXED = graph_def(
    *RANGE,
    LEVELS,
    op("n", "QuantizedInstanceNorm", "w", "lo", "hi", T=QUINT8),
    dequantize("y", "n"),
    dequantize("z", "w"),
)


def lowered(source, options="", **interface):
    return applied(source, f"lower-quantized({options})", **interface)


def test_weights_stay_eight_bit_and_a_constant_range_is_worked_out():
    module, report = lowered(WEIGHTS)
    assert sorted(show(module.graph)) == [
        "w = Const()",
        "y = AddV2(y/Mul, y/Const_1)",
        "y/Cast = Cast(w)",
        "y/Const = Const()",
        "y/Const_1 = Const()",
        "y/Mul = Mul(y/Cast, y/Const)",
    ]
    assert module.graph["w"].outputs[0].dtype == UINT8
    assert report.changes == {"ops lowered": 1, "nodes retyped": 1}


@pytest.mark.parametrize("first", ["legalize-types", "standard"])
def test_earlier_bridges_are_removed(first):
    module, report = lowered(gx.to_graph_def(transformed(TESTDATA / "classifier.pb", first)), "strict=true")
    assert not ops_of(module) & {"Bitcast", "Dequantize"}
    assert report.changes["Bitcasts removed"] == 2


@pytest.mark.parametrize("options", ["", "keep_io=true"])
@pytest.mark.parametrize("source", [WEIGHTS, QUANTIZE, MIXED], ids=["weights", "quantize", "mixed"])
def test_a_second_run_changes_nothing(source, options):
    once = gx.to_graph_def(lowered(source, options)[0])
    module, report = lowered(once, options)
    assert not report.changed and gx.to_graph_def(module) == once


def test_another_op_keeps_its_bridges_and_is_reported():
    module, report = lowered(MIXED)
    norm = module.graph["n"]
    assert norm.inputs[0].node.op == "Bitcast" and [user.op for user in norm.consumers] == ["Bitcast"]
    assert report.notes == {"QuantizedInstanceNorm stays quantized, bridged by Bitcasts": ["n"]}
    with pytest.raises(gx.PassError, match="'n'"):
        lowered(MIXED, "strict=true")


def test_legalize_types_names_only_the_bridges_that_can_go():
    [report] = gx.transform(gx.load(MIXED), "legalize-types").passes
    assert [names for text, names in report.notes.items() if "lower-quantized" in text] == [["y", "z"]]


@pytest.mark.parametrize(("options", "dtype"), [("", UINT8), ("keep_io=true", QUINT8)])
def test_an_output_keeps_its_name_and_ports(options, dtype):
    module, _ = lowered(QUANTIZE, options)
    assert [value.dtype for value in module.graph["q"].outputs] == [dtype, F32, F32]
    assert "QuantizeV2" not in ops_of(module)


def test_a_range_that_may_be_fed_is_not_taken_for_constant():
    module, _ = lowered(WEIGHTS, inputs=["hi"], outputs=["y"])
    assert module.graph["hi"].is_used


def test_devices_colocations_and_control_edges_are_kept():
    y = dequantize("y", "w", "^before", device="/cpu:1", _class=["loc:@w"])
    module, _ = lowered(graph_def(*RANGE, LEVELS, node("before", "NoOp"), y, node("after", "NoOp", "^y")))
    graph = module.graph
    new = [graph["y"], *graph.find(name="y/*")]
    assert {(n.device, *n.attrs["_class"]) for n in new} == {("/cpu:1", "loc:@w")}
    assert all(graph["before"] in n.control_inputs for n in new if not any(p in new for p in n.producers))
    assert list(graph["after"].control_inputs) == [graph["y"]]


def test_new_constants_wait_for_their_branch():
    switch = op("s", "Switch", "w", "p", T=QUINT8)
    module, _ = lowered(
        graph_def(*RANGE, LEVELS, placeholder("p", BOOL), switch, dequantize("y", "s:1")), outputs=["y"]
    )
    [anchor] = module.graph["y/Const"].control_inputs
    assert (anchor.op, anchor.inputs[0].name) == ("Identity", "s:1")


def test_a_function_is_lowered_with_its_signature():
    body = [op("y", "Dequantize", "a", "b", "c", T=QUINT8)]
    decode = function("decode", [arg("a", QUINT8), arg("b"), arg("c")], body, [(arg("r"), "y:output:0")])
    module, _ = lowered(graph_def(functions=[decode]), "strict=true")
    assert module.functions["decode"].arguments[0].dtype == UINT8
    assert not ops_of(module) & {"Bitcast", "Dequantize"}


def test_a_generic_function_is_left_alone():
    body = [op("y", "Dequantize", "a", "b", "c", T=QUINT8)]
    decode = function("decode", [arg("a", QUINT8), arg("b"), arg("c"), {"name": "d", "type_attr": "T"}], body, [])
    decode.signature.attr.add(name="T", type="type")
    module, report = lowered(graph_def(functions=[decode]))
    assert ops_of(module) == {"Dequantize"} and report.skipped == {"generic function": ["decode"]}


@pytest.mark.parametrize(
    ("declined", "reason"),
    [
        (dequantize("y", "missing"), "faulty"),
        (op("y", "Dequantize", "w", "lo", "hi", T=QUINT8, mode="NEW"), "faulty"),
        (node("y", "QuantizedRelu", "w", "lo", "hi", Tinput=QUINT8, out_type=DType.qint16), "no portable kernel"),
    ],
)
def test_what_has_no_clear_meaning_is_skipped(declined, reason):
    module, report = lowered(graph_def(*RANGE, LEVELS, declined))
    assert declined.op in ops_of(module)
    assert [names for text, names in report.skipped.items() if reason in text] == [["y"]]
