"""Models and trees as zoos ship them."""

import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

import graphxform as gx
from graphxform.formats import limits
from tests.batch.support import GRAPH, MODELS, contents, having, make_tree, write

in_each_format = pytest.mark.parametrize("kind", ["zip", "gztar", "tar"])


@pytest.fixture(autouse=True)
def tree(scratch_folder):
    return make_tree(Path("tree"))


def packed(kind, root, inner="."):
    return Path(Path(shutil.make_archive("download", kind, root, inner)).name)


@in_each_format
@pytest.mark.parametrize(("root", "inner"), [("tree/served/1", "."), ("tree/served", "1")])
def test_an_archived_model_gives_what_the_model_gives(kind, root, inner):
    write(Path("tree/served/1/._saved_model.pb"), b"\0\5\x16\7")
    archive = packed(kind, root, inner)
    gx.convert("tree/served/2", "expected", "none")
    [outcome] = gx.convert(archive, "converted", "none")
    gx.save(gx.load(archive), "saved")
    assert contents(Path("converted")) == contents(Path("saved")) == contents(Path("expected"))
    assert outcome.source.parts[0] == archive.name


@in_each_format
def test_an_archived_tree_gives_what_the_tree_gives(kind):
    archive = packed(kind, ".", "tree")
    gx.convert("tree", "expected")
    assert having("converted", gx.convert(archive, "out"), archive / "tree") == MODELS
    assert contents(Path("out")) == contents(Path("expected"))
    with pytest.raises(gx.LoadError, match=r"several models.*tree/a\.pb"):
        gx.load(archive)


def test_an_archive_is_never_overwritten():
    with pytest.raises(gx.SaveError, match="never overwritten"):
        gx.convert(packed("zip", "tree"), in_place=True)
    archive = packed("zip", "tree/run")
    with pytest.raises(gx.SaveError, match="never overwritten"):
        gx.save(gx.load(archive), archive)


@in_each_format
@pytest.mark.parametrize("limit", ["MAX_ARCHIVE_BYTES", "MAX_ARCHIVE_ENTRIES"])
def test_limits(monkeypatch, kind, limit):
    monkeypatch.setattr(limits, limit, 3)
    [outcome] = gx.convert(packed(kind, "tree"), "out")
    assert ("holds more than" in str(outcome.error), Path("out").exists()) == (True, False)


@in_each_format
def test_a_download_that_was_cut_short(kind):
    write(Path("tree/served/1/assets/noise"), bytes(range(256)) * 40 + Path("tree/a.pb").read_bytes())
    archive = packed(kind, "tree/served/1")
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 2 + 1])
    with pytest.raises(gx.LoadError, match="download"):
        gx.load(archive)


@pytest.mark.parametrize("link", [False, True])
def test_a_tar_archive_reaches_nothing_outside_its_folder(tmp_path, link):
    member = tarfile.TarInfo("a.pb" if link else "../../a.pb")
    if link:
        member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path / "tree/a.pb")
    with tarfile.open("bad.tar", "w") as archive:
        archive.addfile(member, io.BytesIO())
    with pytest.raises(gx.LoadError, match="cannot unpack"):
        gx.load("bad.tar")


def test_a_zip_archive_reaches_nothing_outside_its_folder(tmp_path):
    with zipfile.ZipFile("odd.zip", "w") as archive:
        archive.writestr(f"../../../..{tmp_path}/escaped.pb", GRAPH.SerializeToString())
    assert ("y" in gx.load("odd.zip").graph, Path("escaped.pb").exists()) == (True, False)
