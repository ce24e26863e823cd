"""What the rows of XLA's ops do not show: their shapes, and what is refused."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from graphxform.analysis.shapes import Shapes
from tests.oracle.export.rows import F32, I32, Case
from tests.oracle.export.xla_rows import ROWS, ops, scalars
from tests.oracle.support import graph_of


@pytest.mark.parametrize("row", [row for row in ROWS if row.name.startswith("Xla")], ids=lambda row: row.name)
def test_static_shapes_are_inferred(row):
    case = Case(row, row.dtypes[:1])
    run = case.runs()[0]
    module = gx.load(case.fixed(run))
    shapes = Shapes(module, trust_hints=False)
    assert not shapes.contradictions
    for name, result in run.results.items():
        if (output := module.graph[name]).inputs[0].node.op != "XlaBroadcastHelper":
            assert shapes[output.outputs[0]].type.shape == np.shape(result), name


def sorted_by(comparator):
    return lambda x: ops.xla_variadic_sort([x], 0, scalars(comparator, F32, F32), True)[0]


def last_largest(x):
    def reducer(value, place, other, other_place):
        wins = (value > other) | (tf.equal(value, other) & (place > other_place))
        return tf.where(wins, value, other), tf.where(wins, place, other_place)

    return ops.xla_variadic_reduce_v2([x, tf.range(4)], [-np.inf, 0], [0], scalars(reducer, F32, I32, F32, I32))[1]


REFUSED = {
    "twice one operand": (lambda x: ops.xla_reduce(x, 0.0, [0], scalars(lambda a, _: a + a, F32, F32)), "is none of"),
    "the last position": (last_largest, "neither an argmax"),
    "by size": (sorted_by(lambda a, b: abs(a) < abs(b)), "its comparator"),
    "tied beyond a bound": (sorted_by(lambda a, b: tf.minimum(a, 1e6) < tf.minimum(b, 1e6)), "its comparator"),
    "StableHLO": (
        lambda x: ops.xla_call_module([x], version=9, module=b"", Sout=[[4]], Tout=[F32])[0],
        "holds StableHLO.*native_serialization=False",
    ),
}


@pytest.mark.parametrize("format", ["onnx", "tflite"])
@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_recognized_is_refused(name, format, tmp_path):
    build, reason = REFUSED[name]
    with pytest.raises(gx.Error, match=reason):
        gx.save(gx.load(graph_of(build, [4]).as_graph_def()), tmp_path / f"model.{format}")
