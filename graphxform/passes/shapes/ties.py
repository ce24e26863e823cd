"""How a file says what is a tie. Saved graphs carry this attribute, so its values never change meaning."""

from graphxform.ir.node import Node

TIE = "_graphxform_tie"

QUERY = "query"  # Shape(x)
PLAIN = "tie"  # Reshape(x, query)
NAMED = "output"  # a tie, or an IdentityN of a node's outputs and their ties, that has taken that node's name


def role_of(node: Node) -> str | None:
    """A node's part in a tie, if it has one."""
    marker = node.attrs.raw.get(TIE)
    return marker.value if marker and marker.kind == "string" else None
