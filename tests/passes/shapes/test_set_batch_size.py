"""set-batch-size: which sizes it rewrites, and where it refuses."""

import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import graphxform as gx


def module_with(*shape):
    module = gx.Module()
    return module, add_input(module, "x", *shape)


def add_input(module, name, *shape):
    return module.graph.add("Placeholder", name=name, attrs={"dtype": gx.DType.float32, "shape": gx.Shape(shape)})


def add(op, *inputs, name="y", **attrs):
    graph = next(each.graph for each in inputs if isinstance(each, gx.Node))
    nodes = [each if isinstance(each, gx.Node) else graph.constant(each) for each in inputs]
    return graph.add(op, nodes, name=name, attrs=attrs)


def ints(*items):
    return np.array(items, np.int32)


def sizes(node):
    return node.inputs[1].node.attrs["value"].tolist()


@pytest.mark.parametrize(("size", "wanted"), [(4, [4, -1, 1]), ("?", [-1, 6, 1]), (None, [-1, 6, 1])])
def test_only_the_size_that_holds_the_examples_changes(size, wanted):
    module, x = module_with(1, 6)
    shared = module.graph.constant(ints(1, -1, 1))
    y, other = add("Reshape", x, shared), add("Reshape", np.zeros(5, np.float32), shared, name="other")
    gx.transform(module, f'set-batch-size(size="{size}")')
    assert (sizes(y), sizes(other)) == (wanted, [1, -1, 1])
    assert not gx.transform(module, f'set-batch-size(size="{size}")').passes[0].changes.get("sizes rewritten")


REFUSED = {
    "mixes the examples": lambda x: add("Mean", x, ints(0)),
    "different dimensions": lambda x: add("MatMul", x, x, transpose_b=True),
    "picks some examples": lambda x: add("Slice", x, ints(0, 0), ints(1, 2)),
    "no single dimension": lambda x: add("Reshape", x, ints(3, 4)),
    "may differ from one to the next": lambda x: add("Mul", x, np.arange(12, dtype=np.float32).reshape(2, 6)),
    "computes with the batch size": lambda x: add("Cast", add("Shape", x, name="s"), DstT=gx.DType.float32),
    "no rule": lambda x: add("L2Loss", x),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_it_names_the_node_where_it_cannot_tell(reason):
    module, x = module_with(2, 6)
    add("Identity", REFUSED[reason](x), name="out")
    with pytest.raises(gx.PassError, match=f"at 'y' .*{reason}"):
        gx.transform(module, "set-batch-size(size=3)")
    assert x.attrs["shape"] == (2, 6)


def test_a_batch_of_one_is_not_broadcast_against_a_table():
    module, x = module_with(1, 6)
    add("Sub", x, np.ones([3, 6], np.float32))
    with pytest.raises(gx.PassError, match="at 'y'"):
        gx.transform(module, "set-batch-size(size=3)")


def test_state_that_holds_examples_is_refused():
    module, x = module_with(1, 6)
    state = module.graph.add("VarHandleOp", attrs={"dtype": gx.DType.float32, "shape": gx.Shape([1, 6])})
    add("AssignVariableOp", state, x)
    with pytest.raises(gx.PassError, match="at 'y'"):
        gx.transform(module, "set-batch-size(size=3)")


def test_a_free_batch_that_is_mixed_is_reported():
    module, x = module_with(None, 6)
    add("Mean", x, ints(0))
    assert "mixes the examples" in str(gx.transform(module, "set-batch-size(size=3)"))
    assert x.attrs["shape"] == (3, 6)


@pytest.mark.parametrize("target", [(1, -1, 2), (1, 6)])
def test_a_batch_that_is_free_only_in_name_is_refused(target):
    module, x = module_with(None, 6)
    add("Reshape", x, ints(*target))
    with pytest.raises(gx.PassError, match=r"at 'y' .*--input-shape"):
        gx.transform(module, "set-batch-size(size=3)")


def test_inputs_can_be_named():
    module, x = module_with(1, 6)
    y = add("Mul", x, gain := add_input(module, "gain", 1))
    with pytest.raises(gx.PassError, match="`inputs`"):
        gx.transform(module, "set-batch-size(size=3)")
    gx.transform(module, "set-batch-size(size=3, inputs=x:0)")
    assert (y.outputs[0].shape, gain.attrs["shape"]) == ((3, 6), (1,))


@pytest.mark.parametrize("size", ["0", "-2", "1.5", "many"])
def test_a_bad_size_is_refused(size):
    with pytest.raises(gx.PipelineError, match="positive integer"):
        gx.transform(gx.Module(), f"set-batch-size(size={size})")


@seed(0)
@settings(max_examples=60, deadline=None)
@given(st.integers(1, 3), st.permutations([1, 1, 2, 2, 3]), st.permutations(range(3)), st.data())
def test_reshapes_keep_the_examples_apart(old, factors, order, data):
    module, x = module_with(old, 3, 4)
    factors = [*factors, old]
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, 6), max_size=3))), 6]
    target = [math.prod(factors[start:end]) for start, end in pairwise(cuts)]
    y = add("Reshape", add("Transpose", x, ints(*order), name="t"), ints(*target))
    try:
        gx.transform(module, f"set-batch-size(size={2 * old})")
    except gx.PassError:
        return
    [axis] = [axis for axis, (was, now) in enumerate(zip(target, sizes(y), strict=True)) if was != now]
    examples = np.broadcast_to(np.arange(2 * old)[:, None, None], (2 * old, 3, 4)).transpose(order).reshape(sizes(y))
    assert all(len(np.unique(part)) == 1 for part in np.moveaxis(examples, axis, 0))


def test_a_quantized_op_without_a_rule_gets_the_advice_to_lower_it():
    module, x = module_with(1, 4)
    limits = {"quantization_min_val": -128, "quantization_max_val": 127}
    levels = add("UniformQuantize", x, np.float32(0.1), np.int32(0), name="q", Tout=gx.DType.qint8, **limits)
    add("UniformDequantize", levels, np.float32(0.1), np.int32(0), Tout=gx.DType.float32, **limits)
    with pytest.raises(gx.PassError, match="run lower-quantized first"):
        gx.transform(module, "set-batch-size(size=3)")
    gx.transform(module, "lower-quantized set-batch-size(size=3)")
    assert module.graph["y"].outputs[0].shape == (3, 4)
