import json
import os
import subprocess
import sys

import numpy as np
import pytest
from google.protobuf import text_format
from tensorboard.compat.proto.op_def_pb2 import OpList

import graphxform as gx
from tests.support import F32, I32, VARIANT, TensorProto, const, graph_def, load, node, op, placeholder, transformed

TWIN = """name: "Twin" input_arg { name: "x" type_attr: "T" } attr { name: "T" type: "type" }
          output_arg { name: "left" type_attr: "T" } output_arg { name: "right" type: DT_INT32 }"""
SOURCE = graph_def(placeholder("x", sizes=[None, 3]), op("t", "Twin", "x"), op("y", "Relu", "t"))

pytestmark = pytest.mark.usefixtures("scratch_registries")


def test_a_registered_op_has_types_and_moves_into_islands():
    gx.register_op(TWIN)
    module = gx.load(SOURCE)
    assert [value.dtype for value in module.graph["t"].outputs] == [F32, I32]
    assert (gx.can_duplicate(module.graph["t"]), gx.can_have_side_effects(module.graph["t"])) == (True, False)
    gx.transform(module)
    assert list(gx.to_graph_def(module).library.function[0].node_def[1].input) == ["t:left:0"]


def test_effects_and_a_shape_rule_can_be_given():
    gx.register_op(TWIN, has_side_effects=True, shape_rule=lambda op: [op.shape(0)[::-1], ()])
    graph = transformed(SOURCE, "infer-shapes").graph
    assert graph.value("y").shape == graph.value("x").shape[::-1]
    assert (gx.can_duplicate(graph["t"]), gx.can_have_side_effects(graph["t"])) == (False, True)


def test_a_folder_serves_shape_inference():
    gx.register_op(TWIN)
    gx.register_folder("Twin")(lambda op, x: [x, x * 2])
    nodes = [placeholder("x"), const("c", 2, 3, dtype=I32), op("t", "Twin", "c", T=I32), op("y", "Reshape", "x", "t:1")]
    assert transformed(graph_def(*nodes), "infer-shapes").graph.value("y").shape == (4, 6)


@pytest.mark.parametrize("op_def", ['name: "Relu"', "nme: 1", "", 3])
def test_what_cannot_be_registered(op_def):
    with pytest.raises(gx.EditError):
        gx.register_op(op_def)


def test_a_decoder_opens_opaque_constants():
    variant = TensorProto(dtype=VARIANT, variant_val=[{"type_name": "Bytes", "metadata": b"\x01\x02"}])
    tensor = load(node("c", "Const", dtype=VARIANT, value=variant)).graph["c"].attrs["value"]
    with pytest.raises(gx.Error, match="cannot hold"):
        tensor.numpy()
    gx.register_decoder(lambda opaque: np.frombuffer(opaque.to_proto().variant_val[0].metadata, np.uint8))
    assert tensor.numpy().tolist() == [1, 2]


def convert(folder, *arguments):
    return python(folder, "-m", "graphxform", "convert", "in.pb", "out.pb", "--json", *arguments)


def python(folder, *arguments):
    (folder / "in.pb").write_bytes(SOURCE.SerializeToString())
    command = [sys.executable, *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("binary", [False, True])
def test_op_defs_takes_an_op_list(tmp_path, binary):
    text = f'op {{ {TWIN} }} op {{ name: "Relu" }}'
    (tmp_path / "ops").write_bytes(text_format.Parse(text, OpList()).SerializeToString() if binary else text.encode())
    assert json.loads(convert(tmp_path, "--op-defs", "ops").stdout)["passes"][-1]["skipped"] == {}


def test_a_graph_is_not_an_op_list(tmp_path):
    result = convert(tmp_path, "--op-defs", "in.pb")
    assert (result.returncode, result.stderr.startswith("Error: in.pb: not an OpList")) == (1, True)


def install_plugin(folder, source):
    (folder / "twins.py").write_text(source)
    (folder / "twins-1.dist-info").mkdir()
    (folder / "twins-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: twins\nVersion: 1\n")
    (folder / "twins-1.dist-info/entry_points.txt").write_text("[graphxform.plugins]\ntwins = twins\n")


def test_a_plugin_adds_ops_and_passes(tmp_path):
    counter = "class Count(gx.Pass):\n def run(self, m, c): c.changed('outputs', len(m.graph['t'].outputs))"
    install_plugin(tmp_path, f"import graphxform as gx\ngx.register_op({TWIN!r})\n@gx.register_pass\n{counter}")
    assert json.loads(convert(tmp_path, "-p", "count").stdout)["passes"][0]["changes"] == {"outputs": 2}
    assert json.loads(convert(tmp_path).stdout)["passes"][-1]["skipped"] == {}


def test_a_broken_plugin_is_named(tmp_path):
    install_plugin(tmp_path, "1 / 0")
    assert "the plugin 'twins' failed to load: ZeroDivisionError" in convert(tmp_path).stderr


def test_a_plugin_does_not_replace_what_the_program_registered(tmp_path):
    hooks = "import graphxform as gx\ngx.register_op({!r}, has_side_effects={}, shape_rule=lambda op: ({},))\n"
    install_plugin(tmp_path, hooks.format(TWIN, False, 1))
    use = "m = gx.load('in.pb'); gx.transform(m, 'infer-shapes'); t = m.graph['t']\n"
    report = "print(t.outputs[0].shape, gx.can_have_side_effects(t))"
    assert python(tmp_path, "-c", hooks.format(TWIN, True, 2) + use + report).stdout == "(2,) True\n"


def test_a_plugin_that_fails_half_way_is_reported_every_time(tmp_path):
    install_plugin(tmp_path, "from graphxform.dialect.registry import find_op\nfind_op('Other')\n1 / 0")
    twice = "import graphxform as gx\nfor _ in 'ab':\n try: gx.load('in.pb')\n except gx.Error as e: print(e)"
    assert python(tmp_path, "-c", twice).stdout.count("failed to load") == 2
