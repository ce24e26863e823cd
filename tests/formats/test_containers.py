"""MetaGraphs and SavedModels: what they name in their graph survives every pass, and no edit loses it unnoticed."""

import pytest

import graphxform as gx
from graphxform.formats.messages import message_class
from tests.batch.support import contents
from tests.support import QUINT8, TESTDATA, graph_def, node, op, placeholder, transformed, unary

PIPELINES = ["standard", "infer-shapes(annotate=true) tie-dynamic-shapes", "standard unwrap-islands"]


def packed(kind, **fields):
    return message_class(kind)(**fields).SerializeToString()


def in_collection(key, **fields):
    return {"collection_def": {key: message_class("CollectionDef")(**fields)}}


def in_bytes(key, kind, **fields):
    return in_collection(key, bytes_list={"value": [packed(kind, **fields)]})


def in_signature(role="outputs", key="other", **info):
    signature = message_class("SignatureDef")(**{role: {"t": message_class("TensorInfo")(**info)}})
    return {"signature_def": {key: signature}}


def in_objects(**fields):
    return {"object_graph_def": {"nodes": [fields]}}


def meta_graph(*nodes, functions=(), tags=("serve",), **fields):
    """x -> before -> named -> after -> y, with a signature from x to y. Only `fields` can refer to the others."""
    chain = [op("before", "Sin", "x"), op("named", "Tanh", "before"), op("after", "Cos", "named")]
    nodes = nodes or (placeholder("x", sizes=[None]), *chain, op("y", "Relu", "after"))
    meta = message_class("MetaGraphDef")(**fields)
    meta.meta_info_def.tags.extend(tags)
    meta.graph_def.MergeFromString(graph_def(*nodes, functions=functions).SerializeToString())
    meta.signature_def["main"].inputs["x"].name = "x:0"
    meta.signature_def["main"].outputs["y"].name = "y:0"
    return meta


def saved_model(*tag_sets):
    return message_class("SavedModel")(meta_graphs=[meta_graph(tags=tags) for tags in tag_sets])


def converted(source, pipeline):
    return gx.to_meta_graph_def(transformed(source, pipeline))


ASSET = {"filename": "words.txt", "tensor_info": {"name": "named:0"}}
PACKED_ASSET = {"type_url": "type.googleapis.com/tensorflow.AssetFileDef", "value": packed("AssetFileDef", **ASSET)}
IN_ASSETS = in_collection("saved_model_assets", any_list={"value": [PACKED_ASSET]})
SAVER_FIELDS = ("filename_tensor_name", "save_tensor_name", "restore_op_name")
SPARSE_FIELDS = ("values_tensor_name", "indices_tensor_name", "dense_shape_tensor_name")
VARIABLE = {"variable_name": "x:0", "initializer_name": "x", "snapshot_name": "x:0", "initial_value_name": "x:0"}
RUNNER = {"queue_name": "named", "close_op_name": "named", "cancel_op_name": "named", "enqueue_op_name": ["named"]}

NODE_PLACES = [
    ("signature 'other'", in_signature("inputs", name="named:0")),
    ("signature 'other'", in_signature(name="named:0")),
    *(("signature 'other'", in_signature(coo_sparse={field: "named:0"})) for field in SPARSE_FIELDS),
    (
        "signature 'other'",
        in_signature(composite_tensor={"components": [{"composite_tensor": {"components": [{"name": "named:0"}]}}]}),
    ),
    *(
        (f"signature '{key}'", in_signature(key=key, name="named"))
        for key in ("__saved_model_init_op", "__saved_model_train_op")
    ),
    *(("the saver", {"saver_def": {field: "named:0"}}) for field in SAVER_FIELDS),
    *(("the saver", in_bytes("savers", "SaverDef", **{field: "named:0"})) for field in SAVER_FIELDS),
    *(
        (f"collection '{key}'", in_collection(key, node_list={"value": ["named"]}))
        for key in ("saved_model_main_op", "legacy_init_op", "table_initializer", "mine")
    ),
    *(("collection 'variables'", in_bytes("variables", "VariableDef", **VARIABLE | {f: "named:0"})) for f in VARIABLE),
    *(("a queue runner", in_bytes("queue_runners", "QueueRunnerDef", **{f: name})) for f, name in RUNNER.items()),
    ("asset 'words.txt'", {"asset_file_def": [ASSET]}),
    ("asset 'words.txt'", IN_ASSETS),
    ("the object graph", in_objects(constant={"operation": "named"})),
]

