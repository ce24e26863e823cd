"""Where to cut a graph, so that the nodes which a runtime refuses are left to other code."""

import shlex
from collections.abc import Collection

from graphxform.analysis.reach import downstream, upstream, upstream_to
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.ir.node import Node
from graphxform.pipeline.report import Note, NoteKind
from graphxform.targets.legality import Legality

_MAX_TENSORS = 4


def cut_advice(refused: Collection[Node], legality: Legality) -> str | None:
    """The option that keeps most of the graph, if a few tensors part the refused nodes from at least half of it."""
    graph, analyses = legality.context.module.graph, legality.analyses
    homes = analyses.calls.with_callers(function.name for node in refused if (function := node.graph.function))
    culprits = {node for node in graph if node in refused or not homes.isdisjoint(node.callees)}
    working = downstream(graph.with_ops(PLACEHOLDERS)).intersection(legality.seen())
    order = [node for node in graph if node in working]
    tail, head = downstream(culprits) & working, upstream(culprits) & working
    results = [node for node in order if legality.context.is_output(node) and node.outputs]
    before = [v for n in order if n in tail for v in n.inputs if v.node in working and v.node not in tail]
    after = [v for n in order if n not in head for v in n.inputs if v.node in head]
    cuts = [("--outputs", len(tail), before), ("--inputs", len(head), after)]
    for flag, lost, crossing in sorted(cuts, key=lambda cut: cut[1]):
        values = [value for value in dict.fromkeys(crossing) if value.node.op not in PLACEHOLDERS]
        is_plain = not any(analyses.is_confined(value) or value.dtype.is_handle for value in values)
        if not (is_plain and 0 < len(values) <= _MAX_TENSORS and 2 * lost <= len(working)):
            continue
        if flag == "--outputs":
            values += [node.outputs[0] for node in results if node not in tail]
        elif not culprits.isdisjoint(upstream_to((node.outputs[0] for node in results), values)):
            continue
        names = ",".join(dict.fromkeys(value.name.removesuffix(":0") for value in values))
        return Note.of(NoteKind.CUT, f"a cut leaves them out: {flag} {shlex.quote(names)}")
    return None
