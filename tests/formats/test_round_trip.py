import tracemalloc

import numpy as np
import pytest
from google.protobuf import text_format
from hypothesis import given

import graphxform as gx
from tests.strategies import graph_defs
from tests.support import TESTDATA, GraphDef, graph_def, placeholder, unary

UNKNOWN_FIELD = b"\xf8\x07\x2a"

ODDITIES = r"""
node { name: "late" op: "AddN" input: "^x" input: "x:0" input: "x" input: "^x" input: "gone:3"
       attr { key: "unset" value {} }
       attr { key: "mixed" value { list { i: 1 s: "\377" } } }
       attr { key: "named" value { shape { dim { size: -7 name: "batch" } } } }
       experimental_debug_info { original_node_names: "early" }
       experimental_type { type_id: TFT_PRODUCT } }
node { name: "x" op: "Mystery" device: "/job:a" }
node { name: "odd name\033" op: "NoOp" }
library {
  function {
    signature { name: "f" description: "words" is_stateful: true control_output: "absent"
                input_arg { name: "a" type_attr: "T" } input_arg { name: "b" type: DT_FLOAT is_ref: true }
                output_arg { name: "r" type_attr: "T" } output_arg { name: "unreturned" type: DT_FLOAT }
                attr { name: "T" type: "type" } }
    node_def { name: "m" op: "Mystery" input: "a" input: "b:0" attr { key: "T" value { placeholder: "T" } } }
    ret { key: "r" value: "m:whatever:2" } ret { key: "surplus" value: "a" }
    control_ret { key: "undeclared" value: "m" }
    arg_attr { key: 0 value {} } arg_attr { key: 9 value {} }
    resource_arg_unique_id { key: 1 value: 0 }
  }
  function { node_def { name: "nameless" op: "NoOp" } }
  gradient { function_name: "f" gradient_func: "elsewhere" }
  registered_gradients { gradient_func: "f" registered_op_type: "Op" }
}
versions { producer: 5 min_consumer: 2 bad_consumers: 3 }
version: 1
debug_info { files: "model.py" }
"""


@pytest.mark.parametrize("name", ["classifier.pb", "functional.pb", "dataflow.pbtxt"])
@pytest.mark.parametrize("suffix", [".pb", ".pbtxt"])
def test_files_come_back_equal(name, suffix, tmp_path):
    data = (TESTDATA / name).read_bytes()
    original = text_format.Parse(data, GraphDef()) if name.endswith("txt") else GraphDef.FromString(data)
    target = tmp_path / f"out{suffix}"
    gx.save(gx.load(TESTDATA / name), target)
    parse = GraphDef.FromString if suffix == ".pb" else lambda text: text_format.Parse(text, GraphDef())
    assert parse(target.read_bytes()) == original


@pytest.mark.parametrize("pipeline", ["none", "consolidate-attrs legalize-types"])
def test_nothing_odd_is_lost(pipeline):
    original = text_format.Parse(ODDITIES, GraphDef())
    module = gx.load(original)
    gx.transform(module, pipeline)
    assert gx.to_graph_def(module) == original


@pytest.mark.parametrize("original", [GraphDef(), GraphDef(library={}), graph_def(functions=[unary("f")] * 2)])
def test_absence_and_repeats_are_kept(original):
    assert gx.to_graph_def(gx.load(original)) == original


def test_unknown_fields_are_kept_everywhere_and_text_refuses_to_drop_them(tmp_path):
    original = graph_def(placeholder("x"), functions=[unary("f")])
    f = original.library.function[0]
    places = [original, original.node[0], original.node[0].attr["dtype"], original.library, f, f.signature]
    for message in [*places, f.signature.input_arg[0], f.node_def[0], f.arg_attr[0]]:
        message.MergeFromString(UNKNOWN_FIELD)
    module = gx.load(original.SerializeToString())
    assert gx.to_graph_def(module).SerializeToString().count(UNKNOWN_FIELD) == 9
    assert gx.to_graph_def(module) == original
    with pytest.raises(gx.SaveError, match="text would lose"):
        gx.save(module, tmp_path / "out.pbtxt")


def test_concatenated_messages_merge():
    first, second = graph_def(placeholder("x"), functions=[unary("f")]), graph_def(functions=[unary("g")])
    data = first.SerializeToString() + second.SerializeToString()
    assert gx.to_graph_def(gx.load(data)) == GraphDef.FromString(data)


@given(graph_defs())
def test_random_graphs_come_back_equal(original):
    assert gx.to_graph_def(gx.load(original)) == original


def test_weights_are_never_copied(tmp_path):
    module = gx.Module()
    weights = module.graph.constant(np.ones(1 << 23, np.uint8), "quint8", name="w")
    module.graph.add("Shape", [weights])
    gx.save(module, tmp_path / "in.pb")
    gx.transform(module)  # so that the passes' imports are not measured
    tracemalloc.start()
    try:
        module = gx.load(tmp_path / "in.pb")
        assert module.graph["w"].attrs["value"].shape == (1 << 23,)
        gx.transform(module)
        gx.save(module, tmp_path / "out.pb")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * (1 << 23)
