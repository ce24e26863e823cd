"""`graphxform compare`."""

from typing import Any

import click

from graphxform.cli.engine_options import call_options, tolerance_option
from graphxform.cli.failures import DIFFERENT, TROUBLE, LikeDiff
from graphxform.cli.options import json_option, model_argument, reading_options
from graphxform.cli.terminal import show


@click.command(cls=LikeDiff)
@model_argument("old")
@model_argument("new")
@call_options
@tolerance_option
@json_option
@reading_options
def compare(
    old: str, new: str, as_json: bool, engine: dict[str, Any], input_shape: dict[str, str], **options: Any
) -> None:
    """Run two models on the same inputs, and show how far their results are apart.

    This needs a Python that has TensorFlow. NEW may also be an ONNX, TensorFlow Lite or OpenVINO (.xml) file. The exit
    status is 0 if the results are the same, 1 if they differ, and 2 if neither could be shown.

    \b
    Examples:
      graphxform compare saved_model/ frozen.pb
      graphxform compare frozen.pb small.pb --feed photos.npz --tolerance 0.01
      graphxform compare frozen.pb model.onnx --input-shape image=1,224,224,3
    """
    from graphxform.running import compare as running

    if not old or not new:
        raise click.UsageError("OLD and NEW must not be empty")
    comparison = running.compare(old, new, input_shapes=input_shape, **engine, **options)
    show(comparison, as_json)
    if not comparison.same:
        click.get_current_context().exit(DIFFERENT if comparison.verdict == "different" else TROUBLE)
