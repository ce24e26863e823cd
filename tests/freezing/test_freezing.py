"""Freezing and packing, as far as they can be judged without TensorFlow."""

import random
import shutil
from functools import partial

import pytest

import graphxform as gx
from graphxform import wire
from graphxform.formats.checkpoint import Checkpoint
from graphxform.formats.messages import message_class
from graphxform.formats.sorted_table import checksum, decompress_snappy
from tests.batch.support import GRAPH, contents, make_tree, write
from tests.support import F32, TESTDATA, invoke, load, node, op, shape

KEY = "weights/.ATTRIBUTES/VARIABLE_VALUE"
SHARD = "variables/variables.data-00000-of-00001"


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(TESTDATA / "saved_model", tmp_path / "model")


command = partial(invoke, "convert")


def signature(module, name="serving_default"):
    return gx.to_meta_graph_def(module).signature_def[name]


def test_freezing_leaves_the_module_as_it_was(model):
    module, report = gx.load(model), gx.Report()
    before = gx.to_meta_graph_def(module)
    frozen = gx.freeze(module, report=report)
    assert gx.to_meta_graph_def(module) == before
    assert (frozen.inputs, frozen.outputs) == (["x:0"], ["labels:0", "scores:0"])
    assert frozen.graph["weights"].attrs["value"].tolist() == [2, -1]
    assert len(frozen.functions) == 2
    assert "feed the path of the asset 'labels.txt'" in str(report)


@pytest.mark.parametrize("location", ["", "variables", "variables/variables", "variables/variables.index", SHARD])
def test_a_checkpoint_is_found_by_any_of_its_paths(model, location):
    assert Checkpoint(model / location).read(KEY).numpy().tolist() == [2, -1]


@pytest.mark.parametrize(("damage", "cause"), [(b"\1" * 999, "fails its checksum"), (b"", "cut short")])
def test_damage_names_the_file_and_the_tensor_and_nothing_is_written(model, tmp_path, damage, cause):
    (model / SHARD).write_bytes(damage)
    result = command(model, tmp_path / "out.pb")
    assert result.exit_code == 1
    assert all(part in result.output for part in (SHARD, KEY, cause))
    assert not (tmp_path / "out.pb").exists()


@pytest.mark.parametrize("mended", [False, True], ids=["raw", "with a right checksum"])
def test_a_damaged_index_is_a_load_error(model, mended):
    index, rng, failures = model / "variables/variables.index", random.Random(0), 0
    sound = index.read_bytes()
    end = next(n for n in range(len(sound)) if checksum(sound[:n]).to_bytes(4, "little") == sound[n : n + 4] and n)
    for _ in range(150):
        data = bytearray(sound)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(end if mended else len(data))] = rng.randrange(256)
        if mended:
            data[end : end + 4] = checksum(bytes(data[:end])).to_bytes(4, "little")
        index.write_bytes(data)
        try:
            checkpoint = Checkpoint(model)
            assert checkpoint.read(KEY).numpy().tolist() == [2, -1] or mended
            checkpoint.read("_CHECKPOINTABLE_OBJECT_GRAPH")
        except gx.LoadError as error:
            assert "variables/variables" in str(error)
            failures += 1
    assert failures > 75


def test_snappy_literals_and_copies():
    long = bytes(range(100))
    copies = b"\x09\x02" + b"\x0a\x6c\x00" + b"\x03\x01\x00\x00\x00"
    assert decompress_snappy(b"\x70\xf0\x63" + long + b"\x04ab" + copies) == long + b"abababab\0\1\2\2"
    for damaged in (b"\x05\x04ab", b"\x04\x01\x01", b"\x01\x08a"):
        with pytest.raises(ValueError, match="malformed"):
            decompress_snappy(damaged)


def test_too_large_a_result_is_refused_before_reading(model, monkeypatch):
    monkeypatch.setattr(Checkpoint, "size", lambda *_: wire.MAX_MESSAGE_BYTES + 1)
    with pytest.raises(gx.SaveError, match=r"the variables take .* GiB"):
        gx.freeze(gx.load(model))


