"""`graphxform check`."""

import click

from graphxform.cli.failures import INPUT_FAILED
from graphxform.cli.options import json_option, model_argument, reading_options
from graphxform.cli.terminal import show


@click.command()
@model_argument("model")
@reading_options
@json_option
def check(model: str, tags: list[str] | None, as_json: bool) -> None:
    """Say whether TensorFlow would load a model, and how to mend it.

    MODEL is a GraphDef, a MetaGraph, a SavedModel, or a folder of those. The exit status is 1 if there is an
    error, and 0 if there are only warnings.

    \b
    Examples:
      graphxform check frozen.pb
      graphxform check models/ --json
    """
    from graphxform.inspection.checks.check import check

    if not model:
        raise click.UsageError("MODEL must not be empty")
    checkup = check(model, tags=tags)
    show(checkup, as_json)
    if not checkup.ok:
        raise SystemExit(INPUT_FAILED)
