"""round-weights: leave few distinct values in each constant, so that the file compresses well."""

import numpy as np

from graphxform import Context, DType, Module, Pass, PipelineError, Tensor, option, register_pass
from graphxform.dialect.operation import Array
from graphxform.passes.precision.float_constants import float32_weights
from graphxform.rewriting.guard import Guard

_MINIMUM_SIZE = 16
_MAX_STEPS = 1 << 24  # as far as float32 can count
_ROUNDING = 8 * float(np.finfo(np.float32).eps)  # the relative error in computing a bucket's centre


@register_pass
class RoundWeights(Pass, lossy=True, only_loses_precision=True):
    """Round float32 constants to a few levels, so that the file keeps its size but compresses well.

        before   w = Const(0, 0.3, 3.1, 4, ...)        after   w = Const(0.5, 0.5, 3.5, 3.5, ...)   with num_steps=4

    The range of each constant of 16 or more elements is cut into equal buckets, and each value moves to the centre of
    its own. A constant stays if it is an input, is not finite, or is on such levels already.
    """

    num_steps: int = option(default=256, help="The number of buckets.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.num_steps <= _MAX_STEPS:
            raise PipelineError(f"option 'num_steps' must be between 1 and {_MAX_STEPS}")

    def run(self, module: Module, context: Context) -> None:
        guard = Guard(context)
        for node in (node for graph in guard.graphs() for node in graph.with_ops({"Const"})):
            elements = float32_weights(node, _MINIMUM_SIZE, guard)
            if elements is not None and not _is_rounded(elements, self.num_steps):
                node.attrs["value"] = Tensor.of(_rounded(elements, self.num_steps), DType.float32)
                context.changed("constants rounded")


def _is_rounded(elements: Array, steps: int) -> bool:
    low, high = float(elements.min()), float(elements.max())
    if (high - low) / steps < float(np.finfo(np.float32).tiny):
        return True
    if steps == 1:
        return False
    spacing = (high - low) / (steps - 1)
    positions = (elements.astype(np.float64) - low) / spacing
    return bool(np.abs(positions - np.rint(positions)).max() * spacing <= _ROUNDING * max(-low, high))


def _rounded(elements: Array, steps: int) -> Array:
    low = elements.min()
    width = (elements.max() - low) / np.float32(steps)
    buckets = np.minimum(np.floor((elements - low) / width), np.float32(steps - 1))  # the maximum is in the last one
    return np.asarray(low + width * (buckets + np.float32(0.5)))
