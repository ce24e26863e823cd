"""`check` against TensorFlow's importer."""

import pytest
import tensorflow as tf

import graphxform as gx
from tests.inspection.faulty import CASES
from tests.oracle.support import X, run, v1


def imports(message):
    try:
        with tf.Graph().as_default():
            tf.import_graph_def(v1.GraphDef.FromString(message.SerializeToString()), name="")
    except (ValueError, TypeError, tf.errors.OpError):
        return False
    return True


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_is_tensorflows_and_the_fix_works(name):
    message = CASES[name][0]
    [verdict] = gx.check(message).models
    assert verdict.loads == imports(message)
    if fix := verdict.problems[0].fix:
        module = gx.load(message)
        gx.transform(module, fix)
        assert imports(gx.to_graph_def(module))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[2] == "run"])
def test_the_other_errors_fail_when_run(name):
    message = v1.GraphDef.FromString(CASES[name][0].SerializeToString())
    with pytest.raises(tf.errors.OpError):
        run(message, [(f"{message.node[-1].name}:0", {"x:0": X} if message.node[0].name == "x" else {})])
