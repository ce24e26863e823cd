"""Plain CPU kernels run few ops in NCHW. So those ops are judged by the same network built in NHWC, and the ops that
follow them are put between two BiasAdds, which do run.
"""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import graphxform as gx
from graphxform.dialect.axes import FORMATTED
from tests.oracle.support import assert_equal, building, convert, placeholder, run, v1, with_and_without_grappler
from tests.support import op_counts

raw = tf.raw_ops
SHAPE = (2, 4, 6, 8)


def numbers(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def converted(graph, to="NHWC", **names):
    module = gx.load(graph)
    assert gx.transform(module, f"convert-layout(to={to})", **names).changed
    assert not gx.transform(module, f"convert-layout(to={to})", **names).changed
    return gx.to_graph_def(module)


def assert_same(before, after, steps, **options):
    assert_equal(run(after, steps, **options), run(before, steps), exact=False, tolerance=1e-4)


class Layout:
    """Builds ops in one layout from what is given with channels last."""

    def __init__(self, first, rank):
        self.order = [0, rank - 1, *range(1, rank - 1)] if first else list(range(rank))
        self.name = "".join(self.list("NDHWC" if rank == 5 else "NHWC")) if rank > 3 else "NCHW" if first else "NHWC"

    def list(self, items):
        return [items[axis] for axis in self.order]

    def into(self, tensor):
        return tf.transpose(tensor, self.order)

    def out_of(self, tensor):
        return tf.transpose(tensor, np.argsort(self.order))

    def window(self, *sizes):
        return self.list([1, *sizes, 1])


def planar(layout, x):
    """Images, and then other results."""
    w, gain, window = numbers(3, 2, 8, 8), numbers(8) + 2, layout.window
    form = {"data_format": layout.name}
    same = {"padding": "SAME", **form}
    step, even = {"strides": window(2, 1), **same}, {"strides": window(2, 2), **same}
    pool, size = {"ksize": window(3, 2), **step}, tf.shape(x)
    borders = np.ravel(layout.list([[0, 0], [1, 2], [0, 1], [0, 0]])).tolist()
    y, most = raw.Conv2D(input=x, filter=w, **step), raw.MaxPool(input=x, **pool)
    deep = raw.DepthwiseConv2dNative(input=x, filter=w[..., :2], **even)
    images = [
        raw.Conv2D(input=x, filter=w, strides=window(1, 1), dilations=window(1, 2), **same),
        raw.Conv2D(input=x, filter=w, strides=window(1, 2), padding="EXPLICIT", explicit_paddings=borders, **form),
        raw.Conv(
            input=x, filter=w, **step | {"data_format": f"CHANNELS_{'LAST' if layout.name[1] == 'H' else 'FIRST'}"}
        ),
        raw.Conv2DBackpropInput(input_sizes=size, filter=w, out_backprop=y, **step),
        raw.Conv2DBackpropInput(input_sizes=[4, 6], filter=w, out_backprop=y, **step),
        raw.DepthwiseConv2dNativeBackpropInput(input_sizes=size, filter=w[..., :2], out_backprop=deep, **even),
        raw.AvgPool(value=x, **pool),
        raw.MaxPoolV2(input=x, **pool),
        raw.AvgPoolGrad(orig_input_shape=size, grad=y, **pool),
        raw.MaxPoolGrad(orig_input=x, orig_output=most, grad=y, **pool),
        raw.MaxPoolGradV2(orig_input=x, orig_output=most, grad=y, **pool),
        raw.MaxPoolGradGrad(orig_input=x, orig_output=most, grad=x, **pool),
        raw.MaxPoolGradGradV2(orig_input=x, orig_output=most, grad=x, **pool),
        raw.DepthToSpace(input=x, block_size=2, **form),
        raw.SpaceToDepth(input=x, block_size=2, **form),
    ]
    others = [
        raw.Conv2DBackpropFilter(input=x, filter_sizes=w.shape, out_backprop=y, **step),
        raw.DepthwiseConv2dNativeBackpropFilter(input=x, filter_sizes=[3, 2, 8, 2], out_backprop=deep, **even),
    ]
    for version in ("", "V2", "V3"):
        norm = getattr(raw, f"FusedBatchNorm{version}")(x=x, scale=gain, offset=gain, mean=[], variance=[], **form)
        spaces = {f"reserve_space_{n + 1}": space for n, space in enumerate(norm[3:])}
        back = getattr(raw, f"FusedBatchNormGrad{version}")(y_backprop=x * x, x=x, scale=gain, **spaces, **form)
        images, others = [*images, norm[0], back[0]], [*others, norm[1], back[1]]
    return images, others


def spatial(layout, x):
    w, gain = numbers(2, 3, 1, 3, 3), numbers(3) + 2
    step = {"strides": layout.window(2, 1, 3), "padding": "SAME", "data_format": layout.name}
    pool, statistics = {"ksize": layout.window(2, 2, 3), **step}, dict.fromkeys(["scale", "offset", "mean"], gain)
    y, most = raw.Conv3D(input=x, filter=w, **step), raw.MaxPool3D(input=x, **pool)
    images = [
        raw.Conv3DBackpropInputV2(input_sizes=tf.shape(x), filter=w, out_backprop=y, **step),
        raw.AvgPool3D(input=x, **pool),
        raw.AvgPool3DGrad(orig_input_shape=tf.shape(x), grad=y, **pool),
        raw.MaxPool3DGrad(orig_input=x, orig_output=most, grad=y, **pool),
        raw.MaxPool3DGradGrad(orig_input=x, orig_output=most, grad=x, **pool),
        raw.FusedBatchNormV3(x=x, **statistics, variance=gain, is_training=False, data_format=layout.name)[0],
    ]
    return images, [raw.Conv3DBackpropFilterV2(input=x, filter_sizes=w.shape, out_backprop=y, **step)]


def biased(layout, x):
    form = {"data_format": layout.name.replace("D", "")}
    return [raw.BiasAdd(value=x, bias=numbers(3), **form)], [raw.BiasAddGrad(out_backprop=x, **form)]


NETWORKS = [
    (planar, SHAPE),
    (spatial, (2, 4, 5, 6, 3)),
    (biased, (2, 5, 3)),
    (biased, (2, 4, 5, 6, 3)),
]


def built(build, shape, *, first):
    layout = Layout(first, len(shape))
    with building() as graph:
        images, others = build(layout, layout.into(placeholder("x", shape=[None, *shape[1:]])))
        names = [tf.identity(item, f"y{n}").name for n, item in enumerate([*map(layout.out_of, images), *others])]
    return graph.as_graph_def(add_shapes=True), names


@pytest.mark.parametrize(("build", "shape"), NETWORKS)
def test_ops_with_a_data_format_give_what_they_do_when_built_in_the_other_layout(build, shape):
    (first, names), (last, _) = built(build, shape, first=True), built(build, shape, first=False)
    steps, result = [(names, {"x:0": numbers(*shape)})], converted(first)
    assert op_counts(result)["Transpose"] == 0
    assert_same(last, result, steps)
    there = converted(last, "NCHW")
    formats = [{n.name: n.attr["data_format"].s for n in g.node if n.op in FORMATTED} for g in (there, first)]
    assert formats[0] == formats[1]
    assert_same(last, converted(there), steps)


def test_every_op_with_a_data_format_is_tried():
    tried = {node.op for build, shape in NETWORKS for node in built(build, shape, first=True)[0].node}
    assert set(FORMATTED) - tried == {"Conv2DBackpropInputV2", "Conv2DBackpropFilterV2"}  # which only XLA runs


def bias(x, name=None):
    return raw.BiasAdd(value=x, bias=numbers(x.shape[1]), data_format="NCHW", name=name)


def fed(value):
    return v1.placeholder_with_default(value, np.shape(value))


def dilated(x):
    blocks = tf.space_to_batch(x, [1, 2, 3], [[0, 0], [1, 1], [0, 1]])
    return tf.batch_to_space(tf.cumsum(blocks, 0), [1, 2, 3], [[0, 0], [1, 1], [0, 1]])


def loop(x):
    return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, tf.tanh(bias(y)) * x), (0, x))[1]


