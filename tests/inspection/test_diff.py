"""gx.diff and `graphxform diff`."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphxform as gx
from graphxform import diff
from graphxform.formats.checkpoint import Checkpoint
from graphxform.formats.messages import message_class
from graphxform.formats.sorted_table import checksum
from graphxform.inspection.difference import files
from tests.strategies import graph_defs
from tests.support import (
    F32,
    I32,
    TESTDATA,
    TensorProto,
    by_name,
    dims,
    graph_def,
    invoke,
    node,
    op,
    placeholder,
    transformed,
    unary,
)

CLASSIFIER, SAVED_MODEL = TESTDATA / "classifier.pb", TESTDATA / "saved_model"
NAN = float("nan")


run = partial(invoke, "diff")


def outline(old, new):
    return [(change.kind, change.subject, change.name) for change in diff(old, new).changes]


def details(old, new):
    return [(detail.what, detail.old, detail.new) for change in diff(old, new).changes for detail in change.details]


def weights(sizes, dtype=F32, **fields):
    return graph_def(
        node("w", "Const", dtype=dtype, value=TensorProto(dtype=dtype, tensor_shape=dims(sizes), **fields))
    )


def packed(*values):
    return weights([len(values)], tensor_content=np.array(values, np.float32).tobytes())


def saved_model(*graphs):
    model = message_class("SavedModel")()
    for tag, graph in graphs:
        model.meta_graphs.add(meta_info_def={"tags": [tag]}).graph_def.ParseFromString(graph.SerializeToString())
    return model


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SAVED_MODEL, tmp_path / "copy")


def test_order_and_spelling_do_not_count():
    x, z = placeholder("x"), placeholder("z")
    old = graph_def(x, z, op("y", "Add", "x", "gone", "^x", "^z"), functions=[unary("f"), unary("g")])
    new = graph_def(op("y", "Add", "x:0", "gone:0", "^z", "^x"), z, x, functions=[unary("g"), unary("f")])
    assert not diff(old, new) and str(diff(old, new)) == "No differences"


def test_every_part_of_a_node_counts():
    x, z = placeholder("x"), placeholder("z")
    old = graph_def(x, z, placeholder("old"), op("y", "Add", "x", "z", "^x", rate=0.1))
    new = graph_def(x, z, placeholder("new"), op("y", "Sub", "x", "x", "^z", device="/cpu:0", T=I32))
    assert outline(old, new) == [("added", "node", "new"), ("removed", "node", "old"), ("changed", "node", "y")]
    assert details(old, new) == [
        ("op", "Add", "Sub"),
        ("device", None, "/cpu:0"),
        ("input 1", "z", "x"),
        ("control input", "x", None),
        ("control input", None, "z"),
        ("attr T", "float32", "int32"),
        ("attr rate", "0.1", None),
    ]


def test_functions_are_compared_inside_and_out():
    old = graph_def(functions=[unary("f", "Tanh"), unary("g"), unary("gone")])
    new = graph_def(functions=[unary("f"), unary("g", dtype=I32)])
    new.library.function[1].signature.is_stateful = True
    assert outline(old, new) == [
        ("changed", "function", "g"),
        ("removed", "function", "gone"),
        ("changed", "node", "n@f"),
        ("changed", "node", "n@g"),
    ]
    assert details(old, new)[:3] == [
        ("argument 0", "a: float32", "a: int32"),
        ("result 0", "r: float32 = n", "r: int32 = n"),
        ("is_stateful", "false", "true"),
    ]


def test_what_the_ir_only_carries_counts_too():
    old, new = graph_def(placeholder("x")), graph_def(placeholder("x"), producer=27)
    new.node[0].experimental_debug_info.original_node_names.append("was")
    new.library.gradient.add(function_name="f", gradient_func="g")
    new.MergeFromString(b"\xf8\x01\x01")
    assert [what for what, _, _ in details(old, new)] == [
        "versions.producer",
        "library.gradient",
        "unknown fields",
        "experimental_debug_info.original_node_names",
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (packed(1, 2, 2), weights([3], float_val=[1, 2])),
        (packed(0, 0), weights([2])),
        (packed(NAN, 1), weights([2], float_val=[-NAN, 1])),
        (weights([1 << 40], float_val=[0]), weights([1 << 40])),
        (weights([2], gx.DType.string, string_val=[b"a"]), weights([2], gx.DType.string, tensor_content=b"\1\1aa")),
        (weights([1], gx.DType.bfloat16, half_val=[16256]), weights([1], gx.DType.bfloat16, tensor_content=b"\x80?")),
        (weights([9], tensor_content=b"short"), weights([9], tensor_content=b"short")),
        (graph_def(node("n", "Mine", rate=NAN)), graph_def(node("n", "Mine", rate=NAN))),
    ],
)
def test_equal_values_are_equal_in_any_encoding(old, new):
    assert not diff(old, new)


@pytest.mark.parametrize(
    ("old", "new", "differing", "largest"),
    [
        (packed(1, 2, 3), packed(1, 2.5, 1), 2, 2.0),
        (packed(0.0), packed(-0.0), 1, 0.0),
        (packed(1), packed(NAN), 1, "inf"),
        (packed(1), packed(1, 1), None, None),
        (packed(1), weights([1], I32, int_val=[1]), 0, 0.0),
        (weights([1 << 40], float_val=[1]), weights([1 << 40]), 1 << 40, 1.0),
        (*(weights([1], gx.DType.int64, int64_val=[n]) for n in (2**62, 2**62 + 1)), 1, 1),
        (*(weights([1], gx.DType.int8, int_val=[n]) for n in (-128, 127)), 1, 255),
        (*(weights([1], gx.DType.complex64, scomplex_val=n) for n in ([0, 0], [3, 4])), 1, 5.0),
        (*(weights([2], gx.DType.string, string_val=[b"a", n]) for n in (b"b", b"c")), 1, None),
        (*(weights([9], tensor_content=n) for n in (b"short", b"other")), None, None),
    ],
)
def test_weights_report_their_largest_difference(old, new, differing, largest):
    difference = diff(old, new)
    detail = json.loads(json.dumps(difference.to_dict(), allow_nan=False))["changes"][0]["details"][-1]
    assert (detail["what"], detail["differing"], detail["largest_difference"]) == ("attr value", differing, largest)
    assert "attr value" in str(difference)


@pytest.mark.parametrize("pipeline", ["consolidate-attrs", "infer-shapes(annotate=true)", "standard"])
def test_derived_attributes_are_seen_as_written(pipeline):
    module = transformed(TESTDATA / "functional.pb", pipeline)
    written = gx.to_graph_def(module)
    assert not diff(module, written) and gx.to_graph_def(module) == written


def test_a_saved_model_equals_its_copy_but_not_its_graph(copy):
    (copy / "fingerprint.pb").unlink()
    assert not diff(SAVED_MODEL, copy) and not diff(gx.load(SAVED_MODEL), copy / "saved_model.pb")
    graph = gx.to_graph_def(gx.load(copy))
    assert ("kind", "SavedModel", "GraphDef") in details(copy, graph)
    assert {"signature", "variable", "file"} <= {subject for _, subject, _ in outline(copy, graph)}


def test_signatures_and_assets_count(copy):
    model = message_class("SavedModel").FromString((copy / "saved_model.pb").read_bytes())
    model.meta_graphs[0].signature_def["serving_default"].method_name = "other"
    (copy / "saved_model.pb").write_bytes(model.SerializeToString())
    (copy / "assets/labels.txt").write_bytes((copy / "assets/labels.txt").read_bytes().swapcase())
    assert outline(SAVED_MODEL, copy) == [
        ("changed", "signature", "serving_default"),
        ("changed", "file", "assets/labels.txt"),
    ]


def test_variables_count(copy, monkeypatch):
    # The index has checksums of its own, so the edited entry is put into the table that was read from it.
    checkpoint, shard = Checkpoint(copy), copy / "variables/variables.data-00000-of-00001"
    key = next(key for key in checkpoint._table if key and checkpoint._entry(key.decode()).dtype == F32)
    entry, data = checkpoint._entry(key.decode()), bytearray(shard.read_bytes())
    np.frombuffer(data, np.float32, 1, entry.offset)[0] += 2
    shard.write_bytes(data)
    result = run(SAVED_MODEL, copy)
    assert result.exit_code == 2 and "fails its checksum" in result.output

    entry.crc32c = checksum(bytes(data[entry.offset : entry.offset + entry.size]))
    checkpoint._table[key] = entry.SerializeToString()
    monkeypatch.setattr(files, "Checkpoint", lambda path: checkpoint if copy in path.parents else Checkpoint(path))
    [change] = diff(SAVED_MODEL, copy).changes
    assert (change.subject, change.name) == ("variable", key.decode())
    assert change.details[0].largest_difference == pytest.approx(2)


def test_every_meta_graph_is_compared():
    x, y = graph_def(placeholder("x")), graph_def(placeholder("x", I32))
    old, new = saved_model(("serve", x), ("train", x), ("eval", x)), saved_model(("train", y), ("serve", x))
    assert outline(old, new) == [("changed", "node", "x"), ("removed", "MetaGraph", "eval")]
    assert "tags train" in str(diff(old, new))
    assert not diff(old, new, tags="serve") and not diff(gx.load(new, tags="train"), new)
    assert details(saved_model(("a", x)), saved_model(("b", x))) == [("tags", "a", "b")]


def test_a_huge_difference_stays_short_and_shows_the_odd_one():
    old = graph_def(*(placeholder(f"x{index}") for index in range(500)), op("z", "Relu", "x0"))
    new = graph_def(*(placeholder(f"x{index}", device="/cpu:0") for index in range(500)), op("z", "Elu", "x0"))
    text = str(diff(old, new))
    assert text.count("\n") < 50 and "op: Relu -> Elu" in text and "Nodes: 501 changed" in text
    assert len(diff(old, new).to_dict()["changes"]) == 501


def test_a_long_value_is_shown_where_it_differs():
    old, new = (graph_def(node("n", "Mine", text="x" * 500 + word + "x" * 500)) for word in ("old", "new"))
    assert "xoldx" in str(diff(old, new)) and len(str(diff(old, new))) < 400


def test_exit_statuses_are_those_of_diff(tmp_path):
    assert run(CLASSIFIER, CLASSIFIER).exit_code == 0
    assert json.loads(run(CLASSIFIER, CLASSIFIER, "--json").output) == {"same": True, "changes": []}
    assert run(CLASSIFIER, SAVED_MODEL).exit_code == 1
    for arguments in ([tmp_path / "missing.pb"], [tmp_path], [""], [CLASSIFIER, "--op-defs", tmp_path / "no"]):
        result = run(CLASSIFIER, *arguments)
        assert result.exit_code == 2 and "Error: " in result.output


def test_names_stay_text(tmp_path):
    nasty, path = 'a"<b>\x1b[31m\nc', tmp_path / "model.pb"
    path.write_bytes(graph_def(placeholder(nasty), node("pool", nasty, nasty, **{nasty: nasty})).SerializeToString())
    output = run(CLASSIFIER, path, color=True, env={"NO_COLOR": "1"}).output
    assert "\x1b" not in output and 'a"<b>\\x1b[31m\\nc' in output
    assert "\x1b[32m+ node" in run(CLASSIFIER, path, color=True, env={"NO_COLOR": ""}).output
    assert "\x1b" not in run(CLASSIFIER, path).output


@settings(max_examples=40, derandomize=True, deadline=None)
@given(graph_defs(), graph_defs(), st.data())
def test_a_shuffle_is_no_difference_and_the_converse_mirrors(old, new, data):
    shuffled = type(old)()
    shuffled.CopyFrom(old)
    del shuffled.node[:]
    shuffled.node.extend(data.draw(st.permutations(list(old.node))))
    assert not diff(old, shuffled) and str(diff(old, new)) == str(diff(shuffled, new))
    mirror = {"added": "removed", "removed": "added", "changed": "changed"}
    assert [(mirror[kind], *rest) for kind, *rest in outline(old, new)] == outline(new, old)
    if by_name(old)[0].keys() != by_name(new)[0].keys():
        assert diff(old, new)
