import pytest

import graphxform as gx
from graphxform.analysis.shapes import Shapes
from tests.support import (
    BOOL,
    F32,
    I32,
    RESOURCE,
    TESTDATA,
    VARIANT,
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
    shapes,
    transformed,
    unary,
)  # fmt: skip

X = placeholder("x", sizes=[None, 3])
BATCH = "x:0[0]"


def inferred(*nodes, pipeline="infer-shapes", functions=(), **interface):
    return transformed(graph_def(*nodes, functions=functions), pipeline, **interface).graph


def notes(module, pipeline):
    return gx.transform(module, pipeline).passes[-1].notes


def test_a_dimension_deep_in_the_graph_is_known_to_be_the_batch():
    graph = transformed(TESTDATA / "classifier.pb", "infer-shapes(trust_hints=false)").graph
    assert graph.value("probabilities").shape == (graph.value("image").shape[0], 10)
    assert str(graph.value("probabilities").type) == "tensor<?x10xf32>"


def test_two_inputs_share_a_dimension_only_if_it_is_named():
    nodes = [X, placeholder("z", sizes=[None, 3]), op("y", "Mul", "x", "z")]
    graph = inferred(*nodes)
    assert len({graph.value(name).shape[0] for name in "xzy"}) == 3
    naming = 'set-input-shape(name=x, shape="n,3") set-input-shape(name=z, shape="n,3")'
    saved = gx.to_graph_def(inferred(*nodes, pipeline=naming).module)
    assert transformed(saved, "infer-shapes").graph.value("y").shape == ("n", 3)


def test_shape_arithmetic_is_followed():
    slicing = [const("zero", 0, 0, dtype=I32), op("s", "Shape", "x"), op("parts", "Unpack", "s", T=I32, num=2)]
    target = [const("one", 1, dtype=I32), op("t", "Pack", "parts:1", "one", "parts:0", T=I32, N=3)]
    assert inferred(X, *slicing, *target, op("y", "Reshape", "x", "t")).value("y").shape == (3, 1, BATCH)


def test_an_op_without_a_rule_gives_unknown():
    assert inferred(X, node("m", "Mystery", "x"), op("y", "Relu", "m")).value("y").shape is None


def test_a_fed_tensor_has_its_own_dimensions_and_no_value():
    nodes = [X, op("h", "Relu", "x"), const("t", 3, 2, dtype=I32), op("y", "Reshape", "h", "t")]
    graph = inferred(*nodes, inputs=["h", "t"])
    assert graph.value("h").shape == ("h:0[0]", 3)
    assert graph.value("y").type.anonymous().shape == (None, None)


def test_a_default_is_not_a_constant():
    default = node("t", "PlaceholderWithDefault", "c", dtype=I32, shape=shape([2]))
    graph = inferred(X, const("c", 3, 2, dtype=I32), default, op("y", "Reshape", "x", "t"))
    assert not graph.value("y").type.is_static


def test_a_dataflow_loop_keeps_what_does_not_change():
    graph = transformed(TESTDATA / "dataflow.pbtxt", "infer-shapes").graph
    assert graph.value("while/Exit").shape == graph.value("x").shape


@pytest.mark.parametrize("kind", ["While", "dataflow"])
def test_a_dimension_that_grows_in_a_loop_becomes_dynamic(kind):
    start, axis = placeholder("x", sizes=[1, 3]), const("axis", 0, dtype=I32)
    if kind == "While":
        grow = op("n", "ConcatV2", "a", "a", "axis:output:0", N=2)
        body = function("body", [arg("a")], [axis, grow], [(arg("r"), "n:output:0")])
        loop = [node("y", "While", "x", T=[F32], cond=func("f"), body=func("body"))]
        graph = inferred(start, *loop, functions=[body, unary("f")])
    else:
        head = [op("in", "Enter", "x", frame_name="f"), op("y", "Merge", "in", "next", N=2)]
        graph = inferred(
            start, axis, *head, op("n", "ConcatV2", "y", "y", "axis", N=2), op("next", "NextIteration", "n")
        )
    assert graph.value("y").type.anonymous().shape == (None, 3)


def test_branches_are_joined():
    constant = function("g", [arg("a")], [const("n", 1.0, 2.0)], [(arg("r"), "n:output:0")])
    branches = {"then_branch": func("f"), "else_branch": func("g"), "Tcond": BOOL, "Tin": [F32], "Tout": [F32]}
    for size, expected in [(2, 2), (5, None)]:
        inputs = [placeholder("p", BOOL), placeholder("x", sizes=[size])]
        graph = inferred(*inputs, node("y", "If", "p", "x", **branches), functions=[unary("f"), constant])
        assert graph.value("y").type.anonymous().shape == (expected,)


