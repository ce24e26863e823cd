"""Tables in a bare graph keep their initializers through passes, freezing and packing."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.container_support import assert_both_loaders_give, save_meta
from tests.oracle.support import (
    assert_equal,
    building,
    convert,
    placeholder,
    run,
    v1,
    variable,
    with_and_without_grappler,
)
from tests.support import ops_of

raw = tf.raw_ops
WORDS, IDS = ["b", "?", "a"], np.array([1, -1, 0], np.int64)
STEPS = [("init_all_tables", {}), ("y:0", {"x:0": WORDS})]
TYPES = {"key_dtype": tf.string, "value_dtype": tf.int64}


def table(name="words"):
    return raw.HashTableV2(**TYPES, shared_name=name, name=name)


def contents(handle):
    return {"table_handle": handle, "keys": tf.constant(["a", "b"]), "values": tf.constant([0, 1], tf.int64)}


def fill(handle):
    return raw.LookupTableImportV2(**contents(handle))


def find(handle, x, op=raw.LookupTableFindV2):
    return op(table_handle=handle, keys=x, default_value=tf.constant(-1, tf.int64))


def call(function, *arguments):
    return tf.function(function, autograph=False)(*arguments)


def imported(x, folder):
    return fill(handle := table()), find(handle, x)


def ref_table(x, folder):
    handle = raw.HashTable(**TYPES, shared_name="words")
    return raw.InitializeTable(**contents(handle)), find(handle, x, raw.LookupTableFind)


def from_file(x, folder):
    (file := folder / "words.txt").write_text("a\nb\n")
    step = raw.InitializeTableFromTextFileV2(table_handle=table(), filename=str(file), key_index=-2, value_index=-1)
    return step, find(table(), x)


def from_dataset(x, folder):
    pairs = tf.data.Dataset.from_tensor_slices((["a", "b"], np.int64([0, 1])))
    handle = table()
    return raw.InitializeTableFromDataset(table_handle=handle, dataset=pairs._variant_tensor), find(handle, x)


def mutable(x, folder):
    return fill(handle := raw.MutableHashTableV2(**TYPES, shared_name="words")), find(handle, x)


def passed_to_calls(x, folder):
    handle = table()
    return call(lambda: (fill(handle), 1)[1]).op, call(lambda: find(handle, x))


def shared_by_name(x, folder):
    return call(lambda: (fill(table()), 1)[1]).op, call(lambda: find(table(), x))


def returned_by_a_call(x, folder):
    return fill(handle := call(table)), find(handle, x)


def two_tables(x, folder):
    first, second = table(), table("others")
    with tf.device("/cpu:0"):  # which makes tf.group nest its NoOps
        step = fill(second)
    return [fill(first), step], tf.minimum(find(first, x), find(second, x))


KINDS = [imported, ref_table, from_file, from_dataset, mutable, passed_to_calls, shared_by_name, returned_by_a_call]
every_kind = pytest.mark.parametrize("kind", [*KINDS, two_tables])


def model(kind, folder=None):
    with building() as graph:
        steps, ids = kind(placeholder("x", tf.string, [None]), folder)
        tf.identity(tf.identity(ids, name="ids"), name="y")
        tf.group(steps, name="init_all_tables")
    return graph


@every_kind
@with_and_without_grappler
@pytest.mark.parametrize("pipelines", [["prune"], ["deploy", "deploy"], ["standard", "deploy"]], ids=" ".join)
def test_passes_keep_the_initializer(tmp_path, kind, pipelines, grappler):
    graph = model(kind, tmp_path)
    for pipeline in pipelines:
        graph = convert(graph, pipeline, outputs="y")
        assert_equal(run(graph, STEPS, grappler=grappler)[1], IDS)
        assert gx.check(graph).problems == []


@every_kind
def test_a_packed_model_runs_the_initializer(tmp_path, kind):
    module = gx.load(model(kind, tmp_path))
    before = gx.to_graph_def(module)
    gx.save(gx.pack(module), tmp_path / "1")
    assert gx.to_graph_def(module) == before
    assert_both_loaders_give(tmp_path / "1", {"y": IDS}, x=WORDS)


@with_and_without_grappler
@pytest.mark.parametrize("pin", ["", "pin-input(name=shift, value=0)"])
@pytest.mark.parametrize("source", ["graph.pb", "model.meta"])
def test_freezing_keeps_the_initializer(tmp_path, source, pin, grappler):
    with building() as graph:
        step, ids = imported(placeholder("x", tf.string, [None]), None)
        scale = variable("scale", np.int64(2))
        y = tf.add(ids * scale, v1.placeholder_with_default(np.int64(0), [], "shift"), name="y")
        tf.group(step, fill(table("unread")), scale.initializer, name="init_all_tables")
        save_meta(tmp_path / "model", y.op.inputs[1], {})
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    options = {"outputs": "y", "checkpoint": tmp_path / "model"}
    assert not gx.convert(tmp_path / source, tmp_path / "out.pb", f"{pin} deploy", **options)[0].error
    result = gx.load(tmp_path / "out.pb")
    assert "unread" not in result.graph and not result.graph.find("VarHandleOp")
    for name in ("init_all_tables", "initialize_state"):
        assert_equal(run(gx.to_graph_def(result), [(name, {}), STEPS[1]], grappler=grappler)[1], 2 * IDS)
    assert not gx.convert(tmp_path / source, tmp_path / "1", to="saved-model", **options)[0].error
    assert_both_loaders_give(tmp_path / "1", {"y": 2 * IDS}, x=WORDS)


def test_a_table_before_a_cut_goes():
    assert ops_of(convert(model(imported), "prune", inputs="ids", outputs="y")) == {"Placeholder", "Identity"}


def test_restores_and_updates_are_not_initializers():
    with building() as graph:
        x, words = placeholder("x", tf.string, [None]), tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
        tf.identity(words.lookup(x), name="y")
        tf.group(words.insert("a", np.int64(1)))
        raw.LookupTableImportV2(table_handle=words.resource_handle, keys=x, values=placeholder("new", tf.int64))
        v1.train.Saver()
    pruned = convert(graph, "prune", outputs="y")
    assert not ops_of(pruned) & {"LookupTableImportV2", "LookupTableInsertV2", "NoOp"}
    assert gx.check(pruned).problems == []


def test_a_call_that_fills_its_own_table_needs_no_other(tmp_path):
    with building() as graph:
        for source, name in ("xy", "uv"):
            words = placeholder(source, tf.string, [None])
            tf.identity(call(lambda words: imported(words, None)[1], words), name=name)
    assert "u" not in gx.load(convert(graph, "prune", outputs="y")).graph
    gx.save(gx.pack(gx.load(graph), outputs="y"), tmp_path / "1")
    assert_both_loaders_give(tmp_path / "1", {"y": IDS}, x=WORDS)


def test_an_initializer_that_needs_a_feed_stays_and_cannot_be_packed():
    def fed(x, folder):
        given = contents(handle := table()) | {"keys": placeholder("keys", tf.string)}
        return raw.InitializeTableV2(**given), find(handle, x)

    pruned = convert(model(fed), "deploy", outputs="y")
    assert_equal(run(pruned, [("init_all_tables", {"keys:0": ["a", "b"]}), STEPS[1]])[1], IDS)
    with pytest.raises(gx.PassError, match="the initializer needs 'keys'"):
        gx.pack(gx.load(pruned))


def test_inspect_names_the_initializer_and_check_misses_it():
    module = gx.load(model(imported))
    [concern] = gx.inspect(module).to_dict()["concerns"]
    assert (concern["topic"], concern["nodes"]) == ("tables", ["init_all_tables"])
    module.graph.remove(*module.graph.find("NoOp|LookupTableImportV2"))
    checkup = gx.check(module)
    assert checkup and [(p.rule, p.node, p.severity) for p in checkup.problems] == [("table", "words", "warning")]
