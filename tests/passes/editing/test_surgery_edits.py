"""rename-nodes, replace-subgraph, replace-weights, and a preset without a pass."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given

import graphxform as gx
from graphxform.dialect.arrays import numpy_dtype
from graphxform.pipeline.parser import resolve_pipeline
from tests.strategies import graph_defs
from tests.support import BOOL, F32, TESTDATA, const, graph_def, load, node, op, placeholder, show, transformed


def chain(*names):
    steps = [op(name, "Tanh", source) for source, name in pairwise(names)]
    return graph_def(placeholder(names[0]), *steps)


def names_after(source, pipeline, **options):
    return [n.name for n in transformed(source, pipeline, **options).graph]


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("pattern=^import/", ["x", "a/import/y"]),
        ("pattern=^, replacement=new/", ["new/import/x", "new/import/a/import/y"]),
        (r'pattern="(.*)", replacement="new/\1"', ["new/import/x", "new/import/a/import/y"]),
        ("pattern=/, replacement=_", ["import_x", "import_a_import_y"]),
    ],
)
def test_names_follow_the_pattern(options, wanted):
    assert names_after(chain("import/x", "import/a/import/y"), f"rename-nodes({options})") == wanted


def test_a_node_may_take_the_name_that_another_gives_up_and_stays_preserved():
    module = gx.load(chain("x", "a", "aa", "aaa", "aaaa"))
    gx.transform(module, "rename-nodes(pattern=^a, replacement=aa) prune", outputs=["aa"])
    assert show(module.graph) == ["x = Placeholder()", "aa = Tanh(x)", "aaa = Tanh(aa)"]


@given(graph_defs())
def test_stripping_a_prefix_undoes_adding_it(source):
    module = transformed(source, "rename-nodes(pattern=^, replacement=p/)")
    assert all(n.name.startswith("p/") for n in module.graph)
    gx.transform(module, "rename-nodes(pattern=^p/)")
    assert show(module.graph) == show(gx.load(source).graph)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("pattern=[12]", "'y1' and 'y2' would both be named 'y'"),
        ("pattern=y1", "'y1' would become '', which TensorFlow does not allow"),
        ('pattern="(y"', "cannot replace .* missing \\)"),
        (r"pattern=y, replacement=\3", "invalid group reference"),
    ],
)
def test_a_bad_renaming_changes_nothing(options, message):
    module = gx.load(source := chain("x", "y1", "y2"))
    with pytest.raises(gx.Error, match=message):
        gx.transform(module, f"rename-nodes({options})")
    assert gx.to_graph_def(module) == source


def test_what_a_signature_names_is_not_renamed():
    module = gx.load(TESTDATA / "saved_model")
    [part] = gx.transform(module, "rename-nodes(pattern=^, replacement=p/)").passes
    assert "serving_default_x" in part.skipped["the MetaGraph refers to it"] and "serving_default_x" in module.graph


def test_a_frozen_graphs_initializer_keeps_its_name():
    source = graph_def(placeholder("x"), node("initialize_state", "NoOp"))
    assert names_after(source, "rename-nodes(pattern=^, replacement=p/)") == ["p/x", "initialize_state"]


def layer(scope, source):
    return [
        const(f"{scope}/w", 1.0, 2.0),
        op(f"{scope}/scaled", "Mul", source, f"{scope}/w"),
        op(f"{scope}/out", "Maximum", f"{scope}/scaled", source),
    ]


LAYERS = graph_def(placeholder("x"), *layer("one/act", "x"), *layer("two/act", "one/act/out"))


def test_each_scope_that_a_glob_matches_becomes_a_node():
    module = gx.load(LAYERS)
    [part] = gx.transform(module, 'replace-subgraph(scope=*/act, op=Mine, attr="T=DT_FLOAT", attr="k=[1, 2]")').passes
    reloaded = gx.load(gx.to_graph_def(module)).graph
    assert show(reloaded) == ["x = Placeholder()", "one/act = Mine(x)", "two/act/out = Mine(one/act)"]
    assert dict(reloaded["two/act/out"].attrs) == {"T": F32, "k": [1, 2]}
    assert list(part.notes.values()) == [[], ["one/act/w", "two/act/w"]]


def test_an_op_in_the_wrong_case_is_pointed_out():
    report = gx.transform(gx.load(LAYERS), "replace-subgraph(scope=one, op=sigmoid)")
    assert "taken for a custom one; did you mean 'Sigmoid'?" in str(report)


def test_a_weight_is_passed_if_it_is_named():
    module = transformed(LAYERS, 'replace-subgraph(scope=one/, inputs="x,one/act/w", op=Mul)')
    assert {"one/act/w = Const()", "one = Mul(x, one/act/w)"} < set(show(module.graph))
    assert "one/act/scaled" not in module.graph


def test_several_outputs_keep_their_names_and_what_others_need_stays():
    nodes = [op("h", "Tanh", "x"), op("a", "Sin", "h"), op("b", "Cos", "a"), op("other", "Neg", "h")]
    step = 'replace-subgraph(inputs=x, outputs="a,b", op=Pair, attr="fast=true", attr="mode=SAME")'
    module = transformed(graph_def(placeholder("x"), *nodes), step, keep="a")
    assert show(module.graph)[1:] == [
        "h = Tanh(x)",
        "other = Neg(h)",
        "a/Pair = Pair(x)",
        "a = Identity(a/Pair)",
        "b = Identity(a/Pair:1)",
    ]
    assert dict(module.graph["a/Pair"].attrs) == {"fast": True, "mode": "SAME"}


BRANCH = [placeholder("p", BOOL), op("s", "Switch", "x", "p"), op("t", "Tanh", "s:1")]
AROUND = [op("in/a", "Tanh", "x"), op("out", "Sin", "in/a"), op("in/b", "Cos", "out")]


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        ([placeholder("z"), op("y", "Add", "x", "z")], "inputs=x, outputs=y, op=Neg", "also depend on 'z'"),
        ([op("y", "Tanh", "x")], "inputs=x, outputs=y, op=IsNan", r"give \(bool\) in place of 'y:0' \(float32\)"),
        ([op("y", "Tanh", "x")], "inputs=y, outputs=y, op=Neg", "both as an input and as an output"),
        ([op("block/y", "Tanh", "x")], "scope=blok, op=Neg", "no name scope 'blok'; did you mean 'block'"),
        (BRANCH, 'inputs="x,p", outputs=t, op=Mine', "only a part of a loop or a conditional"),
        (AROUND, "scope=in, op=Mine", "needs 'out', which is computed from one of its own outputs"),
        ([], "op=Neg", "either `scope` or"),
        ([op("y", "Tanh", "x")], "inputs=x, outputs=y, op=LeakyRelu, attr=alfa=1", "'alfa'; did you mean 'alpha'"),
        ([], 'scope=s, op=Mine, attr="a=1, b=2"', "holds several attributes"),
        ([], 'scope=s, op=Mine, attr="=2"', "not of the form NAME=VALUE"),
        ([], 'scope=s, op="My Op"', "cannot be the name of an op"),
    ],
)
def test_a_subgraph_that_one_node_cannot_stand_for_is_refused(nodes, options, message):
    module = gx.load(source := graph_def(placeholder("x"), *nodes))
    with pytest.raises(gx.Error, match=message):
        gx.transform(module, f"replace-subgraph({options})")
    assert gx.to_graph_def(module) == source


@pytest.fixture
def replacing(tmp_path):
    def step(arrays, options=""):
        np.savez(tmp_path / "w.npz", **arrays)
        return f'replace-weights(file="{tmp_path / "w.npz"}" {options})'

    return step


def test_weights_of_every_kind_go_out_and_come_back_unchanged(replacing):
    module = gx.load(TESTDATA / "functional.pb")
    module.graph.constant([b"a\0", b""], name="text")
    module.graph.constant(np.array([1.5], numpy_dtype(gx.DType.bfloat16)), name="short")
    module.graph.constant([1, 2], gx.DType.quint8, name="codes")
    arrays = gx.read_weights(module)
    assert arrays["short"].dtype == np.float32 and any("@" in name for name in arrays)
    assert not gx.transform(module, replacing(arrays)).changed

    changed = {"text": np.array(["é", "b"]), "short": np.array([2.5], ">f4"), "codes:0": np.array([3, 4], "u1")}
    assert gx.transform(module, replacing(changed)).passes[0].changes == {"constants replaced": 3}
    values = [module.graph[name].attrs["value"].tolist() for name in changed]
    assert values == [["é".encode(), b"b"], [2.5], [3, 4]]
    assert [module.graph.value(name).dtype.name for name in changed] == ["string", "bfloat16", "quint8"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"kernel": np.ones(3, "f")}, r"'kernel' is float32\[2\], but the file has float32\[3\]"),
        ({"kernel": np.ones(2)}, r"the file has float64\[2\]"),
        ({"kernl": np.ones(2, "f")}, "no constant 'kernl'; did you mean 'kernel'"),
        ({"v": np.ones(2, "f")}, "not variables such as 'v'; add --freeze, and ignore_missing=true"),
    ],
)
def test_no_weight_is_replaced_unless_all_fit(replacing, arrays, message):
    module = load(const("bias", 0.0), const("kernel", 1.0, 2.0), node("v", "VariableV2", dtype=F32))
    with pytest.raises(gx.PassError, match=message):
        gx.transform(module, replacing({"bias": np.float32(7), **arrays}))
    assert module.graph["bias"].attrs["value"] == 0


def test_the_variables_of_a_model_fit_its_frozen_graph(replacing):
    arrays = gx.read_weights(TESTDATA / "saved_model")
    frozen = gx.freeze(gx.load(TESTDATA / "saved_model"))
    step = replacing(arrays | {"weights": arrays["weights"] + 1}, "ignore_missing=true")
    assert gx.transform(frozen, step).passes[0].changes == {"constants replaced": 1}


def test_a_step_shows_when_its_file_has_changed(replacing):
    first, second = (repr(resolve_pipeline(replacing({"w": value}))) for value in (1, 2))
    assert first != second


def test_a_preset_runs_without_some_of_its_passes():
    whole = [step.info.name for step in resolve_pipeline("deploy")]
    left = [step.info.name for step in resolve_pipeline('deploy(without="fold_old_batch_norms, prune")')]
    assert left == [name for name in whole if name not in ("fold-batch-norms", "prune")] != whole
    with pytest.raises(gx.PipelineError, match="'standard' has no pass 'prune'; it has 'consolidate-attrs'"):
        resolve_pipeline("standard(without=prune)")