PRECISION_NEUTRAL = {
    "unary": lambda x: tf.cast(tf.cast(tf.nn.relu6(x), tf.float64), tf.float32),
    "constants": lambda x: (x * numbers(4, 1, 1) + numbers(8)) * numbers(1, 4, 6, 1) - 2,
    "fed operands": lambda x: x * fed(numbers(4, 1, 1)) + fed(numbers(1, 4, 1, 1)) - fed(numbers(6, 8)),
    "select": lambda x: v1.where(fed([True, False]), tf.where(x > 0, x, numbers(8)), tf.add_n([x, x * x])),
    "checks": lambda x: tf.ensure_shape(tf.stop_gradient(tf.clip_by_value(x, -0.5, 0.5)), [None, 4, 6, 8]),
    "split": lambda x: tf.concat(tf.split(x, 2, -3)[::-1], 1),
    "uneven split": lambda x: tf.concat(tf.split(x, [3, 5], 3)[::-1], -1),
    "pad": lambda x: tf.pad(x, [[0, 0], [0, 0], [1, 2], [3, 0]], "REFLECT")[:, :, 1:7, :8],
    "fed pad": lambda x: tf.ensure_shape(tf.pad(x, fed([[0, 0], [1, 0], [0, 2], [0, 0]]))[:, :4, 2:], SHAPE),
    "slice": lambda x: tf.tile(tf.slice(x, [0, 1, 0, 4], [-1, 2, 6, 4]), [1, 2, 1, 2]),
    "strides": lambda x: x[..., ::-1] + x[:, ::-1],
    "shrinking": lambda x: x + tf.expand_dims(x[:, :, 2], 2),
    "scan": lambda x: tf.reverse(tf.cumsum(x, 1), [1, -1]),
    "moments": lambda x: x - tf.reduce_mean(x, [2, 3], keepdims=True) * tf.reduce_max(x, 1, keepdims=True),
    "reduction": lambda x: x * tf.expand_dims(tf.reduce_sum(x, 3) + tf.cast(tf.argmax(x, -1), tf.float32), 3),
    "squeeze": lambda x: tf.squeeze(bias(tf.expand_dims(x, 2)), [2]),
    "stack": lambda x: tf.stack(tf.unstack(x, axis=2)[::-1], 2),
    "shape": lambda x: x * tf.cast(tf.shape(x)[1] + tf.shape_n([x, x])[1][3] + tf.size(x), tf.float32),
    "custom gradient": lambda x: tf.identity_n([x * tf.sigmoid(x), fed(2.0), x])[0],
    "excitation": lambda x: x * bias(tf.reshape(tf.reduce_mean(x, [2, 3]), [tf.shape(x)[0], 4, 1, 1])),
    "one channel": lambda x: x * tf.reshape(tf.reshape(bias(x[:, :1]), [-1, 8, 6, 1])[:, ::-1], [-1, 1, 6, 8]),
    "dilated": dilated,
    "loop": loop,
    "conditional": lambda x: tf.cond(fed(True), lambda: bias(x * numbers(4, 1, 1)), lambda: tf.tanh(x)),
}
OBSTACLES = {
    "softmax": tf.nn.softmax,
    "transpose": lambda x: tf.transpose(tf.nn.softmax(tf.transpose(x, [0, 2, 3, 1])), [0, 3, 1, 2]),
    "other transpose": lambda x: tf.transpose(tf.sin(tf.transpose(x, [3, 1, 0, 2])), [2, 1, 3, 0]),
    "new axis": lambda x: x[:, None][:, 0],
    "reshape": lambda x: tf.reshape(tf.reshape(x, [-1, 8]), [-1, 4, 6, 8]),
    "bias": bias,
}
STEP = ("y:0", {"x:0": numbers(*SHAPE)})


