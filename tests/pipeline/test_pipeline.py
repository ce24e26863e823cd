from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphxform as gx
from graphxform.pipeline import registry
from graphxform.pipeline.options import REQUIRED
from graphxform.pipeline.parser import resolve_pipeline
from tests.pass_examples import PASS_EXAMPLES
from tests.pass_examples.parts import HINTED, PassExample, at
from tests.strategies import graph_defs_around
from tests.support import call, const, graph_def, load, op, placeholder, transformed, unary


class Sample(gx.Pass):
    """Has one option of each type."""

    size: int
    scale: float = 1.0
    loud: bool = gx.option(default=False, help="Shout.")
    mode: Literal["fast", "slow"] = "fast"
    name: str | None = None
    ops: tuple[str, ...] = ()

    def run(self, module, context):
        context.changed("things", self.size)


@pytest.fixture(autouse=True)
def registered(scratch_registries):
    gx.register_pass(Sample)


@pytest.fixture
def module():
    return load(placeholder("x"), op("h", "Identity", "x"), op("y", "Relu", "h"))


def as_pass(function):
    class Custom(gx.Pass):
        def run(self, module, context):
            function(module.graph)

    return Custom()


def test_options_are_parsed_by_their_types():
    text = ' sample(size=3, scale=0.5 loud=TRUE, name="a, (b)", ops="A, B", ops=C)\n'
    assert resolve_pipeline(text) == [Sample(size=3, scale=0.5, loud=True, name="a, (b)", ops=("A", "B", "C"))]


def test_presets_and_passes_mix_and_hyphens_are_underscores():
    passes = resolve_pipeline(["none standard legalize_types(keep-io=1)", Sample(size=1)])
    names = ["consolidate-attrs", "legalize-types", "wrap-islands", "legalize-types", "sample"]
    assert [step.info.name for step in passes] == names
    assert passes[3].keep_io


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wrap-island", "no pass 'wrap-island'; did you mean 'wrap-islands'"),
        ("sample(sise=1)", "sample: there is no option 'sise'; did you mean 'size'"),
        ("sample", "option 'size' is required"),
        ("sample(size=big)", "takes an integer, not 'big'"),
        ("sample(size=1, size=2)", "more than once"),
        ("sample(size=1, mode=fsat)", "takes fast or slow, not 'fsat'; did you mean 'fast'"),
        ("sample(size=1", "column 14 of the pipeline, found its end"),
        ("none, none", "column 5"),
        ("standard(a=1)", "is a preset"),
    ],
)
def test_mistakes_are_explained(text, message):
    with pytest.raises(gx.PipelineError, match=message):
        resolve_pipeline(text)


def test_options_given_from_python_are_checked_too():
    with pytest.raises(gx.PipelineError, match="takes true or false"):
        Sample(size=1, loud="no")


def test_a_built_in_name_cannot_be_taken():
    class WrapIslands(gx.Pass):
        pass

    with pytest.raises(gx.PipelineError, match="built-in"):
        gx.register_pass(WrapIslands)


def test_the_report_is_text_and_data(module):
    report = gx.transform(module, "sample(size=2) sample(size=0)")
    assert (str(report), str(report.passes[1])) == ("sample: things: 2", "sample: nothing changed")
    assert report.to_dict()["passes"][0] == {"name": "sample", "changes": {"things": 2}, "skipped": {}, "notes": {}}


@pytest.mark.parametrize(
    ("interface", "message"),
    [({"outputs": ["yy"]}, "did you mean 'y'"), ({"inputs": "x:1"}, "no output 1"), ({"keep": "z*"}, "no node")],
)
def test_misspelt_nodes_are_refused(module, interface, message):
    with pytest.raises(gx.NotFoundError, match=message):
        gx.transform(module, "none", **interface)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda graph: graph["y"].attrs.update(T="int32"), r"custom broke the graph: node 'y' \(Relu\)"),
        (lambda graph: graph.remove(graph["y"]), "custom lost 'y'"),
        (lambda graph: graph.remove(graph["h"]), "custom: cannot remove 'h'"),
        (lambda graph: 1 / 0, "custom: ZeroDivisionError"),
    ],
)
def test_the_runner_names_the_pass_at_fault(module, edit, message):
    with pytest.raises(gx.PassError, match=message):
        gx.transform(module, as_pass(edit))


def test_allow_invalid_lets_a_pass_break_the_graph(module):
    report = gx.transform(module, as_pass(lambda graph: graph["y"].attrs.update(T="int32")), allow_invalid=True)
    assert list(report.passes[0].notes.values()) == [["y"]]


