"""A graph's inputs, and a ranked guess at its outputs."""

from dataclasses import dataclass, replace

from graphxform.dialect.state import INPUT_PIPELINE
from graphxform.inspection.inference import Types
from graphxform.inspection.summary.container import Signature
from graphxform.inspection.summary.output_ranking import OutputRanker, behind_proxy, is_fed, is_for_saver
from graphxform.inspection.summary.values import Typed, parts_among, type_fields, value_name
from graphxform.ir.module import Module
from graphxform.ir.value import Value


@dataclass(frozen=True)
class End(Typed):
    """An input or a likely output, with why it is taken for one."""

    op: str
    reason: str
    part: str = ""  # what an input is of a ragged or sparse tensor


def inputs(module: Module, types: Types) -> list[End]:
    """What callers feed, required inputs first. The file names that a loader feeds are left out."""
    ends, fed = [], dict[str, Value]()
    for node in module.graph:
        if is_fed(node) and not is_for_saver(node):
            reason = "required" if node.is_used else "unused"
            if node.op == "PlaceholderWithDefault":
                reason = "optional"
            ends += [_end(value, types, reason) for value in node.outputs]
            fed |= {value_name(value): value for value in node.outputs}
        elif INPUT_PIPELINE.match(node.op):
            ends += [_end(value, types, "input pipeline") for value in node.outputs if not value.dtype.is_handle]
    parts = parts_among(fed)
    ends = [replace(end, part=parts.get(end.name, "")) for end in ends]
    return sorted(ends, key=lambda end: ["required", "input pipeline", "optional", "unused"].index(end.reason))


def outputs(module: Module, signatures: dict[str, Signature], types: Types) -> list[End]:
    """What the model declares as its outputs, or else the likely ones, best first."""
    graph = module.graph
    declared = {name: Typed(name, *type_fields(types.named(name))) for name in module.outputs}
    for signature in signatures.values():
        for typed in signature.outputs.values():
            declared.setdefault(typed.name, typed)
    if declared:
        return [
            End(name.removesuffix(":0"), typed.dtype, typed.shape, behind_proxy(node).op, "declared")
            for name, typed in declared.items()
            if (node := graph.get(name))
        ]
    ends = []
    for item, reason in OutputRanker(graph, types).ranked():
        if isinstance(item, Value):
            ends.append(_end(item, types, reason))
        else:
            ends.append(End(item.name, None, None, item.op, reason))
    return ends


def _end(value: Value, types: Types, reason: str) -> End:
    return End(value_name(value), *type_fields(types[value]), behind_proxy(value.node).op, reason)
