"""The name scope that an inlined body gets."""

import re

from graphxform.ir.graph import Graph
from graphxform.ir.node import Node

_GENERATED = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")  # what TensorFlow names a call
_OF_A_CALL = re.compile(rf"{_GENERATED.pattern}|call(_\d+)?")  # and what we name its scope
_MAX_CHARACTERS = 100


def is_call_scope(part: str) -> bool:
    """Whether a part of a name is one that TensorFlow or inlining makes up for a call."""
    return bool(_OF_A_CALL.fullmatch(part))


def nested_name(node: Node) -> str:
    """The name that a node of the main graph would have if each body were named under its call, as in a session."""
    name, scopes = node.name, node.graph.module._inlined_scopes
    for _ in scopes:
        scope, call = scopes.get(name.partition("/")[0], ("", ""))
        if not (scope and name.startswith(f"{scope}/")):
            break
        name = call + name.removeprefix(scope)
    return name


class InlinedNames:
    """A body is named under its call. Where calls nest, it gets a new top-level scope, so that names do not grow."""

    def __init__(self) -> None:
        self._taken: dict[Graph, set[str]] = {}  # the first part of every name
        self._counts: dict[Graph, int] = {}

    def scope_for(self, call: Node) -> str:
        """The scope for the body of a call."""
        parts = call.name.split("/")
        is_nested = len(parts) > 1 and _GENERATED.fullmatch(parts[-1]) and _OF_A_CALL.fullmatch(parts[0])
        if not is_nested and len(call.name) <= _MAX_CHARACTERS:
            return call.name
        own = [part for part in parts if not _OF_A_CALL.fullmatch(part)]
        while len("/".join(own)) > _MAX_CHARACTERS // 2:
            del own[0]
        scope = "/".join([new := self._new_scope(call.graph), *own])
        if call.graph.function is None:
            call.graph.module._inlined_scopes[new] = scope, call.name
        return scope

    def _new_scope(self, graph: Graph) -> str:
        if graph not in self._taken:
            self._taken[graph] = {node.name.partition("/")[0] for node in graph}
        taken, scope = self._taken[graph], "call"
        while scope in taken:
            self._counts[graph] = self._counts.get(graph, 0) + 1
            scope = f"call_{self._counts[graph]}"
        taken.add(scope)
        return scope
