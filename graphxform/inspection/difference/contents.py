"""Comparing attributes and tensors by what they mean, however they are encoded."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from graphxform import wire
from graphxform.dialect.attributes import Attr, FuncRef
from graphxform.dialect.operation import Array
from graphxform.dialect.tensors import Tensor
from graphxform.errors import TensorError
from graphxform.inspection.difference.report import Detail
from graphxform.inspection.summary.values import as_words

_BLOCK = 1 << 20  # elements compared at a time, which bounds the temporary arrays


def attr_details(old: Mapping[str, Attr], new: Mapping[str, Attr], prefix: str = "") -> Iterator[Detail]:
    """The attributes that differ."""
    for name in sorted(old.keys() | new.keys()):
        before, after, what = old.get(name), new.get(name), f"{prefix}attr {name}"
        if before is None or after is None:
            yield Detail(what, as_words(before) if before else None, as_words(after) if after else None)
        elif before.kind == after.kind == "tensor":
            yield from tensor_details(what, before.value, after.value)
        elif before.kind == after.kind == "list(tensor)" and len(before.value) == len(after.value):
            for index, pair in enumerate(zip(before.value, after.value, strict=True)):
                yield from tensor_details(f"{what}[{index}]", *pair)
        elif not _same(before, after):
            yield Detail(what, as_words(before), as_words(after))


def tensor_details(what: str, old: Tensor, new: Tensor) -> list[Detail]:
    """Nothing for equal tensors. Otherwise one detail, with numbers if the elements can be paired."""
    if _same_bytes(old.chunks, new.chunks):
        return []
    differing = elements = largest = None
    if old.shape == new.shape:
        try:
            first, second = old.numpy(), new.numpy()
        except TensorError:
            if _canonical(old) == _canonical(new):
                return []
        else:
            if first.shape == second.shape and (first.dtype == object) == (second.dtype == object):
                elements, (differing, largest) = first.size, _measure(first, second)
    if differing == 0 and old.dtype == new.dtype:
        return []
    return [Detail(what, as_words(old), as_words(new), differing, elements, largest)]


def _same(old: Any, new: Any) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, Attr):
        return old.kind == new.kind and _same(old.value, new.value)
    if isinstance(old, Tensor):
        return not tensor_details("", old, new)
    if isinstance(old, FuncRef):
        return old.name == new.name and not any(attr_details(old.attrs, new.attrs))
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(_same, old, new))
    return repr(old) == repr(new) if isinstance(old, float) else bool(old == new)  # for NaN, and the sign of zero


def _same_bytes(old: Sequence[wire.Buffer], new: Sequence[wire.Buffer]) -> bool:
    # In slices, as bytes: memoryviews compare one element at a time, and whole copies would double the memory.
    return list(map(len, old)) == list(map(len, new)) and all(
        bytes(a[start : start + _BLOCK]) == bytes(b[start : start + _BLOCK])
        for a, b in zip(old, new, strict=True)
        for start in range(0, len(a), _BLOCK)
    )


def _canonical(tensor: Tensor) -> bytes:
    try:
        return bytes(tensor.to_proto().SerializeToString(deterministic=True))
    except DecodeError:
        return b"".join(tensor.chunks)


def _measure(old: Array, new: Array) -> tuple[int, float | None]:
    """How many elements differ, and for numbers by how much at most."""
    repeats = 1
    if old.size and not any(old.strides) and not any(new.strides):  # one stored value each, for any number of elements
        repeats, old, new = old.size, old.flat[:1], new.flat[:1]
    count, largest = 0, 0.0
    for start in range(0, old.size, _BLOCK):
        a, b = _block(old, start), _block(new, start)
        if a.dtype == object:
            count += int(np.count_nonzero(a != b))
        elif (gaps := _gaps(a, b)).size:
            count, largest = count + gaps.size, max(largest, gaps.max().item())
    return count * repeats, None if old.dtype == object else largest


def _block(array: Array, start: int) -> Array:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat  # which copies only the block
    block: Array = flat[start : start + _BLOCK]
    return block


def _gaps(a: Array, b: Array) -> Array:
    """The distance within each pair of numbers that differ. A NaN is infinitely far from all but another NaN."""
    if a.dtype == b.dtype and a.dtype.kind in "iu":  # exactly: floats would round the low bits of an int64 away
        gaps: Array = (np.maximum(a, b) - np.minimum(a, b)).view(f"u{a.itemsize}")[a != b]
        return gaps
    wide = np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64
    with np.errstate(all="ignore"):
        a, b = a.astype(wide), b.astype(wide)
        x, y = a.view(np.float64), b.view(np.float64)
        differs = (x.view(np.uint64) != y.view(np.uint64)) & ~(np.isnan(x) & np.isnan(y))
        differs = differs[::2] | differs[1::2] if wide is np.complex128 else differs
        distances: Array = np.abs(a[differs] - b[differs])
    distances[np.isnan(distances)] = np.inf
    return distances
