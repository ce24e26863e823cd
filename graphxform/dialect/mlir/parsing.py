"""From MLIR's text to attribute values, by recursive descent to a bounded depth."""

from collections.abc import Callable
from typing import Any

from tensorboard.compat.proto.full_type_pb2 import FullTypeDef, FullTypeId
from tensorboard.compat.proto.versions_pb2 import VersionDef

from graphxform.dialect.attributes import AttrPlaceholder, FuncRef
from graphxform.dialect.mlir.literals import INT64, UNIT
from graphxform.dialect.mlir.scanner import NUMBER, WORD, Scanner
from graphxform.dialect.mlir.type_parsing import dimension, element_type, tensor_type
from graphxform.dialect.types import Shape

_KEYWORDS = {"true": True, "false": False, "unit": UNIT}
_FULL_TYPES = {name.removeprefix("TFT_").lower(): number for name, number in FullTypeId.items()}


def parse_attribute(text: str) -> Any:
    """The Python value of an attribute in MLIR's syntax. This is the inverse of `format_attribute`.

        1 : i8, 3 : index, 0.1 : f16, 0x7C00 : f16, true    an int, a float or a bool, as that type holds it
        "text"                                              a str, or bytes if it is not UTF-8
        [1, 2], array<i32: 1, 2>, {a = 1, b}                a list or a dict
        unit, or a name without a value                     Ellipsis
        f32, !tf_type.string, tensor<?xf32>                 a DType or a TensorType
        dense<[1, 2]> : tensor<2xi32>                       a Tensor, as is #tf_type<tensor_proto : "0x...">
        #tf_type.shape<?x2>, #tf_type.shape<*>              a Shape, in which a negative size is dynamic, or None
        @f, #tf_type.func<@f, {k = 1}>                      a FuncRef
        #tf_type.placeholder<"T">                           an AttrPlaceholder
        #tf_type.version<...>, #tf_type.full_type<...>      a VersionDef or a FullTypeDef

    `!tf_type<string>` and `#tf_type<shape<2>>` are read like the forms with a dot. Types that TensorFlow has no dtype
    for are refused, and so are nested symbols, sparse or elided tensors, and nesting more than 100 deep.
    """
    scanner = Scanner(text)
    value = _attribute(scanner, 0)
    scanner.finish()
    return value


def _attribute(text: Scanner, depth: int) -> Any:
    text.check_depth(depth)
    if text.accept("["):
        return [_attribute(text, depth + 1) for _ in text.items("]")]
    if text.sees("{"):
        return _dictionary(text, depth)
    if text.sees('"'):
        return _past_type(text.string(), text, depth)
    if text.sees("@"):
        return FuncRef(text.symbol())
    if text.peek(NUMBER):
        return _number(text)
    word = text.peek(WORD) or text.expected("an attribute")
    if word in _KEYWORDS:
        return _KEYWORDS[text.take(WORD, word)]
    if word == "array":
        return _array(text)
    if word == "dense":
        from graphxform.dialect.mlir.tensor_parsing import dense_tensor  # which needs numpy

        return dense_tensor(text, depth)
    if word in ("dense_resource", "sparse"):
        text.fail("only a dense tensor that lists its elements can be parsed")
    return _dialect_attribute(text, depth) if word.startswith("#") else _type(text, depth)


def _type(text: Scanner, depth: int) -> Any:
    return tensor_type(text, depth) if text.peek(WORD) == "tensor" else element_type(text, depth)[0]


def _past_type(value: Any, text: Scanner, depth: int) -> Any:
    """Pass over a type that says nothing about the value before it."""
    if text.accept(":"):
        _type(text, depth)
    return value


def _number(text: Scanner) -> int | float:
    start, digits = text.position, text.digits()
    usual = "f64" if "." in digits else "i64"
    return text.value_of(digits, text.take(WORD, "a type") if text.accept(":") else usual, start)


def _array(text: Scanner) -> list[int | float]:
    text.expect("array", "<")
    type = text.take(WORD, "a type")
    if text.accept(">"):
        return []
    text.expect(":")
    return [text.scalar(type) for _ in text.items(">")]


def _dictionary(text: Scanner, depth: int) -> dict[str, Any]:
    text.expect("{")
    entries: dict[str, Any] = {}
    for _ in text.items("}"):
        start, key = text.position, text.name()
        if key in entries:
            text.fail(f"{key[:40]!r} is given twice", start)
        entries[key] = _attribute(text, depth + 1) if text.accept("=") else UNIT
    return entries


# TensorFlow's own attributes


def _dialect_attribute(text: Scanner, depth: int) -> Any:
    """`#tf_type<shape<2>>` is the same as `#tf_type.shape<2>`."""
    start, word = text.position, text.take(WORD, "an attribute")
    is_enclosed = word == "#tf_type" and text.accept("<")
    if is_enclosed and text.accept("tensor_proto"):
        from graphxform.dialect.mlir.tensor_parsing import proto_tensor  # which needs numpy

        return proto_tensor(text, depth)
    if is_enclosed:
        word += "." + text.take(WORD, "the name of an attribute")
    if word not in _DIALECT:
        text.fail(f"expected one of {', '.join(_DIALECT)}", start)
    text.expect("<")
    value = _DIALECT[word](text, depth)
    text.expect(">")
    if is_enclosed:
        text.expect(">")
    return _past_type(value, text, depth)


def _shape(text: Scanner, depth: int) -> Shape | None:
    def size() -> int | None:
        """A negative one is dynamic."""
        is_negative, found = text.accept("-"), dimension(text)
        return -found if is_negative and found else found

    if text.accept("*"):
        return None
    dims = [] if text.sees(">") else [size()]
    while dims and text.accept("x"):
        dims.append(size())
    return Shape(dims)


def _func(text: Scanner, depth: int) -> FuncRef:
    name = "" if text.accept('""') else text.symbol()  # TensorFlow prints the empty name without an @
    text.expect(",")
    return FuncRef(name, _dictionary(text, depth))


def _placeholder(text: Scanner, depth: int) -> AttrPlaceholder:
    return AttrPlaceholder(text.quoted_name())


def _version(text: Scanner, depth: int) -> Any:
    version = VersionDef()
    text.expect("producer", "=")
    version.producer = text.scalar("si32")
    text.expect(",", "min_consumer", "=")
    version.min_consumer = text.scalar("si32")
    if text.accept(","):
        text.expect("bad_consumers", "=", "[")
        version.bad_consumers.extend([text.scalar("si32") for _ in text.items("]")])
    return version


def _full_type(text: Scanner, depth: int) -> Any:
    text.check_depth(depth + 1)
    if text.peek(WORD) not in _FULL_TYPES:
        text.expected("a full type, such as product or tensor")
    type = FullTypeDef(type_id=_FULL_TYPES[text.take(WORD, "a full type")])
    if text.accept("<"):
        for _ in text.items(">"):
            type.args.add().CopyFrom(_full_type(text, depth + 1))
    if text.sees('"'):
        type.s = _past_type(text.quoted_name(), text, depth)
    elif text.peek(NUMBER):
        start, number = text.position, _number(text)
        if not isinstance(number, int) or number not in INT64:
            text.fail("a full type holds only a string or an integer of 64 bits", start)
        type.i = int(number)
    return type


_DIALECT: dict[str, Callable[[Scanner, int], Any]] = {
    "#tf_type.shape": _shape,
    "#tf_type.func": _func,
    "#tf_type.placeholder": _placeholder,
    "#tf_type.version": _version,
    "#tf_type.full_type": _full_type,
}
