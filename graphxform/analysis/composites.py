"""Recognizing the inputs that are parts of one ragged or sparse tensor. A graph has only the plain parts."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from graphxform.analysis.constants import small_elements
from graphxform.analysis.value_flow import ValueFlow
from graphxform.dialect.dtypes import INDEX_DTYPES, DType
from graphxform.dialect.traits import FORWARDING, PASS_THROUGH
from graphxform.ir.closure import closure
from graphxform.ir.node import Node
from graphxform.ir.value import Value

_SAME_TENSOR = FORWARDING | PASS_THROUGH | {"Cast", "PlaceholderWithDefault", "EnsureShape"}
_NUMBERED = re.compile(r"(.+)[_/][1-9]")
_SPARSE_ROLES = ("indices", "values", "dense shape")
# What `tf.function`, a signature, and `sparse_placeholder` append to the name of a sparse tensor.
_SPARSE_SUFFIXES = (
    ("", "_1", "_2"),
    ("/0", "/1", "/2"),
    ("/indices", "/values", "/dense_shape"),
    ("/indices", "/values", "/shape"),
)


class Part(NamedTuple):
    """What an input is of a composite tensor."""

    role: str
    kind: str
    whole: str  # its name, or the empty string if the other parts are not known

    def __str__(self) -> str:
        return f"{self.role} of {self.kind} {self.whole}" if self.whole else f"{self.role} of a {self.kind} tensor"


def composite_parts(inputs: Mapping[str, Value], flow: ValueFlow) -> dict[str, Part]:
    """Those of some named inputs that are such parts, going by TensorFlow's naming, their types and their uses."""
    parts: dict[str, Part] = {}
    for name in inputs:
        for suffixes in _SPARSE_SUFFIXES:
            whole = name.removesuffix(suffixes[0])
            names = [whole + suffix for suffix in suffixes]
            if all(each in inputs for each in names) and _is_sparse(*(inputs[each] for each in names)):
                parts |= {each: Part(role, "sparse", whole) for each, role in zip(names, _SPARSE_ROLES, strict=True)}
    for name, value in inputs.items():
        if name not in parts and value.dtype in INDEX_DTYPES and is_row_splits(value, flow):
            whole = match[1] if (match := _NUMBERED.fullmatch(name)) else ""
            values = next((each for each in (whole, f"{whole}/0") if each in inputs), None)
            parts[name] = Part("row splits", "ragged", whole if values else "")
            if values:
                parts[values] = Part("values", "ragged", whole)
    return parts


def is_row_splits(value: Value, flow: ValueFlow) -> bool:
    """Whether a vector holds the offsets of a ragged tensor's rows.

    Such a vector is read by a ragged op, or sliced into the rows' starts, `[:-1]`, and their ends, `[1:]`.
    """

    def copies(each: Value) -> list[Value]:
        found: list[Value] = []
        for use in each.uses:
            found += flow.successors(use) or (use.node.outputs if use.node.op in _SAME_TENSOR else ())
        return found

    slices = set()
    for node, slot in (use for each in closure([value], copies) for use in each.uses):
        if slot in _row_splits_slots(node):
            return True
        if node.op == "StridedSlice" and slot == 0 and not node.attrs.get("shrink_axis_mask"):
            slices.add(tuple(item for bound in node.inputs[1:3] for item in small_elements(bound) or ()))
    return slices >= {(0, -1), (1, 0)}


def _is_sparse(indices: Value, values: Value, shape: Value) -> bool:
    ranks = [None if value.shape is None else len(value.shape) for value in (indices, values, shape)]
    return indices.dtype == shape.dtype == DType.int64 and ranks[0] == 2 and ranks[1] == 1 and ranks[2] in (1, None)


def _row_splits_slots(node: Node) -> Collection[int]:
    """The inputs of a node that are row splits."""
    if node.op == "RaggedTensorToTensor":
        kinds = node.attrs.get("row_partition_types") or ()
        return [slot for slot, kind in enumerate(kinds, 3) if kind == "ROW_SPLITS"]
    if node.op in ("RaggedTensorToSparse", "RaggedTensorToVariant"):
        return range(len(node.inputs) - 1)
    if node.op == "RaggedGather":
        return range(len(node.inputs) - 2)
    return {"RaggedBincount": [0], "StringNGrams": [1], "UnicodeEncode": [1]}.get(node.op, ())
