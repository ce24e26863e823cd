"""The words on boxes and arrows."""

import re
from collections import Counter
from contextlib import suppress

from graphxform.dialect.dtypes import DType
from graphxform.dialect.types import TensorType, element_count, show_shape
from graphxform.errors import TensorError
from graphxform.inspection.drawing.groups import Group, members, worth
from graphxform.inspection.drawing.items import Item, Link
from graphxform.inspection.inference import Types
from graphxform.ir.boundary import Boundary, Dangling
from graphxform.ir.value import Value

_MAX_LISTED = 4
_SHORT_DTYPES = (("bfloat", "bf"), ("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c"))
_TELLING = re.compile("Conv(?!ert)|MatMul|Einsum|LSTM|GRU|RNN|While|Gather|Pool|BatchNorm|Softmax|Relu")
_GLUE = frozenset({"Cast", "Const", "Identity", "NoOp", "Pack", "ReadVariableOp", "Reshape", "Shape", "StridedSlice"})


def _type_text(type: TensorType) -> str:
    """A type in short: `f32[?,10]`, or `f32` if the rank is unknown."""
    if type.dtype.is_handle:
        return f"{type.dtype}<{_short(type.subtypes[0])}>" if len(type.subtypes) == 1 else str(type.dtype)
    return _short(type)


def _short(type: TensorType) -> str:
    name = "?" if type.dtype == DType.opaque else str(type.dtype)
    name = next((short + name[len(long) :] for long, short in _SHORT_DTYPES if name.startswith(long)), name)
    return name if type.shape is None else name + show_shape(type.shape)


def arrow_label(values: list[Value], types: Types) -> str:
    """The type of a tensor or two, or the number of more."""
    shown = {_type_text(types[value]): None for value in values[:_MAX_LISTED]}
    if len(values) > _MAX_LISTED or len(shown) > 2:
        return f"{len(values):,} tensors"
    return ", ".join(shown) if len(shown) == len(values) else f"{len(values)} of {', '.join(shown)}"


def item_lines(item: Item, prefix: str, types: Types) -> list[str]:
    """The op, the name within its frame, and the weights."""
    node = item.node
    op = type(node).__name__ if isinstance(node, Boundary) else node.op
    if isinstance(node, Dangling):
        op = "missing"
    name = node.name.removeprefix(prefix)
    lines = [op] if name == op and not (item.is_input or item.is_output) else [op, name]
    if not item.is_opened:
        lines += [f"calls {callee}" for callee in node.callees[:2] if callee != op]
    lines += [_weight_line(link, types) for link in item.weights[:_MAX_LISTED]]
    if len(item.weights) > _MAX_LISTED:
        lines.append(f"and {len(item.weights) - _MAX_LISTED:,} more")
    if len(node.outputs) == 1 and not node.is_used:  # no arrow shows its type
        lines.append(f"→ {_type_text(types[node.outputs[0]])}")
    return lines


def _weight_line(link: Link, types: Types) -> str:
    node = link.source.node
    name = clipped(node.name.rpartition("/")[2], 24)
    tensor = node.attrs.raw.get("value") if node.op == "Const" else None
    if (
        tensor
        and tensor.kind == "tensor"
        and node.outputs
        and 0 < (element_count(node.outputs[0].type.shape) or 0) <= _MAX_LISTED
    ):
        with suppress(TensorError):
            return f"{name} = {_show_elements(tensor.value.numpy().tolist())}"
    return f"{name}: {_type_text(types[link.value])}" if link.value else name


def _show_elements(elements: object) -> str:
    if isinstance(elements, list):
        return f"[{', '.join(map(_show_elements, elements))}]"
    if isinstance(elements, bytes):
        return f'"{elements[:200].decode(errors="replace")}"'
    return f"{elements:.4g}" if isinstance(elements, float) else str(elements)


def group_title(group: Group) -> str:
    """A scope's name, a function's, or the first and last names of a run."""
    if group.kind != "run":
        return f"{group.title}/" if group.kind == "scope" else group.title
    first, last = (
        _outermost(child.node.name.removeprefix(group.prefix)) if isinstance(child, Item) else group_title(child)
        for child in (_end(group, 0), _end(group, -1))
    )
    return f"{clipped(first, 30)} … {clipped(last, 30)}"


def _outermost(name: str) -> str:
    return "".join(name.partition("/")[:2])


def _end(child: Group | Item, index: int) -> Group | Item:
    while isinstance(child, Group) and child.kind == "run":
        child = child.children[index]
    return child


def group_lines(group: Group) -> list[str]:
    """The title, the most telling ops, and the size."""
    items = members(group)
    counts = Counter(item.node.op for item in items if not isinstance(item.node, Boundary))
    scores: Counter[str] = Counter()
    for item in items:
        scores[item.node.op] += worth(item) ** 2
    ops = sorted(counts, key=lambda op: (not _TELLING.search(op), op in _GLUE, -scores[op]))
    listed = ", ".join(op if counts[op] == 1 else f"{counts[op]:,} {op}" for op in ops[:3])
    rest = len(items) - sum(counts[op] for op in ops[:3])
    return [group_title(group), f"{listed} and {rest:,} more" if rest and listed else listed]


def clipped(text: str, width: int) -> str:
    """Text without its middle, if it is too long. Both ends of a name say something."""
    return text if len(text) <= width else f"{text[: width // 2 - 1]}…{text[-(width // 2) :]}"
