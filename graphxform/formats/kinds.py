"""The files that users mistake for graphs: what each is, and what to do about it."""

import re
from pathlib import Path

from graphxform.errors import NotAGraphError, OtherKindError, printable
from graphxform.formats.skimming import Part

TAIL_BYTES = 8

_GIVE_MODEL = "give a GraphDef, a MetaGraph or a SavedModel"
_GIVE_SOURCE = "give the SavedModel or frozen graph that it was converted from"
_GIVE_META = "give the .meta file beside it, or the SavedModel's folder"
_GIVE_FOLDER = "give the SavedModel's folder"
_UNPACK = "unpack it, and give the model inside"
_ONNX = f"an ONNX model; {_GIVE_SOURCE}"
_EXPORT = "load it in Keras, write a SavedModel with model.export(), and give that"
_TABLE_FOOTER = bytes.fromhex("57fb808b247547db")  # ends an index, and a whole checkpoint of the older format

_MAGIC = {
    rb"(?:.{512})?\x89HDF\r\n\x1a\n": f"an HDF5 file, such as a Keras model; {_EXPORT}",
    rb"PK\x03\x04.{26}(?:metadata\.json|config\.json|model\.weights\.h5)": f"a Keras archive; {_EXPORT}",
    rb"BZh\d1AY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": f"compressed, but not with gzip; {_UNPACK}",
    rb"\0\0[\x02-\x20]\x08[\x01-\xff].{0,3}\x1a\x02\x08\x01": f"a checkpoint's index, with no graph; {_GIVE_META}",
    rb".{2}\0{6}.{4}\x09.{8}\x1a.brain\.Event:": f"a TensorBoard event file; {_GIVE_MODEL}",
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0{4}|II\*\0|MM\0\*": f"an image; {_GIVE_MODEL}",
    rb"\x93NUMPY": f"a NumPy array; {_GIVE_MODEL}",
    rb"\n.{1,4}\x1a\x04root\x22._tf_keras": f"a SavedModel's Keras metadata, which holds no graph; {_GIVE_FOLDER}",
}
# The files that some commands can use, each with its kind. A Keras archive is a zip too, so these come second.
_USABLE = {
    rb"....TFL3": ("tflite", f"a TensorFlow Lite model; {_GIVE_SOURCE}"),
    rb"(?:<\?xml[^>]*>\s*)?<net\s[^>]*version=": ("openvino", f"an OpenVINO model; {_GIVE_SOURCE}"),
    rb"PK(?:\x03\x04|\x05\x06)": ("zip", f"a zip archive; {_UNPACK}"),
    rb".{257}ustar[\0 ]": ("tar", f"a tar archive; {_UNPACK}"),
}
_ONNX_GRAPH = 0x3A
_ONNX_TAGS = frozenset({0x08, 0x12, 0x1A, 0x22, 0x28, 0x32, _ONNX_GRAPH, 0x42, 0x72, 0xA2, 0xCA})
_FINGERPRINT_HASHES = frozenset({0x08, 0x10, 0x18, 0x20, 0x28})
_FINGERPRINT_TAGS = _FINGERPRINT_HASHES | {0x32, 0x3A}

# These match text from its first word on. What stands in for a model that was never fetched is no sound file.
_TEXTS: list[tuple[str, type[NotAGraphError], str]] = [
    (r"version https://\S*(?:git-lfs|hawser)", NotAGraphError, "a git-LFS pointer; fetch the file with `git lfs pull`"),
    (
        r"(?i)<(?:!doctype html|!--|html|head|body|title|meta|script|h1)",
        NotAGraphError,
        "an HTML page, as a failed download leaves; download the raw file again",
    ),
    (r"<\?xml|<Error>", NotAGraphError, "XML, perhaps a server's error; download the model again"),
    (r'\{\s*"', NotAGraphError, f"JSON, such as a TensorFlow.js model or a server's error; {_GIVE_MODEL}"),
    (
        r"(?:all_)?model_checkpoint_paths?\s*:",
        OtherKindError,
        f"the list of a folder's checkpoints, which holds no graph; {_GIVE_META}",
    ),
    (r"(?:item|entry)\s*:?\s*\{", OtherKindError, "a label map, which only names classes; give the model it goes with"),
    (r"ir_version\s*:", OtherKindError, _ONNX),
]
CHUNKED_FILE = "saved_model.cpb"
_SHARD_NAME = re.compile(r"\.data-\d{5}-of-\d{5}$")


