"""What a model is called once it is in another container."""

from dataclasses import replace
from pathlib import Path

from graphxform.batch.job import GRAPHDEF, SAVED_MODEL, Job
from graphxform.errors import Error
from graphxform.formats.detect import peek
from graphxform.formats.form import Container

_SUFFIXES = frozenset({".pb", ".pbtxt", ".graphdef", ".meta"})


def job_for(model: Path, job: Job) -> Job:
    """The job for one model. Of those that are to be frozen, only a SavedModel keeps its container."""
    if job.freeze and not job.to and (container := _container(model)) and not job.freezes_whole(container):
        return replace(job, to=GRAPHDEF) if job.freezes(container) else job
    return job


def output_name(model: Path, job: Job) -> str:
    """A model that is frozen into a graph is `NAME.pb`, a packed one the folder `NAME`. Any other keeps its name."""
    container = _container(model) if job.to else None
    if not container or job.freezes_whole(container) or not (job.freezes(container) or job.packs(container)):
        return model.name
    name = Path(model.name.removesuffix(".gz"))
    stem = name.stem if name.suffix in _SUFFIXES else model.name
    return stem if job.to == SAVED_MODEL else f"{stem}.pb"


def _container(model: Path) -> Container | None:
    try:
        return Container.SAVED_MODEL if model.is_dir() else peek(model)
    except (Error, OSError):  # reading it will say so
        return None
