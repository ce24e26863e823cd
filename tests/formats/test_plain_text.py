"""The fast text reader gives the bytes that protobuf's parser gives, or declines."""

import random

import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st

import graphxform as gx
from graphxform.formats.messages import message_class, pool
from graphxform.formats.plain_text import plain_text_to_binary
from tests.support import TESTDATA

# protobuf's parser, and so ours, lets Python warn of an escape that it does not know.
pytestmark = pytest.mark.filterwarnings("ignore:invalid (octal )?escape sequence")

SAMPLE = r"""# every kind of value
saved_model_schema_version: 1
meta_graphs {
  graph_def {
    node {
      name: "a"
      input: "b", input: "\"c\"";
      attr {
        key: "T"
        value: { type: DT_FLOAT }
      }
      attr {
        key: "T"
        value: { type: DT_FLOAT }
      }
      attr {
        key: "list"
        value { list { i: [1, -2] f: -0.0 f: 1e-3 f: -inf f: nan b: true type: 999 s: "\000\377\\u\n'\\" } },
      }
      attr { key: "t" value { tensor { int_val: -1 double_val: .1 uint32_val: 7 uint64_val: 18446744073709551615 } } }
    }
    debug_info { traces_by_id { key: 5 value { frame_id: 6 } } }
  }
  collection_def { key: "é" value { any_list { value {
    [type.googleapis.com/tensorflow.AssetFileDef] { filename: "labels.txt" }
  } } } }
  object_graph_def { nodes { bare_concrete_function { function_spec { input_signature { int64_value: -3 } } } } }
}
"""
PIECES = [*"{}[]<>:,;#\"'\\ \n\t.-+_019efxuUé€\0\x85", "", "\\u00e9", "\\x7", "\\777", "1e39", "2147483648", "}\n"]
PIECES += [' name: "n" ', " i: 0 ", " b: false ", " value { } ", " attr { } ", ' type_url: "t" ', " type: [1] "]


def by_protobuf(text, kind):
    try:
        message = text_format.Parse(text, message_class(kind)(), descriptor_pool=pool())
    except (text_format.ParseError, ValueError, TypeError):
        return None
    return message.SerializeToString(deterministic=True)


def mutant(text, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text))
        text = text[:start] + rng.choice(PIECES) + text[start + rng.choice([0, 0, 1, 2]) :]
    return text


def test_every_kind_of_value_is_read():
    assert plain_text_to_binary(SAMPLE, "SavedModel") == by_protobuf(SAMPLE, "SavedModel") is not None


@pytest.mark.parametrize("style", [{}, {"as_one_line": True}, {"use_short_repeated_primitives": True}, {"indent": 3}])
@pytest.mark.parametrize(
    ("path", "kind"), [("classifier.pb", "GraphDef"), ("functional.pb", "GraphDef"), ("*/saved_model.pb", "SavedModel")]
)
def test_what_protobuf_prints_is_read(path, kind, style):
    message = message_class(kind).FromString(next(TESTDATA.glob(path)).read_bytes())
    text = text_format.MessageToString(message, descriptor_pool=pool(), **style)
    assert plain_text_to_binary(text, kind) == by_protobuf(text, kind) is not None


@pytest.mark.parametrize(
    "value",
    [
        *["i: 010", "f: 01.5", "i: 9223372036854775808", "i: 1.0", "i: [1]", 'i: "1"', "s: a", "type: DT_NONE"],
        *["i: 1 i: 2", "i: 1 f: 2", "shape {} shape {}", "shape: 1", 'shape: "\\n"', "i {}", "j: 1", "i: 1,,"],
        *['s: "a" "b"', 's: "\\\n"', 's: "\\"', 'placeholder: "\\377"', "list { i: [1,] }", "} }", "list {"],
    ],
)
def test_what_is_wrong_or_unusual_is_declined(value):
    assert plain_text_to_binary(f'node {{ attr {{ key: "k" value {{ {value} }} }} }}', "GraphDef") is None


@settings(max_examples=300)
@given(st.integers(0, 2**32))
def test_a_damaged_text_is_read_as_protobuf_reads_it_or_declined(seed):
    text = mutant(SAMPLE, random.Random(seed))
    if (binary := plain_text_to_binary(text, "SavedModel")) is not None:
        assert binary == by_protobuf(text, "SavedModel")


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*'\\\\\\"uUxn07aé€', "\\\\", "00e9"])).map("".join))
def test_any_string_is_read_as_protobuf_reads_it_or_declined(string):
    text = f's: "{string}"'
    assert plain_text_to_binary(text, "AttrValue") in (None, by_protobuf(text, "AttrValue"))


def test_nothing_may_follow_the_message_of_an_any():
    assert plain_text_to_binary(SAMPLE.replace('"labels.txt" }', '"labels.txt" },'), "SavedModel") is None


def test_protobufs_parser_reads_only_what_is_declined(monkeypatch):
    assert gx.load(b"node < name: 'x' op: 'No' 'Op' >").graph["x"].op == "NoOp"
    monkeypatch.delattr(text_format, "Parse")
    assert gx.load(b'node { name: "x" op: "NoOp" }').graph["x"].op == "NoOp"


def test_a_string_that_is_not_utf8_is_declined():
    text = 'debug_info {{ files: "{}" }}'
    assert plain_text_to_binary(text.format(r"\303\251"), "GraphDef")
    assert plain_text_to_binary(text.format(r"\377"), "GraphDef") is None