# With these options, the passes change the random nodes as well as the example.
WIDER = [
    PassExample(
        "remove-attribute(attribute_name=_class)",
        [op("y", "Sin", "x", _class=["loc:@x"])],
        at("y", lambda y: "_class" not in y.attrs),
        label="colocation",
    ),
    PassExample(
        "rename-attribute(old_attribute_name=_output_shapes, new_attribute_name=_old)",
        HINTED,
        at("y", lambda y: "_old" in y.attrs),
        label="hint",
    ),
    PassExample(
        "remove-nodes(op=CheckNumerics)",
        [op("h", "CheckNumerics", "x", message="m"), op("y", "Sin", "h")],
        at("y", lambda y: y.inputs[0].node.name == "x"),
        label="checks",
    ),
    PassExample(
        "rename-op(old_op_name=Tanh, new_op_name=Relu)",
        [op("y", "Tanh", "x")],
        at("y", lambda y: y.op == "Relu"),
        label="tanh",
    ),
]


@pytest.mark.parametrize("example", PASS_EXAMPLES + WIDER, ids=str)
@settings(max_examples=10)
@given(data=st.data())
def test_every_pass_run_twice_equals_it_run_once(example, data):
    source, outputs = data.draw(graph_defs_around(example))
    module, report = example.apply(source, outputs=outputs)
    once = gx.to_graph_def(module)
    if example.name == "report-retired-ops":
        assert report.passes[0].notes and once == source
    else:
        assert report.changed and example.done(module)

    if example.name == "rename-node":  # the old name is gone
        with pytest.raises(gx.Error, match="no node"):
            gx.transform(module, [example.step], outputs=outputs)
        assert gx.to_graph_def(module) == once
    else:
        twice = transformed(source, [example.prepare, example.step, example.step], outputs=outputs)
        assert gx.to_graph_def(twice) == once
        assert gx.to_graph_def(transformed(once, [example.step], outputs=outputs)) == once


WITH_OPTIONS = [
    "legalize-types(keep_io=true)",
    "infer-shapes(annotate=true)",
    "remove-attribute(attribute_name=_class)",
    "remove-nodes(op=Identity)",
    "rename-attribute(old_attribute_name=_output_shapes, new_attribute_name=_old)",
    "rename-op(old_op_name=Tanh, new_op_name=Relu)",
]


def needs_options(name):
    return any(option.default is REQUIRED for option in registry.find_pass(name).info.options.values())


PIPELINES = [name for name in registry.BUILT_IN if not needs_options(name)] + WITH_OPTIONS


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_functions_gradient_and_stateful_flag_survive(pipeline):
    source = graph_def(placeholder("x", sizes=[None]), call("y", "f", "x"), functions=[unary("f"), unary("g")])
    source.library.gradient.add(function_name="f", gradient_func="g")
    source.library.function[0].signature.is_stateful = True
    functions = gx.load(gx.to_graph_def(transformed(source, f"{pipeline} standard"))).functions
    prints = pipeline == "insert-logging"
    assert (functions["f"].gradient, functions["f"].is_stateful, functions["g"].is_stateful) == ("g", True, prints)


class Prefix(gx.Pass):
    def run(self, module, context):
        for function in list(module.functions.values()):
            function.name = f"my_{function.name}"


@pytest.mark.parametrize(("between", "runs"), [("prune", 1), ("pin-input(name=x, value=2)", 2)])
def test_folding_runs_again_only_after_a_change(monkeypatch, between, runs):
    fold, seen = registry.find_pass("fold-constants"), []
    run = fold.run
    monkeypatch.setattr(fold, "run", lambda *arguments: seen.append(run(*arguments)))
    module = load(placeholder("x", sizes=[]), const("c", 3.0), op("n", "Neg", "c"), op("y", "Mul", "x", "n"))
    report = gx.transform(module, f"fold-constants {between} fold-constants")
    assert len(seen) == runs
    assert sum(part.changes.get("nodes folded", 0) for part in report.passes) == runs


def test_folding_runs_again_if_it_ran_out_of_rounds(monkeypatch):
    monkeypatch.setattr("graphxform.passes.folding.fold_constants._MAX_ROUNDS", 1)
    switch = [const("p", True, dtype=gx.DType.bool_), const("c", 3.0), op("s", "Switch", "c", "p")]
    module = load(*switch, op("n", "Neg", "s:1"), op("m", "Merge", "s", "n", N=2), op("y", "Abs", "m"))
    gx.transform(module, "fold-constants fold-constants")
    assert module.graph["y"].attrs["value"] == 3


def test_a_renamed_function_keeps_its_effects():
    draw = unary("draw")
    draw.node_def[0].CopyFrom(op("n", "RandomShuffle", "a"))
    calls = [call(name, "draw", "x") for name in "ab"]
    module = load(placeholder("x"), *calls, op("y", "Sub", "a", "b"), functions=[draw])
    gx.transform(module, ["merge-duplicate-nodes", Prefix(), "merge-duplicate-nodes"], outputs="y")
    assert [value.node.name for value in module.graph["y"].inputs] == ["a", "b"]
