"""How a file says what is an island. Saved graphs carry these attributes, so they never change meaning."""

from graphxform.dialect.control_flow import CALL_FORMS, PARTITIONED_CALL
from graphxform.ir.function import Function
from graphxform.ir.node import Node

# On a library function: it is the body of an island. The value is the version of this convention.
ISLAND = "_graphxform_island"
ISLAND_VERSION = 1

# On an Identity, IdentityN or NoOp: it stands for the node of the same name across the island's edge.
PROXY = "_graphxform_proxy"


def is_island(function: Function | None) -> bool:
    """Whether a function is the body of an island."""
    return function is not None and ISLAND in function.attrs


def island_of(node: Node) -> Function | None:
    """The island that a node calls, if it calls one."""
    if CALL_FORMS.get(node.op) is not PARTITIONED_CALL or "f" not in node.attrs:
        return None
    functions = (node.graph.module.functions.get(f.name) for f in node.attrs.raw["f"].items("func"))
    return next(filter(is_island, functions), None)
