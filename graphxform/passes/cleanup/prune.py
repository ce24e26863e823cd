"""prune: keep only what the preserved names need."""

from graphxform import Context, Graph, Module, Node, Pass, PassError, TensorType, Value, register_pass
from graphxform.analysis.reach import upstream, upstream_to
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.state import INITIALIZER, INPUT_PIPELINE
from graphxform.passes.cleanup.unread_state import release_unread_state
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.hints import absorb_hints


@register_pass
class Prune(Pass):
    """Cut the graph at its inputs, and remove all that the preserved names do not need.

        before   x = Placeholder()           after   h = Placeholder()      with --inputs h --outputs y
                 h = Tanh(x)                         y = Relu(h)
                 y = Relu(h)
                 loss = L2Loss(y)

    A tensor named in `--inputs` becomes a Placeholder of its dtype and inferred shape, and is fed by the same name:
    `split:1` becomes a Placeholder `split_1` behind an IdentityN `split`. Its node stays if it has to run anyway, for
    another output or for an effect. A PlaceholderWithDefault keeps its default. A tensor is not cut inside a
    TensorFlow 1 loop, or if a MetaGraph's signatures, saver or collections depend on it.

    Without `--outputs`, every placeholder stays. A function keeps its arguments and its effects. A frozen graph's
    `initialize_state` stops setting up the variables and tables that nothing else uses, and a cut also takes away
    variables that then feed only their own updates.
    """

    def run(self, module: Module, context: Context) -> None:
        main = module.graph
        is_cut = _cut_inputs(module, context)
        _keep_only(main, context.required_in(main), Editor(context))
        if INITIALIZER in main and release_unread_state(context, with_updates=is_cut):
            _keep_only(main, context.required_in(main), Editor(context))
        editor = Editor(context)
        guard = editor.guard
        effects = guard.analyses.effects
        for function in filter(None, (graph.function for graph in guard.graphs())):
            body = function.graph
            loose = [
                n for n in body if effects.is_observable(n) or effects.uses_step_locals(n) or guard.why_not_replace(n)
            ]
            _keep_only(body, [*function.results, *function.control_results, *loose], editor)


def _keep_only(graph: Graph, roots: list[Node], editor: Editor) -> None:
    needed = upstream(roots)
    unneeded = [node for node in graph if node not in needed]
    editor.remove(unneeded)
    editor.context.changed("nodes removed", len(unneeded))


def _cut_inputs(module: Module, context: Context) -> bool:
    """Return whether any input is an inner tensor."""
    graph, exports = module.graph, module.exports
    named = {node for node in context.required_in(graph) if node.op not in PLACEHOLDERS and context.fed_ports(node)}
    if not named:
        return False
    fed = [node for node in graph if node in named]
    absorb_hints(module, context)
    editor = Editor(context)
    shapes, flow = editor.analyses.infer(trust_hints=True), editor.analyses.flow(graph)
    exported = upstream(filter(None, map(graph.get, exports.places)))
    for node in fed:
        if node in exported:
            context.skipped(node, "the MetaGraph depends on this input, and may not feed it")
        elif flow.in_loop(node):
            raise PassError(f"{node.name!r} cannot be an input: it is inside a loop")
    cuts = {n: [*map(n.output, context.fed_ports(n))] for n in fed if n not in exported and not _is_cut_already(n)}
    separable = {node for node in cuts if _has_one_output(node) and not _is_awaited_for_effects(node, editor)}
    needed = _needed(graph, cuts, separable, context)
    for node, values in cuts.items():
        if node in needed and node not in separable:
            context.skipped(node, "this input can be fed, but its node is needed for more than that")
            continue
        placeholders = {value.port: _placeholder(value, shapes[value].type, editor) for value in values}
        first, name = next(iter(placeholders.values())), node.name
        if list(placeholders) == [0]:
            for other in node.outputs[1:]:  # whose readers are not needed, and go next
                editor.reroute(other.uses, first.outputs[0])
            editor.replace(node, first.outputs, first)
            context.replace_input(name, placeholders)
        else:  # Nothing reads the other ports. They repeat a placeholder, so that they ask for no feed of their own.
            editor.replace(node, [placeholders.get(value.port, first).outputs[0] for value in node.outputs])
        context.changed("inputs cut", len(placeholders))
    context.changed("nodes removed", editor.removed)
    return True


def _has_one_output(node: Node) -> bool:
    return len(node.outputs) == 1 and node.signature is not None


def _is_awaited_for_effects(node: Node, editor: Editor) -> bool:
    """Whether a control edge runs effects behind a node even if it is fed. An input pipeline is there to be cut off."""
    behind = upstream([node]) if node.control_users else set()
    has_effects = any(map(editor.analyses.effects.is_observable, behind))
    return has_effects and not any(INPUT_PIPELINE.match(each.op) for each in behind)


def _is_cut_already(node: Node) -> bool:
    """Whether a node is the IdentityN that an earlier cut made."""
    names = [f"{node.name}_{port}" for port in range(len(node.inputs))]
    is_gathering = node.op == "IdentityN" and len(names) > 1
    return is_gathering and all(source.op == "Placeholder" and source.name in names for source in node.producers)


def _needed(graph: Graph, cuts: dict[Node, list[Value]], separable: set[Node], context: Context) -> set[Node]:
    """The nodes that are fetched, read or waited for once all the cuts are fed."""
    fed = {value for values in cuts.values() for value in values}
    roots = [node for node in graph if context.is_output(node) or (context.is_required(node) and node not in cuts)]
    return upstream_to(roots, fed, ends=separable)


def _placeholder(value: Value, type: TensorType, editor: Editor) -> Node:
    """A new Placeholder that can stand for a value."""
    node = value.node
    expected = (dtypes[use.slot] for use in value.uses if use.slot < len(dtypes := use.node.binding.inputs or ()))
    dtype = value.dtype or next(filter(None, expected), None)
    if not dtype:
        raise PassError(f"{value.name!r} cannot be an input: its dtype is not known")
    # An unknown rank is written out as such, because old producers read an empty shape in another way than new ones.
    attrs = {"dtype": dtype.base, "shape": type.anonymous().shape}
    return editor.add(node.graph, "Placeholder", name=f"{node.name}_{value.port}", attrs=attrs)
