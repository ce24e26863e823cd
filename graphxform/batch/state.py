"""What a batch has done, so that another can resume it. Output folders hold this file, so its format is fixed.

Each line is a JSON object: `format` (1), `model` (its path within the tree), and the SHA-256 digests
`source`, `recipe` and `output`. It also has the `version` that wrote it, unless that was 0.1.0. The last line about
a model counts. Any other line is ignored, which at worst converts a model again. The recipe is made of the passes, the
options, the preserved names and the version.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import graphxform
from graphxform.errors import SaveError
from graphxform.formats.folders import checkpoint_beside, side_files
from graphxform.formats.form import saved_model_file
from graphxform.gate.delivery import Delivery, Staged
from graphxform.gate.files import append_line, write_file
from graphxform.gate.inputs import Input, separate_job
from graphxform.gate.paths import OUR_PREFIX, location

STATE_FILE = f"{OUR_PREFIX}state.jsonl"
_FORMAT = 1


@dataclass(frozen=True)
class Record:
    """The digests of one conversion."""

    source: str
    recipe: str
    output: str
    version: str = field(default_factory=lambda: graphxform.__version__)


def digest(model: Path, staged: Staged | None = None) -> str:
    """A digest of a model's files and their names within it, once some are replaced. Empty if any cannot be read."""
    try:
        if model.is_dir():
            message = saved_model_file(model)
            files = [model / path for path in side_files(model)]
            return _digest_files(model, [message, *files], staged or {}) if message else ""
        return _digest_files(model.parent, [model, *checkpoint_beside(model)], staged or {})
    except OSError:
        return ""


def _digest_files(folder: Path, paths: Iterable[Path], staged: Staged) -> str:
    whole = hashlib.sha256()
    for path in filter(Path.is_file, paths):
        if content := staged.get(location(path), path):
            with content.open("rb") as stream:
                part = hashlib.file_digest(stream, "sha256").hexdigest()
            whole.update(json.dumps([path.relative_to(folder).as_posix(), part]).encode())
    return whole.hexdigest()


def append_record(folder: Path, model: str, record: Record, inputs: Iterable[Input]) -> None:
    """Note a conversion at once, in case the batch is killed. A new file is as private as the `inputs`."""
    with suppress(OSError), separate_job(inputs):
        append_line(folder / STATE_FILE, b"\n" + _line(model, record))  # the last line may have been cut short


class State:
    """The records in an output folder. Failing to keep them is no failure of the batch."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / STATE_FILE
        self.inputs: list[Input] = []  # the file names models, and so is as private as these
        self.records: dict[str, Record] = {}
        with suppress(OSError):
            for line in self._lines():
                with suppress(ValueError, KeyError, TypeError):
                    entry = json.loads(line)
                    if entry["format"] == _FORMAT:
                        digests = entry["source"], entry["recipe"], entry["output"]
                        self.records[str(entry["model"])] = Record(*digests, entry.get("version", "0.1.0"))

    def _lines(self) -> list[bytes]:
        return self._path.read_bytes().splitlines() if self._path.is_file() else []

    def add(self, model: str, record: Record) -> None:
        """Note a conversion."""
        self.records[model] = record
        append_record(self._path.parent, model, record, self.inputs)

    def tidy(self) -> None:
        """Write each model once and in order, so that the file does not depend on how the batch went."""
        with suppress(OSError, SaveError), separate_job(self.inputs):
            if records := self.records | State(self._path.parent).records:  # workers add to the file too
                write_file(self._path, [_line(*item) for item in sorted(records.items())], Delivery(replace_link=True))


def _line(model: str, record: Record) -> bytes:
    return json.dumps({"format": _FORMAT, "model": model, **vars(record)}).encode() + b"\n"
