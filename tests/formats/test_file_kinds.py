"""Files as users bring them: each is read by its content, or refused in one line that says what it is."""

import gzip
import io
import random
import struct
import tarfile
import zipfile

import pytest
from google.protobuf import text_format
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.op_def_pb2 import OpList

import graphxform as gx
from graphxform import wire
from graphxform.errors import LoadError, NotAGraphError, OtherKindError
from graphxform.formats.detect import HEAD_BYTES, identify, peek
from graphxform.formats.form import Container, Form
from graphxform.formats.messages import message_class
from tests.support import GraphDef, graph_def, invoke, node, op, placeholder, unary

GRAPH = graph_def(placeholder("x"), op("y", "Neg", "x"))
BINARY, TEXT = GRAPH.SerializeToString(), text_format.MessageToString(GRAPH)
NOISE = random.Random(0).randbytes(3 * HEAD_BYTES)


def field(number, *payload):
    return wire.varint(wire.tag(number)) + wire.varint(sum(map(len, payload))) + b"".join(payload)


def reversed_fields(data):
    return b"".join(reversed([data[start:end] for _, start, _, end in wire.fields(data)]))


def zipped(name, data=BINARY):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), data)
    return buffer.getvalue()


def tarred(data):
    member = tarfile.TarInfo("model.pb")
    member.size = len(data)
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def convert(source, target):
    return invoke("convert", source, target, "-p", "none")


