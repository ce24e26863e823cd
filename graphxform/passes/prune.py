"""prune: keep only what the preserved names need."""

from graphxform.analysis.dataflow import Dataflow
from graphxform.analysis.reach import upstream
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.types import TensorType
from graphxform.errors import PassError
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.passes.base import Pass
from graphxform.passes.consolidate_attrs import absorb_hints
from graphxform.passes.context import Context
from graphxform.passes.deployment.scope import Scope
from graphxform.passes.registry import register_pass
from graphxform.passes.shapes import analyse_shapes


@register_pass
class Prune(Pass):
    """Cut the graph at its inputs, and remove all that the preserved names do not need.

        before   x = Placeholder()           after   h = Placeholder()      with --inputs h --outputs y
                 h = Tanh(x)                         y = Relu(h)
                 y = Relu(h)
                 loss = L2Loss(y)

    A tensor named in `--inputs` becomes a Placeholder of its name, dtype and inferred shape. One output among
    several, such as `split:1`, becomes `split_1`, since a Placeholder has only one; the report gives the name.
    Without `--outputs`, every placeholder stays. A function keeps its arguments, what its results need, and the
    effects that a caller may run.

    A PlaceholderWithDefault keeps its default. A tensor is not cut if a MetaGraph's signatures, saver or
    collections depend on it, since they may not feed it. A tensor inside a TensorFlow 1 loop cannot be cut.
    """

    def run(self, module: Module, context: Context) -> None:
        main = module.graph
        _cut_inputs(module, context)
        _keep_only(main, [node for node in main if context.is_required(node)], context)
        scope = Scope(module, context)
        for graph in scope.graphs():
            if function := graph.function:
                loose = [
                    node
                    for node in graph
                    if scope.effects.is_observable(node) or scope.uses_step_locals(node) or scope.is_off_limits(node)
                ]
                _keep_only(graph, [*function.results, *function.control_results, *loose], context)


def _keep_only(graph: Graph, roots: list[Node], context: Context) -> None:
    needed = upstream(roots)
    unneeded = [node for node in graph if node not in needed]
    graph.remove(*unneeded)
    context.changed("nodes removed", len(unneeded))


def _cut_inputs(module: Module, context: Context) -> None:
    graph, exports = module.graph, module.exports
    fed = [node for node in graph if node.op not in PLACEHOLDERS and context.fed_ports(node)]
    if not fed:
        return
    absorb_hints(module, context)
    shapes, flow = analyse_shapes(module, context, trust_hints=True), Dataflow(graph)
    exported = upstream(filter(None, map(graph.get, (*exports.inputs, *exports.outputs, *exports.pinned))))
    cuts: dict[Node, dict[int, Node]] = {}
    for node in fed:
        if node in exported:
            context.skipped(node, "the MetaGraph depends on this input, and may not feed it")
        elif flow.in_loop(node):
            raise PassError(f"{node.name!r} cannot be an input: it is inside a loop")
        else:
            values = map(node.output, context.fed_ports(node))
            cuts[node] = {value.port: _cut(value, shapes[value].type) for value in values}
    needed = upstream(node for node in graph if context.is_required(node) and node not in cuts)
    for node, placeholders in cuts.items():
        name = node.name
        is_whole = len(node.outputs) == 1 and node.signature is not None
        if 0 in placeholders and (is_whole or not (node in needed or context.is_output(node))):
            _hand_over(node, placeholders[0])
        for port, placeholder in placeholders.items():
            if placeholder.name != name:
                context.note(f"feed {name}:{port} under a new name", placeholder)
        context.replace_input(name, placeholders)
        context.changed("inputs cut", len(placeholders))


def _cut(value: Value, type: TensorType) -> Node:
    """Make a value's consumers read a new Placeholder."""
    node = value.node
    expected = (dtypes[use.slot] for use in value.uses if use.slot < len(dtypes := use.node.binding.inputs or ()))
    dtype = value.dtype or next(filter(None, expected), None)
    if not dtype:
        raise PassError(f"{value.name!r} cannot be an input: its dtype is not known")
    # An unknown rank is written out as such, because old producers read an empty shape in another way than new ones.
    attrs = {"dtype": dtype.base, "shape": type.anonymous().shape}
    placeholder = node.graph.add("Placeholder", name=node.graph.unique_name(f"{node.name}_{value.port}"), attrs=attrs)
    value.replace_uses(placeholder)
    return placeholder


def _hand_over(node: Node, placeholder: Node) -> None:
    """Give a node's name and control users to a placeholder, leaving the node to be pruned."""
    name = node.name
    for user in node.control_users:
        user.remove_control_input(node)
        user.add_control_input(placeholder)
    node.name = node.graph.unique_name(f"{name}/cut")
    placeholder.name = name
