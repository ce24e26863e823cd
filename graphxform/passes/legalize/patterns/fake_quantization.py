"""Legalization patterns for the ops that round floats to a few levels."""

import numpy as np

from graphxform import Node, Rewriter
from graphxform.passes.legalize.patterns.formulas import decomposition
from graphxform.rewriting.terms import Term


@decomposition("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def round_to_levels(node: Node, rw: Rewriter, x: Term, *ends: Term) -> Term:
    """In the steps of TensorFlow's kernels, which decide a tie."""
    b = x.builder
    given = map(rw.constant, node.inputs[1:]) if ends else (node.attrs["min"], node.attrs["max"])
    low, high = (b.number(each) for each in given)
    if np.any(low.equals(high).known):
        rw.decline("its range is empty")
    first: int = int(node.attrs["narrow_range"])
    last: int = 2 ** node.attrs["num_bits"] - 1
    scale, inverse = (high - low) / (last - first), (last - first) / (high - low)
    exact = first - low / scale
    zero = (exact - exact.floor() < 0.5).choose(exact.floor(), exact.floor() + 1).at_least(first).at_most(last)
    least, most = (first - zero) * scale, (last - zero) * scale
    shifted = x.at_most(most).at_least(least) - least
    steps = shifted / scale if node.op == "FakeQuantWithMinMaxVars" else shifted * inverse
    return (steps - (-least * inverse + 0.5).floor() + 0.5).floor() * scale
