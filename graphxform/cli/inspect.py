"""`graphxform inspect`."""

import click

from graphxform.cli.options import json_option, model_argument, reading_options
from graphxform.cli.terminal import show


@click.command()
@model_argument("model")
@click.option("--node", metavar="NAME", help="Show one node, which may be NAME@FUNCTION, or list a glob's.")
@click.option("--op", metavar="TYPE", help="Find the nodes of an op, or of any in 'A|B', and the calls to them.")
@json_option
@reading_options
def inspect(model: str, node: str | None, op: str | None, as_json: bool, tags: list[str] | None) -> None:
    """Show what is in a model: inputs, outputs, ops and weights.

    MODEL is a GraphDef, a MetaGraph or a SavedModel. The summary fits one screen; --json holds all of it.

    \b
    Examples:
      graphxform inspect frozen.pb
      graphxform inspect frozen.pb --node conv1/Conv2D
      graphxform inspect saved_model/ --tags serve --op Einsum
    """
    from graphxform.inspection.summary.inspect import inspect as look

    if not model:
        raise click.UsageError("MODEL must not be empty")
    if node is not None and op is not None:
        raise click.UsageError("give --node or --op, not both")
    show(look(model, tags=tags, node=node, op=op), as_json)
