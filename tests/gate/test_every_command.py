"""No command can write onto its inputs, and nothing but the gate writes."""

import ast
import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest

import graphxform as gx
from graphxform.cli import main
from graphxform.cli.paths import InputPath, ModelPath, OutputPath
from graphxform.conversion import options
from graphxform.formats.folders import files_of_model
from graphxform.pipeline.registry import BUILT_IN, find_pass
from graphxform.running import run as running
from tests.batch.support import contents
from tests.support import ROOT, invoke

pytestmark = pytest.mark.usefixtures("files")

# What each option that reads is given, and the files that this stands for. A new option needs a row.
GIVEN = {
    "checkpoint": ["saved/variables"],
    "op_defs": ["ops.pbtxt"],
    "plugin": ["plugin.py"],
    "python": ["python"],
    "feed": ["feed.npz", "x=@feed.npy", "x=@feed.bin"],
    "pipeline": ["replace-weights(file=new.npz, ignore_missing=true)"],
}
# What a command needs besides, in order to get as far as writing.
BESIDES = {
    "transform_graph": ["--transforms=none"],
    ("convert", "feed"): ["--verify"],
    ("convert", "python"): ["--verify"],
}
SUFFIXES = {"draw": ".dot", "weights": ".npz", "run": ".npz"}


def reads(parameter):
    return isinstance(parameter.type, InputPath) or parameter.name in ("feed", "pipeline")


def cases():
    for name, command in main.commands.items():
        outputs = [each for each in command.params if isinstance(each.type, OutputPath)]
        for output, source in itertools.product(outputs, filter(reads, command.params)):
            for value in ["m.pb", "sm"] if isinstance(source.type, ModelPath) else GIVEN[source.name]:
                yield pytest.param(command, output, source, value, id=f"{name} {output.name} {source.name}={value}")


def files_behind(value):
    if Path(value).is_dir():
        return files_of_model(Path(value))
    return [Path(name) for name in re.findall(r"\w+\.\w+|^python$", value)] or sorted(Path("saved").iterdir())


def line_for(command, values):
    words = [command.name]
    for parameter in command.params:
        if parameter.name in values:
            words += [*parameter.opts[-1:] * isinstance(parameter, click.Option), values[parameter.name]]
    return words


@pytest.fixture
def without_an_engine(monkeypatch):
    """`run` reads its model as ever, and gives a result. No case of --verify gets as far as running."""

    def run(model, *, tags, checkpoint, **_):
        gx.read_weights(model, checkpoint=checkpoint)
        return {"y": np.ones(1)}, []

    monkeypatch.setattr(running, "run", run)
    monkeypatch.setattr(options, "_verify_settings", lambda **_: None)


@pytest.mark.usefixtures("without_an_engine")
@pytest.mark.parametrize(("command", "output", "source", "value"), list(cases()))
def test_each_output_aimed_at_each_input_is_refused(command, output, source, value):
    np.save("feed.npy", np.ones((1, 2), "f"))
    for name in ("feed.bin", "python"):
        Path(name).write_text("text")
    shutil.copy("m.pb", "other.pb")
    suffix, model = SUFFIXES.get(command.name, ""), "sm" if source.name == "checkpoint" else "other.pb"
    values = {each.name: model for each in command.params if isinstance(each.type, ModelPath)}
    values |= {each.name: "out.pb" for each in command.params if isinstance(each, click.Argument) and not reads(each)}
    values[source.name] = value
    besides = [*BESIDES.get(command.name, ()), *BESIDES.get((command.name, source.name), ())]
    fresh = invoke(*line_for(command, values | {output.name: f"fresh{suffix}"}), *besides)
    assert fresh.exit_code == 0, fresh.output
    before = contents(Path())
    for number, file in enumerate(files_behind(value)):
        if command.name == "transform_graph" and file.suffix == ".pb":
            continue  # which is how the old tool converts in place
        (link := Path(f"link{number}{suffix or '.pb'}")).symlink_to(file)
        for spelling in (file, link):
            result = invoke(*line_for(command, values | {output.name: spelling}), *besides)
            assert (result.exit_code, result.output[:6]) == (1, "Error:"), (spelling, result.output)
        if command.name != "transform_graph":
            assert "is an input" in result.output
        link.unlink()
        assert contents(Path()) == before


def test_every_option_that_names_a_file_is_declared_so():
    parameters = [(name, each) for name, command in main.commands.items() for each in command.params]
    like_files = [
        (name, each)
        for name, each in parameters
        if isinstance(each, click.Argument) or re.search("FILE|PATH|PREFIX|FOLDER|DIR", each.metavar or "")
    ]
    undeclared = {name for name, each in like_files if not (reads(each) or isinstance(each.type, OutputPath))}
    assert undeclared == {"passes"}  # whose argument is the name of a pass
    with_files = {name for name in BUILT_IN if {"file", "path"} & set(find_pass(name).info.options)}
    assert with_files == {given.partition("(")[0] for given in GIVEN["pipeline"]}


