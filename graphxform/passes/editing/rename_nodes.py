"""rename-nodes: new names by a pattern."""

import re

from graphxform import Context, Module, Node, Pass, PassError, PipelineError, option, register_pass
from graphxform.dialect.state import INITIALIZER
from graphxform.ir.names import is_legal_name


@register_pass
class RenameNodes(Pass, keeps_arithmetic=True):
    r"""Replace what a regular expression matches in the names of the main graph's nodes.

        rename-nodes(pattern=^import/)                                   strips a prefix
        rename-nodes(pattern=^, replacement=teacher/)                    adds one
        rename-nodes(pattern="dense_(\d+)", replacement="layer\1")

    It renames as `rename-node` does, but passes over a frozen graph's `initialize_state` and the nodes that a
    signature, saver or collection refers to. Nothing is renamed if a new name would be taken or invalid.
    """

    pattern: str = option(help="A regular expression, in Python's syntax.")
    replacement: str = option(default="", help=r"What each match becomes. `\1` stands for the first group.")

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            re.sub(self.pattern, self.replacement, "")
        except (re.error, IndexError) as error:
            raise PipelineError(f"cannot replace {self.pattern!r} by {self.replacement!r}: {error}") from None

    def run(self, module: Module, context: Context) -> None:
        graph, pattern = module.graph, re.compile(self.pattern)
        exported = set(map(graph.get, module.exports.places))
        moves = {}
        for node in graph:
            # After a match of the whole name, `.*` would match once more at its end.
            name = pattern.sub(self.replacement, node.name, count=1 if pattern.fullmatch(node.name) else 0)
            if name != node.name and node.name == INITIALIZER:
                context.skipped(node, "packing and running find it by its name")
            elif name != node.name and node in exported:
                context.skipped(node, "the MetaGraph refers to it")
            elif name != node.name:
                moves[node] = name
        _check_names(module, moves)
        for node, name in moves.items():
            if holder := graph.get(name):  # whose own turn is still to come
                context.rename(holder, graph.unique_name(f"{name}/displaced"))
            context.rename(node, name)
        context.changed("nodes renamed", len(moves))


def _check_names(module: Module, moves: dict[Node, str]) -> None:
    holders = {vertex.name.partition(":")[0]: vertex for vertex in module.graph.vertices if vertex not in moves}
    for node, name in moves.items():
        if not is_legal_name(name):
            raise PassError(f"{node.name!r} would become {name!r}, which TensorFlow does not allow as a name")
        if (holder := holders.setdefault(name, node)) is not node:
            raise PassError(f"{holder.name!r} and {node.name!r} would both be named {name!r}")
