"""Shape inference across control flow, and ties, judged by TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.support import assert_same_behaviour, building, convert, graph_of, placeholder, run, session, v1
from tests.support import TESTDATA

BATCHES = [np.arange(3 * rows, dtype=np.float32).reshape(rows, 3) - 2 for rows in (1, 4)]
STEPS = [("y:0", {"x:0": batch}) for batch in BATCHES]


def growing_loop(x):
    invariants = (tf.TensorShape([]), tf.TensorShape([None, 3]))
    return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, tf.concat([y, x], 0)), (0, x[:1]), invariants)[1]


def steady_loop(x):
    return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y) + x), (0, x))[1]


def uneven_branches(x):
    return tf.cond(tf.shape(x)[0] > 2, lambda: x[1:], lambda: x * 2)


def mapped(x):
    return tf.map_fn(lambda row: tf.stack([row, -row]), x)


def called_twice(x):
    positives = tf.function(lambda y: tf.boolean_mask(y, y > 0), input_signature=[tf.TensorSpec([None, None])])
    return tf.concat([positives(x), positives(-tf.transpose(x))], 0)


def flattened(x):
    return tf.reshape(tf.tile(x[:, None], [1, 2, 1]), tf.stack([tf.shape(x)[0], -1]))


@pytest.fixture(params=[False, True], ids=["dataflow", "functional"])
def functional(request):
    return request.param


@pytest.fixture(params=[growing_loop, steady_loop, uneven_branches, mapped, called_twice, flattened])
def graph(request, functional):
    return graph_of(lambda x: request.param(x) + 0, [None, 3], functional=functional)


def test_inferred_shapes_hold_at_run_time_and_know_what_tensorflow_knows(graph):
    module = gx.load(graph)
    gx.transform(module, "infer-shapes(annotate=true, trust_hints=false)")
    ours, batch_name = module.graph.value("y").shape, module.graph.value("x").shape[0]
    for batch, y in zip(BATCHES, run(gx.to_graph_def(module), STEPS), strict=True):
        claimed = [len(batch) if dim == batch_name else dim if isinstance(dim, int) else None for dim in ours]
        assert tf.TensorShape(claimed).is_compatible_with(y.shape)
    assert tf.TensorShape(module.graph.value("y").type.anonymous().shape).is_subtype_of(
        graph.get_tensor_by_name("y:0").shape
    )


@pytest.mark.parametrize(
    "pipeline",
    [
        "infer-shapes tie-dynamic-shapes",
        "infer-shapes tie-dynamic-shapes(share=true) standard",
        "standard infer-shapes(annotate=true) tie-dynamic-shapes(share=true) unwrap-islands",
    ],
)
def test_tied_graphs_give_the_same_results(graph, pipeline):
    tied = convert(graph, pipeline)
    assert b"_graphxform_tie" in tied.SerializeToString()
    assert_same_behaviour(graph, tied, STEPS)


def test_a_reshaped_input_takes_the_new_size():
    module = gx.load(TESTDATA / "classifier.pb")
    gx.transform(module, 'set-input-shape(name=image, shape="batch,?,12,3")')
    with session(v1.GraphDef.FromString(gx.to_graph_def(module).SerializeToString())) as running:
        assert running.graph.get_tensor_by_name("conv1/Relu:0").shape.as_list() == [None, None, 12, 4]
        assert running.run("logits:0", {"image:0": np.ones((2, 5, 12, 3))}).shape == (2, 10)


@pytest.mark.parametrize("islands", ["", "wrap-islands"])
def test_shared_queries_do_not_outlive_the_input_shape_that_proved_them(islands):
    with building() as graph:
        tf.transpose(placeholder("x"), [1, 0], name="y")
    tied = convert(graph, f'set-input-shape(name=x, shape="n,n") tie-dynamic-shapes(share=true) {islands}')
    reshaped = convert(tied, 'set-input-shape(name=x, shape="?,3") infer-shapes(annotate=true)')
    assert_same_behaviour(graph, reshaped, STEPS)


def test_sharing_allows_every_feed_that_tensorflow_does():
    with building() as graph:
        start, invariants = (0, placeholder("x", shape=[None, 3])), (tf.TensorShape([]), tf.TensorShape([None, None]))
        loose = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, -y), start, invariants)[1]
        tf.add(tf.identity(loose, name="h"), tf.ones([3]), name="y")
    tied = convert(graph, "infer-shapes tie-dynamic-shapes(share=true)", inputs=["h"])
    assert_same_behaviour(graph, tied, [("y:0", {"h:0": np.ones((2, 1), np.float32)})])


def test_a_tied_dataflow_loop_still_converts_to_tflite(tmp_path):
    with building() as graph:
        tf.identity(steady_loop(placeholder("x", shape=[None, 3])), name="y")
    (tmp_path / "tied.pb").write_bytes(convert(graph, "infer-shapes tie-dynamic-shapes").SerializeToString())
    converter = v1.lite.TFLiteConverter.from_frozen_graph(str(tmp_path / "tied.pb"), ["x"], ["y"])
    interpreter = tf.lite.Interpreter(model_content=converter.convert())
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], BATCHES[0])
    interpreter.invoke()
    result = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    np.testing.assert_allclose(result, run(graph, STEPS[:1])[0], atol=1e-5)
