"""Text. ONNX can split strings at a delimiter and join them, which is all that it takes to replace one, too.

Its own StringNormalizer follows a locale, and its own splitting at white space knows only the blank.
"""

import re
import string
from collections.abc import Sequence

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr, Unsupported
from graphxform.export.onnx.opsets import opset_of
from graphxform.export.ops.indexing import occurrences
from graphxform.export.ops.sparse import lengths_of, rows_of, splits_of
from graphxform.export.reducing import largest
from graphxform.export.registry import ONNX
from graphxform.ir.node import Node

_OPSET = 20
_ESCAPED = r"\\[!-/:-@\[-`{-~ ]"  # punctuation that stands for itself
_LITERAL = re.compile(rf"(?:{_ESCAPED}|[^\\.^$*+?()\[\]{{}}|])+")
_MEMBER = rf"(?:{_ESCAPED}|(?!\[:)[\x00-\[^-\x7f])"
_CLASS = re.compile(rf"\[(?!\^)({_MEMBER}+)\]")


def _text(b: Builder, text: bytes | str) -> Expr:
    return b.constant(np.array(text.encode() if isinstance(text, str) else text, object), DType.string)


def _joined(parts: Sequence[Expr], separator: bytes | str) -> Expr:
    result, *others = parts
    opset_of(result).require(_OPSET)
    between = _text(result.builder, separator)
    for other in others:
        if separator:
            result = result.apply("StringConcat", between)
        result = result.apply("StringConcat", other)
    return result


def _pieces(x: Expr, delimiter: bytes | str, **attrs: int) -> tuple[Expr, Expr]:
    """A row for each string of a vector, padded with at least one empty piece, and the number of its own pieces."""
    b = x.builder
    opset_of(x).require(_OPSET)
    pieces, counts = b.emit("StringSplit", [x], [DType.string, DType.int64], {"delimiter": delimiter, **attrs})
    pieces, counts = pieces.shaped([x.size(0), None]), counts.shaped([x.size(0)])
    blank = moves.expand(_text(b, ""), [moves.dim(x, 0), 1])
    return moves.concat([pieces, blank], 1), counts.at_least(1)  # the empty string is one piece


def _replaced(x: Expr, old: bytes | str, new: bytes | str, **attrs: int) -> Expr:
    """A vector of strings with each occurrence of some text replaced."""
    b, (pieces, counts) = x.builder, _pieces(x, old, **attrs)

    def step(turn: Expr, done: Expr) -> tuple[None, list[Expr], list[Expr]]:
        longer = _joined([done, moves.gather(pieces, turn + 1, 1)], new).shaped(done.shape)
        return None, [(turn + 1 < counts).choose(longer, done)], []

    return b.loop(largest(counts, 1) - 1, None, [moves.item(pieces, 0, 1)], step)[0]


@ONNX.translates("StringLower StringUpper")
def change_case(node: Node, b: Builder, x: Expr) -> Expr:
    if node.attrs["encoding"]:
        raise Unsupported("beyond ASCII")
    flat = moves.flatten(x)
    letters = string.ascii_uppercase if node.op == "StringLower" else string.ascii_lowercase
    for letter in letters:
        flat = _replaced(flat, letter, letter.swapcase())
    return moves.reshape(flat, moves.shape_of(x))


def _alternatives(pattern: str) -> list[str]:
    """What a pattern matches, if it is plain text or one class of ASCII characters."""
    if _LITERAL.fullmatch(pattern):
        return [re.sub(r"\\(.)", r"\1", pattern)]
    if not (members := _CLASS.fullmatch(pattern)):
        raise Unsupported("of a pattern other than plain text or one class of characters")
    ranges = re.findall(rf"({_MEMBER})(?:-({_MEMBER}))?", members[1])
    return sorted({chr(code) for low, high in ranges for code in range(ord(low[-1]), ord((high or low)[-1]) + 1)})


