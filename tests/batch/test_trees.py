import pytest

import graphxform as gx
from tests.batch.support import GRAPH, MODELS, STATE, contents, having, make_saved_model, write


def test_every_model_is_found_and_mirrored_with_what_belongs_to_it(tree, out):
    before = contents(tree)
    outcomes = gx.convert(tree, out)
    assert (having("converted", outcomes, tree), having("failed", outcomes, tree)) == (MODELS, [])
    after = contents(out)
    assert set(before) - set(after) == {"labels.pbtxt", "served/1/fingerprint.pb", "served/2/fingerprint.pb"}
    changed = {name for name in after if after[name] != before.get(name)}
    assert changed == {STATE, *(f"{name}/saved_model.pb" if "served" in name else name for name in MODELS)}
    assert (out / "served/1/assets.extra").is_dir()
    assert all(gx.load(out / name).functions for name in MODELS)
    assert contents(tree) == before


@pytest.mark.parametrize(
    ("globs", "expected"),
    [
        ({"include": "*.pbtxt"}, ["text é/loop.pbtxt"]),
        ({"include": ["served", "**/a.pb"]}, ["a.pb", "served/1", "served/2"]),
        ({"include": "served/*", "exclude": "2"}, ["served/1"]),
        ({"exclude": ["served/", "*.meta", "text*"]}, ["a.pb"]),
    ],
)
def test_globs_select_models(tree, out, globs, expected):
    assert having("converted", gx.convert(tree, out, **globs), tree) == expected


def test_a_bad_model_costs_only_itself(tree, out):
    message = tree / "served/1/saved_model.pb"
    message.write_bytes(message.read_bytes()[:-9])
    (tree / "served/2/assets/gone.txt").symlink_to("nowhere")
    outcomes = gx.convert(tree, out)
    assert having("failed", outcomes, tree) == ["served/1", "served/2"]
    assert len(having("converted", outcomes, tree)) == 3
    assert not list((out / "served").glob("*"))


def test_a_dry_run_finds_faults_and_writes_nothing(tree, out):
    outcomes = gx.convert(tree, out, "legalize-types(mode=retype)", dry_run=True)
    assert (having("failed", outcomes, tree), len(having("converted", outcomes, tree))) == (["a.pb"], 4)
    assert not out.exists()


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        (lambda tree, out: None, []),
        (lambda tree, out: (out / "a.pb").unlink(), ["a.pb"]),
        (lambda tree, out: write(out / "served/1/saved_model.pb", b""), ["served/1"]),
        (lambda tree, out: write(tree / "a.pb", GRAPH.SerializeToString()), ["a.pb"]),
        (lambda tree, out: write(tree / "served/2/assets/new.txt", b""), ["served/2"]),
        (lambda tree, out: write(tree / "run/model.index", b"\0other"), ["run/model.meta"]),
        (lambda tree, out: write(out / STATE, (out / STATE).read_bytes()[:-20]), ["text é/loop.pbtxt"]),
        (lambda tree, out: write(out / STATE, b'\xff\n[]\n{"format": 2}'), MODELS),
    ],
    ids=range(8),
)
def test_resume_redoes_only_what_is_missing_or_changed(tree, out, change, redone):
    gx.convert(tree, out)
    change(tree, out)
    assert having("converted", gx.convert(tree, out, resume=True), tree) == redone
    assert having("up-to-date", gx.convert(tree, out, resume=True), tree) == MODELS


def test_resume_redoes_all_for_another_pipeline_or_version(tree, out, monkeypatch):
    gx.convert(tree, out)
    assert having("converted", gx.convert(tree, out, "legalize-types", resume=True), tree) == MODELS
    assert having("converted", gx.convert(tree, out, "legalize_types(strict=0)", resume=True), tree) == []
    monkeypatch.setattr(gx, "__version__", "99")
    assert having("converted", gx.convert(tree, out, "legalize-types", resume=True), tree) == MODELS


def test_replacing_a_source_needs_in_place(tree, out):
    before = contents(tree)
    with pytest.raises(gx.SaveError, match="--in-place"):
        gx.convert(tree, tree)
    model = tree / "served/1"
    for source, target in [(model, model), (model, model / "saved_model.pbtxt"), (model / "saved_model.pb", model)]:
        assert "--in-place" in str(gx.convert(source, target)[0].error)
    assert contents(tree) == before
    gx.convert(tree, out)
    gx.convert(tree, in_place=True)
    assert contents(tree) == contents(out) | {"labels.pbtxt": before["labels.pbtxt"], STATE: contents(tree)[STATE]}
    assert having("up-to-date", gx.convert(tree, in_place=True, resume=True), tree) == MODELS


def test_a_target_that_overlaps_the_source_never_overwrites_it(tmp_path):
    write(tmp_path / "m/a.pb", GRAPH.SerializeToString())
    write(tmp_path / "m/m/a.pb", GRAPH.SerializeToString())
    assert having("failed", gx.convert(tmp_path / "m", tmp_path, exclude="./a.p?x"), tmp_path / "m") == ["m/a.pb"]
    assert (tmp_path / "m/a.pb").read_bytes() == GRAPH.SerializeToString()


def test_an_output_folder_inside_the_input_and_link_loops_are_not_entered(tree):
    (tree / "run/up").symlink_to("..")
    (tree / "served/1/assets/up").symlink_to("..")
    (tree / "self").symlink_to("self")
    for _ in range(2):
        outcomes = gx.convert(tree, tree / "run/out")
        assert (having("converted", outcomes, tree), having("failed", outcomes, tree)) == (MODELS, [])


def test_nothing_that_is_not_ours_is_deleted(tree, out):
    theirs = ["notes.txt", "served/1/README", "served/1/variables/theirs", ".graphxform-notes.partial"]
    for name in theirs:
        write(out / name, b"theirs")
    write(out / "served/.graphxform-0123456789ab.partial/saved_model.pb", b"half")
    gx.convert(tree, out)
    after = contents(out)
    assert [after[name] for name in theirs] == [b"theirs"] * 4
    assert not list((out / "served").glob(".*"))


def test_naming_the_message_carries_over_only_a_models_own_files(tmp_path, out):
    make_saved_model(tmp_path / "Downloads")
    write(tmp_path / "Downloads/holiday.jpg", b"")
    gx.convert(tmp_path / "Downloads/saved_model.pb", out, "none")
    assert set(contents(tmp_path / "Downloads")) - set(contents(out)) == {"holiday.jpg"}


def test_a_saved_model_can_change_its_form(tree, out):
    gx.convert(tree / "served/1", out, "none")
    gx.convert(tree / "served/1", out / "saved_model.pbtxt", "none")
    assert [path.name for path in out.glob("saved_model*")] == ["saved_model.pbtxt"]
    assert gx.to_graph_def(gx.load(out)) == GRAPH
    gx.convert(out, tree / "frozen.pb", "none")
    assert gx.to_graph_def(gx.load(tree / "frozen.pb")) == GRAPH
    assert not gx.load(tree / "frozen.pb").exports.is_meta_graph


def test_a_frozen_graph_named_saved_model_is_a_graph(tmp_path, out):
    write(tmp_path / "fake/saved_model.pb", GRAPH.SerializeToString())
    gx.convert(tmp_path / "fake", out, "none")
    gx.convert(tmp_path / "fake", out / "one.pb", "none")
    assert contents(out)["saved_model.pb"] == contents(out)["one.pb"]
    assert gx.to_graph_def(gx.load(out / "one.pb")) == GRAPH
