"""A small tree of models of every kind, and passes that misbehave."""

import os
import shutil
import signal

from google.protobuf.json_format import ParseDict

import graphxform as gx
from graphxform.formats.messages import message_class
from tests.support import TESTDATA, graph_def, op, placeholder

GRAPH = graph_def(placeholder("x"), op("y", "Relu", "x"))
SIGNATURE = {"inputs": {"x": {"name": "x:0"}}, "outputs": {"y": {"name": "y:0"}}}
MODELS = ["a.pb", "run/model.meta", "served/1", "served/2", "text é/loop.pbtxt"]
STATE = ".graphxform-state.jsonl"


def meta_graph(*tags):
    meta = message_class("MetaGraphDef")(meta_info_def={"tags": tags})
    ParseDict(SIGNATURE, meta.signature_def["default"])
    meta.graph_def.MergeFromString(GRAPH.SerializeToString())
    return meta


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def make_saved_model(folder):
    message = message_class("SavedModel")(saved_model_schema_version=1, meta_graphs=[meta_graph("serve")])
    write(folder / "saved_model.pb", message.SerializeToString(deterministic=True))
    write(folder / "variables/variables.data-00000-of-00001", b"weights" * 1000)
    write(folder / "assets/graph.pb", GRAPH.SerializeToString())
    write(folder / "fingerprint.pb", b"\x08\x01")
    (folder / "assets.extra").mkdir()


def make_tree(root):
    write(root / "a.pb", (TESTDATA / "classifier.pb").read_bytes())
    write(root / "text é/loop.pbtxt", (TESTDATA / "dataflow.pbtxt").read_bytes())
    write(root / "run/model.meta", meta_graph().SerializeToString())
    write(root / "run/model.index", b"\0index")
    write(root / "run/model.data-00000-of-00001", b"\0data")
    write(root / "labels.pbtxt", b'item { id: 1 name: "cat" }')
    make_saved_model(root / "served/1")
    shutil.copytree(root / "served/1", root / "served/2")
    return root


def contents(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def having(status, outcomes, root):
    return [outcome.source.relative_to(root).as_posix() for outcome in outcomes if outcome.status == status]


class KillWorker(gx.Pass):
    """Kills its own process when it meets the classifier."""

    def run(self, module, context):
        if "logits" in module.graph:
            os.kill(os.getpid(), signal.SIGKILL)