CAPTURED = in_objects(captured_tensor={"concrete_function": "f", "name": "n:0"})
FUNCTION_PLACES = [
    ("the object graph", {"object_graph_def": {"concrete_functions": {"f": message_class("SavedConcreteFunction")()}}}),
    ("the object graph", in_objects(function={"concrete_functions": ["f"]})),
    ("the object graph", in_objects(bare_concrete_function={"concrete_function_name": "f"})),
    ("the object graph", CAPTURED),
    ("a function alias", {"meta_info_def": {"function_aliases": {"f": "alias"}}}),
]


def test_a_node_that_nothing_names_is_hidden():
    assert "named" not in {n.name for n in converted(meta_graph(), "standard").graph_def.node}


@pytest.mark.parametrize(("place", "fields"), NODE_PLACES)
def test_a_named_node_is_preserved_and_its_loss_is_refused(place, fields, tmp_path):
    source = meta_graph(**fields)
    for pipeline in PIPELINES:
        result = converted(source, pipeline)
        assert "named" in {n.name for n in result.graph_def.node}
        result.graph_def.CopyFrom(source.graph_def)
        assert result == source
    module = gx.load(source)
    module.graph.rename(module.graph["named"], "other")
    with pytest.raises(gx.SaveError, match=f"{place} names 'named(:0)?', which is gone"):
        gx.save(module, tmp_path / "model.meta")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("place", "fields"), FUNCTION_PLACES)
def test_a_named_function_is_preserved_and_its_loss_is_refused(place, fields):
    function = unary("f", dtype=QUINT8)
    source = meta_graph(functions=[function], **fields)
    for pipeline in PIPELINES:
        signature = next(
            f.signature for f in converted(source, pipeline).graph_def.library.function if f.signature.name == "f"
        )
        assert signature.SerializeToString() == function.signature.SerializeToString()
    module = gx.load(source)
    module.remove_functions(module.functions["f"])
    with pytest.raises(gx.SaveError, match=f"{place} names 'f', which is gone"):
        gx.to_meta_graph_def(module)


def test_a_captured_tensor_stays_in_its_function():
    module = gx.load(meta_graph(functions=[unary("f", "Tanh")], **CAPTURED))
    gx.transform(module)
    body = module.functions["f"].graph
    body.rename(body["n"], "other")
    with pytest.raises(gx.SaveError, match="the object graph names 'n:0@f', which is gone"):
        gx.to_meta_graph_def(module)


@pytest.mark.parametrize("name", ["missing:0", "named:7", "^named", "named:", "named:x", "named:-1", "named:²", ""])
def test_a_name_that_was_always_odd_is_carried_along(name):
    source = meta_graph(**in_signature(name=name))
    assert converted(source, "standard").signature_def == source.signature_def


@pytest.mark.parametrize(
    ("key", "kind", "fields"),
    [
        ("cond_context", "CondContextDef", {"pred_name": "named:0"}),
        ("cond_context", "CondContextDef", {"values_def": {"external_values": {"x:0": "named:0"}}}),
        ("cond_context", "CondContextDef", {"nested_contexts": [{"while_ctxt": {"pivot_name": "named:0"}}]}),
        ("while_context", "WhileContextDef", {"loop_exit_names": ["named:0"]}),
    ],
)
def test_contexts_are_dropped_with_a_note_once_their_nodes_are_gone(key, kind, fields):
    module = gx.load(meta_graph(**in_bytes(key, kind, **fields)))
    assert key in gx.to_meta_graph_def(module).collection_def
    assert [key] in gx.transform(module).passes[-1].notes.values()
    assert key not in gx.to_meta_graph_def(module).collection_def


