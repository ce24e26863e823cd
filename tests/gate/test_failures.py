"""What cannot be read is called what it is."""

import os
import shutil
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import graphxform as gx
from graphxform.formats import limits
from tests.support import invoke

pytestmark = pytest.mark.usefixtures("files")
DATA = "sm/variables/variables.data-00000-of-00001"


@contextmanager
def as_an_ordinary_user():
    """Work in a copy of the folder that such a user can reach, since root can read anything."""
    with tempfile.TemporaryDirectory() as folder:
        here, user = Path.cwd(), os.geteuid()
        shutil.copytree(here, folder, dirs_exist_ok=True)
        os.chmod(folder, 0o777)
        os.chdir(folder)

        def run(line):
            os.seteuid(user or 4321)
            try:
                return invoke(*line.split())
            finally:
                os.seteuid(user)

        yield run
        os.chdir(here)


@pytest.mark.parametrize(
    ("path", "bits", "line"),
    [
        ("m.pb", 0, "convert m.pb o.pb"),
        ("sm/assets", 0, "convert sm o"),
        ("sm/assets", 0o444, "convert sm o"),
        ("sm/assets/words.txt", 0, "convert sm o"),
        (DATA, 0, "convert sm o.pb"),
        ("sm", 0o444, "convert sm o"),
        ("saved", 0o444, "convert saved o -j1"),
    ],
)
def test_an_unreadable_source_is_called_so(path, bits, line):
    for warming_up in (
        line,
        "convert sm warm.pb",
        "convert saved warm -j1",
    ):  # that user may be unable to import modules
        invoke(*warming_up.replace(" o", " warm").split())
    with as_an_ordinary_user() as run:
        Path(path).chmod(bits)
        result = run(line)
    assert result.exit_code == 1
    assert "cannot read" in result.output and "Permission denied" in result.output, result.output
    assert "cannot write" not in result.output and "broken link" not in result.output


@pytest.mark.parametrize(("file", "size", "line"), [("m.pb", 1001, "convert m.pb o.pb"), (DATA, 3, "convert sm o.pb")])
def test_a_truncated_file_has_its_size_in_the_message(file, size, line):
    os.truncate(file, size)
    assert f" {size:,} bytes" in invoke(*line.split()).output


@pytest.mark.parametrize(
    "line", ["inspect big", "inspect big/saved_model.cpb", "convert big o -j1", "convert big o.pb", "check big"]
)
def test_a_chunked_saved_model_is_named(line):
    shutil.copytree("sm", "big")
    Path("big/saved_model.pb").unlink()
    Path("big/saved_model.cpb").write_bytes(bytes.fromhex("83af70d10d884a3f") + bytes(56))  # how Riegeli files begin
    result = invoke(*line.split())
    assert (result.exit_code, "this is a chunked SavedModel" in result.output) == (1, True), result.output


def test_a_zip_over_the_limits_is_refused_before_it_is_unpacked(monkeypatch):
    shutil.make_archive("packed", "zip", ".", "sm")
    monkeypatch.setattr(limits, "MAX_ARCHIVE_ENTRIES", 4)
    monkeypatch.setattr(zipfile.ZipFile, "extractall", lambda *_: pytest.fail("it was unpacked"))
    with pytest.raises(gx.LoadError, match="holds more than 4 entries"):
        gx.load("packed.zip")
