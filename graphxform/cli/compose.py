"""`graphxform compose`."""

import json

import click

from graphxform.cli.engine_options import split_pair
from graphxform.cli.options import extension_options, json_option, model_argument
from graphxform.cli.paths import (
    OutputPath,
    one_file,
)
from graphxform.errors import listing, printable

_FORM = "A_OUT=B_IN"


@click.command()
@model_argument("a")
@model_argument("b")
@click.argument("out", type=OutputPath())
@click.option("--connect", multiple=True, metavar=_FORM, help="Feed an input of B with a tensor of A. May be repeated.")
@json_option
@extension_options
def compose(a: str, b: str, out: str, connect: tuple[str, ...], as_json: bool) -> None:
    """Join two models in one graph, chained or side by side.

    A SavedModel is frozen first, so that its inputs and outputs go by their keys. Nodes keep their names, unless both
    models have one: then one of the two moves under a/ or b/.

    \b
    Examples:
      graphxform compose decode.pb classifier.pb whole.pb --connect pixels=image
      graphxform compose teacher.pb student.pb both.pb --connect image=image
    """
    from graphxform.surgery.compose import compose_files

    if not (a and b and out):
        raise click.UsageError("A, B and OUT must not be empty")
    pairs = [split_pair(text, _FORM) for texts in connect for text in texts.split(",")]
    with one_file(out, ".pb") as file:
        module, report = compose_files(a, b, file, [(given, fed.strip()) for given, fed in pairs])
        ends = {"inputs": module.inputs, "outputs": module.outputs}
        if as_json:
            click.echo(json.dumps({"target": out, **ends, **report.to_dict()}))
            return
        lines = [f"{side}: {listing(names, 10) or 'none'}" for side, names in ends.items()]
        click.echo("\n".join([str(report), *lines, f"wrote {printable(out)}"]))
