"""Telling what some bytes are, by their content alone."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from graphxform import wire
from graphxform.errors import LoadError, NotAGraphError, OtherKindError
from graphxform.formats import compression, kinds, limits, skimming, text
from graphxform.formats.form import Container, Form
from graphxform.formats.messages import message_class

HEAD_BYTES = 1 << 14

_TELLING_BYTES = 32  # fewer, from a gzip file that breaks off, rule nothing out
_SPACE = r"(?:\s|#.*)*+"
_PREAMBLE = re.compile(rf"{_SPACE}(?:version\s*:\s*\d+[,;]?{_SPACE})?")  # a field that much else begins with too
_FIELD = re.compile(rf"([A-Za-z_]\w*+){_SPACE}(?:(?::{_SPACE})?\[?{_SPACE}[{{<]{_SPACE}(\w*)|:\s*[\w\"'\[-])")
_WORD = re.compile(r"\w*\s*:?\s*")
_OP_FIELD = re.compile(r"\bop\s*:\s*[\"'\u2018-\u201f]")
_NODE_FIELD = re.compile(r"\bnodes?\s*:?\s*\{", re.IGNORECASE)
_CALCULATOR_FIELD = re.compile(r"\bcalculator\s*:")  # MediaPipe's graphs have nodes too
_META_GRAPH_FIELDS = "meta_info_def graph_def saver_def collection_def signature_def asset_file_def object_graph_def"
_TEXT_CONTAINERS = {
    **dict.fromkeys(["node", "library", "versions", "debug_info"], Container.GRAPH),
    **dict.fromkeys(_META_GRAPH_FIELDS.split(), Container.META_GRAPH),
    **dict.fromkeys(["saved_model_schema_version", "meta_graphs"], Container.SAVED_MODEL),
}


class Guess(NamedTuple):
    """What first bytes suggest. If they are evidently a model's, whatever goes wrong later is damage."""

    form: Form
    is_evident: bool

    def failure(self, message: str) -> LoadError:
        """The error for a file that turns out not to load."""
        return LoadError(message) if self.is_evident else NotAGraphError(message)


def identify(data: bytes) -> tuple[Form, bytes]:
    """The form of a model's file, and its message in binary. Any other kind of file is refused."""
    guess = judge(data[:HEAD_BYTES], data[-kinds.TAIL_BYTES :], is_whole=len(data) <= HEAD_BYTES)
    if len(data) > limits.MAX_BYTES:
        raise guess.failure(limits.TOO_LARGE)
    is_gzip = guess.form.gzip
    if is_gzip:
        data = _gunzip(data, guess)
    if not guess.is_evident:
        guess = _judge_plain(data, data[-kinds.TAIL_BYTES :], is_whole=True)
    return replace(guess.form, gzip=is_gzip), _parse_text(data, guess) if guess.form.text else data


def peek(path: Path) -> Container:
    """What a file seems to hold, from its first bytes. Raises as `identify` does if they show it is no model."""
    try:
        return judge_file(path).form.container
    except NotAGraphError as error:
        raise kinds.reworded(error, path) from None
    except OSError as error:
        raise LoadError(f"cannot read: {error.strerror}") from None


def judge_file(path: Path) -> Guess:
    """Judge a regular file by its two ends."""
    with path.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - kinds.TAIL_BYTES, 0))
        return judge(head, stream.read(kinds.TAIL_BYTES), is_whole=size <= HEAD_BYTES)


def judge(head: bytes, tail: bytes, *, is_whole: bool) -> Guess:
    """Judge a file by its first and last bytes. Raises if they settle that it is no model."""
    if not head.startswith(compression.MAGIC):
        return _judge_plain(head, tail, is_whole=is_whole)
    content, has_ended = compression.gunzip_head(head, HEAD_BYTES)
    if not has_ended and len(content) < _TELLING_BYTES and not skimming.find_container(content):
        return Guess(Form(gzip=True), False)
    form, is_evident = _judge_plain(content, b"", is_whole=is_whole and has_ended)
    return Guess(replace(form, gzip=True), is_evident)


def _judge_plain(head: bytes, tail: bytes, *, is_whole: bool) -> Guess:
    if not head:
        raise NotAGraphError("the file is empty; write or download it again")
    if head.startswith(compression.MAGIC):
        raise NotAGraphError("this is compressed twice; run gunzip on it")
    # A node's name may spell another kind's magic, and an archive may hold a graph: the first byte arbitrates.
    container, other = skimming.find_container(head), kinds.binary_kind(head[:HEAD_BYTES], tail)
    if container and (head[0] in skimming.TOP_TAGS or not other):
        return Guess(Form(container), True)
    if other:
        raise other
    if (decoded := text.decode(head)) is not None:
        return _judge_text(decoded, is_whole=is_whole)
    if not is_whole and skimming.may_go_on(head):
        return Guess(Form(), False)
    error = kinds.unknown("these bytes have no nodes with ops, and no functions")
    raise OtherKindError(str(error)) if is_whole and _is_some_message(head) else error


def _is_some_message(data: bytes) -> bool:
    """Whether bytes divide exactly into protobuf fields, as a damaged file's hardly ever do."""
    try:
        return bool(list(wire.fields(data)))
    except DecodeError:
        return False


def _judge_text(decoded: str, *, is_whole: bool) -> Guess:
    preamble = _PREAMBLE.match(decoded)
    start = preamble.end() if preamble else 0
    head = decoded[start : start + HEAD_BYTES]
    if other := kinds.text_kind(head):
        raise other
    field, has_ops = _FIELD.match(head), bool(_OP_FIELD.search(head))
    if field and field[1] in _TEXT_CONTAINERS and (has_ops or not _CALCULATOR_FIELD.search(head)):
        container = _TEXT_CONTAINERS[field[1]]
        inner = message_class(container.value).DESCRIPTOR.fields_by_name[field[1]].message_type
        is_evident = inner is None or field[2] in inner.fields_by_name or has_ops
        return Guess(Form(container, text=True), is_evident)
    # A graph with a slip in its first line, or prose that quotes one: the parser will say where it goes wrong.
    if (has_ops and _NODE_FIELD.search(head)) or (not is_whole and _WORD.fullmatch(head)):
        return Guess(Form(text=True), False)
    if field:
        raise kinds.other_text_proto(field[1])
    raise kinds.unknown("this text has no nodes with ops, and no functions")


def _gunzip(data: bytes, guess: Guess) -> bytes:
    try:
        content = compression.gunzip(data)
    except compression.DAMAGE as error:
        state = f"cut short after {len(data):,} bytes" if isinstance(error, EOFError) else "damaged"
        raise guess.failure(f"this gzip file is {state}; copy or download it again") from None
    if content is None:
        raise guess.failure(f"once unpacked, {limits.TOO_LARGE}")
    return content


def _parse_text(data: bytes, guess: Guess) -> bytes:
    container = guess.form.container
    try:
        binary = text.text_to_binary(text.decode(data) or "", container)
    except LoadError as error:
        raise guess.failure(str(error)) from None
    if not skimming.holds(binary, container, any_op=True):
        raise kinds.unknown("this text has no nodes with ops, and no functions")
    return binary
