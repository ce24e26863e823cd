"""What lies beyond the limits is refused, and a small file stays cheap whatever it claims."""

import gzip
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

import graphxform as gx
from graphxform.dialect.attributes import MAX_NESTING, Attr, FuncRef
from graphxform.errors import TensorError
from graphxform.formats import limits
from tests.support import F32, I32, QUINT8, AttrValue, TensorProto, arg, call, dims, function, graph_def, node, op
from tests.support import placeholder as source

SMALL = graph_def(source("x")).SerializeToString()
EVERY_PASS = "standard unwrap-islands infer-shapes tie-dynamic-shapes untie-dynamic-shapes prepare-for-export"


@contextmanager
def memory_below(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def test_a_file_beyond_2_gib_is_not_read(tmp_path):
    with (tmp_path / "big.pb").open("wb") as stream:
        stream.write(SMALL)
        stream.truncate(1 << 31)
    with memory_below(1 << 20), pytest.raises(gx.LoadError, match="larger than 2 GiB"):
        gx.load(tmp_path / "big.pb")


def test_a_gzip_bomb_is_measured_and_not_kept(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 1 << 26)
    bomb = gzip.compress(SMALL) + gzip.compress(bytes(1 << 20)) * 65
    with memory_below(1 << 23), pytest.raises(gx.LoadError, match="once unpacked, it is larger"):
        gx.load(bomb)


def test_a_graph_that_shrinks_unusually_well_is_still_read():
    graph = graph_def(source("x", _pad="0" * (1 << 22)))
    assert gx.to_graph_def(gx.load(gzip.compress(graph.SerializeToString()))) == graph


@pytest.mark.parametrize("limit", [100, 3000])
def test_text_beyond_the_limit_is_not_written(limit, monkeypatch, tmp_path):
    module = gx.Module()
    module.graph.constant(np.zeros(700, np.uint8), name="w")
    monkeypatch.setattr(limits, "MAX_BYTES", limit)
    with pytest.raises(gx.SaveError, match=r"the limit is 2 GiB; save it as \.pb"):
        gx.save(module, tmp_path / "out.pbtxt")
    assert not list(tmp_path.iterdir())


def nested_text(depth):
    nest = 'attr { key: "_f" value { list { func { name: "f" ' * depth + "}}}}" * depth
    return f'meta_graphs {{ graph_def {{ library {{ function {{ node_def {{ name: "n" op: "NoOp" {nest} }}}}}}}}}}'


def test_the_deepest_attribute_survives_both_forms(tmp_path):
    gx.save(gx.load(nested_text(MAX_NESTING).encode()), tmp_path / "out.pbtxt")
    assert (tmp_path / "out.pbtxt").read_text().count('"_f"') == MAX_NESTING


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 2000])
def test_deeper_attributes_are_refused(depth):
    with pytest.raises(gx.LoadError, match="nested more than"):
        gx.load(nested_text(depth).encode())
    reference = FuncRef("f")
    for _ in range(depth - 1):
        reference = FuncRef("f", {"g": reference})
    with pytest.raises(gx.EditError, match="nested more than 20 deep"):
        Attr.of(reference)


def test_deep_types_are_refused():
    with pytest.raises(gx.LoadError, match=r"nested more than 100|damaged"):
        gx.load(b'node { name: "n" op: "NoOp" experimental_type { ' + b"args {" * 99 + b"}" * 101)


CLAIMS = {
    "outputs": graph_def(source("x"), op("u", "Unpack", "x", num=10**6)),
    "a billion outputs": graph_def(source("x"), op("u", "Unpack", "x", num=10**9)),
    "inputs": graph_def(op("u", "AddN", N=10**6)),
    "port": graph_def(node("u", "Mystery"), op("y", "Neg", "u:999999")),
    "many nodes": graph_def(source("x"), *(op(f"u{i}", "Unpack", "x", num=9000) for i in range(50))),
    "whole lists": graph_def(
        functions=[
            function("f", [arg("a")], [op("v", "Unpack", "a", num=5000), node("u", "M", *["v:output"] * 99)], [])
        ]
    ),
}


@pytest.mark.parametrize("name", CLAIMS)
def test_a_small_file_cannot_claim_millions_of_tensors(name):
    with memory_below(1 << 24), pytest.raises(gx.LoadError, match=r"takes the graph beyond \d+ inputs and outputs"):
        gx.load(CLAIMS[name].SerializeToString())


def test_a_wide_node_is_within_the_limit():
    module = gx.load(graph_def(source("x"), op("u", "Unpack", "x", num=16000)))
    assert len(module.graph["u"].outputs) == 16000


def huge(name, dtype, **values):
    tensor = TensorProto(dtype=dtype, tensor_shape=dims([1 << 28]), **values)
    return node(name, "Const", dtype=dtype, value=tensor)


def twice(name, callee):
    calls = [call("c", callee, "a"), call("d", callee, "c:output:0")]
    return function(name, [arg("a")], calls, [(arg("r"), "d:output:0")])


CHEAP = {
    "tensors": graph_def(
        *(huge("f", F32, float_val=[1, 2]), huge("q", QUINT8, int_val=[1, 2]), huge("i", I32, int_val=[1])),
        *(op("n", "Neg", "f"), op("r", "Reshape", "n", "i"), op("k", "Identity", "q", T=QUINT8)),
    ),
    "endless calls": graph_def(source("x"), call("y", "f", "x"), functions=[twice("f", "g"), twice("g", "f")]),
    "doubling calls": graph_def(
        source("x"), call("y", "f0", "x"), functions=[twice(f"f{i}", f"f{(i + 1) % 40}") for i in range(40)]
    ),
}


@pytest.mark.parametrize("name", CHEAP)
def test_passes_and_mlir_cost_about_the_size_of_the_file(name):
    gx.transform(gx.load(SMALL), EVERY_PASS)  # so that imports are not measured
    module = gx.load(CHEAP[name])
    with memory_below(1 << 24):
        gx.transform(module, EVERY_PASS)
        assert max(len(gx.to_mlir(module)), gx.to_graph_def(module).ByteSize()) < 20 * CHEAP[name].ByteSize()


def test_a_short_list_is_not_expanded_beyond_2_gib():
    tensor = TensorProto(dtype=F32, tensor_shape=dims([1 << 40]), float_val=[1, 2])
    with pytest.raises(TensorError, match="more than 2 GiB"):
        Attr.from_proto(AttrValue(tensor=tensor)).to_python()
