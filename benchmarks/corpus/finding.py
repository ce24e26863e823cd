"""Finding models and their cases. TensorFlow's parsers decide what is a model, so graphxform cannot overlook one."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import message, text_format
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

LARGEST_MESSAGE = 2**31


@dataclass(frozen=True)
class Entry:
    """A graph's file, or a SavedModel's folder."""

    path: Path
    is_saved_model: bool
    case: dict | None


def read_graph(path: Path) -> GraphDef | None:
    for graph in _readings(path, GraphDef):
        if (graph.node or graph.library.function) and all(node.op[:1].isidentifier() for node in graph.node):
            return graph
    return None


def read_saved_model(folder: Path) -> SavedModel | None:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        for model in _readings(folder / name, SavedModel):
            if any(meta.graph_def.node for meta in model.meta_graphs):
                return model
    return None


def _readings(path: Path, kind: type):
    """The file as a binary message and as a text one, where it parses."""
    if path.is_file() and path.stat().st_size < LARGEST_MESSAGE:
        data = path.read_bytes()
        with suppress(message.DecodeError):
            yield kind.FromString(data)
        with suppress(text_format.ParseError, UnicodeError):
            yield text_format.Merge(data.decode("utf-8-sig"), kind())


def read_cases(folder: Path, file: Path | None) -> dict[Path, dict]:
    """The cases in the file, or else in the nearest cases.json, by the real path of their model."""
    nearby = (above / "cases.json" for above in (folder, *folder.parents))
    file = file or next(filter(Path.is_file, nearby), None)
    if file is None:
        return {}
    cases = json.loads(file.read_text(encoding="utf-8"))
    if not isinstance(cases, dict) or not all(isinstance(case, dict) for case in cases.values()):
        raise ValueError(f"{file} must hold an object with one object for each model")
    return {(file.parent / name).resolve(): case for name, case in cases.items()}


def find_models(folder: Path, cases: dict[Path, dict]) -> tuple[list[Entry], int]:
    """The models under a folder, and the number of other files. Links to folders are not searched."""
    entries, others = [], 0
    for parent, folders, files in os.walk(folder):
        folders.sort()
        if read_saved_model(Path(parent)) is not None:
            entries.append(Entry(Path(parent), True, cases.get(Path(parent).resolve())))
            folders.clear()
            continue
        graphs = [Path(parent, name) for name in sorted(files) if read_graph(Path(parent, name)) is not None]
        entries += [Entry(path, False, cases.get(path.resolve())) for path in graphs]
        others += len(files) - len(graphs)
    return entries, others
