import pickle

import pytest
from hypothesis import given

import graphxform as gx
from graphxform.compat import TransformGraph
from graphxform.pipeline.ignore_errors import IgnoreErrors
from graphxform.pipeline.old_names import UNSUPPORTED
from graphxform.pipeline.parser import resolve_pipeline
from tests.strategies import graph_defs
from tests.support import (
    TESTDATA,
    GraphDef,
    call,
    const,
    graph_def,
    invoke,
    op,
    placeholder,
    shapes,
    show,
    transformed,
    unary,
)

TRANSFORMS = [
    "add_default_attributes",
    "backport_concatv2",
    "backport_tensor_array_v3",
    "flatten_atrous_conv",
    "fold_batch_norms",
    "fold_constants(clear_output_shapes=false, exclude_op=Add, exclude_node=h, max_constant_size_in_bytes=64)",
    "fold_old_batch_norms",
    "fuse_pad_and_conv",
    "fuse_resize_and_conv",
    "fuse_resize_pad_and_conv",
    "inline_partitionedcall",
    'insert_logging(op=Tanh, op=Identity, prefix=h, message="h:", show_name=true, show_op=1, first_n=2, summarize=3)',
    "merge_duplicate_nodes",
    "obfuscate_names",
    "quantize_weights(minimum_size=16)",
    "remove_attribute(attribute_name=_note, op_name=Relu)",
    "remove_control_dependencies",
    "remove_device",
    "remove_nodes(op=Identity, max_inputs=1)",
    "rename_attribute(old_attribute_name=_a, new_attribute_name=_b, op_name=Relu)",
    "rename_node(old_node_name=h, new_node_name=g)",
    "rename_op(old_op_name=Tanh, new_op_name=Sigmoid)",
    "round_weights(num_steps=16)",
    'set_device(device="/cpu:0", if_default=1)',
    "sort_by_execution_order",
    'strip_unused_nodes(type=float, shape="1,2", name=x, type_for_name=float, shape_for_name="3,2")',
]
SOURCE = graph_def(
    placeholder("x"),
    op("unused", "Neg", "x"),
    op("h", "Identity", "x"),
    call("c", "f", "h"),
    op("y", "Relu", "c", _class=["loc:@h", "loc:@unused"]),
    functions=[unary("f", "Tanh")],
    producer=1234,
)
CONSTANTS = graph_def(
    placeholder("x", _output_shapes=shapes(None)),
    const("a", 1.0, 2.0),
    op("b", "Neg", "a"),
    op("unused", "Neg", "x"),
    op("y", "Mul", "x", "b"),
)


def ops(message):
    return {node.name: node.op for node in message.node}


@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda text: text.partition("(")[0])
def test_every_transform_keeps_versions_and_colocations_sound(transform):
    before = SOURCE.SerializeToString()
    result = TransformGraph(SOURCE, ["x"], ["y"], [transform])
    assert type(result) is GraphDef and SOURCE.SerializeToString() == before
    assert result.versions.producer == 1234 and gx.verify(gx.load(result)) == []
    lenient = transform[:-1] + ", ignore_errors=true)" if "(" in transform else transform + "(ignore_errors=TRUE)"
    assert TransformGraph(SOURCE, ["x"], ["y"], [lenient]) == result
    assert "y" in transformed(SOURCE, lenient, outputs="y").graph


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_the_other_transforms_say_that_they_are_not_supported(name):
    assert len(UNSUPPORTED) + len(TRANSFORMS) == 29
    with pytest.raises(gx.PipelineError, match=r"is not supported; ."):
        resolve_pipeline(name.replace("-", "_") + "(ignore_errors=true)")


@pytest.mark.parametrize("text", ["fold_constants(ignore_errors=true", "remove_device(typo=1)", "remove_nodes"])
def test_mistakes_are_not_dropped_in_silence(text):
    with pytest.raises(gx.PipelineError):
        TransformGraph(SOURCE, [], [], [text])


def test_fold_constants_has_its_old_defaults_only_at_the_old_entry_points():
    old = TransformGraph(CONSTANTS, ["x"], ["y"], ["fold_constants"])
    assert ops(old) == {"x": "Placeholder", "b": "Const", "y": "Mul"} and "_output_shapes" not in old.node[0].attr
    new = gx.to_graph_def(transformed(CONSTANTS, "fold_constants", outputs="y"))
    assert "unused" in ops(new) and "_output_shapes" in new.node[0].attr
    assert "_output_shapes" not in transformed(CONSTANTS, "fold_constants(clear_output_shapes=1)").graph["x"].attrs
    assert resolve_pipeline("fold_constants(max_constant_size_in_bytes=7)")[0].max_bytes == 7


