"""Which nodes might fold to constants, so that folding infers shapes only for those."""

from graphxform.dialect.control_flow import CALL_FORMS, MERGE, V1_CONTROL_FLOW
from graphxform.dialect.dtypes import INDEX_DTYPES
from graphxform.dialect.sources import SOURCES
from graphxform.dialect.traits import FORWARDING, SHAPE_QUERIES
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node

_FROM_FACTS = frozenset({*SHAPE_QUERIES, *CALL_FORMS, *V1_CONTROL_FLOW, "IdentityN"})


def may_be_computed(graph: Graph) -> list[Node]:
    """The non-Const nodes whose outputs inference might compute, in order. It can compute no others."""
    always = {"Const", *SHAPE_QUERIES, *CALL_FORMS, *MERGE, *graph.module.functions}
    known: dict[Node, None] = {}
    for node in graph.execution_order():
        op = node._op
        if op in always:
            known[node] = None
        elif op in FORWARDING:
            if not known.keys().isdisjoint(node._pred):
                known[node] = None
        elif op not in SOURCES:
            for value in node.inputs:  # a kernel can work with integers that are only partly known
                if value._node not in known and value._type.dtype not in INDEX_DTYPES:
                    break
            else:
                known[node] = None
    return [node for node in known if node._op != "Const"]


def needing_inference(nodes: list[Node]) -> list[Node]:
    """Those of the result of `may_be_computed` that take more than running kernels on constants."""
    plain: set[Node] = set()
    for node in nodes:
        if node._op in _FROM_FACTS:
            continue
        for value in node.inputs:
            if value._node._op != "Const" and value._node not in plain:
                break
        else:
            if not node.callees:
                plain.add(node)
    return [node for node in nodes if node not in plain]
