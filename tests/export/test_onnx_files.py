"""What an ONNX file holds, and how it is asked for. `tests/oracle/export` checks the numbers."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from onnx.reference import ReferenceEvaluator

import graphxform as gx
from benchmarks.graphs import nested_conditionals
from graphxform.export.onnx import file
from graphxform.formats import checkpoint
from tests.support import BOOL, F32, I32, array, chain, const, graph_def, invoke, node, op, placeholder, saved, shape

pytestmark = pytest.mark.usefixtures("scratch_checkout")
WINDOW = {"strides": [1, 1, 1, 1], "padding": "SAME"}


def checked(path="out.onnx"):
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def written(source, *options):
    result = invoke("convert", source, "out.onnx", *options)
    assert result.exit_code == 0, result.output
    return checked()


def ends(infos):
    return {
        each.name: [dim.dim_param or dim.dim_value or None for dim in each.type.tensor_type.shape.dim] for each in infos
    }


def ops(model):
    return [each.op_type for each in model.graph.node]


def test_our_schema_is_part_of_onnxs():
    def fields(messages):
        own = {(message.name, each.name, each.number, each.label) for message in messages for each in message.field}
        return own.union(*(fields(message.nested_type) for message in messages))

    ours, theirs = (
        fields(FileDescriptorProto.FromString(model.DESCRIPTOR.file.serialized_pb).message_type)
        for model in (file.message_class("ModelProto"), onnx.ModelProto)
    )
    assert ours and ours <= theirs


def test_writing_imports_neither_onnx_nor_tensorflow():
    script = "import sys, graphxform as gx; gx.convert('testdata/classifier.pb', 'out.onnx'); print(*sys.modules)"
    assert {"onnx", "onnxruntime", "tensorflow"}.isdisjoint(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )
    assert "Conv" in ops(checked())


def test_every_way_to_ask_gives_the_same_bytes():
    Path("tree").mkdir()
    source = saved(*chain("Relu", "Erfc"), name="tree/m.pb")
    written(source)
    module = gx.load(source)
    gx.save(module, "saved.onnx")
    gx.convert(source, "named", to="onnx")
    gx.convert("tree", "mirror", to="ONNX")
    assert len({Path(name).read_bytes() for name in ("out.onnx", "saved.onnx", "named", "mirror/m.onnx")}) == 1
    assert gx.to_graph_def(module) == graph_def(*chain("Relu", "Erfc"))


def test_a_signatures_keys_are_the_names():
    gx.convert(saved(*chain("Relu")), "model", "none", to="saved-model", inputs="image=x", outputs="scores=y")
    graph = written("model").graph
    assert (ends(graph.input), ends(graph.output)) == ({"image": [2, 3]}, {"scores": [2, 3]})


@pytest.mark.parametrize("by_next_command", [False, True])
def test_every_port_of_a_final_node_is_an_output(by_next_command):
    source = saved(placeholder("x", F32, [1, 4]), const("k", 2, dtype=I32), op("top", "TopKV2", "x", "k"))
    if by_next_command:
        invoke(*shlex.split(gx.convert(source, "out.pb", runtime="onnx")[0].next_command)[1:])
    assert list(ends((checked() if by_next_command else written(source)).graph.output)) == ["top", "top:1"]


def test_an_input_that_folding_leaves_unread_stays():
    nodes = [*chain("Relu"), placeholder("like", F32, [5]), op("size", "Size", "like")]
    assert list(ends(written(saved(*nodes), "--outputs", "y,size", "--keep", "x").graph.input)) == ["x", "like"]


def test_open_dimensions_stay_open_and_share_their_names():
    nodes = [placeholder("x", F32, [None, None]), op("y", "Tanh", "x")]
    graph = written(saved(*nodes), "--input-shape", "x=batch,?").graph
    [rows, columns] = ends(graph.input)["x"]
    assert (rows, ends(graph.output)["y"]) == ("batch", ["batch", columns]) and isinstance(columns, str)


def test_another_format_needs_no_barriers_against_grappler():
    sums = [const("one", 1.0), const("tiny", 1e-12), op("a", "AddV2", "x", "one"), op("b", "Identity", "a")]
    source = saved(placeholder("x", F32, [2]), *sums, op("y", "AddV2", "b", "tiny"))
    assert "grappler-barriers" in invoke("convert", source, "out.pb", "-p", "deploy").output
    assert "grappler-barriers" not in invoke("convert", source, "out.onnx").output


def test_an_input_keeps_its_default():
    default = node("scale", "PlaceholderWithDefault", "two", dtype=F32, shape=shape([]))
    model = written(saved(placeholder("x", F32, [1]), const("two", 2.0), default, op("y", "Mul", "x", "scale")))
    x, evaluator = np.float32([3]), ReferenceEvaluator(model)
    assert [evaluator.run(None, {"x": x} | more)[0] for more in ({}, {"scale": np.float32(5)})] == [6, 15]


def test_the_indices_of_a_scatter_are_not_taken_for_a_scalar():
    module = gx.Module()
    shapes = {"x": gx.Shape([4, 3]), "at": None, "new": gx.Shape([2, 3])}
    attrs = {
        name: {"dtype": "int32", "shape": shape} if shape else {"dtype": "int32"} for name, shape in shapes.items()
    }
    module.graph.add("TensorScatterUpdate", [module.graph.add("Placeholder", name=n, attrs=attrs[n]) for n in attrs])
    gx.transform(module, "legalize-ops(target=onnx)")
    assert module.graph["at"].outputs[0].shape


@pytest.mark.parametrize(("kind", "rank"), [("Conv2D", 4), ("AddV2", None)])
def test_an_input_of_unknown_rank(kind, rank):
    nodes = [
        placeholder("x"),
        array("w", np.ones((1, 1, 3, 3), "f")),
        op("y", kind, "x", "w", **(WINDOW if rank else {})),
    ]
    [x] = written(saved(*nodes)).graph.input
    assert len(x.type.tensor_type.shape.dim) == rank if rank else x.type.HasField("optional_type")


def test_a_predicate_of_unknown_rank_is_a_scalar():
    branches = [op("s", "Switch", "x", "p"), op("t", "Neg", "s:1"), op("m", "Merge", "s", "t", N=2)]
    model = written(saved(placeholder("x", sizes=[2]), placeholder("p", BOOL), *branches, op("y", "Relu", "m")))
    for taken, expected in [(True, [0, 2]), (False, [1, 0])]:
        [y] = ReferenceEvaluator(model).run(None, {"x": np.float32([1, -2]), "p": np.array(taken)})
        assert y.tolist() == expected


def test_conditionals_nest_only_as_deep_as_protobuf_reads():
    result = invoke("convert", saved(*nested_conditionals(32).node), "out.onnx")
    assert result.exit_code == 1 and "more than 31 deep" in result.stderr and not Path("out.onnx").exists()
    assert len(written(saved(*nested_conditionals(31).node)).graph.input) == 32


def convolutions(weights):
    nodes = [placeholder("n0", F32, [None, 8, 8, 16]), array("bias", np.ones(16, "f"))]
    for index, (kind, before) in enumerate([("Relu", "n0"), ("Sigmoid", "n1")], 1):
        nodes += [
            array(f"w{index}", weights + index),
            op(f"conv{index}", "Conv2D", before, f"w{index}", **WINDOW),
            op(f"biased{index}", "BiasAdd", f"conv{index}", "bias"),
            op(f"active{index}", kind, f"biased{index}"),
            op(f"n{index}", "AddV2", f"active{index}", f"conv{index}" if index == 2 else "bias"),
        ]
    return saved(*nodes)


def test_no_transposes_lie_between_convolutions():
    found = ops(written(convolutions(np.ones((3, 3, 16, 16), "f"))))
    assert (found[0], found[-1], found.count("Transpose")) == ("Transpose", "Transpose", 2)


@pytest.mark.parametrize(("step", "share"), [("convert-precision(dtype=float16)", 0.6), ("quantize-weights", 0.4)])
def test_small_weights_stay_small(step, share):
    source = convolutions(np.random.default_rng(0).normal(size=(3, 3, 16, 16)).astype("f"))
    gx.convert(source, "small.pb", step)
    assert written("small.pb").ByteSize() < share * written(source).ByteSize()


def test_weights_that_do_not_fit_go_beside_the_model(monkeypatch):
    source = convolutions(np.random.default_rng(0).normal(size=(3, 3, 16, 16)).astype("f"))
    whole = [each.raw_data for each in written(source).graph.initializer]
    monkeypatch.setattr(file, "MAX_BYTES", 5000)
    assert [each.raw_data for each in written(source).graph.initializer] == whole
    assert Path("out.onnx").stat().st_size < 5000 < Path("out.onnx.data").stat().st_size
    assert "several files" in invoke("convert", source, "-", "--to", "onnx").stderr


def test_variables_are_streamed_from_the_checkpoint(monkeypatch):
    options = ["--outputs", "scores"]
    whole = written("testdata/saved_model", *options)
    monkeypatch.setattr(checkpoint, "_VIEWED_BYTES", 0)
    monkeypatch.setattr(checkpoint.Checkpoint, "_array", None)
    assert written("testdata/saved_model", *options) == whole


@pytest.mark.parametrize("opset", [None, *range(17, 22)])
def test_the_opset_is_the_lowest_that_will_do(opset):
    options = ["--opset", opset] if opset else []
    assert written(saved(*chain("Relu")), *options).opset_import[0].version == (opset or 17)
    Path("out.onnx").unlink()
    source = saved(placeholder("x", I32, [2]), node("y", "BitwiseAnd", "x", "x", T=I32))
    if opset == 17:
        assert "give --opset 18" in invoke("convert", source, "out.onnx", *options).stderr
        assert not Path("out.onnx").exists()
    else:
        assert written(source, *options).opset_import[0].version == (opset or 18)


@pytest.mark.parametrize("line", ["out.onnx --opset 9", "out.pb --opset 17", "out.onnx --target tflite"])
def test_wrong_usage(line):
    assert invoke("convert", saved(*chain("Relu")), *line.split()).exit_code == 2


def test_an_op_without_a_translation_is_refused_or_custom_or_registered():
    source = saved(*chain("Relu", "Digamma"))
    assert "'y': onnx has no Digamma" in invoke("convert", source, "out.onnx").stderr and not Path("out.onnx").exists()
    with pytest.raises(gx.Error, match="onnx has no Digamma"):
        gx.save(gx.load(source), "out.onnx")
    last = written(source, "--allow-unsupported").graph.node[-1]
    assert (last.domain, last.op_type) == ("org.tensorflow", "Digamma")
    gx.register_onnx_translation("Digamma")(lambda node, b, x: b.op("Log", x) - 0.5 / x)
    assert ops(written(source)) == ["Relu", "Log", "Div", "Sub"]


def test_a_translation_must_return_something():
    gx.register_onnx_translation("Digamma")(lambda node, b, x: None)
    assert "translation returns nothing" in invoke("convert", saved(*chain("Digamma")), "out.onnx").stderr


def test_exposed_state_comes_with_its_initial_value():
    model = written("testdata/streaming.pbtxt", "-p", "expose-state deploy")
    gx.convert("testdata/streaming.pbtxt", "out.pb", "expose-state deploy")
    initial = gx.load("out.pb").graph["state_initial/level"].attrs["value"]
    feeds = {
        name: np.ones([d if isinstance(d, int) else 1 for d in dims], "f")
        for name, dims in ends(model.graph.input).items()
    }
    np.testing.assert_array_equal(ReferenceEvaluator(model).run(["state_initial/level"], feeds)[0], initial)


def test_keys_need_not_be_legal_node_names():
    packed = gx.pack(gx.load(saved(*chain("Relu"))), inputs={"an input": "x"}, outputs={"score:1": "y"})
    gx.save(packed, "model")
    graph = written("model").graph
    assert (list(ends(graph.input)), list(ends(graph.output))) == (["an input"], ["score:1"])


def test_the_only_model_of_a_folder_becomes_the_file():
    Path("folder").mkdir()
    Path(saved(*chain("Relu"))).rename("folder/only.pb")
    assert ops(written("folder")) == ["Relu"]


def test_the_output_gate_holds():
    Path("testdata/classifier.pb").chmod(0o600)
    written("testdata/classifier.pb")
    assert Path("out.onnx").stat().st_mode & 0o077 == 0
