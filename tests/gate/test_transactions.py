"""An unlucky user: inputs stay intact, and an output is wholly old or wholly new."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import graphxform as gx
from graphxform.gate.files import write_file
from tests.batch.support import STATE, contents, make_saved_model, make_tree, write
from tests.support import invoke

WEIGHTS = "variables/variables.data-00000-of-00001"


@pytest.fixture(autouse=True)
def folder(scratch_folder):
    populate()
    return scratch_folder


def populate():
    """`m` and `tree` are sources. `old`, `old.pb` and `old-tree` hold other models."""
    make_tree(Path("tree"))
    for name in ("m", "old"):
        make_saved_model(Path(name))
        write(Path(name, "variables/variables.index"), name.encode())
    write(Path("old", WEIGHTS), b"old weights")
    shutil.rmtree("old/assets")
    for name in ("old.pb", "old-tree/run/model.meta", "old-tree/run/model.index"):
        write(Path(name), b"old")


def run(line):
    return invoke("convert", *line.split())


def everything():
    """Each file's bytes, and each hidden entry."""
    hidden = {str(path): None for path in Path().rglob(".*")}
    return {name: data for name, data in (hidden | contents(Path())).items() if not name.endswith(STATE)}


@pytest.mark.parametrize(
    "line",
    [
        "m o --report m/saved_model.pb",
        "m o --report m/saved_model.pb --dry-run",
        f"m o --report m/{WEIGHTS}",
        "m o --report link.pb",
        "m old --report old/saved_model.pb",
        "tree o --exclude a.pb --report tree/a.pb",
        "tree o --report tree/run/model.index",
        "tree o --report o/a.pb",
        "tree/a.pb o.pb --report o.pb",
        "tree/run/model.meta tree/run/model.index --to graphdef",
        f"m m/{WEIGHTS} --to graphdef",
        "m old/saved_model.pb --checkpoint old",
        "m tree/run/model.meta --checkpoint tree/run/model",
        "m link.pb",
        "tree/a.pb tree/nope/../a.pb",
        "m nope/../m",
        "m/saved_model.pb m/variables",
        "m o --report m/vocabulary.txt",
        "tree o --report tree/labels.pbtxt",
        "tree/a.pb o.pb --op-defs ops.pbtxt --report ops.pbtxt",
        "tree/a.pb ops.pbtxt --op-defs ops.pbtxt",
    ],
)
def test_overwriting_an_input_or_reporting_onto_an_output_is_refused(line):
    Path("link.pb").symlink_to("m/saved_model.pb")
    write(Path("m/vocabulary.txt"), b"cat")
    write(Path("ops.pbtxt"), b'op { name: "NeverUsed" }')
    before = everything()
    result = run(line)
    assert (result.exit_code, everything()) == (1, before)
    assert "this is an input" in result.output or "this is an output" in result.output


def test_a_report_may_lie_among_the_models_run_after_run():
    for line in ["tree o --report tree/log.jsonl -j1", "tree o --report o/log.jsonl -j1", "m o2 --report o2.jsonl"] * 2:
        assert run(line).exit_code == 0


def test_a_link_that_leads_out_of_the_target_is_not_written_through():
    Path("v2").mkdir()
    Path("v2/variables").symlink_to("../old/variables")
    Path("o").mkdir()
    Path("o/run").symlink_to("../old-tree/run")
    before = everything()
    assert "'variables' in it is a link that leads out" in run("m v2").output
    assert "a link leads from here out of o" in str(gx.convert("tree", "o", include="run")[-1].error)
    assert everything() == before


@pytest.mark.parametrize("source", ["cache/a.pb", "cache/m", "cache"])
def test_in_place_replaces_a_link_and_not_what_it_leads_to(source):
    Path("cache/m").mkdir(parents=True)
    links = {"cache/a.pb": "tree/a.pb", "cache/b.pb": "tree/a.pb", "cache/m/saved_model.pb": "m/saved_model.pb"}
    for link, blob in links.items():
        Path(link).symlink_to(Path(blob).absolute())
    before = [contents(Path(name)) for name in ("tree", "m")]
    assert {outcome.status for outcome in gx.convert(source, in_place=True)} == {"converted"}
    assert [contents(Path(name)) for name in ("tree", "m")] == before
    assert [link for link in links if not Path(link).is_symlink()] == [n for n in links if n.startswith(source)]


def test_a_link_in_a_target_folder_is_replaced():
    Path("old/a.pb").symlink_to("../old.pb")
    assert run("tree/a.pb old/").exit_code == 0
    assert (Path("old/a.pb").is_symlink(), Path("old.pb").read_bytes()) == (False, b"old")


def test_in_place_keeps_the_other_message():
    gx.save(gx.load("m"), "text/saved_model.pbtxt")
    shutil.copy("text/saved_model.pbtxt", "m")
    before = contents(Path("m"))
    assert run("m/saved_model.pbtxt --in-place").exit_code == 0
    assert [name for name, data in before.items() if contents(Path("m"))[name] != data] == ["saved_model.pbtxt"]


