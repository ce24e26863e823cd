"""`graphxform mlir`."""

from __future__ import annotations

from typing import Any

import click

from graphxform.cli.options import load_transformed, model_argument, pipeline_options


@click.command()
@model_argument("model")
@pipeline_options(default="none")
@click.option("--elide", is_flag=True, help="Leave out the elements of large constants.")
def mlir(model: str, settings: dict[str, Any], elide: bool) -> None:
    """Print a graph in MLIR's tf and tf_executor dialects.

    MODEL is a GraphDef, a MetaGraph or a SavedModel. Its main graph becomes the function @main, which takes the
    placeholders and --inputs, and returns --outputs.

    \b
    Examples:
      graphxform mlir frozen.pb --elide
      graphxform mlir frozen.pb -p infer-shapes --outputs logits
      graphxform mlir frozen.pb -p standard > islands.mlir
    """
    from graphxform import api
    from graphxform.gate.files import check_stdout

    if not model:
        raise click.UsageError("MODEL must not be empty")
    module = load_transformed(model, settings)
    check_stdout()
    click.echo(api.to_mlir(module, elide=elide), nl=False)
