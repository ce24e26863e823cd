"""`gx.compare`, and opening a model of any kind as one side of a comparison."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphxform import api
from graphxform.errors import Error, OtherKindError, RunError, printable
from graphxform.formats.checkpoint import find_prefix
from graphxform.formats.kinds import runtime_of
from graphxform.gate.inputs import read_input
from graphxform.pipeline.preserved_names import Names
from graphxform.running.judging import judge
from graphxform.running.model import Model
from graphxform.running.model_io import ForeignModelIO
from graphxform.running.planning import plan_all
from graphxform.running.process import Engine, running_engine
from graphxform.running.program import Program
from graphxform.running.report import Comparison
from graphxform.running.safety import refuse_flex_ops
from graphxform.running.session import loaded
from graphxform.running.settings import Feeds, Settings, Shapes
from graphxform.running.verdicts import Criterion

Tags = str | Collection[str] | None


def compare(
    old: Any,
    new: Any,
    *,
    inputs: Names = None,
    outputs: Names = None,
    input_shapes: Shapes = None,
    feeds: Feeds = None,
    tolerance: float | None = None,
    signature: str | None = None,
    tags: Tags = None,
    checkpoint: api.StrPath | None = None,
    python: api.StrPath | None = None,
    trust: bool = False,
    timeout: float | None = None,
) -> Comparison:
    """Run two models on the same inputs, in another process, and say how far their results are apart.

    The models are modules, which are not changed, or anything that `load` takes. `new` may also be the path of an ONNX,
    TensorFlow Lite or OpenVINO file. `feeds` maps names to values, or is the path of an .npz file; others are drawn.
    """
    ends: dict[str, Any] = {"inputs": inputs, "outputs": outputs, "input_shapes": input_shapes, "feeds": feeds}
    settings = Settings.of(
        **ends, signature=signature, tolerance=tolerance, python=python, trust=trust, timeout=timeout
    )
    with running_engine(settings.python, settings.timeout) as engine:
        first = open_side(old, "OLD", tags, checkpoint, engine, settings)
        second = open_side(new, "NEW", tags, None, engine, settings)
        return judge(engine, plan_all(_as_a_pair(first, second), settings), Criterion(tolerance), locate=True)


def _as_a_pair(first: Model | ForeignModelIO, second: Model | ForeignModelIO) -> list[Model | ForeignModelIO]:
    """The two models under labels that differ, each with the files that only the other has."""
    if isinstance(first, ForeignModelIO):
        raise RunError(
            f"{first.label} is not a TensorFlow model, and so can only be NEW; give the models the other way round"
        )
    if isinstance(second, ForeignModelIO):
        return [first, second]
    if first.label == second.label:
        first, second = replace(first, label="OLD"), replace(second, label="NEW")
    first, second = first.with_assets_of(second), second.with_assets_of(first)
    if not (second.folder or os.path.isfile(f"{second.checkpoint}.index")):
        second = replace(second, checkpoint=first.checkpoint)  # converting one MetaGraph leaves that behind
    return [first, second]


def open_side(
    source: Any,
    role: str,
    tags: Tags,
    checkpoint: api.StrPath | None,
    engine: Engine,
    settings: Settings,
    label: str = "",
) -> Model | ForeignModelIO:
    """A model of any kind. One that has no path is called by its `role`."""
    label = label or (printable(str(source)) if isinstance(source, str | os.PathLike) else role)
    if checkpoint is not None:
        try:
            find_prefix(Path(checkpoint))
        except (ValueError, OSError) as error:
            raise RunError(f"{printable(str(checkpoint))}: this is no checkpoint: {error}") from None
    try:
        return Model.of(api.as_module(source, tags), label, checkpoint)
    except OtherKindError as error:
        if not (kind := runtime_of(error)) or not isinstance(source, str | os.PathLike):
            raise
    path = Path(source)
    try:
        if kind == "tflite" and not settings.trust:
            refuse_flex_ops(read_input(path))
    except Error as error:
        raise RunError(f"{label}: {error}") from None
    with loaded(engine, Program(label, kind, path, {}, {}, signature=settings.signature)) as session:
        return ForeignModelIO(session.program, session.ends, session.signatures)
