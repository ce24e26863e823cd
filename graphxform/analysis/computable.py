"""Which nodes might fold to constants, so that folding infers shapes only for those."""

from graphxform.dialect.control_flow import CALL_FORMS, MERGE
from graphxform.dialect.evaluation import INDEX_DTYPES
from graphxform.dialect.sources import SOURCES
from graphxform.dialect.traits import FORWARDING, SHAPE_QUERIES
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node


def may_be_computed(graph: Graph) -> list[Node]:
    """The non-Const nodes whose output values inference might compute. It can compute no others."""
    always = {"Const", *SHAPE_QUERIES, *CALL_FORMS, *MERGE, *graph.module.functions}
    known: set[Node] = set()
    for node in graph.execution_order():
        op = node._op
        if op in always:
            known.add(node)
        elif op in FORWARDING:
            known.update(() if known.isdisjoint(node.producers) else [node])
        elif op not in SOURCES:
            for value in node.inputs:  # a kernel can work with integers that are only partly known
                if value._node not in known and value._type.dtype not in INDEX_DTYPES:
                    break
            else:
                known.add(node)
    return [node for node in known if node._op != "Const"]