def binary_kind(head: bytes, tail: bytes) -> NotAGraphError | None:
    """The error for a known kind of binary file, from its first and last bytes."""
    for pattern, what in _MAGIC.items():
        if re.match(pattern, head, re.DOTALL):
            return OtherKindError(f"this is {what}")
    for pattern, (kind, what) in _USABLE.items():
        if re.match(pattern, head, re.DOTALL):
            return OtherKindError(f"this is {what}", kind)
    if tail == _TABLE_FOOTER:
        return OtherKindError(f"this is a checkpoint's index, or a checkpoint of the older format; {_GIVE_META}")
    if head.startswith(b"\x08"):
        tags = Part.whole(head).tags()
        if _ONNX_GRAPH in tags and tags <= _ONNX_TAGS:
            return OtherKindError(f"this is {_ONNX}", "onnx")
        if len(tags & _FINGERPRINT_HASHES) > 2 and tags <= _FINGERPRINT_TAGS:
            return OtherKindError(f"this is a SavedModel's fingerprint, which holds no graph; {_GIVE_FOLDER}")
    return None


def archive_kind(error: Exception) -> str | None:
    """`zip` or `tar`, if an error refuses such an archive."""
    return error.kind if isinstance(error, OtherKindError) and error.kind in ("zip", "tar") else None


def runtime_of(error: Exception) -> str | None:
    """`onnx`, `tflite` or `openvino`, if an error refuses such a model."""
    return error.kind if isinstance(error, OtherKindError) and error.kind in ("onnx", "tflite", "openvino") else None


def text_kind(text: str) -> NotAGraphError | None:
    """The error for a known kind of text, given without its leading comments."""
    return next((error(f"this is {what}") for pattern, error, what in _TEXTS if re.match(pattern, text)), None)


def other_text_proto(field: str) -> NotAGraphError:
    """The error for settings that begin with some field that no model has."""
    return OtherKindError(f"this is a configuration or another text message, beginning {field[:60]!r}; {_GIVE_MODEL}")


def unknown(what: str) -> NotAGraphError:
    """The error for a file of no known kind."""
    return NotAGraphError(f"not a model: {what}; {_GIVE_MODEL}")


def reworded(error: NotAGraphError, path: Path) -> NotAGraphError:
    """The error for a file whose content is no model. A checkpoint's data has no magic, so only its name tells."""
    if _SHARD_NAME.search(path.name):
        return OtherKindError(f"this is a checkpoint's data, which holds weights and no graph; {_GIVE_META}")
    return chunked() if path.suffix == Path(CHUNKED_FILE).suffix else error


def chunked() -> NotAGraphError:
    """The error for a SavedModel whose message is split into chunks."""
    advice = "export it again without `experimental_image_format`"
    return NotAGraphError(
        f"this is a chunked SavedModel ({CHUNKED_FILE}), which open-source TensorFlow cannot load; {advice}"
    )


def checkpoint_prefix(path: Path) -> NotAGraphError | None:
    """The error for a path that is no file, but the start of the names of a checkpoint's files."""
    meta = Path(f"{path}.meta")
    if meta.is_file():
        return NotAGraphError(f"this is a checkpoint's prefix, not a file; give {printable(str(meta))}")
    if Path(f"{path}.index").is_file():
        return NotAGraphError("this is the prefix of a checkpoint without a graph; export a SavedModel, and give that")
    return None
