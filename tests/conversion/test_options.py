"""The command, `gx.convert` and `check` share their options, and a table of output formats."""

import numpy as np
import pytest

import graphxform as gx
from graphxform.conversion import writers
from graphxform.conversion.options import ConvertOptions
from graphxform.export.streaming import Files
from tests.support import TESTDATA, invoke, op, placeholder, saved

pytestmark = pytest.mark.usefixtures("scratch_folder")


@pytest.mark.parametrize("option", ["", ", ignore_errors=true"])
def test_an_input_is_found_after_freezing_has_renamed_it(option):
    pipeline = f'set-input-shape(name=serving_default_x, shape="1,2"{option})'
    assert invoke("convert", TESTDATA / "saved_model", "o.pb", "--to", "graphdef", "-p", pipeline).exit_code == 0
    assert gx.load("o.pb").graph.value("x").shape == (1, 2)


def test_python_pins_and_shapes_inputs_as_the_command_does(scratch_folder):
    source = saved(placeholder("x", sizes=[-1, 2]), placeholder("k", sizes=[2]), op("y", "Mul", "x", "k"))
    invoke("convert", source, "typed.pb", "--pin", "k=[0.123456791,2]", "--input-shape", "x=3,2")
    gx.convert(source, "called.pb", pin={"k": np.float32([0.123456791, 2])}, input_shapes={"x": [3, 2]})
    assert (scratch_folder / "called.pb").read_bytes() == (scratch_folder / "typed.pb").read_bytes()
    assert gx.load("called.pb").graph.value("x").shape == (3, 2)


@pytest.mark.parametrize("tolerance", [0, 0.1])
def test_a_tolerance_needs_verify(tolerance):
    with pytest.raises(gx.PipelineError, match="are for --verify"):
        gx.convert(TESTDATA / "classifier.pb", "o.pb", tolerance=tolerance)


def test_every_option_that_decides_the_output_changes_the_digest():
    changes = [{}, {"pipeline": "deploy"}, {"outputs": "y"}, {"keep": "y"}, {"tags": "gpu"}, {"to": "graphdef"}]
    changes += [{"freeze": True}, {"pin": {"x": 1}}, {"pin": {"x": 2}}, {"runtime": "onnx"}, {"signature": "s"}]
    assert len({ConvertOptions.of(**change).digest for change in changes}) == len(changes)
    assert ConvertOptions.of("standard").digest == ConvertOptions.of().digest


def list_ops(graphs, name, settings):
    [module] = graphs.values()
    return Files([" ".join(node.op for node in module.graph).encode()], {})


def test_a_format_is_a_row_and_a_function(monkeypatch, scratch_folder):
    row = writers.Writer("op-list", ".ops", f"{__name__}:list_ops", target="tensorflow-cpu")
    monkeypatch.setattr(writers, "WRITERS", [*writers.WRITERS, row])
    (scratch_folder / "tree").mkdir()
    source = saved(placeholder("x"), op("copy", "Identity", "x"), op("y", "Inv", "copy"), name="tree/in.pb")
    assert invoke("convert", source, "by_suffix.ops").exit_code == 0
    gx.convert("tree", "out", to="op-list")
    for path in ("by_suffix.ops", "out/in.ops"):
        assert (scratch_folder / path).read_text() == "Placeholder Inv"


def test_the_help_of_convert_has_sections():
    lines = invoke("convert", "--help").output.splitlines()
    assert sum(line.endswith(":") and not line.startswith(" ") for line in lines) >= 4
