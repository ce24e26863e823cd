"""What `--target openvino` lets through is right in OpenVINO."""

import shlex
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.support import building, placeholder, run
from tests.support import invoke

pytest.importorskip("openvino")

from tests.oracle.export.rows import F32, I32
from tests.oracle.targets.openvino_limits import ROWS
from tests.oracle.targets.openvino_trials import compiled, verdicts

PIPELINE = "deploy legalize-ops(target=openvino)"
# OpenVINO gets these wrong as they are, and none may be refused.
REWRITTEN = {
    *"""swapping stopping_early items scanned ScatterNd ReverseV2 MatMul Sum Max Min NonMaxSuppressionV3 Log1p LRN
    CombinedNonMaxSuppression FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars
    SparseTensorDenseAdd collected mapped_over_found partly_overwritten dct""".split(),
    *("first of Unique", "on sizes", "padded pools", "hard suppression", "pool without places"),
}
X = np.float32([[0.5, -1, 2, 0]])


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_an_op_is_right_or_refused(row):
    for dtype in [dtype for dtype in row.dtypes if dtype in (F32, I32)] or row.dtypes[:1]:
        found = verdicts(row, dtype, PIPELINE)
        assert not [verdict.fault for verdict in found if verdict.fault]
        assert found or row.name not in REWRITTEN or dtype != F32


def with_hard_outputs():
    """A later port, one that is read, a constant, a copy of an input, and the shape of an input that is not read."""
    with building() as graph:
        x, unread = placeholder("x", shape=X.shape), placeholder("unread", shape=[2])
        tf.nn.top_k(tf.tanh(x, "scores"), 2, name="top")
        tf.constant([1.0, 2.0], name="fixed")
        tf.identity(x, "copy")
        tf.raw_ops.Shape(input=unread, name="size")
    gx.save(gx.load(graph), "in.pb")
    return graph, ["scores", "top", "top:1", "fixed", "copy", "size"]


def test_the_printed_command_keeps_every_output_and_compare_runs_its_file(scratch_folder):
    graph, names = with_hard_outputs()
    [outcome] = gx.convert("in.pb", "out.pb", runtime="openvino", outputs=names)
    subprocess.run([sys.executable, "-m", "openvino.tools.ovc", *shlex.split(outcome.next_command)[1:]], check=True)
    feeds = {"x": X, "unread": X[0, :2]}
    results = compiled("out.xml")(feeds)
    for name in names:
        [wanted] = run(graph, [(name if ":" in name else f"{name}:0", {f"{k}:0": v for k, v in feeds.items()})])
        np.testing.assert_allclose(results[name], wanted, rtol=1e-6)
    assert invoke("compare", "in.pb", "out.xml", "--outputs", "scores,copy").exit_code == 0
    with building() as other:
        tf.sigmoid(placeholder("x", shape=X.shape), "scores")
    gx.save(gx.load(other), "other.pb")
    assert invoke("compare", "other.pb", "out.xml", "--outputs", "scores").exit_code == 1
