"""What TensorFlow makes of graphs after simplify."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from graphxform import DType
from graphxform.dialect.dtypes import FRACTION_BITS
from tests.oracle.support import (
    X,
    assert_same_behaviour,
    both_kinds_of_control_flow,
    building,
    convert,
    graph_of,
    placeholder,
    v1,
    variable,
)
from tests.support import node_defs

raw = tf.raw_ops
FLOATS = [tf.float16, tf.bfloat16, tf.float32, tf.float64]
BLOCK = np.arange(-6, 6, dtype=np.float32).reshape(2, 1, 6)


def ops_left(build, feed=BLOCK, shape=(None, 1, 6), pipeline="simplify", functional=False):
    """Check that results stay the same, and count the ops that compute something afterwards."""
    graph = graph_of(build, shape, feed.dtype, functional=functional)
    after = convert(graph, pipeline, outputs="y")
    for grappler in (False, True):
        assert_same_behaviour(graph, after, [("y:0", {"x:0": feed})], grappler=grappler)
    return Counter(node.op for node in node_defs(after) if node.op not in ("Placeholder", "Const", "Identity"))


def uniform(x, sizes=None):
    return tf.random.uniform(tf.shape(x) if sizes is None else sizes, dtype=x.dtype)


def zero(x):
    return tf.constant(0, x.dtype)


DROPOUTS = {
    "floor": lambda x: x / 1.0 * tf.floor(1.0 + uniform(x)),
    "cast": lambda x: x * (1 / (1 - zero(x))) * tf.cast(uniform(x) >= zero(x), x.dtype),
    "select": lambda x: tf.nn.dropout(x, zero(x)),
    "stateless": lambda x: tf.nn.experimental.stateless_dropout(x, zero(x), [1, 2]),
    "noise shape": lambda x: tf.nn.dropout(x, zero(x), noise_shape=[tf.shape(x)[0], 1, 1]),
    "below keep": lambda x: tf.where(uniform(x, [6]) < 1.0, x, zero(x)),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("form", DROPOUTS)
def test_dropout_that_keeps_everything_goes(form, dtype):
    assert not ops_left(DROPOUTS[form], BLOCK.astype(dtype.as_numpy_dtype), pipeline="deploy")


@both_kinds_of_control_flow
def test_dropout_in_a_loop_goes_though_its_rate_comes_from_outside(functional):
    def build(x):
        rate = zero(x)
        return tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, tf.nn.dropout(-h, rate)), [0, x])[1]

    assert ops_left(build, pipeline="deploy", functional=functional).keys().isdisjoint({"RandomUniform", "SelectV2"})


def test_a_mask_that_may_enlarge_its_input_is_no_longer_random():
    assert ops_left(lambda x: x * tf.floor(1.0 + uniform(x, [4, 1]))) == {"Fill": 1, "Mul": 1}


@pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: dtype.name)
def test_uniform_samples_are_multiples_of_epsilon_below_one(dtype):
    for samples in (tf.random.uniform([20000], dtype=dtype), tf.random.stateless_uniform([20000], [1, 2], dtype=dtype)):
        steps = samples.numpy().astype(np.float64) * 2 ** FRACTION_BITS[DType.of(dtype)]
        assert (steps == np.floor(steps)).all()
        assert steps.max() < 2 ** FRACTION_BITS[DType.of(dtype)]


def test_a_sample_that_may_round_up_in_a_narrower_type_stays():
    with building() as graph:
        tf.floor(tf.cast(tf.random.uniform([9]), tf.float16), "y")
    assert "RandomUniform" in {node.op for node in convert(graph, "simplify").node}


def sliced(x, end, stride):
    return raw.StridedSlice(input=x, begin=[0] * 3, end=[0, 0, end], strides=[1, 1, stride], begin_mask=7, end_mask=3)


IDLE = {
    "zero": lambda x: tf.zeros_like(x) + x - 0.0,
    "bias": lambda x: tf.nn.bias_add(x, np.zeros(6, np.float32)),
    "select": lambda x: raw.Select(condition=False, x=-x, y=x),
    "reshape": lambda x: tf.reshape(x, [-1, 1, 6]),
    "broadcast": lambda x: tf.broadcast_to(x, tf.shape(x)),
    "tile": lambda x: tf.tile(x, [1, 1, 1]),
    "slice": lambda x: tf.slice(x, [0, 0, 0], [-1, 1, 6]),
    "strided slice": lambda x: sliced(x, 9, 1),
    "pad": lambda x: tf.pad(x, [[0, 0]] * 3, "REFLECT"),
    "concat": lambda x: tf.concat([np.zeros([0, 1, 6], np.float32), x], 0),
    "one part": lambda x: raw.AddN(inputs=raw.Split(axis=1, value=x, num_split=1)),
    "reductions": lambda x: tf.reduce_max(tf.reduce_mean(x, []), 1, keepdims=True),
    "transpose": lambda x: tf.transpose(x, [0, 1, 2]),
    "cast": lambda x: raw.Cast(x=x, DstT=x.dtype),
}
BUSY = {
    "reversed": lambda x: x[..., ::-1],
    "shorter": lambda x: sliced(x, 5, 1),
    "sum over the batch": lambda x: tf.reduce_sum(x, 0, keepdims=True),
    "norm": lambda x: raw.EuclideanNorm(input=x, axis=tf.constant([], tf.int32)),
    "wider else": lambda x: tf.where(True, x, np.ones([4, 1], np.float32)),
    "pad before a pool": lambda x: tf.nn.max_pool1d(tf.pad(x, [[0, 0], [1, 1], [0, 0]]), 3, 1, "VALID"),
}


@pytest.mark.parametrize("case", IDLE)
def test_idle_ops_go(case):
    assert not ops_left(IDLE[case])


@pytest.mark.parametrize("case", BUSY)
def test_ops_that_only_look_idle_stay(case):
    assert ops_left(BUSY[case]) == ops_left(BUSY[case], pipeline="none")


def test_a_copy_of_a_variable_does_not_see_a_later_update():
    with building() as graph:
        v = variable("v", X, resource=False)
        before = v + 0.0
        with tf.control_dependencies([before]), tf.control_dependencies([v1.assign_add(v, X)]):
            tf.negative(before, "y")
    assert_same_behaviour(graph, convert(graph, "simplify", outputs="y, v/Assign"), [("v/Assign", {}), ("y:0", {})])


def test_every_chain_of_two_casts_keeps_its_results():
    dtypes = [tf.bool, tf.int8, tf.uint8, tf.int32, tf.int64, *FLOATS]
    feeds, fetches = {}, []
    with building() as graph:
        for first in dtypes:
            x = placeholder(first.name, first)
            numbers = np.array([0, 1, -1, 255, 2049, 2**24 + 1, 2**53 + 1] if first.is_integer else [0, 1, 100.3])
            feeds[x.name] = numbers.astype(first.as_numpy_dtype)
            for middle, last in product(dtypes, dtypes):
                fetches.append(raw.Cast(x=raw.Cast(x=x, DstT=middle), DstT=last).name)
    after = convert(graph, "simplify")
    assert_same_behaviour(graph, after, [(fetches, feeds)])
    assert sum(node.op == "Cast" for node in after.node) < 1.7 * len(fetches)


@settings(max_examples=25)
@given(st.data(), st.sampled_from([(2, 1, 6), (None, 1, 6), (None, 1, None), None]))
def test_a_chain_of_reshapes_or_transposes_is_one_op_at_most(data, shape):
    def reshaped(x):
        for sizes in data.draw(st.lists(st.sampled_from([[-1], [2, -1], [-1, 1, 6], [3, 4]]), min_size=2, max_size=3)):
            x = tf.reshape(x, sizes)
            x = data.draw(st.sampled_from([lambda x: x, lambda x: tf.squeeze(tf.expand_dims(x, 0), [0])]))(x)
        return x

    def transposed(x):
        for order in data.draw(st.lists(st.permutations(range(3)), min_size=2, max_size=3)):
            x = tf.transpose(x, order)
        return x

    assert ops_left(data.draw(st.sampled_from([reshaped, transposed])), shape=shape).total() <= 1


def test_what_minus_one_means_beside_a_zero_is_kept():
    ops_left(lambda x: tf.reshape(tf.reshape(x, [0, 3, 4]), [0, -1]), np.zeros(0, np.float32), shape=None)


CONVOLUTIONS = {
    "Conv2D": (2, raw.Conv2D),
    "DepthwiseConv2dNative": (2, raw.DepthwiseConv2dNative),
    "Conv3D": (3, raw.Conv3D),
}


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_a_pad_is_fused_exactly_where_same_pads_alike(kind):
    rank, convolve = CONVOLUTIONS[kind]
    feeds, fetches, is_same = {}, [], []
    with building() as graph:
        for size in (5, 6):
            x = placeholder(f"x{size}", shape=[None, *[size] * rank, 1])
            feeds[x.name] = np.arange(size**rank, dtype=np.float32).reshape(1, *x.shape[1:])
            for taps, stride, before, after in product((2, 3), (1, 2), (0, 1), (1, 2)):
                settings = {"filter": np.ones([*[taps] * rank, 1, 1], np.float32), "strides": [1, *[stride] * rank, 1]}
                padded = tf.pad(x, [[0, 0], *[[before, after]] * rank, [0, 0]])
                fetches.append(convolve(input=padded, padding="VALID", **settings).name)
                is_same.append(convolve(input=x, padding="SAME", **settings).name)
    converted = convert(graph, "simplify")
    results, same = assert_same_behaviour(graph, converted, [((fetches, is_same), feeds)])[0]
    paddings = {f"{node.name}:0": node.attr["padding"].s for node in converted.node if node.op == kind}
    expected = [b"SAME" if np.array_equal(a, b) else b"VALID" for a, b in zip(results, same, strict=True)]
    assert [paddings[name] for name in fetches] == expected
    assert len(set(expected)) == 2


@pytest.mark.parametrize(("stride", "dilation", "margin", "pads"), [(1, 1, 1, 0), (1, 2, 2, 0), (2, 1, 1, 1)])
def test_with_an_unknown_size_a_pad_is_fused_only_without_strides(stride, dilation, margin, pads):
    def build(x):
        padded = tf.pad(x, [[0, 0], [margin] * 2, [margin] * 2, [0, 0]])
        return tf.nn.conv2d(padded, np.ones([3, 3, 1, 1], np.float32), stride, "VALID", dilations=dilation)

    assert ops_left(build, BLOCK.reshape(1, 3, 4, 1), shape=None)["Pad"] == pads
