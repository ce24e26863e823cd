"""`--freeze`, the keys and assets of packed models, and the passes for signatures, without TensorFlow."""

import re
import shutil

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import graphxform as gx
from graphxform.cli import main
from graphxform.formats import serving
from graphxform.formats.checkpoint import Checkpoint
from graphxform.formats.messages import message_class
from graphxform.formats.signatures import signature_keys
from graphxform.formats.sorted_table import read_table, write_table
from tests.batch.support import GRAPH, contents, make_tree, meta_graph, write
from tests.support import F32, TESTDATA, graph_def, node, op, placeholder, shape

KEY = "weights/.ATTRIBUTES/VARIABLE_VALUE"


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "graph.pb", GRAPH.SerializeToString())
    return shutil.copytree(TESTDATA / "saved_model", tmp_path / "model")


def command(*arguments):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)])


def two_signatures():
    meta = meta_graph("serve")
    meta.graph_def.MergeFromString(graph_def(placeholder("u"), op("v", "Tanh", "u")).SerializeToString())
    meta.signature_def["other"].inputs["x"].name, meta.signature_def["other"].outputs["v"].name = "u:0", "v:0"
    return gx.load(meta)


@given(st.dictionaries(st.binary(max_size=200), st.binary(max_size=200), min_size=1))
def test_a_table_reads_back(table):
    assert read_table(write_table(table)) == table


def test_an_excerpt_has_only_its_tensors(model, tmp_path):
    whole = Checkpoint(model)
    for suffix, data in whole.excerpt([KEY]).items():
        write(tmp_path / f"part{suffix}", data)
    part = Checkpoint(tmp_path / "part")
    assert list(part.entries()) == [KEY]
    assert part.read(KEY).numpy().tolist() == whole.read(KEY).numpy().tolist()


def test_a_frozen_saved_model_supersedes_an_earlier_one(model, tmp_path):
    write(model / "keras_metadata.pb", b"objects")
    write(model / "assets.extra/warmup", b"requests")
    assert command("model", "out").exit_code == 0
    assert "variables frozen: 1" in command("model", "out", "--freeze").output
    kept = {name for name in contents(model) if name.startswith("assets")}
    assert set(contents(tmp_path / "out")) == {"saved_model.pb", *kept}
    assert serving.signatures(gx.load("out")) == serving.signatures(gx.load("model"))


def test_the_same_model_freezes_to_the_same_bytes(tmp_path):
    for target in ("a", "b"):
        command("model", target, "--freeze", "--to", "saved-model", "--checkpoint", "model")
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != {}


def test_a_tree_keeps_its_saved_models_and_resumes(tmp_path):
    make_tree(tmp_path / "tree")
    shutil.copytree("model", "tree/tf2.pb")
    options = {"freeze": True, "resume": True, "exclude": "text*"}
    assert {o.status for o in gx.convert("tree", "out", "none", **options)} == {"converted", "skipped"}
    written = set(contents(tmp_path / "out"))
    assert {"a.pb", "run/model.pb", "served/1/saved_model.pb", "tf2.pb/saved_model.pb"} <= written
    assert not any("variables" in name or "index" in name for name in written)
    assert {o.status for o in gx.convert("tree", "out", "none", **options)} == {"up-to-date", "skipped"}


def test_one_meta_graph_is_frozen(tmp_path):
    message = message_class("SavedModel")(meta_graphs=[meta_graph("serve"), meta_graph("train")])
    write(tmp_path / "two/saved_model.pb", message.SerializeToString())
    assert "--tags picks another: 'train'" in command("two", "out", "--freeze").output
    assert gx.load("out").tags == ("serve",)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("variable.pb out.pb --freeze", "no weights for 'v'; give --checkpoint"),
        ("model --in-place --freeze", "cannot be frozen or packed in place"),
        ("model model --freeze", "this is an input"),
        ("model out --freeze --signature serving", "there is no signature 'serving'"),
        ("model out --outputs a=scores", "use the pass rename-signature"),
        ("graph.pb out.pb --outputs a=y", "give --to saved-model"),
        ("graph.pb out --to saved-model --outputs =y", "expected a tensor, or KEY=TENSOR"),
        ("graph.pb out --to saved-model --outputs a=y,a=x", "would both have the key 'a'"),
    ],
)
def test_wrong_use_is_explained(tmp_path, arguments, error):
    gx.save(gx.load(graph_def(node("v", "VariableV2", dtype=F32, shape=shape([])))), "variable.pb")
    result = command(*arguments.split())
    assert result.exit_code
    assert error in result.output


def test_keys_follow_renamed_nodes():
    renaming = "rename-node(old_node_name=y, new_node_name=z)"
    result = command("graph.pb", "out", "--to=saved-model", "--inputs=in=x", "--outputs=a=y:0,b=y,x", "-p", renaming)
    assert result.exit_code == 0, result.output
    inputs, outputs = serving.signatures(gx.load("out"))["serving_default"]
    assert list(inputs) == ["in"]
    assert {key: name for key, (name, _) in outputs.items()} == {"a": "z:0", "b": "z:0", "x": "x:0"}


def test_a_packed_model_has_the_assets_that_it_was_frozen_with(model, tmp_path):
    gx.save(gx.pack(gx.freeze(gx.load("model"))), "out")
    assert contents(tmp_path / "out/assets") == contents(model / "assets")
    shutil.rmtree(model / "assets")
    with pytest.raises(gx.LoadError, match=r"the asset .* is missing"):
        gx.pack(gx.freeze(gx.load("model")))


