"""Each pattern of legalize-ops against TensorFlow, for a target that lacks just the op in question."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import graphxform as gx
from graphxform.dialect.fused_convolutions import shifts_windows
from graphxform.targets.registry import _registered
from tests.oracle.support import building, normal, placeholder, raw_op, run, v1

raw = tf.raw_ops
few = settings(max_examples=12, deadline=None)
small = st.integers(1, 3)
ONES = [1, 1, 1, 1]


@pytest.fixture(autouse=True, scope="module")
def _forget_the_target():
    yield
    _registered.pop("lacking", None)


def rewritten(build, feeds, refuses):
    """A graph of one function, and its form for a target that refuses an op, or the nodes that a test picks."""
    with building() as graph:
        tf.identity(build(*(placeholder(f"x{i}", tf.as_dtype(x.dtype), x.shape) for i, x in enumerate(feeds))), "y")
    is_refused = refuses if callable(refuses) else lambda node: node.op == refuses
    gx.register_target("lacking", like="tensorflow-cpu", check=lambda node: "no" if is_refused(node) else None)
    module = gx.load(graph)
    assert any(map(is_refused, module.nodes()))
    assert gx.transform(module, "legalize-ops(target=lacking)", outputs="y").passes[0].skipped == {}
    assert not any(map(is_refused, module.nodes()))
    return graph, gx.to_graph_def(module)


def compare(refuses, build, *feeds, atol=1e-5, rtol=1e-5, reference=None):
    before, after = rewritten(build, feeds, refuses)
    steps = [("y:0", {f"x{i}:0": x for i, x in enumerate(feeds)})]
    expected = run(before, steps)[0] if reference is None else reference
    for grappler in (False, True):
        [got] = run(after, steps, grappler=grappler)
        assert got.dtype == expected.dtype and got.shape == expected.shape
        np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol=rtol, atol=atol)


@few
@given(
    st.sampled_from(["ResizeArea", "ResizeBicubic"]),
    st.tuples(*[st.integers(2, 14)] * 2),
    st.tuples(*[st.integers(1, 20)] * 2),
    st.sampled_from(["", "align_corners", "half_pixel_centers"]),
    st.sampled_from([np.float32, np.uint8]),
)
@example("ResizeBicubic", (5, 9), (13, 4), "half_pixel_centers", np.float32)
def test_resizing(op, old, new, option, dtype):
    options = {option: True} if option and (op, option) != ("ResizeArea", "half_pixel_centers") else {}
    compare(op, lambda x: raw_op(op, x, new, **options), abs(normal(2, *old, 3)).astype(dtype))


@pytest.mark.parametrize("kernel", "lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic".split())
@settings(few, max_examples=4)
@given(st.tuples(*[st.sampled_from([0.25, 0.4, 1, 1.7, 3])] * 2), st.sampled_from([0, -1.3, 2]), st.booleans())
def test_scaling(kernel, scales, shift, antialias):
    options = {"kernel_type": kernel, "antialias": antialias}
    build = lambda x: raw_op("ScaleAndTranslate", x, [7, 11], scales, [shift, 0.0], **options)  # noqa: E731
    compare("ScaleAndTranslate", build, normal(1, 9, 6, 2))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("abc,cde->abde", [(2, 3, 4), (4, 2, 5)]),
        ("aecd,abcd->acbe", [(2, 3, 4, 5), (2, 6, 4, 5)]),
        ("...ij,...kj->...ik", [(2, 3, 4, 5), (3, 2, 5)]),
        ("abc,ad->db", [(2, 3, 4), (2, 5)]),
        ("a,a->", [(3,), (3,)]),
        ("a,b->ba", [(3,), (2,)]),
        ("abc->ca", [(2, 3, 4)]),
    ],
)
def test_einsum(equation, shapes):
    compare("Einsum", lambda *inputs: raw.Einsum(inputs=inputs, equation=equation), *(normal(*s) for s in shapes))


@few
@given(st.sampled_from(["MaxPool3D", "AvgPool3D"]), *[st.tuples(small, small, small)] * 2, st.booleans())
def test_pooling_in_three_dimensions(op, window, strides, is_same):
    assume(not (is_same and shifts_windows([4, 5, 6], window, strides, "SAME")))
    options = {"ksize": [1, *window, 1], "strides": [1, *strides, 1], "padding": "SAME" if is_same else "VALID"}
    compare(op, lambda x: raw_op(op, x, **options), normal(2, 4, 5, 6, 3))


def test_pooling_stays_where_the_plain_kernel_shifts_its_windows():
    with building() as graph:
        tf.nn.max_pool3d(placeholder("x", shape=[1, 1, 1, 6, 1]), 1, [1, 1, 3], "SAME", name="y")
    [result] = run(graph, [("y:0", {"x:0": np.arange(6).reshape(1, 1, 1, 6, 1)})])
    assert result.ravel().tolist() == [1, 4]  # oneDNN and pooling in two dimensions give 0 and 3
    gx.register_target("lacking", like="tensorflow-cpu", check=lambda node: "no" if node.op == "MaxPool3D" else None)
    report = gx.transform(module := gx.load(graph), "legalize-ops(target=lacking)", outputs="y")
    assert module.graph["y"].op == "MaxPool3D"
    assert "kernels disagree" in str(report)


@few
@given(*[st.tuples(small, small)] * 3, st.sampled_from(["SAME", "VALID"]))
def test_patches(window, strides, rates, padding):
    options = {name: [1, *pair, 1] for name, pair in (("ksizes", window), ("strides", strides), ("rates", rates))}
    compare(
        "ExtractImagePatches",
        lambda x: raw.ExtractImagePatches(images=x, padding=padding, **options),
        normal(2, 7, 8, 2),
    )


@few
@given(st.lists(st.tuples(small, st.integers(0, 2)), min_size=1, max_size=3))
def test_blocks_to_and_from_the_batch(axes):
    blocks = [block for block, _ in axes]
    margins = [[start, -(5 + start) % block] for block, start in axes]
    compare("SpaceToBatchND", lambda x: tf.space_to_batch(x, blocks, margins), normal(2, 5, 5, 5, 2))
    compare("BatchToSpaceND", lambda x: tf.batch_to_space(x, blocks, margins), normal(2 * np.prod(blocks), 5, 5, 5, 2))


@few
@given(st.sampled_from([2, 4]), small, small, st.sampled_from([(1, 1), (2, 2), (1, 2)]))
def test_groups(groups, each, multiplier, strides):
    weights = normal(3, 2, each, groups * multiplier)

    def is_grouped(node):
        return node.op == "Conv2D" and node.inputs[0].node.op == "Placeholder"

    compare(is_grouped, lambda x: tf.nn.conv2d(x, weights, strides, "SAME"), normal(2, 5, 6, groups * each))


def test_groups_in_three_dimensions():
    x, weights = normal(1, 3, 4, 5, 4), normal(2, 2, 2, 2, 6)
    parts = [tf.nn.conv3d(x[..., 2 * i : 2 * i + 2], weights[..., 3 * i : 3 * i + 3], [1] * 5, "SAME") for i in (0, 1)]

    def is_grouped(node):
        return node.op == "Conv3D" and node.inputs[0].node.op == "Placeholder"

    compare(is_grouped, lambda x: tf.nn.conv3d(x, weights, [1] * 5, "SAME"), x, reference=np.concatenate(parts, -1))


MARGINS = [[0, 0], [2, 0], [1, 2], [0, 0]]
FILTER, CHANNELS = normal(3, 3, 4, 2), abs(normal(4))
PLAIN = {"strides": ONES, "padding": "VALID"}
BOXES = [[0, 0, 1, 1], [0, 0.1, 1, 1], [2, 2, 3, 3], [2, 2, 3, 4]]


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.nn.conv2d(x, FILTER, 2, MARGINS),
        lambda x: tf.nn.depthwise_conv2d(x, FILTER, ONES, MARGINS),
        lambda x: tf.nn.max_pool2d(x - 5, 3, 2, MARGINS),
    ],
)
def test_explicit_padding(build):
    compare(lambda node: node.attrs.get("padding") == "EXPLICIT", build, normal(2, 5, 6, 4))


def batch_norm(op, **options):
    return lambda x: raw_op(op, x, CHANNELS, -CHANNELS, CHANNELS, CHANNELS, **options)[0]


ON_IMAGES = [
    ("ClipByValue", lambda x: raw_op("ClipByValue", x, -0.5, 0.2)),
    ("EuclideanNorm", lambda x: tf.math.reduce_euclidean_norm(x, [1, -1], keepdims=True)),
    ("L2Loss", tf.nn.l2_loss),
    ("LogSoftmax", lambda x: tf.nn.log_softmax(x * 100)),
    ("LRN", lambda x: v1.nn.lrn(x, 1, 1.5, 0.3, 0.75)),
    ("FusedBatchNorm", batch_norm("FusedBatchNorm", is_training=False)),
    ("FusedBatchNorm", batch_norm("FusedBatchNorm", data_format="NCHW")),
    ("FusedBatchNormV2", batch_norm("FusedBatchNormV2")),
    ("FusedBatchNormV3", batch_norm("FusedBatchNormV3", is_training=False)),
    ("MatrixBandPart", lambda x: tf.linalg.band_part(x, -1, 0) + tf.linalg.band_part(x, 1, 2)),
    ("Roll", lambda x: tf.roll(x, [-2, 9, 1], [1, -2, 1])),
    # One image, since on small ones these two kernels give the first image's results for the whole batch.
    ("FusedPadConv2D", lambda x: raw_op("FusedPadConv2D", x[:1], MARGINS, FILTER, mode="REFLECT", **PLAIN)),
    (
        "FusedResizeAndPadConv2D",
        lambda x: raw_op("FusedResizeAndPadConv2D", x[:1], [7, 9], MARGINS, FILTER, mode="SYMMETRIC", **PLAIN),
    ),
    ("Conv", lambda x: raw_op("Conv", x, FILTER, **PLAIN)),
    ("MaxPoolV2", lambda x: raw_op("MaxPoolV2", x, [1, 2, 3, 1], [1, 2, 1, 1], padding="SAME")),
    ("AddV2", lambda x: x + x),
    ("SelectV2", lambda x: tf.where(x > 0, x, -x)),
    ("BatchMatMulV2", lambda x: raw_op("BatchMatMulV2", x, x, adj_y=True)),
    ("BatchMatMulV3", lambda x: raw_op("BatchMatMulV3", x, x, adj_y=True, Tout=tf.float32)),
    *((op, lambda x, op=op: raw_op(op, x, 0, -1, -1, 0.0)) for op in ("MatrixDiagV2", "MatrixDiagV3")),
    *((op, lambda x, op=op: raw_op(op, x, 0, 0.0)) for op in ("MatrixDiagPartV2", "MatrixDiagPartV3")),
    *((op, lambda x, op=op: raw_op(op, x, -x[:, :, 0], 0)) for op in ("MatrixSetDiagV2", "MatrixSetDiagV3")),
    ("NonMaxSuppression", lambda x: raw_op("NonMaxSuppression", BOXES, x[0, 0, 0] - 9, 4, iou_threshold=0.6)),
    ("NonMaxSuppressionV2", lambda x: raw_op("NonMaxSuppressionV2", BOXES, x[0, 0, 0] - 9, 4, 0.4)),
    ("ShapeN", lambda x: tf.shape_n([x, tf.gather_nd(x, tf.where(x > 0))])[1]),
    ("Rank", lambda x: raw.Rank(input=tf.squeeze(tf.where(x > 0)))),
    ("CheckNumerics", lambda x: tf.debugging.check_numerics(x, "")),
    ("EnsureShape", lambda x: tf.ensure_shape(x, [None, 4, 6, 4])),
]


@pytest.mark.parametrize(("op", "build"), ON_IMAGES, ids=[op for op, _ in ON_IMAGES])
def test_on_an_image(op, build):
    compare(op, build, normal(2, 4, 6, 4), atol=1e-4)


def test_an_assertion_goes():
    def build(x):
        with tf.control_dependencies([raw.Assert(condition=x[0] < 9, data=[x])]):
            return -x

    compare("Assert", build, normal(3))


@pytest.mark.parametrize(
    ("op", "attr", "build", "dtype"),
    [
        ("Pad", "Tpaddings", lambda x: tf.pad(x, np.int64([[1, 2]])), np.float32),
        ("ArgMax", "output_type", tf.argmax, np.float32),
        ("Tile", "T", lambda x: tf.tile(x, [2]), np.bool_),
        ("Tanh", "T", tf.tanh, np.float16),
    ],
)
def test_another_dtype_stands_in(op, attr, build, dtype):
    x = np.maximum(normal(5), 0).astype(dtype)
    with building() as graph:
        tf.identity(build(placeholder("x", tf.as_dtype(dtype), [5])), "y")
    gx.register_target("lacking", {op: {attr: ["float32" if op == "Tanh" else "int32"]}}, like="tensorflow-cpu")
    module = gx.load(graph)
    report = gx.transform(module, "legalize-ops(target=lacking)", outputs="y").passes[0]
    assert report.changes["ops given another dtype"] == 1 and not report.skipped
    got, expected = (run(g, [("y:0", {"x:0": x})])[0] for g in (gx.to_graph_def(module), graph))
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(got.astype(float), expected.astype(float), atol=1e-3)


def test_an_index_type_that_an_old_tensorflow_does_not_know_is_cast():
    with building() as graph:
        rows = placeholder("rows", tf.int64, [3])
        tf.sparse.segment_mean(placeholder("x", shape=[3, 2]), rows, rows, name="y")
    module = gx.load(graph)
    assert not gx.transform(module, "legalize-ops(target=tensorflow-1.15)", outputs="y").passes[0].skipped
    result, steps = gx.to_graph_def(module), [("y:0", {"x:0": normal(3, 2), "rows:0": [0, 0, 2]})]
    assert not any("Tsegmentids" in node.attr for node in result.node)
    np.testing.assert_array_equal(run(result, steps)[0], run(graph, steps)[0])


@pytest.mark.parametrize(
    ("op", "attr", "build"),
    [
        ("DecodeRaw", "out_type", lambda text: tf.io.decode_raw(text, tf.uint8)),
        ("DecodeRaw", "out_type", lambda text: tf.io.decode_raw(text, tf.half)),
        ("StringToNumber", "out_type", lambda text: tf.strings.to_number(text, tf.int64)),
        (
            "TensorListFromTensor",
            "element_dtype",
            lambda _: raw.TensorListFromTensor(tensor=placeholder("x", tf.half, [2]), element_shape=-1),
        ),
    ],
)
def test_no_dtype_stands_in_where_it_changes_the_meaning(op, attr, build):
    with building() as graph:
        build(placeholder("text", tf.string, []))
    gx.register_target("lacking", {op: {attr: ["int32", "float32"]}}, like="tensorflow-cpu")
    assert gx.transform(gx.load(graph), "legalize-ops(target=lacking)").passes[0].skipped


def test_groups_of_integers_are_not_made_depthwise():
    def is_grouped(node):
        return node.op == "Conv2D" and node.inputs[0].node.op == "Placeholder"

    weights = (normal(2, 2, 1, 2) * 9).astype(np.int32)
    compare(is_grouped, lambda x: tf.nn.conv2d(x, weights, 1, "SAME"), (normal(1, 3, 3, 2) * 9).astype(np.int32))


@pytest.mark.parametrize(("shape", "length"), [((2, 1, 16), 16), ((9,), 9), ((3, 10), 8), ((3, 5), 12)])
def test_a_stretch_of_complex_numbers_becomes_real(shape, length):
    def build(x):
        spectrum = tf.signal.rfft(x, [length])
        phase = tf.exp(1j * tf.cast(tf.math.angle(spectrum), tf.complex64))
        masked = tf.cast(tf.sigmoid(tf.math.real(spectrum)), tf.complex64) * phase
        mixed = masked - tf.math.conj(spectrum) * tf.complex(0.5, tf.math.imag(spectrum))
        return tf.signal.irfft(mixed, [length])

    compare(lambda node: any(v.dtype == gx.DType.complex64 for v in node.inputs), build, normal(*shape), atol=1e-4)


def test_complex_tensors_are_made_from_their_parts():
    def is_refused(node):
        return node.op in ("Cast", "Exp") and node.outputs[0].dtype == gx.DType.complex64

    compare(is_refused, lambda x: tf.math.imag(tf.exp((0.5 + 1j) * tf.cast(x, tf.complex64))), normal(5))


def test_moving_averages_leave_a_batch_norm():
    def build(*inputs):
        named = dict(zip(["x", "scale", "offset", "mean", "variance"], inputs, strict=True))
        results = raw.FusedBatchNormV3(**named, exponential_avg_factor=0.25)
        return tf.concat([tf.reshape(each, [-1]) for each in results[:3]], 0)

    def averages(node):
        return node.attrs.get("exponential_avg_factor", 1) != 1

    compare(averages, build, normal(2, 3, 3, 2), *normal(4, 2))
