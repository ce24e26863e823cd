"""Loading TensorFlow's own objects, and sharing a process with it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.support import X, assert_equal, building, islands, placeholder, run, v1


@pytest.mark.parametrize("as_message", [False, True], ids=["Graph", "GraphDef"])
def test_a_graph_comes_back_equal_in_tensorflows_class(as_message):
    with building(functional=True) as graph:
        tf.map_fn(tf.sin, placeholder("x", shape=[3]))
    original = graph.as_graph_def()
    result = gx.to_graph_def(gx.load(original if as_message else graph))
    assert type(result) is v1.GraphDef
    assert result == original


def test_a_concrete_function_brings_its_inputs_and_outputs():
    function = tf.function(lambda a, b: (tf.sin(a), a * b), autograph=False)
    concrete = function.get_concrete_function(tf.TensorSpec([3]), tf.TensorSpec([]))
    module = gx.load(concrete)
    assert (module.inputs, module.outputs) == (["a:0", "b:0"], [tensor.name for tensor in concrete.outputs])
    gx.transform(module)
    result = gx.to_graph_def(module)
    assert type(result) is v1.GraphDef
    assert len(islands(result)) == 2
    steps = [(module.outputs[0], {"a:0": X}), (module.outputs[1], {"a:0": X, "b:0": 2})]
    assert_equal(run(result, steps), [value.numpy() for value in concrete(tf.constant(X), tf.constant(2.0))])


def test_a_concrete_function_keeps_its_captures_and_its_writes():
    total = tf.Variable(1.0)

    def add(x):
        total.assign_add(x)
        return tf.square(x)

    concrete = tf.function(add, autograph=False).get_concrete_function(tf.TensorSpec([]))
    module = gx.load(concrete)
    gx.transform(module)
    result = gx.to_graph_def(module)
    imported = v1.wrap_function(lambda: tf.import_graph_def(result, name=""), []).prune(module.inputs, module.outputs)
    assert imported(tf.constant(3.0), total.handle)[0].numpy() == 9
    assert total.numpy() == 4
    assert islands(result)


def test_a_tf_function_is_refused_with_advice():
    with pytest.raises(gx.LoadError, match="get_concrete_function"):
        gx.load(tf.function(tf.sin))


IMPORTS = ["import graphxform as gx; gx.Module().graph.constant(1.0)", "import tensorflow as tf"]
SCRIPT = """
with tf.Graph().as_default() as graph:
    tf.square(tf.constant(3.0), name="y")
module = gx.load(graph)
gx.transform(module)
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    print(session.run(tf.import_graph_def(gx.to_graph_def(module), return_elements=["y:0"]))[0])
"""


def test_either_import_order():
    def run_script(imports):
        command = [sys.executable, "-c", "\n".join([*imports, SCRIPT])]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    with ThreadPoolExecutor() as pool:
        for done in pool.map(run_script, [IMPORTS, IMPORTS[::-1]]):
            assert (done.returncode, done.stdout.strip()) == (0, "9.0"), done
