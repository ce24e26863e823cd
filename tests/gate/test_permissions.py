"""An output is readable by nobody who could not read all that it was made from."""

import os
import shutil
import stat
from pathlib import Path

import pytest

import graphxform as gx
from tests.support import invoke

pytestmark = pytest.mark.usefixtures("files")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to anyone")
DATA = "sm/variables/variables.data-00000-of-00001"
USER, GROUP = 4321, 8765
NEW_WEIGHTS = "replace-weights(file=new.npz,ignore_missing=true)"
MADE_FROM = [
    ("m.pb", "convert m.pb o.pb", "o.pb"),
    ("m.pb", "convert m.pb o.pb --report o.jsonl", "o.jsonl"),
    ("m.pb", "draw m.pb o.dot", "o.dot"),
    ("m.pb", "weights m.pb o.npz", "o.npz"),
    ("m.pb", "compose sm m.pb o.pb", "o.pb"),
    ("m.pb", "convert m.pb o --to saved-model", "o/saved_model.pb"),
    ("m.pb", "transform_graph --in_graph=m.pb --out_graph=o.pb --transforms=prune", "o.pb"),
    (DATA, "convert sm o.pb", "o.pb"),
    (DATA, "convert sm o --freeze", "o/saved_model.pb"),
    (DATA, "convert sm o.pb --report o.jsonl", "o.jsonl"),
    (DATA, "weights sm o.npz", "o.npz"),
    (DATA, "compose m.pb sm o.pb", "o.pb"),
    ("saved/variables.index", "convert sm o.pb --checkpoint saved", "o.pb"),
    ("new.npz", f"convert m.pb o.pb -p {NEW_WEIGHTS}", "o.pb"),
    ("new.npz", f"draw m.pb o.dot -p {NEW_WEIGHTS}", "o.dot"),
    ("sm/assets/words.txt", "convert sm o", "o/assets/words.txt"),
]


def run(line):
    result = invoke(*line.split())
    assert result.exit_code == 0, result.output


def access(path):
    found = Path(path).stat()
    return found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)


def mode(path):
    return access(path)[2]


def give(path, owner, group, bits):
    os.chown(path, owner, group)
    Path(path).chmod(bits)


@pytest.mark.parametrize(("source", "line", "output"), MADE_FROM)
@pytest.mark.parametrize("bits", [0o600, 0o644])
def test_an_output_is_as_private_as_each_input(source, line, output, bits):
    Path(source).chmod(bits)
    run(line)
    assert mode(output) == bits


@as_root
@pytest.mark.parametrize(("source", "line", "output"), MADE_FROM)
def test_an_output_is_for_the_group_of_its_input(source, line, output):
    give(source, USER, GROUP, 0o640)
    run(line)
    assert access(output) == (0, GROUP, 0o640)


@as_root
def test_inputs_of_two_groups_give_an_output_for_neither():
    give("m.pb", 0, GROUP, 0o640)
    give(DATA, 0, GROUP + 1, 0o640)
    run("compose m.pb sm o.pb")
    assert mode("o.pb") == 0o600


@as_root
def test_a_group_that_cannot_be_given_gets_nothing(monkeypatch):
    def refuse(*_):
        raise PermissionError

    give("m.pb", 0, GROUP, 0o640)
    monkeypatch.setattr(os, "chown", refuse)
    run("convert m.pb o.pb")
    assert mode("o.pb") == 0o600


@as_root
@pytest.mark.parametrize("bits", [0o600, 0o640, 0o664])
@pytest.mark.parametrize(("model", "file"), [("m.pb", "m.pb"), ("sm", "sm/saved_model.pb"), ("sm/..", "m.pb")])
def test_in_place_a_model_stays_its_owners(model, file, bits):
    give(file, USER, GROUP, bits)
    run(f"convert {model} --in-place -j1 --exclude *.pbtxt")
    assert access(file) == (USER, GROUP, bits)


@as_root
def test_in_place_with_a_private_plugin_or_private_weights():
    give("m.pb", USER, GROUP, 0o644)
    for name in ("plugin.py", "new.npz"):
        Path(name).chmod(0o600)
    run("convert m.pb --in-place --plugin plugin.py -p none")
    assert "would lose the model" in invoke("convert", "m.pb", "--in-place", "-p", NEW_WEIGHTS).output
    assert access("m.pb") == (USER, GROUP, 0o644)


@as_root
def test_the_owner_of_a_replaced_file_gets_nothing_private():
    shutil.copy("m.pb", "theirs.pb")
    give("theirs.pb", USER, GROUP, 0o644)
    Path("m.pb").chmod(0o600)
    run("convert m.pb theirs.pb")
    assert (access("theirs.pb")[0], mode("theirs.pb")) == (0, 0o600)


@pytest.mark.parametrize(
    ("line", "output", "bits"),
    [
        ("convert private/deep/m.pb o.pb", "o.pb", 0o600),
        ("convert link.pb o.pb", "o.pb", 0o600),
        ("convert private/deep o -j1", "o/m.pb", 0o600),
        ("convert private/deep o -j1", "o/.graphxform-state.jsonl", 0o600),
        ("convert private/deep/m.zip o.pb", "o.pb", 0o600),
        ("convert sm o", "o/assets/linked.pb", 0o600),
        ("convert sm o", "o/assets/words.txt", 0o644),
        ("convert private/deep/m.pb private/o.pb", "private/o.pb", 0o644),  # which the same folder protects
    ],
)
def test_a_private_folder_makes_its_files_private(line, output, bits):
    Path("private/deep").mkdir(parents=True)
    shutil.copy("m.pb", "private/deep")
    shutil.make_archive("private/deep/m", "zip", ".", "m.pb")
    Path("private").chmod(0o700)
    for link in ("link.pb", "sm/assets/linked.pb"):
        Path(link).symlink_to(Path("private/deep/m.pb").absolute())
    run(line)
    assert mode(output) == bits


@pytest.mark.parametrize("bits", [0o600, 0o644])
def test_an_archive_counts_in_place_of_the_folder_that_it_is_unpacked_in(bits):
    Path(shutil.make_archive("packed", "zip", ".", "sm")).chmod(bits)
    run("convert packed.zip o")
    gx.save(gx.load("packed.zip"), "saved_again")
    names = [f"{out}/{name}" for out in ("o", "saved_again") for name in ("saved_model.pb", "assets/words.txt")]
    assert set(map(mode, names)) == {bits}


@pytest.mark.parametrize(
    ("source", "make"),
    [
        (DATA, lambda: gx.freeze(gx.load("sm"))),
        (DATA, lambda: gx.pack(gx.compose("m.pb", "sm"))),
        ("saved/variables.index", lambda: gx.freeze(gx.load("sm"), checkpoint="saved")),
        ("new.npz", lambda: (module := gx.load("m.pb"), gx.transform(module, NEW_WEIGHTS))[0]),
    ],
)
def test_a_module_remembers_what_it_was_made_from(source, make):
    Path(source).chmod(0o600)
    module = make()
    Path(source).unlink()
    gx.save(module, "o")
    assert mode("o") & 0o077 == 0
