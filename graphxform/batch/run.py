"""`gx.convert`: converting a model, or a tree of them, from Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graphxform.api import StrPath
from graphxform.batch.planning import plan
from graphxform.conversion.discovery import Selection
from graphxform.conversion.options import ConvertOptions, Dims
from graphxform.conversion.outcome import Outcome
from graphxform.gate.inputs import separate_job
from graphxform.pipeline.parser import Pipeline
from graphxform.pipeline.preserved_names import Names

if TYPE_CHECKING:
    from concurrent.futures import Executor


def convert(
    source: StrPath,
    target: StrPath | None = None,
    pipeline: Pipeline | None = None,
    *,
    inputs: Names = None,
    outputs: Names = None,
    keep: Names = None,
    tags: Names = None,
    op_defs: Sequence[StrPath] = (),
    allow_invalid: bool = False,
    input_shapes: Mapping[str, Dims] | None = None,
    pin: Mapping[str, object] | None = None,
    to: str | None = None,
    freeze: bool = False,
    signature: str | None = None,
    checkpoint: StrPath | None = None,
    restore_op: str | None = None,
    runtime: str | None = None,
    allow_unsupported: bool = False,
    opset: int | None = None,
    verify: bool = False,
    tolerance: float | None = None,
    feeds: Mapping[str, Any] | StrPath | None = None,
    python: StrPath | None = None,
    trust: bool = False,
    timeout: float | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    resume: bool = False,
    dry_run: bool = False,
    in_place: bool = False,
    executor: Executor | None = None,
    on_outcome: Callable[[Outcome], object] | None = None,
) -> list[Outcome]:
    """Convert a model, or mirror every model in a tree, as `graphxform convert` does.

    `target` is the destination, and `runtime` is the command's `--target`.
    The pipeline is by default `standard`, and with a runtime `deploy`.
    The models run on `executor`, or one after another in this process. One that fails costs only itself:
    its outcome has the error. `on_outcome` is told of each as it comes; the list is in the order of the paths.
    """
    with separate_job():
        options = ConvertOptions.of(
            pipeline,
            destination=target,
            inputs=inputs,
            outputs=outputs,
            keep=keep,
            tags=tags,
            op_defs=op_defs,
            allow_invalid=allow_invalid,
            input_shapes=input_shapes,
            pin=pin,
            to=to,
            freeze=freeze,
            signature=signature,
            checkpoint=checkpoint,
            restore_op=restore_op,
            runtime=runtime,
            allow_unsupported=allow_unsupported,
            opset=opset,
            verify=verify,
            tolerance=tolerance,
            feeds=feeds,
            python=python,
            trust=trust,
            timeout=timeout,
        )
        selection = Selection(*([globs] if isinstance(globs, str) else globs for globs in (include, exclude)))
        batch = plan(source, target, options, selection, resume=resume, dry_run=dry_run, in_place=in_place)
        outcomes = []
        for outcome in batch.run(executor):
            outcomes.append(outcome)
            if on_outcome:
                on_outcome(outcome)
    return sorted(outcomes, key=lambda outcome: outcome.source)
