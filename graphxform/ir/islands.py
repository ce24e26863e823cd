"""The markers of islands. Saved graphs carry them, so they never change meaning."""

from graphxform.dialect.control_flow import CALL_FORMS, PARTITIONED_CALL
from graphxform.ir.function import Function
from graphxform.ir.node import Node

# The summary in the signature of an island's body. The number is the version of this convention. It is no
# attribute, because `tf.saved_model.load` refuses a function with any attribute that it does not know.
_ISLAND = "graphxform island "
_VERSION = "1"

# On an Identity, IdentityN or NoOp: it stands for the node of the same name across the island's edge.
PROXY = "_graphxform_proxy"


def is_island(function: Function | None) -> bool:
    """Whether a function is the body of an island."""
    return function is not None and function._rest.signature.summary.startswith(_ISLAND)


def is_of_this_version(island: Function) -> bool:
    """Whether an island follows the convention that this release knows."""
    return bool(island._rest.signature.summary == _ISLAND + _VERSION)


def mark_as_island(function: Function) -> None:
    """Say that a function is the body of an island."""
    function._rest.signature.summary = _ISLAND + _VERSION


def island_of(node: Node) -> Function | None:
    """The island that a node calls, if it calls one."""
    if CALL_FORMS.get(node.op) is not PARTITIONED_CALL or "f" not in node.attrs:
        return None
    functions = (node.graph.module.functions.get(f.name) for f in node.attrs.raw["f"].items("func"))
    return next(filter(is_island, functions), None)
