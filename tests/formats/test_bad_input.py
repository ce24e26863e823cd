import contextlib
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphxform as gx
from graphxform.gate.files import write_file
from tests.support import TESTDATA, arg, function, graph_def, node, placeholder, unary

BINARY = (TESTDATA / "functional.pb").read_bytes()
TEXT = 'node { name: "x" op: "NoOp" }  # a comment\r\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_known_by_its_content(encoding, tmp_path):
    (tmp_path / "text.pb").write_bytes(TEXT.encode(encoding))
    assert "x" in gx.load(tmp_path / "text.pb").graph


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"# nothing\n", "no nodes with ops"),
        (b"version: 3", "no nodes with ops"),
        (BINARY[:-100], "cut short"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "an image"),
        (b'node { name: "x"\n  opp: "NoOp" }', 'line 2, column 3: .*no field named "opp"'),
        (b"\x78\x01", "no nodes with ops"),
        (graph_def(placeholder("x"), placeholder("x")).SerializeToString(), "main graph has two nodes named 'x'"),
        (
            graph_def(functions=[function("f", [arg("a")], [node("a", "NoOp")], [])]).SerializeToString(),
            "function 'f' has two nodes named 'a'",
        ),
        (graph_def(functions=[unary("f"), unary("f", "Tanh")]).SerializeToString(), "two different functions"),
    ],
    ids=range(10),
)
def test_errors_name_the_file_and_the_cause(data, cause, tmp_path):
    (tmp_path / "bad.pb").write_bytes(data)
    with pytest.raises(gx.LoadError, match=f"bad.pb: .*{cause}"):
        gx.load(tmp_path / "bad.pb")


def test_a_missing_file_and_a_strange_object(tmp_path):
    with pytest.raises(gx.LoadError, match=r"gone\.pb: cannot read: No such file"):
        gx.load(tmp_path / "gone.pb")
    with pytest.raises(gx.LoadError, match="cannot load a dict"):
        gx.load({})


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, len(BINARY) - 1), st.integers(0, 255)), min_size=1, max_size=3))
def test_damage_is_refused_or_survives_the_standard_pipeline(damage):
    data = bytearray(BINARY)
    for position, byte in damage:
        data[position] = byte
    with contextlib.suppress(gx.LoadError):
        module = gx.load(data)
        gx.transform(module)
        assert set(gx.load(gx.to_graph_def(module)).functions) == set(module.functions)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def chunks():
        yield b"half"
        raise OSError("disk full")

    target = tmp_path / "out.pb"
    target.write_bytes(b"old")
    with pytest.raises(OSError, match="disk full"):
        write_file(target, chunks())
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("out.pb", b"old")]


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and permissions")
def test_overwriting_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real.pb", tmp_path / "link.pb"
    real.touch(0o600)
    link.symlink_to(real)
    write_file(link, [b"new"])
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (True, b"new", 0o600)
