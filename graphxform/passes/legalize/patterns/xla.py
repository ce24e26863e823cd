"""Legalization patterns for the ops of XLA, which text generation and jax2tf write."""

from graphxform import DType, Node, Rewriter
from graphxform.passes.legalize.patterns import tensors
from graphxform.passes.legalize.patterns.tensors import decomposition
from graphxform.rewriting.terms import Term


@decomposition("XlaDynamicSlice")
def dynamic_slice(node: Node, rw: Rewriter, x: Term, starts: Term, sizes: Term) -> Term:
    """XLA moves a slice that would reach out back into the tensor."""
    b, lengths = x.builder, tensors.numbers(sizes)
    last = tensors.vector(b, [size - length for size, length in zip(tensors.dims(x), lengths, strict=True)])
    first = starts.at_most(last.to(starts.dtype)).at_least(0).to(DType.int32)
    return x.apply("Slice", first, b.integers(lengths))
