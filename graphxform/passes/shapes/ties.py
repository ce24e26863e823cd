"""The attribute that marks a shape tie. Saved graphs carry it, so its values never change meaning."""

from collections.abc import Iterable

from graphxform import Node, Value
from graphxform.ir.derived import inherit_hint
from graphxform.rewriting.editor import Editor

TIE = "_graphxform_tie"

QUERY = "query"  # Shape(x)
PLAIN = "tie"  # Reshape(x, query)
NAMED = "output"  # a tie, or an IdentityN of a node's outputs and their ties, that has taken that node's name


def add_part(editor: Editor, beside: Node, op: str, inputs: Iterable[Value | Node], name: str, role: str) -> Node:
    """Add a query or a tie for a value of a node."""
    node = editor.add(beside, op, inputs, name=name, attrs={TIE: role})
    inherit_hint(node, beside)
    return node


def role_of(node: Node) -> str | None:
    """A node's part in a tie, if it has one."""
    marker = node.attrs.raw.get(TIE)
    return marker.value if marker and marker.kind == "string" else None
