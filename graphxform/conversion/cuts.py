"""The inputs of a graph that `--inputs` cuts."""

from collections.abc import Sequence

from graphxform import Context, Module, Node, Pass, PassError
from graphxform.analysis.reach import read_for, upstream_to
from graphxform.analysis.resources import nodes_running
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.state import TABLE_UPDATES, writes_variable
from graphxform.ir.closure import closure
from graphxform.pipeline.parser import resolve_pipeline
from graphxform.rewriting.editor import Editor


def replaced_inputs(module: Module, inputs: Sequence[str], outputs: Sequence[str], *, is_named: bool) -> set[Node]:
    """The placeholders that the outputs need only through some of these inputs."""
    graph, needed = module.graph, read_for if is_named else upstream_to
    cuts = {graph.value(name) for name in inputs if name in graph and graph[name].op not in PLACEHOLDERS}
    ends = [graph[name] for name in outputs if name in graph]
    unread = needed(ends, ()) - needed(ends, cuts) if cuts else set()
    return {node for node in unread if node.op in PLACEHOLDERS} - set(map(graph.get, inputs))


class NameInputs(Pass, keeps_arithmetic=True):
    """Cuts the graph at its inputs, and gives those that were spelt `KEY=TENSOR` their keys as names."""

    keys: tuple[str, ...]
    tensors: tuple[str, ...]

    def run(self, module: Module, context: Context) -> None:
        graph = module.graph
        context.delegate(*resolve_pipeline("prune"))
        values = [graph.value(tensor) for tensor in self.tensors]
        fed = [v.node.inputs[v.port].node if v.node.op == "IdentityN" else v.node for v in values]
        for node in {value.node: None for value in values if value.node.op == "IdentityN"}:
            context.replace_input(node.name, {port: node.inputs[port].node for port in context.fed_ports(node)})
        for key, node in zip(self.keys, fed, strict=True):
            if node.op not in PLACEHOLDERS:
                raise PassError(f"{node.name!r} cannot be named {key!r}: its node is needed for more than that input")
            if (holder := graph.get(key)) and holder is not node:
                if context.is_preserved(holder):
                    raise PassError(f"{node.name!r} cannot be named {key!r}, which is still an input or an output")
                holder.name = graph.unique_name(key)
            if node.name != key:
                context.rename(node, key)
                context.changed("inputs named")


def stop_waiting_for_replaced(context: Context) -> None:
    """The lookups and assertions on an input that is gone go with it. What changes state stays."""
    module, graph = context.module, context.module.graph
    cuts = {node.output(port) for node in context.required_in(graph) for port in context.fed_ports(node)}
    gone = [node for node in graph.with_ops(PLACEHOLDERS) if not context.is_required(node)]
    read = read_for((node for node in context.required_in(graph) if context.is_output(node)), cuts)
    orphans = closure(set(gone) - read, lambda node: [use.node for v, use in node.output_uses() if v not in cuts])
    writing = TABLE_UPDATES | {node.op for node in module.nodes() if writes_variable(node.op)}
    if not orphans.isdisjoint(nodes_running(module, writing)):
        return
    editor = Editor(context)
    for waiter in [node for node in graph if node not in orphans and not orphans.isdisjoint(node.control_inputs)]:
        awaited = orphans.intersection(waiter.control_inputs)
        behind = closure(awaited, lambda node: orphans.intersection(node.producers))
        earlier = {source for node in behind for source in node.producers if editor.analyses.follows_effects(source)}
        editor.stop_waiting(waiter, awaited)
        editor.wait_for(waiter, sorted(earlier - orphans, key=lambda node: node.name))
