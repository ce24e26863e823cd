import ast

import graphxform as gx
from tests.support import ROOT, const, load, node, op, placeholder, show

REWIRING = {"set_input", "set_inputs", "add_control_input", "remove_control_input", "replace_uses", "Rewriter"}
EDITS_OF_A_GRAPH = {"add", "constant", "copy_nodes", "remove", "replace", "redirect"}
EXCEPTIONS = {
    # These move nodes between graphs as they are, and must restore every edge exactly.
    "islands/wrapping.py",
    "islands/unwrapping.py",
    "islands/reopening.py",
    "editing/signatures.py",  # which builds the wrapper that a loader calls
}


def edits_directly(call):
    *_, owner, name = ["", *ast.unparse(call.func).split(".")]
    return name in REWIRING or (owner.endswith("graph") and name in EDITS_OF_A_GRAPH)


def test_passes_edit_only_through_the_editor():
    folder = ROOT / "graphxform/passes"
    direct = {
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*.py")
        if any(isinstance(each, ast.Call) and edits_directly(each) for each in ast.walk(ast.parse(path.read_text())))
    }
    assert direct == EXCEPTIONS


def edited(edit, *nodes, **names):
    class Edit(gx.Pass):
        def run(self, module, context):
            edit(gx.Editor(context), module.graph)
            context.changed("edits")

    module = load(*nodes)
    gx.transform(module, Edit(), **names)
    return module.graph


def test_a_new_node_is_placed_and_named_beside_another():
    def edit(editor, graph):
        doubled = editor.add(graph["h"], "AddV2", [graph["h"], graph["h"]], name="doubled")
        editor.reroute(graph.value("h").uses, doubled.outputs[0])

    graph = edited(edit, placeholder("x"), op("h", "Tanh", "x", device="/cpu:0"), op("y", "Neg", "h"))
    assert graph["y"].inputs[0].node is graph["h/doubled"]
    assert graph["h/doubled"].device == "/cpu:0"
    assert graph["h/doubled"].inputs == (graph.value("h"),) * 2


def test_a_redirected_use_still_waits_for_the_effects_behind_its_old_value():
    def edit(editor, graph):
        editor.redirect(graph.value("h").only_use, graph.value("x"))

    check = node("check", "Assert", "p", "x", T=[1])
    graph = edited(
        edit, placeholder("x"), const("p", True, dtype=10), check, op("h", "Tanh", "x", "^check"), op("y", "Neg", "h")
    )
    assert graph["y"].inputs == (graph.value("x"),)
    assert list(graph["y"].control_inputs) == [graph["h"]]


def test_a_rule_is_applied_only_where_the_guard_allows():
    applied = []

    def edit(editor, graph):
        for name in ("a", "b"):
            applied.append(bool(editor.apply(lambda node, rw: rw.op("Abs", node.inputs[0]), graph[name])))

    graph = edited(edit, placeholder("x"), op("a", "Neg", "x"), op("b", "Neg", "a", _tpu_replicate="cluster"))
    assert applied == [True, False]
    assert (graph["a"].op, graph["b"].op) == ("Abs", "Neg"), show(graph)
