import re

import pytest
from hypothesis import given

import graphxform as gx
from graphxform.formats.mlir import to_mlir
from tests.strategies import graph_defs
from tests.support import (
    BOOL,
    F32,
    TESTDATA,
    AttrValue,
    arg,
    call,
    const,
    func,
    function,
    graph_def,
    load,
    node,
    op,
    placeholder,
    shapes,
    transformed,
    unary,
)

CHAIN = graph_def(op("y", "Relu", "h"), op("h", "Tanh", "x"), placeholder("x", sizes=[None]))


def lines(module, **options):
    return [line.strip() for line in to_mlir(module, **options).splitlines()]


def line_of(module, name):
    [line] = [line for line in lines(module) if line.endswith(f'loc("{name}")')]
    return line


def test_a_flat_graph_is_a_list_of_ops():
    assert lines(gx.load(CHAIN)) == [
        "module attributes {tf.versions = {bad_consumers = [], min_consumer = 0 : i32, producer = 2474 : i32}} {",
        'func.func @main(%arg0: tensor<?xf32> loc("x")) -> tensor<*xf32> attributes '
        '{tf.entry_function = {control_outputs = "", inputs = "x", outputs = "y"}} {',
        '%0 = "tf.Tanh"(%arg0) {T = f32} : (tensor<?xf32>) -> tensor<*xf32> loc("h")',
        '%1 = "tf.Relu"(%0) {T = f32} : (tensor<*xf32>) -> tensor<*xf32> loc("y")',
        "return %1 : tensor<*xf32>",
        "}",
        "}",
    ]


def test_an_island_prints_in_place_of_its_call():
    assert lines(transformed(CHAIN, "wrap-islands"))[2:-2] == [
        "%3 = tf_executor.graph {",
        "%0, %ctl0 = tf_executor.island {",
        '%1 = "tf.Tanh"(%arg0) {T = f32} : (tensor<?xf32>) -> tensor<*xf32> loc("h")',
        '%2 = "tf.Relu"(%1) {T = f32} : (tensor<*xf32>) -> tensor<*xf32> loc("y")',
        "tf_executor.yield %2 : tensor<*xf32>",
        '} loc("island")',
        "tf_executor.fetch %0 : tensor<*xf32>",
        "}",
        "return %3 : tensor<*xf32>",
    ]


def test_an_island_with_two_calls_stays_a_function():
    module = transformed(CHAIN, "wrap-islands")
    [island] = module.functions.values()
    module.graph.add("PartitionedCall", [module.graph["x"]], attrs={"f": island})
    text = to_mlir(module)
    assert (text.count('"tf.Tanh"'), text.count(f"f = @{island.name}"), "tf_executor" in text) == (1, 2, False)


def test_control_edges_order_a_list_of_ops():
    module = load(node("last", "NoOp", "^middle"), node("middle", "NoOp", "^first"), node("first", "NoOp"))
    assert re.findall(r'loc\("(\w+)"\)', to_mlir(module)) == ["first", "middle", "last"]
    assert 'control_outputs = "last"' in to_mlir(module)


def test_control_edges_are_tokens_among_dataflow_ops():
    nodes = [placeholder("p", BOOL), op("s", "Switch", "p", "p", T=BOOL), op("t", "Identity", "s:1", T=BOOL)]
    module = load(*nodes, node("n", "NoOp", "^t"))
    assert line_of(module, "s").startswith('%0:2, %ctl0 = "tf_executor.Switch"(%arg0, %arg0)')
    assert line_of(module, "t").startswith('%1, %ctl1 = tf_executor.island wraps "tf.Identity"(%0#1)')
    assert line_of(module, "n").startswith("%ctl2 = tf_executor.island(%ctl1) wraps")
    assert "tf_executor.fetch %ctl2 : !tf_executor.control" in lines(module)


@pytest.mark.parametrize("pipeline", ["none", "standard"])
@pytest.mark.parametrize("name", ["classifier.pb", "dataflow.pbtxt", "functional.pb"])
def test_printing_changes_nothing(name, pipeline):
    module = transformed(TESTDATA / name, pipeline)
    before = gx.to_graph_def(module)
    assert to_mlir(module) == to_mlir(module)
    assert gx.to_graph_def(module) == before


