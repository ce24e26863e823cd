"""The forms of a model's file: its container, and whether it is binary or text."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")  # TensorFlow prefers the first


class Container(Enum):
    """The message in a file, by its name in TensorFlow."""

    GRAPH = "GraphDef"
    META_GRAPH = "MetaGraphDef"
    SAVED_MODEL = "SavedModel"


@dataclass(frozen=True)
class Form:
    """A message, and how it is encoded."""

    container: Container = Container.GRAPH
    text: bool = False
    gzip: bool = False


def saved_model_file(folder: Path) -> Path | None:
    """The file that TensorFlow would read from a SavedModel folder."""
    return next((folder / name for name in SAVED_MODEL_FILES if (folder / name).is_file()), None)
