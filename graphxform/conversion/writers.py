"""The table of output formats. A new format is a row here, and the function that the row names."""

from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple, cast

from graphxform.errors import PipelineError, listing

if TYPE_CHECKING:
    from graphxform.export.settings import ExportSettings
    from graphxform.export.streaming import Files
    from graphxform.ir.module import Module

# It takes a graph for each signature, and the name of the file.
Serializer = Callable[[Mapping[str, "Module"], str, "ExportSettings"], "Files"]


class Writer(NamedTuple):
    """A format that `--to` can name. A model is frozen into one graph for a file, and packed for a folder."""

    name: str
    suffix: str  # of its files in a tree; empty for a folder
    # For a format that is not TensorFlow's own: `module:function`, which turns a frozen graph into its files.
    # It is imported only when it is used. A destination with the suffix asks for such a format.
    function: str | None = None
    target: str | None = None  # the runtime that the graph is legalized for
    pipeline: str = "deploy"  # what it runs by default, if it has a target
    holds_signatures: bool = False  # whether one file can have several

    @property
    def is_folder(self) -> bool:
        """Whether a model in this format is a folder."""
        return not self.suffix

    @property
    def serializer(self) -> Serializer | None:
        """The function that writes a format which is not TensorFlow's own."""
        return cast(Serializer, resolve_name(self.function)) if self.function else None


GRAPHDEF, SAVED_MODEL = Writer("graphdef", ".pb"), Writer("saved-model", "")
ONNX = Writer("onnx", ".onnx", "graphxform.export.onnx.writer:write_onnx", "onnx", "deploy flatten-atrous-conv")
TFLITE = Writer("tflite", ".tflite", "graphxform.export.tflite.writer:write_tflite", "tflite", ONNX.pipeline, True)
WRITERS = [GRAPHDEF, SAVED_MODEL, ONNX, TFLITE]


def find_writer(name: str) -> Writer:
    """The format of a name, however its words are joined or capitalized."""
    for writer in WRITERS:
        if _letters(writer.name) == _letters(name):
            return writer
    known = listing([writer.name for writer in WRITERS], len(WRITERS))
    raise PipelineError(f"cannot convert to {name!r}: the formats are {known}")


def writer_for(destination: Path) -> Writer | None:
    """The format that a destination's suffix asks for, unless it is one of TensorFlow's."""
    return next((each for each in WRITERS if each.function and each.suffix == destination.suffix.lower()), None)


def _letters(word: str) -> str:
    return word.lower().replace("-", "").replace("_", "")