@pytest.mark.parametrize("name", PRECISION_NEUTRAL)
def test_an_op_follows_the_layout(name):
    with building() as graph:
        bias(PRECISION_NEUTRAL[name](bias(placeholder("x", shape=[None, *SHAPE[1:]]))), "y")
    result = converted(graph.as_graph_def(add_shapes=True), outputs="y")
    assert op_counts(result)["Transpose"] == 2
    for grappler in (False, True):
        assert_same(graph, result, [STEP], grappler=grappler)


@pytest.mark.parametrize("name", ["loop", "conditional"])
def test_the_bodies_of_functional_control_flow_are_converted(name):
    with building(functional=True) as graph:
        bias(PRECISION_NEUTRAL[name](bias(placeholder("x", shape=SHAPE))), "y")
    result = converted(graph, outputs="y")
    assert b"NCHW" not in result.SerializeToString()
    assert_same(graph, result, [STEP], grappler=True)


def test_a_bias_of_unknown_rank_is_converted_for_every_rank():
    with building() as graph:
        y = raw.BiasAdd(value=placeholder("x"), bias=numbers(3), data_format="NCHW", name="y")
        raw.BiasAddGrad(out_backprop=y, data_format="NCHW", name="z")
    result, shapes = converted(graph, outputs="y,z"), [(2, 3), (2, 3, 4), (2, 3, 4, 5, 2)]
    assert b"NCHW" not in result.SerializeToString()
    assert_same(graph, result, [(["y:0", "z:0"], {"x:0": numbers(*shape)}) for shape in shapes], grappler=True)


