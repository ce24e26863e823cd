"""Files that few programs write, and that are sound all the same."""

import struct
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_encoding
from hypothesis import given
from hypothesis import strategies as st

import graphxform as gx
from graphxform import wire
from graphxform.dialect import npz
from graphxform.formats.checkpoint import Checkpoint, find_prefix
from graphxform.formats.messages import message_class
from graphxform.formats.sorted_table import checksum, write_table
from tests.support import TESTDATA, graph_def, invoke, op, placeholder

pytestmark = pytest.mark.usefixtures("scratch_folder")


@pytest.mark.parametrize("name", ["modèle-模型", 'it\'s "new"'])
@pytest.mark.parametrize("folder", ["", "/elsewhere/", "C:\\runs\\new\\"])
def test_the_list_of_checkpoints_is_text_format_protobuf(name, folder):
    for prefix in (name, "older"):
        Path(f"{prefix}.index").touch()
    path = text_encoding.CEscape((folder + name).encode(), as_utf8=False)
    Path("checkpoint").write_text(f'all_model_checkpoint_paths: "older"\r\nmodel_checkpoint_path: "{path}"\r\n')
    assert find_prefix(Path()) == Path(name)


@pytest.mark.parametrize("order", "<>")
def test_strings_in_a_checkpoint_of_either_byte_order(order):
    lengths = struct.pack(f"{order}2I", 3, 2)
    rest = struct.pack(f"{order}I", checksum(lengths)) + b"catox"
    Path("c.data-00000-of-00001").write_bytes(b"\3\2" + rest)
    header = message_class("BundleHeaderProto")(num_shards=1, endianness=int(order == ">"))
    entry = message_class("BundleEntryProto")(
        dtype=7, shape={"dim": [{"size": 2}]}, size=11, crc32c=checksum(lengths, rest)
    )
    Path("c.index").write_bytes(write_table({b"": header.SerializeToString(), b"words": entry.SerializeToString()}))
    assert Checkpoint(Path("c")).read("words").numpy().tolist() == [b"cat", b"ox"]


# Field 100, which holds a number, a string that looks like its end, and an empty group.
GROUP = b"\xa3\x06" + b"\x08\x05" + b"\x12\x02\xa4\x06" + b"\x1b\x1c" + b"\xa4\x06"


@pytest.mark.parametrize("place", ["first", "last", "node", "saved model"])
def test_an_unknown_group_is_kept(place):
    plain = graph_def(placeholder("x"), op("y", "Neg", "x")).SerializeToString()
    data = {
        "first": GROUP + plain,
        "last": plain + GROUP,
        "node": plain + wire.field(wire.tag(1), op("z", "Neg", "y").SerializeToString() + GROUP),
        "saved model": (TESTDATA / "saved_model/saved_model.pb").read_bytes() + GROUP,
    }[place]
    gx.save(gx.load(data), "o.pb")
    assert Path("o.pb").read_bytes().count(GROUP) == 1


@pytest.mark.parametrize("group", [GROUP[:-2], GROUP[:-2] + b"\xac\x06"])
def test_a_group_that_does_not_end_is_damage(group):
    with pytest.raises(gx.LoadError, match="damaged"):
        gx.load(graph_def(placeholder("x")).SerializeToString() + group)


@given(st.lists(st.binary(max_size=3), max_size=4), st.sampled_from([(-1,), (1, -1), ()]))
def test_strings_come_back_from_an_npz_file(strings, shape):
    array = np.array([*strings, b"a\0"], object)
    array = array.reshape(shape) if shape else array[:1].reshape(())
    np.savez("s.npz", s=npz.storable(array))
    assert npz.read_arrays(Path("s.npz"))["s"].tolist() == array.tolist()


def with_words(words):
    module = gx.Module()
    module.graph.constant(np.array(words, object), name="words")
    return module


def test_weights_keep_nul_bytes_and_pad_no_vocabulary():
    words = [b"x" * 10_000, b"nul\0\0", *(b"%d" % number for number in range(20_000))]
    gx.save(with_words(words), "m.pb")
    assert invoke("weights", "m.pb", "w.npz").exit_code == 0
    assert Path("w.npz").stat().st_size < 2 * Path("m.pb").stat().st_size
    other = with_words([b""] * len(words))
    gx.transform(other, "replace-weights(file=w.npz)")
    assert other.graph["words"].attrs["value"].tolist() == words


def test_strings_of_a_fixed_width_are_still_written_and_read():
    """This is the form of every string in the files of 0.2.0, which could not hold the NUL."""
    assert gx.read_weights(with_words([b"cat", b"ox"]))["words"].dtype == "S3"
    np.savez("w.npz", words=np.array([b"cat", b"ox\0"]))
    assert not gx.transform(with_words([b"cat", b"ox\0"]), "replace-weights(file=w.npz)").changed
    gx.transform(other := with_words([b"a", b"b"]), "replace-weights(file=w.npz)")
    assert other.graph["words"].attrs["value"].tolist() == [b"cat", b"ox"]