def test_the_old_tools_command_may_write_onto_its_input():
    flags = ["--in_graph=tree/a.pb", "--out_graph=tree/a.pb", "--outputs=pool", "--transforms=prune"]
    assert invoke("transform_graph", *flags).exit_code == 0
    assert [name in gx.load("tree/a.pb").graph for name in ("pool", "logits")] == [True, False]


class Saboteur:
    """Calls `strike` at one file operation in the current folder, by its number."""

    EVENTS = frozenset({"open", "os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.chmod"})
    armed = None

    def __init__(self, number, strike):
        self.left, self.strike, self.thread = number, strike, threading.current_thread()

    def __enter__(self):
        Saboteur.armed = self
        return self

    def __exit__(self, kind, *_):
        Saboteur.armed = None
        return kind is KeyboardInterrupt

    @classmethod
    def hear(cls, event, arguments):
        self = cls.armed
        if self and event in cls.EVENTS and threading.current_thread() is self.thread:
            name = str(arguments[0])
            is_unlocking = event == "os.remove" and name.endswith(".lock")  # a later run clears what that leaves
            if not (is_unlocking or name.endswith((".py", ".pyc"))):
                self.left -= 1
                if self.left == -1:
                    self.strike()


sys.addaudithook(Saboteur.hear)


def fill_disk():
    raise OSError(28, "No space left on device")


def interrupt():
    raise KeyboardInterrupt


TARGETS = {
    "a new file": ("tree/a.pb", "new.pb", {}),
    "an old file": ("tree/a.pb", "old.pb", {}),
    "a new folder": ("m", "new", {}),
    "an old folder": ("m", "old", {}),
    "a folder in place": ("m", None, {"in_place": True}),
    "a packed model": ("tree/a.pb", "old", {"to": "saved-model"}),
    "a checkpoint in a tree": ("tree", "old-tree", {"include": "model.meta"}),
}


def start_over():
    for path in Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    populate()


def old_and_new(source, target, options):
    old = everything()
    gx.convert(source, target, "wrap-islands", **options)
    assert everything() != old
    return old, everything()


@pytest.mark.parametrize("strike", [fill_disk, interrupt])
@pytest.mark.parametrize("kind", TARGETS)
def test_after_a_failure_at_any_file_operation_all_is_old_or_all_is_new(kind, strike):
    source, target, options = TARGETS[kind]
    old, new = old_and_new(source, target, options)
    seen = []
    for number in itertools.count():
        start_over()
        with Saboteur(number, strike) as saboteur:
            gx.convert(source, target, "wrap-islands", **options)
        seen.append(everything())
        assert seen[-1] in (old, new), number
        if saboteur.left >= 0:
            break
    assert (old in seen, seen[-1]) == (True, new)


def killed_at(number, work):
    """Whether a copy of this process was killed before it finished some work."""
    if not (child := os.fork()):
        with Saboteur(number, lambda: os._exit(9)):
            try:
                work()
            finally:
                os._exit(0)
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", ["an old file", "a new folder", "an old folder", "a checkpoint in a tree"])
def test_after_a_kill_no_mixture_loads_and_the_next_run_cleans_up(kind):
    source, target, options = TARGETS[kind]
    old, new = old_and_new(source, target, options)
    message = {"tree": f"{target}/run/model.meta", "m": f"{target}/saved_model.pb"}.get(source, target)
    for number in itertools.count():
        start_over()
        if not killed_at(number, lambda: gx.convert(source, target, "wrap-islands", **options)):
            break
        visible = {name: data for name, data in everything().items() if ".graphxform-" not in name}
        assert message not in visible or visible in (old, new), number
        gx.convert(source, target, "wrap-islands", **options)
        assert everything() == new, number
    assert number > 3


class AddNode(gx.Pass):
    """Changes a graph each time that it runs."""

    def run(self, module, context):
        module.graph.add("NoOp", name=module.graph.unique_name("added"))
        context.changed("nodes added")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("model", ["a.pb", "served/1"])
def test_resuming_in_place_after_a_kill_converts_each_model_once(model):
    def convert():
        gx.convert("tree", None, AddNode(), in_place=True, resume=True, include=model)

    for number in itertools.count():
        start_over()
        was_killed = killed_at(number, convert)
        convert()
        assert len(gx.load(f"tree/{model}").graph.find(name="added*")) == 1, number
        if not was_killed:
            break
    assert number > 5


def test_a_journal_that_came_with_a_folder_moves_nothing_outside_it():
    stage = Path("old-tree/.graphxform-0123456789ab.partial")
    write(stage / "journal", json.dumps([["out", "../planted"], ["in", "x"]]).encode())
    write(stage / "old-0", b"planted")
    write(stage / "new/x", b"")
    gx.convert("tree", "old-tree")
    assert not Path("planted").exists()


