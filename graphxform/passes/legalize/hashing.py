"""Rules that spell out the hashes of integers, which are FarmHash's, for a runtime whose int64 arithmetic wraps around.

An int64 holds the bits of each unsigned word. TensorFlow Lite shifts no int64, and takes the exclusive or of none.
"""

import numpy as np

from graphxform import DType, Node, Rewriter, Value, rule
from graphxform.dialect.dtypes import INDEX_DTYPES
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Builder, Term

_COUNTS = "hashes spelt out"
_K0, _K1, _K2, _CROSSING = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F, 0xC6A4A7935BD1E995
_SHORT = range(-99, 1000)  # the numbers of up to three characters
_POWERS = [10**exponent for exponent in range(19)]


@rule("StringToHashBucketFast", counts=_COUNTS)
def hash_integers(node: Node, rw: Rewriter) -> Value | None:
    """Keras and feature columns hash an integer by its decimal digits."""
    printing = rw.producer(node.inputs[0], "AsString", shared=True)
    source, b = printing.inputs[0], Builder(rw)
    if source.dtype not in INDEX_DTYPES or printing.attrs["width"] > 0:
        return None
    given = b.term(source)
    x = given.to(DType.int64).reshape([-1])
    shorts = b.number([_signed(_short_fingerprint(b"%d" % each)) for each in _SHORT], DType.int64)
    near = x.at_least(_SHORT[0]).at_most(_SHORT[-1])
    hashes = near.equals(x).choose(tensors.gather(shorts, near - _SHORT[0]), _long_fingerprint(x))
    return b.value_of(_bucket(hashes, node.attrs["num_buckets"]).apply("Reshape", given.apply("Shape")))


@rule("SparseCross", counts=_COUNTS)
def cross_integers(node: Node, rw: Rewriter) -> list[Value] | None:
    """Each row gets every combination of one value from each feature, of which the last varies fastest."""
    b, count = Builder(rw), node.attrs["N"]
    inputs = list(map(b.term, node.inputs))
    if not node.attrs["hashed_output"] or any(each.dtype != DType.int64 for each in inputs):
        return None
    sizes = inputs[2 * count] if count else inputs[0].apply("Shape", out_type=DType.int64)
    rows = tensors.gather(sizes, b.integers(0))
    features = []  # the values of each, and how many of them each row has
    for indices, values in zip(inputs[:count], inputs[count:], strict=False):
        homes = tensors.gather(indices, b.integers(0), 1)
        features.append((values, homes.apply("OnesLike").apply("UnsortedSegmentSum", homes, rows)))
    for dense in inputs[3 * count :]:
        width = tensors.gather(dense.apply("Shape", out_type=DType.int64), b.integers(1))
        features.append((dense.reshape([-1]), rows.reshape([1]).apply("Fill", width)))
    totals = features[0][1]
    for _, lengths in features[1:]:
        totals = totals * lengths
    zero, one = (b.number(each, DType.int64) for each in (0, 1))
    splits, place = b.add_several("RaggedRange", [zero, totals, one])
    indices_out, _, shape = b.add_several("RaggedTensorToSparse", [splits, place])
    homes, picked = tensors.gather(indices_out, b.integers(0), 1), list[Term]()
    for values, lengths in reversed(features):
        starts, own = lengths.apply("Cumsum", b.integers(0), exclusive=True), tensors.gather(lengths, homes)
        picked.insert(0, tensors.gather(values, tensors.gather(starts, homes) + place % own))
        place = place.apply("FloorDiv", own)
    result, factor = b.number(_signed(node.attrs["hash_key"]), DType.int64), _signed(_CROSSING)
    for feature in picked:
        result = _xor(_xor(result, b.number(factor, DType.int64)), _mixed(feature * factor) * factor) * factor
        result = _mixed(_mixed(result) * factor)
    return list(map(b.value_of, [indices_out, _bucket(result, node.attrs["num_buckets"] or 2**63 - 1), shape]))


def _signed(word: int) -> int:
    return (word + 2**63) % 2**64 - 2**63


def _short_fingerprint(text: bytes) -> int:
    word = ((text[0] + (text[len(text) // 2] << 8)) * _K2 ^ (len(text) + (text[-1] << 2)) * _K0) % 2**64
    return (word ^ word >> 47) * _K2


def _long_fingerprint(x: Term) -> Term:
    """That of the digits of each number in a vector, if it has four characters or more."""
    length, halves = _printed(x)
    first, second, last_but_one, last = (halves[at] + halves[at + 1] * 2**32 for at in range(0, 8, 2))
    k1, k2 = _signed(_K1), _signed(_K2)
    factor = length * 2 + k2
    few = halves[0] * 8 + length, halves[7]
    some = _rotated(last, 37) * factor + first + k2, (_rotated(first + k2, 25) + last) * factor
    head, tail = first * k1, last * factor
    many = _rotated(head + second, 43) + _rotated(tail, 30) + last_but_one * k2, head + _rotated(second + k2, 18) + tail
    u, v = ((length < 8).choose(f, (length > 16).choose(m, s)) for f, s, m in zip(few, some, many, strict=True))
    return _mixed(_xor(v, _mixed(_xor(u, v) * factor)) * factor) * factor


def _printed(x: Term) -> tuple[Term, list[Term]]:
    """The length of each number's text, and its first and its last sixteen characters in words of four."""
    b, column = x.builder, x.reshape([-1, 1])
    powers, is_negative = b.number(_POWERS, DType.int64), column < 0
    below = is_negative.choose(column, -column)  # since the least number has no opposite
    length = tensors.reduce((below < -powers + 1).to(DType.int64), "Sum", [1], keep=True) + is_negative.to(DType.int64)
    from_start = b.number(np.arange(32) < 16, DType.int64)
    exponents = length * from_start + b.number([*range(-1, -17, -1), *range(15, -1, -1)], DType.int64)
    power = tensors.gather(powers, exponents.at_least(0).at_most(len(_POWERS) - 1))
    digits = -((below + power - 1).apply("FloorDiv", power) % 10) % 10
    characters = (is_negative & exponents.equals(length - 1)).choose(ord("-"), digits + ord("0"))
    words = tensors.reduce(characters.reshape([-1, 8, 4]) * b.number(256 ** np.arange(4), DType.int64), "Sum", [2])
    return length.reshape([-1]), [tensors.gather(words, b.integers(at), 1) for at in range(8)]


def _halved(x: Term, times: int) -> Term:
    return x.apply("FloorDiv", x.builder.number(2**times, DType.int64))


def _shifted(x: Term, bits: int) -> Term:
    return _halved(x, bits) % (1 << 64 - bits)


def _rotated(x: Term, bits: int) -> Term:
    return _shifted(x, bits) + x * (1 << 64 - bits)


def _narrow_xor(x: Term, y: Term) -> Term:
    """For numbers that fit int32."""
    return x.to(DType.int32).apply("BitwiseXor", y.to(DType.int32)).to(DType.int64)


def _xor(x: Term, y: Term) -> Term:
    low = _narrow_xor(x % 2**32 - 2**31, y % 2**32 - 2**31) % 2**32
    return _narrow_xor(_halved(x, 32), _halved(y, 32)) * 2**32 + low


def _mixed(x: Term) -> Term:
    """A word whose highest 17 bits have toggled its lowest."""
    low = x % 2**17
    return x - low + _narrow_xor(low, _shifted(x, 47))


def _bucket(x: Term, count: int) -> Term:
    """The remainder of an unsigned word."""
    rest = x % count
    return (x < 0).choose((rest - (count - 2**64 % count)) % count, rest)