def test_shapes_pass_through_calls_and_islands():
    graph = inferred(X, call("y", "f", "x"), functions=[unary("f")], pipeline="wrap-islands infer-shapes")
    assert graph.value("y").shape == graph.module.functions["f"].arguments[0].value.shape == (BATCH, 3)


def test_a_functions_types_hold_for_all_callers_and_its_own_dimensions_differ_between_calls():
    calls = [X, placeholder("z", sizes=[7, 3]), call("a", "f", "x"), call("b", "f", "z")]
    graph = inferred(*calls, functions=[unary("f")])
    assert graph.module.functions["f"].graph.value("n").type.anonymous().shape == (None, 3)
    assert graph.value("a").shape[0] != graph.value("b").shape[0]


def test_a_function_with_a_caller_that_we_cannot_follow_takes_any_shape():
    graph = inferred(X, call("y", "f", "x"), node("m", "Mystery", g=func("f")), functions=[unary("f")])
    assert graph.module.functions["f"].arguments[0].value.shape is None


def test_recursion_and_cycles_settle():
    endless = function("f", [arg("a")], [call("n", "f", "a")], [(arg("r"), "n:output:0")])
    graph = inferred(X, call("y", "f", "x"), op("a", "Relu", "b"), op("b", "Relu", "a"), functions=[endless])
    assert graph.value("y").shape is graph.value("a").shape is None


def test_a_resource_brings_its_shape_into_a_function():
    read = function("f", [arg("v", RESOURCE)], [node("n", "ReadVariableOp", "v", dtype=F32)], [(arg("r"), "n:value:0")])
    handle = node("v", "VarHandleOp", dtype=F32, shape=shape([4, 5]))
    assert inferred(handle, call("y", "f", "v", Tin=[RESOURCE]), functions=[read]).value("y").shape == (4, 5)


@pytest.mark.parametrize(("validate", "expected"), [(True, (2,)), (False, None)])
def test_a_variable_that_may_be_resized_has_no_shape(validate, expected):
    variable = [node("v", "VariableV2", dtype=F32, shape=shape([2])), op("alias", "RefIdentity", "v")]
    write = [placeholder("x"), op("a", "Assign", "alias", "x", validate_shape=validate)]
    assert inferred(*variable, *write, op("y", "Neg", "v", "^a")).value("y").shape == expected


def test_a_call_is_not_evaluated_once_for_each_result(monkeypatch):
    evaluate, seen = Shapes._evaluate_call, []
    monkeypatch.setattr(Shapes, "_evaluate_call", lambda *arguments: seen.append(1) or evaluate(*arguments))
    nodes, results = [op(f"n{i}", "Neg", "a") for i in range(50)], [(arg(f"r{i}"), f"n{i}:y:0") for i in range(50)]
    graph = inferred(X, call("y", "f", "x", Tout=[F32] * 50), functions=[function("f", [arg("a")], nodes, results)])
    assert (graph.value("y:49").shape, len(seen)) == ((BATCH, 3), 2)


def test_hints_are_believed_unless_told_otherwise():
    nodes = [X, op("y", "Relu", "x", _output_shapes=shapes([8, 3]))]
    assert inferred(*nodes).value("y").shape == (8, 3)
    assert inferred(*nodes, pipeline="infer-shapes(trust_hints=false)").value("y").shape == (BATCH, 3)


def test_only_annotate_adds_hints():
    def written(pipeline):
        return [
            n.attr.get("_output_shapes")
            for n in gx.to_graph_def(inferred(X, op("y", "Relu", "x"), pipeline=pipeline).module).node
        ]

    assert written("infer-shapes") == [None, None]
    assert written("infer-shapes(annotate=true)") == [shapes([None, 3])] * 2


@pytest.mark.parametrize("y", [op("y", "Mul", "x", "c"), op("y", "Relu", "x", _output_shapes=shapes([2]))])
def test_a_contradiction_names_the_node_and_both_shapes(y):
    source = graph_def(X, const("c", 1.0, 2.0), y)
    [(text, names)] = notes(gx.load(source), "infer-shapes").items()
    assert ("[?,3]" in text, "[2]" in text, names) == (True, True, ["y"])
    with pytest.raises(gx.PassError, match=r"contradiction at 'y'.*\[\?,3\].*\[2\]"):
        transformed(source, "infer-shapes(strict=true)")


