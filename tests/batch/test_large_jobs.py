"""What makes large models quick: weights that stay in their file, functions that are not read, and shown progress."""

import mmap
import os
import sys
import threading

import numpy as np
import pytest

import graphxform as gx
from benchmarks import growth
from graphxform import mapping, progress
from graphxform.formats.reader import read_module
from graphxform.formats.source import open_path
from tests.support import array, call, graph_def, op, placeholder, unary

WEIGHTS = np.arange(30_000, dtype=np.float32)
GRAPH = graph_def(placeholder("x"), array("w", WEIGHTS), op("y", "Mul", "x", "w"))


@pytest.fixture
def large(tmp_path, monkeypatch):
    """A file that counts as large."""
    monkeypatch.setattr(mapping, "LARGE_BYTES", 1000)
    monkeypatch.setattr(mapping, "_PIECE_BYTES", 7001)
    (path := tmp_path / "large.pb").write_bytes(GRAPH.SerializeToString())
    return path


@pytest.mark.skipif(not hasattr(mmap, "MADV_DONTNEED"), reason="files are not mapped here")
def test_a_job_leaves_the_weights_in_their_file(large):
    [module] = open_path(large, borrows=True)
    assert mapping.mapping_of(module.graph["w"].attrs.raw["value"].chunks[0]) is not None


def test_a_file_that_cannot_be_mapped_is_read(large, monkeypatch):
    def refuse(*_, **__):
        raise OSError("No such device")

    monkeypatch.setattr(mmap, "mmap", refuse)
    assert mapping.borrow(large) == large.read_bytes()


@pytest.mark.parametrize("name", ["out.pb", "out.pb.gz", "out.pbtxt"])
def test_weights_that_stay_in_their_file_give_the_same_result(large, name):
    gx.convert(large, large.with_name(name))
    gx.transform(module := gx.load(large))
    assert gx.to_graph_def(gx.load(large.with_name(name))) == gx.to_graph_def(module)


def test_a_loaded_module_is_independent_of_its_file(large):
    module = gx.load(large)
    large.write_bytes(b"")
    assert np.array_equal(module.graph["w"].attrs["value"], WEIGHTS)


class Meddle(gx.Pass):
    path: str
    size: int

    def run(self, module, context):
        with open(self.path, "r+b") as stream:
            stream.seek(50_000)
            stream.write(b"new!")
            stream.truncate(self.size or os.path.getsize(self.path))
        os.utime(self.path, (1, 1))


@pytest.mark.parametrize("size", [0, 10], ids=["overwritten", "cut short"])
@pytest.mark.parametrize("later", ["none", "standard", "quantize-weights"])
def test_a_source_that_changes_meanwhile_is_noticed(large, size, later):
    [outcome] = gx.convert(large, large.with_name("out.pb"), [Meddle(path=str(large), size=size), later])
    assert "has changed since" in str(outcome.error)
    assert list(large.parent.iterdir()) == [large]


def test_only_the_functions_that_nodes_lead_to_are_read_for_freezing():
    outer = unary("outer")
    outer.node_def.append(call("inner_call", "inner", "a"))
    functions = [unary("unused"), unary("inner"), outer, unary("as_op")]
    data = graph_def(placeholder("x"), call("c", "outer", "x"), op("y", "as_op", "c"), functions=functions)
    data = data.SerializeToString()
    assert list(read_module(data, [(0, len(data))], only_called=True).functions) == ["inner", "outer", "as_op"]


def test_a_long_step_is_named_and_then_erased(monkeypatch, capfd):
    shown, show = threading.Event(), progress._Line._show
    monkeypatch.setattr(progress._Line, "_show", lambda line, text: (show(line, text), shown.set()))
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(progress, "_line", None)
    progress.show_on_stderr()
    with progress.doing("writing 模a\x1b.pb"):
        assert shown.wait(60)
    first, *_, last = filter(None, capfd.readouterr().err.split("\r"))
    assert first.startswith(r"writing ?a\x1b.pb (") and last == " " * len(last) and len(last) >= len(first)


def test_a_job_outlives_its_terminal(monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 3600)
    with open(writing, "w") as gone, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", gone)
        line = progress._Line()
        line.enter("writing")
        line._show(b"writing")
        line.leave()
    assert line._shown == 0


@pytest.mark.parametrize("shape", growth.SHAPES)
def test_the_growth_benchmark_can_run_each_of_its_passes(shape):
    message = growth.SHAPES[shape][0](20)
    for name in growth.PASSES:
        assert name in [part.name for part in gx.transform(gx.load(message), growth.pipeline_of(name)).passes]
