"""`graphxform weights`."""

from pathlib import Path

import click

from graphxform.cli.options import as_typed, model_argument, reading_options
from graphxform.errors import counted, printable


@click.command()
@model_argument("model")
@click.argument("out", metavar="OUT.npz", callback=as_typed)
@click.option("--checkpoint", metavar="PREFIX", callback=as_typed, help="Take the variables from here.")
@reading_options
def weights(model: str, out: str, checkpoint: str | None, tags: list[str] | None) -> None:
    """Save the constants and variables of a model as an .npz file.

    Each array is named after its node, or NODE@FUNCTION. The pass replace-weights reads such a file back.

    \b
    Examples:
      graphxform weights saved_model/ weights.npz
      graphxform convert frozen.pb tuned.pb -p 'replace-weights(file=weights.npz)'
    """
    from graphxform.surgery.weights import save_weights

    if not model or not out:
        raise click.UsageError("MODEL and OUT.npz must not be empty")
    count, lacks_variables = save_weights(model, Path(out), checkpoint, tags)
    if lacks_variables:
        click.echo("Note: the model holds no values for its variables; give --checkpoint to save them", err=True)
    click.echo(f"wrote {counted(count, 'array')} to {printable(out)}")