@ONNX.translates("StaticRegexReplace")
def replace(node: Node, b: Builder, x: Expr) -> Expr:
    pattern, new, is_global = (node.attrs[name] for name in ("pattern", "rewrite", "replace_global"))
    if not (isinstance(pattern, str) and isinstance(new, str)) or "\\" in new:
        raise Unsupported("with groups, or with bytes that are no text")
    olds, flat = _alternatives(pattern), moves.flatten(x)
    if olds[1:] and (not is_global or set(olds) & set(new)):
        raise Unsupported("of a class whose characters cannot be replaced in turn")
    for old in olds:
        flat = _replaced(flat, old, new, **({} if is_global else {"maxsplit": 1}))
    return moves.reshape(flat, moves.shape_of(x))


@ONNX.translates("StaticRegexFullMatch")
def full_match(node: Node, b: Builder, x: Expr) -> Expr:
    """Both take the patterns of RE2."""
    opset_of(x).require(_OPSET)
    return x.apply("RegexFullMatch", dtype=DType.bool_, pattern=node.attrs["pattern"])


@ONNX.translates("StringJoin")
def join(node: Node, b: Builder, *parts: Expr) -> Expr:
    return _joined(parts, node.attrs["separator"])


def _tokens(x: Expr, delimiters: list[bytes], *, skips_empty: bool, **attrs: int) -> list[Expr]:
    """A sparse matrix with a row for each string."""
    b, tokens = x.builder, moves.ranked(x, 1)
    count = moves.dim(tokens, 0)
    rows = moves.count_to(b, count)
    for delimiter in delimiters:
        pieces, counts = _pieces(tokens, delimiter, **attrs)
        sources, places = rows_of(splits_of(counts))
        tokens = moves.gather(moves.flatten(pieces), sources * moves.dim(pieces, 1) + places)
        rows = moves.gather(rows, sources)
    if skips_empty:
        is_kept = ~tokens.equals(_text(b, ""))
        tokens, rows = moves.compress(tokens, is_kept), moves.compress(rows, is_kept)
    counts = occurrences(rows, count)
    return [moves.stack(rows_of(splits_of(counts)), 1), tokens, moves.vector(b, [count, largest(counts, 0)])]


@ONNX.translates("StringSplitV2")
def split(node: Node, b: Builder, x: Expr, separator: Expr) -> list[Expr]:
    [delimiter], limit = separator.numbers("a separator"), node.attrs["maxsplit"]
    if delimiter:
        return _tokens(x, [delimiter], skips_empty=False, **({"maxsplit": limit} if limit >= 0 else {}))
    if limit >= 0:
        raise Unsupported("at white space, with a limit")
    return _tokens(x, [each.encode() for each in reversed(string.whitespace)], skips_empty=True)


@ONNX.translates("StringSplit")
def split_at_any(node: Node, b: Builder, x: Expr, delimiters: Expr) -> list[Expr]:
    [characters] = delimiters.numbers("delimiters")
    if not (characters and characters.isascii() and node.attrs["skip_empty"]):
        raise Unsupported("into bytes, or with empty tokens")
    return _tokens(x, [bytes([each]) for each in characters], skips_empty=True)


@ONNX.translates("StringNGrams")
def ngrams(node: Node, b: Builder, tokens: Expr, splits: Expr) -> list[Expr]:
    """Each row has all its n-grams of the first width, then those of the second, and so on."""
    widths = node.attrs["ngram_widths"]
    if node.attrs["pad_width"] or node.attrs["preserve_short_sequences"] or not widths:
        raise Unsupported("with padding")
    tokens, splits = moves.ranked(tokens, 1), moves.ranked(splits, 1).as_index()
    counts = [(lengths_of(splits) - (width - 1)).at_least(0) for width in widths]
    grams = []
    for width, own in zip(widths, counts, strict=True):
        rows, places = rows_of(splits_of(own))
        words = [moves.gather(tokens, moves.gather(splits, rows) + places + step) for step in range(width)]
        grams.append(_joined(words, node.attrs["separator"]).shaped([None]))
    starts = moves.cut(splits_of(moves.concat(counts, 0)), [0], [0], [-1])
    by_row = moves.flatten(moves.swapped(moves.reshape(starts, [len(widths), moves.dim(counts[0], 0)])))
    groups, places = rows_of(splits_of(moves.flatten(moves.stack(counts, 1))))
    ordered = moves.gather(moves.concat(grams, 0), moves.gather(by_row, groups) + places)
    return [ordered, splits_of(sum(counts[1:], counts[0]))]
