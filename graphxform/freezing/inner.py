"""Freezing up to a tensor that lies inside a function, as a layer of a TensorFlow 2 model does."""

from collections.abc import Iterable

from graphxform import Module, Node, NotFoundError
from graphxform.analysis.reach import upstream
from graphxform.errors import listing
from graphxform.ir.names import split_port
from graphxform.rewriting.inlined_names import is_call_scope, nested_name


def inner_names(module: Module, names: Iterable[str]) -> list[str]:
    """Those that are no node of the main graph, nor the key of a signature, but a node of some function.

    Such a node may also be named as it is once its calls are inlined.
    """
    unknown = (name for name in names if not module.graph.get(name) and not module.exports.tensors_of(name))
    return [name for name in unknown if _is_inner(module, _node_name(name))]


def _is_inner(module: Module, name: str) -> bool:
    parts = name.split("/")
    prefixes = (module.graph.get("/".join(parts[:count])) for count in range(1, len(parts)))
    is_under_call = any(node and node.callees for node in prefixes) or is_call_scope(parts[0])
    ends = ["/".join(parts[start:]) for start in range(len(parts) if is_under_call else 1)]
    return any(end in function.graph for function in module.functions.values() for end in ends)


def expose(module: Module, inner: list[str]) -> None:
    """Give the nodes that inlining has made of these the names by which they are asked for."""
    for name in inner:
        inlined_node(module, name).name = _node_name(name)


def set_outputs(module: Module, outputs: list[str], inner: list[str]) -> None:
    """Give a module whose calls are inlined these outputs, and the inputs that they read."""
    expose(module, inner)
    module.outputs = [name.partition("@")[0] for name in outputs]
    needed = upstream(module.graph[name] for name in module.outputs)
    module.inputs = [name for name in module.inputs if module.graph[name] in needed]


def inlined_node(module: Module, name: str) -> Node:
    """The node that inlining has made of one in a function."""
    wanted = _node_name(name)
    if exact := module.graph.get(wanted):
        return exact
    found = [node for node in module.graph if node.name.endswith(f"/{wanted}")]
    if not found:  # inlining does not keep the names of nested calls
        last = wanted.rpartition("/")[2]
        names = {node: nested_name(node) for node in module.graph if node.name.endswith(last)}
        found = [node for node, full in names.items() if full == wanted]
        found = found or [node for node, full in names.items() if full.endswith(f"/{wanted}")]
    if not found:
        raise NotFoundError(f"{name!r} is in a loop, a branch or a function that the signature does not simply call")
    if len(found) > 1:
        choices = listing([node.name for node in found])
        raise NotFoundError(f"{name!r} fits several nodes; freeze with -p inline-calls, then cut at one of {choices}")
    return found[0]


def _node_name(name: str) -> str:
    return split_port(name.partition("@")[0])[0]