# set-input-shape


@pytest.mark.parametrize(("text", "expected"), [("5,16,16,3", [5, 16, 16, 4]), ("n,?,-1,3", [None, None, None, 4])])
def test_a_new_input_shape_refreshes_the_hints(text, expected):
    module = transformed(TESTDATA / "classifier.pb", f'set-input-shape(name=image:0, shape="{text}")')
    assert gx.load(gx.to_graph_def(module)).graph["conv1/Relu"].attrs["_output_shapes"][0][1:] == tuple(expected[1:])
    assert module.graph.value("logits").shape == (expected[0] or "n", 10)


def test_freeing_a_dimension_reaches_into_functions():
    f = function("f", [arg("a")], [], [(arg("r"), "a")], arg_attrs={0: {"_output_shapes": shapes([1])}})
    source = graph_def(placeholder("x", sizes=[1]), call("y", "f", "x"), functions=[f])
    written = gx.to_graph_def(transformed(source, "set-input-shape(name=x, shape=?)"))
    assert written.library.function[0].arg_attr[0].attr["_output_shapes"] == shapes([None])


def test_an_unknown_op_keeps_a_hint_for_each_output():
    mystery = node("m", "Mystery", "x", _output_shapes=shapes([1], [1], [1]))
    module = inferred(X, mystery, op("y", "Relu", "m"), pipeline="set-input-shape(name=x, shape=2)").module
    assert gx.to_graph_def(module).node[1].attr["_output_shapes"] == shapes(None, None, None)


def test_the_elements_of_a_list_lose_the_old_size():
    body = [const("i", 0, dtype=I32), node("n", "TensorListGetItem", "a", *["i:output:0"] * 2, element_dtype=F32)]
    first = function("f", [arg("a", VARIANT, [(F32, [1])])], body, [(arg("r"), "n:item:0")])
    nodes = [placeholder("x", sizes=[1]), node("m", "Mystery", "x"), call("y", "f", "m", Tin=[VARIANT])]
    assert inferred(*nodes, functions=[first]).value("y").shape == (1,)
    assert inferred(*nodes, functions=[first], pipeline="set-input-shape(name=x, shape=2)").value("y").shape is None


def test_attributes_that_hold_the_old_size_are_pointed_out():
    array = [const("n", 0, dtype=I32), node("a", "TensorArrayV3", "n", dtype=F32, element_shape=shape([4]))]
    users = [op("e", "EnsureShape", "x", shape=shape([4])), op("w", "TensorArrayWriteV3", "a", "n", "e", "a:1")]
    found = notes(gx.load(graph_def(placeholder("x", sizes=[4]), *array, *users)), "set-input-shape(name=x, shape=?)")
    assert found == {"shape attributes that may still hold the old size 4 of dimension 0": ["a", "e"]}


def test_constants_that_hold_the_old_size_are_pointed_out():
    stale, fine = const("stale", 1, 6, dtype=I32), const("fine", -1, 1, dtype=I32)
    nodes = [
        placeholder("x", sizes=[1, 2, 3]),
        stale,
        fine,
        op("a", "Reshape", "x", "stale"),
        op("b", "Reshape", "x", "fine"),
    ]
    found = notes(gx.load(graph_def(*nodes)), 'set-input-shape(name=x, shape="?,2,3")')
    assert found == {"constants that may still hold the old size 1 of dimension 0": ["stale"]}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ("name=imag, shape=1", gx.PassError, "did you mean 'image'"),
        ("name=logits, shape=1", gx.PassError, "not a placeholder"),
        ("name=image, shape=1x2.5", gx.PipelineError, "not a number"),
    ],
)
def test_set_input_shape_explains_mistakes(options, error, message):
    with pytest.raises(error, match=message):
        transformed(TESTDATA / "classifier.pb", f"set-input-shape({options})")


def test_the_nominal_shape_of_an_array_handle_never_becomes_a_value():
    array = [const("n", 1, dtype=I32), node("a", "TensorArrayV3", "n", dtype=F32), op("s", "Size", "a", T=RESOURCE)]
    graph = inferred(*array, op("y", "Range", "n", "s", "n", T=I32))
    assert graph.value("a").shape == (2,)
    assert graph.value("y").type.anonymous().shape == (None,)