def test_sigterm_leaves_the_old_model():
    hook = "lambda event, a: event == 'os.rename' and 'new/assets/' in str(a[0]) and os.kill(os.getpid(), 15)"
    script = f"import os, sys, graphxform.cli; sys.addaudithook({hook}); graphxform.cli.run()"
    before = everything()
    result = subprocess.run([sys.executable, "-c", script, "convert", "m", "old"], check=False)
    assert (result.returncode, everything()) == (128 + signal.SIGTERM, before)


def test_a_batch_leaves_alone_what_another_run_is_writing():
    def chunks():
        yield b"one "
        gx.convert("tree", "o")
        yield b"file"

    write_file(Path("o/other.pb"), chunks())
    assert Path("o/other.pb").read_bytes() == b"one file"


def test_runs_into_one_folder_take_turns():
    gx.save(gx.load("old"), "text/saved_model.pbtxt")
    either = [
        {name: contents(Path(model))[name] for name in (WEIGHTS, "variables/variables.index")}
        for model in ("m", "text")
    ]
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda model: gx.convert(model, "o", "none")[0], ["m", "text"] * 20))
    after = contents(Path("o"))
    assert {outcome.status for outcome in outcomes} == {"converted"}
    assert [name for name in after if name.startswith("saved_model")] in (["saved_model.pb"], ["saved_model.pbtxt"])
    assert either["saved_model.pbtxt" in after].items() <= after.items()


@pytest.mark.parametrize("changed", ["m/saved_model.pb", f"m/{WEIGHTS}"])
def test_a_source_that_changes_during_a_run_is_noticed(changed):
    class ExportAgain(gx.Pass):
        def run(self, module, context):
            write(Path(changed), b"another")

    before = contents(Path("old"))
    [outcome] = gx.convert("m", "old", ExportAgain())
    assert (f"{changed} has changed" in str(outcome.error), contents(Path("old"))) == (True, before)


@pytest.mark.parametrize("changed", [WEIGHTS, "variables/variables.index"])
@pytest.mark.parametrize("use", [lambda module: gx.save(module, "o"), gx.freeze])
def test_a_module_gets_no_weights_that_came_after_it(changed, use):
    module = gx.load("m")
    os.utime(Path("m", changed), (0, 0))
    gx.save(module, "unchanged")
    write(Path("m", changed), b"?")
    with pytest.raises(gx.Error, match="has changed since the model was read"):
        use(module)
    assert not Path("o").exists()


@pytest.mark.parametrize(
    ("private", "line", "outputs"),
    [
        ("tree/a.pb", "tree/a.pb o.pb", ["o.pb"]),
        ("tree/a.pb", "tree/a.pb old.pb", ["old.pb"]),
        ("old.pb", "tree/a.pb old.pb", ["old.pb"]),
        ("tree/a.pb", "tree/a.pb o --to saved-model", ["o", "o/saved_model.pb"]),
        ("m", "m o", ["o", "o/saved_model.pb", f"o/{WEIGHTS}"]),
        (f"m/{WEIGHTS}", "m o", [f"o/{WEIGHTS}"]),
        (f"m/{WEIGHTS}", "m o.pb", ["o.pb"]),
        ("m/variables", "m o.pb", ["o.pb"]),
        (f"old/{WEIGHTS}", "m old", [f"old/{WEIGHTS}"]),
        ("tree/run", "tree o -j1", ["o/run/model.meta", "o/run/model.index"]),
    ],
)
def test_what_was_private_stays_private(private, line, outputs):
    Path(private).chmod(Path(private).stat().st_mode & 0o700)
    assert run(line).exit_code == 0
    assert [Path(name).stat().st_mode & 0o077 for name in outputs] == [0] * len(outputs)


def test_what_was_open_gets_the_usual_permissions():
    run("m o")
    names = ["", "saved_model.pb", "variables", WEIGHTS]
    assert [Path("o", name).stat().st_mode for name in names] == [Path("m", name).stat().st_mode for name in names]


def test_links_in_a_source_are_copied_and_listed_but_not_followed_upward():
    Path("m/assets/outside").symlink_to("../../old.pb")
    Path("m/assets/inside").symlink_to("graph.pb")
    Path("m/assets/up").symlink_to("../..")
    [outcome] = gx.convert("m", "o")
    assert list(outcome.report.passes[-1].notes.values()) == [["assets/outside"]]
    assert sorted(os.listdir("o/assets")) == ["graph.pb", "inside", "outside"]
    assert not any(path.is_symlink() for path in Path("o").rglob("*"))


def test_shared_folders_are_not_expanded_without_bound():
    for level in range(12):
        Path(f"m/assets/{level}").mkdir()
        for name in "ab" if level else "":
            Path(f"m/assets/{level}/{name}").symlink_to(f"../{level - 1}")
    assert ("in more than 8 ways" in run("m o").output, Path("o").exists()) == (True, False)
