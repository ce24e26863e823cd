"""Power cuts, signals, and file systems without locks."""

import errno
import fcntl
import os
import platform
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import graphxform as gx
from graphxform import mapping
from graphxform.gate.files import hidden_stem
from tests.batch.support import contents

pytestmark = pytest.mark.usefixtures("files")


@pytest.fixture
def events(monkeypatch):
    """Each flush, as the inode and its size; and each rename and removal of a folder, as its name."""
    seen = []

    def spy(owner, name, describe):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: (seen.append(describe(*a)), original(*a, **k))[1])

    spy(os, "fsync", lambda descriptor: (os.fstat(descriptor).st_ino, os.fstat(descriptor).st_size))
    spy(os, "replace", lambda *_: "rename")
    spy(shutil, "rmtree", lambda *_: "remove")
    return seen


@pytest.mark.parametrize(("source", "destination"), [("m.pb", "o.pb"), ("sm", "o")])
def test_new_data_is_on_the_disk_before_old_data_goes(events, source, destination):
    gx.convert(source, destination)
    assert set(events) <= {"rename", "remove"}  # nothing was there, so nothing is flushed
    events.clear()
    gx.convert(source, destination)
    written = [path.stat() for path in (Path(destination), *Path(destination).rglob("*")) if path.is_file()]
    assert {(found.st_ino, found.st_size) for found in written} <= set(events[: events.index("rename")])
    last_rename = len(events) - events[::-1].index("rename")
    folder = Path(destination if source == "sm" else ".").stat().st_ino
    assert folder in [event[0] for event in events[last_rename : [*events, "remove"].index("remove")]]


def test_a_mapped_source_that_is_overwritten_with_equal_size_and_mtime_is_noticed(monkeypatch):
    class Overwrite(gx.Pass):
        def run(self, module, context):
            before = os.stat("m.pb")
            while os.stat("m.pb").st_ctime_ns == before.st_ctime_ns:  # which may be coarse
                with open("m.pb", "r+b") as stream:
                    stream.write(Path("m.pb").read_bytes())
                os.utime("m.pb", ns=(before.st_atime_ns, before.st_mtime_ns))

    monkeypatch.setattr(mapping, "LARGE_BYTES", 0)
    [outcome] = gx.convert("m.pb", "o.pb", Overwrite())
    assert ("m.pb has changed" in str(outcome.error), Path("o.pb").exists()) == (True, False)


def test_hard_links_to_one_model_are_converted_in_place_together():
    class ConvertTheTwin(gx.Pass):
        def run(self, module, context):
            gx.convert("twin.pb", in_place=True)

    os.link("m.pb", "twin.pb")
    assert gx.convert("m.pb", None, ConvertTheTwin(), in_place=True)[0].status == "converted"


def signalled(number, when, line, *, again_at=None):
    """Run the command, and send it a signal at each audit event of one kind, and then of another."""
    script = f"""
import os, signal, sys, graphxform.cli
signal.signal({number}, signal.SIG_DFL)  # under nohup, it is inherited as ignored
sent = []
def hook(event, arguments):
    if (event == {when!r} and '.graphxform-' in str(arguments) or sent and event == {again_at!r}):
        sent.append(event)
        os.kill(os.getpid(), {number})
sys.addaudithook(hook)
graphxform.cli.run()
"""
    Path("tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(Path("tmp").absolute())}
    return subprocess.run([sys.executable, "-c", script, *line.split()], env=environment, capture_output=True)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
@pytest.mark.parametrize("destination", ["o.pb", "o"])
@pytest.mark.parametrize("when", ["os.rename", "shutil.rmtree"])
def test_signals_leave_nothing_behind_even_during_clean_up(number, destination, when):
    shutil.make_archive("packed", "zip", ".", "sm")
    gx.convert("sm", destination)
    result = signalled(int(number), when, f"convert packed.zip {destination}", again_at="os.remove")
    assert result.returncode == (0 if (destination, when) == ("o.pb", "shutil.rmtree") else 128 + number)
    assert (result.stderr, list(Path().rglob("*graphxform-*"))) == (b"", [])
    assert gx.load(destination).graph


@pytest.fixture
def without_locks(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr("portalocker.portalocker.LOCKER", refuse)


@pytest.mark.usefixtures("without_locks")
def test_a_file_system_without_locks_takes_a_saved_model():
    for pipeline in ("standard", "none"):
        assert gx.convert("sm", "o", pipeline)[0].error is None
    assert contents(Path("o")) == contents(Path("sm"))
    assert list(Path().rglob(".graphxform-*")) == []


@pytest.mark.usefixtures("without_locks")
@pytest.mark.parametrize("is_here", [True, False])
def test_without_locks_only_a_run_that_surely_ended_is_cleared(is_here):
    gx.convert("sm", "o")
    ended = subprocess.Popen([sys.executable, "-c", ""])
    ended.wait()
    claim = Path("o", f"{hidden_stem('saved_model')}.claim")
    claim.symlink_to(f"{ended.pid}@{platform.node() if is_here else 'elsewhere'}")
    [outcome] = gx.convert("sm", "o")
    assert claim.is_symlink() != is_here
    assert outcome.error is None if is_here else "a run on 'elsewhere' is writing it" in str(outcome.error)
