"""Telling what some bytes are, by their content alone."""

import re
from pathlib import Path

from graphxform.errors import LoadError, NotAGraphError
from graphxform.formats import text
from graphxform.formats.form import Container, Form

_OP_NAME = re.compile(r"[A-Za-z_][\w>./-]*")
_TEXT_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#.*\n)*+(\w+)")
_TEXT_CONTAINERS = {
    **dict.fromkeys([b"saved_model_schema_version", b"meta_graphs"], Container.SAVED_MODEL),
    **dict.fromkeys([b"meta_info_def", b"graph_def"], Container.META_GRAPH),
}


def identify(data: bytes) -> tuple[Form, bytes]:
    """The form of a model's file, and its message in binary. Any other kind of file is refused."""
    if not data:
        raise NotAGraphError("the file is empty")
    if text.is_text(data):
        start = _TEXT_START.match(data)
        container = _TEXT_CONTAINERS.get(start[1] if start else b"", Container.GRAPH)
        return Form(container, text=True), text.text_to_binary(data, container)
    if data.startswith(b"\x08\x01\x12"):
        return Form(Container.SAVED_MODEL), data
    if re.match(rb"\n[\x80-\xff]{0,4}[\0-\x7f]\n[\1-\x7f][\w./-]+\x12[\1-\x7f][A-Za-z_]", data):
        return Form(Container.GRAPH), data
    return Form(Container.META_GRAPH if data[0] == 10 else Container.GRAPH), data


def peek(path: Path) -> Container:
    """What a file seems to hold, from its first bytes. Raises as `identify` does if they show it is no model."""
    try:
        with path.open("rb") as stream:
            head = stream.read(4096)
    except OSError as error:
        raise LoadError(f"cannot read: {error.strerror}") from None
    if text.is_text(head):
        start = _TEXT_START.match(head)
        return _TEXT_CONTAINERS.get(start[1] if start else b"", Container.GRAPH)
    return identify(head)[0].container
