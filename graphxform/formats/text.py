"""Models in protobuf's text format, which pass through the binary one on their way in and out."""

import codecs
import re

from google.protobuf import text_format

from graphxform.errors import NotAGraphError, SaveError, printable
from graphxform.formats.form import Container
from graphxform.formats.messages import message_class, pool

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_SNIFFED_BYTES = 4096
_MESSAGE_CHARACTERS = 160


def is_text(data: bytes) -> bool:
    """Whether a file is text. A binary graph has a control character in its first node: the tag of `op`."""
    return data.startswith(tuple(_BYTE_ORDER_MARKS)) or not _CONTROL_BYTE.search(data, 0, _SNIFFED_BYTES)


def text_to_binary(data: bytes, container: Container) -> bytes:
    """Parse a text message and serialize it."""
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), "utf-8")
    try:
        message = text_format.Parse(data.decode(encoding), message_class(container.value)(), descriptor_pool=pool())
    except UnicodeDecodeError as error:
        raise NotAGraphError(f"not a GraphDef: the text is not valid {error.encoding} at byte {error.start}") from None
    except text_format.ParseError as error:
        cause = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error)).replace("tensorflow.", "")
        place = f"line {error.GetLine()}, column {error.GetColumn()}: " if error.GetLine() else ""
        raise NotAGraphError(f"not a valid text GraphDef: {place}{printable(cause[:_MESSAGE_CHARACTERS])}") from None
    except RecursionError:
        raise NotAGraphError("not a valid text GraphDef: it is nested too deeply") from None
    return bytes(message.SerializeToString(deterministic=True))


def binary_to_text(data: bytes, container: Container) -> bytes:
    """Print a serialized message."""
    message = message_class(container.value).FromString(data)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        raise SaveError("the graph has fields from a newer TensorFlow, which text would lose; save it as .pb")
    return text_format.MessageToBytes(message, as_utf8=False, descriptor_pool=pool())
