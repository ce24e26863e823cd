"""Ops on strings, and those that parse records out of them."""

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dims import Dims, axis_of, broadcast, same, total
from graphxform.dialect.operation import Inferred, Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.notation import declare, joined
from graphxform.dialect.types import Dim, Shape

declare(
    {
        """AsString DecodeBase64 DecodeCompressed DecodeJSONExample EncodeBase64 RegexFullMatch RegexReplace
        StaticRegexFullMatch StaticRegexReplace StringLength StringLower StringStrip StringToHashBucket
        StringToHashBucketFast StringToHashBucketStrong StringToNumber StringUpper UnicodeScript UnicodeTranscode
        DecodeCSV""": "* -> *",
        "StringFormat SerializeTensor ReadFile": "-> .",
        "MatchingFiles": "-> ?",
        "StringSplit StringSplitV2": "? -> ?2, ?, 2",
        "StringNGrams": "?, n -> ?, n",
        "DecodeRaw": "* -> *?",
        "EncodeProto": "*? -> *",
        "DecodeProtoV2": "* -> *?",
    }
)


@rule("StringJoin")
def _join(op: Operation) -> RuleResult:
    # Scalars are repeated, and an input of unknown rank may or may not be one.
    shapes = [type.shape for type in op.inputs]
    return same(*filter(None, shapes)) if any(shape != () for shape in shapes) else ()


@rule("ReduceJoin")
def _reduce_join(op: Operation) -> RuleResult:
    shape, axes, keep = op.shape(0), op.known_integers(1), op.attr("keep_dims")
    if shape is None or axes is None:
        return (None,) * len(shape) if shape is not None and keep else None
    reduced = {axis_of(axis, shape) for axis in axes}
    return tuple(1 if axis in reduced else dim for axis, dim in enumerate(shape) if keep or axis not in reduced)


@rule("Substr")
def _substring(op: Operation) -> RuleResult:
    return broadcast(op.shape(0), same(op.shape(1), op.shape(2)))


@rule("UnicodeDecode UnicodeDecodeWithOffsets")
def _code_points(op: Operation) -> RuleResult:
    return [(total([op.facts[0].size, 1]),), (None,), (None,)]


@rule("UnicodeEncode")
def _encoded(op: Operation) -> RuleResult:
    (splits,) = op.ranked(1, 1)
    return (splits - 1 if isinstance(splits, int) else None,)


@rule("DecodePaddedRaw")
def _padded_bytes(op: Operation) -> RuleResult:
    # TensorFlow's shape function counts bytes where its kernel counts elements, so only bytes agree.
    is_bytes = numpy_dtype(op.output_dtypes[0]).itemsize == 1
    return joined(op.shape(0), [op.integer(1) if is_bytes else None])


def _sparse(count: int, rank: int | None) -> list[Inferred]:
    """The indices of some sparse features, then their values, then their shapes."""
    return [*[(None, rank)] * count, *[(None,)] * count, *[(rank,)] * count]


def _dense(op: Operation, attr: str, batch: Dims | None) -> list[Inferred]:
    return [
        joined(batch, shape and [dim if isinstance(dim, int) else None for dim in shape]) for shape in op.attr(attr)
    ]


def _splits(batch: Shape | None) -> tuple[Dim]:
    return (batch[0] + 1 if batch and isinstance(batch[0], int) else None,)


def _features(op: Operation, prefix: str, batch: Dims | None) -> list[Inferred]:
    sparse = _sparse(len(op.attr(f"{prefix}sparse_types")), None if batch is None else len(batch) + 1)
    return sparse + _dense(op, f"{prefix}dense_shapes", batch)


@rule("ParseExample ParseExampleV2 ParseSingleExample")
def _examples(op: Operation) -> RuleResult:
    batch = op.shape(0) if op.name == "ParseExampleV2" else op.ranked(0, 1 if op.name == "ParseExample" else 0)
    ragged = len(op.attr("ragged_value_types", ()))
    outputs = [*_features(op, "", batch), *[(None,)] * ragged, *[_splits(batch)] * ragged]
    return outputs if len(outputs) == len(op.output_dtypes) else None


@rule("ParseSequenceExample ParseSequenceExampleV2 ParseSingleSequenceExample")
def _sequence_examples(op: Operation) -> RuleResult:
    single = op.name == "ParseSingleSequenceExample"
    batch = op.shape(0) if op.name.endswith("V2") else op.ranked(0, 0 if single else 1)
    ragged, ragged_lists = (len(op.attr(f"{part}_ragged_value_types", ())) for part in ("context", "feature_list"))
    outputs = [*_features(op, "context_", batch), *[(None,)] * ragged, *[_splits(batch)] * ragged]
    outputs += _features(op, "feature_list_", joined(batch, [None]))
    outputs += [batch] * (0 if single else len(op.attr("feature_list_dense_types")))
    outputs += [*[(None,)] * ragged_lists, *[_splits(batch)] * ragged_lists, *[(None,)] * ragged_lists]
    return outputs if len(outputs) == len(op.output_dtypes) else None
