"""Legalization patterns for the contractions and masks of attention."""

from math import prod

import numpy as np

from graphxform import Node, Rewriter, Value, rule
from graphxform.dialect.axis_attrs import einsum_labels
from graphxform.passes.legalize.patterns.formulas import DECOMPOSED
from graphxform.rewriting.tensors import known_sizes


@rule("Einsum", counts=DECOMPOSED)
def einsum(node: Node, rw: Rewriter) -> Value | None:
    """Sums what only one operand has, and multiplies the rest as batches of matrices."""
    shapes = [known_sizes(rw, value) for value in node.inputs]
    *terms, result = einsum_labels(node.attrs["equation"], [len(shape) for shape in shapes])
    pairs = {pair for term, shape in zip(terms, shapes, strict=True) for pair in zip(term, shape, strict=True)}
    sizes = dict(pairs)
    if len(sizes) < len(pairs) or any(len(set(term)) < len(term) for term in (*terms, result)):
        rw.decline("it broadcasts, or takes a diagonal")
    if len(terms) == 1:
        return _arranged(node.inputs[0], terms[0], result, rw)

    def labels(in_first: bool, in_second: bool, in_result: bool) -> str:
        places = (in_first, in_second, in_result)
        return "".join(sorted(label for label in sizes if tuple(label in t for t in (*terms, result)) == places))

    def matrices(slot: int, *groups: str) -> Value:
        value = _arranged(node.inputs[slot], terms[slot], "".join(groups), rw)
        return rw.op("Reshape", value, [prod(map(sizes.__getitem__, group)) for group in groups])

    batch, inner = labels(True, True, True), labels(True, True, False)
    rows, columns = labels(True, False, True), labels(False, True, True)
    product = rw.op("BatchMatMulV2", matrices(0, batch, rows, inner), matrices(1, batch, inner, columns))
    order = batch + rows + columns
    return _arranged(
        rw.op("Reshape", product, np.array([sizes[label] for label in order], np.int32)), order, result, rw
    )


def _arranged(value: Value, labels: str, wanted: str, rw: Rewriter) -> Value:
    """A value with the wanted axes in their order, summed over the others."""
    if others := [axis for axis, label in enumerate(labels) if label not in wanted]:
        value, labels = rw.op("Sum", value, others), "".join(label for label in labels if label in wanted)
    return value if labels == wanted else rw.op("Transpose", value, [labels.index(label) for label in wanted])


@rule("MatrixBandPart", counts=DECOMPOSED)
def band_part(node: Node, rw: Rewriter) -> Value:
    rows, columns = np.indices(known_sizes(rw, node.inputs[0], slice(-2, None)))
    lower, upper = (rw.constant(value) for value in node.inputs[1:])
    band = ((lower < 0) | (rows - columns <= lower)) & ((upper < 0) | (columns - rows <= upper))
    return rw.op("SelectV2", band, node.inputs[0], rw.op("ZerosLike", node.inputs[0]))


@rule("Roll", counts=DECOMPOSED)
def roll(node: Node, rw: Rewriter) -> Value:
    """It shifts the windows of a vision transformer."""
    value, sizes = node.inputs[0], known_sizes(rw, node.inputs[0])
    for shift, axis in zip(*(rw.constant(setting).ravel().tolist() for setting in node.inputs[1:]), strict=True):
        value = rw.op("GatherV2", value, np.roll(np.arange(sizes[axis], dtype=np.int32), shift), axis % len(sizes))
    return value