@given(graph_defs())
def test_islands_hide_no_op_and_values_are_defined_before_use(source):
    flat, wrapped = (to_mlir(transformed(source, pipeline)) for pipeline in ("none", "wrap-islands"))
    assert sorted(re.findall(r'"tf\.[\w.]+"', flat)) == sorted(re.findall(r'"tf\.[\w.]+"', wrapped))
    defined = set()
    for line in wrapped.splitlines():
        left = line if "func.func" in line else line.split(" = ")[0] if line.lstrip().startswith("%") else ""
        assert set(re.findall(r"%\w+", line[len(left) :])) <= defined
        defined.update(re.findall(r"%\w+", left))


def test_declared_inputs_and_outputs():
    module = load(placeholder("x"), op("h", "IdentityN", "x", "x", T=[F32, F32]), op("y", "Relu", "h:1"))
    assert 'outputs = "h:0,h:1"' in to_mlir(module, default_outputs=["h"])
    module.inputs, module.outputs = ["h:1"], ["y:0", "h:0"]
    assert 'inputs = "h:1,x", outputs = "y,h:0"' in to_mlir(module, default_outputs=["h"])
    assert '"tf.Relu"(%arg0)' in line_of(module, "y")
    module.outputs = ["h:2"]
    with pytest.raises(gx.NotFoundError, match="no output 2"):
        to_mlir(module)


def test_functions_carry_their_gradient_and_state():
    module = load(op("y", "main", "c"), const("c", 1.0), functions=[unary("main"), unary("grad")])
    module.functions["main"].gradient, module.functions["main"].is_stateful = "grad", True
    text = to_mlir(module)
    assert re.findall(r"func.func (.*?)\(", text) == ["@main_1", "private @main", "private @grad"]
    assert "attributes {tf.gradient = @grad, tf.signature.is_stateful} {" in text
    assert '"tf.LegacyCall"(%0) {T = f32, f = @main}' in text


def test_stateless_control_flow_and_derived_attributes():
    loop = op("w", "StatelessWhile", "x", T=[F32], cond=func("f"), body=func("f"), output_shapes=shapes([None]))
    module = transformed(graph_def(placeholder("x"), loop, functions=[unary("f")]), "consolidate-attrs")
    attributes = "{body = @f, cond = @f, is_stateless = true, parallel_iterations = 10 : i64, shape_invariant}"
    assert f'"tf.While"(%arg0) {attributes} : (tensor<*xf32>) -> tensor<?xf32>' in line_of(module, "w")


def test_unknown_dtypes_come_from_users():
    module = load(node("u", "Mystery", "gone"), op("y", "Relu", "u:1"))
    assert line_of(module, "gone") == '%0 = "tf._Dangling"() : () -> tensor<*x!tf_type.tensor> loc("gone")'
    assert "-> (tensor<*x!tf_type.tensor>, tensor<*xf32>)" in line_of(module, "u")


def test_generic_functions():
    ports = [arg(name, gx.DType.opaque) for name in "ar"]
    ports[0].type_attr = ports[1].type_attr = "T"
    generic = function("g", ports[:1], [op("n", "Neg", "a", T=AttrValue(placeholder="T"))], [(ports[1], "n:y:0")])
    caller = call("y", "g", "x")
    caller.attr["f"].func.attr["T"].type = int(F32)
    module = load(placeholder("x"), caller, functions=[generic])
    assert '"tf.untyped.Neg"(%arg0) {T = #tf_type.placeholder<"T">}' in line_of(module, "n")
    assert "f = @g, f.T = f32" in line_of(module, "y")


def test_names_stay_text():
    odd = '")\n\x1b[2J\u202e'
    text = to_mlir(load(node(odd, odd, device=odd, **{odd: odd}), functions=[unary(odd + "f")]))
    assert text.isascii() and text.replace("\n", "").isprintable()
    assert len(text.splitlines()) == 10


def test_a_long_chain_needs_no_recursion():
    chain = [op(f"n{index + 1}", "Neg", f"n{index}") for index in range(3000)]
    assert to_mlir(load(*reversed(chain), placeholder("n0"))).count('"tf.Neg"') == 3000


def test_a_cycle_prints():
    assert to_mlir(load(op("a", "Neg", "b"), op("b", "Neg", "a"))).count('"tf.Neg"') == 2