@pytest.mark.parametrize("option", ["exclude_op=Neg", "exclude_node=b"])
def test_fold_constants_leaves_what_is_excluded(option):
    assert ops(TransformGraph(CONSTANTS, ["x"], ["y"], [f"fold_constants({option})"]))["b"] == "Neg"


def test_an_output_may_be_given_by_its_old_name_or_its_new_one():
    transforms = ["rename_node(old_node_name=y,", "new_node_name=out)", "obfuscate_names"]
    results = [TransformGraph(SOURCE, ["x"], [name], transforms) for name in ("y", "out:0")]
    assert results[0] == results[1] and ops(results[0])["out"] == "Relu"


class Wreck(gx.Pass):
    """Edits much, and then fails."""

    quietly: bool = False

    def run(self, module, context):
        if "y" in module.graph:
            context.rename(module.graph["y"], "renamed")
        for step in resolve_pipeline("standard obfuscate-names add-default-attrs sort-by-execution-order"):
            step.run(module, context)
        module.add_function("extra").gradient = "extra"
        module.graph.add("Relu", [module.graph.constant(1.0)]).attrs["T"] = "int32"
        if not self.quietly:
            raise RuntimeError("no luck")


@pytest.mark.parametrize("quietly", ["true", "false"])
def test_a_failed_step_is_undone_and_logged(quietly, scratch_registries, caplog):
    gx.register_pass(Wreck)
    result = TransformGraph(SOURCE, ["x"], ["y"], [f"wreck(quietly={quietly}, ignore_errors=true)", "obfuscate_names"])
    assert result == TransformGraph(SOURCE, ["x"], ["y"], ["obfuscate_names"])
    assert "failed and was undone: wreck" in caplog.text
    with pytest.raises(gx.PassError):
        TransformGraph(SOURCE, ["x"], ["y"], [f"wreck(quietly={quietly}, ignore_errors=false)"])


@given(graph_defs())
def test_undoing_restores_any_graph_and_its_nodes(source):
    module = gx.load(source)
    nodes = list(module.nodes())
    assert not gx.transform(module, IgnoreErrors("wreck", [Wreck()])).changed
    assert gx.to_graph_def(module) == source and list(module.nodes()) == nodes


def test_a_lenient_step_can_go_to_a_worker():
    passes = resolve_pipeline("fold_constants(ignore_errors=true)")
    copied = pickle.loads(pickle.dumps(passes))
    assert copied == passes != resolve_pipeline("fold_constants(ignore_errors=true, exclude_op=Neg)")
    assert str(gx.transform(gx.load(CONSTANTS), copied)).startswith("fold-constants: ")


def transform_graph(target, *flags, source=TESTDATA / "classifier.pb", transforms="obfuscate_names"):
    arguments = [f"--in_graph={source}", f"--out_graph={target}", *flags, f"--transforms={transforms}"]
    return invoke("transform_graph", *arguments)


@pytest.mark.parametrize(
    ("flags", "is_text"),
    [([], False), (["--output_as_text"], True), (["--output_as_text=true"], True), (["--output_as_text=false"], False)],
)
def test_the_flag_alone_decides_on_text(tmp_path, monkeypatch, flags, is_text):
    monkeypatch.setenv("HOME", str(tmp_path))
    result = transform_graph("~/out.pbtxt", "--inputs=image", "--outputs=pool,logits:0", *flags)
    assert result.exit_code == 0, result.output
    assert (tmp_path / "out.pbtxt").read_bytes().startswith(b"node {") == is_text
    assert any(line.startswith("logits = MatMul(pool, ") for line in show(gx.load(tmp_path / "out.pbtxt").graph))


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ({"transforms": "quantize_nodes"}, 2, "not supported"),
        ({"transforms": " "}, 2, "cannot be empty"),
        ({"transforms": "rename_node(old_node_name=pool, new_node_name=logits)"}, 1, "already has"),
        ({"source": "missing.pb"}, 1, "cannot read"),
    ],
)
def test_a_failure_writes_nothing(tmp_path, options, status, message):
    result = transform_graph(tmp_path / "out.pb", **options)
    assert (result.exit_code, list(tmp_path.iterdir())) == (status, []) and message in result.output


def test_the_manual_knows_the_old_names():
    assert invoke("passes", "add_default_attributes").output.startswith("add-default-attrs")
