"""obfuscate-names: short names that mean nothing."""

import string
from collections.abc import Iterator
from itertools import count, product

from graphxform import Context, Graph, Module, Pass, register_pass
from graphxform.ir.colocation import colocated_names

_DIGITS = string.digits + string.ascii_lowercase + string.ascii_uppercase


@register_pass
class ObfuscateNames(Pass, keeps_arithmetic=True):
    """Give the nodes short, meaningless names, which makes a graph of many small nodes smaller.

        before   conv1/Relu = Relu(x)              after   0 = Relu(x)
                 y = Softmax(conv1/Relu)                   y = Softmax(0)

    Preserved names stay, as do those in a function in which a SavedModel's object graph names a tensor. This keeps no
    secret: the names of functions, loop frames and shared resources stay, as does debug information.
    """

    def run(self, module: Module, context: Context) -> None:
        for graph in module.graphs():
            if graph.function and graph.function.name in module.exports.open_functions:
                context.skipped(graph, "the object graph names a tensor inside it")
            else:
                context.changed("nodes renamed", _obfuscate(graph, context))


def _obfuscate(graph: Graph, context: Context) -> int:
    nodes = [node for node in graph if not context.is_preserved(node)]
    # A name that is only referred to is taken too: a node that got it would be wired in by accident.
    mentioned = {vertex.name.partition(":")[0] for vertex in graph.vertices}
    mentioned.update(name for node in graph for name in colocated_names(node.attrs.raw))
    taken = mentioned.difference(node.name for node in nodes)
    free = (name for name in _short_names() if name not in taken)
    moves = {node: name for node, name in zip(nodes, free, strict=False) if node.name != name}
    for node, name in moves.items():
        if holder := graph.get(name):  # whose own turn is still to come
            holder.name = graph.unique_name(f"{name}/displaced")
        node.name = name
    return len(moves)


def _short_names() -> Iterator[str]:
    return ("".join(digits) for length in count(1) for digits in product(_DIGITS, repeat=length))
