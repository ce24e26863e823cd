"""Legalization patterns for XLA's products and convolutions."""

from string import ascii_letters

from graphxform import DType, Node, Rewriter
from graphxform.dialect.dtypes import COMPLEX, FLOATS
from graphxform.dialect.xla import convolution_axes, dot_labels
from graphxform.passes.legalize.patterns.formulas import decomposition
from graphxform.passes.legalize.patterns.xla_operands import lengths, padded, settings
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Term


def _widened(node: Node, *operands: Term) -> list[Term]:
    """The operands in a dtype that holds them and the sums. Narrow integers wrap alike when they are cast back."""
    dtypes = {node.outputs[0].dtype, *(each.dtype for each in operands)}
    if len(dtypes) == 1 and dtypes <= FLOATS | COMPLEX:
        return list(operands)
    wide = (DType.complex128, DType.complex64, DType.float64, DType.float32, DType.int64)
    if dtypes & FLOATS:
        dtypes.add(DType.float32)
    elif DType.uint64 in dtypes:
        dtypes.add(DType.int64)
    return [each.to(next((dtype for dtype in wide if dtype in dtypes), DType.int32)) for each in operands]


@decomposition("XlaDot", "XlaDotV2")
def dot(node: Node, rw: Rewriter, x: Term, y: Term) -> Term:
    labels = dot_labels(node.attrs["dimension_numbers"], len(tensors.sizes_of(x)), len(tensors.sizes_of(y)))
    equation = "{},{}->{}".format(*("".join(ascii_letters[label] for label in term) for term in labels))
    return x.builder.add("Einsum", _widened(node, x, y), equation=equation).to(node.outputs[0].dtype)


@decomposition("XlaEinsum")
def einsum(node: Node, rw: Rewriter, x: Term, y: Term) -> Term:
    return x.apply("Einsum", y, equation=node.attrs["equation"])


@decomposition("XlaConv", "XlaConvV2")
def convolution(node: Node, rw: Rewriter, x: Term, weights: Term, *window: Term) -> Term:
    axes, margins = convolution_axes(node.attrs["dimension_numbers"]), lengths(window[1])
    strides, spacing, rates = (settings(window[slot]) for slot in (0, 2, 3))
    if len(strides) > 3:
        rw.decline("it has more than three spatial axes")
    x, weights = tensors.transpose(x, axes.image), tensors.transpose(weights, axes.weights)
    groups = node.attrs.get("batch_group_count", 1)
    if groups > 1:
        x = tensors.concat(tensors.split(x, groups, 0), -1)
    if groups > 1 or settings(window[4]) != [1]:  # Conv2D tells the number of groups from the channels
        tensors.known_sizes(rw, node.inputs[0], slice(axes.image[-1], axes.image[-1] + 1))
    result = _convolved(node, x, weights, margins, strides, spacing, rates).to(node.outputs[0].dtype)
    return tensors.transpose_back(result, axes.result)


def _convolved(
    node: Node, x: Term, weights: Term, margins: list[Term], strides: list[int], spacing: list[int], rates: list[int]
) -> Term:
    """A convolution with the channels last. One of fewer than two spatial axes gets more, of size 1."""
    b, added = x.builder, range(1, max(3 - len(strides), 1))
    explicit = [-1 if each.known is None else int(each.known) for each in margins]
    attrs: dict[str, object] = {"padding": "VALID"}
    if len(strides) < 3 and min(explicit, default=0) >= 0 and any(explicit):
        attrs = {"padding": "EXPLICIT", "explicit_paddings": [0, 0] * (1 + len(added)) + explicit + [0, 0]}
        margins = [b.integers(0)] * len(margins)
    inner = margins[::2], margins[1::2], [b.integers(each - 1) for each in spacing]
    low, high, interior = ([b.integers(0), *each, b.integers(0)] for each in inner)
    x = tensors.unsqueeze(padded(x, low, high, interior, None), added)
    attrs |= {name: [1, *[1] * len(added), *each, 1] for name, each in (("strides", strides), ("dilations", rates))}
    operands = _widened(node, x, tensors.unsqueeze(weights, range(len(added))))  # last, for writers to see the bytes
    result = b.add("Conv3D" if len(strides) == 3 else "Conv2D", operands, **attrs)
    return result.apply("Squeeze", squeeze_dims=list(added)) if added else result
