"""The inputs and outputs of a file that a writer makes."""

from collections.abc import Collection

from graphxform.analysis.reach import upstream_to
from graphxform.dialect.sources import ARGUMENTS, PLACEHOLDERS
from graphxform.dialect.state import INITIALIZER
from graphxform.dialect.traits import WITH_SIDE_OUTPUTS
from graphxform.errors import SaveError
from graphxform.ir.module import Module
from graphxform.ir.value import Value
from graphxform.pipeline.context import Context
from graphxform.pipeline.preserved_names import default_outputs


def end_name(value: Value) -> str:
    """The name of an input or an output: its key, or that of its node, with the port unless it is 0."""
    name = value.name.removesuffix(":0")
    return value.node.graph.module._keys.get(name, name)


def outputs_of(module: Module, named: Collection[str]) -> list[Value]:
    """The tensors that some names stand for. Without any, every port of every final node."""
    graph = module.graph
    if named:
        return list(dict.fromkeys(graph.value(name) for name in named if graph[name].outputs))
    finals = (graph[name] for name in default_outputs(graph) if name != INITIALIZER)
    return [value for node in finals for value in node.outputs[: 1 if node.op in WITH_SIDE_OUTPUTS else None]]


def inputs_of(module: Module, named: Collection[str], outputs: Collection[Value]) -> list[Value]:
    """The named inputs, and then the placeholders that the outputs need besides."""
    graph = module.graph
    fed = list(dict.fromkeys(map(graph.value, named)))
    needed = upstream_to(outputs, set(fed))
    sources = (node for node in graph.with_ops(PLACEHOLDERS | ARGUMENTS, in_order=True) if node in needed)
    others = (node.outputs[0] for node in sources if node.op in PLACEHOLDERS or not node.outputs[0].dtype.is_handle)
    return list(dict.fromkeys([*fed, *others]))


def ends_in(context: Context) -> tuple[list[Value], list[Value]]:
    """The values that callers of a pass's module may feed, other than placeholders, and those that they may fetch."""
    nodes = list(context.required_in(context.module.graph))
    cuts = (node for node in nodes if context.is_input(node) and node.op not in PLACEHOLDERS)
    fed = [node.outputs[port] for node in cuts for port in context.fed_ports(node)]
    return fed, [value for node in nodes if context.is_output(node) for value in node.outputs]


def ends_of_file(module: Module) -> tuple[list[Value], list[Value]]:
    """The inputs and the outputs that a module declares, or has by default."""
    wanted = outputs_of(module, module.outputs)
    if not wanted:
        raise SaveError("the graph has no outputs; name them with --outputs")
    return inputs_of(module, module.inputs, wanted), wanted