def test_the_members_of_a_context_follow_the_graph():
    def members(meta):
        [entry] = meta.collection_def["while_context"].bytes_list.value
        return message_class("WhileContextDef").FromString(entry).values_def.values

    source = meta_graph(**in_bytes("while_context", "WhileContextDef", values_def={"values": ["named:0"]}))
    tied = converted(source, "infer-shapes tie-dynamic-shapes")
    assert members(tied) == ["named:0", "named/shape:0", "named/tie:0"]
    assert members(converted(tied, "untie-dynamic-shapes")) == ["named:0"]


def test_a_node_on_another_device_stays_where_clear_devices_finds_it():
    nodes = placeholder("x"), op("far", "Tanh", "x", device="/device:GPU:0"), op("y", "Relu", "far")
    ops = {n.op for n in converted(meta_graph(*nodes), "standard").graph_def.node}
    assert "Tanh" in ops
    assert "Relu" not in ops


def test_the_dtypes_of_a_signature_stay_quantized():
    inner = [node("inner", "Identity", "x", T=QUINT8), node("y", "Identity", "inner", T=QUINT8)]
    graph = gx.load(converted(meta_graph(placeholder("x", QUINT8), *inner), "standard")).graph
    assert [graph.value(name).dtype for name in ("x:0", "y:0")] == [QUINT8, QUINT8]


@pytest.mark.parametrize(
    ("tag_sets", "tags", "chosen"),
    [
        ([("train",)], None, ("train",)),
        ([("serve", "gpu"), ("serve",)], None, ("serve",)),
        ([("serve",), ("serve", "gpu")], "gpu, serve", ("serve", "gpu")),
        ([("serve",), ("train",)], ["train"], ("train",)),
    ],
)
def test_tags_select_a_meta_graph(tag_sets, tags, chosen):
    assert gx.load(saved_model(*tag_sets), tags=tags).tags == chosen


@pytest.mark.parametrize("tags", [None, "gpu"])
def test_tags_that_select_nothing_list_the_choices(tags):
    with pytest.raises(gx.NotFoundError, match="give the tags 'train' or 'serve,gpu'"):
        gx.load(saved_model(("train",), ("serve", "gpu")), tags=tags)


@pytest.mark.parametrize("text", [False, True])
def test_a_meta_graph_file_round_trips(tmp_path, text):
    source = meta_graph(**IN_ASSETS)
    gx.save(gx.load(source), tmp_path / "model.meta", text=text)
    assert (b"[type.googleapis.com/tensorflow.AssetFileDef]" in (tmp_path / "model.meta").read_bytes()) == text
    assert type(source).FromString(converted(tmp_path / "model.meta", "none").SerializeToString()) == source


def test_an_unchanged_saved_model_keeps_every_byte_and_its_fingerprint(tmp_path):
    gx.save(gx.load(TESTDATA / "saved_model"), tmp_path)
    assert "fingerprint.pb" in contents(tmp_path)
    assert contents(tmp_path) == contents(TESTDATA / "saved_model")


def test_a_change_of_the_same_size_drops_the_fingerprint(tmp_path):
    module = gx.load(TESTDATA / "saved_model")
    module.tags = ("train",)
    gx.save(module, tmp_path)
    assert "fingerprint.pb" not in contents(tmp_path)
    assert gx.load(tmp_path).tags == ("train",)


@pytest.mark.parametrize("text", [False, True])
def test_a_changed_saved_model_keeps_its_variables_and_assets(tmp_path, text):
    module = gx.load(TESTDATA / "saved_model")
    gx.transform(module)
    gx.save(module, tmp_path, text=text)
    expected, written = contents(TESTDATA / "saved_model"), contents(tmp_path)
    del (
        expected["fingerprint.pb"],
        expected["saved_model.pb"],
        written["saved_model.pbtxt" if text else "saved_model.pb"],
    )
    assert written == expected
    assert gx.to_meta_graph_def(gx.load(tmp_path)) == gx.to_meta_graph_def(module)