def test_a_converted_loop_can_still_be_raised():
    with building() as graph:
        bias(loop(bias(placeholder("x", shape=SHAPE))), "y")
    result = convert(graph, "convert-layout raise-control-flow", outputs="y")
    assert op_counts(result)["Merge"] == 0
    assert_same(graph, result, [STEP])


@with_and_without_grappler
@pytest.mark.parametrize("inner", ["bias", "norm", "relu", "transpose"])
def test_an_inner_name_is_fed_and_fetched_in_its_own_layout(inner, grappler):
    with building() as graph:
        x, gain = tf.transpose(placeholder("x", shape=(2, 6, 8, 4)), [0, 3, 1, 2], name="transpose"), numbers(4) + 2
        statistics = dict.fromkeys(["scale", "offset", "mean", "variance"], gain)
        norm = raw.FusedBatchNormV3(x=bias(x, "bias"), **statistics, is_training=False, data_format="NCHW", name="norm")
        bias(tf.nn.relu(norm[0], "relu"), "y")
    steps = [(["y:0", f"{inner}:0"], {"x:0": numbers(2, 6, 8, 4)})]
    assert_same(graph, converted(graph, outputs=["y", inner]), steps, grappler=grappler)
    steps.append((["y:0"], {f"{inner}:0": numbers(*SHAPE)}))
    assert_same(graph, converted(graph, inputs=["x", inner], outputs="y"), steps, grappler=grappler)


def test_named_ends_are_fed_and_fetched_in_the_new_layout():
    with building() as graph:
        tf.negative(tf.tanh(bias(placeholder("x", shape=SHAPE)), "y"), "z")
    result = convert(graph.as_graph_def(add_shapes=True), "convert-layout(inputs=x, outputs=y)", outputs="y,z")
    [(y, z)] = run(graph, [(["y:0", "z:0"], STEP[1])])
    [actual] = run(result, [(["y:0", "z:0"], {"x:0": numbers(*SHAPE).transpose(0, 2, 3, 1)})])
    assert_equal(actual, [y.transpose(0, 2, 3, 1), z], exact=False)


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.sampled_from([*PRECISION_NEUTRAL, *OBSTACLES]), st.integers(0, 9), st.booleans()),
        min_size=3,
        max_size=8,
    )
)
def test_random_networks_give_the_same_there_and_back(layers):
    with building() as graph:
        values, names = [bias(placeholder("x", shape=SHAPE))], ["y:0"]
        for name, skip, is_fetched in layers:
            new = tf.tanh((PRECISION_NEUTRAL | OBSTACLES)[name](values[-1]) + values[skip % len(values)])
            values.append(new)
            names += [new.name] * is_fetched
        bias(values[-1], "y")
    there = converted(graph.as_graph_def(add_shapes=True), outputs=names)
    for result in (there, converted(there, "NCHW", outputs=names)):
        assert_same(graph, result, [(names, STEP[1])])
