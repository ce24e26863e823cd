"""Parts of the main graph, given by the tensors around them or by a name scope."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from graphxform import Context, Graph, Node, PassError, Value
from graphxform.analysis.reach import downstream
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.errors import listing, suggestion
from graphxform.ir.closure import closure
from graphxform.ir.names import scopes_of


@dataclass(frozen=True)
class Region:
    """The nodes that compute some outputs from some inputs, and the others that they wait for."""

    inputs: Sequence[Value]
    outputs: Sequence[Value]
    nodes: set[Node]
    awaited: Sequence[Node]


def find_scopes(graph: Graph, glob: str) -> dict[str, list[Node]]:
    """The outermost name scopes that match a glob, each with its nodes. A placeholder belongs to none."""
    found: dict[str, list[Node]] = {}
    matching: dict[str, bool] = {}
    for node in graph:
        for scope in (*scopes_of(node.name), node.name):
            if scope not in matching:
                matching[scope] = fnmatchcase(scope, glob.strip("/"))
            if matching[scope] and node.op not in PLACEHOLDERS:
                found.setdefault(scope, []).append(node)
                break
    if not found:
        advice = "; to reach those inside functions, run inline-calls first" if graph.module.functions else ""
        raise PassError(f"the main graph has no name scope {glob!r}{advice or suggestion(glob, matching)}")
    return found


def between(inputs: Sequence[Value], outputs: Sequence[Value]) -> Region:
    """All that the outputs are computed from, back to the inputs."""
    after = downstream(use.node for value in inputs for use in value.uses)
    region = _behind(outputs, inputs, None, after)
    if unnamed := sorted(node.name for node in region.nodes if node.op in PLACEHOLDERS):
        raise PassError(f"the outputs also depend on {listing(unnamed)}, which `inputs` does not name")
    return region


def within(scope: list[Node], inputs: Sequence[Value], outputs: Sequence[Value], context: Context) -> Region:
    """The nodes of a scope. Unless they are given, its inputs and outputs are the tensors that enter and leave it."""
    inside = {node for node in scope if not node.is_removed}
    nodes = [node for node in scope if node in inside]
    entering = {value: None for node in nodes for value in node.inputs if value.node not in inside}
    if not outputs:  # A weight that is also read elsewhere, as by a saver, is no result.
        readers = (node for node in nodes if any(value in entering for value in node.inputs))
        computed = closure(readers, lambda node: inside.intersection(node.consumers)) or inside
        results = [value for node in nodes if node in computed for value in node.outputs if not value.dtype.is_ref]
        outputs = [v for v in results if context.is_output(v.node) or any(use.node not in inside for use in v.uses)]
    if not outputs:
        raise PassError(f"nothing reads a result of {listing([node.name for node in nodes])}")
    region = _behind(outputs, inputs, inside, inside)
    read = {value for node in region.nodes for value in node.inputs}
    needed = [value for value in entering if value in read]
    if unnamed := [value.name for value in needed if inputs and value not in inputs]:
        raise PassError(f"the scope also reads {listing(unnamed)}, which `inputs` does not name")
    return Region(inputs or needed, outputs, region.nodes, region.awaited)


def _behind(
    outputs: Sequence[Value], inputs: Sequence[Value], bounds: Collection[Node] | None, steps: Collection[Node]
) -> Region:
    """Walk back from the outputs: along data within the bounds, and along control edges to those of `steps`."""
    cut = set(inputs)

    def sources(node: Node) -> list[Node]:
        read = [value.node for value in node.inputs if value not in cut and (bounds is None or value.node in bounds)]
        return [*read, *(control for control in node.control_inputs if control in steps)]

    nodes = closure((value.node for value in outputs), sources)
    awaited = {control for node in nodes for control in node.control_inputs if control not in nodes}
    return Region(inputs, outputs, nodes, sorted(awaited, key=lambda node: node.name))