WRITING = re.compile(
    r"\.write_(bytes|text)|\.(mkdir|rmdir|touch|symlink_to|chmod|tofile|extractall)|\bmkdtemp|\bmkstemp|Temporary\w+"
    r"|os\.(open|fdopen|rename|replace|remove|unlink|link|symlink|makedirs|truncate)|shutil\.(copy\w*|move|rmtree)"
    r"|np\.save\w*|ZipFile"
)
OUTSIDE_THE_GATE = {
    "formats/archives.py": {"ZipFile", ".extractall", ".mkdir", "tarfile.open"},  # into a private scratch folder
    "formats/arrays.py": {"ZipFile", "np.save", "archive.open"},  # in memory
    "running/process.py": {"TemporaryFile"},  # the engine's log, which has no name
    "running/engine.py": {"os.fdopen"},  # the engine's own pipe
    # These read no input of a job: the package's own data, the system's, or a file only to tell its kind or its digest.
    "dialect/registry.py": {".read_bytes"},
    "export/onnx/file.py": {".read_bytes"},
    "export/tflite/tables.py": {".read_bytes"},
    "formats/messages.py": {".read_bytes"},
    "targets/registry.py": {".read_bytes"},
    "batch/memory.py": {".read_text"},
    "batch/state.py": {".read_bytes", "content.open"},
    "batch/planning.py": {"file.open"},
    "formats/detect.py": {"path.open"},
}


def test_nothing_else_opens_a_file():
    found = {}
    for path in (package := ROOT / "graphxform").rglob("*.py"):
        for call in (each for each in ast.walk(ast.parse(path.read_text())) if isinstance(each, ast.Call)):
            name = ast.unparse(call.func)
            match = re.search(rf"({WRITING.pattern}|\.read_(bytes|text)|(\w*\.)?\bopen|np\.fromfile)$", name)
            if match and name != "model.open" and path.parent.name != "gate":  # which opens a MetaGraph in memory
                found.setdefault(path.relative_to(package).as_posix(), set()).add(match[0])
    assert found == OUTSIDE_THE_GATE


def command(line, **settings):
    return subprocess.run([sys.executable, "-m", "graphxform", *line.split()], stderr=subprocess.PIPE, **settings)


ONE_FILE = {
    "convert m.pb {}": "o.pb",
    "compose m.pb sm {}": "o.pb",
    "weights sm {}": "o.npz",
    "draw m.pb {}": "o.dot",
    "transform_graph --in_graph=m.pb --transforms=prune --out_graph={}": "o.pb",
    "convert m.pb o.pb -p none --report {}": "o.jsonl",
}


@pytest.mark.parametrize("line", ONE_FILE)
def test_a_dash_is_standard_output(line):
    assert invoke(*line.format(ONE_FILE[line]).split()).exit_code == 0
    printed = command(line.format("-"), stdout=subprocess.PIPE)
    assert (printed.returncode, Path("-").exists()) == (0, False)
    assert printed.stdout == Path(ONE_FILE[line]).read_bytes()


@pytest.mark.parametrize("line", ["convert m.pb -", "weights sm -", "mlir m.pb", "inspect m.pb"])
@pytest.mark.parametrize("how", ["no descriptor", "no reader"])
def test_a_closed_stdout_gives_no_traceback(line, how):
    reading, writing = os.pipe()
    os.close(reading)
    result = command(line, stdout=writing, preexec_fn=(lambda: os.close(1)) if how == "no descriptor" else None)
    os.close(writing)
    assert not re.search(b"Traceback|Exception", result.stderr)
    assert result.returncode or not line.endswith("-")


@pytest.mark.parametrize("line", ["convert m.pb -", "convert m.pb o.pb --report -", "draw m.pb -", "mlir m.pb"])
def test_standard_output_that_is_an_input_is_refused(line):
    before = Path("m.pb").read_bytes()
    with open("m.pb", "ab") as stream:
        assert b"this is an input" in command(line, stdout=stream).stderr
    assert Path("m.pb").read_bytes() == before


def test_a_stream_is_never_converted_in_place():
    os.mkfifo("pipe")
    with open("m.pb", "rb") as stream:
        Path("descriptor").symlink_to(f"/dev/fd/{stream.fileno()}")
        for name in ("pipe", "descriptor"):
            result = invoke("convert", name, "--in-place")
            assert (result.exit_code, "only a regular file or a folder" in result.output) == (2, True)
    assert Path("pipe").is_fifo() and Path("descriptor").is_symlink()


def test_a_dash_in_place_is_refused_before_any_planning(monkeypatch):
    monkeypatch.delattr("graphxform.batch.planning.plan")
    assert invoke("convert", "-", "--in-place").exit_code == 2


@pytest.mark.parametrize(
    ("line", "pipe"), [("sm o", "o/saved_model.pb"), ("sm o", "o/assets/words.txt"), ("m.pb o/", "o/m.pb")]
)
def test_a_pipe_in_an_output_folder_is_not_replaced(line, pipe):
    Path(pipe).parent.mkdir(parents=True)
    os.mkfifo(pipe)
    assert "not a regular file" in invoke("convert", *line.split()).output
    assert Path(pipe).is_fifo()


def test_python_saves_onto_a_models_own_file_and_no_other_input():
    module, frozen = gx.load("m.pb"), gx.freeze(gx.load("sm"))
    gx.transform(module, "replace-weights(file=new.npz, ignore_missing=true)")
    before = contents(Path())
    for model, path in [(module, "new.npz"), (frozen, "sm/saved_model.pb"), (frozen, "sm/variables/variables.index")]:
        with pytest.raises(gx.SaveError, match="is an input"):
            gx.save(model, path)
    assert contents(Path()) == before
    gx.save(module, "m.pb")
    gx.save(gx.freeze(gx.load("sm"), saved_model=True), "sm")
    assert gx.read_weights("m.pb")["conv1/bias"].tolist() == [1] * 4
    assert gx.load("sm").graph["weights"].op == "Const"


def test_a_report_replaces_no_file_that_packing_may_copy():
    Path("words.txt").write_text("cat\n")
    assert invoke("convert", "m.pb", "o", "--to", "saved-model", "--report", "words.txt").exit_code == 1
    assert Path("words.txt").read_text() == "cat\n"