GOOD = {
    "binary.pbtxt": BINARY,
    "text.pb": TEXT.encode(),
    "no suffix": BINARY,
    "mod\u00e8le fig\u00e9.bin": BINARY,
    "saved_model.pb": BINARY,
    "reversed.pb": field(4, GRAPH.versions.SerializeToString()) + GraphDef(node=GRAPH.node).SerializeToString(),
    "binary.gz": gzip.compress(BINARY),
    "members.pb": gzip.compress(BINARY[:3]) + gzip.compress(BINARY[3:]),
    "text.gz": gzip.compress(TEXT.encode("utf-16")),
    "crlf.pbtxt": f"# one\n{TEXT}".replace("\n", "\r\n").encode(),
    "cr.pbtxt": f"# one\n{TEXT}".replace("\n", "\r").encode(),
    "licence.pbtxt": ("# \u201cwords\u201d\n" * HEAD_BYTES + TEXT).encode(),
    "latin.pbtxt": f"# caf\u00e9\n{TEXT}".encode("latin-1"),
    **{f"{name}.pbtxt": TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
}


@pytest.mark.parametrize("name", GOOD)
def test_a_graph_is_read_whatever_its_name_and_encoding(name, tmp_path):
    (tmp_path / name).write_bytes(GOOD[name])
    assert peek(tmp_path / name) is Container.GRAPH
    assert convert(tmp_path / name, tmp_path / "out.pb").exit_code == 0
    assert GraphDef.FromString((tmp_path / "out.pb").read_bytes()) == GRAPH


GRAPHS = {
    "plain": GRAPH,
    "library only": GraphDef(library={"function": [unary("f")]}),
    "empty": graph_def(),
    "magic name": GraphDef(node=[node("TFL3", "NoOp")]),
    "odd name": GraphDef(node=[node("\n\x01\u00e9 ", "NoOp")]),
    "long name": GraphDef(node=[node("n" * 2 * HEAD_BYTES, "NoOp")]),
    "lower-case op": graph_def(node("n", "mystery")),
}
INFO = {"tags": ["serve"], "meta_graph_version": "V1", "stripped_op_list": {"op": [{"name": "Neg"}]}}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("info", [None, {"tags": ["serve"]}, INFO], ids=["bare", "tags", "ops"])
def test_containers_are_told_apart(name, info):
    graph = message_class("GraphDef").FromString(GRAPHS[name].SerializeToString())
    meta = message_class("MetaGraphDef")(graph_def=graph, meta_info_def=info)
    models = [message_class("SavedModel")(saved_model_schema_version=v, meta_graphs=[meta]) for v in (0, 1)]
    for message in (graph, meta, *models):
        container, data = Container(message.DESCRIPTOR.name), message.SerializeToString()
        assert identify(data) == (Form(container), data)
        assert identify(reversed_fields(data))[0] == Form(container)
        assert identify(gzip.compress(data)) == (Form(container, gzip=True), data)
        assert identify(text_format.MessageToString(message).encode())[0] == Form(container, text=True)


def test_a_node_may_have_its_op_after_a_large_attribute(tmp_path):
    data = field(1, reversed_fields(node("n", "NoOp", _pad="x" * 2 * HEAD_BYTES).SerializeToString()))
    (tmp_path / "late").write_bytes(data)
    assert (peek(tmp_path / "late"), "n" in gx.load(tmp_path / "late").graph) == (Container.GRAPH, True)


EVENT = Event(wall_time=1.0, file_version="brain.Event:2").SerializeToString()
ONNX = b"\x08\x08" + field(2, b"pytorch") + field(7, field(1, field(1, b"X"), field(2, b"Y"), field(4, b"Relu")), NOISE)
KERAS_METADATA = field(1, field(3, b"root"), field(4, b"_tf_keras_sequential"), field(5, b"{}"))
BAD = {
    "tflite": (b"\x1c\0\0\0TFL3" + NOISE, OtherKindError, "TensorFlow Lite"),
    "onnx": (ONNX, OtherKindError, "ONNX"),
    "hdf5": (b"\x89HDF\r\n\x1a\n" + NOISE, OtherKindError, "HDF5.*model.export"),
    "keras": (zipped("metadata.json"), OtherKindError, "Keras archive"),
    "index": (NOISE + bytes.fromhex("57fb808b247547db"), OtherKindError, "checkpoint's index.*meta"),
    "ckpt.data-00000-of-00001": (NOISE, OtherKindError, "checkpoint's data"),
    "checkpoint": (b'model_checkpoint_path: "model.ckpt"\n', OtherKindError, "list of a folder's checkpoints"),
    "labels": (b"# pets\nitem {\n  id: 1\n  name: 'cat'\n}\n", OtherKindError, "label map"),
    "pipeline": (b"model {\n  ssd { num_classes: 90 }\n}\n", OtherKindError, "configuration.*'model'"),
    "mediapipe": (b'node { calculator: "Gate" }', OtherKindError, "configuration"),
    "yaml": (b"version: 3\nname: web\n", OtherKindError, "configuration"),
    "fingerprint": (b"\x08\x91\x03\x10\x05\x18\x07\x20\x09\x32\x02\x08\x01", OtherKindError, "fingerprint"),
    "keras_metadata": (KERAS_METADATA, OtherKindError, "Keras metadata"),
    "events": (struct.pack("<QI", len(EVENT), 7) + EVENT, OtherKindError, "event file"),
    "jpeg": (b"\xff\xd8\xff\xe0" + NOISE, OtherKindError, "an image"),
    "empty": (b"", NotAGraphError, "is empty"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", NotAGraphError, "git lfs pull"),
    "html": (b"\n\n<!DOCTYPE html>\n<html>404</html>", NotAGraphError, "HTML page"),
    "json": (b'{"format": "graph-model"}', NotAGraphError, "JSON"),
    "noise": (NOISE, NotAGraphError, "not a model"),
    "zeros": (gzip.compress(bytes(1 << 20)), NotAGraphError, "not a model"),
    "version": (b"version: 3\n", NotAGraphError, "not a model"),
    "caffe": (field(1, b"LeNet") + field(100, field(1, b"c"), field(2, b"Convolution")), OtherKindError, "not a model"),
    "example": (field(1, field(1, field(1, b"k"), field(2, field(1, field(1, b"V"))))), OtherKindError, "not a model"),
    "ops": (OpList(op=[{"name": "Neg", "input_arg": [{"name": "x"}]}]).SerializeToString(), OtherKindError, "not a"),
}
# Only reading the whole file shows what is wrong with these.
DAMAGED = {
    "zip": (zipped("labels.txt", b"cat"), OtherKindError, "archive holds no model"),
    "tar": (tarred(b"cat"), OtherKindError, "archive holds no model"),
    "tgz": (gzip.compress(tarred(b"cat")), OtherKindError, "archive holds no model"),
    "no ops": (b'node { name: "x" }', NotAGraphError, "no nodes with ops"),
    "prose": (b'For example:\n\n    node { op: "Neg" }\n', NotAGraphError, "line 1, column 1"),
    "truncated": (BINARY[:-9], LoadError, "truncated"),
    "truncated model": (b"\x08\x01" + field(2, field(2, BINARY))[:6], LoadError, "SavedModel is truncated"),
    "truncated gzip": (gzip.compress(BINARY)[:-9], LoadError, "gzip file is cut short"),
    "damaged gzip": (gzip.compress(BINARY)[:-8] + bytes(8), LoadError, "gzip file is damaged"),
    "truncated text": (b'node {\n  name: "x"\n', LoadError, "line 2, .*ends inside a message"),
    "syntax": (b'node {\n  name "x"\n}', LoadError, 'line 2, column 8: Expected ":"'),
    "quotes": ("node {\n  name: \u201cx\u201d\n}".encode(), LoadError, "line 2, column 9: \u201c is a typographic"),
    "closing quote": ('node {\n  name: "x\u201d\n}'.encode(), LoadError, "line 2, column 11: \u201d is a typographic"),
}


@pytest.mark.parametrize("name", BAD | DAMAGED)
def test_a_wrong_file_gets_one_line_and_the_class_that_batches_need(name, tmp_path):
    data, kind, words = (BAD | DAMAGED)[name]
    (path := tmp_path / name).write_bytes(data)
    for read in (gx.load, peek) if name in BAD else (gx.load,):
        with pytest.raises(kind, match=words) as caught:
            read(path)
        assert type(caught.value) is kind
    with pytest.raises(kind) as caught:
        gx.load(path)
    result = convert(path, tmp_path / "out.pb")
    assert (result.exit_code, result.output.splitlines()) == (1, [f"Error: {caught.value}"])
    assert not (tmp_path / "out.pb").exists()


def test_a_name_never_makes_a_graph_fail(tmp_path):
    (path := tmp_path / "ckpt.data-00000-of-00001").write_bytes(BINARY)
    assert (peek(path), gx.to_graph_def(gx.load(path))) == (Container.GRAPH, GRAPH)


@pytest.mark.parametrize(("suffix", "words"), [("meta", r"give .*model\.ckpt\.meta"), ("index", "without a graph")])
def test_a_checkpoint_prefix_is_explained(suffix, words, tmp_path):
    (tmp_path / f"model.ckpt.{suffix}").touch()
    with pytest.raises(LoadError, match=words):
        gx.load(tmp_path / "model.ckpt")
