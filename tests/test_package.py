import ast
import gc
import subprocess
import sys
from types import SimpleNamespace

import pytest

import graphxform as gx
from graphxform.pipeline.registry import BUILT_IN
from tests.support import ROOT, TESTDATA, graph_def, op, placeholder

# What each layer may import, besides itself and the modules that every layer shares.
LAYERS = {
    "gate": "",
    "dialect": "",
    "ir": "dialect",
    "analysis": "dialect ir",
    "formats": "dialect ir",
    "pipeline": "dialect ir analysis",
    "rewriting": "dialect ir analysis pipeline",
    "export": "dialect ir analysis pipeline",
    "targets": "dialect ir analysis pipeline export",
    "passes": "dialect ir analysis formats pipeline rewriting targets",
    "freezing": "dialect ir analysis formats pipeline rewriting passes",
    "validation": "ir analysis formats pipeline passes freezing",
    "api": "dialect ir formats pipeline rewriting freezing validation",
    "running": "api freezing passes pipeline formats analysis ir dialect",
    "surgery": "api freezing pipeline formats analysis ir dialect",
    "conversion": "analysis export running api freezing passes targets rewriting pipeline formats ir dialect",
    "batch": "conversion api pipeline formats",
    "compat": "api passes pipeline ir",
    "inspection": "conversion api validation freezing passes targets pipeline formats analysis ir dialect",
    "cli": "inspection batch conversion surgery running compat api pipeline formats ir dialect",
}


def imported_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    )


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    package = ROOT / "graphxform"
    paths = [*package.glob(f"{layer}.py"), *package.glob(f"{layer}/**/*.py")]
    statements = [s for path in paths for s in ast.walk(ast.parse(path.read_text())) if isinstance(s, ast.ImportFrom)]
    used = {s.module.split(".")[1] for s in statements if s.module.startswith("graphxform.")}
    assert paths
    assert used <= {layer, "distinct", "errors", "lines", "mapping", "progress", "wire", "gate", *LAYERS[layer].split()}


def test_no_subject_of_passes_uses_the_helpers_of_another():
    for path in (ROOT / "graphxform/passes").glob("*/**/*.py"):
        modules = {s.module for s in ast.walk(ast.parse(path.read_text())) if isinstance(s, ast.ImportFrom)}
        subject = path.relative_to(ROOT / "graphxform/passes").parts[0]
        others = {name for name in modules if name.startswith("graphxform.passes.") and name.split(".")[2] != subject}
        assert others <= set(BUILT_IN.values()), path


def test_heavy_modules_wait_until_they_are_needed():
    assert not {"networkx", "numpy", "google.protobuf"} & imported_by("import graphxform.cli")
    converting = f"import graphxform as gx; gx.transform(gx.load({str(TESTDATA / 'functional.pb')!r}))"
    assert not {"networkx", "numpy", "tensorflow"} & imported_by(converting)


def test_every_public_name_exists_and_is_documented():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    for name in gx.__all__:
        assert getattr(gx, name).__doc__
        assert f"gx.{name}" in manual


def test_anything_with_a_graph_def_loads():
    message = graph_def(placeholder("x"), op("h", "Tanh", "x"), op("y", "Relu", "h"))
    graph = SimpleNamespace(as_graph_def=lambda: message)
    assert gx.to_graph_def(gx.load(graph)) == message
    tensors = {"inputs": [SimpleNamespace(name="x:0")], "outputs": [SimpleNamespace(name="h:0")]}
    module = gx.load(SimpleNamespace(graph=graph, **tensors))
    gx.transform(module)
    assert (module.inputs, module.outputs, module.graph["h"].op) == (["x:0"], ["h:0"], "Identity")


@pytest.mark.parametrize("enabled", [False, True])
def test_the_collector_is_left_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(gx.LoadError):
            gx.load(b"")
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
