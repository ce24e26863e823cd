"""lower-tensor-arrays, and the shapes that inference finds for what arrays hold."""

import pytest

import graphxform as gx
from tests.support import F32, I32, const, load, node, op, placeholder, shape, show

INDICES = [const("i", 0, dtype=I32), const("j", 1, dtype=I32), placeholder("n", I32, [])]


def with_array(*nodes, **attrs):
    return load(*INDICES, placeholder("x", F32, [2, 3]), node("a", "TensorArrayV3", "n", dtype=F32, **attrs), *nodes)


def write(name, index, value, *flow):
    return op(name, "TensorArrayWriteV3", "a", index, value, *flow)


def read(name, index, *flow):
    return node(name, "TensorArrayReadV3", "a", index, *flow, dtype=F32)


def lowered(module, **names):
    gx.transform(module, "lower-tensor-arrays", **names)
    return {line for line in show(module.graph) if "TensorList" in line}


def shape_of_y(module):
    gx.transform(module, "infer-shapes")
    return module.graph["y"].outputs[0].shape


def test_the_flow_becomes_the_list():
    module = with_array(write("w", "i", "x", "a:1"), read("y", "i", "w"))
    assert lowered(module) == {
        "a = TensorListReserve(a/Const, n)",
        "w = TensorListSetItem(a, i, x)",
        "y = TensorListGetItem(w, i, y/Const)",
    }
    assert shape_of_y(module) == (2, 3)


def test_whole_ranges_are_unstacked_and_stacked():
    module = with_array(
        node("rows", "Range", "i", "n", "j", Tidx=I32),
        op("w", "TensorArrayScatterV3", "a", "rows", "x", "a:1"),
        node("size", "TensorArraySizeV3", "a", "w"),
        node("all", "Range", "i", "size", "j", Tidx=I32),
        node("y", "TensorArrayGatherV3", "a", "all", "w", dtype=F32),
    )
    assert lowered(module) == {"w = TensorListFromTensor(x, w/Const)", "y = TensorListStack(w, y/Const)"}


def test_a_read_takes_the_write_that_it_waits_for():
    module = with_array(write("w", "i", "x", "a:1"), read("y", "i", "a:1", "^w"))
    lowered(module)
    assert module.graph["y"].inputs[0].node.name == "w"


def test_a_preserved_flow_is_a_float():
    module = with_array(write("w", "i", "x", "a:1"))
    assert lowered(module) >= {"w/list = TensorListSetItem(a, i, x)"}
    assert module.graph["w"].outputs[0].dtype == gx.DType.float32


@pytest.mark.parametrize(
    ("extra", "names", "reason"),
    [
        ([], {"keep": "a"}, "its handle is preserved"),
        ([], {"inputs": "w"}, "its flow is an input"),
        ([node("g", "TensorArrayGradV3", "a", "w", source="s")], {}, "it has a gradient array"),
        ([op("twice", "AddV2", "w", "w"), read("z", "i", "twice")], {}, "its flow is computed"),
    ],
)
def test_the_report_says_why_an_array_stays(extra, names, reason):
    module = with_array(write("w", "i", "x", "a:1"), read("y", "i", "w"), *extra)
    before = gx.to_graph_def(module)
    assert reason in str(gx.transform(module, "lower-tensor-arrays", **names))
    assert gx.to_graph_def(module) == before


def test_a_long_chain_needs_no_recursion():
    chain = [write(f"w{k + 1}", "i", "x", f"w{k}") for k in range(2000)]
    assert len(lowered(with_array(write("w0", "i", "x", "a:1"), *chain, read("y", "i", "w2000")))) == 2003


def test_a_read_has_the_shape_of_what_was_scattered():
    rows = node("rows", "Range", "i", "n", "j", Tidx=I32)
    module = with_array(rows, op("w", "TensorArrayScatterV3", "a", "rows", "x", "a:1"), read("y", "i", "w"))
    assert shape_of_y(module) == (3,)


def test_a_write_outside_the_flow_counts():
    writes = [write("w", "i", "x", "a:1"), placeholder("z", F32, [5, 3]), write("v", "j", "z", "a:1")]
    rows, columns = shape_of_y(with_array(*writes, read("y", "j", "w", "^v")))
    assert not isinstance(rows, int)
    assert columns == 3


def test_a_gather_can_decide_the_shape_of_unwritten_elements():
    gather = node("all", "TensorArrayGatherV3", "a", "k", "a:1", dtype=F32, element_shape=shape([7]))
    module = with_array(placeholder("k", I32), gather, write("w", "i", "x", "a:1"), read("y", "j", "a:1", "^all"))
    assert shape_of_y(module) is None


def test_nothing_is_known_once_the_handle_is_lost():
    other = node("other", "Unregistered", "a")
    assert shape_of_y(with_array(other, write("w", "i", "x", "a:1"), read("y", "i", "w"))) is None
