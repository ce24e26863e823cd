"""`graphxform draw`."""

from __future__ import annotations

from typing import Any

import click

from graphxform.cli.options import load_transformed, model_argument, pipeline_options
from graphxform.cli.paths import (
    STANDARD_STREAM,
    OutputPath,
)


@click.command()
@model_argument("model")
@click.argument("out", required=False, type=OutputPath())
@click.option("--around", metavar="NODE", help="Draw the neighbourhood of a node, a node@function or a name scope.")
@click.option("--depth", type=click.IntRange(0), metavar="N", help="How many edges --around reaches. The default is 2.")
@click.option("--function", metavar="NAME", help="Draw one function.")
@click.option("--boxes", type=click.IntRange(1), metavar="N", help="Open scopes up to N boxes. The default is 50.")
@click.option("--everything", is_flag=True, help="Keep savers, optimizers and what the outputs do not need.")
@pipeline_options(default="none")
def draw(model: str, out: str | None, settings: dict[str, Any], **view: Any) -> None:
    """Draw a graph.

    MODEL is a GraphDef, a MetaGraph or a SavedModel. OUT ends in .svg or .png, which need Graphviz, or in .dot
    or .gv. Without OUT, or with -, the DOT text is printed.

    \b
    Examples:
      graphxform draw frozen.pb model.svg
      graphxform draw saved_model/ model.png --boxes 200
      graphxform draw frozen.pb conv.svg --around conv1/Conv2D --depth 3
      graphxform draw frozen.pb islands.svg -p standard
    """
    from graphxform.gate.files import check_stdout
    from graphxform.inspection.drawing import draw as drawing

    if not model or out == "":
        raise click.UsageError("MODEL and OUT must not be empty")
    if view["depth"] is not None and view["around"] is None:
        raise click.UsageError("--depth needs --around")
    out = None if out == STANDARD_STREAM else out
    module = load_transformed(model, settings)
    dot = drawing.draw(module, out, **{name: value for name, value in view.items() if value is not None})
    if out is None:
        check_stdout()
        click.echo(dot.encode(), nl=False)  # DOT is UTF-8, whatever the terminal is
