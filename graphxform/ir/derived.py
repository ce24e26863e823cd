"""Attributes that types imply: dropping one, and working it out again from the types as they are."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from graphxform.dialect.attributes import Attr
from graphxform.dialect.control_flow import CALL_FORMS
from graphxform.dialect.dtypes import DType
from graphxform.dialect.types import Shape

if TYPE_CHECKING:
    from graphxform.ir.attrs import Attributed
    from graphxform.ir.function import Function
    from graphxform.ir.node import Node

OUTPUT_SHAPES = "_output_shapes"
INPUT_SHAPES = "_input_shapes"
RESULT_SHAPES = "output_shapes"  # of If, Case and While
SHAPE_HINTS = frozenset({OUTPUT_SHAPES, RESULT_SHAPES})


def derive(owner: Attributed, name: str) -> None:
    """Drop an attribute, and remember to write it from the types."""
    owner._attrs = {key: attr for key, attr in owner._attrs.items() if key != name}
    owner._mark_derived(name)


def is_derived(owner: Attributed, name: str) -> bool:
    """Whether the attribute will be written from the types."""
    return name in owner._derived


def inherit_hint(new: Node, old: Node) -> None:
    """If consolidation took a shape hint from a node, write one on the node that stands in for it too."""
    if OUTPUT_SHAPES in old._derived and OUTPUT_SHAPES not in new._attrs and new.binding.outputs is not None:
        new._mark_derived(OUTPUT_SHAPES)
    if (
        RESULT_SHAPES in old._derived
        and RESULT_SHAPES not in new._attrs
        and CALL_FORMS.get(new._op) is CALL_FORMS[old._op]
    ):
        new._mark_derived(RESULT_SHAPES)  # without it, a loop's variables would be taken to keep their first shape


def derived_names(owner: Attributed) -> list[str]:
    """All that will be written from the types."""
    return sorted(owner._derived)


def implied(node: Node, name: str) -> Attr | None:
    """What the types say an attribute is. None if a dtype that it lists is unknown."""
    if name in SHAPE_HINTS:
        return _shape_list(*[value._type.shape for value in node._outputs])
    form = CALL_FORMS.get(node._op)
    if form is None:
        return None
    if name == "Tout":
        dtypes = [value.dtype for value in node._outputs]
    else:
        inputs = node.inputs[:1] if name == "Tcond" else node.inputs[form.own_inputs :]
        dtypes = [value.dtype.base for value in inputs]
    if DType.opaque in dtypes or (name == "Tcond" and not dtypes):
        return None
    return Attr.of(dtypes[0] if name == "Tcond" else dtypes)


def implied_input_shapes(function: Function) -> Attr:
    """What the types say a function's `_input_shapes` is."""
    return _shape_list(*[argument.value.shape for argument in function.arguments])


def written_attrs(node: Node, derived: Iterable[str] | None = None) -> Mapping[str, Attr]:
    """A node's attributes with the derived ones worked out, as a file holds them."""
    if not node._derived:
        return node._attrs
    attrs = dict(node._attrs)
    for name in sorted(node._derived if derived is None else derived):
        if attr := implied(node, name):
            attrs[name] = attr
    return attrs


def settings_key(node: Node) -> Hashable:
    """A key that nodes share only if they are written alike, names and inputs aside. It holds until the next edit.

    A large graph has few such keys, and so a scan can work out once for each what it needs to know.
    """
    key = node._op, node._device, node._extra, id(node._attrs)
    if not node._derived:
        return key
    if len(node._outputs) == 1 and node._derived <= SHAPE_HINTS:
        return key, node._derived, node._outputs[0]._type.shape
    return node


@lru_cache(maxsize=4096)
def _shape_list(*shapes: Shape | None) -> Attr:
    return Attr.of(shapes, "list(shape)")
