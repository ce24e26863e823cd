import pytest

import graphxform as gx
from graphxform import TensorType
from tests.support import (
    BOOL,
    F32,
    I32,
    QUINT8,
    RESOURCE,
    TESTDATA,
    VARIANT,
    AttrValue,
    GraphDef,
    arg,
    func,
    funcs,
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

INPUTS = [placeholder("x"), placeholder("p", BOOL), placeholder("i", I32)]
LIBRARY = [
    unary("f"),
    function("test", [arg("a")], [], [(arg("r"), "a")]),
    function("step", [arg("i", I32), arg("a")], [], [(arg("r"), "a")]),
]


def control_flow(kind, **extra):
    branches = {"then_branch": func("f"), "else_branch": func("f")}
    inputs, attrs = {
        "If": (["p", "x"], {"Tcond": BOOL, "Tin": [F32], "Tout": [F32], **branches}),
        "Case": (["i", "x"], {"Tin": [F32], "Tout": [F32], "branches": funcs("f", "f")}),
        "While": (["x"], {"T": [F32], "cond": func("test"), "body": func("f")}),
        "For": (["i", "i", "i", "x"], {"T": [F32], "body": func("step")}),
    }[kind.removeprefix("Stateless")]  # fmt: skip
    return graph_def(*INPUTS, node("y", kind, *inputs, **attrs | extra), functions=LIBRARY)


WITH_OUTPUT_SHAPES = ["If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile"]


def consolidated(source):
    return transformed(source, "consolidate-attrs")


def saved_attrs(module):
    return gx.to_graph_def(module).node[-1].attr


def with_argument(arg_def, result=None, hint=None, **attrs):
    hints = {0: {"_output_shapes": hint}} if hint else None
    results = [(result, "a")] if result else []
    return graph_def(functions=[function("f", [arg_def], [], results, arg_attrs=hints, **attrs)])


def argument_type(module):
    return module.functions["f"].arguments[0].value.type


def test_a_hint_moves_into_the_type_and_saving_restores_it_without_disturbing_the_module():
    source = graph_def(placeholder("x"), op("y", "Unpack", "x", num=2, _output_shapes=shapes([None, 3], None)))
    module = consolidated(source)
    assert gx.to_graph_def(module) == source
    y = module.graph["y"]
    assert [value.type for value in y.outputs] == [TensorType(F32, (None, 3)), TensorType(F32)]
    assert "_output_shapes" not in y.attrs


def test_saving_writes_the_types_as_they_then_are():
    module = consolidated(graph_def(placeholder("x", _output_shapes=shapes(None))))
    module.graph.value("x").type = TensorType(F32, (4,))
    assert saved_attrs(module)["_output_shapes"] == shapes([4])


@pytest.mark.parametrize("hint", [shapes([1], [2]), shapes(), shape([1]), [1], AttrValue()], ids=range(5))
def test_a_hint_of_the_wrong_length_or_kind_is_ignored_and_kept(hint):
    source = graph_def(placeholder("x", _output_shapes=hint))
    module = consolidated(source)
    assert module.graph.value("x").shape is None
    assert "_output_shapes" in module.graph["x"].attrs
    assert gx.to_graph_def(module) == source


def test_a_conflicting_hint_leaves_the_type_alone_and_is_regenerated():
    module = consolidated(graph_def(placeholder("x", sizes=[2, None], _output_shapes=shapes([3, 5]))))
    assert module.graph.value("x").shape == (2, None)
    assert saved_attrs(module)["_output_shapes"] == shapes([2, None])


def test_dimensions_below_minus_one_become_dynamic():
    module = consolidated(graph_def(placeholder("x", _output_shapes=shapes([-5, 2]))))
    assert module.graph.value("x").shape == (None, 2)
    assert saved_attrs(module)["_output_shapes"] == shapes([-1, 2])


@pytest.mark.parametrize(("port", "is_kept"), [(0, True), (1, False)])
def test_the_hint_of_an_unknown_op_ranks_its_outputs(port, is_kept):
    sizes = [(None, 3), (2,)]
    source = graph_def(node("m", "Mystery", _output_shapes=shapes(*sizes)), op("y", "Relu", f"m:{port}"))
    module = consolidated(source)
    assert module.graph["y"].inputs[0].shape == sizes[port]
    assert ("_output_shapes" in module.graph["m"].attrs) == is_kept
    assert gx.to_graph_def(module) == source


@pytest.mark.parametrize(("sizes", "shape"), [([[3]], (3,)), ([[3], [3]], (3,)), ([[3], [2]], None)])
def test_in_a_function_it_counts_if_the_order_of_outputs_does_not_matter(sizes, shape):
    body = [node("m", "Mystery", "a", _output_shapes=shapes(*sizes))]
    source = graph_def(functions=[function("f", [arg("a")], body, [(arg("r"), "m:second:0")])])
    module = consolidated(source)
    assert module.functions["f"].results[0].inputs[0].shape == shape
    assert gx.to_graph_def(module) == source


def test_generic_functions_and_empty_hints_are_untouched():
    body = [op("n", "Identity", "a", T=AttrValue(placeholder="T"), _output_shapes=shapes([2]))]
    generic = function("f", [arg("a")], body, [], _input_shapes=shapes([2]))
    module = gx.load(graph_def(node("m", "Mystery", _output_shapes=shapes()), functions=[generic]))
    [report] = gx.transform(module, "consolidate-attrs").passes
    assert (report.changes, report.skipped) == ({}, {"generic function": ["f"]})
    assert argument_type(module).shape is None


@pytest.mark.parametrize("kind", [*WITH_OUTPUT_SHAPES, "For"])
def test_implied_attributes_go_and_come_back(kind):
    source = control_flow(kind)
    module = consolidated(source)
    assert not {"Tcond", "Tin", "Tout", "T"} & set(module.graph["y"].attrs)
    assert module.graph.value("y").dtype == F32
    assert gx.verify(module) == []
    assert gx.to_graph_def(module) == source


def test_implied_attributes_follow_later_edits():
    module = consolidated(control_flow("If"))
    module.graph["y"].set_input(0, module.graph["i"])
    assert saved_attrs(module)["Tcond"].type == I32


def test_an_attribute_that_the_types_do_not_imply_stays():
    source = control_flow("If", Tcond=I32)
    source.node[0].op = "Mystery"
    assert {"Tcond", "Tin"} <= set(consolidated(source).graph["y"].attrs)


@pytest.mark.parametrize("kind", WITH_OUTPUT_SHAPES)
@pytest.mark.parametrize(("hint", "expected"), [([None, 3], (2, 3)), ([7, 3], (2, None))])
def test_output_shapes_has_priority(kind, hint, expected):
    module = consolidated(control_flow(kind, output_shapes=shapes([2, None]), _output_shapes=shapes(hint)))
    assert module.graph.value("y").shape == expected
    assert "output_shapes" not in module.graph["y"].attrs
    assert saved_attrs(module)["output_shapes"] == saved_attrs(module)["_output_shapes"] == shapes(expected)


@pytest.mark.parametrize(("input_shape", "expected"), [([None, 3], (2, 3)), ([9, 9], (2, None))])
def test_an_arguments_own_hint_beats_input_shapes(input_shape, expected):
    module = consolidated(with_argument(arg("a", QUINT8), hint=shapes([2, None]), _input_shapes=shapes(input_shape)))
    assert argument_type(module) == TensorType(QUINT8, expected)
    assert not module.functions["f"].attrs
    [written] = gx.to_graph_def(module).library.function
    assert written.attr["_input_shapes"] == written.arg_attr[0].attr["_output_shapes"] == shapes(expected)


def test_input_shapes_of_the_wrong_length_stay():
    module = consolidated(with_argument(arg("a"), _input_shapes=shapes([1], [2])))
    assert argument_type(module).shape is None
    assert module.functions["f"].attrs["_input_shapes"] == [(1,), (2,)]


@pytest.mark.parametrize("handle", [RESOURCE, VARIANT])
def test_handle_data_becomes_subtypes(handle):
    source = with_argument(arg("a", handle, [(F32, [None, 2])]), _input_shapes=shapes([]))
    module = consolidated(source)
    assert argument_type(module) == TensorType(handle, (), [TensorType(F32, (None, 2))])
    assert module.functions["f"].arguments[0].handle_data == ()
    assert gx.to_graph_def(module) == source


@pytest.mark.parametrize(("stated", "expected"), [((F32, [5, None]), (5, 2)), ((I32, [5, 2]), (None, 2))])
def test_a_results_handle_data_refines_the_value_unless_it_conflicts(stated, expected):
    module = consolidated(with_argument(arg("a", RESOURCE, [(F32, [None, 2])]), arg("r", RESOURCE, [stated])))
    assert argument_type(module).subtypes == (TensorType(F32, expected),)
    assert gx.to_graph_def(module).library.function[0].signature.output_arg[0] == arg("r", RESOURCE, [(F32, expected)])


def test_handle_data_on_a_plain_tensor_is_kept():
    module = consolidated(with_argument(arg("a", F32, [(F32, [2])])))
    assert argument_type(module) == TensorType(F32)
    assert module.functions["f"].arguments[0].handle_data == (TensorType(F32, (2,)),)


def test_a_graph_from_tensorflow_is_typed_throughout_and_saved_as_it_was():
    module = consolidated(TESTDATA / "functional.pb")
    assert all(
        value.shape is not None
        for n in module.nodes()
        if n.op != "For"
        for value in n.outputs
        if n.inputs and n.op != "Identity"
    )
    assert not any("_output_shapes" in n.attrs for n in module.nodes())
    assert gx.to_graph_def(module) == GraphDef.FromString((TESTDATA / "functional.pb").read_bytes())


# prepare-for-export


def test_export_puts_everything_back_in_memory():
    module = transformed(TESTDATA / "functional.pb", "consolidate-attrs prepare-for-export")
    original = gx.load(TESTDATA / "functional.pb")
    assert [sorted(n.attrs) for n in module.nodes()] == [sorted(n.attrs) for n in original.nodes()]
    for name, f in module.functions.items():
        assert dict(f.attrs) == dict(original.functions[name].attrs)
        for ours, theirs in zip(f.arguments, original.functions[name].arguments, strict=True):
            assert (dict(ours.attrs), ours.handle_data) == (dict(theirs.attrs), theirs.handle_data)


@pytest.mark.parametrize("kind", WITH_OUTPUT_SHAPES)
def test_export_adds_output_shapes_where_saving_does_not(kind):
    module = consolidated(control_flow(kind, _output_shapes=shapes([2])))
    assert "output_shapes" not in saved_attrs(module)
    gx.transform(module, "prepare-for-export")
    assert module.graph["y"].attrs["output_shapes"] == [(2,)]
    assert "_output_shapes" not in module.graph["x"].attrs


def test_export_adds_type_attributes_that_the_input_lacked():
    source = control_flow("If")
    del source.node[-1].attr["Tcond"]
    assert "Tcond" not in saved_attrs(consolidated(source))
    assert saved_attrs(transformed(source, "prepare-for-export"))["Tcond"].type == BOOL


def test_export_adds_handle_data_to_a_result_where_saving_does_not():
    module = consolidated(with_argument(arg("a", RESOURCE, [(F32, [2])]), arg("r", RESOURCE)))
    assert not gx.to_graph_def(module).library.function[0].signature.output_arg[0].handle_data
    gx.transform(module, "prepare-for-export")
    assert module.functions["f"].results[0].handle_data == (TensorType(F32, (2,)),)


def test_a_variant_result_does_not_blur_the_argument_that_it_returns():
    module = consolidated(with_argument(arg("a", VARIANT, [(F32, [3])]), arg("r", VARIANT, [(F32, None)])))
    assert argument_type(module).subtypes == (TensorType(F32, (3,)),)
