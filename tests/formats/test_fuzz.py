"""The parsers that are ours meet any input with a result, or with one of our errors."""

import contextlib
import gzip

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

import graphxform as gx
from graphxform import wire
from graphxform.errors import NotAGraphError, NotFoundError
from graphxform.formats.detect import judge
from graphxform.formats.messages import message_class
from graphxform.pipeline.parser import resolve_pipeline
from tests.support import call, const, graph_def, placeholder, unary

GRAPH = graph_def(placeholder("x"), const("c", 1.0, 2.0), call("y", "f", "x"), functions=[unary("f")])
DESCRIPTION = {
    "meta_info_def": {"tags": ["serve"], "stripped_op_list": {"op": [{"name": "Custom"}]}},
    "signature_def": {"s": {"inputs": {"x": {"name": "x:0"}}, "outputs": {"y": {"name": "y:0"}}}},
    "collection_def": {"train_op": {"node_list": {"value": ["c"]}}},
}
META = json_format.ParseDict(DESCRIPTION, message_class("MetaGraphDef")())
META.graph_def.MergeFromString(GRAPH.SerializeToString())
MESSAGES = [GRAPH, META, message_class("SavedModel")(saved_model_schema_version=1, meta_graphs=[META])]
SAMPLES = [data for m in MESSAGES for data in (m.SerializeToString(deterministic=True), text_format.MessageToBytes(m))]
SAMPLES += [gzip.compress(SAMPLES[0], mtime=0), SAMPLES[1].decode().encode("utf-16")]
PIPELINE_WORDS = [*"()[]{}=,;\"'\\ \n-", "standard", "legalize-types", "set-input-shape", "mode", "shape", "true", "1"]


@st.composite
def mutants(draw):
    data = bytearray(draw(st.sampled_from(SAMPLES)))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        patch = draw(st.binary(max_size=3))
        data[start : start + draw(st.sampled_from([len(patch), 0, 1, len(data)]))] = patch
    return bytes(data)


@given(st.binary() | mutants())
def test_fields_tile_the_message_or_fail_to_decode(data):
    with contextlib.suppress(DecodeError):
        assert b"".join(data[start:end] for _, start, _, end in wire.fields(data)) == data


@given(mutants() | st.binary())
def test_whatever_loads_holds_something_and_can_be_printed(data):
    with contextlib.suppress(gx.LoadError, NotFoundError):
        module = gx.load(data)
        assert len(module.graph) or module.functions or module.producer or module._meta_graph
        assert gx.to_mlir(module)


def test_no_prefix_of_a_model_is_refused():
    for data in SAMPLES:
        for size in range(32, len(data), 7):
            try:
                judge(data[:size], data[-8:], is_whole=False)
            except NotAGraphError as error:
                raise AssertionError(data[:size]) from error


@given(st.lists(st.sampled_from(PIPELINE_WORDS) | st.text(max_size=2)).map("".join))
def test_a_pipeline_parses_or_is_refused_in_one_line(pipeline):
    try:
        resolve_pipeline(pipeline)
    except gx.PipelineError as error:
        message = str(error)
    else:
        message = "parsed"
    assert len(message.splitlines()) == 1
