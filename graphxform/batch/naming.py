"""What a model is called once it is in another container."""

from pathlib import Path

from graphxform.batch.job import SAVED_MODEL, Job
from graphxform.errors import Error
from graphxform.formats.detect import peek
from graphxform.formats.form import Container

_SUFFIXES = frozenset({".pb", ".pbtxt", ".graphdef", ".meta"})


def output_name(model: Path, job: Job) -> str:
    """A frozen model is `NAME.pb`, a packed one is the folder `NAME`, and any other keeps its name."""
    try:
        container = Container.SAVED_MODEL if not job.to or model.is_dir() else peek(model)
    except (Error, OSError):  # reading it will say so
        return model.name
    if not job.to or not (job.freezes(container) or job.packs(container)):
        return model.name
    name = Path(model.name.removesuffix(".gz"))
    stem = name.stem if name.suffix in _SUFFIXES else model.name
    return stem if job.to == SAVED_MODEL else f"{stem}.pb"