@pytest.mark.parametrize(("keep", "left"), [(None, {"x", "y"}), ("v", {"x", "y", "u", "v"})])
def test_a_removed_signature_preserves_nothing(keep, left):
    module = two_signatures()
    gx.transform(module, "remove-signatures(name=oth*) prune", keep=keep)
    assert {item.name for item in module.graph} == left
    assert list(gx.to_meta_graph_def(module).signature_def) == ["default"]


def test_a_key_is_renamed_in_each_signature_that_has_it():
    module = two_signatures()
    gx.transform(module, 'rename-signature(name=*, inputs="x=in", outputs=v=w) rename-signature(name=other, to=more)')
    assert signature_keys(module) == {"default": (["in"], ["y"]), "more": (["in"], ["w"])}
    assert module.exports.tensors_of("w") == ["v:0"]


@pytest.mark.parametrize(
    ("pipeline", "error"),
    [
        ("remove-signatures(name=*)", "no signature would remain"),
        ("remove-signatures(name=othr)", "there is no signature 'othr'"),
        ("rename-signature(name=other)", "give to=NAME"),
        ("rename-signature(name=other, to=default)", "there is a signature 'default' already"),
        ("rename-signature(name=other, to=__init)", "cannot be the name"),
        ("rename-signature(name=*, to=one)", "cannot all be called"),
        ("rename-signature(name=other, outputs=v)", "expected OLD=NEW"),
        ('rename-signature(name=other, outputs="y=z")', "there is no output 'y', only 'v'"),
    ],
)
def test_a_wrong_edit_of_signatures_is_explained(pipeline, error):
    with pytest.raises(gx.PassError, match=re.escape(error)):
        gx.transform(two_signatures(), pipeline)


def test_both_loaders_call_one_function_after_keys_are_renamed():
    module = gx.load("model")
    gx.transform(module, "rename-signature(name=*, outputs=scores=a)")
    objects = gx.to_meta_graph_def(module).object_graph_def.nodes
    assert objects[-1].bare_concrete_function.concrete_function_name in {f for n in module.graph for f in n.callees}


def test_keys_stay_distinct():
    with pytest.raises(gx.PassError, match="the key 'labels' twice"):
        gx.transform(gx.load("model"), 'rename-signature(name=*, outputs="scores=labels")')


@pytest.mark.parametrize("path", ["{}/secret.txt", "../secret.txt", "link.txt", ".hidden/secret.txt"])
def test_packing_copies_no_file_from_outside_the_graphs_folder(tmp_path, path):
    for place in ("secret.txt", "model/.hidden/secret.txt"):
        write(tmp_path / place, b"secret")
    (tmp_path / "model/link.txt").symlink_to(tmp_path / "secret.txt")
    module = gx.Module()
    table = module.graph.add("HashTableV2", attrs={"key_dtype": "string", "value_dtype": "int64"})
    indices = {"key_index": -2, "value_index": -1}
    module.graph.add(
        "InitializeTableFromTextFileV2", [table, module.graph.constant(path.format(tmp_path))], attrs=indices
    )
    module.graph.add("LookupTableSizeV2", [table])
    gx.save(module, tmp_path / "model/graph.pb")
    [outcome] = gx.convert(tmp_path / "model/graph.pb", tmp_path / "out", "none", to="saved-model")
    assert "no file beside the graph" in str(outcome.report) and set(contents(tmp_path / "out")) == {"saved_model.pb"}


def with_tables(*paths):
    module = gx.Module()
    for index, path in enumerate(paths):
        table = module.graph.add("HashTableV2", attrs={"key_dtype": "string", "value_dtype": "int64"})
        indices = {"key_index": -2, "value_index": -1}
        file = module.graph.constant(str(path), name=f"path{index}")
        fill = module.graph.add("InitializeTableFromTextFileV2", [table, file], attrs=indices)
        module.graph.add("LookupTableSizeV2", [table], name=f"size{index}", control_inputs=[fill])
    return module


def test_freezing_lets_no_file_from_outside_into_a_packed_model_unless_it_is_pinned(tmp_path):
    write(secret := tmp_path / "secret.txt", b"secret")
    gx.save(module := with_tables(secret), "model/graph.pb")
    gx.save(gx.pack(gx.freeze(gx.load("model/graph.pb"), outputs=["size0"])), "out")
    assert set(contents(tmp_path / "out")) == {"saved_model.pb"}

    module.graph.replace(module.graph["path0"], module.graph.add("Placeholder", attrs={"dtype": "string"}))
    gx.save(module, "model/graph.pb")
    gx.save(gx.pack(gx.freeze(gx.load("model/graph.pb"), outputs=["size0"], pin={"path0": str(secret)})), "pinned")
    assert (tmp_path / "pinned/assets/secret.txt").is_file()


def test_two_tables_do_not_get_one_file_for_its_name(tmp_path):
    write(tmp_path / "model/vocab.txt", b"a")
    gx.save(with_tables("/gone/a/vocab.txt", "/gone/b/vocab.txt", "vocab.txt"), "model/graph.pb")
    assert list(serving.assets(gx.pack(gx.load("model/graph.pb")))) == ["path2:0"]