def test_a_bare_graph_takes_tensors_by_the_names_of_its_variables(model):
    def graph(size):
        return load(node(KEY, "VariableV2", dtype=F32, shape=shape([size])), op("y", "Neg", KEY))

    assert gx.freeze(graph(2), checkpoint=model, outputs="y").graph[KEY].op == "Const"
    model /= "variables"
    for file in list(model.iterdir()):
        file.rename(file.with_stem("best"))
    assert gx.freeze(graph(2), checkpoint=model, outputs="y").graph[KEY].op == "Const"
    with pytest.raises(gx.LoadError, match="is tensor<2xf32>, but"):
        gx.freeze(graph(3), checkpoint=model, outputs="y")
    with pytest.raises(gx.LoadError, match="no checkpoint beside it"):
        gx.freeze(graph(2), outputs="y")
    with pytest.raises(gx.PassError, match="freeze the graph first"):
        gx.pack(graph(2))


def test_an_asset_whose_file_is_not_known_cannot_be_packed(model):
    with pytest.raises(gx.PassError, match="no loader would feed"):
        gx.pack(gx.load(gx.to_graph_def(gx.freeze(gx.load(model)))))


def test_packing_states_a_tag_a_method_and_types(tmp_path):
    gx.save(gx.pack(gx.load(GRAPH), tags="serve,gpu", signature="s", outputs={"out": "y"}), tmp_path / "1.0")
    packed = gx.load(tmp_path / "1.0")
    stated = signature(packed, "s")
    assert (packed.tags, stated.method_name) == (("serve", "gpu"), "tensorflow/serving/predict")
    assert (stated.inputs["x"].name, stated.outputs["out"].name, stated.outputs["out"].dtype) == ("x:0", "y:0", F32)
    assert (tmp_path / "1.0/variables").is_dir()


def test_packing_keeps_the_class_of_the_graph_def():
    foreign = message_class("GraphDef").FromString(GRAPH.SerializeToString())
    assert gx.to_graph_def(gx.pack(gx.load(foreign))) == foreign


def test_a_tree_changes_its_containers_and_resumes(tmp_path):
    tree, out = make_tree(tmp_path / "tree"), tmp_path / "out"

    def statuses(target, **options):
        outcomes = gx.convert(tree, target, "none", resume=True, exclude="*.pbtxt", **options)
        return {
            outcome.target.relative_to(target).as_posix(): outcome.status
            for outcome in outcomes
            if outcome.status != "skipped"
        }

    names = ["a.pb", "run/model.pb", "served/1.pb", "served/2.pb"]
    assert statuses(out, to="graphdef") == dict.fromkeys(names, "converted")
    assert statuses(out, to="graphdef") == dict.fromkeys(names, "up-to-date")
    assert statuses(out, to="graphdef", signature="default") == dict.fromkeys(names, "converted")
    names = ["a", "run/model", "served/1", "served/2"]
    assert statuses(tmp_path / "packed", to="saved-model") == dict.fromkeys(names, "converted")
    assert list(signature(gx.load(tmp_path / "packed/run/model")).outputs) == ["y"]


def test_two_models_never_share_an_output(tmp_path):
    for name in ("a.pb", "a.graphdef"):
        write(tmp_path / "tree" / name, GRAPH.SerializeToString())
    outcomes = gx.convert(tmp_path / "tree", tmp_path / "out", to="saved-model")
    assert [outcome.status for outcome in outcomes] == ["converted", "failed"]


def test_packing_never_overwrites_its_input(tmp_path):
    write(tmp_path / "saved_model.pb", GRAPH.SerializeToString())
    before = contents(tmp_path)
    assert command(tmp_path / "saved_model.pb", tmp_path, "--to", "saved-model").exit_code == 1
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("target", "file"), [("model/f.pbtxt", "model/f.pbtxt"), ("out/", "out/model.pb")])
def test_where_a_frozen_graph_goes(model, tmp_path, target, file):
    assert command(model, f"{tmp_path}/{target}", "--to", "graphdef").exit_code == 0
    assert not gx.load(tmp_path / file).exports.is_meta_graph


@pytest.mark.parametrize(
    ("target", "flags", "message"),
    [
        ("out.pb", ["--signature", "serving"], "did you mean 'serving_default'"),
        ("out", ["--signature", "serving_default"], "only for freezing or packing"),
        ("out", ["--restore-op", "save/restore_all"], "only for freezing"),
        ("out.pb", ["--restore-op", "StatefulPartitionedCal"], "did you mean"),
        ("model", ["--to", "graphdef", "--in-place"], "in place"),
    ],
)
def test_wrong_usage(model, tmp_path, target, flags, message):
    result = command(model, tmp_path / target, *flags)
    assert (result.exit_code, message in result.output) == (2, True)
